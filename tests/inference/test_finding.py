import gc
import json
import pickle
import weakref
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from lesion_helpers import build_two_lesion_result

from tumorscope import Finding, UsageError
from tumorscope.inference.finding_pixels import PackedArray
from tumorscope.reporting.descriptions import describe_finding

RESULT = build_two_lesion_result(sequences=["T1c", "FLAIR"])


@given(arrays(st.sampled_from([np.uint8, np.uint16]), array_shapes(min_dims=3, max_dims=3)))
def test_a_packed_array_round_trips(values):
    restored = PackedArray.from_array(values).to_array()
    assert restored.dtype == values.dtype and np.array_equal(restored, values)


def test_json_round_trips_and_holds_no_pixels():
    finding = RESULT.to_finding()
    assert Finding.from_dict(json.loads(json.dumps(finding.to_dict()))) == finding
    assert asdict(finding) == asdict(RESULT.finding)


@pytest.mark.parametrize("load_scan", [None, lambda: RESULT.scan])
def test_a_finding_gives_its_masks_without_keeping_the_volumes(load_scan):
    result = replace(build_two_lesion_result(), load_scan=load_scan)
    references = [weakref.ref(array) for array in (result.scan.slices, result.mask)]
    finding = result.to_finding()
    del result
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert np.array_equal(finding.mask, RESULT.mask)
    assert np.array_equal(finding.compartments, RESULT.compartments.values)
    assert np.array_equal(finding.overlay, RESULT.to_finding().overlay)
    assert np.array_equal(pickle.loads(pickle.dumps(finding)).mask, RESULT.mask)


def test_the_overlay_outlines_the_patients_right_on_the_left():
    red, _, blue = np.asarray(RESULT.to_finding().overlay, int).transpose(2, 0, 1)
    core_columns, whole_columns = (np.nonzero(d > 100)[1] for d in (red - blue, blue - red))
    assert RESULT.finding.lesions[0].side == "right"
    assert whole_columns.min() < core_columns.min() < core_columns.max() < red.shape[1] / 2


def test_an_overlay_is_never_drawn_on_a_changed_input():
    changed = replace(RESULT.scan, slices=RESULT.scan.slices[:, ::-1])
    finding = replace(RESULT, load_scan=lambda: changed).to_finding()
    with pytest.raises(UsageError, match="changed"):
        _ = finding.overlay
    assert "<img" not in finding._repr_html_()


def test_the_rich_display_has_an_image_and_escapes_text():
    page = build_two_lesion_result(path="<script>.nii").to_finding()._repr_html_()
    assert "data:image/jpeg" in page and "&lt;script&gt;" in page and "<script>" not in page
    error = Finding("a", "slice", "error", "a: <b>")
    assert error.mask is error.overlay is None and "&lt;b&gt;" in error._repr_html_()


def test_plain_words_give_detection_sequences_and_volumes():
    finding = replace(RESULT.finding, status="uncertain")
    lines = describe_finding(finding).splitlines()
    assert lines[1:4] == [
        "  detection: tumor present",
        "  sequences: T1c, FLAIR",
        f"  volume: core {finding.core_volume_ml:.1f} ml, "
        f"whole tumor {finding.whole_volume_ml:.1f} ml",
    ]
    assert "right side" in lines[4] and "left side" in lines[5]
