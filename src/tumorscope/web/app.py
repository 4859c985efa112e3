"""The ASGI application: the viewer's files and the HTTP API."""

import errno
import mimetypes
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.resources import files
from typing import Any

import anyio
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from tumorscope import __version__
from tumorscope.inference.model import Model
from tumorscope.metrics.summary import NOTICE
from tumorscope.reporting.descriptions import describe_scope
from tumorscope.utils.errors import TumorscopeError
from tumorscope.utils.temporary import create_temporary_directory
from tumorscope.web.access import AccessMiddleware, Limits
from tumorscope.web.prediction_routes import build_prediction_router
from tumorscope.web.scheduler import Scheduler
from tumorscope.web.worklist import image_routes, routes
from tumorscope.web.worklist.scans import Scan
from tumorscope.web.worklist.service import WorklistService

STATIC_DIRECTORY = files("tumorscope.web") / "static"


def create_app(
    model: Model,
    *,
    token: str | None = None,
    limits: Limits | None = None,
    initial_scans: Sequence[Scan] = (),
) -> FastAPI:
    """Return the viewer and the API.

    Args:
        model: The model that predicts.
        token: The secret that clients must send. Without it, only loopback names are answered.
        limits: The limits on uploads and on concurrent requests.
        initial_scans: What each client's worklist starts with.
    """
    limits = limits or Limits()
    scheduler = Scheduler()

    @asynccontextmanager
    async def run_lifespan(app: FastAPI) -> AsyncIterator[None]:
        with create_temporary_directory() as directory:
            async with anyio.create_task_group() as tasks:
                app.state.directory = directory
                app.state.worklists = WorklistService(model, limits, scheduler, directory, tasks)
                app.state.worklists.add_initial_scans(initial_scans)
                yield
                tasks.cancel_scope.cancel()

    # FastAPI's own documentation pages load scripts from the internet, so they are off.
    app = FastAPI(
        title="tumorscope",
        version=__version__,
        description=NOTICE,
        docs_url=None,
        redoc_url=None,
        lifespan=run_lifespan,
    )
    app.add_middleware(AccessMiddleware, limits=limits, token=token)
    for error_type in (TumorscopeError, OSError, MemoryError):
        app.add_exception_handler(error_type, _build_error_response)

    @app.get("/health")
    async def get_health() -> dict[str, str]:
        """Answers as long as the server runs."""
        return {"status": "ok", "version": __version__}

    @app.get("/api/model")
    async def get_model() -> dict[str, Any]:
        """The model's classes, and what it can tell."""
        metadata = model.metadata
        return {
            "classes": metadata.classes,
            "negative": metadata.negative_class,
            "map": metadata.map,
            "scope": describe_scope(metadata),
        }

    app.include_router(build_prediction_router(model, limits, scheduler))
    app.include_router(routes.router)
    app.include_router(image_routes.router)
    # The Windows registry may map .js to text/plain, which browsers refuse to run as a module.
    mimetypes.add_type("text/javascript", ".js")
    app.mount("/", StaticFiles(directory=str(STATIC_DIRECTORY), html=True))
    return app


def _build_error_response(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, TumorscopeError):
        return JSONResponse({"detail": str(error)}, 400)
    if not isinstance(error, OSError):
        return JSONResponse({"detail": "The server does not have enough memory for this."}, 507)
    detail = f"The server could not use its temporary files: {error.strerror}."
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return JSONResponse({"detail": detail}, 503, {"Retry-After": "1"})
    return JSONResponse({"detail": detail}, 507)
