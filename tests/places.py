"""Where the tests find the project's own files, and the optional outside ones."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
