"""Matching the class names of evaluation data to those of a model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from tumorscope.core.class_labels import KNOWN_TUMOR_TYPES, normalize_class_key
from tumorscope.inference.metadata import ModelMetadata
from tumorscope.runs.predictions import Prediction
from tumorscope.utils.errors import UsageError, format_suggestion

_TUMOR, _NO_TUMOR = "tumor", "notumor"


@dataclass(frozen=True)
class ClassMapping:
    """The classes that are scored.

    Attributes:
        names: Their names.
        negative_class_index: The one that means no tumor, if there is one.
        from_data: The scored name of each label. A name outside `names` is a tumor of any type.
        from_model: The scored name of each of the model's classes, in the model's order.
    """

    names: list[str]
    negative_class_index: int | None
    from_data: dict[str, str]
    from_model: dict[str, str]

    @property
    def negative_class(self) -> str | None:
        return None if self.negative_class_index is None else self.names[self.negative_class_index]

    def translate_prediction(self, prediction: Prediction) -> Prediction:
        """Return `prediction` with its label, answer and probabilities in the scored classes."""
        probabilities = dict.fromkeys(self.names, 0.0)
        for name, value in zip(self.from_model.values(), prediction.probabilities, strict=True):
            probabilities[name] += value
        if prediction.predicted is None:
            probabilities = dict.fromkeys(self.names, 1 / len(self.names))
        return replace(
            prediction,
            label=self.from_data[prediction.label],
            predicted=prediction.predicted and self.from_model[prediction.predicted],
            probabilities=list(probabilities.values()),
        )


def match_classes(metadata: ModelMetadata, labels: Iterable[str]) -> ClassMapping:
    """Match the data's `labels` to the classes in `metadata`.

    If only one side names tumor types, both are scored as tumor or not.

    Raises:
        UsageError: If a label is a class that the model does not know.
    """
    model_names = {normalize_class_key(name): name for name in metadata.classes}
    keys = {label: normalize_class_key(label) for label in labels}
    data_keys = set(keys.values())
    allowed_keys = set(model_names)
    if metadata.negative_class is not None:
        model_names.setdefault(_NO_TUMOR, metadata.negative_class)
        allowed_keys.add(_NO_TUMOR)
        if _TUMOR in model_names or _TUMOR in data_keys:
            allowed_keys |= {_TUMOR, *KNOWN_TUMOR_TYPES}
    if unknown := sorted(label for label, key in keys.items() if key not in allowed_keys):
        raise UsageError(
            f"The model does not know the class '{unknown[0]}'. "
            f"It knows {', '.join(metadata.classes)}."
            f"{format_suggestion(unknown[0], metadata.classes)} Map your name to one of those "
            f"with, for instance, --map '{unknown[0]}={metadata.classes[0]}'."
        )

    def collapse_class(name: str) -> str:
        is_negative = model_names.get(normalize_class_key(name)) == metadata.negative_class
        return _NO_TUMOR if is_negative else _TUMOR

    unmatched_keys = data_keys - model_names.keys()
    has_types = any(key != _TUMOR and collapse_class(name) == _TUMOR for name, key in keys.items())
    if not unmatched_keys or (unmatched_keys == {_TUMOR} and has_types):
        return ClassMapping(
            metadata.classes,
            metadata.negative_class_index,
            {label: model_names.get(key, _TUMOR) for label, key in keys.items()},
            {name: name for name in metadata.classes},
        )
    return ClassMapping(
        [_NO_TUMOR, _TUMOR],
        0,
        {label: collapse_class(label) for label in keys},
        {name: collapse_class(name) for name in metadata.classes},
    )
