"""Gathering a run's folds into its metrics, tables and report."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tumorscope.evaluation.results import get_operating_points
from tumorscope.evaluation.run_scores import collect_run_scores, summarize_run
from tumorscope.inference.model_file import ModelFile, resolve_model_path
from tumorscope.recipes.schema import Recipe
from tumorscope.reporting.explanations import (
    describe_caveats,
    describe_exclusions,
    describe_model,
    describe_split,
)
from tumorscope.reporting.methods import format_training_methods
from tumorscope.reporting.mistakes import draw_slice_mistakes
from tumorscope.reporting.score_report import ScoreReport, write_score_report
from tumorscope.runs.directory import FOLD_RESULT_NAME, Run
from tumorscope.runs.patients import PatientRecorder
from tumorscope.runs.planning import Plan
from tumorscope.runs.predictions import write_predictions
from tumorscope.utils.files import read_json, write_bytes, write_csv, write_json


def write_results(
    run: Run,
    plan: Plan,
    recipe: Recipe,
    run_options: dict[str, Any],
    cost: dict[str, Any],
    members: Sequence[Run] = (),
) -> None:
    """Finish `run` from the results in its fold directories. `metrics.json` is written last.

    Args:
        run: The run, whose folds are all trained.
        plan: Its data and splits.
        recipe: Its recipe.
        run_options: Its `init`, `folds_from` and `vote`, where it has them.
        cost: Its hardware and its total time.
        members: The runs that it combines, if it is a vote.
    """
    results = {
        fold: read_json(run.get_fold_directory(fold) / FOLD_RESULT_NAME) for fold in plan.splits
    }
    final_fold = list(plan.splits)[-1]
    for file in run.get_fold_directory(final_fold).iterdir():
        if file.suffix in (".onnx", ".safetensors"):
            write_bytes(run.folder / file.name, file.read_bytes())
    _write_patients(run, plan, run_options.get("init"), members)
    scores = collect_run_scores(plan, results)
    metrics = summarize_run(
        plan, recipe, scores, are_folds_from_file=bool(run_options.get("folds_from"))
    )
    metadata = ModelFile(run.model).metadata
    metrics["operating_point"] = get_operating_points(metadata)
    metrics["model"] = {
        "map": metadata.map,
        "fine_tuned": bool(run_options.get("init")),
        "vote": run_options.get("vote"),
        "trained_on_all_folds": None in plan.splits,
        "megabytes": round(run.model.stat().st_size / 1e6, 2),
        **{key: results[final_fold][key] for key in ("parameters", "steps", "outlined")},
    }
    metrics["cost"] = cost | {
        "training_seconds": round(sum(result["seconds"] for result in results.values()), 1),
        "cpu_seconds": round(sum(result["cpu_seconds"] for result in results.values()), 1),
    }
    history = [row for result in results.values() for row in result["history"]]
    write_predictions(run.folder / "predictions.csv", scores.predictions, plan.dataset.classes)
    write_csv(run.folder / "history.csv", history, list(history[0]) if history else ["epoch"])
    report = ScoreReport(
        title="Training report",
        metrics=metrics,
        outcomes=scores.outcomes,
        explanation=[
            *describe_split(metrics),
            *describe_exclusions(metrics),
            *describe_caveats(metrics),
            describe_model(metrics),
        ],
        methods=format_training_methods(metrics, recipe),
        mistakes=draw_slice_mistakes(
            plan.dataset,
            scores.indices,
            scores.predictions,
            scores.outcomes,
            recipe.data.mask_labels,
        ),
        studies=scores.studies,
        history=history,
    )
    write_score_report(run.folder, report)
    write_json(run.folder / "metrics.json", metrics)
    if None not in plan.splits:
        shutil.rmtree(run.folder / "folds")


def _write_patients(run: Run, plan: Plan, init: str | None, members: Sequence[Run]) -> None:
    """Record the training patients beside each model file that the run keeps."""

    def list_parents(fold: int | None) -> list[Path]:
        parents = [resolve_model_path(init).parent] if init else []
        for member in members:
            fold_directory = member.get_fold_directory(fold)
            parents.append(fold_directory if fold_directory.exists() else member.folder)
        return parents

    recorder = PatientRecorder(plan.dataset)
    final_fold = list(plan.splits)[-1]
    recorder.write(run.folder, plan.splits[final_fold].learned, list_parents(final_fold))
    if None in plan.splits:
        for fold, split in plan.splits.items():
            recorder.write(run.get_fold_directory(fold), split.learned, list_parents(fold))
