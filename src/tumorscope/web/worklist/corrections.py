"""The corrections that a client can send, and their effect on an entry."""

import datetime
from functools import partial
from typing import Annotated, Literal

from fastapi import HTTPException
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt

from tumorscope.inference.finding import PredictionResult
from tumorscope.web.worklist.display import DisplayGrid
from tumorscope.web.worklist.entries import Entry
from tumorscope.web.worklist.export import encode_mask_file
from tumorscope.web.worklist.review import (
    Action,
    Edit,
    LabelSet,
    build_label_edit,
    build_lesion_edit,
    build_paint_edit,
)
from tumorscope.web.worklist.service import WorklistService


class _Request(BaseModel):
    request_id: str | None = Field(None, max_length=64)
    """A request that repeats the previous ID is not applied again."""


class PaintRequest(_Request):
    action: Literal["paint"]
    runs: list[tuple[NonNegativeInt, PositiveInt]]
    """The (start, length) of each run of voxels, in the order of the mask route."""
    value: Literal[0, 1, 2]


class LesionRequest(_Request):
    action: Literal["accept_lesion", "reject_lesion"]
    lesion: PositiveInt
    revision: int | None = None
    """The entry's revision in which the lesion has that number."""


class LabelRequest(_Request):
    action: Literal["set_label"]
    label: str


class IdentityRequest(_Request):
    action: Literal["identify"]
    patient: str | None = Field(None, max_length=200)
    date: datetime.date | None = None


class PlainRequest(_Request):
    action: Literal["accept", "undo"]


Correction = Annotated[
    PaintRequest | LesionRequest | LabelRequest | IdentityRequest | PlainRequest,
    Field(discriminator="action"),
]


async def apply_correction(service: WorklistService, entry: Entry, request: Correction) -> None:
    """Apply `request` to `entry`, and measure the result. A refused request changes nothing."""
    async with entry.lock:
        if request.request_id is not None and request.request_id == entry.last_request_id:
            return
        if isinstance(request, IdentityRequest):
            date = request.date.isoformat() if request.date else None
            entry.identity = (request.patient or "").strip() or None, date
        else:
            await _update_edits(service, entry, request)
        entry.last_request_id = request.request_id
        entry.own_revision = service.advance_revision()


async def _update_edits(
    service: WorklistService,
    entry: Entry,
    request: PaintRequest | LesionRequest | LabelRequest | PlainRequest,
) -> None:
    if (
        isinstance(request, LesionRequest)
        and (request.revision or entry.revision) < entry.mask_revision
    ):
        raise HTTPException(409, "The lesions were renumbered in the meantime. Choose again.")
    current, _ = await service.run_on_pixels(
        partial(service.load_version, (entry.scan, entry.edits))
    )
    if request.action == "undo":
        changed_edits = entry.edits[-1:]
        edits = entry.edits[:-1]
    else:
        edit = await service.run_on_pixels(partial(_build_edit, current, request, service.labels))
        changed_edits = (edit,)
        edits = (*entry.edits, edit)
    result, review = await service.run_on_pixels(partial(service.load_version, (entry.scan, edits)))
    mask_file = None
    if review.changes:
        encode = partial(encode_mask_file, result, entry.id, service.directory)
        mask_file = await service.run_on_pixels(encode)
    entry.edits = edits
    entry.corrected_finding = result.finding
    entry.review = review
    entry.mask_file = mask_file
    if any(edit.value is not None for edit in changed_edits):
        entry.mask_revision = service.advance_revision()


def _build_edit(
    result: PredictionResult,
    request: PaintRequest | LesionRequest | LabelRequest | PlainRequest,
    labels: LabelSet,
) -> Edit:
    assert result.scan is not None
    if isinstance(request, PaintRequest):
        indices = DisplayGrid(result.scan).convert_runs(request.runs)
        return build_paint_edit(result, indices, request.value)
    if isinstance(request, LesionRequest):
        return build_lesion_edit(result, request.lesion, Action(request.action))
    if isinstance(request, LabelRequest):
        return build_label_edit(result, request.label, labels)
    if result.finding.label is None:
        raise HTTPException(400, "This scan has no label to accept. Set one instead.")
    return Edit(Action.ACCEPT)
