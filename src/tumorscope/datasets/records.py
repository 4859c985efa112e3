"""Reading fixed-size records from memory-mapped shards, with a bounded resident set."""

import mmap
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import numpy as np

# Pages that were read count as the process's memory until they are released, so a larger cache
# is released at intervals. The system keeps those pages cached for as long as it has room.
_MAX_RESIDENT_BYTES = 2**30
_READS_PER_RELEASE = 256


class Records:
    """The records of `dtype` in the mapped `shards`, read from disk as they are needed."""

    def __init__(self, shards: Sequence[mmap.mmap], dtype: np.dtype) -> None:
        self._shards = list(shards)
        self._dtype = dtype
        self._arrays = [np.frombuffer(shard, dtype) for shard in shards]
        self._starts = np.cumsum([0, *map(len, self._arrays)])
        self._read_counter = count(1)
        self._is_large = sum(map(len, shards)) > _MAX_RESIDENT_BYTES

    @classmethod
    def concatenate(cls, parts: Sequence["Records"]) -> "Records":
        return cls([shard for part in parts for shard in part._shards], parts[0]._dtype)

    def __getitem__(self, index: int) -> np.void:
        if self._is_large and next(self._read_counter) % _READS_PER_RELEASE == 0:
            self._release_pages()
        shard_index = int(np.searchsorted(self._starts, index, side="right")) - 1
        return self._arrays[shard_index][index - self._starts[shard_index]]

    def read_column(self, name: str, indices: np.ndarray | None = None) -> np.ndarray:
        """Return the field `name` of the records at `indices`, or of all records."""
        indices = np.arange(self._starts[-1]) if indices is None else indices
        field = self._dtype[name]
        column = np.empty((len(indices), *field.shape), field.base)
        for position, index in enumerate(indices.tolist()):
            column[position] = self[index][name]
        return column

    def _release_pages(self) -> None:
        if hasattr(mmap, "MADV_DONTNEED"):  # Windows trims a process's working set itself.
            for shard in self._shards:
                shard.madvise(mmap.MADV_DONTNEED)


def map_shard(path: Path) -> mmap.mmap:
    """Map the non-empty file at `path` read-only. The mapping outlives a deletion of the file."""
    with path.open("rb") as stream:
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
