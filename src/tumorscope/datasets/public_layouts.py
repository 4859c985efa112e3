"""The layouts of figshare and BRISC, whose files state their own classes."""

import re
from collections.abc import Sequence
from pathlib import Path

from tumorscope.datasets.rows import Manifest, ManifestRow
from tumorscope.datasets.zip_cache import extract_to_cache
from tumorscope.io.file_search import walk_files
from tumorscope.io.series_source import SeriesSource

_BRISC_NAME = re.compile(r"brisc2025_(train|test)_\d+_(gl|me|pi|no|nt)_[a-z]+_t1\.\w+")
_BRISC_LABELS = {
    "gl": "glioma",
    "me": "meningioma",
    "pi": "pituitary",
    "no": "no_tumor",
    "nt": "no_tumor",
}


def read_figshare_layout(root: Path, files: Sequence[Path]) -> Manifest | None:
    """Return the .mat slices among the `files` below `root`, or `None` if they are a minority."""
    slices = {f.relative_to(root).as_posix(): f for f in files if f.name.lower().endswith(".mat")}
    if not slices:
        # figshare's download is four zips.
        for file in files:
            if file.name.startswith("brainTumorDataPublic") and file.suffix == ".zip":
                slices |= {f"{file.name}/{f.name}": f for f in walk_files(extract_to_cache(file))}
    if not slices or 2 * len(slices) < len(files):
        return None
    rows = [ManifestRow(name, SeriesSource(name, file), "") for name, file in slices.items()]
    return Manifest(root, rows)


def read_brisc_layout(root: Path, files: Sequence[Path]) -> Manifest | None:
    """Return each BRISC slice once with its mask, or `None` if `files` have no BRISC masks.

    BRISC stores its tumor slices twice: by class, and beside their masks.
    """
    matches = {file: match for file in files if (match := _BRISC_NAME.fullmatch(file.name))}
    masks = {file.stem: file for file in matches if file.parent.name == "masks"}
    if not masks:
        return None
    rows: dict[str, ManifestRow] = {}
    for file, match in matches.items():
        if file.parent.name != "masks" and file.stem not in rows:
            name = file.relative_to(root).as_posix()
            source, label = SeriesSource(name, file), _BRISC_LABELS[match[2]]
            mask = masks.get(file.stem)
            rows[file.stem] = ManifestRow(name, source, label, mask=mask, split=match[1])
    suffixes = {file.suffix for file in matches}
    other_count = sum(file.suffix in suffixes and file not in matches for file in files)
    notes = [f"{other_count:,} images have no BRISC name and are left out."] if other_count else []
    return Manifest(root, list(rows.values()), notes)
