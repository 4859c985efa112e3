"""Which slices must stay together in any split. `train`, `evaluate` and `audit` all use this."""

import math
from dataclasses import dataclass

import numpy as np

from tumorscope.datasets.dataset import Dataset
from tumorscope.datasets.known_patients import find_figshare_groups
from tumorscope.similarity.duplicates import (
    compute_ring_scores,
    find_duplicates,
    label_components,
    pair_equal_keys,
)
from tumorscope.similarity.fingerprints import Fingerprints
from tumorscope.similarity.hashes import (
    HASH_MATCH_THRESHOLD,
    hash_images,
    is_volume_match,
    match_hashes,
)

# Mere resemblance may not grow a group past this fraction of the data, which stops long chains.
_MAX_RESEMBLANCE_FRACTION = 0.02
# Below this correlation with its first copy, an image needs a hash of its own.
_MIN_VARIANT_CORRELATION = 0.93
# Fingerprints take 9 KB a slice, so this bounds the memory for any number of volumes.
_MAX_COMPARED_VOLUME_SLICES = 40_000


@dataclass(frozen=True)
class Grouping:
    """One entry per slice in each array.

    Attributes:
        duplicate_ids: Equal for copies of one image.
        groups: Equal for slices that no split may separate.
        patients: An opaque number, or -1 where the patient is unknown.
        from_figshare: Whether the slice was recognized as one of figshare's.
    """

    duplicate_ids: np.ndarray
    groups: np.ndarray
    patients: np.ndarray
    from_figshare: np.ndarray


def group_slices(dataset: Dataset) -> Grouping:
    """Join the slices of `dataset` by image, patient and file, and else by resemblance."""
    slices = dataset.slices
    count = len(slices)
    same_file = pair_equal_keys([item.row.source.path for item in slices])
    volume_ids = _label_volumes(dataset)
    compared = _sample_slices(dataset)
    fingerprints = dataset.load_fingerprints(compared)
    clusters = find_duplicates(fingerprints, apart=volume_ids[compared])
    # A slice that was not compared is an image of its own.
    duplicate_ids = np.arange(count) + count
    duplicate_ids[compared] = clusters.duplicate_ids
    duplicate_ids = np.unique(duplicate_ids, return_inverse=True)[1]
    is_lone = volume_ids[compared] == 0
    variants = _select_variants(fingerprints, clusters.duplicate_ids, np.flatnonzero(is_lone))
    figshare_by_image = np.full(count, -1)
    matches = find_figshare_groups(fingerprints.spectra[variants])
    np.maximum.at(figshare_by_image, clusters.duplicate_ids[variants], matches)
    figshare = figshare_by_image[duplicate_ids]
    same_patient = np.concatenate(
        [
            same_file,
            pair_equal_keys([item.patient for item in slices]),
            pair_equal_keys([None if number < 0 else number for number in figshare.tolist()]),
        ]
    )
    has_patient = np.array([item.patient is not None for item in slices], bool) | (figshare >= 0)
    patients = np.where(has_patient, label_components(count, same_patient), -1)
    # Without a usable PatientID, the DICOM study still shows which slices belong together.
    visits = [None if item.patient else item.file_metadata["visit"] for item in slices]
    same_visit = pair_equal_keys(visits if len(set(visits) - {None}) > 1 else [])
    same_image = pair_equal_keys(duplicate_ids.tolist())
    groups = label_components(count, np.concatenate([same_patient, same_visit, same_image]))
    same_head = compared[clusters.same_head]
    resembling = same_head[~has_patient[same_head].all(1)]
    return Grouping(duplicate_ids, _join_within_limit(groups, resembling), patients, figshare >= 0)


def hash_slices(dataset: Dataset, grouping: Grouping, indices: np.ndarray) -> np.ndarray:
    """Return the hashes by which a model recognizes the slices of `dataset` at `indices`.

    A volume is recognized by its viewed slices, so its other planes are not hashed.
    """
    viewed = indices[(dataset.axes[indices] == 0) & np.isin(indices, _sample_slices(dataset))]
    fingerprints = dataset.load_fingerprints(viewed)
    variants = _select_variants(
        fingerprints, grouping.duplicate_ids[viewed], np.arange(len(viewed))
    )
    return np.unique(hash_images(fingerprints.spectra[variants]), axis=0)


def find_training_overlap(
    dataset: Dataset, grouping: Grouping, hashes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return which slices are copies of an image in `hashes`, and which share a group with one."""
    viewed = np.flatnonzero(dataset.axes == 0)
    chunks = np.array_split(viewed, len(viewed) // _MAX_COMPARED_VOLUME_SLICES + 1)
    correlations = np.concatenate(
        [match_hashes(dataset.records.read_column("spectrum", c), hashes)[1] for c in chunks]
    )
    is_match = correlations >= HASH_MATCH_THRESHOLD
    volume_ids = _label_volumes(dataset)[viewed]
    # Among a volume's many slices, one can resemble another head's by chance.
    for volume_id in np.unique(volume_ids[is_match & (volume_ids > 0)]):
        in_volume = volume_ids == volume_id
        is_match[in_volume] &= is_volume_match(correlations[in_volume])
    matched = viewed[is_match]
    return (
        np.isin(grouping.duplicate_ids, grouping.duplicate_ids[matched]),
        np.isin(grouping.groups, grouping.groups[matched]),
    )


def _sample_slices(dataset: Dataset) -> np.ndarray:
    """Return the indices to compare: all, or past a limit every nth slice of each volume."""
    volume_ids = _label_volumes(dataset)
    stride = max(1, math.ceil(np.count_nonzero(volume_ids) / _MAX_COMPARED_VOLUME_SLICES))
    _, starts, inverse = np.unique(volume_ids, return_index=True, return_inverse=True)
    offsets = np.arange(len(volume_ids)) - starts[inverse]
    return np.flatnonzero((volume_ids == 0) | (offsets % stride == stride // 2))


def _label_volumes(dataset: Dataset) -> np.ndarray:
    """Return a positive number per volume file for its slices, and 0 for lone slices."""
    same_file = pair_equal_keys([item.row.source.path for item in dataset.slices])
    in_volume = np.array([item.index is not None for item in dataset.slices], bool)
    return (label_components(len(in_volume), same_file) + 1) * in_volume


def _select_variants(
    fingerprints: Fingerprints, duplicate_ids: np.ndarray, indices: np.ndarray
) -> np.ndarray:
    """Return one of `indices` per image, plus copies that its hash might not match."""
    _, first, inverse = np.unique(duplicate_ids[indices], return_index=True, return_inverse=True)
    leaders = indices[first][inverse]
    correlations = compute_ring_scores(fingerprints, np.stack([leaders, indices], 1))
    return indices[(correlations < _MIN_VARIANT_CORRELATION) | (leaders == indices)]


def _join_within_limit(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    max_size = max(4, _MAX_RESEMBLANCE_FRACTION * len(groups))
    sizes = np.bincount(groups)
    roots = np.arange(len(sizes))
    for pair in np.unique(groups[pairs], axis=0):
        kept, merged = sorted(roots[pair])
        if kept != merged and sizes[kept] + sizes[merged] <= max_size:
            sizes[kept] += sizes[merged]
            roots[roots == merged] = kept
    return np.unique(roots[groups], return_inverse=True)[1]
