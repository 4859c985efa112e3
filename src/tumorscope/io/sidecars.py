"""The JSON files that describe volumes: BIDS sidecars, and `dataset.json` of the Decathlon."""

import json
import math
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tumorscope.core.sequences import MrSequence
from tumorscope.core.study import parse_date
from tumorscope.io.file_names import parse_file_name, remove_suffix
from tumorscope.io.sequences import (
    AcquisitionTags,
    SequenceGuess,
    infer_sequence_from_name,
    infer_sequence_from_tags,
)

_MAX_JSON_BYTES = 2**24


@dataclass(frozen=True)
class Sidecar:
    """The fields of a BIDS sidecar that identify a sequence and its study.

    Attributes:
        tags: The acquisition parameters.
        series_names: `ProtocolName` and `SeriesDescription`, which converters put in file names.
        series_number: `SeriesNumber`.
        study_uid: `StudyInstanceUID`, which anonymized sidecars lack.
        date: The date of `AcquisitionDateTime`, or else of a name such as `ses-20240131`.
    """

    tags: AcquisitionTags = field(default_factory=AcquisitionTags)
    series_names: tuple[str, ...] = ()
    series_number: str = ""
    study_uid: str = field(default="", repr=False)
    date: str | None = field(default=None, repr=False)


def read_sidecar(volume_path: Path) -> Sidecar:
    """Return the sidecar of the volume at `volume_path`, or an empty one if it has none."""
    content = _read_json_object(volume_path.parent / f"{remove_suffix(volume_path.name)}.json")

    def get_text(key: str) -> str:
        value = content.get(key)
        return str(value)[:256] if isinstance(value, str | int) else ""

    def get_milliseconds(key: str) -> float:
        seconds = content.get(key)
        is_valid = isinstance(seconds, int | float) and 0 < seconds < math.inf
        return 1000 * min(content[key], 1e6) if is_valid else 0

    image_type = content.get("ImageType")
    tags = AcquisitionTags(
        description=get_text("SeriesDescription") or get_text("ProtocolName"),
        echo_time=get_milliseconds("EchoTime"),
        repetition_time=get_milliseconds("RepetitionTime"),
        inversion_time=get_milliseconds("InversionTime"),
        image_type=tuple(map(str, image_type)) if isinstance(image_type, list) else (),
        agent=get_text("ContrastBolusAgent") or get_text("ContrastBolusIngredient"),
    )
    names = map(get_text, ("ProtocolName", "SeriesDescription"))
    session = re.search(r"_ses-(\d{8})_", volume_path.name)
    date = parse_date(get_text("AcquisitionDateTime")[:10] or (session[1] if session else ""))
    return Sidecar(
        tags,
        tuple(filter(None, names)),
        get_text("SeriesNumber"),
        get_text("StudyInstanceUID"),
        date,
    )


def infer_volume_sequence(path: Path) -> SequenceGuess:
    """Return the sequence of the volume at `path`, from its name and then from its sidecar."""
    named = parse_file_name(path.name).guess
    tagged = infer_sequence_from_tags(read_sidecar(path).tags)
    if (named.sequence, tagged.sequence) == (MrSequence.T2, MrSequence.FLAIR):
        return tagged
    if named.other or (named.t1 and named.contrast is not None):
        return named
    if named.t1:
        is_derived = tagged.sequence == MrSequence.OTHER
        return tagged if is_derived else replace(tagged, t1=True, other=None)
    if named.contrast is None:
        return tagged
    return replace(tagged, contrast=named.contrast, is_contrast_certain=True)


def read_channel_sequences(image_directory: Path) -> tuple[SequenceGuess, ...]:
    """Return the sequence of each channel, from `dataset.json` in or above `image_directory`."""
    for directory in (image_directory, image_directory.absolute().parent):
        content = _read_json_object(directory / "dataset.json")
        names = content.get("channel_names") or content.get("modality")
        if isinstance(names, dict):
            return tuple(
                infer_sequence_from_name(str(names.get(str(index), ""))[:256])
                for index in range(len(names))
            )
    return ()


def _read_json_object(path: Path) -> dict[str, Any]:
    """Return the object in `path`, or an empty one: a volume is readable without its metadata."""
    try:
        if not path.is_file() or path.stat().st_size > _MAX_JSON_BYTES:
            return {}
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}
