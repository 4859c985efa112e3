"""The HTML report of `predict --out`: counts, a summary table, and an image for each lesion."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from tumorscope.inference.finding import Finding
from tumorscope.inference.finding_text import describe_sequences, describe_volumes
from tumorscope.inference.metadata import ModelMetadata
from tumorscope.reporting.descriptions import describe_scope
from tumorscope.reporting.finding_exports import list_previews
from tumorscope.reporting.finding_tables import get_largest_product
from tumorscope.reporting.pages import write_pages

# These bound the size of the page. Only rows of confident negatives are ever left out.
MAX_DETAILED_FINDINGS = 300
MAX_EMBEDDED_IMAGES = 1000
MAX_NEGATIVE_ROWS = 2000


class Category(StrEnum):
    """What a finding means to a reader, in the order of the report. Values are the headings."""

    TUMOR = "tumor"
    POSSIBLE_TUMOR = "possible tumor"
    NOT_RULED_OUT = "tumor not ruled out"
    ERROR = "unreadable"
    REJECTED = "rejected"
    NO_TUMOR = "no tumor"


_RANKS = {category: rank for rank, category in enumerate(Category)}


@dataclass
class _Entry:
    number: int
    """The position among the inputs, from 1."""
    finding: Finding
    category: Category
    previews: list[str]
    """Paths relative to the report."""
    images: list[bytes | None] = field(default_factory=list)
    """The content of each preview, where it is embedded."""


def categorize_finding(finding: Finding, negative_class: str | None) -> Category:
    """Return the category of `finding`, from a model whose tumor-free class is `negative_class`."""
    if finding.status == "error":
        return Category.ERROR
    if finding.status == "rejected":
        return Category.REJECTED
    if finding.detection == "tumor":
        return Category.TUMOR
    if finding.label != negative_class:
        return Category.POSSIBLE_TUMOR
    return Category.NO_TUMOR if finding.status == "ok" else Category.NOT_RULED_OUT


def write_finding_report(
    directory: Path,
    findings: Sequence[Finding],
    stems: Sequence[str],
    metadata: ModelMetadata,
    *,
    is_complete: bool = True,
) -> None:
    """Write report.html and report-shareable.html, with the most suspicious findings first.

    Args:
        directory: The output directory, which already holds the previews.
        findings: In the order of the inputs.
        stems: The start of each finding's file names, or an empty string if it has no files.
        metadata: The model's metadata.
        is_complete: If not, the report says that the prediction was interrupted.
    """
    entries = [
        _Entry(
            number,
            finding,
            categorize_finding(finding, metadata.negative_class),
            list_previews(stem, finding) if stem else [],
        )
        for number, (finding, stem) in enumerate(zip(findings, stems, strict=True), 1)
    ]
    entries.sort(key=_compute_sort_key)
    counts = Counter(entry.category for entry in entries)
    omitted_count = max(0, counts[Category.NO_TUMOR] - MAX_NEGATIVE_ROWS)
    detailed = entries[:MAX_DETAILED_FINDINGS]
    _embed_previews(directory, detailed)
    tumor_labels = Counter(
        entry.finding.label
        for entry in entries
        if entry.category in (Category.TUMOR, Category.POSSIBLE_TUMOR)
    )
    write_pages(
        directory,
        "findings.html",
        title="Findings",
        scope=describe_scope(metadata),
        is_complete=is_complete,
        is_heat_map=metadata.map == "heat",
        counts={category: counts[category] for category in Category},
        total=len(entries),
        tumor_labels=tumor_labels.most_common(),
        rows=entries[: len(entries) - omitted_count],
        omitted_count=omitted_count,
        detailed=detailed,
        has_volumes=any(finding.kind == "volume" for finding in findings),
        describe_sequences=describe_sequences,
        describe_volumes=describe_volumes,
        get_largest_product=get_largest_product,
    )


def _compute_sort_key(entry: _Entry) -> tuple[int, float, float]:
    finding = entry.finding
    volume_ml = finding.whole_volume_ml or finding.core_volume_ml or 0
    return _RANKS[entry.category], -(finding.tumor_probability or 0), -volume_ml


def _embed_previews(directory: Path, entries: Sequence[_Entry]) -> None:
    """Load every entry's first preview, and further ones up to `MAX_EMBEDDED_IMAGES` in all."""
    remaining = MAX_EMBEDDED_IMAGES - len(entries)
    for entry in entries:
        embedded = entry.previews[: 1 + max(remaining, 0)]
        remaining -= max(len(embedded) - 1, 0)
        paths = [directory / name for name in embedded]
        entry.images = [path.read_bytes() if path.is_file() else None for path in paths]
