"""The options of `train` that are not recipe keys."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tumorscope.utils.errors import UsageError

_UNIT_SECONDS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}


@dataclass(frozen=True)
class RunOptions:
    """The values of `--cv`, `--fold`, `--folds-from` and `--init`, as `run.json` stores them."""

    cv: int | None = None
    fold: int | None = None
    folds_from: str | None = None
    init: str | None = None

    def merge_stored(self, stored: Mapping[str, Any], directory: Path) -> "RunOptions":
        """Return these options completed by the `stored` ones of the run in `directory`.

        A path may differ from the stored one, since files can move between attempts.
        """
        given = {key: value for key, value in asdict(self).items() if value is not None}
        for key, value in given.items():
            may_differ = key in ("folds_from", "init") and stored[key] is not None
            if value != stored[key] and not may_differ:
                raise UsageError(f"{directory} began with another --{key.replace('_', '-')}.")
        return RunOptions(**(dict(stored) | given))


def parse_time_limit(limit: str | float) -> float:
    """Return the seconds in `limit`, which is a number or text such as '90s', '10m' or '1h30m'."""
    text = str(limit).lower().replace(" ", "")
    parts = re.findall(r"(\d+(?:\.\d+)?)([a-z]*)", text)
    is_valid = "".join(map("".join, parts)) == text and all(u in _UNIT_SECONDS for _, u in parts)
    seconds = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts) if is_valid else 0
    if not seconds:
        raise UsageError(f"--time-limit takes a time such as 90s, 10m or 1h30m, not '{limit}'.")
    return seconds
