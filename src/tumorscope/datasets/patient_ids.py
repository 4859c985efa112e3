"""Patient identifiers, which a dataset holds only as hashes."""

import hashlib
from collections import Counter
from collections.abc import Sequence

_PLACEHOLDERS = ("anonymous", "anonymized", "anon", "unknown", "none", "n/a", "-", "?")


def hash_identifier(identifier: str | None, *, strip_repeat_suffix: bool = False) -> str | None:
    """Return a case-blind hash of `identifier`, or `None` if it is blank or a placeholder.

    Args:
        identifier: A patient or study ID.
        strip_repeat_suffix: Ignore final capital letters, with which figshare marks a person's
            repeat scans.
    """
    if not identifier or identifier.lower() in _PLACEHOLDERS:
        return None
    if strip_repeat_suffix:
        identifier = identifier.rstrip("ABCDEFGHIJKLMNOPQRSTUVWXYZ") or identifier
    return hashlib.sha256(identifier.casefold().encode()).hexdigest()[:16]


def resolve_patients(
    manifest_ids: Sequence[str | None], file_hashes: Sequence[str | None], is_dicom: Sequence[bool]
) -> tuple[list[str | None], list[str]]:
    """Return each row's patient hash, and notes for the user.

    The manifest's ID counts first. A DICOM file's own ID counts unless it is blank or the same in
    every file.

    Args:
        manifest_ids: Each row's patient as the manifest gives it.
        file_hashes: The hash of the patient that each row's file names.
        is_dicom: Whether each row's file is DICOM.
    """
    given = [hash_identifier(patient) for patient in manifest_ids]
    patients = [named or tagged for named, tagged in zip(given, file_hashes, strict=True)]
    dicom_rows = [index for index, named in enumerate(given) if is_dicom[index] and not named]
    notes = []
    if blank_count := sum(patients[index] is None for index in dicom_rows):
        notes.append(
            f"PatientID is blank in {blank_count:,} DICOM scans, so their patients are unknown."
        )
    counts = Counter(filter(None, (patients[index] for index in dicom_rows)))
    if len(counts) == 1 and counts.total() > 1:
        notes.append("PatientID is the same in every DICOM scan, so it is not used as the patient.")
        for index in dicom_rows:
            patients[index] = None
    return patients, notes
