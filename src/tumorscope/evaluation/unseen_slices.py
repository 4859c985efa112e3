"""Evaluating a model on the slices of a data set that it has not learned from."""

from dataclasses import dataclass

import numpy as np

from tumorscope.datasets.catalog import collect_credits
from tumorscope.datasets.dataset import Dataset
from tumorscope.datasets.grouping import find_training_overlap, group_slices
from tumorscope.evaluation.classes import match_classes
from tumorscope.evaluation.results import Evaluation, LeftOutRow, Overlap
from tumorscope.evaluation.slices import score_slices
from tumorscope.inference.model_file import ModelFile
from tumorscope.recipes.schema import Data
from tumorscope.runs.patients import find_training_patients


@dataclass(frozen=True)
class SliceEvaluation:
    """An evaluation with its slices. `indices` gives the slice behind each prediction."""

    evaluation: Evaluation
    dataset: Dataset
    indices: np.ndarray


def evaluate_slices(model: ModelFile, dataset: Dataset, settings: Data) -> SliceEvaluation:
    """Score `model` on `dataset`, without its training images, patients and their groups.

    Args:
        model: The model to score.
        dataset: Labeled slices.
        settings: The settings that `dataset` was opened with.
    """
    classes = match_classes(model.metadata, {entry.label for entry in dataset.slices})
    grouping = group_slices(dataset)
    is_copy, is_known = find_training_overlap(dataset, grouping, model.metadata.training_hashes)
    is_known |= find_training_patients(model.path, dataset, grouping)
    indices = np.flatnonzero(~is_known)
    predictions = score_slices(model, dataset, grouping, indices, mask_labels=settings.mask_labels)
    evaluation = Evaluation(
        classes=classes,
        predictions=[classes.translate_prediction(row) for row in predictions],
        extra_columns=[dataset.slices[index].row.extra_columns for index in indices],
        left_out=[
            LeftOutRow(
                dataset.slices[index].row.path,
                dataset.slices[index].label,
                Overlap.IMAGE if is_copy[index] else Overlap.PATIENT,
            )
            for index in np.flatnonzero(is_known)
        ],
        unreadable=list(dataset.unreadable.values()),
        notes=dataset.notes,
        mask_labels=settings.mask_labels,
        credits=collect_credits(dataset, grouping),
    )
    return SliceEvaluation(evaluation, dataset, indices)
