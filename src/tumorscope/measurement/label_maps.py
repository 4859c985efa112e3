"""Measuring a label map: predicted, reference and corrected masks all go through here."""

from dataclasses import dataclass, field, replace
from typing import Literal

import cv2
import numpy as np

from tumorscope.core.geometry import Geometry
from tumorscope.core.label_map import Compartment, LabelMap
from tumorscope.measurement.components import (
    Component,
    find_bounding_box,
    label_components,
    split_components,
)
from tumorscope.measurement.diameters import (
    compute_diameters,
    find_boundary_pixels,
    find_largest_cross_section,
)
from tumorscope.measurement.head_frame import HeadFrame
from tumorscope.measurement.lesions import Lesion

CompartmentName = Literal["core", "whole"]
_UNKNOWN_POSITION = "position unknown"


@dataclass(frozen=True)
class Measurements:
    """The lesions and the volumes of a label map.

    Attributes:
        lesions: Largest first.
        lesion_ids: 0 outside lesions and n inside `lesions[n - 1]`, with the label map's shape.
            The dtype is the smallest unsigned integer type that holds every ID.
        core_volume_ml: `None` for a slice, without a geometry, or if the core is not outlined.
        whole_volume_ml: The same for the whole tumor.
    """

    lesions: list[Lesion]
    lesion_ids: np.ndarray = field(repr=False)
    core_volume_ml: float | None
    whole_volume_ml: float | None


def measure_label_map(
    label_map: LabelMap,
    *,
    head: HeadFrame | None = None,
    lesion_ids: np.ndarray | None = None,
    compartment: CompartmentName | None = None,
    min_volume_ml: float = 0.0,
) -> Measurements:
    """Measure the lesions and the compartments of a slice or a volume.

    Args:
        label_map: The segmentation, with its geometry if it has one.
        head: Where the head lies. Without it, lesions have no side and no position.
        lesion_ids: The lesions, as positive integers with the shape of `label_map.values`. They
            are renumbered largest first. By default, the connected components of `compartment`.
        compartment: By default the core where it is outlined, and otherwise the whole tumor.
        min_volume_ml: Smaller components of a volume are not listed as lesions. They still count
            toward `core_volume_ml` and `whole_volume_ml`.
    """
    values, geometry = label_map.values, label_map.geometry
    if lesion_ids is None:
        components = _find_components(label_map, compartment)
    elif lesion_ids.shape == values.shape:
        components = split_components(lesion_ids)
    else:
        raise ValueError(f"lesion_ids has shape {lesion_ids.shape}, not {values.shape}")
    is_volume = len(values) > 1
    voxel_ml = compute_voxel_volumes_ml(geometry) if geometry and is_volume else None
    weights = np.ones(len(values)) if voxel_ml is None else voxel_ml
    sized = [(float(item.voxels.sum((1, 2)) @ weights[item.box[0]]), item) for item in components]
    if voxel_ml is not None:
        sized = [(size, item) for size, item in sized if size >= min_volume_ml]
    sized.sort(key=lambda pair: -pair[0])

    lesions = []
    sorted_ids = np.zeros(values.shape, np.min_scalar_type(len(sized)))
    for lesion_id, (size, component) in enumerate(sized, 1):
        sorted_ids[component.box][component.voxels] = lesion_id
        lesion = _measure_component(component, label_map, head)
        lesions.append(lesion if voxel_ml is None else replace(lesion, volume_ml=round(size, 2)))
    if voxel_ml is None:
        return Measurements(lesions, sorted_ids, None, None)
    box = find_bounding_box(values) or np.s_[:0, :0, :0]
    core_ml = float((values[box] == Compartment.CORE).sum((1, 2)) @ voxel_ml[box[0]])
    whole_ml = float((values[box] > 0).sum((1, 2)) @ voxel_ml[box[0]])
    return Measurements(
        lesions,
        sorted_ids,
        round(core_ml, 3) if label_map.has_core else None,
        round(whole_ml, 3) if label_map.has_whole else None,
    )


