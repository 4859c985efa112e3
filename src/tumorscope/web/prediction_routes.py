"""The stateless routes. Each upload is deleted before its response ends."""

import base64
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Depends, Request
from fastapi.responses import JSONResponse, StreamingResponse

from tumorscope.inference.finding import Finding, PredictionResult
from tumorscope.inference.model import Model
from tumorscope.io.sources import StudySource
from tumorscope.reporting.finding_files import FindingWriter
from tumorscope.web.access import Limits
from tumorscope.web.previews import build_preview
from tumorscope.web.scheduler import Scheduler
from tumorscope.web.storage import create_subdirectory, move_into_zip, remove_directory
from tumorscope.web.upload_requests import UPLOAD_ERRORS, UPLOAD_OPENAPI, receive_studies


@dataclass(frozen=True)
class _Upload:
    studies: list[StudySource]
    directory: Path


def build_prediction_router(model: Model, limits: Limits, scheduler: Scheduler) -> APIRouter:
    """Return the routes /api/predict and /api/view."""
    router = APIRouter(prefix="/api", responses=UPLOAD_ERRORS)

    async def receive_upload(request: Request) -> AsyncIterator[_Upload]:
        directory = create_subdirectory(request.app.state.directory)
        try:
            yield _Upload(await receive_studies(request, directory, limits), directory)
        finally:
            await remove_directory(directory)

    def predict_finding(study: StudySource) -> dict[str, Any]:
        return model.read(study).finding.to_dict()

    @router.post("/predict", response_model=list[Finding], openapi_extra=UPLOAD_OPENAPI)
    async def predict(
        upload: Annotated[_Upload, Depends(receive_upload, scope="function")],
    ) -> JSONResponse:
        """One finding per image or study, exactly as `tumorscope predict --json` prints it."""
        findings = scheduler.map_studies(predict_finding, upload.studies)
        return JSONResponse([finding async for finding in findings])

    @router.post("/view", response_class=StreamingResponse, openapi_extra=UPLOAD_OPENAPI)
    async def view(upload: Annotated[_Upload, Depends(receive_upload)]) -> StreamingResponse:
        """JSON lines: `total`, then each `finding` with 8-bit images in `view`, then a `zip`."""
        writer = FindingWriter(upload.directory / "results", model.metadata)

        def predict_study(study: StudySource) -> tuple[PredictionResult, str]:
            result = model.read(study)
            content = {"finding": result.finding.to_dict(), "view": build_preview(result)}
            return result, json.dumps(content) + "\n"

        def build_archive_line() -> str:
            writer.finish()
            archive = move_into_zip(writer.directory, upload.directory / "results.zip")
            return json.dumps({"zip": base64.b64encode(archive.read_bytes()).decode()}) + "\n"

        async def generate_lines() -> AsyncIterator[str]:
            yield json.dumps({"total": len(upload.studies)}) + "\n"
            async for result, line in scheduler.map_studies(predict_study, upload.studies):
                await anyio.to_thread.run_sync(writer.add, result)
                del result  # Otherwise its volumes stay in memory while the next study is read.
                yield line
            yield await anyio.to_thread.run_sync(build_archive_line)

        return StreamingResponse(generate_lines(), media_type="application/x-ndjson")

    return router
