"""A patient's entry in track.json as plain words."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from tumorscope.inference.finding_text import format_volume
from tumorscope.measurement.size_changes import REPEATABILITY_PERCENT, SMALL_LESION_ML, Change

COMPARTMENT_NAMES = {"core": "tumor core", "whole": "whole tumor"}
_CHANGE_TEXTS = {
    Change.WITHIN_REPEATABILITY: f"within the repeatability of {REPEATABILITY_PERCENT:g}%",
    Change.NOT_COVERED: "outside the field of view",
}


def describe_change(change: Mapping[str, Any]) -> str:
    """Return the category of the `SizeChange` fields `change`, in words."""
    return _CHANGE_TEXTS.get(change["change"], str(change["change"]))


def count_changes(lesions: Iterable[Mapping[str, Any]], index: int, reference: str) -> str:
    """Return the changes of `lesions` on date `index` as text, such as '2 new, 1 grown'.

    `reference` is 'from_previous' or 'from_first'.
    """
    counts = Counter(describe_change(lesion["sizes"][index][reference]) for lesion in lesions)
    return ", ".join(f"{count:,} {change}" for change, count in counts.items())


def format_percent_change(percent: float | None) -> str:
    """Return `percent` with its sign, or a dash for `None`."""
    return "–" if percent is None else f"{percent:+.1f}%"


def describe_follow_up(patient: Mapping[str, Any]) -> list[str]:
    """Return lines for the terminal: each date of `patient`, with its lesions' changes."""
    title = f"Volume of the {COMPARTMENT_NAMES[patient['compartment']]}"
    lines = [f"{title} of {patient['patient']}:" if patient["patient"] else f"{title}:"]
    for index, date in enumerate(patient["dates"]):
        name = f"{date['date']} {date['path']}" if date["date"] else date["path"]
        origin = "predicted" if date["outlines"] == "model" else f"from {date['mask']}"
        lines.append(f"  {name}: {_describe_size(date)} ({origin})")
        if date["doubt"]:
            lines.append(f"    uncertain: {date['doubt']}")
        if index == 0:
            continue
        lesions = [
            lesion
            for lesion in patient["lesions"]
            if lesion["sizes"][index]["from_previous"]["change"] != Change.ABSENT
        ]
        for lesion in lesions:
            if not lesion["is_small"]:
                size = _describe_size(lesion["sizes"][index])
                lines.append(f"    lesion {lesion['id']}, {lesion['position']}: {size}")
        if small_lesions := [lesion for lesion in lesions if lesion["is_small"]]:
            counts = count_changes(small_lesions, index, "from_previous")
            lines.append(f"    lesions under {SMALL_LESION_ML:g} ml: {counts}")
        lines += [f"    RANO size threshold: {text}" for text in date["rano_thresholds"]]
    return lines + [f"  {note}" for note in patient["notes"]]


def _describe_size(size: Mapping[str, Any]) -> str:
    parts = [] if size["volume_ml"] is None else [format_volume(size["volume_ml"])]
    change = size["from_previous"]
    if change is None:
        return parts[0]
    if size["volume_ml"] and change["volume_change_percent"] is not None:
        parts[0] += f" ({format_percent_change(change['volume_change_percent'])})"
    parts.append(describe_change(change))
    if size["volume_ml"] and change["product_change_percent"] is not None:
        product_change = format_percent_change(change["product_change_percent"])
        parts.append(f"bidimensional product {product_change}")
    return ", ".join(parts)
