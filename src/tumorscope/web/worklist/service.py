"""The worklists of a running server. Only the event loop adds and removes their entries."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from fastapi import HTTPException

from tumorscope.inference.finding import Finding, PredictionResult
from tumorscope.inference.model import Model
from tumorscope.io.read_errors import sanitize_error
from tumorscope.io.sources import StudySource
from tumorscope.utils.progress import log
from tumorscope.web.access import Limits
from tumorscope.web.scheduler import Scheduler
from tumorscope.web.storage import create_subdirectory, remove_directory
from tumorscope.web.worklist.comparison import Comparison, compare_results
from tumorscope.web.worklist.entries import Entry, Worklist
from tumorscope.web.worklist.review import Edit, LabelSet, Review, apply_edits
from tumorscope.web.worklist.scans import Prediction, Scan, predict_to_file

_MAX_WORKLISTS = 256
# These two bound the memory that pixels take, however long the worklists are.
_CACHED_RESULT_COUNT = 3
_IMAGE_WORKER_COUNT = 2

ScanVersion = tuple[Scan, tuple[Edit, ...]]


class WorklistService:
    """Keeps the worklists, predicts their scans in the background, and loads them on demand.

    Args:
        model: The model that predicts.
        limits: Of these, `worklist_scans` is enforced here.
        scheduler: The queues that predictions share with the other routes.
        directory: Where uploads and predictions are stored.
        tasks: Runs the background predictions.
    """

    def __init__(
        self, model: Model, limits: Limits, scheduler: Scheduler, directory: Path, tasks: TaskGroup
    ) -> None:
        self.model = model
        self.limits = limits
        self.directory = directory
        self.labels = LabelSet.from_metadata(model.metadata)
        self._scheduler = scheduler
        self._tasks = tasks
        self._worklists: dict[str, Worklist] = {}
        self._initial_scans: Sequence[Scan] = ()
        # Starting at the time keeps the order of entries that a browser has from earlier servers.
        self._counter = itertools.count(time.time_ns() // 1000)
        self._image_limiter = anyio.CapacityLimiter(_IMAGE_WORKER_COUNT)
        self._load_prediction = lru_cache(_CACHED_RESULT_COUNT)(self._read_prediction)
        self.load_version = lru_cache(_CACHED_RESULT_COUNT)(self._load_version)
        self.compare_versions = lru_cache(1)(self._compare_versions)

    def advance_revision(self) -> int:
        """Return a number that is larger than every earlier one."""
        return next(self._counter)

    def add_initial_scans(self, scans: Sequence[Scan]) -> None:
        """Start every worklist with `scans`, and predict those that have no prediction."""
        self._initial_scans = scans
        if scans:
            self._tasks.start_soon(self._predict_scans, scans, create_subdirectory(self.directory))

    def get_worklist(self, worklist_id: str) -> Worklist:
        """Return the worklist `worklist_id`, which is created on first use."""
        if worklist_id not in self._worklists:
            if len(self._worklists) >= _MAX_WORKLISTS:
                self._discard_unused_worklist()
            entries = [Entry(scan, self.advance_revision()) for scan in self._initial_scans]
            self._worklists[worklist_id] = Worklist(entries={item.id: item for item in entries})
        return self._worklists[worklist_id]

    def add_studies(self, worklist: Worklist, studies: list[StudySource], directory: Path) -> None:
        """Append `studies`, whose files are in `directory`, and start to predict them."""
        stored_count = sum(
            entry.directory is not None
            for other in self._worklists.values()
            for entry in other.entries.values()
        )
        if stored_count + len(studies) > self.limits.worklist_scans:
            raise HTTPException(
                507,
                f"The server holds at most {self.limits.worklist_scans:,} scans. "
                "Download your results and clear the list first.",
            )
        scans = [Scan(study.name, study) for study in studies]
        for scan in scans:
            entry = Entry(scan, self.advance_revision(), directory)
            worklist.entries[entry.id] = entry
        self._tasks.start_soon(self._predict_scans, scans, directory)

    async def remove_entries(self, worklist: Worklist, entries: list[Entry]) -> None:
        """Remove `entries`, and delete each upload that no other entry came in."""
        for entry in entries:
            del worklist.entries[entry.id]
            worklist.removal_revisions[entry.id] = self.advance_revision()
            entry.scan.is_removed = entry.directory is not None
        for cache in (self._load_prediction, self.load_version, self.compare_versions):
            cache.cache_clear()
        used_directories = {entry.directory for entry in worklist.entries.values()}
        for directory in {entry.directory for entry in entries} - used_directories:
            if directory is not None:
                await remove_directory(directory)

    async def run_on_pixels[Result](self, work: Callable[[], Result]) -> Result:
        """Return `work()`, computed in a thread that does not wait for predictions."""
        return await anyio.to_thread.run_sync(work, limiter=self._image_limiter)

    def _read_prediction(self, scan: Scan) -> PredictionResult:
        prediction = scan.prediction
        if prediction is None or prediction.load_result is None:
            raise HTTPException(404, f"{scan.name} has no image.")
        result = prediction.load_result()
        # An output directory of `predict` holds no patient or date, but its inputs may.
        identified = prediction.with_identity(result)
        if (identified.patient, identified.date) != (prediction.patient, prediction.date):
            scan.prediction = identified
            scan.revision = self.advance_revision()
        return result

    def _load_version(self, version: ScanVersion) -> tuple[PredictionResult, Review]:
        scan, edits = version
        return apply_edits(self._load_prediction(scan), edits, self.labels)

    def _compare_versions(self, earlier: ScanVersion, later: ScanVersion) -> Comparison:
        return compare_results(self.load_version(earlier)[0], self.load_version(later)[0])

    def _discard_unused_worklist(self) -> None:
        for worklist_id, worklist in self._worklists.items():
            if not worklist.holds_work:
                del self._worklists[worklist_id]
                return
        raise HTTPException(507, f"The server holds at most {_MAX_WORKLISTS} worklists.")

    async def _predict_scans(self, scans: Sequence[Scan], directory: Path) -> None:
        pending = [scan for scan in scans if scan.source is not None]
        volumes = (scan for scan in pending if scan.source and scan.source.is_volume)
        slices = (scan for scan in pending if scan.source and not scan.source.is_volume)
        async with anyio.create_task_group() as workers:
            # One slice worker is left to other requests.
            for queue in [volumes, *[slices] * (self._scheduler.slice_worker_count - 1)]:
                workers.start_soon(self._drain_queue, queue, directory)
        if all(scan.is_removed for scan in scans):
            # Windows cannot delete the files that a prediction had open during the removal.
            await remove_directory(directory)

    async def _drain_queue(self, scans: Iterator[Scan], directory: Path) -> None:
        for scan in scans:
            source = scan.source
            if source is None or scan.is_removed:
                continue
            path = directory / f"{self.advance_revision()}.result"
            work = partial(predict_to_file, self.model, source, path)
            try:
                scan.prediction = await self._scheduler.run(work, is_volume=source.is_volume)
            except Exception as error:
                # An exception here would end every worklist, and lose their corrections.
                message = f"{scan.name}: {sanitize_error(error)}"
                if not scan.is_removed:
                    log.warning(message)
                finding = Finding(
                    scan.name, "volume" if source.is_volume else "slice", "error", message
                )
                scan.prediction = Prediction(finding)
            scan.revision = self.advance_revision()
