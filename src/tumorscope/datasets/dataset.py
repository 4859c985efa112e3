"""A manifest's rows as labeled slices, decoded once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import numpy as np

from tumorscope.core.class_labels import (
    ANY_TUMOR,
    KNOWN_TUMOR_TYPES,
    normalize_class_key,
    unify_labels,
)
from tumorscope.datasets.cache import load_cached_records
from tumorscope.datasets.decoding import FileMetadata, RowDecoder
from tumorscope.datasets.patient_ids import resolve_patients
from tumorscope.datasets.records import Records
from tumorscope.datasets.rows import Manifest, ManifestRow
from tumorscope.datasets.slice_selection import VolumeSampling
from tumorscope.similarity.fingerprints import FIELDS, Fingerprints
from tumorscope.transforms.preprocessing import Preprocessing


@dataclass(frozen=True)
class SliceEntry:
    """One labeled slice.

    Attributes:
        row: The manifest row of its file.
        index: Its index in its volume along `axis`, or `None` for a lone slice.
        label: Its class name.
        row_label: The row's class name. It differs for a volume's tumor-free slices.
        patient: A hash of its patient.
        has_mask: Whether its file has a mask.
        file_metadata: What is kept of its file.
        axis: 0 for the viewing plane, and 1 or 2 for the other planes of a thin-sliced volume.
        is_marginal: Whether it holds too little of its lesion to teach detection.
        source_index: Its data source, as an index into `Dataset.source_names`.
    """

    row: ManifestRow
    index: int | None
    label: str
    row_label: str
    patient: str | None = field(repr=False)
    has_mask: bool
    file_metadata: FileMetadata = field(repr=False)
    axis: int = 0
    is_marginal: bool = False
    source_index: int = 0


@dataclass(frozen=True)
class StudyEntry:
    """A volume with a diagnosis and no mask. The diagnosis is never copied onto its slices."""

    row: ManifestRow
    label: str
    patient: str | None = field(repr=False)


@dataclass
class Dataset:
    """The decoded rows of one or several data sources.

    Attributes:
        table: The rows of all sources.
        slices: The labeled slices.
        records: The pixels and the fingerprint of each slice.
        studies: The volumes that give no labeled slices.
        unreadable: The message for each path that could not be read.
        notes: Remarks for the user.
        source_names: A short name for each source.
        inherited_classes: A starting model's classes, to use in place of those of the data.
    """

    table: Manifest
    slices: list[SliceEntry]
    records: Records
    studies: list[StudyEntry]
    unreadable: dict[str, str]
    notes: list[str]
    source_names: list[str] = field(default_factory=lambda: ["data"])
    inherited_classes: list[str] | None = None

    @cached_property
    def classes(self) -> list[str]:
        """The class names. Beside named tumor types, a plain 'tumor' is not a class of its own."""
        if self.inherited_classes:
            return self.inherited_classes
        keys = {name: normalize_class_key(name) for name in {item.label for item in self.slices}}
        has_types = any(key in KNOWN_TUMOR_TYPES for key in keys.values())
        names = [name for name, key in keys.items() if key != "tumor" or not has_types]
        return sorted(names, key=str.casefold)

    @cached_property
    def labels(self) -> np.ndarray:
        """Each slice's index into `classes`, or `ANY_TUMOR` for a tumor of unknown type."""
        indices = {name: index for index, name in enumerate(self.classes)}
        return np.array([indices.get(item.label, ANY_TUMOR) for item in self.slices], int)

    @cached_property
    def source_indices(self) -> np.ndarray:
        return np.array([item.source_index for item in self.slices], int)

    @cached_property
    def axes(self) -> np.ndarray:
        return np.array([item.axis for item in self.slices], int)

    @cached_property
    def fingerprints(self) -> Fingerprints:
        return self.load_fingerprints(np.arange(len(self.slices)))

    def load_fingerprints(self, indices: np.ndarray) -> Fingerprints:
        """Return the fingerprints of the slices at `indices`."""
        return Fingerprints(*(self.records.read_column(name, indices) for name in FIELDS))

    def as_studies(self) -> "Dataset":
        """Return the dataset with masked volumes as whole studies, under their rows' labels."""
        masked = {id(s.row): StudyEntry(s.row, s.row_label, s.patient) for s in self.slices}
        return replace(self, slices=[], studies=[*self.studies, *masked.values()])

    def rename_labels(self, names: Mapping[str, str]) -> "Dataset":
        """Return the dataset with every label that is a key of `names` replaced by its value."""
        slices = [
            replace(
                item,
                label=names.get(item.label, item.label),
                row_label=names.get(item.row_label, item.row_label),
            )
            for item in self.slices
        ]
        studies = [replace(item, label=names.get(item.label, item.label)) for item in self.studies]
        return replace(self, slices=slices, studies=studies)

    def load_images(self, indices: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return the preprocessed images at `indices`, as uint8 of shape (count, size, size)."""
        return np.stack([self.records[index]["image"] for index in indices])


def load_dataset(
    table: Manifest,
    preprocessing: Preprocessing | None = None,
    *,
    class_map: Mapping[str, str] | None = None,
    mask_labels: Sequence[int] = (),
    negative_class: str | None = None,
    sampling: VolumeSampling | None = None,
) -> Dataset:
    """Decode the files of one data source, or load them from the cache.

    Args:
        table: The source's rows.
        preprocessing: How images and masks are stored. With `None`, only fingerprints are.
        class_map: Class names to replace.
        mask_labels: The mask values that count as lesion. By default all non-zero values do.
        negative_class: The class that means no tumor, if its name is not a usual one.
        sampling: How volumes are cut. By default, every viewed slice of those with a mask.
    """
    sampling = sampling or VolumeSampling()
    negative_key = normalize_class_key(negative_class or "notumor")
    row_names = unify_labels({row.label for row in table.rows}, class_map or {})
    controls = [old for old, new in row_names.items() if normalize_class_key(new) == negative_key]
    decoder = RowDecoder(
        preprocessing,
        tuple(mask_labels),
        sampling,
        tuple(sorted(controls)),
    )
    records, outcomes = load_cached_records(table, repr(decoder), decoder.dtype, decoder)
    rows: list[ManifestRow] = []
    files: list[FileMetadata] = []
    unreadable = {}
    for row, outcome in zip(table.rows, outcomes, strict=True):
        if "error" in outcome:
            unreadable[row.path] = outcome["error"]
        else:
            rows.append(row)
            files.append(cast(FileMetadata, outcome))
    spellings = [row.label or str(file["label"]) for row, file in zip(rows, files, strict=True)]
    spelling_by_key = {normalize_class_key(label): label for label in sorted(set(spellings))}
    negative_spelling = negative_class or spelling_by_key.get("notumor", "notumor")
    names = unify_labels([*spellings, negative_spelling], class_map or {})
    patients, notes = resolve_patients(
        [row.patient for row in rows],
        [file["patient"] for file in files],
        [file["encoding"] == "DICOM" for file in files],
    )
    slices = []
    studies = []
    for row, file, spelling, patient in zip(rows, files, spellings, patients, strict=True):
        label = names[spelling]
        if file["is_unlabeled_volume"]:
            studies.append(StudyEntry(row, label, patient))
        slices += [
            SliceEntry(
                row=row,
                index=index if file["is_volume"] else None,
                label=names[negative_spelling] if is_tumor_free else label,
                row_label=label,
                patient=patient,
                has_mask=file["has_core"] or file["has_whole"],
                file_metadata=file,
                axis=axis,
                is_marginal=is_marginal,
            )
            for axis, index, is_tumor_free, is_marginal in file["slices"]
        ]
    notes = table.notes + notes
    return Dataset(table, slices, records, studies, unreadable, notes, [table.origin.stem])
