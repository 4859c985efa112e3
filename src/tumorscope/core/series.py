"""A slice or a volume in the viewing order, with its geometry."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from tumorscope.core.geometry import Geometry
from tumorscope.core.sequences import MrSequence


@dataclass(frozen=True)
class Series:
    """Pixels as (slices, rows, columns), brighter where the signal is stronger."""

    slices: np.ndarray
    geometry: Geometry | None = None
    encoding: str = ""
    """The format and color mode, such as 'JPEG RGB'."""
    series: str | None = None
    """The name that distinguishes it from the other series of its study."""
    sequence: MrSequence = MrSequence.UNKNOWN
    other_sequence: str | None = None
    """The sequence's name, where the file shows it to be something other than T1."""
    patient: str | None = field(default=None, repr=False)
    study: str | None = field(default=None, repr=False)
    frames: tuple[tuple[Path, int], ...] = ()
    """For DICOM: the file and frame of each stored slice."""
    label: str | None = None
    mask: np.ndarray | None = None
    """The label and the mask, where the file itself holds them."""
    warnings: tuple[str, ...] = ()
    """Defects of the input. Each makes the finding `uncertain`, and is quoted in its message."""

    @property
    def kind(self) -> Literal["slice", "volume"]:
        return "slice" if len(self.slices) == 1 else "volume"

    @property
    def aspect(self) -> float:
        """A pixel's height over its width."""
        if self.geometry is None:
            return 1.0
        _, rows, columns = self.geometry.spacing
        return round(float(rows / columns), 5)

    def to_display(self, viewed: np.ndarray) -> np.ndarray:
        """Return the array `viewed` in display order: as stored for a single DICOM image."""
        if self.geometry is not None and len(self.frames) == 1:
            return self.geometry.to_stored(viewed).T
        return viewed


def convert_to_real(pixels: np.ndarray) -> np.ndarray:
    """Return `pixels` in a dtype that OpenCV accepts, with NaN and infinity as background."""
    if pixels.dtype in (np.uint8, np.uint16, np.int16):
        return pixels
    with np.errstate(over="ignore", invalid="ignore"):
        pixels = np.asarray(np.abs(pixels) if pixels.dtype.kind == "c" else pixels, np.float32)
    finite = np.isfinite(pixels)
    if finite.all():
        return pixels
    return np.where(finite, pixels, pixels.min(where=finite, initial=np.inf) if finite.any() else 0)
