"""Series assembly, transfer syntaxes, and the selection of a study's series."""

import io
import tempfile
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from helpers import build_dicom, build_sequence_item, save_dicom, save_enhanced, save_series
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from pydicom.fileset import FileSet
from scipy.spatial.transform import Rotation

from tumorscope.io import dicom_headers
from tumorscope.io.sources import find_studies
from tumorscope.utils.errors import InputError

VOXELS = np.random.default_rng(0).integers(0, 250, (6, 16, 12)).astype(np.uint16)
SAGITTAL = [0, 1, 0, 0, 0, -1]


def save_numbered_series(directory, number, description="", voxels=VOXELS, **tags):
    tags = {"SeriesInstanceUID": f"1.2.{number}", "SeriesDescription": description} | tags
    return save_series(directory / str(number), voxels, SeriesNumber=number, **tags)


def find_study(path):
    (source,) = find_studies(path)
    return source


def get_titles(sources):
    return [source.title for source in sources]


@given(st.integers(0, 10**6), st.booleans(), st.booleans(), st.booleans())
@settings(max_examples=25)
def test_every_pixel_keeps_its_world_position(seed, has_gap, has_unique_uids, has_copy):
    rng = np.random.default_rng(seed)
    row, column, normal = Rotation.random(rng=rng).as_matrix().T
    spacing, origin = rng.uniform(0.4, 2, 2).round(3), rng.normal(0, 100, 3)
    step = normal * rng.uniform(1, 6) * rng.choice([-1, 1])
    indices = [0, 1, 2, 5, 6, 7] if has_gap else range(6)
    voxels = rng.permutation(VOXELS.size).reshape(VOXELS.shape).astype(np.uint16)
    with tempfile.TemporaryDirectory() as directory:
        for pixels, index, number in zip(voxels, indices, rng.permutation(6), strict=True):
            dataset = build_dicom(
                pixels,
                ImageOrientationPatient=np.r_[row, column].round(7).tolist(),
                ImagePositionPatient=(origin + index * step).round(4).tolist(),
                PixelSpacing=spacing.tolist(),
                SeriesInstanceUID=f"1.2.{number if has_unique_uids else 0}",
            )
            save_dicom(Path(directory, str(number)), dataset)
        if has_copy and not has_unique_uids:
            save_dicom(Path(directory, "copy"), dataset)
        series = find_study(Path(directory)).read().primary
    assert series.slices.size == voxels.size
    assert (series.geometry.origins is not None) == has_gap
    k, y, x = np.unravel_index(voxels.argmax(), voxels.shape)
    lps = origin + indices[k] * step + y * spacing[0] * column + x * spacing[1] * row
    found = series.geometry.to_world(np.argwhere(series.slices == voxels.max()))[0]
    assert found == pytest.approx(lps * [-1, -1, 1], abs=0.01)


def compress_with_pillow(dataset, syntax):
    is_jpeg = syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
    options = {"format": "JPEG", "quality": 100} if is_jpeg else {"format": "JPEG2000", "no_jp2": 1}
    Image.fromarray(dataset.pixel_array).save(stream := io.BytesIO(), **options)
    dataset.PixelData = encapsulate([stream.getvalue()])
    dataset.file_meta.TransferSyntaxUID = syntax


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ImplicitVRLittleEndian,
        uid.ExplicitVRLittleEndian,
        uid.ExplicitVRBigEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
        uid.JPEGLSLossless,
        uid.JPEGLSNearLossless,
        uid.JPEGBaseline8Bit,
        uid.JPEGExtended12Bit,
        uid.JPEG2000Lossless,
        uid.JPEG2000,
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_transfer_syntaxes(tmp_path, syntax):
    for index, pixels in enumerate(VOXELS.astype(np.uint8)):
        dataset = build_dicom(pixels, index)
        if not syntax.is_compressed:
            dataset.file_meta.TransferSyntaxUID = syntax
        elif syntax in (uid.RLELossless, uid.JPEGLSLossless, uid.JPEGLSNearLossless):
            dataset.compress(syntax)
        else:
            compress_with_pillow(dataset, syntax)
        pydicom.dcmwrite(tmp_path / str(index), dataset, enforce_file_format=True)
    np.testing.assert_allclose(find_study(tmp_path).read().primary.slices, VOXELS, atol=2)


