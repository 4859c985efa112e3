import os
import shutil
from pathlib import Path

import hypothesis
import pytest
from helpers import TINY

import tumorscope
from tumorscope.datasets.phantoms import write_phantoms

# The hub client reads these when it is imported. No test may download or find pretrained weights.
os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_CACHE=os.path.join(os.devnull, "none"))
# Subprocesses must import the same source tree as the tests.
os.environ["PYTHONPATH"] = str(Path(tumorscope.__file__).parents[1])
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TUMORSCOPE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def manifest(tmp_path_factory):
    return write_phantoms(tmp_path_factory.mktemp("phantoms"))


@pytest.fixture(scope="session")
def outside(tmp_path_factory):
    """Other phantom patients, whom no model has seen."""
    return write_phantoms(tmp_path_factory.mktemp("outside"), patients=6, seed=1)


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A copy of the newest stored run on `manifest`, so that tests need not train one."""
    stored = max((Path(__file__).parent / "released").iterdir())
    return tumorscope.Run(shutil.copytree(stored, tmp_path_factory.mktemp("stored") / "run"))


@pytest.fixture(scope="session")
def trained_run(manifest, tmp_path_factory):
    """A small lesion network, trained from scratch until it knows the phantoms."""
    settings = TINY | {"training.steps": 500, "training.rate": 4e-3, "augment.paste": 0.05}
    return tumorscope.train(manifest, out=tmp_path_factory.mktemp("run"), settings=settings)


@pytest.fixture(scope="session")
def model(run):
    return tumorscope.load(run)
