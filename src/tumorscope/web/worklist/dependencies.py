"""The request parameters that identify a worklist and its entries."""

from typing import Annotated

from fastapi import Depends, Header, HTTPException, Request

from tumorscope.web.worklist.entries import Entry, Worklist
from tumorscope.web.worklist.service import WorklistService

ID_PATTERN = r"^[0-9a-f]{32}$"


async def get_service(request: Request) -> WorklistService:
    return request.app.state.worklists


ServiceParameter = Annotated[WorklistService, Depends(get_service)]


async def get_worklist(
    service: ServiceParameter,
    x_worklist: Annotated[
        str, Header(pattern=ID_PATTERN, description="128 random bits that the client keeps secret.")
    ],
) -> Worklist:
    return service.get_worklist(x_worklist)


WorklistParameter = Annotated[Worklist, Depends(get_worklist)]


async def get_entry(worklist: WorklistParameter, scan_id: str) -> Entry:
    if scan_id not in worklist.entries:
        raise HTTPException(404, "The server no longer has this scan.")
    return worklist.entries[scan_id]


EntryParameter = Annotated[Entry, Depends(get_entry)]
