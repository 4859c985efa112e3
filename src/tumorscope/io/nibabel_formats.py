"""NIfTI, Analyze and MGH files, read with nibabel."""

import gzip
import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.freesurfer.mghformat import MGHHeader

from tumorscope.core.series import convert_to_real
from tumorscope.io.formats import find_sibling
from tumorscope.io.volumes import StoredVolume, VolumeFile, normalize_shape
from tumorscope.utils.errors import InputError

_MILLIMETERS_BY_UNIT_CODE = {1: 1000.0, 3: 0.001}
_SPATIAL_UNIT_BITS = 0b111
_MAX_FORM_DIFFERENCE_MM = 0.5
# Converters write millimeters under a wrong unit code. No head is outside these extents.
_PLAUSIBLE_EXTENT_MM = (5.0, 2000.0)

# nibabel reports each header field that it repairs, without the name of the file.
_SILENT_LOGGER = logging.Logger(__name__, logging.CRITICAL + 1)


@contextmanager
def open_nifti(path: Path) -> Iterator[VolumeFile]:
    """Open a NIfTI-1 or NIfTI-2 file, gzipped or not."""
    with _open_stream(path) as stream:
        block = stream.read(nibabel.Nifti2Header.sizeof_hdr)
        if block[344:347] == b"n+1":
            header = _parse_header(nibabel.Nifti1Header, block)
        elif block[4:7] == b"n+2":
            header = _parse_header(nibabel.Nifti2Header, block)
        else:
            raise InputError(path, "this is not a single-file NIfTI volume")
        yield _wrap_stream(path, stream, header, "NIfTI")


@contextmanager
def open_analyze(path: Path) -> Iterator[VolumeFile]:
    """Open an Analyze or NIfTI pair, given its .hdr or its .img file."""
    header_path, data_path = find_sibling(path, ".hdr"), find_sibling(path, ".img")
    if header_path is None or data_path is None:
        raise InputError(path, "the .img file that holds its voxels is not beside it")
    with _open_stream(header_path) as stream:
        block = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    if block[344:347] == b"ni1":
        header, encoding = _parse_header(nibabel.nifti1.Nifti1PairHeader, block), "NIfTI"
    elif block[4:7] == b"ni2":
        header, encoding = _parse_header(nibabel.nifti2.Nifti2PairHeader, block), "NIfTI"
    else:
        header, encoding = _parse_header(nibabel.Spm2AnalyzeHeader, block), "Analyze"
    # Raw voxels can begin with the gzip signature, so the suffix decides.
    with gzip.open(data_path) if data_path.suffix == ".gz" else data_path.open("rb") as stream:
        yield _wrap_stream(path, stream, header, encoding)


@contextmanager
def open_mgh(path: Path) -> Iterator[VolumeFile]:
    """Open a FreeSurfer .mgh or .mgz file."""
    with _open_stream(path) as stream:
        header = MGHHeader(stream.read(MGHHeader.template_dtype.itemsize), check=False)
        header.check_fix(_SILENT_LOGGER)
        yield _wrap_stream(path, stream, header, "MGH")


def wrap_nibabel_image(name: Path, image: Any) -> VolumeFile:
    """Return an in-memory nibabel `image`, which errors call `name`, as a volume file."""
    shape = normalize_shape(name, image.shape)
    _check_scalar_dtype(name, image.get_data_dtype())
    header = image.header
    affine, oriented, qform = _read_affines(header, shape)
    if image.affine is not None and not np.allclose(image.affine, header.get_best_affine()):
        affine, oriented, qform = np.array(image.affine), True, None

    def read_channel(index: int) -> StoredVolume:
        voxels = image.dataobj[(..., *np.unravel_index(index, shape[3:], order="F"))]
        return StoredVolume(np.reshape(voxels, shape[:3]), affine, oriented, "NIfTI", qform)

    return VolumeFile(shape, read_channel)


@contextmanager
def _open_stream(path: Path) -> Iterator[Any]:
    with path.open("rb") as raw:
        yield gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw


