"""Reading a mask file onto the grid of its series."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from tumorscope.core.label_map import LabelMap
from tumorscope.core.series import Series
from tumorscope.io.mask_alignment import align_mask
from tumorscope.io.mask_compartments import (
    EDEMA_LABEL,
    is_core,
    is_outside_core,
    resolve_label_names,
)
from tumorscope.io.mask_decoding import decode_mask
from tumorscope.io.mask_values import convert_to_labels, format_values
from tumorscope.io.read_errors import wrap_read_errors
from tumorscope.utils.errors import InputError

MaskType = Literal["core", "whole"]


def read_label_map(
    path: Path,
    scan: Series,
    labels: Sequence[int] = (),
    mask_type: MaskType | None = None,
    *,
    has_tumor: bool | None = None,
) -> LabelMap:
    """Read the mask at `path` as tumor compartments on the grid of `scan`.

    A map that tells edema from core gives both. Any other mask gives one compartment.

    Args:
        path: The mask file.
        scan: The series that it outlines.
        labels: The values that count as lesion, which then form one compartment. By default
            all values other than the background count.
        mask_type: The one compartment that the lesion is. By default the labels' meanings decide,
            and otherwise it is the whole tumor on T2 and FLAIR, and the core on other sequences.
        has_tumor: What is known of the scan. If true, a volume without a lesion is refused. If
            false, the mask may lack `labels`.
    """
    decoded = decode_mask(path, scan, labels)
    with wrap_read_errors(path, "mask"):
        aligned = align_mask(path, decoded.volume, scan)
        values = convert_to_labels(path, aligned, is_lossy=decoded.is_lossy)
        lesion = values != 0
        present = [int(label) for label in np.unique(values[lesion])]
        names = resolve_label_names(path, values, present, decoded.names, decoded.intent)
        outer = {label for label, name in names.items() if is_outside_core(name)}
        if labels:
            if has_tumor is not False:
                _check_labels(path, labels, present, decoded.names, outer)
            lesion &= np.isin(values, labels)
        if has_tumor and scan.kind == "volume" and not lesion.any():
            cause = _describe_labels(labels, present) if present else "it is empty"
            raise InputError(path, f"the mask of a volume with a tumor shows no lesion: {cause}")
        if not labels and mask_type is None and outer and set(names) - outer:
            return LabelMap.from_masks(
                lesion & ~np.isin(values, list(outer)), lesion, scan.geometry
            )
        if (mask_type or _infer_mask_type(scan, names, labels or present or names)) == "whole":
            return LabelMap.from_masks(None, lesion, scan.geometry)
        return LabelMap.from_masks(lesion, None, scan.geometry)


def read_mask(path: Path, scan: Series, labels: Sequence[int] = ()) -> np.ndarray:
    """Return the lesion voxels of `scan` as booleans. The arguments are `read_label_map`'s."""
    return read_label_map(path, scan, labels).values > 0


def _check_labels(
    path: Path,
    labels: Sequence[int],
    present: Sequence[int],
    declared: Collection[int],
    outer: Collection[int],
) -> None:
    """Refuse `labels` that belong to another numbering than the mask's.

    A tumor may lack a compartment, so a missing label is an error only if the mask has a label
    in its place: one that is neither selected nor edema.
    """
    missing = set(labels) - set(present) - set(declared)
    unexplained = set(present) - set(labels) - set(outer or [EDEMA_LABEL])
    if missing and unexplained:
        raise InputError(path, _describe_labels(sorted(missing), present))


def _describe_labels(labels: Sequence[int], present: Sequence[int]) -> str:
    return f"the mask has no label {format_values(labels)}; its labels are {format_values(present)}"


def _infer_mask_type(scan: Series, names: Mapping[int, str], labels: Collection[int]) -> MaskType:
    selected_names = [names[label] for label in labels if label in names]
    if any(map(is_outside_core, selected_names)):
        return "whole"
    if any(map(is_core, selected_names)) or scan.sequence.shows_core:
        return "core"
    return "whole"
