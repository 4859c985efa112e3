"""The model card's table: a model on outside slices, held-out patients and non-brain images.

    python benchmarks/model_card.py DATA STUDIES SOURCES MODEL [--fold 2] [--only PART...]

SOURCES is the output of prepare_sources.py. Its fold `--fold` must be one that MODEL held out.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from measuring import read_rows
from non_brain import generate_non_brain_images, read_photos
from sklearn.metrics import roc_auc_score

import tumorscope
from tumorscope.core.study import Study
from tumorscope.datasets.manifest import normalize_path_key, read_manifest
from tumorscope.datasets.rows import read_row
from tumorscope.datasets.studies import group_rows_into_studies, read_study
from tumorscope.metrics.segmentation import compute_dice
from tumorscope.utils.concurrency import map_items_threaded

# A prediction locates a low-grade glioma if it overlaps the reference at least this well.
MIN_LOCATING_DICE = 0.1


def print_figure(measure, value):
    print(f"| {measure} | {value} |", flush=True)


def print_share(measure, outcomes):
    print_figure(measure, f"{np.mean(outcomes):.1%} ({np.sum(outcomes)} of {len(outcomes)})")


def read_held_out_rows(options, source):
    folds = {
        normalize_path_key(row["path"]): int(row["fold"])
        for row in read_rows(options.sources / "folds.csv")
    }
    rows = read_manifest(options.sources / f"{source}.csv").rows
    return [r for r in rows if folds[normalize_path_key(f"{source}/{r.path}")] == options.fold]


def score_outside_slices(options, model):
    """The images go in without their sequence, as a user's JPEG files would."""
    rows = {}
    for name, title in (("lgg", "low-grade"), ("feltrin", "mixed-sequence")):
        listed = read_rows(options.data / f"{name}.csv")
        findings = model.predict_many(options.data / row["path"] for row in listed)
        rows[name] = list(zip(listed, findings, strict=True))
        scored = [(row, finding) for row, finding in rows[name] if finding.label]
        truth = [row["label"] != "notumor" for row, _ in scored]
        auc = roc_auc_score(truth, [finding.tumor_probability for _, finding in scored])
        print_figure(f"Tumor-or-not AUC, {title} slices", f"{auc:.3f}")
    outside = rows["lgg"] + rows["feltrin"]
    tumors = [finding for row, finding in outside if row["label"] != "notumor"]
    healthy = [finding for row, finding in outside if row["label"] == "notumor"]
    print_share("Outside tumor slices missed", [f.label == "notumor" for f in tumors])
    print_share("Those cleared as `ok`", [f.detection == "no_tumor" for f in tumors])
    print_share("Outside healthy slices called tumor", [bool(f.lesions) for f in healthy])
    print_share("Those cleared as `ok`", [f.detection == "no_tumor" for f in healthy])
    typed = [
        (row["label"], finding)
        for row, finding in rows["feltrin"]
        if row["sequence"] == "T1c" and row["label"] in model.classes
    ]
    print_share("Right type on outside contrast T1", [f.label == label for label, f in typed])
    certain = [f.label == label for label, f in typed if f.status == "ok"]
    print_share("Right type among those answered `ok`", certain)
    others = [finding for row, finding in rows["feltrin"] if row["label"] == "other"]
    is_misnamed = [f.status == "ok" and f.label != "notumor" for f in others]
    print_share("Other tumor types given one of ours, as `ok`", is_misnamed)
    print_share("Outside slices rejected", [f.status == "rejected" for _, f in outside])


def score_held_out_slices(options, model):
    def score_row(row):
        scan, reference = read_row(row)
        result = model.predict_series(row.path, scan)
        dice = np.nan
        if reference is not None:
            dice = 0 if result.mask is None else compute_dice(result.mask > 0, reference.values > 0)
        return result.finding.label == row.label, result.finding.status, dice

    rows = read_held_out_rows(options, "nickparvar")
    is_right, statuses, dice = map(np.array, zip(*map_items_threaded(score_row, rows), strict=True))
    print_share("Kaggle set, held-out fold: accuracy", is_right)
    print_figure("Its Dice", f"{np.nanmean(dice):.3f}")
    print_share("Answered `ok`", statuses == "ok")
    print_share("Right when `ok`", is_right[statuses == "ok"])
    print_share("Rejected", statuses == "rejected")


def score_brats(options, model):
    dice = defaultdict(list)
    for rows in group_rows_into_studies(read_held_out_rows(options, "brats")):
        study, reference = read_study(rows)
        subsets = {str(key): Study.from_series(series) for key, series in study.series.items()}
        for name, subset in (subsets | {"all four sequences": study}).items():
            predicted = model.predict_study(name, subset).compartments
            shows_core = name not in ("T2", "FLAIR")
            for compartment in ("core",) * shows_core + ("whole",) * (name not in ("T1c", "T1")):
                mask = predicted and (
                    predicted.core if compartment == "core" else predicted.values > 0
                )
                truth = getattr(reference, compartment)
                dice[compartment, name].append(0 if mask is None else compute_dice(mask, truth))
    for (compartment, name), values in sorted(dice.items()):
        each = ", ".join(f"{value:.2f}" for value in values)
        print_figure(f"3-D Dice, {compartment} from {name}", f"{np.mean(values):.3f} ({each})")


def score_outside_volumes(options, model):
    """Each volume goes in alone, including the two sequences of a multiple sclerosis study."""
    outside = read_manifest(options.studies / "outside-studies.csv").rows
    is_located = []
    findings = defaultdict(list)
    for row in outside + read_held_out_rows(options, "ixi"):
        scan, reference = read_row(row)
        result = model.predict_series(row.path, scan)
        if reference is None:
            cohort = next((n for n in ("ds000228", "ms") if f"/{n}/" in row.path), "IXI")
            findings[cohort].append(result.finding)
        else:
            dice = 0 if result.mask is None else compute_dice(result.mask > 0, reference.values > 0)
            is_located.append(dice >= MIN_LOCATING_DICE)
    print_share("Low-grade gliomas located, on contrast T1", is_located)
    findings["all"] = [finding for cohort in findings.values() for finding in cohort]
    for cohort, members in findings.items():
        is_false_alarm = [finding.label not in ("notumor", None) for finding in members]
        is_cleared = [finding.detection == "no_tumor" for finding in members]
        print_share(f"Tumor-free volumes ({cohort}): false alarms", is_false_alarm)
        print_share(f"Tumor-free volumes ({cohort}): cleared as `ok`", is_cleared)


def score_non_brain(options, model):
    sets = {"generated and scikit-image's": generate_non_brain_images(seed=1)}
    sets |= {directory.name: read_photos(directory) for directory in options.photos}
    for name, images in sets.items():
        statuses = [finding.status for finding in model.predict_many(images)]
        print_share(f"Non-brain images rejected ({name})", np.equal(statuses, "rejected"))


PARTS = {
    "outside-slices": score_outside_slices,
    "kaggle": score_held_out_slices,
    "non-brain": score_non_brain,
    "brats": score_brats,
    "volumes": score_outside_volumes,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("data", "studies", "sources"):
        parser.add_argument(argument, type=Path)
    parser.add_argument("model")
    parser.add_argument("--fold", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--photos", nargs="+", type=Path, default=[], help="more non-brain images")
    arguments = parser.parse_args()
    loaded = tumorscope.load(arguments.model)
    print("| Measure | Result |\n| --- | --- |")
    for part in arguments.only:
        PARTS[part](arguments, loaded)
