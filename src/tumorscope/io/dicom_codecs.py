"""The choice of a pydicom decoding plugin, and a plugin that is backed by imagecodecs.

The plugin adds 12-bit JPEG and HTJ2K. It also takes JPEG Lossless from GDCM, which aborts the
process on some damaged files.
"""

from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

from tumorscope.utils.errors import InputError

_PLUGIN_NAME = "tumorscope"
_PLUGIN_ORDER = (_PLUGIN_NAME, "pydicom", "pyjpegls", "pillow", "gdcm")
_JPEG_SYNTAXES = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_HTJ2K_SYNTAXES = (uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)


def select_plugin(path: Path, syntax: uid.UID) -> str:
    """Return the plugin that decodes `syntax` for the file at `path`, or "" if none is needed."""
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        decoder = None
    if decoder is None or not decoder.is_available:
        raise InputError(path, f"its transfer syntax, {syntax.name}, is not supported")
    return next((name for name in _PLUGIN_ORDER if name in decoder.available_plugins), "")


def is_available(syntax: str) -> bool:
    """Return whether the plugin decodes `syntax`. pydicom requires this function."""
    return syntax in _JPEG_SYNTAXES + _HTJ2K_SYNTAXES


def decode_frame(encoded: bytes, runner: DecodeRunner) -> bytes:
    """Return the pixels of the frame `encoded`, in the layout that `runner` describes."""
    import imagecodecs

    is_jpeg = runner.transfer_syntax in _JPEG_SYNTAXES
    shape = (imagecodecs.jpeg_info if is_jpeg else imagecodecs.htj2k_info)(encoded)["shape"]
    if np.prod(shape) != runner.frame_length(unit="pixels"):
        raise ValueError(f"the frame has shape {shape}, which differs from Rows and Columns")
    if not is_jpeg:
        pixels = imagecodecs.htj2k_decode(encoded, planar=False)
    elif runner.samples_per_pixel == 1:
        pixels = imagecodecs.jpeg_decode(encoded)
    else:  # Equal color spaces leave the conversion to pydicom.
        pixels = imagecodecs.jpeg_decode(encoded, colorspace="RGB", outcolorspace="RGB")
    runner.set_option("planar_configuration", 0)
    # This also extends the sign of values that have fewer bits than their container.
    runner.set_option("correct_unused_bits", is_jpeg)
    return pixels.astype(runner.pixel_dtype).tobytes()


for _syntax in _JPEG_SYNTAXES + _HTJ2K_SYNTAXES:
    get_decoder(_syntax).add_plugin(_PLUGIN_NAME, (__name__, decode_frame.__name__))
