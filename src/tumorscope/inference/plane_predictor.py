"""Running a model over the slices of one plane of a volume."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, product

import numpy as np
from scipy.special import expit, logit

from tumorscope.inference.metadata import ModelMetadata
from tumorscope.inference.model_file import ModelFile, SliceOutput
from tumorscope.inference.slice_predictor import compute_heat_map
from tumorscope.transforms.planes import Plane
from tumorscope.utils.concurrency import map_items_threaded

_MAX_LOGIT = 7.0
_VIEWED_STEP_MM = 2.0
_CROSSWISE_STEP_MM = 3.0
_WINDOW_MM = 10.0
# A map whose peak is lower adds nothing to the fused probabilities.
_MIN_MAP_LOGIT = -4.0


@dataclass(frozen=True)
class PlaneOutput:
    """A model's outputs for every `stride`th slice of `plane` that shows the head, by index."""

    metadata: ModelMetadata
    plane: Plane
    stride: int
    slices: dict[int, SliceOutput]

    @property
    def step_mm(self) -> float:
        return self.plane.spacing[0] * self.stride

    @property
    def ood_scores(self) -> np.ndarray:
        return np.array([output.ood_score for output in self.slices.values()])

    @property
    def accepted_count(self) -> int:
        return int(np.count_nonzero(self.ood_scores <= self.metadata.ood_rejection_threshold))

    @cached_property
    def tumor_logits(self) -> dict[int, float]:
        """Each slice's calibrated tumor logit. A rejected slice shows no tumor."""
        negative_index = self.metadata.negative_class_index
        logits = dict.fromkeys(self.slices, -_MAX_LOGIT)
        for index, output in self.slices.items():
            if output.ood_score <= self.metadata.ood_rejection_threshold:
                absent = 0 if negative_index is None else output.probabilities[negative_index]
                logits[index] = float(np.clip(-logit(absent), -_MAX_LOGIT, _MAX_LOGIT))
        return logits

    @cached_property
    def window_logit(self) -> float:
        """The best mean of `tumor_logits` over at least two neighboring slices."""
        length = max(2, round(_WINDOW_MM / self.step_mm))
        padded = np.pad(list(self.tumor_logits.values()), length, constant_values=-_MAX_LOGIT)
        return float(np.convolve(padded, np.ones(length) / length, "valid").max())


def predict_plane(model: ModelFile, voxels: np.ndarray, plane: Plane) -> PlaneOutput:
    """Run `model` on slices of `voxels` in `plane`, a few millimeters apart."""
    step_mm = _CROSSWISE_STEP_MM if plane.axis else _VIEWED_STEP_MM
    slices = plane.view(voxels)
    indices = plane.select_slices(voxels, step_mm).tolist()

    def run_batch(batch: tuple[int, ...]) -> list[SliceOutput]:
        return model.run_slices([np.ascontiguousarray(slices[i]) for i in batch], plane.aspect)

    batches = batched(indices, max(4, model.backend.batch_size))
    outputs = [output for batch in map_items_threaded(run_batch, batches) for output in batch]
    by_index = dict(zip(indices, outputs, strict=True))
    return PlaneOutput(model.metadata, plane, plane.compute_stride(step_mm), by_index)


def average_class_probabilities(planes: Sequence[PlaneOutput]) -> np.ndarray:
    """Return the mean over the slices of `planes`, weighted by the lesion that each shows."""
    probabilities = []
    weights = []
    for item in planes:
        for index, output in item.slices.items():
            if np.isfinite(output.probabilities).all():
                area = expit(output.map[0]).sum() if item.metadata.map == "lesion" else 1
                probabilities.append(output.probabilities)
                weights.append(expit(item.tumor_logits[index]) * (area + 1e-3))
    return np.average(probabilities, 0, weights)


def average_maps(planes: Sequence[PlaneOutput], shape: tuple[int, ...]) -> np.ndarray:
    """Return the mean map of `planes` as (channels, *shape), interpolated between their slices."""
    metadata = planes[0].metadata
    maps = np.zeros((max(1, len(metadata.compartments)), *shape), np.float32)
    for item in planes:
        stride = item.stride
        for (index, output), channel in product(item.slices.items(), range(len(maps))):
            slices = item.plane.view(maps[channel])
            if metadata.map == "heat":
                values = compute_heat_map(output, slices.shape[1:]) / np.float32(255)
            elif output.map[channel].max() > _MIN_MAP_LOGIT:
                values = expit(output.resample_logits(channel, slices.shape[1:]))
            else:
                continue
            for target in range(max(0, index - stride + 1), min(len(slices), index + stride)):
                slices[target] += values * ((1 - abs(target - index) / stride) / len(planes))
    return maps
