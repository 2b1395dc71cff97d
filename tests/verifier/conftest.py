import shutil

import pytest

import poul
from tests.runs import id_of, record
from tests.verifier.forger import Forger

EPOCHS = 10  # so that every shard's last stage has at least three segments


@pytest.fixture(scope="package")
def recorded(tmp_path_factory):
    return record(tmp_path_factory.mktemp("recorded") / "run", seed=1, epochs=EPOCHS).path


@pytest.fixture(scope="package")
def originals(tmp_path_factory, recorded):
    """Runs by name, each made once. `served` has honoured one request, and its receipt lies beside it."""
    directory = tmp_path_factory.mktemp("originals")
    settings = {"native": {"arithmetic": "native"}, "sparse": {"keep": "stages"}}
    settings["sparse-native"] = settings["native"] | settings["sparse"]

    def original(name):
        path = directory / name
        if not path.exists() and name == "served":
            poul.Run.open(shutil.copytree(recorded, path)).forget(
                ids=id_of(7), receipts=directory / "receipts"
            )
        elif not path.exists():
            record(path, seed=2, epochs=EPOCHS, **settings[name])
        return path

    return original


@pytest.fixture
def copy_of(originals, tmp_path):
    return lambda name: shutil.copytree(originals(name), tmp_path / name)


@pytest.fixture
def served(copy_of):
    return copy_of("served")


@pytest.fixture
def receipt(originals):
    return next((originals("served").parent / "receipts").iterdir())


@pytest.fixture
def forger(served):
    return Forger(served)
