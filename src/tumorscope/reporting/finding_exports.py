"""The files that are written for one finding: its overlay, previews, masks and DICOM objects."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from tumorscope.core.label_map import Compartment, LabelMap
from tumorscope.core.series import Series
from tumorscope.inference.finding import Finding, PredictionResult
from tumorscope.io.read_errors import sanitize_error
from tumorscope.io.readers import read_file
from tumorscope.measurement.label_maps import measure_label_map
from tumorscope.reporting.nifti_files import (
    COMPARTMENTS_INTENT,
    LESION_IDS_INTENT,
    read_nifti,
    write_nifti,
)
from tumorscope.transforms.overlays import draw_overlay, encode_layers
from tumorscope.utils.errors import InputError
from tumorscope.utils.files import write_bytes
from tumorscope.utils.progress import log


def write_finding_files(
    directory: Path, stem: str, result: PredictionResult, *, is_corrected: bool = False
) -> list[str]:
    """Write the images and masks of `result`, and return their paths relative to `directory`.

    Args:
        directory: The output directory.
        stem: The start of each file name.
        result: A prediction. Nothing is written if it has no pixels.
        is_corrected: Whether a person edited the masks, which the DICOM Segmentation states.
    """
    if result.scan is None:
        return []
    paths = list(_write_previews(directory, stem, result))
    if result.finding.label:
        paths.append(_write_overlay(directory, stem, result))
        paths += write_masks(directory, stem, result)
        paths += _write_dicom(directory / "dicom", stem, result, is_corrected)
    return [path.relative_to(directory).as_posix() for path in paths]


def list_previews(stem: str, finding: Finding) -> list[str]:
    """Return the relative paths of the previews of `finding`: one per lesion, or else one."""
    if not finding.lesions:
        return [f"previews/{stem}.jpg"]
    return [f"previews/{stem}.lesion-{n}.jpg" for n in range(1, len(finding.lesions) + 1)]


def write_masks(directory: Path, stem: str, result: PredictionResult) -> list[Path]:
    """Write the lesion IDs of `result` to masks/ and its compartments to compartments/."""
    scan, mask, compartments = result.scan, result.mask, result.compartments
    if scan is None or mask is None:
        return []
    paths = []
    if scan.kind == "slice":
        paths.append(directory / "masks" / f"{stem}.png")
        displayed = scan.to_display(mask)[0] > 0
        write_bytes(paths[-1], _encode_png(displayed.astype(np.uint8) * 255))
    if scan.geometry is not None or scan.kind == "volume":
        paths.append(directory / "masks" / f"{stem}.nii.gz")
        write_nifti(paths[-1], mask, scan.geometry, intent_name=LESION_IDS_INTENT)
        if compartments is not None:
            paths.append(directory / "compartments" / f"{stem}.nii.gz")
            write_nifti(
                paths[-1], compartments.values, scan.geometry, intent_name=COMPARTMENTS_INTENT
            )
    elif compartments is not None and compartments.has_whole:
        paths.append(directory / "compartments" / f"{stem}.png")
        write_bytes(paths[-1], _encode_png(compartments.values[0]))
    return paths


def read_masks(directory: Path, stem: str, result: PredictionResult) -> PredictionResult:
    """Return `result`, which has a finding and its scan, with what `write_masks` wrote for it."""
    scan, finding = result.scan, result.finding
    if scan is None:
        return result
    mask = _read_labels(directory / "masks", stem, scan)
    if mask is None:
        return result
    if scan.geometry is None and scan.kind == "slice":
        # A PNG mask is binary, and lesions are numbered by size.
        mask = measure_label_map(LabelMap((mask > 0).view(np.uint8))).lesion_ids
    values = _read_labels(directory / "compartments", stem, scan)
    if values is None:
        compartments = LabelMap.from_masks(mask > 0, None, scan.geometry)
    else:
        has_core = finding.core_volume_ml is not None or bool((values == Compartment.CORE).any())
        has_whole = finding.whole_volume_ml is not None or bool((values == Compartment.EDEMA).any())
        compartments = LabelMap(values, scan.geometry, has_core or not has_whole, has_whole)
    return replace(result, mask=mask, compartments=compartments)


def _read_labels(directory: Path, stem: str, scan: Series) -> np.ndarray | None:
    nifti_path = directory / f"{stem}.nii.gz"
    png_path = directory / f"{stem}.png"
    if nifti_path.exists():
        return read_nifti(nifti_path, scan)
    if not png_path.exists():
        return None
    values = read_file(png_path).slices
    if values.shape != scan.slices.shape:
        raise InputError(png_path, f"its shape is {values.shape}, not {scan.slices.shape}")
    return values


def _write_previews(directory: Path, stem: str, result: PredictionResult) -> Iterator[Path]:
    finding = result.finding
    for index, name in enumerate(list_previews(stem, finding)):
        slice_index = finding.key_slice
        if finding.lesions:
            slice_index = finding.lesions[index].key_slice or 0
        layers = result.get_layers(slice_index)
        if finding.lesions and layers.mask is not None:
            layers = replace(layers, mask=layers.mask == index + 1)
        write_bytes(directory / name, encode_layers(layers))
        yield directory / name


def _write_overlay(directory: Path, stem: str, result: PredictionResult) -> Path:
    assert result.scan is not None
    layers = result.get_layers(result.finding.key_slice)
    bgr = draw_overlay(layers.pixels, layers.mask, layers.heat, layers.whole)
    if len(result.scan.frames) == 1:
        bgr = cv2.merge([result.scan.to_display(channel[None])[0] for channel in cv2.split(bgr)])
    path = directory / "overlays" / f"{stem}.{'overlay' if result.heat is None else 'heat-map'}.png"
    write_bytes(path, _encode_png(bgr))
    return path


def _encode_png(image: np.ndarray) -> bytes:
    # With its default settings, OpenCV encodes faster than Pillow. It expects BGR.
    return cv2.imencode(".png", np.ascontiguousarray(image))[1].tobytes()


def _write_dicom(
    directory: Path, stem: str, result: PredictionResult, is_corrected: bool
) -> list[Path]:
    scan, name = result.scan, result.finding.path
    if scan is None or not scan.frames:
        return []
    if scan.geometry is None or not scan.geometry.oriented:
        log.warning(
            f"{name}: no DICOM results, as it lacks ImagePositionPatient, "
            "ImageOrientationPatient or PixelSpacing."
        )
        return []
    from tumorscope.reporting.dicom_objects import write_dicom_objects

    try:
        return write_dicom_objects(directory, stem, result, is_corrected=is_corrected)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        # highdicom refuses source files that violate the standard.
        log.warning(f"{name}: no DICOM results, as it does not conform: {sanitize_error(error)}")
        return []
