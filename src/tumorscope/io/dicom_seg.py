"""DICOM Segmentation objects as label volumes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pydicom
from pydicom.pixels import pixel_array

from tumorscope.core.geometry import LPS_TO_RAS
from tumorscope.core.series import Series
from tumorscope.io.dicom_attributes import get_frame_plane, get_frame_value
from tumorscope.io.dicom_headers import open_dicom
from tumorscope.io.limits import check_size
from tumorscope.io.mask_compartments import sort_for_painting
from tumorscope.io.volumes import StoredVolume
from tumorscope.utils.errors import InputError

_POSITION_TOLERANCE_MM = 0.05


def read_dicom_seg(
    path: Path, scan: Series, labels: Sequence[int]
) -> tuple[StoredVolume, dict[int, str]] | None:
    """Return the segment number of each voxel and each segment's label, or `None` if no SEG.

    Args:
        path: A DICOM file.
        scan: The series that it outlines.
        labels: The segment numbers that win where segments overlap.
    """
    dataset = open_dicom(path, pixels=False)
    if dataset.get("Modality") != "SEG":
        return None
    frame_count = int(dataset.get("NumberOfFrames") or 1)
    check_size(path, (dataset.Columns, dataset.Rows, frame_count))
    _check_frame_of_reference(path, dataset, scan)
    affine, origins, slice_indices = _stack_frames(path, dataset, frame_count)
    names = {
        int(segment.SegmentNumber): str(segment.get("SegmentLabel", ""))
        for segment in dataset.SegmentSequence
        if segment.SegmentNumber
    }
    frames = pixel_array(open_dicom(path, pixels=True)).reshape(-1, dataset.Rows, dataset.Columns)
    slices = np.zeros((len(origins), dataset.Rows, dataset.Columns), np.uint16)
    if dataset.SegmentationType == "LABELMAP":
        slices[slice_indices] = frames
    else:
        threshold = int(dataset.get("MaximumFractionalValue") or 1) // 2
        group, keyword = "SegmentIdentificationSequence", "ReferencedSegmentNumber"
        numbers = np.array(
            [get_frame_value(dataset, i, group, keyword) for i in range(frame_count)]
        )
        for number in sort_for_painting(names, labels):
            for index in np.flatnonzero(numbers == number):
                slices[slice_indices[index]][frames[index] > threshold] = number
    steps = np.linalg.norm(np.diff(origins, axis=0), axis=1)
    is_uneven = np.ptp(steps) > _POSITION_TOLERANCE_MM
    volume = StoredVolume(slices.T, affine, encoding="SEG", origins=origins if is_uneven else None)
    return volume, names


def _check_frame_of_reference(path: Path, dataset: pydicom.Dataset, scan: Series) -> None:
    if scan.frames:
        expected = open_dicom(scan.frames[0][0], pixels=False).get("FrameOfReferenceUID")
        if expected and dataset.get("FrameOfReferenceUID", expected) != expected:
            raise InputError(path, "its FrameOfReferenceUID (0020,0052) differs from its scan's")


def _stack_frames(
    path: Path, dataset: pydicom.Dataset, frame_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the RAS affine, the RAS origin of each slice, and the slice index of each frame.

    A SEG may omit its empty frames, so empty slices fill each gap and pad both ends.
    """
    directions, _, spacing = get_frame_plane(dataset, 0)
    positions = [get_frame_plane(dataset, index)[1] for index in range(frame_count)]
    if directions is None or spacing is None or any(each is None for each in positions):
        raise InputError(path, "its frames lack a position, an orientation or a pixel spacing")
    normal = np.cross(*directions)
    corners = np.array(positions)
    offsets = corners @ normal
    order = np.argsort(offsets)
    is_new = np.diff(offsets[order], prepend=-np.inf) > _POSITION_TOLERANCE_MM
    corners, gaps = corners[order][is_new], np.diff(offsets[order][is_new])
    stated = [
        abs(float(get_frame_value(dataset, 0, "PixelMeasuresSequence", keyword) or 0))
        for keyword in ("SpacingBetweenSlices", "SliceThickness")
    ]
    step = min([stated[0] or stated[1] or 1.0, *gaps])
    step_counts = np.rint(gaps / step)
    check_size(path, (dataset.Columns, dataset.Rows, step_counts.sum() + 3))
    indices = 1 + np.concatenate([[0], np.cumsum(step_counts)]).astype(int)
    slice_indices = np.empty(frame_count, int)
    slice_indices[order] = indices[np.cumsum(is_new) - 1]
    mean_step = (corners[-1] - corners[0]) / step_counts.sum() if len(gaps) else normal * step
    inner = [np.interp(np.arange(1, indices[-1] + 1), indices, axis) for axis in corners.T]
    origins = np.vstack([corners[0] - mean_step, np.transpose(inner), corners[-1] + mean_step])
    affine = np.eye(4)
    affine[:3] = np.stack([*(directions * spacing[::-1, None]), mean_step, origins[0]], 1)
    return LPS_TO_RAS @ affine, origins @ LPS_TO_RAS[:3, :3], slice_indices
