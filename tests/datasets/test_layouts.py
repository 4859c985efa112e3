"""Directories of volumes, zips, and the exports of annotation tools."""

import json
import os
import shutil

import numpy as np
import pytest
from helpers import generate_head, generate_volume, save_nifti, save_series
from PIL import Image

from tumorscope.datasets.catalog import CATALOG, find_path_credits
from tumorscope.datasets.manifest import read_manifest
from tumorscope.datasets.rows import read_row
from tumorscope.datasets.studies import group_rows_into_studies
from tumorscope.utils.errors import InputError

PIXELS, OUTLINE = generate_head(size=64)
VOXELS, LESION = (array[8:16, ::2, ::2] for array in generate_volume())


def write_files(root, contents):
    """Write text, arrays as PNG or NIfTI, and dicts as JSON, by relative path."""
    for name, content in contents.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str | dict):
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        elif content.ndim == 2:
            Image.fromarray(content).save(path, "PNG")
        else:
            save_nifti(path, content)
    return root


def list_rows(data, *fields):
    rows = read_manifest(data).rows
    return [tuple(getattr(row, field) for field in ("path", *fields)) for row in rows]


def read_lesion(row):
    return read_row(row)[1].values[0] > 0


def test_patient_directories_share_their_mask_and_patient(tmp_path):
    scans = {f"glioma/p1/p1_{name}.nii.gz": VOXELS for name in ("t1ce", "flair")}
    others = {"glioma/p1/p1_seg.nii.gz": LESION, "healthy/c1/t1.nii.gz": VOXELS}
    rows = read_manifest(write_files(tmp_path, scans | others)).rows
    mask = tmp_path / "glioma/p1/p1_seg.nii.gz"
    assert [(row.path, row.label, row.patient, row.mask) for row in rows] == [
        ("glioma/p1/p1_flair.nii.gz", "glioma", "p1", mask),
        ("glioma/p1/p1_t1ce.nii.gz", "glioma", "p1", mask),
        ("healthy/c1/t1.nii.gz", "healthy", "c1", None),
    ]
    assert len(group_rows_into_studies(rows)) == 2
    flair_labels = read_row(rows[0])[1]
    assert (flair_labels.has_core, flair_labels.has_whole) == (True, False)


@pytest.mark.parametrize(
    ("case", "separator", "sequence", "label"),
    [
        ("BraTS20_Training_00{}", "_", "t1ce", "glioma"),
        ("BraTS-GLI-0000{}-000", "-", "t1c", "glioma"),
        ("BraTS-MEN-0000{}-000", "-", "t1c", "meningioma"),
    ],
)
def test_brats_needs_no_class_directories(tmp_path, case, separator, sequence, label):
    for name in map(case.format, (1, 2)):
        stem = f"archive/{name}/{name}{separator}"
        write_files(tmp_path, {f"{stem}{sequence}.nii": VOXELS, f"{stem}seg.nii": LESION})
    rows = read_manifest(tmp_path).rows
    assert [(row.label, bool(row.mask)) for row in rows] == [(label, True)] * 2
    assert len({row.patient for row in rows} - {None}) == 2


def test_decathlon_gives_one_study_of_four_rows(tmp_path):
    channels = np.stack([VOXELS + index for index in range(4)], -1)
    contents = {
        "dataset.json": {"modality": {"0": "FLAIR", "1": "T1w", "2": "t1gd", "3": "T2w"}},
        "imagesTr/BRATS_001.nii.gz": channels,
        "labelsTr/BRATS_001.nii.gz": np.uint8(3 * LESION),
        "imagesTs/BRATS_500.nii.gz": channels,
        "data.csv": "path,label\nimagesTr/BRATS_001.nii.gz,glioma\n",
    }
    write_files(tmp_path, contents)
    assert "BRATS_500" in read_manifest(tmp_path).notes[0]
    for data in (tmp_path, tmp_path / "data.csv"):
        rows = read_manifest(data).rows
        assert len({row.path for row in rows}) == 4
        assert len(group_rows_into_studies(rows)) == 1
        offsets = {s.sequence: s.slices.max() - VOXELS.max() for s, _ in map(read_row, rows)}
        assert offsets == {"FLAIR": 0, "T1": 1, "T1c": 2, "T2": 3}
        assert {row.label for row in rows} == {"glioma"}


@pytest.mark.parametrize("name", ["train/images/a.png", "sub-01/anat/sub-01_T1w.png", "a.png"])
def test_a_directory_without_classes_says_so(tmp_path, name):
    with pytest.raises(InputError, match="not in class directories"):
        read_manifest(write_files(tmp_path, {name: PIXELS}))


