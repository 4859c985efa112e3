"""The measures of one lesion."""

from dataclasses import dataclass

from tumorscope.measurement.head_frame import Side


@dataclass(frozen=True)
class Lesion:
    """One lesion. In a volume, the in-plane measures are those of its key slice."""

    bbox: list[int]
    """x0, y0, x1, y1, half-open, in the pixels of the image as displayed."""
    outline: list[list[int]]
    area_px: int
    area_mm2: float | None
    diameters_px: list[float]
    """The longest diameter, and the longest one perpendicular to it."""
    diameters_mm: list[float] | None
    center_px: list[float]
    position: str
    side: Side
    """The patient's side, only where the file gives its orientation."""
    key_slice: int | None = None
    center_mm: list[float] | None = None
    """In RAS coordinates."""
    volume_ml: float | None = None
    axial_diameters_mm: list[float] | None = None
    """The two perpendicular diameters with the largest product in any axial plane."""
    bidimensional_product_mm2: float | None = None
    """The product of `axial_diameters_mm`."""
