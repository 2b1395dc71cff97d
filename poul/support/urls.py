"""Telling a database's URL from a file's name."""

import re
from pathlib import Path

# Generous, so that a mistyped URL is not repeated, password and all, as a file that does not exist.
_URL = re.compile(r"\s*[a-z][\w+.:-]+:/|[a-z][\w+]+:.*@|.*\bpassword *=", re.IGNORECASE | re.DOTALL)


def is_url(text: str) -> bool:
    return "://" in text or (bool(_URL.match(text)) and not Path(text).exists())
