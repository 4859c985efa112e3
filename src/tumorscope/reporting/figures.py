"""Figures for reports and papers, as SVG."""

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator

from tumorscope.metrics.curves import CalibrationBin, RocCurve
from tumorscope.utils.progress import escape_control_characters

COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444"]
_STYLE: Any = {
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "tumorscope",
    "text.parse_math": False,
    "text.usetex": False,
}
_MAX_LABEL_LENGTH = 40
_PANEL_SIZE = 4.2, 3.7


@contextmanager
def open_figure(width: float, height: float, svg: io.BytesIO) -> Iterator[Figure]:
    """Yield a figure of `width` by `height` inches, and save it to `svg` when the block ends."""
    # Text stays text in the SVG, so glyphs that Matplotlib's font lacks need no warning.
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure((width, height), layout="constrained")
        yield figure
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})


def format_figure_label(text: str) -> str:
    """Return a user's `text` as one short line without the characters that XML forbids."""
    label = escape_control_characters(text)
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[: _MAX_LABEL_LENGTH - 1]}…"


def plot_history(history: Sequence[Mapping[str, Any]]) -> bytes:
    """Plot loss and accuracy by epoch from the rows of `history.csv`."""
    with open_figure(8.4, 2.8, svg := io.BytesIO()) as figure:
        for axes, metric in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
            for _, group in groupby(history, lambda row: row["fold"]):
                rows = list(group)
                for split, color in zip(("train", "validation"), COLORS, strict=False):
                    values = [row[f"{split}_{metric}"] for row in rows]
                    axes.plot([row["epoch"] for row in rows], values, ".-", color=color, lw=1)
            axes.set(xlabel="Epoch", ylabel=metric.capitalize())
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.legend(["Training (augmented)", "Validation"])
    return svg.getvalue()


def plot_confusion_matrix(counts: np.ndarray, classes: Sequence[str]) -> bytes:
    """Plot `counts`, which has a row per entry of `classes` and a last column for rejections."""
    labels = [format_figure_label(name) for name in classes]
    columns = [*labels, "rejected"] if counts[:, -1].any() else labels
    counts = counts[:, : len(columns)]
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    width = max(4.2, 0.45 * len(columns))
    min_printed_count = 1 if len(classes) > 12 else 0
    with open_figure(width, width * 0.88, svg := io.BytesIO()) as figure:
        axes = figure.subplots()
        axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white")
        for row, column in np.argwhere(counts >= min_printed_count):
            color = "white" if shares[row, column] > 0.55 else "black"
            axes.text(
                column + 0.5, row + 0.5, counts[row, column], ha="center", va="center", c=color
            )
        axes.set_xticks(np.arange(len(columns)) + 0.5, columns, rotation=30, ha="right")
        axes.set_yticks(np.arange(len(labels)) + 0.5, labels)
        axes.set(xlabel="Predicted", ylabel="True", ylim=(len(labels), 0))
    return svg.getvalue()


def plot_roc_curves(curves: Sequence[RocCurve]) -> bytes:
    with open_figure(*_PANEL_SIZE, svg := io.BytesIO()) as figure:
        axes = figure.subplots()
        lines = [axes.plot(1 - c.specificities, c.sensitivities, lw=1.3)[0] for c in curves]
        axes.plot([0, 1], [0, 1], ":", color="gray", lw=1)
        axes.set(xlabel="False positive rate", ylabel="True positive rate")
        axes.legend(lines, [format_figure_label(c.name) for c in curves], loc="lower right")
    return svg.getvalue()


def plot_calibration(bins: Sequence[CalibrationBin]) -> bytes:
    """Plot each bin's accuracy, with its interval, against its mean confidence."""
    confidences = [item.confidence for item in bins]
    accuracies = [item.accuracy for item in bins]
    lows, highs = np.array([(item["low"], item["high"]) for item in accuracies], float).T
    with open_figure(*_PANEL_SIZE, svg := io.BytesIO()) as figure:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], ":", color="gray", lw=1)
        axes.vlines(confidences, lows, highs, alpha=0.35, lw=1)
        axes.plot(confidences, [item["value"] for item in accuracies], "o-", lw=1.3, ms=4)
        axes.set(xlabel="Confidence in the answer", ylabel="Accuracy, with 95% interval")
    return svg.getvalue()


def plot_volume_agreement(
    pairs: Sequence[tuple[float, float]], bias: float, limits: Sequence[float]
) -> bytes:
    """Plot predicted against reference volumes, and their Bland-Altman plot.

    Args:
        pairs: The predicted and the reference milliliters of each study.
        bias: The mean difference.
        limits: The limits of agreement, if there are any.
    """
    predicted, reference = np.array(pairs).T
    with open_figure(8.4, 3.4, svg := io.BytesIO()) as figure:
        scatter_axes, difference_axes = figure.subplots(1, 2)
        scatter_axes.axline((0, 0), slope=1, ls=":", color="gray", lw=1)
        scatter_axes.plot(reference, predicted, "o", ms=4)
        scatter_axes.set(xlabel="Reference volume (ml)", ylabel="Predicted volume (ml)")
        difference_axes.plot((predicted + reference) / 2, predicted - reference, "o", ms=4)
        difference_axes.axhline(bias, color="gray", lw=1)
        for limit in limits:
            difference_axes.axhline(limit, ls="--", color="gray", lw=1)
        difference_axes.set(xlabel="Mean of both (ml)", ylabel="Predicted minus reference (ml)")
    return svg.getvalue()


def plot_size_against_accuracy(points: Sequence[tuple[str, float, float]]) -> bytes:
    """Plot `points`, each a name, a parameter count and an accuracy."""
    with open_figure(6.5, 3.6, svg := io.BytesIO()) as figure:
        axes = figure.subplots()
        for name, parameter_count, accuracy in points:
            position = parameter_count / 1e6, 100 * accuracy
            axes.plot(*position, "o", color=COLORS[0])
            label = format_figure_label(name)
            axes.annotate(label, position, xytext=(5, 4), textcoords="offset points")
        axes.set(xlabel="Parameters (millions)", ylabel="Accuracy (%)", xlim=(0, None))
        axes.margins(0.15)
    return svg.getvalue()
