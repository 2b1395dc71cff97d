"""Check 1, log: framing, tree and signatures, then all that the auditor knew beforehand."""

from collections.abc import Iterator

from poul.protocol.log.entries import Nonce, Release, Request
from poul.protocol.log.frames import Log
from poul.protocol.log.signing import Head
from verifier.core.options import Options
from verifier.result import Anchor, Finding


def check_log(log: Log, options: Options) -> Iterator[Finding]:
    if options.key is not None and options.key not in log.keys:
        yield Finding("log", f"the log is signed by {log.keys[-1].hex()}, not by the key that you pinned")
    if options.nonce is not None and options.nonce != logged_nonce(log):
        held = "holds no nonce" if logged_nonce(log) is None else "holds another nonce than yours"
        yield Finding("log", f"the log {held}")
    for name, head in _earlier_heads(options):
        yield from _check_extends(log, head, name)
    if options.challenge:
        yield from _check_answers(log, Head.parse(options.challenge.head))
    if log.torn_bytes:
        message = (
            f"{log.torn_bytes:,} bytes follow the last signed head: the log was cut, "
            "or a command was interrupted and must be run again"
        )
        yield Finding("log", message, "inconclusive")


def logged_nonce(log: Log) -> str | None:
    return next((entry.value for entry in log.entries[:3] if isinstance(entry, Nonce)), None)


def anchor(log: Log, options: Options) -> Anchor | None:
    """Only for a log that passed `check_log`."""
    size = min((head.size for _, head in _earlier_heads(options)), default=None)
    if size is None:
        return None
    return Anchor(size, sum(isinstance(entry, Request) for entry in log.entries[size:]))


def _earlier_heads(options: Options) -> Iterator[tuple[str, Head]]:
    if options.since:
        yield "your earlier head", options.since
    for receipt in options.receipts:
        yield "the receipt's head", Head.parse(receipt.head)


def _check_extends(log: Log, head: Head, name: str) -> Iterator[Finding]:
    if head.origin != log.origin:
        message = f"{name} belongs to another seal: the log was started again, or is another run's"
    elif head.size > log.head.size:
        message = f"the log has {log.head.size:,} entries, fewer than the {head.size:,} of {name}"
    elif not log.extends(head):
        message = f"the log's first {head.size:,} entries are not those of {name}: it was rewritten"
    else:
        return
    if head.origin == log.origin and not any(head.is_signed_by(key) for key in log.keys):
        message += "; no key of this log signed that head, so make sure that your copy is intact"
    yield Finding("log", message)


def _check_answers(log: Log, head: Head) -> Iterator[Finding]:
    """A trainer who may release again after the challenge can move a forgery out of its way."""
    findings = list(_check_extends(log, head, "the challenge's head"))
    yield from findings
    if not findings and any(isinstance(entry, Release) for entry in log.entries[head.size :]):
        yield Finding("log", "this does not answer the challenge: the log has a release after its head")
