"""A training sample, and the measures and textures that every edit needs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from tumorscope.core.class_labels import ANY_TUMOR
from tumorscope.core.sequences import MrSequence
from tumorscope.transforms.preprocessing import compute_head_outline


@dataclass(frozen=True)
class Sample:
    """An image with its labels. Arrays are float32 in [0, 1].

    Attributes:
        image: The preprocessed slice.
        mask: The lesion's known extent, or `None` if its outline is unknown.
        label: A class index, or `ANY_TUMOR`.
        core: The core within `mask`, where both compartments are outlined.
        is_whole: Whether `mask` is the whole tumor, rather than the core.
        is_marginal: Whether the slice holds too little of its lesion to teach detection.
        is_synthetic: Whether an edit has put the lesion there.
        sequence: The slice's sequence.
        is_skull_stripped: Whether the slice is known to show the brain alone.
    """

    image: np.ndarray
    mask: np.ndarray | None
    label: int
    core: np.ndarray | None = None
    is_whole: bool = False
    is_marginal: bool = False
    is_synthetic: bool = False
    sequence: MrSequence = MrSequence.UNKNOWN
    is_skull_stripped: bool = False

    @property
    def mask_or_blank(self) -> np.ndarray:
        return np.zeros_like(self.image) if self.mask is None else self.mask

    @cached_property
    def lesion(self) -> np.ndarray | None:
        """The boolean mask, or `None` if there is no outlined lesion."""
        inside = None if self.mask is None else self.mask > 0.5
        return inside if inside is not None and inside.any() else None

    def warp(self, transform: Callable[[np.ndarray], np.ndarray]) -> "Sample":
        """Return the sample with the geometric `transform` applied to its image and masks."""
        mask, core = (None if each is None else transform(each) for each in (self.mask, self.core))
        return replace(self, image=transform(self.image), mask=mask, core=core)

    def mirror(self) -> "Sample":
        return self.warp(lambda layer: cv2.flip(layer, 1))

    def remove_lesion(self, image: np.ndarray, negative_class_index: int) -> "Sample":
        """Return the sample as tumor-free, with `image` as its new pixels."""
        blank = np.zeros_like(image)
        return replace(
            self, image=image, mask=blank, core=None, label=negative_class_index, is_marginal=False
        )

    def add_lesion(
        self, image: np.ndarray, mask: np.ndarray, *, is_whole: bool, core: np.ndarray | None = None
    ) -> "Sample":
        """Return the sample with the synthetic lesion `mask`, or unchanged if that is empty."""
        sample = replace(
            self,
            image=image,
            mask=mask.astype(np.float32, copy=False),
            core=core,
            label=ANY_TUMOR,
            is_whole=is_whole,
            is_synthetic=True,
        )
        return self if sample.lesion is None else sample


def generate_lesion_texture(
    image: np.ndarray, contrast: float, rng: np.random.Generator
) -> np.ndarray:
    """Return tissue without folds, at `contrast` times the brain's brightness, with its grain."""
    size = len(image)
    texture = 1 + rng.uniform(0.03, 0.12) * (
        generate_smooth_noise(size, 10, rng) + 0.6 * generate_smooth_noise(size, 28, rng)
    )
    level = compute_tissue_level(image)
    grain = np.clip(image - cv2.GaussianBlur(image, (0, 0), 1.0), -0.06 * level, 0.06 * level)
    return np.clip(level * float(contrast) * texture + grain, 0, 1)


def compute_tissue_level(image: np.ndarray) -> float:
    quarter = len(image) // 4
    return max(float(np.median(image[quarter:-quarter:2, quarter:-quarter:2])), 0.05)


def compute_faintness(sample: Sample) -> float:
    """Return 1 for a lesion that is no brighter than the brain, down to 0 for an enhancing one."""
    if (lesion := sample.lesion) is None:
        return 0.0
    brightest = np.percentile(sample.image[lesion], 90) / compute_tissue_level(sample.image)
    return float(np.interp(brightest, [1.05, 1.35], [1, 0]))


def compute_head_depth(image: np.ndarray) -> np.ndarray:
    """Return each pixel's distance inward from the convex outline of the head."""
    head = np.zeros((len(image) + 2,) * 2, np.uint8)
    cv2.fillConvexPoly(head, compute_head_outline(image, 0.12) + 1, 1)
    return cv2.distanceTransform(head, cv2.DIST_L2, 3)[1:-1, 1:-1]


def compute_brain_weight(depth: np.ndarray) -> np.ndarray:
    """Return a weight that rises from 0 to 1 at about the depth where the brain begins."""
    return np.clip(depth / (0.02 * len(depth)) - 2.5, 0, 1)


def compute_distance_map(region: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform((~region).astype(np.uint8), cv2.DIST_L2, 3)


def generate_smooth_noise(size: int, cells: int, rng: np.random.Generator) -> np.ndarray:
    coarse = rng.standard_normal((cells, cells), np.float32)
    return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)


def blend_images(base: np.ndarray, source: np.ndarray, weight: np.ndarray | float) -> np.ndarray:
    return (base + weight * (source - base)).astype(np.float32, copy=False)