def test_masks_may_mirror_the_tree_of_images(tmp_path):
    names = ("train/yes/a.png", "train/no/a.png", "test/yes/a.png")
    write_files(
        tmp_path, {f"{top}/{name}": PIXELS for top in ("images", "masks") for name in names}
    )
    expected = [(f"images/{name}", tmp_path / "masks" / name) for name in sorted(names)]
    assert list_rows(tmp_path, "mask") == expected


def test_zips_in_class_directories_are_read_or_named(tmp_path):
    data = write_files(tmp_path / "data", {"no/a.png": PIXELS, "no/damaged.zip": "PK\x03\x04"})
    shutil.make_archive(data / "yes/more", "zip", write_files(tmp_path / "z", {"b.png": PIXELS}))
    shutil.make_archive(data / "glioma/p1", "zip", save_series(tmp_path / "series", VOXELS))
    shutil.make_archive(data / "backup", "zip", tmp_path / "z")
    manifest = read_manifest(data)
    assert [(row.path, row.label, bool(row.source.error)) for row in manifest.rows] == [
        ("glioma/p1.zip", "glioma", False),
        ("no/a.png", "no", False),
        ("no/damaged.zip", "no", True),
        ("yes/more.zip/b.png", "yes", False),
    ]
    assert read_row(manifest.rows[0])[0].kind == "volume"
    assert manifest.notes == ["backup.zip is in no class directory and is left out."]


def test_an_unreadable_directory_costs_only_itself(tmp_path, monkeypatch):
    write_files(tmp_path, dict.fromkeys(("yes/a.png", "yes/locked/b.png", "no/c.png"), PIXELS))
    scandir = os.scandir

    def scan_unless_locked(path):
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_unless_locked)
    errors = {row.path: row.source.error for row in read_manifest(tmp_path).rows}
    assert errors.pop("yes/locked").cause == "permission denied"
    assert errors == {"no/c.png": None, "yes/a.png": None}


def test_brisc_gives_each_slice_once_with_its_mask(tmp_path):
    tumor, healthy = "brisc2025_train_00001_gl_ax_t1", "brisc2025_test_00002_no_sa_t1"
    names = [
        f"classification_task/train/glioma/{tumor}.jpg",
        f"classification_task/test/no_tumor/{healthy}.jpg",
        f"segmentation_task/train/images/{tumor}.jpg",
        f"segmentation_task/train/masks/{tumor}.png",
    ]
    write_files(tmp_path, dict.fromkeys(names, PIXELS))
    assert list_rows(tmp_path, "label", "split", "mask") == [
        (names[1], "no_tumor", "test", None),
        (names[0], "glioma", "train", tmp_path / names[3]),
    ]
    assert list_rows(tmp_path / "segmentation_task", "label")[0][1] == "glioma"


def test_roboflow_one_hot_tables(tmp_path):
    table = "filename, glioma, notumor\na.jpg, 1, 0\nb.jpg, 0, 1\nc.jpg, 0, 1\n"
    write_files(tmp_path, {"train/_classes.csv": table, "valid/_classes.csv": table})
    rows = list_rows(tmp_path, "label", "split")
    assert rows[0] == ("train/a.jpg", "glioma", "train")
    assert rows[4] == ("valid/b.jpg", "notumor", "validation")
    (path := tmp_path / "train/_classes.csv").write_text(table.replace("notumor", "Unlabeled"))
    assert list_rows(path, "label") == [("a.jpg", "glioma")]
    path.write_text(table.replace("1, 0", "1, 1"))
    with pytest.raises(InputError, match="line 2 marks 2 classes"):
        read_manifest(path)


