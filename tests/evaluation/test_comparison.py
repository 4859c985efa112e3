import pytest
from helpers import read_rows
from scoring_helpers import read_page_texts

import tumorscope
from tumorscope.utils.files import write_csv


def write_table(path, wrong_count, *, count=200, patient_count=200):
    rows = [
        {
            "path": f"{index}.png",
            "label": "glioma",
            "predicted": "notumor" if index < wrong_count else "Glioma",
            **({"Patient No": index * patient_count // count} if patient_count else {}),
        }
        for index in range(count)
    ]
    write_csv(path, rows)
    return path


def compare_tables(directory, *wrong_counts, **options):
    tables = [
        write_table(directory / f"{index}.csv", wrong_count, **options)
        for index, wrong_count in enumerate(wrong_counts)
    ]
    return tumorscope.compare(tables, out=directory / "out")


def test_a_winner_must_beat_every_other_entry(tmp_path):
    clear = compare_tables(tmp_path / "clear", 60, 10)
    assert clear["winner"] == "1.csv" and "scores highest" in clear["headline"]
    close = compare_tables(tmp_path / "close", 60, 10, 12)
    assert (close["winner"], close["verdict"]) == (None, "undecided")
    assert "1.csv and 2.csv may be chance" in close["headline"]
    page = (tmp_path / "close/out/report.html").read_text(encoding="utf-8")
    assert "No clear winner" in page and "scores highest" not in page


def test_a_lead_on_two_patients_is_not_a_real_difference(tmp_path):
    comparison = compare_tables(tmp_path, 0, 190, patient_count=2)
    assert comparison["differences"][0]["difference"]["low"] < 0 and comparison["winner"] is None
    assert comparison["leaderboard"][0]["accuracy"]["low"] < 0.2


def test_without_groups_a_lead_is_only_conditional(tmp_path):
    comparison = compare_tables(tmp_path, 60, 10, patient_count=None)
    assert (comparison["winner"], comparison["verdict"]) == (None, "ungrouped")


def test_tables_on_other_rows_do_not_compare(tmp_path):
    tables = [write_table(tmp_path / f"{count}.csv", 5, count=count) for count in (50, 60)]
    comparison = tumorscope.compare(tables, out=tmp_path / "out")
    assert comparison["verdict"] == "incomparable"
    assert comparison["differences"][0]["difference"] is None


def test_any_tumor_type_is_correct_for_a_plain_tumor_label(tmp_path):
    answers = ["glioma", "pituitary", "notumor", ""]
    rows = [{"path": f"{n}.png", "label": "yes", "predicted": a} for n, a in enumerate(answers)]
    write_csv(tmp_path / "table.csv", rows)
    comparison = tumorscope.compare([tmp_path / "table.csv"], out=tmp_path / "out")
    assert comparison["leaderboard"][0]["accuracy"]["value"] == 0.5


def test_a_table_borrows_the_groups_of_a_run_and_the_shareable_page_has_no_path(run, tmp_path):
    rows = [row | {"predicted": "No Tumor"} for row in read_rows(run.folder / "predictions.csv")]
    write_csv(table := tmp_path / "private-directory/private-name.csv", rows[::-1])
    comparison = tumorscope.compare([table, run], out=tmp_path / "out")
    difference = comparison["differences"][0]["difference"]
    assert difference["value"] == pytest.approx(run.metrics["accuracy"] - 0.25)
    assert comparison["leaderboard"][1]["groups_known"] and comparison["verdict"] == "winner"
    texts = read_page_texts(tmp_path / "out/report-shareable.html")
    assert len(texts) == 2 and all("Entry 1" in text for text in texts)
    assert not any("private-" in text or run.folder.parent.name in text for text in texts)
