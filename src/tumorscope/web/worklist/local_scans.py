"""The scans that `tumorscope serve PATH...` opens: inputs, or the results of `predict --out`."""

import csv
import json
import os
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from tumorscope.inference.finding import Finding, PredictionResult
from tumorscope.io.read_errors import wrap_read_errors
from tumorscope.io.sources import StudySource, find_studies
from tumorscope.reporting.finding_exports import read_masks
from tumorscope.reporting.finding_files import FINDINGS_FILE
from tumorscope.reporting.finding_journal import JOURNAL_FILE, InputState, read_journal
from tumorscope.transforms.registration import align_study
from tumorscope.utils.errors import InputError, UsageError
from tumorscope.utils.files import PathArg, unescape_formula
from tumorscope.utils.temporary import TemporaryStorage
from tumorscope.web.worklist.export import SCANS_DIRECTORY
from tumorscope.web.worklist.scans import Prediction, Scan


@dataclass(frozen=True)
class _StoredFinding:
    """A finding of an output directory. Only a journal gives its source's `key` and `state`."""

    finding: Finding
    stem: str
    key: str | None = None
    state: InputState | None = None


def find_local_scans(path: PathArg, storage: TemporaryStorage) -> list[Scan]:
    """Return the scans at `path`. The findings of an output directory are not predicted again.

    Args:
        path: What `predict` takes, or a directory that it wrote.
        storage: Where zips are extracted.
    """
    if not os.path.exists(path):
        raise UsageError(f"{path}: no such file or directory")
    if not Path(path, FINDINGS_FILE).is_file():
        studies = find_studies(Path(path), storage, name=os.fspath(path))
        return [Scan(study.name, study) for study in studies]
    output = _OutputDirectory(Path(path), storage)
    scans = []
    for stored in output.findings:
        load_result = partial(output.load_result, stored) if stored.stem else None
        scans.append(Scan(stored.finding.path, prediction=Prediction(stored.finding, load_result)))
    return scans


class _OutputDirectory:
    """An output directory of `predict`, whose inputs are found and read on demand."""

    def __init__(self, directory: Path, storage: TemporaryStorage) -> None:
        self._directory = directory
        # What the findings' paths may be relative to, if the directory has moved with its inputs.
        self._bases = [Path(), directory.absolute().parent]
        self._find_studies = cache(lambda path, name: find_studies(path, storage, name=name))
        if not (directory / JOURNAL_FILE).is_file():
            self.findings = _read_tables(directory)
            return
        header, records = read_journal(directory)
        self._bases.insert(0, Path(header.working_directory))
        self.findings = [
            _StoredFinding(record.written.finding, record.written.stem, record.key, record.state)
            for record in records
        ]

    def load_result(self, stored: _StoredFinding) -> PredictionResult:
        """Return `stored` with the pixels of its input and with its masks."""
        finding = stored.finding
        source = self._find_source(stored)
        state = InputState.from_files(source.files)
        is_same_path = state and stored.state and state.first_file == stored.state.first_file
        if is_same_path and state != stored.state:
            raise InputError(finding.path, "it has changed since this finding was made")
        variants = source.list_variants()
        source = next((item for item in variants if item.primary.title == finding.series), source)
        study = align_study(source.read())
        result = PredictionResult(finding, study.primary, study=study)
        return read_masks(self._directory, stored.stem, result)

    def _find_source(self, stored: _StoredFinding) -> StudySource:
        exported_scans = self._directory / SCANS_DIRECTORY / stored.stem
        if exported_scans.is_dir():
            return self._find_studies(exported_scans, stored.finding.path)[0]
        for base in self._bases:
            for name in _list_search_roots(base, Path(stored.finding.path)):
                for source in self._find_studies(base / name, str(name)):
                    if _is_source_of(source, stored):
                        return source
        raise InputError(
            stored.finding.path,
            "the scan was not found; start serve in the directory where predict ran",
        )


def _list_search_roots(base: Path, name: Path) -> list[Path]:
    """Return the paths under `base` whose search may give a study called `name`."""
    if (base / name).is_file():
        return [name, name.parent]  # A study of several files may be named by one of them.
    if (base / name).is_dir():
        return [name]
    return [parent for parent in name.parents if (base / parent).is_file()]  # Inside a zip.


def _is_source_of(source: StudySource, stored: _StoredFinding) -> bool:
    if stored.key is not None:
        return _normalize_key(source.key) == _normalize_key(stored.key)
    is_complete = len(source.series) >= len(stored.finding.sequences)
    return is_complete and Path(source.name) == Path(stored.finding.path)


def _normalize_key(key: str) -> list[Path]:
    return [Path(part) for part in key.split("#")]


def _read_tables(directory: Path) -> list[_StoredFinding]:
    """Read a directory without a journal: an export of the viewer, or one from version 0.4."""
    with wrap_read_errors(directory / FINDINGS_FILE, "JSON"):
        lines = (directory / FINDINGS_FILE).read_bytes().splitlines()
        findings = [Finding.from_dict(json.loads(line)) for line in lines]
    table_path = directory / "findings.csv"
    with (
        wrap_read_errors(table_path, "CSV"),
        table_path.open(encoding="utf-8-sig", newline="") as stream,
    ):
        # Paths may repeat, and the user may have sorted the table.
        stems: dict[str, deque[str]] = defaultdict(deque)
        for row in csv.DictReader(stream):
            stems[unescape_formula(row["path"])].append(unescape_formula(row["files"]))
    return [
        _StoredFinding(finding, stems[finding.path].popleft() if stems[finding.path] else "")
        for finding in findings
    ]
