"""`python -m tumorscope.demo [DATA]`: train briefly, predict, and try the shipped model."""

import gzip
import itertools
import sys
from pathlib import Path

import numpy as np

import tumorscope
from tumorscope.cli.app import report_errors
from tumorscope.cli.printing import print_lines, print_run_summary
from tumorscope.datasets.manifest import read_manifest
from tumorscope.datasets.phantoms import write_phantoms
from tumorscope.io.images import encode_png
from tumorscope.reporting.descriptions import describe_finding, describe_scope
from tumorscope.utils.files import write_bytes
from tumorscope.utils.library_caches import redirect_library_caches


def load_sample_slice() -> np.ndarray:
    """Return the MRI slice that Matplotlib ships as raw pixels."""
    redirect_library_caches()
    from matplotlib import cbook

    path = Path(str(cbook.get_sample_data("s1045.ima.gz", asfileobj=False)))
    return (
        np.frombuffer(gzip.decompress(path.read_bytes()), ">u2").reshape(256, 256).astype(np.uint16)
    )


def main(data: str | None = None) -> None:
    """Run the demo in a new directory under `demo/`, on `data` or else on generated phantoms."""
    directory = next(
        path for n in itertools.count(1) if not (path := Path("demo", str(n))).exists()
    )
    if data:
        run = tumorscope.train(data, out=directory / "run", recipe="fast")
    else:
        # Starting from the shipped model needs no download.
        data = str(write_phantoms(directory / "phantoms"))
        settings = {"preprocess.size": 64, "training.epochs": 3}
        run = tumorscope.train(data, out=directory / "run", init="shipped", settings=settings)
    print_run_summary(run)
    rows = read_manifest(data).rows
    sample_paths = [row.source.path for row in rows[:: max(1, len(rows) // 4)]]
    print_lines("", "The new model, on a few of its files:")
    for finding in tumorscope.predict(sample_paths, model=run, out=directory / "findings"):
        print_lines(*describe_finding(finding).splitlines())
    write_bytes(path := directory / "real-slice.png", encode_png(load_sample_slice()))
    shipped = tumorscope.load()
    print_lines(
        "",
        "The shipped model, on a real slice:",
        *describe_finding(shipped.predict(path)).splitlines(),
        describe_scope(shipped.metadata),
    )


if __name__ == "__main__":
    with report_errors():
        main(*sys.argv[1:2])
