"""A finding in plain words."""

from typing import TYPE_CHECKING

from tumorscope.measurement.lesions import Lesion

if TYPE_CHECKING:
    from tumorscope.inference.finding import Finding

_MAX_DISPLAYED_PROBABILITY = 0.99
_DETECTION_TEXTS = {
    "tumor": "tumor present",
    "no_tumor": "no tumor",
    "uncertain": "uncertain whether there is a tumor",
}


def describe_finding_lines(finding: "Finding") -> list[str]:
    """Return a summary line for `finding`, then indented lines for its measures and lesions."""
    if finding.status == "error":
        return [f"error: {finding.message}"]
    status = "" if finding.status == "ok" else f"{finding.status}: "
    summary = f"{finding.path}: {status}{finding.message}"
    if finding.label and finding.probabilities:
        probability = min(finding.probabilities[finding.label], _MAX_DISPLAYED_PROBABILITY)
        summary += f" [{finding.label} {probability:.0%}]"
    details = []
    # With the status `ok`, the summary already says whether there is a tumor.
    if finding.detection and finding.status != "ok":
        details.append(f"detection: {_DETECTION_TEXTS[finding.detection]}")
    if sequences := describe_sequences(finding):
        details.append(f"sequences: {sequences}")
    if volumes := describe_volumes(finding):
        details.append(f"volume: {volumes}")
    details += [f"lesion: {describe_lesion(lesion)}" for lesion in finding.lesions or ()]
    return [summary, *(f"  {detail}" for detail in details)]


def describe_sequences(finding: "Finding") -> str:
    """Return the sequences that `finding` used, or an empty string if none is known."""
    return "" if finding.sequences == ["unknown"] else ", ".join(finding.sequences)


def describe_volumes(finding: "Finding") -> str:
    """Return the compartment volumes of `finding`, or an empty string if it has no tumor voxels."""
    volumes = {"core": finding.core_volume_ml, "whole tumor": finding.whole_volume_ml}
    if not any(volumes.values()):
        return ""
    return ", ".join(
        f"{name} {format_volume(value)}" for name, value in volumes.items() if value is not None
    )


def describe_lesion(lesion: Lesion) -> str:
    """Return the size and the position of `lesion`."""
    long_axis, short_axis = lesion.diameters_mm or lesion.diameters_px
    parts = [f"{long_axis:.0f} x {short_axis:.0f} {'mm' if lesion.diameters_mm else 'pixels'}"]
    if lesion.volume_ml is not None:
        parts.append(format_volume(lesion.volume_ml))
    if lesion.key_slice is not None:
        parts.append(f"largest on slice {lesion.key_slice}")
    if lesion.bidimensional_product_mm2 is not None:
        parts.append(f"bidimensional product {lesion.bidimensional_product_mm2:.0f} mm2")
    return ", ".join([*parts, lesion.position])


def format_volume(volume_ml: float) -> str:
    """Return `volume_ml` with its unit, and with two decimals below 1 ml."""
    if 0 < volume_ml < 0.01:
        return "under 0.01 ml"
    return f"{volume_ml:.2f} ml" if 0 < volume_ml < 1 else f"{volume_ml:.1f} ml"
