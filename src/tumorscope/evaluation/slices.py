"""Scoring a model file on labeled slices, through the code that `predict` uses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from tumorscope.core.label_map import LabelMap
from tumorscope.core.series import Series
from tumorscope.core.study import Study
from tumorscope.datasets.dataset import Dataset
from tumorscope.datasets.grouping import Grouping
from tumorscope.datasets.rows import read_row
from tumorscope.evaluation.masks import score_slice_mask
from tumorscope.inference.finding import Finding
from tumorscope.inference.model import predict_with_warnings
from tumorscope.inference.model_file import ModelFile
from tumorscope.runs.predictions import Prediction
from tumorscope.utils.concurrency import map_items_threaded
from tumorscope.utils.progress import track_progress


def map_slices[Result](
    dataset: Dataset,
    indices: np.ndarray,
    function: Callable[[int, Series, LabelMap | None], Result],
    mask_labels: Sequence[int] = (),
) -> Iterator[Result]:
    """Yield `function(index, series, label_map)` for each slice, read from its file at full size.

    Args:
        dataset: The data set.
        indices: The slices of `dataset`. Consecutive slices of one file share one read.
        function: Gets the index, a series of that slice alone, and its label map if it has one.
        mask_labels: The mask values that count as lesion. By default all non-zero values do.
    """

    def map_file(file_indices: list[int]) -> list[Result]:
        row = dataset.slices[file_indices[0]].row
        # Decoding has already checked the mask against the row's label.
        series, label_map = read_row(row, mask_labels, negative_labels=[row.label])
        results = []
        for index in file_indices:
            position = dataset.slices[index].index or 0
            span = slice(position, position + 1)
            slice_labels = label_map and replace(label_map, values=label_map.values[span])
            results.append(
                function(index, replace(series, slices=series.slices[span]), slice_labels)
            )
        return results

    by_row = groupby(indices.tolist(), lambda index: id(dataset.slices[index].row))
    for results in map_items_threaded(map_file, (list(group) for _, group in by_row), chunk=2):
        yield from results


def score_slices(
    model: ModelFile,
    dataset: Dataset,
    grouping: Grouping,
    indices: np.ndarray,
    *,
    fold: int | None = None,
    mask_labels: Sequence[int] = (),
) -> list[Prediction]:
    """Predict each of the slices `indices` of `dataset`, and compare its outline with its mask.

    Args:
        model: The model to score.
        dataset: The data set.
        grouping: Gives each prediction its duplicate ID and group.
        indices: The slices to score.
        fold: The test fold that they belong to, if any.
        mask_labels: The mask values that count as lesion. By default all non-zero values do.
    """

    def score_slice(index: int, series: Series, reference: LabelMap | None) -> Prediction:
        entry = dataset.slices[index]
        result = predict_with_warnings(model, entry.row.path, Study.from_series(series))
        dice = None
        if model.metadata.map == "lesion" and reference is not None and not entry.row.has_weak_mask:
            dice = score_slice_mask(result.compartments, reference, series.sequence)
        return Prediction(
            path=entry.row.path,
            slice=entry.index,
            label=entry.label,
            predicted=result.finding.label,
            status=result.finding.status,
            fold=fold,
            probabilities=list_probabilities(result.finding, model.metadata.classes),
            duplicate_id=int(grouping.duplicate_ids[index]),
            group=int(grouping.groups[index]),
            dice=dice,
        )

    predictions = []
    with track_progress("Scoring", len(indices)) as advance:
        for prediction in map_slices(dataset, indices, score_slice, mask_labels):
            predictions.append(prediction)
            advance()
    return predictions


def list_probabilities(finding: Finding, classes: Sequence[str]) -> list[float]:
    """Return the probabilities of `finding`, or equal placeholders if it was rejected."""
    if finding.probabilities is None:
        return [1 / len(classes)] * len(classes)
    return [finding.probabilities[name] for name in classes]
