"""Nearest neighbors by cosine similarity, in bounded memory."""

import numpy as np

_MAX_BLOCK_CELLS = 2**23
_MAX_EXACT_CANDIDATES = 20_000
_PROBE_COUNT = 32


def find_nearest(
    queries: np.ndarray, candidates: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and similarities of each query's `count` nearest candidates, best first.

    `queries` and `candidates` are matrices with one vector per row.
    """
    count = min(count, len(candidates))
    indices = np.zeros((len(queries), count), int)
    scores = np.zeros(indices.shape, np.float32)
    step = max(64, _MAX_BLOCK_CELLS // max(1, len(candidates)))
    for start in range(0, len(queries), step):
        block = queries[start : start + step] @ candidates.T
        rows = np.arange(len(block))
        # For a few neighbors, repeated argmax is several times faster than a partition.
        for rank in range(count):
            best = block.argmax(1)
            indices[start + rows, rank], scores[start + rows, rank] = best, block[rows, best]
            block[rows, best] = -np.inf
    return indices, scores


def find_nearest_approximate(
    queries: np.ndarray, candidates: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Like `find_nearest`, but in a large set each query searches only its closest clusters.

    Graph indexes built on several threads differ from run to run, and a split must not.
    """
    if len(candidates) < _MAX_EXACT_CANDIDATES or len(queries) < _MAX_EXACT_CANDIDATES // 10:
        return find_nearest(queries, candidates, count)
    centers = candidates[:: int(len(candidates) ** 0.5)].copy()
    for _ in range(3):
        assignments = find_nearest(candidates, centers, 1)[0][:, 0]
        members = [np.flatnonzero(assignments == cluster) for cluster in range(len(centers))]
        centers = normalize_rows(np.array([candidates[rows].sum(0) for rows in members]))
    probes = find_nearest(queries, centers, _PROBE_COUNT)[0]
    indices = np.zeros((*probes.shape, count), np.int32)
    scores = np.full(indices.shape, -np.inf, np.float32)
    for cluster, cluster_indices in enumerate(members):
        rows, ranks = np.nonzero(probes == cluster)
        best, similarities = find_nearest(queries[rows], candidates[cluster_indices], count)
        indices[rows, ranks, : best.shape[1]] = cluster_indices[best]
        scores[rows, ranks, : best.shape[1]] = similarities
    indices, scores = indices.reshape(len(queries), -1), scores.reshape(len(queries), -1)
    order = np.argsort(-scores, 1)[:, :count]
    return np.take_along_axis(indices, order, 1), np.take_along_axis(scores, order, 1)


def normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Return `vectors` with each row scaled to unit length."""
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-9))
