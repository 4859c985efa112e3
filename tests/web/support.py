"""A model with exact answers, generated studies, and servers for the tests of `tumorscope.web`."""

import re
import secrets
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import uvicorn
from fastapi.testclient import TestClient
from helpers import save_nifti

from tumorscope.core.label_map import LabelMap
from tumorscope.core.sequences import MrSequence
from tumorscope.inference.finding import Finding, PredictionResult
from tumorscope.inference.model import Model
from tumorscope.io.images import encode_png
from tumorscope.measurement.head_frame import HeadFrame
from tumorscope.measurement.label_maps import measure_label_map
from tumorscope.web.app import create_app

TIMEOUT_SECONDS = 120
SHAPE = (16, 40, 40)
# 4 mm slices of 4 mm rows and 3 mm columns, in the viewing order.
AFFINE = np.array([[0, 0, -3.0, 60], [0, -4.0, 0, 80], [4.0, 0, 0, -30], [0, 0, 0, 1]])
VOXEL_ML = 0.048
LARGE_CORE = np.s_[9:12, 10:15, 8:14]
LARGE_WHOLE = np.s_[8:13, 8:17, 6:16]
SMALL_CORE = np.s_[4:6, 26:29, 25:28]
LESION_INTENSITY = 250


class ThresholdModel(Model):
    """Outlines the voxels above 200: the core in the primary series, the whole tumor in FLAIR."""

    def predict_study(self, name, study):
        scan = study.primary
        flair = study.series.get(MrSequence.FLAIR)
        whole = None if flair is None else flair.slices > 200
        compartments = LabelMap.from_masks(scan.slices > 200, whole, scan.geometry)
        measured = measure_label_map(compartments, head=HeadFrame.from_series(scan))
        label = "glioma" if measured.lesions else "notumor"
        finding = Finding(
            name,
            scan.kind,
            "ok",
            f"most like {label}",
            label,
            {other: 0.91 if other == label else 0.03 for other in self.classes},
            0.97 if measured.lesions else 0.09,
            measured.lesions,
            detection="tumor" if measured.lesions else "no_tumor",
            sequences=[sequence.value for sequence in study.series],
            core_volume_ml=measured.core_volume_ml,
            whole_volume_ml=measured.whole_volume_ml,
        )
        if scan.kind == "volume":
            finding = replace(finding, slices=len(scan.slices))
        return PredictionResult(finding, scan, measured.lesion_ids, None, compartments, study)


def generate_voxels(*lesions, seed=0):
    """Return a textured ellipsoid with a bright box at each index of `lesions`."""
    slices, rows, columns = np.ogrid[-1:1:16j, -1:1:40j, -1:1:40j]
    radius = np.sqrt((slices / 1.1) ** 2 + (rows / 0.95) ** 2 + (columns / 0.9) ** 2)
    texture = 30 * np.sin(5 * rows + 2 * slices) * np.cos(4 * columns + 1)
    noise = np.random.default_rng(seed).uniform(0, 20, SHAPE)
    voxels = np.where(radius < 1, 110 + texture + noise, 0).astype(np.int16)
    for lesion in lesions:
        voxels[lesion] = LESION_INTENSITY
    return voxels


def save_study(directory, core=(LARGE_CORE, SMALL_CORE), whole=(LARGE_WHOLE, SMALL_CORE)):
    """Write a contrast T1 and a FLAIR into `directory`, and return it."""
    directory.mkdir(parents=True)
    save_nifti(directory / "scan_t1ce.nii.gz", generate_voxels(*core), AFFINE)
    save_nifti(directory / "scan_flair.nii.gz", generate_voxels(*whole, seed=1), AFFINE)
    return directory


def encode_slice(has_lesion=True, seed=0):
    voxels = generate_voxels(*([LARGE_CORE] if has_lesion else []), seed=seed)
    return encode_png(voxels[10].astype(np.uint8))


def list_uploads(directory):
    """Return the multipart fields that a browser sends for `directory`."""
    return [
        ("files", (path.relative_to(directory.parent).as_posix(), path.read_bytes()))
        for path in sorted(directory.rglob("*"))
        if path.is_file()
    ]


def wait_until(predicate):
    """Return the first true value of `predicate()`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := predicate()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def create_client(model, **options):
    return TestClient(create_app(model, **options), base_url="http://127.0.0.1:8000")


class WorklistClient:
    """The worklist routes, as one browser uses them."""

    def __init__(self, client):
        self.client = client
        self.headers = {"X-Worklist": secrets.token_hex(16)}

    def request(self, method, path="", **options):
        return self.client.request(method, f"/api/worklist{path}", headers=self.headers, **options)

    def upload(self, files, upload_id=None):
        return self.request("POST", f"/uploads/{upload_id or secrets.token_hex(16)}", files=files)

    def wait_for_entries(self):
        def list_finished_entries():
            entries = self.request("GET").json()["entries"]
            return all(entry["finding"] for entry in entries) and entries

        return wait_until(list_finished_entries)

    def add(self, files):
        """Upload `files`, and return the last entry once all are predicted."""
        self.upload(files).raise_for_status()
        return self.wait_for_entries()[-1]

    def correct(self, entry, action, **parameters):
        correction = {"action": action, **parameters}
        response = self.request("PATCH", f"/scans/{entry['id']}", json=correction)
        assert response.status_code == 200, response.text
        return response.json()

    def get(self, entry, resource, **parameters):
        return self.request("GET", f"/scans/{entry['id']}/{resource}", params=parameters)


@contextmanager
def serve_in_thread(app, port=0):
    """Yield the port on which `app` is served."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False))
    with socket.create_server(("127.0.0.1", port)) as listener:
        port = listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield port
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def serve_in_process(*arguments, **options):
    """Yield the process of `tumorscope serve` and its address."""
    command = [sys.executable, "-m", "tumorscope", "serve", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            line = process.stderr.readline()
            address = re.search(r"http://\S+", line)
            assert address, line
            yield process, address[0]
        finally:
            process.terminate()
