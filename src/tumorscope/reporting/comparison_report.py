"""The output directory of `compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tumorscope.evaluation.comparison import Comparison, Difference, RankedEntry, Verdict
from tumorscope.metrics.summary import NOTICE, SCHEMA_VERSION
from tumorscope.reporting.figures import plot_size_against_accuracy
from tumorscope.reporting.pages import write_pages
from tumorscope.reporting.score_tables import flatten_estimates
from tumorscope.reporting.text import format_interval
from tumorscope.utils.files import write_bytes, write_csv, write_json

_COST_KEYS = ("training_seconds", "cpu_seconds", "device", "peak_memory_mb", "peak_gpu_memory_mb")


def write_comparison(directory: Path, comparison: Comparison) -> dict[str, Any]:
    """Write `comparison` to `directory`, and return the content of `comparison.json`."""
    names = [entry.table.name for entry in comparison.entries]
    content = _build_content(comparison, names)
    # An entry's name is a path, so the shareable page calls it by its rank.
    anonymous = _build_content(comparison, [f"Entry {n}" for n in range(1, len(names) + 1)])
    figure = _plot_sizes(content)
    if figure:
        write_bytes(directory / "size.svg", figure)
    write_csv(directory / "leaderboard.csv", map(flatten_estimates, content["leaderboard"]))
    write_pages(
        directory,
        "comparison.html",
        title="Comparison",
        named=content | {"figure": figure},
        anonymous=anonymous | {"figure": _plot_sizes(anonymous)},
    )
    write_json(directory / "comparison.json", content)
    return content


def _build_content(comparison: Comparison, names: Sequence[str]) -> dict[str, Any]:
    return {
        "schema_version": SCHEMA_VERSION,
        "verdict": comparison.verdict.value,
        "headline": _format_headline(comparison, names),
        "winner": names[0] if comparison.verdict is Verdict.WINNER else None,
        "leaderboard": list(map(_build_leaderboard_row, comparison.entries, names)),
        "differences": [
            {
                "first": names[difference.first],
                "second": names[difference.second],
                "difference": difference.estimate,
                "statement": _format_difference(comparison, difference, names),
            }
            for difference in comparison.differences
        ],
        "notice": NOTICE,
    }


def _format_headline(comparison: Comparison, names: Sequence[str]) -> str:
    match comparison.verdict:
        case Verdict.SINGLE:
            return "There is one entry, and nothing to compare it with."
        case Verdict.INCOMPARABLE:
            return "These entries do not all share a test set, so their order means little."
        case Verdict.UNDECIDED:
            rivals = " and ".join(names[rank] for rank in comparison.list_rivals())
            return f"No clear winner: any difference between {names[0]} and {rivals} may be chance."
        case Verdict.UNGROUPED:
            return (
                f"{names[0]} leads if every file is from another patient. Add a patient column "
                "to a table to test that lead."
            )
        case Verdict.WINNER:
            return f"{names[0]} scores highest, by more than chance."


def _format_difference(comparison: Comparison, difference: Difference, names: Sequence[str]) -> str:
    first, second, estimate = names[difference.first], names[difference.second], difference.estimate
    if estimate is None:
        return f"{first} and {second} do not share a test set, so their scores do not compare."
    conclusion = "which may be chance"
    if difference.is_significant:
        conclusion = "a real difference"
        if not comparison.entries[difference.first].are_groups_known:
            conclusion += " if the files are independent"
    return (
        f"{first} leads {second} by {100 * estimate['value']:.1f} points per image "
        f"(paired 95% interval {format_interval(estimate).replace('%', '')}), {conclusion}."
    )


def _build_leaderboard_row(entry: RankedEntry, name: str) -> dict[str, Any]:
    metrics = entry.table.metrics
    return {
        "name": name,
        "split": metrics.get("split", {}).get("method", "unknown"),
        "files": len(entry.table.keys),
        "groups_known": entry.are_groups_known,
        "accuracy_per_picture": entry.accuracy_per_image,
        "accuracy": entry.accuracy,
        "dice": metrics.get("dice"),
        **{key: metrics.get("model", {}).get(key) for key in ("parameters", "megabytes")},
        **{key: metrics.get("cost", {}).get(key) for key in _COST_KEYS},
    }


def _plot_sizes(content: dict[str, Any]) -> bytes | None:
    points = [
        (row["name"], row["parameters"], row["accuracy"]["value"])
        for row in content["leaderboard"]
        if row["parameters"]
    ]
    return plot_size_against_accuracy(points) if points else None
