"""The public data sets: where each comes from, what it holds, and whom to credit."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from tumorscope.datasets.dataset import Dataset
from tumorscope.datasets.grouping import Grouping


@dataclass(frozen=True)
class Download:
    """A file at `url`, pinned by `checksum` in the form 'md5:...'."""

    url: str
    checksum: str


@dataclass(frozen=True)
class PublicDataset:
    """A data set that `fetch` downloads.

    Attributes:
        credit: Whom to cite.
        terms: Its license or terms of use.
        counts: The number of files in each class, by `normalize_class_key`.
        kaggle: Its Kaggle handle, with the version.
        class_directories: The directories that hold the labeled set, if the download has others.
        digest: Of the files' contents, where a byte-for-byte copy of the release was at hand.
        archives: Its zip or tar files, if it is not on Kaggle.
    """

    credit: str
    terms: str
    counts: dict[str, int]
    kaggle: str | None = None
    class_directories: tuple[str, ...] = ()
    digest: str | None = None
    archives: tuple[Download, ...] = ()


# figshare never changes the file behind a number, so these pin the release.
_FIGSHARE_URL = "https://ndownloader.figshare.com/files/"
_NICKPARVAR = "masoudnickparvar/brain-tumor-mri-dataset/versions/"
_SEE_KAGGLE = "See its Kaggle page. It gathers figshare, SARTAJ and Br35H, whose terms apply."
CATALOG = {
    "nickparvar": PublicDataset(
        "M. Nickparvar, Brain Tumor MRI Dataset, version 1, doi:10.34740/KAGGLE/DSV/2645886",
        _SEE_KAGGLE,
        {"glioma": 1621, "meningioma": 1645, "notumor": 2000, "pituitary": 1757},
        f"{_NICKPARVAR}1",
        digest="4b286ba935a9c088b177ef7a2c0b39df30b8dcc3a266df945be570ff8c5f731c",
    ),
    "nickparvar-v2": PublicDataset(
        "M. Nickparvar, Brain Tumor MRI Dataset, version 2, Kaggle",
        _SEE_KAGGLE,
        dict.fromkeys(("glioma", "meningioma", "notumor", "pituitary"), 1800),
        f"{_NICKPARVAR}2",
    ),
    "sartaj": PublicDataset(
        "S. Bhuvaji et al., Brain Tumor Classification (MRI), doi:10.34740/KAGGLE/DSV/1183165",
        "MIT license. Its glioma labels are disputed.",
        {"glioma": 926, "meningioma": 937, "notumor": 500, "pituitary": 901},
        "sartajbhuvaji/brain-tumor-classification-mri/versions/2",
    ),
    "br35h": PublicDataset(
        "A. Hamada, Br35H: Brain Tumor Detection 2020, Kaggle",
        "The original authors keep their rights.",
        {"notumor": 1500, "tumor": 1500},
        "ahmedhamada0/brain-tumor-detection/versions/12",
        ("yes", "no"),
    ),
    "navoneel": PublicDataset(
        "N. Chakrabarty, Brain MRI Images for Brain Tumor Detection, Kaggle",
        "No license is stated.",
        {"notumor": 98, "tumor": 155},
        "navoneel/brain-mri-images-for-brain-tumor-detection/versions/1",
        ("yes", "no"),
    ),
    "figshare": PublicDataset(
        "J. Cheng et al., brain tumor dataset, doi:10.6084/m9.figshare.1512427",
        "CC BY 4.0.",
        {"glioma": 1426, "meningioma": 708, "pituitary": 930},
        archives=(
            Download(f"{_FIGSHARE_URL}3381290", "md5:74b949ad33f042e6e103523091cd1428"),
            Download(f"{_FIGSHARE_URL}3381296", "md5:7e8a875500d2c8a346f270538e29890e"),
            Download(f"{_FIGSHARE_URL}3381293", "md5:8227bf6080cb71f15a88be8d25c79ae7"),
            Download(f"{_FIGSHARE_URL}3381302", "md5:b378a80d6174e5317d59eb28430c6652"),
        ),
    ),
    "brisc": PublicDataset(
        "A. Fateh et al., BRISC 2025, doi:10.1038/s41597-026-06753-y",
        "CC BY 4.0. Most of its slices are also in nickparvar, so neither is a test of the other.",
        {"glioma": 1401, "meningioma": 1635, "notumor": 1207, "pituitary": 1757},
        "briscdataset/brisc2025/versions/6",
    ),
    "ixi": PublicDataset(
        "The IXI dataset, brain-development.org/ixi-dataset",
        "CC BY-SA 3.0.",
        {"notumor": 581},
        archives=(
            Download(
                "https://biomedic.doc.ic.ac.uk/brain-development/downloads/IXI/IXI-T1.tar",
                "md5:34901a0593b41dd19c1a1f746eac2d58",
            ),
        ),
    ),
    "decathlon": PublicDataset(
        "M. Antonelli et al., The Medical Segmentation Decathlon, Task01, "
        "doi:10.1038/s41467-022-30695-9",
        "CC BY-SA 4.0. Its cases come from BraTS, so they overlap with later BraTS releases.",
        {"glioma": 484},
        archives=(
            Download(
                "https://msd-for-monai.s3-us-west-2.amazonaws.com/Task01_BrainTumour.tar",
                "md5:240a19d752f0d9e9101544901065d872",
            ),
        ),
    ),
}
_BRATS_CREDIT = (
    "BraTS: B. Menze et al., doi:10.1109/TMI.2014.2377694; "
    "S. Bakas et al., doi:10.1038/sdata.2017.117"
)
_LGG_CREDIT = "M. Buda, A. Saha and M. Mazurowski 2019, from the TCGA-LGG collection"
_CREDITS_BY_PATH_PATTERN = {
    r"(?i:brisc)(?:2025)?[_/]": CATALOG["brisc"].credit,
    r"IXI\d{3}": CATALOG["ixi"].credit,
    r"BRATS_\d{3}\.nii": CATALOG["decathlon"].credit,
    r"(?i:brats)(?:\d{2,4}_|-[A-Z]{3}-\d|_\d{3})": _BRATS_CREDIT,
    r"TCGA_(?:CS|DU|EZ|FG|HT)_": _LGG_CREDIT,
}
_KAGGLE_NAME = re.compile(r"(?:^|/)T[re]-(aug-)?(?:gl|me|no|pi)(?:Tr)?_(\d+)\.\w+$")


def detect_nickparvar_version(dataset: Dataset) -> int | None:
    """Return the version of the Kaggle set that `dataset` is, by its file names, or `None`.

    Version 1 pads its file numbers with zeros. Version 2 does not, and has 'aug' files.
    """
    matches = [_KAGGLE_NAME.search(entry.row.path) for entry in dataset.slices]
    versions = [2 if match[1] or len(match[2]) < 4 else 1 for match in matches if match]
    return max(versions) if len(versions) > 0.9 * len(matches) else None


def collect_credits(dataset: Dataset, grouping: Grouping) -> list[str]:
    """Return the credits of the public sets that `dataset`, grouped as `grouping`, holds."""
    words = re.findall(r"[a-z0-9]+", dataset.table.origin.name.lower())
    names = [
        name
        for name in CATALOG
        if "nickparvar" not in name and any(word.startswith(name) for word in words)
    ]
    if version := detect_nickparvar_version(dataset):
        names.append("nickparvar" if version == 1 else "nickparvar-v2")
    if grouping.from_figshare.any():
        names.append("figshare")
    credits = [CATALOG[name].credit for name in names]
    return list(dict.fromkeys(credits + find_path_credits(r.path for r in dataset.table.rows)))


def find_path_credits(paths: Iterable[str]) -> list[str]:
    """Return the credits of the public sets whose naming any of `paths` follows."""
    text = "\n".join(paths)
    return [credit for key, credit in _CREDITS_BY_PATH_PATTERN.items() if re.search(key, text)]
