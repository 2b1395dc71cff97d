"""Where a run keeps its files."""

from dataclasses import dataclass
from pathlib import Path

from poul.protocol.files import evidence


@dataclass(frozen=True)
class Paths:
    root: Path

    @property
    def log(self) -> Path:
        return self.root / evidence.LOG

    @property
    def model(self) -> Path:
        return self.root / evidence.MODEL

    @property
    def private(self) -> Path:
        return self.root / "private"

    @property
    def lock(self) -> Path:
        """Held by the one command that trains and erases, for as long as it runs."""
        return self.private / "lock"

    @property
    def log_lock(self) -> Path:
        """Held for a moment by whoever appends to the log or changes a guarded file."""
        return self.private / "log-lock"

    @property
    def index(self) -> Path:
        return self.private / "index"

    @property
    def index_parts(self) -> Path:
        return self.private / "index-parts"

    @property
    def index_lookup(self) -> Path:
        return self.private / "index-lookup"

    @property
    def folded(self) -> Path:
        return self.private / "folded"

    @property
    def look_lock(self) -> Path:
        """Held beside `lock` by a command that only looks, and so will soon be done."""
        return self.private / "look-lock"

    @property
    def register(self) -> Path:
        """Says which register the run belongs to."""
        return self.private / "register"

    @property
    def people(self) -> Path:
        """The run's copy of its register's journal."""
        return self.private / "people"

    @property
    def relatives(self) -> Path:
        """Where the other runs of its default register lie."""
        return self.private / "relatives"

    @property
    def notes(self) -> Path:
        return self.private / "notes"

    @property
    def retired(self) -> Path:
        return self.private / "retired"

    @property
    def checked(self) -> Path:
        return self.private / "checked"

    @property
    def outbox(self) -> Path:
        return self.private / "outbox"

    @property
    def site_url(self) -> Path:
        return self.private / "site-url"

    @property
    def timestamp_url(self) -> Path:
        return self.private / "timestamp-url"

    @property
    def timestamp_lock(self) -> Path:
        """Held while a timestamp is written, and never while one is awaited."""
        return self.private / "timestamp-lock"

    def incoming(self, number: int) -> Path:
        return self.private / f"incoming-{number}"

    def shard_lock(self, shard: int) -> Path:
        return self.root / ".locks" / f"shard-{shard}"
