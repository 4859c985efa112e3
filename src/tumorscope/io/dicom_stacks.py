"""Grouping DICOM headers into stacks: the files that form one slice or one volume."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from tumorscope.io.dicom_attributes import FramePlane
    from tumorscope.io.dicom_headers import DicomHeader

type Stack = list[DicomHeader]

POSITION_TOLERANCE_MM = 0.01
MIN_VOLUME_FRAMES = 4
# A radial projection has one orientation per image. This bounds the comparisons per image.
_MAX_COMPARED_ORIENTATIONS = 16


def group_by[Item](items: Iterable[Item], get_key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Return `items` in lists of equal `get_key(item)`, in order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return list(groups.values())


def group_parallel[Item](
    items: Iterable[Item], get_plane: Callable[[Item], "FramePlane"]
) -> list[list[Item]]:
    """Return `items` in lists whose planes, given by `get_plane`, have the same directions."""
    groups: list[list[Item]] = []
    for item in items:
        for group in groups[:_MAX_COMPARED_ORIENTATIONS]:
            if get_plane(item).is_parallel_to(get_plane(group[0])):
                group.append(item)
                break
        else:
            groups.append([item])
    return groups


def group_into_stacks(headers: Iterable["DicomHeader"]) -> list[Stack]:
    """Return the stacks that `headers` form.

    A series is split by image size, orientation and image type, and by echo and voxel size where
    positions repeat. Single files of different series are joined if they form a volume.
    """
    stacks = []
    for members in group_by(headers, _get_series_key):
        for parallel in group_parallel(members, lambda header: header.plane):
            if has_repeated_positions(parallel):
                stacks += group_by(parallel, _get_acquisition_key)
            else:
                stacks.append(parallel)
    return _join_single_files(stacks)


def has_repeated_positions(stack: Sequence["DicomHeader"]) -> bool:
    """Return whether different instances of `stack` lie in one plane, as in a 4-D series."""
    if len(stack) == 1:
        return False
    instances = {(header.instance_uid, header.plane.position_key): header for header in stack}
    return bool((_compute_gaps(list(instances.values())) < POSITION_TOLERANCE_MM).any())


def _is_stackable(header: "DicomHeader") -> bool:
    return header.plane.is_positioned and header.frames == 1


def _get_series_key(header: "DicomHeader") -> Hashable:
    if not _is_stackable(header):
        return header.path
    return header.study, header.series_uid, header.shape, "LOCALIZER" in header.tags.image_type


def _get_acquisition_key(header: "DicomHeader") -> Hashable:
    spacing = None if header.plane.spacing is None else tuple(header.plane.spacing.round(2))
    tags = header.tags
    return tags.echo_time, tags.inversion_time, tags.image_type, spacing, header.plane.thickness


def _compute_gaps(stack: Sequence["DicomHeader"]) -> np.ndarray:
    directions = stack[0].plane.directions
    assert directions is not None
    positions = np.array([header.plane.position for header in stack])
    return np.diff(np.sort(positions @ np.cross(*directions)))


def _join_single_files(stacks: list[Stack]) -> list[Stack]:
    """Join the files of a series whose UIDs an anonymizer has made unique per file."""

    def get_anonymous_key(stack: Stack) -> Hashable:
        header = stack[0]
        if len(stack) > 1 or not _is_stackable(header) or header.plane.spacing is None:
            return id(stack)
        spacing = tuple(header.plane.spacing.round(3))
        acquisition = header.modality, header.name, header.tags, header.shape, spacing
        return header.path.parent, header.patient, header.date, acquisition

    joined = []
    for group in group_by(stacks, get_anonymous_key):
        if len(group) < MIN_VOLUME_FRAMES:
            joined += group
            continue
        for members in group_parallel((stack[0] for stack in group), lambda h: h.plane):
            joined += [members] if _is_one_volume(members) else [[header] for header in members]
    return joined


def _is_one_volume(headers: Sequence["DicomHeader"]) -> bool:
    """Return whether the positions of `headers` lie on one line, at multiples of one step."""
    if len(headers) < MIN_VOLUME_FRAMES:
        return False
    gaps = _compute_gaps(headers)
    if gaps.min() < POSITION_TOLERANCE_MM:
        return False
    positions = np.array([header.plane.position for header in headers])
    deviation_mm = np.linalg.svd(positions - positions.mean(0), compute_uv=False)[1]
    steps = gaps / np.median(gaps)
    is_regular = np.abs(steps - np.maximum(steps.round(), 1)).max() < 0.1
    return bool(is_regular and deviation_mm < 0.1 * len(headers) ** 0.5)