def build_compressed_dicom(syntax, pixels, bit_count):
    dataset = build_dicom(pixels, BitsStored=bit_count, HighBit=bit_count - 1)
    if "HTJ2K" in syntax.keyword:
        encoded = imagecodecs.htj2k_encode(pixels, reversible=True, resolutions=2)
    else:
        unsigned = pixels.view(np.uint16) & (2**bit_count - 1)
        options = {"lossless": syntax != uid.JPEGExtended12Bit, "bitspersample": bit_count}
        encoded = imagecodecs.jpeg_encode(unsigned, 100, **options)
    dataset.PixelData = encapsulate([bytes(encoded)])
    dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


@pytest.mark.parametrize(
    ("syntax", "bit_count", "is_signed"),
    [
        (uid.JPEGExtended12Bit, 12, False),
        (uid.JPEGLossless, 16, False),
        (uid.JPEGLosslessSV1, 12, False),
        (uid.JPEGLosslessSV1, 12, True),
        (uid.JPEGLosslessSV1, 16, True),
        (uid.HTJ2KLossless, 16, False),
        (uid.HTJ2KLosslessRPCL, 16, True),
        (uid.HTJ2K, 16, False),
    ],
)
def test_transfer_syntaxes_of_more_than_8_bits(tmp_path, syntax, bit_count, is_signed):
    pixels = VOXELS[0].astype(np.int16) * 16 - 2000 if is_signed else VOXELS[0] * 16
    path = save_dicom(tmp_path / "a.dcm", build_compressed_dicom(syntax, pixels, bit_count))
    tolerance = 2 if syntax == uid.JPEGExtended12Bit else 0
    np.testing.assert_allclose(find_study(path).read().primary.slices[0], pixels, atol=tolerance)


def test_a_damaged_jpeg_lossless_header_raises_or_reads(tmp_path):
    dataset = build_compressed_dicom(uid.JPEGLosslessSV1, VOXELS[0], 16)
    content = (path := save_dicom(tmp_path / "a.dcm", dataset)).read_bytes()
    start, error_count = content.index(b"\xff\xd8\xff"), 0
    for offset in range(start, start + 70):
        path.write_bytes(content[:offset] + b"\x7f" + content[offset + 1 :])
        try:
            assert find_study(path).read().primary.slices.shape == (1, 16, 12)
        except InputError:
            error_count += 1
    assert error_count > 10


def test_a_deflated_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(dicom_headers, "MAX_INFLATED_BYTES", 2**20)
    dataset = build_dicom(np.zeros((1024, 1024), np.uint16))
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    with pytest.raises(InputError, match="inflates past the limit"):
        find_study(save_dicom(tmp_path / "a.dcm", dataset)).read()


def test_bits_above_bits_stored_are_ignored(tmp_path):
    save_series(tmp_path, VOXELS | 0xF000, BitsStored=12, HighBit=11)
    assert (find_study(tmp_path).read().primary.slices == VOXELS).all()


def test_a_study_uses_one_series_per_sequence_and_names_the_others(tmp_path):
    names = ["AX T1 W/O CONTRAST", "AX T1 POST NO FS", "T2", "FLAIR", "DWI", "T1 POST SUB"]
    for number, name in enumerate(names, 1):
        save_numbered_series(tmp_path, number, name, VOXELS + number)
    source = find_study(tmp_path)
    study = source.read()
    offsets = {
        key.value: series.slices.min() - VOXELS.min() for key, series in study.series.items()
    }
    assert offsets == {"T1c": 2, "T1": 1, "T2": 3, "FLAIR": 4}
    assert study.skipped_series == ("5 DWI", "6 T1 POST SUB")
    assert (source.name, study.patient, study.date) == (str(tmp_path), "SECRET-77", "2020-01-01")


