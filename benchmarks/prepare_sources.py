"""Write the manifests and folds that the shipped model is trained from.

    python benchmarks/prepare_sources.py DATA STUDIES OUT

DATA holds the slice sets and STUDIES the volumes, as docs/benchmarks.md describes.
"""

import os
import sys
from pathlib import Path

import nibabel
import numpy as np
from measuring import read_rows
from scipy import ndimage

from tumorscope.datasets.dataset import load_dataset
from tumorscope.datasets.grouping import group_slices
from tumorscope.datasets.manifest import read_manifest
from tumorscope.datasets.sources import concatenate_datasets
from tumorscope.datasets.splits import NEVER_TESTED
from tumorscope.utils.files import write_csv

FOLD_COUNT = 5
COLUMNS = ("path", "label", "patient", "mask", "sequence", "date")


def read_source(manifest, output_directory):
    """Return the rows of `manifest`, with paths that start at `output_directory`."""
    rows = read_rows(manifest)
    for row in rows:
        for column in ("path", "mask"):
            if row.get(column):
                row[column] = os.path.relpath(manifest.parent / row[column], output_directory)
    return rows


def write_skull_stripped(row, output_directory):
    """Return a row for a copy of an IXI head without its skull, as BraTS heads are."""
    path = output_directory / row["path"]
    head = nibabel.load(path)
    brain = nibabel.load(path.with_name(path.name.replace("T1w", "brainmask")))
    voxels = np.asarray(head.dataobj) * ndimage.binary_dilation(np.asarray(brain.dataobj))
    copy = output_directory / "stripped" / path.name
    copy.parent.mkdir(exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, head.affine, head.header), copy)
    return row | {"path": f"stripped/{path.name}"}


def select_br35h_tumors(data, output_directory):
    """Return one row per Br35H tumor image, unless its group reaches into another set."""
    rows = read_source(data / "br35h-outlined.csv", output_directory)
    rows += [r for r in read_source(data / "br35h.csv", output_directory) if r["label"] == "yes"]
    write_csv(output_directory / "br35h.csv", rows, COLUMNS[:4])
    others = [data / f"{name}.csv" for name in ("feltrin", "lgg", "nickparvar")]
    manifests = map(read_manifest, [output_directory / "br35h.csv", *others])
    dataset = concatenate_datasets([load_dataset(manifest) for manifest in manifests])
    grouping = group_slices(dataset)
    shared_groups = set(grouping.groups[dataset.source_indices > 0])
    selected = {}
    for row, duplicate_id, group in zip(
        rows, grouping.duplicate_ids, grouping.groups, strict=False
    ):
        if group not in shared_groups:
            selected.setdefault(duplicate_id, row | {"fold": group % FOLD_COUNT})
    return list(selected.values())


def assign_patient_folds(rows):
    patients = sorted({row["patient"] for row in rows})
    return [row | {"fold": patients.index(row["patient"]) % FOLD_COUNT} for row in rows]


def main(data, studies, output_directory):
    output_directory.mkdir(parents=True, exist_ok=True)
    reference = read_rows(data / "answers/nickparvar-groups.csv")
    fold_by_name = {Path(row["path"]).name: row["fold"] for row in reference}
    nickparvar = read_source(data / "nickparvar.csv", output_directory)
    ixi = read_source(studies / "ixi.csv", output_directory)
    ixi += [write_skull_stripped(row, output_directory) for row in ixi[::2]]
    sources = {
        "nickparvar": [row | {"fold": fold_by_name[Path(row["path"]).name]} for row in nickparvar],
        "brats": assign_patient_folds(read_source(studies / "brats.csv", output_directory)),
        "ixi": assign_patient_folds(ixi),
        "br35h": select_br35h_tumors(data, output_directory),
        # BRISC names no patients, and five treated patients are too few to split.
        "brisc": read_source(data / "brisc-notumor.csv", output_directory),
        "progression": read_source(studies / "progression.csv", output_directory),
    }
    folds = []
    for name, rows in sources.items():
        columns = [column for column in COLUMNS if any(row.get(column) for row in rows)]
        write_csv(output_directory / f"{name}.csv", rows, columns)
        folds += [
            {"path": f"{name}/{row['path']}", "fold": int(row.get("fold", NEVER_TESTED))}
            for row in rows
        ]
        print(f"{name}: {len(rows):,} rows")
    write_csv(output_directory / "folds.csv", folds)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
