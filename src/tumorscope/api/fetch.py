"""`tumorscope fetch`: public data from its publishers, checked against what it should hold."""

import hashlib
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from tumorscope.core.class_labels import normalize_class_key
from tumorscope.core.sequences import MrSequence
from tumorscope.datasets.catalog import CATALOG, PublicDataset
from tumorscope.datasets.downloads import download_dataset
from tumorscope.datasets.manifest import read_manifest
from tumorscope.datasets.rows import ManifestRow
from tumorscope.io.file_search import classify_files, walk_files
from tumorscope.io.series_source import SeriesSource
from tumorscope.utils.errors import TumorscopeError, UsageError, format_suggestion
from tumorscope.utils.files import PathArg, write_csv
from tumorscope.utils.progress import log

_IXI_NAME = re.compile(r"(IXI\d+)-([A-Za-z]+)-\d+-T1\.nii\.gz")


def fetch(name: str, *, out: PathArg = "data", version: int | None = None) -> Path:
    """Download a public data set, and return the DATA path to train on.

    Args:
        name: nickparvar, sartaj, br35h, navoneel, figshare, brisc, ixi or decathlon. For
            nickparvar the result is a manifest with figshare's patients and masks, so figshare
            is fetched too.
        out: The directory that gets one subdirectory per data set.
        version: For nickparvar, 1 (the default) or 2.
    """
    key = _resolve_catalog_key(name, version)
    dataset, directory = CATALOG[key], Path(out, key).expanduser()
    log.info(f"Credit: {dataset.credit}")
    log.info(f"Terms: {dataset.terms}")
    try:
        location = download_dataset(dataset, directory)
    except TumorscopeError:
        raise
    except Exception as error:  # kagglehub's exceptions have no common base class.
        cause = str(error) or type(error).__name__
        raise TumorscopeError(f"{name} could not be downloaded: {cause}") from error
    needs_manifest = name == "ixi" or bool(dataset.class_directories)
    rows = _list_rows(dataset, location) if needs_manifest else read_manifest(location).rows
    _verify_rows(dataset, location, rows)
    if name == "nickparvar":
        return _link_to_figshare(location, directory.with_name(f"{key}-linked"))
    return _write_manifest(directory, rows) if needs_manifest else location


def compute_contents_digest(files: Iterable[Path]) -> str:
    """Return a digest of `files` that depends on neither their names nor their order."""
    digests = sorted(hashlib.sha256(file.read_bytes()).digest() for file in files)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def _resolve_catalog_key(name: str, version: int | None) -> str:
    names = [key for key in CATALOG if "-v" not in key]
    if name not in names:
        raise UsageError(
            f"fetch knows {', '.join(names)}, not '{name}'.{format_suggestion(name, names)}"
        )
    if version is not None and (name != "nickparvar" or version not in (1, 2)):
        raise UsageError("Only nickparvar has versions to choose from: 1 and 2.")
    return "nickparvar-v2" if version == 2 else name


def _list_rows(dataset: PublicDataset, location: Path) -> list[ManifestRow]:
    """Return the rows of a download that `read_manifest` cannot label by itself."""
    rows = []
    for label in dataset.class_directories:
        if (location / label).is_dir():
            sources, _ = classify_files(walk_files(location / label))
            rows += [ManifestRow(source.name, source, label) for source in sources]
    for file in walk_files(location):
        if match := _IXI_NAME.fullmatch(file.name):
            source = SeriesSource(file.name, file)
            columns = {"patient": match[1], "sequence": MrSequence.T1.value, "site": match[2]}
            rows.append(ManifestRow(file.name, source, "notumor", extra_columns=columns))
    return rows


def _verify_rows(dataset: PublicDataset, location: Path, rows: Sequence[ManifestRow]) -> None:
    labels = {row.source.path: row.label or str(row.source.read().label) for row in rows}
    counts = dict(Counter(map(normalize_class_key, labels.values())))
    if counts != dataset.counts:
        raise TumorscopeError(
            f"{location} should hold {dataset.counts}, but it holds {counts}. Remove it and retry."
        )
    if dataset.digest and dataset.digest != compute_contents_digest(labels):
        raise TumorscopeError(
            f"The files in {location} differ from the release. Remove it and retry."
        )


def _link_to_figshare(location: Path, output_directory: Path) -> Path:
    from tumorscope.api.audit import audit

    reference = fetch("figshare", out=output_directory.parent)
    if not (output_directory / "audit.json").exists():
        # An interrupted attempt leaves masks, which `audit` would not overwrite.
        shutil.rmtree(output_directory / "masks", ignore_errors=True)
        audit(location, out=output_directory, link=reference)
    return output_directory / "linked.csv"


def _write_manifest(directory: Path, rows: Iterable[ManifestRow]) -> Path:
    entries = []
    for row in rows:
        file = row.source.path
        path = file.relative_to(directory) if file.is_relative_to(directory) else file.absolute()
        entries.append({"path": path.as_posix(), "label": row.label, **row.extra_columns})
    write_csv(manifest := directory / "manifest.csv", entries)
    return manifest
