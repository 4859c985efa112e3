"""Decoding a mask file of any format, on its own grid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tumorscope.core.series import Series, convert_to_real
from tumorscope.io.formats import FileFormat, detect_format
from tumorscope.io.images import convert_array_to_gray, open_image
from tumorscope.io.mask_compartments import sort_for_painting
from tumorscope.io.mask_values import get_border
from tumorscope.io.read_errors import wrap_read_errors
from tumorscope.io.readers import VOLUME_FORMATS, open_volume, read_file
from tumorscope.io.volumes import StoredVolume, VolumeFile, format_shape
from tumorscope.utils.errors import InputError

_COLOR_MODES = ("P", "PA", "LA", "RGB", "RGBA", "CMYK")
_MAX_LABEL_COLORS = 12


@dataclass(frozen=True)
class DecodedMask:
    """The values of a mask file.

    Attributes:
        volume: The values and their geometry. An image is (columns, rows, 1) and has no affine.
        names: The name of each label, where the file has names.
        is_lossy: Whether the file's compression alters values.
        intent: A NIfTI's `intent_name`.
    """

    volume: StoredVolume
    names: Mapping[int, str] = field(default_factory=dict)
    is_lossy: bool = False
    intent: str = ""


def decode_mask(path: Path, scan: Series, labels: Sequence[int]) -> DecodedMask:
    """Decode the mask at `path`, which outlines `scan`. Where segments overlap, `labels` win."""
    file_format = detect_format(path)
    if file_format in VOLUME_FORMATS:
        with open_volume(path, file_format) as file:
            return _merge_segments(path, file, labels)
    if file_format == FileFormat.DICOM:
        from tumorscope.io.dicom_seg import read_dicom_seg

        with wrap_read_errors(path, file_format):
            if segmentation := read_dicom_seg(path, scan, labels):
                return DecodedMask(*segmentation)
    series = read_file(path)
    if series.geometry is not None:
        geometry = series.geometry
        voxels = geometry.to_stored(series.slices)
        volume = StoredVolume(voxels, geometry.affine, geometry.oriented, origins=geometry.origins)
        return DecodedMask(volume)
    pixels = series.slices[0]
    image_format, _, mode = series.encoding.partition(" ")
    is_jpeg = image_format in ("JPEG", "MPO")
    if mode in _COLOR_MODES and not is_jpeg and pixels.dtype == np.uint8:
        with wrap_read_errors(path, FileFormat.IMAGE), open_image(path) as image:
            pixels = _read_color_labels(ImageOps.exif_transpose(image), pixels, labels)
    return DecodedMask(StoredVolume(pixels.T[..., None], None, False, "image"), is_lossy=is_jpeg)


def _merge_segments(path: Path, file: VolumeFile, labels: Sequence[int]) -> DecodedMask:
    names = {label: segment.name for label, segment in file.segments.items()}
    if file.channel_count > 1 and not names:
        raise InputError(
            path, f"this mask is 4-D ({format_shape(file.shape)}); save it as one label map"
        )
    volume = file.read_channel(0)
    if file.channel_count == 1:
        volume = replace(volume, voxels=convert_to_real(volume.voxels))
        return DecodedMask(volume, names, intent=file.intent)
    merged = np.zeros(volume.voxels.shape, np.uint16)
    for label in sort_for_painting(names, labels):
        segment = file.segments[label]
        merged[file.read_channel(segment.channel).voxels == segment.value] = label
    return DecodedMask(replace(volume, voxels=merged), names)


def _read_color_labels(image: Image.Image, gray: np.ndarray, labels: Sequence[int]) -> np.ndarray:
    """Return the label of each pixel of `image`, whose luma on black is `gray`.

    A label is the index in a palette, and otherwise the luma of a color.
    """
    colors = np.asarray(image.convert("RGBA"))
    background = np.median(get_border(colors[None]), axis=0)
    is_transparent = background[3] == 0
    is_gray = bool((colors[..., :2] == colors[..., 1:3]).all())
    if is_transparent:
        is_foreground = colors[..., 3] > colors[..., 3].max() / 2
    else:
        is_foreground = (colors != background).any(axis=-1) & (colors[..., 3] > 0)
    has_few_colors = image.getcolors(_MAX_LABEL_COLORS + 1) is not None
    if image.mode == "P" and has_few_colors:
        selects_luma = np.isin(labels, gray).all() if labels else is_gray and not is_transparent
        if not selects_luma and (labels or not is_gray):
            indices = np.asarray(image)
            is_offset = (indices[is_foreground] == 0).any()
            return (indices + np.uint16(is_offset)) * is_foreground
    if is_gray and not is_transparent:
        return gray
    if not has_few_colors and not is_transparent:
        distances = convert_array_to_gray(np.abs(colors[..., :3] - np.float32(background[:3])))
        return np.rint(distances)
    # Some tools store the label number in one channel, which leaves a luma near 0.
    channel_maxima = colors[..., :3].max(axis=-1)
    is_numbered = channel_maxima.max() <= _MAX_LABEL_COLORS
    values = channel_maxima if is_numbered else gray
    if not has_few_colors:
        values = np.full_like(gray, 255)
    return np.maximum(values, 1) * is_foreground
