"""The slices that one model is trained and validated on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from tumorscope.core.sequences import MrSequence
from tumorscope.datasets.dataset import Dataset
from tumorscope.training.edits.tissue import Sample


@dataclass(frozen=True)
class TrainingData:
    """One fold's view of a dataset.

    Attributes:
        dataset: All slices, including those of the test fold.
        duplicate_ids: For each slice, a number that its copies share.
        groups: For each slice, its group.
        train: The indices to train on.
        validation: The indices to validate on.
        negative_class_index: The class that means no tumor, if there is one.
        uses_masks: Whether the network trains on masks.
        outlines: Masks that a model drew, by slice index.
    """

    dataset: Dataset
    duplicate_ids: np.ndarray
    groups: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    negative_class_index: int | None
    uses_masks: bool = True
    outlines: Mapping[int, np.ndarray] = field(default_factory=dict)

    @cached_property
    def validation_samples(self) -> np.ndarray:
        """One copy of each validation image in the viewing plane."""
        return self.drop_duplicates(self.validation[self.dataset.axes[self.validation] == 0])

    @cached_property
    def has_lesion_mask(self) -> np.ndarray:
        """For each slice, whether it shows a tumor and has a mask to train on."""
        has_mask = np.array([item.has_mask for item in self.dataset.slices])
        has_mask[list(self.outlines)] = True
        return has_mask & (self.dataset.labels != self.negative_class_index) & self.uses_masks

    @cached_property
    def compartments(self) -> list[str]:
        """What the training masks outline: 'core', 'whole', both or nothing."""
        indices = self.train[self.has_lesion_mask[self.train]]
        files = [self.dataset.slices[index].file_metadata for index in indices]
        has_core = bool(self.outlines) or any(file["has_core"] for file in files)
        has_whole = any(file["has_whole"] for file in files)
        return [name for name, is_known in (("core", has_core), ("whole", has_whole)) if is_known]

    def drop_duplicates(self, indices: np.ndarray) -> np.ndarray:
        """Return the first of `indices` for each distinct image."""
        return indices[np.unique(self.duplicate_ids[indices], return_index=True)[1]]

    def load_mask(self, index: int) -> np.ndarray:
        """Return the lesion coverage of the slice at `index`, from 0 to 255."""
        outline = self.outlines.get(int(index))
        return self.dataset.records[index]["mask"] if outline is None else outline

    def load_sample(self, index: int) -> Sample:
        """Return the slice at `index` with whatever is known of its lesion."""
        record = self.dataset.records[index]
        item = self.dataset.slices[index]
        file = item.file_metadata
        label = int(self.dataset.labels[index])
        image = record["image"] / np.float32(255)
        mask = core = None
        if self.has_lesion_mask[index]:
            mask = self.load_mask(index) / np.float32(255)
            if file["has_core"] and file["has_whole"]:
                core = np.unpackbits(record["core"], axis=1, count=len(image)).astype(np.float32)
        elif label == self.negative_class_index and self.compartments:
            mask = np.zeros_like(image)
        return Sample(
            image,
            mask,
            label,
            core=core,
            is_whole=file["has_whole"],
            is_marginal=item.is_marginal,
            sequence=MrSequence(file["sequence"]),
            is_skull_stripped=file["is_skull_stripped"],
        )
