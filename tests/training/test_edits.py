import cv2
import numpy as np
import pytest
from helpers import generate_head

from tumorscope.core.class_labels import ANY_TUMOR
from tumorscope.core.sequences import MrSequence
from tumorscope.recipes.loading import load_recipe
from tumorscope.recipes.schema import Augment
from tumorscope.runs.planning import create_plan
from tumorscope.training.editor import SampleEditor
from tumorscope.training.edits.appearance import add_skull, strip_skull
from tumorscope.training.edits.grafting import graft_tissue
from tumorscope.training.edits.pipeline import build_appearance_edits, build_lesion_edits
from tumorscope.training.edits.tissue import Sample, compute_faintness, compute_tissue_level
from tumorscope.training.folds import build_training_data
from tumorscope.training.hard_examples import find_donor_slices, find_lookalikes
from tumorscope.training.sampler import WeightedSampler

NEGATIVE = 2
EDITS = """
    vessels fat_suppression skull_strip add_skull white_matter_spots text
    paint_out decoy paste mimics fade
"""
FREQUENT_EDITS = Augment(**dict.fromkeys(EDITS.split(), 0.5))


def generate_sample(name, seed):
    image, mask = generate_head(name, seed, 96)
    label = ["glioma", "meningioma", "notumor", "pituitary"].index(name)
    sequence = (MrSequence.T1C, MrSequence.FLAIR)[seed % 2]
    layers = np.float32(image / image.max()), np.float32(mask > 0)
    return Sample(*layers, label, sequence=sequence, is_skull_stripped=seed % 3 == 0)


def apply_edits(original, rng):
    edit_lesions = build_lesion_edits(
        FREQUENT_EDITS, NEGATIVE, lambda _: generate_sample("glioma", 1)
    )
    return build_appearance_edits(FREQUENT_EDITS)(edit_lesions(original, rng), rng)


@pytest.mark.parametrize("name", ["glioma", "meningioma", "notumor", "pituitary"])
def test_an_edited_slice_is_a_tumor_exactly_when_it_shows_a_lesion(name):
    labels = set()
    for seed in range(60):
        original, rng = generate_sample(name, seed), np.random.default_rng(seed)
        before = original.image.copy()
        edited = apply_edits(original, rng)
        assert (edited.lesion is None) == (edited.label == NEGATIVE)
        assert edited.image.dtype == edited.mask.dtype == np.float32
        assert edited.image.min() >= 0 and edited.image.max() <= 1.001
        assert (original.image == before).all()
        labels.add(edited.label)
    assert labels == {original.label, NEGATIVE, ANY_TUMOR}


@pytest.mark.parametrize("level", [0, 1])
def test_a_blank_slice_survives_every_edit(level):
    blank = Sample(np.full((96, 96), level, np.float32), np.zeros((96, 96), np.float32), NEGATIVE)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        edited = apply_edits(blank, rng)
        assert np.isfinite(edited.image).all()


def test_a_slice_without_the_lesion_that_its_view_predicts_stands_out():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1], 30)
    views = np.float32(rng.normal(size=(2, 24, 24))[labels] + rng.normal(0, 0.1, (60, 24, 24)))
    lesions = np.zeros((60, 12, 12), bool)
    lesions[1:30, 5:7, 5:7] = lesions[0, 0, 0] = True
    labels[0] = 1
    found = find_lookalikes(views, lesions, labels, groups=np.arange(60))
    assert (found.agreeing[0], found.expected[0]) == (0, 1)
    assert found.agreeing[1:].min() > 0.9 and not found.expected[1:].any()
    assert not find_lookalikes(views, lesions, labels, groups=np.zeros(60)).expected.any()


