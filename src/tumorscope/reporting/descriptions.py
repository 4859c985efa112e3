"""Models and findings as text for the terminal."""

from tumorscope.inference.finding import Finding
from tumorscope.inference.finding_text import describe_finding_lines
from tumorscope.inference.metadata import ModelMetadata
from tumorscope.metrics.summary import NOTICE
from tumorscope.utils.progress import escape_control_characters

_TYPE_COUNTS = {1: "one kind", 2: "two kinds", 3: "three kinds"}


def describe_scope(metadata: ModelMetadata) -> str:
    """Return which tumor types the model of `metadata` knows, and the research notice."""
    tumor_types = [
        name
        for index, name in enumerate(metadata.classes)
        if index != metadata.negative_class_index
    ]
    if len(tumor_types) == 1 and tumor_types[0].lower() in ("yes", "tumor"):
        return f"This model only tells tumor from none. {NOTICE}"
    count = _TYPE_COUNTS.get(len(tumor_types), f"{len(tumor_types)} kinds")
    scope = f"This model knows only {count} of tumor: {', '.join(tumor_types)}."
    if metadata.negative_class_index is None:
        scope += " It has no tumor-free class, so it cannot tell whether there is a tumor."
    return f"{scope} {NOTICE}"


def describe_finding(finding: Finding) -> str:
    """Return `finding` as lines of text that are safe to print, whatever its path holds."""
    return "\n".join(map(escape_control_characters, describe_finding_lines(finding)))
