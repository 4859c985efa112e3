"""The routes that fill, list, correct, export and clear a worklist."""

import pathlib
from collections.abc import AsyncIterator
from typing import Annotated, Any

import anyio
from fastapi import APIRouter, Depends, HTTPException, Path, Request
from fastapi.responses import FileResponse, JSONResponse

from tumorscope.web.storage import create_subdirectory, remove_directory
from tumorscope.web.upload_requests import UPLOAD_ERRORS, UPLOAD_OPENAPI, receive_studies
from tumorscope.web.worklist.corrections import Correction, apply_correction
from tumorscope.web.worklist.dependencies import (
    ID_PATTERN,
    EntryParameter,
    ServiceParameter,
    WorklistParameter,
)
from tumorscope.web.worklist.export import ExportItem, write_export

router = APIRouter(prefix="/api/worklist", tags=["viewer"])


@router.get("")
async def list_changes(
    service: ServiceParameter, worklist: WorklistParameter, instance: str = "", since: int = 0
) -> JSONResponse:
    """The entries changed and the IDs removed after revision `since` of `instance`, or else all."""
    since = since if instance == worklist.instance else 0
    changed = [entry for entry in worklist.entries.values() if entry.revision > since]
    removals = worklist.removal_revisions.items()
    content = {
        "instance": worklist.instance,
        "revision": service.advance_revision(),
        "entries": [entry.to_dict(service.labels) for entry in changed],
        "removed": [entry_id for entry_id, revision in removals if revision > since],
    }
    return JSONResponse(content)


@router.get("/settings")
async def get_settings(service: ServiceParameter) -> dict[str, Any]:
    """Where the server keeps scans, how much one upload may hold, and the labels to choose from."""
    return {
        "directory": str(service.directory.parent),
        "limits": {"files": service.limits.files, "upload_bytes": service.limits.upload_bytes},
        "labels": service.labels.classes,
    }


@router.post(
    "/uploads/{upload_id}", status_code=202, responses=UPLOAD_ERRORS, openapi_extra=UPLOAD_OPENAPI
)
async def add_upload(
    request: Request,
    service: ServiceParameter,
    worklist: WorklistParameter,
    upload_id: Annotated[str, Path(pattern=ID_PATTERN)],
) -> dict[str, int]:
    """Append the uploaded scans, which are then predicted. A repeated `upload_id` adds nothing."""
    directory = create_subdirectory(service.directory)
    added_count = 0
    try:
        studies = await receive_studies(request, directory, service.limits)
        if upload_id not in worklist.upload_ids:
            service.add_studies(worklist, studies, directory)
            worklist.upload_ids.add(upload_id)
            added_count = len(studies)
    finally:
        if not added_count:
            await remove_directory(directory)
    return {"added": added_count}


@router.delete("")
async def clear_worklist(service: ServiceParameter, worklist: WorklistParameter) -> None:
    """Remove every entry, and delete the uploads."""
    await service.remove_entries(worklist, list(worklist.entries.values()))


@router.delete("/scans/{scan_id}")
async def remove_scan(
    service: ServiceParameter, worklist: WorklistParameter, entry: EntryParameter
) -> None:
    """Remove one entry."""
    await service.remove_entries(worklist, [entry])


@router.patch("/scans/{scan_id}")
async def correct_scan(
    service: ServiceParameter, entry: EntryParameter, correction: Correction
) -> JSONResponse:
    """Apply one correction, and return the entry with its new measures."""
    await apply_correction(service, entry, correction)
    return JSONResponse(entry.to_dict(service.labels))


async def _create_export_directory(service: ServiceParameter) -> AsyncIterator[pathlib.Path]:
    directory = create_subdirectory(service.directory)
    try:
        yield directory
    finally:
        await remove_directory(directory)


@router.get("/export", response_class=FileResponse)
async def export_worklist(
    service: ServiceParameter,
    worklist: WorklistParameter,
    directory: Annotated[pathlib.Path, Depends(_create_export_directory)],
) -> FileResponse:
    """A zip of what `predict --out` writes, after corrections, with the scans and a manifest."""
    items = {
        entry: ExportItem(entry.scan.prediction, entry.edits, entry.identity)
        for entry in worklist.entries.values()
        if entry.scan.prediction is not None
    }
    if not items:
        raise HTTPException(400, "No scan has been read yet.")
    path = await anyio.to_thread.run_sync(
        write_export, directory, list(items.values()), service.model.metadata
    )
    for entry, item in items.items():
        if entry.exported_edits != item.edits:
            entry.exported_edits = item.edits
            entry.own_revision = service.advance_revision()
    return FileResponse(path, filename="tumorscope-results.zip")
