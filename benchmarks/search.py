"""The default search beside the whole grid, on the optimized CNN's 36 points.

python benchmarks/search.py DATA OUT [KEY=VALUE...]
"""

import sys
from pathlib import Path

from measuring import read_rows

import tumorscope

if __name__ == "__main__":
    data, output_directory, *settings = sys.argv[1:]
    for method in ("tpe", "grid"):
        directory = Path(output_directory, method)
        run = tumorscope.tune(
            data,
            out=directory,
            recipe="optimized-cnn",
            settings=settings,
            method=method,
            resume=True,
        )
        trials = read_rows(directory / "trials.csv")
        best = max(float(trial["accuracy"]) for trial in trials if trial["state"] == "complete")
        seconds = sum(float(trial["seconds"]) for trial in trials)
        print(
            f"{method}: {len(trials)} trials in {seconds:.0f} s; "
            f"validation {best:.2%}, test {run.metrics['accuracy']:.2%}"
        )
