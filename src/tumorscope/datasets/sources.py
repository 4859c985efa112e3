"""Joining several data sources into one dataset."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tumorscope.core.class_labels import unify_labels
from tumorscope.datasets.dataset import Dataset
from tumorscope.datasets.records import Records
from tumorscope.datasets.rows import Manifest


def concatenate_datasets(datasets: Sequence[Dataset]) -> Dataset:
    """Join `datasets`, one per source, with one spelling for each class.

    With several sources, each row's path and patient get the source's name as a prefix, because
    two sources may use the same file names and IDs for different people.
    """
    if len(datasets) == 1:
        return datasets[0]
    names = _name_sources([dataset.table.origin for dataset in datasets])
    records = Records.concatenate([dataset.records for dataset in datasets])
    joined = Dataset(Manifest(datasets[0].table.origin, []), [], records, [], {}, [], names)
    for source_index, (name, dataset) in enumerate(zip(names, datasets, strict=True)):
        rows = {
            id(row): replace(
                row, path=f"{name}/{row.path}", patient=row.patient and f"{name}/{row.patient}"
            )
            for row in dataset.table.rows
        }
        joined.table.rows.extend(rows.values())
        joined.slices += [
            replace(
                item,
                row=rows[id(item.row)],
                patient=item.patient and f"{name}/{item.patient}",
                source_index=source_index,
            )
            for item in dataset.slices
        ]
        joined.studies += [
            replace(item, row=rows[id(item.row)], patient=item.patient and f"{name}/{item.patient}")
            for item in dataset.studies
        ]
        joined.unreadable |= {f"{name}/{path}": text for path, text in dataset.unreadable.items()}
        joined.notes += [f"{name}: {note}" for note in dataset.notes]
    labels = {item.label for item in joined.slices} | {item.row_label for item in joined.slices}
    return joined.rename_labels(unify_labels(labels, {}))


def count_shared_patient_ids(datasets: Sequence[Dataset]) -> int:
    """Return how many patient IDs occur in more than one of `datasets`."""
    counts = Counter(
        patient for dataset in datasets for patient in {item.patient for item in dataset.slices}
    )
    return sum(count > 1 for patient, count in counts.items() if patient is not None)


def _name_sources(origins: Sequence[Path]) -> list[str]:
    """Return each origin's stem, or its directory's name, or a numbered stem: the first unique."""
    resolved = [origin.resolve() for origin in origins]
    for names in ([path.stem for path in resolved], [path.parent.name for path in resolved]):
        if len(set(names)) == len(names):
            return names
    return [f"{path.stem}-{number}" for number, path in enumerate(resolved, 1)]
