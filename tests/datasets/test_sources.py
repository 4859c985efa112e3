"""Several sources, volumes in three planes, and partial labels."""

import nibabel
import numpy as np
import pytest
from helpers import generate_head, read_rows

from tumorscope.core.class_labels import ANY_TUMOR
from tumorscope.datasets import decoding, grouping
from tumorscope.datasets.loading import open_training_dataset
from tumorscope.io.images import encode_png
from tumorscope.recipes.loading import load_recipe
from tumorscope.runs.planning import create_plan
from tumorscope.training.batch_loader import BatchLoader
from tumorscope.training.folds import build_training_data
from tumorscope.utils.errors import UsageError
from tumorscope.utils.files import write_csv

SETTINGS = {"preprocess.size": 64, "data.slice_step_mm": 8, "split.folds": 3}


@pytest.fixture(scope="module")
def volumes(tmp_path_factory, outside):
    """Thin-sliced heads: three with a two-compartment mask, and three healthy ones without any."""
    directory = tmp_path_factory.mktemp("volumes")
    offsets = np.indices((48, 48, 48)) - 23.5
    rows = []
    for number in range(6):
        radius = np.linalg.norm(offsets - np.reshape([5, 4, number], (3, 1, 1, 1)), axis=0)
        labels = np.select([radius < 5, radius < 9], [4, 2]).astype(np.uint8) * (number < 3)
        texture = np.random.default_rng(number).uniform(60, 100, radius.shape)
        voxels = (texture + 30 * labels) * (np.linalg.norm(offsets, axis=0) < 22)
        row = {
            "path": f"{number}.nii",
            "label": "Healthy",
            "patient": read_rows(outside)[2 * number]["patient"],
            "mask": "",
        }
        images = {row["path"]: voxels.astype(np.int16)}
        if labels.any():
            row |= {"label": "Glioma", "mask": f"{number}-outline.nii"}
            images[row["mask"]] = labels
        for name, values in images.items():
            nibabel.save(nibabel.Nifti1Image(values, np.diag([2.0, 2, 2, 1])), directory / name)
        rows.append(row)
    write_csv(directory / "volumes.csv", rows)
    return directory / "volumes.csv"


@pytest.fixture(scope="module")
def untyped(tmp_path_factory):
    directory = tmp_path_factory.mktemp("untyped")
    for number in range(6):
        (directory / "yes").mkdir(exist_ok=True)
        (directory / f"yes/{number}.png").write_bytes(
            encode_png(generate_head(seed=90 + number)[0])
        )
    return directory


@pytest.fixture(scope="module")
def plan(outside, volumes, untyped):
    return create_plan([outside, volumes, untyped], load_recipe("default", SETTINGS))


def test_sources_share_their_classes_but_not_their_patient_ids(plan):
    dataset = plan.dataset
    assert dataset.classes == ["glioma", "meningioma", "notumor", "pituitary"]
    assert set(dataset.labels[dataset.source_indices == 2]) == {ANY_TUMOR}
    groups = [set(plan.grouping.groups[dataset.source_indices == source]) for source in (0, 1)]
    assert not groups[0] & groups[1]
    assert any("occur in several sources" in note for note in dataset.notes)


def test_every_source_is_in_every_fold_and_no_volume_is_split(plan):
    dataset = plan.dataset
    for source in range(3):
        assert set(plan.folds[dataset.source_indices == source]) == {0, 1, 2}
    split = plan.splits[0]
    paths = [{dataset.slices[i].row.path for i in part} for part in vars(split).values()]
    assert sum(map(len, paths)) == len(set.union(*paths))
    assert set(dataset.axes[split.train]) == {0, 1, 2}
    assert set(dataset.axes[split.test]) == {0}


def test_a_tumor_free_volume_needs_no_mask(plan):
    controls = [item for item in plan.dataset.slices if item.row.path == "volumes/5.nii"]
    assert {item.label for item in controls} == {"notumor"}
    assert not plan.dataset.studies


def test_batches_follow_the_shares_and_know_which_masks_are_complete(plan):
    recipe = load_recipe("default", SETTINGS | {"data.shares": [5, 3, 2]})
    data = build_training_data(plan, 0, recipe)
    loader = BatchLoader(data, recipe, compartment_count=len(data.compartments))
    sources = plan.dataset.source_indices
    assert np.bincount(sources[loader.sampler.draw_epoch(0, 1000)]) == pytest.approx(
        [500, 300, 200], abs=15
    )
    is_tumor = plan.dataset.labels != plan.negative_class_index
    indices = [np.flatnonzero(is_tumor & (sources == source))[2] for source in range(3)]
    batch = loader.collate_samples([data.load_sample(index) for index in indices])
    assert batch.is_outlined.tolist() == [[True, False], [True, True], [False, False]]
    core, whole = batch.layers[1, 1:] > 127
    assert 0 < core.sum() < whole.sum() and not (core & ~whole).any()
    assert batch.weights[:, 1].tolist() == [1, 1, 0]


def test_a_copy_in_another_source_joins_its_group(outside):
    copy = outside.with_name("copy.csv")
    copy.write_text(outside.read_text().replace(",glioma", ",Glioma"))
    plan = create_plan([outside, copy], load_recipe("default", SETTINGS))
    copy.unlink()
    assert plan.folds[:48].tolist() == plan.folds[48:].tolist()


def test_a_large_dataset_is_grouped_and_hashed_by_a_sample_of_each_volume(volumes, monkeypatch):
    monkeypatch.setattr(grouping, "_MAX_COMPARED_VOLUME_SLICES", 80)
    copy = volumes.with_name("copy.csv")
    copy.write_text(volumes.read_text().replace(".nii,", ".copy.nii,"))
    for path in list(volumes.parent.glob("?.nii")):
        path.with_suffix(".copy.nii").write_bytes(path.read_bytes())
    dataset = open_training_dataset([volumes, copy], load_recipe("default", SETTINGS))
    groups = grouping.group_slices(dataset)
    first, second = (np.flatnonzero(dataset.source_indices == source) for source in (0, 1))
    assert groups.groups[first].tolist() == groups.groups[second].tolist()
    assert groups.groups.max() == 5
    hashes = grouping.hash_slices(dataset, groups, first)
    assert len(hashes) <= 40
    assert grouping.find_training_overlap(dataset, groups, hashes)[1].all()


@pytest.mark.parametrize(
    ("count", "shares", "message"), [(2, [], "same source twice"), (1, [1, 2], "has 2 values")]
)
def test_wrong_sources_are_explained(outside, count, shares, message):
    with pytest.raises(UsageError, match=message):
        open_training_dataset([outside] * count, load_recipe("default", {"data.shares": shares}))


def test_a_passing_memory_error_is_not_cached(untyped, monkeypatch):
    recipe = load_recipe("default", {"preprocess.size": 96})
    read_row = decoding.read_row

    def fail_once(row, *arguments):
        if row.path.endswith("3.png"):
            raise MemoryError
        return read_row(row, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(decoding, "read_row", fail_once)
        (message,) = open_training_dataset(untyped, recipe).unreadable.values()
    assert "not enough memory" in message
    assert not open_training_dataset(untyped, recipe).unreadable
