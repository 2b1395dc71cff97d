import os
import shutil
import sys

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_sessionfinish():
    if browser := sys.modules.get("tests.browser"):
        browser.close_browser()


@pytest.fixture(autouse=True)
def _work_in_a_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """A trained run of `runs.people()` under `runs.SMALL_PLAN`. Never change it."""
    from tests.runs import record

    return record(tmp_path_factory.mktemp("recorded") / "run", seed=1).path


@pytest.fixture
def run(recorded, tmp_path):
    """A copy of `recorded` to change."""
    import poul

    return poul.Run.open(shutil.copytree(recorded, tmp_path / "run"))


@pytest.fixture(scope="session")
def scene(tmp_path_factory):
    """Shared: a test that changes it takes `own_scene`."""
    from tests.scene import stage_scene

    return stage_scene(tmp_path_factory.mktemp("scene"))


@pytest.fixture
def own_scene(scene, tmp_path):
    from tests.scene import Scene

    return Scene(shutil.copytree(scene.home, tmp_path / "scene"))
