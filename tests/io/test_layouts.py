"""Which files form a study, and which mask belongs to it."""

import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import save_nifti, save_series

from tumorscope.io.sources import find_studies, find_studies_in_files
from tumorscope.utils.errors import InputError, NotScanError
from tumorscope.utils.temporary import TemporaryStorage

VOXELS = np.random.default_rng(0).integers(0, 250, (6, 16, 12)).astype(np.int16)


def summarize_layout(directory, names):
    """Return "name: sequences: mask" for each study that empty files called `names` form."""
    for name in names.split():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return [
        f"{Path(study.name).as_posix()}: {' '.join(source.sequence for source in study.series)}"
        + (f": {study.mask.name}" if study.mask else "")
        for study in find_studies(directory, name="")
    ]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            "p/B_1_t1.nii p/B_1_t1ce.nii p/B_1_t2.nii p/B_1_flair.nii p/B_1_seg.nii",
            ["p: T1c T1 FLAIR T2: B_1_seg.nii"],
        ),
        (
            "p/B-0-t1n.nii.gz p/B-0-t1c.nii.gz p/B-0-t2f.nii.gz p/B-0-t2w.nii.gz",
            ["p: T1c T1 FLAIR T2"],
        ),
        ("p/t1.nrrd p/flair.mha p/dwi.nii p/seg.nii", ["p: T1 FLAIR: seg.nii"]),
        ("a_t1.nii a_t2.nii b_t1.nii b_mask.nii", ["a_t1.nii: T1 T2", "b_t1.nii: T1: b_mask.nii"]),
        ("a_t1.nii b_flair.nii c.nii", ["a_t1.nii: T1", "b_flair.nii: FLAIR", "c.nii: unknown"]),
        ("a_pre_t1.nii a_post_flair.nii", ["a_post_flair.nii: FLAIR", "a_pre_t1.nii: T1"]),
        ("x/a_t1.nii y/a_t2.nii", ["x/a_t1.nii: T1", "y/a_t2.nii: T2"]),
        ("t1/a_flair.nii t2/a_t1c.nii", ["t1/a_flair.nii: FLAIR", "t2/a_t1c.nii: T1c"]),
        ("T1c/a.nii FLAIR/a.nii masks/a.nii.gz", ["T1c/a.nii: T1c FLAIR: a.nii.gz"]),
        (
            "sub-1/anat/sub-1_T1w.nii sub-1/anat/sub-1_brainmask.nii",
            ["sub-1/anat/sub-1_T1w.nii: T1"],
        ),
        (
            "1/anat/sub-1_ses-1_T1w.nii 1/anat/sub-1_ses-1_ce-gd_T1w.nii 1/dwi/sub-1_ses-1_dwi.nii "
            "2/anat/sub-1_ses-2_FLAIR.nii derivatives/sub-1_ses-2_label-tumor_mask.nii",
            [
                "1/anat: T1c T1",
                "2/anat/sub-1_ses-2_FLAIR.nii: FLAIR: sub-1_ses-2_label-tumor_mask.nii",
            ],
        ),
        (
            "imagesTr/BRATS_1_0000.nii imagesTr/BRATS_1_0002.nii labelsTr/BRATS_1.nii",
            ["imagesTr: T1c FLAIR: BRATS_1.nii"],
        ),
        ("a_t1.nii a_core_mask.nii a_whole_mask.nii", ["a_t1.nii: T1"]),
        ("images/x/y/a.png masks/x/y/a.png", ["images/x/y/a.png: unknown: a.png"]),
        ("seg/images/a.nii", ["seg/images/a.nii: unknown"]),
        (
            "a_t1.png a_t2.png a_t2_mask.png",
            ["a_t1.png: unknown", "a_t2.png: unknown: a_t2_mask.png"],
        ),
    ],
)
def test_layouts(tmp_path, names, expected):
    assert summarize_layout(tmp_path, names) == expected


@pytest.mark.parametrize("suffix", ["jp2", "avif", "pgm", "mhd", "npy", "mnc", "heic", "dcm"])
def test_a_file_that_could_be_a_scan_is_named(tmp_path, suffix):
    assert summarize_layout(tmp_path, f"a.{suffix} notes.txt") == [f"a.{suffix}: unknown"]


