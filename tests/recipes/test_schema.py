import pytest

from tumorscope.recipes.loading import format_recipe, list_builtin_recipes, load_recipe
from tumorscope.utils.errors import UsageError


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("training.epoch=3", "Did you mean 'training.epochs'"),
        ("epochs=3", "Did you mean 'training.epochs'"),
        ("trainig.lr=3", "Did you mean 'training.rate'"),
        ("search.training.rat=[1]", "Did you mean 'training.rate'"),
        ("training.epochs=0", "training.epochs is 0"),
        ("training.rate=0,001", "training.rate is '0,001'"),
        ("preprocess.size=100", "64, 96, 128"),
        ("training.epochs", "KEY=VALUE"),
    ],
)
def test_a_wrong_setting_is_explained(setting, message):
    with pytest.raises(UsageError, match=message):
        load_recipe("default", [setting])


@pytest.mark.parametrize("name", list_builtin_recipes())
def test_a_saved_recipe_reads_back_as_notepad_saves_it(tmp_path, name):
    recipe = load_recipe(name, ["data.class_map.GBM grade 4=glioma"])
    (path := tmp_path / "mine.toml").write_text(format_recipe(recipe), "utf-8-sig", newline="\r\n")
    assert load_recipe(path) == recipe and recipe.data.class_map == {"GBM grade 4": "glioma"}
