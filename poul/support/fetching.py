"""One HTTP request to an address that the user gave, bounded in time and size. No redirect is followed."""

import base64
import time
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from poul.protocol.errors import InputError

SECONDS_OF_SILENCE = 10.0
CHUNK_BYTES = 1 << 20


class Unreachable(InputError):
    """The server gave no answer that can be used. It may do so later."""


class HttpResponse(NamedTuple):
    status: int
    body: bytes


def is_http(source: object) -> bool:
    return isinstance(source, str) and source.strip().lower().startswith(("http://", "https://"))


def checked_url(url: str) -> str:
    url = url.strip()
    try:
        parts = urlsplit(url)
        usable = is_http(url) and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not (url.isascii() and url.isprintable()) or " " in url:
        raise InputError("that is not a web address; write it in ASCII, as in https://example.org/path")
    return url


def without_password(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def fetch(
    url: str,
    most_bytes: int,
    *,
    seconds: float,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
) -> HttpResponse:
    """A POST if there is a `body`. A name and password in the URL are sent as basic authentication."""
    import http.client
    import urllib.request

    parts, shown, fields = urlsplit(checked_url(url)), without_password(url.strip()), dict(headers or {})
    if parts.username:
        credentials = unquote(f"{parts.username}:{parts.password or ''}").encode()
        fields["Authorization"] = f"Basic {base64.b64encode(credentials).decode()}"
    opener = urllib.request.OpenerDirector()  # without the handlers for redirects, errors and local files
    for handler in (urllib.request.ProxyHandler, urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
        opener.add_handler(handler())
    deadline, received = time.monotonic() + seconds, bytearray()
    try:
        request = urllib.request.Request(shown, body, fields)
        with opener.open(request, timeout=min(seconds, SECONDS_OF_SILENCE)) as response:
            while chunk := response.read1(CHUNK_BYTES):
                received += chunk
                if len(received) > most_bytes:
                    raise Unreachable(f"{shown} sent more than {most_bytes:,} bytes")
                if time.monotonic() > deadline:
                    raise TimeoutError("timed out")
            if response.length:
                raise Unreachable(f"{shown} broke off its answer")
            return HttpResponse(response.status, bytes(received))
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = str(getattr(error, "reason", error))[:200]
        raise Unreachable(f"{shown} did not answer ({cause})") from error


def status_error(url: str, answer: HttpResponse) -> Unreachable:
    hint = "; give the address that it redirects to" if answer.status in (301, 302, 303, 307, 308) else ""
    return Unreachable(f"{without_password(url)} answered with HTTP status {answer.status}{hint}")
