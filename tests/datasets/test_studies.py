from pathlib import Path

import pytest
from helpers import build_rigid_matrix, generate_ellipsoid_series, save_nifti

from tumorscope.core.sequences import MrSequence
from tumorscope.datasets.rows import ManifestRow
from tumorscope.datasets.studies import group_rows_into_studies, read_study
from tumorscope.io.series_source import SeriesSource


def build_row(path, patient="p", **fields):
    return ManifestRow(str(path), SeriesSource(str(path), Path(path)), "glioma", patient, **fields)


def group_paths(rows):
    return [" ".join(row.path for row in study) for study in group_rows_into_studies(rows)]


@pytest.mark.parametrize(
    "expected",
    [
        ["b_t1ce.nii a_flair.nii"],
        ["sub-1_ses-1_T1w.nii", "sub-1_ses-2_FLAIR.nii"],
        ["a_t1.nii a_t2.nii", "b_t1.nii b_t2.nii"],
        ["1/x_t1.nii 1/y_t2.nii", "2/x_t1.nii"],
        ["a.nii", "b.nii"],
        ["a_t1.png", "a_t2.png"],
    ],
)
def test_rows_of_one_patient_without_a_date(expected):
    paths = [path for study in expected for path in reversed(study.split())]
    assert group_paths(map(build_row, paths)) == expected


def test_repeated_runs_of_one_session():
    def group_runs(entity):
        names = [f"{entity}run-1_T1w", f"{entity}run-2_T1w", "FLAIR"]
        studies = group_rows_into_studies(build_row(f"sub-1_{name}.nii") for name in names)
        return [len(study) for study in studies]

    assert group_runs("ce-gd_") == [3]
    assert group_runs("") == [2, 1]


def test_patient_date_and_sequence_columns_decide():
    rows = [
        build_row("1.nii", date="2020", sequence=MrSequence.T2),
        build_row("2.nii", date="2020", sequence=MrSequence.T1C),
        build_row("3.nii", date="2021", sequence=MrSequence.FLAIR),
        build_row("4.nii", "q", date="2020", sequence=MrSequence.FLAIR),
        build_row("t1.nii", None),
        build_row("t2.nii", None),
    ]
    assert group_paths(rows) == ["2.nii 1.nii", "3.nii", "4.nii", "t1.nii", "t2.nii"]


def test_masks_of_two_sequences_merge_on_the_primary_grid(tmp_path):
    t1c = generate_ellipsoid_series(MrSequence.T1C)
    flair = generate_ellipsoid_series(MrSequence.FLAIR, slice_spacing=5)
    rows = []
    for series, affine in (
        (flair, build_rigid_matrix(0, 5, 15) @ flair.geometry.view_affine),
        (t1c, t1c.geometry.view_affine),
    ):
        mask = save_nifti(tmp_path / f"{len(rows)}.nii", series.mask, affine)
        scan = save_nifti(tmp_path / f"{series.sequence}.nii", series.slices, affine)
        rows.append(build_row(scan, mask=mask))
    study, label_map = read_study(rows)
    assert list(study.series) == ["T1c", "FLAIR"]
    assert (label_map.core == t1c.mask).all()
    expected = generate_ellipsoid_series(MrSequence.FLAIR).mask
    assert 2 * (label_map.whole & expected).sum() / (label_map.whole.sum() + expected.sum()) > 0.85
