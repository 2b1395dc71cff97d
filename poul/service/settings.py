"""What the operator chooses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from poul.protocol.errors import InputError
from poul.service.identities import Identities
from poul.support.keys import Passphrase
from poul.support.web import LOG_TOKEN_VARIABLE
from poul.trainer.session import Compute, Similar

HOUR = 3600
DAY = 24 * HOUR
TOKEN_VARIABLE = "POUL_TOKEN"
SHORTEST_TOKEN = 16


def _require_secret(variable: str, token: str) -> None:
    if len(token) < SHORTEST_TOKEN or not re.fullmatch("[!-~]+", token):
        raise InputError(
            f"set {variable} to a secret of at least {SHORTEST_TOKEN} ASCII characters without "
            "spaces, such as the output of `openssl rand -hex 32`"
        )


@dataclass(frozen=True)
class Settings:
    """Spans of time are in seconds."""

    runs: Sequence[Path]
    token: str = field(repr=False)
    url: str  # under which clients reach the service
    state: Path
    register: Path | None = None
    log_token: str = field(default="", repr=False)  # opens a private run's log, and nothing else
    every: float = DAY
    margin: float = 7 * DAY
    keep_receipts: float = 30 * DAY
    after_release: str | None = None
    command_timeout: float = HOUR
    callback_hosts: Sequence[str] = ()
    identities: Identities = field(default_factory=Identities)
    similar: Similar | None = None
    rate: float = 1000
    fides_url: str | None = None
    controller_id: str = "controller"
    signing_key: Path | None = None
    signing_certificate: Path | None = None
    timestamp_url: str | None = None
    timestamp_root: Path | None = None
    key: Path | None = None
    passphrase: Passphrase = field(default=None, repr=False)
    compute: Compute = field(default_factory=Compute)

    def __post_init__(self) -> None:
        _require_secret(TOKEN_VARIABLE, self.token)
        if self.log_token:
            _require_secret(LOG_TOKEN_VARIABLE, self.log_token)
        for url in (self.url, *filter(None, [self.fides_url])):
            if not re.fullmatch(
                r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[\w./~-]*)?", url, re.ASCII
            ):
                raise InputError(f"{url!r} is not an address like https://privacy.example.com")
        if not self.runs and not self.register:
            raise InputError("name the runs to follow, or give their --register")
        if bool(self.signing_key) != bool(self.signing_certificate):
            raise InputError("give both --signing-key and --signing-certificate, or neither")
        for run in (*self.runs, *filter(None, [self.register])):
            if self.state.resolve().is_relative_to(run.resolve()):
                raise InputError(f"the state holds receipts, so it cannot lie inside {run}; use --state")

    @property
    def domain(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def receipts(self) -> Path:
        return self.state.resolve() / "receipts"

    @property
    def certificates(self) -> Path:
        return self.state / "certificates"

    def link(self, path: str) -> str:
        return self.url.rstrip("/") + path
