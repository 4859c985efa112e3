"""The weights file, from which a run is fine-tuned."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from tumorscope.io.read_errors import wrap_read_errors
from tumorscope.models.ood_detector import OodDetector
from tumorscope.models.scaling import IMAGENET_STATISTICS
from tumorscope.utils.errors import UsageError
from tumorscope.utils.files import write_bytes

_MAX_HALF_VALUE = 6e4
_PRESENCE_KEY = "body.presence"
_OUTLINE_KEYS = ("body.outline.weight", "body.outline.bias")
_DETECTOR_PREFIX = "ood."


def fits_half_precision(values: np.ndarray) -> bool:
    """Whether `values` are float32 that keep their range and their detail as float16."""
    return values.dtype == np.float32 and 1e-3 < np.abs(values).max(initial=0) < _MAX_HALF_VALUE


def write_weights(network: nn.Module, path: Path, detectors: Sequence[OodDetector] = ()) -> None:
    """Write `network` and its `detectors` to `path`. Statistics and biases keep full precision."""
    tensors = dict(network.state_dict())
    tensors |= nn.ModuleList(detectors).state_dict(prefix=_DETECTOR_PREFIX)
    for name, value in tensors.items():
        value = value.cpu().contiguous()
        is_halved = value.ndim > 1 and fits_half_precision(value.numpy())
        tensors[name] = value.half() if is_halved else value
    write_bytes(path, safetensors.torch.save(tensors))


def load_weights(network: nn.Module, path: Path, *, same_classes: bool) -> list[OodDetector]:
    """Load the weights at `path` into `network`, and return the detectors stored with them.

    Args:
        network: It may differ from the stored one in its readings and compartments.
        path: A file from `write_weights`.
        same_classes: If false, the last layer keeps its initial weights.
    """
    with wrap_read_errors(path, "weights"):
        tensors = safetensors.torch.load(path.read_bytes())
    detector_states: dict[str, dict[str, Tensor]] = {}
    for name in sorted(name for name in tensors if name.startswith(_DETECTOR_PREFIX)):
        _, index, key = name.split(".")
        detector_states.setdefault(index, {})[key] = tensors.pop(name).float()
    tensors = migrate_state_dict(tensors, network)
    own = network.state_dict()
    if not same_classes:
        last_layer = list(own)[-1].rpartition(".")[0]
        tensors |= {name: value for name, value in own.items() if name.startswith(f"{last_layer}.")}
    if _PRESENCE_KEY in own and _PRESENCE_KEY in tensors:
        stored = tensors[_PRESENCE_KEY]
        initial = own[_PRESENCE_KEY]
        tensors[_PRESENCE_KEY] = torch.cat([stored[: len(initial)], initial[len(stored) :]])
        for name in _OUTLINE_KEYS:
            if len(own[name]) == 2 * len(tensors[name]):  # A second compartment starts as a copy.
                tensors[name] = torch.cat([tensors[name]] * 2)
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise UsageError(f"{path} does not fit this recipe's network.") from error
    return [OodDetector(**state) for state in detector_states.values()]


def migrate_state_dict(stored: Mapping[str, Tensor], network: nn.Module) -> dict[str, Tensor]:
    """Return `stored` with the input statistics of `network` that format 1 left implicit."""
    names = [name for name in network.state_dict() if name.endswith(".statistics")]
    return {name: torch.tensor(IMAGENET_STATISTICS) for name in names} | dict(stored)
