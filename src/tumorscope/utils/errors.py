"""Errors whose text is meant for the user."""

import difflib
import importlib.util
from collections.abc import Iterable
from os import PathLike

_EXTRAS = {
    "train": ("torch", "timm", "onnx", "optuna", "safetensors"),
    "serve": ("fastapi", "uvicorn", "python_multipart"),
}


class TumorscopeError(Exception):
    """Work that could not be done. The command line exits with status 1."""


class UsageError(TumorscopeError):
    """A request that makes no sense as given. The command line exits with status 2."""


class InputError(TumorscopeError):
    """A file that cannot be used, and why."""

    def __init__(self, path: str | PathLike[str], cause: str) -> None:
        super().__init__(f"{path}: {cause}")
        self.path, self.cause = str(path), cause

    def __reduce__(self) -> tuple[type["InputError"], tuple[str, str]]:
        """Support pickling, because a source that holds an error is sent to worker processes."""
        return type(self), (self.path, self.cause)


class NotScanError(InputError):
    """A valid file that holds no MR scan, such as a label map. Its finding is `rejected`."""


class NotMriError(NotScanError):
    """A valid DICOM image of another modality."""


def require_extra(extra: str) -> None:
    """Raise `UsageError` with the install command if a module of `extra` is missing."""
    if not all(map(importlib.util.find_spec, _EXTRAS[extra])):
        raise UsageError(
            f"This needs the '{extra}' extra. Run: pip install \"tumorscope[{extra}]\""
        )


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the entry of `choices` closest to `word`, if any."""
    close = difflib.get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""


def is_memory_error(error: BaseException) -> bool:
    """Return whether `error` reports a failed allocation.

    OpenCV, ONNX Runtime and SimpleITK raise their own types, which only the text distinguishes.
    """
    texts = ("bad_alloc", "bad allocation", "Failed to allocate", "Insufficient memory")
    return isinstance(error, MemoryError) or any(text in str(error) for text in texts)
