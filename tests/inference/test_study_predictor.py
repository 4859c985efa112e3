"""Fusing slices, planes and sequences, with a graph that outlines by intensity alone."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tumorscope.core.geometry import Geometry
from tumorscope.core.sequences import MrSequence
from tumorscope.core.series import Series
from tumorscope.core.study import Study
from tumorscope.inference.backend import GraphOutputs
from tumorscope.inference.metadata import ModelMetadata
from tumorscope.inference.model_file import ModelFile
from tumorscope.inference.study_predictor import predict_study
from tumorscope.metrics.calibration import Calibration, DetectionCalibration
from tumorscope.transforms.preprocessing import Preprocessing

CENTER_MM = np.array([18.0, 10.0, 6.0])
CORE_MM, WHOLE_MM = 13, 21
CORE_ML, WHOLE_ML = (4 / 3 * np.pi * radius**3 / 1000 for radius in (CORE_MM, WHOLE_MM))
TISSUE, EDEMA, CORE, SCALP = 50, 110, 170, 255


class IntensityModel(ModelFile):
    def __init__(self, type_probabilities=(0.98, 0.02), skips=lambda: False):
        self.metadata = ModelMetadata(
            ["glioma", "meningioma", "notumor"],
            2,
            Preprocessing(96),
            "lesion",
            1,
            2,
            Calibration(two_level=True, slices=DetectionCalibration(operating_point=0.5)),
            ["core", "whole"],
            ["FLAIR", "T1c"],
            trained_on_planes=True,
        )
        self.backend = SimpleNamespace(batch_size=1, run=lambda images: list(map(self.run, images)))
        self._cached_outputs = {}
        self.type_probabilities = np.array(type_probabilities)
        self.skips = skips

    def run(self, image):
        interior = cv2.erode((image < 215).view(np.uint8), np.ones((7, 7)), borderValue=0) > 0
        levels = ((EDEMA + CORE) / 2, (TISSUE + EDEMA) / 2)
        logits = np.float32([np.where(interior, (image - level) / 4, -9) for level in levels])
        if self.skips():
            logits[:] = -9
        tumor = 0.999 if (logits[1] > 0).sum() > 12 else 0.001
        return GraphOutputs(np.log([*tumor * self.type_probabilities, 1 - tumor]), logits, 0.0)


def build_series(sequence=MrSequence.T1C, *, spacing=(2, 2, 2), degrees=(0, 0, 0), radii=None):
    """Return a spherical head, sampled on a rotated grid, with a lesion of the given radii."""
    core_mm, whole_mm = radii or (CORE_MM, WHOLE_MM)
    shape = tuple(int(140 / step) for step in spacing)
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * spacing
    affine[:3, 3] = -affine[:3, :3] @ (np.array(shape) - 1) / 2
    geometry = Geometry.from_affine(affine, shape)
    points = geometry.to_world(np.indices(geometry.view_shape).reshape(3, -1).T)
    from_head, from_lesion = (np.linalg.norm(points - c, axis=1) for c in (0, CENTER_MM))
    voxels = np.select(
        [from_lesion < core_mm, from_lesion < whole_mm, from_head < 60, from_head < 67],
        [CORE, EDEMA, TISSUE, SCALP],
    )
    other = None if sequence.shows_core else sequence.value
    slices = voxels.reshape(geometry.view_shape).astype(np.uint8)
    return Series(slices, geometry, sequence=sequence, other_sequence=other)


def predict(*series, model=None):
    study = Study({item.sequence: item for item in series})
    return predict_study(model or IntensityModel(), "study", study)


def test_each_sequence_gives_the_compartments_that_it_can_show():
    t1, flair = build_series(), build_series(MrSequence.FLAIR, spacing=(2, 2, 4))
    core_only, whole_only, both = (predict(*s).finding for s in ([t1], [flair], [flair, t1]))
    assert (core_only.core_volume_ml, core_only.whole_volume_ml) == (
        pytest.approx(CORE_ML, rel=0.1),
        None,
    )
    assert (whole_only.core_volume_ml, whole_only.whole_volume_ml) == (
        None,
        pytest.approx(WHOLE_ML, rel=0.1),
    )
    assert [both.core_volume_ml, both.whole_volume_ml] == pytest.approx(
        [CORE_ML, WHOLE_ML], rel=0.1
    )
    assert (both.sequences, both.status, both.label) == (["T1c", "FLAIR"], "ok", "glioma")
    assert both.lesions[0].center_mm == pytest.approx(CENTER_MM, abs=1)
    assert both.lesions[0].side == "right"
    assert (whole_only.detection, whole_only.status) == ("tumor", "uncertain")


@settings(max_examples=4)
@given(st.tuples(*[st.integers(-25, 25)] * 3))
def test_an_oblique_volume_gives_the_same_lesion(degrees):
    (lesion,) = predict(build_series(degrees=degrees)).finding.lesions
    assert lesion.volume_ml == pytest.approx(CORE_ML, rel=0.1)
    assert lesion.center_mm == pytest.approx(CENTER_MM, abs=1)


def test_failed_slices_do_not_split_a_tumor(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    calls = iter(range(10**6))
    model = IntensityModel(skips=lambda: next(calls) in range(33, 36))
    (lesion,) = predict(build_series(), model=model).finding.lesions
    assert lesion.volume_ml == pytest.approx(CORE_ML, rel=0.1)


@pytest.mark.parametrize("slice_mm", [2, 5])
def test_a_lesion_that_one_plane_alone_shows_is_no_tumor_but_is_never_ok(slice_mm, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    calls = iter(range(10**6))
    model = IntensityModel(skips=lambda: next(calls) >= 130 // slice_mm)
    finding = predict(build_series(spacing=(2, 2, slice_mm)), model=model).finding
    assert (finding.label, finding.status, finding.lesions) == ("notumor", "uncertain", [])
    assert "suspicious" in finding.message


def test_a_tumor_without_enhancement_is_outlined_by_its_whole_extent():
    finding = predict(build_series(radii=(0, WHOLE_MM))).finding
    assert finding.core_volume_ml == pytest.approx(WHOLE_ML, rel=0.1)


def test_a_tumor_that_only_flair_shows_is_found():
    finding = predict(build_series(radii=(0, 0)), build_series(MrSequence.FLAIR)).finding
    assert finding.detection == "tumor"
    assert finding.whole_volume_ml == pytest.approx(WHOLE_ML, rel=0.2)


def test_a_healthy_volume_is_cleared_unless_it_is_partial():
    healthy = build_series(radii=(0, 0))
    finding = predict(healthy).finding
    assert (finding.status, finding.detection, finding.core_volume_ml) == ("ok", "no_tumor", 0)
    slab = Geometry.from_affine(np.diag([2.0, 2, 2, 1]), (70, 70, 20))
    partial = predict(replace(healthy, slices=healthy.slices[25:45], geometry=slab)).finding
    assert (partial.label, partial.detection) == ("notumor", "uncertain")


@pytest.mark.parametrize("is_volume", [False, True])
def test_an_obvious_tumor_of_doubtful_type_says_exactly_that(is_volume):
    series = build_series()
    if not is_volume:
        series = Series(series.slices[38:39])
    finding = predict(series, model=IntensityModel((0.55, 0.45))).finding
    assert (finding.detection, finding.status, finding.label) == ("tumor", "uncertain", "glioma")
    assert "type uncertain" in finding.message
    assert "no tumor" not in finding.message