@pytest.mark.parametrize("seed", range(5))
def test_a_graft_restores_the_tissue_under_a_midline_lesion(seed):
    healthy, rng = generate_sample("notumor", seed), np.random.default_rng(seed)
    mask = cv2.circle(np.zeros((96, 96), np.float32), (48, 40), 6, 1, -1)
    diseased = Sample(np.maximum(healthy.image, mask), mask, 0)
    moved = Sample(np.roll(0.8 * healthy.image, (4, -2), (0, 1)), 0 * mask, NEGATIVE)
    noise = Sample(rng.random((96, 96), np.float32) ** 4, 0 * mask, NEGATIVE)
    grafted = graft_tissue(diseased, [noise, diseased, moved], NEGATIVE, rng)
    assert grafted.label == NEGATIVE and grafted.lesion is None
    assert abs(grafted.image - healthy.image).max() < 0.05
    # Its mirror image and its own copy have the lesion too, and noise does not fit.
    assert graft_tissue(diseased, [noise, diseased], NEGATIVE, rng) is diseased
    assert (
        graft_tissue(all_lesion := Sample(mask, 1 + 0 * mask, 0), [moved], NEGATIVE, rng)
        is all_lesion
    )


def test_tissue_donors_are_alike_and_healthy_where_the_lesion_is():
    rng = np.random.default_rng(0)
    clusters = np.arange(80) % 2
    views = np.float32(rng.normal(size=(2, 24, 24))[clusters] + rng.normal(0, 0.1, (80, 24, 24)))
    lesions = np.zeros((80, 12, 12), bool)
    lesions[:40, 5:7, 5:7] = True
    found = find_donor_slices(views, lesions)[:40]
    assert (found >= 40).all() and (clusters[found] == clusters[:40, None]).all()


def test_faintness_falls_as_a_lesion_enhances():
    mask = cv2.circle(np.zeros((96, 96), np.float32), (48, 40), 6, 1, -1)
    shown = [Sample(0.4 + change * mask, mask, 0) for change in (-0.1, 0.08, 0.4)]
    assert [compute_faintness(each) for each in shown] == pytest.approx([1, 0.5, 0], abs=1e-3)
    assert compute_faintness(generate_sample("notumor", 0)) == 0


def test_faint_lesions_are_favored_at_the_cost_of_other_tumors_only(outside, monkeypatch):
    monkeypatch.setattr(
        "tumorscope.training.sampler.compute_faintness", lambda shown: shown.label == 0
    )
    recipe = load_recipe("default", {"preprocess.size": 64})
    training_data = build_training_data(create_plan(outside, recipe), 0, recipe)
    plain, favoring = (
        WeightedSampler(training_data, load_recipe(recipe, {"training.faint_lesions": n}))
        for n in (1, 3)
    )
    labels = training_data.dataset.labels[plain.leaders]
    gain = np.bincount(labels, favoring.weights) / np.bincount(labels, plain.weights)
    assert gain[NEGATIVE] == pytest.approx(1) and gain[0] == pytest.approx(3 * gain[1])
    editor = SampleEditor(training_data, favoring, recipe)
    rng = np.random.default_rng(0)
    pasted = np.bincount([editor.draw_lesion_donor(rng).label for _ in range(600)], minlength=4)
    assert pasted[NEGATIVE] == 0 and pasted[0] == pytest.approx(3 * pasted[1], rel=0.35)


@pytest.mark.parametrize("seed", range(5))
def test_skull_edits_keep_both_masks_on_the_lesion(seed):
    image = cv2.circle(np.zeros((96, 96), np.float32), (48, 48), 44, 0.3, -1)
    whole, core = (cv2.circle(0 * image, (58, 40), radius, 1, -1) for radius in (12, 6))
    original = Sample(image + 0.2 * whole + 0.4 * core, whole, 0, core, is_whole=True)
    for edit in (add_skull, strip_skull):
        edited = edit(original, np.random.default_rng(seed))
        level = compute_tissue_level(edited.image)
        assert edited.image[edited.core > 0.9].min() > 2.2 * level
        assert edited.image[edited.mask > 0.9].min() > 1.3 * level
        assert edited.is_skull_stripped == (edit is strip_skull)
