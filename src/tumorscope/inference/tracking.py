"""Outlining each study of a patient, from its mask or with a model, and comparing the dates."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tumorscope.core.label_map import LabelMap
from tumorscope.core.study import Study
from tumorscope.inference.model import Model
from tumorscope.inference.patient_histories import DatedStudy, PatientHistory
from tumorscope.measurement.follow_up import FollowUp, Timepoint, compare_timepoints
from tumorscope.measurement.label_maps import CompartmentName
from tumorscope.measurement.size_changes import Change
from tumorscope.utils.errors import InputError, TumorscopeError, UsageError

_MAX_SLICE_STEP_RATIO = 1.5


@dataclass(frozen=True)
class OutlinedStudy:
    """A study with its segmentation.

    Attributes:
        source: Where it came from.
        timepoint: Its primary series and its label map.
        sequences: The sequences that were read.
        doubt: The model's message if its finding is uncertain, or the defects of the study.
    """

    source: DatedStudy
    timepoint: Timepoint = field(repr=False)
    sequences: list[str]
    doubt: str | None


@dataclass(frozen=True)
class PatientFollowUp:
    """The studies of one patient, earliest first, and their comparison."""

    patient: str | None = field(repr=False)
    studies: list[OutlinedStudy]
    follow_up: FollowUp

    def to_dict(self) -> dict[str, Any]:
        """Return this patient's entry in track.json."""
        content = self.follow_up.to_dict()
        calendar_dates = [study.source.calendar_date for study in self.studies]
        first_date = calendar_dates[0] if all(calendar_dates) else None
        content["dates"] = [
            {
                "path": study.source.name,
                "date": study.source.date,
                "days": (date - first_date).days if date and first_date else None,
                "outlines": "model" if study.source.mask is None else "mask",
                "mask": study.source.mask and str(study.source.mask),
                "sequences": study.sequences,
                "doubt": study.doubt,
                **measures,
            }
            for study, date, measures in zip(
                self.studies, calendar_dates, content["dates"], strict=True
            )
        ]
        return {"patient": self.patient, **content, "notes": self._list_notes()}

    def _list_notes(self) -> list[str]:
        notes = []
        if not all(study.source.calendar_date for study in self.studies):
            notes.append("Not every study has a calendar date, so they are in the order given.")
        predicted = [study for study in self.studies if study.source.mask is None]
        if 0 < len(predicted) < len(self.studies):
            notes.append(
                "Some dates have a mask and the others a prediction, so a change may only reflect "
                "how they were outlined."
            )
        if len({frozenset(study.sequences) for study in predicted}) > 1:
            notes.append("The dates were outlined from different sequences, which affects sizes.")
        slice_steps_mm = [study.timepoint.geometry.spacing[0] for study in predicted]
        if predicted and max(slice_steps_mm) > _MAX_SLICE_STEP_RATIO * min(slice_steps_mm):
            notes.append(
                f"The slices are {min(slice_steps_mm):.2g} to {max(slice_steps_mm):.2g} mm apart. "
                "Between such scans, predicted volumes can differ by far more than the "
                "repeatability."
            )
        changes = (size.from_first for lesion in self.follow_up.lesions for size in lesion.sizes)
        if any(item and item.change is Change.NOT_COVERED for item in changes):
            notes.append(
                "A lesion is outside the field of view of some dates, so the totals are not "
                "comparable."
            )
        return notes


def track_patient(
    history: PatientHistory,
    load_model: Callable[[], Model],
    compartment: CompartmentName | None = None,
) -> PatientFollowUp:
    """Outline every study of `history`, and compare them.

    Args:
        history: One patient's studies.
        load_model: Returns the model. It is called only for a study without a mask.
        compartment: See `compare_timepoints`.
    """
    studies = [_outline_study(study, load_model) for study in history.studies]
    follow_up = compare_timepoints([study.timepoint for study in studies], compartment=compartment)
    return PatientFollowUp(history.patient, studies, follow_up)


def _outline_study(source: DatedStudy, load_model: Callable[[], Model]) -> OutlinedStudy:
    study: Study | None
    label_map: LabelMap | None
    if source.mask is not None:
        study, label_map = source.read_with_mask()
        sequences = [sequence.value for sequence in study.series]
        doubt = "; ".join(study.list_warnings()) or None
    else:
        result = source.predict(load_model())
        study, label_map, finding = result.study, result.compartments, result.finding
        if finding.status == "error":
            raise TumorscopeError(finding.message)
        if finding.status == "rejected":
            raise InputError(source.name, finding.message)
        sequences = finding.sequences
        doubt = finding.message if finding.status == "uncertain" else None
    if study is None or label_map is None:
        raise UsageError("This model does not outline lesions. Give another --model, or masks.")
    scan = study.primary
    if scan.kind != "volume" or scan.geometry is None:
        raise InputError(source.name, "track needs a volume with a known voxel spacing")
    return OutlinedStudy(source, Timepoint(scan, label_map), sequences, doubt)
