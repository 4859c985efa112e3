"""Evaluating a model on the studies of a manifest that it has not learned from.

Each study is read once, and only its scores outlive it.
"""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import xxhash

from tumorscope.core.class_labels import unify_labels
from tumorscope.core.label_map import LabelMap
from tumorscope.core.series import Series
from tumorscope.datasets.patient_ids import hash_identifier, resolve_patients
from tumorscope.datasets.rows import Manifest, ManifestRow
from tumorscope.datasets.studies import group_rows_into_studies, read_study
from tumorscope.evaluation.classes import ClassMapping, match_classes
from tumorscope.evaluation.cohort import CohortStudy, build_cohort_study
from tumorscope.evaluation.results import Evaluation, LeftOutRow, Overlap
from tumorscope.evaluation.studies import StudyScore, score_result
from tumorscope.inference.finding import PredictionResult
from tumorscope.inference.model import predict_with_warnings
from tumorscope.inference.model_file import ModelFile
from tumorscope.recipes.schema import Data
from tumorscope.runs.patients import build_identity, match_patients
from tumorscope.similarity.duplicates import label_components, pair_equal_keys
from tumorscope.similarity.fingerprints import compute_fingerprint
from tumorscope.similarity.hashes import is_volume_match, match_hashes
from tumorscope.transforms.overlays import encode_preview
from tumorscope.transforms.preprocessing import HeadCrop, find_head_slices
from tumorscope.utils.errors import InputError, is_memory_error
from tumorscope.utils.progress import log, track_progress


class LoneSliceError(Exception):
    """A row that was taken for a volume holds a single slice."""


@dataclass(frozen=True)
class StudyEvaluation:
    """An evaluation with a JPEG of each misclassified study, by its index in the predictions."""

    evaluation: Evaluation
    previews: dict[int, bytes]


@dataclass(frozen=True)
class _StudyRecord:
    """What is kept of a study. `score` is `None` if the model has learned from its images."""

    rows: Sequence[ManifestRow]
    file_patient: str | None = field(repr=False)
    is_dicom: bool
    digest: str
    score: StudyScore | None = None
    preview: bytes | None = None


def evaluate_studies(model: ModelFile, manifest: Manifest, settings: Data) -> StudyEvaluation:
    """Score `model` on the studies of `manifest`, without its training images and patients.

    Args:
        model: The model to score.
        manifest: Labeled volumes.
        settings: The class map and the mask labels.

    Raises:
        LoneSliceError: If a row turns out to be a single slice.
    """
    names = unify_labels({row.label for row in manifest.rows}, settings.class_map)
    classes = match_classes(model.metadata, names.values())
    studies = group_rows_into_studies(replace(row, label=names[row.label]) for row in manifest.rows)
    records, unreadable = [], []
    with track_progress("Scoring studies", len(studies)) as advance:
        for rows in studies:
            try:
                records.append(_process_study(model, rows, classes, settings.mask_labels))
            except Exception as error:
                if not isinstance(error, InputError) and not is_memory_error(error):
                    raise
                unreadable.append(_format_study_error(rows, error))
                log.warning(f"Unreadable, and left out: {unreadable[-1]}")
            advance()
    if not records:
        raise InputError(manifest.origin, f"none of its studies can be scored; {unreadable[0]}")

    duplicate_ids, groups, patient_notes = _group_studies(records)
    identities = [
        build_identity(record.rows[0].patient or record.file_patient, record.rows[0].label)
        for record in records
    ]
    matches = match_patients(model.path, identities)
    is_copy = np.array([record.score is None for record in records])
    is_known = np.isin(groups, groups[is_copy | matches.is_known])
    cohort: list[CohortStudy] = []
    left_out = []
    previews = {}
    for index, record in enumerate(records):
        row = record.rows[0]
        if record.score is None or is_known[index]:
            overlap = Overlap.IMAGE if is_copy[index] else Overlap.PATIENT
            left_out.append(LeftOutRow(row.path, row.label, overlap))
            continue
        if record.preview:
            previews[len(cohort)] = record.preview
        cohort.append(
            build_cohort_study(
                record.score,
                classes,
                label=row.label,
                duplicate_id=int(duplicate_ids[index]),
                group=int(groups[index]),
                patient=row.patient,
                extra_columns=_merge_extra_columns(record.rows),
            )
        )
    notes = [*manifest.notes, *patient_notes, *matches.notes]
    for note in notes:
        log.warning(note)
    evaluation = Evaluation(
        classes=classes,
        predictions=[study.prediction for study in cohort],
        extra_columns=[study.extra_columns for study in cohort],
        left_out=left_out,
        unreadable=unreadable,
        notes=notes,
        mask_labels=settings.mask_labels,
        studies=cohort,
    )
    return StudyEvaluation(evaluation, previews)


