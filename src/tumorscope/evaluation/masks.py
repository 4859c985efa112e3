"""Scoring predicted tumor compartments against a reference, like with like."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from tumorscope.core.label_map import LabelMap
from tumorscope.core.sequences import MrSequence
from tumorscope.measurement.label_maps import CompartmentName, measure_label_map
from tumorscope.metrics.segmentation import (
    MIN_REFERENCE_LESION_ML,
    compute_dice,
    compute_hd95,
    find_overlapping_lesions,
)

COMPARTMENTS: tuple[CompartmentName, ...] = ("core", "whole")


@dataclass(frozen=True)
class OutlineScore:
    """One predicted compartment against its reference. `None` means undefined.

    Attributes:
        volume_ml: The predicted volume. A rejected study has none.
        reference_volume_ml: `None` without a reference.
        dice: 0 for a miss, and `None` where the reference is empty.
        hd95_mm: `None` where either mask is empty.
    """

    volume_ml: float | None = None
    reference_volume_ml: float | None = None
    dice: float | None = None
    hd95_mm: float | None = None


@dataclass(frozen=True)
class LesionCounts:
    """Lesions as connected components. Counts are `None` for a side that has no mask.

    Attributes:
        predicted_lesions: All predicted lesions.
        reference_lesions: The reference lesions of at least `MIN_REFERENCE_LESION_ML`.
        detected_lesions: Those of them that share a voxel with a predicted lesion.
        false_lesions: The predicted lesions that share no voxel with the reference tumor.
    """

    predicted_lesions: int | None
    reference_lesions: int | None = None
    detected_lesions: int | None = None
    false_lesions: int | None = None


@dataclass(frozen=True)
class MaskScore:
    """A study's segmentation against its reference.

    Attributes:
        compartment: The reference compartment of `main`.
        predicted_compartment: The same, unless the model does not outline that one here.
        main: The scores that stand for the study.
        by_compartment: The scores of each compartment that both sides outline.
        lesions: The lesion counts of `main`.
    """

    compartment: CompartmentName
    predicted_compartment: CompartmentName
    main: OutlineScore
    by_compartment: dict[CompartmentName, OutlineScore]
    lesions: LesionCounts

    def as_tumor_free(self) -> "MaskScore":
        """Return the score against an empty reference, where every predicted lesion is false."""
        predicted_count = self.lesions.predicted_lesions
        return replace(
            self,
            compartment=self.predicted_compartment,
            main=OutlineScore(self.main.volume_ml, 0.0),
            by_compartment={
                name: OutlineScore(score.volume_ml, 0.0)
                for name, score in self.by_compartment.items()
            },
            lesions=LesionCounts(predicted_count, 0, 0, predicted_count),
        )


def select_compartments(
    predicted: LabelMap | None, reference: LabelMap, sequences: Collection[MrSequence]
) -> tuple[CompartmentName, CompartmentName]:
    """Return the predicted and the reference compartment to compare.

    Where both sides outline both, that is the whole tumor if `sequences` has T2 or FLAIR, and the
    core otherwise. The two differ only if the sides have no compartment in common.
    """
    shows_whole = not all(sequence.shows_core for sequence in sequences)
    preferred = COMPARTMENTS[::-1] if shows_whole else COMPARTMENTS
    referenced = [name for name in preferred if _is_outlined(reference, name)]
    outlined = [name for name in preferred if predicted is None or _is_outlined(predicted, name)]
    shared = [name for name in referenced if name in outlined]
    return (shared[0], shared[0]) if shared else (outlined[0], referenced[0])


def score_slice_mask(
    predicted: LabelMap | None, reference: LabelMap, sequence: MrSequence
) -> float | None:
    """Return the Dice of a slice of `sequence`, or `None` if its reference is empty."""
    predicted_name, reference_name = select_compartments(predicted, reference, [sequence])
    reference_mask = _get_mask(reference, reference_name)
    if not reference_mask.any():
        return None
    if predicted is None:
        return 0.0
    return compute_dice(_get_mask(predicted, predicted_name), reference_mask)


def score_study_mask(
    predicted: LabelMap | None, reference: LabelMap | None, sequences: Collection[MrSequence]
) -> MaskScore | None:
    """Score the compartments of a study, or return `None` if neither side has any.

    Args:
        predicted: The predicted compartments, which a rejected study lacks.
        reference: The reference on the same grid, if the study has one.
        sequences: The sequences of the study.
    """
    if reference is None:
        if predicted is None:
            return None
        name = select_compartments(predicted, predicted, sequences)[0]
        volumes = _measure_volumes(predicted)
        scores = {each: OutlineScore(volume) for each, volume in volumes.items()}
        lesion_count = len(measure_label_map(predicted, compartment=name).lesions)
        return MaskScore(name, name, scores[name], scores, LesionCounts(lesion_count))
    # Every non-zero label counts, so a label map and its binary copy give the same main score.
    extent = replace(reference, has_core=not reference.has_whole)
    predicted_name, name = select_compartments(predicted, extent, sequences)
    volumes = {} if predicted is None else _measure_volumes(predicted)
    reference_volumes = _measure_volumes(reference)

    def score_outline(predicted_as: CompartmentName, reference_as: CompartmentName) -> OutlineScore:
        reference_mask = _get_mask(reference, reference_as)
        dice = hd95 = None
        if reference_mask.any():
            dice = 0.0
            if predicted is not None:
                predicted_mask = _get_mask(predicted, predicted_as)
                dice = compute_dice(predicted_mask, reference_mask)
                if reference.geometry is not None:
                    hd95 = compute_hd95(predicted_mask, reference_mask, reference.geometry)
        return OutlineScore(volumes.get(predicted_as), reference_volumes[reference_as], dice, hd95)

    scores = {
        each: score_outline(each, each)
        for each in reference_volumes
        if predicted is None or each in volumes
    }
    main = scores[name] if predicted_name == name else score_outline(predicted_name, name)
    lesions = _count_lesions(predicted, predicted_name, reference, name)
    return MaskScore(name, predicted_name, main, scores, lesions)


def _count_lesions(
    predicted: LabelMap | None,
    predicted_name: CompartmentName,
    reference: LabelMap,
    reference_name: CompartmentName,
) -> LesionCounts:
    expected = measure_label_map(reference, compartment=reference_name)
    # Lesion IDs run from the largest to the smallest.
    reference_count = sum(
        index == 0 or lesion.volume_ml is None or lesion.volume_ml >= MIN_REFERENCE_LESION_ML
        for index, lesion in enumerate(expected.lesions)
    )
    if predicted is None:
        return LesionCounts(None, reference_count, 0)
    found = measure_label_map(predicted, compartment=predicted_name)
    detected_ids = find_overlapping_lesions(expected.lesion_ids, found.lesion_ids > 0)
    true_ids = find_overlapping_lesions(found.lesion_ids, reference.values > 0)
    detected_count = int((detected_ids <= reference_count).sum())
    false_count = len(found.lesions) - len(true_ids)
    return LesionCounts(len(found.lesions), reference_count, detected_count, false_count)


def _measure_volumes(label_map: LabelMap) -> dict[CompartmentName, float | None]:
    """Return the milliliters of each outlined compartment."""
    measured = measure_label_map(label_map, min_volume_ml=np.inf)
    volumes = zip(COMPARTMENTS, (measured.core_volume_ml, measured.whole_volume_ml), strict=True)
    return {name: volume for name, volume in volumes if _is_outlined(label_map, name)}


def _is_outlined(label_map: LabelMap, name: CompartmentName) -> bool:
    return label_map.has_core if name == "core" else label_map.has_whole


def _get_mask(label_map: LabelMap, name: CompartmentName) -> np.ndarray:
    mask = label_map.core if name == "core" else label_map.whole
    assert mask is not None
    return mask
