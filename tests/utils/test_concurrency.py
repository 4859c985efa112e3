import itertools

import pytest

from tumorscope.utils.concurrency import count_usable_cores, map_items_threaded


@pytest.mark.parametrize(("value", "is_limited"), [("1", True), ("0", True), ("4,2", False)])
def test_omp_num_threads_limits_the_cores_if_it_is_a_number(monkeypatch, value, is_limited):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    available_count = count_usable_cores()
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert count_usable_cores() == (1 if is_limited else available_count)


def test_threads_keep_the_order_and_read_an_endless_input_lazily():
    results = map_items_threaded(str, itertools.count(), chunk=3)
    assert list(itertools.islice(results, 50)) == [str(number) for number in range(50)]
    results.close()
