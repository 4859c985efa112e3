import numpy as np
import pytest
import torch
from helpers import TINY, generate_head

from tumorscope.inference.model_file import ModelFile
from tumorscope.recipes.loading import list_builtin_recipes, load_recipe
from tumorscope.runs.planning import create_plan
from tumorscope.training.accelerator import create_accelerator
from tumorscope.training.export import ExportWrapper, write_model
from tumorscope.training.folds import build_training_data
from tumorscope.training.trainer import TEACHER_NAME, Trainer

# Recipes that differ from another only in a large encoder, which tests/models covers by family.
LARGE_RECIPES = {"teacher", "inception-resnet-v2", "tuned-densenet", "tuned-vgg", "resnet50"}


def create_trainer(manifest, name, settings):
    recipe = load_recipe(name, settings)
    training_data = build_training_data(create_plan(manifest, recipe), 0, recipe)
    return Trainer(recipe, training_data, create_accelerator(recipe))


@pytest.mark.parametrize("name", sorted(set(list_builtin_recipes()) - LARGE_RECIPES))
def test_every_recipe_trains_and_its_export_agrees(outside, tmp_path, name):
    size = 96 if "ception" in load_recipe(name).network.encoder else 64
    settings = {
        "preprocess.size": size,
        "network.pretrained": False,
        "distillation.teacher": None,
        "training": {"steps": 2, "batch_size": 4, "rate": 1e-5},
    }
    trainer = create_trainer(outside, name, settings)
    assert trainer.train()
    exported = trainer.export()
    write_model(exported.graph, exported.metadata, path := tmp_path / "model.onnx")
    model = ModelFile(path)
    path.unlink()
    assert bool(exported.cached_outputs) == trainer.recipe.network.traits.has_frozen_features
    for pixels, cached in list(exported.cached_outputs.items())[:3]:
        (actual,) = model.backend.run(np.frombuffer(pixels, np.uint8).reshape(1, size, size))
        for output, expected in zip(actual, cached, strict=True):
            assert output == pytest.approx(expected, abs=1e-3)
    outputs = model.run_slices([generate_head(seed=seed)[0] for seed in range(3)])
    images = np.stack([output.preprocessed.image for output in outputs])
    model.backend.batch_size = 3
    wrapper = ExportWrapper(trainer.network, [], mirror=trainer.recipe.network.mirror_pass).eval()
    with torch.no_grad():
        expected_scores = wrapper(torch.from_numpy(images)[:, None] / 255)[0].numpy()
    for single, batched, expected in zip(
        outputs, model.backend.run(images), expected_scores, strict=True
    ):
        assert single.probabilities == pytest.approx(np.exp(expected), abs=0.01)
        assert batched.scores == pytest.approx(single.scores, abs=1e-3)
        assert batched.map == pytest.approx(single.map, abs=1e-3, rel=1e-3)


def test_a_teacher_is_trained_once_and_changes_what_the_student_learns(outside, tmp_path):
    teacher = tmp_path / "teacher.toml"
    teacher.write_text(
        'network = { encoder = "test_resnet", pretrained = false, decoder_channels = 8 }\n'
        "training = { steps = 3 }"
    )
    weights = []
    for name in (None, teacher, teacher):
        settings = TINY | {"training.steps": 4, "distillation.teacher": name and str(name)}
        trainer = create_trainer(outside, "default", settings | {"training.first_scale": 1})
        trainer.train(checkpoint := tmp_path / "checkpoint.pt")
        checkpoint.unlink()
        weights.append(trainer.network.body.outline.weight)
        if (tmp_path / TEACHER_NAME).exists():
            teacher.write_text(teacher.read_text().replace("steps = 3", "steps = 9"))
    assert not torch.equal(weights[0], weights[1])
    assert torch.equal(weights[1], weights[2])
