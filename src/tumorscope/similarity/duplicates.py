"""Finding which slices are copies of one image, and which only show the same head."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from tumorscope.similarity.fingerprints import (
    Fingerprints,
    align_thumbnails,
    compute_signatures,
    find_best_poses,
)
from tumorscope.similarity.neighbors import find_nearest_approximate, normalize_rows
from tumorscope.utils.concurrency import map_items_threaded

DUPLICATE_THRESHOLD = 0.92
SAME_HEAD_THRESHOLD = 0.78
# Ring scores above the first need no alignment, and alignment does not help below the second.
_CERTAIN_RING_SCORE, _MIN_RING_SCORE = 0.94, 0.25
_NEIGHBOR_COUNT = 4
# Up to this many images, their mean and their neighbors' similarities are too noisy to use.
_MAX_SMALL_SET_SIZE = 50
_CHUNK_SIZE = 4096


@dataclass(frozen=True)
class DuplicateClusters:
    duplicate_ids: np.ndarray
    """For each slice, a number that its copies share."""
    same_head: np.ndarray
    """Index pairs of slices that are not copies, but too similar for two sides of a split."""


def label_components(count: int, pairs: np.ndarray) -> np.ndarray:
    """Number the connected components of `count` items in order of first appearance.

    Args:
        count: The number of items.
        pairs: Rows of two indices that are connected.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first, second = pairs.reshape(-1, 2).T
    graph = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(int)


def pair_equal_keys(keys: Iterable[Hashable]) -> np.ndarray:
    """Return index pairs that connect the equal entries of `keys`. `None` equals nothing."""
    first_indices: dict[Hashable, int] = {}
    pairs = [
        (first_indices.setdefault(key, index), index)
        for index, key in enumerate(keys)
        if key is not None
    ]
    return np.array(pairs, int).reshape(-1, 2)


def find_duplicates(
    fingerprints: Fingerprints, *, apart: np.ndarray | None = None
) -> DuplicateClusters:
    """Cluster slices by comparing each with its nearest neighbors, in rounds.

    The many copies of one image would fill its neighbor list, so each round searches among one
    representative per cluster found so far.

    Args:
        fingerprints: The fingerprint of each slice.
        apart: For each slice, a positive number for its volume, or 0. The slices of one volume
            are not compared.
    """
    count = len(fingerprints)
    signatures = np.concatenate(
        [
            compute_signatures(fingerprints.spectra[start : start + _CHUNK_SIZE])
            for start in range(0, max(count, 1), _CHUNK_SIZE)
        ]
    )
    if count > _MAX_SMALL_SET_SIZE:
        signatures = signatures - signatures.mean(0)
    copies = [pair_equal_keys(hash(thumbnail.tobytes()) for thumbnail in fingerprints.thumbnails)]
    same_head = [np.zeros((0, 2), int)]
    aligned_pairs: set[tuple[int, ...]] = set()
    duplicate_ids = label_components(count, copies[0])
    is_changed = np.ones(count, bool)
    while duplicate_ids.any() and is_changed.any():
        representatives = np.unique(duplicate_ids, return_index=True)[1]
        pairs, is_promising = _find_candidate_pairs(
            signatures, duplicate_ids, representatives, is_changed
        )
        is_compared = pairs[:, 0] != pairs[:, 1]
        if apart is not None:
            is_compared &= (apart[pairs[:, 0]] == 0) | (apart[pairs[:, 0]] != apart[pairs[:, 1]])
        pairs, is_promising = pairs[is_compared], is_promising[is_compared]
        scores = compute_ring_scores(fingerprints, pairs)
        copies.append(pairs[scores >= _CERTAIN_RING_SCORE])
        same_head.append(pairs[(scores >= SAME_HEAD_THRESHOLD) & (scores < _CERTAIN_RING_SCORE)])

        # Of the pairs that would join two clusters, only the best is aligned.
        clusters = label_components(count, np.concatenate(copies))
        best_pairs = {}
        for index in np.argsort(scores):
            cluster_pair = tuple(sorted(clusters[pairs[index]].tolist()))
            min_score = _MIN_RING_SCORE if is_promising[index] else SAME_HEAD_THRESHOLD
            if cluster_pair[0] != cluster_pair[1] and scores[index] >= min_score:
                best_pairs[cluster_pair] = tuple(pairs[index].tolist())
        new_pairs = sorted(set(best_pairs.values()) - aligned_pairs)
        aligned_pairs.update(new_pairs)
        pairs = np.array(new_pairs, int).reshape(-1, 2)
        scores = _compute_aligned_scores(fingerprints, new_pairs)
        copies.append(pairs[scores >= DUPLICATE_THRESHOLD])
        same_head.append(pairs[(scores >= SAME_HEAD_THRESHOLD) & (scores < DUPLICATE_THRESHOLD)])
        duplicate_ids = label_components(count, np.concatenate(copies))
        is_changed = (np.bincount(duplicate_ids[representatives]) > 1)[duplicate_ids]
    similar = np.unique(np.concatenate(same_head), axis=0)
    is_distinct = duplicate_ids[similar[:, 0]] != duplicate_ids[similar[:, 1]]
    return DuplicateClusters(duplicate_ids, similar[is_distinct])


def compute_ring_scores(fingerprints: Fingerprints, pairs: np.ndarray) -> np.ndarray:
    """Return the correlation of the ring spectra of each of `pairs`, in their best pose."""
    chunks = np.array_split(pairs, len(pairs) // 512 + 1)
    return np.concatenate([find_best_poses(*fingerprints.spectra[chunk.T])[0] for chunk in chunks])


def _find_candidate_pairs(
    signatures: np.ndarray,
    duplicate_ids: np.ndarray,
    representatives: np.ndarray,
    is_changed: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Pair each changed cluster with its nearest clusters, by their representatives.

    The second array marks the pairs that are worth aligning even at a low ring score.
    """
    queries = np.flatnonzero(is_changed[representatives])
    centroids = np.zeros((len(representatives), signatures.shape[1]), np.float32)
    np.add.at(centroids, duplicate_ids, signatures)
    centroids = normalize_rows(centroids)
    neighbors, similarities = find_nearest_approximate(
        centroids[queries], centroids, _NEIGHBOR_COUNT + 1
    )
    pairs = np.stack([np.repeat(queries, neighbors.shape[1]), neighbors.ravel()], 1)
    # A cropped or tilted copy can have a low ring score, yet be far nearer than other neighbors.
    is_promising = np.zeros(neighbors.shape, bool)
    is_small_set = len(representatives) <= _MAX_SMALL_SET_SIZE
    is_promising[:, 1] = is_small_set | (similarities[:, 1] - similarities[:, -1] > 0.12)
    # A missed link between two images with many copies leaks the most.
    has_many_copies = np.bincount(duplicate_ids)[pairs].min(1) > 3
    return np.sort(representatives[pairs], axis=1), is_promising.ravel() | has_many_copies


def _compute_aligned_scores(fingerprints: Fingerprints, pairs: list[tuple[int, ...]]) -> np.ndarray:
    def align_pair(pair: tuple[int, ...]) -> float:
        return align_thumbnails(fingerprints, *pair)[0]

    return np.array(list(map_items_threaded(align_pair, pairs, chunk=32)))
