import pytest
from helpers import read_rows

from tumorscope.recipes.loading import load_recipe
from tumorscope.training.search import (
    JOURNAL_FILE,
    Method,
    Search,
    TrialResult,
    TrialStatus,
    build_search_space,
)
from tumorscope.utils.errors import TumorscopeError, UsageError

SPACE = {"training.rate": [0.1, 0.2, 0.4], "cnn.filters": [[1], [2], [3], [4]]}
BEST = {"training.rate": 0.4, "cnn.filters": [4]}


class FakeTrainer:
    """Accuracy rises with both values, and with each epoch."""

    def __init__(self, interrupt_after=None):
        self.calls, self.interrupt_after = [], interrupt_after

    def __call__(self, values, trial):
        if len(self.calls) == self.interrupt_after:
            raise KeyboardInterrupt
        self.calls.append(values)
        result = TrialResult(loss=0.0)
        for epoch in range(3):
            result.accuracy = values["training.rate"] + (values["cnn.filters"][0] + epoch) / 100
            trial.report(result.accuracy, epoch)
            if trial.should_prune():
                result.state = TrialStatus.PRUNED
                break
        return result


def run_search(directory, method, trainer, trial_count=None):
    directory.mkdir(exist_ok=True)
    search = Search(directory, SPACE, method, seed=0)
    search.run_trials(trainer, trial_count)
    return search


@pytest.mark.parametrize("method", Method)
def test_a_killed_search_resumes_as_an_unbroken_one(tmp_path, method):
    run_search(tmp_path / "unbroken", method, FakeTrainer(), 12)
    with pytest.raises(KeyboardInterrupt):
        run_search(tmp_path, method, FakeTrainer(interrupt_after=7), 12)
    with (tmp_path / JOURNAL_FILE).open("ab") as stream:
        stream.write(b'{"op_code":')
    (tmp_path / f"{JOURNAL_FILE}.lock").touch()
    search = run_search(tmp_path, method, trainer := FakeTrainer(), 12)
    rows = read_rows(tmp_path / "trials.csv")
    assert rows == read_rows(tmp_path / "unbroken/trials.csv")
    assert len(trainer.calls) == 5 and search.find_best_values() == BEST
    assert len({(row["training.rate"], row["cnn.filters"]) for row in rows}) == 12
    assert ("pruned" in {row["state"] for row in rows}) == (method is Method.TPE)


@pytest.mark.parametrize("method", Method)
def test_trials_of_version_0_4_are_kept_and_not_repeated(tmp_path, method):
    values = {"training.rate": 0.1, "cnn.filters": [2]}
    record = {"point": {"training.rate": 0, "cnn.filters": 1}, "values": values}
    record |= {"state": "complete", "accuracy": 0.9, "loss": 0.1, "curve": [0.9], "seconds": 1.0}
    for _ in range(2):
        Search(tmp_path, SPACE, method, seed=0).import_trials([record])
    search = run_search(tmp_path, method, trainer := FakeTrainer(), 12)
    assert len(trainer.calls) == 11 and values not in trainer.calls
    assert search.find_best_values() == values


def test_tpe_tries_half_the_grid_and_names_the_last_failure(tmp_path):
    failure = TrialResult(TrialStatus.FAILED, problem="the loss is not finite")
    search = run_search(tmp_path, Method.TPE, lambda values, trial: failure)
    assert len(search.list_results()) == 6
    with pytest.raises(TumorscopeError, match="the loss is not finite"):
        search.find_best_values()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("search.split.seed=[1, 2]", "cannot be searched"),
        ("search.cnn.kernel=[3, 4]", "kernel is 4"),
    ],
)
def test_a_search_space_is_checked_before_any_trial(setting, message):
    with pytest.raises(UsageError, match=message):
        build_search_space(load_recipe("basic-cnn", [setting]))
