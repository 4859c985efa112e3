"""Turning a network's scores into calibrated probabilities, and fitting their thresholds."""

from dataclasses import dataclass, field, replace

import numpy as np

from tumorscope.core.class_labels import ANY_TUMOR

# The pull of the fitted parameters toward no change, which keeps a few samples from ruling.
_PRIOR_WEIGHT = 2.0
_MIN_LOG_PROBABILITY = -60


@dataclass(frozen=True)
class ThresholdTargets:
    """What thresholds are fitted for.

    Attributes:
        min_confidence: No answer with a lower calibrated probability is certain.
        tolerated_error: The fraction of validation samples that may get a certain, wrong answer.
        target_sensitivity: The fraction of validation tumors to call a tumor, if one is asked for.
    """

    min_confidence: float = 0.9
    tolerated_error: float = 0.01
    target_sensitivity: float | None = None


@dataclass(frozen=True)
class DetectionCalibration:
    """From a tumor logit to a probability, and from that to a decision.

    Attributes:
        scale: Multiplies the logit.
        shift: Is then added to it.
        tumor_above: The least tumor probability at which a tumor is certain.
        clear_above: The least no-tumor probability at which its absence is certain.
        operating_point: The least tumor probability for a tumor label. With `None`, the label is
            the most probable class.
    """

    scale: float = 1.0
    shift: float = 0.0
    tumor_above: float = 0.9
    clear_above: float = 0.9
    operating_point: float | None = None

    def apply(self, logits: np.ndarray) -> np.ndarray:
        return compute_sigmoid(self.scale * logits + self.shift)


@dataclass(frozen=True)
class Calibration:
    """A temperature, or for a lesion network one for detection and one for type.

    A lone temperature never changes a label, so a paper's classifier answers as it was published.

    Attributes:
        two_level: Whether detection and type are calibrated separately.
        type_scale: Multiplies the log-probabilities of the types, or of all classes.
        ok_above: The least probability of a tumor type at which it is certain.
        slices: Detection in one slice.
        volumes: Detection in a volume, from the logit that its slices and planes give.
    """

    two_level: bool = False
    type_scale: float = 1.0
    ok_above: float = 0.9
    slices: DetectionCalibration = field(default_factory=DetectionCalibration)
    volumes: DetectionCalibration = field(default_factory=DetectionCalibration)

    def apply(self, scores: np.ndarray, negative_class_index: int | None) -> np.ndarray:
        """Return probabilities for `scores`, which are rows of log-probabilities."""
        scores = np.maximum(scores.astype(float), _MIN_LOG_PROBABILITY)
        if negative_class_index is None or not self.two_level:
            return _compute_softmax(scores * self.type_scale)
        index = negative_class_index
        type_scores = np.concatenate([scores[:, :index], scores[:, index + 1 :]], 1)
        tumor = self.slices.apply(np.logaddexp.reduce(type_scores, 1) - scores[:, index])[:, None]
        types = _compute_softmax(type_scores * self.type_scale) * tumor
        return np.concatenate([types[:, :index], 1 - tumor, types[:, index:]], 1)


def compute_sigmoid(values: np.ndarray) -> np.ndarray:
    """Return the logistic function of `values`, without the import time of `scipy.special`."""
    return (1 + np.tanh(values / 2)) / 2


def fit_calibration(
    scores: np.ndarray,
    labels: np.ndarray,
    negative_class_index: int | None,
    *,
    two_level: bool,
    source_indices: np.ndarray | None = None,
    targets: ThresholdTargets | None = None,
) -> Calibration:
    """Fit the calibration and thresholds of slices on validation data.

    Args:
        scores: Rows of log-probabilities.
        labels: A class index or `ANY_TUMOR` per row.
        negative_class_index: The class that means no tumor, if there is one.
        two_level: Calibrate detection and type separately.
        source_indices: Each row's data source. Detection thresholds must hold in every source.
        targets: What the thresholds are fitted for.
    """
    from scipy.optimize import minimize

    targets = targets or ThresholdTargets()
    sources = np.zeros(len(labels), int) if source_indices is None else source_indices
    classes = np.arange(scores.shape[1])
    is_tumor = labels != negative_class_index
    is_right = labels[:, None] == classes
    is_right |= (labels == ANY_TUMOR)[:, None] & (classes != negative_class_index)
    weights = _weigh_rows(labels, sources, is_tumor, len(classes))

    def build_calibration(values: np.ndarray) -> Calibration:
        detection = DetectionCalibration(float(np.exp(values[0])), float(values[1]))
        return Calibration(two_level, float(np.exp(values[2])), slices=detection)

    def compute_loss(values: np.ndarray) -> float:
        probabilities = build_calibration(values).apply(scores, negative_class_index)
        likelihoods = (probabilities * is_right).sum(1)
        return float(-weights @ np.log(likelihoods + 1e-4) + _PRIOR_WEIGHT * values @ values)

    fitted = build_calibration(minimize(compute_loss, np.zeros(3), bounds=[(-3, 3)] * 3).x)
    probabilities = fitted.apply(scores, negative_class_index)
    is_typed = (labels != ANY_TUMOR) & (probabilities.argmax(1) != negative_class_index)
    is_wrong = probabilities.argmax(1) != labels
    ok_above = _find_type_threshold(probabilities.max(1)[is_typed], is_wrong[is_typed], targets)
    detection = fitted.slices
    if negative_class_index is not None:
        tumor_probabilities = 1 - probabilities[:, negative_class_index]
        detection = replace(detection, operating_point=0.5 if two_level else None)
        detection = _fit_thresholds(detection, tumor_probabilities, is_tumor, sources, targets)
    return replace(fitted, ok_above=ok_above, slices=detection)


