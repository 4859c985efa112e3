"""Errors of a training run that callers tell apart."""

from tumorscope.utils.errors import TumorscopeError


class DivergenceError(TumorscopeError):
    """The training loss is no longer finite."""
