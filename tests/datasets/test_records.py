import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tumorscope.datasets import records
from tumorscope.datasets.records import Records, map_shard

DTYPE = np.dtype([("image", np.uint8, (40, 40)), ("number", np.int32)])


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(0, 10**6))
def test_releasing_pages_keeps_every_record_readable(tmp_path_factory, shard_lengths, seed):
    directory = tmp_path_factory.mktemp("shards")
    rng = np.random.default_rng(seed)
    expected = np.frombuffer(rng.bytes(sum(shard_lengths) * DTYPE.itemsize), DTYPE)
    indices = rng.integers(len(expected), size=20)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "_MAX_RESIDENT_BYTES", 0)
        patch.setattr(records, "_READS_PER_RELEASE", 3)
        parts = []
        for number, shard in enumerate(np.split(expected, np.cumsum(shard_lengths)[:-1])):
            shard.tofile(path := directory / str(number))
            parts.append(Records([map_shard(path)], DTYPE))
        joined = Records.concatenate([Records([], DTYPE), *parts])
        first = joined[0]
        assert np.array_equal(joined.read_column("image", indices), expected["image"][indices])
        assert np.array_equal(joined.read_column("number"), expected["number"])
        assert first == expected[0]
