"""OpenDSR's status callbacks, and the call that lets Fides go on.

They go only to hosts that the operator has named: no proxy, and no redirect.
"""

import http.client
import re
import threading
import time
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from poul.protocol.errors import InputError
from poul.service.answers import encode, status_of
from poul.service.errors import Refused, log
from poul.service.life import Life, Lives
from poul.service.progress import WAKE_CALLBACKS
from poul.service.settings import DAY, HOUR, Settings
from poul.service.signing import Signer
from poul.service.state import State

TIMEOUT_SECONDS = 10
MOST_FAILURES = 84  # the pauses double up to an hour, so this takes three days
KEPT_SECONDS = 90 * DAY  # from a request's arrival, for its callbacks that were given up
LARGEST_ROUND = 200
FIDES_API = "/api/v1"
NO_FIDES = "Fides waits to be told that a request is completed, and the service has no --fides-url"

# Narrow on purpose: no user name, backslash or space, over which two readers of an address could disagree.
_HOST = r"(?P<host>[a-z0-9_.-]+|\[[0-9a-f:]+\])(?::(?P<port>[0-9]{1,5}))?"
_URL = re.compile(rf"(?P<scheme>https?)://{_HOST}(?P<target>[/?][!\"$-~]*)?", re.IGNORECASE | re.ASCII)
_PORTS = {"http": 80, "https": 443}


class Address(NamedTuple):
    scheme: str
    host: str
    port: int
    target: str


class Hosts:
    """A host that is listed without a port stands for the usual one of http or https."""

    def __init__(self, listed: Sequence[str]) -> None:
        self._allowed: set[tuple[str, int | None]] = set()
        for text in listed:
            if not (match := re.fullmatch(_HOST, text.strip().lower())):
                raise InputError(f"--callback-host takes HOST or HOST:PORT, and {text!r} is neither")
            self._allowed.add((match["host"].strip("[]"), int(match["port"]) if match["port"] else None))

    def address(self, url: str) -> Address:
        scheme, host, port, _ = address = _parse(url)
        if (host, port) not in self._allowed and (
            (host, None) not in self._allowed or port != _PORTS[scheme]
        ):
            raise Refused(
                "a status callback goes to a host that the operator's --callback-host does not list"
            )
        return address


def _parse(url: str) -> Address:
    if not (match := _URL.fullmatch(url)):
        raise Refused("a status callback is not a plain http or https address")
    scheme, host, target = match["scheme"].lower(), match["host"].lower().strip("[]"), match["target"] or ""
    return Address(scheme, host, int(match["port"] or _PORTS[scheme]), f"/{target.removeprefix('/')}")


class Callback(NamedTuple):
    request: str
    url: str  # with a token, it is a path below --fides-url
    sent: str  # the last status that it has heard
    failures: int
    token: str | None


class Failing(NamedTuple):
    fault: str
    is_given_up: bool
    callbacks: int


