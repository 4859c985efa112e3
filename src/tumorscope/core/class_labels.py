"""Class and split names, matched however they are spelled."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from tumorscope.utils.errors import UsageError, format_suggestion

ANY_TUMOR = -1
"""The class index of a tumor whose type is unknown."""
KNOWN_TUMOR_TYPES = ("glioma", "meningioma", "pituitary")
_NEGATIVE_KEYS = {"no", "non", "not", "none", "healthy", "normal", "negative", "control", "free"}
_ANY_TUMOR_KEYS = {"yes", "tumor", "positive", "abnormal", "unhealthy", "tumorous"}
_SPLIT_SPELLINGS = {
    "train": ("train", "training"),
    "validation": ("val", "valid", "validation", "validate", "dev"),
    "test": ("test", "testing"),
}
_IGNORED_WORDS = re.compile(r"brain|tumou?rs?(?!ous)")


def normalize_class_key(name: str) -> str:
    """Return a key that is equal for spellings of a class, such as 'No Tumor' and 'healthy'."""
    text = "".join(filter(str.isprintable, unicodedata.normalize("NFKC", name))).casefold()
    # Only a hyphen inside a word is spelling. Elsewhere it tells classes apart: IDH-, -1, 1-2.
    letters = re.sub(r"[\s_]|(?<=[^\W\d])-(?=.)|\.$", "", text)
    key = _IGNORED_WORDS.sub("", letters) or ("tumor" if "tumo" in letters else letters)
    if key in _NEGATIVE_KEYS:
        return "notumor"
    return "tumor" if key in _ANY_TUMOR_KEYS else key


def normalize_class_name(name: str) -> str:
    """Return the standard spelling of `name` if it has one, and otherwise `name` as given."""
    key = normalize_class_key(name)
    is_standard = key in KNOWN_TUMOR_TYPES or (key == "notumor" and "tumo" in name.lower())
    return key if is_standard else " ".join(unicodedata.normalize("NFC", name).split())


def unify_labels(labels: Iterable[str], class_map: Mapping[str, str]) -> dict[str, str]:
    """Map each spelling in `labels` to one name per class, after the renamings in `class_map`."""
    renamed = {normalize_class_key(old): new for old, new in class_map.items()}
    targets = {
        label: normalize_class_name(renamed.get(normalize_class_key(label), label))
        for label in set(labels)
    }
    chosen: dict[str, str] = {}
    for name in sorted(
        targets.values(), key=lambda name: (name != normalize_class_key(name), name.swapcase())
    ):
        chosen.setdefault(normalize_class_key(name), name)
    return {label: chosen[normalize_class_key(name)] for label, name in targets.items()}


def find_negative_class_index(classes: Sequence[str], chosen: str | None = None) -> int | None:
    """Return the index of the tumor-free class: `chosen`, or else one with a usual name for it."""
    keys = [normalize_class_key(name) for name in classes]
    key = normalize_class_key(chosen) if chosen else "notumor"
    if key in keys:
        return keys.index(key)
    if chosen:
        raise UsageError(
            f"data.negative_class is '{chosen}', but the classes are {', '.join(classes)}."
            + format_suggestion(chosen, classes)
        )
    return None


def normalize_split_name(name: str) -> str | None:
    """Return 'train', 'validation' or 'test' if `name` is a usual spelling of one."""
    word = re.sub(r"[\s_-]*(data)?(set)?$", "", name.strip().lower())
    return next((split for split, spellings in _SPLIT_SPELLINGS.items() if word in spellings), None)
