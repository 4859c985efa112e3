"""Numbers and users' text, formatted for pages, Markdown and the terminal."""

import html
import math
import re

from tumorscope.metrics.intervals import Estimate
from tumorscope.utils.progress import escape_control_characters

# An underscore between two letters or digits is not markup, and a colon is only in a link.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$#{}]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")
_SINGULARS = {"studies": "study"}


def escape_markdown(text: str) -> str:
    """Return `text` as one line that Markdown renders literally."""
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", escape_control_characters(text))
    return html.escape(escaped, quote=False)


def format_percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1%}"


def format_decimal(value: float | None, digits: int = 3) -> str:
    return "–" if value is None else f"{value:z.{digits}f}"


def format_count(count: int, plural: str) -> str:
    """Return `count` with the noun `plural`, or with its singular."""
    singular = _SINGULARS.get(plural, plural.removesuffix("s"))
    return f"{count:,} {singular if count == 1 else plural}"


def format_interval(estimate: Estimate, *, as_percent: bool = True, separator: str = " to ") -> str:
    """Return the ends of `estimate`, rounded outward, or "" if it has no interval."""
    if estimate["low"] is None or estimate["high"] is None:
        return ""
    low = math.floor(estimate["low"] * 1000 + 1e-9) / 1000
    high = math.ceil(estimate["high"] * 1000 - 1e-9) / 1000
    return separator.join(map(format_percent if as_percent else format_decimal, (low, high)))


def format_estimate(estimate: Estimate | None, *, as_percent: bool = True) -> str:
    """Return the value of `estimate` with its interval, for running text."""
    if estimate is None:
        return "undefined"
    value = (format_percent if as_percent else format_decimal)(estimate["value"])
    interval = format_interval(estimate, as_percent=as_percent)
    return f"{value} (95% interval {interval})" if interval else value
