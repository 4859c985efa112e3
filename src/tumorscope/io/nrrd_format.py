"""NRRD files, including the segmentations of 3D Slicer."""

import bz2
import gzip
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import nrrd
import numpy as np

from tumorscope.core.geometry import LPS_TO_RAS
from tumorscope.io.detached_data import locate_data_file
from tumorscope.io.limits import check_size
from tumorscope.io.volumes import Segment, StoredVolume, VolumeFile, normalize_shape
from tumorscope.utils.errors import InputError

_MILLIMETERS_BY_UNIT = {
    **dict.fromkeys(("", "???", "mm", "millimeter", "millimetre"), 1.0),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 10.0),
    **dict.fromkeys(("m", "meter", "metre"), 1000.0),
    **dict.fromkeys(("um", "µm", "micron", "micrometer", "micrometre"), 0.001),
    **dict.fromkeys(("in", "inch", "inche"), 25.4),
}
_RAS_SIGNS = {"r": 1, "l": -1, "a": 1, "p": -1, "s": 1, "i": -1}
_SPATIAL_KINDS = ("domain", "space", "???", "none")
_MAX_BYTES_PER_VOXEL = 8
_MAX_SKIPPED_LINES = 10_000


@contextmanager
def open_nrrd(path: Path) -> Iterator[VolumeFile]:
    """Open a .nrrd file, or a .nhdr header with its data file beside it."""
    with path.open("rb") as stream:
        header = nrrd.read_header(stream)
        data_offset = stream.tell()
    data_path = path
    if data_name := header.pop("data file", None) or header.pop("datafile", None):
        data_path, data_offset = locate_data_file(path, data_name), 0
    if max(header.get("line skip", 0), header.get("lineskip", 0)) > _MAX_SKIPPED_LINES:
        raise InputError(path, f"its 'line skip' is past the limit of {_MAX_SKIPPED_LINES:,}")
    sizes = header["sizes"]
    spatial_axes = _find_spatial_axes(header)
    other_axes = [axis for axis in range(len(sizes)) if axis not in spatial_axes]
    shape = normalize_shape(path, [*normalize_shape(path, sizes[spatial_axes]), *sizes[other_axes]])
    affine, oriented = _build_affine(path, header, spatial_axes)

    @cache
    def read_channels() -> np.ndarray:
        check_size(path, shape)
        with data_path.open("rb") as stream:
            stream.seek(data_offset)
            max_bytes = _MAX_BYTES_PER_VOXEL * math.prod(shape)
            _check_decompressed_size(path, stream, header["encoding"], max_bytes)
            voxels = nrrd.read_data(header, stream).transpose([*spatial_axes, *other_axes])
        return voxels.reshape((*shape[:3], -1), order="F")

    yield VolumeFile(
        shape,
        lambda index: StoredVolume(read_channels()[..., index], affine, oriented, "NRRD"),
        _read_segments(header),
    )


def _find_spatial_axes(header: dict[str, Any]) -> list[int]:
    if (directions := header.get("space directions")) is not None:
        is_spatial = [row is not None and np.isfinite(row).all() for row in directions]
    else:
        kinds = header.get("kinds", ["domain"] * len(header["sizes"]))
        is_spatial = [kind.lower() in _SPATIAL_KINDS for kind in kinds]
    return np.flatnonzero(is_spatial)[:3].tolist()


def _build_affine(
    path: Path, header: dict[str, Any], axes: list[int]
) -> tuple[np.ndarray | None, bool]:
    """Return the affine in RAS millimeters or `None`, and whether its directions are stated."""
    affine = np.eye(4)
    if "space directions" in header:
        for index, axis in enumerate(axes):
            direction = header["space directions"][axis][:3]
            affine[: len(direction), index] = direction
    else:
        spacings = header.get("spacings", np.full(len(header["sizes"]), np.nan))[axes]
        if np.isnan(spacings[header["sizes"][axes] > 1]).any():
            return None, False
        affine[range(len(axes)), range(len(axes))] = np.nan_to_num(spacings, nan=1.0)
    units = header.get("space units", [])[:3]
    if not units and "units" in header:
        units = [header["units"][axis] for axis in axes if axis < len(header["units"])]
    origin = header.get("space origin", np.zeros(3))[:3]
    affine[: len(origin), 3] = origin
    for index, unit in enumerate(units):
        scale = _MILLIMETERS_BY_UNIT.get(unit.strip('"').lower().removesuffix("s"))
        if scale is None:
            raise InputError(path, f"its unit '{unit}' is not mm, cm, m, um or inch")
        affine[index] *= scale
    if len(axes) == 2:
        affine[:3, 2] = np.cross(affine[:3, 0], affine[:3, 1])
    space = header.get("space", "").lower()
    letters = "".join(word[:1] for word in space.split("-")) if "-" in space else space
    if "space directions" in header and letters[:3] in ("ras", "las", "lps"):
        return np.diag([*(_RAS_SIGNS[letter] for letter in letters[:3]), 1]) @ affine, True
    return LPS_TO_RAS @ affine, False


def _read_segments(header: dict[str, Any]) -> dict[int, Segment]:
    """Return Slicer's segments by label value, or by position if layers repeat a value."""
    numbers = sorted(
        {int(found[1]) for key in header if (found := re.match(r"Segment(\d+)_", key))}
    )
    segments = [
        Segment(
            header.get(f"Segment{number}_Name", ""),
            int(header.get(f"Segment{number}_LabelValue", 1)),
            # Before Slicer 4.11, each segment had its own layer and no 'Layer' field.
            int(header.get(f"Segment{number}_Layer", number)),
        )
        for number in numbers
    ]
    by_value = {segment.value: segment for segment in segments}
    return by_value if len(by_value) == len(segments) else dict(enumerate(segments, 1))


def _check_decompressed_size(path: Path, stream: BinaryIO, encoding: str, max_bytes: int) -> None:
    """pynrrd decompresses everything before it compares the size with the header's."""
    if opener := {"gz": gzip.open, "bz": bz2.open}.get(encoding[:2]):
        start = stream.tell()
        with opener(stream) as decompressed:  # type: ignore[operator]
            decompressed.seek(max_bytes)
            if decompressed.read(1):
                raise InputError(path, "it unpacks to more than its header declares")
        stream.seek(start)
