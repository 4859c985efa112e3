"""Tumor compartments on the grid of a series."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tumorscope.core.geometry import Geometry


class Compartment(IntEnum):
    BACKGROUND = 0
    CORE = 1
    """Enhancing, necrotic and non-enhancing tumor."""
    EDEMA = 2
    """The rest of the whole tumor."""


@dataclass(frozen=True)
class LabelMap:
    """A predicted, reference or corrected segmentation.

    Attributes:
        values: `Compartment` values as uint8, with the shape and order of `Series.slices`.
        geometry: The geometry of that series, if it has one.
        has_core: Whether the core is outlined. If not, every tumor voxel is `EDEMA`.
        has_whole: Whether the whole tumor is outlined. If not, every tumor voxel is `CORE`.
    """

    values: np.ndarray
    geometry: Geometry | None = None
    has_core: bool = True
    has_whole: bool = True

    @classmethod
    def from_masks(
        cls, core: np.ndarray | None, whole: np.ndarray | None, geometry: Geometry | None = None
    ) -> "LabelMap":
        """Build a label map from boolean `core` and `whole` masks, of which one may be `None`."""
        if whole is None:
            if core is None:
                raise ValueError("core and whole are both None")
            return cls(core * np.uint8(Compartment.CORE), geometry, has_whole=False)
        values = whole * np.uint8(Compartment.EDEMA)
        if core is not None:
            values[core] = Compartment.CORE
        return cls(values, geometry, has_core=core is not None)

    @property
    def core(self) -> np.ndarray | None:
        """The boolean mask of the core, or `None` if it is not outlined."""
        return self.values == Compartment.CORE if self.has_core else None

    @property
    def whole(self) -> np.ndarray | None:
        """The boolean mask of the whole tumor, or `None` if it is not outlined."""
        return self.values > 0 if self.has_whole else None
