"""`tumorscope serve`."""

import socket
from collections.abc import Sequence

import uvicorn

from tumorscope.inference.model import Model
from tumorscope.utils.errors import TumorscopeError, UsageError
from tumorscope.utils.files import PathArg
from tumorscope.utils.progress import log
from tumorscope.utils.temporary import TemporaryStorage, install_cleanup_handlers
from tumorscope.web.access import is_loopback
from tumorscope.web.app import STATIC_DIRECTORY, create_app
from tumorscope.web.worklist.local_scans import find_local_scans

_MIN_TOKEN_LENGTH = 16


def run_server(
    model: PathArg | None, paths: Sequence[PathArg] = (), *, host: str, port: int, token: str | None
) -> None:
    """Serve the viewer and the API until the process is interrupted.

    Args:
        model: A run, a model file, or `None` for the shipped model.
        paths: Scans, or output directories of `predict`, that each worklist starts with.
        host: The address to listen on. Any but loopback needs `token`.
        port: The port, or 0 for a free one.
        token: The secret that clients must send.
    """
    if not token and not is_loopback(host):
        raise UsageError(f"Serving on '{host}' opens it to the network, so set TUMORSCOPE_TOKEN.")
    if token and (len(token) < _MIN_TOKEN_LENGTH or not token.isascii()):
        raise UsageError(f"The token needs at least {_MIN_TOKEN_LENGTH} ASCII characters.")
    install_cleanup_handlers()
    with TemporaryStorage() as storage:
        scans = [scan for path in paths for scan in find_local_scans(path, storage)]
        app = create_app(Model(model), token=token or None, initial_scans=scans)
        listener = _create_listener(host, port)
        address = _format_address(host, listener.getsockname()[1])
        log.info(f"The viewer is at http://{address}/ (Ctrl-C stops it and deletes its uploads).")
        if not (STATIC_DIRECTORY / "vendor/niivue.js").is_file():
            log.warning(
                "The viewer cannot show images, because NiiVue was not bundled. "
                "Install Node.js with npm, and then install tumorscope again."
            )
        config = uvicorn.Config(app, log_level="warning", server_header=False)
        uvicorn.Server(config).run([listener])


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise TumorscopeError(
            f"Cannot listen on {_format_address(host, port)} ({error.strerror}). "
            "Try another --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
