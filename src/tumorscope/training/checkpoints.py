"""Saving and restoring the state of a training loop."""

import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from tumorscope.training.weights import migrate_state_dict
from tumorscope.utils.files import write_file_atomically
from tumorscope.utils.progress import log

History = list[dict[str, float]]
"""One row of `history.csv` per epoch."""


@dataclass
class TrainingState:
    """The loop's progress. The field names are stored in checkpoints."""

    step: int = 0
    seconds: float = 0.0
    history: History = field(default_factory=list)
    totals: Tensor = field(default_factory=lambda: torch.zeros(3))
    """This epoch's summed loss, right answers and samples."""
    best: dict[str, Tensor] | None = None


@dataclass(frozen=True)
class Checkpoint:
    state: TrainingState
    network: dict[str, Tensor]
    optimizer: dict[str, Any]
    distiller: dict[str, Tensor]


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write `checkpoint` to `path` atomically."""
    content = vars(checkpoint) | {"state": vars(checkpoint.state)}
    with write_file_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        try:
            torch.save(content, stream)
        except RuntimeError as error:  # PyTorch wraps a failed write.
            raise (error.__context__ or error) from None


def load_checkpoint(path: Path | None, network: nn.Module) -> Checkpoint | None:
    """Return the checkpoint of `network` at `path`, or `None` if it is missing or damaged."""
    if path is None or not path.exists():
        return None
    try:
        with zipfile.ZipFile(path) as archive:  # PyTorch does not verify its own checksums.
            if archive.testzip():
                raise zipfile.BadZipFile
        content: dict[str, Any] = torch.load(path, "cpu", weights_only=True)
    except Exception:  # Damage shows as many exception types, which all have the same remedy.
        log.warning(f"{path} is damaged, so this fold starts over.")
        return None
    state = TrainingState(**content["state"])
    if state.best is not None:
        state.best = migrate_state_dict(state.best, network)
    log.info(f"Resuming at step {state.step:,}.")
    weights = migrate_state_dict(content["network"], network)
    return Checkpoint(state, weights, content["optimizer"], content.get("distiller", {}))
