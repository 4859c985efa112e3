"""How far predicted volumes move under a simulated rescan, and whether changes have the right sign.

python benchmarks/repeatability.py rescans MANIFEST [--model FILE] [--patients ID...] [--limit N]
python benchmarks/repeatability.py direction MANIFEST [--model FILE]

`rescans` resamples each study as another scan of the same head, with a correct affine, and compares
the predictions. `direction` runs `track` with and without the manifest's masks.
"""

import argparse
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

import tumorscope
from tumorscope.core.geometry import Geometry
from tumorscope.core.resampling import resample_volume
from tumorscope.datasets.manifest import read_manifest
from tumorscope.datasets.studies import group_rows_into_studies, read_study
from tumorscope.measurement.follow_up import Timepoint, compare_timepoints

MIN_VOLUME_ML = 5.0
MEASURES = ("lesion", "core_volume_ml", "whole_volume_ml")


@dataclass(frozen=True)
class Rescan:
    """A change in acquisition.

    Attributes:
        degrees: The tilt of the grid against the head, about a random axis.
        thickness_mm: The slice thickness. Zero keeps the original one.
        noise: The standard deviation of Rician noise, relative to the 99th percentile.
        gain: The factor on all intensities.
    """

    degrees: float = 0
    thickness_mm: float = 0
    noise: float = 0
    gain: float = 1


RESCANS = {
    "2% noise": Rescan(noise=0.02),
    "gain 1.7": Rescan(gain=1.7),
    "6 degrees, 2% noise": Rescan(degrees=6, noise=0.02),
    "15 degrees": Rescan(degrees=15),
    "25 degrees": Rescan(degrees=25),
    "3 mm slices": Rescan(thickness_mm=3),
    "5 mm slices": Rescan(thickness_mm=5),
    "25 degrees, 5 mm, 2% noise, gain 0.6": Rescan(25, 5, 0.02, 0.6),
}


def simulate_rescan(series, rescan, rotation, generator):
    """Return `series` as `rescan` would acquire it, on a grid turned by the 3x3 `rotation`."""
    pixels, geometry = series.slices.astype(np.float32), series.geometry
    if rescan.degrees:
        tilted = build_tilted_grid(series, rotation)
        pixels, geometry = resample_volume(pixels, geometry, tilted), tilted
    factor = rescan.thickness_mm / geometry.spacing[0]
    if factor > 1:
        pixels, geometry = average_slices(pixels, geometry, factor)
    if rescan.noise:
        sigma = rescan.noise * np.percentile(series.slices[series.slices > 0], 99)
        real, imaginary = sigma * generator.standard_normal((2, *pixels.shape), np.float32)
        pixels = np.hypot(pixels + real, imaginary)
    slices = np.ascontiguousarray(pixels * rescan.gain, np.float32)
    return replace(series, slices=slices, geometry=geometry, frames=())


def build_view_grid(affine, shape, original):
    """Return the grid with the viewing-order `affine` and `shape`, in the plane of `original`."""
    return Geometry(
        affine, tuple(map(int, shape)), (0, 1, 2), (), original.plane, original.oriented
    )


def build_tilted_grid(series, rotation):
    """Return the grid of `series` turned by `rotation`, and enlarged to hold all of its signal."""
    geometry = series.geometry
    affine = geometry.view_affine
    affine[:3, :3] = rotation @ affine[:3, :3]
    sample = series.slices[:, ::3, ::3]
    points = geometry.to_world(np.argwhere(sample > 0.05 * sample.max()) * [1, 3, 3])
    indices = points @ np.linalg.inv(affine[:3, :3]).T
    margin = 10 / geometry.spacing
    start, stop = indices.min(0) - margin, indices.max(0) + margin
    affine[:3, 3] = affine[:3, :3] @ start
    return build_view_grid(affine, np.ceil(stop - start), geometry)


def average_slices(pixels, geometry, factor):
    """Return `pixels` and `geometry` with each slice the mean of `factor` original ones."""
    count = int(len(pixels) / factor)
    sums = np.concatenate([np.zeros_like(pixels[:1]), pixels.cumsum(0)])
    shape = (count + 1, *pixels.shape[1:])
    edges = ndimage.affine_transform(sums, [factor, 1, 1], 0, shape, order=1, mode="nearest")
    scaling = np.diag([factor, 1, 1, 1])
    scaling[0, 3] = (factor - 1) / 2
    averaged = np.diff(edges, axis=0) / factor
    return averaged, build_view_grid(geometry.view_affine @ scaling, averaged.shape, geometry)


