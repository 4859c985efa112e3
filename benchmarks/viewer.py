"""The viewer in Chromium, on generated data: the first image's latency, and a long worklist.

python benchmarks/viewer.py [SLICE_COUNT]
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
import psutil
from playwright.sync_api import expect, sync_playwright
from serving import start_server

from tumorscope.datasets.phantoms import generate_phantom
from tumorscope.io.images import encode_png

SOFTWARE_WEBGL = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
TIMEOUT_MS = 1_800_000
STUDY_COUNT = 3
STEP_COUNT = 40
# Resolves to the milliseconds from the appearance of `startSelector` to the next image.
# Reading a pixel back waits for the graphics process, which draws asynchronously.
WATCH_IMAGE = """(startSelector) => {
  const canvas = document.getElementById("canvas");
  window.imageLatency = new Promise((resolve) => {
    let startTime = null;
    const observer = new MutationObserver(() => {
      if (!document.querySelector(startSelector)) return;
      startTime ??= performance.now();
      if (canvas.ariaBusy !== "false" || !document.getElementById("placeholder").hidden) return;
      observer.disconnect();
      const gl = canvas.getContext("webgl2");
      gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(4));
      resolve(performance.now() - startTime);
    });
    observer.observe(document.body, { subtree: true, attributes: true, childList: true });
  });
}"""


def write_study(directory):
    """Write four sequences of 240 x 240 x 155 voxels."""
    rng = np.random.default_rng(0)
    healthy, tumor = (generate_phantom(label, rng, 240)[0] for label in ("notumor", "glioma"))
    slices = [tumor if 70 <= index < 90 else healthy for index in range(155)]
    voxels = np.stack(slices, -1).swapaxes(0, 1).astype(np.int16) * 8
    directory.mkdir()
    for sequence in ("t1ce", "t1", "t2", "flair"):
        noise = rng.integers(0, 16, voxels.shape, np.int16) * (voxels > 80)
        image = nibabel.Nifti1Image(voxels + noise, np.diag([-1.0, -1, 1, 1]))
        nibabel.save(image, directory / f"scan_{sequence}.nii.gz")


def write_slices(directory, count):
    directory.mkdir()
    rng = np.random.default_rng(0)
    labels = ("glioma", "notumor", "meningioma", "pituitary") * 5
    contents = [encode_png(generate_phantom(label, rng, 512)[0]) for label in labels]
    for index in range(count):
        (directory / f"{index}.png").write_bytes(contents[index % len(contents)])


def clear_list(page):
    page.click("#clear")
    expect(page.locator("#list li")).to_have_count(0)


def measure_first_image(page, directory):
    latencies = []
    for _ in range(STUDY_COUNT):
        page.evaluate(WATCH_IMAGE, "#list li:not(.waiting)")
        page.set_input_files("#folder", directory)
        latencies.append(round(page.evaluate("imageLatency")))
        clear_list(page)
    print(f"First image of a 240 x 240 x 155 study, after its finding: {latencies} ms")


def measure_long_list(page, directory, count, server):
    session = page.context.new_cdp_session(page)

    def format_memory():
        session.send("HeapProfiler.collectGarbage")
        usage = session.send("Runtime.getHeapUsage")
        page_bytes = int(usage["usedSize"] + usage.get("backingStorageSize", 0))
        return f"server {server.memory_info().rss >> 20} MB, page {page_bytes >> 20} MB"

    print(f"Empty list: {format_memory()}")
    start_time = time.perf_counter()
    page.set_input_files("#folder", directory)
    expect(page.locator("#activity")).to_have_text(f"Read {count:,} of {count:,}")
    print(f"{count:,} slices read in {time.perf_counter() - start_time:.0f} s: {format_memory()}")
    latencies = []
    for index in range(STEP_COUNT):
        page.evaluate(WATCH_IMAGE, f"#list li:nth-child({index + 2})[aria-selected=true]")
        page.keyboard.press("n")
        latencies.append(page.evaluate("imageLatency"))
    print(
        f"Next scan: median {statistics.median(latencies):.0f} ms, at most {max(latencies):.0f} ms."
        f" After {STEP_COUNT} scans: {format_memory()}"
    )
    start_time = time.perf_counter()
    page.reload()
    expect(page.locator("#retention")).not_to_be_empty()
    expect(page.locator("#list li")).to_have_count(count)
    print(f"Reload: {time.perf_counter() - start_time:.1f} s")


def main(slice_count):
    expect.set_options(timeout=TIMEOUT_MS)
    with (
        tempfile.TemporaryDirectory() as root,
        start_server() as (server, port),
        sync_playwright() as playwright,
    ):
        write_study(Path(root, "study"))
        write_slices(Path(root, "slices"), slice_count)
        path = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=path, args=SOFTWARE_WEBGL)
        page = browser.new_page(viewport={"width": 1280, "height": 800})
        page.set_default_timeout(TIMEOUT_MS)
        page.goto(f"http://127.0.0.1:{port}/")
        measure_first_image(page, Path(root, "study"))
        measure_long_list(page, Path(root, "slices"), slice_count, psutil.Process(server.pid))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 2000)
