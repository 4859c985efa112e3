"""Recognizing figshare slices, and so their patients, in data that names none."""

import io
from importlib.resources import files
from pathlib import Path

import numpy as np

from tumorscope.datasets.dataset import Dataset
from tumorscope.similarity.hashes import HASH_MATCH_THRESHOLD, hash_images, match_hashes
from tumorscope.utils.files import write_bytes

TABLE = Path(str(files("tumorscope.datasets") / "figshare_groups.npz"))


def find_figshare_groups(spectra: np.ndarray) -> np.ndarray:
    """Return the opaque figshare patient number of each of `spectra`, or -1."""
    with np.load(TABLE) as table:
        closest, correlations = match_hashes(spectra, table["hashes"])
        return np.where(correlations >= HASH_MATCH_THRESHOLD, table["groups"][closest], -1)


def build_table(reference: Dataset, path: Path = TABLE) -> None:
    """Write the hashes and patient numbers of `reference` to `path`.

    Sorting by hash hides the order of slices and patients.
    """
    hashes = hash_images(reference.fingerprints.spectra)
    order = np.lexsort(hashes.T)
    numbers: dict[str | None, int] = {}
    groups = [numbers.setdefault(reference.slices[i].patient, len(numbers)) for i in order]
    np.savez(buffer := io.BytesIO(), hashes=hashes[order], groups=np.array(groups, np.int16))
    write_bytes(path, buffer.getvalue())
