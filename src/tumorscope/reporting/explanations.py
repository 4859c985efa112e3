"""What qualifies a score, as sentences for reports and the terminal. They hold no paths."""

from collections.abc import Mapping
from typing import Any

from tumorscope.datasets.splits import describe_leakage
from tumorscope.reporting.text import format_count

EXCLUSION_REASONS = {
    "unreadable": "unreadable or refused",
    "training_image": "with an image that the model learned from",
    "training_patient": "of a patient that the model learned from",
    "no_mask": "with a diagnosis but no mask",
}
"""The keys of `exclusions` in the metrics, and how reports word them."""
BASELINE_NAMES = {
    "majority": "Always the most common class",
    "metadata": "Image size, file size and format",
    "thumbnails": "Nearest neighbor on 32 x 32 thumbnails",
}


def describe_split(metrics: Mapping[str, Any]) -> list[str]:
    """Return how the test set of the run with `metrics` was chosen, and what leaks into it."""
    split = metrics["split"]
    folds = f"each of {split['folds']} folds"
    if len(split["tested_folds"]) == 1:
        folds = f"fold {split['tested_folds'][0]}"
        if not split["from_file"]:
            folds += f" of {split['folds']} folds"
    if split["from_file"]:
        folds += ", taken from a file"
    if split["method"] == "released":
        sentences = ["The test set is the one released with the data, for comparison with papers."]
    elif split["method"] == "random":
        sentences = [f"The test set is {folds}, drawn at random by slice."]
    else:
        sides = "on two sides, validation included"
        if not split.get("has_grouped_validation", True):
            sides = "both in it and outside it"
        sentences = [
            f"The test set is {folds}. No known patient and no copy of an image is {sides}."
        ]
        if unknown_count := split["unknown_patient_files"]:
            sentences.append(
                f"The patient is unknown for {unknown_count:,} of {split['data_files']:,} slices, "
                "so the score is on unseen patients where known, unseen images otherwise."
            )
        else:
            sentences.append("Every slice has a known patient, so the split is patient-disjoint.")
    if split["method"] != "grouped":
        sentences.append(describe_leakage(split["leakage"]))
        if split["leakage"]["same_group"]:
            sentences.append("This score does not measure performance on new patients.")
    if split["sat_out"]:
        sentences.append(
            f"The given folds cut through groups, so {split['sat_out']:,} slices were left out of "
            "training while their group was tested."
        )
    if split["known_to_starting_model"]:
        sentences.append(
            f"{split['known_to_starting_model']:,} slices were kept out of the test set because "
            "the starting model had learned from their image or patient."
        )
    if split["nickparvar_version"]:
        sentences.append(
            f"The data is version {split['nickparvar_version']} of the Kaggle set by Nickparvar; "
            "scores do not compare across its versions."
        )
    return sentences


def describe_model(metrics: Mapping[str, Any]) -> str:
    """Return how `model.onnx` relates to the scores in a run's `metrics`."""
    model = metrics["model"]
    text = "model.onnx is the very file that was scored."
    if model["trained_on_all_folds"]:
        text = (
            "Each fold was scored by its own model. model.onnx is one more model, trained the same "
            "way on all folds and calibrated on validation data; it has no test score of its own."
        )
    if model["outlined"]:
        text += (
            f" The shipped model outlined the lesions of {model['outlined']:,} training images "
            "that had no mask. Those outlines carry no label, and no Dice is taken against them."
        )
    elif model["map"] != "lesion":
        text += (
            " It learned from labels alone, so it cannot outline a lesion and may rely on the "
            "scanner sequence."
        )
    return text


def describe_evaluation(metrics: Mapping[str, Any]) -> list[str]:
    """Return what `evaluate` left out, and how it counted the rest."""
    sentences = describe_exclusions(metrics)
    if not metrics["left_out"]["files"]:
        sentences.append("No image or patient here was recognized from the model's training data.")
    if emptied_classes := metrics["left_out"]["emptied_classes"]:
        sentences.append(
            f"That leaves nothing of {', '.join(emptied_classes)}, so there is no overall "
            "score, only the recall of each class that remains."
        )
    return sentences + describe_caveats(metrics)


def describe_exclusions(metrics: Mapping[str, Any]) -> list[str]:
    """Return one sentence that counts the exclusions by reason, or none if there are none."""
    # A training run excludes whole files, each a slice or a volume.
    unit = "inputs" if "split" in metrics else metrics["unit"]
    parts = [
        f"{format_count(count, unit)} {EXCLUSION_REASONS[reason]}"
        for reason, count in metrics["exclusions"].items()
        if count
    ]
    return [f"Left out: {'; '.join(parts)}."] if parts else []


def describe_caveats(metrics: Mapping[str, Any]) -> list[str]:
    """Return the sentences on rejections, unknown types, patients and baselines that apply."""
    unit = metrics.get("unit", "slices")
    sentences = []
    if rejected_count := metrics.get("rejected"):
        sentences.append(
            f"The model rejected {format_count(rejected_count, unit)}. Rejections count as wrong, "
            "and are not part of AUC, ECE or log loss."
        )
    if untyped_count := metrics.get("untyped_tumors"):
        sentences.append(
            f"The tumor type is unknown for {format_count(untyped_count, unit)}. Any type is "
            "correct there, and the figures by type leave them out."
        )
    if patients := metrics.get("patients"):
        sentences.append(
            f"{patients['rule']} Uncertain studies: {patients['uncertain_studies']}. "
            f"Rejected studies: {patients['rejected_studies']}."
        )
    if unlike_count := (metrics.get("cohort") or {}).get("unlike_compartments"):
        sentences.append(
            f"In {format_count(unlike_count, 'studies')}, one of the model and the reference "
            "outlines only the core and the other only the whole tumor, which lowers Dice. "
            "Add a T2 or FLAIR for the whole tumor, or choose the core with --mask-label."
        )
    for name, scores in (metrics.get("baselines") or {}).items():
        if scores["accuracy"] >= metrics["accuracy"]:
            sentences.append(
                f"The model does no better than the baseline '{BASELINE_NAMES[name]}', which "
                f"scores {scores['accuracy']:.1%} per slice."
            )
    return sentences
