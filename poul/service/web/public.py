"""What anyone may fetch. Each file has a route of its own, so no path from a client reaches the disk."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse, StreamingResponse

from poul.protocol.files.evidence import LOG, TIMESTAMPS, stamped_size, timestamp_name
from poul.service.audits import PublishedCertificate, audits_of
from poul.service.errors import Refused
from poul.service.service import Service
from poul.service.web.gate import NEEDS_TOKEN
from poul.trainer.session import RunView, stamped_heads
from verifier.reporting.page import receipt_page

CHUNK_BYTES = 1 << 20


class PublicRoutes:
    def __init__(self, service: Service) -> None:
        self._service, self._checker = service, receipt_page()

    def add_to(self, app: FastAPI) -> None:
        app.get("/public", include_in_schema=False)(self.index)
        app.get("/public/")(self.index)
        app.get("/public/check.html")(self.checker)
        app.get("/public/{run}/log.bin")(self.log)
        app.get("/public/{run}/head")(self.head)
        app.get("/public/{run}/key.pub")(self.key)
        app.get("/public/{run}/timestamps/{name}")(self.timestamp)
        app.get("/public/{run}/certificate.json")(self.latest_certificate)
        app.get("/public/{run}/certificates/{name}")(self.audit_certificate)

    def _runs(self) -> dict[str, RunView]:
        for register in self._service.registers:
            register.refresh()
        return {run.name: run.view for run in self._service.runs.values()}

    def _run(self, name: str) -> RunView:
        if view := self._runs().get(name):
            return view
        raise Refused("no run has this name; /public/ lists them", 404)

    def _audits(self, run: str) -> list[PublishedCertificate]:
        return audits_of(self._service.settings.certificates, self._run(run).origin)

    def index(self) -> dict[str, Any]:
        """The addresses of all public files."""
        link, runs = self._service.settings.link, {}
        for name, run in self._runs().items():
            home = link(f"/public/{name}")
            runs[name] = {
                "origin": run.origin,
                "log": f"{home}/log.bin",
                "log_needs_token": run.is_private,
                "head": f"{home}/head",
                "key": f"{home}/key.pub",
                "timestamps": [f"{home}/{timestamp_name(size)}" for size in stamped_heads(run.root)],
                "certificates": [f"{home}/certificates/{quote(audit.name)}" for audit in self._audits(name)],
            }
        return {"page": link("/public/check.html"), "runs": runs}

    def checker(self) -> Response:
        """The page on which a person checks their receipt."""
        return HTMLResponse(self._checker)

    def log(self, run: str, request: Request) -> Response:
        """The log, up to its newest head. That of a run with differential privacy needs the token."""
        served = self._run(run)
        if served.is_private and not request.scope["reads_logs"]:
            raise Refused(NEEDS_TOKEN, 401)
        length = served.log_bytes
        wanted = re.fullmatch("bytes=([0-9]{1,18})-", request.headers.get("range", ""))  # as a witness asks
        start = int(wanted[1]) if wanted else 0
        if start >= length:
            return Response(status_code=416, headers={"content-range": f"bytes */{length}"})
        headers = {"content-length": str(length - start)}
        headers |= {"content-range": f"bytes {start}-{length - 1}/{length}"} if wanted else {}
        chunks = _chunks(served.root / LOG, start, length)
        return StreamingResponse(chunks, 206 if wanted else 200, headers, "application/octet-stream")

    def head(self, run: str) -> Response:
        """The newest signed head."""
        return PlainTextResponse(self._run(run).head.note)

    def key(self, run: str) -> Response:
        """The public key that signs the log now."""
        key = Ed25519PublicKey.from_public_bytes(self._run(run).key)
        pem = key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
        return PlainTextResponse(pem)

    def timestamp(self, run: str, name: str) -> Response:
        """An authority's RFC 3161 timestamp for a head, named after that head's size, such as `12.tsr`."""
        size = stamped_size(f"{TIMESTAMPS}/{name}")
        path = stamped_heads(self._run(run).root).get(size or 0)
        if path is None:
            raise Refused("no head of this size has a timestamp", 404)
        return Response(path.read_bytes(), media_type="application/timestamp-reply")

    def latest_certificate(self, run: str) -> Response:
        """The certificate of the last audit."""
        return _certificate(self._audits(run))

    def audit_certificate(self, run: str, name: str) -> Response:
        """The certificate of any audit."""
        return _certificate([audit for audit in self._audits(run) if audit.name == name])


def _certificate(audits: list[PublishedCertificate]) -> Response:
    if not audits:
        raise Refused("no such certificate is published", 404)
    return Response(audits[-1].text, media_type="application/json")


def _chunks(path: Path, start: int, end: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(start)
        while chunk := file.read(min(CHUNK_BYTES, end - file.tell())):
            yield chunk
