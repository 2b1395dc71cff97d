import shutil

import pytest

import poul
from poul.service import retrainer, service
from tests.service import shop


@pytest.fixture(autouse=True)
def _short_ticks(monkeypatch):
    monkeypatch.setattr(service, "TICK_SECONDS", 0.02)
    monkeypatch.setattr(retrainer, "POLL_SECONDS", 0.01)


@pytest.fixture
def retrainings(monkeypatch):
    """The service retrains in this process, which has loaded the kernels. Lists the runs that it did."""
    done = []

    def forget(self, run):
        poul.Run.open(run.view.root).forget()
        done.append(run.name)

    monkeypatch.setattr(retrainer.Retrainer, "_forget", forget)
    return done


@pytest.fixture(scope="session")
def recorded_shop(tmp_path_factory):
    """Never change these. Each has a default register, so a test's copy has one of its own."""
    home = tmp_path_factory.mktemp("shop")
    shop.record_orders(home / "run", *shop.ALIASES)
    shop.record_orders(home / "numbers")
    shop.record_orders(home / "mail", owner="email")
    return home


def _copy(name):
    return pytest.fixture(name=name)(
        lambda recorded_shop, tmp_path: poul.Run.open(shutil.copytree(recorded_shop / name, tmp_path / name))
    )


# Owned by customers who have aliases, by customers alone, and by addresses.
run, numbers, mail = map(_copy, ("run", "numbers", "mail"))


@pytest.fixture
def two_runs(tmp_path):
    """`orders`, with aliases, and `payments`, without, in the register `people`."""
    shop.record_orders(tmp_path / "orders", *shop.ALIASES, "--register", "people")
    shop.record_payments(tmp_path / "payments", "--register", "people")
    return [poul.Run.open(tmp_path / name) for name in ("orders", "payments")]
