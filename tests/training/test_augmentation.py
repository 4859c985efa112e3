import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from tumorscope.recipes.loading import load_recipe
from tumorscope.training.augmentation import augment_batch

POSE = {"rotation": 40, "zoom": 0.3, "shear": 10, "shift": 0.1, "elastic": 1, "flip": True}


@given(st.integers(0, 10**6), st.sampled_from([32, 48, 64]))
def test_images_and_masks_stay_aligned(seed, size):
    settings = load_recipe("plain", {"augment": POSE}).augment
    lesion = torch.zeros(4, 1, 48, 48)
    lesion[..., 14:22, 26:38] = 1
    images, masks = augment_batch(
        lesion.repeat(1, 3, 1, 1), settings, size, np.random.default_rng(seed)
    )
    assert masks.shape == (4, 2, size, size)
    assert masks.sum((2, 3)).min() > 10
    assert torch.allclose(images.expand_as(masks), masks, atol=1e-5)


@given(st.integers(0, 10**6))
def test_intensity_changes_stay_in_range_and_leave_masks_alone(seed):
    keys = ("remap", "bias_field", "contrast", "gamma", "blur", "sharpen", "noise")
    settings = load_recipe("plain", {"augment": dict.fromkeys(keys, 1)}).augment
    layers = torch.from_numpy(np.random.default_rng(seed).random((3, 2, 32, 32), np.float32))
    images, masks = augment_batch(layers, settings, 32, np.random.default_rng(seed))
    assert torch.equal(masks, layers[:, 1:])
    assert images.min() >= 0 and images.max() <= 1
    assert not torch.allclose(images, layers[:, :1])
