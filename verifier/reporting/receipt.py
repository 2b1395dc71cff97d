"""What a person learns from their receipt. It takes no evidence and no torch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from poul.protocol.commitments import record_commitments
from poul.protocol.digests import as_strings
from poul.protocol.errors import InputError, Invalid
from poul.protocol.files.receipt import open_receipt
from poul.protocol.hashing import SALT_BYTES, Bytes
from poul.protocol.limits import DEFAULT_LIMITS, Limits
from poul.protocol.log.entries import as_rows
from poul.support.documents import read_receipt
from poul.support.keys import load_public_key
from poul.support.wording import counted
from verifier.api import verify
from verifier.result import Result

# Each salt is tried on each row. A try counts as the bytes that it hashes, and some for the call.
MOST_MATCHING_BYTES = 10_000_000_000
BYTES_OF_A_TRY = 1_000

Standing = Literal["honoured", "pending", "contradicted", "undecided"]


@dataclass(frozen=True)
class ReceiptCheck:
    """A field that is None was not checked. Dates are the trainer's word."""

    genuine: bool
    reason: str | None = None  # why it is not genuine, or why the log did not settle the request
    key: str | None = None
    key_pinned: bool = False
    entry: int | None = None
    received: str | None = None
    records: int | None = None
    owner: str | None = None
    ids: tuple[str, ...] = ()  # a label that nothing signs
    rows: int | None = None
    covers: bool | None = None
    uncovered: list[int] = field(default_factory=list)  # the person's rows, counted from 1
    status: Standing | None = None
    released: str | None = None
    added_records: int = 0  # to the run, after any request

    @property
    def exit_code(self) -> int:
        if not self.genuine or self.covers is False or self.status == "contradicted":
            return 1
        return 3 if self.status in ("pending", "undecided") else 0


def check_receipt(
    receipt: str | Path,
    *,
    log: str | Path | None = None,
    rows: Bytes | Callable[[bytes], Bytes] | None = None,
    key: str | Path | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> ReceiptCheck:
    """`rows` are the person's own records, or a function from the receipt's schema to them."""
    pinned = None if key is None else load_public_key(key)
    try:
        stored = read_receipt(Path(receipt), limits)
        opened = open_receipt(stored, limits)
    except Invalid as error:
        return ReceiptCheck(False, str(error))
    keys = [known.hex() for known in opened.keys]
    check = ReceiptCheck(
        genuine=True,
        key=keys[-1],
        key_pinned=pinned is not None,
        entry=stored.index,
        received=opened.request.received,
        records=len(stored.salts),
        owner=stored.owner.name if stored.owner else None,
        ids=stored.ids,
    )
    if log is not None:
        result = verify(log, receipts=[receipt], log_only=True, limits=limits)
        check = _with_standing(check, result)
        if result.run and result.verdict != "reject":
            keys = result.run.keys  # the trainer may have changed its key since
    if pinned is not None and pinned.hex() not in keys:
        hint = "" if log else "; if the trainer has changed its key since, add --log"
        return ReceiptCheck(False, f"it is signed by {check.key}, not by the key that you gave{hint}")
    if rows is not None:
        own = rows(stored.schema) if callable(rows) else rows
        uncovered = _uncovered(own, stored.salts, as_rows(opened.request.records))
        check = replace(check, rows=len(own), covers=not uncovered, uncovered=uncovered)
    return check


def _with_standing(check: ReceiptCheck, result: Result) -> ReceiptCheck:
    reasons = [finding.message for finding in result.findings if finding.verdict == result.verdict]
    if result.verdict == "reject":
        return replace(check, status="contradicted", reason=reasons[0])
    requests = result.run.requests if result.run else []
    request = next((request for request in requests if request.index == check.entry), None)
    if request and request.released is None:
        return replace(check, status="pending")
    if request and result.run and result.verdict == "consistent":
        added = result.run.added_after_request
        return replace(check, status="honoured", released=request.released, added_records=added)
    return replace(check, status="undecided", reason=reasons[0])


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


def receipt_lines(check: ReceiptCheck) -> Iterator[str]:
    if not check.genuine:
        yield f"Genuine: NO. This receipt proves nothing: {check.reason}."
        return
    whose = f" of the owner {check.owner!r}" if check.owner is not None else ""
    yield (
        f"Genuine: yes. It is a signed promise to remove {counted(check.records or 0, 'record')}{whose}. "
        f"The request is entry {check.entry} of the log, and is dated {check.received}."
    )
    yield (
        "  It is signed by the trainer whose key you gave."
        if check.key_pinned
        else f"  Anyone can make a key: check that {check.key} is the trainer's, or give theirs with --key."
    )
    yield from _coverage_lines(check)
    yield from _standing_lines(check)


def _coverage_lines(check: ReceiptCheck) -> Iterator[str]:
    if check.rows is None:
        yield "Covers your data: not checked. The records could be anyone's; give your own rows with --data."
    elif check.covers:
        which = "your row" if check.rows == 1 else f"all {check.rows:,} of your rows"
        yield f"Covers your data: yes, {which}."
        if extra := (check.records or 0) - check.rows:
            yield f"  It also names {counted(extra, 'record')} that your file does not hold."
    elif len(check.uncovered) == check.rows:
        yield "Covers your data: NO. The receipt names other records than the rows that you gave."
        yield "  Each value must be as it was in training. If yours are, ask the trainer for a new receipt."
    else:
        listed = ", ".join(map(str, check.uncovered[:10])) + (
            " and more" if len(check.uncovered) > 10 else ""
        )
        yield f"Covers your data: NO, only {check.rows - len(check.uncovered):,} of your {check.rows:,} rows."
        yield f"  Rows not covered: {listed}. Give only your own rows; another receipt may cover these."


def _standing_lines(check: ReceiptCheck) -> Iterator[str]:
    match check.status:
        case None:
            yield "Honoured: not checked. Give the trainer's newest log with --log."
        case "honoured":
            yield f"Honoured: yes, says the log. The release of {check.released} leaves these records out."
            yield "  That the model was really retrained takes an auditor's check of the evidence."
            yield "  No check can show that the trainer kept no copy, or that it uses this model."
            if check.added_records:
                yield f"  {counted(check.added_records, 'record')} joined later; the log cannot show whose."
        case "pending":
            yield "Honoured: NOT YET. The request is in the log, and no release has followed it."
        case "contradicted":
            yield f"Honoured: NO, this log does not show it: {check.reason}."
            yield "  Make sure that it is this run's newest log. If so, keep both files: they prove it."
        case "undecided":
            yield f"Honoured: cannot tell: {check.reason}."
