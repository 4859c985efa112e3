"""Splitting the name of a scan or mask file into its study identifier and its role."""

import re
from dataclasses import dataclass, replace
from enum import Enum, auto

from tumorscope.io.sequences import (
    AGENT_PATTERN,
    FLAIR_PATTERN,
    NEGATION_PATTERN,
    T1_PATTERN,
    T2_PATTERN,
    UNSUITABLE_PATTERNS,
    SequenceGuess,
    infer_sequence_from_name,
)

_SUFFIX = re.compile(r"\.[a-z][a-z0-9]*(?:\.gz)?$", re.IGNORECASE)
_BIDS_NAME = re.compile(r"sub-[^_]+(?:_[a-z]+-[^_]+)*_[^-]+", re.IGNORECASE)
_BIDS_STUDY_ENTITIES = ("sub", "ses", "space")
_STRUCTURAL = re.compile(rf"(?:3d)?(?:{T1_PATTERN}|{FLAIR_PATTERN}|{T2_PATTERN}|t2flair|t1p[a-z]+)")
_UNSUITABLE = re.compile("|".join(UNSUITABLE_PATTERNS.values()))
_TECHNIQUE = re.compile(
    rf"ax(?:ial)?|tra|sag(?:ittal)?|cor(?:onal)?|[23]d|[ft]?se|fs|mpr|tirm|space|{AGENT_PATTERN}"
)
_QUALIFIER = re.compile(
    rf"{NEGATION_PATTERN}|post|c|star|native?|weighted|bias|unstripped|reg(?:istered)?"
)
_MASK = re.compile(r"masks?|seg|segm|segs|segmentations?|labels?|labelmap|roi|gt|truth")
_LESION = re.compile(r"tumou?r|lesion|gtv|core|whole|enhancing|manual|automated|approx|ground")
_ANATOMY = re.compile(r"brain|head|skull|bet|tissue|parenchyma|wm|gm|csf|deface|defacing")
_ANATOMY_MASK = re.compile(
    r"(?:brain|head|skull|deface)mask|[ad]seg|probseg|aparc|aparc\+aseg|wmparc|synthseg"
)
_LESION_MASK = re.compile(r"(?:tumou?r|lesion)(?:mask|seg)|glistrboost|manuallycorrected")


class FileRole(Enum):
    SCAN = auto()
    LESION_MASK = auto()
    ANATOMY_MASK = auto()
    """A brain mask or a tissue segmentation, which outlines no lesion."""


@dataclass(frozen=True)
class FileName:
    """The parts of a file name.

    Attributes:
        identifier: The tokens that name neither a sequence nor a mask. The files of one study
            have the same identifier.
        scan_identifier: The tokens that do not name a mask.
        role: Whether the file is a scan or a mask.
        guess: The sequence that the name states.
        is_bids: Whether the name follows BIDS, so that `identifier` is valid across directories.
    """

    identifier: tuple[str, ...]
    scan_identifier: tuple[str, ...]
    role: FileRole
    guess: SequenceGuess
    is_bids: bool = False


def remove_suffix(name: str) -> str:
    """Return the file name `name` without its suffix, which may be double like `.nii.gz`."""
    return _SUFFIX.sub("", name)


def split_tokens(text: str) -> list[str]:
    """Return the words and numbers of `text` in lower case."""
    return re.findall(r"[^\W_]+", text.lower())


def parse_file_name(name: str) -> FileName:
    """Return the study identifier, role and sequence that the file name `name` states."""
    stem = remove_suffix(name)
    if _BIDS_NAME.fullmatch(stem):
        return _parse_bids_stem(stem)
    role, tokens = _remove_mask_tokens(split_tokens(stem))
    start, stop = _find_sequence_tokens(tokens)
    guess = infer_sequence_from_name(stem)
    if start < stop:
        # The identifier may contain a sequence's name by chance, as in Brats18_CBICA_ASL_1_t1.
        stated = infer_sequence_from_name(" ".join(tokens[start:stop]))
        is_decided = stated.contrast is not None and tokens[stop - 1] != "c"
        guess = stated if is_decided else replace(stated, contrast=guess.contrast)
    return FileName((*tokens[:start], *tokens[stop:]), tuple(tokens), role, guess)


