"""The mapping between stored names and the names in the code, for every released format."""

import copy
from collections.abc import Mapping
from typing import Any

# Stored name to field name.
METADATA_FIELDS = {
    "negative": "negative_class_index",
    "unusual_above": "ood_warning_threshold",
    "reject_above": "ood_rejection_threshold",
}
PREDICTION_FIELDS = {"picture": "duplicate_id"}


def migrate_metadata(content: Mapping[str, Any], format_version: int) -> dict[str, Any]:
    """Return the stored metadata `content` of `format_version` in the current format."""
    content = dict(content)
    if format_version == 1:
        old = content["calibration"]
        thresholds = {"tumor_above": old["ok_above"], "clear_above": old["clear_above"]}
        content["calibration"] = {
            "two_level": old["two_level"],
            "type_scale": old["kind_scale"],
            "ok_above": old["ok_above"],
            "slices": {"scale": old["presence_scale"], "shift": old["presence_shift"]} | thresholds,
            "volumes": thresholds,
        }
        content["compartments"] = ["core"] if content["map"] == "lesion" else []
    return content


def migrate_run_plan(plan: Mapping[str, Any]) -> dict[str, Any]:
    """Return the content of a `run.json` of any released format in the current format."""
    plan = copy.deepcopy(dict(plan))
    if plan["format_version"] == 1:
        volume_sampling = {"slice_step_mm": 0, "three_planes": False, "maskless_controls": False}
        plan["recipe"]["data"] |= volume_sampling
    return plan


def migrate_validation_scores(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `validation` entry of a finished fold's result with the keys of format 2."""
    defaults = {"sources": [0] * len(stored["truth"]), "volume_logits": [], "volume_truth": []}
    return defaults | dict(stored)


def rename_from_stored(content: Mapping[str, Any], fields: Mapping[str, str]) -> dict[str, Any]:
    """Return `content` with each stored key in `fields` replaced by its field name."""
    return {fields.get(key, key): value for key, value in content.items()}


def rename_to_stored(content: Mapping[str, Any], fields: Mapping[str, str]) -> dict[str, Any]:
    """Return `content` with each field name in `fields` replaced by its stored key."""
    return rename_from_stored(content, {name: key for key, name in fields.items()})
