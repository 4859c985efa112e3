import pytest

from tumorscope.io.file_names import FileRole, parse_file_name
from tumorscope.io.sequences import (
    AcquisitionTags,
    infer_sequence_from_name,
    infer_sequence_from_tags,
)

DESCRIPTIONS = {
    "T1c": "AX T1 POST NO FS; T1WI+C; AX POST GAD; T1 GADOVIST; t1_mpr_sag_KM; T1 Dotarem 15ml; "
    "Ax T1 C+; T1W_3D_TFE_gd; sT1W_3D MultiHance; T1 AX con contraste; T1 après injection; "
    "T1 mit KM; T1 con MDC; AX T1 PÓS; AxT1PostGad; T1post; T1 FLAIR +C; 3D BRAVO +C; T1 增强; "
    "T1 W/ CONTRAST; T1 POST W/O FS; t1ce; T1GD; T1-CE; T1 postcontrast; T1 C/C; +C Ax T1; "
    "OAx T1 FSPGR+Gd; T1 контраст; PRE-OP T1 GAD; T1 CE-MPRAGE",
    "T1": "AX T1 W/O CONTRAST; T1 AX; T1 pre; T1 PRE-GAD; T1 non-contrast; T1 noncontrast; "
    "T1 ohne KM; T1 sans injection; T1 sin contraste; T1 senza mdc; T1 nativ; T1 FLAIR; "
    "t1n; MPRAGE; T1 POST-OP; T1 post fossa; T1 C-; T1 NO GAD; T1 without contrast; "
    "T1 без контраста; T1 precontrast; T1 W/WO CONTRAST; T1 non-enhanced; T1 pre contrast",
    "FLAIR": "t2_flair; AX FLAIR POST; t2_tirm_tra_dark-fluid; T2FLAIR; t2f; 3DFLAIR; eFLAIR",
    "T2": "AX T2; T2W_TSE; eT2W; t2_tse_tra +C; T2WI",
    "other": "ep2d_diff; 3-Plane Localizer; AAHead_Scout; T1 POST SUB; T1 C+ MIP; T2*; SWI; "
    "dADC; ep2d_perf gad; PD; T1 map; TOF_3D",
    "unknown": "update; series 5; patient2; brain; ",
}


@pytest.mark.parametrize(
    ("description", "expected"),
    [(text, key) for key, texts in DESCRIPTIONS.items() for text in texts.split("; ")],
)
def test_descriptions(description, expected):
    assert infer_sequence_from_name(description).sequence == expected


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"echo_time": 10, "repetition_time": 500}, "T1"),
        ({"echo_time": 10, "repetition_time": 500, "agent": "Gadovist"}, "T1c"),
        ({"description": "T1", "agent": "NONE"}, "T1"),
        ({"description": "T1", "agent": "0 ml"}, "T1"),
        ({"description": "T1 pre", "agent": "Gadovist"}, "T1"),
        ({"acquisition_contrast": "T1", "is_agent_administered": True}, "T1c"),
        ({"description": "T1", "agent": "Gd", "is_agent_administered": False}, "T1"),
        ({"echo_time": 100, "repetition_time": 4000, "agent": "Gd"}, "T2"),
        (
            {"description": "t2", "echo_time": 90, "repetition_time": 9e3, "inversion_time": 2500},
            "FLAIR",
        ),
        ({"echo_time": 90, "repetition_time": 5000, "scanning_sequence": ("EP",)}, "other"),
        ({"description": "T1 post", "image_type": ("DERIVED", "PRIMARY", "M", "SUB")}, "other"),
        ({"description": "T1", "image_type": ("ORIGINAL", "PRIMARY", "LOCALIZER")}, "other"),
        ({"description": "T1 post", "image_type": ("DERIVED", "SECONDARY", "MPR")}, "T1c"),
    ],
)
def test_tags(tags, expected):
    assert infer_sequence_from_tags(AcquisitionTags(**tags)).sequence == expected


@pytest.mark.parametrize(
    ("name", "identifier", "expected"),
    [
        ("Brats18_CBICA_ASL_1_t1ce.nii.gz", "brats18 cbica asl 1", "T1c"),
        ("BraTS-GLI-00000-000-t2f.nii.gz", "brats gli 00000 000", "FLAIR"),
        ("BraTS-GLI-00000-000-t1n.nii.gz", "brats gli 00000 000", "T1"),
        ("UCSF-PDGM-0004_T1c_bias.nii.gz", "ucsf pdgm 0004", "T1c"),
        ("sub-01_ses-post_T1w.nii.gz", "sub-01 ses-post", "T1"),
        ("sub-PD_ses-pre_ce-gadovist_run-2_T1w.nii", "sub-pd ses-pre", "T1c"),
        ("sub-01_ce-none_T1w.nii", "sub-01", "T1"),
        ("p1_t1_post.nrrd", "p1", "T1c"),
        ("p1_t1_post_op.nrrd", "p1 post op", "T1"),
        ("p1_pre_t1ce.nii", "p1 pre", "T1c"),
        ("p1_T1+C.nii", "p1", "T1c"),
        ("T1_sub_01.nii", "sub 01", "T1"),
        ("flair.mha", "", "FLAIR"),
        ("patient2.nii", "patient2", "unknown"),
    ],
)
def test_scan_file_names(name, identifier, expected):
    parsed = parse_file_name(name)
    assert parsed.role == FileRole.SCAN
    assert (" ".join(parsed.identifier), parsed.guess.sequence) == (identifier, expected)


@pytest.mark.parametrize(
    ("name", "identifier", "is_lesion"),
    [
        ("BraTS-GLI-00000-000-seg.nii.gz", "brats gli 00000 000", True),
        ("UPENN-GBM-00003_11_automated_approx_segm.nii.gz", "upenn gbm 00003 11", True),
        ("p1_tumor_segmentation.nii", "p1", True),
        ("p1_brain_segmentation.nii", "p1", False),
        ("p1_t1ce_mask.nii", "p1", True),
        ("p1.seg.nrrd", "p1", True),
        ("mask_12.nii", "12", True),
        ("sub-IXI014_brainmask.nii.gz", "sub-ixi014", False),
        ("sub-01_desc-brain_mask.nii.gz", "sub-01", False),
        ("sub-01_ses-1_label-lesion_roi.nii.gz", "sub-01 ses-1", True),
    ],
)
def test_mask_file_names(name, identifier, is_lesion):
    parsed = parse_file_name(name)
    assert parsed.role == (FileRole.LESION_MASK if is_lesion else FileRole.ANATOMY_MASK)
    assert " ".join(parsed.identifier) == identifier