@pytest.mark.parametrize("layout", ["{split}/{kind}/{name}", "{kind}/{split}/{name}"])
@pytest.mark.parametrize(
    "names",
    [
        {"data.yaml": "nc: 2\nnames: ['yes', no]\n"},
        {"data.yaml": "names:\n  0: yes\n  1: no\n"},
        {"classes.txt": "yes\nno\n"},
    ],
)
def test_yolo_boxes_polygons_and_backgrounds(tmp_path, layout, names):
    labels = {
        "box": "0 .5 .25 .5 .25",
        "empty": "",
        "healthy": "1 .5 .5 1 1",
        "invalid": "0 .5 .5 .1 .1\n7 .5 .5 .1 .1",
        "polygon": "0 0 0 .5 0 0 .5",
    }
    for name, text in labels.items():
        image, label = (
            layout.format(split="valid", kind=k, name=name) for k in ("images", "labels")
        )
        write_files(tmp_path, {f"{image}.jpg": PIXELS, f"{label}.txt": text})
    box, empty, healthy, invalid, polygon = read_manifest(write_files(tmp_path, names)).rows
    assert [row.label for row in (box, empty, healthy, polygon)] == ["yes", "notumor", "no", "yes"]
    assert (box.split, box.has_weak_mask, polygon.has_weak_mask) == ("validation", True, False)
    assert read_row(healthy)[1] is None
    assert "line 2 of invalid.txt: class 7" in invalid.source.error.cause
    assert np.argwhere(read_lesion(box)).mean(0) == pytest.approx([15.5, 31.5])
    assert read_lesion(box).sum() == pytest.approx(np.pi * 16 * 8, rel=0.02)
    assert read_lesion(polygon).sum() == pytest.approx(32 * 32 / 2, rel=0.04)


def test_yolo_without_class_names_says_so(tmp_path):
    write_files(tmp_path, {"images/a.jpg": PIXELS, "labels/a.txt": "0 .5 .5 .1 .1"})
    with pytest.raises(InputError, match=r"no data\.yaml or classes\.txt"):
        read_manifest(tmp_path)


@pytest.mark.parametrize(
    ("annotation_name", "image_directory"),
    [
        ("train/_annotations.coco.json", "train"),
        ("annotations/instances_train2017.json", "train2017"),
    ],
)
def test_coco_polygons_run_lengths_and_boxes(tmp_path, annotation_name, image_directory):
    boundaries = np.flatnonzero(np.diff(OUTLINE.ravel("F"))) + 1
    run_lengths = np.diff([0, *boundaries, OUTLINE.size]).tolist()
    segmentations = [
        [[8, 4, 40, 4, 8, 20]],
        {"size": [64, 64], "counts": run_lengths},
        # The runs are 5, 3, 5, 2 and 1, and the last two are stored as differences.
        {"size": [4, 4], "counts": "535OL"},
        [],
    ]
    document = {
        "categories": [{"id": 0, "name": "tumors"}, {"id": 3, "name": "glioma"}],
        "images": [{"id": i, "file_name": f"{i}.jpg", "width": 64, "height": 64} for i in range(5)],
        "annotations": [
            {"image_id": index, "category_id": 3, "bbox": [8, 4, 32, 16], "segmentation": each}
            for index, each in enumerate(segmentations)
        ],
    }
    images = {f"{image_directory}/{index}.jpg": PIXELS for index in range(6)}
    write_files(tmp_path, images | {annotation_name: document})
    manifest = read_manifest(tmp_path)
    polygon, runs, compressed, box, empty = manifest.rows
    assert {row.split for row in manifest.rows} == {"train"}
    assert (polygon.label, empty.label, box.has_weak_mask) == ("glioma", "notumor", True)
    assert read_lesion(polygon).sum() == 32 * 16 / 2
    assert np.array_equal(read_lesion(runs), OUTLINE)
    assert np.flatnonzero(read_lesion(compressed)[::16, ::16].T).tolist() == [5, 6, 7, 13, 14]
    assert np.argwhere(read_lesion(box)).mean(0) == pytest.approx([11.5, 23.5])
    assert "1 images are in no annotation file" in manifest.notes[0]
    assert len(read_manifest(tmp_path / annotation_name).rows) == 5


def test_class_directories_take_precedence_over_label_files(tmp_path):
    contents = {"yes/a.jpg": PIXELS, "yes/a.txt": "0 .5 .5 .1 .1", "no/b.jpg": PIXELS}
    assert list_rows(write_files(tmp_path, contents), "label") == [
        ("no/b.jpg", "no"),
        ("yes/a.jpg", "yes"),
    ]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("a/Brats18_CBICA_AAB_1_t1.nii", ["BraTS"]),
        ("BraTS-GLI-00000-000-t1c.nii.gz", ["BraTS"]),
        ("imagesTr/BRATS_001.nii.gz", [CATALOG["decathlon"].credit, "BraTS"]),
        ("sub-IXI014/anat/sub-IXI014_T1w.nii.gz", [CATALOG["ixi"].credit]),
        ("brisc2025_train_00001_gl_ax_t1.jpg", [CATALOG["brisc"].credit]),
        ("glioma/pixie.jpg", []),
    ],
)
def test_public_sets_are_credited_by_their_file_names(path, expected):
    assert [credit.partition(": ")[0] for credit in find_path_credits([path])] == expected
