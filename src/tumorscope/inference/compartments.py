"""From the lesion probabilities of a study's series to one label map."""

from collections.abc import Collection, Mapping
from itertools import product

import numpy as np
from scipy import ndimage

from tumorscope.core.geometry import Geometry
from tumorscope.core.label_map import LabelMap
from tumorscope.core.resampling import resample_volume
from tumorscope.core.sequences import MrSequence
from tumorscope.inference.volume_predictor import VolumeEvidence
from tumorscope.measurement.components import Box, find_bounding_box, label_components

# The sequences that show each compartment, best first. In a plain mean, the others would erode it.
_PREFERRED_SEQUENCES = {
    "core": (MrSequence.T1C,),
    "whole": (MrSequence.FLAIR, MrSequence.T2),
}
_NOT_COVERED = -1.0
# Chosen on validation volumes. Averaging the planes lowers the probability at a lesion's edge.
_THRESHOLD = 0.4
# A lesion with this peak probability is clear.
_CLEAR_PEAK = 0.8
# A lesion besides the strongest must be clear, and have this volume.
_SECONDARY_VOLUME_ML = 0.2
# A smaller core, as a fraction of the whole tumor, means that the tumor does not enhance.
_MIN_CORE_FRACTION = 0.02


def build_label_map(
    compartments: list[str],
    evidence: Mapping[MrSequence, VolumeEvidence],
    geometry: Geometry,
    *,
    is_tumor: bool,
) -> LabelMap:
    """Return the compartments that the sequences of `evidence` can show.

    Args:
        compartments: What the channels of the model's map outline.
        evidence: The result for each series, in one frame of reference.
        geometry: The grid of the label map.
        is_tumor: Whether the study is called a tumor. If not, the label map is empty.
    """
    has_core = "core" in compartments
    has_whole = "whole" in compartments
    if has_core and has_whole:
        has_core = any(sequence.shows_core for sequence in evidence)
        has_whole = not all(sequence.shows_core for sequence in evidence)
    values = np.zeros(geometry.view_shape, np.uint8)
    if is_tumor:
        # On a fine grid, probabilities for the whole head would take several times its memory.
        box = _find_lesion_region(evidence.values(), geometry)
        masks = _outline_compartments(compartments, evidence, geometry.crop(box))
        values[box] = LabelMap.from_masks(
            masks["core"] if has_core else None, masks["whole"] if has_whole else None
        ).values
    return LabelMap(values, geometry, has_core, has_whole)


def _find_lesion_region(evidence: Collection[VolumeEvidence], geometry: Geometry) -> Box:
    """Return a box of `geometry` outside which no series can reach the threshold of a lesion."""
    peaks = [(item.maps.max(0), item.geometry) for item in evidence if item.maps is not None]
    threshold = min(_THRESHOLD, 0.5 * max(float(peak.max()) for peak, _ in peaks) / len(peaks))
    corners = []
    for peak, source in peaks:
        if box := find_bounding_box((peak > threshold).view(np.uint8)):
            indices = product(*((span.start - 1, span.stop) for span in box))
            corners.append(source.to_world(np.array(list(indices))))
    shape = np.array(geometry.view_shape)
    starts, stops = np.zeros(3, int), shape
    if corners and geometry.origins is None:
        to_view = np.linalg.inv(geometry.view_affine)
        points = np.concatenate(corners) @ to_view[:3, :3].T + to_view[:3, 3]
        starts = np.floor(points.min(0)).astype(int).clip(0, shape - 1)
        stops = (np.ceil(points.max(0)).astype(int) + 1).clip(starts + 1, shape)
    slices, rows, columns = map(slice, starts.tolist(), stops.tolist())
    return slices, rows, columns


def _outline_compartments(
    compartments: list[str], evidence: Mapping[MrSequence, VolumeEvidence], geometry: Geometry
) -> dict[str, np.ndarray]:
    fused = [_fuse_series(evidence, i, name, geometry) for i, name in enumerate(compartments)]
    extent = _select_lesions(np.maximum(fused[0], fused[-1]), geometry)
    masks = dict.fromkeys(compartments, extent)
    if len(compartments) == 2:
        core = _select_lesions(fused[0] * extent, geometry)
        is_enhancing = fused[0][core].sum() > _MIN_CORE_FRACTION * np.count_nonzero(extent)
        masks["core"] = core if is_enhancing else extent
    return masks


def _fuse_series(
    evidence: Mapping[MrSequence, VolumeEvidence], channel: int, name: str, geometry: Geometry
) -> np.ndarray:
    """Return one channel from the best series that shows a clear lesion in it.

    Where there is none, or it does not reach, this is the mean over the series that cover a voxel.
    """
    maps = {key: item.maps[channel] for key, item in evidence.items() if item.maps is not None}

    def resample_map(sequence: MrSequence, fill: float) -> np.ndarray:
        return resample_volume(maps[sequence], evidence[sequence].geometry, geometry, fill=fill)

    if len(maps) == 1:
        return resample_map(next(iter(maps)), 0)
    clear = [s for s in _PREFERRED_SEQUENCES[name] if s in maps and maps[s].max() >= _CLEAR_PEAK]
    preferred = resample_map(clear[0], _NOT_COVERED) if clear else None
    if preferred is not None and preferred.min() > _NOT_COVERED:
        return preferred
    total = np.zeros(geometry.view_shape, np.float32)
    series_counts = np.zeros(geometry.view_shape, np.uint8)
    for sequence in maps:
        values = resample_map(sequence, _NOT_COVERED)
        total += values.clip(min=0)
        series_counts += values > _NOT_COVERED
    total /= series_counts.clip(min=1)
    return total if preferred is None else np.where(preferred > _NOT_COVERED, preferred, total)


def _select_lesions(probabilities: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Return the strongest lesion, since it is the reason for the call, and other clear ones."""
    mask = probabilities > min(_THRESHOLD, 0.6 * float(probabilities.max()))
    box = find_bounding_box(mask.view(np.uint8))
    if box is None:
        return mask
    components = label_components(mask[box])
    component_ids = components[mask[box]]
    values = probabilities[box][mask[box]]
    masses = np.bincount(component_ids, values**4)  # Certainty counts for more than size.
    peaks = ndimage.maximum(values, component_ids, np.arange(len(masses)))
    volumes_ml = np.bincount(component_ids) * geometry.spacing.prod() / 1000
    is_kept = (peaks >= _CLEAR_PEAK) & (volumes_ml >= _SECONDARY_VOLUME_ML)
    is_kept[masses.argmax()] = True
    mask[box] = is_kept[components]
    return mask
