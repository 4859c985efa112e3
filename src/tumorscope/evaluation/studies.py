"""Scoring a model file on whole studies, through the code that `predict` uses."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from pydantic import TypeAdapter

from tumorscope.core.label_map import LabelMap
from tumorscope.datasets.rows import ManifestRow
from tumorscope.datasets.studies import group_rows_into_studies, read_study
from tumorscope.evaluation.masks import MaskScore, score_study_mask
from tumorscope.evaluation.slices import list_probabilities
from tumorscope.inference.finding import PredictionResult
from tumorscope.inference.model import predict_with_warnings
from tumorscope.inference.model_file import ModelFile
from tumorscope.utils.progress import track_progress


@dataclass(frozen=True)
class StudyScore:
    """A model's answer for one study. It holds no patient ID.

    Attributes:
        path: The manifest's path of the primary series.
        predicted: The class name, or `None` if the study was rejected.
        status: The finding's status.
        detection: The finding's detection.
        probabilities: In the order of the model's classes.
        tumor_probability: `None` if rejected, or if the model has no tumor-free class.
        sequences: The sequences that were used.
        mask: `None` if the model outlines no lesions, or rejected a study that has no mask.
    """

    path: str
    predicted: str | None
    status: str
    detection: str | None
    probabilities: list[float]
    tumor_probability: float | None
    sequences: list[str]
    mask: MaskScore | None

    def to_dict(self) -> dict[str, Any]:
        """Return the score as JSON content."""
        return asdict(self)

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "StudyScore":
        """Return the score that `to_dict` turned into `content`."""
        return TypeAdapter(cls).validate_python(content)


def score_studies(
    model_file: ModelFile, rows: Iterable[ManifestRow], mask_labels: Sequence[int] = ()
) -> list[StudyScore]:
    """Read, predict and score each study of `rows`, one at a time.

    Args:
        model_file: The model to score.
        rows: Manifest rows of volumes, whose masks have been checked against their labels.
            The sequences of one patient and date form one study.
        mask_labels: The mask values that count as lesion. By default all non-zero values do.

    Raises:
        InputError: If a series or a mask cannot be read.
    """

    def score_rows(study_rows: Sequence[ManifestRow]) -> StudyScore:
        study, reference = read_study(study_rows, mask_labels, [study_rows[0].label])
        result = predict_with_warnings(model_file, study_rows[0].path, study)
        return score_result(model_file, result, reference)

    studies = group_rows_into_studies(rows)
    scores = []
    with track_progress("Scoring studies", len(studies)) as advance:
        for study_rows in studies:
            scores.append(score_rows(study_rows))
            advance()
    return scores


def score_result(
    model_file: ModelFile, result: PredictionResult, reference: LabelMap | None
) -> StudyScore:
    """Score the `result` of a study against its `reference`, if it has one."""
    assert result.study is not None
    finding = result.finding
    mask = None
    if model_file.metadata.map == "lesion":
        mask = score_study_mask(result.compartments, reference, result.study.series.keys())
    return StudyScore(
        path=finding.path,
        predicted=finding.label,
        status=finding.status,
        detection=finding.detection,
        probabilities=list_probabilities(finding, model_file.metadata.classes),
        tumor_probability=finding.tumor_probability,
        sequences=list(finding.sequences),
        mask=mask,
    )
