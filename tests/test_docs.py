import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from poul.cli import COMMANDS
from poul.trainer.settings import Settings
from tests.places import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_guides_commands_run(tmp_path):
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs/guide.md").read_text(), re.DOTALL))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-euc", script], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(re.findall(r"^accept", done.stdout, re.MULTILINE)) == 3
    assert "OVERDUE" in done.stdout and "audit.zip of" in done.stdout and "Warning" not in done.stderr
    assert len(list((tmp_path / "receipts").iterdir())) == 6


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(
        r"\]\((?!https?:)([^)#\s]+)", re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.S)
    )
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_command_setting_and_page_is_listed():
    commands, settings = (ROOT / "docs/cli.md").read_text(), (ROOT / "docs/training.md").read_text()
    assert [name for name in COMMANDS if f"`{name}" not in commands] == []
    assert [name for name in Settings.__annotations__ if f"`{name}`" not in settings] == []
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []
