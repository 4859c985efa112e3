import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scoring_helpers import create_outcomes

from tumorscope.metrics.subgroups import MISSING, partition_column, summarize_subgroups


def list_subgroups(column, groups=None):
    partition = partition_column(column, np.arange(len(column)) if groups is None else groups)
    return {name: sorted(rows.tolist()) for name, rows in partition.items()}


def test_text_is_matched_in_any_case_and_blanks_are_a_subgroup():
    assert list_subgroups(["F", "m", " f", "", "M", "N/A"]) == {
        "F": [0, 2],
        "m": [1, 4],
        MISSING: [3, 5],
    }


def test_many_numbers_are_cut_at_their_quartiles():
    subgroups = list_subgroups(["9", "70", "31", "45,5", "62", "28", "80", "51"])
    assert subgroups == {"9 to 28": [0, 5], "31 to 45.5": [2, 3], "51 to 62": [4, 7]} | {
        "70 to 80": [1, 6]
    }


@pytest.mark.parametrize("column", [["A"] * 4, ["Ann", "Ann", "Bo", "Bo"], [""] * 4])
def test_constant_and_identifying_columns_define_no_subgroups(column):
    assert list_subgroups(column, np.array([0, 0, 1, 1])) == {}


@given(st.lists(st.text("ab1 .", max_size=2) | st.integers(0, 99).map(str), min_size=1))
def test_every_row_is_in_exactly_one_subgroup(column):
    rows = sorted(row for members in list_subgroups(column).values() for row in members)
    assert rows in ([], list(range(len(column))))


def test_each_subgroup_is_scored_on_its_own_rows():
    outcomes = create_outcomes([1, 1, 0, 1, 0, 0], [1, 1, 0, 0, 1, 0])
    sites = summarize_subgroups(outcomes, [{"site": site} for site in "AAABBB"])["site"]
    assert [sites[site]["sensitivity"]["value"] for site in "AB"] == [1, 0]
    assert [sites[site]["specificity"]["value"] for site in "AB"] == [1, 0.5]
