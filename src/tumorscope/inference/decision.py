"""From probabilities to a label, two separate judgments, a status and a message."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tumorscope.core.series import Series
from tumorscope.inference.finding import Detection, Finding
from tumorscope.inference.metadata import ModelMetadata
from tumorscope.metrics.calibration import DetectionCalibration
from tumorscope.transforms.background import Background

_REJECTION_MESSAGE = (
    "this does not look like the brain MRI that the model knows, so it gets no label"
)
UNUSUAL_INPUT = "it looks unlike the scans that the model learned from"
MIN_SLICE_SIDE = 24


@dataclass(frozen=True)
class Decision:
    """A class, chosen from calibrated `probabilities` at the operating point of `thresholds`."""

    metadata: ModelMetadata
    probabilities: np.ndarray
    thresholds: DetectionCalibration

    @property
    def tumor_probability(self) -> float:
        index = self.metadata.negative_class_index
        return 1.0 if index is None else float(1 - self.probabilities[index])

    @property
    def is_tumor(self) -> bool:
        if self.thresholds.operating_point is None:
            return bool(self.probabilities.argmax() != self.metadata.negative_class_index)
        return self.tumor_probability >= self.thresholds.operating_point

    @property
    def ranked_types(self) -> list[int]:
        """The indices of the tumor classes, most probable first."""
        ranking = np.argsort(-self.probabilities, kind="stable").tolist()
        return [index for index in ranking if index != self.metadata.negative_class_index]


def build_rejection(name: str, scan: Series, background: Background) -> Finding:
    """Return the finding for the rejected `scan`, with the problem of its `background` if any."""
    message = _REJECTION_MESSAGE
    if background.problem:
        message = f"{message} ({background.problem})"
    return Finding(name, scan.kind, "rejected", message)


def build_finding(
    decision: Decision, name: str, scan: Series, doubts: Sequence[str], background: Background
) -> Finding:
    """Return the labeled finding, which is `ok` only if detection and type are both certain.

    Args:
        decision: The probabilities and their thresholds.
        name: The input's name.
        scan: The series that the type was read from.
        doubts: Reasons not to trust the answer. They do not unsettle a certain tumor's detection.
        background: What was done to the input's background, which the message states.
    """
    metadata = decision.metadata
    doubts = [*doubts, *_list_sequence_doubts(metadata, scan)]
    detection: Detection = "uncertain"
    if not decision.is_tumor:
        label = str(metadata.negative_class)
        summary = f"no tumor found in this {scan.kind}"
        if 1 - decision.tumor_probability < decision.thresholds.clear_above:
            doubts.insert(0, "the evidence is too weak to rule one out")
        if not doubts:
            detection = "no_tumor"
    else:
        best, *others = decision.ranked_types
        label = metadata.classes[best]
        is_type_certain = (
            not others or decision.probabilities[best] >= metadata.calibration.ok_above
        )
        if not is_type_certain:
            doubts.insert(0, f"it could also be {metadata.classes[others[0]]} or another type")
        if decision.tumor_probability >= decision.thresholds.tumor_above:
            detection = "tumor"
        else:
            doubts.insert(0, "there may be no tumor at all")
        summary = f"most like {label} in this {scan.kind}"
        if label.lower() in ("yes", "tumor"):
            summary = f"tumor found in this {scan.kind}"
        elif doubts and detection == "tumor" and metadata.negative_class is not None:
            summary = f"tumor found in this {scan.kind}, type uncertain: most like {label}"
    message = f"{summary}, but {'; '.join(doubts)}" if doubts else summary
    probabilities = zip(metadata.classes, decision.probabilities.tolist(), strict=True)
    has_negative_class = metadata.negative_class is not None
    return Finding(
        path=name,
        kind=scan.kind,
        status="uncertain" if doubts else "ok",
        message=f"{message} ({background.note})" if background.note else message,
        label=label,
        probabilities={key: round(value, 6) for key, value in probabilities},
        tumor_probability=round(decision.tumor_probability, 6) if has_negative_class else None,
        detection=detection if has_negative_class else None,
        sequences=[scan.sequence.value],
    )


def _list_sequence_doubts(metadata: ModelMetadata, scan: Series) -> list[str]:
    """Types are read from contrast T1, and some tumors show on it alone."""
    is_own_sequence = metadata.sequences == [scan.sequence]
    if not scan.other_sequence or is_own_sequence:
        return []
    return [f"the sequence is {scan.other_sequence}, not contrast T1"]
