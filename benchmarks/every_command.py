"""Time and memory of each command, from process start, on few inputs and on many.

    python benchmarks/every_command.py DATA [--images COUNT...] [--studies COUNT...] [--limits]

With no option it runs 10 and 7,000 images, and 10 studies. Each count has its own cold cache.
Beyond the size of the data set, images are generated. Studies are links to the one volume in DATA.
A command that fails is reported, and the others still run. serving.py times the HTTP routes.
"""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import cv2
import nibabel
import numpy as np
import pydicom
from measuring import TUMORSCOPE, CommandError, measure_command, read_rows

from tumorscope.utils.concurrency import map_items_threaded
from tumorscope.utils.files import write_csv

# Training has its own benchmark. These few steps leave only what surrounds them.
SHORT_TRAINING = [
    *("--recipe", "fast", "--set", "training.steps=10", "--set", "data.outline_unmasked=false")
]
PIXEL_GRID = np.dstack(np.meshgrid(range(256), range(256))).astype(np.float32)
MAX_TRAINING_IMAGES = 10_000
MAX_TRACKED_STUDIES = 20
LARGE_SERIES_FILES, LARGE_IMAGE_SIDE = 2000, 8000


def print_cost(title, *arguments):
    try:
        result = measure_command(*TUMORSCOPE, *arguments)
    except CommandError as error:
        result = f"failed with {error}"
    print(f"{title}: {result}", flush=True)


def write_blended_image(files, directory, index):
    """Write the mean of two warped slices, so that most images are not duplicates of each other."""
    rng, total = np.random.default_rng(index), 0
    for source_index in rng.integers(len(files), size=2):
        displacement = rng.normal(0, 7, (6, 6, 2)).astype(np.float32)
        displacement = cv2.resize(displacement, (256, 256), interpolation=cv2.INTER_CUBIC)
        source = cv2.resize(cv2.imread(str(files[source_index]), cv2.IMREAD_GRAYSCALE), (256, 256))
        total = total + cv2.remap(source, PIXEL_GRID + displacement, None, cv2.INTER_LINEAR) // 2
    cv2.imwrite(str(path := directory / f"{index}.jpg"), total)
    return {"path": path, "label": ("glioma", "notumor")[index % 2]}


def write_images(data_directory, count, directory):
    """Fill `directory` with `count` images, and return their manifest rows."""
    directory.mkdir()
    rows = read_rows(data_directory / "nickparvar.csv")
    if count > len(rows):
        files = [data_directory / row["path"] for row in rows]
        write_image = partial(write_blended_image, files, directory)
        return list(map_items_threaded(write_image, range(count), chunk=64))
    if count < 100:
        rows = [row for row in rows if row["label"] in ("glioma", "notumor")]
    linked_rows = []
    for index in np.linspace(0, len(rows) - 1, count).astype(int):
        (path := directory / f"{index}.jpg").symlink_to(data_directory / rows[index]["path"])
        linked_rows.append({"path": path, "label": rows[index]["label"]})
    return linked_rows


def measure_images(data_directory, count, directory):
    def measure(title, *arguments):
        print_cost(f"{count} images, {title}", *arguments)

    images, table = directory / "images", directory / "data.csv"
    write_csv(table, rows := write_images(data_directory, count, images))
    measure("predict", "predict", images, "--json")
    measure("audit", "audit", table, "--out", directory / "audit")
    measure("audit, cached", "audit", table, "--out", directory / "cached-audit")
    measure("cache", "cache")
    if count > MAX_TRAINING_IMAGES:
        return
    findings = ["predict", images, "--out", directory / "findings"]
    measure("predict --out", *findings)
    measure("predict --resume, finished", *findings, "--resume")
    measure("evaluate", "evaluate", table)
    options = [*SHORT_TRAINING, "--set", "split.folds=2"] if count < 100 else SHORT_TRAINING
    runs = [directory / "run", directory / "search/best"]
    measure("train", "train", table, "--out", runs[0], *options)
    sources = [directory / "even.csv", directory / "odd.csv"]
    for offset, source in enumerate(sources):
        write_csv(source, rows[offset::2])
    measure("train, two sources", "train", *sources, "--out", directory / "joined", *options)
    measure("tune", "tune", table, "--out", runs[1].parent, *options)
    measure("vote", "vote", table, *runs, "--out", directory / "vote")
    measure("compare", "compare", *runs, "--out", directory / "comparison")
    reproduction = ["reproduce", "dense-cnn", table, "--out", directory / "paper"]
    measure("reproduce --estimate", *reproduction, "--row", "basic-cnn", "--estimate")


