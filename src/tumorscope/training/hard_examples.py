"""Finding the slices whose view would predict the wrong answer, to train on them more often.

Nearly every contrast slice through the sella in the public data has a pituitary tumor, so a
network learns to call a normal gland one. The few that have none must count for more.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from tumorscope.similarity.neighbors import find_nearest_approximate, normalize_rows
from tumorscope.training.data import TrainingData

_VIEW_SIDE, _MASK_SIDE = 24, 12
_NEIGHBOR_COUNT, _SEARCH_COUNT = 15, 40
_DONOR_COUNT, _MAX_CANDIDATES = 16, 4000


@dataclass(frozen=True)
class Lookalikes:
    """What the most similar slices of other patients say about each slice."""

    agreeing: np.ndarray
    """The share of them with its label."""
    expected: np.ndarray
    """From 0 to 1: how many of them have a lesion at one location where it has none."""


def load_thumbnails(
    training_data: TrainingData, indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return views too coarse to show much of a lesion, and the cells that each lesion touches."""
    views = []
    lesions = []
    for sample in map(training_data.load_sample, indices):
        view = np.sqrt(cv2.resize(sample.image, (_VIEW_SIDE,) * 2, interpolation=cv2.INTER_AREA))
        cells = cv2.resize(sample.mask_or_blank, (_MASK_SIDE,) * 2, interpolation=cv2.INTER_AREA)
        views.append(view - view.mean())
        lesions.append(cells > 0)
    return np.array(views), np.array(lesions)


def find_lookalikes(
    views: np.ndarray, lesions: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> Lookalikes:
    """Compare the `labels` and `lesions` of slices with similar `views` in other `groups`."""
    count = len(views)
    vectors, lesions = _append_mirror_images(views, lesions)
    agreeing, expected = np.ones(count), np.zeros(count)
    for index, found in enumerate(
        find_nearest_approximate(vectors[:count], vectors, _SEARCH_COUNT)[0]
    ):
        others = found[groups[found % count] != groups[index]][:_NEIGHBOR_COUNT]
        if len(others) == _NEIGHBOR_COUNT:
            agreeing[index] = np.mean(labels[others % count] == labels[index])
            elsewhere = lesions[others] & (labels[others % count] != labels[index])[:, None, None]
            expected[index] = (elsewhere.mean(0) * ~lesions[index]).max()
    # A few share a location by chance.
    return Lookalikes(agreeing, np.clip((expected - 0.15) / 0.85, 0, 1))


def find_donor_slices(views: np.ndarray, lesions: np.ndarray) -> np.ndarray:
    """Return for each slice the most similar ones that have no lesion where it has its own.

    A number past the last slice means a slice's mirror image.
    """
    count = len(views)
    vectors, lesions = _append_mirror_images(views, lesions)
    cells = lesions.reshape(2 * count, -1).astype(np.float32)
    candidates = np.arange(0, 2 * count, -(-count // _MAX_CANDIDATES))
    found = []
    for rows in np.array_split(np.arange(count), range(512, count, 512)):
        penalty = cells[rows] @ cells[candidates].T - vectors[rows] @ vectors[candidates].T
        found.append(candidates[np.argsort(penalty, 1)[:, :_DONOR_COUNT]])
    return np.concatenate(found)


def _append_mirror_images(views: np.ndarray, lesions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the views as unit vectors, and the lesions, each followed by its mirror images."""
    views, lesions = (np.concatenate([array, array[:, :, ::-1]]) for array in (views, lesions))
    return normalize_rows(views.reshape(len(views), -1)), lesions
