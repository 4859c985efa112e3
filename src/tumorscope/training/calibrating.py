"""Calibrating an exported model on its validation slices and volumes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tumorscope.core.class_labels import ANY_TUMOR
from tumorscope.core.sequences import MrSequence
from tumorscope.datasets.dataset import Dataset, SliceEntry
from tumorscope.datasets.rows import apply_row_sequence
from tumorscope.evaluation.slices import map_slices
from tumorscope.inference.metadata import ModelMetadata
from tumorscope.inference.model_file import ModelFile
from tumorscope.inference.volume_predictor import predict_volume
from tumorscope.metrics.calibration import (
    Calibration,
    ThresholdTargets,
    fit_calibration,
    fit_volume_calibration,
)
from tumorscope.recipes.schema import Recipe
from tumorscope.utils.progress import track_progress

_CONTRAST_UNKNOWN_OR_GIVEN = (MrSequence.T1C, MrSequence.UNKNOWN)


@dataclass(frozen=True)
class ValidationScores:
    """A model's outputs on validation data. The field names are stored in a fold's result."""

    scores: list[list[float]]
    truth: list[int]
    sources: list[int]
    volume_logits: list[float]
    volume_truth: list[bool]


def list_volumes(dataset: Dataset, indices: np.ndarray) -> list[SliceEntry]:
    """Return one slice of each volume among `indices`."""
    entries = (dataset.slices[index] for index in indices)
    return list({id(item.row): item for item in entries if item.index is not None}.values())


def score_validation_slices(
    model: ModelFile, dataset: Dataset, indices: np.ndarray, recipe: Recipe
) -> ValidationScores:
    """Run `model` on the slices of `dataset` at `indices`, leaving out marginal ones."""
    is_evident = [not dataset.slices[index].is_marginal for index in indices]
    indices = np.sort(indices[is_evident] if any(is_evident) else indices)
    outputs = map_slices(
        dataset, indices, lambda _, scan, __: model.run_slice(scan.slices[0], scan.aspect)
    )
    labels = dataset.labels[indices]
    if recipe.training.type_doubt:  # Their types were taught as doubtful on purpose.
        sequences = [dataset.slices[index].file_metadata["sequence"] for index in indices]
        is_doubtful = ~np.isin(sequences, _CONTRAST_UNKNOWN_OR_GIVEN)
        labels[is_doubtful & (labels != model.metadata.negative_class_index)] = ANY_TUMOR
    scores = [np.nan_to_num(output.scores).tolist() for output in outputs]
    return ValidationScores(
        scores, labels.tolist(), dataset.source_indices[indices].tolist(), [], []
    )


def score_validation_volumes(
    model: ModelFile, dataset: Dataset, indices: np.ndarray, slice_scores: ValidationScores
) -> ValidationScores:
    """Return `slice_scores` with the logits that `model` gives the volumes among `indices`."""
    volumes = list_volumes(dataset, indices)
    logits = []
    truth = []
    with track_progress("Calibrating on volumes", len(volumes)) as advance:
        for item in volumes:
            evidence, _ = predict_volume(
                model, apply_row_sequence(item.row, item.row.source.read())
            )
            if evidence is not None:
                logits.append(evidence.tumor_logit)
                truth.append(item.row_label != model.metadata.negative_class)
            advance()
    return replace(slice_scores, volume_logits=logits, volume_truth=truth)


def calibrate_slices(
    metadata: ModelMetadata, parts: Sequence[ValidationScores], recipe: Recipe
) -> Calibration:
    """Return the calibration of `metadata`, refitted for slices on the pooled `parts`."""
    calibration = fit_calibration(
        np.concatenate([part.scores for part in parts]),
        np.concatenate([part.truth for part in parts]),
        metadata.negative_class_index,
        two_level=metadata.calibration.two_level,
        source_indices=np.concatenate([part.sources for part in parts]),
        targets=ThresholdTargets(**recipe.thresholds.model_dump()),
    )
    return replace(calibration, volumes=metadata.calibration.volumes)


def calibrate_volumes(
    calibration: Calibration, parts: Sequence[ValidationScores], recipe: Recipe
) -> Calibration:
    """Return `calibration`, refitted for volumes on the pooled `parts` if they have any."""
    logits = np.array([logit for part in parts for logit in part.volume_logits])
    is_tumor = np.array([truth for part in parts for truth in part.volume_truth], bool)
    if not len(logits):
        return calibration
    targets = ThresholdTargets(**recipe.thresholds.model_dump())
    volumes = fit_volume_calibration(logits, is_tumor, calibration.volumes, targets)
    return replace(calibration, volumes=volumes)
