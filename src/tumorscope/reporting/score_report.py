"""The report of `train` and `evaluate`, with its figures and tables as files beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tumorscope.evaluation.cohort import CohortStudy, list_volume_pairs
from tumorscope.metrics.curves import compute_calibration_curve, compute_roc_curves
from tumorscope.metrics.outcomes import Outcomes
from tumorscope.reporting import figures, score_tables
from tumorscope.reporting.explanations import BASELINE_NAMES
from tumorscope.reporting.pages import Tile, write_pages
from tumorscope.reporting.text import escape_markdown
from tumorscope.runs.predictions import build_outcomes
from tumorscope.utils.files import write_bytes, write_text


@dataclass(frozen=True)
class ScoreReport:
    """What a report shows.

    Attributes:
        title: The page title.
        metrics: The content of `metrics.json`.
        outcomes: The rows behind `metrics`.
        explanation: Sentences to show under the headline.
        methods: The paragraph for `methods.md`, as plain text.
        mistakes: The gallery of mistakes.
        studies: The scored studies, if there are any.
        history: The rows of `history.csv`, for a training run.
    """

    title: str
    metrics: dict[str, Any]
    outcomes: Outcomes
    explanation: list[str]
    methods: str
    mistakes: list[Tile]
    studies: Sequence[CohortStudy] = ()
    history: Sequence[Mapping[str, Any]] = ()


def write_score_report(directory: Path, report: ScoreReport) -> None:
    """Write the pages, `methods.md`, `studies.csv`, `figures/` and `tables/` to `directory`."""
    metrics, tables = report.metrics, directory / "tables"
    plots = {}
    if report.history and "train_loss" in report.history[0]:
        plots["curves"] = figures.plot_history(report.history)
    if metrics["files"]:
        counts = np.array(metrics["confusion"])
        plots["confusion"] = figures.plot_confusion_matrix(counts, metrics["classes"])
        score_tables.write_metric_tables(tables, metrics)
    if curves := compute_roc_curves(report.outcomes):
        plots["roc"] = figures.plot_roc_curves(curves)
        score_tables.write_roc_table(tables / "roc.csv", curves)
    if bins := compute_calibration_curve(report.outcomes):
        plots["calibration"] = figures.plot_calibration(bins)
        score_tables.write_calibration_table(tables / "calibration.csv", bins)
    if cohort := metrics["cohort"]:
        score_tables.write_study_table(directory / "studies.csv", report.studies)
        if agreement := cohort["volume_agreement"]:
            pairs = list_volume_pairs([study.mask.main for study in report.studies if study.mask])
            plots["volumes"] = figures.plot_volume_agreement(
                pairs, agreement["bias_ml"], agreement["limits_ml"] or ()
            )
    if report.studies and metrics["unit"] == "slices":
        study_outcomes = build_outcomes(
            [study.prediction for study in report.studies],
            report.outcomes.classes,
            report.outcomes.negative_class_index,
        )
        if curves := compute_roc_curves(study_outcomes):
            score_tables.write_roc_table(tables / "roc_studies.csv", curves)
    for name, svg in plots.items():
        write_bytes(directory / "figures" / f"{name}.svg", svg)
    write_text(directory / "methods.md", escape_markdown(report.methods) + "\n")
    write_pages(
        directory,
        "scores.html",
        title=report.title,
        m=metrics,
        baseline_names=BASELINE_NAMES,
        explanation=report.explanation,
        figures=plots,
        mistakes=report.mistakes,
        methods=report.methods,
    )
