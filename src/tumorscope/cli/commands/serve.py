"""The `serve` command."""

from typing import Annotated

import typer

from tumorscope.cli.options import ModelOption, build_option
from tumorscope.utils.errors import require_extra


def serve(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            help="Scans to open, or output directories of predict.", metavar="[PATH]..."
        ),
    ] = None,
    model: ModelOption = None,
    port: Annotated[int, build_option("Default: 8000.", metavar="N", min=0, max=65535)] = 8000,
    host: Annotated[
        str, build_option("Default: 127.0.0.1. Any other address needs a token.")
    ] = "127.0.0.1",
    token: Annotated[
        str | None, build_option("The secret that clients must send.", envvar="TUMORSCOPE_TOKEN")
    ] = None,
) -> None:
    """Open the viewer and the HTTP API on this machine."""
    require_extra("serve")
    from tumorscope.web.server import run_server

    run_server(model, paths or (), host=host, port=port, token=token)
