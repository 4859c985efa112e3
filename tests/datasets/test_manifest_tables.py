"""The columns of a manifest, and what they do to its rows."""

import csv

import numpy as np
import openpyxl
import pytest
from helpers import generate_volume, save_nifti
from hypothesis import given
from hypothesis import strategies as st

from tumorscope.datasets.columns import parse_dates
from tumorscope.datasets.manifest import read_manifest
from tumorscope.datasets.rows import read_row
from tumorscope.io import tables
from tumorscope.io.tables import read_sheet
from tumorscope.utils.errors import InputError, NotScanError
from tumorscope.utils.files import write_csv

VOXELS, LESION = generate_volume()
CELLS = st.text(st.sampled_from("ab1 ,;\t|\"'=+-@\n\\é腫"), max_size=8).map(str.strip)


def read_text_manifest(directory, text, **options):
    (path := directory / "data.csv").write_text(text, encoding="utf-8")
    return read_manifest(path, **options)


@pytest.mark.parametrize(
    "heading",
    [
        *("Patient No", "Patient No.", "Patient #", "MRN", "participant_id", "Patient Name"),
        *("Patient's Name", "Subject Number", "Pt ID", "Anon Patient ID", "Medical Record Number"),
        *("BraTS21ID", "Patienten-ID", "ID paciente", "Case No"),
    ],
)
def test_patient_headings(tmp_path, heading):
    manifest = read_text_manifest(tmp_path, f"path,label,{heading}\na.png,glioma,007\n")
    assert (manifest.rows[0].patient, manifest.notes) == ("007", [])


@pytest.mark.parametrize("heading", ["pT", "Patient Age", "Hospital ID", "Subtype", "ID"])
def test_other_headings_are_not_the_patient(tmp_path, heading):
    manifest = read_text_manifest(tmp_path, f"path,label,{heading}\na.png,glioma,3\n")
    assert manifest.rows[0].patient is None
    assert f"'{heading}'. If one of them identifies the patient" in manifest.notes[0]


def test_unused_columns_are_named_and_personal_ones_are_not_kept(tmp_path):
    text = "path,label,Patient Name,MRN,Patient Age,Site,\na.png,glioma,A B,9,61,North,x\n"
    manifest = read_text_manifest(tmp_path, text)
    (row,), (note,) = manifest.rows, manifest.notes
    assert (row.patient, row.extra_columns) == ("9", {"Patient Age": "61", "Site": "North"})
    assert "'Patient Name', 'Patient Age', 'Site', column 7" in note


def test_sequence_and_mask_type_override_the_file(tmp_path):
    save_nifti(tmp_path / "flair.nii", VOXELS)
    save_nifti(tmp_path / "mask.nii", LESION)
    lines = [f"flair.nii,glioma,mask.nii,{cells}" for cells in (",", "T1 post,", "T2,Core", "?,")]
    manifest = read_text_manifest(
        tmp_path, "\n".join(["path,label,mask,Sequence,mask_type", *lines])
    )
    assert [
        (scan.sequence, scan.other_sequence, label_map.has_core)
        for scan, label_map in map(read_row, manifest.rows[:3])
    ] == [("FLAIR", "FLAIR", False), ("T1c", None, True), ("T2", "T2", True)]
    assert "'?'" in manifest.notes[0]
    with pytest.raises(InputError, match="line 2: the mask_type 'half' is not core or whole"):
        read_text_manifest(tmp_path, "path,label,mask_type\na.png,glioma,half\n")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2024-02-01", "20240201", "2024/2/1", "2024-02-01 09:30:00"], ["2024-02-01"] * 4),
        (["1 Feb 2024", "February 1, 2024", "01-Feb-24"], ["2024-02-01"] * 3),
        (["01/02/2024", "13/02/2024"], ["2024-02-01", "2024-02-13"]),
        (["2/1/24", "2/13/24"], ["2024-02-01", "2024-02-13"]),
        (["01/02/2024", "03/03/2024", "ses-1"], [None, "2024-03-03", None]),
        (["13/02/2024", "02/13/2024"], [None, None]),
    ],
)
def test_dates_are_parsed_only_where_certain(cells, expected):
    assert list(map(parse_dates(cells).get, cells)) == expected


def test_an_ambiguous_date_is_kept_as_written_and_noted(tmp_path):
    manifest = read_text_manifest(tmp_path, "path,label,date\na.png,glioma,01/02/2024\n")
    assert manifest.rows[0].date == "01/02/2024"
    assert "line 2" in manifest.notes[0]


def test_only_a_tumor_row_needs_a_lesion_in_its_mask(tmp_path):
    save_nifti(tmp_path / "scan.nii", VOXELS)
    save_nifti(tmp_path / "mask.nii", np.zeros_like(LESION))
    lines = [f"scan.nii,{label},mask.nii" for label in ("glioma", "Healthy", "", "ms")]
    text = "\n".join(["path,label,mask", *lines])
    tumor, *others = read_text_manifest(tmp_path, text, require_label=False).rows
    with pytest.raises(InputError, match="it is empty"):
        read_row(tumor)
    assert not any(read_row(row, (), ["MS"])[1].values.any() for row in others)


def test_a_label_map_is_refused_as_a_scan(tmp_path):
    save_nifti(tmp_path / "t1.nii", LESION)
    with pytest.raises(NotScanError, match="label map"):
        read_row(read_text_manifest(tmp_path, "path,label\nt1.nii,glioma\n").rows[0])


def test_formatting_far_below_a_table_is_not_read(tmp_path, monkeypatch):
    workbook = openpyxl.Workbook()
    workbook.active.append(["path", "label", "patient", "site"])
    workbook.active.append(["a.png", "glioma"])
    workbook.active["D1048576"].number_format = "0.00"
    workbook.save(path := tmp_path / "data.xlsx")
    cells, format_cell = [], tables._format_cell
    monkeypatch.setattr(
        tables, "_format_cell", lambda cell: cells.append(cell) or format_cell(cell)
    )
    assert [row.path for row in read_manifest(path).rows] == ["a.png"]
    assert len(cells) <= 12


@given(
    rows=st.lists(st.tuples(CELLS.filter(bool), CELLS, CELLS), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t|"),
)
def test_tables_round_trip(tmp_path_factory, rows, separator):
    columns = ("path", "label", "patient")
    expected = [dict(zip(columns, row, strict=True)) for row in rows]
    write_csv(path := tmp_path_factory.getbasetemp() / "round-trip.csv", expected)
    with path.open(encoding="utf-8", newline="") as stream:
        written = list(csv.reader(stream))
    with path.open("w", encoding="utf-8-sig", newline="") as stream:
        csv.writer(stream, delimiter=separator).writerows(written)
    assert [cells for _, cells in read_sheet(path, columns[:2])] == expected
