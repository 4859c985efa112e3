import runpy
import shutil
from pathlib import Path

import pytest

from tumorscope.recipes.papers import Column, list_papers, load_paper
from tumorscope.runs.paper_results import CellResult, Status
from tumorscope.runs.paper_table import PaperTable

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(ROOT / "benchmarks/paper_tables.py"))


def test_the_page_matches_the_results_file(script):
    page = (ROOT / "docs/papers.md").read_text(encoding="utf-8")
    results = script["read_results"](ROOT / "docs/papers.csv")
    assert script["render_page"](page, results) == page
    table_names = {match[2] for match in script["TABLE_PATTERN"].finditer(page)}
    assert table_names == {*list_papers(), "frozen-features"}
    row_names = {(name, row.name) for name in list_papers() for row in load_paper(name).rows}
    assert {key[:2] for key in results} <= row_names


def test_separate_outputs_merge_and_a_failure_replaces_nothing(script, tmp_path):
    shutil.copy(ROOT / "docs/papers.md", tmp_path)
    (tmp_path / "papers.csv").write_text("")

    def write_result(name, column, result):
        table = PaperTable(tmp_path / name / "nested", "seven-cnns", "digest")
        table.cells["resnet50-no-momentum", column] = result
        table.write_files()
        return tmp_path / name

    measured = CellResult(Status.MEASURED, 81.26, "1 of 5 folds", training_accuracy=79)
    script["update_docs"](tmp_path, [write_result("first", Column.PROTOCOL, measured)])
    write_result("second/a", Column.PROTOCOL, CellResult(Status.FAILED, problem="/home/jane"))
    write_result("second/b", Column.GROUPED, CellResult(Status.DIVERGED))
    script["update_docs"](tmp_path, [tmp_path / "second"])
    assert (
        "| resnet50-no-momentum | 96.97 (on training data) "
        "| 81.3 (79.0 on training data; 1 of 5 folds) | diverged |"
    ) in (tmp_path / "papers.md").read_text(encoding="utf-8")
    assert "jane" not in (tmp_path / "papers.csv").read_text(encoding="utf-8")
