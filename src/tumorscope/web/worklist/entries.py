"""One client's worklist, and its entries as the browser receives them."""

import secrets
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import anyio

from tumorscope.inference.finding import Finding
from tumorscope.reporting.finding_tables import to_table
from tumorscope.utils.files import format_csv_line
from tumorscope.web.worklist.review import Edit, LabelSet, Review
from tumorscope.web.worklist.scans import Scan


@dataclass(eq=False)
class Entry:
    """A scan with one client's corrections.

    Attributes:
        scan: The scan.
        order: Sorts the entries in the order added.
        directory: The directory of the upload that it came in, or `None` for a local scan.
        edits: The corrections, oldest first.
        exported_edits: The value of `edits` at the last export.
        corrected_finding: The finding after `edits`.
        review: The summary of `edits`.
        mask_file: The name and base64 content of the corrected mask, for the browser to keep.
        identity: The patient and the date, if the person entered them.
        last_request_id: Makes the retry of a correction harmless.
        own_revision: When it last changed, other than by its prediction.
        mask_revision: When its lesions were last renumbered.
    """

    scan: Scan
    order: int
    directory: Path | None = None
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    edits: tuple[Edit, ...] = ()
    exported_edits: tuple[Edit, ...] = ()
    corrected_finding: Finding | None = None
    review: Review = field(default_factory=Review)
    mask_file: dict[str, str] | None = None
    identity: tuple[str | None, str | None] | None = None
    last_request_id: str | None = None
    own_revision: int = 0
    mask_revision: int = 0
    lock: anyio.Lock = field(default_factory=anyio.Lock)

    @property
    def revision(self) -> int:
        """The time of the last change, on the service's counter."""
        return max(self.order, self.own_revision, self.scan.revision)

    def get_identity(self) -> tuple[str | None, str | None]:
        """Return the patient and the date."""
        prediction = self.scan.prediction
        if self.identity is None and prediction is not None:
            return prediction.patient, prediction.date
        return self.identity or (None, None)

    def to_dict(self, labels: LabelSet) -> dict[str, Any]:
        """Return the JSON object of this entry, for a model with `labels`."""
        prediction = self.scan.prediction
        finding = self.corrected_finding or (prediction.finding if prediction else None)
        patient, date = self.get_identity()
        content = {
            "id": self.id,
            "name": self.scan.name,
            "order": self.order,
            "revision": self.revision,
            "finding": finding and finding.to_dict(),
            "negative_class": labels.negative,
            "has_image": prediction is not None and prediction.load_result is not None,
            "patient": patient,
            "date": date,
            "review": self.review.status,
            "changes": self.review.changes,
            "accepted_lesions": self.review.accepted_lesions,
            "is_accepted": self.review.is_accepted,
            "can_undo": bool(self.edits),
            "has_unexported_review": bool(self.edits) and self.edits != self.exported_edits,
            "mask_file": self.mask_file,
        }
        if finding is None:
            return content
        # With these, the browser can write findings.csv after the server has stopped.
        probabilities: dict[str, Any] = finding.probabilities or dict.fromkeys(labels.model_classes)
        table = to_table(replace(finding, probabilities=probabilities))
        header = format_csv_line([*table.columns, "review"])
        row = format_csv_line([*table[0].values(), self.review.status.value])
        return content | {"csv_header": header, "csv_row": row}


@dataclass(eq=False)
class Worklist:
    """One client's entries.

    Attributes:
        instance: Differs after a restart, which tells the browser that its entries are gone.
        entries: By ID, in the order added.
        removal_revisions: When each removed ID was removed, for the client's other tabs.
        upload_ids: The uploads that have been added, so that a retry adds nothing.
    """

    instance: str = field(default_factory=lambda: secrets.token_hex(8))
    entries: dict[str, Entry] = field(default_factory=dict)
    removal_revisions: dict[str, int] = field(default_factory=dict)
    upload_ids: set[str] = field(default_factory=set)

    @property
    def holds_work(self) -> bool:
        """Whether it has an upload or a correction."""
        return any(entry.directory or entry.edits for entry in self.entries.values())
