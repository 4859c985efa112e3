"""The mask and the overlay of a finding, in a form that is cheap to keep for many findings."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from tumorscope.core.geometry import Geometry
from tumorscope.core.label_map import LabelMap
from tumorscope.core.series import Series
from tumorscope.measurement.components import Box, find_bounding_box
from tumorscope.transforms.overlays import SliceLayers, get_edge_markers
from tumorscope.utils.errors import UsageError


@dataclass(frozen=True, slots=True)
class PackedArray:
    """A 3-D label array, stored as the compressed bounding box of its non-zero values."""

    shape: tuple[int, ...]
    dtype: np.dtype
    box: Box | None
    content: bytes

    @classmethod
    def from_array(cls, values: np.ndarray) -> "PackedArray":
        """Compress `values`."""
        box = find_bounding_box(values)
        content = b"" if box is None else zlib.compress(values[box].tobytes(), 1)
        return cls(values.shape, values.dtype, box, content)

    def to_array(self) -> np.ndarray:
        """Return a new copy of the original array."""
        values = np.zeros(self.shape, self.dtype)
        if self.box is not None:
            cropped = np.frombuffer(zlib.decompress(self.content), self.dtype)
            values[self.box] = cropped.reshape(values[self.box].shape)
        return values


@dataclass(frozen=True, slots=True)
class FindingPixels:
    """What a `Finding` keeps in order to give its masks and its overlay on request.

    Attributes:
        mask: The lesion IDs, in the viewing order.
        compartments: The `Compartment` values, in the viewing order.
        geometry: The geometry of the series.
        is_single_dicom: Whether the series is one DICOM image, which is displayed as stored.
        key_slice: The index of the slice that the overlay shows.
        key_layers: That slice with its layers, if it is kept.
        load_scan: Otherwise, a function that reads the series again.
        checksum: The CRC-32 of a sample of the key slice, to detect an input that has changed.
        heat: A thumbnail of the key slice's heat map.
    """

    mask: PackedArray | None
    compartments: PackedArray | None
    geometry: Geometry | None
    is_single_dicom: bool
    key_slice: int
    key_layers: SliceLayers | None = None
    load_scan: Callable[[], Series] | None = None
    checksum: int = 0
    heat: np.ndarray | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # `load_scan` may be a closure, which cannot be pickled. The masks are kept.
        kept = (self.mask, self.compartments, self.geometry, self.is_single_dicom, self.key_slice)
        return FindingPixels, (*kept, self.key_layers)

    def to_input_order(self, packed: PackedArray | None) -> np.ndarray | None:
        """Return `packed` with the axes of the input: 2-D for an image, (i, j, k) for a volume."""
        if packed is None:
            return None
        values = packed.to_array()
        if self.geometry is not None and self.is_single_dicom:
            return self.geometry.to_stored(values).T[0]
        if self.geometry is not None:
            return self.geometry.to_stored(values)
        return values[0] if len(values) == 1 else values

    def load_key_layers(self, name: str) -> SliceLayers:
        """Return the key slice with its layers. `name` names the input in error messages."""
        if self.key_layers is not None:
            return self.key_layers
        if self.load_scan is None:
            raise UsageError(f"The pixels of {name} were not kept; predict on it again.")
        scan = self.load_scan()
        if (
            self.key_slice >= len(scan.slices)
            or compute_slice_checksum(scan.slices[self.key_slice]) != self.checksum
        ):
            raise UsageError(f"{name} has changed since this finding was made.")
        mask = None if self.mask is None else self.mask.to_array()
        compartments = None if self.compartments is None else LabelMap(self.compartments.to_array())
        layers = build_slice_layers(scan, self.key_slice, mask, compartments)
        if self.heat is None:
            return layers
        return replace(layers, heat=cv2.resize(self.heat, layers.pixels.shape[::-1]))


def compute_slice_checksum(pixels: np.ndarray) -> int:
    """Return the CRC-32 of the shape and of every fourth row of `pixels`."""
    return zlib.crc32(pixels[::4].tobytes(), hash(pixels.shape) & 0xFFFFFFFF)


def build_slice_layers(
    scan: Series,
    index: int,
    mask: np.ndarray | None,
    compartments: LabelMap | None = None,
    heat: np.ndarray | None = None,
) -> SliceLayers:
    """Return slice `index` of `scan` with the same slice of `mask`, `compartments` and `heat`."""
    whole = None
    if compartments is not None and compartments.has_core and compartments.has_whole:
        whole = compartments.values[index]
    return SliceLayers(
        scan.slices[index],
        None if mask is None else mask[index],
        None if heat is None else heat[index],
        whole,
        scan.aspect,
        get_edge_markers(scan.geometry),
    )
