"""What a person learns from their receipt. It takes no evidence and no torch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from poul.data.ids import normalise_id
from poul.data.spellings import NEWEST
from poul.protocol.commitments import record_commitments
from poul.protocol.digests import as_strings
from poul.protocol.errors import InputError, Invalid, Undecidable
from poul.protocol.files.receipt import OpenedReceipt, Receipt, open_receipt
from poul.protocol.hashing import SALT_BYTES, Bytes
from poul.protocol.limits import DEFAULT_LIMITS, Limits
from poul.protocol.log.entries import as_rows
from poul.protocol.log.frames import Log
from poul.protocol.log.signing import Head
from poul.protocol.wording import printable
from poul.support.documents import read_receipt
from poul.support.keys import load_public_key
from poul.support.witness_files import Witness
from verifier.api import Several, audit_log, genuine_receipt, trusted_authorities, trusted_witnesses
from verifier.core.audit import Audit
from verifier.core.chain import Chain, link_of, retirement_of
from verifier.core.log import Unrelated
from verifier.core.options import AuditOptions, VerifiedReceipt
from verifier.core.witnesses import ShownHistory, compare_testimony
from verifier.reporting.facts import return_of, state_of
from verifier.reporting.proofs import Timeline
from verifier.reporting.receipt_case import ReceiptCheck
from verifier.reporting.site import Site, with_site
from verifier.reporting.succession import follow
from verifier.reporting.vouching import Auditor, with_audit
from verifier.result import RequestFacts, Result

# Each salt is tried on each row. A try counts as the bytes that it hashes, and some for the call.
MOST_MATCHING_BYTES = 10_000_000_000
BYTES_OF_A_TRY = 1_000
STRANGER_S = "that log is someone else's, and not your receipt's"


def check_receipt(
    receipt: str | Path,
    *,
    log: str | Path | None = None,
    rows: Bytes | Callable[[bytes], Bytes] | None = None,
    names: Sequence[str] = (),
    key: str | Path | None = None,
    auditor: Auditor | None = None,
    announce: Callable[[str], None] | None = None,
    timestamp_root: Several = (),
    witness: Several = (),
    cosignatures: Several = (),
    limits: Limits = DEFAULT_LIMITS,
) -> ReceiptCheck:
    """`rows` are the person's own records, or a function from the receipt's schema to them.

    `names` are the person's own, of which one must be on the receipt.
    Nothing is fetched from the receipt's site without `announce`, which first hears each address.
    """
    pinned, auditor = None if key is None else load_public_key(key), auditor or Auditor()
    authorities = trusted_authorities(timestamp_root)
    witnesses = trusted_witnesses(witness, cosignatures, limits)
    if authorities and log is None:
        raise InputError("timestamps come with the log, so --timestamp-root needs --log")
    try:
        stored = read_receipt(Path(receipt), limits)
        opened = open_receipt(stored, limits)
    except Invalid as error:
        return ReceiptCheck(genuine=False, reason=printable(str(error)))
    check = replace(with_names(_described(stored, opened), names), key_pinned=pinned is not None)
    keys, comparable = list(opened.keys), True
    shown: Log | Site | None = None
    if log is not None:
        options = AuditOptions(receipts=(genuine_receipt(Path(receipt), limits),), limits=limits)
        options = replace(options, witnesses=witnesses, witnessed_release=False)
        try:
            audit, result = audit_log(Path(log), options, authorities)
        except Unrelated:
            check = replace(check, log="unsettled", reason=STRANGER_S)
        else:
            check, shown, outline = _with_log(check, audit, result), audit.log, audit.signed.outline
            link = audit.log.seal.supersedes if audit.log else None
            # A later key counts if the receipt's own log hands over to it, or if its new log names that one.
            if outline and opened.head.origin in (outline.origin, link and link.origin):
                keys += outline.keys
            if check.successor and audit.signed.chain:
                shown = audit.signed.chain.earlier(opened.head.origin)
            comparable = not (check.moved and outline and pinned in outline.keys)
    elif announce:
        check, shown = with_site(check, stored, opened, auditor.folder, announce, limits)
        keys += shown.keys if shown else []
    keys += check.later_keys
    if witnesses and check.witnessed is None:
        check = _with_witnesses_alone(check, opened, stored.index, witnesses)
    if pinned is not None and pinned not in keys:
        if comparable:
            hint = "" if log else "; if the trainer has changed its key since, add --log"
            reason = f"it is signed by {check.key}, not by the key that you gave{hint}"
            return ReceiptCheck(genuine=False, other_key=True, reason=reason)
        check = replace(check, key_pinned=False)
    check = _with_audits(
        check, lambda origin: with_audit(check, origin, keys, shown, auditor, announce, limits)
    )
    if rows is not None:
        own = rows(stored.schema) if callable(rows) else rows
        uncovered = _uncovered(own, stored.salts, as_rows(opened.request.records))
        check = replace(check, rows=len(own), covers=not uncovered, uncovered=uncovered)
    return check


def _with_audits(check: ReceiptCheck, audit_of: Callable[[str], ReceiptCheck]) -> ReceiptCheck:
    """Bad news about any log of the chain comes first, and then the audit of the model that is released."""
    later = {}
    for origin in reversed(check.origins[1:]):
        later[origin] = audit_of(origin)
        if _adds_bad_news(origin, later[origin], check):
            return later[origin]
    own, newest = audit_of(check.origins[0]), later.get(check.origins[-1])
    if own.standing.answers["audit"].word != "not checked" or own.returned or not newest:
        return own
    is_about_it = newest.mismatch == "other-history" or (newest.verdict == "accept" and not newest.replaced)
    return replace(newest, key_pinned=newest.key_pinned or own.key_pinned) if is_about_it else own


def _adds_bad_news(origin: str, audited: ReceiptCheck, before: ReceiptCheck) -> bool:
    """Of a log in between, whose model is erased, only a return still matters."""
    is_back = audited.returned is not None and before.returned is None
    has_failed = audited.verdict in ("reject", "inconclusive") or audited.mismatch == "unknown-accuser"
    return is_back or (has_failed and origin == before.successor)


def _described(stored: Receipt, opened: OpenedReceipt) -> ReceiptCheck:
    signed_names = list(stored.asker.names) if stored.asker else []
    signed_names += [stored.owner.name] if stored.owner else []
    return ReceiptCheck(
        genuine=True,
        key=opened.keys[-1].hex(),
        origins=(opened.head.origin,),
        entry=stored.index,
        received=opened.request.received,
        records=len(stored.salts),
        owner=stored.owner.name if stored.owner else None,
        ids=stored.ids,
        names=tuple(dict.fromkeys(signed_names)),
        asker=opened.request.asker.hex() if opened.request.asker else None,
    )


def with_names(check: ReceiptCheck, own: Sequence[str]) -> ReceiptCheck:
    """Equal rows are common, so only a name tells whose it is. Unsigned ids can only tell against it."""
    if not own or not (check.names or check.ids):
        return check
    if _spelt(own).isdisjoint(_spelt(check.names or check.ids)):
        return replace(check, named=False)
    return replace(check, named=True) if check.names else check


def _spelt(names: Sequence[str]) -> set[str]:
    return set(NEWEST.exact(list(map(normalise_id, names))))


def _with_log(check: ReceiptCheck, audit: Audit, result: Result) -> ReceiptCheck:
    head, log, run = audit.options.receipts[0].head, audit.log, result.run
    if (chain := audit.signed.chain) and log and log.origin != head.origin:
        return _with_chain(check, chain, audit.options.receipts[0], result)
    if result.verdict == "reject":
        if (outline := audit.signed.outline) and set(audit.options.receipts[0].keys).isdisjoint(outline.keys):
            return replace(check, log="unsettled", reason=STRANGER_S)
        return replace(check, log="contradicts", reason=result.first_reason)
    requests = run.requests if run and log and log.extends(head) else []
    request = next((request for request in requests if request.index == check.entry), None)
    if run and request:
        check = replace(check, joined_later=request.added, witnessed=_all_cosigned(audit, request))
        check = replace(check, logged_by=request.logged_by, released_by=request.released_by)
        back = return_of(request.asker, request.index, run.returns)
        check = replace(check, request=state_of(request, run), returned=back.date if back else None)
    if log and log.torn_bytes:
        return replace(check, log="unsettled", reason="it is cut short or damaged; get the log again")
    # The log holds as far as a pending request, whatever is unsettled after it.
    if not (run and request) or not (check.request == "pending" or result.log_holds):
        return replace(check, log="unsettled", reason=result.first_reason)
    if run.successor and check.request == "released":
        reason = f"the run was retired on {run.retired}; give its successor, which has this log too"
        return replace(check, log="unsettled", moved=True, reason=reason, request=None)
    last = next(
        one for one in reversed(requests) if one is request or (one.asker and one.asker == request.asker)
    )
    if check.request == "pending":
        return replace(check, log="holds", last_entry=last.index)
    if check.request == "released":
        check = replace(check, released=last.released, last_entry=last.index)
    return replace(check, log="holds", added_records=run.added_after_request)


def _with_chain(check: ReceiptCheck, chain: Chain, receipt: VerifiedReceipt, result: Result) -> ReceiptCheck:
    """Anyone can write a log that claims to supersede the receipt's, so only signed links count."""
    origin, unsettled = receipt.head.origin, replace(check, log="unsettled")
    is_company_s = not set(receipt.keys).isdisjoint([*chain.keys, *chain.logs[0].keys])
    is_followed = chain.earlier(origin) and chain.is_signed_since(origin)
    if result.verdict == "reject" and (is_company_s or is_followed):
        return replace(check, log="contradicts", reason=result.first_reason)
    if not is_followed:
        return replace(unsettled, moved=True, reason=_moved(chain, receipt.head))
    if any(finding.check == "log" for finding in result.findings) or not result.run:
        return replace(unsettled, reason=result.first_reason)
    try:
        state, date = follow(chain, origin, receipt.index)
    except Undecidable as error:
        return replace(unsettled, reason=printable(str(error)))
    if state == "released" and not result.log_holds:
        return replace(unsettled, reason=result.first_reason)
    if state == "released" and result.run.successor:
        return replace(unsettled, moved=True, reason="that run was retired too; give its successor")
    check = check.followed_to(result.run.origin, (key for log in chain.since(origin) for key in log.keys))
    ends = map(retirement_of, chain.since(origin)[:-1])
    check = replace(check, log="holds", request=state, handed_over=all(end and end.successor for end in ends))
    _, own = next(chain.trail(origin, receipt.index))
    added = result.run.added_after_request if state == "released" else 0
    check = replace(check, last_entry=max(own), added_records=added)
    return replace(check, released=date) if state == "released" else replace(check, returned=date)


