"""Two dates of one patient: the change between them, and the later one on the earlier's grid."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tumorscope.core.resampling import resample_volume
from tumorscope.core.series import Series
from tumorscope.core.study import Study
from tumorscope.inference.finding import PredictionResult
from tumorscope.measurement.follow_up import FollowUp, Timepoint, compare_timepoints
from tumorscope.reporting.follow_up_text import COMPARTMENT_NAMES, describe_change
from tumorscope.utils.errors import UsageError
from tumorscope.web.worklist.display import DisplayGrid, list_series
from tumorscope.web.worklist.review import get_label_map


@dataclass(frozen=True)
class Comparison:
    """Two dates compared.

    Attributes:
        changes: `FollowUp.to_dict()`, with each change's `text`, each lesion's display `voxel`,
            and `doubts` about the two findings.
        aligned_result: The later date, registered and resampled to the earlier date's grid.
    """

    changes: dict[str, Any]
    aligned_result: PredictionResult


def compare_results(earlier: PredictionResult, later: PredictionResult) -> Comparison:
    """Compare the outlines of `later` with those of `earlier`, as `tumorscope track` does."""
    assert earlier.scan is not None and later.scan is not None
    for result in (earlier, later):
        # Its empty mask would pass for a lesion that is new or has vanished.
        if result.finding.label is None or result.compartments is None:
            raise UsageError(f"{result.finding.path} has no outline to compare. Paint one first.")
    first = Timepoint(earlier.scan, get_label_map(earlier))
    second = Timepoint(later.scan, get_label_map(later))
    follow_up = compare_timepoints([first, second])
    transform = follow_up.transforms[1]

    def align_series(series: Series) -> Series:
        assert series.geometry is not None
        slices = resample_volume(
            series.slices, series.geometry.transform(transform), first.geometry
        )
        return replace(series, slices=slices, geometry=first.geometry)

    aligned = [align_series(series) for series in list_series(later).values()]
    values = resample_volume(
        second.label_map.values, second.geometry.transform(transform), first.geometry, nearest=True
    )
    aligned_result = PredictionResult(
        later.finding,
        aligned[0],
        compartments=replace(second.label_map, values=values, geometry=first.geometry),
        study=Study({series.sequence: series for series in aligned}),
    )
    doubts = [
        f"{finding.path} is uncertain: {finding.message}"
        for finding in (earlier.finding, later.finding)
        if finding.detection == "uncertain"
    ]
    return Comparison(_describe_changes(follow_up, first) | {"doubts": doubts}, aligned_result)


def _describe_changes(follow_up: FollowUp, first: Timepoint) -> dict[str, Any]:
    content = follow_up.to_dict()
    content["compartment_name"] = COMPARTMENT_NAMES[follow_up.compartment]
    grid = DisplayGrid(first.scan)
    to_index = np.linalg.inv(first.geometry.view_affine)
    for lesion in content["lesions"]:
        index = (to_index @ [*lesion["center_mm"], 1])[:3].round()
        lesion["voxel"] = grid.to_display_voxel(
            index.clip(0, np.array(first.scan.slices.shape) - 1)
        )
    for size in (content["dates"][1], *(lesion["sizes"][1] for lesion in content["lesions"])):
        size["from_previous"]["text"] = describe_change(size["from_previous"])
    return content
