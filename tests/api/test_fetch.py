"""Downloads, against a local server that stands in for the publishers."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import kagglehub
import nibabel
import numpy as np
import pytest
from helpers import AXIAL, generate_head, generate_volume, read_rows, save_figshare
from kagglesdk import kaggle_env

from tumorscope.api.fetch import fetch
from tumorscope.datasets.catalog import CATALOG, Download
from tumorscope.datasets.manifest import read_manifest
from tumorscope.datasets.rows import read_row
from tumorscope.io.images import encode_png
from tumorscope.utils.errors import TumorscopeError

HEADS = [generate_head(seed=seed) for seed in range(3)]
IMAGE = encode_png(HEADS[0][0])
BR35H = {f"{name}/a.jpg": IMAGE for name in ("yes", "no", "pred")}
VOXELS, LESION = generate_volume(count=16)


def build_zip(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def build_tar(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def encode_nifti(voxels):
    return nibabel.Nifti1Image(voxels.astype(np.int16), AXIAL).to_bytes()


@dataclass
class Publisher:
    """What the local server serves, and the Kaggle requests that it received."""

    monkeypatch: pytest.MonkeyPatch
    address: str = ""
    files: dict = field(default_factory=dict)
    kaggle_requests: list = field(default_factory=list)
    drops_connection: bool = False

    def publish(self, name, counts, content, suffix="zip"):
        changes = {"counts": counts, "digest": None}
        if CATALOG[name].kaggle:
            self.files["kaggle"] = content
        else:
            self.files[f"/{name}.{suffix}"] = content
            checksum = f"md5:{hashlib.md5(content).hexdigest()}"
            changes["archives"] = (Download(f"{self.address}/{name}.{suffix}", checksum),)
        self.monkeypatch.setitem(CATALOG, name, replace(CATALOG[name], **changes))


@pytest.fixture
def publisher(tmp_path, monkeypatch):
    state = Publisher(monkeypatch)

    class Handler(BaseHTTPRequestHandler):
        def send_content(self, content):
            self.send_response(200)
            self.send_header("Content-Type", "application/zip")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:100] if state.drops_connection else content)

        def do_GET(self):
            self.send_content(state.files[self.path])

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            state.kaggle_requests.append(json.loads(body))
            self.send_content(state.files["kaggle"])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        state.address = f"http://127.0.0.1:{server.server_port}"
        for environment in kaggle_env.KaggleEnv:
            monkeypatch.setitem(kaggle_env._env_to_endpoint, environment, state.address)
        monkeypatch.setenv("KAGGLEHUB_CACHE", str(tmp_path / "kagglehub"))
        for name, dataset in CATALOG.items():
            monkeypatch.setitem(CATALOG, name, replace(dataset, archives=()))
        slices = {
            f"{index}.mat": save_figshare(tmp_path / "a.mat", *HEADS[index], 2, "1").read_bytes()
            for index in range(2)
        }
        state.publish("figshare", {"glioma": 2}, build_zip(slices))
        state.publish("br35h", {"tumor": 1, "notumor": 1}, build_zip(BR35H))
        yield state
        server.shutdown()


def publish_nickparvar(publisher):
    names = ["Training/glioma/a.jpg", "Testing/glioma/b.jpg", "Training/notumor/c.jpg"]
    files = {name: encode_png(HEADS[index][0][:, ::-1]) for index, name in enumerate(names)}
    publisher.publish("nickparvar", {"glioma": 2, "notumor": 1}, build_zip(files))


def test_nickparvar_is_pinned_credited_and_linked(publisher, tmp_path, capsys):
    publish_nickparvar(publisher)
    manifest = fetch("nickparvar", out=tmp_path / "data")
    rows = read_rows(manifest)
    assert [bool(row["patient"] and row["mask"]) for row in rows] == [True, True, False]
    assert all((manifest.parent / row["path"]).exists() for row in rows)
    assert "CC BY 4.0" in capsys.readouterr().err
    assert fetch("nickparvar", out=tmp_path / "data") == manifest
    assert [request["datasetVersionNumber"] for request in publisher.kaggle_requests] == [1]


def test_unlabeled_directories_are_left_out(publisher, tmp_path):
    rows = read_rows(fetch("br35h", out=tmp_path))
    assert rows == [{"path": "yes/a.jpg", "label": "yes"}, {"path": "no/a.jpg", "label": "no"}]


def test_other_contents_are_refused(publisher, tmp_path, monkeypatch):
    publish_nickparvar(publisher)
    with pytest.raises(TumorscopeError, match="should hold"):
        fetch("sartaj", out=tmp_path)
    monkeypatch.setitem(CATALOG, "nickparvar", replace(CATALOG["nickparvar"], digest="other"))
    with pytest.raises(TumorscopeError, match="differ from the release"):
        fetch("nickparvar", out=tmp_path)
    publisher.files["/figshare.zip"] += b"altered"
    with pytest.raises(TumorscopeError, match="MD5"):
        fetch("figshare", out=tmp_path)


@pytest.mark.parametrize("name", ["br35h", "figshare"])
def test_an_interrupted_download_can_be_retried(publisher, tmp_path, name):
    publisher.drops_connection = True
    with pytest.raises(TumorscopeError, match="could not be downloaded"):
        fetch(name, out=tmp_path / "data")
    publisher.drops_connection = False
    assert len(read_manifest(fetch(name, out=tmp_path / "data")).rows) == 2
    assert [path.name for path in (tmp_path / "data").iterdir()] == [name]


def test_a_directory_of_other_files_is_never_overwritten(publisher, tmp_path):
    (tmp_path / "br35h").mkdir()
    (notes := tmp_path / "br35h/notes.txt").write_text("kept")
    with pytest.raises(TumorscopeError, match="should hold"):
        fetch("br35h", out=tmp_path)
    assert notes.read_text() == "kept"


def test_a_mounted_copy_is_used_and_not_written_to(publisher, tmp_path, monkeypatch):
    zipfile.ZipFile(io.BytesIO(build_zip(BR35H))).extractall(mount := tmp_path / "input")
    monkeypatch.setattr(kagglehub, "dataset_download", lambda handle, output_dir: str(mount))
    for _ in range(2):
        rows = read_manifest(fetch("br35h", out=tmp_path / "data")).rows
        assert [row.source.path for row in rows] == [mount / "yes/a.jpg", mount / "no/a.jpg"]
    assert sorted(path.name for path in mount.iterdir()) == ["no", "pred", "yes"]


@pytest.mark.parametrize("name", ["DataCorruptionError", "UnauthenticatedError", "BackendError"])
def test_kagglehub_errors_become_messages(publisher, tmp_path, monkeypatch, name):
    def raise_error(handle, output_dir):
        raise getattr(kagglehub.exceptions, name)("the cause")

    monkeypatch.setattr(kagglehub, "dataset_download", raise_error)
    with pytest.raises(TumorscopeError, match="br35h could not be downloaded: the cause"):
        fetch("br35h", out=tmp_path)


def test_brisc_comes_with_its_masks(publisher, tmp_path):
    stem = "brisc2025_train_00001_gl_ax_t1"
    files = {
        f"brisc2025/classification_task/train/glioma/{stem}.jpg": IMAGE,
        f"brisc2025/segmentation_task/train/images/{stem}.jpg": IMAGE,
        f"brisc2025/segmentation_task/train/masks/{stem}.png": encode_png(HEADS[0][1]),
    }
    publisher.publish("brisc", {"glioma": 1}, build_zip(files))
    (row,) = read_manifest(fetch("brisc", out=tmp_path)).rows
    assert np.array_equal(read_row(row)[1].core[0], HEADS[0][1])


def test_ixi_becomes_a_manifest_of_healthy_patients(publisher, tmp_path):
    archive = build_tar({"IXI002-Guys-0828-T1.nii.gz": encode_nifti(VOXELS)})
    publisher.publish("ixi", {"notumor": 1}, archive, "tar")
    (row,) = read_manifest(fetch("ixi", out=tmp_path)).rows
    assert (row.label, row.patient, row.extra_columns) == ("notumor", "IXI002", {"site": "Guys"})
    assert read_row(row)[0].sequence == "T1"


def test_decathlon_comes_without_its_unlabeled_images(publisher, tmp_path):
    channels = encode_nifti(np.stack([VOXELS] * 4, -1))
    files = {
        "imagesTr/BRATS_001.nii.gz": channels,
        "imagesTr/._BRATS_001.nii.gz": b"resource fork",
        "imagesTs/BRATS_485.nii.gz": channels,
        "labelsTr/BRATS_001.nii.gz": encode_nifti(LESION),
    }
    archive = build_tar({f"Task01_BrainTumour/{name}": content for name, content in files.items()})
    publisher.publish("decathlon", {"glioma": 1}, archive, "tar")
    manifest = read_manifest(fetch("decathlon", out=tmp_path))
    assert (len(manifest.rows), manifest.notes) == (4, [])
    label_map = read_row(manifest.rows[0])[1]
    assert (label_map.whole.sum(), label_map.core.sum()) == (LESION.sum(), 0)
