"""MetaImage files: .mha, and .mhd with its data file.

ITK's reader is not used, because it returns uninitialized voxels for damaged compressed data.
"""

import math
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tumorscope.io.detached_data import locate_data_file
from tumorscope.io.limits import check_size
from tumorscope.io.volumes import StoredVolume, VolumeFile, build_itk_affine, get_itk_shape
from tumorscope.utils.errors import InputError

_DTYPES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}
_MAX_HEADER_BYTES = 2**20
_MAX_DIMENSIONS = 10
_DETECT_ZLIB_OR_GZIP = zlib.MAX_WBITS | 32


@contextmanager
def open_metaimage(path: Path) -> Iterator[VolumeFile]:
    """Open a .mha file, or a .mhd header with its data file beside it."""
    with path.open("rb") as stream:
        header = _read_header(path, stream)
        data_path, data_offset = path, stream.tell()
    if header["ElementDataFile"].upper() != "LOCAL":
        data_path, data_offset = locate_data_file(path, header["ElementDataFile"]), 0
    size = [int(length) for length in header["DimSize"].split()]
    if not 0 < len(size) <= _MAX_DIMENSIONS:
        raise InputError(path, f"its DimSize has {len(size)} values")
    component_count = int(header.get("ElementNumberOfChannels", 1))
    shape = get_itk_shape(path, size, component_count)
    affine = _build_affine(header, len(size))

    @cache
    def read_channels() -> np.ndarray:
        check_size(path, shape)
        with data_path.open("rb") as stream:
            stream.seek(data_offset)
            values = _read_values(path, stream, header, math.prod(shape))
        # The components of one voxel are adjacent in the file.
        voxels = np.moveaxis(values.reshape((component_count, *size), order="F"), 0, -1)
        return voxels.reshape((*shape[:3], -1), order="F")

    yield VolumeFile(
        shape, lambda index: StoredVolume(read_channels()[..., index], affine, True, "MetaImage")
    )


def _read_header(path: Path, stream: BinaryIO) -> dict[str, str]:
    header: dict[str, str] = {}
    while "ElementDataFile" not in header:
        line = stream.readline(_MAX_HEADER_BYTES)
        if not line or stream.tell() > _MAX_HEADER_BYTES:
            break
        key, _, value = line.decode(errors="replace").partition("=")
        header[key.strip()] = value.strip()
    for key in ("DimSize", "ElementType", "ElementDataFile"):
        if key not in header:
            raise InputError(path, f"its MetaImage header has no {key}; it may be cut short")
    if header["ElementType"] not in _DTYPES or header.get("BinaryData", "").lower() == "false":
        raise InputError(path, "its ElementType is not a binary scalar type")
    return header


def _build_affine(header: dict[str, str], axis_count: int) -> np.ndarray | None:
    def get_numbers(*keys: str) -> list[float]:
        text = next((header[key] for key in keys if key in header), "")
        return [float(number) for number in text.split()]

    spacing = get_numbers("ElementSpacing", "ElementSize")
    if not spacing:
        return None
    matrix = get_numbers("TransformMatrix", "Rotation", "Orientation") or np.eye(axis_count)
    # MetaImage lists one axis' direction after the other, which is the transpose of ITK's order.
    direction = np.reshape(matrix, (axis_count, axis_count)).T.ravel().tolist()
    origin = get_numbers("Offset", "Position", "Origin") or [0.0] * axis_count
    return build_itk_affine(direction, spacing, origin)


def _read_values(path: Path, stream: BinaryIO, header: dict[str, str], count: int) -> np.ndarray:
    def is_set(key: str) -> bool:
        return header.get(key, "").lower() in ("true", "1")

    is_big_endian = is_set("BinaryDataByteOrderMSB") or is_set("ElementByteOrderMSB")
    dtype = np.dtype((">" if is_big_endian else "<") + _DTYPES[header["ElementType"]])
    byte_count = count * dtype.itemsize
    header_size = int(header.get("HeaderSize", 0))
    if header_size > 0:
        stream.seek(header_size)
    if is_set("CompressedData"):
        decompressor = zlib.decompressobj(_DETECT_ZLIB_OR_GZIP)
        content = decompressor.decompress(stream.read(), byte_count + 1)
        if len(content) > byte_count:
            raise InputError(path, "it unpacks to more than its header declares")
        if not decompressor.eof:
            raise EOFError("the compressed voxels end early")
    else:
        if header_size == -1:
            stream.seek(-byte_count, os.SEEK_END)
        content = stream.read(byte_count)
    if len(content) < byte_count:
        raise EOFError(f"expected {byte_count} bytes of voxels, found {len(content)}")
    return np.frombuffer(content, dtype).astype(dtype.newbyteorder("="), copy=False)
