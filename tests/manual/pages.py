"""The code blocks of the user docs, and a reader who types them in."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from click.testing import CliRunner

from poul.cli import main
from tests.places import ROOT

MANUAL = [ROOT / "README.md", *sorted(set(ROOT.glob("docs/*.md")) - {ROOT / "docs/architecture.md"})]
# A line, with those that a backslash or a here-document joins to it.
COMMAND = re.compile(r"^.*<<'END'\n(?:.*\n)*?END$|^(?:.*\\\n)*.+", re.MULTILINE)


class Block(NamedTuple):
    language: str
    text: str


def sections():
    """By page and heading, the blocks. What stands before a page's first section goes by its title."""
    found = {}
    for page in MANUAL:
        heading = None
        parts = re.findall(
            r"^#+ (.*?)$|^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL
        )
        for title, language, text in parts:
            heading = title or heading
            if not title:
                found.setdefault((page.name, heading), []).append(Block(language, text))
    return found


class Reader:
    """`stand_ins` replace what lies on other machines. `names` are the variables that Python blocks see."""

    def __init__(self, stand_ins, left_out):
        self.stand_ins, self.left_out, self.names, self.printed = stand_ins, left_out, {}, ""

    def read(self, block):
        match block.language:
            case "sh":
                for command in COMMAND.findall(block.text):
                    self.type(command)
            case "console":
                for command in re.findall(r"^\$ (.*)", block.text, re.MULTILINE):
                    self.type(command)
            case "python":
                exec(self._local(block.text), self.names)
            case "diff":
                lines = block.text.splitlines(keepends=True)
                for side in (" -", " +"):
                    exec(self._local("".join(line[1:] for line in lines if line[0] in side)), {})
            case other:
                raise AssertionError(f"no test knows how to run a block of {other!r}")

    def type(self, command):
        if command.startswith(tuple(self.left_out)):
            return
        if not command.startswith("poul "):
            self.script(command)
            return
        words = shlex.split(self._local(command).replace("\\\n", " "), comments=True)
        result = CliRunner().invoke(main, words[1:])
        self.printed += result.output
        assert result.exit_code == 0, f"{command}\n{result.output}"

    def script(self, text):
        """In a shell. Whatever it leaves running is stopped, also if a command fails."""
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            ["bash", "-euc", f"trap 'kill $(jobs -p) 2> /dev/null || true; wait' EXIT\n{self._local(text)}"],
            env=os.environ | {"PATH": path, "no_proxy": "127.0.0.1"},
            capture_output=True,
            text=True,
            timeout=600,
        )
        self.printed += done.stdout + done.stderr
        assert done.returncode == 0, done.stdout + done.stderr

    def _local(self, text):
        for elsewhere, here in self.stand_ins.items():
            text = text.replace(elsewhere, here)
        away = re.findall(r"\b(?!sqlite)\w+://(?!127\.0\.0\.1)\S*", text)
        assert not away, "give it a stand-in, or leave it out with a reason"
        return text
