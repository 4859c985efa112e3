"""The metrics of a cohort of scored studies."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from tumorscope.evaluation.classes import ClassMapping
from tumorscope.evaluation.masks import COMPARTMENTS, MaskScore, OutlineScore
from tumorscope.evaluation.studies import StudyScore
from tumorscope.metrics.classification import compute_equal_weights
from tumorscope.metrics.intervals import estimate_mean
from tumorscope.metrics.outcomes import Outcomes
from tumorscope.metrics.patients import score_patients
from tumorscope.metrics.segmentation import compute_volume_agreement
from tumorscope.runs.predictions import Prediction


@dataclass(frozen=True)
class CohortStudy:
    """A scored study with what the manifest says about it.

    Attributes:
        score: The model's answer.
        prediction: That answer as a row with its label and group.
        mask: `score.mask`, against an empty reference if the study is tumor-free.
        patient: The patient as `studies.csv` names them.
        extra_columns: The manifest's further cells, by heading.
    """

    score: StudyScore
    prediction: Prediction
    mask: MaskScore | None
    patient: str = field(repr=False)
    extra_columns: Mapping[str, str] = field(repr=False)


def build_cohort_study(
    score: StudyScore,
    classes: ClassMapping,
    *,
    label: str,
    duplicate_id: int,
    group: int,
    patient: str | None = None,
    fold: int | None = None,
    extra_columns: Mapping[str, str],
) -> CohortStudy:
    """Join `score` with its study's label and group.

    Args:
        score: The model's answer.
        classes: The classes that are scored.
        label: The study's label.
        duplicate_id: Equal for copies of one study.
        group: Equal for the studies of one patient.
        patient: The ID to write to `studies.csv`. By default it is made from `group`.
        fold: The test fold, in a training run.
        extra_columns: The manifest's further cells, by heading.
    """
    is_tumor_free = classes.from_data[label] == classes.negative_class
    mask = score.mask.as_tumor_free() if score.mask and is_tumor_free else score.mask
    prediction = Prediction(
        path=score.path,
        slice=None,
        label=label,
        predicted=score.predicted,
        status=score.status,
        fold=fold,
        probabilities=score.probabilities,
        duplicate_id=duplicate_id,
        group=group,
        dice=mask.main.dice if mask else None,
    )
    prediction = classes.translate_prediction(prediction)
    return CohortStudy(score, prediction, mask, patient or f"group-{group}", extra_columns)


def summarize_cohort(studies: Sequence[CohortStudy] | None, outcomes: Outcomes) -> dict[str, Any]:
    """Return the `dice_3d`, `patients` and `cohort` entries of the metrics.

    Args:
        studies: The scored studies. With `None`, every entry is `None`.
        outcomes: Their predictions as arrays.
    """
    if studies is None:
        return dict.fromkeys(("dice_3d", "patients", "cohort"))
    masks = [study.mask for study in studies if study.mask]
    groups = outcomes.groups[np.array([study.mask is not None for study in studies], bool)]
    outlines = _summarize_outlines([mask.main for mask in masks], groups)
    by_compartment = {}
    for name in COMPARTMENTS:
        scores = [mask.by_compartment.get(name, OutlineScore()) for mask in masks]
        # Rejected studies alone do not show that the model outlines this compartment.
        if any(score.dice is not None and score.volume_ml is not None for score in scores):
            by_compartment[name] = _summarize_outlines(scores, groups)
    is_correct = outcomes.is_correct.astype(float)
    return {
        "dice_3d": outlines["dice"] and outlines["dice"]["value"],
        "patients": score_patients(outcomes),
        "cohort": {
            "studies": len(studies),
            "patients": len(np.unique(outcomes.groups)),
            "accuracy_per_patient": estimate_mean(
                is_correct, outcomes.groups, compute_equal_weights(outcomes.groups)
            ),
            "labels": dict(sorted(Counter(study.prediction.label for study in studies).items())),
            **outlines,
            "unlike_compartments": sum(
                mask.compartment != mask.predicted_compartment for mask in masks
            ),
            "compartments": by_compartment,
            "lesions": _summarize_lesions(masks, groups),
        },
    }


def _summarize_outlines(scores: Sequence[OutlineScore], groups: np.ndarray) -> dict[str, Any]:
    dice = np.array([score.dice for score in scores], float)
    distances = [score.hd95_mm for score in scores if score.hd95_mm is not None]
    volumes = np.array(list_volume_pairs(scores))
    return {
        "studies_with_mask": int((~np.isnan(dice)).sum()),
        "dice": estimate_mean(dice, groups),
        "hd95_mm": {
            "studies": len(distances),
            "median": float(np.median(distances)) if distances else None,
            "mean": float(np.mean(distances)) if distances else None,
        },
        "volume_agreement": asdict(compute_volume_agreement(*volumes.T)) if len(volumes) else None,
    }


def list_volume_pairs(scores: Sequence[OutlineScore]) -> list[tuple[float, float]]:
    """Return the predicted and reference milliliters of the answered tumors among `scores`."""
    return [
        (score.volume_ml, score.reference_volume_ml)
        for score in scores
        if score.volume_ml is not None and score.reference_volume_ml
    ]


def _summarize_lesions(masks: Sequence[MaskScore], groups: np.ndarray) -> dict[str, Any]:
    reference = np.array([mask.lesions.reference_lesions or 0 for mask in masks], float)
    detected = np.array([mask.lesions.detected_lesions or 0 for mask in masks], float)
    false = np.array([mask.lesions.false_lesions for mask in masks], float)
    recalls = np.divide(detected, reference, out=np.full(len(masks), np.nan), where=reference > 0)
    return {
        "reference": int(reference.sum()),
        "detected": int(detected.sum()),
        "recall": estimate_mean(recalls, groups, reference),
        "false": int(np.nansum(false)),
        "false_per_study": estimate_mean(false, groups, bounds=None),
    }
