"""One model, from its recipe and training data to its graph."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import nn

from tumorscope.inference.backend import GraphOutputs
from tumorscope.inference.metadata import ModelMetadata
from tumorscope.inference.model_file import CachedOutputs
from tumorscope.metrics.calibration import Calibration, DetectionCalibration
from tumorscope.models.devices import copy_images_to_device
from tumorscope.models.frozen_features import FrozenFeatures
from tumorscope.models.ood_detector import OodDetector, combine_ood_scores, extract_ood_features
from tumorscope.models.registry import Network, build_network
from tumorscope.models.shallow_heads import HOLD_TRAINING_FEATURES, fit_head
from tumorscope.recipes.loading import load_recipe
from tumorscope.recipes.schema import Recipe
from tumorscope.training.accelerator import Accelerator
from tumorscope.training.batch_loader import BatchLoader
from tumorscope.training.checkpoints import History
from tumorscope.training.data import TrainingData
from tumorscope.training.distillation import Distiller
from tumorscope.training.export import ExportWrapper, export_onnx
from tumorscope.training.loop import EpochCallback, fit_network, measure_seconds_per_step
from tumorscope.training.ood import compensate_feature_drift, fit_ood_detector
from tumorscope.training.weights import load_weights, write_weights
from tumorscope.utils.errors import UsageError

TEACHER_NAME = "teacher.weights"
_MAX_INHERITED_DETECTORS = 3
_SCORING_BATCH_SIZE = 64


@dataclass(frozen=True)
class InitialModel:
    """A trained model to fine-tune."""

    weights: Path
    metadata: ModelMetadata


@dataclass(frozen=True)
class ExportedModel:
    """A graph whose `metadata` is not calibrated yet, and its outputs for held-out images."""

    graph: onnx.ModelProto
    metadata: ModelMetadata
    detectors: list[OodDetector]
    cached_outputs: CachedOutputs


class Trainer:
    """Builds, trains and exports the network of `recipe`.

    Args:
        recipe: What to train.
        training_data: One fold's slices.
        accelerator: The device and the processes.
        initial_model: The model to fine-tune, if any.
    """

    def __init__(
        self,
        recipe: Recipe,
        training_data: TrainingData,
        accelerator: Accelerator,
        initial_model: InitialModel | None = None,
    ) -> None:
        self.recipe = recipe
        self.training_data = training_data
        self.accelerator = accelerator
        self.initial_model = initial_model
        inherited = initial_model.metadata.compartments if initial_model else []
        self.compartments = sorted({*training_data.compartments, *inherited})
        self.network, self._inherited_detectors = self._build_network()
        body = self.network.body
        self._trained_module: nn.Module = self.network
        features = None
        if isinstance(body, FrozenFeatures):
            features = body.load_features(training_data.dataset, accelerator.device)
            self._trained_module = body.head
        self.loader = BatchLoader(
            training_data,
            recipe,
            compartment_count=len(self.compartments),
            features=features,
            resizes=body.accepts_any_size and not recipe.distillation.teacher,
        )

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.network.parameters())

    def check_export(self) -> None:
        """Raise `UsageError` now, rather than after training, if the network cannot be exported."""
        settings = self.recipe.network
        is_trusted = not settings.traits.has_encoder or settings.encoder == Recipe().network.encoder
        if not is_trusted and not settings.traits.has_frozen_features:
            export_onnx(self.network, [], self.recipe)

    def measure_seconds_per_step(self) -> float:
        """Return the mean time of a step, from a few on a copy of the network."""
        if self.recipe.distillation.teacher:
            raise UsageError("--time-limit cannot plan for distillation.teacher; set the steps.")
        distiller = self._create_distiller(None)
        return measure_seconds_per_step(
            self._trained_module, self.loader, self.accelerator, distiller
        )

    def train(
        self,
        checkpoint_path: Path | None = None,
        on_epoch: EpochCallback = lambda history: None,
        title: str = "Training",
    ) -> History:
        """Train the network, and return a row per epoch.

        Args:
            checkpoint_path: Where the state is saved and restored. A teacher is kept beside it.
            on_epoch: Called with the history after every epoch.
            title: The label of the progress bar.
        """
        if self.loader.features is not None and self.recipe.network.head != "dense":
            return self._fit_shallow_head(self.loader.features)
        return fit_network(
            self._trained_module,
            self.loader,
            self.accelerator,
            checkpoint_path=checkpoint_path,
            create_distiller=partial(self._create_distiller, checkpoint_path),
            on_epoch=on_epoch,
            title=title,
        )

    def export(self) -> ExportedModel:
        """Fit the out-of-distribution detector, and export the trained network with it."""
        device = self.accelerator.device
        settings = self.recipe.network
        data = self.training_data
        network = self.network.to(device).eval()
        detector, warning_threshold = fit_ood_detector(network, self.loader, device)
        inherited = self._inherited_detectors[:_MAX_INHERITED_DETECTORS]
        if inherited and not settings.traits.has_frozen_features:
            start = self._build_network()[0].to(device).eval()
            compensate_feature_drift(inherited, (start, network), self.loader, device)
        detectors = [detector, *inherited]
        sequences = {data.dataset.slices[index].file_metadata["sequence"] for index in data.train}
        map_type = network.body.map_type
        initial = self.initial_model.metadata if self.initial_model else None
        metadata = ModelMetadata(
            classes=data.dataset.classes,
            negative_class_index=data.negative_class_index,
            preprocessing=self.recipe.preprocess.settings(),
            map="heat" if map_type == "lesion" and not self.compartments else map_type,
            ood_warning_threshold=warning_threshold,
            ood_rejection_threshold=float(detector.threshold),
            calibration=Calibration(
                two_level=settings.traits.outlines_lesions,
                volumes=initial.calibration.volumes if initial else DetectionCalibration(),
            ),
            compartments=self.compartments,
            sequences=sorted(sequences.union(initial.sequences if initial else ())),
            trained_on_planes=bool(data.dataset.axes[data.train].any())
            or bool(initial and initial.trained_on_planes),
            holds_training_features=self.loader.features is not None
            and settings.head in HOLD_TRAINING_FEATURES,
            **({"training_hashes": initial.training_hashes} if initial else {}),
        )
        cached_outputs = self._compute_held_out_outputs(detectors)
        graph = export_onnx(network, detectors, self.recipe)
        return ExportedModel(graph, metadata, detectors, cached_outputs)

    def _build_network(self) -> tuple[Network, list[OodDetector]]:
        data = self.training_data
        classes = data.dataset.classes
        initial = self.initial_model
        network = build_network(
            self.recipe,
            len(classes),
            data.negative_class_index,
            compartment_count=max(1, len(self.compartments)),
            weights_follow=initial is not None,
        )
        if initial is None:
            return network, []
        same_classes = initial.metadata.classes == classes
        same_classes &= initial.metadata.negative_class_index == data.negative_class_index
        return network, load_weights(network, initial.weights, same_classes=same_classes)

    def _create_distiller(self, checkpoint_path: Path | None) -> Distiller | None:
        settings = self.recipe.distillation
        if settings.teacher:
            teacher = self._train_teacher(settings.teacher, checkpoint_path)
            torch.manual_seed(self.recipe.training.seed)
            return Distiller(teacher, self.network, settings.weight)
        initial = self.initial_model
        if initial and initial.metadata.map == "lesion" and settings.weight:
            anchor, _ = self._build_network()
            keeps_types = initial.metadata.classes == self.training_data.dataset.classes
            return Distiller(
                anchor, self.network, settings.weight, is_anchor=True, matches_types=keeps_types
            )
        return None

    def _train_teacher(self, recipe_name: str, checkpoint_path: Path | None) -> Network:
        """Train the teacher on this fold's training side, unless an earlier attempt finished it."""
        own = self.recipe
        shared_keys = {"seed", "device", "mixed_precision", "cuda_graph"}
        shared = own.model_dump(include={"data", "split", "preprocess"})
        shared["training"] = own.training.model_dump(include=shared_keys)
        recipe = load_recipe(recipe_name, shared)
        if not recipe.network.traits.outlines_lesions or recipe.distillation.teacher:
            raise UsageError(
                f"distillation.teacher: '{recipe_name}' must be a plain lesion recipe."
            )
        if checkpoint_path is None:
            trainer = Trainer(recipe, self.training_data, self.accelerator)
            trainer.train(title="Teacher")
            return trainer.network
        weights_path = checkpoint_path.with_name(TEACHER_NAME)
        if not weights_path.exists():
            teacher_checkpoint_path = checkpoint_path.with_name("teacher.pt")
            trainer = Trainer(recipe, self.training_data, self.accelerator)
            trainer.train(teacher_checkpoint_path, title="Teacher")
            if self.accelerator.is_main_process:
                write_weights(trainer.network, weights_path)
                teacher_checkpoint_path.unlink()
            self.accelerator.wait_for_processes()
        teacher = build_network(
            recipe,
            len(self.training_data.dataset.classes),
            self.training_data.negative_class_index,
            compartment_count=max(1, len(self.compartments)),
            weights_follow=True,
        )
        load_weights(teacher, weights_path, same_classes=True)
        return teacher

    def _fit_shallow_head(self, features: np.ndarray) -> History:
        started = time.monotonic()
        labels = self.training_data.dataset.labels
        train, validation = (
            indices[labels[indices] >= 0]
            for indices in (self.loader.sampler.leaders, self.training_data.validation_samples)
        )
        estimator, self._trained_module.kind = fit_head(
            self.recipe.network.head, features[train], labels[train], self.recipe.training.seed
        )
        accuracy = estimator.score(features[validation], labels[validation])
        seconds = time.monotonic() - started
        return [{"epoch": 1, "validation_accuracy": accuracy, "seconds": seconds}]

    @torch.no_grad()
    def _compute_held_out_outputs(self, detectors: list[OodDetector]) -> CachedOutputs:
        """Return the graph's outputs for held-out slices, where these cost far less than the file.

        That is so for cached features, and for a large plain classifier on a GPU.
        """
        device = self.accelerator.device
        settings = self.recipe.network
        uses_features = self.loader.features is not None and not settings.mirror_pass
        if not uses_features and (device.type == "cpu" or settings.traits.outlines_lesions):
            return {}
        dataset = self.training_data.dataset
        is_held_out = dataset.axes == 0
        is_held_out[self.training_data.train] = False
        held_out = np.flatnonzero(is_held_out)
        wrapper = ExportWrapper(self.network, detectors, mirror=settings.mirror_pass).to(device)
        outputs: dict[bytes, GraphOutputs] = {}
        for start in range(0, len(held_out), _SCORING_BATCH_SIZE):
            indices = held_out[start : start + _SCORING_BATCH_SIZE]
            images = dataset.load_images(indices)
            inputs = copy_images_to_device(images, device)
            if uses_features:
                output = self._trained_module(self.loader.load_unaugmented(indices, device).inputs)
                features = extract_ood_features(inputs, output.features)
                batch = (
                    output.log_probabilities,
                    output.map,
                    combine_ood_scores(detectors, features),
                )
            else:
                batch = wrapper(inputs)
            scores, maps, ood_scores = (part.cpu().numpy() for part in batch)
            rows = map(GraphOutputs, scores, maps, ood_scores.tolist())
            outputs |= zip((image.tobytes() for image in images), rows, strict=True)
        return outputs
