from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from lesion_helpers import build_geometry, draw_ellipsoid, draw_head

from tumorscope.core.geometry import Geometry
from tumorscope.core.label_map import LabelMap
from tumorscope.measurement.head_frame import HeadFrame
from tumorscope.measurement.label_maps import measure_label_map

SHAPES = array_shapes(min_dims=3, max_dims=3, min_side=2, max_side=9)
LABELS = arrays(np.uint8, SHAPES, elements=st.sampled_from([0, 0, 0, 0, 1, 2]), fill=st.just(0))


@pytest.mark.parametrize("spacing", [(1, 1, 1), (2.5, 0.8, 1.2)])
def test_an_ellipsoid_has_its_analytic_size(spacing):
    geometry = build_geometry((44, 70, 70), spacing)
    core = draw_ellipsoid(geometry, (5, -3, 0), (20, 12, 16))
    (lesion,) = measure_label_map(LabelMap.from_masks(core, None, geometry)).lesions
    assert lesion.volume_ml == pytest.approx(4 / 3 * np.pi * 20 * 12 * 16 / 1000, rel=0.01)
    assert lesion.center_mm == pytest.approx([5, -3, 0], abs=0.2)
    assert lesion.axial_diameters_mm == pytest.approx([40, 24], abs=1.6)
    assert lesion.bidimensional_product_mm2 == pytest.approx(40 * 24, rel=0.08)


@pytest.mark.parametrize("thick_axis", range(3))
def test_the_product_is_axial_whatever_the_slice_plane(thick_axis):
    spacing = np.where(np.arange(3) == thick_axis, 2.0, 1.0)
    affine = np.diag([*spacing, 1])
    affine[:3, 3] = -35
    geometry = Geometry.from_affine(affine, tuple((70 / spacing).astype(int)))
    core = draw_ellipsoid(geometry, (0, 0, 0), (15, 10, 30))
    (lesion,) = measure_label_map(LabelMap.from_masks(core, None, geometry)).lesions
    assert geometry.plane == ("sagittal", "coronal", "axial")[thick_axis]
    assert lesion.axial_diameters_mm == pytest.approx([30, 20], abs=2.5)


def test_the_largest_product_need_not_be_on_the_key_slice():
    values = np.zeros((2, 50, 50), np.uint8)
    values[0, 20:32, 20:32] = 1
    values[1, 25, 5:45] = values[1, 10:40, 25] = 1
    (lesion,) = measure_label_map(LabelMap(values, build_geometry(values.shape, (1, 1, 1)))).lesions
    assert (lesion.key_slice, lesion.axial_diameters_mm) == (0, [40, 30])


@given(LABELS)
def test_lesions_partition_the_core_and_are_sorted(values):
    measured = measure_label_map(LabelMap(values, build_geometry(values.shape, (10, 10, 10))))
    volumes = [lesion.volume_ml for lesion in measured.lesions]
    assert np.array_equal(measured.lesion_ids > 0, values == 1)
    assert volumes == sorted(volumes, reverse=True)
    assert volumes == np.bincount(measured.lesion_ids.ravel())[1:].tolist()
    assert measured.core_volume_ml == (values == 1).sum()
    assert measured.whole_volume_ml == (values > 0).sum()


@given(LABELS, st.sampled_from(list(permutations(range(3)))), st.tuples(*[st.booleans()] * 3))
def test_the_stored_axis_order_does_not_change_volumes_or_centers(values, order, flips):
    def measure_stored(stored, affine):
        geometry = Geometry.from_affine(affine, stored.shape)
        lesions = measure_label_map(LabelMap(geometry.to_view(stored), geometry)).lesions
        return np.array(sorted((lesion.volume_ml, *lesion.center_mm) for lesion in lesions))

    affine = np.diag([8.0, 8, 8, 1])
    reordered, reordered_affine = values.transpose(order), affine[:, [*order, 3]]
    for axis in np.flatnonzero(flips):
        reordered = np.flip(reordered, axis)
        reordered_affine[:, 3] += reordered_affine[:, axis] * (reordered.shape[axis] - 1)
        reordered_affine[:, axis] *= -1
    expected = measure_stored(values, affine)
    assert measure_stored(reordered, reordered_affine) == pytest.approx(expected, abs=0.11)


@given(st.floats(0, np.pi), st.floats(0.5, 1.2), st.floats(0.5, 1.2))
def test_diameters_of_a_rotated_ellipse_on_any_pixel_spacing(angle, row_mm, column_mm):
    y, x = (np.indices((130, 130)) - 65) * np.array([row_mm, column_mm])[:, None, None]
    major, minor = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    core = ((major / 30) ** 2 + (minor / 14) ** 2 <= 1)[None]
    geometry = build_geometry(core.shape, (5, row_mm, column_mm))
    (lesion,) = measure_label_map(LabelMap.from_masks(core, None, geometry)).lesions
    assert lesion.diameters_mm == pytest.approx([60, 28], abs=1.5)


def test_there_is_no_cap_on_the_lesion_count():
    values = np.zeros((4, 40, 30), np.uint8)
    values[1, ::2, ::2] = 1
    measured = measure_label_map(LabelMap(values, build_geometry(values.shape)))
    assert len(measured.lesions) == measured.lesion_ids.max() == 300


def test_the_caller_chooses_compartment_ids_and_minimum_volume():
    values = np.zeros((3, 9, 9), np.uint8)
    values[1, 4, 1:8] = [1, 2, 2, 1, 1, 1, 2]
    label_map = LabelMap(values, build_geometry(values.shape, (10, 10, 10)))

    def list_volumes(label_map, **options):
        return [lesion.volume_ml for lesion in measure_label_map(label_map, **options).lesions]

    whole_only = LabelMap.from_masks(None, values > 0, label_map.geometry)
    assert list_volumes(label_map) == [3, 1]
    assert list_volumes(label_map, compartment="whole") == list_volumes(whole_only) == [7]
    assert list_volumes(label_map, min_volume_ml=2) == [3]
    assert list_volumes(label_map, lesion_ids=(values == 2) * 5 + (values == 1) * 70) == [4, 3]
    assert measure_label_map(whole_only).core_volume_ml is None
    with pytest.raises(ValueError, match="core"):
        measure_label_map(whole_only, compartment="core")


@pytest.mark.parametrize(("x", "side"), [(25, "right"), (-25, "left"), (2, "midline")])
def test_the_side_is_relative_to_the_head_not_the_scanner(x, side):
    centered = build_geometry((44, 70, 80))
    core = draw_ellipsoid(centered, (x, 30, 0), 7)
    translation = np.eye(4)
    translation[0, 3] = 90
    scan = replace(draw_head(centered), geometry=centered.transform(translation))
    label_map = LabelMap.from_masks(core, None, scan.geometry)
    (lesion,) = measure_label_map(label_map, head=HeadFrame.from_series(scan)).lesions
    assert lesion.side == side and lesion.position.startswith("front part of the head")
    assert measure_label_map(label_map).lesions[0].side is None


def test_a_slice_without_geometry_is_measured_in_pixels():
    values = np.zeros((1, 40, 50), np.uint8)
    values[0, 10:14, 20:30] = 1
    measured = measure_label_map(LabelMap(values))
    (lesion,) = measured.lesions
    assert (lesion.bbox, lesion.area_px, lesion.center_px) == ([20, 10, 30, 14], 40, [24.5, 11.5])
    assert lesion.area_mm2 is lesion.volume_ml is measured.core_volume_ml is None
