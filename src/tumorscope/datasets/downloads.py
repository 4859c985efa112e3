"""Downloading a public data set, so that an interrupted attempt never blocks the next."""

import os
import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path

from tumorscope.datasets.catalog import Download, PublicDataset
from tumorscope.io.archives import extract_archive
from tumorscope.io.file_search import is_system_file

# The Decathlon's test images have no labels.
_UNLABELED_DIRECTORY = "imagesTs"


def download_dataset(dataset: PublicDataset, directory: Path) -> Path:
    """Download `dataset` unless `directory` already holds it, and return where its files are.

    That is `directory`, except on Kaggle and Colab, which mount their own read-only copy.
    """
    if directory.is_dir() and not all(map(_is_leftover, directory.iterdir())):
        return directory
    staging = directory.with_name(f".{directory.name}-download")
    contents = staging / "contents"
    shutil.rmtree(contents, ignore_errors=True)
    contents.mkdir(parents=True)
    if dataset.kaggle:
        location = _download_from_kaggle(dataset.kaggle, contents)
    else:
        location = _download_archives(dataset.archives, staging, contents)
    if location.samefile(contents):
        shutil.rmtree(directory, ignore_errors=True)
        location = contents.rename(directory)
    shutil.rmtree(staging)
    return location


def _is_leftover(path: Path) -> bool:
    """Return whether `path` is a partial download, or a manifest of a copy that was mounted."""
    return path.suffix == ".archive" or path.name in (".zips", "manifest.csv")


def _download_from_kaggle(handle: str, directory: Path) -> Path:
    os.environ.setdefault("KAGGLEHUB_VERBOSITY", "error")
    import kagglehub

    return Path(kagglehub.dataset_download(handle, output_dir=str(directory)))


def _download_archives(archives: Sequence[Download], staging: Path, directory: Path) -> Path:
    """Extract `archives` into `directory`. Those in `staging` from an earlier attempt are kept."""
    import pooch

    for archive in archives:
        name = archive.url.rpartition("/")[2]
        path = Path(pooch.retrieve(archive.url, archive.checksum, name, staging))
        if path.suffix == ".tar":
            with tarfile.open(path) as tar:
                tar.extractall(directory, filter(_is_needed, tar), filter="data")
        else:
            extract_archive(path, directory)
    return directory


def _is_needed(member: tarfile.TarInfo) -> bool:
    parts = Path(member.name).parts
    return not any(is_system_file(part) or part == _UNLABELED_DIRECTORY for part in parts)
