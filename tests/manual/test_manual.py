"""Runs every code block of the user docs. One that cannot run here must be listed, with the reason."""

import json
import os
import re
import shutil
import socket
import sys
from pathlib import Path

import pytest

from tests.authority import authority
from tests.browser import ask_page, can_ask_page
from tests.manual.pages import Reader, sections
from tests.manual.scenes import SCENES, rows_of
from tests.sites import web_server

SECTIONS = sections()
GUIDE = [section for section in SECTIONS if section[0] == "guide.md"]
LEFT_OUT = {
    "pip install": "it needs the network; `make package` runs it",
    "poul demo": "tests/lab/test_demo.py runs it",
}
# Each of these goes on where the section before it ended.
FOLLOWING = [("text.md", "Serve it with Transformers"), ("text.md", "Check your own texts")]
SERVICE = ("service.md", "The service")  # its blocks share a shell, with the service in the background


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("manual")


@pytest.fixture(scope="module")
def stand_ins(home, tmp_path_factory):
    with authority(tmp_path_factory.mktemp("authority")) as stamping, web_server(home / "work") as served:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        yield {
            "https://tsa.example/stamp": stamping.url,
            "https://example.com/poul/": f"{served.url}site/",
            "https://audit.example/": f"{served.url}www/",
            "https://company.example/public/": served.url,
            "postgresql://ann@db/shop": "sqlite:///shop.db",  # tests/data has PostgreSQL and S3 themselves
            "s3://warehouse/": "",
            "--port 8100": "--once",
            "8080": port,
        }


def enter(home, patch):
    patch.chdir(home / "work")
    patch.setenv("XDG_STATE_HOME", str(home / "work/state"))
    patch.setenv("HF_HUB_OFFLINE", "1")
    patch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(scope="module")
def guide(home, stand_ins):
    """What its commands printed. Its directory after the numbered steps is kept as `after`."""
    reader = Reader(stand_ins, LEFT_OUT)
    (home / "work").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        enter(home, patch)
        for section in GUIDE:
            if section[1] == "From LightGBM":
                shutil.copytree(home / "work", home / "after")
            for block in SECTIONS[section]:
                reader.read(block)
        for run in ("trees", "network"):
            reader.type(f"poul verify {run}")
            reader.type(f"poul status {run}")
    return reader.printed


@pytest.fixture
def reader(guide, home, stand_ins, monkeypatch):
    """In the guide's directory as its steps left it. A register knows its runs by their paths."""
    shutil.rmtree(home / "work")
    shutil.copytree(home / "after", home / "work")
    enter(home, monkeypatch)
    monkeypatch.setenv("WEB", stand_ins["https://company.example/public/"])
    yield Reader(stand_ins, LEFT_OUT)
    sys.modules.pop("poul_encoder", None)


def test_the_guide(guide, home):
    assert len(re.findall(r"^accept", guide, re.MULTILINE)) == 3, guide
    warnings = re.findall(r"Warning: (.*)", guide)
    assert len(warnings) == 2, warnings
    left_out, without_url = warnings
    assert "6 records of people who asked" in left_out and "--url" in without_url
    assert len(list((home / "after/receipts").iterdir())) == 3 and (home / "after/report.html").exists()
    # Of 1,400 orders, the register keeps those of all five customers out of both scripts' runs.
    assert len(re.findall(r"^1,390 records;", guide, re.MULTILINE)) == 2


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "first", [own for own in SECTIONS if own not in [*GUIDE, *FOLLOWING, SERVICE]], ids=": ".join
)
def test_a_section(first, reader, monkeypatch):
    order = list(SECTIONS)
    for section in order[order.index(first) :]:
        if section != first and section not in FOLLOWING:
            break
        names = SCENES.get(section, dict)() or {}
        for number, block in enumerate(SECTIONS[section]):
            if isinstance(names, list):  # its blocks are alternatives, which use one path
                shutil.rmtree("runs", ignore_errors=True)
            if block.language == "python" and Path("served").is_dir():
                monkeypatch.chdir("served")
                monkeypatch.syspath_prepend(Path.cwd())
            reader.names = dict(names[number] if isinstance(names, list) else names)
            reader.read(block)


def test_the_service(reader):
    reader.script("".join(block.text for block in SECTIONS[SERVICE]))
    assert re.search("^accept", reader.printed, re.MULTILINE) and json.loads(Path("receipt.json").read_text())
    assert Path("run.safetensors").read_bytes() == Path("run/model.safetensors").read_bytes()
    if can_ask_page():
        rows_of("c42").to_csv("mine.csv", index=False)
        files = ("receipt.json", "log.bin", "mine.csv", "certificate.json", "auditor.key.pub")
        seen = ask_page(*files, url=Path("check.html").resolve().as_uri())
        assert seen.tone == "yes" and seen.facts["covers"], seen.text


def test_no_scene_is_left_over():
    assert {*SCENES, *FOLLOWING, SERVICE} <= SECTIONS.keys()
