"""Metrics for the subgroups that a manifest's further columns define."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tumorscope.metrics.outcomes import Outcomes
from tumorscope.metrics.summary import summarize_subset

MAX_CATEGORY_COUNT = 50
MISSING = "(missing)"
_MAX_NUMERIC_CATEGORY_COUNT = 6
_MISSING_CELLS = ("", "-", "na", "n/a", "#n/a", "nan", "null")


def summarize_subgroups(
    outcomes: Outcomes, cells: Sequence[Mapping[str, str]]
) -> dict[str, dict[str, Any]]:
    """Return `summarize_subset` by column and subgroup.

    Args:
        outcomes: The scored rows.
        cells: For each row, its further manifest cells by heading.
    """
    subgroups = {}
    for heading in dict.fromkeys(heading for row in cells for heading in row):
        column = [row.get(heading, "") for row in cells]
        if partition := partition_column(column, outcomes.groups):
            subgroups[heading] = {
                name: summarize_subset(outcomes[rows]) for name, rows in partition.items()
            }
    return subgroups


def partition_column(column: Sequence[str], groups: np.ndarray) -> dict[str, np.ndarray]:
    """Return the row indices of each subgroup, or nothing if `column` defines no subgroups.

    Numbers with many values are cut at their quartiles. Text is matched in any letter case.
    A column that is constant, or whose values identify patients, defines no subgroups.

    Args:
        column: One cell per row.
        groups: The group ID of each row.
    """
    spellings: dict[str, str] = {}
    members: dict[str, list[int]] = {}
    missing = []
    for index, cell in enumerate(column):
        text = cell.strip()
        if text.casefold() in _MISSING_CELLS:
            missing.append(index)
        else:
            members.setdefault(spellings.setdefault(text.casefold(), text), []).append(index)
    numbers = {name: _parse_number(name) for name in members}
    is_numeric = all(map(math.isfinite, numbers.values()))
    if is_numeric and len(members) > _MAX_NUMERIC_CATEGORY_COUNT:
        members = _bin_numbers(members, numbers)
    elif is_numeric:
        members = dict(sorted(members.items(), key=lambda item: numbers[item[0]]))
    else:
        members = dict(sorted(members.items()))
    is_shared = any(len(np.unique(groups[rows])) > 1 for rows in members.values())
    if missing:
        members[MISSING] = missing
    if not is_shared or not 1 < len(members) <= MAX_CATEGORY_COUNT:
        return {}
    return {name: np.array(rows) for name, rows in members.items()}


def _parse_number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


def _bin_numbers(
    members: Mapping[str, list[int]], numbers: Mapping[str, float]
) -> dict[str, list[int]]:
    rows = np.concatenate(list(members.values()))
    values = np.repeat(list(numbers.values()), [len(indices) for indices in members.values()])
    bin_indices = np.searchsorted(np.quantile(values, [0.25, 0.5, 0.75]), values)
    bins = {}
    for bin_index in np.unique(bin_indices):
        in_bin = bin_indices == bin_index
        bins[f"{values[in_bin].min():.10g} to {values[in_bin].max():.10g}"] = rows[in_bin].tolist()
    return bins
