"""Telling a label map from a scan by its voxel values."""

from os import PathLike

import numpy as np

from tumorscope.core.series import Series
from tumorscope.utils.errors import NotScanError

_SAMPLE_SHAPE = (24, 32, 80)
_MAX_LABEL_COUNT = 8
# Samples of a row lie about 3 mm apart. At that distance an intensity rarely repeats exactly, and
# a label mostly does.
_MIN_REPEAT_FRACTION = 0.3


def is_label_map(slices: np.ndarray) -> bool:
    """Return whether `slices` (slices, rows, columns) consists of constant regions."""
    strides = np.maximum(np.floor_divide(slices.shape, _SAMPLE_SHAPE), 1)
    sample = slices[:: strides[0], :: strides[1], :: strides[2]]
    values, indices, counts = np.unique(sample, return_inverse=True, return_counts=True)
    if len(values) <= _MAX_LABEL_COUNT:
        return len(values) > 1 or bool(slices.min() != slices.max())
    is_repeated = sample[..., :-1] == sample[..., 1:]
    repeat_counts = np.bincount(indices[..., :-1][is_repeated], minlength=len(values))
    # The median over values ignores air and saturated tissue, which are constant in scans too.
    return bool(np.median(repeat_counts / counts) > _MIN_REPEAT_FRACTION)


def check_not_label_map(series: Series, name: str | PathLike[str]) -> None:
    """Raise `NotScanError` if `series`, the input called `name`, is a volume of labels."""
    if series.kind == "volume" and is_label_map(series.slices):
        raise NotScanError(name, "this is a label map or mask, not an MR scan")
