"""The edits that a recipe applies to single samples, as transforms that compose."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tumorscope.core.sequences import MrSequence
from tumorscope.recipes.schema import Augment
from tumorscope.training.edits import adding, appearance, removing
from tumorscope.training.edits.grafting import graft_tissue
from tumorscope.training.edits.tissue import Sample

_CYST_FRACTION = 0.3

Transform = Callable[[Sample, np.random.Generator], Sample]


@dataclass(frozen=True)
class RandomEdit:
    """Applies `transform` with `probability` to the samples that `accepts`."""

    transform: Transform
    probability: float
    accepts: Callable[[Sample], bool] = lambda sample: True

    def is_drawn(self, sample: Sample, rng: np.random.Generator) -> bool:
        return self.probability > 0 and self.accepts(sample) and rng.random() < self.probability


@dataclass(frozen=True)
class FirstOf:
    """Applies the first of `edits` that is drawn, if any."""

    edits: Sequence[RandomEdit]

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        edit = next((edit for edit in self.edits if edit.is_drawn(sample, rng)), None)
        return sample if edit is None else edit.transform(sample, rng)


@dataclass(frozen=True)
class Compose:
    """Applies each of `transforms` in turn."""

    transforms: Sequence[Transform]

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        for transform in self.transforms:
            sample = transform(sample, rng)
        return sample


def build_lesion_edits(
    settings: Augment,
    negative_class_index: int,
    draw_donor: Callable[[np.random.Generator], Sample],
    tissue_donors: Iterable[Sample] = (),
    extra_inpainting: float = 0,
) -> Transform:
    """Return the edits that remove a sample's lesion, or add one.

    Args:
        settings: The probability of each edit.
        negative_class_index: The label of a sample without a lesion.
        draw_donor: Gives a training slice with a lesion to paste.
        tissue_donors: Slices like this sample, to take healthy tissue from.
        extra_inpainting: Added to `settings.paint_out`, unless that is 0.
    """

    def remove_lesion(sample: Sample, rng: np.random.Generator) -> Sample:
        if settings.graft:
            return graft_tissue(sample, tissue_donors, negative_class_index, rng)
        return removing.inpaint_lesion(sample, negative_class_index, rng)

    def add_lesion(sample: Sample, rng: np.random.Generator) -> Sample:
        if rng.random() >= settings.mimics:
            return adding.paste_lesion(sample, draw_donor(rng), rng)
        add_mimic = adding.add_cyst if rng.random() < _CYST_FRACTION else adding.add_infiltration
        return add_mimic(sample, rng)

    inpainting = settings.paint_out and settings.paint_out + extra_inpainting
    removals = [
        RandomEdit(remove_lesion, inpainting, _has_lesion),
        RandomEdit(removing.remove_enhancement, settings.fade, _has_enhancing_core),
        RandomEdit(removing.add_decoy_seam, settings.decoy, _has_mask),
    ]
    is_tumor_free = partial(_has_label, negative_class_index)
    additions = [RandomEdit(add_lesion, settings.paste, is_tumor_free)]
    return Compose([FirstOf(removals), FirstOf(additions)])


def build_appearance_edits(settings: Augment) -> Transform:
    """Return the edits of `settings` that change no label."""

    def suppress_fat(sample: Sample, rng: np.random.Generator) -> Sample:
        return replace(sample, image=appearance.suppress_fat(sample.image, rng))

    def burn_text(sample: Sample, rng: np.random.Generator) -> Sample:
        return replace(sample, image=appearance.burn_text(sample.image, rng))

    spots = RandomEdit(
        appearance.add_white_matter_spots, settings.white_matter_spots, _is_healthy_noncontrast
    )
    skull = [
        RandomEdit(appearance.add_skull, settings.add_skull, lambda s: s.is_skull_stripped),
        RandomEdit(appearance.strip_skull, settings.skull_strip, _can_be_stripped),
    ]
    stages = [
        [spots],
        [RandomEdit(appearance.brighten_vessels, settings.vessels, _has_mask)],
        [RandomEdit(suppress_fat, settings.fat_suppression, _has_mask)],
        skull,
        [RandomEdit(burn_text, settings.text)],
    ]
    return Compose([FirstOf(edits) for edits in stages])


def is_noncontrast(sample: Sample) -> bool:
    """Whether `sample` is known to be of a sequence without a contrast agent."""
    return sample.sequence in (MrSequence.T1, MrSequence.T2, MrSequence.FLAIR)


def _has_mask(sample: Sample) -> bool:
    return sample.mask is not None


def _has_lesion(sample: Sample) -> bool:
    return sample.lesion is not None


def _has_label(label: int, sample: Sample) -> bool:
    return sample.label == label


def _has_enhancing_core(sample: Sample) -> bool:
    return _has_lesion(sample) and not sample.is_whole and not is_noncontrast(sample)


def _is_healthy_noncontrast(sample: Sample) -> bool:
    return _has_mask(sample) and not _has_lesion(sample) and is_noncontrast(sample)


def _can_be_stripped(sample: Sample) -> bool:
    return _has_mask(sample) and not sample.is_skull_stripped
