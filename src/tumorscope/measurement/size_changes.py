"""The change in a lesion's size between two dates, and the thresholds that it is compared with."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

REPEATABILITY_PERCENT = 12.0
"""The largest measured change in an unchanged lesion's volume, at one slice thickness."""
MIN_MEASURABLE_DIAMETER_MM = 10.0
"""RANO measures a lesion whose two perpendicular diameters are at least this long."""
SMALL_LESION_ML = 0.1
"""Drawn masks hold many stray voxels. Summaries only count the lesions that stay below this."""


class Change(StrEnum):
    NEW = "new"
    VANISHED = "vanished"
    GROWN = "grown"
    SHRUNK = "shrunk"
    WITHIN_REPEATABILITY = "within_repeatability"
    ABSENT = "absent"
    """Present at neither date."""
    NOT_COVERED = "not_covered"
    """Outside the field of view at one of the dates."""


@dataclass(frozen=True)
class Size:
    """A volume and a bidimensional product. Both are `None` outside the field of view."""

    volume_ml: float | None
    bidimensional_product_mm2: float | None


@dataclass(frozen=True)
class SizeChange:
    """A later size relative to an earlier one. A percentage of zero is `None`."""

    change: Change
    volume_change_ml: float | None = None
    volume_change_percent: float | None = None
    product_change_percent: float | None = None


@dataclass(frozen=True)
class RanoThreshold:
    """A size threshold of RANO. Increases are from the smallest size, decreases from the first."""

    measure: str
    """The attribute of `Size` that it applies to."""
    percent: float
    description: str

    def compute_limit(self, earlier: Sequence[Size]) -> float | None:
        """Return the size at the threshold after the sizes `earlier`, if they define one."""
        values = [getattr(size, self.measure) for size in earlier]
        reference = min(values) if self.percent > 0 else values[0]
        return reference * (1 + self.percent / 100) if reference else None

    def is_reached(self, earlier: Sequence[Size], size: Size) -> bool:
        """Return whether `size` is at or beyond the threshold after the sizes `earlier`."""
        limit = self.compute_limit(earlier)
        if limit is None:
            return False
        difference = round(getattr(size, self.measure) - limit, 6)
        return difference >= 0 if self.percent > 0 else difference <= 0


RANO_THRESHOLDS = (
    RanoThreshold("bidimensional_product_mm2", 25, "sum of products 25% or more above its minimum"),
    RanoThreshold("bidimensional_product_mm2", -50, "sum of products 50% or more below the first"),
    RanoThreshold("volume_ml", 40, "volume 40% or more above its minimum"),
    RanoThreshold("volume_ml", -65, "volume 65% or more below the first"),
)


def compare_sizes(earlier: Size, later: Size) -> SizeChange:
    """Return the change from `earlier` to `later`, which their volumes classify."""
    if earlier.volume_ml is None or later.volume_ml is None:
        return SizeChange(Change.NOT_COVERED)
    percent = _compute_percent_change(earlier.volume_ml, later.volume_ml)
    if percent is None:
        change = Change.NEW if later.volume_ml else Change.ABSENT
    elif not later.volume_ml:
        change = Change.VANISHED
    elif abs(percent) <= REPEATABILITY_PERCENT:
        change = Change.WITHIN_REPEATABILITY
    else:
        change = Change.GROWN if percent > 0 else Change.SHRUNK
    return SizeChange(
        change,
        round(later.volume_ml - earlier.volume_ml, 6),
        percent,
        _compute_percent_change(earlier.bidimensional_product_mm2, later.bidimensional_product_mm2),
    )


def _compute_percent_change(earlier: float | None, later: float | None) -> float | None:
    return None if not earlier or later is None else round(100 * (later / earlier - 1), 1)
