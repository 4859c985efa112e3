"""A resumable search over recipe keys, kept in an Optuna journal. It does not train anything."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState

from tumorscope.recipes.loading import load_recipe
from tumorscope.recipes.schema import Recipe
from tumorscope.utils.errors import TumorscopeError, UsageError
from tumorscope.utils.files import write_bytes, write_csv
from tumorscope.utils.progress import log

JOURNAL_FILE = "trials.journal"
_MAX_DEFAULT_TRIALS = 30
_RANDOM_TRIAL_COUNT = 5
# After this many draws of points that are already tried, the first untried one is taken.
_MAX_DRAWS = 50

Space = dict[str, list[Any]]
"""The values to try, by recipe key."""
Point = dict[str, int]
"""An index into each list of a `Space`. Optuna's categories cannot be lists or tables."""


class Method(StrEnum):
    TPE = "tpe"
    GRID = "grid"


class TrialStatus(StrEnum):
    COMPLETE = "complete"
    PRUNED = "pruned"
    FAILED = "failed"


@dataclass
class TrialResult:
    """All figures are from validation data."""

    state: TrialStatus = TrialStatus.COMPLETE
    accuracy: float | None = None
    loss: float | None = None
    curve: list[float] = field(default_factory=list)
    """The accuracy after each epoch."""
    seconds: float = 0.0
    problem: str | None = None


RunTrial = Callable[[dict[str, Any], optuna.Trial], TrialResult]
"""Trains with the given recipe values, and reports each epoch to the trial for pruning."""


def build_search_space(recipe: Recipe) -> Space:
    """Return the checked `search` table of `recipe`, or three rates if it has none."""
    rates = [recipe.training.rate * factor for factor in (0.3, 1, 3)]
    space = recipe.search or {"training.rate": rates}
    for key, values in space.items():
        if key.startswith(("split.", "data.")):
            raise UsageError(f"'{key}' cannot be searched: every trial must see the same split.")
        for value in values:
            load_recipe(recipe, {key: value})
    return space


