"""Decoding one manifest row into the records and metadata that the cache stores."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypedDict

import numpy as np
import xxhash

from tumorscope.core.label_map import Compartment, LabelMap
from tumorscope.core.series import Series
from tumorscope.datasets.patient_ids import hash_identifier
from tumorscope.datasets.rows import ManifestRow, read_row
from tumorscope.datasets.slice_selection import SelectedSlice, VolumeSampling, select_slices
from tumorscope.io.read_errors import ResourceError
from tumorscope.similarity import fingerprints
from tumorscope.transforms.background import restore_volume
from tumorscope.transforms.planes import Plane
from tumorscope.transforms.preprocessing import HeadCrop, Preprocessing, preprocess_slice
from tumorscope.utils.errors import InputError

# An adult's brain is smaller than this, and a head is larger.
_MAX_BRAIN_ML = 2300.0


class FileMetadata(TypedDict):
    """What is kept of a row's file besides its pixels."""

    slices: list[SelectedSlice]
    is_volume: bool
    is_unlabeled_volume: bool
    """A volume with a diagnosis that no mask assigns to slices."""
    has_core: bool
    has_whole: bool
    sequence: str
    is_skull_stripped: bool
    label: str | None
    visit: str | None
    patient: str | None
    width: int
    height: int
    bytes: int
    encoding: str
    digest: str
    """A hash of the pixels."""


class DecodeFailure(TypedDict):
    error: str
    is_transient: bool
    """The cause is not in the file, so it must be decoded again next time."""


@dataclass(frozen=True)
class RowDecoder:
    """A picklable function from a row to its records. Its `repr` is part of the cache key.

    Attributes:
        preprocessing: How images and masks are stored. With `None`, only fingerprints are.
        mask_labels: The mask values that count as lesion. By default all non-zero values do.
        sampling: How volumes are cut.
        control_labels: The row labels that mean no tumor.
    """

    preprocessing: Preprocessing | None
    mask_labels: tuple[int, ...]
    sampling: VolumeSampling
    control_labels: tuple[str, ...]

    @cached_property
    def dtype(self) -> np.dtype:
        """One slice's record. `mask` is lesion coverage from 0 to 255, and `core` packed bits."""
        fields: list[Any] = [(name, *layout) for name, layout in fingerprints.FIELDS.items()]
        if self.preprocessing:
            size = self.preprocessing.size
            fields += [(name, np.uint8, (size, size)) for name in ("image", "mask")]
            fields.append(("core", np.uint8, (size, -(-size // 8))))
        return np.dtype(fields)

    def __call__(self, row: ManifestRow) -> tuple[np.ndarray, FileMetadata | DecodeFailure]:
        try:
            return self._decode(row, *read_row(row, self.mask_labels, self.control_labels))
        except InputError as error:
            message = row.source.format_error(error)
            if error.path == str(row.mask):
                message = f"{row.path}: its mask {error}"
            failure = DecodeFailure(error=message, is_transient=isinstance(error, ResourceError))
        except MemoryError:
            message = f"{row.path}: there is not enough memory to decode it"
            failure = DecodeFailure(error=message, is_transient=True)
        return np.zeros(0, self.dtype), failure

    def _decode(
        self, row: ManifestRow, scan: Series, label_map: LabelMap | None
    ) -> tuple[np.ndarray, FileMetadata]:
        is_volume = scan.kind == "volume"
        digest = xxhash.xxh3_128_hexdigest(np.ascontiguousarray(scan.slices).data)
        if is_volume:
            scan = replace(scan, slices=restore_volume(scan.slices)[0])
        is_control = self.sampling.maskless_controls and row.label in self.control_labels
        is_unlabeled_volume = is_volume and label_map is None and not is_control
        if not is_volume:
            selected = [(Plane(0, (1, scan.aspect, 1)), SelectedSlice(0, 0, False, False))]
            if label_map is not None and not label_map.values.any():
                label_map = None
        elif is_unlabeled_volume:
            selected = []
        else:
            selected = select_slices(scan, label_map, self.sampling)
        records = np.zeros(len(selected), self.dtype)
        for record, (plane, entry) in zip(records, selected, strict=True):
            pixels = np.ascontiguousarray(plane.view(scan.slices)[entry.position])
            head_crop = HeadCrop(pixels, plane.aspect)
            for name, value in fingerprints.compute_fingerprint(head_crop).items():
                record[name] = value
            if self.preprocessing is None:
                continue
            preprocessed = preprocess_slice(head_crop, self.preprocessing)
            record["image"] = preprocessed.image
            if label_map is not None and not entry.is_tumor_free:
                values = plane.view(label_map.values)[entry.position]
                record["mask"] = preprocessed.resample_mask(values)
                if label_map.has_core and label_map.has_whole:
                    core = preprocessed.resample_mask(values == Compartment.CORE) > 127
                    record["core"] = np.packbits(core, axis=1)
        return records, FileMetadata(
            slices=[entry for _, entry in selected],
            is_volume=is_volume,
            is_unlabeled_volume=is_unlabeled_volume,
            has_core=label_map is not None and label_map.has_core,
            has_whole=label_map is not None and label_map.has_whole,
            sequence=scan.sequence.value,
            is_skull_stripped=is_volume and _is_skull_stripped(scan),
            label=scan.label,
            visit=hash_identifier(scan.study),
            patient=hash_identifier(scan.patient, strip_repeat_suffix=scan.label is not None),
            width=scan.slices.shape[2],
            height=scan.slices.shape[1],
            bytes=row.source.path.stat().st_size,
            encoding=scan.encoding,
            digest=digest,
        )


def _is_skull_stripped(scan: Series) -> bool:
    assert scan.geometry is not None
    foreground_count = np.count_nonzero(scan.slices != scan.slices[0, 0, 0])
    foreground_ml = foreground_count * scan.geometry.spacing.prod() / 1000
    return bool(foreground_ml < _MAX_BRAIN_ML and foreground_count < 0.5 * scan.slices.size)
