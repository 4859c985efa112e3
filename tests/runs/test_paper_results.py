import pytest
from helpers import read_rows

from tumorscope.recipes.experiments import Budget, build_experiment
from tumorscope.recipes.papers import Column, load_paper
from tumorscope.runs.directory import Run
from tumorscope.runs.paper_results import CellResult, DataSummary, Status, summarize_runs
from tumorscope.runs.paper_table import PaperTable
from tumorscope.utils.errors import UsageError
from tumorscope.utils.files import write_csv, write_json

RELEASE = DataSummary("", is_subset=False, majority_share=0.28)
SUBSET = DataSummary("500 files, where nickparvar has 7,023", is_subset=True, majority_share=0.28)


def write_run(directory, epochs, test_accuracy):
    history = [{"train_accuracy": pair[0], "validation_accuracy": pair[1]} for pair in epochs]
    write_csv(directory / "history.csv", history)
    write_json(directory / "metrics.json", {"per_file": {"accuracy": {"value": test_accuracy}}})
    return Run(directory)


def summarize(paper_name, row_name, runs, budget, data):
    paper = load_paper(paper_name)
    experiment = build_experiment(paper, paper.get_row(row_name), Column.PROTOCOL, budget)
    return summarize_runs(experiment, runs, data)


@pytest.mark.parametrize(
    ("last_epoch", "budget", "data", "status", "score"),
    [
        ((0.9, 0.8), Budget(epochs=1), RELEASE, Status.MEASURED, 47.0),
        ((0.5, 0.7), Budget(epochs=1), RELEASE, Status.MEASURED, 47.0),
        ((0.4, 0.4), Budget(epochs=1), RELEASE, Status.BUDGET_TOO_SMALL, None),
        ((0.9, 0.3), Budget(size=64), RELEASE, Status.BUDGET_TOO_SMALL, None),
        ((0.4, 0.4), Budget(), SUBSET, Status.BUDGET_TOO_SMALL, None),
        ((0.4, 0.4), Budget(folds=1), RELEASE, Status.NOT_LEARNED, 47.0),
    ],
)
def test_the_status_ignores_the_test_score(tmp_path, last_epoch, budget, data, status, score):
    run = write_run(tmp_path, [(0.3, 0.3), last_epoch], test_accuracy=0.47)
    result = summarize("seven-cnns", "resnet50", [run], budget, data)
    assert (result.status, result.score) == (status, score)
    assert result.format_text().startswith("not run (budget" if score is None else "47.0 (")
    assert "1 of 5 folds" in result.format_text() and data.note in result.format_text()


def test_the_kept_epoch_gives_the_accuracies(tmp_path):
    run = write_run(tmp_path, [(0.9, 0.95), (0.3, 0.3)], test_accuracy=0.9)
    result = summarize("classifier-optimization", "tuned-resnet", [run], Budget(), RELEASE)
    assert result == CellResult(Status.MEASURED, 90, training_accuracy=90, validation_accuracy=95)
    assert result.format_text("validation") == "90.0 (95.0 on validation data)"


def test_a_table_of_version_0_4_takes_new_rows(tmp_path):
    stored = {"budget": "3 of 10 epochs", "problem": None, "protocol": 88.2, "grouped": 78.8}
    write_json(tmp_path / "table.json", {"digest": "a", "rows": {"basic-cnn": stored}})
    table = PaperTable(tmp_path, "dense-cnn", "a")
    table.cells["vgg16", Column.GROUPED] = CellResult(Status.MEASURED, 86.7)
    table.write_files()
    assert PaperTable(tmp_path, "dense-cnn", "a").cells == table.cells
    scores = [(row["protocol"], row["grouped"]) for row in read_rows(tmp_path / "table.csv")]
    assert scores == [("88.2", "78.8"), ("", "86.7"), *[("", "")] * 3]
    with pytest.raises(UsageError, match="another paper or other data"):
        PaperTable(tmp_path, "dense-cnn", "b")
