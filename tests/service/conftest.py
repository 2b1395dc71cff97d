import shutil

import pytest

import poul
from poul.service import batches, service
from tests.runs import people, record


@pytest.fixture(autouse=True)
def _short_ticks(monkeypatch):
    monkeypatch.setattr(service, "TICK_SECONDS", 0.02)


@pytest.fixture
def retrainings(monkeypatch):
    """The service retrains in this process, which has loaded torch already. Lists the runs that it did."""
    done = []

    def forget(self):
        poul.Run.open(self.run.access.root).forget()
        done.append(self.run.name)

    monkeypatch.setattr(batches.Batches, "_forget", forget)
    return done


@pytest.fixture(scope="session")
def recorded_by_mail(tmp_path_factory):
    """Ten owners, `user0@example.com` and so on, with two records each."""
    data = people(range(20), owner=lambda number: f"user{number // 2}@example.com")
    return record(tmp_path_factory.mktemp("mail") / "mail", data, epochs=1).path


@pytest.fixture
def by_mail(recorded_by_mail, tmp_path):
    return poul.Run.open(shutil.copytree(recorded_by_mail, tmp_path / "mail"))
