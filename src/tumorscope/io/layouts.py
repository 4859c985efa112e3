"""Grouping image and volume files into studies by their names, and pairing their masks.

Volumes form one study only if their paths differ in nothing but the name of a sequence.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from tumorscope.core.sequences import MrSequence
from tumorscope.io.dicom_stacks import group_by
from tumorscope.io.file_names import FileRole, parse_file_name, remove_suffix, split_tokens
from tumorscope.io.readers import count_channels
from tumorscope.io.sequences import SequenceGuess
from tumorscope.io.series_source import SeriesSource
from tumorscope.io.sidecars import read_channel_sequences, read_sidecar
from tumorscope.io.study_source import StudySource, select_series
from tumorscope.utils.errors import InputError, NotScanError

_MASK_DIRECTORY = re.compile(r"masks?|segs?|segmentations?|labels?(?:tr|ts)?|ground.?truths?")
_IMAGE_DIRECTORY = re.compile(r"images?(?:tr|ts)?|anat|dwi|func|fmap|perf")
_MASK_HINT = re.compile(r"mask|seg|label|roi|gt|truth", re.IGNORECASE)
_DECATHLON_NAME = re.compile(r"BRATS_\d+(?:_000[0-3])?", re.IGNORECASE)
_DECATHLON_SEQUENCES = (MrSequence.FLAIR, MrSequence.T1, MrSequence.T1C, MrSequence.T2)
_NNUNET_CHANNEL = re.compile(r".*_(\d{4})")
_BRATS_PATIENT = re.compile(r"BraTS-[A-Z]+-\d+|Brats\d\d(?:\d\d)?_\w+(?=_[a-z]\w*$)", re.IGNORECASE)

type _ChannelReader = Callable[[Path], tuple[SequenceGuess, ...]]


@dataclass(frozen=True)
class _File:
    source: SeriesSource
    role: FileRole
    directory: tuple[str, ...]
    """Its directory, without the parts that only name a role or a sequence."""
    identifier: tuple[str, ...]
    is_bids: bool

    @property
    def key(self) -> tuple[bool, tuple[str, ...], tuple[str, ...]]:
        return self.source.is_volume, self.directory, self.identifier


def group_files_into_studies(
    sources: Sequence[SeriesSource], root: Path | None = None
) -> list[StudySource]:
    """Return the studies that image and volume files form, in the order of `sources`.

    A mask is paired with its study and gets no entry. A volume mask without a study gets an entry
    that is rejected when it is read.

    Args:
        sources: One source per file, as `classify_files` returns them.
        root: The directory that was searched. Its name and its parents' names are ignored.
    """
    root_depth = len(root.parts) if root else 0
    read_channels = cache(read_channel_sequences)
    has_image_masks = any(
        _MASK_HINT.search("/".join(source.path.parts[root_depth:])) for source in sources
    )
    indices = {source.path: index for index, source in enumerate(sources)}
    studies, files = [], []
    for source in sources:
        if source.error is None and (source.is_volume or has_image_masks):
            files.append(_describe_file(source, root_depth, read_channels))
        else:
            studies.append(StudySource.from_series(source))
    scans = [file for file in files if file.role == FileRole.SCAN]
    groups = group_by(scans, _get_study_key)
    masks = [file for file in files if file.role != FileRole.SCAN]
    masks_by_group, unpaired = _pair_masks(groups, masks)
    for index, group in enumerate(groups):
        study = _build_study([file.source for file in group], read_channels)
        paired = masks_by_group[index]
        mask_names = tuple(mask.source.title for mask in paired)
        studies.append(replace(study, mask=_select_mask(study, paired), mask_names=mask_names))
    studies += [StudySource.from_series(_reject_mask(file.source)) for file in unpaired]
    return sorted(studies, key=lambda study: indices[study.primary.path])


def expand_file(source: SeriesSource) -> StudySource:
    """Return the study of a file that is named alone, with a series per declared channel."""
    return _build_study([source], read_channel_sequences)


def is_mask_path(path: Path, root: Path) -> bool:
    """Return whether the name of `path`, or a directory between it and `root`, marks a mask."""
    is_named_mask = parse_file_name(path.name).role != FileRole.SCAN
    return is_named_mask or bool(_find_mask_directories(path.parts[len(root.parts) : -1]))


def _find_mask_directories(parts: Sequence[str]) -> list[int]:
    """Return the indices of the directory names in `parts` that mark their content as masks."""
    names = [part.lower() for part in parts]
    if names and names[-1].startswith("image"):
        return []
    # A name such as `labels` or `segmentation` higher up is more likely that of a project.
    return [
        index
        for index, name in enumerate(names)
        if name in ("mask", "masks", "segmentations")
        or (index >= len(names) - 2 and _MASK_DIRECTORY.fullmatch(name))
    ]


def _describe_file(source: SeriesSource, root_depth: int, read_channels: _ChannelReader) -> _File:
    name = parse_file_name(source.path.name)
    role, identifier = name.role, name.identifier
    directory = []
    parts = source.path.parts[root_depth:-1]
    mask_depths = _find_mask_directories(parts)
    if role == FileRole.SCAN and mask_depths:
        role = FileRole.LESION_MASK
    for depth, part in enumerate(parts):
        if depth in mask_depths:
            continue
        if not name.is_bids and (guess := _parse_sequence_directory(part, source)):
            source = replace(source, declared_guess=guess)
        elif not _IMAGE_DIRECTORY.fullmatch(part.lower()):
            directory.append(part)
    if not source.is_volume:
        # Slices are not fused, so the sequence in a slice's name is part of its identifier.
        return _File(source, role, tuple(directory), name.scan_identifier, False)
    if role == FileRole.SCAN and not name.is_bids:
        source, identifier = _apply_metadata(source, identifier, read_channels)
    return _File(source, role, tuple(directory), identifier, name.is_bids)


def _parse_sequence_directory(name: str, source: SeriesSource) -> SequenceGuess | None:
    """Return the sequence that directory `name` states, unless `source` states another."""
    if not source.is_volume:
        return None
    parsed = parse_file_name(name)
    if parsed.identifier or parsed.guess.sequence == MrSequence.UNKNOWN:
        return None
    return parsed.guess if source.sequence in (MrSequence.UNKNOWN, parsed.guess.sequence) else None


def _apply_metadata(
    source: SeriesSource, identifier: tuple[str, ...], read_channels: _ChannelReader
) -> tuple[SeriesSource, tuple[str, ...]]:
    """Return `source` and its study identifier as `dataset.json` or its sidecar define them."""
    stem = remove_suffix(source.path.name)
    if match := _NNUNET_CHANNEL.fullmatch(stem):
        channels = _get_channels(source.path, read_channels)
        if int(match[1]) < len(channels):
            return replace(source, declared_guess=channels[int(match[1])]), identifier[:-1]
    sidecar = read_sidecar(source.path)
    if sidecar.study_uid:
        return source, (sidecar.study_uid,)
    # dcm2niix names a file by its directory, protocol, study time and series number.
    text = f" {' '.join(split_tokens(stem))} "
    remainder = text
    for series_name in sidecar.series_names:
        remainder = _remove_last_phrase(remainder, series_name)
    if remainder == text:
        return source, identifier
    return source, tuple(_remove_last_phrase(remainder, sidecar.series_number).split())


def _remove_last_phrase(text: str, phrase: str) -> str:
    before, found, after = text.rpartition(f" {' '.join(split_tokens(phrase))} ")
    return f"{before} {after}" if found else text


def _get_study_key(file: _File) -> object:
    is_identified = file.source.sequence != MrSequence.UNKNOWN or file.source.declared_guess
    return file.key if file.source.is_volume and is_identified else file.source.path


def _get_channels(path: Path, read_channels: _ChannelReader) -> tuple[SequenceGuess, ...]:
    channels = read_channels(path.parent)
    if not channels and _DECATHLON_NAME.fullmatch(remove_suffix(path.name)):
        return tuple(map(SequenceGuess.from_sequence, _DECATHLON_SEQUENCES))
    return channels


def _split_channels(source: SeriesSource, read_channels: _ChannelReader) -> list[SeriesSource]:
    if not source.is_volume or source.declared_guess is not None:
        return [source]
    channels = _get_channels(source.path, read_channels)
    try:
        if len(channels) < 2 or count_channels(source.path) != len(channels):
            return [source]
    except InputError as error:
        return [replace(source, error=error)]
    return [replace(source, channel=i, declared_guess=guess) for i, guess in enumerate(channels)]


def _build_study(sources: list[SeriesSource], read_channels: _ChannelReader) -> StudySource:
    first = sources[0]
    if len(sources) == 1:
        sources = _split_channels(first, read_channels)
    if not first.is_volume:
        return StudySource.from_series(first)
    study = select_series(first.name, sources)
    patient, date = _parse_patient(first.path.name), read_sidecar(study.primary.path).date
    return replace(study, name=study.primary.name, patient=patient, date=date)


def _parse_patient(file_name: str) -> str | None:
    stem = remove_suffix(file_name)
    if parse_file_name(file_name).is_bids:
        return stem.partition("_")[0]
    match = _BRATS_PATIENT.match(stem)
    return match[0] if match else None


def _pair_masks(
    groups: list[list[_File]], masks: list[_File]
) -> tuple[dict[int, list[_File]], list[_File]]:
    """Return the masks of each group by its index, and the masks that belong to no group."""
    by_key, by_identifier, by_directory = defaultdict(list), defaultdict(list), defaultdict(list)
    for index, group in enumerate(groups):
        is_volume, directory, identifier = group[0].key
        by_key[group[0].key].append(index)
        by_identifier[is_volume, identifier].append(index)
        by_directory[is_volume, directory].append(index)
    masks_by_group, unpaired = defaultdict(list), []
    for mask in masks:
        is_volume, directory, identifier = mask.key
        matches = by_key.get(mask.key, [])
        # BIDS keeps masks under derivatives/, and a lone `seg.nii` belongs to its directory.
        if not matches and identifier:
            elsewhere = by_identifier.get((is_volume, identifier), [])
            matches = elsewhere if len(elsewhere) == 1 else []
        if (
            not matches
            and is_volume
            and (not identifier or identifier == _tokenize_last(directory))
        ):
            neighbors = by_directory.get((is_volume, directory), [])
            matches = neighbors if len(neighbors) == 1 else []
        for index in matches:
            masks_by_group[index].append(mask)
        if not matches:
            unpaired.append(mask)
    return masks_by_group, unpaired


def _tokenize_last(directory: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(split_tokens(directory[-1])) if directory else ()


def _select_mask(study: StudySource, masks: list[_File]) -> Path | None:
    """Return the only lesion mask, or else the only one named after the primary sequence."""
    sources = [mask.source for mask in masks if mask.role == FileRole.LESION_MASK]
    if len(sources) > 1:
        sources = [source for source in sources if source.sequence == study.primary.sequence]
    return sources[0].path if len(sources) == 1 else None


def _reject_mask(source: SeriesSource) -> SeriesSource:
    """Reject a volume that is named as a mask. The content of any other file decides."""
    if not source.is_volume or parse_file_name(source.path.name).role == FileRole.SCAN:
        return source
    cause = (
        "its name marks it as a mask, and no scan matches it; name it alone to read it as a scan"
    )
    return replace(source, error=NotScanError(source.path, cause))
