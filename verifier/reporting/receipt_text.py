"""A receipt's standing in lines of plain text."""

from collections.abc import Iterator

from poul.protocol.wording import counted, listing
from verifier.reporting.dates import is_postdated, spoken
from verifier.reporting.receipt_case import ReceiptCheck

COMPANY_S_WORD = "Out by the company's word: its model leaves out {records}, but no audit confirms it."
NONE_FOUND = (
    "The company says that it found none of {records}. No audit can show that it looked well. If it may know "
    "you by another name, such as an e-mail address or a customer number, ask again under that."
)
NOT_CONFIRMED = "Cannot tell: the certificate {}, so it confirms nothing."
HEADLINES = {
    "pinned": "Out, and confirmed: on {check.audited} an auditor rebuilt the model without {records}.",
    "qualified": "Out, with reservations: an audit of {check.audited} accepted the model without {records}.",
    "unsearched": (
        "Out by the company's logs, which an auditor read on {check.audited}. The auditor accepted the new "
        "model{limits}. It was not searched for {records}: for that, give the auditor this receipt and your "
        "rows."
    ),
    "unpinned": "Signer not checked: anyone could have written this receipt for {records}.",
    "no-log": "Not checked: the company promised to remove {records}, and only its log shows whether it did.",
    "other-person": "No: this receipt is someone else's.",
    "uncovered": "No: this receipt does not cover all the rows that you gave.",
    "contradicted": "No: the company's log contradicts this receipt, or breaks the rules.",
    "returned": "No: you were taken back on {check.returned}, so the model may hold {records} again.",
    "rejected": "No: an auditor rejected the company's proof.",
    "other-history": "No: the auditor was shown another log than the one with your request.",
    "pending": "Not yet: the model still holds {records}.",
    "maybe-returned": "Cannot tell: someone was taken back on {check.returned}, and it may be you.",
    "undecided": "Cannot tell: {check.reason}.",
    "moved": "Cannot tell: the company has moved to a new log.",
    "inconclusive": "Cannot tell: the auditor could not complete the audit.",
    "unseen": "Not yet: the witness has not seen your request.",
    "unwitnessed": "Not yet: the witness has not seen the release that leaves out {records}.",
    "altered": NOT_CONFIRMED.format("was changed after it was signed"),
    "other-signer": NOT_CONFIRMED.format("is not signed by your auditor"),
    "own": NOT_CONFIRMED.format("is signed by the company itself"),
    "unknown-accuser": "Cannot tell: the certificate has bad news, but whose is it? Give --auditor-key.",
}


def receipt_lines(check: ReceiptCheck) -> Iterator[str]:
    answers = check.standing.answers
    if answers["signer"].word == "no":
        yield f"Genuine: NO. This receipt proves nothing: {check.reason}."
        return
    yield headline(check)
    promise = f"a promise to remove {counted(check.records or 0, 'record')}{_whose(check)}"
    if answers["signer"].word == "yes":
        yield f"Genuine: yes. It is {promise}, signed by the company's key."
    else:
        yield f"Signer not checked: it is {promise}, signed by the key {check.key}."
        yield "  Anyone can make a key, so give the company's with --key."
    yield f"  The request is entry {check.entry} of the log, and is dated {check.received}."
    yield from _person_lines(check, answers["person"].reason)
    yield from _removal_lines(check, answers["removal"].reason)
    if check.unaudited:
        yield f"Audit: not checked, since {check.unaudited}."
    if check.joined_later:
        yield (
            f"  {check.joined_later:,} of these records joined only after the first training. If the trainer "
            "had your data before that, it may have removed a copy: give this receipt to an auditor."
        )
    if answers["removal"].word != "no":
        yield from _witness_lines(check)
        yield from _date_lines(check)


def headline(check: ReceiptCheck) -> str:
    """The weakest answer in one sentence. It names the person, since the reader may be someone else."""
    records = f"the records{_whose(check) or ' on this receipt'}"
    word, reason = check.standing.headline
    sentence = HEADLINES.get(reason, COMPANY_S_WORD)
    if not check.records and (
        word == "yes" or reason in ("qualified", "unsearched") or reason not in HEADLINES
    ):
        sentence = NONE_FOUND
    return sentence.format(records=records, check=check, limits=", with reservations" * check.qualified)


