"""A person's corrections to a prediction, as a list of edits that is replayed and measured."""

from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np

from tumorscope.core.class_labels import normalize_class_key
from tumorscope.core.label_map import Compartment, LabelMap
from tumorscope.inference.finding import PredictionResult
from tumorscope.inference.metadata import ModelMetadata
from tumorscope.measurement.components import label_components
from tumorscope.measurement.head_frame import HeadFrame
from tumorscope.measurement.label_maps import measure_label_map
from tumorscope.utils.errors import UsageError

_NO_VOXELS = np.empty(0, np.intp)


class Action(StrEnum):
    PAINT = "paint"
    ACCEPT_LESION = "accept_lesion"
    REJECT_LESION = "reject_lesion"
    SET_LABEL = "set_label"
    ACCEPT = "accept"


class ReviewStatus(StrEnum):
    UNREVIEWED = "unreviewed"
    ACCEPTED = "accepted"
    CORRECTED = "corrected"


@dataclass(frozen=True, eq=False)
class Edit:
    """One undoable step.

    Attributes:
        action: What the person did.
        indices: The flat indices of the voxels that it concerns.
        value: Their new `Compartment`, or `None` if it changes no voxel.
        label: The label that it sets.
    """

    action: Action
    indices: np.ndarray = field(default_factory=lambda: _NO_VOXELS)
    value: int | None = None
    label: str | None = None


@dataclass(frozen=True)
class Review:
    """What a list of edits amounts to.

    Attributes:
        changes: The differences from the prediction, in words.
        accepted_lesions: The IDs, after the edits, of the lesions that the person accepted.
        is_accepted: Whether the person accepted the finding as it now is.
    """

    changes: tuple[str, ...] = ()
    accepted_lesions: tuple[int, ...] = ()
    is_accepted: bool = False

    @property
    def status(self) -> ReviewStatus:
        if self.changes:
            return ReviewStatus.CORRECTED
        return ReviewStatus.ACCEPTED if self.is_accepted else ReviewStatus.UNREVIEWED


@dataclass(frozen=True)
class LabelSet:
    """The labels that a review can give: the model's, no tumor, and a tumor of unknown type."""

    model_classes: tuple[str, ...]
    negative: str
    untyped_tumor: str

    @classmethod
    def from_metadata(cls, metadata: ModelMetadata) -> "LabelSet":
        names = {normalize_class_key(name): name for name in metadata.classes}
        negative = metadata.negative_class or "notumor"
        return cls(tuple(metadata.classes), negative, names.get("tumor", "tumor"))

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.model_classes, self.negative, self.untyped_tumor]))

    def format_label(self, label: str | None) -> str:
        return "no tumor" if label == self.negative else label or "none"


def get_label_map(result: PredictionResult) -> LabelMap:
    """Return the compartments of `result`, which are empty if the model outlined nothing."""
    scan = result.scan
    assert scan is not None
    if result.compartments is not None:
        return result.compartments
    shows_core = scan.sequence.shows_core
    values = np.zeros(scan.slices.shape, np.uint8)
    return LabelMap(values, scan.geometry, has_core=shows_core, has_whole=not shows_core)


def build_paint_edit(result: PredictionResult, indices: np.ndarray, value: int) -> Edit:
    """Return the edit that sets the voxels of `result` at the flat `indices` to `value`."""
    label_map = get_label_map(result)
    is_outlined = {Compartment.CORE: label_map.has_core, Compartment.EDEMA: label_map.has_whole}
    if not is_outlined.get(Compartment(value), True):
        raise UsageError(f"This scan's mask has no compartment with the value {value}.")
    return Edit(Action.PAINT, indices, value)


def build_lesion_edit(result: PredictionResult, lesion_id: int, action: Action) -> Edit:
    """Return the edit that accepts or rejects lesion `lesion_id` of `result`.

    Rejection also removes the lesion's edema. If another lesion shares that edema, it stays, and
    the rejected core becomes part of it.
    """
    if result.mask is None or not 1 <= lesion_id <= len(result.finding.lesions or ()):
        raise UsageError(f"This scan has no lesion {lesion_id}.")
    lesion = result.mask == lesion_id
    if action == Action.ACCEPT_LESION:
        return Edit(action, np.flatnonzero(lesion))
    label_map = get_label_map(result)
    if not (label_map.has_core and label_map.has_whole):
        return Edit(action, np.flatnonzero(lesion), Compartment.BACKGROUND)
    components = label_components(label_map.values > 0)
    surroundings = np.isin(components, np.unique(components[lesion]))
    if result.mask[surroundings & ~lesion].any():
        return Edit(action, np.flatnonzero(lesion), Compartment.EDEMA)
    return Edit(action, np.flatnonzero(surroundings), Compartment.BACKGROUND)


