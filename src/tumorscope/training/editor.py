"""Loading training slices with their edits applied."""

from collections.abc import Iterator

import numpy as np

from tumorscope.recipes.schema import Recipe
from tumorscope.training.data import TrainingData
from tumorscope.training.edits.pipeline import build_appearance_edits, build_lesion_edits
from tumorscope.training.edits.tissue import Sample
from tumorscope.training.hard_examples import find_donor_slices, load_thumbnails
from tumorscope.training.sampler import WeightedSampler

_TISSUE_DONORS_TRIED = 4


class SampleEditor:
    """Applies the edits of `recipe`, with lesions and tissue from the training side only."""

    def __init__(
        self, training_data: TrainingData, sampler: WeightedSampler, recipe: Recipe
    ) -> None:
        self._data = training_data
        self._sampler = sampler
        self._settings = recipe.augment
        self._edit_appearance = build_appearance_edits(recipe.augment)
        dataset = training_data.dataset
        is_marginal = np.array([dataset.slices[index].is_marginal for index in sampler.leaders])
        is_donor = training_data.has_lesion_mask[sampler.leaders] & ~is_marginal
        # Each source gives lesions in proportion to its share of the batches.
        sources = dataset.source_indices[sampler.leaders]
        unit_weights = (
            np.bincount(sources, sampler.weights)[sources] / np.bincount(sources)[sources]
        )
        self._donor_boundaries = np.cumsum(unit_weights * sampler.faint_factors * is_donor)
        self._tissue_donors = self._find_tissue_donors() if recipe.augment.graft else {}

    def load_edited(self, index: int, rng: np.random.Generator) -> Sample:
        """Return the slice at `index`, edited at random by `rng`."""
        sample = self._data.load_sample(index)
        negative_class_index = self._data.negative_class_index
        if negative_class_index is not None and self._donor_boundaries[-1] > 0:
            edit_lesions = build_lesion_edits(
                self._settings,
                negative_class_index,
                self.draw_lesion_donor,
                self._draw_tissue_donors(index, rng),
                self._sampler.extra_inpainting.get(self._data.duplicate_ids[index], 0),
            )
            sample = edit_lesions(sample, rng)
        return self._edit_appearance(sample, rng)

    def draw_lesion_donor(self, rng: np.random.Generator) -> Sample:
        """Return a random training slice with an outlined lesion."""
        position = rng.random() * self._donor_boundaries[-1]
        unit_index = np.searchsorted(self._donor_boundaries, position, side="right")
        return self._data.load_sample(self._sampler.leaders[unit_index])

    def _find_tissue_donors(self) -> dict[int, np.ndarray]:
        """Return rows of (slice index, is mirrored) for each lone slice whose outline is known."""
        dataset = self._data.dataset
        is_known = self._data.has_lesion_mask | (dataset.labels == self._data.negative_class_index)
        units = [
            unit
            for unit in self._sampler.units
            if is_known[unit[0]] and dataset.slices[unit[0]].index is None
        ]
        if not units or not self._data.compartments:
            return {}
        leaders = np.array([unit[0] for unit in units])
        donors = find_donor_slices(*load_thumbnails(self._data, leaders))
        is_mirrored, positions = np.divmod(donors, len(leaders))
        rows = np.stack([leaders[positions], is_mirrored], 2)
        return {index: row for unit, row in zip(units, rows, strict=True) for index in unit}

    def _draw_tissue_donors(self, index: int, rng: np.random.Generator) -> Iterator[Sample]:
        candidates = rng.permutation(self._tissue_donors.get(index, []))
        for donor_index, is_mirrored in candidates[:_TISSUE_DONORS_TRIED]:
            donor = self._data.load_sample(donor_index)
            yield donor.mirror() if is_mirrored else donor
