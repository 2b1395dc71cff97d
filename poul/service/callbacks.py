"""Status callbacks. They go only to hosts that the operator has listed: no proxy, and no redirect."""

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
from poul.service.settings import HOUR, Settings
from poul.service.signing import Signer
from poul.service.state import Callback, State

TIMEOUT_SECONDS = 10
MOST_FAILURES = 84  # the pauses double up to an hour, so this takes three days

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
            self._allowed.add((match["host"], int(match["port"]) if match["port"] else None))

    def address(self, url: str) -> Address:
        if not (match := _URL.fullmatch(url)):
            raise Refused("a status callback is not a plain http or https address")
        scheme, host = match["scheme"].lower(), match["host"].lower()
        port = int(match["port"] or _PORTS[scheme])
        if (host, port) not in self._allowed and (
            (host, None) not in self._allowed or port != _PORTS[scheme]
        ):
            raise Refused(
                "a status callback goes to a host that the operator's --callback-host does not list"
            )
        target = match["target"] or ""
        return Address(scheme, host.strip("[]"), port, target if target.startswith("/") else f"/{target}")


class Callbacks:
    """Each address hears of the request's current status at least once."""

    def __init__(self, state: State, settings: Settings, signer: Signer, stop: threading.Event) -> None:
        self._state, self._settings, self._signer, self._stop = state, settings, signer, stop
        self.hosts = Hosts(settings.callback_hosts)

    def work(self) -> None:
        retries: dict[Callback, float] = {}
        silent: dict[tuple[str, int], str] = {}  # so that a host that is down costs one wait a round
        for callback in self._state.due_callbacks(time.time()):
            known = self._state.request(callback.request)
            if self._stop.is_set() or known is None:
                break
            fields = status_of(known, self._state, self._settings) | {"status_callback_url": callback.url}
            fault = self._send(callback.url, encode(fields), silent)
            if fault and callback.failures + 1 < MOST_FAILURES:
                log.warning("the callback for %s failed, and will be sent again: %s", known.id, fault)
                retries[callback] = time.time() + min(HOUR, 2**callback.failures)
                continue
            if fault:
                log.error("the callback for %s is given up: %s", known.id, fault)
            self._state.callback_sent(callback, known.status)
        if retries:
            self._state.callbacks_failed(retries)

    def _send(self, url: str, body: bytes, silent: dict[tuple[str, int], str]) -> str | None:
        """Returns what went wrong."""
        try:
            scheme, host, port, target = self.hosts.address(url)  # the list may have changed since
        except Refused as error:
            return str(error)
        if (host, port) in silent:
            return silent[host, port]
        kind = http.client.HTTPSConnection if scheme == "https" else http.client.HTTPConnection
        headers = {"Content-Type": "application/json", **self._signer.headers(body)}
        try:
            with closing(kind(host, port, timeout=TIMEOUT_SECONDS)) as connection:
                connection.request("POST", target, body, headers)
                status = connection.getresponse().status
        except (OSError, http.client.HTTPException, UnicodeError, OverflowError) as error:
            silent[host, port] = f"{host} did not answer ({type(error).__name__})"
            return silent[host, port]
        return None if 200 <= status < 300 else f"{host} answered {status}"