def test_studies_of_one_directory_stay_apart(tmp_path):
    for number in (1, 2):
        tags = {"StudyInstanceUID": f"1.3.{number}", "SeriesInstanceUID": f"1.2.{number}"}
        save_series(tmp_path, VOXELS, f"S{number}", **tags)
    assert len({source.key for source in find_studies(tmp_path)}) == 2


@pytest.mark.parametrize(
    "worse", [{"ImageType": ["DERIVED", "SECONDARY", "MPR"]}, {"voxels": VOXELS[:4]}]
)
def test_the_original_and_complete_series_is_preferred(tmp_path, worse):
    save_numbered_series(tmp_path, 1, "T1 post", **worse)
    save_numbered_series(tmp_path, 2, "T1 post")
    assert get_titles(find_study(tmp_path).series) == ["2 T1 post"]


@pytest.mark.parametrize(
    ("names", "tags", "expected"),
    [
        (("T1 a", "T1 b"), {}, ["2 T1 b"]),
        (("T1 a", "T1 b"), {"ContrastBolusAgent": "Dotarem"}, ["2 T1 b"]),
        (("T1 pre", "axial"), {}, ["2 axial"]),
        (("T1", "T1 post"), {"ContrastBolusAgent": "Dotarem"}, []),
        (("T1 pre", "T1"), {}, []),
    ],
)
def test_series_that_may_be_the_contrast_t1_are_candidates(tmp_path, names, tags, expected):
    for number, name in enumerate(names, 1):
        save_numbered_series(tmp_path, number, name, **tags)
    source = find_study(tmp_path)
    assert get_titles(source.candidates) == expected
    assert source.primary.title.startswith("1" if expected else "2")


def test_enhanced_attributes_identify_the_sequence(tmp_path):
    def get_sequence(**groups):
        dataset = pydicom.dcmread(save_enhanced(tmp_path / "a.dcm", VOXELS))
        for keyword, tags in groups.items():
            setattr(dataset.SharedFunctionalGroupsSequence[0], keyword, build_sequence_item(**tags))
        dataset.ContrastBolusAgentSequence = build_sequence_item(CodeMeaning="Gadolinium")
        return find_study(save_dicom(tmp_path / "a.dcm", dataset)).read().primary.sequence

    t1 = {"MRImageFrameTypeSequence": {"AcquisitionContrast": "T1"}}
    for answer, expected in (("YES", "T1c"), ("NO", "T1")):
        usage = {"ContrastBolusAgentAdministered": answer}
        assert get_sequence(**t1, ContrastBolusUsageSequence=usage) == expected
    flair = get_sequence(
        MREchoSequence={"EffectiveEchoTime": 120},
        MRTimingAndRelatedParametersSequence={"RepetitionTime": 9000},
        MRModifierSequence={"InversionTimes": [2500]},
    )
    assert flair == "FLAIR"


