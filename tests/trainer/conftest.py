import os

import pytest

from poul import capture


@pytest.fixture
def quick(monkeypatch):
    """For tests that repeat a command hundreds of times: one capture, and syncs that do not wait."""
    real, captured = capture.capture, []

    def capture_once(*arguments, **options):
        if not captured:
            captured.append(real(*arguments, **options))
        return captured[0]

    monkeypatch.setattr(capture, "capture", capture_once)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
