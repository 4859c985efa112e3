"""Recipes from names, files and `--set`, and back to TOML."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError

from tumorscope.io.read_errors import wrap_read_errors
from tumorscope.recipes.schema import Recipe, Section
from tumorscope.utils.errors import InputError, UsageError, format_suggestion
from tumorscope.utils.files import PathArg, read_text

BUILTIN = Path(str(files("tumorscope.recipes") / "builtin"))
Settings = Mapping[str, Any] | Iterable[str]

_SECTIONS = {
    name: type(field.default)
    for name, field in Recipe.model_fields.items()
    if isinstance(field.default, Section)
}
KEYS = [f"{name}.{key}" for name, section in _SECTIONS.items() for key in section.model_fields]
_OPEN_TABLES = ("data.class_map", "search")


def list_builtin_recipes() -> list[str]:
    """Return the names that `load_recipe` accepts, presets first."""
    presets = ["fast", "default", "best"]
    return presets + sorted({file.stem for file in BUILTIN.glob("*.toml")} - set(presets))


def load_recipe(recipe: PathArg | Recipe = "default", settings: Settings = ()) -> Recipe:
    """Return a validated recipe, or raise `UsageError` that names the key at fault.

    Args:
        recipe: A built-in recipe's name, a TOML file, or a recipe to start from.
        settings: Changes, as a mapping of dotted keys or as strings such as "training.epochs=3".
    """
    if isinstance(recipe, Recipe):
        values, origin = _flatten_keys(recipe.model_dump()), "the recipe"
    else:
        values, origin = _read_recipe_values(str(recipe), Path(), ()), str(recipe)
    _build_recipe(values, origin)
    return _build_recipe(_merge_values(values, parse_settings(settings)), "--set")


def parse_settings(settings: Settings) -> dict[str, Any]:
    """Return `settings` by dotted key. A value is TOML if it parses as such, and else text."""
    if isinstance(settings, Mapping):
        return _flatten_keys(settings)
    parsed: dict[str, Any] = {}
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise UsageError(f"--set takes KEY=VALUE, such as training.epochs=3, not '{setting}'.")
        try:
            parsed[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            parsed[key] = text
    return _flatten_keys(parsed)


def format_recipe(recipe: Recipe) -> str:
    """Return `recipe` as TOML, with every key that has a value."""
    return tomli_w.dumps(recipe.model_dump(mode="json", exclude_none=True))


def read_toml(path: Path) -> dict[str, Any]:
    """Return the content of the TOML file `path`, or raise `InputError`."""
    with wrap_read_errors(path, "TOML"):
        try:
            return tomllib.loads(read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise InputError(path, f"this is not valid TOML: {error}") from error


def _read_recipe_values(
    name: str, directory: Path, descendants: tuple[Path, ...]
) -> dict[str, Any]:
    path = (
        BUILTIN / f"{name.lower()}.toml"
        if name.lower() in list_builtin_recipes()
        else directory / name
    )
    if not path.is_file():
        raise UsageError(
            f"'{name}' is neither a recipe file nor a built-in recipe."
            f"{format_suggestion(name, list_builtin_recipes())} `tumorscope recipes` lists them."
        )
    if path.resolve() in descendants:
        raise UsageError(f"{path}: this recipe extends itself.")
    try:
        values = _flatten_keys(read_toml(path))
    except InputError as error:
        raise UsageError(str(error)) from error
    if not values:
        raise UsageError(f"{path}: this recipe is empty.")
    if isinstance(weights := values.get("network.weights"), str):
        values["network.weights"] = "+".join(str(path.parent / part) for part in weights.split("+"))
    teacher = values.get("distillation.teacher")
    if isinstance(teacher, str) and teacher.lower() not in ("", *list_builtin_recipes()):
        values["distillation.teacher"] = str(path.parent / teacher)
    base = values.pop("extends", None)
    inherited = (
        _read_recipe_values(str(base), path.parent, (*descendants, path.resolve())) if base else {}
    )
    return _merge_values(inherited, values)


def _merge_values(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    if "training.epochs" in changes:  # Steps take precedence, and would hide this change.
        base = base | {"training.steps": None}
    return base | changes


def _flatten_keys(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = prefix + (key if prefix.startswith(_OPEN_TABLES) else _normalize_key(key))
        flat |= _flatten_keys(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return flat


def _normalize_key(key: str) -> str:
    table = next((name for name in _OPEN_TABLES if key.startswith(f"{name}.")), None)
    return key if table else key.strip().lower().replace("-", "_")


def _build_recipe(values: Mapping[str, Any], origin: str) -> Recipe:
    nested: dict[str, Any] = {"search": {}, "data": {"class_map": {}}}
    for key, value in values.items():
        section, _, rest = key.partition(".")
        if key.startswith("data.class_map."):
            nested["data"]["class_map"][key.removeprefix("data.class_map.")] = str(value)
        elif key == "description":
            nested[key] = value
        else:
            _check_key(rest if section == "search" else key, origin)
            nested.setdefault(section, {})[rest] = value
    try:
        return Recipe.model_validate(nested)
    except ValidationError as error:
        problem = error.errors()[0]
        key, message = ".".join(map(str, problem["loc"])), problem["msg"]
        detail = f"{key} is {problem['input']!r}. {message}" if key else message.partition(", ")[2]
        raise UsageError(f"{origin}: {detail}.") from error


def _check_key(key: str, origin: str) -> None:
    if key in KEYS:
        return
    spellings = {full.partition(".")[2]: full for full in reversed(KEYS)}
    spellings |= dict.fromkeys(("lr", "learning_rate"), "training.rate")
    matches = difflib.get_close_matches(key.rpartition(".")[2], spellings, n=1, cutoff=0.7)
    hint = format_suggestion(spellings[matches[0]] if matches else key, KEYS)
    raise UsageError(f"{origin}: '{key}' is not a recipe key.{hint}")
