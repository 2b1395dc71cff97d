"""A short use of the core and of each extra, which `make floors` runs with the oldest allowed libraries.

Each test imports only what its own extra installs.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from poul.data import Options, read
from tests.authority import authority, needs_openssl
from tests.data.conftest import save_workbook  # noqa: F401
from tests.data.postgres import PASSWORD, postgres_server
from tests.places import ROOT
from tests.runs import cli

ROWS = [
    {"id": f"p{n}", "age": 20 + n % 41, "city": "xyz"[n % 3], "label": "ab"[n % 41 > 20]} for n in range(120)
]
COLUMNS = ("--label", "label", "--id", "id")
SMALL = ("--shards", 2, "--slices", 2, "--seed", 1)


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def digest(source, **options):
    return read(source, Options(label="label", id="id", **options)).digest()


def record(*options):
    cli("record", "rows.csv", *COLUMNS, *SMALL, "--out", "run", *options)


def forget_and_verify(*options, person="p7"):
    cli("forget", "run", "--id", person)
    result = cli("verify", "run", *options, "--json")
    assert result["verdict"] == "accept"
    return result


@pytest.fixture(autouse=True)
def _table(_work_in_a_scratch_directory):
    lines = [ROWS[0].keys(), *(row.values() for row in ROWS)]
    Path("rows.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines))


def test_core(save_workbook, monkeypatch):  # noqa: F811
    import duckdb
    import pyarrow
    from PIL import Image

    assert "verify" in python("-m", "poul", "--help")
    assert "reject" in python("-m", "poul", "demo")
    for frozen in ("format-1", "format-2"):
        assert cli("verify", ROOT / "fixtures" / frozen / "run", "--json")["verdict"] == "accept"

    expected = digest("rows.csv")
    duckdb.sql("COPY (FROM 'rows.csv') TO 'rows.parquet'")
    book = save_workbook(people=[list(ROWS[0]), *(list(row.values()) for row in ROWS)])
    for source in ("rows.parquet", book, pyarrow.Table.from_pylist(ROWS)):
        assert digest(source) == expected
    with monkeypatch.context() as patch:  # as a large file is read
        patch.setattr("poul.data.sources.base.MANY_CELLS", 0)
        patch.setattr("poul.data.sources.base.MANY_ROWS", 0)
        patch.setattr("poul.data.sources.delimited.STRETCH_BYTES", 500)
        assert digest("rows.csv") == digest("rows.parquet") == expected
    for shade in range(4):
        Path(f"images/{shade % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), shade).save(f"images/{shade % 2}/{shade}.png")
    assert read("images").count == 4

    cli("keygen", "company.key")
    record("--model", "trees", "--key", "company.key", "--workers", 2)
    forget_and_verify("--key", "company.key.pub", "--html", "report.html")
    assert "Accepted" in Path("report.html").read_text("utf-8")


def test_dask():
    import distributed

    loopback = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **loopback) as cluster:
        record("--model", "mlp", "--scheduler", cluster.scheduler_address)
        forget_and_verify("--scheduler", cluster.scheduler_address)


def test_lightning():
    assert "verdict: accept" in python(ROOT / "examples/lightning_module.py", "lightning")


def test_plot():
    cli("plan", "rows.csv", *COLUMNS, "--plot", "plan.png")
    assert Path("plan.png").read_bytes().startswith(b"\x89PNG")


def test_postgres():
    values = ", ".join(str(tuple(row.values())) for row in ROWS)
    query = f"SELECT * FROM (VALUES {values}) AS people ({', '.join(ROWS[0])})"
    with postgres_server() as port:
        url = f"postgresql://ann:{PASSWORD}@127.0.0.1:{port}/postgres"
        assert digest(url, query=query) == digest("rows.csv")


def test_privacy():
    record("--dp-noise", 1, "--epochs", 1, "--batch-size", 8)
    assert forget_and_verify()["privacy"]["epsilon"] > 0


def test_service(tmp_path):
    from tests.service.processes import Server

    record("--model", "trees", "--owner", "id")
    with Server(tmp_path, "run") as server:
        status, body = server.call("POST", "/forget", {"owner": "p7"})
        assert status < 300 and json.loads(body)["outcome"] == "logged"
        assert server.call("POST", "/forget", {"name": "p7"})[0] == 400
        for path in ("/", "/docs", "/openapi.json", "/metrics"):
            assert server.call("GET", path)[0] == 200


def test_sklearn():
    from sklearn.model_selection import cross_val_score

    from poul.estimators import Classifier

    x = np.random.default_rng(0).normal(size=(400, 2))
    assert cross_val_score(Classifier(n_estimators=10, seed=1), x, x[:, 0] > 0, cv=2).min() > 0.9


def test_text(tmp_path):
    """The Hub's client finds the model in its cache, so nothing is downloaded."""
    cached, revision = tmp_path / "hub/models--someone--tiny", "0" * 40
    snapshot = cached / "snapshots" / revision
    shutil.copytree(ROOT / "fixtures/format-2/kinds/lora/base", snapshot)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(revision)
    arguments = ("inspect", "rows.csv", "--text", "city", "--base", "someone/tiny", "--json")
    printed = python("-m", "poul", *arguments, HF_HUB_CACHE=str(tmp_path / "hub"), HF_HUB_OFFLINE="1")
    assert json.loads(printed)["records"] == len(ROWS)


@needs_openssl
def test_timestamps(tmp_path):
    with authority(tmp_path / "authority") as own:
        record("--model", "trees", "--timestamp-url", own.url)
        (request,) = forget_and_verify("--timestamp-root", own.root)["run"]["requests"]
    assert request["logged_by"]


def test_transformers(tmp_path):
    from tests.texts import bases

    base, texts = bases.decoder(tmp_path / "base"), bases.saved(Path("texts.jsonl"), bases.messages(range(8)))
    columns = "--text", "text", "--id", "id", "--owner", "user"
    cli("record", texts, *columns, "--base", base, "--lora", 2, *SMALL, "--out", "run")
    forget_and_verify("--base", base, person="m1")
    python(
        "-m", "pytest", ROOT / "tests/hooks/test_accumulation.py"
    )  # the Trainer, against Transformers' own
