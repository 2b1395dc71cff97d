"""Check 1, log: framing, tree and signatures, then all that the auditor knew beforehand."""

from collections.abc import Iterator

from poul.protocol.log.entries import Nonce, Release
from poul.protocol.log.frames import Log, read_log
from poul.protocol.log.signing import Head
from verifier.core.audit import Audit
from verifier.core.obligations import Duty
from verifier.result import Finding


def check(audit: Audit) -> Iterator[Finding]:
    log = audit.log = read_log(audit.bundle.read_log(), audit.options.limits)
    audit.discharge("log", "signatures")
    for duty, subject, fault in _comparisons(audit, log):
        if fault:
            yield Finding("log", fault)
        else:
            audit.discharge("log", duty, *subject)
    if log.torn_bytes:
        message = (
            f"{log.torn_bytes:,} bytes follow the last signed head: the log was cut, "
            "or a command was interrupted and must be run again"
        )
        yield Finding("log", message, "inconclusive")
    else:
        audit.discharge("log", "whole log")


def _comparisons(audit: Audit, log: Log) -> Iterator[tuple[Duty, tuple[int, ...], str]]:
    """Each thing that the auditor brought, and how the log contradicts it, if it does."""
    options = audit.options
    if options.key is not None:
        yield "key", (), _key_fault(log, options.key)
    if options.nonce is not None:
        yield "nonce", (), _nonce_fault(log, options.nonce)
    for number, (name, head) in enumerate(options.earlier_heads):
        yield "earlier head", (number,), _head_fault(log, head, name)
    if options.challenge:
        yield "challenge", (), _challenge_fault(log, Head.parse(options.challenge.head))


def _key_fault(log: Log, key: bytes) -> str:
    if key in log.keys:
        return ""
    return f"the log is signed by {log.keys[-1].hex()}, not by the key that you pinned"


def _nonce_fault(log: Log, nonce: str) -> str:
    logged = next((entry.value for entry in log.entries[:3] if isinstance(entry, Nonce)), None)
    if logged == nonce:
        return ""
    return "the log holds no nonce" if logged is None else "the log holds another nonce than yours"


def _head_fault(log: Log, head: Head, name: str) -> str:
    if head.origin != log.origin:
        return f"{name} belongs to another seal: the log was started again, or is another run's"
    if log.extends(head):
        return ""
    if head.size > log.head.size:
        fault = f"the log has {log.head.size:,} entries, fewer than the {head.size:,} of {name}"
    else:
        fault = f"the log's first {head.size:,} entries are not those of {name}: it was rewritten"
    if not any(head.is_signed_by(key) for key in log.keys):
        fault += "; no key of this log signed that head, so make sure that your copy is intact"
    return fault


def _challenge_fault(log: Log, head: Head) -> str:
    """A trainer who may release again after the challenge can move a forgery out of its way."""
    if fault := _head_fault(log, head, "the challenge's head"):
        return fault
    if any(isinstance(entry, Release) for entry in log.entries[head.size :]):
        return "this does not answer the challenge: the log has a release after its head"
    return ""
