"""Reading DATA as class directories, zips and tables."""

import shutil

import numpy as np
import openpyxl
import pytest
from helpers import (
    build_dicom,
    generate_head,
    generate_volume,
    save_dicom,
    save_figshare,
    save_nifti,
    save_series,
)
from PIL import Image

from tumorscope.core.class_labels import normalize_class_key, unify_labels
from tumorscope.datasets import decoding
from tumorscope.datasets.cache import clear_cache, compute_cache_size
from tumorscope.datasets.dataset import load_dataset
from tumorscope.datasets.manifest import read_manifest
from tumorscope.transforms.preprocessing import Preprocessing
from tumorscope.utils.errors import InputError
from tumorscope.utils.files import get_cache_directory

CLEAN = "path,label,patient\na/1.png,glioma,007\na/2.png,notumor,NA\n"


def summarize_rows(path):
    return [
        (row.source.path.relative_to(path.parent).as_posix(), row.label, row.patient)
        for row in read_manifest(path).rows
    ]


def save_image(path, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(generate_head(seed=seed)[0]).save(path, "PNG")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("path,label,patient", "File Name,CLASS,Patient ID"),
        "My scans; spring, 2026\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_manifests_as_people_save_them(tmp_path, text):
    (path := tmp_path / "data.csv").write_bytes(text.encode())
    assert summarize_rows(path) == [("a/1.png", "glioma", "007"), ("a/2.png", "notumor", "NA")]


def test_excel_keeps_ids_as_they_are_shown(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (
        ["Title"],
        [],
        ["Path", "Label", "Patient"],
        ["1.png", "glioma", 7],
        ["2.png", "glioma"],
        ["3.png", 0, "NA"],
    ):
        workbook.active.append(row)
    workbook.active["C4"].number_format = "000"
    workbook.active.merge_cells("C4:C5")
    workbook.save(path := tmp_path / "data.xlsx")
    assert summarize_rows(path) == [
        ("1.png", "glioma", "007"),
        ("2.png", "glioma", "007"),
        ("3.png", "0", "NA"),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"path,kind\na,b\n", "'path' and 'label'"),
        (b"path,label\na.png,\n", "line 2 has no label"),
        (b"path,label\na,b.png,glioma\n", "line 2 has more cells"),
        (b"path,label,label\na,b,c\n", "more than one 'label'"),
        (b"path,label,split\na,b,tset\n", "'tset'"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (b"path,label\n", "no labeled scans"),
    ],
)
def test_an_ambiguous_manifest_names_the_cause(tmp_path, content, cause):
    (path := tmp_path / "data.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause) as raised:
        read_manifest(path)
    assert str(path) in str(raised.value)


def test_class_names():
    assert (
        len(
            {
                normalize_class_key(name)
                for name in ("no_tumor", "No Tumor", "notumor", "NO-TUMOUR", "healthy")
            }
        )
        == 1
    )
    assert (
        len(
            {
                normalize_class_key(name)
                for name in ("IDH+", "IDH-", "grade 2", "grade 3", "yes", "no", "1", "-1", "brain")
            }
        )
        == 9
    )
    names = unify_labels(["glioma_tumor", "Glioma", "GBM", "Cyst", "cyst"], {"gbm": "glioma"})
    assert set(names.values()) == {"glioma", "cyst"}


@pytest.mark.parametrize("zipped", [False, True])
def test_directories_as_they_come(tmp_path, zipped):
    directory = tmp_path / "data" / "archive (1)"
    names = [
        "Training/glioma_tumor/腫瘍 1.JPG",
        "Training/No Tumor/b.png",
        "test/notumor/c.png",
        "valid/Glioma/d.png",
    ]
    for name in [
        *names,
        "Training/.ipynb_checkpoints/e.png",
        "__MACOSX/x/f.png",
        "test/notumor/._c.png",
        "test/notumor/Thumbs.db",
    ]:
        save_image(directory / name)
    (directory / "Training" / "empty").mkdir()
    data = (
        shutil.make_archive(tmp_path / "set", "zip", directory.parent)
        if zipped
        else directory.parent
    )
    found = [
        (item.row.path, item.label, item.row.split)
        for item in load_dataset(read_manifest(data)).slices
    ]
    expected = zip(
        names,
        ["glioma", "notumor", "notumor", "glioma"],
        ["train", "train", "test", "validation"],
        strict=True,
    )
    assert sorted(found) == sorted((f"archive (1)/{name}", *rest) for name, *rest in expected)


def test_figshare_directory(tmp_path):
    for number, (label, patient) in enumerate([(1, "MR0402480"), (1, "MR0402480D"), (3, "100360")]):
        save_figshare(tmp_path / f"{number}.mat", *generate_head(seed=number), label, patient)
    (tmp_path / "cvind.mat").write_bytes(b"MATLAB")
    dataset = load_dataset(read_manifest(tmp_path), Preprocessing(64))
    first, repeat, other = dataset.slices
    assert (first.label, other.label, dataset.unreadable) == ("meningioma", "pituitary", {})
    assert first.patient == repeat.patient != other.patient
    assert first.has_mask


def test_masked_volumes_give_slices_and_bare_studies_do_not(tmp_path):
    voxels, mask = generate_volume()
    save_nifti(tmp_path / "scan.nii", voxels)
    save_nifti(tmp_path / "mask.nii", mask)
    save_series(tmp_path / "study", voxels)
    (path := tmp_path / "data.csv").write_text(
        "path,label,mask\nscan.nii,glioma,mask.nii\nstudy,glioma,\n"
    )
    dataset = load_dataset(read_manifest(path))
    labels = {item.index: item.label for item in dataset.slices}
    assert labels == dict.fromkeys([*range(8), *range(16, 24)], "notumor") | dict.fromkeys(
        range(9, 15), "glioma"
    )
    assert [(item.row.path, item.label) for item in dataset.studies] == [("study", "glioma")]


@pytest.mark.parametrize(
    ("ids", "known", "note"),
    [("AABB", 2, ""), ("AAAA", 0, "the same"), (["", "", "A", "B"], 2, "blank")],
)
def test_patient_ids_group_unless_blank_or_constant(tmp_path, ids, known, note):
    for number, patient in enumerate(ids):
        dataset = build_dicom(
            generate_head(seed=number)[0], PatientID=patient, SeriesInstanceUID=f"1.2.{number}"
        )
        save_dicom(tmp_path / ("yes", "no")[number % 2] / f"{number}.dcm", dataset)
    dataset = load_dataset(read_manifest(tmp_path))
    assert len(dataset.slices) == 4
    assert len({item.patient for item in dataset.slices} - {None}) == known
    assert note in "".join(dataset.notes) and bool(note) == bool(dataset.notes)


def test_the_cache_is_reused_until_a_file_or_the_cache_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("TUMORSCOPE_CACHE", str(tmp_path / "cache"))
    decoded, read_row = [], decoding.read_row
    monkeypatch.setattr(
        decoding, "read_row", lambda row, *options: decoded.append(row) or read_row(row, *options)
    )

    def load_first_image():
        decoded.clear()
        return load_dataset(read_manifest(tmp_path / "data"), Preprocessing(64)).load_images([0])

    save_image(file := tmp_path / "data" / "yes" / "a.png")
    first = load_first_image()
    assert np.array_equal(load_first_image(), first) and not decoded
    save_image(file, seed=1)
    assert not np.array_equal(second := load_first_image(), first)
    (shard,) = (path for path in get_cache_directory().glob("slices/*/*") if not path.suffix)
    shard.write_bytes(bytes(shard.stat().st_size))
    assert np.array_equal(load_first_image(), second) and decoded
    (own := get_cache_directory() / "mine.txt").write_text("kept")
    assert compute_cache_size() > 0
    clear_cache()
    assert compute_cache_size() == 0 and own.exists()


def test_processes_fill_the_cache_as_threads_do(outside, tmp_path, monkeypatch):
    images = []
    for threshold in (0, 10**6):
        monkeypatch.setenv("TUMORSCOPE_CACHE", str(tmp_path / str(threshold)))
        monkeypatch.setattr("tumorscope.datasets.cache._ROWS_FOR_PROCESSES", threshold)
        images.append(
            load_dataset(read_manifest(outside), Preprocessing(64)).load_images(range(48))
        )
    assert np.array_equal(*images)


def test_masks_in_a_directory_are_paired_and_never_taken_for_scans(outside, tmp_path):
    by_directory, by_manifest = (
        {r.source.path: r.mask for r in read_manifest(d).rows} for d in (outside.parent, outside)
    )
    assert by_directory == by_manifest
    for name in ("yes/a.tif", "yes/a_mask.tif", "no/a.tif", "no/b_mask.tif"):
        save_image(tmp_path / name)
    table = read_manifest(tmp_path)
    assert [(row.path, row.mask) for row in table.rows] == [
        ("no/a.tif", None),
        ("yes/a.tif", tmp_path / "yes/a_mask.tif"),
    ]
    assert "1 mask files" in table.notes[0]
