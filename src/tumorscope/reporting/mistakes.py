"""The most confident mistakes, as images for a report."""

from collections.abc import Sequence

import numpy as np

from tumorscope.core.label_map import LabelMap
from tumorscope.core.series import Series
from tumorscope.datasets.dataset import Dataset
from tumorscope.evaluation.slices import map_slices
from tumorscope.metrics.outcomes import Outcomes
from tumorscope.reporting.pages import Tile
from tumorscope.runs.predictions import Prediction
from tumorscope.transforms.overlays import encode_preview

_MAX_TILE_COUNT = 18


def select_worst_mistakes(outcomes: Outcomes) -> list[int]:
    """Return the rows of the most confident mistakes, one per group, the worst first."""
    rows = np.flatnonzero(outcomes.is_answered & ~outcomes.is_correct)
    rows = rows[np.argsort(-outcomes.confidence[rows], kind="stable")]
    first_of_group = np.sort(np.unique(outcomes.groups[rows], return_index=True)[1])
    return rows[first_of_group[:_MAX_TILE_COUNT]].tolist()


def build_mistake_tile(image: bytes, prediction: Prediction, confidence: float) -> Tile:
    """Caption the JPEG `image` with `prediction` and the `confidence` in its answer."""
    caption = (
        f"{prediction.label}, called {prediction.predicted} ({confidence:.0%}, {prediction.status})"
    )
    return Tile(image, caption, prediction.path)


def draw_slice_mistakes(
    dataset: Dataset,
    indices: np.ndarray,
    predictions: Sequence[Prediction],
    outcomes: Outcomes,
    mask_labels: Sequence[int],
) -> list[Tile]:
    """Draw the worst mistakes with their reference outlines.

    Args:
        dataset: The data set.
        indices: The slice of `dataset` behind each prediction.
        predictions: The scored slices.
        outcomes: The same as arrays.
        mask_labels: The mask values that count as lesion. If empty, all non-zero values do.
    """

    def draw_slice(_: int, series: Series, label_map: LabelMap | None) -> bytes:
        mask = None if label_map is None else label_map.values[0]
        return encode_preview(series.slices[0], mask, series.aspect)

    rows = select_worst_mistakes(outcomes)
    images = map_slices(dataset, indices[rows], draw_slice, mask_labels)
    return [
        build_mistake_tile(image, predictions[row], outcomes.confidence[row])
        for image, row in zip(images, rows, strict=True)
    ]