def _parse_bids_stem(stem: str) -> FileName:
    identifier: list[str] = []
    remainder: list[str] = []
    for part in stem.split("_"):
        is_study_entity = part.lower().partition("-")[0] in _BIDS_STUDY_ENTITIES and "-" in part
        (identifier if is_study_entity else remainder).append(part)
    tokens = split_tokens(" ".join(remainder))
    role, scan_tokens = _remove_mask_tokens(tokens)
    if role == FileRole.LESION_MASK and any(map(_ANATOMY.fullmatch, tokens)):
        role = role if any(map(_LESION.fullmatch, tokens)) else FileRole.ANATOMY_MASK
    elif tokens[-1:] == ["dseg"] and any(map(_LESION.fullmatch, tokens)):
        role = FileRole.LESION_MASK
    guess = infer_sequence_from_name(" ".join(remainder))
    entities = tuple(part.lower() for part in identifier)
    return FileName(entities, (*entities, *scan_tokens), role, guess, is_bids=True)


def _remove_mask_tokens(tokens: list[str]) -> tuple[FileRole, list[str]]:
    """Return the role that `tokens` state, and the tokens that do not state it."""
    word_indices = [index for index, token in enumerate(tokens) if not token.isdigit()]
    if not word_indices:
        return FileRole.SCAN, tokens
    stop = word_indices[-1] + 1
    patterns = (_MASK, _LESION_MASK, _ANATOMY_MASK)
    if not any(pattern.fullmatch(tokens[stop - 1]) for pattern in patterns):
        start, end = _find_sequence_tokens(tokens)
        if start == end and re.fullmatch("mask|seg|segmentation", tokens[0]):
            return FileRole.LESION_MASK, tokens[1:]
        return FileRole.SCAN, tokens
    start = stop - 1
    while start and any(p.fullmatch(tokens[start - 1]) for p in (*patterns, _LESION, _ANATOMY)):
        start -= 1
    removed = tokens[start:stop]
    is_anatomy = any(_ANATOMY.fullmatch(t) or _ANATOMY_MASK.fullmatch(t) for t in removed)
    is_lesion = not is_anatomy or any(map(_LESION.fullmatch, removed))
    role = FileRole.LESION_MASK if is_lesion else FileRole.ANATOMY_MASK
    return role, tokens[:start] + tokens[stop:]


def _find_sequence_tokens(tokens: list[str]) -> tuple[int, int]:
    """Return the index range of the last run of `tokens` that names a sequence."""
    indices = [index for index, token in enumerate(tokens) if _STRUCTURAL.fullmatch(token)]
    indices = indices or [i for i, token in enumerate(tokens) if _is_unsuitable(token)]
    if not indices:
        is_proton_density = tokens[-1:] in (["pd"], ["pdw"])
        return (len(tokens) - 1, len(tokens)) if is_proton_density else (0, 0)
    start, stop = indices[-1], indices[-1] + 1
    while start and any(p.fullmatch(tokens[start - 1]) for p in (_STRUCTURAL, _TECHNIQUE)):
        start -= 1
    while stop < len(tokens) and (
        _TECHNIQUE.fullmatch(tokens[stop])
        or _QUALIFIER.fullmatch(tokens[stop])
        or _is_unsuitable(tokens[stop])
        or tokens[stop:] == ["sub"]
    ):
        # "pre" and "post" before "op" name a date, and so belong to the identifier.
        if tokens[stop + 1 : stop + 2] in (["op"], ["operative"], ["treatment"]):
            break
        stop += 1
    return start, stop


def _is_unsuitable(token: str) -> bool:
    return token != "sub" and _UNSUITABLE.fullmatch(token) is not None
