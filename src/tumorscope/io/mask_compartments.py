"""Telling which labels of a mask are tumor core, and which are the rest of the whole tumor."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from tumorscope.io.read_errors import wrap_read_errors

EDEMA_LABEL = 2
"""Edema in BraTS, and in the `compartments` files that `predict` writes."""
_BRATS_LABELS = {1, 2, 3, 4}
_DECATHLON_FILE_NAME = re.compile(r"BRATS_\d{3}\.nii(\.gz)?")
_DECATHLON_NAMES = {1: "edema", 2: "non-enhancing tumor", 3: "enhancing tumor"}
_OUTSIDE_CORE_NAME = re.compile(r"edem|ödem|œd[eè]m|whole|snfh|flair|\b(ed|wt)\b", re.IGNORECASE)
_CORE_NAME = re.compile(r"core|enhanc|necro|\b(tc|et|ncr)\b", re.IGNORECASE)
_GENERATED_NAME = re.compile(r"((segment|label)[ _]?\d*)?", re.IGNORECASE)


def is_outside_core(name: str) -> bool:
    """Return whether a segment called `name` is edema or the whole tumor."""
    return bool(_OUTSIDE_CORE_NAME.search(name))


def is_core(name: str) -> bool:
    """Return whether a segment called `name` is the core or a part of it."""
    return bool(_CORE_NAME.search(name)) and not is_outside_core(name)


def sort_for_painting(names: Mapping[int, str], labels: Iterable[int]) -> list[int]:
    """Return the labels of `names` so that, painted in turn, core and `labels` end on top."""
    selected = set(labels)
    return sorted(names, key=lambda label: (label in selected, not is_outside_core(names[label])))


def resolve_label_names(
    path: Path,
    values: np.ndarray,
    present: Sequence[int],
    stored_names: Mapping[int, str],
    intent: str,
) -> Mapping[int, str]:
    """Return the name of each label of a mask, or nothing if its labels have no known meaning.

    Args:
        path: The mask file. A `dataset.json` above it may name its labels.
        values: Its labels, as (slices, rows, columns).
        present: The non-zero labels in `values`.
        stored_names: The names that the file itself holds.
        intent: Its NIfTI `intent_name`, by which `predict` marks its two kinds of mask.
    """
    if intent == "lesion IDs":
        return {}
    if not all(map(_GENERATED_NAME.fullmatch, stored_names.values())):
        return stored_names
    if declared := _read_dataset_labels(path):
        return declared
    if _DECATHLON_FILE_NAME.fullmatch(path.name) and set(present) <= set(_DECATHLON_NAMES):
        return _DECATHLON_NAMES
    if EDEMA_LABEL in present and set(present) <= _BRATS_LABELS:
        # Slices use 2 as a class index too, and lesion IDs never touch.
        is_edema_only = len(present) == 1 and len(values) > 1
        if is_edema_only or intent == "compartments" or _touches_other_label(values):
            return {label: "edema" if label == EDEMA_LABEL else "core" for label in present}
    return {}


def _read_dataset_labels(path: Path) -> dict[int, str]:
    """Return the labels of the Decathlon or nnU-Net data set that `path` belongs to."""
    description = path.parent.parent / "dataset.json"
    if not path.parent.name.startswith("labels") or not description.is_file():
        return {}
    with wrap_read_errors(description, "JSON"):
        labels = json.loads(description.read_bytes()).get("labels", {})
        if all(key.isdigit() for key in labels):
            return {int(key): str(name) for key, name in labels.items() if int(key)}
        # nnU-Net maps a name to a label, or to a region. Each label gets its smallest region.
        regions = {name: np.ravel(region).tolist() for name, region in labels.items()}
        largest_first = sorted(regions, key=lambda name: -len(regions[name]))
        return {int(label): name for name in largest_first for label in regions[name] if int(label)}


def _touches_other_label(values: np.ndarray) -> bool:
    edema = values == EDEMA_LABEL
    other = (values != 0) & ~edema
    for axis in range(values.ndim):
        first, second = np.moveaxis(edema, axis, 0), np.moveaxis(other, axis, 0)
        if (first[1:] & second[:-1]).any() or (first[:-1] & second[1:]).any():
            return True
    return False
