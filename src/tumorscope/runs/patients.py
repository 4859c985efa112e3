"""Recognizing the patients that a run learned from, by their IDs.

The model file holds no IDs. `patients.json` beside it holds their salted scrypt hashes, which
are slow to reverse by trying IDs.
"""

import hashlib
import re
import secrets
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tumorscope.core.class_labels import KNOWN_TUMOR_TYPES, normalize_class_key
from tumorscope.datasets.dataset import Dataset
from tumorscope.datasets.grouping import Grouping
from tumorscope.datasets.patient_ids import hash_identifier
from tumorscope.runs.split_file import read_learned_paths
from tumorscope.utils.concurrency import map_items_threaded
from tumorscope.utils.errors import InputError
from tumorscope.utils.files import read_json, write_json
from tumorscope.utils.progress import log

PATIENTS_FILE = "patients.json"
_FORMAT_VERSION = 1
# Changing these needs a new format version.
_SCRYPT_COST, _SCRYPT_BLOCK_SIZE, _HASH_BYTES = 2**11, 8, 12
# An ID such as 7, p007 or sub-07, which unrelated data sets often share.
_COUNTER_ID = re.compile(r"[^\W\d]*[\W_]*\d{1,4}")
# Colliding counters are another numbering if this many, and this share, differ in diagnosis.
_MIN_CONFLICT_COUNT, _MIN_CONFLICT_SHARE = 2, 0.25
_WORD = re.compile(r"[^\W_]+")

HashTables = dict[str, dict[str, list[str]]]
"""By salt, then by hash: the diagnoses of a counter ID, and an empty list for any other ID."""


@dataclass(frozen=True)
class PatientIdentity:
    """The patient of one slice or study.

    Attributes:
        key: `hash_identifier` of the case-folded ID.
        text: The ID itself, or "" where only its hash was kept.
        diagnosis: A known tumor type, "notumor", or "tumor" for any other label.
    """

    key: str = field(repr=False)
    text: str = field(repr=False)
    diagnosis: str

    @property
    def is_counter(self) -> bool:
        return bool(_COUNTER_ID.fullmatch(self.text))


@dataclass(frozen=True)
class _PatientRecord:
    """The content of `patients.json`. It is incomplete if a parent model had no such file."""

    tables: HashTables
    is_complete: bool


@dataclass(frozen=True)
class PatientMatches:
    """For each identity that was looked up, whether the run learned from that patient."""

    is_known: np.ndarray
    notes: list[str]


def build_identity(
    patient: str | None, label: str, hashed_tag: str | None = None
) -> PatientIdentity | None:
    """Return the identity of a row, or `None` if its patient is unknown.

    Args:
        patient: The patient's ID, where it is at hand.
        label: The row's class name.
        hashed_tag: `hash_identifier` of the ID in the file, used if `patient` gives none.
    """
    text = (patient or "").strip().casefold()
    key = hash_identifier(text) or hashed_tag
    class_key = normalize_class_key(label)
    diagnosis = class_key if class_key in (*KNOWN_TUMOR_TYPES, "notumor") else "tumor"
    return PatientIdentity(key, text, diagnosis) if key else None


def identify_slice_patients(dataset: Dataset) -> list[PatientIdentity | None]:
    """Return the identity of each slice of `dataset`."""
    by_row: dict[int, PatientIdentity | None] = {}
    for entry in dataset.slices:
        if id(entry.row) not in by_row:
            headers = entry.row.source.headers
            patient = entry.row.patient
            if patient and len(dataset.source_names) > 1:
                patient = patient.removeprefix(f"{dataset.source_names[entry.source_index]}/")
            elif not patient and headers:
                patient = headers[0].patient
            by_row[id(entry.row)] = build_identity(
                patient, entry.row_label, entry.file_metadata["patient"]
            )
    return [by_row[id(entry.row)] for entry in dataset.slices]


