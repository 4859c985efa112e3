"""Time and memory of training on many generated studies of four sequences, from a cold cache.

    python benchmarks/many_studies.py DIRECTORY [STUDY_COUNT]

The volumes have 2 mm voxels. Training cuts every 2 mm, so they give as many slices as 1 mm volumes
do: 500 studies fill about 15 GB of DIRECTORY. Only a fiftieth of them is tested, since studies are
scored one at a time.
"""

import os
import sys
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
from measuring import TUMORSCOPE, measure_command
from scipy import ndimage

from tumorscope.utils.concurrency import map_items_threaded
from tumorscope.utils.files import write_csv

SHAPE = np.array([80, 96, 76])
AFFINE = np.diag([2.0, 2.0, 2.0, 1.0])
# The intensities of the core and of the edema, where tissue has 60 to 140.
LESION_LEVELS = {"T1c": (230, 80), "T1": (60, 75), "T2": (200, 220), "FLAIR": (170, 230)}
SETTINGS = ("training.steps=200", "split.folds=50", "split.validation=0.02")


def compute_distances(center, radii):
    """Return each voxel's squared distance from `center`, in units of `radii`."""
    axes = np.ogrid[tuple(map(slice, SHAPE))]
    return sum(((axis - c) / r) ** 2 for axis, c, r in zip(axes, center, radii, strict=True))


def write_study(directory, index):
    """Write one patient's volumes and mask, and return their manifest rows."""
    rng = np.random.default_rng(index)
    is_brain = compute_distances(SHAPE / 2, SHAPE * rng.uniform(0.42, 0.48, 3)) < 1
    lesion = compute_distances(SHAPE * rng.uniform(0.35, 0.65, 3), rng.uniform(8, 14, 3))
    labels = np.select([lesion < 0.4, lesion < 1], [1, 2]).astype(np.uint8) * is_brain
    texture = ndimage.gaussian_filter(rng.standard_normal(SHAPE, np.float32), 1.5)
    tissue = 100 + 40 * np.tanh(texture / texture.std())
    (study := directory / f"patient{index}").mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(labels, AFFINE), mask := study / "seg.nii.gz")
    rows = []
    for sequence, levels in LESION_LEVELS.items():
        voxels = np.choose(labels, [tissue, *levels]) + rng.integers(-8, 8, SHAPE)
        path = study / f"{sequence}.nii"
        nibabel.save(nibabel.Nifti1Image((voxels * is_brain).astype(np.uint8), AFFINE), path)
        rows.append(
            {"path": path, "label": "glioma", "patient": index, "mask": mask, "sequence": sequence}
        )
    return rows


def main(directory, study_count=500):
    directory = Path(directory).resolve()
    os.environ["TUMORSCOPE_CACHE"] = str(directory / "cache")
    studies = map_items_threaded(partial(write_study, directory), range(int(study_count)))
    write_csv(table := directory / "studies.csv", [row for rows in studies for row in rows])
    options = [part for setting in SETTINGS for part in ("--set", setting)]
    cost = measure_command(*TUMORSCOPE, "train", table, "--out", directory / "run", *options)
    print(f"{study_count} studies: {cost}")


if __name__ == "__main__":
    main(*sys.argv[1:])
