"""A killed process leaves no records in a temporary run for longer than the next request."""

import subprocess
import sys
import tempfile

import pytest

from poul.support.scratch import Scratch
from tests.orders import forget, record_orders

KILLED = """
import os
from poul.support.scratch import Scratch
scratch = Scratch()
(scratch.path / "records").write_text("ann")
os._exit(0)
"""


@pytest.mark.parametrize("eraser", [Scratch, lambda: forget("run", 17)], ids=["temporary run", "request"])
def test_only_an_abandoned_directory_is_erased(eraser, tmp_path, monkeypatch):
    record_orders()
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    with Scratch() as in_use:
        (in_use / "records").write_text("bob")
        subprocess.run([sys.executable, "-c", KILLED], check=True)
        assert len(list(temporary.glob("*/records"))) == 2
        eraser()
        assert [path.read_text() for path in temporary.glob("*/records")] == ["bob"]
    assert not list(temporary.glob("poul-scratch-*"))
