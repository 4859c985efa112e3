"""Training, exporting, calibrating and scoring the model of one fold."""

import time
from dataclasses import asdict, replace
from itertools import islice
from typing import Any

import numpy as np
import onnx

from tumorscope.datasets.grouping import hash_slices
from tumorscope.evaluation.slices import score_slices
from tumorscope.evaluation.studies import score_studies
from tumorscope.inference.metadata import ModelMetadata
from tumorscope.inference.migrations import migrate_validation_scores
from tumorscope.inference.model_file import CachedOutputs, ModelFile
from tumorscope.recipes.schema import Recipe
from tumorscope.runs.directory import FOLD_RESULT_NAME, WEIGHTS_NAME, Run
from tumorscope.runs.planning import Plan
from tumorscope.training.calibrating import (
    ValidationScores,
    calibrate_slices,
    calibrate_volumes,
    list_volumes,
    score_validation_slices,
    score_validation_volumes,
)
from tumorscope.training.data import TrainingData
from tumorscope.training.export import write_model
from tumorscope.training.loop import EpochCallback
from tumorscope.training.pseudo_labels import draw_outlines
from tumorscope.training.trainer import TEACHER_NAME, Trainer
from tumorscope.training.weights import write_weights
from tumorscope.utils.files import read_json, write_json

_VERIFIED_OUTPUT_COUNT = 8
_MAX_PROBABILITY_DIFFERENCE = 0.03


def build_training_data(plan: Plan, fold: int | None, recipe: Recipe) -> TrainingData:
    """Return the training and validation sides of `fold` in `plan`, as `recipe` uses them."""
    split = plan.splits[fold]
    training_data = TrainingData(
        plan.dataset,
        plan.grouping.duplicate_ids,
        plan.grouping.groups,
        split.train,
        split.validation,
        plan.negative_class_index,
        uses_masks=recipe.network.traits.outlines_lesions,
    )
    if training_data.uses_masks and recipe.data.outline_unmasked:
        return replace(training_data, outlines=draw_outlines(training_data))
    return training_data


def train_fold(
    run: Run, plan: Plan, fold: int | None, trainer: Trainer, on_epoch: EpochCallback
) -> None:
    """Train `trainer`, and leave the model, weights and result in the directory of `fold`."""
    directory = run.get_fold_directory(fold)
    checkpoint_path = directory / "checkpoint.pt"
    cpu_seconds_before = time.process_time()
    title = "Final model" if fold is None else f"Fold {fold}"
    history = trainer.train(checkpoint_path, on_epoch, title)
    if not trainer.accelerator.is_main_process:
        return
    exported = trainer.export()
    write_weights(trainer.network, directory / WEIGHTS_NAME, exported.detectors)
    result = finish_model(
        exported.graph, exported.metadata, run, plan, fold, trainer.recipe, exported.cached_outputs
    )
    result |= {
        "history": [{"fold": "all" if fold is None else fold, **row} for row in history],
        "parameters": trainer.parameter_count,
        "steps": trainer.loader.steps,
        "seconds": history[-1]["seconds"],
        "outlined": len(trainer.training_data.outlines),
        "cpu_seconds": time.process_time() - cpu_seconds_before,
    }
    write_json(directory / FOLD_RESULT_NAME, result)
    checkpoint_path.unlink(missing_ok=True)
    (directory / TEACHER_NAME).unlink(missing_ok=True)


def finish_model(
    graph: onnx.ModelProto,
    metadata: ModelMetadata,
    run: Run,
    plan: Plan,
    fold: int | None,
    recipe: Recipe,
    cached_outputs: CachedOutputs | None = None,
) -> dict[str, Any]:
    """Write the model of `fold`, calibrate it on validation data, and score it on the test fold.

    Args:
        graph: The exported network.
        metadata: Its metadata, without calibration and without this fold's hashes.
        run: Holds the fold's directory.
        plan: The data and its splits.
        fold: The test fold, or `None` for the model that trained on every fold.
        recipe: Gives the mask labels and the targets of the thresholds.
        cached_outputs: Used in place of the file, if a sample of them agrees with it.

    Returns:
        The part of the fold's stored result that holds scores.
    """
    dataset = plan.dataset
    split = plan.splits[fold]
    path = run.get_fold_directory(fold) / "model.onnx"
    write_model(graph, metadata, path)
    model = ModelFile(path, cached_outputs)
    if cached_outputs and not _matches_file(model, cached_outputs):
        model = ModelFile(path)
    # The last model calibrates on the other folds' validation scores too, as its own are few.
    results = [
        read_json(run.get_fold_directory(other) / FOLD_RESULT_NAME)
        for other in (plan.test_splits if fold is None else ())
    ]
    pooled = [ValidationScores(**migrate_validation_scores(r["validation"])) for r in results]
    viewed = split.validation[dataset.axes[split.validation] == 0]
    distinct = viewed[np.unique(plan.grouping.duplicate_ids[viewed], return_index=True)[1]]
    validation = score_validation_slices(model, dataset, distinct, recipe)
    calibration = calibrate_slices(metadata, [validation, *pooled], recipe)
    model.metadata = replace(metadata, calibration=calibration)
    validation = score_validation_volumes(model, dataset, viewed, validation)
    calibration = calibrate_volumes(calibration, [validation, *pooled], recipe)
    hashes = [hash_slices(dataset, plan.grouping, split.learned), metadata.training_hashes]
    training_hashes = np.unique(np.concatenate(hashes), axis=0)
    model.metadata = replace(metadata, calibration=calibration, training_hashes=training_hashes)
    write_model(graph, model.metadata, path)
    mask_labels = recipe.data.mask_labels
    predictions = score_slices(
        model, dataset, plan.grouping, split.test, fold=fold, mask_labels=mask_labels
    )
    studies = score_studies(
        model, [item.row for item in list_volumes(dataset, split.test)], mask_labels
    )
    return {
        "validation": asdict(validation),
        "predictions": [asdict(row) for row in predictions],
        "studies": [score.to_dict() for score in studies],
    }


def _matches_file(model: ModelFile, cached_outputs: CachedOutputs) -> bool:
    size = model.metadata.preprocessing.size
    for content, cached in islice(cached_outputs.items(), _VERIFIED_OUTPUT_COUNT):
        (actual,) = model.backend.run(np.frombuffer(content, np.uint8).reshape(1, size, size))
        if (
            np.abs(np.exp(actual.scores) - np.exp(cached.scores)).max()
            > _MAX_PROBABILITY_DIFFERENCE
        ):
            return False
    return True
