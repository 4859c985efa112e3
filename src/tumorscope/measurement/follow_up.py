"""Following one patient's lesions over several dates."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from tumorscope.core.geometry import Geometry
from tumorscope.core.label_map import LabelMap
from tumorscope.core.series import Series
from tumorscope.measurement.head_frame import HeadFrame, Side
from tumorscope.measurement.label_maps import (
    CompartmentName,
    Measurements,
    compute_voxel_volumes_ml,
    measure_label_map,
)
from tumorscope.measurement.matching import LesionKey, LesionPoints, match_lesions
from tumorscope.measurement.size_changes import (
    MIN_MEASURABLE_DIAMETER_MM,
    RANO_THRESHOLDS,
    SMALL_LESION_ML,
    Size,
    SizeChange,
    compare_sizes,
)
from tumorscope.transforms.registration import register_rigid
from tumorscope.utils.errors import UsageError


@dataclass(frozen=True)
class Timepoint:
    """One date: a volume with a geometry, and its predicted or corrected segmentation."""

    scan: Series
    label_map: LabelMap

    @property
    def geometry(self) -> Geometry:
        """The geometry of `scan`."""
        if self.scan.geometry is None or self.scan.kind != "volume":
            raise UsageError("Only volumes with a known voxel spacing can be compared over time.")
        return self.scan.geometry


@dataclass(frozen=True)
class DatedSize(Size):
    """A size on one date. The changes are `None` on the first date."""

    from_previous: SizeChange | None
    from_first: SizeChange | None


@dataclass(frozen=True)
class TumorBurden(DatedSize):
    """All lesions of one date. The product is the sum over the measurable lesions."""

    lesion_count: int
    core_volume_ml: float | None
    whole_volume_ml: float | None
    rano_thresholds: list[str]
    """The descriptions of the size thresholds that are reached. They are no response category."""


@dataclass(frozen=True)
class TrackedLesion:
    """One lesion on every date. Its location is that of the date on which it is largest.

    Attributes:
        id: From 1, largest first.
        side: The patient's side.
        position: The location in words.
        center_mm: The centroid in the RAS coordinates of the first date.
        is_measurable: Whether its diameters reach RANO's 10 x 10 mm on some date.
        is_small: Whether it is below `SMALL_LESION_ML` on every date.
        sizes: One per date. A lesion in several parts has the sum of their sizes.
    """

    id: int
    side: Side
    position: str
    center_mm: list[float]
    is_measurable: bool
    is_small: bool
    sizes: list[DatedSize]


@dataclass(frozen=True)
class FollowUp:
    """The comparison of several dates.

    Attributes:
        compartment: The compartment that was followed.
        totals: One per date.
        lesions: Largest first.
        transforms: For each date, the 4x4 map from its RAS coordinates to the first date's.
        lesion_ids: For each date, `TrackedLesion.id` on that date's grid.
    """

    compartment: CompartmentName
    totals: list[TumorBurden]
    lesions: list[TrackedLesion]
    transforms: list[np.ndarray] = field(repr=False)
    lesion_ids: list[np.ndarray] = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Return everything but `lesion_ids`, as JSON values."""
        return {
            "compartment": self.compartment,
            "dates": [
                asdict(total) | {"to_first_date": transform.round(6).tolist()}
                for total, transform in zip(self.totals, self.transforms, strict=True)
            ],
            "lesions": [asdict(lesion) for lesion in self.lesions],
        }


def compare_timepoints(
    timepoints: Sequence[Timepoint],
    *,
    compartment: CompartmentName | None = None,
    transforms: Sequence[np.ndarray] | None = None,
) -> FollowUp:
    """Register each date to the first, match the lesions, and compare their sizes.

    Sizes are measured on each date's own grid, so registration cannot change them.

    Args:
        timepoints: Two or more dates of one patient, earliest first.
        compartment: By default the core, unless it is not outlined on every date or is empty on
            all of them. Then the whole tumor.
        transforms: `FollowUp.transforms` of the same scans, to skip the registration.
    """
    compartment = _choose_compartment([item.label_map for item in timepoints], compartment)
    geometries = [item.geometry for item in timepoints]
    if transforms is None:
        first, *others = (item.scan for item in timepoints)
        transforms = [np.eye(4), *(register_rigid(first, scan) for scan in others)]
    measurements = [
        measure_label_map(
            replace(item.label_map, geometry=geometry),
            head=HeadFrame.from_series(item.scan),
            compartment=compartment,
        )
        for item, geometry in zip(timepoints, geometries, strict=True)
    ]
    dates = [
        _MeasuredDate.from_measurements(*arguments)
        for arguments in zip(measurements, geometries, transforms, strict=True)
    ]
    groups = match_lesions([date.points for date in dates])
    groups.sort(key=lambda group: (-max(_sum_volumes(group, dates)), min(group)))
    lesions = [_track_lesion(n, group, dates) for n, group in enumerate(groups, 1)]
    id_maps = [
        np.zeros(len(item.lesions) + 1, np.min_scalar_type(len(groups))) for item in measurements
    ]
    for lesion_id, group in enumerate(groups, 1):
        for date_index, lesion_index in group:
            id_maps[date_index][lesion_index + 1] = lesion_id
    return FollowUp(
        compartment,
        _sum_lesions(lesions, dates),
        lesions,
        list(transforms),
        [id_map[item.lesion_ids] for id_map, item in zip(id_maps, measurements, strict=True)],
    )


