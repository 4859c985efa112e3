"""The inputs of `Model`, and how one bad input affects the others."""

import tempfile
import weakref
import zipfile

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from helpers import AXIAL, SPACING, generate_volume, save_nifti, save_series

from tumorscope.inference import model as model_module
from tumorscope.inference.model import open_sources
from tumorscope.io.in_memory import Volume
from tumorscope.utils.errors import UsageError

VOXELS = generate_volume()[0]
HEALTHY = generate_volume([])[0]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return save_nifti(tmp_path_factory.mktemp("volume") / "scan.nii", VOXELS)


@pytest.fixture(scope="module")
def expected(model, path):
    return model.predict(path)


@pytest.mark.parametrize(
    "load",
    [nibabel.load, sitk.ReadImage, lambda _: Volume(VOXELS, affine=AXIAL), lambda p: {"T1c": p}],
)
def test_a_python_object_gives_the_finding_of_its_file(model, path, expected, load):
    (finding,) = model.predict_many(load(path))
    assert (finding.kind, finding.label) == ("volume", expected.label)
    assert finding.lesions[0].center_mm == pytest.approx(expected.lesions[0].center_mm, abs=0.2)


def test_an_array_with_spacing_is_measured_but_has_no_side(model, expected):
    (lesion,) = model.predict(VOXELS, spacing=SPACING).lesions
    assert lesion.volume_ml == pytest.approx(expected.lesions[0].volume_ml, rel=0.01)
    assert lesion.side is None


@pytest.mark.parametrize(
    ("item", "text"),
    [
        (VOXELS, "Volume(array, spacing)"),
        (Volume(VOXELS, (1, 0, 1)), "three positive numbers"),
        (Volume(VOXELS[0], SPACING), "is not a volume"),
        (Volume(VOXELS), "either spacing or affine"),
        (nibabel.Nifti1Image(np.stack([VOXELS] * 2, -1), AXIAL), "4-D"),
    ],
)
def test_an_invalid_object_gives_an_error_finding(model, item, text):
    finding = model.predict(item)
    assert finding.status == "error" and text in finding.message


@pytest.mark.parametrize("item", [5, None, {}, {"DWI": VOXELS}, {"T1": [1]}])
def test_an_unknown_type_is_a_usage_error(model, item):
    with pytest.raises(UsageError):
        model.predict(item)


def test_the_most_suspicious_candidate_is_reported(model, tmp_path, expected):
    for number, voxels in enumerate((HEALTHY, VOXELS), 1):
        tags = {"SeriesInstanceUID": f"1.2.{number}", "SeriesNumber": number}
        save_series(tmp_path, voxels, f"S{number}", **tags)
    finding = model.predict(tmp_path)
    assert (finding.series, finding.label) == ("2", expected.label)
    assert "each of 1, 2 was read" in finding.message


def test_emptied_slices_never_rule_out_a_tumor(model, tmp_path):
    source = next(iter(model_module.find_studies(save_series(tmp_path, VOXELS))))
    for file, _ in source.read().primary.frames[9:]:
        file.write_bytes(b"")
    *errors, finding = model.predict_many(tmp_path)
    assert [error.status for error in errors] == ["error"] * 15
    assert (finding.status, finding.detection) == ("uncertain", "uncertain")
    assert "15 unreadable files" in finding.message


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("Failed to allocate memory")])
def test_a_deleted_file_or_a_lack_of_memory_costs_one_input(
    model, path, tmp_path, monkeypatch, error
):
    def predict_study(model_file, name, study, original=model_module.predict_study):
        if name.endswith("large.nii"):
            raise error
        return original(model_file, name, study)

    monkeypatch.setattr(model_module, "predict_study", predict_study)
    deleted, large = (save_nifti(tmp_path / name, VOXELS) for name in ("deleted.nii", "large.nii"))
    with open_sources([tmp_path, path]) as found:
        sources = list(found)
        deleted.unlink()
        first, second, third = (result.finding for result in model.predict_sources(sources))
    assert first.message.startswith(f"{deleted}: ")
    assert second.message == f"{large}: there is not enough memory for this input"
    assert third.label == "glioma"


def test_a_result_holds_no_earlier_volume_and_reloads_its_zip(model, path, tmp_path, monkeypatch):
    with zipfile.ZipFile(archive := tmp_path / "a.zip", "w") as stream:
        for name in ("1.nii", "2.nii"):
            stream.write(path, name)
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    results = model.predict_results(archive)
    first = next(results)
    reference, load_scan = weakref.ref(first.scan), first.load_scan
    del first
    next(results)
    assert reference() is None
    results.close()
    assert (load_scan().slices == VOXELS).all()
    assert not list(temporary.iterdir())
