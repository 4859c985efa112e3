"""Images and volumes that are Python objects rather than files."""

import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union

import numpy as np
from PIL import Image

from tumorscope.core.sequences import MrSequence
from tumorscope.core.series import Series
from tumorscope.io.file_names import parse_file_name
from tumorscope.io.read_errors import wrap_read_errors
from tumorscope.io.readers import read_in_memory_image
from tumorscope.io.sequences import SequenceGuess, infer_sequence_from_name
from tumorscope.io.series_source import SeriesSource
from tumorscope.io.study_source import StudySource, select_series
from tumorscope.io.volumes import (
    StoredVolume,
    build_series,
    convert_nibabel_image,
    convert_simpleitk_image,
)
from tumorscope.utils.errors import InputError, UsageError

if TYPE_CHECKING:
    import SimpleITK
    from nibabel.spatialimages import SpatialImage

# Slices from the bottom, rows from the front and columns from the patient's right, in RAS.
_AXIAL_DIRECTIONS = np.array([[0, 0, -1], [0, -1, 0], [1, 0, 0]])


@dataclass(frozen=True, eq=False)
class Volume:
    """A 3-D array with its voxel size, as an input of `predict`.

    Attributes:
        voxels: With `spacing`, axial slices as (slices, rows, columns), in the order of SimpleITK
            and of stacked DICOM images. With `affine`, any axis order.
        spacing: The millimeters between voxels along each axis. It gives no orientation, so
            findings have no side and no position in RAS.
        affine: Instead of `spacing`, the 4x4 map from an index of `voxels` to RAS millimeters.
    """

    voxels: np.ndarray
    spacing: Sequence[float] | None = None
    affine: np.ndarray | None = None


InMemoryInput = Union[
    np.ndarray, Image.Image, Volume, "SpatialImage", "SimpleITK.Image", Mapping[str, Any]
]


@dataclass(frozen=True, eq=False)
class InMemorySource(SeriesSource):
    """A source that converts a Python object.

    Attributes:
        get_item: Returns the object, or `None` if only a weak reference to it was kept.
        is_streamed: Whether the object came from an iterator, which may yield any number of them.
    """

    get_item: Callable[[], Any] = field(default=lambda: None, repr=False)
    is_streamed: bool = False

    @property
    def is_volume(self) -> bool:
        return not isinstance(self.get_item(), np.ndarray | Image.Image)

    @property
    def files(self) -> list[Path]:
        return []

    def read(self) -> Series:
        item = self.get_item()
        if item is None:
            raise UsageError(f"The input {self.name} no longer exists; keep a reference to it.")
        if not self.is_volume:
            return _convert_image(item, self.name)
        with wrap_read_errors(self.path, "volume"):
            channels = _convert_volume(item, self.name)
        if len(channels) > 1:
            cause = f"this is a 4-D image of {len(channels)} volumes; pass them by sequence name"
            raise InputError(self.name, cause)
        return replace(channels[0], sequence=self.sequence, other_sequence=self.guess.other)


def is_in_memory(item: object) -> bool:
    """Return whether `item` is an `InMemoryInput`, without importing nibabel or SimpleITK."""
    is_builtin = isinstance(item, np.ndarray | Image.Image | Volume | Mapping)
    return is_builtin or _is_nibabel_image(item) or _is_simpleitk_image(item)


def wrap_in_memory_input(item: object, *, is_streamed: bool = False) -> StudySource:
    """Return the study of `item`.

    Args:
        item: An image, a volume, or a mapping from sequence names to volumes.
        is_streamed: The value of `InMemorySource.is_streamed`.
    """
    if not isinstance(item, Mapping):
        return StudySource.from_series(replace(_wrap_series(item), is_streamed=is_streamed))
    if not item:
        raise UsageError("The mapping of sequences is empty.")
    sources = []
    for key, value in item.items():
        guess = infer_sequence_from_name(str(key))
        if guess.sequence in (MrSequence.UNKNOWN, MrSequence.OTHER):
            raise UsageError(f"The sequence {key!r} is not T1c, T1, T2 or FLAIR.")
        is_path = isinstance(value, str | Path)
        source = SeriesSource(str(value), Path(value)) if is_path else _wrap_series(value, str(key))
        sources.append(replace(source, declared_guess=guess))
    return select_series("<study>", sources)


def detach_pixels(study: StudySource) -> StudySource | None:
    """Return a source that can read `study` again and that holds no pixels, if there is one.

    A streamed object is referenced weakly. Any other may be a temporary, so it gives `None`.
    """
    primary = study.primary
    if isinstance(primary, InMemorySource) and primary.is_streamed:
        return StudySource.from_series(replace(primary, get_item=weakref.ref(primary.get_item())))
    has_objects = any(isinstance(s, InMemorySource) for s in (*study.series, *study.skipped))
    return None if has_objects else study


def _wrap_series(item: Any, name: str | None = None) -> InMemorySource:
    if isinstance(item, Mapping) or not is_in_memory(item):
        raise UsageError(
            f"A value of type {type(item).__name__} is not an input. Pass a path, an array, a "
            "Volume, or a PIL, nibabel or SimpleITK image."
        )
    guess = SequenceGuess()
    if _is_nibabel_image(item) and (file_name := item.get_filename()):
        guess = parse_file_name(Path(file_name).name).guess
        name = name or str(file_name)
    name = name or ("<array>" if isinstance(item, np.ndarray | Volume) else "<image>")
    return InMemorySource(name, Path(name), declared_guess=guess, get_item=lambda: item)


def _is_nibabel_image(item: object) -> bool:
    module = sys.modules.get("nibabel.spatialimages")
    return module is not None and isinstance(item, module.SpatialImage)


def _is_simpleitk_image(item: object) -> bool:
    module = sys.modules.get("SimpleITK")
    return module is not None and isinstance(item, module.Image)


def _convert_image(item: np.ndarray | Image.Image, name: str) -> Series:
    if isinstance(item, np.ndarray) and item.ndim == 3 and item.shape[2] > 4:
        raise InputError(
            name,
            f"an array of shape {item.shape} is not a slice; "
            "pass a volume as tumorscope.Volume(array, spacing)",
        )
    return read_in_memory_image(item, name)


def _convert_volume(item: Any, name: str) -> list[Series]:
    if _is_nibabel_image(item):
        return convert_nibabel_image(item, name)
    if _is_simpleitk_image(item):
        return convert_simpleitk_image(item, name)
    voxels = np.asarray(item.voxels)
    if voxels.ndim != 3 or voxels.dtype.kind not in "biuf":
        raise InputError(name, f"a {voxels.dtype} array of shape {voxels.shape} is not a volume")
    if (item.spacing is None) == (item.affine is None):
        raise InputError(name, "a Volume needs either spacing or affine")
    if item.affine is not None:
        affine = np.array(item.affine, float)
        if affine.shape != (4, 4):
            raise InputError(name, f"affine has shape {affine.shape}, not (4, 4)")
        return [build_series(name, StoredVolume(voxels, affine, True))]
    spacing = np.array(item.spacing, float)
    if spacing.shape != (3,) or not (np.isfinite(spacing) & (spacing > 0)).all():
        raise InputError(name, f"spacing is {item.spacing}, not three positive numbers")
    affine = np.eye(4)
    affine[:3, :3] = _AXIAL_DIRECTIONS * spacing
    return [build_series(name, StoredVolume(voxels, affine, False))]
