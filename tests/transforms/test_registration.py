from dataclasses import replace

import numpy as np
import pytest
from helpers import build_rigid_matrix, generate_ellipsoid_series
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tumorscope.core.sequences import MrSequence
from tumorscope.core.study import Study
from tumorscope.transforms import registration
from tumorscope.transforms.registration import align_study, register_rigid

FIXED = generate_ellipsoid_series(MrSequence.T1C)
MOVING = generate_ellipsoid_series(MrSequence.FLAIR, slice_spacing=5)
POINTS = np.vstack([np.eye(3) * 50, -np.eye(3) * 50]) @ np.eye(3, 4) + [0, 0, 0, 1]


def move_series(series, matrix):
    return replace(series, geometry=series.geometry.transform(matrix))


def measure_error_mm(matrix):
    return np.linalg.norm(POINTS @ matrix.T - POINTS, axis=1).mean()


@given(st.integers(0, 10**6), st.floats(0, 20), st.floats(0, 200))
@example(3, 20, 50)
@settings(max_examples=4)
def test_a_rigid_motion_is_recovered_across_sequences(seed, degrees, millimeters):
    motion = build_rigid_matrix(seed, degrees, millimeters)
    assert measure_error_mm(register_rigid(FIXED, move_series(MOVING, motion)) @ motion) < 1


def test_alignment_corrects_the_geometry_deterministically():
    moved = move_series(MOVING, build_rigid_matrix(0, 4, 4))
    first, second = (align_study(Study.from_series_list([FIXED, moved])) for _ in range(2))
    corrected = first.series[MrSequence.FLAIR]
    assert first.primary is FIXED and corrected.slices is moved.slices
    assert measure_error_mm(corrected.geometry.affine @ np.linalg.inv(MOVING.geometry.affine)) < 1
    assert (corrected.geometry.affine == second.series[MrSequence.FLAIR].geometry.affine).all()


def test_an_aligned_study_is_not_optimized(monkeypatch):
    monkeypatch.delattr(registration, "_optimize_transform")
    assert align_study(Study.from_series_list([FIXED, MOVING])).series[MrSequence.FLAIR] is MOVING


@pytest.mark.parametrize("shape", [(2, 1, 1), MOVING.slices.shape])
def test_a_constant_volume_is_not_moved(shape):
    geometry = MOVING.geometry.from_affine(np.eye(4), shape)
    blank = replace(MOVING, slices=np.zeros(geometry.view_shape, np.int16), geometry=geometry)
    assert (register_rigid(FIXED, blank) == np.eye(4)).all()


def test_a_series_without_orientation_needs_the_primary_grid():
    def align_unoriented(series):
        geometry = replace(series.geometry, affine=np.eye(4), oriented=False)
        unoriented = replace(series, geometry=geometry, sequence=MrSequence.T2)
        return align_study(Study.from_series_list([FIXED, unoriented]))

    assert align_unoriented(FIXED).series[MrSequence.T2].geometry is FIXED.geometry
    assert align_unoriented(MOVING).skipped_series == ("T2 (no orientation to align it by)",)
