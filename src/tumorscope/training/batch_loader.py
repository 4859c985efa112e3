"""Batches as a pure function of the step number, which is what makes a resumed run exact."""

import math
import sys
from collections.abc import Generator, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from tumorscope.core.class_labels import ANY_TUMOR
from tumorscope.models.base import Batch, LesionTargets
from tumorscope.models.devices import copy_images_to_device, copy_to_device
from tumorscope.recipes.schema import Augment, Recipe
from tumorscope.training.accelerator import Accelerator
from tumorscope.training.augmentation import augment_batch
from tumorscope.training.data import TrainingData
from tumorscope.training.editor import SampleEditor
from tumorscope.training.edits.pipeline import is_noncontrast
from tumorscope.training.edits.tissue import Sample
from tumorscope.training.sampler import WeightedSampler
from tumorscope.utils.concurrency import count_usable_cores, map_items_threaded

_FULL_SIZE_FROM = 0.8
_TYPE_SMOOTHING = 0.05


class HostBatch(NamedTuple):
    """Edited samples before their transfer to the device."""

    layers: Tensor
    """uint8 of shape (batch, 1 + compartments, size, size): the image, then its masks."""
    labels: Tensor
    is_outlined: Tensor
    weights: Tensor
    """Per sample: the detection weight, the type weight and the type smoothing."""