def _whose(check: ReceiptCheck) -> str:
    return f" of {listing(check.names)}" if check.names else ""


def _person_lines(check: ReceiptCheck, reason: str) -> Iterator[str]:
    rows, uncovered = check.rows or 0, check.uncovered
    if reason == "other-person":
        yield f"Yours: NO. It was issued for {listing(check.names or check.ids)}."
    elif reason in ("no-rows", "named"):
        yield "Covers your data: not checked. The records could be anyone's; give your own rows with --data."
    elif reason == "covered":
        which = "your row" if rows == 1 else f"all {rows:,} of your rows"
        yield f"Covers your data: yes, {which}."
        if extra := (check.records or 0) - rows:
            yield f"  It also names {counted(extra, 'record')} that your file does not hold."
    elif len(uncovered) == rows:
        yield "Covers your data: NO. The receipt names other records than the rows that you gave."
        yield "  Each value must be as it was in training. If yours are, ask the trainer for a new receipt."
    else:
        listed = ", ".join(map(str, uncovered[:10])) + (" and more" if uncovered[10:] else "")
        yield f"Covers your data: NO, only {rows - len(uncovered):,} of your {rows:,} rows."
        yield f"  Rows not covered: {listed}. Give only your own rows; another receipt may cover these."


def _removal_lines(check: ReceiptCheck, reason: str) -> Iterator[str]:
    match reason:
        case "no-log" | "unseen":
            yield "Honoured: not checked. Give the trainer's newest log with --log."
            if not check.standing.exit_code:
                yield "  Exit code 0 says only that no fault was found, and not that you are out."
        case "honoured" | "unwitnessed":
            yield "Honoured: yes, by the log's own account."
            yield f"  It says that the release of {check.released} leaves these records out."
            if check.successor:
                yield "  A new model has taken over since, and its log does not say that you came back."
            yield "  Only an auditor who has your receipt can look for a copy among the other records."
            yield "  No check can show that the trainer kept no copy, or that it uses this model."
            if check.added_records:
                yield f"  {counted(check.added_records, 'record')} joined later; the log cannot show whose."
        case "returned":
            yield f"Honoured: NO LONGER. The log says that you were taken back on {check.returned}."
            yield "  If you did not agree to that, ask the company again to remove you."
        case "maybe-returned":
            yield f"Honoured: cannot tell. On {check.returned} the company took back someone who had asked."
            yield "  Your receipt is too old to show whether that was you; ask the company."
        case "pending":
            yield "Honoured: NOT YET. The request is in the log, and no release has followed it."
        case "contradicted":
            yield f"Honoured: NO, this log does not show it: {check.reason}."
            yield "  Make sure that it is this run's newest log. If so, keep both files: they prove it."
        case "moved":
            yield f"Honoured: {check.reason}."
            yield "  With this receipt, an auditor can look for your records among those of the new model."
        case _:
            yield f"Honoured: cannot tell: {check.reason}."


def _witness_lines(check: ReceiptCheck) -> Iterator[str]:
    subject = "your request and its release" if check.released else "your request"
    if check.witnessed:
        yield f"Witnessed: yes. The log that the witness follows holds {subject}."
    elif check.witnessed is not None:
        yield f"Witnessed: NOT YET. There is no cosignature that covers {subject}."
        yield "  Give the witness's address with --cosignatures. If you did, try later, or tell the witness."


def _date_lines(check: ReceiptCheck) -> Iterator[str]:
    if check.logged_by is None:
        yield "Dates: they are the trainer's word, since no timestamp or witness was found to prove them."
        return
    yield f"Dates: your request was logged no later than {spoken(check.logged_by)}."
    if check.received and is_postdated(check.received, check.logged_by):
        yield f"  So the date that the trainer gives for it, {check.received}, cannot be true."
    if check.released_by:
        yield f"  The release was logged no later than {spoken(check.released_by)}."
    elif check.released:
        yield "  The date of the release is still the trainer's word."
    if check.released and is_postdated(check.released, check.released_by):
        yield f"  So the date that the trainer gives for it, {check.released}, cannot be true."
