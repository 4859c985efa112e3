"""What the routes that take uploads share."""

from pathlib import Path
from typing import Any

import anyio
from fastapi import HTTPException, Request

from tumorscope.io.sources import StudySource
from tumorscope.web.access import Limits
from tumorscope.web.multipart import receive_files
from tumorscope.web.uploads import DirectoryStorage, find_uploaded_studies

_FILES_SCHEMA = {"type": "array", "items": {"type": "string", "format": "binary"}}
_FORM_SCHEMA = {"type": "object", "required": ["files"], "properties": {"files": _FILES_SCHEMA}}
UPLOAD_OPENAPI = {
    "requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM_SCHEMA}}}
}
UPLOAD_ERRORS: dict[int | str, dict[str, Any]] = {
    400: {"description": "No scan was sent."},
    401: {"description": "The token is missing or wrong."},
    403: {"description": "The Host or Origin header is foreign."},
    408: {"description": "The upload stalled."},
    413: {"description": "The upload is past the size limit."},
    503: {"description": "The queue is full."},
    507: {"description": "The server has no room for the upload."},
}


async def receive_studies(request: Request, directory: Path, limits: Limits) -> list[StudySource]:
    """Store the files of `request` under `directory`, and return the studies that they form."""
    root = directory / "upload"
    files = await receive_files(request, root, limits.files)
    studies = await anyio.to_thread.run_sync(
        find_uploaded_studies, files, root, DirectoryStorage(directory), limits.unpacked_bytes
    )
    if not studies:
        raise HTTPException(400, "These files hold no images, DICOM series or volumes.")
    return studies