def _all_cosigned(audit: Audit, request: RequestFacts) -> bool | None:
    if not audit.signed.witnessed:
        return None
    last = max(request.index, request.release or 0)
    return all(last < heard.entries and not heard.finding for heard in audit.signed.witnessed)


def _with_witnesses_alone(
    check: ReceiptCheck, opened: OpenedReceipt, index: int, witnesses: Sequence[Witness]
) -> ReceiptCheck:
    """Without its log, a receipt can be compared only with a cosigned head of the same size."""
    own = opened.head
    history = ShownHistory(
        own.origin, opened.keys, [own], lambda head: head.root == own.root if head.size == own.size else None
    )
    heard = [compare_testimony(witness, history) for witness in witnesses]
    timeline = Timeline(sighting for one in heard for sighting in one.sightings)
    witnessed = all(one.entries and not one.finding for one in heard)
    check = replace(check, witnessed=witnessed, logged_by=timeline.logged_by(index))
    accusations = [one.finding.message for one in heard if one.finding and one.finding.verdict == "reject"]
    if accusations and check.log != "contradicts":
        return replace(check, log="contradicts", reason=accusations[0])
    return check


def _moved(chain: Chain, head: Head) -> str:
    if chain.earlier(head.origin):
        return "moved to a new log, by a link that your receipt's key did not sign; ask for an audit"
    link = link_of(chain.logs[0])
    if link.origin != head.origin:
        return "this log supersedes another than yours; ask for it with its folder of earlier logs"
    early = ", which names yours as it was before your request" if link.size < head.size else ""
    return f"moved to a new log{early}; ask for an audit"


def _uncovered(rows: Bytes, salts: Sequence[bytes], commitments: Bytes) -> list[int]:
    """A record stands for one row, so a row that appears twice needs two."""
    if not len(rows):
        raise InputError("your data holds no rows")
    if len(salts) * len(rows) * (rows.shape[1] + BYTES_OF_A_TRY) > MOST_MATCHING_BYTES:
        raise InputError(
            f"{len(rows):,} rows are too many to try on {len(salts):,} records; give a part at a time"
        )
    left = np.arange(len(rows))
    for salt, commitment in zip(salts, as_strings(commitments), strict=True):
        repeated = np.broadcast_to(np.frombuffer(salt, np.uint8), (len(left), SALT_BYTES))
        matches = np.flatnonzero(as_strings(record_commitments(repeated, rows[left])) == commitment)
        left = np.delete(left, matches[:1])
        if not len(left):
            break
    return [row + 1 for row in left.tolist()]
