"""The test scores of a training run, pooled over its folds."""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tumorscope.datasets.baselines import score_baselines
from tumorscope.datasets.catalog import collect_credits, detect_nickparvar_version
from tumorscope.evaluation.classes import ClassMapping
from tumorscope.evaluation.cohort import CohortStudy, build_cohort_study, summarize_cohort
from tumorscope.evaluation.studies import StudyScore
from tumorscope.inference.migrations import PREDICTION_FIELDS, rename_from_stored
from tumorscope.metrics.outcomes import Outcomes
from tumorscope.metrics.subgroups import summarize_subgroups
from tumorscope.metrics.summary import summarize_folds, summarize_outcomes, summarize_subset
from tumorscope.recipes.schema import Recipe
from tumorscope.runs.planning import Plan
from tumorscope.runs.predictions import Prediction, build_outcomes


@dataclass(frozen=True)
class RunScores:
    """The answers of a run's models on their test folds.

    Attributes:
        predictions: One row per scored slice.
        outcomes: The same as arrays.
        indices: The slice of the plan's data set behind each prediction.
        studies: The test studies, if the data has volumes.
        study_indices: One slice of the data set for each study.
    """

    predictions: list[Prediction]
    outcomes: Outcomes
    indices: np.ndarray
    studies: list[CohortStudy]
    study_indices: np.ndarray


def collect_run_scores(plan: Plan, results: Mapping[int | None, Mapping[str, Any]]) -> RunScores:
    """Join the stored `results` of the folds of `plan` with its data set."""
    dataset, classes = plan.dataset, plan.dataset.classes
    mapping = ClassMapping(
        classes,
        plan.negative_class_index,
        {entry.row_label: entry.row_label for entry in dataset.slices},
        {name: name for name in classes},
    )
    predictions, indices, studies, study_indices = [], [], [], []
    for fold, split in plan.test_splits.items():
        by_slice: dict[tuple[str, int | None], deque[int]] = defaultdict(deque)
        by_path: dict[str, int] = {}
        for index in split.test.tolist():
            entry = dataset.slices[index]
            by_slice[entry.row.path, entry.index].append(index)
            by_path.setdefault(entry.row.path, index)
        for stored in results[fold]["predictions"]:
            predictions.append(row := Prediction(**rename_from_stored(stored, PREDICTION_FIELDS)))
            indices.append(by_slice[row.path, row.slice].popleft())
        for score in map(StudyScore.from_dict, results[fold].get("studies", ())):
            study_indices.append(index := by_path[score.path])
            studies.append(
                build_cohort_study(
                    score,
                    mapping,
                    label=dataset.slices[index].row_label,
                    duplicate_id=index,
                    group=int(plan.grouping.groups[index]),
                    fold=fold,
                    extra_columns=dataset.slices[index].row.extra_columns,
                )
            )
    outcomes = build_outcomes(predictions, classes, plan.negative_class_index)
    return RunScores(
        predictions, outcomes, np.array(indices, int), studies, np.array(study_indices, int)
    )


def summarize_run(
    plan: Plan, recipe: Recipe, scores: RunScores, *, are_folds_from_file: bool
) -> dict[str, Any]:
    """Return a run's metrics, apart from those of its model file and its cost."""
    dataset, outcomes = plan.dataset, scores.outcomes
    folds = np.array([row.fold for row in scores.predictions])
    study_outcomes = build_outcomes(
        [study.prediction for study in scores.studies], outcomes.classes, plan.negative_class_index
    )
    cohort = summarize_cohort(scores.studies or None, study_outcomes)
    if scores.studies:
        study_cells = [study.extra_columns for study in scores.studies]
        cohort["cohort"]["subgroups"] = summarize_subgroups(study_outcomes, study_cells)
        cohort["cohort"]["sources"] = _summarize_sources(plan, study_outcomes, scores.study_indices)
    cells = [dataset.slices[index].row.extra_columns for index in scores.indices]
    baseline_splits = [
        (split.learned, scores.indices[folds == fold]) for fold, split in plan.test_splits.items()
    ]
    return summarize_outcomes(outcomes) | {
        "unit": "slices",
        **cohort,
        "folds": summarize_folds(outcomes, folds),
        "sources": _summarize_sources(plan, outcomes, scores.indices),
        "subgroups": summarize_subgroups(outcomes, cells),
        "split": _summarize_split(plan, recipe) | {"from_file": are_folds_from_file},
        "baselines": score_baselines(dataset, baseline_splits, plan.negative_class_index),
        "exclusions": {"unreadable": len(dataset.unreadable), "no_mask": len(dataset.studies)},
        "mask_labels": recipe.data.mask_labels,
        "unreadable": list(dataset.unreadable.values()),
        "notes": dataset.notes,
        "credits": collect_credits(dataset, plan.grouping),
    }


def _summarize_sources(plan: Plan, outcomes: Outcomes, indices: np.ndarray) -> dict[str, Any]:
    """Return `summarize_subset` for each source. `indices` gives a slice for each outcome."""
    source_indices = plan.dataset.source_indices[indices]
    return {
        name: summarize_subset(outcomes[source_indices == index])
        for index, name in enumerate(plan.dataset.source_names)
    }


def _summarize_split(plan: Plan, recipe: Recipe) -> dict[str, Any]:
    """Slices are counted in the viewing plane only, as `splits.csv` lists them."""
    dataset = plan.dataset
    is_viewed = dataset.axes == 0
    patients = plan.grouping.patients[is_viewed]

    def count_partition(indices: np.ndarray) -> dict[str, int]:
        group_count = len(np.unique(plan.grouping.groups[indices]))
        return {"slices": int(is_viewed[indices].sum()), "groups": group_count}

    return {
        "method": recipe.split.method,
        "folds": len(np.unique(plan.folds[plan.folds >= 0])),
        "tested_folds": list(plan.test_splits),
        "sources": len(dataset.source_names),
        "has_grouped_validation": recipe.split.group_validation,
        "data_files": int(is_viewed.sum()),
        "other_plane_slices": int((~is_viewed).sum()),
        "slices_with_mask": sum(entry.has_mask and not entry.axis for entry in dataset.slices),
        "patients": len(np.unique(patients[patients >= 0])),
        "unknown_patient_files": int((patients < 0).sum()),
        "known_to_starting_model": plan.excluded_count,
        "sat_out": sum(
            len(np.setdiff1d(np.flatnonzero(is_viewed & (plan.folds != fold)), split.learned))
            for fold, split in plan.test_splits.items()
        ),
        "partitions": [
            {
                "fold": fold,
                "train": count_partition(split.train),
                "validation": count_partition(split.validation),
                "test": count_partition(split.test),
            }
            for fold, split in plan.test_splits.items()
        ],
        "leakage": plan.count_leakage(),
        "nickparvar_version": detect_nickparvar_version(dataset),
    }