def fit_volume_calibration(
    logits: np.ndarray, is_tumor: np.ndarray, start: DetectionCalibration, targets: ThresholdTargets
) -> DetectionCalibration:
    """Fit the calibration and thresholds of volumes on validation data.

    Args:
        logits: Each validation volume's tumor logit.
        is_tumor: Whether each has a tumor.
        start: Its scale and shift are kept unless there are volumes of both kinds.
        targets: What the thresholds are fitted for.
    """
    from scipy.optimize import minimize

    calibration = replace(start, operating_point=0.5)
    if is_tumor.any() and not is_tumor.all():
        weights = len(logits) / 2 / np.bincount(is_tumor)[is_tumor.astype(int)]
        signs = np.where(is_tumor, 1, -1)

        def build_calibration(values: np.ndarray) -> DetectionCalibration:
            scale = start.scale * float(np.exp(values[0]))
            return replace(calibration, scale=scale, shift=start.shift + float(values[1]))

        def compute_loss(values: np.ndarray) -> float:
            candidate = build_calibration(values)
            losses = np.logaddexp(0, -signs * (candidate.scale * logits + candidate.shift))
            # The shift is on the scale of the logits, which is several times that of the scale.
            return float(weights @ losses + _PRIOR_WEIGHT * (values[0] ** 2 + values[1] ** 2 / 16))

        calibration = build_calibration(minimize(compute_loss, np.zeros(2)).x)
    sources = np.zeros(len(logits), int)
    return _fit_thresholds(calibration, calibration.apply(logits), is_tumor, sources, targets)


def _weigh_rows(
    labels: np.ndarray, sources: np.ndarray, is_tumor: np.ndarray, class_count: int
) -> np.ndarray:
    """Weigh classes and sources equally, so that the data's mix is not taken for a prior."""
    strata = np.unique(np.stack([sources, labels]), axis=1, return_inverse=True)[1].ravel()
    weights = 1 / np.bincount(strata)[strata]
    if is_tumor.any() and not is_tumor.all():
        weights[is_tumor] *= (class_count - 1) * weights[~is_tumor].sum() / weights[is_tumor].sum()
    return weights * len(weights) / weights.sum()


def _find_type_threshold(
    confidences: np.ndarray, is_wrong: np.ndarray, targets: ThresholdTargets
) -> float:
    """Return the confidence above which at most the tolerated fraction of all calls is wrong."""
    wrong_confidences = np.sort(confidences[is_wrong])[::-1]
    tolerated_count = int(targets.tolerated_error * len(confidences))
    if len(wrong_confidences) <= tolerated_count:
        return targets.min_confidence
    return max(targets.min_confidence, float(np.nextafter(wrong_confidences[tolerated_count], 1)))


def _fit_thresholds(
    calibration: DetectionCalibration,
    tumor_probabilities: np.ndarray,
    is_tumor: np.ndarray,
    sources: np.ndarray,
    targets: ThresholdTargets,
) -> DetectionCalibration:
    def find_threshold(confidences: np.ndarray, is_wrong: np.ndarray) -> float:
        quantiles = [
            np.quantile(confidences[is_wrong & (sources == source)], 1 - targets.tolerated_error)
            for source in np.unique(sources[is_wrong])
        ]
        return float(max([targets.min_confidence, *quantiles]))

    operating_point = calibration.operating_point
    if targets.target_sensitivity is not None and is_tumor.any():
        miss_fraction = 1 - targets.target_sensitivity
        highest = np.quantile(tumor_probabilities[is_tumor], miss_fraction, method="lower")
        # Above the last tumor-free score that it excludes, a threshold would only lose tumors.
        excluded = tumor_probabilities[~is_tumor & (tumor_probabilities < highest)]
        operating_point = float(min(highest, max(0.5, np.nextafter(excluded.max(initial=0), 1))))
    return replace(
        calibration,
        tumor_above=find_threshold(tumor_probabilities, ~is_tumor),
        clear_above=find_threshold(1 - tumor_probabilities, is_tumor),
        operating_point=operating_point,
    )


def _compute_softmax(scores: np.ndarray) -> np.ndarray:
    return np.exp(scores - np.logaddexp.reduce(scores, 1, keepdims=True))