def measure_studies(data_directory, count, directory):
    def measure(title, *arguments):
        print_cost(f"{count} studies, {title}", *arguments)

    volume, mask = (find_volume(data_directory, part) for part in ("T1GD", "segm"))
    rows = []
    for index in range(count):
        (path := directory / f"studies/patient{index}/t1ce.nii.gz").parent.mkdir(parents=True)
        path.symlink_to(volume)
        rows.append({"path": path, "label": "glioma", "patient": index, "mask": mask})
    write_csv(table := directory / "studies.csv", rows)
    measure("predict", "predict", directory / "studies", "--json")
    measure("predict --out", "predict", directory / "studies", "--out", directory / "findings")
    measure("evaluate --out", "evaluate", table, "--out", directory / "evaluation")
    paths = [row["path"] for row in rows[:MAX_TRACKED_STUDIES]]
    print_cost(f"{len(paths)} studies, track", "track", *paths, "--out", directory / "follow-up")


def measure_large_inputs(data_directory, directory):
    """Measure `predict` on a long DICOM series, a large 16-bit image and a fine volume."""
    sources = sorted((data_directory / "volumes/healthy-t1-dicom").iterdir())
    headers = [pydicom.dcmread(path) for path in sources]
    origin = np.array(headers[0].ImagePositionPatient, float)
    normal = np.cross(*np.reshape(np.array(headers[0].ImageOrientationPatient, float), (2, 3)))
    (series_directory := directory / "series").mkdir()
    for index in range(LARGE_SERIES_FILES):
        header = headers[index * len(headers) // LARGE_SERIES_FILES]
        header.SOPInstanceUID, header.InstanceNumber = pydicom.uid.generate_uid(), index + 1
        header.ImagePositionPatient = (origin + 0.1 * index * normal).round(4).tolist()
        header.save_as(series_directory / f"{index}.dcm")
    print_cost(f"A series of {LARGE_SERIES_FILES} DICOM files", "predict", series_directory)
    pixels = headers[len(headers) // 2].pixel_array.astype(np.uint16)
    cv2.imwrite(str(path := directory / "large.png"), cv2.resize(pixels, (LARGE_IMAGE_SIDE,) * 2))
    print_cost(f"A 16-bit PNG of {LARGE_IMAGE_SIDE} x {LARGE_IMAGE_SIDE}", "predict", path)
    image = nibabel.load(find_volume(data_directory, "T1GD"))
    voxels = np.asarray(image.dataobj, np.int16).repeat(2, 0).repeat(2, 1).repeat(3, 2)
    fine_image = nibabel.Nifti1Image(voxels, image.affine @ np.diag([1 / 2, 1 / 2, 1 / 3, 1]))
    nibabel.save(fine_image, path := directory / "fine_t1ce.nii")
    print_cost(f"A volume of shape {voxels.shape}", "predict", path)


def find_volume(data_directory, part):
    return next(data_directory.glob(f"volumes/*/*{part}.nii.gz"))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, nargs="+", default=[], metavar="COUNT")
    parser.add_argument("--studies", type=int, nargs="+", default=[], metavar="COUNT")
    parser.add_argument("--limits", action="store_true", help="very large inputs")
    options = parser.parse_args()
    data_directory = options.data.resolve()
    if not (options.images or options.studies or options.limits):
        options.images, options.studies = [10, 7000], [10]
    print_cost("--help", "--help")
    print_cost("recipes", "recipes")
    print_cost("One image", "predict", next((data_directory / "nickparvar").rglob("*.jpg")))
    print_cost("One volume", "predict", find_volume(data_directory, "T1GD"))
    jobs = [partial(measure_images, data_directory, count) for count in options.images]
    jobs += [partial(measure_studies, data_directory, count) for count in options.studies]
    if options.limits:
        jobs.append(partial(measure_large_inputs, data_directory))
    for job in jobs:
        with tempfile.TemporaryDirectory() as directory:
            os.environ["TUMORSCOPE_CACHE"] = str(Path(directory, "cache"))
            job(Path(directory))


if __name__ == "__main__":
    main()