def compute_voxel_volumes_ml(geometry: Geometry) -> np.ndarray:
    """Return the volume of one voxel of each slice of `geometry`, in milliliters."""
    return geometry.compute_thicknesses() * geometry.spacing[1:].prod() / 1000


def _find_components(label_map: LabelMap, compartment: CompartmentName | None) -> list[Component]:
    compartment = compartment or ("core" if label_map.has_core else "whole")
    if not (label_map.has_core if compartment == "core" else label_map.has_whole):
        raise ValueError(f"label_map does not outline the compartment '{compartment}'")
    box = find_bounding_box(label_map.values)
    if box is None:
        return []
    cropped = label_map.values[box]
    mask = cropped == Compartment.CORE if compartment == "core" else cropped > 0
    return split_components(label_components(mask), tuple(span.start for span in box))


def _measure_component(component: Component, label_map: LabelMap, head: HeadFrame | None) -> Lesion:
    geometry = label_map.geometry
    is_volume = len(label_map.values) > 1
    first_slice, top, left = component.corner.tolist()
    key_offset = int(component.voxels.sum((1, 2)).argmax()) if is_volume else 0
    key_slice = first_slice + key_offset
    corner, region = _crop_region(component.voxels[key_offset], (left, top))
    center = _compute_center(region) + corner
    centroid = component.compute_centroid() if is_volume else np.array([0, *center[::-1]])
    side = None
    position = _UNKNOWN_POSITION
    if head is not None:
        side = head.determine_side(centroid, geometry)
        position = head.describe_position(key_slice, center[::-1], side, geometry)

    (x, y), displayed, displayed_center = corner, region, center
    if head is not None and head.is_displayed_as_stored and geometry is not None:
        plane = np.zeros(label_map.values.shape, bool)
        plane[component.box] = component.voxels
        (x, y), displayed = _crop_region(geometry.to_stored(plane).T[0], (0, 0))
        displayed_center = _compute_center(displayed) + np.array([x, y])
    contours, _ = cv2.findContours(
        displayed, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE, offset=(x, y)
    )
    boundary = find_boundary_pixels(region) + np.array(corner, np.int32)
    area = cv2.countNonZero(region)
    spacing = None if geometry is None else geometry.spacing[:0:-1]
    lesion = Lesion(
        bbox=[x, y, x + displayed.shape[1], y + displayed.shape[0]],
        outline=cv2.approxPolyDP(max(contours, key=len), 0.6, True)[:, 0].tolist(),
        area_px=area,
        area_mm2=None if spacing is None else round(float(area * spacing.prod()), 1),
        diameters_px=compute_diameters(boundary, np.ones(2)),
        diameters_mm=None if spacing is None else compute_diameters(boundary, spacing),
        center_px=[round(value, 1) for value in displayed_center.tolist()],
        position=position,
        side=side,
        key_slice=key_slice if is_volume else None,
    )
    if geometry is None or not is_volume:
        return lesion
    long_axis, short_axis = _find_axial_diameters(component, geometry)
    center_mm = geometry.to_world(centroid[None])[0].round(1).tolist()
    return replace(
        lesion,
        center_mm=center_mm if geometry.oriented else None,
        axial_diameters_mm=[long_axis, short_axis],
        bidimensional_product_mm2=round(long_axis * short_axis, 1),
    )


def _find_axial_diameters(component: Component, geometry: Geometry) -> list[float]:
    if geometry.plane == "axial":
        return find_largest_cross_section(component.voxels, geometry.spacing[[2, 1]])
    # In coronal and sagittal views, each row index is one axial plane.
    return find_largest_cross_section(component.voxels.swapaxes(0, 1), geometry.spacing[[2, 0]])


def _crop_region(region: np.ndarray, offset: tuple[int, int]) -> tuple[tuple[int, int], np.ndarray]:
    """Return the (x, y) of the bounding box of `region` plus `offset`, and its uint8 content."""
    pixels = np.ascontiguousarray(region).view(np.uint8)
    x, y, width, height = cv2.boundingRect(pixels)
    return (x + offset[0], y + offset[1]), pixels[y : y + height, x : x + width]


def _compute_center(region: np.ndarray) -> np.ndarray:
    moments = cv2.moments(region)
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"]
