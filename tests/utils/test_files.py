import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tumorscope.utils.files import (
    format_csv_line,
    unescape_formula,
    write_csv,
    write_file_atomically,
)


@given(st.lists(st.text("'=+-@\t\r\n\",aé"), min_size=2))
def test_csv_cells_round_trip_and_are_never_formulas(cells):
    (stored,) = csv.reader(io.StringIO(format_csv_line(cells), newline=""))
    assert not any(cell.startswith(tuple("=+-@\t\r")) for cell in stored)
    assert list(map(unescape_formula, stored)) == cells


def test_write_csv_writes_the_same_lines(tmp_path):
    write_csv(path := tmp_path / "a.csv", [{"a": "=1", "b": -2}])
    assert (
        path.read_bytes().decode() == "a,b\r\n" + format_csv_line(["=1", -2]) == "a,b\r\n'=1,-2\r\n"
    )


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (path := tmp_path / "a.txt").write_text("old")
    with pytest.raises(KeyError), write_file_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        raise KeyError
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
