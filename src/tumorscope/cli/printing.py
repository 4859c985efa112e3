"""Results as lines on the terminal."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tumorscope.utils.progress import escape_control_characters

if TYPE_CHECKING:
    from tumorscope.runs.directory import Run


def print_lines(*lines: str) -> None:
    """Print each of `lines` as exactly one line, with any control characters spelled out."""
    for line in lines:
        print(escape_control_characters(line))


def print_run_summary(run: "Run") -> None:
    from tumorscope.reporting.explanations import describe_caveats, describe_split

    metrics = run.metrics
    print_lines(
        *_format_scores(metrics),
        *describe_split(metrics),
        *describe_caveats(metrics),
        f"Model: {run.model}",
        f"Report: {run.report}",
    )


def print_evaluation_summary(metrics: Mapping[str, Any]) -> None:
    from tumorscope.reporting.explanations import describe_evaluation

    print_lines(*_format_scores(metrics), *describe_evaluation(metrics), metrics["notice"])


def print_leaderboard(comparison: Mapping[str, Any]) -> None:
    from tumorscope.reporting.text import format_estimate

    print_lines(comparison["headline"])
    for entry in comparison["leaderboard"]:
        print_lines(f"{entry['name']}: {format_estimate(entry['accuracy_per_picture'])} per image")
    print_lines(*(difference["statement"] for difference in comparison["differences"]))


def print_recipes(name: str | None) -> None:
    """Print the recipe `name` in full, or else list the built-in recipes and papers."""
    from tumorscope.recipes.loading import format_recipe, list_builtin_recipes, load_recipe
    from tumorscope.recipes.papers import list_papers, load_paper

    if name:
        print_lines(*format_recipe(load_recipe(name)).splitlines())
        return
    print_lines("Recipes:")
    print_lines(*(f"  {key:<24}{load_recipe(key).description}" for key in list_builtin_recipes()))
    print_lines("Papers, for `tumorscope reproduce`:")
    print_lines(*(f"  {key:<24}{load_paper(key).title}" for key in list_papers()))


def _format_scores(metrics: Mapping[str, Any]) -> list[str]:
    """Format `metrics`. Those of older runs lack the keys that are read with `get`."""
    from tumorscope.reporting.text import format_count, format_estimate

    if not metrics["files"]:
        return []
    unit, estimates = metrics.get("unit", "slices"), metrics["per_file"]
    lines = []
    if metrics["accuracy"] is not None:
        if unit == "slices":
            per_image = format_estimate(metrics["per_picture"]["accuracy"])
            lines.append(f"Accuracy per distinct image: {per_image}")
        else:
            per_patient = format_estimate(metrics["per_group"]["accuracy"])
            lines.append(f"Accuracy per patient: {per_patient}")
        count = format_count(metrics["files"], unit)
        lines.append(f"Accuracy on {count}: {format_estimate(estimates['accuracy'])}")
    recalls = metrics["recall"].items()
    if parts := [f"{name} {recall:.1%}" for name, recall in recalls if recall is not None]:
        lines.append(f"Recall: {', '.join(parts)}")
    if metrics["tumor_auc"] is not None:
        auc = format_estimate(estimates["tumor"]["auc"], as_percent=False)
        lines.append(f"Tumor or not, AUC: {auc}")
    if metrics["dice"] is not None and unit == "slices":
        lines.append(f"Dice: {format_estimate(estimates['dice'], as_percent=False)}")
    if metrics["missed_tumors"] is not None and estimates["tumor"].get("missed"):
        lines.append(f"Missed tumors: {metrics['missed_tumors']:,}")
    if len(sources := metrics.get("sources", {})) > 1:
        lines += [
            f"Accuracy on {name}: {format_estimate(summary['accuracy'])}"
            for name, summary in sources.items()
        ]
    return lines + _format_cohort(metrics)


def _format_cohort(metrics: Mapping[str, Any]) -> list[str]:
    from tumorscope.reporting.text import format_count, format_estimate

    lines = []
    if patients := metrics.get("patients"):
        lines += [
            f"{key.capitalize()} per patient: {format_estimate(patients[key])}"
            for key in ("sensitivity", "specificity")
            if patients[key]
        ]
    if not (cohort := metrics.get("cohort")):
        return lines
    if cohort["dice"]:
        count = format_count(cohort["studies_with_mask"], "studies")
        lines.append(f"3-D Dice on {count}: {format_estimate(cohort['dice'], as_percent=False)}")
    for name, summary in cohort["compartments"].items():
        if summary["dice"] and summary["dice"] != cohort["dice"]:
            dice = format_estimate(summary["dice"], as_percent=False)
            lines.append(f"3-D Dice of the {'core' if name == 'core' else 'whole tumor'}: {dice}")
    if (distance := cohort["hd95_mm"]["median"]) is not None:
        lines.append(f"Median HD95: {distance:.1f} mm")
    lesions = cohort["lesions"]
    if lesions["recall"]:
        lines.append(f"Lesions detected: {lesions['detected']:,} of {lesions['reference']:,}")
    if lesions["false_per_study"]:
        lines.append(f"False lesions per study: {lesions['false_per_study']['value']:.2f}")
    return lines
