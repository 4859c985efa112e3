"""Reading single attributes of a DICOM data set, in classic and enhanced files alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pydicom
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from tumorscope.io.sequences import AcquisitionTags

_MAX_MAGNITUDE = 1e6
_MIN_SPACING_MM = 1e-4
GROUP_TAGS = [Tag("PerFrameFunctionalGroupsSequence"), Tag("SharedFunctionalGroupsSequence")]


@dataclass(frozen=True, slots=True)
class FramePlane:
    """The position of a frame in LPS millimeters. An absent or invalid attribute is `None`.

    Attributes:
        directions: The 2x3 directions of a row and of a column.
        position: The center of the first pixel.
        spacing: The distances between rows and between columns.
        thickness: `SliceThickness`, or 0 if absent.
    """

    directions: np.ndarray | None
    position: np.ndarray | None
    spacing: np.ndarray | None
    thickness: float

    @property
    def is_positioned(self) -> bool:
        return self.directions is not None and self.position is not None

    @property
    def position_key(self) -> bytes | None:
        """A hashable form of `position`."""
        return None if self.position is None else self.position.tobytes()

    def is_parallel_to(self, other: "FramePlane") -> bool:
        """Return whether both planes have the same directions, or neither has any."""
        if self.directions is None or other.directions is None:
            return self.directions is other.directions
        return bool(np.abs(self.directions - other.directions).max() <= 0.01)


def get_frame_value(dataset: pydicom.Dataset, frame: int, group: str, keyword: str) -> Any:
    """Return `keyword` from functional `group` of `frame`, else the shared one, else `dataset`."""
    for tag, index in zip(GROUP_TAGS, (frame, 0), strict=True):
        groups = dataset[tag].value if tag in dataset else None
        if groups and (items := groups[index].get(group)) and keyword in items[0]:
            return items[0].get(keyword)
    return dataset.get(keyword)


def read_frame_plane(dataset: pydicom.Dataset, frame: int) -> FramePlane:
    """Return the plane of the frame at index `frame` of `dataset`."""
    value = get_frame_value(dataset, frame, "PixelMeasuresSequence", "SliceThickness")
    thickness = abs(_parse_number(value))
    is_plausible = _MIN_SPACING_MM < thickness < _MAX_MAGNITUDE
    return FramePlane(*get_frame_plane(dataset, frame), thickness if is_plausible else 0.0)


def get_frame_plane(
    dataset: pydicom.Dataset, frame: int
) -> tuple[np.ndarray | None, np.ndarray | None, np.ndarray | None]:
    """Return the `directions`, `position` and `spacing` of `FramePlane` for index `frame`."""

    def get_numbers(group: str, keyword: str, count: int) -> np.ndarray | None:
        return parse_vector(get_frame_value(dataset, frame, group, keyword), count)

    directions = get_numbers("PlaneOrientationSequence", "ImageOrientationPatient", 6)
    spacing = get_numbers("PixelMeasuresSequence", "PixelSpacing", 2)
    if directions is not None:
        directions = directions.reshape(2, 3)
        (row_norm, product), (_, column_norm) = directions @ directions.T
        directions = directions if row_norm * column_norm - product**2 > 1e-6 else None
    return (
        directions,
        get_numbers("PlanePositionSequence", "ImagePositionPatient", 3),
        spacing if spacing is not None and spacing.min() > _MIN_SPACING_MM else None,
    )


def read_acquisition_tags(dataset: pydicom.Dataset) -> AcquisitionTags:
    """Return the attributes of `dataset` that identify its sequence."""

    def get_number(group: str, keyword: str) -> float:
        return _parse_number(get_frame_value(dataset, 0, group, keyword))

    agent = get_text(dataset, "ContrastBolusAgent")
    if not agent and dataset.get("ContrastBolusAgentSequence"):
        agent = "coded agent"
    usage = "ContrastBolusUsageSequence"
    administered = get_frame_value(dataset, 0, usage, "ContrastBolusAgentAdministered")
    contrast = get_frame_value(dataset, 0, "MRImageFrameTypeSequence", "AcquisitionContrast")
    return AcquisitionTags(
        description=get_text(dataset, "SeriesDescription") or get_text(dataset, "ProtocolName"),
        echo_time=get_number("MREchoSequence", "EffectiveEchoTime")
        or _parse_number(dataset.get("EchoTime")),
        repetition_time=get_number("MRTimingAndRelatedParametersSequence", "RepetitionTime"),
        inversion_time=get_number("MRModifierSequence", "InversionTimes")
        or _parse_number(dataset.get("InversionTime")),
        image_type=get_values(dataset, "ImageType"),
        acquisition_contrast=str(contrast or ""),
        scanning_sequence=get_values(dataset, "ScanningSequence"),
        agent=agent,
        is_agent_administered={"YES": True, "NO": False}.get(str(administered)),
    )


def get_text(dataset: pydicom.Dataset, keyword: str) -> str:
    """Return attribute `keyword` of `dataset` as text, which is empty if it is absent."""
    return str(dataset.get(keyword) or "").strip()[:256]


def get_values(dataset: pydicom.Dataset, keyword: str) -> tuple[str, ...]:
    """Return the values of the multi-valued attribute `keyword` of `dataset`."""
    value = dataset.get(keyword) or ()
    return (value,) if isinstance(value, str) else tuple(map(str, value))


def _parse_number(value: Any) -> float:
    """Return `value`, or its first element if it has several, or 0 if it is no finite number."""
    try:
        number = float(value if isinstance(value, float | int | str) else value[0])
    except (TypeError, ValueError, IndexError):
        return 0.0
    return number if np.isfinite(number) else 0.0


def parse_vector(value: Any, count: int) -> np.ndarray | None:
    """Return `value` as an array if it consists of `count` numbers of a plausible magnitude."""
    if not isinstance(value, MultiValue | list) or len(value) != count:
        return None
    numbers = np.array([float(number) for number in value])
    return numbers if np.abs(numbers).max() < _MAX_MAGNITUDE else None
