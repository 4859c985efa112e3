import pytest
import torch
from helpers import TINY

from tumorscope.models.registry import build_network
from tumorscope.recipes.loading import load_recipe
from tumorscope.training.weights import load_weights, write_weights


@pytest.mark.parametrize("wide", [True, False])
def test_weights_carry_over_when_the_wide_reading_is_switched(tmp_path, wide):
    recipes = [load_recipe("default", TINY | {"network.wide_reading": w}) for w in (wide, not wide)]
    first, second = (build_network(recipe, 4, 2) for recipe in recipes)
    first.body.presence.data[:2] = torch.tensor([0.5, -1])
    write_weights(first, tmp_path / "weights")
    load_weights(second, tmp_path / "weights", same_classes=True)
    assert second.body.presence.tolist() == [0.5, -1] + [1, 2] * (not wide)


def test_a_second_compartment_starts_as_a_copy_of_the_first(tmp_path):
    recipe = load_recipe("default", TINY)
    first, second = (build_network(recipe, 4, 2, compartment_count=n).eval() for n in (1, 2))
    write_weights(first, tmp_path / "weights")
    load_weights(second, tmp_path / "weights", same_classes=True)
    images = torch.rand(1, 1, 64, 64)
    assert torch.allclose(second(images).map, first(images).map.expand(-1, 2, -1, -1), atol=0.01)
