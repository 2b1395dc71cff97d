"""Histories that no frozen run of format 3 has. poul writes them, and the second verifier follows them."""

from pathlib import Path

import numpy as np
import pandas

import poul
from tests.engine.strangers.audit import Audit
from tests.protocol.stranger import Stranger


def table(start, stop):
    x, noise = np.random.default_rng(start).normal(size=(2, stop - start))
    ids, owners = [f"r{n}" for n in range(start, stop)], [f"p{n // 2}" for n in range(start, stop)]
    return pandas.DataFrame({"id": ids, "who": owners, "x": x, "y": x + noise})


def trained(path, data, **settings):
    run = poul.Run.create(path, data=data, ids="id", owners="who", targets="y", model="linear", **settings)
    run.train()
    return run


def test_added_slices_and_a_request_that_arrives_during_a_retraining():
    run = trained("run", table(0, 40), shards=2, slices=2, vote_weights="size", keep="stages")
    run.add(table(100, 200))
    run.add(table(200, 210), defer=True)
    assert Audit(run.path).last_slice == 3
    run.forget(owners=["p5"], defer=True)
    late = ["p6"]
    run.train(progress=lambda *_: late and poul.Run.open(run.path).forget(owners=[late.pop()], defer=True))
    audit = Audit(run.path)
    assert audit.pending() == [audit.release["serves"]]


def test_a_declared_placement():
    run = trained("run", table(0, 40).assign(risk=np.arange(40) // 2 / 20), risks="risk", shards=2, slices=2)
    run.add(table(100, 110))
    assert Audit(run.path).entries[1]["placement"]


def test_a_successor_logs_a_pending_request_again():
    trained("old", table(0, 40)).forget(owners=["p0"], defer=True)
    audit = Audit(trained("new", table(2, 40), supersedes="old").path)
    assert len(audit.earlier[0].pending()) == len(audit.indices("request")) == 1
    assert not audit.pending()


def test_an_upgrade_from_format_1():
    stranger = Stranger(Path(__file__).parents[3] / "fixtures/format-2/kinds/upgraded/run")
    assert stranger.check_evidence() and stranger.indices("upgrade") == [stranger.folded]