class Search:
    def __init__(self, directory: Path, space: Space, method: Method, seed: int) -> None:
        """Open the journal in `directory`, or start one. The caller holds the directory's lock.

        Args:
            directory: The output directory, which also gets `trials.csv`.
            space: The values to try.
            method: How to choose the next point.
            seed: Seeds the sampler.
        """
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.directory, self.space, self.method, self.seed = directory, space, method, seed
        self._indices = {key: list(range(len(values))) for key, values in space.items()}
        self._distributions: dict[str, optuna.distributions.BaseDistribution] = {
            key: optuna.distributions.CategoricalDistribution(indices)
            for key, indices in self._indices.items()
        }
        # The first epoch says little: the winner often starts slowly.
        pruner = optuna.pruners.PercentilePruner(35, n_startup_trials=2, n_warmup_steps=1)
        self._study = optuna.create_study(
            storage=_open_journal(directory / JOURNAL_FILE),
            study_name="search",
            direction="maximize",
            pruner=pruner if method is Method.TPE else optuna.pruners.NopPruner(),
            load_if_exists=True,
        )
        for interrupted in self._study.get_trials(states=[TrialState.RUNNING]):
            self._study.tell(interrupted.number, state=TrialState.FAIL)

    def import_trials(self, records: Iterable[Mapping[str, Any]]) -> None:
        """Add the finished trials that version 0.4 kept in `search.json`, each only once."""
        tried_points = self._list_tried_points()
        for record in records:
            if record["point"] in tried_points:
                continue
            result = {key: record[key] for key in record.keys() - {"point", "values"}}
            self._study.add_trial(
                optuna.trial.create_trial(
                    params=record["point"],
                    distributions=self._distributions,
                    value=record["accuracy"] or 0.0,
                    intermediate_values=dict(enumerate(record["curve"])),
                    user_attrs={"result": result},
                )
            )

    def run_trials(self, run_trial: RunTrial, trial_count: int | None = None) -> None:
        """Try distinct points until there are `trial_count` results, or the whole grid's.

        Args:
            run_trial: Trains one point.
            trial_count: For TPE. Default: half the grid, at least 3 and at most 30.
        """
        point_count = math.prod(map(len, self.space.values()))
        requested = trial_count or min(max(3, point_count // 2), _MAX_DEFAULT_TRIALS)
        total = point_count if self.method is Method.GRID else min(requested, point_count)
        while len(tried_points := self._list_tried_points()) < total:
            trial = self._ask_untried_point(tried_points)
            values = self._get_values(trial.params)
            log.info(f"Trial {len(tried_points) + 1} of {total}: {values}")
            result = run_trial(values, trial)
            trial.set_user_attr("result", asdict(result))
            # To Optuna every trial is complete, so that it learns from pruned and failed ones too.
            self._study.tell(trial, result.accuracy or 0.0)
            self.write_table()
        self.write_table()

    def list_results(self) -> list[tuple[dict[str, Any], TrialResult]]:
        """Return each trial's recipe values and result, in trial order or else in grid order."""
        trials = self._study.get_trials(states=[TrialState.COMPLETE])
        if self.method is Method.GRID:
            trials.sort(key=lambda trial: [trial.params[key] for key in self.space])
        results = []
        for trial in trials:
            stored = trial.user_attrs["result"]
            result = TrialResult(**stored | {"state": TrialStatus(stored["state"])})
            results.append((self._get_values(trial.params), result))
        return results

    def find_best_values(self) -> dict[str, Any]:
        """Return the values of the most accurate complete trial. The lower loss breaks a tie."""
        results = self.list_results()
        complete = [pair for pair in results if pair[1].state is TrialStatus.COMPLETE]
        if not complete:
            problem = results[-1][1].problem if results else f"{JOURNAL_FILE} is empty."
            raise TumorscopeError(f"No trial could be trained. The last said: {problem}")
        values, best = max(complete, key=lambda pair: (pair[1].accuracy or 0, -(pair[1].loss or 0)))
        log.info(f"Best: {values}, with {best.accuracy:.1%} on validation data.")
        return values

    def write_table(self) -> None:
        """Write `trials.csv`."""
        columns = ("state", "accuracy", "loss", "seconds")
        rows = [
            values | {column: getattr(result, column) for column in columns}
            for values, result in self.list_results()
        ]
        write_csv(self.directory / "trials.csv", rows)

    def _get_values(self, point: Point) -> dict[str, Any]:
        return {key: values[point[key]] for key, values in self.space.items()}

    def _list_tried_points(self) -> list[Point]:
        trials = self._study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        return [trial.params for trial in trials]

    def _ask_untried_point(self, tried_points: list[Point]) -> optuna.Trial:
        # Seeding each trial by its position makes a resumed search continue as an unbroken one.
        self._study.sampler = (
            _GridSampler(self._indices)
            if self.method is Method.GRID
            else optuna.samplers.TPESampler(
                seed=self.seed + len(tried_points), n_startup_trials=_RANDOM_TRIAL_COUNT
            )
        )
        repeats = []
        while (trial := self._study.ask(self._distributions)).params in tried_points:
            repeats.append(trial)
            if len(repeats) >= _MAX_DRAWS:
                grid = itertools.product(*self._indices.values())
                points = (dict(zip(self.space, indices, strict=True)) for indices in grid)
                self._study.enqueue_trial(next(p for p in points if p not in tried_points))
        for repeat in repeats:
            self._study.tell(repeat, state=TrialState.FAIL)
        return trial


class _GridSampler(optuna.samplers.GridSampler):
    def after_trial(self, *arguments: Any, **options: Any) -> None:
        """The base class calls `Study.stop`, which is an error outside `Study.optimize`."""


def _open_journal(path: Path) -> JournalStorage:
    """Open the journal, without the lock file or partial line that a killed process leaves."""
    path.with_name(f"{path.name}.lock").unlink(missing_ok=True)
    if path.exists() and not (content := path.read_bytes()).endswith(b"\n"):
        write_bytes(path, content[: content.rfind(b"\n") + 1])
    # The default lock is a symbolic link, which needs privileges on Windows.
    return JournalStorage(JournalFileBackend(str(path), JournalFileOpenLock(str(path))))
