"""Decoded slices on disk, in shards that are memory-mapped when read.

A shard is named after its files' paths, sizes and times, so a changed file is decoded again
with its shard and nothing else. Shards are written atomically and never changed, which lets runs
share them without locks.
"""

import hashlib
import json
import os
import shutil
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from tumorscope.datasets.records import Records, map_shard
from tumorscope.datasets.rows import Manifest, ManifestRow
from tumorscope.utils.concurrency import (
    count_usable_cores,
    map_items_in_processes,
    map_items_threaded,
)
from tumorscope.utils.files import (
    create_cache_subdirectory,
    get_cache_directory,
    write_file_atomically,
    write_json,
)
from tumorscope.utils.progress import track_progress

# Raise this when decoding, preprocessing or fingerprints change what a shard would hold.
_VERSION = 2
_IMAGES_PER_SHARD = 1024
_VOLUMES_PER_SHARD = 16
_ROWS_FOR_PROCESSES = 1500
_VOLUMES_FOR_PROCESSES = 12
_SUBDIRECTORIES = ("slices", "zips", "features")

DecodedRow = tuple[np.ndarray, Mapping[str, Any]]
"""A row's records, and its metadata as JSON values."""


class _ShardIndex(TypedDict):
    rows: list[Mapping[str, Any]]
    bytes: int
    checksum: int


def load_cached_records(
    table: Manifest, variant: str, dtype: np.dtype, decode: Callable[[ManifestRow], DecodedRow]
) -> tuple[Records, list[Mapping[str, Any]]]:
    """Return the records of all rows and each row's metadata, decoding what the cache lacks.

    Args:
        table: The rows.
        variant: Text that differs between decoders that would give different records.
        dtype: The type of a record.
        decode: A picklable function. A row whose metadata has a true `is_transient` is decoded
            again next time.
    """
    key = _hash_json([str(table.origin.resolve()), variant, _VERSION])
    directory = create_cache_subdirectory("slices") / key
    shard_rows = [
        (directory / _hash_json([_describe_inputs(row) for row in rows]), rows)
        for rows in _partition_rows(table.rows)
    ]
    indexes = {path: _read_valid_index(path) for path, _ in shard_rows}
    stale_rows = [row for path, rows in shard_rows if not indexes[path] for row in rows]
    volume_count = sum(row.source.is_volume for row in stale_rows)
    is_large = len(stale_rows) > _ROWS_FOR_PROCESSES or volume_count > _VOLUMES_FOR_PROCESSES
    use_processes = is_large and count_usable_cores() > 1
    map_items = map_items_in_processes if use_processes else map_items_threaded
    decoded = map_items(decode, stale_rows, chunk=1 if volume_count else 32)
    shards = []
    row_metadata = []
    with track_progress("Reading", len(stale_rows)) as advance, closing(decoded):
        for path, rows in shard_rows:
            index = indexes[path] or _write_shard(path, islice(decoded, len(rows)), advance)
            row_metadata += index["rows"]
            if index["bytes"]:
                shards.append(map_shard(path))
    for file in directory.iterdir():
        with suppress(OSError):  # Windows keeps a shard that another run has open.
            is_partial = file.name.startswith(".") and time.time() - file.stat().st_mtime < 3600
            if file.with_suffix("") not in indexes and not is_partial:
                file.unlink()
    return Records(shards, dtype), row_metadata


def compute_cache_size() -> int:
    """Return the bytes that tumorscope keeps in the cache directory."""
    files = (file for name in _SUBDIRECTORIES for file in (get_cache_directory() / name).rglob("*"))
    return sum(file.stat().st_size for file in files if file.is_file())


def clear_cache() -> None:
    """Remove what tumorscope put in the cache directory, and nothing else that may be there."""
    for name in _SUBDIRECTORIES:
        shutil.rmtree(get_cache_directory() / name, ignore_errors=True)


def _partition_rows(rows: Sequence[ManifestRow]) -> Iterator[Sequence[ManifestRow]]:
    """Cut after rows picked by their names, so that adding a row invalidates one shard only."""
    start = 0
    for end, row in enumerate(rows, 1):
        period = _VOLUMES_PER_SHARD if row.source.is_volume else _IMAGES_PER_SHARD
        if zlib.crc32(os.fsencode(row.path)) % period == 0 or end == len(rows):
            yield rows[start:end]
            start = end


def _describe_inputs(row: ManifestRow) -> list[Any]:
    files = row.source.files
    description: list[Any] = [row.path, row.label, row.sequence, row.mask_type]
    description += [row.source.channel, row.source.sequence, row.mask_sequence, repr(row.outlines)]
    for file in filter(None, [*files, row.mask]):
        with suppress(OSError, ValueError):
            status = file.stat()
            description += [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        description.append(file.name)
    return description


def _hash_json(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:24]


def _read_valid_index(path: Path) -> _ShardIndex | None:
    with suppress(OSError, ValueError, KeyError, TypeError), path.open("rb") as stream:
        index = json.loads(path.with_suffix(".json").read_bytes())
        checksum = 0
        while block := stream.read(2**22):
            checksum = zlib.crc32(block, checksum)
        is_intact = zlib.crc32(json.dumps(index["rows"]).encode(), checksum) == index["checksum"]
        if is_intact and not any(row.get("is_transient") for row in index["rows"]):
            return index
    return None


def _write_shard(
    path: Path, decoded: Iterator[DecodedRow], advance: Callable[[], None]
) -> _ShardIndex:
    rows = []
    checksum = 0
    with write_file_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        for records, metadata in decoded:
            content = records.tobytes()
            stream.write(content)
            checksum = zlib.crc32(content, checksum)
            rows.append(metadata)
            advance()
        size = stream.tell()
    checksum = zlib.crc32(json.dumps(rows).encode(), checksum)
    index = _ShardIndex(rows=rows, bytes=size, checksum=checksum)
    write_json(path.with_suffix(".json"), index)
    return index
