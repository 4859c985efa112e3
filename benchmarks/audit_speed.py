"""The audit beside cleanvision and imagededup, and against the reference grouping.

python benchmarks/audit_speed.py peers DATA      # needs nickparvar/ and answers/
python benchmarks/audit_speed.py reference DATA
"""

import contextlib
import io
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np
from measuring import read_rows
from PIL import Image
from planting import EDITS, apply_edit

import tumorscope
from tumorscope.utils.concurrency import count_usable_cores


def run_tumorscope(directory, temporary_path):
    """Run a whole audit from a cold cache, and return its clusters of duplicate paths."""
    os.environ["TUMORSCOPE_CACHE"] = tempfile.mkdtemp(dir=temporary_path)
    tumorscope.audit(directory, out=(out := Path(tempfile.mkdtemp(dir=temporary_path))))
    clusters = {}
    for row in read_rows(out / "groups.csv"):
        clusters.setdefault(row["picture"], []).append(row["path"])
    return clusters.values()


def run_cleanvision(directory, _):
    from cleanvision import Imagelab

    lab, kinds = Imagelab(str(directory)), ("exact_duplicates", "near_duplicates")
    lab.find_issues({kind: {} for kind in kinds}, n_jobs=count_usable_cores())
    return [members for kind in kinds for members in lab.info[kind]["sets"]]


def run_phash(directory, _):
    from imagededup.methods import PHash

    found = PHash(verbose=False).find_duplicates(
        str(directory),
        recursive=True,
        num_enc_workers=count_usable_cores(),
        num_dist_workers=count_usable_cores(),
    )
    return [(name, other) for name, others in found.items() for other in others]


def compare_peers(data, temporary_path):
    import cleanvision as _  # noqa: F401  Imports are not timed.
    import imagededup.methods  # noqa: F401
    import sklearn.tree  # noqa: F401

    import tumorscope.api.audit  # noqa: F401

    rng, directory = np.random.default_rng(7), temporary_path / "planted" / "all"
    directory.mkdir(parents=True)
    # Sources with patients are known to be distinct, and include neighboring slices. The web
    # images crop closer and are harder, but may copy each other, so such pairs are not judged.
    distinct = [
        row["path"] for row in read_rows(data / "lgg.csv") + read_rows(data / "figshare.csv")
    ]
    web_paths = {
        r["group"]: r["path"]
        for r in read_rows(data / "answers/nickparvar-groups.csv")
        if "notumor" in r["path"]
    }
    planted = {}
    for number, path in enumerate([*distinct, *web_paths.values()]):
        shutil.copy(data / path, directory / f"{number}.jpg")
        edit = EDITS[number % len(EDITS)]
        copy = apply_edit(Image.open(data / path).convert("L"), edit, rng)
        copy.save(directory / f"{number}-{edit}.jpg", quality=92)
        planted[f"{number}-{edit}", str(number)] = edit
    for tool in (run_tumorscope, run_cleanvision, run_phash):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            started = time.perf_counter()
            tool(data / "nickparvar", temporary_path)
            seconds = time.perf_counter() - started
            clusters = [
                sorted({Path(name).stem for name in members})
                for members in tool(directory.parent, temporary_path)
            ]
        pairs = {pair for members in clusters for pair in combinations(members, 2)}
        found = Counter(edit for pair, edit in planted.items() if pair[::-1] in pairs)
        sources = [[int(name.split("-")[0]) for name in pair] for pair in pairs]
        precision = np.mean([a == b for a, b in sources if a == b or min(a, b) < len(distinct)])
        name = tool.__name__.removeprefix("run_")
        print(
            f"{name}: {seconds:.1f} s; recall {found.total() / len(planted):.1%} "
            f"of {len(planted)}; precision {precision:.1%}"
        )
        print(
            "  ",
            {
                edit: f"{found[edit] / count:.0%}"
                for edit, count in Counter(planted.values()).items()
            },
        )


def compare_reference(data, temporary_path):
    summary = tumorscope.audit(data / "nickparvar", out=temporary_path / "bare")
    groups_by_path = {
        f"nickparvar/{row['path']}": row["group"]
        for row in read_rows(temporary_path / "bare/groups.csv")
    }
    patient_groups = [
        (r["patient"], groups_by_path[r["path"]])
        for r in read_rows(data / "nickparvar.csv")
        if r["patient"]
    ]
    main_groups = dict(pair for pair, _ in reversed(Counter(patient_groups).most_common()))
    duplicate_groups = [
        (r["picture"], groups_by_path[r["path"]])
        for r in read_rows(data / "answers/nickparvar-groups.csv")
    ]

    def count_pairs(keys):
        return sum(count * (count - 1) // 2 for count in Counter(keys).values())

    print("Pixel-identical test files:", len(summary["identical_test_files"]))
    grouped_count = sum(main_groups[patient] == group for patient, group in patient_groups)
    print(
        f"In their patient's group: {grouped_count} of {len(patient_groups)}, "
        f"in {len(set(main_groups.values()))} groups"
    )
    kept_share = count_pairs(duplicate_groups) / count_pairs(d for d, _ in duplicate_groups)
    print(f"Reference copy pairs in one group: {kept_share:.2%}")
    print(f"Largest group: {summary['largest_group'] / summary['files']:.1%} of files")
    linked = tumorscope.audit(
        data / "nickparvar", out=temporary_path / "linked", link=data / "figshare.csv"
    )
    print(
        "Linked:",
        linked["link"]["matched"],
        [entry["path"] for entry in linked["link"]["label_conflicts"]],
    )
    masks = {
        Path(row["path"]).name: row["mask"]
        for row in read_rows(temporary_path / "linked/linked.csv")
    }
    dice_scores = []
    for row in read_rows(data / "nickparvar.csv"):
        if row["mask"] and (mask := masks[Path(row["path"]).name]):
            a, b = (
                np.asarray(Image.open(path)) > 0
                for path in (temporary_path / "linked" / mask, data / row["mask"])
            )
            dice_scores.append(2 * (a & b).sum() / (a.sum() + b.sum()))
    print(
        f"Transferred masks' Dice: mean {np.mean(dice_scores):.4f}, minimum {min(dice_scores):.3f}"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        mode = {"peers": compare_peers, "reference": compare_reference}[sys.argv[1]]
        mode(Path(sys.argv[2]), Path(temporary_directory))
