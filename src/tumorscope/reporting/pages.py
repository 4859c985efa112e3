"""Rendering the offline HTML pages."""

import base64
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from tumorscope import __version__
from tumorscope.metrics.summary import NOTICE
from tumorscope.reporting.text import format_count, format_decimal, format_interval, format_percent
from tumorscope.utils.files import write_text

# Text with a directory separator, or that ends like a file name.
_PATH_LIKE = re.compile(r"[/\\]|\.[A-Za-z]\w{1,4}$")


@dataclass(frozen=True)
class Tile:
    """A JPEG with a caption, and the path that it came from."""

    image: bytes
    caption: str
    path: str


def write_pages(directory: Path, template: str, **content: Any) -> None:
    """Write `report.html`, and `report-shareable.html`, which has no paths and no scans.

    Args:
        directory: The output directory.
        template: The template's file name. It gets `private`, which is false for the second page.
        content: The template's other variables.
    """
    for name, private in (("report.html", True), ("report-shareable.html", False)):
        page = _create_environment().get_template(template).render(private=private, **content)
        write_text(directory / name, page)


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tumorscope.reporting"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": format_percent,
        "decimal": format_decimal,
        "interval": format_interval,
        "counted": format_count,
        "thousands": "{:,}".format,
        "base64": lambda content: base64.b64encode(content).decode(),
    }
    environment.tests["path_like"] = _PATH_LIKE.search
    environment.globals |= {"notice": NOTICE, "version": __version__}
    return environment
