"""Reading any supported file as a `Series`. Formats are told apart by content."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from tumorscope.core.series import Series
from tumorscope.io.figshare import read_figshare
from tumorscope.io.formats import IMAGE_SUFFIXES, VOLUME_SUFFIXES, FileFormat, detect_format
from tumorscope.io.images import (
    UnknownImageError,
    convert_array_to_gray,
    convert_image_to_gray,
    read_image,
    read_tiff,
)
from tumorscope.io.limits import check_size
from tumorscope.io.read_errors import wrap_read_errors
from tumorscope.io.volumes import (
    StoredVolume,
    VolumeFile,
    build_channel_series,
    build_series,
    format_shape,
    normalize_shape,
)
from tumorscope.utils.errors import InputError

__all__ = [
    "IMAGE_SUFFIXES",
    "VOLUME_FORMATS",
    "VOLUME_SUFFIXES",
    "count_channels",
    "detect_format",
    "open_volume",
    "read_channels",
    "read_file",
    "read_in_memory_image",
]

VOLUME_FORMATS = (
    FileFormat.NIFTI,
    FileFormat.GZIP,
    FileFormat.ANALYZE,
    FileFormat.MGH,
    FileFormat.NRRD,
    FileFormat.METAIMAGE,
    FileFormat.NUMPY,
)
_UNSUPPORTED_FORMAT = (
    "this is not a JPEG, PNG, TIFF or other supported image, nor a DICOM, NIfTI, NRRD, MGZ, "
    "Analyze, MetaImage or figshare file"
)


def read_file(path: Path, channel: int | None = None) -> Series:
    """Read one file. Raises `InputError`, which names the file and the cause.

    Args:
        path: The file. For a pair of files, this is the header.
        channel: The index of the volume to read from a 4-D file, which is otherwise refused.
    """
    file_format = detect_format(path)
    if file_format not in VOLUME_FORMATS:
        return _read_image_file(path, file_format)
    with open_volume(path, file_format) as file:
        shape = format_shape(file.shape)
        if channel is None and file.channel_count > 1:
            raise InputError(
                path, f"this is a 4-D series ({shape}); save the one 3-D volume to be read"
            )
        if not 0 <= (channel or 0) < file.channel_count:
            raise InputError(path, f"its size is {shape}, so it has no channel {channel}")
        return build_series(path, file.read_channel(channel or 0))


def read_channels(path: Path) -> list[Series]:
    """Read each volume of the 4-D file at `path`, or the one series of any other file."""
    file_format = detect_format(path)
    if file_format not in VOLUME_FORMATS:
        return [_read_image_file(path, file_format)]
    with open_volume(path, file_format) as file:
        return build_channel_series(path, file)


def count_channels(path: Path) -> int:
    """Return the number of series that `read_channels` would give, from the header alone."""
    file_format = detect_format(path)
    if file_format not in VOLUME_FORMATS:
        return 1
    with open_volume(path, file_format) as file:
        return file.channel_count


@contextmanager
def open_volume(path: Path, file_format: FileFormat | None) -> Iterator[VolumeFile]:
    """Open `path`, whose `file_format` is one of `VOLUME_FORMATS`, and wrap the block's errors."""
    with wrap_read_errors(path, str(file_format)), _open_format(path, file_format) as file:
        yield file


def read_in_memory_image(image: np.ndarray | Image.Image, name: str) -> Series:
    """Read a PIL image, or a 2-D array with or without a color axis, that errors call `name`."""
    if isinstance(image, Image.Image):
        check_size(Path(name), image.size)
        with wrap_read_errors(name, FileFormat.IMAGE):
            return Series(convert_image_to_gray(image)[None])
    if not _is_image_shape(image.shape) or image.dtype.kind not in "biuf":
        raise InputError(
            name,
            f"a {image.dtype} array of shape {image.shape} is not a slice; "
            "pass a volume as a NIfTI, NRRD or DICOM path, which gives its orientation",
        )
    check_size(Path(name), image.shape[:2])
    return Series(convert_array_to_gray(image)[None])


def _is_image_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and shape[2] in (1, 3, 4))


def _read_image_file(path: Path, file_format: FileFormat | None) -> Series:
    if file_format in _IMAGE_READERS:
        with wrap_read_errors(path, file_format):
            return _IMAGE_READERS[file_format](path)
    if not path.is_file():
        raise InputError(path, _UNSUPPORTED_FORMAT)
    try:
        with wrap_read_errors(path, FileFormat.IMAGE):
            if not path.stat().st_size:
                raise InputError(path, "the file is empty")
            return read_image(path)
    except UnknownImageError as error:
        raise InputError(path, _UNSUPPORTED_FORMAT) from error


def _open_format(path: Path, file_format: FileFormat | None) -> AbstractContextManager[VolumeFile]:
    """Import the library for `file_format`, and open `path` with it."""
    if file_format == FileFormat.NUMPY:
        return _open_numpy(path)
    if file_format == FileFormat.NRRD:
        from tumorscope.io.nrrd_format import open_nrrd

        return open_nrrd(path)
    if file_format == FileFormat.METAIMAGE:
        from tumorscope.io.metaimage_format import open_metaimage

        return open_metaimage(path)
    from tumorscope.io.nibabel_formats import open_analyze, open_mgh, open_nifti

    if file_format == FileFormat.ANALYZE:
        return open_analyze(path)
    return open_mgh(path) if file_format == FileFormat.MGH else open_nifti(path)


@contextmanager
def _open_numpy(path: Path) -> Iterator[VolumeFile]:
    """Open a .npy file as an image, or as a volume without geometry, which only a mask can be."""
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    if array.dtype.kind not in "biuf" or array.ndim not in (2, 3):
        raise InputError(path, f"a {array.dtype} array of shape {array.shape} is not a scan")
    is_image = _is_image_shape(array.shape)
    shape = normalize_shape(path, array.shape[1::-1] if is_image else array.shape)

    def read_channel(index: int) -> StoredVolume:
        voxels = np.array(array)
        if is_image:
            voxels = convert_array_to_gray(voxels).T[..., None]
        return StoredVolume(voxels, None, False, FileFormat.NUMPY)

    yield VolumeFile(shape, read_channel)


def _read_dicom_file(path: Path) -> Series:
    from tumorscope.io.dicom import read_series
    from tumorscope.io.dicom_headers import read_header

    return read_series([read_header(path)])


_IMAGE_READERS = {
    FileFormat.IMAGE: read_image,
    FileFormat.TIFF: read_tiff,
    FileFormat.DICOM: _read_dicom_file,
    FileFormat.MATLAB: read_figshare,
}
