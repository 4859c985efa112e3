"""The worklist's download: the files of `predict --out`, with the scans and a manifest."""

import base64
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tumorscope.inference.finding import PredictionResult
from tumorscope.inference.metadata import ModelMetadata
from tumorscope.io.images import encode_png
from tumorscope.reporting.finding_exports import write_masks
from tumorscope.reporting.finding_files import FindingWriter, WrittenFinding, build_file_stem
from tumorscope.reporting.nifti_files import write_nifti
from tumorscope.utils.errors import InputError
from tumorscope.utils.files import write_bytes, write_csv
from tumorscope.web.storage import move_into_zip
from tumorscope.web.worklist.display import list_series, resample_series
from tumorscope.web.worklist.review import Edit, LabelSet, Review, apply_edits, get_label_map
from tumorscope.web.worklist.scans import Prediction

SCANS_DIRECTORY = "scans"
_MANIFEST_COLUMNS = ("path", "label", "patient", "date", "sequence", "mask", "mask_type", "review")

Row = dict[str, str | None]


@dataclass(frozen=True)
class ExportItem:
    """One entry of a worklist, as it was when the export began."""

    prediction: Prediction
    edits: tuple[Edit, ...]
    entered_identity: tuple[str | None, str | None] | None
    """The patient and the date, if the person entered them."""


def write_export(directory: Path, items: Sequence[ExportItem], metadata: ModelMetadata) -> Path:
    """Write the zip of `items` into `directory`, and return its path."""
    writer = FindingWriter(directory / "results", metadata)
    labels = LabelSet.from_metadata(metadata)
    manifest_rows: list[Row] = []
    review_rows: list[Row] = []
    for item in items:
        result, review, omission = _load_item(item, labels)
        writer.add(result, is_corrected=bool(review.changes))
        if not omission:
            rows = _write_scans(writer.directory, writer.written[-1], result, item, labels)
            manifest_rows += [row | {"review": review.status.value} for row in rows]
        review_rows.append(
            {
                "path": result.finding.path,
                "review": review.status.value,
                "predicted_label": item.prediction.finding.label,
                "label": result.finding.label,
                "changes": "; ".join(review.changes),
                "accepted_lesions": " ".join(map(str, review.accepted_lesions)),
                "files": writer.written[-1].stem,
                "left_out_of_manifest": omission,
            }
        )
    writer.finish()
    write_csv(writer.directory / "manifest.csv", manifest_rows, _MANIFEST_COLUMNS)
    write_csv(writer.directory / "review.csv", review_rows)
    return move_into_zip(writer.directory, directory / "results.zip")


def encode_mask_file(
    result: PredictionResult, entry_id: str, parent_directory: Path
) -> dict[str, str] | None:
    """Return the `name` and `base64` content of the mask of `result`, written in a subdirectory."""
    with tempfile.TemporaryDirectory(dir=parent_directory) as directory:
        stem = f"{build_file_stem(result.finding.path)}-{entry_id[:6]}"
        paths = write_masks(Path(directory), stem, result)
        if not paths:
            return None
        content = base64.b64encode(paths[-1].read_bytes()).decode()
        return {"name": paths[-1].relative_to(directory).as_posix(), "base64": content}


def _load_item(item: ExportItem, labels: LabelSet) -> tuple[PredictionResult, Review, str]:
    """Return the corrected result, its review, and why the manifest cannot list it, if so."""
    result = PredictionResult(item.prediction.finding)
    if item.prediction.load_result is None:
        return result, Review(), "it was not read"
    try:
        result, review = apply_edits(item.prediction.load_result(), item.edits, labels)
    except InputError as error:
        return result, Review(), error.cause
    finding = result.finding
    if finding.label is None:
        return result, review, "it has no label"
    is_outlined = get_label_map(result).values.any()
    if finding.kind == "volume" and finding.label != labels.negative and not is_outlined:
        return result, review, "a volume with a tumor needs an outline"
    return result, review, ""


def _write_scans(
    directory: Path,
    written: WrittenFinding,
    result: PredictionResult,
    item: ExportItem,
    labels: LabelSet,
) -> list[Row]:
    """Write each series of `result` on the grid of its masks, and return their manifest rows."""
    scan, stem = result.scan, written.stem
    assert scan is not None
    label_map = get_label_map(result)
    # The last mask is the one with compartments. A slice's tumor may be known but not outlined.
    masks = [name for name in written.files if name.startswith(("masks/", "compartments/"))]
    has_mask = masks and (label_map.values.any() or result.finding.label == labels.negative)
    mask_type = None
    if has_mask and label_map.has_core != label_map.has_whole:
        mask_type = "core" if label_map.has_core else "whole"
    stored = item.prediction.with_identity(result)
    patient, date = item.entered_identity or (stored.patient, stored.date)
    rows: list[Row] = []
    for sequence, series in list_series(result).items():
        name = stem if sequence == "unknown" else f"scan_{sequence}"
        path = directory / SCANS_DIRECTORY / stem / name
        values = resample_series(series, scan)
        if scan.geometry is not None or scan.kind == "volume":
            path = path.with_suffix(".nii.gz")
            write_nifti(path, values, scan.geometry)
        else:
            path = _write_image(path, values[0])
        rows.append(
            {
                "path": path.relative_to(directory).as_posix(),
                "label": result.finding.label,
                # A study's rows are joined by their patient.
                "patient": patient or (stem if scan.kind == "volume" else None),
                "date": date,
                "sequence": None if sequence == "unknown" else sequence,
                "mask": masks[-1] if has_mask else None,
                "mask_type": mask_type,
            }
        )
    return rows


def _write_image(path: Path, pixels: np.ndarray) -> Path:
    """Write `pixels` without loss, and return `path` with the suffix of the format used."""
    if pixels.dtype in (np.uint8, np.uint16):
        write_bytes(path.with_suffix(".png"), encode_png(pixels))
        return path.with_suffix(".png")
    import tifffile

    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path.with_suffix(".tif"), pixels)
    return path.with_suffix(".tif")
