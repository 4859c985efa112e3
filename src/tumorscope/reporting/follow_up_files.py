"""The directory that `track --out` writes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tumorscope.core.resampling import resample_volume
from tumorscope.inference.tracking import PatientFollowUp
from tumorscope.measurement.size_changes import RANO_THRESHOLDS, SMALL_LESION_ML
from tumorscope.reporting.follow_up_plot import plot_follow_up
from tumorscope.reporting.follow_up_text import (
    COMPARTMENT_NAMES,
    count_changes,
    describe_change,
    format_percent_change,
)
from tumorscope.reporting.nifti_files import LESION_IDS_INTENT, write_nifti
from tumorscope.reporting.pages import write_pages
from tumorscope.transforms.overlays import SliceLayers, encode_layers, get_edge_markers
from tumorscope.utils.files import write_bytes, write_csv, write_json

_MAX_ILLUSTRATED_LESIONS = 12
_CHANGE_COLUMNS = ("change", "volume_change_ml", "volume_change_percent", "product_change_percent")
_SIZE_COLUMNS = (
    *("volume_ml", "bidimensional_product_mm2"),
    *_CHANGE_COLUMNS,
    *(f"{column}_from_first" for column in _CHANGE_COLUMNS),
)
_DATE_COLUMNS = (
    *("patient", "date", "days", "path", "outlines", "compartment"),
    *_SIZE_COLUMNS,
    *("lesion_count", "core_volume_ml", "whole_volume_ml", "rano_thresholds", "files"),
)
_LESION_COLUMNS = (
    *("patient", "lesion", "date", "days", "path"),
    *_SIZE_COLUMNS,
    *("is_measurable", "is_small", "side", "position"),
)


@dataclass(frozen=True)
class _ImageRow:
    """One slice of the first date's grid as a JPEG per date, chosen to show lesion `lesion_id`."""

    lesion_id: int | None
    slice_index: int
    images: list[bytes]


class FollowUpWriter:
    """Writes each patient's volumes and plot at once, and the tables and the report last."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._plots: list[bytes] = []
        self._image_rows: list[list[_ImageRow]] = []

    def add(self, patient: PatientFollowUp) -> None:
        """Write the masks, the aligned volumes and the plot of `patient`."""
        patient_index = len(self._plots)
        follow_up = patient.follow_up
        first = patient.studies[0].timepoint
        scans, masks = [], []
        for date_index, study in enumerate(patient.studies):
            name = f"{_format_stem(patient_index, date_index)}.nii.gz"
            pixels, geometry = study.timepoint.scan.slices, study.timepoint.geometry
            ids = follow_up.lesion_ids[date_index]
            write_nifti(
                self.directory / "masks" / name, ids, geometry, intent_name=LESION_IDS_INTENT
            )
            moved = geometry.transform(follow_up.transforms[date_index])
            resampled = resample_volume(pixels, moved, first.geometry)
            if pixels.dtype.kind in "iu":
                resampled = np.rint(resampled).astype(pixels.dtype)
            scans.append(resampled)
            masks.append(resample_volume(ids, moved, first.geometry, nearest=True))
            write_nifti(self.directory / "aligned" / name, resampled, first.geometry)
            write_nifti(
                self.directory / "aligned" / "masks" / name,
                masks[-1],
                first.geometry,
                intent_name=LESION_IDS_INTENT,
            )
        self._image_rows.append(list(_render_image_rows(patient, scans, masks)))
        self._plots.append(plot_follow_up(patient.to_dict()))
        write_bytes(
            self.directory / "figures" / f"patient-{patient_index + 1}.svg", self._plots[-1]
        )

    def finish(self, content: Mapping[str, Any]) -> None:
        """Write the tables, the reports and, last, `content` as track.json."""
        patients = content["patients"]
        write_csv(self.directory / "dates.csv", _build_date_rows(patients), _DATE_COLUMNS)
        write_csv(self.directory / "lesions.csv", _build_lesion_rows(patients), _LESION_COLUMNS)
        write_pages(
            self.directory,
            "follow_up.html",
            title="Follow-up",
            sections=list(zip(patients, self._plots, self._image_rows, strict=True)),
            errors=content["errors"],
            skipped_count=len(content["skipped"]),
            repeatability_percent=content["repeatability_percent"],
            thresholds=RANO_THRESHOLDS,
            compartment_names=COMPARTMENT_NAMES,
            small_lesion_ml=SMALL_LESION_ML,
            count_changes=count_changes,
            describe_change=describe_change,
            format_percent_change=format_percent_change,
        )
        write_json(self.directory / "track.json", content)


def _format_stem(patient_index: int, date_index: int) -> str:
    return f"patient-{patient_index + 1}_date-{date_index + 1}"


def _render_image_rows(
    patient: PatientFollowUp, scans: Sequence[np.ndarray], masks: Sequence[np.ndarray]
) -> Iterator[_ImageRow]:
    first = patient.studies[0].timepoint
    lesions = patient.follow_up.lesions[:_MAX_ILLUSTRATED_LESIONS]
    lesions = [lesion for lesion in lesions if not lesion.is_small] or lesions[:1]
    lesion_ids: list[int | None] = [lesion.id for lesion in lesions]
    for lesion_id in lesion_ids or [None]:
        slice_index = len(scans[0]) // 2
        if lesion_id is not None:
            areas = np.sum([(mask == lesion_id).sum((1, 2)) for mask in masks], axis=0)
            if not areas.any():
                continue  # It is outside the first date's grid, or falls between its voxels.
            slice_index = int(areas.argmax())
        layers = (
            SliceLayers(
                scan[slice_index],
                None if lesion_id is None else mask[slice_index] == lesion_id,
                aspect=first.scan.aspect,
                markers=get_edge_markers(first.geometry),
            )
            for scan, mask in zip(scans, masks, strict=True)
        )
        yield _ImageRow(lesion_id, slice_index, list(map(encode_layers, layers)))


def _flatten_size(size: Mapping[str, Any]) -> dict[str, Any]:
    from_first = {f"{key}_from_first": value for key, value in (size["from_first"] or {}).items()}
    return {**size, **(size["from_previous"] or {}), **from_first}


def _build_date_rows(patients: Sequence[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    for patient_index, patient in enumerate(patients):
        for date_index, date in enumerate(patient["dates"]):
            yield {
                **patient,
                **_flatten_size(date),
                "rano_thresholds": "; ".join(date["rano_thresholds"]),
                "files": _format_stem(patient_index, date_index),
            }


def _build_lesion_rows(patients: Sequence[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    for patient in patients:
        for lesion in patient["lesions"]:
            for date, size in zip(patient["dates"], lesion["sizes"], strict=True):
                identity = {"patient": patient["patient"], "lesion": lesion["id"]}
                yield {**date, **lesion, **_flatten_size(size), **identity}
