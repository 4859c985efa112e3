"""The output directory of `evaluate`."""

from pathlib import Path
from typing import Any

from tumorscope.evaluation.unseen_slices import SliceEvaluation
from tumorscope.evaluation.unseen_studies import StudyEvaluation
from tumorscope.reporting.explanations import describe_evaluation
from tumorscope.reporting.methods import format_evaluation_methods
from tumorscope.reporting.mistakes import (
    build_mistake_tile,
    draw_slice_mistakes,
    select_worst_mistakes,
)
from tumorscope.reporting.score_report import ScoreReport, write_score_report
from tumorscope.runs.predictions import write_predictions
from tumorscope.utils.files import write_csv, write_json


def write_evaluation(
    directory: Path, result: SliceEvaluation | StudyEvaluation, metrics: dict[str, Any]
) -> None:
    """Write the tables and the report of `result` to `directory`, and last of all `metrics`."""
    evaluation = result.evaluation
    predictions, outcomes = evaluation.predictions, evaluation.outcomes
    write_predictions(directory / "predictions.csv", predictions, evaluation.classes.names)
    write_csv(
        directory / "groups.csv",
        (
            {"path": row.path, "picture": row.duplicate_id, "group": row.group}
            for row in predictions
        ),
        ("path", "picture", "group"),
    )
    write_csv(
        directory / "left_out.csv",
        map(vars, evaluation.left_out),
        ("path", "label", "model_learned_from"),
    )
    if isinstance(result, SliceEvaluation):
        mistakes = draw_slice_mistakes(
            result.dataset, result.indices, predictions, outcomes, evaluation.mask_labels
        )
    else:
        mistakes = [
            build_mistake_tile(result.previews[row], predictions[row], outcomes.confidence[row])
            for row in select_worst_mistakes(outcomes)
        ]
    report = ScoreReport(
        title="Evaluation report",
        metrics=metrics,
        outcomes=outcomes,
        explanation=describe_evaluation(metrics),
        methods=format_evaluation_methods(metrics),
        mistakes=mistakes,
        studies=evaluation.studies or (),
    )
    write_score_report(directory, report)
    write_json(directory / "metrics.json", metrics)
