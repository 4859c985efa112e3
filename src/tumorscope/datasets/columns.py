"""The headings that a manifest's columns may have, and parsing their cells."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from itertools import product

from tumorscope.core.sequences import MrSequence
from tumorscope.io.masks import MaskType
from tumorscope.io.sequences import infer_sequence_from_name
from tumorscope.io.tables import normalize_heading

_PERSON_NOUNS = (
    *("patient", "subject", "participant", "person", "individual", "subj"),
    *("patienten", "paciente", "paziente", "proband"),
)
_IDENTIFIER_NOUNS = (
    *("id", "", "s", "ids", "no", "nr", "num", "number", "nummer", "code", "identifier", "key"),
    *("uid", "barcode", "ref", "index", "idx", "mrn"),
)
_QUALIFIERS = ("", "anon", "anonymized", "anonymised", "unique", "study", "tcga", "tcia", "brats")
_RECORD_NUMBERS = (
    *("pid", "mrn", "mrnno", "mrnnumber", "medicalrecordnumber", "medicalrecordno", "nhsnumber"),
    *("nhsno", "hospitalnumber", "hospitalno", "uhid", "usubjid", "anonid", "pseudonym"),
    *("bcrpatientbarcode", "bratsid", "brats20id", "brats21id", "brats2020subjectid", "ixiid"),
)

PATH_HEADINGS = ("filepath", "imagepath", "filename", "file", "image", "scan", "study")
PATIENT_HEADINGS = (
    *map("".join, product(_QUALIFIERS, _PERSON_NOUNS, _IDENTIFIER_NOUNS)),
    *map("".join, product(("id", "no", "nr", "num"), _PERSON_NOUNS)),
    # Alone these mean other things: pT is a tumor stage.
    *map("".join, product(("pt", "pat", "sub"), ("id", "no", "nr", "num", "number", "name"))),
    *_RECORD_NUMBERS,
    *map("".join, product(_PERSON_NOUNS, ("name", "sname", "initials"))),
    # One person can be several cases, so a case number is the last choice.
    *map("".join, product(("case",), (*_IDENTIFIER_NOUNS, "name", "submitterid"))),
)
"""Normalized headings of a column that identifies a patient, best first."""
PERSONAL_HEADINGS = frozenset(
    (*PATIENT_HEADINGS, "name", "firstname", "lastname", "surname", "fullname", "dob")
) | {"dateofbirth", "birthdate", "patientbirthdate", "accession", "accessionnumber"}
"""Columns whose cells are never copied to a result."""
COLUMN_ALIASES = {
    "path": PATH_HEADINGS,
    "label": ("class", "diagnosis", "labels", "classname", "category", "tumortype"),
    "patient": PATIENT_HEADINGS,
    "mask": ("maskpath", "maskfile", "masks", "segmentation", "seg", "maskfilename", "segpath"),
    "split": ("subset", "set"),
    "sequence": ("mrsequence", "mrisequence", "weighting", "modality"),
    "date": (
        "studydate",
        "scandate",
        "examdate",
        "acquisitiondate",
        "session",
        "timepoint",
        "visit",
    ),
    "masktype": (),
}

_MISSING_VALUES = frozenset(("", "-", "na", "n/a", "#n/a", "nan", "none", "null"))
_MASK_TYPES: dict[str, MaskType] = {
    **dict.fromkeys(("core", "tumorcore", "tumourcore", "tc"), "core"),
    **dict.fromkeys(("whole", "wholetumor", "wholetumour", "wt"), "whole"),
}
_UNAMBIGUOUS_DATE_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_DAY_FIRST_FORMATS = ("%d %m %Y", "%d %m %y")
_MONTH_FIRST_FORMATS = ("%m %d %Y", "%m %d %y")
_DATE_SEPARATORS = str.maketrans("/.-,", "    ")


def is_missing(cell: str) -> bool:
    """Return whether `cell` is blank, or a usual way to write that there is no value."""
    return cell.lower() in _MISSING_VALUES


def parse_sequence(cell: str) -> MrSequence | None:
    """Return the sequence that `cell` names, or `None` if it names none."""
    if cell.lower() == MrSequence.OTHER:
        return MrSequence.OTHER
    sequence = infer_sequence_from_name(cell).sequence
    return None if sequence == MrSequence.UNKNOWN else sequence


def parse_mask_type(cell: str) -> MaskType | None:
    """Return the compartment that `cell` names, or `None` if it names none."""
    return _MASK_TYPES.get(normalize_heading(cell))


def parse_dates(cells: Iterable[str]) -> dict[str, str]:
    """Return the ISO 8601 form of each of `cells` that is certainly one date.

    The order of day and month is taken from the whole column. If both orders fit it, a cell such
    as 01/02/2024 is left out.
    """
    dates = {cell: _parse_unambiguous_date(cell) for cell in set(cells)}
    remaining = [cell for cell, date in dates.items() if date is None]
    day_first = {cell: _parse_date(cell, _DAY_FIRST_FORMATS) for cell in remaining}
    month_first = {cell: _parse_date(cell, _MONTH_FIRST_FORMATS) for cell in remaining}
    numeric = [cell for cell in remaining if day_first[cell] or month_first[cell]]
    orders = [order for order in (day_first, month_first) if all(map(order.get, numeric))]
    for cell in numeric:
        if len(readings := {order[cell] for order in orders}) == 1:
            dates[cell] = readings.pop()
    return {cell: date for cell, date in dates.items() if date}


def _parse_unambiguous_date(cell: str) -> str | None:
    with suppress(ValueError):
        return datetime.fromisoformat(cell).date().isoformat()
    return _parse_date(cell, _UNAMBIGUOUS_DATE_FORMATS)


def _parse_date(cell: str, formats: Iterable[str]) -> str | None:
    fields = cell.translate(_DATE_SEPARATORS).split()[:3]
    for date_format in formats:
        with suppress(ValueError):
            return datetime.strptime(" ".join(fields), date_format).date().isoformat()
    return None
