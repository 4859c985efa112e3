"""Sizes above which an input is refused from its header, before anything is allocated."""

import math
from collections.abc import Sequence
from pathlib import Path

from tumorscope.utils.errors import InputError

MAX_PIXELS = 64_000_000
MAX_VOXELS = 400_000_000
MAX_SLICES = 4096
MAX_UNPACKED_BYTES = 20 * 2**30
MAX_ZIP_ENTRIES = 500_000
MAX_ANNOTATION_BYTES = 200 * 2**20


def check_size(path: Path, shape: Sequence[int]) -> None:
    """Raise `InputError` for `path` if `shape` is empty or past the limits."""
    lengths = sorted((int(length) for length in shape), reverse=True)
    described = " x ".join(str(length) for length in shape)
    if lengths[-1] < 1:
        raise InputError(path, f"its size is {described}, which holds no pixels")
    if math.prod(lengths[:2]) > MAX_PIXELS:
        raise InputError(path, f"{described} is past the limit of {MAX_PIXELS:,} pixels a slice")
    if math.prod(lengths) > MAX_VOXELS:
        raise InputError(path, f"{described} is past the limit of {MAX_VOXELS:,} voxels")
    if len(lengths) > 2 and lengths[2] > 1 and lengths[0] > MAX_SLICES:
        raise InputError(path, f"{described} is past the limit of {MAX_SLICES:,} voxels a side")
