"""How often each training slice is drawn."""

import numpy as np

from tumorscope.core.sequences import MrSequence
from tumorscope.recipes.schema import Recipe
from tumorscope.training.data import TrainingData
from tumorscope.training.edits.tissue import compute_faintness
from tumorscope.training.hard_examples import find_lookalikes, load_thumbnails

_WEIGHTED_SEQUENCES = (MrSequence.T1C, MrSequence.T1, MrSequence.T2, MrSequence.FLAIR)


class WeightedSampler:
    """Draws training slices by source, class, sequence and difficulty.

    Attributes:
        units: Lists of slice indices, each holding the copies of one image.
        weights: Each unit's probability.
        extra_inpainting: By duplicate ID, an added probability of having the lesion removed.
    """

    def __init__(self, training_data: TrainingData, recipe: Recipe) -> None:
        self._data = training_data
        self._settings = settings = recipe.training
        self.units = _list_units(training_data, skip_copies=settings.skip_copies)
        self.leaders = np.array([unit[0] for unit in self.units])
        self.extra_inpainting: dict[int, float] = {}
        dataset = training_data.dataset
        labels = dataset.labels[self.leaders]
        sources = dataset.source_indices[self.leaders]
        strata = np.unique(np.stack([sources, labels]), axis=1, return_inverse=True)[1].ravel()
        weights = np.bincount(strata)[strata] ** -settings.balance
        by_sequence = dict(zip(_WEIGHTED_SEQUENCES, settings.sequence_weights, strict=True))
        sequences = [dataset.slices[index].file_metadata["sequence"] for index in self.leaders]
        weights *= [by_sequence.get(MrSequence(sequence), 1) for sequence in sequences]
        if settings.lookalikes and training_data.compartments:
            weights *= self._weigh_lookalikes(labels)
        self.faint_factors = np.ones(len(self.units))
        if settings.faint_lesions > 1 and training_data.compartments:
            weights = self._favor_faint_lesions(weights, labels)
        shares = np.array(recipe.data.shares or np.sqrt(np.bincount(sources)))
        weights *= shares[sources] / np.bincount(sources, weights)[sources]
        self.weights = weights / weights.sum()

    def draw_epoch(self, epoch: int, sample_count: int) -> np.ndarray:
        """Return `sample_count` shuffled slice indices, each unit about as often as it weighs."""
        rng = np.random.default_rng([self._settings.seed, 0, epoch])
        shuffled = rng.permutation(len(self.units))
        positions = np.arange(sample_count) + rng.random()
        boundaries = (self.weights[shuffled] * sample_count).cumsum()[:-1]
        drawn = shuffled[np.searchsorted(boundaries, positions)]
        units = [self.units[unit_index] for unit_index in rng.permutation(drawn)]
        return np.array([unit[rng.integers(len(unit))] for unit in units])

    def _weigh_lookalikes(self, labels: np.ndarray) -> np.ndarray:
        """Return a factor per unit. A volume has its own healthy slices, so it needs none."""
        factors = np.ones(len(self.units))
        is_lone = np.array([self._data.dataset.slices[i].index is None for i in self.leaders])
        if not is_lone.any():
            return factors
        indices = self.leaders[is_lone]
        labels = np.unique(labels[is_lone], return_inverse=True)[1]
        strength = self._settings.lookalikes
        thumbnails = load_thumbnails(self._data, indices)
        lookalikes = find_lookalikes(*thumbnails, labels, self._data.groups[indices])
        extra = (0.5 * strength * lookalikes.expected).tolist()
        self.extra_inpainting = dict(zip(self._data.duplicate_ids[indices], extra, strict=True))
        rarity = (lookalikes.agreeing + 0.15) ** -strength
        rarity *= np.bincount(labels)[labels] / np.bincount(labels, rarity)[labels]
        factors[is_lone] = rarity * (1 + 2 * strength * lookalikes.expected)
        return factors

    def _favor_faint_lesions(self, weights: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return `weights` with faint lesions favored, at the cost of other tumors only."""
        for unit_index in np.flatnonzero(self._data.has_lesion_mask[self.leaders]):
            faintness = compute_faintness(self._data.load_sample(int(self.leaders[unit_index])))
            self.faint_factors[unit_index] += (self._settings.faint_lesions - 1) * faintness
        is_tumor = labels != self._data.negative_class_index
        favored = weights * self.faint_factors
        favored *= weights[is_tumor].sum() / favored[is_tumor].sum()
        return np.where(is_tumor, favored, weights)


def _list_units(training_data: TrainingData, *, skip_copies: bool) -> list[list[int]]:
    """Return the copies of each training image, keeping only those with a mask if any has one."""
    labels = training_data.dataset.labels
    has_mask = training_data.has_lesion_mask
    copies: dict[tuple[int, int], list[int]] = {}
    for index in training_data.train.tolist():
        key = training_data.duplicate_ids[index] if skip_copies else index
        copies.setdefault((key, labels[index]), []).append(index)
    return [[index for index in unit if has_mask[index]] or unit for unit in copies.values()]