def _process_study(
    model: ModelFile, rows: Sequence[ManifestRow], classes: ClassMapping, mask_labels: Sequence[int]
) -> _StudyRecord:
    is_tumor_free = classes.from_data[rows[0].label] == classes.negative_class
    study, reference = read_study(rows, mask_labels, [rows[0].label] if is_tumor_free else [])
    primary = study.primary
    if primary.kind == "slice":
        raise LoneSliceError(rows[0].path)
    digest = xxhash.xxh3_128_hexdigest(np.ascontiguousarray(primary.slices).data)
    record = _StudyRecord(rows, primary.patient, primary.encoding == "DICOM", digest)
    training_hashes = model.metadata.training_hashes
    if any(_is_training_volume(series, training_hashes) for series in study.series.values()):
        return record
    result = predict_with_warnings(model, rows[0].path, study)
    score = score_result(model, result, reference)
    is_mistake = score.predicted is not None and (
        classes.from_model[score.predicted] != classes.from_data[rows[0].label]
    )
    preview = _encode_key_slice(primary, result, reference) if is_mistake else None
    return replace(record, score=score, preview=preview)


def _is_training_volume(series: Series, training_hashes: np.ndarray) -> bool:
    spectra = [
        compute_fingerprint(HeadCrop(series.slices[index], series.aspect))["spectrum"]
        for index in find_head_slices(series.slices)
    ]
    return is_volume_match(match_hashes(np.array(spectra), training_hashes)[1])


def _encode_key_slice(
    series: Series, result: PredictionResult, reference: LabelMap | None
) -> bytes:
    """Return the slice with the most reference tumor, else the most predicted, else the middle."""
    reference_mask = None if reference is None else reference.values
    index = len(series.slices) // 2
    for mask in (result.mask, reference_mask):
        if mask is not None and mask.any():
            index = int(np.count_nonzero(mask, (1, 2)).argmax())
    outline = None if reference_mask is None else reference_mask[index]
    return encode_preview(series.slices[index], outline, series.aspect)


def _group_studies(records: Sequence[_StudyRecord]) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return each study's duplicate ID and group, and notes on the patient IDs."""
    patients, notes = resolve_patients(
        [record.rows[0].patient for record in records],
        [hash_identifier(record.file_patient) for record in records],
        [record.is_dicom for record in records],
    )
    if unknown_count := patients.count(None):
        notes.append(
            f"The patient is unknown for {unknown_count:,} of {len(records):,} studies, so each "
            "of them counts as a patient of its own."
        )
    copies = pair_equal_keys([record.digest for record in records])
    links = np.concatenate([copies, pair_equal_keys(patients)])
    return label_components(len(records), copies), label_components(len(records), links), notes


def _merge_extra_columns(rows: Sequence[ManifestRow]) -> dict[str, str]:
    """Take each cell from the first of `rows` that fills it."""
    filled = ({key: cell for key, cell in row.extra_columns.items() if cell} for row in rows)
    return dict(ChainMap(*filled))


def _format_study_error(rows: Sequence[ManifestRow], error: Exception) -> str:
    if not isinstance(error, InputError):
        return f"{rows[0].path}: there is not enough memory to score this study"
    for row in rows:
        if error.path == str(row.mask):
            return f"{row.path}: its mask {error}"
    row = next((row for row in rows if error.path.startswith(str(row.source.path))), rows[0])
    return row.source.format_error(error)
