"""A certificate: an auditor's signed verdict, which outlives the evidence that the next request erases."""

import datetime
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from poul.engine.model import read_model
from poul.protocol import wire
from poul.protocol.errors import InputError, Invalid
from poul.protocol.hashing import tagged
from poul.protocol.limits import DEFAULT_LIMITS, Limits
from poul.protocol.log.entries import Date, Release, Signature
from poul.protocol.log.signing import Head, SigningKey, is_signed, public_key
from poul.protocol.wire import Message, Name, Natural
from poul.support.documents import decode_document, read_text, write_document
from poul.support.keys import load_public_key
from verifier.challenge import signed_log
from verifier.result import Check, Outcome, Result, Verdict

Hex = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class Statement(Message, frozen=True, kw_only=True):
    """Holds nothing that depends on records without a salt: no `model_digest`, and no finding's text."""

    verdict: Verdict
    assurance: Literal["exact", "tolerance"] | None = None
    date: Date
    verifier: Name
    head: str
    model: Hex | None = None  # the release's commitment, if the model file was checked against it
    checks: dict[Check, Outcome]
    key_pinned: bool
    anchored: bool
    replayed_steps: Natural
    live_steps: Natural
    tolerance: Name | None = None  # as text, since floats have no one spelling to sign
    sample: tuple[Natural, Natural] | None = None  # segments drawn at random, and from how many
    honoured_requests: Natural = 0
    last_honoured: Natural | None = None  # index of the last request before the release
    pending_requests: Natural = 0
    notes: tuple[str, ...] = ()


class Certificate(Message, frozen=True):
    format: Literal["poul-certificate/1"]
    statement: dict[str, Any]
    key: Hex
    signature: Signature


@dataclass(frozen=True)
class Certified:
    """What a genuine certificate says, and the auditor's key that signed it."""

    statement: Statement
    key: str


def statement_of(result: Result) -> Statement:
    if result.head is None:
        raise InputError("no certificate was written: the log has no valid signed head to bind it to")
    run = result.run
    honoured = [request.index for request in run.requests if request.released] if run else []
    return Statement(
        verdict=result.verdict,
        assurance=result.assurance,
        date=datetime.datetime.now(datetime.UTC).date().isoformat(),
        verifier=f"poul {version('poul')}",
        head=result.head,
        model=run.model_commitment if run and result.checks["model"] == "passed" else None,
        checks=result.checks,
        key_pinned=result.key_pinned,
        anchored=result.anchored,
        replayed_steps=result.replayed_steps,
        live_steps=result.live_steps,
        tolerance=repr(result.tolerance.value) if result.tolerance else None,
        sample=(result.sample.drawn, result.sample.segments) if result.sample else None,
        honoured_requests=len(honoured),
        last_honoured=max(honoured, default=None),
        pending_requests=run.pending_requests if run else 0,
        notes=tuple(note.text for note in result.notes),
    )


def _signed_bytes(key: bytes, statement: dict[str, Any]) -> bytes:
    """The value is signed, not its spelling, so a certificate survives a JSON database or formatter."""
    return tagged("certificate", key, msgspec.json.encode(statement, order="sorted"))


def sign_statement(statement: dict[str, Any], key: SigningKey) -> bytes:
    signature = key.sign(_signed_bytes(public_key(key), statement))
    return wire.encode_json(Certificate("poul-certificate/1", statement, public_key(key).hex(), signature))


def write_certificate(result: Result, key: SigningKey, path: Path) -> None:
    write_document(path, sign_statement(msgspec.to_builtins(statement_of(result)), key))


def open_certificate(text: str, what: str = "the certificate") -> Certified:
    """Raises `Invalid` unless the file says just what its key signed."""
    certificate = decode_document(text, Certificate, "certificate", what)
    key, statement = bytes.fromhex(certificate.key), wire.convert(certificate.statement, Statement, what)
    if not is_signed(key, _signed_bytes(key, certificate.statement), certificate.signature):
        raise Invalid(f"{what} was changed after it was signed")
    Head.parse(statement.head)
    return Certified(statement, certificate.key)


def check_certificate(
    path: str | Path,
    *,
    key: str | Path | None = None,
    log: str | Path | None = None,
    model: str | Path | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> Certified:
    """Raises `Invalid` unless it is genuine, by the auditor's `key`, and about this `log` and `model`."""
    certified = open_certificate(read_text(Path(path), limits), str(path))
    if key is not None and load_public_key(key).hex() != certified.key:
        raise Invalid(f"{path} is signed by the key {certified.key}, which is not the one you gave")
    if log is not None:
        _check_log(certified.statement, Path(log), limits)
    if model is not None:
        found = read_model(Path(model), limits)
        if found.commitment().hex() != certified.statement.model:
            raise Invalid(f"{model} is not a model that the auditor checked for this certificate")
    return certified


def _check_log(statement: Statement, path: Path, limits: Limits) -> None:
    log, head = signed_log(path, limits), Head.parse(statement.head)
    if not log.extends(head):
        raise Invalid(f"{path} does not continue the certified head: it is another log, older, or rewritten")
    releases = [entry.model.hex() for entry in log.entries[: head.size] if isinstance(entry, Release)]
    if statement.model and [statement.model] != releases[-1:]:
        raise Invalid("the certified model is not that of the last release under the certified head")


def certified_lines(certified: Certified, key: bool, log: bool, model: bool) -> list[str]:
    """The flags say what the certificate was checked against."""
    said, head = certified.statement, Head.parse(certified.statement.head)
    lines = [
        f"The certificate is genuine: it was signed by the key {certified.key}.",
        "That is the auditor's key that you gave."
        if key
        else "Anyone can make a key, so give the auditor's with --key before you rely on this.",
        f"Verdict: {said.verdict}{f', {said.assurance}' if said.assurance else ''}, "
        f"on {said.date}, by {said.verifier}.",
        f"Log: {head.origin}, at {head.size:,} entries. "
        + ("The log that you gave continues it." if log else "Compare a log with --log."),
        f"Replayed: {said.replayed_steps:,} of {said.live_steps:,} live steps.",
        "Checks: " + ", ".join(f"{check} {outcome}" for check, outcome in said.checks.items()) + ".",
    ]
    if said.model:
        compared = "The model that you gave is this one." if model else "Compare a file with --model."
        lines.append(f"Model: the release with the commitment {said.model}. {compared}")
    if said.verdict == "accept":
        span = f", all up to entry {said.last_honoured}" if said.honoured_requests else ""
        lines.append(
            f"Requests honoured: {said.honoured_requests:,}{span}. Pending: {said.pending_requests:,}."
        )
    return [*lines, *(f"- {note}" for note in said.notes)]
