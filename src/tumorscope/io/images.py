"""Two-dimensional image files, PIL images and arrays, as one gray slice."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from tumorscope.core.series import Series, convert_to_real
from tumorscope.io.limits import MAX_PIXELS, check_size
from tumorscope.utils.errors import InputError

# Pillow's raster decoders, most common first because it loads the others on demand. EPS and WMF
# are left out, since Pillow passes them to another program.
_PILLOW_FORMATS = (
    *("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000", "QOI", "PSD"),
    *("SGI", "SUN", "PCX", "DCX", "DDS", "DIB", "FITS", "ICO", "ICNS", "IM", "MSP", "PIXAR"),
    *("SPIDER", "XBM", "XPM", "BLP", "FTEX", "GBR", "MCIDAS", "PCD", "FLI", "TGA"),
)
_PNG_BIT_DEPTH_OFFSET = 24
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
_ROWS_PER_BLOCK = 256
# Values of the TIFF tags PhotometricInterpretation, PlanarConfiguration and Compression.
_MIN_IS_WHITE, _MIN_IS_BLACK, _PALETTE = 0, 1, 3
_SEPARATE_PLANES = 2
_UNCOMPRESSED = 1
# By the value of the TIFF Orientation tag: whether to transpose, then the axes to flip.
_ORIENTATIONS = {
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}

# MAX_PIXELS is below Pillow's limit, and gives a clearer message.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# These decoders report damaged tags without the name of the file.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")
logging.getLogger("tifffile").addHandler(logging.NullHandler())
# Files are spread over threads, so OpenCV's own threads would only compete with those.
cv2.setNumThreads(0)
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


class UnknownImageError(InputError):
    """A file whose header Pillow does not recognize."""


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open `path` with Pillow, after checking that it is one image within the size limits."""
    try:
        with Image.open(path, formats=_PILLOW_FORMATS) as image:
            check_size(path, image.size)
            # The further frames of these formats are previews or layers.
            is_single = image.format in ("MPO", "PSD", "TIFF")
            if not is_single and getattr(image, "is_animated", False):
                raise _build_stack_error(path, f"this {image.format} has several frames")
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(path, f"it is past the limit of {MAX_PIXELS:,} pixels a slice") from error
    except Image.UnidentifiedImageError as error:
        raise UnknownImageError(path, "the image header is damaged or cut short") from error


