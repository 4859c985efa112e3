"""`tumorscope reproduce`."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tumorscope.api.train import train
from tumorscope.api.vote import vote
from tumorscope.datasets.manifest import read_manifest
from tumorscope.datasets.provenance import Provenance
from tumorscope.recipes.experiments import Budget, Experiment, build_experiment
from tumorscope.recipes.loading import Settings, parse_settings
from tumorscope.recipes.papers import Column, load_paper
from tumorscope.runs.directory import Run, lock_directory, require_empty_directory
from tumorscope.runs.errors import DivergenceError
from tumorscope.runs.paper_results import CellResult, DataSummary, Status, summarize_runs
from tumorscope.runs.paper_table import STATE_FILE, PaperTable
from tumorscope.utils.errors import TumorscopeError, UsageError, require_extra
from tumorscope.utils.files import PathArg
from tumorscope.utils.progress import format_duration, log


def reproduce(
    paper: str,
    data: PathArg,
    *,
    out: PathArg,
    rows: Sequence[str] = (),
    column: str | None = None,
    epochs: int | None = None,
    folds: int | None = None,
    size: int | None = None,
    settings: Settings = (),
    estimate: bool = False,
    resume: bool = False,
) -> list[dict[str, Any]]:
    """Run a paper's rows under its protocol and on grouped data, and return the table's rows.

    >>> tumorscope.reproduce("dense-cnn", "nickparvar/", out="dense", rows=["basic-cnn"], epochs=2)

    Args:
        paper: The name of a built-in paper.
        data: The labeled data. Where it is not the paper's, each figure says how it differs.
        out: A new directory for the runs and the table.
        rows: Names of rows, where `*` matches anything. Default: all but the optional ones.
        column: "protocol" or "grouped", to run only that split.
        epochs: The maximum number of epochs.
        folds: The maximum number of folds.
        size: The maximum resolution, in pixels.
        settings: Recipe keys to change in every row.
        estimate: Log the estimated time, and run nothing.
        resume: Continue `out`, or add rows to it.
    """
    require_extra("train")
    if column is not None and column not in Column:
        raise UsageError(f"column is 'protocol' or 'grouped', not '{column}'.")
    directory, definition = Path(out), load_paper(paper)
    budget = Budget(epochs, folds, size, parse_settings(settings))
    provenance = Provenance(read_manifest(data))
    dataset_name = provenance.find_closest_dataset([row.data for row in definition.rows])
    selected_rows = definition.select_rows([rows] if isinstance(rows, str) else rows, dataset_name)
    experiments = [
        build_experiment(definition, row, selected_column, budget)
        for row in selected_rows
        for selected_column in ([Column(column)] if column else Column)
    ]
    if not estimate and not (resume and (directory / STATE_FILE).exists()):
        require_empty_directory(
            directory, "Continue or add rows with --resume, or choose another --out."
        )
    _log_estimate(experiments, directory, len(provenance.rows))
    if estimate:
        return []
    identity = repr([paper, *((row.path, row.label) for row in provenance.rows)])
    with lock_directory(directory):
        table = PaperTable(directory, paper, hashlib.sha256(identity.encode()).hexdigest())
        for experiment in experiments:
            _run_experiment(experiment, data, _summarize_data(provenance, experiment), table)
    return table.build_records(selected_rows)


def _get_run(directory: Path, row_name: str, column: Column, fold: int) -> Run:
    return Run(directory / row_name / f"{column}-{fold}")


def _log_estimate(experiments: list[Experiment], directory: Path, file_count: int) -> None:
    from tumorscope.training.estimate import estimate_seconds

    pending = [
        experiment
        for experiment in experiments
        for fold in range(experiment.fold_count)
        if not _get_run(directory, experiment.row.name, experiment.column, fold).finished
    ]
    log.info(f"Estimated time: {format_duration(estimate_seconds(pending, file_count))}.")


def _summarize_data(provenance: Provenance, experiment: Experiment) -> DataSummary:
    return DataSummary(
        note=provenance.describe_difference(experiment.row.data),
        is_subset=provenance.is_smaller_than(experiment.row.data),
        majority_share=provenance.majority_share,
    )


def _run_experiment(
    experiment: Experiment, data: PathArg, summary: DataSummary, table: PaperTable
) -> None:
    """Update `table` after every fold, so that an interrupted command keeps what it measured."""
    row, column = experiment.row, experiment.column
    log.info(f"{row.name}, {column}")
    runs: list[Run] = []
    for fold in range(experiment.fold_count):
        runs.append(run := _get_run(table.directory, row.name, column, fold))
        try:
            if row.vote:
                result = _run_vote(experiment, data, runs, summary, table)
            else:
                train(data, out=run, recipe=experiment.recipe, fold=fold, resume=True)
                result = summarize_runs(experiment, runs, summary)
        except TumorscopeError as error:
            if run.finished:  # It ran under another budget, and that result must stay.
                raise
            log.warning(f"{row.name} has no result: {error}")
            budget = experiment.describe_budget(experiment.fold_count)
            status = Status.DIVERGED if isinstance(error, DivergenceError) else Status.FAILED
            result = CellResult(status, None, budget, summary.note, problem=str(error))
        table.cells[row.name, column] = result
        table.write_files()
        if result.problem:
            return


def _run_vote(
    experiment: Experiment, data: PathArg, runs: list[Run], summary: DataSummary, table: PaperTable
) -> CellResult:
    """Join the members' runs into the last of `runs`, unless a member's budget was too small."""
    names, column = experiment.row.vote, experiment.column
    if any(table.cells[name, column].status is Status.BUDGET_TOO_SMALL for name in names):
        budget = experiment.describe_budget(experiment.fold_count)
        return CellResult(Status.BUDGET_TOO_SMALL, None, budget, summary.note)
    if not runs[-1].finished:
        shutil.rmtree(runs[-1], ignore_errors=True)
        members = [_get_run(table.directory, name, column, len(runs) - 1) for name in names]
        vote(data, members, out=runs[-1], method="hard")
    return summarize_runs(experiment, runs, summary)
