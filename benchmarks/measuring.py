"""What the benchmark scripts share."""

import csv
import subprocess
import sys
import time
from typing import NamedTuple

TUMORSCOPE = [sys.executable, "-m", "tumorscope"]
# Linux passes a parent's peak memory on to its children, so a small process starts the command.
_LAUNCHER_CODE = """
import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.run(sys.argv[1:]).returncode
seconds = time.perf_counter() - started
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(seconds, peak / (2**20 if sys.platform == "darwin" else 2**10))
sys.exit(status)
"""


class CommandCost(NamedTuple):
    seconds: float
    megabytes: float
    output: str

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


class CommandError(RuntimeError):
    """A measured command exited with a non-zero status. The message is its stderr."""


def measure_command(*command):
    """Return the wall time, peak memory and stdout of `command`, from process start to exit."""
    launch = [sys.executable, "-c", _LAUNCHER_CODE, *map(str, command)]
    result = subprocess.run(launch, capture_output=True, encoding="utf-8")
    if result.returncode:
        raise CommandError(f"exit status {result.returncode}: {result.stderr[-2000:]}")
    output, _, figures = result.stdout.rstrip().rpartition("\n")
    return CommandCost(*map(float, figures.split()), output)


def measure_call(function):
    """Call `function` without arguments, and return its wall time in seconds and its result."""
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def read_rows(path):
    """Return the lines of the CSV file `path` as dictionaries."""
    with open(path, encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def format_interval(figure):
    """Return a metric's `value`, `low` and `high` as text. The bounds may be `None`."""
    if figure["low"] is None:
        return f"{figure['value']:.3f}"
    return f"{figure['value']:.3f} ({figure['low']:.3f}-{figure['high']:.3f})"
