"""The plot of a patient's tumor size over time."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from tumorscope.measurement.size_changes import RANO_THRESHOLDS, REPEATABILITY_PERCENT, Size
from tumorscope.reporting.figures import open_figure

_MAX_PLOTTED_LESIONS = 5
_AXIS_LABELS = {
    "volume_ml": "Volume, ml",
    "bidimensional_product_mm2": "Bidimensional product, mm²",
}


def plot_follow_up(patient: Mapping[str, Any]) -> bytes:
    """Return an SVG of the volumes and the products in `patient`, an entry of track.json."""
    dates = patient["dates"]
    has_days = dates[0]["days"] is not None and dates[-1]["days"] > 0
    positions = [date["days"] for date in dates] if has_days else list(range(1, len(dates) + 1))
    totals = [Size(date["volume_ml"], date["bidimensional_product_mm2"]) for date in dates]
    lesions = [lesion for lesion in patient["lesions"] if not lesion["is_small"]]
    lesions = lesions[:_MAX_PLOTTED_LESIONS] if len(lesions) > 1 else []
    svg = io.BytesIO()
    with open_figure(9, 3.3, svg) as figure:
        panels = figure.subplots(1, 2)
        for axes, (measure, axis_label) in zip(panels, _AXIS_LABELS.items(), strict=True):
            values = [date[measure] for date in dates]
            axes.plot(positions, values, "o-", color="black", label="Total", clip_on=False)
            for lesion in lesions:
                sizes = np.array([size[measure] for size in lesion["sizes"]], float)
                axes.plot(positions, sizes, ".-", linewidth=1, label=f"Lesion {lesion['id']}")
            _draw_thresholds(axes, measure, positions, totals)
            axes.set(xlabel="Days" if has_days else "Study", ylabel=axis_label)
            axes.margins(y=0.12)
            axes.set_ylim(bottom=0)
            if not has_days:
                axes.set_xticks(positions)
        previous_volumes = np.array([date["volume_ml"] for date in dates[:-1]])
        panels[0].vlines(
            positions[1:],
            previous_volumes * (1 - REPEATABILITY_PERCENT / 100),
            previous_volumes * (1 + REPEATABILITY_PERCENT / 100),
            color="#b8c2cc",
            linewidth=8,
            zorder=0,
            label=f"Previous volume ±{REPEATABILITY_PERCENT:g}%",
        )
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
    return svg.getvalue()


def _draw_thresholds(axes: Any, measure: str, positions: list[int], totals: list[Size]) -> None:
    """Draw each RANO threshold of `measure` over each interval between two dates."""
    label = "RANO size thresholds"
    for threshold in RANO_THRESHOLDS:
        if threshold.measure != measure:
            continue
        limits = np.array(
            [threshold.compute_limit(totals[:index]) for index in range(1, len(totals))], float
        )
        axes.stairs(limits, positions, baseline=None, color="#56636f", linestyle="--", label=label)
        label = ""
        if np.isfinite(limits[-1]):
            axes.annotate(
                f"{threshold.percent:+g}%",
                (positions[-2], limits[-1]),
                (2, 2),
                textcoords="offset points",
                color="#56636f",
            )
