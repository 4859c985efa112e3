import re
from pathlib import PureWindowsPath

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from web.support import create_client, encode_slice, list_uploads, save_study

from tumorscope.web.uploads import build_relative_path


@pytest.fixture
def client(threshold_model):
    with create_client(threshold_model) as client:
        yield client


@given(st.text(st.one_of(st.sampled_from("./\\: a"), st.characters(codec="utf-8")), max_size=300))
@example("../../up.png")
@example("C:\\scans\\con.png")
@example("a/" * 500 + "b" * 500)
@example(".. /x.")
def test_any_name_stays_inside_the_directory_on_every_system(name):
    path = build_relative_path(name)
    assert not PureWindowsPath(path).anchor
    assert 1 <= len(path.parts) <= 9
    for part in path.parts:
        assert len(part.encode()) <= 120
        assert not re.search(r'[<>:"\\|?*\0-\x1f]|[. ]$|^(con|nul)(\.|$)', part, re.IGNORECASE)


def test_repeated_and_conflicting_names_each_get_a_finding(client):
    names = ["a.png", "a.png", "a.png/b.png", "../../up.png", "x?.png", "x*.png"]
    files = [("files", (name, encode_slice(index % 2))) for index, name in enumerate(names)]
    findings = client.post("/api/predict", files=files).json()
    assert [finding["path"] for finding in findings] == names
    assert [finding["label"] for finding in findings] == ["notumor", "glioma"] * 3


def test_directories_that_differ_in_unsafe_characters_stay_two_studies(client, tmp_path):
    uploads = list_uploads(save_study(tmp_path / "study"))
    files = [
        ("files", (name.replace("study", directory), content))
        for directory in ("visit?", "visit*")
        for _, (name, content) in uploads
    ]
    findings = client.post("/api/predict", files=files).json()
    assert [(item["path"], len(item["sequences"])) for item in findings] == [
        ("visit?", 2),
        ("visit*", 2),
    ]


def test_a_chosen_file_that_is_no_scan_is_named_but_directory_clutter_is_not(client):
    contents = {"a.png": encode_slice(), "notes.txt": b"hello", "in/notes.txt": b"hello"}
    findings = client.post("/api/predict", files=[("files", item) for item in contents.items()])
    assert [(item["path"], item["status"]) for item in findings.json()] == [
        ("a.png", "ok"),
        ("notes.txt", "error"),
    ]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"--b\r\nno header\r\n\r\n", "not valid multipart"),
        (b'--b\r\nContent-Disposition: form-data; name="f"; filename="a"\r\n\r\nab', "ends before"),
    ],
)
def test_a_malformed_body_is_refused(client, body, expected):
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    response = client.post("/api/predict", content=body, headers=headers)
    assert response.status_code == 400 and expected in response.json()["detail"]
