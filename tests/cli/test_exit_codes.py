"""Exit 1 means `reject`, so no failure of poul's own may end with it."""

import os
import subprocess
import sys
import warnings

import pytest

from poul.cli import Commands
from tests.runs import cli


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize(
    ("error", "code"), [(KeyboardInterrupt, 130), (ZeroDivisionError, 4), (OSError(28, "No space"), 2)]
)
def test_a_failure_is_never_a_verdict(recorded, monkeypatch, error, code):
    monkeypatch.setattr("verifier.core.verification.run", raising(error))
    assert cli("verify", recorded, code=code).stdout == ""


def test_an_interruption_before_the_command_is_not_a_verdict(recorded, monkeypatch):
    monkeypatch.setattr(Commands, "parse_args", raising(KeyboardInterrupt))
    assert cli("verify", recorded, code=130).stdout == ""


def test_a_closed_pipe_is_quiet_and_not_a_verdict(recorded):
    reader, writer = os.pipe()
    os.close(reader)
    cli("keygen", "auditor.key")
    documents = ["--html", "report.html", "--sign", "auditor.key", "--certificate", "said.json"]
    command = [sys.executable, "-m", "poul", "verify", recorded, "--log-only", *documents]
    ran = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (ran.returncode, ran.stderr) == (141, b"")
    assert cli("certificate", "said.json", "--report", "report.html", "--json")["valid"]


def test_a_python_warning_is_printed_like_any_other(recorded, monkeypatch):
    def warning(*_, **__):
        warnings.warn("the kernels \x1b[2J are slow", stacklevel=1)
        raise OSError

    monkeypatch.setattr("verifier.core.verification.run", warning)
    assert cli("verify", recorded, code=2).stderr.startswith("Warning: the kernels \\x1b[2J are slow\n")
