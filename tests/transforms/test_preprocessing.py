import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tumorscope.datasets.phantoms import generate_phantom
from tumorscope.transforms.preprocessing import HeadCrop, Preprocessing, preprocess_slice

SEEDS = st.integers(0, 10_000)


def generate_glioma(seed=0):
    return generate_phantom("glioma", np.random.default_rng(seed), 192)


def compute_centroid(weights):
    return np.array([np.average(axis, weights=weights) for axis in np.indices(weights.shape)])


@given(SEEDS, st.integers(0, 90), st.integers(0, 90), st.integers(1, 200), st.integers(0, 1000))
def test_margins_gain_and_offset_do_not_change_the_image(seed, left, top, gain, offset):
    pixels, _ = generate_glioma(seed)
    changed = np.pad(pixels.astype(np.uint16), ((top, 5), (left, 0))) * gain + offset
    expected, actual = (preprocess_slice(each, Preprocessing()).image for each in (pixels, changed))
    assert np.abs(actual.astype(int) - expected).max() <= 1


@given(SEEDS, st.sampled_from([64, 160, 299]), st.booleans(), st.booleans(), st.floats(0.6, 1.6))
def test_a_mask_returns_to_its_position(seed, size, crop_to_head, align, aspect):
    pixels, mask = generate_glioma(seed)
    settings = Preprocessing(size, crop_to_head, align=align)
    preprocessed = preprocess_slice(HeadCrop(pixels, aspect), settings)
    returned = preprocessed.resample_map(preprocessed.resample_mask(mask), mask.shape)
    assert compute_centroid(returned) == pytest.approx(compute_centroid(mask), abs=0.3)
    assert returned.sum() / 255 == pytest.approx(mask.sum(), rel=0.03)


@pytest.mark.parametrize("degrees", [-25, 15])
def test_alignment_undoes_a_rotation(degrees):
    pixels, _ = generate_glioma()
    rotation = cv2.getRotationMatrix2D((96, 96), degrees, 1)
    rotated = cv2.warpAffine(pixels, rotation, pixels.shape)
    angles = []
    for each in (pixels, rotated):
        to_slice = preprocess_slice(each, Preprocessing(align=True)).to_slice
        angles.append(np.degrees(np.arctan2(to_slice[0, 1], to_slice[0, 0])))
    assert angles[1] - angles[0] == pytest.approx(degrees, abs=2)


@pytest.mark.parametrize("method", ["gaussian", "nlm"])
def test_denoising_brings_a_noisy_slice_closer_to_the_clean_one(method):
    clean, _ = generate_glioma()
    noisy = clean + np.random.default_rng(0).normal(0, 8, clean.shape)
    center = np.s_[56:136, 56:136]

    def compute_error(denoise):
        settings = Preprocessing(192, crop_to_head=False, denoise=denoise)
        return np.std(preprocess_slice(noisy, settings).image[center] - 1.1 * clean[center])

    assert compute_error(method) < 0.8 * compute_error("none")