@pytest.mark.parametrize(
    "tags",
    [
        {"ImageOrientationPatient": SAGITTAL},
        {"ImageOrientationPatient": [1, 0, 0, 0, 0.98, 0.199]},
        {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
        {"PixelSpacing": [3, 3]},
    ],
)
def test_a_localizer_inside_a_series_is_left_out(tmp_path, tags):
    save_series(tmp_path, VOXELS, SeriesDescription="T1")
    save_dicom(tmp_path / "A", build_dicom(VOXELS[0], SeriesDescription="T1", **tags))
    study = find_study(tmp_path).read()
    assert (study.primary.slices == VOXELS).all()
    assert (study.skipped_series, study.list_warnings()) == (("another file of that name",), [])


def test_a_series_of_two_slabs_gets_a_warning(tmp_path):
    save_series(tmp_path, VOXELS, "A")
    save_series(tmp_path, VOXELS[:4], "B", ImageOrientationPatient=[1, 0, 0, 0, 0.98, 0.199])
    variants = find_study(tmp_path).list_variants()
    assert all("only some were read" in each.read().list_warnings()[0] for each in variants)


def test_the_late_echo_of_a_dual_echo_series_is_its_t2(tmp_path):
    for echo_time in (12, 100):
        tags = {"EchoTime": echo_time, "RepetitionTime": 3000, "SeriesDescription": "PD T2"}
        save_series(tmp_path, VOXELS + echo_time, f"E{echo_time}-", **tags)
    assert (find_study(tmp_path).read().series["T2"].slices == VOXELS + 100).all()


def test_a_dynamic_series_does_not_cost_the_study_its_finding(tmp_path):
    for prefix in "AB":
        save_numbered_series(tmp_path, 1, "T1 dyn post", prefix=prefix)
    save_numbered_series(tmp_path, 2, "T1")
    study = find_study(tmp_path).read()
    assert (study.primary.series, study.skipped_series) == ("2 T1", ("1 T1 dyn post",))


@pytest.mark.parametrize(("name", "has_warning"), [("T1 gad", False), ("T1", True), ("x", True)])
def test_a_truncated_series_is_replaced_and_named(tmp_path, name, has_warning):
    file = save_numbered_series(tmp_path, 1, "T1 post") / "IM002"
    file.write_bytes(file.read_bytes()[:-50])
    save_numbered_series(tmp_path, 2, name)
    study = find_study(tmp_path).read()
    assert study.primary.series == f"2 {name}"
    (text,) = study.warnings if has_warning else study.skipped_series
    assert f"{file}: the file is cut short" in text


@pytest.mark.parametrize("content", [b"", bytes(500)])
@pytest.mark.parametrize("suffix", ["", ".dcm", ".MR"])
def test_a_damaged_slice_is_named_and_its_series_gets_a_warning(tmp_path, content, suffix):
    for index, pixels in enumerate(VOXELS):
        last = save_dicom(tmp_path / f"IM{index}{suffix}", build_dicom(pixels, index))
    last.write_bytes(content)
    for name in ("LOCKFILE", "md5sums"):
        (tmp_path / name).write_text("0")
    damaged, series = find_studies(tmp_path)
    assert damaged.name == str(last) and damaged.primary.error
    assert "1 unreadable file" in series.read().list_warnings()[0]


def test_unrelated_single_images_are_not_stacked(tmp_path):
    for index, pixels in enumerate(VOXELS):
        tags = {
            "SeriesInstanceUID": f"1.2.{index}",
            "ImagePositionPatient": [index**2, 0, 3 * index],
        }
        save_dicom(tmp_path / str(index), build_dicom(pixels, **tags))
    assert [source.is_volume for source in find_studies(tmp_path)] == [False] * 6


def test_a_dicomdir_reads_the_files_that_it_lists(tmp_path):
    files = FileSet()
    for index, pixels in enumerate(VOXELS):
        dataset = build_dicom(pixels, index, InstanceNumber=index)
        dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
        files.add(dataset)
    files.write(tmp_path)
    save_series(tmp_path / "unlisted", VOXELS, StudyInstanceUID="1.9")
    assert (find_study(tmp_path / "DICOMDIR").read().primary.slices == VOXELS).all()
    (missing := next(tmp_path.rglob("IM000005"))).unlink()
    damaged, series = find_studies(tmp_path / "DICOMDIR")
    assert damaged.name == str(missing) and series.read().list_warnings()


@given(st.lists(st.tuples(st.integers(128, 1000), st.integers(0, 255)), min_size=1, max_size=6))
def test_damaged_bytes_raise_only_input_errors(changes):
    with tempfile.TemporaryDirectory() as directory:
        file = save_series(Path(directory), VOXELS[:4]) / "IM001"
        content = bytearray(file.read_bytes())
        for offset, value in changes:
            content[offset] = value
        file.write_bytes(content)
        for source in find_studies(Path(directory)):
            try:
                assert source.read().primary.slices.ndim == 3
            except InputError as error:
                assert source.format_error(error).startswith(directory)
