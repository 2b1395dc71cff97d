"""Check 1, log: framing, tree and signatures, then all that the auditor knew beforehand."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from poul.protocol.errors import InputError, Invalid, PoulError, Undecidable
from poul.protocol.files.evidence import earlier_log_name
from poul.protocol.limits import Limits
from poul.protocol.log.entries import Nonce, Predecessor, Release
from poul.protocol.log.frames import ENTRY, HEAD, MAGIC, Log, frames_in
from poul.protocol.log.merkle import leaf_hash
from poul.protocol.log.signing import Head
from verifier.core.opened.choices import is_plain
from verifier.core.opened.frames import UnparsedLog, open_log, spare_bytes
from verifier.core.options import AuditOptions
from verifier.core.tally import Tally
from verifier.sources.bundle import Bundle

if TYPE_CHECKING:
    from verifier.core.chain import Chain
    from verifier.core.witnesses import Witnessed


@dataclass(frozen=True)
class LogFacts:
    outline: UnparsedLog | None = None  # even of a log that cannot be read
    log: Log | None = None
    heads: Mapping[int, Head] = field(default_factory=dict)  # as the log stores them, by their size
    witnessed: tuple["Witnessed", ...] = ()
    chain: "Chain | None" = None  # of a log that supersedes another

    @property
    def keys(self) -> list[bytes]:
        """The log's own, and those of earlier logs that handed over to it."""
        return [*(self.chain.keys if self.chain else ()), *(self.log.keys if self.log else ())]

    @property
    def earlier_names(self) -> set[str]:
        return self.chain.names if self.chain else set()

    @property
    def witness_bytes(self) -> int:
        """Of signature lines that nothing checks."""
        return sum(map(spare_bytes, self.heads.values()))


class Unrelated(InputError):
    """A receipt that none of the log's keys signed. Anyone can write one, so it accuses nobody."""


def check(tally: Tally, bundle: Bundle, options: AuditOptions) -> LogFacts:
    data = bundle.read_log()
    try:
        log = open_log(data, options.limits)
    except (Invalid, Undecidable) as error:
        outline = UnparsedLog.skim(data, options.limits)
        if not outline.tree.size or _is_the_company_s(tally, outline.keys, options):
            _check_unreadable(tally, outline, options)
            tally.record(_signed_fault(data[: outline.signed_bytes], options.limits) or _as_damage(error))
        return LogFacts(outline)
    chain = None
    if log.seal.supersedes:
        from verifier.core.chain import read_chain

        chain = read_chain(bundle, log, options.limits)
    facts = LogFacts(UnparsedLog.of(log), log, chain=chain)
    if not _is_the_company_s(tally, facts.keys, options):
        return LogFacts(UnparsedLog.of(log))
    tally.discharge("signatures")
    with tally.showing("link"):
        if chain and chain.fault:
            raise chain.fault
    _check_prior_knowledge(tally, log, chain, options)
    with tally.showing("whole log"):
        if log.torn_bytes:
            raise Undecidable(
                f"{log.torn_bytes:,} bytes follow the last signed head: the log was cut, "
                "or a command was interrupted and must be run again"
            )
    frames = list(frames_in(memoryview(data)[: len(data) - log.torn_bytes], len(MAGIC)))
    with tally.showing("encoding"):
        _check_encoding([payload for kind, payload in frames if kind == ENTRY], options.limits)
    heads = [Head.parse(str(payload, "utf-8")) for kind, payload in frames if kind == HEAD]
    facts = replace(facts, heads={head.size: head for head in heads})
    if options.witnesses:
        from verifier.core.witnesses import check_witnesses

        witnessed = check_witnesses(tally, log, facts.heads, options.witnesses, options.witnessed_release)
        return replace(facts, witnessed=witnessed)
    return facts


def _is_the_company_s(tally: Tally, keys: list[bytes], options: AuditOptions) -> bool:
    """Nothing in a stranger's log may be held against the holder of the pinned key."""
    with tally.showing("key"):
        if options.key not in (None, *keys):
            raise Undecidable(
                f"the log is signed by {keys[-1].hex()}, not by the key that you pinned: it is someone "
                "else's, or older than that key"
            )
        return True
    return False


def _signed_fault(signed: bytes, limits: Limits) -> Invalid | None:
    try:
        with suppress(Undecidable):
            open_log(signed, limits)
    except Invalid as error:
        return error
    return None


