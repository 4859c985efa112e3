"""A scan in a worklist, and the storage of its prediction outside memory."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tumorscope.inference.finding import Finding, PredictionResult
from tumorscope.inference.model import Model
from tumorscope.io.sources import StudySource


@dataclass(frozen=True)
class Prediction:
    """The part of a prediction that stays in memory.

    Attributes:
        finding: The model's finding.
        load_result: Returns the finding with its pixels, or is `None` if there are none.
        patient: The patient's identifier, where the input gives one.
        date: The study date in ISO 8601, where the input gives one.
    """

    finding: Finding
    load_result: Callable[[], PredictionResult] | None = None
    patient: str | None = None
    date: str | None = None

    def with_identity(self, result: PredictionResult) -> "Prediction":
        """Return a copy with the patient and the date of the study of `result`, if it has one."""
        if result.study is None:
            return self
        return replace(self, patient=result.study.patient, date=result.study.date)


@dataclass(eq=False)
class Scan:
    """One image or study. Several worklists may share it, each with its own corrections.

    Attributes:
        name: The name by which the user knows it.
        source: What to predict on, or `None` if `prediction` is given.
        prediction: `None` until it has been predicted.
        revision: The time on the service's counter at which `prediction` was set.
        is_removed: Whether it has left its only worklist, so that it need not be predicted.
    """

    name: str
    source: StudySource | None = None
    prediction: Prediction | None = None
    revision: int = 0
    is_removed: bool = False


def predict_to_file(model: Model, source: StudySource, path: Path) -> Prediction:
    """Predict on `source`, and write the pixels to `path`, in a directory private to this user."""
    from compression import zstd

    result = model.read(source)
    if result.scan is None:
        return Prediction(result.finding)
    with zstd.open(path, "wb", level=1) as stream:
        pickle.dump(replace(result, load_scan=None), stream, pickle.HIGHEST_PROTOCOL)
    return Prediction(result.finding, partial(_read_result, path)).with_identity(result)


def _read_result(path: Path) -> PredictionResult:
    from compression import zstd

    # Only `predict_to_file` in this process writes this file. No upload is ever unpickled.
    with zstd.open(path) as stream:
        return pickle.load(stream)