@dataclass(frozen=True)
class _MeasuredDate:
    measurements: Measurements
    volumes_ml: np.ndarray
    """Each lesion's volume, not rounded."""
    points: LesionPoints

    @classmethod
    def from_measurements(
        cls, measurements: Measurements, geometry: Geometry, transform: np.ndarray
    ) -> "_MeasuredDate":
        ids = measurements.lesion_ids
        slice_indices = np.nonzero(ids)[0]
        voxel_volumes = compute_voxel_volumes_ml(geometry)[slice_indices]
        volumes = np.bincount(ids[ids > 0], voxel_volumes)[1:]
        return cls(measurements, volumes, LesionPoints.from_lesion_ids(ids, geometry, transform))


def _choose_compartment(
    label_maps: Sequence[LabelMap], requested: CompartmentName | None
) -> CompartmentName:
    is_outlined = {
        "core": all(item.has_core for item in label_maps),
        "whole": all(item.has_whole for item in label_maps),
    }
    if requested is not None and not is_outlined[requested]:
        raise UsageError(f"The compartment '{requested}' is not outlined on every date.")
    if not any(is_outlined.values()):
        raise UsageError(
            "Some dates outline only the tumor core and others only the whole tumor, so their "
            "sizes cannot be compared. Give the same sequences or the same kind of mask for each."
        )
    if requested is not None:
        return requested
    if not is_outlined["whole"]:
        return "core"
    has_core_voxels = is_outlined["core"] and any(np.any(item.core) for item in label_maps)
    return "core" if has_core_voxels else "whole"


def _sum_volumes(group: set[LesionKey], dates: Sequence[_MeasuredDate]) -> list[float]:
    volumes = [0.0] * len(dates)
    for date_index, lesion_index in sorted(group):
        volumes[date_index] += float(dates[date_index].volumes_ml[lesion_index])
    return volumes


def _track_lesion(
    lesion_id: int, group: set[LesionKey], dates: Sequence[_MeasuredDate]
) -> TrackedLesion:
    parts = {
        (date, index): dates[date].measurements.lesions[index] for date, index in sorted(group)
    }
    largest = max(parts, key=lambda key: dates[key[0]].volumes_ml[key[1]])
    points = dates[largest[0]].points.points[largest[1]]
    sizes = []
    for date_index, volume in enumerate(_sum_volumes(group, dates)):
        product = sum(
            part.bidimensional_product_mm2 or 0.0
            for (date, _), part in parts.items()
            if date == date_index
        )
        is_covered = volume > 0 or dates[date_index].points.covers(points)
        sizes.append(Size(round(volume, 6), round(product, 1)) if is_covered else Size(None, None))
    return TrackedLesion(
        lesion_id,
        parts[largest].side,
        parts[largest].position,
        points.mean(0).round(1).tolist(),
        any(
            min(part.axial_diameters_mm or [0]) >= MIN_MEASURABLE_DIAMETER_MM
            for part in parts.values()
        ),
        all((size.volume_ml or 0) < SMALL_LESION_ML for size in sizes),
        [DatedSize(**_compare_with_earlier(sizes, index)) for index in range(len(sizes))],
    )


def _sum_lesions(
    lesions: Sequence[TrackedLesion], dates: Sequence[_MeasuredDate]
) -> list[TumorBurden]:
    sizes = []
    for index, date in enumerate(dates):
        products = (
            lesion.sizes[index].bidimensional_product_mm2 or 0.0
            for lesion in lesions
            if lesion.is_measurable
        )
        sizes.append(Size(round(float(date.volumes_ml.sum()), 6), round(sum(products), 1)))
    return [
        TumorBurden(
            **_compare_with_earlier(sizes, index),
            lesion_count=sum(bool(lesion.sizes[index].volume_ml) for lesion in lesions),
            core_volume_ml=date.measurements.core_volume_ml,
            whole_volume_ml=date.measurements.whole_volume_ml,
            rano_thresholds=[
                threshold.description
                for threshold in RANO_THRESHOLDS
                if index and threshold.is_reached(sizes[:index], sizes[index])
            ],
        )
        for index, date in enumerate(dates)
    ]


def _compare_with_earlier(sizes: Sequence[Size], index: int) -> dict[str, Any]:
    """Return the fields of a `DatedSize` for `sizes[index]`."""
    size = sizes[index]
    return {
        **vars(size),
        "from_previous": compare_sizes(sizes[index - 1], size) if index else None,
        "from_first": compare_sizes(sizes[0], size) if index else None,
    }
