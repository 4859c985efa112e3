"""Reading the DICOM attributes that assign a file to a series and position its frames."""

import re
import warnings
import zlib
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import pydicom
from pydicom import uid
from pydicom.filereader import read_dataset, read_preamble
from pydicom.tag import BaseTag, Tag

from tumorscope.core.study import parse_date
from tumorscope.io.dicom_attributes import (
    GROUP_TAGS,
    FramePlane,
    get_text,
    get_values,
    parse_vector,
    read_acquisition_tags,
    read_frame_plane,
)
from tumorscope.io.limits import check_size
from tumorscope.io.sequences import AcquisitionTags, SequenceGuess, infer_sequence_from_tags
from tumorscope.utils.errors import InputError

# pydicom's warnings about nonconforming values quote those values, which may name a patient.
warnings.filterwarnings("ignore", module="pydicom")

MAX_INFLATED_BYTES = 512 * 2**20
_NON_SCAN_MODALITIES = {"SEG", "RTDOSE", "RTSTRUCT", "SR", "PR", "KO", "DOC", "REG"}
_NATIVE_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
_PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"
# `read_header` parses these attributes only. The shared ones are mostly equal within a series.
_INSTANCE_TAGS = [Tag("SOPInstanceUID"), Tag("ImagePositionPatient")]
_SHARED_KEYWORDS = """
    SpecificCharacterSet SOPClassUID Modality PatientID PatientName StudyDate StudyInstanceUID
    SeriesInstanceUID SeriesNumber SeriesDescription ProtocolName ImageType ScanningSequence
    EchoTime RepetitionTime InversionTime InversionTimes EffectiveEchoTime AcquisitionContrast
    ContrastBolusAgent ContrastBolusAgentSequence ContrastBolusAgentAdministered
    ImageOrientationPatient PixelSpacing SliceThickness NumberOfFrames Rows Columns
    SamplesPerPixel PhotometricInterpretation BitsAllocated BitsStored PixelRepresentation
    RescaleSlope RescaleIntercept ModalityLUTSequence PresentationLUTShape PixelPaddingValue
"""
_SHARED_TAGS = [Tag(keyword) for keyword in _SHARED_KEYWORDS.split()]
_HEADER_TAGS = _SHARED_TAGS + GROUP_TAGS + _INSTANCE_TAGS


class NotAnImageError(InputError):
    """A valid DICOM object that is not a scan: skipped in a directory, an error if named."""


@dataclass(frozen=True, slots=True)
class DicomHeader:
    """The attributes of one file that are kept while files are grouped into series.

    Attributes:
        study: The patient ID and the study UID.
        name: The series number and description, without any part of the patient's name.
        frames: The frame count.
        shape: The numbers of rows and of columns.
        plane: The plane of the first frame.
        pixel_attributes: For one uncompressed grayscale frame, the attributes that decode it.
        pixel_offset: The file offset of that frame, which then needs no second parse.
    """

    path: Path
    modality: str
    patient: str | None = field(repr=False)
    date: str | None = field(repr=False)
    study: str = field(repr=False)
    series_uid: str = field(repr=False)
    instance_uid: str = field(repr=False)
    name: str
    tags: AcquisitionTags = field(repr=False)
    frames: int
    shape: tuple[int, int]
    plane: FramePlane = field(compare=False)
    pixel_attributes: pydicom.Dataset | None = field(default=None, repr=False, compare=False)
    pixel_offset: int | None = None

    @property
    def guess(self) -> SequenceGuess:
        return _infer_sequence(self.tags)


_infer_sequence = lru_cache(maxsize=256)(infer_sequence_from_tags)


def open_dicom(path: Path, *, pixels: bool) -> pydicom.Dataset:
    """Return the data set in `path`, with its pixel data if `pixels` is true."""
    with path.open("rb") as stream:
        return _parse_stream(path, stream, pixels=pixels)


def read_header(path: Path, cache: dict[Hashable, DicomHeader] | None = None) -> DicomHeader:
    """Read the header of the DICOM image at `path`.

    Args:
        path: The file.
        cache: Pass one dictionary for many files, so that equal attributes are converted once.

    Raises:
        NotAnImageError: The file is another kind of DICOM object.
        InputError: The header is incomplete, or the image exceeds the size limits.
    """
    with path.open("rb") as stream:
        dataset = _parse_stream(path, stream, pixels=False, tags=_HEADER_TAGS)
        pixel_offset = _locate_pixels(stream, dataset)
    key = _get_shared_key(path, dataset)
    if cache is None or key is None:
        return replace(_build_header(path, dataset), pixel_offset=pixel_offset)
    if key not in cache:
        cache[key] = _build_header(path, dataset)
    shared = cache[key]
    position = parse_vector(dataset.get("ImagePositionPatient"), 3)
    return replace(
        shared,
        path=path,
        instance_uid=get_text(dataset, "SOPInstanceUID") or str(path),
        plane=replace(shared.plane, position=position),
        pixel_offset=pixel_offset,
    )


