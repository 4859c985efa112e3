from dataclasses import replace

import numpy as np
import pytest
from lesion_helpers import build_geometry, draw_ellipsoid, draw_head
from scipy.spatial.transform import Rotation

from tumorscope.core.label_map import LabelMap
from tumorscope.measurement.follow_up import Timepoint, compare_timepoints
from tumorscope.measurement.size_changes import REPEATABILITY_PERCENT, Size, compare_sizes
from tumorscope.utils.errors import UsageError

GEOMETRY = build_geometry((44, 70, 60))
HEAD = draw_head(GEOMETRY)


def build_timepoint(*spheres, scan=HEAD):
    core = np.zeros(scan.slices.shape, bool)
    for center, radius in spheres:
        core |= draw_ellipsoid(scan.geometry, center, radius)
    return Timepoint(scan, LabelMap.from_masks(core, None, scan.geometry))


def compare_aligned(*timepoints, **options):
    return compare_timepoints(timepoints, transforms=[np.eye(4)] * len(timepoints), **options)


def list_changes(follow_up, index=-1):
    return [lesion.sizes[index].from_previous.change for lesion in follow_up.lesions]


def test_each_kind_of_change_is_found_after_the_head_has_moved():
    right, left, front, back, top = (25, 0, 0), (-25, 0, 0), (0, 40, 0), (0, -35, 0), (0, 0, 24)
    first = build_timepoint((right, 8), (left, 11), (front, 7), (back, 5))
    second = build_timepoint((right, 13), (left, 8), (front, 7), (top, 4))
    motion = np.eye(4)
    motion[:3, :3] = Rotation.from_euler("xz", [8, -12], degrees=True).as_matrix()
    motion[:3, 3] = 30, -22, 15
    moved = replace(second, scan=replace(HEAD, geometry=GEOMETRY.transform(motion)))
    follow_up = compare_timepoints([first, moved])
    assert list_changes(follow_up) == ["grown", "shrunk", "within_repeatability", "vanished", "new"]
    assert [lesion.side for lesion in follow_up.lesions[:2]] == ["right", "left"]
    assert follow_up.lesions[0].center_mm == pytest.approx(right, abs=1.5)
    for total, timepoint, ids in zip(
        follow_up.totals, (first, second), follow_up.lesion_ids, strict=True
    ):
        assert total.volume_ml == pytest.approx(timepoint.label_map.core.sum() * 0.008, abs=1e-6)
        assert ids[draw_ellipsoid(GEOMETRY, right, 3)].max() == 1
    assert np.unique(follow_up.lesion_ids[1]).tolist() == [0, 1, 2, 3, 5]


def test_lesions_that_merge_neither_vanish_nor_appear():
    separate = build_timepoint(((12, 0, 0), 6), ((-12, 0, 0), 6))
    merged = build_timepoint(((0, 0, 0), 18))
    assert list_changes(compare_aligned(separate, merged)) == ["grown"]
    assert list_changes(compare_aligned(merged, separate)) == ["shrunk"]
    assert list_changes(compare_aligned(separate, separate)) == ["within_repeatability"] * 2


def test_a_lesion_outside_the_field_of_view_has_not_vanished():
    slab = draw_head(build_geometry((10, 70, 60)))
    follow_up = compare_aligned(build_timepoint(((0, 0, 25), 6)), build_timepoint(scan=slab))
    assert list_changes(follow_up) == ["not_covered"]
    assert follow_up.lesions[0].sizes[1].volume_ml is None


def test_a_lesion_matches_across_slice_thicknesses():
    thick = draw_head(build_geometry((12, 70, 60), (8, 2, 2)))
    follow_up = compare_aligned(
        build_timepoint(((1, 1, 1), 1.5)), build_timepoint(((1, 1, 4), 2.5), scan=thick)
    )
    assert list_changes(follow_up) == ["grown"]


def test_rano_increases_are_from_the_minimum_and_decreases_from_the_first_date():
    follow_up = compare_aligned(*(build_timepoint(((0, 0, 0), r)) for r in (20, 11, 18, 18)))
    reached = [" ".join(total.rano_thresholds) for total in follow_up.totals]
    assert reached[0] == ""
    assert "50%" in reached[1] and "65%" in reached[1] and "above" not in reached[1]
    assert "25%" in reached[3] and "40%" in reached[3] and "below" not in reached[3]
    assert follow_up.totals[3].from_previous.change == "within_repeatability"
    assert follow_up.totals[3].from_first.change == "shrunk"


def test_only_measurable_lesions_enter_the_sum_of_products():
    timepoint = build_timepoint(((20, 0, 0), 10), ((-20, 0, 0), 3))
    follow_up = compare_aligned(timepoint, timepoint)
    large, small = follow_up.lesions
    assert large.is_measurable and not small.is_measurable
    assert follow_up.totals[0].bidimensional_product_mm2 == large.sizes[0].bidimensional_product_mm2


def test_a_stray_voxel_is_marked_small_and_still_counts():
    first = build_timepoint(((20, 0, 0), 10))
    follow_up = compare_aligned(first, build_timepoint(((20, 0, 0), 10), ((-21, 1, 1), 1)))
    assert [lesion.is_small for lesion in follow_up.lesions] == [False, True]
    assert follow_up.totals[1].from_first.volume_change_ml == pytest.approx(0.008)


def test_dates_without_lesions_compare():
    follow_up = compare_aligned(build_timepoint(), build_timepoint())
    assert not follow_up.lesions and follow_up.totals[1].from_first.change == "absent"


def test_a_core_is_never_compared_with_a_whole_tumor():
    region = draw_ellipsoid(GEOMETRY, (0, 0, 0), 9)
    core, whole, both, no_core = (
        Timepoint(HEAD, LabelMap.from_masks(*masks, GEOMETRY))
        for masks in ((region, None), (None, region), (region, region), (region & False, region))
    )
    assert compare_aligned(both, whole).compartment == "whole"
    assert compare_aligned(both, core).compartment == "core"
    assert compare_aligned(no_core, no_core).compartment == "whole"
    with pytest.raises(UsageError, match="cannot be compared"):
        compare_aligned(core, whole)
    with pytest.raises(UsageError, match="'whole' is not outlined"):
        compare_aligned(both, core, compartment="whole")


@pytest.mark.parametrize(("sign", "expected"), [(1, "grown"), (-1, "shrunk")])
def test_the_repeatability_separates_a_change_from_noise(sign, expected):
    def classify_percent(percent):
        return compare_sizes(Size(100, 1), Size(100 + sign * percent, 1)).change

    assert classify_percent(REPEATABILITY_PERCENT) == "within_repeatability"
    assert classify_percent(REPEATABILITY_PERCENT + 0.1) == expected
