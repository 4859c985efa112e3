"""Log messages and progress, always on stderr."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import accumulate

log = logging.getLogger("tumorscope")
_LOG_INTERVAL_SECONDS = 20


class _StderrHandler(logging.Handler):
    """Prints each record as exactly one line, to whatever `sys.stderr` is at that time."""

    def emit(self, record: logging.LogRecord) -> None:
        print(escape_control_characters(record.getMessage()), file=sys.stderr, flush=True)


log.addHandler(_StderrHandler())
log.setLevel(logging.INFO)
log.propagate = False


def escape_control_characters(text: str) -> str:
    """Return `text` as one line, with line breaks and other control characters escaped.

    A file name or a label can then neither control the terminal nor forge a line of output.
    """
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_duration(seconds: float) -> str:
    """Return `seconds` in seconds, minutes or hours, whichever suits its magnitude."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def track_progress(
    title: str, total: int, done: int = 0, cost: Callable[[int], float] = lambda index: 1
) -> Iterator[Callable[[], None]]:
    """Yield a function to call per finished item: a bar on a terminal, a few lines in a log.

    Args:
        title: The label of the bar or of the log lines.
        total: The number of items.
        done: The number of items that are already finished.
        cost: The relative duration of the item at an index, where items differ.
    """
    cumulative_costs = [0.0, *accumulate(map(cost, range(total)))]
    initial_cost = cumulative_costs[done]
    start_time = last_log_time = time.monotonic()
    bar = None
    if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        description = escape(escape_control_characters(title))
        task = bar.add_task(description, total=cumulative_costs[-1], completed=int(initial_cost))

    def advance_progress() -> None:
        nonlocal done, last_log_time
        done += 1
        now = time.monotonic()
        if bar:
            bar.update(task, completed=cumulative_costs[done])
        elif now - last_log_time > _LOG_INTERVAL_SECONDS:
            seconds_per_cost = (now - start_time) / (cumulative_costs[done] - initial_cost)
            remaining = seconds_per_cost * (cumulative_costs[-1] - cumulative_costs[done])
            log.info(f"{title}: {done:,} of {total:,}, about {format_duration(remaining)} left")
            last_log_time = now

    with bar or nullcontext():
        yield advance_progress