def _parse_stream(
    path: Path, stream: BinaryIO, *, pixels: bool, tags: list[BaseTag] | None = None
) -> pydicom.Dataset:
    _check_inflated_size(path, stream)
    stream.seek(0)
    dataset = pydicom.dcmread(stream, force=True, stop_before_pixels=not pixels, specific_tags=tags)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit = dataset.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def _locate_pixels(stream: BinaryIO, dataset: pydicom.Dataset) -> int | None:
    """Return the offset of uncompressed pixels, with `stream` at the end of the header."""
    if dataset.file_meta.TransferSyntaxUID not in _NATIVE_SYNTAXES:
        return None
    element_header = stream.read(8)
    if element_header[4:8] in (b"OW\0\0", b"OB\0\0"):  # Explicit VR has a separate length.
        element_header += stream.read(4)
    is_encapsulated = element_header.endswith(b"\xff" * 4)
    is_native = element_header.startswith(_PIXEL_DATA_TAG) and not is_encapsulated
    return stream.tell() if is_native else None


def _get_shared_key(path: Path, dataset: pydicom.Dataset) -> Hashable | None:
    """Return the undecoded shared attributes, or `None` if a sequence prevents comparing them."""
    elements = [dataset.get_item(tag) for tag in _SHARED_TAGS if tag in dataset]
    values = [element.value for element in elements]
    is_enhanced = any(tag in dataset for tag in GROUP_TAGS)
    if is_enhanced or any(isinstance(value, pydicom.Sequence) for value in values):
        return None
    tags = tuple(int(element.tag) for element in elements)
    return path.parent, dataset.file_meta.TransferSyntaxUID, tags, repr(values)


def _build_header(path: Path, dataset: pydicom.Dataset) -> DicomHeader:
    modality = get_text(dataset, "Modality").upper()
    sop_class = uid.UID(
        dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID", "")
    )
    has_rows = "Rows" in dataset
    if not has_rows and (not sop_class or "Image Storage" in sop_class.name):
        raise InputError(path, "the DICOM header has no Rows (0028,0010); it may be cut short")
    if not has_rows or modality in _NON_SCAN_MODALITIES or "Spectroscopy" in sop_class.name:
        raise NotAnImageError(path, f"this DICOM object is not a scan ({sop_class.name})")
    frame_count = int(dataset.get("NumberOfFrames") or 1)
    check_size(path, (dataset.Columns, dataset.Rows, frame_count))
    patient = get_text(dataset, "PatientID")
    series_uid = get_text(dataset, "SeriesInstanceUID") or str(path.parent)
    tags = read_acquisition_tags(dataset)
    is_simple = frame_count == 1 and dataset.get("BitsAllocated") in (8, 16)
    is_gray = str(dataset.get("PhotometricInterpretation")).startswith("MONOCHROME")
    return DicomHeader(
        path=path,
        modality=modality,
        patient=patient or None,
        date=parse_date(get_text(dataset, "StudyDate")),
        study=f"{patient}/{dataset.get('StudyInstanceUID') or series_uid}",
        series_uid=series_uid,
        instance_uid=get_text(dataset, "SOPInstanceUID") or str(path),
        name=_format_series_name(dataset, tags.description),
        tags=tags,
        frames=frame_count,
        shape=(dataset.Rows, dataset.Columns),
        plane=read_frame_plane(dataset, 0),
        pixel_attributes=dataset if is_simple and is_gray else None,
    )


def read_referenced_paths(path: Path) -> list[tuple[str, ...]]:
    """Return the path components of each file that the DICOMDIR at `path` lists."""
    records = open_dicom(path, pixels=False).get("DirectoryRecordSequence") or ()
    return list(filter(None, (get_values(record, "ReferencedFileID") for record in records)))


def _check_inflated_size(path: Path, stream: BinaryIO) -> None:
    """Refuse a Deflated file past the limit, because pydicom inflates all of it in memory."""
    read_preamble(stream, force=True)
    file_meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
    if file_meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        return
    decompressor, byte_count = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while not decompressor.eof and (block := stream.read(2**14)):
        byte_count += len(decompressor.decompress(block))
        if byte_count > MAX_INFLATED_BYTES:
            raise InputError(path, f"it inflates past the limit of {MAX_INFLATED_BYTES >> 20} MB")


def _format_series_name(dataset: pydicom.Dataset, description: str) -> str:
    """Return the series number and `description`, unless that contains the patient's name or ID."""
    identity = f"{dataset.get('PatientName', '')}^{dataset.get('PatientID', '')}".lower()
    if any(len(part) > 2 and part in description.lower() for part in re.split("[ _^]", identity)):
        description = ""
    return f"{dataset.get('SeriesNumber') or ''} {description}".strip() or "unnamed"
