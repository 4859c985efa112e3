"""A finding as a DICOM Segmentation and a TID 1500 Structured Report."""

import warnings
from pathlib import Path
from typing import Any

import highdicom
import numpy as np
import pydicom
from highdicom import seg, sr
from pydicom.sr.codedict import codes

from tumorscope import __version__
from tumorscope.core.label_map import Compartment
from tumorscope.inference.finding import Finding, PredictionResult
from tumorscope.io.dicom_headers import open_dicom
from tumorscope.measurement.lesions import Lesion
from tumorscope.metrics.summary import NOTICE
from tumorscope.utils.files import write_file_atomically

_SERIES_DESCRIPTION = "tumorscope, research use only"
_PRIVATE_SCHEME = "99TUMORSCOPE"
_MILLILITER = sr.CodedConcept("ml", "UCUM", "milliliter")
_LATERALITIES = {"left": codes.SCT.Left, "right": codes.SCT.Right}
# The standard requires these but lets them be empty. Anonymizers often remove them.
_TYPE_2_KEYWORDS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"),
    *("StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName", "PositionReferenceIndicator"),
)
# highdicom would copy these optional attributes, along with any invalid values in them.
_DROPPED_KEYWORDS = ("PatientAge", "PatientSize", "PatientWeight")


def write_dicom_objects(
    directory: Path, stem: str, result: PredictionResult, *, is_corrected: bool = False
) -> list[Path]:
    """Write the only two outputs that carry the patient's tags, and return their paths.

    Args:
        directory: Where `STEM.seg.dcm` and `STEM.sr.dcm` go.
        stem: The start of the file names.
        result: A labeled prediction on a DICOM series with a position. Without a mask, there is
            no Segmentation.
        is_corrected: Whether a person edited the masks, which makes them semiautomatic.
    """
    scan = result.scan
    assert scan is not None and scan.geometry is not None
    # A Segmentation must state these, so they are derived where the source lacks them.
    defaults = {
        "FrameOfReferenceUID": highdicom.UID(),
        "SliceThickness": f"{np.linalg.norm(scan.geometry.affine[:3, 2]):.6g}",
    }
    source_paths = dict.fromkeys(path for path, _ in scan.frames)
    sources = [_read_source(path, defaults) for path in source_paths]
    paths = []
    with warnings.catch_warnings(action="ignore"):
        segmentation = None
        if result.mask is not None:
            segmentation = _build_segmentation(result, sources, is_corrected)
        report = _build_report(result.finding, sources, segmentation)
        for suffix, dataset in (("seg", segmentation), ("sr", report)):
            if dataset is not None:
                paths.append(directory / f"{stem}.{suffix}.dcm")
                with write_file_atomically(paths[-1]) as temporary_path:
                    dataset.save_as(temporary_path)
    return paths


def _read_source(path: Path, defaults: dict[str, str]) -> pydicom.Dataset:
    dataset = open_dicom(path, pixels=False)
    dataset.decode()
    for keyword in _TYPE_2_KEYWORDS:
        dataset.setdefault(keyword, "")
    for keyword, value in defaults.items():
        setattr(dataset, keyword, dataset.get(keyword) or value)
    for keyword in _DROPPED_KEYWORDS:
        dataset.pop(keyword, None)
    return dataset


def _build_series_attributes(series_number: int) -> dict[str, Any]:
    return {
        "series_instance_uid": highdicom.UID(),
        "series_number": series_number,
        "sop_instance_uid": highdicom.UID(),
        "instance_number": 1,
        "manufacturer": "tumorscope",
        "manufacturer_model_name": "tumorscope",
        "software_versions": __version__,
        "device_serial_number": "none",
        "series_description": _SERIES_DESCRIPTION,
        "specific_character_set": "ISO_IR 192",
    }


def _assign_segments(result: PredictionResult) -> tuple[np.ndarray, list[tuple[str, Any]]]:
    """Return a segment number per voxel, and the label and the property type of each segment.

    Segment n is lesion n. What else the compartments hold follows, so no segments overlap.
    """
    mask, compartments = result.mask, result.compartments
    assert mask is not None
    lesion_count = int(mask.max())
    numbers = mask.astype(np.min_scalar_type(lesion_count + 2))
    values = (mask > 0).view(np.uint8) if compartments is None else compartments.values
    is_edema = values == Compartment.EDEMA
    whole_tumor_ids = set(np.unique(mask[is_edema]).tolist())
    segments = [
        (
            f"{'Whole tumor' if n in whole_tumor_ids else 'Tumor core'}, lesion {n}",
            codes.SCT.Neoplasm,
        )
        for n in range(1, lesion_count + 1)
    ]
    edema_segment = ("Whole tumor, other parts", codes.SCT.Neoplasm)
    if compartments is not None and compartments.has_core:
        edema_segment = ("Edema (whole tumor without core)", codes.SCT.Edema)
    for region, segment in (
        (values == Compartment.CORE, ("Tumor core, other parts", codes.SCT.Neoplasm)),
        (is_edema, edema_segment),
    ):
        remainder = region & (mask == 0)
        if remainder.any():
            segments.append(segment)
            numbers[remainder] = len(segments)
    return numbers, segments


