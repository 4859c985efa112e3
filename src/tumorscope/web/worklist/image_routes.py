"""The routes from which the browser loads one scan's voxels, or a later date aligned to it."""

import gzip
from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Response
from fastapi.responses import JSONResponse

from tumorscope.inference.finding import PredictionResult
from tumorscope.web.worklist.comparison import Comparison
from tumorscope.web.worklist.dependencies import (
    EntryParameter,
    ServiceParameter,
    WorklistParameter,
    get_entry,
)
from tumorscope.web.worklist.display import DisplayGrid, describe_view, list_series, resample_series
from tumorscope.web.worklist.review import get_label_map

_BINARY = "application/octet-stream"

router = APIRouter(prefix="/api/worklist/scans/{scan_id}", tags=["viewer"])


async def _load_comparison(
    service: ServiceParameter, worklist: WorklistParameter, entry: EntryParameter, earlier_id: str
) -> Comparison:
    earlier = await get_entry(worklist, earlier_id)
    patients = {item.get_identity()[0] for item in (earlier, entry)} - {None}
    if len(patients) > 1:
        raise HTTPException(400, "These scans are of different patients.")
    versions = (earlier.scan, earlier.edits), (entry.scan, entry.edits)
    return await service.run_on_pixels(lambda: service.compare_versions(*versions))


async def _load_result(
    service: ServiceParameter,
    worklist: WorklistParameter,
    entry: EntryParameter,
    aligned_to: str | None = None,
) -> PredictionResult:
    if aligned_to is not None:
        return (await _load_comparison(service, worklist, entry, aligned_to)).aligned_result
    version = entry.scan, entry.edits
    return await service.run_on_pixels(lambda: service.load_version(version)[0])


ResultParameter = Annotated[PredictionResult, Depends(_load_result)]


@router.get("/view")
async def get_view(service: ServiceParameter, result: ResultParameter) -> JSONResponse:
    """The scan's grid, its sequences, and the voxel of each lesion."""
    label_map = get_label_map(result)
    outlined = {"core": label_map.has_core, "whole": label_map.has_whole}
    compartments = [name for name, is_outlined in outlined.items() if is_outlined]
    return JSONResponse(await service.run_on_pixels(lambda: describe_view(result, compartments)))


@router.get("/image", response_class=Response)
async def get_image(service: ServiceParameter, result: ResultParameter, sequence: str) -> Response:
    """One sequence as NIfTI, at its full bit depth, on the grid that `view` describes."""
    series = list_series(result).get(sequence)
    if series is None:
        raise HTTPException(404, f"This scan has no sequence '{sequence}'.")

    def encode_image(grid: DisplayGrid) -> bytes:
        return grid.encode_nifti(resample_series(series, grid.scan))

    return await _build_response(service, result, encode_image)


@router.get("/heat-map", response_class=Response)
async def get_heat_map(service: ServiceParameter, result: ResultParameter) -> Response:
    """A plain classifier's heat map as NIfTI."""
    heat = result.heat
    if heat is None:
        raise HTTPException(404, "This scan has no heat map.")
    return await _build_response(service, result, lambda grid: grid.encode_nifti(heat))


@router.get("/mask", response_class=Response)
async def get_mask(service: ServiceParameter, result: ResultParameter) -> Response:
    """One byte per voxel, with x fastest: 1 for the core and 2 for the rest of the whole tumor."""

    def encode_mask(grid: DisplayGrid) -> bytes:
        return gzip.compress(grid.to_display(get_label_map(result).values).tobytes("F"), 1)

    response = await _build_response(service, result, encode_mask)
    response.headers["Content-Encoding"] = "gzip"
    return response


@router.get("/change")
async def get_change(comparison: Annotated[Comparison, Depends(_load_comparison)]) -> JSONResponse:
    """The change since the scan `earlier_id`, as `tumorscope track` measures it."""
    return JSONResponse(comparison.changes)


async def _build_response(
    service: ServiceParameter, result: PredictionResult, encode: Callable[[DisplayGrid], bytes]
) -> Response:
    scan = result.scan
    assert scan is not None
    content = await service.run_on_pixels(lambda: encode(DisplayGrid(scan)))
    return Response(content, media_type=_BINARY)
