import numpy as np

from tumorscope.core.geometry import Geometry
from tumorscope.core.sequences import MrSequence
from tumorscope.inference.compartments import build_label_map
from tumorscope.inference.volume_predictor import VolumeEvidence

SHAPE = (30, 30, 30)
GEOMETRY = Geometry.from_affine(np.eye(4), SHAPE)


def create_evidence(core_side=0, whole_side=0):
    """Return maps with a cube in each channel, of probability 0.9 inside and 0.5 at its faces."""
    maps = np.zeros((2, *SHAPE), np.float32)
    for channel, side in zip(maps, (core_side, whole_side), strict=True):
        if side:
            channel[: side + 5, : side + 5, : side + 5][5:, 5:, 5:] = 0.5
            channel[6 : side + 4, 6 : side + 4, 6 : side + 4] = 0.9
    return VolumeEvidence(GEOMETRY, maps, 5.0, np.zeros(4), False, 30.0, None)


def count_voxels(evidence):
    labels = build_label_map(["core", "whole"], evidence, GEOMETRY, is_tumor=True)
    return labels.core.sum(), labels.whole.sum()


def test_sequences_that_miss_a_compartment_do_not_erode_it():
    evidence = {
        MrSequence.T1C: create_evidence(core_side=10),
        MrSequence.T1: create_evidence(),
        MrSequence.T2: create_evidence(whole_side=12),
        MrSequence.FLAIR: create_evidence(whole_side=16),
    }
    assert count_voxels(evidence) == (10**3, 16**3)


def test_t2_outlines_the_whole_tumor_if_flair_shows_none():
    evidence = {
        MrSequence.T1C: create_evidence(core_side=10),
        MrSequence.T2: create_evidence(whole_side=12),
        MrSequence.FLAIR: create_evidence(),
    }
    assert count_voxels(evidence) == (10**3, 12**3)
