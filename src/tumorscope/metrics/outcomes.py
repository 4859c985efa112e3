"""Scored rows as arrays, and what each row counts as."""

from dataclasses import dataclass, replace

import numpy as np

from tumorscope.core.class_labels import ANY_TUMOR

REJECTED = -1
"""The value of `Outcomes.predicted` for an input that got no label."""
_ARRAYS = ("truth", "predicted", "probabilities", "confident", "dice", "duplicate_ids", "groups")


@dataclass(frozen=True)
class Outcomes:
    """One entry per scored row in each array.

    Attributes:
        truth: A class index, or `ANY_TUMOR` for a tumor of unknown type.
        predicted: A class index, or `REJECTED`, which counts as wrong.
        probabilities: One column per class. The values of a rejected row are never used.
        confident: Whether the status was `ok`.
        dice: NaN where there is no mask.
        duplicate_ids: Equal for the copies of one image.
        groups: Equal for rows that are not independent, such as those of one patient.
        classes: The class names.
        negative_class_index: The class that means no tumor, if there is one.
    """

    truth: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray
    confident: np.ndarray
    dice: np.ndarray
    duplicate_ids: np.ndarray
    groups: np.ndarray
    classes: list[str]
    negative_class_index: int | None

    def __len__(self) -> int:
        return len(self.truth)

    def __getitem__(self, rows: np.ndarray) -> "Outcomes":
        return replace(self, **{name: getattr(self, name)[rows] for name in _ARRAYS})

    @property
    def is_answered(self) -> np.ndarray:
        return self.predicted != REJECTED

    @property
    def is_typed(self) -> np.ndarray:
        return self.truth != ANY_TUMOR

    @property
    def has_tumor(self) -> np.ndarray:
        return self.truth != self.negative_class_index

    @property
    def is_cleared(self) -> np.ndarray:
        """Whether the row was called tumor-free."""
        return self.predicted == self.negative_class_index

    @property
    def is_flagged(self) -> np.ndarray:
        """Whether the row was called a tumor."""
        return self.is_answered & ~self.is_cleared

    @property
    def is_correct(self) -> np.ndarray:
        """For a tumor of unknown type, any tumor class is correct."""
        return np.where(self.is_typed, self.predicted == self.truth, self.is_flagged)

    @property
    def tumor_probability(self) -> np.ndarray:
        if self.negative_class_index is None:
            return np.ones(len(self))
        return 1 - self.probabilities[:, self.negative_class_index]

    @property
    def likelihood(self) -> np.ndarray:
        """The probability given to the truth."""
        of_class = self.probabilities[np.arange(len(self)), self.truth]
        return np.where(self.is_typed, of_class, self.tumor_probability)

    @property
    def confidence(self) -> np.ndarray:
        """The probability that the model gives to `is_correct`."""
        of_class = self.probabilities[np.arange(len(self)), self.predicted]
        return np.where(self.is_typed | self.is_cleared, of_class, self.tumor_probability)

    def select_class_rows(self, class_index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return which rows are of the class, and which are known not to be."""
        is_member = self.truth == class_index
        is_decidable = self.is_typed | (class_index == self.negative_class_index)
        return is_member, is_decidable & ~is_member

    def count_groups(self, rows: np.ndarray) -> int:
        """Return the number of groups among the boolean selection `rows`."""
        return len(np.unique(self.groups[rows]))
