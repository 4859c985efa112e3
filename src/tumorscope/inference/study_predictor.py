"""One finding for a study."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tumorscope.core.resampling import resample_volume
from tumorscope.core.sequences import MrSequence
from tumorscope.core.study import Study
from tumorscope.inference.decision import UNUSUAL_INPUT, Decision, build_finding, build_rejection
from tumorscope.inference.finding import PredictionResult
from tumorscope.inference.metadata import ModelMetadata
from tumorscope.inference.model_file import ModelFile
from tumorscope.inference.slice_predictor import predict_slice
from tumorscope.measurement.head_frame import HeadFrame
from tumorscope.measurement.label_maps import measure_label_map
from tumorscope.transforms.planes import WHOLE_BRAIN_MM

if TYPE_CHECKING:
    from tumorscope.inference.volume_predictor import VolumeEvidence


def predict_study(model: ModelFile, name: str, study: Study) -> PredictionResult:
    """Predict on `study`, and return the result on the grid of its primary series.

    Args:
        model: The model to run.
        name: The input's name, which becomes `Finding.path`.
        study: One slice, one volume, or several volumes in one frame of reference.
    """
    scan = study.primary
    if scan.kind == "slice":
        return replace(predict_slice(model, name, scan), study=study)
    result = _predict_volumes(model, name, study)
    finding = replace(result.finding, series=scan.series, slices=len(scan.slices))
    return replace(result, finding=finding, study=study)


def _predict_volumes(model: ModelFile, name: str, study: Study) -> PredictionResult:
    # These import SciPy, which a prediction on images does not wait for.
    from tumorscope.inference.compartments import build_label_map
    from tumorscope.inference.volume_predictor import predict_volume

    metadata = model.metadata
    scan = study.primary
    assert scan.geometry is not None
    evidence = {}
    backgrounds = {}
    for sequence in _list_usable_sequences(metadata, study):
        item, backgrounds[sequence] = predict_volume(model, study.series[sequence])
        if item is not None:
            evidence[sequence] = item
    if not evidence:
        return PredictionResult(build_rejection(name, scan, next(iter(backgrounds.values()))), scan)
    type_sequence = next(iter(evidence))
    decision = _decide(metadata, evidence, type_sequence)
    doubts = _list_doubts(study, evidence, type_sequence, is_tumor=decision.is_tumor)
    finding = build_finding(
        decision, name, study.series[type_sequence], doubts, backgrounds[type_sequence]
    )
    finding = replace(finding, sequences=[sequence.value for sequence in evidence])
    maps = evidence[type_sequence].maps
    if maps is None:
        return PredictionResult(finding, scan)
    if metadata.map == "heat":
        heat = resample_volume(maps[0], evidence[type_sequence].geometry, scan.geometry)
        return PredictionResult(finding, scan, heat=(255 * heat.clip(0, 1)).astype(np.uint8))
    label_map = build_label_map(
        metadata.compartments, evidence, scan.geometry, is_tumor=decision.is_tumor
    )
    head = HeadFrame.from_series(scan) if decision.is_tumor else None
    measurements = measure_label_map(label_map, head=head)
    finding = replace(
        finding,
        lesions=measurements.lesions,
        core_volume_ml=measurements.core_volume_ml,
        whole_volume_ml=measurements.whole_volume_ml,
    )
    return PredictionResult(finding, scan, measurements.lesion_ids, compartments=label_map)


def _list_usable_sequences(metadata: ModelMetadata, study: Study) -> list[MrSequence]:
    """Return the primary sequence, then every other volume's that the model was trained on."""
    trained = set(metadata.sequences) - {MrSequence.UNKNOWN, MrSequence.OTHER}
    volumes = [key for key, series in study.series.items() if series.kind == "volume"]
    primary = next(key for key in volumes if study.series[key] is study.primary)
    return [primary, *(key for key in MrSequence if key in trained & set(volumes) - {primary})]


def _decide(
    metadata: ModelMetadata,
    evidence: Mapping[MrSequence, "VolumeEvidence"],
    type_sequence: MrSequence,
) -> Decision:
    """A tumor that any sequence shows is a tumor. Its type is read from `type_sequence`."""
    calibration = metadata.calibration.volumes
    probabilities = np.exp(evidence[type_sequence].class_log_probabilities)
    if (negative_class_index := metadata.negative_class_index) is None:
        return Decision(metadata, probabilities / probabilities.sum(), calibration)
    tumor_logit = max(item.tumor_logit for item in evidence.values())
    tumor_probability = float(calibration.apply(np.array(tumor_logit)))
    probabilities[negative_class_index] = 0
    probabilities *= tumor_probability / probabilities.sum()
    probabilities[negative_class_index] = 1 - tumor_probability
    return Decision(metadata, probabilities, calibration)


def _list_doubts(
    study: Study,
    evidence: Mapping[MrSequence, "VolumeEvidence"],
    type_sequence: MrSequence,
    *,
    is_tumor: bool,
) -> list[str]:
    doubts = [UNUSUAL_INPUT] if evidence[type_sequence].is_unusual else []
    if study.series[type_sequence] is not study.primary:
        doubts.append(f"the {study.primary.sequence} series was rejected")
    if not is_tumor:
        for sequence, item in evidence.items():
            if item.suspicion is not None:
                origin = f"in the {sequence} series, " if len(evidence) > 1 else ""
                doubts.append(origin + item.suspicion)
        if max(item.depth_mm for item in evidence.values()) < WHOLE_BRAIN_MM:
            doubts.append("the scan covers only part of the brain")
    geometry = study.primary.geometry
    if geometry is not None and geometry.origins is not None:
        doubts.append("the slices are unevenly spaced, so some may be missing")
    return doubts
