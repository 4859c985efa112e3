import numpy as np
import pytest

from tumorscope.core.geometry import Geometry
from tumorscope.core.label_map import LabelMap
from tumorscope.core.sequences import MrSequence
from tumorscope.evaluation.masks import LesionCounts, score_slice_mask, score_study_mask

GEOMETRY = Geometry.from_affine(np.diag([2.0, 2, 2, 1]), (30, 30, 30))
T1C, FLAIR = MrSequence.T1C, MrSequence.FLAIR


def draw_cubes(*cubes):
    """Return a mask with a cube for each (corner, side). One voxel is 0.008 ml."""
    mask = np.zeros(GEOMETRY.view_shape, bool)
    for corner, side in cubes:
        mask[(slice(corner, corner + side),) * 3] = True
    return mask


CORE, WHOLE = draw_cubes((5, 5)), draw_cubes((3, 10))


def build_map(core=None, whole=None):
    return LabelMap.from_masks(core, whole, GEOMETRY)


@pytest.mark.parametrize("sequence", [T1C, FLAIR])
@pytest.mark.parametrize("partial", [build_map(core=CORE), build_map(whole=WHOLE)])
def test_dice_compares_like_with_like(partial, sequence):
    assert score_slice_mask(build_map(CORE, WHOLE), partial, sequence) == 1
    assert score_slice_mask(partial, build_map(CORE, WHOLE), sequence) == 1


@pytest.mark.parametrize("sequences", [[T1C], [T1C, FLAIR]])
def test_a_label_map_and_its_binary_copy_give_the_same_main_score(sequences):
    score = score_study_mask(build_map(CORE, CORE), build_map(CORE, WHOLE), sequences)
    assert (score.compartment, score.main.reference_volume_ml) == ("whole", 8)
    assert (
        score.main
        == score_study_mask(build_map(CORE, CORE), build_map(whole=WHOLE), sequences).main
    )
    assert score.by_compartment["core"].dice == 1 and score.by_compartment["core"].hd95_mm == 0
    assert score.by_compartment["whole"].dice == pytest.approx(2 / 9)


def test_unlike_compartments_are_scored_and_named():
    score = score_study_mask(build_map(core=CORE), build_map(whole=WHOLE), [FLAIR])
    assert (score.predicted_compartment, score.compartment) == ("core", "whole")
    assert score.main.dice == pytest.approx(2 / 9) and score.by_compartment == {}


@pytest.mark.parametrize(("predicted", "volume_ml"), [(None, None), (build_map(draw_cubes()), 0)])
def test_a_rejection_and_a_miss_score_zero(predicted, volume_ml):
    score = score_study_mask(predicted, build_map(CORE), [T1C])
    assert (score.main.dice, score.main.hd95_mm, score.main.volume_ml) == (0, None, volume_ml)
    assert (score.lesions.reference_lesions, score.lesions.detected_lesions) == (1, 0)


def test_lesions_are_matched_by_overlap_and_reference_specks_are_not_counted():
    reference = build_map(draw_cubes((1, 5), (10, 3), (16, 1)))
    predicted = build_map(draw_cubes((4, 3), (16, 2), (22, 2), (27, 2)))
    assert score_study_mask(predicted, reference, [T1C]).lesions == LesionCounts(4, 2, 1, 2)


def test_every_lesion_of_a_tumor_free_study_is_false():
    score = score_study_mask(build_map(draw_cubes((1, 5), (10, 3))), None, [T1C])
    assert score.lesions == LesionCounts(2) and score.main.reference_volume_ml is None
    tumor_free = score.as_tumor_free()
    assert tumor_free.lesions.false_lesions == 2
    assert (tumor_free.main.reference_volume_ml, tumor_free.main.dice) == (0, None)
