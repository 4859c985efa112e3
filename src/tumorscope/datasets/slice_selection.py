"""Which slices of a volume become labeled samples."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tumorscope.core.label_map import LabelMap
from tumorscope.core.series import Series
from tumorscope.transforms.planes import Plane, list_planes

# Beside a lesion, a slice may show swelling or a sliver that the mask leaves out.
_LESION_MARGIN_MM = 6.0
_MIN_LESION_MM2 = 20.0
# Below these areas a lesion is outlined, but a reader of that one slice need not see a tumor.
_EVIDENT_LESION_MM2 = 50.0
_EVIDENT_EDEMA_MM2 = 300.0


@dataclass(frozen=True)
class VolumeSampling:
    """How volumes are cut. The default takes every viewed slice of volumes with a mask.

    Attributes:
        step_mm: The distance between viewed slices. It doubles in the other planes.
        three_planes: Also cut thin-sliced volumes in the other two planes.
        maskless_controls: Also cut tumor-free volumes that have no mask.
    """

    step_mm: float = 0.0
    three_planes: bool = False
    maskless_controls: bool = False


class SelectedSlice(NamedTuple):
    axis: int
    position: int
    is_tumor_free: bool
    is_marginal: bool
    """The slice holds too little of the lesion to teach detection."""


def select_slices(
    scan: Series, label_map: LabelMap | None, sampling: VolumeSampling
) -> list[tuple[Plane, SelectedSlice]]:
    """Return the slices of a volume that show its lesion, or are well clear of it.

    Args:
        scan: The volume.
        label_map: Its tumor, or `None` for a tumor-free volume.
        sampling: The planes and the step.
    """
    assert scan.geometry is not None
    planes = list_planes(scan.geometry)[: 3 if sampling.three_planes else 1]
    lesion = np.zeros(scan.slices.shape, bool) if label_map is None else label_map.values > 0
    core = label_map.core if label_map and scan.sequence.shows_core else None
    selected = []
    for plane in planes:
        areas = _compute_areas_mm2(lesion, plane)
        visible_areas = areas if core is None else _compute_areas_mm2(core, plane)
        evident_area = min(_EVIDENT_LESION_MM2, visible_areas.max() / 2)
        is_evident = (visible_areas >= evident_area) | (areas >= _EVIDENT_EDEMA_MM2)
        lesion_indices = np.flatnonzero(areas)
        step_mm = sampling.step_mm * (2 if plane.axis else 1)
        indices = plane.select_slices(scan.slices, step_mm)
        if areas.any() and not areas[indices].any():  # The step has skipped a small lesion.
            indices = np.union1d(indices, [areas.argmax()])
        for index in indices.tolist():
            distances_mm = np.abs(lesion_indices - index) * plane.spacing[0]
            if areas[index] and areas[index] >= min(_MIN_LESION_MM2, areas.max() / 2):
                is_marginal = not is_evident[index]
                selected.append((plane, SelectedSlice(plane.axis, index, False, is_marginal)))
            elif (distances_mm >= _LESION_MARGIN_MM).all():
                selected.append((plane, SelectedSlice(plane.axis, index, True, False)))
    return selected


def _compute_areas_mm2(mask: np.ndarray, plane: Plane) -> np.ndarray:
    return np.count_nonzero(plane.view(mask), (1, 2)) * plane.spacing[1] * plane.spacing[2]
