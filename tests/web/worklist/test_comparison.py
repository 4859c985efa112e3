import numpy as np
from helpers import save_nifti
from web.support import AFFINE, LARGE_CORE, encode_slice, generate_voxels


def add_volume(worklist, path, affine):
    save_nifti(path, generate_voxels(LARGE_CORE), affine)
    return worklist.add([("files", (path.name, path.read_bytes()))])


def test_the_later_date_is_shown_on_the_earlier_grid(worklist, tmp_path):
    shifted = AFFINE.copy()
    shifted[:3, 3] += [12, -8, 4]
    earlier = add_volume(worklist, tmp_path / "a.nii", AFFINE)
    later = add_volume(worklist, tmp_path / "b.nii", shifted)
    aligned_mask = worklist.get(later, "mask", aligned_to=earlier["id"]).content
    assert aligned_mask == worklist.get(earlier, "mask").content
    (lesion,) = worklist.get(later, "change", earlier_id=earlier["id"]).json()["lesions"]
    assert np.frombuffer(aligned_mask, np.uint8).reshape(40, 40, 16, order="F")[*lesion["voxel"]]


def test_slices_and_different_patients_are_not_compared(worklist, tmp_path):
    first = add_volume(worklist, tmp_path / "a.nii", AFFINE)
    second = add_volume(worklist, tmp_path / "b.nii", AFFINE)
    image = worklist.add([("files", ("c.png", encode_slice()))])
    assert "Only volumes" in worklist.get(image, "change", earlier_id=first["id"]).text
    worklist.correct(first, "identify", patient="p1")
    worklist.correct(second, "identify", patient="p2")
    assert "different patients" in worklist.get(second, "change", earlier_id=first["id"]).text