def _build_segmentation(
    result: PredictionResult, sources: list[pydicom.Dataset], is_corrected: bool
) -> seg.Segmentation:
    scan = result.scan
    assert scan is not None and scan.geometry is not None
    numbers, segments = _assign_segments(result)
    frames = scan.geometry.to_stored(numbers).T
    if len(sources) == 1:
        frames = frames[np.argsort([frame for _, frame in scan.frames])]
    algorithm = highdicom.AlgorithmIdentificationSequence(
        "tumorscope", codes.cid7162.ArtificialIntelligence, __version__
    )
    descriptions = [
        seg.SegmentDescription(
            segment_number=number,
            segment_label=label,
            segmented_property_category=codes.SCT.MorphologicallyAbnormalStructure,
            segmented_property_type=property_type,
            algorithm_type="SEMIAUTOMATIC" if is_corrected else "AUTOMATIC",
            algorithm_identification=algorithm,
            tracking_uid=highdicom.UID(),
            tracking_id=label,
        )
        for number, (label, property_type) in enumerate(
            segments or [("No lesion found", codes.SCT.Neoplasm)], 1
        )
    ]
    return seg.Segmentation(
        sources,
        np.ascontiguousarray(frames),
        seg.SegmentationTypeValues.BINARY,
        descriptions,
        content_label="RESEARCH",
        content_description="Research software, not a medical device",
        omit_empty_frames=bool(segments),
        **_build_series_attributes(9001),
    )


def _build_report(
    finding: Finding, sources: list[pydicom.Dataset], segmentation: seg.Segmentation | None
) -> sr.Comprehensive3DSR:
    groups: list[Any] = [_build_overall_group(finding)]
    evidence = list(sources)
    if segmentation is not None:
        evidence.append(segmentation)
        for lesion_id, lesion in enumerate(finding.lesions or (), 1):
            groups.append(_build_lesion_group(lesion, lesion_id, segmentation))
    device = sr.DeviceObserverIdentifyingAttributes(highdicom.UID(), name="tumorscope")
    content = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device)),
        procedure_reported=_build_private_code("MRHEAD", "MRI of the head"),
        imaging_measurements=groups,
        title=codes.DCM.ImagingMeasurementReport,
    )
    return sr.Comprehensive3DSR(
        evidence, content, is_complete=True, **_build_series_attributes(9002)
    )


def _build_private_code(value: str, meaning: str) -> sr.CodedConcept:
    """Return a code for a concept without a standard one, such as a class that a user named."""
    return sr.CodedConcept(value, _PRIVATE_SCHEME, meaning.replace("\\", "/")[:64])


def _build_measurements(*items: tuple[Any, float | None, Any]) -> list[sr.Measurement]:
    return [sr.Measurement(name, value, unit) for name, value, unit in items if value is not None]


def _build_overall_group(finding: Finding) -> sr.MeasurementsAndQualitativeEvaluations:
    probabilities = finding.probabilities or {}
    label = finding.label or ""
    # A person may have set a label that the model does not know.
    class_code = f"CLASS{list(probabilities).index(label)}" if label in probabilities else "CLASS"
    measurements = _build_measurements(
        *(
            (_build_private_code(f"P{index}", f"Probability of {name}"), value, codes.UCUM.NoUnits)
            for index, (name, value) in enumerate(probabilities.items())
        ),
        (_build_private_code("COREVOL", "Tumor core volume"), finding.core_volume_ml, _MILLILITER),
        (
            _build_private_code("WHOLEVOL", "Whole tumor volume"),
            finding.whole_volume_ml,
            _MILLILITER,
        ),
    )
    group = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(highdicom.UID(), "Overall finding"),
        finding_type=_build_private_code(class_code, label),
        measurements=measurements or None,
        qualitative_evaluations=[
            sr.QualitativeEvaluation(
                _build_private_code(name.upper(), name), _build_private_code(value.upper(), value)
            )
            for name, value in (("Status", finding.status), ("Detection", finding.detection))
            if value
        ],
    )
    comment = sr.TextContentItem(codes.DCM.Comment, NOTICE, sr.RelationshipTypeValues.CONTAINS)
    group[0].ContentSequence.append(comment)
    return group


def _build_lesion_group(
    lesion: Lesion, lesion_id: int, segmentation: seg.Segmentation
) -> sr.VolumetricROIMeasurementsAndQualitativeEvaluations:
    long_axis, short_axis = lesion.diameters_mm or (None, None)
    product_code = _build_private_code("BIDIMPROD", "Largest axial bidimensional product")
    segment = segmentation.get_segment_description(lesion_id)
    site = sr.FindingSite(
        codes.SCT.Brain,
        laterality=_LATERALITIES.get(lesion.side or ""),
        topographical_modifier=codes.SCT.Midline if lesion.side == "midline" else None,
    )
    return sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(segment.tracking_uid, segment.tracking_id),
        referenced_segment=sr.ReferencedSegment(
            segmentation.SOPClassUID,
            segmentation.SOPInstanceUID,
            lesion_id,
            source_series=sr.SourceSeriesForSegmentation(
                segmentation.ReferencedSeriesSequence[0].SeriesInstanceUID
            ),
        ),
        finding_type=codes.SCT.Neoplasm,
        finding_sites=[site],
        measurements=_build_measurements(
            (codes.SCT.LongAxis, long_axis, codes.UCUM.Millimeter),
            (codes.SCT.ShortAxis, short_axis, codes.UCUM.Millimeter),
            (codes.SCT.Area, lesion.area_mm2, codes.UCUM.SquareMillimeter),
            (codes.SCT.Volume, lesion.volume_ml, _MILLILITER),
            (product_code, lesion.bidimensional_product_mm2, codes.UCUM.SquareMillimeter),
        ),
    )