class BatchLoader:
    """The training and validation batches of one model.

    Args:
        training_data: The slices.
        recipe: The sampling, the augmentation and the length of training.
        compartment_count: The mask channels of a batch.
        features: Cached features per slice, to use in place of images.
        resizes: Whether early steps use smaller images.
    """

    def __init__(
        self,
        training_data: TrainingData,
        recipe: Recipe,
        *,
        compartment_count: int = 1,
        features: np.ndarray | None = None,
        resizes: bool = False,
    ) -> None:
        self.training_data = training_data
        self.recipe = recipe
        self.features = features
        self.sampler = WeightedSampler(training_data, recipe)
        self.editor = SampleEditor(training_data, self.sampler, recipe)
        settings = recipe.training
        self.epoch_steps = max(
            settings.min_epoch_steps, math.ceil(len(self.sampler.units) / settings.batch_size)
        )
        self.steps = settings.steps or settings.epochs * self.epoch_steps
        self._compartment_count = compartment_count if training_data.compartments else 0
        self._first_scale = settings.first_scale if resizes else 1
        self._has_edits = features is None and bool(recipe.augment.text or self._compartment_count)
        epoch_length = self.epoch_steps * settings.batch_size
        self._draw_epoch = lru_cache(2)(partial(self.sampler.draw_epoch, sample_count=epoch_length))
        self._get_resident_images = lru_cache(1)(self._upload_images)

    def compute_image_size(self, step: int) -> int:
        """Return the image size at `step`. Early steps see smaller images, which are cheaper."""
        size = self.recipe.preprocess.size
        if self._first_scale == 1:
            return size
        progress = step / self.steps / _FULL_SIZE_FROM
        scale = min(1.0, self._first_scale + (1 - self._first_scale) * progress)
        return max(64, 32 * round(size * scale / 32))

    def compute_relative_cost(self, step: int) -> float:
        """Return the time of `step` against one at full size. A fifth of it does not shrink."""
        return 0.2 + 0.8 * (self.compute_image_size(step) / self.recipe.preprocess.size) ** 2

    def iterate_batches(
        self, steps: Sequence[int], accelerator: Accelerator
    ) -> Generator[Batch, None, None]:
        """Yield this process's share of the augmented batch for each of `steps`."""
        device = accelerator.device
        seed = self.recipe.training.seed
        host_batches: Iterable[HostBatch | None] = [None] * len(steps)
        if self._has_edits:
            host_batches = self._prefetch(steps, accelerator)
        for step, host_batch in zip(steps, host_batches, strict=True):
            rng = np.random.default_rng([seed, 2, step, accelerator.rank])
            size = self.compute_image_size(step)
            if host_batch is not None:
                yield self.augment(host_batch, self.recipe.augment, size, rng, device)
                continue
            batch = self.load_unaugmented(self._draw_indices(step, accelerator), device)
            if self.features is None:
                images, _ = augment_batch(batch.inputs, self.recipe.augment, size, rng)
                batch = Batch(images, batch.labels)
            yield batch

    def load_unaugmented(self, indices: np.ndarray, device: torch.device) -> Batch:
        """Return the images or features at `indices` with their labels, on `device`."""
        dataset = self.training_data.dataset
        if self.features is not None:
            inputs = copy_to_device(self.features[indices], device)
        elif (resident := self._get_resident_images(device)) is not None:
            inputs = resident[copy_to_device(indices, device), None] / 255
        else:
            inputs = copy_images_to_device(dataset.load_images(indices), device)
        return Batch(inputs, copy_to_device(dataset.labels[indices], device))

    def collate_samples(self, samples: Sequence[Sample]) -> HostBatch:
        """Return `samples` as one batch of tensors."""
        count = self._compartment_count
        layers = np.zeros((len(samples), 1 + count, *samples[0].image.shape), np.uint8)
        is_outlined = np.zeros((len(samples), count), bool)
        for row, sample in enumerate(samples):
            channels = {0: sample.image}
            if sample.mask is not None and count:
                channels[count] = sample.mask
                is_outlined[row] = True
                if count == 2 and sample.label != self.training_data.negative_class_index:
                    core = sample.core if sample.is_whole else sample.mask
                    is_outlined[row] = core is not None, sample.is_whole
                    channels |= {} if core is None else {1: core}
            for channel, values in channels.items():
                layers[row, channel] = cv2.convertScaleAbs(values, alpha=255)
        labels = np.array([sample.label for sample in samples])
        weights = np.array([self._weigh_targets(sample) for sample in samples], np.float32)
        return HostBatch(*map(torch.from_numpy, (layers, labels, is_outlined, weights)))

    def augment(
        self,
        host_batch: HostBatch,
        settings: Augment,
        size: int,
        rng: np.random.Generator,
        device: torch.device,
    ) -> Batch:
        """Copy `host_batch` to `device`, and augment it there to `size` pixels."""
        layers, labels, is_outlined, weights = (copy_to_device(part, device) for part in host_batch)
        images, masks = augment_batch(layers / 255, settings, size, rng)
        if not self._compartment_count:
            return Batch(images, labels)
        return Batch(images, labels, LesionTargets(masks, is_outlined, *weights.unbind(1)))

    def _weigh_targets(self, sample: Sample) -> tuple[float, float, float]:
        """Return the detection weight, the type weight and the type smoothing of `sample`."""
        doubt = self.recipe.training.type_doubt
        if sample.is_marginal or sample.label == self.training_data.negative_class_index:
            return float(not sample.is_marginal), 0, 0
        if sample.label == ANY_TUMOR:
            return 1, doubt / 2 if sample.is_synthetic else 0, 1
        return 1, 1, max(_TYPE_SMOOTHING, doubt if is_noncontrast(sample) else 0)

    def _draw_indices(self, step: int, accelerator: Accelerator) -> np.ndarray:
        batch_size = self.recipe.training.batch_size
        epoch, offset = divmod(step, self.epoch_steps)
        indices = self._draw_epoch(epoch)[offset * batch_size : (offset + 1) * batch_size]
        return indices[accelerator.rank :: accelerator.process_count]

    def _load_host_batch(self, step: int, accelerator: Accelerator) -> HostBatch:
        rng = np.random.default_rng([self.recipe.training.seed, 1, step, accelerator.rank])
        indices = self._draw_indices(step, accelerator)
        return self.collate_samples([self.editor.load_edited(index, rng) for index in indices])

    def _prefetch(self, steps: Sequence[int], accelerator: Accelerator) -> Iterable[HostBatch]:
        load = partial(self._load_host_batch, accelerator=accelerator)
        if accelerator.device.type == "cpu":  # The network already uses every core.
            return map(load, steps)
        if sys.platform != "linux":  # Without fork, each worker would need a copy of the cache.
            return map_items_threaded(load, steps)
        step_dataset: Any = steps
        return DataLoader(
            step_dataset,
            batch_size=None,
            collate_fn=load,
            num_workers=max(1, count_usable_cores() // accelerator.process_count - 1),
            multiprocessing_context="fork",
            worker_init_fn=lambda _: cv2.setNumThreads(0),
            pin_memory=True,
        )

    def _upload_images(self, device: torch.device) -> Tensor | None:
        """Return every image on `device`, if that is a GPU with room and no edits are needed."""
        dataset = self.training_data.dataset
        byte_count = len(dataset.slices) * self.recipe.preprocess.size**2
        if device.type != "cuda" or self._has_edits:
            return None
        if byte_count > torch.cuda.mem_get_info(device)[0] / 4:
            return None
        return torch.from_numpy(dataset.records.read_column("image")).to(device)
