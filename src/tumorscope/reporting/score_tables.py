"""The CSV tables of `train` and `evaluate`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from tumorscope.evaluation.cohort import CohortStudy
from tumorscope.evaluation.masks import COMPARTMENTS, LesionCounts, OutlineScore
from tumorscope.metrics.curves import CalibrationBin, RocCurve
from tumorscope.metrics.summary import WEIGHTINGS
from tumorscope.utils.files import write_csv

_OUTLINE_COLUMNS = [item.name for item in fields(OutlineScore)]
_STUDY_COLUMNS = [
    *("patient", "label", "predicted", *_OUTLINE_COLUMNS, "compartment"),
    *("path", "status", "detection", "tumor_probability", "sequences", "fold"),
    *(item.name for item in fields(LesionCounts)),
    *(f"{name}_{column}" for name in COMPARTMENTS for column in _OUTLINE_COLUMNS),
]


def write_metric_tables(directory: Path, metrics: Mapping[str, Any]) -> None:
    """Write `metrics` to `directory`: overall, and by fold, source and subgroup."""
    rows = (
        {"counted": weighting, "metric": path[-1], "of": path[-2] if path[1:] else "", **estimate}
        for weighting in WEIGHTINGS
        for path, estimate in _walk_estimates(metrics[weighting])
    )
    write_csv(directory / "metrics.csv", rows)
    folds, classes = metrics.get("folds"), metrics["classes"]
    columns = [f"called_{name}" for name in classes] + ["rejected"]
    counts = (
        {"fold": part["fold"], "true": name, **dict(zip(columns, row, strict=True))}
        for part in [{**metrics, "fold": "all"}, *(folds["each"] if folds else ())]
        for name, row in zip(classes, part["confusion"], strict=True)
    )
    write_csv(directory / "confusion.csv", counts)
    if folds:
        totals = [{"fold": name, **folds[name]} for name in ("mean", "deviation")]
        columns = ["fold", "files", *folds["mean"]]
        write_csv(directory / "folds.csv", folds["each"] + totals, columns)
    if len(sources := metrics.get("sources", {})) > 1:
        _write_subsets(directory / "sources.csv", {"source": sources})
    if metrics["subgroups"]:
        _write_subsets(directory / "subgroups.csv", metrics["subgroups"])


def write_roc_table(path: Path, curves: Sequence[RocCurve]) -> None:
    """Write the sensitivity and specificity at every threshold of `curves` to `path`."""
    columns = ("of", "threshold", "sensitivity", "specificity")
    rows = (
        dict(zip(columns, (curve.name, *point), strict=True))
        for curve in curves
        for point in np.stack([curve.thresholds, curve.sensitivities, curve.specificities], 1)
        if np.isfinite(point[0])
    )
    write_csv(path, rows, columns)


def write_calibration_table(path: Path, bins: Sequence[CalibrationBin]) -> None:
    rows = (
        {"count": item.row_count, "confidence": item.confidence}
        | flatten_estimates({"accuracy": item.accuracy})
        for item in bins
    )
    write_csv(path, rows)


def write_study_table(path: Path, studies: Sequence[CohortStudy]) -> None:
    """Write one row per entry of `studies` to `path`."""
    rows = []
    for study in studies:
        row = vars(study.prediction) | {
            "patient": study.patient,
            "detection": study.score.detection,
            "tumor_probability": study.score.tumor_probability,
            "sequences": " ".join(study.score.sequences),
        }
        if mask := study.mask:
            row |= asdict(mask.main) | asdict(mask.lesions)
            row["compartment"] = " against ".join(
                dict.fromkeys([mask.predicted_compartment, mask.compartment])
            )
            for name, score in mask.by_compartment.items():
                row |= {f"{name}_{column}": value for column, value in asdict(score).items()}
        rows.append(row)
    write_csv(path, rows, _STUDY_COLUMNS)


def flatten_estimates(row: Mapping[str, Any]) -> dict[str, Any]:
    """Return `row` with each estimate spread over the keys NAME, NAME_low and NAME_high."""
    flat: dict[str, Any] = {}
    for name, cell in row.items():
        parts = cell if isinstance(cell, dict) else {"value": cell}
        flat |= {name if key == "value" else f"{name}_{key}": part for key, part in parts.items()}
    return flat


def _write_subsets(path: Path, subsets: Mapping[str, Mapping[str, Any]]) -> None:
    rows = [
        {"column": heading, "value": name, **flatten_estimates(summary)}
        for heading, summaries in subsets.items()
        for name, summary in summaries.items()
    ]
    estimate_columns = [
        f"{name}{suffix}"
        for name in ("accuracy", "sensitivity", "specificity", "dice")
        for suffix in ("", "_low", "_high")
    ]
    write_csv(path, rows, ["column", "value", "files", "groups", *estimate_columns, "tumor_auc"])


def _walk_estimates(
    branch: Mapping[str, Any], path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], dict[str, float]]]:
    for key, child in branch.items():
        if child and isinstance(child.get("value"), float):
            yield (*path, key), child
        elif child:
            yield from _walk_estimates(child, (*path, key))
