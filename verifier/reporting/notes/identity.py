"""Whose log it is, and since when it cannot have been rebuilt."""

from collections.abc import Iterator

from poul.protocol.wording import counted
from verifier.core.audit import Audit
from verifier.result import Note, Result


def identity_notes(audit: Audit, result: Result) -> Iterator[Note]:
    log = audit.log
    if audit.options.key is None:
        signer = f" The log names the key {log.keys[-1].hex()}." if log else ""
        text = "No key was pinned: the auditor did not give the company's key, so anyone could have signed "
        yield Note("key", f"{text}this log.{signer}")
    if log and len(log.keys) > 1:
        changes = counted(len(log.keys) - 1, "time")
        yield Note("key", f"The signing key was changed {changes}, with the signatures of both keys.")
    if log and log.seal.seeded:
        yield Note(
            "seeded",
            "The run is an experiment, recorded with --seed: whoever guesses that number can sign as the "
            "company, and test guesses about the records.",
        )
    yield Note("anchor", _anchor(audit, result))
    if result.run:
        yield Note("nonce", _nonce(audit, result))


def _anchor(audit: Audit, result: Result) -> str:
    anchor, chain = result.anchor, audit.signed.chain
    logs = chain.logs[1:] if chain and result.checks["log"] != "rejected" else []
    if anchor is None and any(log.extends(head) for log in logs for _, head in audit.options.earlier_heads):
        return (
            "Anchored only in an earlier log, which still holds all that the company had shown of it. The "
            "auditor held no head of this successor, so its seal may be later than the requests in it. This "
            "audit's certificate anchors it from now on."
        )
    if anchor is None:
        return (
            "Not anchored: the auditor held no earlier head of this log, so the company could have started "
            "the log afresh after the requests came."
        )
    entries = f"entries 0 to {anchor.entries - 1:,}"
    text = f"Anchored: the company had shown the log's {entries} before, and has not changed them."
    if anchor.later_requests:
        text += f" That protects the {counted(anchor.later_requests, 'request')} logged after them."
    if result.run and len(result.run.requests) > anchor.later_requests:
        earlier = counted(len(result.run.requests) - anchor.later_requests, "request")
        text += f" It does not show that the seal came before the {earlier} among them."
    return text


def _nonce(audit: Audit, result: Result) -> str:
    chosen = "the company could have tried many orders of training and kept one that suits it"
    if result.run and result.run.nonce is None:
        return f"No auditor contributed a random value (a nonce) at the start, so {chosen}."
    if audit.options.nonce is None:
        return f"The log holds a nonce, which was not compared with an auditor's. If it is not one, {chosen}."
    if result.anchor and result.anchor.entries <= 2:
        return (
            "The order of training depends on the auditor's nonce, which the log took in after the head that "
            "the auditor holds. So the company could not choose that order."
        )
    return (
        "The order of training depends on the auditor's nonce. Only the head that was taken before giving "
        "it would show that the company did not make its choices afterwards."
    )
