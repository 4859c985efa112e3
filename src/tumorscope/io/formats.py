"""Identifying a file's format by its content, and the file names that scans can have."""

from enum import StrEnum
from pathlib import Path

from tumorscope.io.read_errors import wrap_read_errors


class FileFormat(StrEnum):
    """A format, with the name that messages give it."""

    DICOM = "DICOM"
    IMAGE = "image"
    """Any format that Pillow decodes, other than TIFF."""
    TIFF = "TIFF"
    NIFTI = "NIfTI"
    ANALYZE = "Analyze"
    """Either file of an Analyze or NIfTI pair."""
    MGH = "MGH"
    NRRD = "NRRD"
    METAIMAGE = "MetaImage"
    NUMPY = "NumPy"
    MATLAB = "MATLAB"
    ZIP = "zip"
    GZIP = "gzip"
    """A gzip stream, which is read as NIfTI."""


IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".tif", ".tiff", ".bmp", ".dib"),
    *(".webp", ".gif", ".avif", ".jp2", ".j2k", ".j2c", ".jpc", ".jpf", ".jpx"),
    *(".pgm", ".ppm", ".pbm", ".pnm", ".pfm", ".tga", ".pcx", ".qoi", ".sgi", ".ras", ".psd"),
)
VOLUME_SUFFIXES = (
    *(".nii", ".nii.gz", ".nrrd", ".nhdr", ".mgz", ".mgh", ".mha", ".mhd"),
    *(".hdr", ".hdr.gz", ".img", ".img.gz"),
)
UNSUPPORTED_SUFFIXES = (
    *(".heic", ".heif", ".mnc", ".mnc.gz", ".par", ".rec", ".brik", ".brik.gz", ".mif"),
    *(".mif.gz", ".gipl", ".gipl.gz", ".vtk", ".vti", ".npz", ".h5", ".hdf5", ".raw", ".zraw"),
    *(".jxl", ".raw.gz", ".nii.bz2", ".nii.zst", ".dcm.gz"),
)
"""Files that may hold a scan, and that are refused by name rather than skipped."""
SCAN_SUFFIXES = (*IMAGE_SUFFIXES, *VOLUME_SUFFIXES, ".npy", ".mat", *UNSUPPORTED_SUFFIXES)

_SIGNATURE_LENGTH = 348
_GZIP_SIGNATURE = b"\x1f\x8b"
# Entries are (format, offset, bytes). DICOM is first because its preamble may hold a TIFF header,
# and last for files that were saved without a preamble.
_SIGNATURES = (
    (FileFormat.DICOM, 128, b"DICM"),
    (FileFormat.IMAGE, 0, b"\xff\xd8\xff"),
    (FileFormat.IMAGE, 0, b"\x89PNG"),
    (FileFormat.IMAGE, 8, b"WEBP"),
    (FileFormat.NIFTI, 344, b"n+1\0"),
    (FileFormat.NIFTI, 4, b"n+2\0"),
    (FileFormat.GZIP, 0, _GZIP_SIGNATURE),
    (FileFormat.NRRD, 0, b"NRRD"),
    (FileFormat.TIFF, 0, b"II*\0"),
    (FileFormat.TIFF, 0, b"MM\0*"),
    (FileFormat.TIFF, 0, b"II+\0"),
    (FileFormat.TIFF, 0, b"MM\0+"),
    (FileFormat.MATLAB, 0, b"MATLAB"),
    (FileFormat.MATLAB, 0, b"\x89HDF"),
    (FileFormat.ZIP, 0, b"PK\x03\x04"),
    (FileFormat.NUMPY, 0, b"\x93NUMPY"),
    (FileFormat.METAIMAGE, 0, b"ObjectType"),
    (FileFormat.METAIMAGE, 0, b"NDims"),
    (FileFormat.IMAGE, 0, b"GIF8"),
    (FileFormat.IMAGE, 4, b"ftypavif"),
    (FileFormat.IMAGE, 4, b"jP  \r\n"),
    (FileFormat.IMAGE, 0, b"\xff\x4f\xff\x51"),
    (FileFormat.IMAGE, 0, b"BM"),
    (FileFormat.DICOM, 0, b"\x08\0"),
    (FileFormat.DICOM, 0, b"\x02\0\0\0UL"),
)
# These formats have no reliable signature.
_FORMATS_BY_SUFFIX = (
    (FileFormat.MGH, (".mgz", ".mgh")),
    (FileFormat.METAIMAGE, (".mha", ".mhd")),
    (FileFormat.ANALYZE, (".hdr", ".hdr.gz")),
)
_HEADER_SUFFIXES = {
    ".img": (".hdr", ".nhdr", ".mhd"),
    ".raw": (".mhd", ".nhdr"),
    ".zraw": (".mhd",),
    ".rec": (".par",),
}


def detect_format(path: Path) -> FileFormat | None:
    """Return the format of the file at `path`, or `None` if it is no known format or no file."""
    with wrap_read_errors(path, "input"):
        if not path.is_file() and path.exists():
            return None
        with path.open("rb", buffering=0) as stream:
            start = stream.read(_SIGNATURE_LENGTH)
    name = path.name.lower()
    if name.endswith((".img", ".img.gz")) and find_sibling(path, ".hdr"):
        return FileFormat.ANALYZE
    detected = _match_signature(start)
    if detected in (None, FileFormat.GZIP) and start:
        for file_format, suffixes in _FORMATS_BY_SUFFIX:
            if name.endswith(suffixes):
                return file_format
    return detected


def is_companion_file(path: Path) -> bool:
    """Return whether `path` holds the voxels of a header file beside it, such as `a.raw`."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return any(find_sibling(path, header) for header in _HEADER_SUFFIXES.get(suffix, ()))


def find_sibling(path: Path, suffix: str) -> Path | None:
    """Return the file that has the stem of `path` and `suffix`, in either case or gzipped."""
    base = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    candidates = (base.with_suffix(each) for each in (suffix, suffix.upper(), f"{suffix}.gz"))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def _match_signature(start: bytes) -> FileFormat | None:
    for file_format, offset, signature in _SIGNATURES:
        if start.startswith(signature, offset):
            return file_format
    return None
