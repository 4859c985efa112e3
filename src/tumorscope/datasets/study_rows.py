"""Expanding a study into one manifest row per series."""

from dataclasses import replace
from typing import Any

from tumorscope.datasets.rows import ManifestRow
from tumorscope.io.study_source import StudySource


def build_study_rows(study: StudySource, label: str, **fields: Any) -> list[ManifestRow]:
    """Return a row for each series of `study` that is read, with the primary one first.

    Args:
        study: The study. Its mask and date apply where `fields` give none.
        label: Its class.
        fields: Other fields of `ManifestRow`. A `sequence` selects among several series.
    """
    sources = [*study.series, *study.candidates]
    fields["mask"] = fields.get("mask") or study.mask
    fields["date"] = fields.get("date") or study.date
    if len(sources) > 1 and fields.get("sequence"):
        sources = [source for source in sources if source.sequence == fields["sequence"]] or sources
    if len(sources) == 1:
        return [ManifestRow(sources[0].name, sources[0], label, **fields)]
    fields |= {"sequence": None, "mask_sequence": sources[0].sequence}
    rows = []
    names = set()
    for index, source in enumerate(sources):
        # The channels of a file, and the series in one directory, have the same name.
        name = f"{source.name}#{index + 1}" if source.name in names else source.name
        names.add(source.name)
        rows.append(ManifestRow(name, replace(source, name=name), label, **fields))
    return rows
