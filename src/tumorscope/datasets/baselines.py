"""Classifiers that never look for a tumor. What they score, the data gives away."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tumorscope.core.class_labels import ANY_TUMOR
from tumorscope.datasets.dataset import Dataset
from tumorscope.similarity.neighbors import find_nearest, normalize_rows

# Beyond this many test slices, thumbnails are scored on an even sample, to keep the time linear.
_MAX_REFERENCE_SLICES = 60_000
_MAX_SEARCHED_SLICES = 3000


def score_baselines(
    dataset: Dataset,
    splits: Sequence[tuple[np.ndarray, np.ndarray]],
    negative_class_index: int | None,
) -> dict[str, dict[str, float | None]]:
    """Return the per-slice accuracy of each baseline, for the class and for tumor or not.

    Args:
        dataset: The data set.
        splits: The training and test indices of each fold. The folds are pooled.
        negative_class_index: The class that means no tumor, if there is one.
    """
    from sklearn.tree import DecisionTreeClassifier

    labels = dataset.labels
    metadata = _extract_metadata(dataset)
    is_correct = defaultdict(list)
    is_detected = defaultdict(list)
    for train, test in splits:
        # A tumor of unknown type gives no class to answer with.
        typed = train[labels[train] != ANY_TUMOR]
        typed = typed if len(typed) else train
        sample = test[:: -(-len(test) // _MAX_SEARCHED_SLICES)]
        tree = DecisionTreeClassifier(min_samples_leaf=5, random_state=0)
        tree.fit(metadata[typed], labels[typed])
        references = typed[:: -(-len(typed) // _MAX_REFERENCE_SLICES)]
        queries, candidates = (_extract_thumbnails(dataset, part) for part in (sample, references))
        neighbors = find_nearest(queries, candidates, 1)[0][:, 0]
        majority = max(
            np.unique(labels[typed]),
            key=lambda label: _match_labels(label, labels[train], negative_class_index).sum(),
        )
        for name, predicted, truth in (
            ("majority", np.full(len(test), majority), labels[test]),
            ("metadata", tree.predict(metadata[test]), labels[test]),
            ("thumbnails", labels[references][neighbors], labels[sample]),
        ):
            is_cleared = predicted == negative_class_index
            if name == "majority":
                is_cleared[:] = np.mean(labels[train] == negative_class_index) > 0.5
            is_correct[name].append(_match_labels(predicted, truth, negative_class_index))
            is_detected[name].append(is_cleared == (truth == negative_class_index))
    has_negative = negative_class_index is not None
    return {
        name: {
            "accuracy": _compute_mean(is_correct[name]),
            "tumor_or_not": _compute_mean(is_detected[name]) if has_negative else None,
        }
        for name in is_correct
    }


def _match_labels(
    predicted: np.ndarray, truth: np.ndarray, negative_class_index: int | None
) -> np.ndarray:
    return np.where(truth == ANY_TUMOR, predicted != negative_class_index, predicted == truth)


def _compute_mean(parts: list[np.ndarray]) -> float:
    return float(np.concatenate(parts).mean())


def _extract_metadata(dataset: Dataset) -> np.ndarray:
    files = [entry.file_metadata for entry in dataset.slices]
    encodings = np.unique([file["encoding"] for file in files], return_inverse=True)[1]
    return np.column_stack(
        [[(file["width"], file["height"], file["bytes"]) for file in files], encodings]
    )


def _extract_thumbnails(dataset: Dataset, indices: np.ndarray) -> np.ndarray:
    """Return the 32 x 32 thumbnails at `indices` as centered unit vectors."""
    full = dataset.records.read_column("thumbnail", indices)
    halved = sum(full[:, y::2, x::2].astype(np.uint16) for y in (0, 1) for x in (0, 1))
    vectors = np.reshape(halved, (len(full), -1)).astype(np.float32)
    return normalize_rows(vectors - vectors.mean(1, keepdims=True))
