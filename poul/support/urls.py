"""Telling a database's URL from a file's name."""

import os
import re

# Generous, so that a mistyped URL is not repeated, password and all, as a file that does not exist.
_URL = re.compile(r"\s*[a-z][\w+.:-]+:/|[a-z][\w+]+:.*@|.*\bpassword *=", re.IGNORECASE | re.DOTALL)


def is_url(text: str) -> bool:
    # Path.exists would raise for a name that is too long, and repeat it.
    return bool("://" in text or _URL.match(text)) and not os.path.exists(text)  # noqa: PTH110
