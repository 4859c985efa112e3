"""`tumorscope track`."""

import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from tumorscope.inference.model import Input, Model, open_sources
from tumorscope.inference.patient_histories import (
    MANIFEST_SUFFIXES,
    MaskOptions,
    build_history,
    read_histories,
)
from tumorscope.inference.tracking import track_patient
from tumorscope.io.masks import MaskType
from tumorscope.measurement.label_maps import CompartmentName
from tumorscope.measurement.size_changes import REPEATABILITY_PERCENT
from tumorscope.metrics.summary import NOTICE, SCHEMA_VERSION
from tumorscope.runs.directory import lock_directory, require_empty_directory
from tumorscope.utils.errors import TumorscopeError, UsageError
from tumorscope.utils.files import PathArg


def track(
    studies: Iterable[Input] | PathArg,
    *,
    out: PathArg | None = None,
    model: PathArg | Model | None = None,
    masks: Sequence[PathArg] = (),
    mask_labels: Sequence[int] = (),
    mask_type: MaskType | None = None,
    ignore_masks: bool = False,
    compartment: CompartmentName | None = None,
) -> dict[str, Any]:
    """Follow a patient's lesions over several dates, and return the content of track.json.

    >>> tumorscope.track(["2024-03/", "2024-09/"], out="follow-up")["patients"][0]["lesions"]

    Args:
        studies: One patient's studies, a directory that holds them, or a manifest with the
            columns path, patient and date. In a manifest of several patients, one who cannot be
            followed is listed under "errors", and a row that has no other date under "skipped".
        out: A new directory for the report, tables, masks and aligned volumes.
        model: Outlines the studies that have no mask. By default the shipped model.
        masks: One corrected or reference mask per study, in the order of `studies`. By default,
            a mask that lies beside a study or that the manifest names.
        mask_labels: The mask values that count as lesion. By default all non-zero values do.
        mask_type: What the masks outline, where their labels and sequences do not tell.
        ignore_masks: Predict every study, even one that has a mask.
        compartment: What to follow. By default the core, if it is outlined on every date.
    """
    for name, value in (("mask_type", mask_type), ("compartment", compartment)):
        if value not in (None, "core", "whole"):
            raise UsageError(f"{name} is '{value}', not 'core' or 'whole'.")
    if masks and ignore_masks:
        raise UsageError("--mask and --ignore-masks contradict each other.")
    options = MaskOptions(masks, mask_labels, mask_type, ignore_masks)
    items = [studies] if isinstance(studies, str | os.PathLike) else list(studies)
    manifests = [
        Path(item)
        for item in items
        if isinstance(item, str | os.PathLike) and Path(item).suffix.lower() in MANIFEST_SUFFIXES
    ]
    if manifests and len(items) > 1:
        raise UsageError(f"{manifests[0]} is a manifest, so it must be the only input.")
    load_model = cache(lambda: model if isinstance(model, Model) else Model(model))
    patients, errors = [], []
    with ExitStack() as stack:
        writer = None
        if out is not None:
            from tumorscope.reporting.follow_up_files import FollowUpWriter

            require_empty_directory(Path(out))
            stack.enter_context(lock_directory(Path(out)))
            writer = FollowUpWriter(Path(out))
        if manifests:
            histories, skipped = read_histories(manifests[0], options)
        else:
            sources = list(stack.enter_context(open_sources(items)))
            histories = [
                build_history(sources, options, is_user_ordered=len(sources) == len(items))
            ]
            skipped = []
        for history in histories:
            try:
                patient = track_patient(history, load_model, compartment)
            except TumorscopeError as error:
                if len(histories) == 1:
                    raise
                errors.append({"patient": history.patient, "message": str(error)})
                continue
            patients.append(patient.to_dict())
            if writer:
                writer.add(patient)
            del patient  # Otherwise its volumes stay in memory while the next patient is read.
        content = {
            "schema_version": SCHEMA_VERSION,
            "repeatability_percent": REPEATABILITY_PERCENT,
            "patients": patients,
            "errors": errors,
            "skipped": skipped,
            "notice": NOTICE,
        }
        if writer and patients:
            writer.finish(content)
    return content
