import tempfile

import pytest
from web.support import ThresholdModel, WorklistClient, create_client


@pytest.fixture(scope="session")
def threshold_model(run):
    return ThresholdModel(run)


@pytest.fixture
def list_temporary_files(tmp_path_factory, monkeypatch):
    """Gives servers their own temporary directory, and lists the files in it that hold data."""
    directory = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    monkeypatch.setenv("TMPDIR", str(directory))
    return lambda: [path for path in directory.rglob("*") if path.is_file() and path.name != "lock"]


@pytest.fixture
def worklist(threshold_model, list_temporary_files):
    with create_client(threshold_model) as client:
        yield WorklistClient(client)
