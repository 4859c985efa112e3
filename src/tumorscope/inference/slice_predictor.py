"""The finding for one slice."""

from dataclasses import replace

import cv2
import numpy as np

from tumorscope.core.label_map import LabelMap
from tumorscope.core.series import Series
from tumorscope.inference.decision import (
    MIN_SLICE_SIDE,
    UNUSUAL_INPUT,
    Decision,
    build_finding,
    build_rejection,
)
from tumorscope.inference.finding import PredictionResult
from tumorscope.inference.metadata import ModelMetadata
from tumorscope.inference.model_file import ModelFile, SliceOutput
from tumorscope.measurement.head_frame import HeadFrame
from tumorscope.measurement.label_maps import measure_label_map

# A lesion reaches down to this far below the strongest logit, and so does another lesion's peak.
_PEAK_MARGIN = 1.5
_SECONDARY_PEAK_LOGIT = 2.0
# Below this peak the core channel shows nothing, as in a tumor that does not enhance.
_MIN_CORE_LOGIT = -2.0


def predict_slice(model: ModelFile, name: str, scan: Series) -> PredictionResult:
    """Run `model` on the one slice of `scan`, with `name` as `Finding.path`."""
    metadata = model.metadata
    shape = scan.slices.shape[1:]
    output = model.run_slice(scan.slices[0], scan.aspect)
    background = output.preprocessed.background
    if output.ood_score > metadata.ood_rejection_threshold or min(shape) < MIN_SLICE_SIDE:
        return PredictionResult(build_rejection(name, scan, background), scan)
    decision = Decision(metadata, output.probabilities, metadata.calibration.slices)
    doubts = [UNUSUAL_INPUT] if output.ood_score > metadata.ood_warning_threshold else []
    finding = build_finding(decision, name, scan, doubts, background)
    if metadata.map == "heat":
        return PredictionResult(finding, scan, heat=compute_heat_map(output, shape)[None])
    if metadata.map == "none":
        return PredictionResult(finding, scan)
    is_core = metadata.compartments == ["core"] or (
        "core" in metadata.compartments and scan.sequence.shows_core
    )
    lesion = np.zeros(scan.slices.shape, bool)
    if decision.is_tumor:
        lesion[0] = outline_lesions(metadata, output, shape, is_core=is_core)
    core, whole = (lesion, None) if is_core else (None, lesion)
    label_map = LabelMap.from_masks(core, whole, scan.geometry)
    head = HeadFrame.from_series(scan, {0: output.preprocessed})
    measurements = measure_label_map(label_map, head=head)
    finding = replace(finding, lesions=measurements.lesions)
    return PredictionResult(finding, scan, measurements.lesion_ids, compartments=label_map)


def outline_lesions(
    metadata: ModelMetadata, output: SliceOutput, shape: tuple[int, ...], *, is_core: bool = True
) -> np.ndarray:
    """Return the boolean lesion mask of a slice that is called a tumor.

    The strongest spot is always outlined, since it is the reason for the call. Others must be
    nearly as strong.

    Args:
        metadata: The model's metadata.
        output: Its output for the slice.
        shape: The slice's shape.
        is_core: Outline the core, where the model shows one. Otherwise the whole tumor.
    """
    channel = len(metadata.compartments) - 1
    if is_core and output.map[0].max() > min(_MIN_CORE_LOGIT, output.map[channel].max()):
        channel = 0
    logits = output.resample_logits(channel, shape)
    peak = float(logits.max())
    mask = logits > min(0.0, peak - _PEAK_MARGIN)
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    box = np.s_[y : y + height, x : x + width]
    component_count, components = cv2.connectedComponents(mask[box].view(np.uint8))
    if component_count > 2:
        is_peak = logits[box] >= min(peak, max(peak - _PEAK_MARGIN, _SECONDARY_PEAK_LOGIT))
        mask[box] = np.isin(components, np.unique(components[is_peak]))
    return mask


def compute_heat_map(output: SliceOutput, shape: tuple[int, ...]) -> np.ndarray:
    """Return the map of `output` scaled to uint8, on the source slice, whose shape is `shape`."""
    heat = output.map[0]
    value_range = np.float32(max(float(np.ptp(heat)), 1e-9))
    scaled = output.preprocessed.resample_map((heat - heat.min()) / value_range, shape)
    return cv2.convertScaleAbs(scaled, alpha=255)
