"""The paragraph for a paper's methods section, with the items that CLAIM asks for."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from tumorscope import __version__
from tumorscope.metrics.intervals import MIN_GROUPS_WITHOUT_BOUNDS, RESAMPLE_COUNT
from tumorscope.metrics.segmentation import MIN_REFERENCE_LESION_ML
from tumorscope.recipes.schema import Recipe
from tumorscope.reporting.explanations import (
    describe_caveats,
    describe_evaluation,
    describe_exclusions,
    describe_model,
    describe_split,
)
from tumorscope.reporting.text import format_count

_INFERENCE_LIBRARIES = {"ONNX Runtime": "onnxruntime"}
_TRAINING_LIBRARIES = {"PyTorch": "torch", "timm": "timm", **_INFERENCE_LIBRARIES}
# The `augment` keys that need no lesion mask.
_AUGMENTATIONS = {
    "flip": "left-right flips",
    "rotation": "rotation by up to {:g} degrees",
    "zoom": "zoom by up to {:.0%}",
    "shear": "shear by up to {:g} degrees",
    "shift": "shifts by up to {:.0%}",
    "elastic": "elastic deformation in {:.0%} of samples",
    "brightness": "brightness factors from {0[0]:g} to {0[1]:g}",
    "gamma": "log-gamma of up to {:g}",
    "contrast": "contrast changes in {:.0%} of samples",
    "remap": "intensity remapping in {:.0%}",
    "sharpen": "sharpening in {:.0%}",
    "bias_field": "bias fields in {:.0%}",
    "noise": "noise in {:.0%}",
    "blur": "blur in {:.0%}",
    "text": "overlaid text in {:.0%}",
}


def format_training_methods(metrics: Mapping[str, Any], recipe: Recipe) -> str:
    """Return the methods of the run with `metrics` and `recipe`, as plain text."""
    split, size = metrics["split"], recipe.preprocess.size
    cropping = "cropped to the head, " if recipe.preprocess.crop_to_head else ""
    sources = format_count(split["sources"], "sources")
    target = ""
    if sensitivity := recipe.thresholds.target_sensitivity:
        target = f" for a sensitivity of {100 * sensitivity:g}%"
    sentences = [
        f"We used {_list_versions(_TRAINING_LIBRARIES)} on {split['data_files']:,} slices from "
        f"{sources}, with {format_count(split['patients'], 'known patients')}, in the classes "
        f"{', '.join(metrics['classes'])}.",
        *(f"Data: {credit}." for credit in metrics["credits"]),
        *(describe_exclusions(metrics) or ["No input was left out."]),
        *_describe_masks(metrics, split["slices_with_mask"] > 0),
        *_describe_sampling(split, recipe),
        f"Slices were {cropping}resized to {size} x {size} pixels and scaled to their 99.7th "
        "percentile.",
        *_describe_training(metrics["model"], recipe),
        f"Calibration and thresholds were fitted on validation data{target}, never on test data.",
        *_describe_operating_points(metrics),
        *describe_split(metrics),
        *map(_describe_partition, split["partitions"]),
        describe_model(metrics),
        *_describe_cohort(metrics),
        *describe_caveats(metrics),
        _describe_statistics(metrics),
    ]
    return " ".join(sentences)


def format_evaluation_methods(metrics: Mapping[str, Any]) -> str:
    """Return the methods of the evaluation with `metrics`, as plain text."""
    unit = metrics["unit"]
    sentences = [
        f"We used {_list_versions(_INFERENCE_LIBRARIES)} to score a fixed model on "
        f"{format_count(metrics['files'], unit)} in "
        f"{format_count(metrics['groups'], 'groups')} (patients, where known), in the classes "
        f"{', '.join(metrics['classes'])}.",
        *(f"Data: {credit}." for credit in metrics["credits"]),
        "No weight or threshold was fitted on this data, and it was not augmented.",
        *_describe_operating_points(metrics),
        *describe_evaluation(metrics),
        *_describe_masks(metrics, metrics["dice"] is not None),
        *_describe_cohort(metrics),
        _describe_statistics(metrics),
    ]
    return " ".join(sentences)


def _list_versions(libraries: Mapping[str, str]) -> str:
    versions = ", ".join(f"{name} {version(package)}" for name, package in libraries.items())
    return f"tumorscope {__version__} (Python {platform.python_version()}, {versions})"


def _describe_sampling(split: Mapping[str, Any], recipe: Recipe) -> list[str]:
    sentences = []
    if count := split["other_plane_slices"]:
        sentences.append(
            f"Thin-sliced volumes gave {count:,} more slices in the other two planes, which were "
            "not scored as slices."
        )
    if shares := recipe.data.shares:
        ratio = ":".join(f"{share:g}" for share in shares)
        sentences.append(f"Batches drew from the sources in the ratio {ratio}.")
    return sentences


def _describe_training(model: Mapping[str, Any], recipe: Recipe) -> list[str]:
    network, training = recipe.network, recipe.training
    size = f"({model['parameters']:,} parameters)"
    if vote := model["vote"]:
        return [
            f"The model was a {vote['method']} vote of {vote['members']} models trained on this "
            f"split {size}. Each member's own run gives its training."
        ]
    origin = "pretrained weights" if network.pretrained else "random weights"
    if model["fine_tuned"]:
        origin = "a trained model"
    elif network.weights:
        origin = "given weights"
    # timm also takes a directory as a model name, and this text may be shared.
    encoder = "locally stored" if "local-dir:" in network.encoder else network.encoder
    architecture = {
        "lesion": f"a lesion-pointing network on the {encoder} encoder, from {origin}",
        "classifier": f"{encoder}, from {origin}",
        "cnn": f"a CNN with {', '.join(map(str, recipe.cnn.filters))} filters, from scratch",
        "features": f"a {network.head} head on frozen features of {encoder}, from {origin}",
    }[network.kind]
    fitting = (
        f"It trained for up to {model['steps']:,} steps of {training.batch_size} slices with "
        f"{training.optimizer} at a rate of {training.rate:g} "
        f"({training.schedule.replace('_', '-')} schedule, seed {training.seed})."
    )
    augmentation = _describe_augmentation(recipe, has_lesion_edits=model["map"] == "lesion")
    if network.traits.has_frozen_features:
        augmentation = "The features were not augmented."
        if network.head != "dense":
            fitting = "The head was fitted with scikit-learn's defaults."
    if recipe.distillation.teacher:
        fitting += " It was also trained to agree with a teacher network."
    return [f"The model was {architecture} {size}.", fitting, augmentation]


def _describe_augmentation(recipe: Recipe, *, has_lesion_edits: bool) -> str:
    settings = recipe.augment.model_dump()
    active = {key: value for key, value in settings.items() if value and value != (1, 1)}
    parts = [text.format(active[key]) for key, text in _AUGMENTATIONS.items() if key in active]
    edits = [f"{key} {value}".lower() for key, value in active.items() if key not in _AUGMENTATIONS]
    if has_lesion_edits and edits:
        parts.append(f"tumorscope's synthetic edits ({', '.join(edits)})")
    if not parts:
        return "No augmentation was used."
    return f"Training data, and no other, was augmented with {', '.join(parts)}."


def _describe_operating_points(metrics: Mapping[str, Any]) -> list[str]:
    units = {metrics["unit"], "studies"} if metrics["cohort"] else {metrics["unit"]}
    return [
        f"The model calls {unit} a tumor from a tumor probability of {threshold:.3g}."
        for unit, threshold in metrics["operating_point"].items()
        if unit in units and threshold is not None
    ]


def _describe_partition(partition: Mapping[str, Any]) -> str:
    parts = [
        f"{format_count(partition[key]['slices'], 'slices')} in "
        f"{format_count(partition[key]['groups'], 'groups')} for {purpose}"
        for key, purpose in (("train", "training"), ("validation",) * 2, ("test", "testing"))
    ]
    return f"Fold {partition['fold']} had {parts[0]}, {parts[1]} and {parts[2]}."


def _describe_masks(metrics: Mapping[str, Any], has_masks: bool) -> list[str]:
    if not has_masks:
        return ["The reference standard was the data's own labels."]
    counted = "every non-zero mask value counted as tumor"
    if labels := metrics["mask_labels"]:
        counted = f"the mask labels that counted as tumor were {', '.join(map(str, labels))}"
    return [
        f"The reference standard was the data's own labels and masks, and {counted}.",
        "Dice compared core with core, or whole tumor with whole tumor, and a miss scored 0.",
    ]


def _describe_cohort(metrics: Mapping[str, Any]) -> list[str]:
    if not (cohort := metrics["cohort"]) or not cohort["studies"]:
        return []
    labels = ", ".join(f"{count:,} {label}" for label, count in cohort["labels"].items())
    sentences = [
        f"The test cohort had {format_count(cohort['studies'], 'studies')} ({labels}) of "
        f"{format_count(cohort['patients'], 'patients')}; the sequences of one patient and date "
        "formed one study."
    ]
    if cohort["studies_with_mask"]:
        sentences.append(
            f"In the {format_count(cohort['studies_with_mask'], 'studies')} with a tumor mask, "
            "Dice was taken in 3-D. HD95 was the larger directed 95th percentile of surface "
            "distances, and is undefined for a miss. Lesions were 26-connected components; a "
            f"reference lesion (the largest, or any of at least {MIN_REFERENCE_LESION_ML:g} ml) "
            "was detected if a predicted one overlapped it, and a predicted lesion was false if "
            "it overlapped no reference tumor."
        )
    return sentences


def _describe_statistics(metrics: Mapping[str, Any]) -> str:
    text = (
        "Uncertain answers count by their label and rejected ones as wrong. Intervals are 95% "
        f"percentile intervals from {RESAMPLE_COUNT:,} Bayesian-bootstrap resamples of whole "
        "groups. For bounded metrics each resample has one added group with the extreme value, "
        "which keeps intervals valid for few groups; other metrics get none from fewer than "
        f"{MIN_GROUPS_WITHOUT_BOUNDS} groups."
    )
    if metrics["patients"]:
        text += " Sensitivity and specificity per patient have Wilson intervals."
    return text
