"""Volumes as files store them, and their conversion to `Series`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tumorscope.core.geometry import LPS_TO_RAS, Geometry
from tumorscope.core.series import Series, convert_to_real
from tumorscope.io.limits import check_size
from tumorscope.io.sequences import infer_sequence_from_name
from tumorscope.utils.errors import InputError

_MIN_VOXEL_VOLUME_MM3 = 1e-12
_MAX_COORDINATE_MM = 1e9
_BACKGROUND_SAMPLE_SIZE = 200_000


@dataclass(frozen=True)
class Segment:
    """A named structure of a segmentation file, stored as `value` in channel `channel`."""

    name: str
    value: int
    channel: int = 0


@dataclass(frozen=True)
class StoredVolume:
    """Three-dimensional voxels in the order of their file.

    Attributes:
        voxels: The array, indexed (i, j, k).
        affine: The map from (i, j, k) to RAS millimeters, or `None` if the spacing is unknown.
        oriented: Whether the file states the directions of `affine`, and not only its spacing.
        encoding: The name of the format.
        qform: A NIfTI's qform, if it differs from the sform in `affine`.
        origins: The RAS corner of each slice k, if the slices are unevenly spaced.
    """

    voxels: np.ndarray
    affine: np.ndarray | None
    oriented: bool = True
    encoding: str = "array"
    qform: np.ndarray | None = None
    origins: np.ndarray | None = None


@dataclass(frozen=True)
class VolumeFile:
    """An open volume file whose header has been read.

    Attributes:
        shape: The three spatial lengths, followed by any others.
        read_channel: Decodes the volume at an index of the non-spatial axes.
        segments: The structures that the header names, by label.
        intent: A NIfTI's `intent_name`.
    """

    shape: tuple[int, ...]
    read_channel: Callable[[int], StoredVolume]
    segments: Mapping[int, Segment] = field(default_factory=dict)
    intent: str = ""

    @property
    def channel_count(self) -> int:
        return int(np.prod(self.shape[3:], dtype=object))


@dataclass(frozen=True)
class DualGeometry(Geometry):
    """The geometry of a NIfTI whose `qform` differs from its sform, which is `affine`."""

    qform: np.ndarray | None = None


def normalize_shape(path: Path, shape: Sequence[int]) -> tuple[int, ...]:
    """Return `shape` with at least three axes, after checking it against the size limits."""
    lengths = (*map(int, shape), *[1] * (3 - len(shape)))
    check_size(path, lengths[:3])
    if min(lengths) < 1:
        raise InputError(path, f"its size is {format_shape(lengths)}, which holds no pixels")
    return lengths


def format_shape(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def build_geometry(name: str | Path, volume: StoredVolume) -> Geometry:
    """Return the geometry of `volume`. `name` identifies the input in errors."""
    affine = volume.affine
    if affine is None:
        raise InputError(
            name,
            f"this {volume.encoding} volume states no voxel spacing, so it cannot be measured; "
            "save it with its spacing and orientation",
        )
    if (
        not (np.abs(affine) < _MAX_COORDINATE_MM).all()
        or abs(np.linalg.det(affine)) < _MIN_VOXEL_VOLUME_MM3
    ):
        raise InputError(name, "its orientation matrix is invalid (zero or missing spacing)")
    if volume.qform is None:
        return Geometry.from_affine(
            affine, volume.voxels.shape, oriented=volume.oriented, origins=volume.origins
        )
    if _swaps_left_and_right(affine, volume.qform):
        raise InputError(
            name,
            "its qform and sform disagree on left and right; copy the correct one over the other, "
            "for example with fslorient -copyqform2sform or -copysform2qform",
        )
    geometry: Any = DualGeometry.from_affine(affine, volume.voxels.shape)
    return replace(geometry, qform=volume.qform)


def build_series(name: str | Path, volume: StoredVolume) -> Series:
    """Return `volume` as a series in the viewing order.

    Args:
        name: The input's path or name. It appears in errors, and may tell the sequence.
        volume: The voxels and their geometry. A single slice needs no affine.
    """
    voxels = _fill_zscore_background(convert_to_real(volume.voxels))
    if volume.affine is None and voxels.shape[2] == 1:
        slices, geometry = voxels.T, None
    else:
        geometry = build_geometry(name, volume)
        slices = geometry.to_view(voxels)
    guess = infer_sequence_from_name(Path(name).name)
    return Series(
        np.require(slices, requirements=["C_CONTIGUOUS", "WRITEABLE"]),
        geometry,
        encoding=f"{volume.encoding} {voxels.dtype}",
        sequence=guess.sequence,
        other_sequence=guess.other,
    )


def build_channel_series(name: str | Path, file: VolumeFile) -> list[Series]:
    """Return one series per channel of `file`. `name` is as for `build_series`."""
    check_size(Path(name), file.shape)
    return [build_series(name, file.read_channel(index)) for index in range(file.channel_count)]


def convert_nibabel_image(image: Any, name: str) -> list[Series]:
    """Return one series per channel of a nibabel `image`, which errors call `name`."""
    from tumorscope.io.nibabel_formats import wrap_nibabel_image
    from tumorscope.io.read_errors import wrap_read_errors

    with wrap_read_errors(name, "nibabel"):
        return build_channel_series(name, wrap_nibabel_image(Path(name), image))


def convert_simpleitk_image(image: Any, name: str) -> list[Series]:
    """Return one series per channel of a SimpleITK `image`, which errors call `name`."""
    import SimpleITK as sitk

    shape = get_itk_shape(Path(name), image.GetSize(), image.GetNumberOfComponentsPerPixel())
    voxels = sitk.GetArrayFromImage(image).T
    if image.GetNumberOfComponentsPerPixel() > 1:
        voxels = np.moveaxis(voxels, 0, -1)
    channels = voxels.reshape((*shape[:3], -1), order="F")
    affine = build_itk_affine(image.GetDirection(), image.GetSpacing(), image.GetOrigin())
    file = VolumeFile(shape, lambda index: StoredVolume(channels[..., index], affine, True, "ITK"))
    return build_channel_series(name, file)


def get_itk_shape(path: Path, size: Sequence[int], component_count: int) -> tuple[int, ...]:
    """Return the `VolumeFile.shape` of an ITK image of `size` with `component_count` components."""
    shape = normalize_shape(path, size)
    return normalize_shape(path, (*shape, component_count)) if component_count != 1 else shape


def build_itk_affine(
    direction: Sequence[float], spacing: Sequence[float], origin: Sequence[float]
) -> np.ndarray:
    """Return the RAS affine for ITK's row-major `direction`, `spacing` and `origin` in LPS."""
    axis_count = min(len(spacing), 3)
    matrix = np.reshape(direction, (len(spacing), len(spacing))) * spacing
    affine = np.eye(4)
    affine[:axis_count, :axis_count] = matrix[:axis_count, :axis_count]
    affine[:axis_count, 3] = origin[:axis_count]
    return LPS_TO_RAS @ affine


def _swaps_left_and_right(sform: np.ndarray, qform: np.ndarray) -> bool:
    is_reflection = np.linalg.det(sform) * np.linalg.det(qform) < 0
    directions = [each[0, :3] / np.linalg.norm(each[:3, :3], axis=0) for each in (sform, qform)]
    return bool(is_reflection or directions[0] @ directions[1] < -0.5)


def _fill_zscore_background(voxels: np.ndarray) -> np.ndarray:
    """Z-scoring inside a brain mask leaves the outside at zero, the gray of average tissue."""
    sample = voxels.ravel("K")[:: max(1, voxels.size // _BACKGROUND_SAMPLE_SIZE) | 1]
    if (sample == 0).mean() > 0.2 and (sample < 0).sum() > 0.2 * np.count_nonzero(sample):
        return np.where(voxels == 0, voxels.min(), voxels)
    return voxels