class PatientRecorder:
    """Writes the `patients.json` files of one run, hashing each patient only once."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._identities = identify_slice_patients(dataset)
        self._salt = secrets.token_hex(16)
        self._hashes: dict[str, str] = {}

    def write(self, directory: Path, indices: np.ndarray, parents: Iterable[Path] = ()) -> None:
        """Record a model's patients in `directory`.

        Args:
            directory: The directory of the model file.
            indices: The slices that the model trained or validated on.
            parents: The directories of the models that it started from or combines.
        """
        identities = {
            identity
            for index in indices.tolist()
            if self._dataset.slices[index].patient and (identity := self._identities[index])
        }
        new_keys = {identity.key for identity in identities} - self._hashes.keys()
        self._hashes |= _hash_keys(new_keys, self._salt)
        diagnoses: dict[str, set[str]] = {self._hashes[item.key]: set() for item in identities}
        for identity in identities:
            if identity.is_counter:
                diagnoses[self._hashes[identity.key]].add(identity.diagnosis)
        tables: HashTables = {}
        inherited = [_read_record(parent) for parent in parents]
        for record in inherited:
            for salt, table in record.tables.items():
                tables[salt] = tables.get(salt, {}) | table
        if diagnoses:
            tables[self._salt] = {key: sorted(diagnoses[key]) for key in sorted(diagnoses)}
        record = _PatientRecord(tables, all(parent.is_complete for parent in inherited))
        write_json(directory / PATIENTS_FILE, {"format_version": _FORMAT_VERSION, **vars(record)})


def match_patients(
    model_path: Path, identities: Sequence[PatientIdentity | None]
) -> PatientMatches:
    """Look up `identities` among the training patients of the model file `model_path`."""
    distinct = set(filter(None, identities))
    record = _read_record(model_path.parent)
    known_keys, notes = _match_hashed_ids(record.tables, distinct)
    if distinct and not (model_path.parent / PATIENTS_FILE).exists():
        known_keys = _match_ids_in_paths(read_learned_paths(model_path.parent), distinct)
    if distinct and not record.is_complete:
        notes.append(
            f"The model, or one that it started from, has no {PATIENTS_FILE} beside it, so "
            "another scan of a training patient may go unrecognized."
        )
    is_known = [identity is not None and identity.key in known_keys for identity in identities]
    return PatientMatches(np.array(is_known, bool), notes)


def find_training_patients(model_path: Path, dataset: Dataset, grouping: Grouping) -> np.ndarray:
    """Return which slices share a group with a training patient of the model at `model_path`."""
    matches = match_patients(model_path, identify_slice_patients(dataset))
    for note in matches.notes:
        log.warning(note)
    dataset.notes.extend(matches.notes)
    return np.isin(grouping.groups, grouping.groups[matches.is_known])


def _match_hashed_ids(
    tables: HashTables, identities: set[PatientIdentity]
) -> tuple[set[str], list[str]]:
    diagnoses = defaultdict(set)
    for identity in identities:
        diagnoses[identity.key].add(identity.diagnosis)
    counter_keys = {identity.key for identity in identities if identity.is_counter}
    known_keys: set[str] = set()
    unrelated_keys: set[str] = set()
    for salt, table in tables.items():
        hashes = _hash_keys(diagnoses, salt)
        found = {key: table[digest] for key, digest in hashes.items() if digest in table}
        collisions = {key for key in found.keys() & counter_keys if found[key]}
        conflict_count = sum(_is_conflict(found[key], diagnoses[key]) for key in collisions)
        is_unrelated = conflict_count >= max(
            _MIN_CONFLICT_COUNT, _MIN_CONFLICT_SHARE * len(collisions)
        )
        if is_unrelated:
            unrelated_keys |= collisions
        known_keys |= found.keys() - (collisions if is_unrelated else set())
    notes = []
    if count := len(unrelated_keys - known_keys):
        notes.append(
            f"{count:,} short patient IDs also occur in the training data, but so often with "
            "another diagnosis that they are taken for other patients."
        )
    if count := len(known_keys & counter_keys):
        notes.append(
            f"{count:,} short patient IDs also occur in the training data, and are taken for the "
            "same patients. If they are other people, prefix their IDs, as in siteB-1."
        )
    return known_keys, notes


def _is_conflict(first: Iterable[str], second: Iterable[str]) -> bool:
    """Return whether no diagnosis of `first` can describe the same patient as one of `second`."""
    pairs = ({one, other} for one in first for other in second)
    return not any(len(pair) == 1 or ("tumor" in pair and "notumor" not in pair) for pair in pairs)


def _match_ids_in_paths(paths: Iterable[str], identities: set[PatientIdentity]) -> set[str]:
    """Find IDs in the names of training files, for runs that have only `splits.csv`."""
    keys_by_words = defaultdict(set)
    for identity in identities:
        # A short number alone is more likely a slice number, and a word alone a class or a view.
        has_digit = any(map(str.isdigit, identity.text))
        if has_digit and (len(identity.text) > 4 or not identity.text.isdigit()):
            keys_by_words[_split_words(identity.text)].add(identity.key)
    lengths = set(map(len, keys_by_words))
    known_keys: set[str] = set()
    for name in {part for path in paths for part in path.split("/")}:
        words = _split_words(name)
        for length in lengths:
            for start in range(len(words) - length + 1):
                known_keys |= keys_by_words.get(words[start : start + length], set())
    return known_keys


def _split_words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(unicodedata.normalize("NFC", text).casefold()))


def _hash_keys(keys: Iterable[str], salt: str) -> dict[str, str]:
    def hash_key(key: str) -> tuple[str, str]:
        digest = hashlib.scrypt(
            key.encode(),
            salt=salt.encode(),
            n=_SCRYPT_COST,
            r=_SCRYPT_BLOCK_SIZE,
            p=1,
            dklen=_HASH_BYTES,
        )
        return key, digest.hex()

    return dict(map_items_threaded(hash_key, keys, chunk=8))


def _read_record(directory: Path) -> _PatientRecord:
    path = directory / PATIENTS_FILE
    if not path.exists():
        return _PatientRecord({}, is_complete=False)
    match content := read_json(path):
        case {"format_version": int(version)} if version > _FORMAT_VERSION:
            raise InputError(path, f"its format_version is {version}; upgrade tumorscope")
        case {"tables": dict(tables)} if all(isinstance(each, dict) for each in tables.values()):
            return _PatientRecord(tables, bool(content.get("is_complete", True)))
    raise InputError(path, "the file is damaged: it has no valid 'tables'")
