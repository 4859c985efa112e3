"""Pools sized to the cores that this process may use."""

import math
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path


def count_usable_cores() -> int:
    """Return the number of cores left by CPU affinity, a cgroup quota and `OMP_NUM_THREADS`.

    `loky.cpu_count` does much the same, but importing loky adds 5% to the start of `predict`.
    """
    affinity = getattr(os, "sched_getaffinity", None)
    limits = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    with suppress(ValueError):
        limits.append(int(os.environ.get("OMP_NUM_THREADS", "")))
    return max(1, min(limits))


def map_items_threaded[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], *, chunk: int = 1
) -> Generator[Result, None, None]:
    """Like `map`, in order, on every usable core, with only a few results held at a time.

    Args:
        work: The function to apply. It must be thread-safe.
        items: Its inputs, which are read lazily.
        chunk: The number of items per task. Raise it where one item is quick.
    """
    return _map_in_order(ThreadPoolExecutor(count_usable_cores()), work, items, chunk)


def map_items_in_processes[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], *, chunk: int = 1
) -> Generator[Result, None, None]:
    """Like `map_items_threaded`, for many small jobs that would contend for the GIL.

    The pool takes about a second to start. loky's workers, unlike the standard library's, do not
    run the user's script again.

    Args:
        work: The function to apply. It, the items and the results must be picklable.
        items: Its inputs, which are read lazily.
        chunk: The number of items per task.
    """
    import loky

    environment = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    # glibc would hand each image's buffers back to the system, and fault them in again.
    environment |= dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**25))
    pool = loky.ProcessPoolExecutor(
        min(count_usable_cores(), loky.cpu_count()),  # loky knows Windows's limit on workers.
        initializer=_exit_with_parent,
        initargs=(os.getpid(),),
        env=environment,
    )
    return _map_in_order(pool, work, items, chunk)


def _map_in_order[Item, Result](
    pool: Executor, work: Callable[[Item], Result], items: Iterable[Item], chunk: int
) -> Generator[Result, None, None]:
    remaining = iter(items)
    max_pending = 2 * count_usable_cores()
    pending: deque[Future[list[Result]]] = deque()
    with pool:
        try:
            while batch := list(islice(remaining, chunk)):
                pending.append(pool.submit(list, map(work, batch)))
                if len(pending) > max_pending:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def _exit_with_parent(parent_pid: int) -> None:
    """Leave Ctrl-C to the parent, and exit if it is killed."""

    def watch_parent() -> None:
        while os.getppid() == parent_pid or os.name == "nt":
            time.sleep(0.5)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch_parent, daemon=True).start()