def test_a_file_named_alone_is_read_alone_and_a_lone_mask_is_rejected(tmp_path):
    for name in ("a_t1c.nii", "a_flair.nii", "b_seg.nii"):
        save_nifti(tmp_path / name, VOXELS)
    (alone,) = find_studies(tmp_path / "a_flair.nii")
    assert list(alone.read().series) == ["FLAIR"]
    with pytest.raises(NotScanError, match="marks it as a mask"):
        find_studies(tmp_path)[1].read()


@pytest.mark.parametrize(
    ("name", "modality", "expected"),
    [
        ("BRATS_001.nii.gz", None, {"FLAIR": 0, "T1": 1, "T1c": 2, "T2": 3}),
        ("case.nii", ["t1gd", "T2w", "ADC", "FLAIR"], {"T1c": 0, "T2": 1, "FLAIR": 3}),
    ],
)
def test_a_four_channel_file_is_one_study(tmp_path, name, modality, expected):
    (directory := tmp_path / "imagesTr").mkdir()
    path = save_nifti(directory / name, VOXELS[..., None] + np.arange(4, dtype=np.int16))
    if modality:
        (tmp_path / "dataset.json").write_text(json.dumps({"modality": dict(enumerate(modality))}))
    for (source,) in (find_studies(path), find_studies(tmp_path)):
        series = source.read().series
        assert {key: (each.slices - VOXELS).max() for key, each in series.items()} == expected


def test_sidecars_identify_and_group_converted_series(tmp_path):
    sidecars = {
        "p_axial_0915_5": {"ProtocolName": "axial", "SeriesNumber": 5, "EchoTime": 0.01}
        | {"RepetitionTime": 0.5, "ContrastBolusIngredient": "GADOLINIUM"}
        | {"AcquisitionDateTime": "2020-03-04T09:15:00"},
        "p_t2_tirm_0915_7": {"ProtocolName": "t2_tirm_dark-fluid", "SeriesNumber": 7}
        | {"EchoTime": 0.1, "RepetitionTime": 9, "InversionTime": 2.5},
        "q": ["not an object"],
    }
    sidecars["p_t2_tirm_0915_7"]["SeriesDescription"] = "t2_tirm"
    for stem, content in sidecars.items():
        save_nifti(tmp_path / f"{stem}.nii.gz", VOXELS)
        (tmp_path / f"{stem}.json").write_text(json.dumps(content))
    studies = [source.read() for source in find_studies(tmp_path)]
    assert [list(study.series) for study in studies] == [["T1c", "FLAIR"], ["unknown"]]
    assert studies[0].date == "2020-03-04"


def test_an_unreadable_subdirectory_costs_only_itself(tmp_path, monkeypatch):
    def scan_directory(path, original=os.scandir):
        if Path(path).name == "locked":
            raise PermissionError(13, "Permission denied", path)
        return original(path)

    (tmp_path / "locked").mkdir()
    save_nifti(tmp_path / "a.nii", VOXELS)
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scan_directory)
        readable, locked = find_studies(tmp_path)
    assert (readable.read().primary.slices == VOXELS).all()
    with pytest.raises(InputError, match="locked: permission denied"):
        locked.read()


def test_a_list_of_files_is_grouped_under_the_given_names(tmp_path):
    files = sorted(save_series(tmp_path, VOXELS).iterdir())
    (source,) = find_studies_in_files({file: f"mine\\{file.name}.dcm" for file in files})
    assert source.name == "mine"
    files[2].unlink()
    with pytest.raises(InputError) as caught:
        source.read()
    assert source.format_error(caught.value).startswith("mine\\IM002.dcm: ")


def test_the_zips_of_a_list_share_the_limit(tmp_path):
    scan = save_nifti(tmp_path / "a.nii", VOXELS)
    for name in ("1.zip", "2.zip"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.write(scan, scan.name)
    names = {path: path.name for path in sorted(tmp_path.glob("*.zip"))}
    with TemporaryStorage() as storage:
        first, second = find_studies_in_files(names, storage, limit=scan.stat().st_size)
    assert (Path(first.name), first.files) == (Path("1.zip/a.nii"), [tmp_path / "1.zip"])
    assert "past the limit" in second.primary.error.cause
