"""Pool runs that each tested one reference fold, and score each on the outside cohort.

python benchmarks/folds.py DATA RUN...
"""

import sys
from dataclasses import replace
from pathlib import Path

from measuring import format_interval, read_rows

import tumorscope
from tumorscope.metrics.summary import summarize_outcomes
from tumorscope.runs.directory import Run
from tumorscope.runs.predictions import Prediction, build_outcomes

CLASSES = ["glioma", "meningioma", "notumor", "pituitary"]
METRICS = ("accuracy", "dice", "ece", "ok_share", "ok_accuracy")


def read_predictions(run, reference_rows):
    """Return the predictions of `run`, with the duplicate IDs and groups of `reference_rows`."""
    return [
        Prediction(
            path=row["path"],
            slice=None,
            label=row["label"],
            predicted=row["predicted"] or None,
            status=row["status"],
            fold=int(row["fold"]),
            probabilities=[float(row[f"p_{name}"]) for name in CLASSES],
            duplicate_id=int(reference_rows[row["path"]]["picture"]),
            group=int(reference_rows[row["path"]]["group"]),
            dice=float(row["dice"]) if row["dice"] else None,
        )
        for row in read_rows(run.folder / "predictions.csv")
    ]


def estimate_metrics(predictions):
    outcomes = build_outcomes(predictions, CLASSES, CLASSES.index("notumor"))
    return summarize_outcomes(outcomes)["per_file"]


def main(data, runs):
    reference_rows = {row["path"]: row for row in read_rows(data / "answers/nickparvar-groups.csv")}
    figshare_labels = {row["path"]: row["label"] for row in read_rows(data / "figshare.csv")}
    for run in runs:
        outside = tumorscope.evaluate(data / "lgg.csv", model=run)["per_file"]["tumor"]
        values = {
            name: estimate and round(estimate["value"], 3) for name, estimate in outside.items()
        }
        print(
            f"{run.folder}: accuracy {run.metrics['accuracy']:.3f}, Dice {run.metrics['dice']:.3f};"
            f" lgg.csv {values}"
        )
    predictions = [row for run in runs for row in read_predictions(run, reference_rows)]
    for title, first_fold in (("All", 0), ("Folds 2 to 4", 2)):
        if rows := [row for row in predictions if row.fold >= first_fold]:
            estimates = estimate_metrics(rows)
            print(
                title, {key: format_interval(estimates[key]) for key in METRICS if estimates[key]}
            )
            figshare_rows = [
                replace(row, label=figshare_labels[row.path])
                for row in rows
                if row.path in figshare_labels
            ]
            print("  figshare", format_interval(estimate_metrics(figshare_rows)["accuracy"]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Run(Path(directory)) for directory in sys.argv[2:]])