def compute_volume_changes(original, repeated):
    """Yield the measure and the percent change of each volume over `MIN_VOLUME_ML`."""
    for measure in MEASURES[1:]:
        volume_ml = getattr(original.finding, measure) or 0
        if volume_ml > MIN_VOLUME_ML:
            yield measure, 100 * ((getattr(repeated.finding, measure) or 0) / volume_ml - 1)
    if repeated.compartments is None:  # The rescan was rejected, which counts as a loss.
        large = [item for item in original.finding.lesions if item.volume_ml > MIN_VOLUME_ML]
        yield from [("lesion", -100.0)] * len(large)
        return
    timepoints = [Timepoint(result.scan, result.compartments) for result in (original, repeated)]
    for lesion in compare_timepoints(timepoints, transforms=[np.eye(4)] * 2).lesions:
        before, after = (size.volume_ml or 0 for size in lesion.sizes)
        if before > MIN_VOLUME_ML:
            yield "lesion", 100 * (after / before - 1)


def measure_rescans(model, options):
    rows = [
        replace(row, mask=None)
        for row in read_manifest(options.manifest, require_label=False).rows
        if not options.patients or row.patient in options.patients
        if not options.sequences or row.sequence in options.sequences
    ]
    changes = defaultdict(list)
    for index, members in enumerate(group_rows_into_studies(rows)[: options.limit]):
        study = read_study(members)[0]
        original = model.predict_study(members[0].path, study)
        if not original.finding.lesions:
            print(f"{members[0].path}: no lesion was found, so it is left out")
            continue
        generator = np.random.default_rng(index)
        for name, rescan in RESCANS.items():
            axis = Rotation.random(rng=generator).apply([1, 0, 0])
            rotation = Rotation.from_rotvec(axis * rescan.degrees, degrees=True).as_matrix()
            series = {
                sequence: simulate_rescan(item, rescan, rotation, generator)
                for sequence, item in study.series.items()
            }
            repeated = model.predict_study(name, replace(study, series=series))
            found = list(compute_volume_changes(original, repeated))
            for measure, percent in found:
                changes[name, measure].append(abs(percent))
                changes["all", measure].append(abs(percent))
            summary = ", ".join(f"{measure} {percent:+.1f}%" for measure, percent in found)
            print(f"{members[0].path}, {name}: {summary}", flush=True)
    print(f"\nAbsolute change in volumes over {MIN_VOLUME_ML:g} ml: median, worst (count)\n")
    print("| Rescan | Lesions | Core | Whole tumor |\n| --- | --- | --- | --- |")
    for name in (*RESCANS, "all"):
        cells = [
            f"{np.median(values):.1f}%, {max(values):.1f}% ({len(values)})" if values else "–"
            for values in (changes[name, measure] for measure in MEASURES)
        ]
        print(f"| {name} | {' | '.join(cells)} |")


def measure_direction(model, options):
    reference = tumorscope.track(options.manifest)
    predicted = tumorscope.track(options.manifest, model=model, ignore_masks=True)
    for error in reference["errors"] + predicted["errors"]:
        print(f"{error['patient']}: {error['message']}")
    predicted_dates = {patient["patient"]: patient["dates"] for patient in predicted["patients"]}
    sign_matches, category_matches = [], []
    print("| Patient | Masks, ml | Predicted, ml |\n| --- | --- | --- |")
    for patient in reference["patients"]:
        expected, actual = patient["dates"], predicted_dates.get(patient["patient"])
        for index in range(1, len(expected)):
            cells = [describe_interval(dates, index) for dates in (expected, actual)]
            print(f"| {patient['patient']} | {' | '.join(cells)} |")
            if actual is None:
                sign_matches.append(False)
                category_matches.append(False)
                continue
            first, second = expected[index]["from_previous"], actual[index]["from_previous"]
            signs = np.sign([first["volume_change_ml"], second["volume_change_ml"]])
            sign_matches.append(signs[0] == signs[1])
            category_matches.append(first["change"] == second["change"])
    print(
        f"\nOf {len(sign_matches)} intervals, the direction of change agrees in "
        f"{sum(sign_matches)}, and its category in {sum(category_matches)}."
    )


def describe_interval(dates, index):
    if dates is None:
        return "failed"
    before, after = dates[index - 1], dates[index]
    change = after["from_previous"]["change"]
    return f"{before['volume_ml']:.1f} to {after['volume_ml']:.1f}, {change}"


def main():
    measurements = {"rescans": measure_rescans, "direction": measure_direction}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument("manifest")
    parser.add_argument("--model", help="A model file or a run. Default: the shipped model.")
    parser.add_argument("--patients", nargs="+", help="Rescan only these, such as held-out ones.")
    parser.add_argument("--sequences", nargs="+", help="Rescan only these, such as T1c FLAIR.")
    parser.add_argument("--limit", type=int, help="Rescan only this many studies.")
    options = parser.parse_args()
    measurements[options.measurement](tumorscope.load(options.model), options)


if __name__ == "__main__":
    main()
