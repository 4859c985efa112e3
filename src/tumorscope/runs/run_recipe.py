"""The recipe of a new or a resumed run, from its name, settings and options."""

from pathlib import Path
from typing import Any

from tumorscope.recipes.loading import Settings, load_recipe, parse_settings
from tumorscope.recipes.schema import Recipe
from tumorscope.utils.errors import UsageError
from tumorscope.utils.files import PathArg

_LESION_ONLY_KEYS = {"first_scale", "lookalikes"}
_ARCHITECTURE_KEYS = {
    "kind",
    "encoder",
    "decoder_channels",
    "wide_reading",
    "outline_stride",
    "head",
    "dense",
}
_FINE_TUNING_RATE_FACTOR = 1 / 3
# Fine-tuning keeps the lesion network's features up to this stride.
_FINE_TUNING_FROZEN_STRIDE = 16


def resolve_recipe(
    recipe: PathArg | Recipe | None,
    settings: Settings,
    options: dict[str, Any],
    start: Recipe | None = None,
) -> Recipe:
    """Return the recipe that a command trains.

    Args:
        recipe: A name, a file or a recipe. By default, `default`.
        settings: The values of `--set`.
        options: Recipe keys that command-line options stand for. `None` values are ignored.
        start: The recipe of the model to fine-tune, which fixes the architecture.
    """
    resolved = load_recipe(recipe or "default")
    if start:
        is_lesion_network = start.network.traits.outlines_lesions
        network = start.network.model_dump(include=_ARCHITECTURE_KEYS)
        training = {"rate": resolved.training.rate * _FINE_TUNING_RATE_FACTOR}
        if is_lesion_network and not recipe:
            network["frozen_stride"] = _FINE_TUNING_FROZEN_STRIDE
            network["mirror_pass"] = start.network.mirror_pass
            training |= {"first_scale": 1, "type_doubt": start.training.type_doubt}
        keeps_size = bool(recipe) and is_lesion_network
        preprocess = start.preprocess.model_dump(exclude={"size"} if keeps_size else None)
        inherited = {"network": network, "cnn": start.cnn.model_dump(), "preprocess": preprocess}
        resolved = load_recipe(resolved, inherited | {"training": training})
    given = {key: value for key, value in options.items() if value is not None}
    return load_recipe(resolved, parse_settings(settings) | given)


def restore_recipe(
    stored: dict[str, Any],
    named: Recipe | None,
    settings: Settings,
    options: dict[str, Any],
    directory: Path,
) -> Recipe:
    """Return the `stored` recipe, provided that whatever the user repeats agrees with it.

    Args:
        stored: The recipe in `run.json`.
        named: The resolved recipe, if the user named one again.
        settings: The values of `--set`.
        options: Recipe keys that command-line options stand for.
        directory: The run directory, for the error message.
    """
    saved = Recipe.model_validate(stored)
    repeated = named or resolve_recipe(saved, settings, options)
    ignored = {"steps"} if repeated.training.steps is None else set()  # A time limit set them.
    ignored.add("cuda_graph")
    if not saved.network.traits.outlines_lesions:
        ignored |= _LESION_ONLY_KEYS
    # The data digest already tells whether volumes were cut in the same way.
    exclude = {"training": ignored, "data": {"slice_step_mm", "three_planes", "maskless_controls"}}
    if repeated.model_dump(exclude=exclude) != saved.model_dump(exclude=exclude):
        raise UsageError(
            f"{directory} began with another recipe or seed. Give the same options, or none."
        )
    return load_recipe(saved, {"training.cuda_graph": repeated.training.cuda_graph})
