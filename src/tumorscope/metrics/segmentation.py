"""Agreement between a predicted mask and a reference mask on the same grid."""

from dataclasses import dataclass

import numpy as np

from tumorscope.core.geometry import Geometry
from tumorscope.measurement.components import find_bounding_box

MIN_REFERENCE_LESION_ML = 0.05
"""Smaller reference components, other than the largest, are not counted as lesions."""


@dataclass(frozen=True)
class VolumeAgreement:
    """Predicted against reference volumes. Differences are predicted minus reference.

    Attributes:
        studies: The number of pairs.
        bias_ml: The mean difference.
        limits_ml: Bland-Altman 95% limits of agreement, from three pairs on.
        mean_absolute_error_ml: The mean absolute difference.
        median_relative_error: The median absolute difference, as a fraction of the reference.
        concordance: Lin's concordance correlation coefficient, from three pairs on.
    """

    studies: int
    bias_ml: float
    limits_ml: list[float] | None
    mean_absolute_error_ml: float
    median_relative_error: float
    concordance: float | None


def compute_dice(predicted: np.ndarray, reference: np.ndarray) -> float:
    """Return the Dice coefficient of two boolean masks, which is 0 if both are empty."""
    total = int(np.count_nonzero(predicted) + np.count_nonzero(reference))
    return float(2 * np.count_nonzero(predicted & reference) / max(total, 1))


def compute_hd95(predicted: np.ndarray, reference: np.ndarray, geometry: Geometry) -> float | None:
    """Return the 95th-percentile Hausdorff distance in millimeters, or `None` for an empty mask.

    It is the larger of the two directed 95th percentiles of distances between surface voxels.

    Args:
        predicted: A boolean mask in the viewing order of `geometry`.
        reference: Another such mask.
        geometry: Where the voxels lie.
    """
    from scipy.spatial import KDTree

    if not predicted.any() or not reference.any():
        return None
    first = geometry.to_world(_find_surface_voxels(predicted))
    second = geometry.to_world(_find_surface_voxels(reference))
    directed = KDTree(second).query(first)[0], KDTree(first).query(second)[0]
    return float(max(np.percentile(distances, 95) for distances in directed))


def find_overlapping_lesions(lesion_ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the positive values of `lesion_ids` that share a voxel with the boolean `mask`."""
    return np.flatnonzero(np.bincount(lesion_ids[mask], minlength=1)[1:]) + 1


def compute_volume_agreement(predicted: np.ndarray, reference: np.ndarray) -> VolumeAgreement:
    """Compare `predicted` with positive `reference` volumes, both in milliliters."""
    differences = predicted - reference
    bias = float(differences.mean())
    limits = concordance = None
    if len(differences) >= 3:
        margin = 1.96 * float(differences.std(ddof=1))
        limits = [bias - margin, bias + margin]
        if (spread := predicted.var() + reference.var() + bias**2) > 0:
            concordance = float(1 - (differences**2).mean() / spread)
    return VolumeAgreement(
        studies=len(differences),
        bias_ml=bias,
        limits_ml=limits,
        mean_absolute_error_ml=float(np.abs(differences).mean()),
        median_relative_error=float(np.median(np.abs(differences) / reference)),
        concordance=concordance,
    )


def _find_surface_voxels(mask: np.ndarray) -> np.ndarray:
    from scipy.ndimage import binary_erosion

    box = find_bounding_box(mask)
    assert box is not None
    cropped = mask[box]
    return np.argwhere(cropped & ~binary_erosion(cropped)) + [axis.start for axis in box]
