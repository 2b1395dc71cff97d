import os

import pytest

from poul.learners.network import program
from tests.trainer.parts import keep_in_parts


@pytest.fixture
def quick(monkeypatch):
    """For tests that repeat a command hundreds of times: one capture, and syncs that do not wait."""
    real, captured = program.capture, []

    def capture_once(*arguments, **options):
        if not captured:
            captured.append(real(*arguments, **options))
        return captured[0]

    monkeypatch.setattr(program, "capture", capture_once)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def in_parts(monkeypatch):
    keep_in_parts(monkeypatch)
