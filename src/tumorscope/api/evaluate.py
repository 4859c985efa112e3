"""`tumorscope evaluate`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tumorscope.datasets.manifest import read_manifest
from tumorscope.evaluation.results import summarize_evaluation
from tumorscope.evaluation.unseen import evaluate_manifest
from tumorscope.inference.model import Model
from tumorscope.recipes.schema import Data
from tumorscope.runs.directory import require_empty_directory
from tumorscope.utils.files import PathArg


def evaluate(
    data: PathArg,
    *,
    model: PathArg | Model | None = None,
    out: PathArg | None = None,
    class_map: Mapping[str, str] | None = None,
    mask_labels: Sequence[int] = (),
    studies: PathArg | None = None,
) -> dict[str, Any]:
    """Score a model on labeled slices or studies, leaving out what it learned from.

    >>> tumorscope.evaluate("outside.csv", class_map={"GBM": "glioma"})["accuracy"]

    Args:
        data: A manifest, a directory of classes, or a zip of one.
        model: A model file, a run or a loaded model. By default, the shipped model.
        out: A new or empty directory for the report and its tables.
        class_map: The model's class name for each label that differs from it.
        mask_labels: The mask values that count as lesion. By default all non-zero values do.
        studies: A directory of DICOM studies, to join to the patients of `data` by PatientID.

    Returns:
        The content of `metrics.json`.
    """
    if out is not None:
        require_empty_directory(Path(out))
    model = model if isinstance(model, Model) else Model(model)
    settings = Data(
        class_map=dict(class_map or {}),
        mask_labels=list(mask_labels),
        negative_class=model.metadata.negative_class,
    )
    result = evaluate_manifest(model.file, read_manifest(data, studies=studies), settings)
    metrics = summarize_evaluation(result.evaluation, model.metadata)
    if out is not None:
        from tumorscope.reporting.evaluation_report import write_evaluation

        write_evaluation(Path(out), result, metrics)
    return metrics
