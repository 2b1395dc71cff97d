import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from poul.cli import COMMANDS
from poul.trainer.settings import FILE_ONLY, Settings
from tests.places import ROOT

README, DOCS = ROOT / "README.md", ROOT / "docs"
PAGES = [README, ROOT / "fixtures/README.md", *sorted(DOCS.rglob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def links(page):
    """The file and the anchor of each link that stays inside the project."""
    found = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`]*`", "", prose(page)))
    return [((page.parent / name).resolve() if name else page, anchor) for name, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_guides_commands_run(tmp_path):
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/guide.md").read_text(), re.DOTALL))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-euc", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(re.findall(r"^accept", done.stdout, re.MULTILINE)) == 3
    assert "OVERDUE" in done.stdout and "audit.zip of" in done.stdout and "Warning" not in done.stderr
    assert json.loads((tmp_path / "certificate.json").read_text()) and (tmp_path / "report.html").exists()
    assert len(list((tmp_path / "receipts").iterdir())) == 6


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    assert [target for target, _ in links(page) if not target.exists()] == []
    assert [
        (target, anchor) for target, anchor in links(page) if anchor and anchor not in anchors(target)
    ] == []


def test_every_command_and_setting_is_listed():
    commands, settings = (DOCS / "reference.md").read_text("utf-8"), (DOCS / "models.md").read_text("utf-8")
    assert [name for name in COMMANDS if not re.search(f"`{name}[ `]", commands)] == []
    assert [name for name in [*Settings.__annotations__, *FILE_ONLY] if f"`{name}`" not in settings] == []


def test_every_page_is_listed_in_the_readme_or_its_folders_index():
    indexes = [README, *DOCS.rglob("README.md")]
    listed = {target for index in indexes for target, _ in links(index)}
    assert [page for page in DOCS.rglob("*.md") if page not in listed] == []
