"""`tumorscope audit`."""

from pathlib import Path
from typing import Any

from tumorscope.datasets.manifest import read_manifest
from tumorscope.evaluation.audit import audit_manifest
from tumorscope.reporting.audit_report import write_audit
from tumorscope.runs.directory import require_empty_directory
from tumorscope.utils.errors import UsageError
from tumorscope.utils.files import PathArg


def audit(
    data: PathArg, *, out: PathArg, against: PathArg | None = None, link: PathArg | None = None
) -> dict[str, Any]:
    """Check whether a score on `data` can be believed.

    >>> tumorscope.audit("scans/", out="audit")["verdict"]

    Args:
        data: A manifest, a directory of classes, or a zip of one.
        out: A new or empty directory outside `data`, for the report and the cleaned manifest.
        against: Another data set, to count the images that the two share.
        link: A data set with patients and masks, to give them to the copies of its slices.

    Returns:
        The content of `audit.json`.
    """
    directory = Path(out)
    require_empty_directory(directory)
    if Path(data).resolve() in directory.resolve().parents:
        raise UsageError(f"{out} lies inside {data}, where it would be taken for a class.")
    result = audit_manifest(
        read_manifest(data),
        other=read_manifest(against) if against else None,
        reference=read_manifest(link) if link else None,
    )
    return write_audit(directory, result)