class Callbacks:
    """Each address hears of the request's current status at least once.

    One that has heard it has no `due`, until a change in some request's life wakes it.
    """

    def __init__(
        self, state: State, lives: Lives, settings: Settings, signer: Signer, stop: threading.Event
    ) -> None:
        self._state, self._lives, self._settings, self._signer = state, lives, settings, signer
        self._stop, self.hosts = stop, Hosts(settings.callback_hosts)
        state.change(WAKE_CALLBACKS)  # the operator may skip a type of identity now, or have mended a fault
        self.hurry()

    def add(self, request: str, urls: Sequence[str], resume: tuple[str, str] | None) -> None:
        for url in urls:
            self._state.change(
                "INSERT OR IGNORE INTO callbacks VALUES (?, ?, '', 0, 0, NULL, NULL)", request, url
            )
        if resume:
            self._state.change(
                "REPLACE INTO callbacks VALUES (?, ?, 'in_progress', 0, NULL, ?, NULL)", request, *resume
            )

    def faults(self) -> list[Failing]:
        """Those that have failed last time, by cause."""
        query = (
            "SELECT coalesce(fault, 'it failed'), failures >= ? AND fault IS NOT ?, count(*) FROM callbacks "
            "WHERE failures GROUP BY 1, 2"
        )
        faults = list(map(Failing._make, self._state.ask(query, MOST_FAILURES, NO_FIDES)))
        if not self._settings.fides_url:
            [(halted,)] = self._state.ask("SELECT count(*) FROM callbacks WHERE token IS NOT NULL")
            faults = [own for own in faults if own.fault != NO_FIDES]
            faults += [Failing(NO_FIDES, False, halted)] if halted else []
        return faults

    def expire(self) -> None:
        """One that was given up stays on the page, and can be tried again, long after its deadline."""
        if self._state.change(
            "DELETE FROM callbacks WHERE failures >= ? AND fault IS NOT ? AND due IS NULL "
            "AND request IN (SELECT id FROM requests WHERE arrived < ?)",
            *(MOST_FAILURES, NO_FIDES, time.time() - KEPT_SECONDS),
        ):
            self._state.wipe()

    def hurry(self) -> None:
        self._state.change("UPDATE callbacks SET due = 0 WHERE failures")

    def work(self) -> None:
        silent: dict[tuple[str, int], str] = {}  # so that a host that is down costs one wait a round
        while not self._stop.is_set() and (due := self._due()):
            results = [
                (own, life, self._send(own, life, silent))
                for own, life in due
                if life and not self._stop.is_set()
            ]
            with self._state.changing():
                for callback, life, fault in results:
                    self._note(callback, life, fault)
            if any(life.deployed for _, life, _ in results):
                self._state.wipe()

    def _due(self) -> list[tuple[Callback, Life | None]]:
        """One that has nothing to hear is put to sleep, and comes without a life."""
        query = (
            "SELECT request, url, sent, failures, token FROM callbacks WHERE due <= ? ORDER BY due LIMIT ?"
        )
        due = []
        with self._state.changing():
            for callback in map(Callback._make, self._state.ask(query, time.time(), LARGEST_ROUND)):
                life = self._lives.of(callback.request)
                if life and life.status == callback.sent:
                    life = None
                if not life:
                    self._update(callback, "due = NULL")
                due.append((callback, life))
        return due

    def _note(self, callback: Callback, life: Life, fault: str | None) -> None:
        """After the last call, the address is not kept."""
        if fault and (callback.failures + 1 < MOST_FAILURES or fault == NO_FIDES):
            log.warning("the callback for %s failed, and will be sent again: %s", callback.request, fault)
            pause = min(HOUR, 2 ** min(callback.failures, MOST_FAILURES))
            self._update(callback, "failures = failures + 1, due = ?, fault = ?", time.time() + pause, fault)
            return
        if fault:
            log.error("the callback for %s is given up: %s", callback.request, fault)
            self._update(callback, "failures = ?, due = NULL, fault = ?", MOST_FAILURES, fault)
        elif life.status == "completed":
            self._state.change("DELETE FROM callbacks WHERE request = ? AND url = ?", *callback[:2])
        else:
            self._update(callback, "failures = 0, sent = ?", life.status)

    def _update(self, callback: Callback, changes: str, *values: object) -> None:
        self._state.change(
            f"UPDATE callbacks SET {changes} WHERE request = ? AND url = ?", *values, *callback[:2]
        )

    def _send(self, callback: Callback, life: Life, silent: dict[tuple[str, int], str]) -> str | None:
        """Returns what went wrong."""
        if callback.token:
            if not (fides := self._settings.fides_url):
                return NO_FIDES
            address = _parse(f"{fides.rstrip('/').removesuffix(FIDES_API)}{FIDES_API}{callback.url}")
            return _post(address, b"{}", {"Authorization": f"Bearer {callback.token}"}, silent)
        try:
            address = self.hosts.address(callback.url)  # the list may have changed since
        except Refused as error:
            return str(error)
        body = encode(status_of(life, self._settings) | {"status_callback_url": callback.url})
        return _post(address, body, self._signer.headers(body), silent)


def _post(
    address: Address, body: bytes, headers: dict[str, str], silent: dict[tuple[str, int], str]
) -> str | None:
    scheme, host, port, target = address
    if (host, port) in silent:
        return silent[host, port]
    kind = http.client.HTTPSConnection if scheme == "https" else http.client.HTTPConnection
    try:
        with closing(kind(host, port, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request("POST", target, body, {"Content-Type": "application/json", **headers})
            status = connection.getresponse().status
    except (OSError, http.client.HTTPException, UnicodeError, OverflowError) as error:
        silent[host, port] = f"{host} did not answer ({type(error).__name__})"
        return silent[host, port]
    return None if 200 <= status < 300 else f"{host} answered {status}"
