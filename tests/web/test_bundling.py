"""The build hook that bundles NiiVue."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]
VENDOR_DIRECTORY = "tumorscope/web/static/vendor"


@pytest.fixture
def project(tmp_path):
    """The files that a build needs, around a package that holds only its version."""
    names = ["pyproject.toml", "README.md", "hatch_build.py", ".gitignore", "licenses/niivue.txt"]
    for name in [*names, "package.json", "package-lock.json", "src/tumorscope/__init__.py"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    return tmp_path


def build_wheel(project):
    builder = WheelBuilder(str(project))
    (path,) = builder.build(directory=str(project / "dist"), versions=["standard"])
    return zipfile.ZipFile(path)


def test_a_build_without_npm_succeeds_and_warns(project, monkeypatch, capsys):
    monkeypatch.setenv("PATH", "")
    with build_wheel(project) as wheel:
        assert "tumorscope/__init__.py" in wheel.namelist()
        assert not any(VENDOR_DIRECTORY in name for name in wheel.namelist())
    assert "npm is not on PATH" in "".join(capsys.readouterr())


def test_the_wheel_holds_the_libraries_and_their_licenses(project, monkeypatch):
    if not (ROOT / "src" / VENDOR_DIRECTORY).is_dir():
        pytest.skip("needs `python hatch_build.py`")
    shutil.copytree(ROOT / "src" / VENDOR_DIRECTORY, project / "src" / VENDOR_DIRECTORY)
    monkeypatch.setenv("PATH", "")
    with build_wheel(project) as wheel:
        library = wheel.read(f"{VENDOR_DIRECTORY}/niivue.js").decode()
        licenses = wheel.read(f"{VENDOR_DIRECTORY}/LICENSES.txt").decode()
    version = json.loads((ROOT / "package.json").read_text())["dependencies"]["@niivue/niivue"]
    assert f'version: "{version}"' in library
    assert "Copyright (c) 2021, Niivue" in licenses and "==== fflate ====" in licenses


def test_the_lock_file_names_no_registry():
    assert "://" not in json.dumps(
        [
            package.get("resolved")
            for package in json.loads((ROOT / "package-lock.json").read_text())["packages"].values()
        ]
    )
