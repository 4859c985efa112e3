"""A run is a directory of readable files, each written atomically."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tumorscope.inference.migrations import migrate_run_plan
from tumorscope.utils.errors import InputError, UsageError
from tumorscope.utils.files import read_json, write_json

FORMAT_VERSION = 2
FOLD_RESULT_NAME = "result.json"
WEIGHTS_NAME = "weights.safetensors"
_LOCK = ".lock"


@dataclass(frozen=True)
class Run:
    """A finished run. `tumorscope.load(run)` opens its model."""

    folder: Path
    """The run directory."""

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def model(self) -> Path:
        return self.folder / "model.onnx"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def metrics(self) -> dict[str, Any]:
        return read_json(self.folder / "metrics.json")

    @property
    def finished(self) -> bool:
        """`metrics.json` is written last."""
        return (self.folder / "metrics.json").exists()

    def get_fold_directory(self, fold: int | None) -> Path:
        return self.folder / "folds" / ("all" if fold is None else str(fold))

    def read_plan(self) -> dict[str, Any] | None:
        """Return the options, recipe and data digest in `run.json`, or `None` without that file."""
        path = self.folder / "run.json"
        if not path.exists():
            return None
        plan = read_json(path)
        if plan.get("format_version", 0) > FORMAT_VERSION:
            raise InputError(path, "a newer tumorscope wrote this run; upgrade to open it")
        return migrate_run_plan(plan)

    def write_plan(self, plan: dict[str, Any]) -> None:
        write_json(self.folder / "run.json", {"format_version": FORMAT_VERSION, **plan})


def require_empty_directory(directory: Path, advice: str = "Choose another --out.") -> None:
    """Raise `UsageError` with `advice` if `directory` holds files, so that none is overwritten."""
    if directory.exists() and (
        not directory.is_dir() or any(not file.name.startswith(".") for file in directory.iterdir())
    ):
        raise UsageError(f"{directory} already exists and is not empty. {advice}")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Lock `directory` against a second process. If it is new and stays empty, remove it."""
    created = not directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise UsageError(f"Another tumorscope process is working in {directory}.") from error
    try:
        for leftover in directory.rglob(".partial-*"):
            leftover.unlink()
        yield
    finally:
        lock.release()
        with suppress(OSError):
            (directory / _LOCK).unlink(missing_ok=True)
        if created and not any(directory.iterdir()):
            shutil.rmtree(directory)
