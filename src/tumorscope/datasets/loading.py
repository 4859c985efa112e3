"""Opening DATA for a command, and logging what was found."""

import os
from collections.abc import Sequence

from tumorscope.datasets.dataset import Dataset, load_dataset
from tumorscope.datasets.manifest import read_manifest
from tumorscope.datasets.rows import Manifest
from tumorscope.datasets.slice_selection import VolumeSampling
from tumorscope.datasets.sources import concatenate_datasets, count_shared_patient_ids
from tumorscope.recipes.schema import Data, Recipe
from tumorscope.transforms.preprocessing import Preprocessing
from tumorscope.utils.errors import InputError, UsageError
from tumorscope.utils.files import PathArg
from tumorscope.utils.progress import log

DataSources = PathArg | Sequence[PathArg]
_MAX_LISTED_ERRORS = 200


def open_dataset(
    table: Manifest,
    settings: Data,
    preprocessing: Preprocessing | None = None,
    sampling: VolumeSampling | None = None,
) -> Dataset:
    """Load the rows of `table`, and log its notes and unreadable files.

    Args:
        table: The rows of one source.
        settings: The class map, the mask labels and the negative class.
        preprocessing: How images and masks are stored. With `None`, only fingerprints are.
        sampling: How volumes are cut. By default, every viewed slice of those with a mask.
    """
    dataset = load_dataset(
        table,
        preprocessing,
        class_map=settings.class_map,
        mask_labels=settings.mask_labels,
        negative_class=settings.negative_class,
        sampling=sampling,
    )
    for note in dataset.notes:
        log.warning(note)
    if errors := list(dataset.unreadable.values()):
        log.warning(f"Unreadable, and left out ({len(errors):,} of {len(table.rows):,} files):")
        for error in errors[:_MAX_LISTED_ERRORS]:
            log.warning(f"  {error}")
        if len(errors) > _MAX_LISTED_ERRORS:
            log.warning("  The report lists the rest.")
    if not dataset.slices and not dataset.studies:
        raise InputError(table.origin, "none of its files could be read")
    return dataset


def open_training_dataset(
    data: DataSources, recipe: Recipe, *, with_images: bool = True
) -> Dataset:
    """Open one or several sources as `recipe` trains on them.

    Args:
        data: One DATA path, or several.
        recipe: Gives the preprocessing and the `data` settings.
        with_images: Store the preprocessed images. Otherwise only fingerprints are stored.
    """
    paths = [data] if isinstance(data, str | os.PathLike) else list(data)
    settings = recipe.data
    if not paths:
        raise UsageError("DATA must name at least one source.")
    if len({os.path.realpath(path) for path in paths}) < len(paths):
        raise UsageError("DATA names the same source twice. To weight one, set data.shares.")
    if settings.shares and len(settings.shares) != len(paths):
        raise UsageError(
            f"data.shares has {len(settings.shares)} values, but DATA has {len(paths)} sources."
        )
    tables = [read_manifest(path) for path in paths]
    preprocessing = recipe.preprocess.settings() if with_images else None
    sampling = VolumeSampling(
        settings.slice_step_mm, settings.three_planes, settings.maskless_controls
    )
    datasets = [open_dataset(table, settings, preprocessing, sampling) for table in tables]
    dataset = concatenate_datasets(datasets)
    if shared_count := count_shared_patient_ids(datasets):
        dataset.notes.append(
            f"{shared_count:,} patient IDs occur in several sources, and count as different "
            "people. If they are the same people, join those sources in one manifest."
        )
        log.warning(dataset.notes[-1])
    return dataset
