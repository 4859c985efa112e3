"""Converting a decoder's exception into an error that names the file."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike

import numpy as np

from tumorscope.utils.errors import InputError, TumorscopeError

_RESOURCE_ERRNOS = {errno.ENOMEM, errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE}
# OpenCV, ITK and zlib report a failed allocation with their general exception types.
_ALLOCATION_FAILURE = re.compile(r"Failed to allocate|bad_alloc|[Ii]nsufficient memory")


class ResourceError(InputError):
    """An input that could not be read for lack of memory, disk space or file descriptors.

    The file itself may be valid, so this error must not be cached.
    """


@contextmanager
def wrap_read_errors(path: str | PathLike[str], kind: str) -> Iterator[None]:
    """Convert any exception of the block to an `InputError` or a `ResourceError`.

    Format libraries raise nearly every exception type on damaged bytes, so all are caught.

    Args:
        path: The file that the block reads.
        kind: The name of its format, for the message.
    """
    try:
        # A damaged header can hold any number, and its values are checked after they are combined.
        with np.errstate(all="ignore"):
            yield
    except TumorscopeError:
        raise
    except Exception as error:
        if isinstance(error, MemoryError) or _ALLOCATION_FAILURE.search(str(error)):
            raise ResourceError(path, "there is not enough free memory to read it") from error
        if isinstance(error, OSError) and error.strerror:
            if error.errno in _RESOURCE_ERRNOS:
                raise ResourceError(path, error.strerror.lower()) from error
            if error.filename:
                raise InputError(path, error.strerror.lower()) from error
        raise InputError(
            path, f"this {kind} file is damaged or cut short ({sanitize_error(error)})"
        ) from error


def sanitize_error(error: Exception) -> str:
    """Return the message of `error` up to its first quoted value, which may identify a patient."""
    unquoted = re.split(r"(?<!\w)b?['\"]", " ".join(str(error).split()))[0]
    return unquoted[:160].strip(" :,(") or type(error).__name__
