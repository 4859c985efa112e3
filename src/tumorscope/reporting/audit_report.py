"""The output directory of `audit`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from tumorscope.datasets.catalog import collect_credits, detect_nickparvar_version
from tumorscope.datasets.dataset import Dataset
from tumorscope.datasets.inspection import IndexPairs
from tumorscope.evaluation.audit import Audit, build_verdict
from tumorscope.evaluation.slices import map_slices
from tumorscope.metrics.summary import NOTICE, SCHEMA_VERSION
from tumorscope.reporting.audit_tables import write_audit_tables
from tumorscope.reporting.explanations import BASELINE_NAMES
from tumorscope.reporting.pages import Tile, write_pages
from tumorscope.transforms.overlays import encode_preview
from tumorscope.utils.files import write_json

_MAX_PAIR_COUNT = 8
_CLEAN_HEADLINE = "No leak or shortcut was found in this data."
_FAULTY_HEADLINE = "A score on this data, as it is given, cannot be believed."


def write_audit(directory: Path, audit: Audit) -> dict[str, Any]:
    """Write `audit` to `directory`, and return the content of `audit.json`."""
    dataset = audit.dataset
    galleries = {
        title: _draw_gallery(dataset, dataset, pairs)
        for title, pairs in audit.inspection.examples.items()
    }
    if overlap := audit.overlap:
        galleries["copies in the other set"] = _draw_gallery(dataset, overlap.other, overlap.pairs)
    if linked := audit.linked:
        galleries["labels that the reference disputes"] = _draw_gallery(
            dataset, linked.reference, linked.disputed
        )
    summary = _build_summary(audit)
    write_audit_tables(directory, audit)
    write_pages(
        directory,
        "audit.html",
        title="Data audit",
        audit=summary,
        galleries=galleries,
        baseline_names=BASELINE_NAMES,
    )
    write_json(directory / "audit.json", summary)
    return summary


def _build_summary(audit: Audit) -> dict[str, Any]:
    dataset, inspection, verdict = audit.dataset, audit.inspection, build_verdict(audit)

    def describe_slice(index: int) -> dict[str, str]:
        return {"path": dataset.slices[index].row.path, "label": dataset.slices[index].label}

    def list_paths(indices: Sequence[int]) -> list[str]:
        return [dataset.slices[index].row.path for index in indices]

    summary = {
        "schema_version": SCHEMA_VERSION,
        **asdict(inspection.counts),
        "largest_group": int(np.bincount(audit.grouping.groups).max()),
        "figshare_files": int(audit.grouping.from_figshare.sum()),
        "nickparvar_version": detect_nickparvar_version(dataset),
        "classes": {name: asdict(counts) for name, counts in inspection.class_counts.items()},
        "copies": {name: asdict(counts) for name, counts in inspection.copies.items()},
        "given_split": inspection.leakage,
        "identical_test_files": list_paths(inspection.identical_test_slices),
        "label_conflicts": [
            list(map(describe_slice, members)) for members in inspection.label_conflicts
        ],
        "baselines": {"given": inspection.given_baselines, "grouped": inspection.grouped_baselines},
        "unreadable": list(dataset.unreadable.values()),
        "blank": list_paths(inspection.blank_slices),
        "odd": [{"path": path, "reason": text} for path, text in inspection.unusual_files.items()],
        "studies": len(dataset.studies),
        "notes": dataset.notes,
        "credits": collect_credits(dataset, audit.grouping),
        "notice": NOTICE,
        "believable": not verdict.problems,
        "headline": _FAULTY_HEADLINE if verdict.problems else _CLEAN_HEADLINE,
        "verdict": verdict.problems + verdict.remarks,
    }
    if overlap := audit.overlap:
        summary["against"] = _count_shared_slices(dataset, overlap.is_shared) | {
            "other": _count_shared_slices(overlap.other, overlap.is_shared_in_other)
        }
    if linked := audit.linked:
        summary["link"] = {
            "matched": len(linked.links),
            "label_conflicts": [
                describe_slice(index) | {"reference_label": linked.reference.slices[other].label}
                for index, other in linked.disputed
            ],
        }
    return summary


def _count_shared_slices(dataset: Dataset, is_shared: np.ndarray) -> dict[str, Any]:
    counts = Counter(dataset.slices[index].label for index in np.flatnonzero(is_shared))
    by_class = dict.fromkeys(dataset.classes, 0) | counts
    return {"files": counts.total(), "of": len(is_shared), "by_class": by_class}


def _draw_gallery(left: Dataset, right: Dataset, pairs: IndexPairs) -> list[tuple[Tile, Tile]]:
    """Draw an even sample of `pairs`, which index `left` and `right`."""
    sample = np.array(pairs[:: max(1, len(pairs) // _MAX_PAIR_COUNT)][:_MAX_PAIR_COUNT], int)
    left_indices, right_indices = sample.reshape(-1, 2).T
    return list(
        zip(_draw_tiles(left, left_indices), _draw_tiles(right, right_indices), strict=True)
    )


def _draw_tiles(dataset: Dataset, indices: np.ndarray) -> list[Tile]:
    images = map_slices(
        dataset, indices, lambda _, scan, __: encode_preview(scan.slices[0], None, scan.aspect)
    )
    entries = (dataset.slices[index] for index in indices)
    return [
        Tile(image, ", ".join(filter(None, [entry.label, entry.row.split])), entry.row.path)
        for image, entry in zip(images, entries, strict=True)
    ]
