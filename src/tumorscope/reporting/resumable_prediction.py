"""Predicting into a directory, so that an interruption loses no finished input."""

import hashlib
import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tumorscope import __version__
from tumorscope.inference.finding import DeferredPixels, Finding
from tumorscope.inference.model import Input, Model, open_sources
from tumorscope.io.sources import StudySource
from tumorscope.reporting.finding_files import FindingWriter, WrittenFinding
from tumorscope.reporting.finding_journal import (
    JOURNAL_FILE,
    InputState,
    JournalHeader,
    JournalRecord,
    append_to_journal,
    read_journal,
    write_journal,
)
from tumorscope.runs.directory import lock_directory, require_empty_directory
from tumorscope.utils.errors import UsageError
from tumorscope.utils.progress import log


@dataclass(frozen=True)
class _Task:
    """One input, with its record if an earlier process finished it."""

    source: StudySource
    state: InputState | None
    record: JournalRecord | None = None


def predict_into_directory(
    inputs: Iterable[Input] | Input, model: Model, directory: Path, *, resume: bool = False
) -> Iterator[Finding]:
    """Yield the finding of each input, in order, once it is on disk.

    The tables and the report are written at the end, or when the iteration is interrupted.

    Args:
        inputs: What `Model.predict_many` takes.
        model: The model to run.
        directory: A new or empty directory, unless `resume` is set.
        resume: Keep the findings in `directory` whose inputs have not changed.
    """
    has_journal = (directory / JOURNAL_FILE).is_file()
    is_resuming = resume and has_journal
    if not is_resuming:
        advice = "Choose another --out."
        if has_journal:
            advice = "Add --resume to continue it, or choose another --out."
        elif resume:
            advice = "It holds no prediction that can be resumed. Choose another --out."
        require_empty_directory(directory, advice)
    model_hash = hashlib.sha256(model.file.path.read_bytes()).hexdigest()
    header = JournalHeader(__version__, model_hash, os.getcwd())
    with lock_directory(directory), open_sources(inputs) as sources:
        tasks: Iterable[_Task] = (
            _Task(item, InputState.from_files(item.files)) for item in sources
        )
        records = []
        if is_resuming:
            tasks = _match_records(directory, header, list(tasks))
            records = [task.record for task in tasks if task.record]
        write_journal(directory, header, records)
        writer = FindingWriter(directory, model.metadata)
        writer.restore(record.written for record in records)
        ordered: list[WrittenFinding] = []
        try:
            for written, finding in _run_tasks(tasks, model, writer):
                ordered.append(written)
                yield finding
        except BaseException:
            with suppress(OSError):
                writer.finish(is_complete=False)
            log.info(f"Findings so far are in {directory}. Add --resume to continue.")
            raise
        if is_resuming:
            writer.restore(ordered)
        writer.finish()


def _run_tasks(
    tasks: Iterable[_Task], model: Model, writer: FindingWriter
) -> Iterator[tuple[WrittenFinding, Finding]]:
    """Predict and write the tasks without a record, and yield every task's outcome in order."""
    queue: deque[_Task] = deque()

    def generate_pending_sources() -> Iterator[StudySource]:
        for task in tasks:
            queue.append(task)
            if task.record is None:
                yield task.source

    def pop_finished_tasks() -> Iterator[tuple[WrittenFinding, Finding]]:
        while queue and (record := queue[0].record):
            pixels = DeferredPixels(partial(_predict_again, model, queue.popleft()))
            yield record.written, record.written.finding.with_pixels(pixels)

    for result in model.predict_sources(generate_pending_sources()):
        yield from pop_finished_tasks()
        task = queue.popleft()
        written = writer.write_files(result)
        # Files first, then the journal: a record never refers to a file that is not complete.
        append_to_journal(writer.directory, JournalRecord(task.source.key, written, task.state))
        writer.append(written)
        finding = result.to_finding()
        del result  # Otherwise its volumes stay in memory while the next study is read.
        yield written, finding
    yield from pop_finished_tasks()


def _match_records(directory: Path, header: JournalHeader, tasks: Sequence[_Task]) -> list[_Task]:
    """Give each task its record if that is still valid, and delete the files of other records."""
    stored_header, records = read_journal(directory)
    if stored_header.model_sha256 != header.model_sha256:
        raise UsageError(
            f"{directory} was written with another model. Give the same --model, or another --out."
        )
    if stored_header.version != header.version:
        raise UsageError(
            f"{directory} was written by tumorscope {stored_header.version}, not "
            f"{header.version}. Choose another --out."
        )
    unmatched: dict[str, deque[JournalRecord]] = defaultdict(deque)
    for record in records:
        unmatched[record.key].append(record)
    matched_tasks = []
    outdated = []
    for task in tasks:
        candidates = unmatched[task.source.key]
        stored = candidates.popleft() if candidates else None
        if stored and not _is_current(stored, task, directory):
            outdated.append(stored)
            stored = None
        matched_tasks.append(_Task(task.source, task.state, stored))
    orphans = [record for candidates in unmatched.values() for record in candidates]
    _check_orphans(directory, orphans, tasks, has_matches=len(orphans) < len(records))
    for record in [*outdated, *orphans]:
        for name in record.written.files:
            (directory / name).unlink(missing_ok=True)
    done_count = sum(task.record is not None for task in matched_tasks)
    message = f"Resuming: {done_count:,} of {len(tasks):,} inputs are done."
    if outdated:
        message += f" {len(outdated):,} changed or had failed, and will be read again."
    log.info(message)
    return matched_tasks


def _is_current(record: JournalRecord, task: _Task, directory: Path) -> bool:
    return (
        record.written.finding.status != "error"
        and record.state is not None
        and task.state is not None
        and record.state.digest == task.state.digest
        and all((directory / name).exists() for name in record.written.files)
    )


def _check_orphans(
    directory: Path, orphans: Sequence[JournalRecord], tasks: Sequence[_Task], *, has_matches: bool
) -> None:
    """Refuse to drop a finding, unless its input was deleted from a job that otherwise matches."""
    input_files = {os.path.abspath(file) for task in tasks for file in task.source.files}
    input_names = {task.source.name for task in tasks}
    for record in orphans:
        finding = record.written.finding
        if record.state is None or finding.status == "error":
            continue
        if record.state.first_file in input_files or finding.path in input_names:
            continue  # It is a study whose key changed when it gained or lost files.
        if os.path.exists(record.state.first_file) or not has_matches:
            raise UsageError(
                f"{directory} holds a finding for {finding.path}, which is not among these "
                "inputs. Give the same inputs as before, or another --out."
            )
        log.warning(f"{finding.path} no longer exists, so its finding is removed.")


def _predict_again(model: Model, task: _Task) -> Finding:
    source = task.source
    if InputState.from_files(source.files) != task.state:
        raise UsageError(f"{source.name} has changed since this finding was made.")
    if source.archive is None:
        return model.read(source).to_finding()
    with open_sources(source.archive.name) as sources:
        return model.read(next(item for item in sources if item.key == source.key)).to_finding()
