"""Hashes that recognize the copies of an image, and from which it cannot be restored.

Each is 1,024 signs of fixed random projections: half of the pose-invariant signature, to find
candidates, and half of the ring spectrum, to confirm them in the best pose.
"""

import hashlib
from functools import cache

import numpy as np

from tumorscope.similarity.fingerprints import (
    HARMONICS,
    RINGS,
    apply_poses,
    compute_signatures,
    find_best_poses,
)
from tumorscope.similarity.neighbors import find_nearest

HASH_BYTES = 128
# Slices of different patients reach about 0.75, but those of healthy heads in one pose 0.82.
HASH_MATCH_THRESHOLD = 0.82
_CERTAIN_MATCH_THRESHOLD = 0.9
_MIN_MATCHING_SLICE_SHARE = 0.25
_PROJECTION_COUNT = 512
_SPECTRUM_SIZE = 2 * RINGS * HARMONICS
_CANDIDATE_COUNT = 4
_CHUNK_SIZE = 2048


def hash_images(spectra: np.ndarray) -> np.ndarray:
    """Return one row of `HASH_BYTES` bytes for each of `spectra`."""
    projections = [_project_vectors(compute_signatures(spectra)), _project_spectra(spectra)]
    return np.packbits(np.hstack(projections) > 0, axis=1)


def match_hashes(spectra: np.ndarray, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index in `hashes` closest to each of `spectra`, and an estimated correlation."""
    closest, correlations = np.zeros(len(spectra), int), np.zeros(len(spectra))
    if not len(hashes):
        return closest, correlations
    signature_bits, spectrum_bits = np.hsplit(hashes, 2)
    signature_signs = _unpack_signs(signature_bits)
    for start in range(0, len(spectra), _CHUNK_SIZE):
        chunk = slice(start, start + _CHUNK_SIZE)
        queries = _project_vectors(compute_signatures(spectra[chunk]))
        candidates = find_nearest(queries, signature_signs, _CANDIDATE_COUNT)[0]
        distinct, positions = np.unique(candidates, return_inverse=True)
        signs = _unpack_signs(spectrum_bits[distinct])
        # The signs give the direction of a spectrum well enough to pick a pose, and no more.
        directions = (signs @ _generate_projections(_SPECTRUM_SIZE)).view(np.complex64)
        directions = directions.reshape(-1, RINGS, HARMONICS)
        for position in positions.T:
            _, angles, mirrored = find_best_poses(directions[position], spectra[chunk])
            projected = _project_spectra(apply_poses(spectra[chunk], angles, mirrored))
            scores = (projected * signs[position]).sum(1) / (np.abs(projected).sum(1) + 1e-9)
            is_closer = scores > correlations[chunk]
            closest[chunk] = np.where(is_closer, distinct[position], closest[chunk])
            correlations[chunk] = np.maximum(scores, correlations[chunk])
    return closest, correlations


def is_volume_match(correlations: np.ndarray) -> bool:
    """Return whether `match_hashes` has recognized a volume, given its slices' `correlations`.

    Among a hundred slices, one may pass `HASH_MATCH_THRESHOLD` by chance. So a volume needs one
    certain match, or many matches.
    """
    if not len(correlations):
        return False
    matching_share = np.mean(correlations >= HASH_MATCH_THRESHOLD)
    is_certain = correlations.max() >= _CERTAIN_MATCH_THRESHOLD
    return bool(is_certain or matching_share >= _MIN_MATCHING_SLICE_SHARE)


def _project_spectra(spectra: np.ndarray) -> np.ndarray:
    vectors = np.ascontiguousarray(spectra).view(np.float32).reshape(-1, _SPECTRUM_SIZE)
    return _project_vectors(vectors)


def _project_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors @ _generate_projections(vectors.shape[1]).T


@cache
def _generate_projections(dimension_count: int) -> np.ndarray:
    """Draw signs from SHAKE rather than NumPy, whose streams may change between releases."""
    generator = hashlib.shake_128(f"tumorscope {dimension_count}".encode())
    stream = np.frombuffer(generator.digest(_PROJECTION_COUNT * dimension_count // 8), np.uint8)
    return _unpack_signs(stream).reshape(_PROJECTION_COUNT, dimension_count)


def _unpack_signs(packed_bits: np.ndarray) -> np.ndarray:
    return (np.unpackbits(packed_bits, axis=-1).view(np.int8) * 2 - 1).astype(np.float32)
