from pathlib import Path

import pytest

from tumorscope.recipes.loading import load_recipe
from tumorscope.utils.errors import UsageError


def test_paths_in_a_recipe_file_are_relative_to_it(tmp_path):
    path = tmp_path / "student.toml"
    path.write_text('network.weights = "start.pt"\ndistillation.teacher = "teacher.toml"')
    recipe = load_recipe(path)
    assert Path(recipe.network.weights) == tmp_path / "start.pt"
    assert Path(recipe.distillation.teacher) == tmp_path / "teacher.toml"
    path.write_text('distillation.teacher = "best"')
    assert load_recipe(path).distillation.teacher == "best"


def test_a_mistyped_key_gets_a_suggestion():
    with pytest.raises(UsageError, match=r"Did you mean 'training\.epochs'"):
        load_recipe("default", ["epoch=3"])


def test_recipes_that_extend_each_other_are_refused(tmp_path):
    (tmp_path / "a.toml").write_text('extends = "b.toml"')
    (tmp_path / "b.toml").write_text('extends = "a.toml"')
    with pytest.raises(UsageError, match="extends itself"):
        load_recipe(tmp_path / "a.toml")