def read_image(path: Path) -> Series:
    """Read a file in any format that Pillow opens."""
    with open_image(path) as image:
        encoding = f"{image.format} {image.mode}"
        if image.format == "PNG" and _read_png_bit_depth(path) == 16:
            # Pillow narrows 16-bit color to 8 bits.
            image.verify()
            pixels = _decode_with_opencv(path, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
        elif encoding in ("JPEG L", "JPEG RGB") and not {"exif", "xmp"} & image.info.keys():
            # A JPEG stores luma apart from chroma, and OpenCV decodes only the luma.
            pixels = _decode_with_opencv(path, cv2.IMREAD_GRAYSCALE)
        else:
            image.draft("L", None)
            pixels = convert_image_to_gray(image)
    return Series(pixels[None], encoding=encoding)


def read_tiff(path: Path) -> Series:
    """Read a TIFF that holds one image, with or without reduced copies of it."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        check_size(path, (page.imagewidth, page.imagelength))
        check_size(path, (page.imagewidth, page.imagelength, page.samplesperpixel))
        if _is_tiff_stack(tiff):
            raise _build_stack_error(path, "this TIFF has several pages")
        _check_tiff_complete(tiff)
        if page.bitspersample <= 8:
            return read_image(path)
        # Pillow refuses some deeper layouts, and narrows others to 8 bits.
        if page.is_tiled:
            check_size(path, (page.tilewidth, page.tilelength, page.tiledepth))
        pixels = _decode_tiff_page(page)
        if page.photometric == _MIN_IS_WHITE:
            pixels = pixels.max() - pixels
    return Series(pixels[None], encoding=f"TIFF {page.dtype}")


def convert_image_to_gray(image: Image.Image) -> np.ndarray:
    """Return `image` as displayed: rotated by its EXIF tag, with transparency shown as black."""
    if image.getexif():
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        return convert_to_real(np.asarray(image))
    if image.has_transparency_data:
        black = Image.new("RGBA", image.size, "black")
        image = Image.alpha_composite(black, image.convert("RGBA"))
    return np.asarray(image if image.mode == "L" else image.convert("L"))


def convert_array_to_gray(pixels: np.ndarray) -> np.ndarray:
    """Return the luma of `pixels`: (rows, columns), or that with 1, 3 (RGB) or 4 channels."""
    pixels = convert_to_real(pixels)
    if pixels.ndim == 2:
        return pixels
    if pixels.shape[-1] < 3:
        return pixels[..., 0]
    # Converting in blocks avoids a float32 copy of all three channels.
    gray = np.empty(pixels.shape[:-1], np.float32)
    for start in range(0, len(pixels), _ROWS_PER_BLOCK):
        rows = slice(start, start + _ROWS_PER_BLOCK)
        gray[rows] = pixels[rows, ..., :3] @ _LUMA_WEIGHTS
    return gray


def encode_png(pixels: np.ndarray) -> bytes:
    """Return `pixels`, gray or RGB, as the content of a PNG file."""
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG", compress_level=3)
    return buffer.getvalue()


def _build_stack_error(path: Path, cause: str) -> InputError:
    return InputError(path, f"{cause} and no geometry; save it as NIfTI or as single slices")


def _is_tiff_stack(tiff: Any) -> bool:
    """Return whether `tiff` holds a second image that is not a thumbnail or a pyramid level."""
    first = tiff.pages.first
    if first.imagedepth > 1 or (tiff.is_imagej and tiff.imagej_metadata.get("images", 1) > 1):
        return True
    # Some writers store a stack as the sample planes of one gray page.
    is_gray = first.photometric in (_MIN_IS_WHITE, _MIN_IS_BLACK)
    if is_gray and first.samplesperpixel > 2 and first.planarconfig == _SEPARATE_PLANES:
        return True
    for index in range(1, len(tiff.pages)):
        page = tiff.pages[index].aspage()
        is_smaller = 2 * page.imagewidth <= first.imagewidth + 1
        if not (page.is_reduced or page.is_mask or is_smaller):
            return True
    return tiff.series[0].size > first.size


def _check_tiff_complete(tiff: Any) -> None:
    """tifffile pads missing pixels with zeros, and ignores pages past the end of the file."""
    page, file = tiff.pages.first, tiff.filehandle
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
    is_short = (
        page.compression == _UNCOMPRESSED
        and sum(page.databytecounts) < page.size * page.bitspersample // 8
    )
    if page.bitspersample > 8 and (is_short or max(ends) > file.size):
        raise EOFError("the pixel data ends early")
    file.seek(tiff.pages.next_page_offset)
    if any(file.read(tiff.tiff.offsetsize)):
        raise EOFError("a further page is missing")


def _decode_tiff_page(page: Any) -> np.ndarray:
    pixels = page.asarray(maxworkers=1)
    if page.axes.startswith("S"):
        pixels = np.moveaxis(pixels, 0, -1)
    if page.colormap is not None and page.photometric == _PALETTE:
        pixels = page.colormap.T[pixels]
    elif pixels.dtype == np.uint16 and page.bitspersample < 16:
        pixels <<= 16 - page.bitspersample
    pixels = convert_array_to_gray(pixels)
    is_transposed, flips = _ORIENTATIONS.get(page.tags.valueof("Orientation"), (False, ()))
    return np.ascontiguousarray(np.flip(pixels.T if is_transposed else pixels, flips))


def _read_png_bit_depth(path: Path) -> int:
    with path.open("rb") as stream:
        return stream.read(_PNG_BIT_DEPTH_OFFSET + 1)[-1]


def _decode_with_opencv(path: Path, flags: int) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(path.read_bytes(), np.uint8), flags)
    if pixels is None:
        raise InputError(path, "the pixel data is damaged or cut short")
    return convert_array_to_gray(pixels if pixels.ndim == 2 else pixels[..., 2::-1])
