"""What a model file states about itself, in its ONNX metadata."""

import base64
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from tumorscope.inference.migrations import (
    METADATA_FIELDS,
    migrate_metadata,
    rename_from_stored,
    rename_to_stored,
)
from tumorscope.metrics.calibration import Calibration, DetectionCalibration
from tumorscope.metrics.summary import NOTICE
from tumorscope.similarity.hashes import HASH_BYTES
from tumorscope.transforms.preprocessing import Preprocessing
from tumorscope.utils.errors import InputError

FORMAT_VERSION = 2
_METADATA_KEY = "tumorscope"
_HASHES_KEY = "tumorscope.learned_from"


def _create_empty_hashes() -> np.ndarray:
    return np.zeros((0, HASH_BYTES), np.uint8)


@dataclass(frozen=True)
class ModelMetadata:
    """Everything besides the graph that is needed to run a model.

    Attributes:
        classes: The class names, in the order of the `scores` output.
        negative_class_index: The class that means no tumor, if there is one.
        preprocessing: How a slice becomes the graph's input.
        map: What the `map` output holds: lesion logits, a class activation map, or nothing.
        ood_warning_threshold: Above this out-of-distribution score an input is unusual.
        ood_rejection_threshold: Above this one it gets no label.
        calibration: The temperatures and the thresholds.
        compartments: What each channel of a lesion map outlines: 'core' or 'whole'.
        sequences: The sequences that the training data named, or 'unknown'.
        trained_on_planes: Whether it was trained on volumes cut in all three planes.
        holds_training_features: Whether the graph stores features of its training images.
        training_hashes: The hashes of the training and validation images.
    """

    classes: list[str]
    negative_class_index: int | None
    preprocessing: Preprocessing
    map: Literal["lesion", "heat", "none"]
    ood_warning_threshold: float
    ood_rejection_threshold: float
    calibration: Calibration = field(default_factory=Calibration)
    compartments: list[str] = field(default_factory=list)
    sequences: list[str] = field(default_factory=lambda: ["unknown"])
    trained_on_planes: bool = False
    holds_training_features: bool = False
    training_hashes: np.ndarray = field(
        default_factory=_create_empty_hashes, repr=False, compare=False
    )

    @property
    def negative_class(self) -> str | None:
        index = self.negative_class_index
        return None if index is None else self.classes[index]

    def to_properties(self) -> dict[str, str]:
        """Return the ONNX metadata properties."""
        content = asdict(replace(self, training_hashes=_create_empty_hashes()))
        del content["training_hashes"]
        content = rename_to_stored(content, METADATA_FIELDS)
        content |= {"format_version": FORMAT_VERSION, "notice": NOTICE}
        hashes = base64.b64encode(self.training_hashes.tobytes()).decode()
        return {_METADATA_KEY: json.dumps(content), _HASHES_KEY: hashes}

    @classmethod
    def from_properties(cls, properties: Mapping[str, str], path: Path) -> "ModelMetadata":
        """Parse the ONNX metadata `properties` of the model file at `path`, in any format."""
        if _METADATA_KEY not in properties:
            raise InputError(path, "this ONNX file was not made by tumorscope")
        content = json.loads(properties[_METADATA_KEY])
        version = content.pop("format_version")
        if version > FORMAT_VERSION:
            raise InputError(
                path, f"its format version is {version}; upgrade tumorscope to open it"
            )
        del content["notice"]
        content = rename_from_stored(migrate_metadata(content, version), METADATA_FIELDS)
        calibration = content["calibration"]
        for level in ("slices", "volumes"):
            calibration[level] = DetectionCalibration(**calibration[level])
        content["calibration"] = Calibration(**calibration)
        content["preprocessing"] = Preprocessing(**content["preprocessing"])
        hashes = np.frombuffer(base64.b64decode(properties[_HASHES_KEY]), np.uint8)
        return cls(**content, training_hashes=hashes.reshape(-1, HASH_BYTES))