def build_label_edit(result: PredictionResult, label: str, labels: LabelSet) -> Edit:
    """Return the edit that sets `label`. The label for no tumor also empties the mask."""
    if label not in labels.classes:
        raise UsageError(f"The label '{label}' is not one of {', '.join(labels.classes)}.")
    if label != labels.negative:
        return Edit(Action.SET_LABEL, label=label)
    indices = np.flatnonzero(get_label_map(result).values)
    return Edit(Action.SET_LABEL, indices, Compartment.BACKGROUND, label)


def apply_edits(
    predicted: PredictionResult, edits: tuple[Edit, ...], labels: LabelSet
) -> tuple[PredictionResult, Review]:
    """Return `predicted` after `edits`, measured again, and a summary of what they changed."""
    if not edits:
        return predicted, Review()
    original = get_label_map(predicted)
    values = np.array(original.values, order="C")
    for edit in edits:
        if edit.value is not None:
            values.put(edit.indices, edit.value)
    changed = values != original.values
    result = predicted
    changes = []
    if changed.any():
        result = _measure_result(predicted, replace(original, values=values))
        unit = "voxel" if len(values) > 1 else "pixel"
        changes = _describe_mask_changes(edits, original.values[changed], values[changed], unit)
    had_tumor_voxels, has_tumor_voxels = bool(original.values.any()), bool(values.any())
    label = _resolve_label(predicted, edits, labels, had_tumor_voxels, has_tumor_voxels)
    if label != predicted.finding.label:
        old_name, new_name = map(labels.format_label, (predicted.finding.label, label))
        changes.insert(0, f"label changed from {old_name} to {new_name}")
    is_label_set = any(edit.label == label for edit in edits)
    if changes:
        result = _mark_corrected(result, label, is_label_set, changes, labels)

    lesion_ids = set(range(1, len(result.finding.lesions or ()) + 1))
    accepted_ids = set()
    for edit in edits:
        if edit.action == Action.ACCEPT_LESION and result.mask is not None:
            accepted_ids |= lesion_ids.intersection(np.unique(result.mask.take(edit.indices)))
    is_accepted = edits[-1].action == Action.ACCEPT or (
        bool(lesion_ids) and accepted_ids == lesion_ids
    )
    accepted_lesions = sorted(map(int, lesion_ids if is_accepted else accepted_ids))
    return result, Review(tuple(changes), tuple(accepted_lesions), is_accepted)


def _measure_result(predicted: PredictionResult, label_map: LabelMap) -> PredictionResult:
    assert predicted.scan is not None
    measurements = measure_label_map(label_map, head=HeadFrame.from_series(predicted.scan))
    finding = replace(
        predicted.finding,
        lesions=measurements.lesions,
        core_volume_ml=measurements.core_volume_ml,
        whole_volume_ml=measurements.whole_volume_ml,
    )
    return replace(predicted, finding=finding, mask=measurements.lesion_ids, compartments=label_map)


def _describe_mask_changes(
    edits: tuple[Edit, ...], old_values: np.ndarray, new_values: np.ndarray, unit: str
) -> list[str]:
    counts = {
        "lesion{} rejected": sum(edit.action == Action.REJECT_LESION for edit in edits),
        f"{unit}{{}} added": np.count_nonzero(old_values == 0),
        f"{unit}{{}} removed": np.count_nonzero(new_values == 0),
        f"{unit}{{}} moved to the other compartment": np.count_nonzero(old_values * new_values),
    }
    return [
        f"{count} {text.format('' if count == 1 else 's')}"
        for text, count in counts.items()
        if count
    ]


def _resolve_label(
    predicted: PredictionResult,
    edits: tuple[Edit, ...],
    labels: LabelSet,
    had_tumor_voxels: bool,
    has_tumor_voxels: bool,
) -> str | None:
    """Return the last label that was set, unless later edits of the mask contradict it."""
    history = [predicted.finding.label, *(edit.label for edit in edits if edit.label)]
    last_change = next((e for e in reversed(edits) if e.label or e.value is not None), None)
    if last_change is None or last_change.label:
        return history[-1]
    if has_tumor_voxels:
        tumor_labels = (
            label for label in reversed(history) if label not in (None, labels.negative)
        )
        return next(tumor_labels, labels.untyped_tumor)
    return labels.negative if had_tumor_voxels else history[-1]


def _mark_corrected(
    result: PredictionResult,
    label: str | None,
    is_label_set: bool,
    changes: list[str],
    labels: LabelSet,
) -> PredictionResult:
    finding = result.finding
    status = finding.status
    if is_label_set or label != finding.label:
        is_type_open = label == labels.untyped_tumor and len(labels.classes) > 2
        status = "uncertain" if is_type_open else "ok"
    finding = replace(
        finding,
        label=label,
        status=status,
        detection="no_tumor" if label == labels.negative else "tumor",
        message=f"corrected by a person: {', '.join(changes)}. The model said: {finding.message}",
    )
    return replace(result, finding=finding)
