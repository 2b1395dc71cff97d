"""What every call passes first: the rate limit, the token, and the access log."""

import base64
import hmac
import time
from contextlib import suppress

from poul.service.errors import log
from poul.service.metrics import Metrics
from poul.service.settings import Settings
from poul.support.web import Application, AsgiMessage, RateLimit, Receive, Send, refuse, trust

HEALTH = "/health"
OPEN = (HEALTH, "/v2/discovery", "/v1/discovery", "/v2/certificate.pem")
PUBLIC = "/public/"
PAGES = ("/", "/docs", "/openapi.json", "/requests.csv")
STRANGERS_SHARE = 0.25  # of --rate
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
NEEDS_TOKEN = "this needs the service's access token, in the header `Authorization: Bearer TOKEN`"


def is_open(path: str) -> bool:
    return path in OPEN or f"{path}/".startswith(PUBLIC)


def _holds(header: bytes, token: str, is_page: bool) -> bool:
    """A browser adds a password to calls that other sites provoke too, so it opens only the pages."""
    scheme, _, given = header.partition(b" ")
    if scheme.lower() == b"basic" and is_page:
        with suppress(ValueError):
            return hmac.compare_digest(base64.b64decode(given).partition(b":")[2], token.encode())
    return bool(token) and scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), token.encode())


class Gate:
    """A path needs the token unless it is open. Routes find `has_token` and `reads_logs` in the scope."""

    def __init__(self, application: Application, settings: Settings, metrics: Metrics) -> None:
        self._application, self._settings, self._metrics = application, settings, metrics
        # Strangers share a rate of their own, so that they cannot crowd out requests.
        self._rates = {True: RateLimit(settings.rate), False: RateLimit(STRANGERS_SHARE * settings.rate)}

    async def __call__(self, scope: AsgiMessage, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._application(scope, receive, send)
        began = time.perf_counter()

        async def answer(message: AsgiMessage) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *HEADERS]
                self._note(scope, message["status"], time.perf_counter() - began)
            await send(message)

        path, reads = scope["path"], scope["method"] in ("GET", "HEAD")
        is_page = reads and path in PAGES
        header = dict(scope["headers"]).get(b"authorization", b"")
        scope["has_token"] = _holds(header, self._settings.token, is_page)
        scope["reads_logs"] = scope["has_token"] or _holds(header, self._settings.log_token, is_page=False)
        if scope["reads_logs"]:
            trust(scope)
        if path != HEALTH and not self._rates[scope["has_token"]].allows():
            await refuse(answer, 429, "too many calls; try again in a second", {"retry-after": "1"})
        elif scope["has_token"] or (reads and is_open(path)):
            await self._application(scope, receive, answer)
        else:
            challenge = 'Basic realm="poul: the password is the access token"' if is_page else "Bearer"
            await refuse(answer, 401, NEEDS_TOKEN, {"www-authenticate": challenge})

    def _note(self, scope: AsgiMessage, status: int, seconds: float) -> None:
        """Only the route's pattern. A path, a query or a client's address could name a person."""
        method = scope["method"] if scope["method"] in METHODS else "-"
        route = getattr(scope.get("route"), "path_format", "-")
        self._metrics.answers.labels(method, route, status).inc()
        self._metrics.waits.labels(method, route).observe(seconds)
        log.info("%s %s %d %.0f ms", method, route, status, 1000 * seconds)
