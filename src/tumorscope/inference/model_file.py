"""Locating, verifying and running the one-file model."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np

from tumorscope.inference.backend import Device, GraphOutputs, OnnxBackend
from tumorscope.inference.metadata import ModelMetadata
from tumorscope.io.read_errors import wrap_read_errors
from tumorscope.transforms.preprocessing import HeadCrop, PreprocessedSlice, preprocess_slice
from tumorscope.utils.errors import InputError, UsageError
from tumorscope.utils.files import PathArg

SHIPPED = Path(str(files("tumorscope") / "shipped"))
# The file ends with this metadata entry, whose value is the CRC-32 of every byte before it.
CHECKSUM_KEY = "tumorscope.crc32"
CHECKSUM_LENGTH = 8
_BACKGROUND_LOGIT = -20

CachedOutputs = Mapping[bytes, GraphOutputs]
"""The graph's outputs for some preprocessed images, by their bytes."""


@dataclass(frozen=True)
class SliceOutput:
    """The model's output for one slice.

    Attributes:
        preprocessed: The graph's input.
        scores: Log-probabilities before calibration.
        probabilities: The calibrated probability of each class.
        map: (channels, size, size) on the grid of `preprocessed`.
        ood_score: How unlike the training images the slice is.
    """

    preprocessed: PreprocessedSlice
    scores: np.ndarray
    probabilities: np.ndarray
    map: np.ndarray
    ood_score: float

    def resample_logits(self, channel: int, shape: tuple[int, ...]) -> np.ndarray:
        """Return the lesion logits of `channel` on the source slice, whose shape is `shape`."""
        return self.preprocessed.resample_map(self.map[channel], shape, fill=_BACKGROUND_LOGIT)


def resolve_model_path(model: PathArg | None) -> Path:
    """Return the ONNX file that `model` means: a file, a run directory, 'shipped' or `None`."""
    path = SHIPPED if model is None or model == "shipped" else Path(model).expanduser()
    if path.is_dir() and not (path / "model.onnx").exists():
        raise UsageError(f"{path} has no model.onnx. If it is an unfinished run, use --resume.")
    if not path.exists():
        raise UsageError(f"{path}: there is no such model file or run directory.")
    return path / "model.onnx" if path.is_dir() else path


def compute_checksum(content: bytes) -> bytes:
    """Return the checksum that belongs at the end of the model file `content`."""
    return b"%08x" % zlib.crc32(memoryview(content)[:-CHECKSUM_LENGTH])


class ModelFile:
    """A model's graph and metadata. It is safe to share between threads.

    Args:
        path: The ONNX file.
        cached_outputs: Outputs to use in place of running the graph.
        device: Where the graph runs.
    """

    def __init__(
        self, path: Path, cached_outputs: CachedOutputs | None = None, device: Device = "auto"
    ) -> None:
        with wrap_read_errors(path, "model"):
            content = path.read_bytes()
            has_checksum = CHECKSUM_KEY.encode() in content[-64:]
            if has_checksum and compute_checksum(content) != content[-CHECKSUM_LENGTH:]:
                raise InputError(path, "this model file is damaged (its checksum does not match)")
            self.backend = OnnxBackend(content, device)
            properties = self.backend.session.get_modelmeta().custom_metadata_map
            self.metadata = ModelMetadata.from_properties(properties, path)
        self.path = path
        self._cached_outputs = cached_outputs or {}

    def run_slice(self, pixels: np.ndarray, aspect: float = 1.0) -> SliceOutput:
        """Run the model on 2-D `pixels`, whose height over their width is `aspect`."""
        return self.run_slices([pixels], aspect)[0]

    def run_slices(self, slices: Sequence[np.ndarray], aspect: float = 1.0) -> list[SliceOutput]:
        """Like `run_slice` for each of `slices`, in batches where the device gains from them."""
        settings = self.metadata.preprocessing
        inputs = [preprocess_slice(HeadCrop(pixels, aspect), settings) for pixels in slices]
        return self.run_preprocessed(inputs)

    def run_preprocessed(self, inputs: Sequence[PreprocessedSlice]) -> list[SliceOutput]:
        """Like `run_slices`, for `inputs` that have this model's preprocessing."""
        cache = self._cached_outputs
        if cache and all(item.image.tobytes() in cache for item in inputs):
            outputs = [cache[item.image.tobytes()] for item in inputs]
        else:
            outputs = self.backend.run(np.stack([item.image for item in inputs]))
        return list(map(self._calibrate_outputs, inputs, outputs))

    def _calibrate_outputs(self, item: PreprocessedSlice, outputs: GraphOutputs) -> SliceOutput:
        calibration = self.metadata.calibration
        (probabilities,) = calibration.apply(
            outputs.scores[None], self.metadata.negative_class_index
        )
        is_blank = not item.image.any() or not np.isfinite(probabilities).all()
        ood_score = np.inf if is_blank or item.background.problem else outputs.ood_score
        return SliceOutput(item, outputs.scores, probabilities, outputs.map, ood_score)
