"""`tumorscope compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tumorscope.evaluation.comparison import compare_tables
from tumorscope.reporting.comparison_report import write_comparison
from tumorscope.runs.directory import require_empty_directory
from tumorscope.utils.files import PathArg


def compare(runs: Sequence[PathArg], *, out: PathArg) -> dict[str, Any]:
    """Rank runs by accuracy, and test their differences on the test set that they share.

    >>> tumorscope.compare(["runs/a", "runs/b"], out="comparison")["headline"]

    Args:
        runs: Runs, output directories of `evaluate`, or tables with `path,label,predicted`.
        out: A new or empty directory for the report.

    Returns:
        The content of `comparison.json`.
    """
    require_empty_directory(Path(out))
    return write_comparison(Path(out), compare_tables([Path(run) for run in runs]))
