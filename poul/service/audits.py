"""The auditors' certificates that the operator has put up for publication."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from poul.protocol.errors import PoulError
from poul.protocol.log.signing import Head
from poul.support.documents import read_text
from verifier.reporting.statement import Certified, open_certificate


@dataclass(frozen=True)
class Audit:
    name: str  # of the file
    text: str
    certified: Certified
    head: Head


def audits_of(directory: Path, origin: str) -> list[Audit]:
    """Oldest first. A file that is not a genuine certificate of this run is never published."""
    found = []
    for path in directory.glob("*.json"):
        with suppress(OSError):
            status = path.stat()
            found.append(_read(path, status.st_mtime_ns, status.st_size) if path.is_file() else None)
    own = [audit for audit in found if audit and audit.head.origin == origin]
    return sorted(own, key=lambda audit: (audit.head.size, audit.certified.statement.date, audit.name))


@lru_cache(maxsize=1024)
def _read(path: Path, _changed: int, _size: int) -> Audit | None:
    with suppress(PoulError):
        text = read_text(path)
        certified = open_certificate(text)
        return Audit(path.name, text, certified, Head.parse(certified.statement.head))
    return None
