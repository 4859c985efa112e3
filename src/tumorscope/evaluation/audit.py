"""Whether a score on a data set can be believed."""

from collections.abc import Sized
from dataclasses import dataclass, replace

import numpy as np

from tumorscope.datasets.catalog import detect_nickparvar_version
from tumorscope.datasets.dataset import Dataset
from tumorscope.datasets.grouping import Grouping, group_slices
from tumorscope.datasets.inspection import (
    IndexPairs,
    Inspection,
    are_labels_contradictory,
    inspect_dataset,
)
from tumorscope.datasets.linking import Link, find_shared_duplicates, link_slices
from tumorscope.datasets.loading import open_dataset
from tumorscope.datasets.rows import Manifest
from tumorscope.datasets.splits import describe_leakage
from tumorscope.recipes.schema import Data
from tumorscope.utils.errors import InputError

_SHORTCUT_MARGIN = 0.15


@dataclass(frozen=True)
class SetOverlap:
    """The images that the audited set shares with `other`.

    Attributes:
        other: The other set.
        is_shared: For each audited slice, whether `other` has a copy.
        is_shared_in_other: The same for each slice of `other`.
        pairs: An audited slice and a slice of `other`, for each shared image.
    """

    other: Dataset
    is_shared: np.ndarray
    is_shared_in_other: np.ndarray
    pairs: IndexPairs


@dataclass(frozen=True)
class ReferenceLinks:
    """The audited slices that are copies of slices of `reference`.

    Attributes:
        reference: The set with patients and masks.
        links: By the index of the audited slice.
        disputed: The linked pairs of slices whose labels contradict each other.
    """

    reference: Dataset
    links: dict[int, Link]
    disputed: IndexPairs


@dataclass(frozen=True)
class Audit:
    dataset: Dataset
    grouping: Grouping
    inspection: Inspection
    overlap: SetOverlap | None
    linked: ReferenceLinks | None


@dataclass(frozen=True)
class AuditVerdict:
    """Sentences on a data set. A score on it can be believed if there are no `problems`."""

    problems: list[str]
    remarks: list[str]


def audit_manifest(
    manifest: Manifest, other: Manifest | None = None, reference: Manifest | None = None
) -> Audit:
    """Audit the slices of `manifest`.

    Args:
        manifest: The data to audit.
        other: A set to count shared images with.
        reference: A set whose patients and masks are given to the copies of its slices.
    """
    dataset = _open_slices(manifest)
    overlap = _find_overlap(dataset, _open_slices(other)) if other else None
    linked = _link_to_reference(dataset, _open_slices(reference)) if reference else None
    grouping = group_slices(dataset)
    return Audit(dataset, grouping, inspect_dataset(dataset, grouping), overlap, linked)


def build_verdict(audit: Audit) -> AuditVerdict:
    """Return the problems of `audit`, the worst first, and what else is worth knowing."""
    inspection = audit.inspection
    counts, leakage = inspection.counts, inspection.leakage
    problems, remarks = [], []
    if leakage and leakage["same_group"]:
        problems.append(describe_leakage(leakage))
    repeats = f"The {counts.files:,} slices hold {counts.pictures:,} distinct images."
    if leakage:
        if counts.pictures < counts.files:
            remarks.append(repeats)
    elif counts.pictures < counts.files:
        problems.append(f"{repeats} A random split would leak.")
    elif counts.groups < counts.files:
        problems.append(
            f"The {counts.files:,} slices form {counts.groups:,} groups. A random split would leak."
        )
    if audit.overlap and (shared_count := audit.overlap.is_shared.sum()):
        problems.append(f"{shared_count:,} slices are copies of images in the other set.")
    if shortcut := _describe_shortcut(inspection):
        problems.append(shortcut)
    listed: dict[str, Sized] = {
        "Images under more than one label": inspection.label_conflicts,
        "Slices that the reference labels otherwise": audit.linked.disputed if audit.linked else [],
        "Unreadable files": list(audit.dataset.unreadable),
        "Blank files": inspection.blank_slices,
    }
    remarks += [f"{title}: {len(items):,}." for title, items in listed.items() if items]
    if counts.unknown_patient_files:
        remarks.append(
            f"The patient is unknown for {counts.unknown_patient_files:,} slices, so a split can "
            "keep their images apart, but cannot be shown to keep their patients apart."
        )
    if version := detect_nickparvar_version(audit.dataset):
        remarks.append(f"This is version {version} of the Kaggle set by Nickparvar.")
        if version == 2:
            remarks[-1] += (
                " It adds augmented copies, and scores on it do not compare with version 1."
            )
    return AuditVerdict(problems, remarks)


def _open_slices(manifest: Manifest) -> Dataset:
    dataset = open_dataset(manifest, Data())
    if not dataset.slices:
        raise InputError(
            manifest.origin, "it holds only whole studies, and an audit compares labeled slices"
        )
    return dataset


def _find_overlap(dataset: Dataset, other: Dataset) -> SetOverlap:
    own_ids, other_ids = find_shared_duplicates(dataset, other)
    _, own_indices, other_indices = np.intersect1d(own_ids, other_ids, return_indices=True)
    pairs = list(zip(own_indices.tolist(), other_indices.tolist(), strict=True))
    return SetOverlap(other, np.isin(own_ids, other_ids), np.isin(other_ids, own_ids), pairs)


def _link_to_reference(dataset: Dataset, reference: Dataset) -> ReferenceLinks:
    """Link `dataset` to `reference`, and give linked slices without a patient the reference's."""
    links = link_slices(dataset, reference)
    disputed = []
    for index, link in links.items():
        entry, original = dataset.slices[index], reference.slices[link.reference_index]
        dataset.slices[index] = replace(entry, patient=entry.patient or original.patient)
        if are_labels_contradictory(entry.label, original.label):
            disputed.append((index, link.reference_index))
    return ReferenceLinks(reference, links, disputed)


def _describe_shortcut(inspection: Inspection) -> str | None:
    if not (baselines := inspection.grouped_baselines):
        return None
    test_count = max(inspection.counts.files / 5, 1)
    for key, task in (("tumor_or_not", "tumor from none"), ("accuracy", "the class")):
        score, guess = baselines["metadata"][key], baselines["majority"][key]
        if score is None or guess is None:
            continue
        # On a small test fold, the training majority can score below an even guess.
        guess = max(guess, 0.5 if key == "tumor_or_not" else 1 / len(inspection.class_counts))
        if score - guess > max(_SHORTCUT_MARGIN, test_count**-0.5):
            return (
                f"Image size, file size and format alone tell {task} {score:.1%} of the time on "
                f"a grouped split, against {guess:.1%} for a guess: a model can score well "
                "without finding a tumor."
            )
    return None