def _as_damage(error: PoulError) -> PoulError:
    if isinstance(error, Invalid):
        return Undecidable(f"{error}. No valid signature covers this, so it may be damage; get the log again")
    return error


def _check_encoding(entries: list[memoryview], limits: Limits) -> None:
    if padded := sum(not is_plain(payload, limits) for payload in entries):
        raise Undecidable(
            f"{padded:,} of the entries are not encoded as poul writes them, and so could carry anything"
        )


def _check_unreadable(tally: Tally, outline: UnparsedLog, options: AuditOptions) -> None:
    """An entry that this poul cannot read does not excuse a history that was rewritten."""
    for name, head in options.earlier_heads:
        if head.origin == outline.origin:
            with tally.about("earlier head"), suppress(Undecidable):
                _check_head(outline, head, name, options)


def _check_prior_knowledge(tally: Tally, log: Log, chain: "Chain | None", options: AuditOptions) -> None:
    if options.nonce is not None:
        with tally.showing("nonce"):
            logged = next((entry.value for entry in log.entries if isinstance(entry, Nonce)), None)
            if logged != options.nonce:
                raise Undecidable(f"the log holds {'another nonce than yours' if logged else 'no nonce'}")
    for number, (name, head) in enumerate(options.earlier_heads):
        with tally.showing("earlier head", number):
            earlier = chain.earlier(head.origin) if chain else None
            if chain and chain.missing and not earlier and head.origin != log.origin:
                _check_beyond_gap(log, chain.missing, head, name, options)
            else:
                _check_head(UnparsedLog.of(earlier or log), head, name, options)
    if options.challenge:
        with tally.showing("challenge"):
            _check_challenge(log, Head.parse(options.challenge.head), options)


def _check_head(log: UnparsedLog, head: Head, name: str, options: AuditOptions) -> None:
    if log.extends(head):
        return
    size = log.tree.size
    differs = head.size <= size or any(
        receipt.index < size and log.tree.leaf(receipt.index) != leaf_hash(receipt.request)
        for receipt in options.receipts
        if receipt.head is head
    )
    _require_signed(log, head, name, options)
    if head.origin != log.origin:
        raise Undecidable(f"{name} belongs to another seal: the log was started again, or is another run's")
    if differs:
        raise Invalid(f"the log's first {head.size:,} entries are not those of {name}: it was rewritten")
    raise Undecidable(
        f"the log has {size:,} entries, fewer than the {head.size:,} of {name}: it is cut short, or an "
        "older copy; ask for the newest"
    )


def _require_signed(log: UnparsedLog, head: Head, name: str, options: AuditOptions) -> None:
    """Anyone can write a head, so only a signed one is evidence. A receipt proves its own signature."""
    for receipt in options.receipts:
        if receipt.head is head and set(receipt.keys).isdisjoint(log.keys):
            raise Unrelated(f"the receipt of entry {receipt.index} is not signed by any key of this log")
        if receipt.head is head:
            return
    if options.vouched and head is options.since:
        return
    keys = [*log.keys, *filter(None, [options.key])]
    unknown_key = head.origin != log.origin and f" {head.origin} " in head.note
    if not unknown_key and not any(map(head.is_signed_by, keys)):
        raise InputError(
            f"{name} does not fit the log, and no key of this log signed it. Use the file as poul wrote it; "
            "if a key that the log lacks signed it, give that key with --key"
        )


def _check_beyond_gap(log: Log, link: Predecessor, head: Head, name: str, options: AuditOptions) -> None:
    """poul 0.2 kept no earlier log, so there only check 4 looks for a receipt's records."""
    keys = [*log.keys, *filter(None, [link.key, options.key])]
    is_signed = head is not options.since or options.vouched or any(map(head.is_signed_by, keys))
    if is_signed and (link.origin, link.size) == (head.origin, head.size) and link.root != head.root:
        raise Invalid(f"this log supersedes another history than that of {name}")
    if head is options.since or link.signature:
        raise Undecidable(
            f"{name} belongs to another log, and nothing shows that this one continues it; ask for an export "
            f"with the log that it supersedes, as {earlier_log_name(link.origin)}"
        )


def _check_challenge(log: Log, head: Head, options: AuditOptions) -> None:
    """A trainer who may release again after the challenge can move a forgery out of its way."""
    _check_head(UnparsedLog.of(log), head, "the challenge's head", options)
    if any(isinstance(entry, Release) for entry in log.entries[head.size :]):
        raise Undecidable("this does not answer the challenge: the log has a release after its head")
