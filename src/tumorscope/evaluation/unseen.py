"""Evaluating a model on a manifest, as slices or as studies."""

from contextlib import suppress

from tumorscope.datasets.loading import open_dataset
from tumorscope.datasets.rows import Manifest
from tumorscope.evaluation.unseen_slices import SliceEvaluation, evaluate_slices
from tumorscope.evaluation.unseen_studies import LoneSliceError, StudyEvaluation, evaluate_studies
from tumorscope.inference.model_file import ModelFile
from tumorscope.recipes.schema import Data
from tumorscope.utils.errors import InputError, UsageError


def evaluate_manifest(
    model: ModelFile, manifest: Manifest, settings: Data
) -> SliceEvaluation | StudyEvaluation:
    """Score `model` on the rows of `manifest`, which are all slices or all volumes.

    Args:
        model: The model to score.
        manifest: The labeled rows.
        settings: The class map, the mask labels and the negative class.

    Raises:
        UsageError: If `manifest` mixes slices with volumes.
    """
    if not _starts_with_lone_slice(manifest):
        with suppress(LoneSliceError):
            return evaluate_studies(model, manifest, settings)
    dataset = open_dataset(manifest, settings)
    volume_rows = [entry.row for entry in dataset.studies]
    volume_rows += [entry.row for entry in dataset.slices if entry.index is not None]
    if volume_rows:
        raise UsageError(
            f"{manifest.origin} mixes slices with whole studies, such as {volume_rows[0].path}. "
            "They cannot share a score, so evaluate them apart."
        )
    return evaluate_slices(model, dataset, settings)


def _starts_with_lone_slice(manifest: Manifest) -> bool:
    """Read the first readable row that is not known to be a volume, to see what it is."""
    for row in manifest.rows:
        if not row.source.is_volume:
            with suppress(InputError, MemoryError):
                return row.source.read().kind == "slice"
    return not any(row.source.is_volume for row in manifest.rows)