def _parse_header(header_class: Any, block: bytes) -> Any:
    header = header_class(block[: header_class.sizeof_hdr], check=False)
    missing_spacing = header["pixdim"][1:4] == 0
    header.check_fix(_SILENT_LOGGER)
    # nibabel replaces a missing spacing with 1 mm, which only an sform makes harmless.
    if not (header.get("sform_code")):
        is_used = np.array([*header.get_data_shape(), 1, 1][:3]) > 1
        header["pixdim"][1:4][missing_spacing & is_used] = 0
    return header


def _wrap_stream(path: Path, stream: Any, header: Any, encoding: str) -> VolumeFile:
    shape = normalize_shape(path, header.get_data_shape())
    dtype = header.get_data_dtype()
    _check_scalar_dtype(path, dtype)
    affine, oriented, qform = _read_affines(header, shape)
    slope, intercept = header.get_slope_inter()
    scaling = (1 if slope is None else slope, intercept or 0)
    byte_count = math.prod(shape[:3]) * dtype.itemsize

    def read_channel(index: int) -> StoredVolume:
        stream.seek(header.get_data_offset() + index * byte_count)
        content = stream.read(byte_count)
        if len(content) < byte_count:
            raise EOFError(f"expected {byte_count} bytes of voxels, found {len(content)}")
        voxels = convert_to_real(np.frombuffer(content, dtype).reshape(shape[:3], order="F"))
        if scaling != (1, 0):
            voxels = voxels * np.float32(scaling[0]) + np.float32(scaling[1])
        return StoredVolume(voxels, affine, oriented, encoding, qform)

    intent = header["intent_name"].item() if isinstance(header, nibabel.Nifti1Header) else b""
    return VolumeFile(shape, read_channel, intent=intent.decode(errors="replace"))


def _check_scalar_dtype(path: Path, dtype: np.dtype) -> None:
    if dtype.names:
        raise InputError(path, "this volume holds color voxels, not MR intensities")


def _read_affines(
    header: Any, shape: tuple[int, ...]
) -> tuple[np.ndarray | None, bool, np.ndarray | None]:
    """Return the `affine`, `oriented` and `qform` fields of a `StoredVolume`."""
    affine = np.array(header.get_best_affine(), float)
    if not isinstance(header, nibabel.Nifti1Header):
        # Analyze does not record whether the first axis runs left or right.
        oriented = not isinstance(header, nibabel.AnalyzeHeader)
        return (affine if np.all(header.get_zooms()[:3]) else None), oriented, None
    if not header["sform_code"] and not np.all(header.get_zooms()[:3]):
        return None, False, None
    scale = _MILLIMETERS_BY_UNIT_CODE.get(int(header["xyzt_units"]) & _SPATIAL_UNIT_BITS, 1.0)
    extent = (np.linalg.norm(affine[:3, :3], axis=0) * shape[:3]).max()
    if not _PLAUSIBLE_EXTENT_MM[0] < extent * scale < _PLAUSIBLE_EXTENT_MM[1]:
        scale = 1.0
    to_millimeters = np.diag([scale, scale, scale, 1])
    affine = to_millimeters @ affine
    qform = _read_stated_qform(header) if header["sform_code"] else None
    if qform is not None:
        qform = to_millimeters @ qform
        if np.abs(qform - affine)[:3].dot([*shape[:3], 1]).max() < _MAX_FORM_DIFFERENCE_MM:
            qform = None
    return affine, bool(header["sform_code"] or header["qform_code"]), qform


def _read_stated_qform(header: Any) -> np.ndarray | None:
    """Return the qform, unless it is unset, invalid, or coded with all its fields left at zero."""
    fields = ("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z")
    if not header["qform_code"] or not any(header[name] for name in fields):
        return None
    try:
        qform = header.get_qform()
    except (ValueError, nibabel.spatialimages.HeaderDataError):
        return None
    return qform if np.isfinite(qform).all() else None
