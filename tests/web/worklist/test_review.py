import numpy as np
import pytest
from web.support import LARGE_CORE, VOXEL_ML, encode_slice, list_uploads, save_study


@pytest.fixture
def entry(worklist, tmp_path):
    """Lesion 1 has 90 core voxels in 450, and lesion 2 has 18 without edema."""
    return worklist.add(list_uploads(save_study(tmp_path / "study")))


def count_voxels(entry):
    finding = entry["finding"]
    return [round(finding[key] / VOXEL_ML) for key in ("core_volume_ml", "whole_volume_ml")]


def test_painting_and_erasing_are_measured_and_undone(worklist, entry):
    painted = worklist.correct(entry, "paint", runs=[[0, 5], [40, 5]], value=1)
    assert count_voxels(painted) == [118, 478] and len(painted["finding"]["lesions"]) == 3
    assert painted["review"] == "corrected" and painted["changes"] == ["10 voxels added"]
    assert count_voxels(worklist.correct(entry, "paint", runs=[[0, 2]], value=2)) == [116, 478]
    assert count_voxels(worklist.correct(entry, "paint", runs=[[0, 5]], value=0)) == [113, 473]
    for _ in range(3):
        restored = worklist.correct(entry, "undo")
    assert restored | {"revision": 0} == entry | {"revision": 0}


def test_rejecting_a_lesion_removes_its_edema_and_the_last_one_the_label(worklist, entry):
    assert count_voxels(worklist.correct(entry, "reject_lesion", lesion=1)) == [18, 18]
    finding = worklist.correct(entry, "reject_lesion", lesion=1)["finding"]
    assert (finding["label"], finding["detection"], finding["lesions"]) == (
        "notumor",
        "no_tumor",
        [],
    )
    assert finding["message"].startswith("corrected by a person: label changed from glioma to no")


def test_edema_that_another_lesion_shares_stays(worklist, tmp_path):
    study = save_study(tmp_path / "a", (LARGE_CORE, np.s_[9, 16, 8:10]), (np.s_[8:13, 8:17, 6:16],))
    entry = worklist.add(list_uploads(study))
    assert count_voxels(worklist.correct(entry, "reject_lesion", lesion=2)) == [90, 450]


def test_an_accepted_lesion_stays_accepted_when_it_is_renumbered(worklist, entry):
    accepted = worklist.correct(entry, "accept_lesion", lesion=2)
    assert (accepted["accepted_lesions"], accepted["review"]) == ([2], "unreviewed")
    assert worklist.correct(entry, "accept_lesion", lesion=1)["review"] == "accepted"
    assert worklist.correct(entry, "reject_lesion", lesion=1)["accepted_lesions"] == [1]


def test_a_double_click_or_a_retry_rejects_one_lesion(worklist, entry):
    parameters = {"lesion": 1, "revision": entry["revision"]}
    for _ in range(2):
        retried = worklist.correct(entry, "reject_lesion", request_id="a", **parameters)
    second_click = {"action": "reject_lesion", "request_id": "b", **parameters}
    assert worklist.request("PATCH", f"/scans/{entry['id']}", json=second_click).status_code == 409
    assert count_voxels(retried) == count_voxels(worklist.wait_for_entries()[0]) == [18, 18]


def test_the_label_and_the_mask_never_contradict(worklist, entry):
    relabeled = worklist.correct(entry, "set_label", label="meningioma")
    assert count_voxels(relabeled) == [108, 468]
    assert relabeled["finding"]["probabilities"] == entry["finding"]["probabilities"]
    assert count_voxels(worklist.correct(entry, "set_label", label="notumor")) == [0, 0]
    painted = worklist.correct(entry, "paint", runs=[[0, 5]], value=1)
    assert painted["finding"]["label"] == "meningioma"


def test_a_lesion_painted_on_a_healthy_slice_is_a_tumor_of_unknown_type(worklist):
    entry = worklist.add([("files", ("a.png", encode_slice(has_lesion=False)))])
    finding = worklist.correct(entry, "paint", runs=[[820, 4]], value=1)["finding"]
    assert (finding["label"], finding["detection"]) == ("tumor", "tumor")
    assert finding["lesions"][0]["bbox"] == [16, 19, 20, 20]


@pytest.mark.parametrize(
    ("correction", "expected"),
    [
        ({"action": "paint", "runs": [[1599, 2]], "value": 1}, "ends past voxel 1600"),
        ({"action": "paint", "runs": [[0, 2]], "value": 2}, "no compartment"),
        ({"action": "reject_lesion", "lesion": 2}, "no lesion 2"),
        ({"action": "set_label", "label": "cyst"}, "'cyst' is not one of"),
    ],
)
def test_an_impossible_correction_changes_nothing(worklist, correction, expected):
    entry = worklist.add([("files", ("a.png", encode_slice()))])
    response = worklist.request("PATCH", f"/scans/{entry['id']}", json=correction)
    assert response.status_code == 400 and expected in response.json()["detail"]
    assert worklist.wait_for_entries() == [entry]
