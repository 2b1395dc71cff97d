"""What an auditor's certificate says about one person's receipt."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urljoin

from poul.protocol.errors import Invalid, Missing, PoulError
from poul.protocol.files.site import CERTIFICATE, folder_of
from poul.protocol.limits import Limits
from poul.protocol.log.frames import Log
from poul.protocol.log.signing import Head
from poul.protocol.wording import printable
from poul.support.documents import read_text
from poul.support.fetching import checked_url
from verifier.reporting.facts import return_of
from verifier.reporting.receipt_case import ReceiptCheck
from verifier.reporting.site import Site, fetch_file
from verifier.reporting.statement import Certified, Statement, open_certificate
from verifier.result import AuditedLog, ReturnFacts


@dataclass(frozen=True)
class Auditor:
    """What the person knows of an auditor."""

    key: bytes | None = None
    page: str | None = None  # the address of their page, or of its folder
    certificate: Path | None = None  # counts only if that address gives none

    @property
    def folder(self) -> str | None:
        if self.page is None:
            return None
        url = checked_url(self.page).partition("#")[0]
        return urljoin(url, ".") if url.endswith((".html", ".htm", "/")) else f"{url}/"


def with_audit(
    check: ReceiptCheck,
    origin: str,
    company_keys: Collection[bytes],
    shown: Log | Site | None,
    auditor: Auditor,
    announce: Callable[[str], None] | None,
    limits: Limits,
) -> ReceiptCheck:
    """The auditor's own address comes first, since whoever hands a certificate over can hide a later one."""
    certified = None
    if auditor.folder and announce:
        announce(auditor.folder)
        url = f"{auditor.folder}{folder_of(origin)}/{CERTIFICATE}"
        try:
            certified = open_certificate(fetch_file(url, limits).decode("utf-8-sig", "replace"), url)
        except Invalid:
            check = replace(check, mismatch="altered")
        except PoulError as error:
            absent = isinstance(error, Missing)
            check = replace(
                check, unaudited="the auditor has published none" if absent else printable(str(error))
            )
    if certified is None and auditor.certificate:
        try:
            certified = open_certificate(read_text(auditor.certificate, limits), str(auditor.certificate))
        except Invalid:
            return replace(check, mismatch="altered")
    if certified is None:
        return check
    check, head = replace(check, mismatch=None, unaudited=None), Head.parse(certified.statement.head)
    if auditor.key is not None and auditor.key.hex() != certified.key:
        return replace(check, mismatch="other-signer")
    if bytes.fromhex(certified.key) in company_keys:
        return replace(check, mismatch="own")
    if head.origin != origin:
        return replace(check, mismatch="other-log")
    own, earlier = check.origins[0], None
    if origin == check.successor and check.handed_over and (earlier := certified.statement.earlier.get(own)):
        head = Head.parse(earlier.head)
    linked = _continues(shown, head) if shown and check.log == "holds" and head.origin == own else None
    return _with_certificate(check, certified, auditor.key is not None, linked, earlier)


def _continues(shown: Log | Site, head: Head) -> bool | None:
    if isinstance(shown, Log):
        return shown.extends(head) if head.size <= shown.head.size else None
    with suppress(PoulError):
        return shown.continues(head)
    return None


def _certified_return(said: Statement, check: ReceiptCheck, index: int) -> ReturnFacts | None:
    """In any log from the receipt's own on. Every entry of a successor is later than the request."""
    listed = said.earlier_returns | {Head.parse(said.head).origin: said.returns}
    starts = dict.fromkeys(check.origins, 0) | {check.origins[0]: index}
    found = (return_of(check.asker, start, listed.get(origin, ())) for origin, start in starts.items())
    return next(filter(None, found), None)


def _with_certificate(
    check: ReceiptCheck, certified: Certified, trusted: bool, linked: bool | None, earlier: AuditedLog | None
) -> ReceiptCheck:
    """`linked` says whether one history holds both the receipt's head and the certificate's.

    It is None where that could not be shown. Without it, the company could have shown the auditor another
    history, in which that entry is someone else's. `earlier` is what a successor's certificate says of the
    receipt's log.
    """
    said, index = certified.statement, check.entry
    assert index is not None, "the receipt is genuine"
    back = _certified_return(said, check, index)
    if not trusted and (linked is False or back or said.verdict == "reject"):
        return replace(check, mismatch="unknown-accuser")
    if linked is False:
        return replace(check, mismatch="other-history")
    check = replace(check, audited=said.date, verdict=said.verdict, unknown_auditor=not trusted)
    if trusted and said.key_pinned:
        check = replace(check, key_pinned=True)
    if back:
        return replace(check, request="returned" if check.asker else "maybe-returned", returned=back.date)
    if said.verdict != "accept":
        return check
    last = max(index, check.last_entry)
    if earlier:
        check = replace(check, replaced=False)
        is_honoured = last < Head.parse(earlier.head).size and index not in earlier.pending
    else:
        is_honoured = last <= (said.last_honoured or 0) and check.asker not in said.unfinished
    if not is_honoured:
        return replace(check, mismatch="earlier")
    if not linked:
        return replace(check, mismatch="unlinked")
    # A successor commits to its records afresh, so its log cannot show that these are not among them.
    if trusted and earlier and index not in earlier.searched:
        check = replace(check, mismatch="unsearched")
    return replace(check, qualified=bool(said.all_qualifiers) or said.version == 1)
