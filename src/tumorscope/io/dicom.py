"""Reading the pixels of one DICOM file or series as a slice or a volume."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import (
    apply_color_lut,
    apply_modality_lut,
    as_pixel_options,
    get_decoder,
    pixel_array,
)

from tumorscope.core.geometry import LPS_TO_RAS, Geometry
from tumorscope.core.series import Series, convert_to_real
from tumorscope.io.dicom_attributes import FramePlane, get_frame_value, read_frame_plane
from tumorscope.io.dicom_codecs import select_plugin
from tumorscope.io.dicom_headers import DicomHeader, open_dicom
from tumorscope.io.dicom_stacks import POSITION_TOLERANCE_MM, group_by, group_parallel
from tumorscope.io.images import convert_array_to_gray
from tumorscope.io.limits import check_size
from tumorscope.io.read_errors import wrap_read_errors
from tumorscope.utils.errors import InputError, NotMriError


@dataclass(frozen=True)
class _Frame:
    header: DicomHeader
    index: int
    plane: FramePlane


def read_series(headers: Sequence[DicomHeader]) -> Series:
    """Read the files of one stack, ordering slices by position and never by name or number.

    Args:
        headers: The headers of the files, in any order. A repeated instance counts once.
    """
    first = headers[0]
    if first.modality not in ("MR", ""):
        raise NotMriError(first.path, f"its modality is {first.modality}, not MR")
    check_size(first.path, (*first.shape, sum(header.frames for header in headers)))
    unique_frames = {
        (frame.header.instance_uid, frame.index, frame.plane.position_key): frame
        for header in headers
        for frame in _list_frames(header)
    }
    frames, geometry = _sort_frames(list(unique_frames.values()))
    return Series(
        _read_slices(frames, geometry),
        geometry,
        encoding="DICOM",
        series=first.name,
        sequence=first.guess.sequence,
        other_sequence=first.guess.other,
        patient=first.patient,
        study=first.study,
        frames=tuple((frame.header.path, frame.index) for frame in frames),
    )


def _list_frames(header: DicomHeader) -> list[_Frame]:
    if header.frames == 1:
        return [_Frame(header, 0, header.plane)]
    with wrap_read_errors(header.path, "DICOM"):
        dataset = open_dicom(header.path, pixels=False)
        frames = [_Frame(header, i, read_frame_plane(dataset, i)) for i in range(header.frames)]
    # An enhanced file may hold localizer frames beside its stack.
    largest = max(group_parallel(frames, lambda frame: frame.plane), key=len)
    return largest if 2 * len(largest) > len(frames) else frames


def _sort_frames(frames: list[_Frame]) -> tuple[list[_Frame], Geometry | None]:
    """Return `frames` in order along their normal, and their geometry if they have spacing."""
    first = frames[0]
    if len(frames) > 1:
        for frame in frames:
            _check_stackable(frame, first.plane)
    spacing = first.plane.spacing
    if spacing is None:
        return frames, None
    directions = np.eye(2, 3) if first.plane.directions is None else first.plane.directions
    normal = np.cross(*directions)
    corners = np.array(
        [np.zeros(3) if frame.plane.position is None else frame.plane.position for frame in frames]
    )
    order = np.argsort(corners @ normal)
    frames, corners = [frames[index] for index in order], corners[order]
    gaps = np.diff(corners @ normal)
    if (gaps < POSITION_TOLERANCE_MM).any():
        raise InputError(
            first.header.path,
            "this is a 4-D series (several echoes or time points at one position); "
            "export the one volume to be read",
        )
    step = normal * (first.plane.thickness or 1)
    if len(gaps):
        step = (corners[-1] - corners[0]) / len(gaps)
    affine = np.eye(4)
    affine[:3] = np.stack([*(directions * spacing[::-1, None]), step, corners[0]], 1)
    is_uneven = len(gaps) > 1 and np.ptp(gaps) > 0.1 * np.median(gaps)
    return frames, Geometry.from_affine(
        LPS_TO_RAS @ affine,
        (*first.header.shape[::-1], len(frames)),
        oriented=first.plane.is_positioned,
        origins=corners @ LPS_TO_RAS[:3, :3] if is_uneven else None,
    )


def _check_stackable(frame: _Frame, reference: FramePlane) -> None:
    attributes = {
        "ImagePositionPatient (0020,0032)": frame.plane.position,
        "ImageOrientationPatient (0020,0037)": frame.plane.directions,
        "PixelSpacing (0028,0030)": reference.spacing,
    }
    for name, value in attributes.items():
        if value is None:
            cause = f"frame {frame.index + 1} has no {name}, so the slices cannot be stacked"
            raise InputError(frame.header.path, cause)
    if not frame.plane.is_parallel_to(reference):
        raise InputError(frame.header.path, "the slices of its series are not parallel")


def _read_slices(frames: Sequence[_Frame], geometry: Geometry | None) -> np.ndarray:
    """Decode `frames` one file at a time, directly into an array in viewing order."""
    shape = (1, *frames[0].header.shape) if geometry is None else geometry.view_shape
    slices = None
    for members in group_by(enumerate(frames), lambda pair: pair[1].header.path):
        header = members[0][1].header
        slice_indices = {frame.index: slice_index for slice_index, frame in members}
        with wrap_read_errors(header.path, "DICOM"):
            for frame_index, pixels in enumerate(_decode_file(header)):
                if frame_index not in slice_indices:
                    continue
                if slices is None:
                    slices = np.empty(shape, pixels.dtype)
                elif not np.can_cast(pixels.dtype, slices.dtype):
                    slices = slices.astype(np.float32)
                stored = slices if geometry is None else geometry.to_stored(slices).T
                stored[slice_indices[frame_index]] = pixels
    assert slices is not None
    return slices


def _decode_file(header: DicomHeader) -> Iterable[np.ndarray]:
    """Return the intensities of each frame in the file of `header`."""
    if "MOSAIC" in header.tags.image_type:
        raise InputError(header.path, "this is a Siemens mosaic; convert it to NIfTI first")
    dataset = header.pixel_attributes
    if dataset is None or header.pixel_offset is None:
        return _decode_frames(header.path)
    byte_count = math.prod(header.shape) * dataset.BitsAllocated // 8
    buffer = np.fromfile(header.path, np.uint8, byte_count, offset=header.pixel_offset)
    if len(buffer) < byte_count:
        cause = f"the file is cut short: it has {len(buffer):,} of {byte_count:,} bytes of pixels"
        raise InputError(header.path, cause)
    options = as_pixel_options(dataset)
    options["pixel_keyword"] = "PixelData"
    stored, _ = get_decoder(uid.ExplicitVRLittleEndian).as_array(buffer.data, **options)
    return [_convert_to_intensities(dataset, 0, stored)]


def _decode_frames(path: Path) -> Iterator[np.ndarray]:
    dataset = open_dicom(path, pixels=True)
    plugin = select_plugin(path, uid.UID(dataset.file_meta.TransferSyntaxUID))
    if not any(f"{prefix}PixelData" in dataset for prefix in ("", "Float", "DoubleFloat")):
        raise InputError(path, "the pixel data is missing; the file may be cut short")
    stored = pixel_array(dataset, decoding_plugin=plugin)
    if stored.ndim == 2 + (dataset.SamplesPerPixel > 1):
        stored = stored[None]
    frame_count = int(dataset.get("NumberOfFrames") or 1)
    if len(stored) < frame_count:
        raise InputError(path, f"it holds {len(stored)} of {frame_count} frames")
    for index, pixels in enumerate(stored):
        yield _convert_to_intensities(dataset, index, pixels)


def _convert_to_intensities(dataset: pydicom.Dataset, frame: int, stored: np.ndarray) -> np.ndarray:
    photometric = dataset.PhotometricInterpretation
    if photometric == "PALETTE COLOR":
        stored = apply_color_lut(stored, dataset)
    if stored.ndim == 3:
        return convert_array_to_gray(stored)
    group = "PixelValueTransformationSequence"
    slope = float(get_frame_value(dataset, frame, group, "RescaleSlope") or 1)
    intercept = float(get_frame_value(dataset, frame, group, "RescaleIntercept") or 0)
    pixels = convert_to_real(stored)
    if dataset.get("ModalityLUTSequence"):
        pixels = convert_to_real(apply_modality_lut(stored, dataset))
    elif (slope, intercept) != (1, 0):
        pixels = pixels * np.float32(slope) + np.float32(intercept)
    # MONOCHROME1 and an INVERSE shape state the same inversion, so both together invert once.
    if photometric == "MONOCHROME1" or dataset.get("PresentationLUTShape") == "INVERSE":
        pixels = -pixels.astype(np.float32)
    if isinstance(padding := dataset.get("PixelPaddingValue"), int):
        is_padding = stored == padding
        if not is_padding.all():
            pixels = np.where(is_padding, pixels[~is_padding].min(), pixels)
    return pixels
