"""Generated scans in each format, and a way to run the command line."""

import csv
import subprocess
import sys

import h5py
import nibabel
import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from scipy.spatial.transform import Rotation

from tumorscope.core.geometry import Geometry
from tumorscope.core.sequences import MrSequence
from tumorscope.core.series import Series
from tumorscope.datasets.phantoms import generate_phantom

TINY = {
    "network.encoder": "test_efficientnet",
    "network.pretrained": False,
    "network.decoder_channels": 16,
    "network.frozen_stride": 4,
    "preprocess.size": 64,
    "training.steps": 12,
}
SPACING = (3.0, 1.4, 1.2)
# Slices, rows and columns of an axial stack, as RAS directions.
AXIAL = np.array([[0, 0, -1.2, 80], [0, -1.4, 0, 90], [3.0, 0, 0, -40], [0, 0, 0, 1]])


def run_cli(*arguments, **options):
    command = [sys.executable, "-m", "tumorscope", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert "Traceback" not in result.stderr, result.stderr
    return result


def format_set_options(settings):
    return [f"--set={key}={str(value).lower()}" for key, value in settings.items()]


def read_rows(path):
    with open(path, encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def generate_head(label="glioma", seed=5, size=128):
    return generate_phantom(label, np.random.default_rng(seed), size)


def generate_volume(lesion_slices=range(9, 15), count=24, seed=5):
    """A stack of healthy heads, with one ring lesion running through some of them."""
    tumor, outline = generate_head(seed=seed)
    voxels = np.stack([generate_head("notumor", 1000 * seed + index)[0] for index in range(count)])
    mask = np.zeros(voxels.shape, bool)
    voxels[lesion_slices], mask[lesion_slices] = tumor, outline
    return voxels.astype(np.int16), mask


def generate_ellipsoid_series(sequence, slice_spacing=3):
    """A 3-D head around the origin, with the core as its mask on T1c and the edema otherwise."""
    affine = np.diag([3.0, 3.0, slice_spacing, 1])
    affine[:3, 3] = -80
    geometry = Geometry.from_affine(affine, (54, 54, 160 // slice_spacing + 1))
    points = geometry.to_world(np.indices(geometry.view_shape).reshape(3, -1).T)
    ellipsoids = [
        ((0, 0, 0), (60, 75, 52)),
        ((0, 0, 0), (48, 62, 42)),
        ((-15, 10, 5), (8, 28, 10)),
        ((22, -20, 8), (22, 22, 22)),
        ((22, -20, 8), (12, 12, 12)),
    ]
    tissues = np.zeros(len(points), int)
    for tissue, (center, radii) in enumerate(ellipsoids, 1):
        tissues[np.linalg.norm((points - center) / radii, axis=1) < 1] = tissue
    tissues = tissues.reshape(geometry.view_shape)
    is_t1c = sequence == MrSequence.T1C
    intensities = np.array([0, 90, 140, 30, 80, 240] if is_t1c else [0, 130, 80, 20, 230, 170])
    noise = np.random.default_rng(len(sequence)).normal(0, 4, tissues.shape)
    slices = np.abs(intensities[tissues] + noise).astype(np.int16)
    return Series(slices, geometry, sequence=sequence, mask=tissues >= (5 if is_t1c else 4))


def build_rigid_matrix(seed, degrees, millimeters):
    """A rotation about the origin and a translation, each along a random direction."""
    axis, direction = Rotation.random(2, rng=seed).apply([1, 0, 0])
    rotation = Rotation.from_rotvec(axis * degrees, degrees=True).as_matrix()
    return nibabel.affines.from_matvec(rotation, direction * millimeters)


def save_nifti(path, voxels, affine=AXIAL):
    nibabel.save(
        nibabel.Nifti1Image(voxels.astype(np.uint8) if voxels.dtype == bool else voxels, affine),
        path,
    )
    return path


def build_dicom(pixels, index=0, **tags):
    """Slice `index` of the stack that `AXIAL` describes."""
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    defaults = {
        "SOPClassUID": uid.MRImageStorage,
        "StudyInstanceUID": "1.2.826.0.1.3680043.8.498.1",
        "SeriesInstanceUID": "1.2.826.0.1.3680043.8.498.2",
        "FrameOfReferenceUID": "1.2.826.0.1.3680043.8.498.3",
        "Modality": "MR",
        "PatientID": "SECRET-77",
        "PatientName": "Phantom^Secret",
        "StudyID": "1",
        "StudyDate": "20200101",
        "StudyTime": "120000",
        "SeriesNumber": 1,
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "ImagePositionPatient": [-80, -90, -40 + 3 * index],
        "PixelSpacing": list(SPACING[1:]),
        "SliceThickness": SPACING[0],
    }
    dataset.update(defaults)
    dataset.set_pixel_data(np.ascontiguousarray(pixels), "MONOCHROME2", 8 * pixels.itemsize)
    dataset.update(tags)
    return dataset


def save_dicom(path, dataset):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_series(directory, voxels, prefix="IM", **tags):
    """Files without an extension, whose names and instance numbers are shuffled."""
    for index, number in enumerate(np.random.default_rng(0).permutation(len(voxels))):
        dataset = build_dicom(voxels[index], index, InstanceNumber=int(number), **tags)
        save_dicom(directory / f"{prefix}{number:03d}", dataset)
    return directory


def build_sequence_item(**tags):
    (dataset := Dataset()).update(tags)
    return [dataset]


def save_enhanced(path, voxels):
    """One multi-frame file, with shuffled frames that each have their own rescale."""

    order = np.random.default_rng(0).permutation(len(voxels)).tolist()
    dataset = build_dicom(
        np.stack([voxels[i] * (i % 3 + 1) + i for i in order]),
        SOPClassUID=uid.EnhancedMRImageStorage,
    )
    dataset.SharedFunctionalGroupsSequence = build_sequence_item(
        PixelMeasuresSequence=build_sequence_item(
            PixelSpacing=dataset.PixelSpacing, SliceThickness=3
        ),
        PlaneOrientationSequence=build_sequence_item(
            ImageOrientationPatient=dataset.ImageOrientationPatient
        ),
    )
    dataset.PerFrameFunctionalGroupsSequence = [
        *(
            build_sequence_item(
                PlanePositionSequence=build_sequence_item(
                    ImagePositionPatient=[-80, -90, -40 + 3 * i]
                ),
                PixelValueTransformationSequence=build_sequence_item(
                    RescaleSlope=f"{1 / (i % 3 + 1):.9f}",
                    RescaleIntercept=f"{-i / (i % 3 + 1):.9f}",
                ),
            )[0]
            for i in order
        )
    ]
    for keyword in (
        "PixelSpacing",
        "ImageOrientationPatient",
        "ImagePositionPatient",
        "SliceThickness",
    ):
        delattr(dataset, keyword)
    return save_dicom(path, dataset)


def save_figshare(path, pixels, mask, label, patient):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["cjdata/image"], file["cjdata/tumorMask"] = (
            pixels.astype(np.int16).T,
            mask.astype(np.uint8).T,
        )
        file["cjdata/label"] = [[float(label)]]
        file["cjdata/PID"] = np.array([[ord(letter)] for letter in patient], np.uint16)
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")
    return path
