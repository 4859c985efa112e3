"""The directory that `predict --out` and the viewer's export write."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tumorscope.inference.finding import Finding, PredictionResult
from tumorscope.inference.metadata import ModelMetadata
from tumorscope.reporting.finding_exports import write_finding_files
from tumorscope.reporting.finding_report import write_finding_report
from tumorscope.reporting.finding_tables import write_finding_tables
from tumorscope.utils.files import write_file_atomically

FINDINGS_FILE = "findings.jsonl"
_SUMMARY_FILES = ("findings.csv", "lesions.csv", "report.html", "report-shareable.html")
_MAX_STEM_LENGTH = 60


@dataclass(frozen=True)
class WrittenFinding:
    """A finding whose files are on disk.

    Attributes:
        finding: The finding.
        stem: The start of its file names, or an empty string if it has no files.
        files: Its files, relative to the output directory.
    """

    finding: Finding
    stem: str
    files: list[str]


class FindingWriter:
    """Writes each result's files and its line of findings.jsonl at once, and summaries last.

    Attributes:
        directory: The output directory.
        written: What has been written. `finish` lists the findings in this order.
    """

    def __init__(self, directory: Path, metadata: ModelMetadata) -> None:
        self.directory = directory
        self.metadata = metadata
        self.written: list[WrittenFinding] = []
        self._used_stems: set[str] = set()
        self._stem_counts: dict[str, int] = {}

    def restore(self, written: Iterable[WrittenFinding]) -> None:
        """Continue after `written`, whose files are on disk, and remove outdated summaries."""
        for name in _SUMMARY_FILES:
            (self.directory / name).unlink(missing_ok=True)
        self.written = list(written)
        self._used_stems = {item.stem.casefold() for item in self.written}
        self._rewrite_findings()

    def add(self, result: PredictionResult, *, is_corrected: bool = False) -> Finding:
        """Write `result` and return its finding. `is_corrected` says that a person edited it."""
        self.append(self.write_files(result, is_corrected=is_corrected))
        return result.finding

    def write_files(
        self, result: PredictionResult, *, is_corrected: bool = False
    ) -> WrittenFinding:
        """Write the images and masks of `result` under a new stem. This is half of `add`."""
        stem = "" if result.scan is None else self._reserve_stem(result.finding.path)
        files = write_finding_files(self.directory, stem, result, is_corrected=is_corrected)
        return WrittenFinding(result.finding, stem, files)

    def append(self, item: WrittenFinding) -> None:
        """Append `item` to `written` and to findings.jsonl. This is the other half of `add`."""
        self.written.append(item)
        self.directory.mkdir(parents=True, exist_ok=True)
        with (self.directory / FINDINGS_FILE).open("ab") as stream:
            stream.write(_encode_line(item.finding))

    def finish(self, *, is_complete: bool = True) -> None:
        """Write the tables and the reports, which say so unless `is_complete`."""
        findings = [item.finding for item in self.written]
        stems = [item.stem for item in self.written]
        write_finding_tables(self.directory, findings, stems, self.metadata.classes)
        write_finding_report(
            self.directory, findings, stems, self.metadata, is_complete=is_complete
        )

    def _rewrite_findings(self) -> None:
        with (
            write_file_atomically(self.directory / FINDINGS_FILE) as temporary_path,
            temporary_path.open("wb") as stream,
        ):
            stream.writelines(_encode_line(item.finding) for item in self.written)

    def _reserve_stem(self, path: str) -> str:
        """Return `build_file_stem(path)`, with a number if it is in use in any letter case."""
        base = build_file_stem(path)
        count = self._stem_counts.get(base.casefold(), 0)
        while True:
            count += 1
            stem = base if count == 1 else f"{base}~{count}"
            if stem.casefold() not in self._used_stems:
                break
        self._stem_counts[base.casefold()] = count
        self._used_stems.add(stem.casefold())
        return stem


def build_file_stem(path: str) -> str:
    """Return the last component of `path` without its extension, as a portable file name."""
    name = re.sub(r"\.(nii\.gz|\w{1,5})$", "", PurePosixPath(path.replace("\\", "/")).name)
    stem = re.sub(r"[^\w-]+", "_", name)[:_MAX_STEM_LENGTH]
    # File systems limit names to 255 bytes, and Windows reserves the names of devices.
    stem = stem.encode()[: 3 * _MAX_STEM_LENGTH].decode(errors="ignore").strip("_") or "scan"
    return f"{stem}_" if re.fullmatch(r"(?i)con|prn|aux|nul|(com|lpt)\d", stem) else stem


def _encode_line(finding: Finding) -> bytes:
    return json.dumps(finding.to_dict()).encode() + b"\n"
