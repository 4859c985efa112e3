"""Where the head lies in a series, which a lesion's side and position are relative to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tumorscope.core.geometry import Geometry
from tumorscope.core.series import Series
from tumorscope.transforms.preprocessing import (
    HeadCrop,
    PreprocessedSlice,
    Preprocessing,
    find_head_slices,
    preprocess_slice,
)

Side = Literal["left", "right", "midline"] | None
_MIDLINE_MM = 6.0
_MIN_HEAD_WIDTH_MM = 100.0
_MAX_SAMPLED_SLICES = 24


@dataclass(frozen=True)
class HeadFrame:
    """The center and the size of the head, in the indices of `Series.slices`.

    Attributes:
        center: The (slice, row, column) of the head's center.
        crops: The (row, column) of the head's center and its extent in rows, by slice index.
        is_displayed_as_stored: Whether pixel coordinates refer to the stored order, as they do
            for a single DICOM image, rather than to the viewing order.
    """

    center: np.ndarray
    crops: Mapping[int, tuple[np.ndarray, float]]
    is_displayed_as_stored: bool = False

    @classmethod
    def from_series(
        cls, series: Series, preprocessed: Mapping[int, PreprocessedSlice] | None = None
    ) -> "HeadFrame":
        """Locate the head in `series`.

        Args:
            series: A slice or a volume.
            preprocessed: The slices that show the head, by index, if they are already
                preprocessed. Otherwise a sample of the slices is preprocessed here.
        """
        preprocessed = preprocessed or _preprocess_sample(series)
        crops = {
            index: (get_crop_center(item), len(item.image) * float(np.hypot(*item.to_slice[1, :2])))
            for index, item in preprocessed.items()
        }
        centers = [center for center, _ in crops.values()]
        row, column = centers[0] if len(centers) == 1 else np.median(centers, 0)
        return cls(
            np.array([(min(crops) + max(crops)) / 2, row, column]),
            crops,
            series.geometry is not None and len(series.frames) == 1,
        )

    def determine_side(self, point: np.ndarray, geometry: Geometry | None) -> Side:
        """Return the patient's side of the (slice, row, column) `point`, if `geometry` tells it."""
        if geometry is None or not geometry.oriented:
            return None
        slab_mm = geometry.view_shape[0] * geometry.spacing[0]
        if geometry.plane == "sagittal" and slab_mm < _MIN_HEAD_WIDTH_MM:
            return None  # The series does not span the head, so the midline is unknown.
        point_x, head_x = geometry.to_world(np.stack([point, self.center]))[:, 0]
        if abs(point_x - head_x) < _MIDLINE_MM:
            return "midline"
        return "right" if point_x > head_x else "left"

    def describe_position(
        self, slice_index: int, point: np.ndarray, side: Side, geometry: Geometry | None
    ) -> str:
        """Return in words where the (row, column) `point` of slice `slice_index` lies."""
        center, extent = self.crops[min(self.crops, key=lambda index: abs(index - slice_index))]
        row_offset, column_offset = (point - center) / extent
        third = int(row_offset > -1 / 7) + int(row_offset > 1 / 7)
        names = ("upper", "middle", "lower")
        if geometry is None or not geometry.oriented:
            relation = "near" if abs(column_offset) < 0.06 else "off"
            return f"{names[third]} part of the picture, {relation} the center line"
        if geometry.plane == "axial":
            names = ("front", "middle", "back")
        suffix = {None: "", "midline": ", on the midline"}.get(side, f", on the {side} side")
        return f"{names[third]} part of the head{suffix}"


def get_crop_center(preprocessed: PreprocessedSlice) -> np.ndarray:
    """Return the (row, column) in the source slice of the center of `preprocessed`."""
    middle = (len(preprocessed.image) - 1) / 2
    return (preprocessed.to_slice @ [middle, middle, 1])[::-1]


def _preprocess_sample(series: Series) -> dict[int, PreprocessedSlice]:
    indices = find_head_slices(series.slices)
    if not len(indices):
        indices = np.arange(len(series.slices))
    sample = np.linspace(0, len(indices) - 1, _MAX_SAMPLED_SLICES).round().astype(int)
    return {
        index: preprocess_slice(HeadCrop(series.slices[index], series.aspect), Preprocessing())
        for index in np.unique(indices[sample]).tolist()
    }
