"""The public interface of a trained model."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

from tumorscope.core.series import Series
from tumorscope.core.study import Study
from tumorscope.inference.backend import Device
from tumorscope.inference.finding import Finding, PredictionResult, Status
from tumorscope.inference.model_file import ModelFile, resolve_model_path
from tumorscope.inference.study_predictor import predict_study
from tumorscope.io.in_memory import (
    InMemoryInput,
    Volume,
    detach_pixels,
    is_in_memory,
    wrap_in_memory_input,
)
from tumorscope.io.sources import SeriesSource, StudySource, find_studies
from tumorscope.transforms.registration import align_study
from tumorscope.utils.concurrency import map_items_threaded
from tumorscope.utils.errors import InputError, NotScanError, UsageError, is_memory_error
from tumorscope.utils.files import PathArg
from tumorscope.utils.temporary import TemporaryStorage

Input = PathArg | InMemoryInput


@contextmanager
def open_sources(items: Iterable[Input] | Input) -> Iterator[Iterator[StudySource]]:
    """Yield an iterator over the studies in `items`, which can be read until the context ends.

    Args:
        items: One input or several. Each is searched when the iterator reaches it.
    """
    is_single = isinstance(items, str | os.PathLike) or is_in_memory(items)
    inputs = items if isinstance(items, Iterable) and not is_single else [items]
    with TemporaryStorage() as storage:
        yield _generate_sources(inputs, storage)


class Model:
    """A trained model, from `tumorscope.load`. It is safe to share between threads."""

    def __init__(self, model: PathArg | None = None, *, device: Device = "auto") -> None:
        """Load `model`, a file or a run, on `device`. The default is the shipped model."""
        self.file = ModelFile(resolve_model_path(model), device=device)
        self.metadata = self.file.metadata

    @property
    def classes(self) -> list[str]:
        return list(self.metadata.classes)

    def predict(self, item: Input, *, spacing: Sequence[float] | None = None) -> Finding:
        """Return the finding for one image, volume or study. Bad input gives the status `error`.

        >>> tumorscope.load().predict("scan.dcm").label
        'glioma'

        Args:
            item: A path; a PIL, nibabel or SimpleITK image; an array; a `Volume`; or a mapping
                from sequence names to volumes, such as `{"T1c": image, "FLAIR": image}`.
            spacing: For a 3-D array, the millimeters between voxels along each axis.
        """
        if spacing is not None:
            item = Volume(item, spacing)  # type: ignore[arg-type]
        with open_sources([item]) as found:
            sources = list(found)
            if len(sources) > 1:
                raise UsageError(f"{item} holds {len(sources)} scans; use predict_many for it.")
            return self.read(sources[0]).to_finding()

    def predict_many(self, items: Iterable[Input] | Input) -> Iterator[Finding]:
        """Yield one finding per image or study in `items`. Directories and zips are searched."""
        return map(PredictionResult.to_finding, self.predict_results(items))

    def predict_results(self, items: Iterable[Input] | Input) -> Iterator[PredictionResult]:
        """Like `predict_many`, with the pixels and masks of each finding."""
        with open_sources(items) as sources:
            yield from self.predict_sources(sources)

    def predict_sources(self, sources: Iterable[StudySource]) -> Iterator[PredictionResult]:
        """Yield the result for each of `sources`, from `open_sources`, in order."""
        # A volume distributes its own slices over the cores, so only one is in memory at a time.
        for is_volume, run in groupby(sources, lambda source: source.is_volume):
            yield from (map if is_volume else map_items_threaded)(self._read_reloadable, run)

    def read(self, source: StudySource | SeriesSource) -> PredictionResult:
        """Read and predict `source`. Bad input gives the status `error` or `rejected`.

        If several series may be the contrast T1, each is read and the most suspicious is reported.
        """
        if isinstance(source, SeriesSource):
            source = StudySource.from_series(source)
        return self._predict_variants(source)[0]

    def predict_study(self, name: str, study: Study) -> PredictionResult:
        """Predict the aligned `study`, with `name` as `Finding.path`."""
        return predict_with_warnings(self.file, name, study)

    def predict_series(self, name: str, scan: Series) -> PredictionResult:
        """Predict the single series `scan`, with `name` as `Finding.path`."""
        return self.predict_study(name, Study.from_series(scan))

    def _read_reloadable(self, source: StudySource) -> PredictionResult:
        result, variant = self._predict_variants(source)
        detached = detach_pixels(variant)
        return replace(result, load_scan=partial(_reload_primary, detached)) if detached else result

    def _predict_variants(self, source: StudySource) -> tuple[PredictionResult, StudySource]:
        """Return the most suspicious result among the variants of `source`, and its variant."""
        results = ((self._predict_source(variant), variant) for variant in source.list_variants())
        result, variant = max(results, key=lambda pair: _rank_suspicion(pair[0]))
        if source.candidates:
            titles = ", ".join(series.title for series in (source.primary, *source.candidates))
            note = f"no name or tag identifies the contrast T1, so each of {titles} was read"
            result = _append_note(result, note)
        if source.mask_names:
            result = _append_note(result, f"skipped as a mask: {', '.join(source.mask_names)}")
        return result, variant

    def _predict_source(self, source: StudySource) -> PredictionResult:
        status: Status = "error"
        try:
            return self.predict_study(source.name, align_study(source.read()))
        except NotScanError as error:
            status, message = "rejected", error.cause
        except InputError as error:
            message = source.format_error(error)
        except Exception as error:
            if not is_memory_error(error):
                raise
            message = f"{source.name}: there is not enough memory for this input"
        return PredictionResult(
            Finding(source.name, "volume" if source.is_volume else "slice", status, message)
        )


def predict_with_warnings(model_file: ModelFile, name: str, study: Study) -> PredictionResult:
    """Predict `study`, and report its warnings and skipped series in the finding.

    Args:
        model_file: The model to run.
        name: The value of `Finding.path`.
        study: Series in one frame of reference, as `align_study` returns them.
    """
    result = predict_study(model_file, name, study)
    if result.finding.label is not None:
        result = replace(result, finding=_apply_warnings(result.finding, study.list_warnings()))
    if not study.skipped_series:
        return result
    used = ", ".join(series.series or key.value for key, series in study.series.items())
    return _append_note(result, f"read series {used}, and not {', '.join(study.skipped_series)}")


def _generate_sources(items: Iterable[object], storage: TemporaryStorage) -> Iterator[StudySource]:
    for item in items:
        if isinstance(item, str | os.PathLike):
            yield from find_studies(Path(item), storage, name=os.fspath(item))
        else:
            yield wrap_in_memory_input(item, is_streamed=isinstance(items, Iterator))


def _reload_primary(source: StudySource) -> Series:
    if source.archive is None:
        return source.read().primary
    with TemporaryStorage() as storage:
        for study in find_studies(source.archive.path, storage, name=source.archive.name):
            for variant in study.list_variants():
                if variant.key == source.key:
                    return variant.read().primary
    raise InputError(source.archive.name, f"it no longer holds {source.name}")


def _rank_suspicion(result: PredictionResult) -> tuple[bool, float, float]:
    finding = result.finding
    confidence = max(finding.probabilities.values()) if finding.probabilities else 0.0
    return finding.status != "error", round(finding.tumor_probability or 0.0, 2), confidence


def _apply_warnings(finding: Finding, warnings: Sequence[str]) -> Finding:
    """Make `finding` uncertain. A tumor that was found stays found, but none is ruled out."""
    warnings = [warning for warning in warnings if warning not in finding.message]
    if not warnings:
        return finding
    separator = ", but " if finding.status == "ok" else "; "
    return replace(
        finding,
        status="uncertain",
        message=f"{finding.message}{separator}{'; '.join(warnings)}",
        detection="uncertain" if finding.detection == "no_tumor" else finding.detection,
    )


def _append_note(result: PredictionResult, note: str) -> PredictionResult:
    finding = replace(result.finding, message=f"{result.finding.message} ({note})")
    return replace(result, finding=finding)
