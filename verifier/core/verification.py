"""The six checks, in order. One that rejects ends the verification; an inconclusive one need not."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from poul.protocol.hashing import hash_many
from verifier.core import evidence, history, log, model, obligations, replay, schedule
from verifier.core.audit import Audit
from verifier.core.findings import CHECKS, Check, Finding
from verifier.core.opened.stages import ReplayContext
from verifier.core.options import AuditOptions
from verifier.core.scope import Computing, Scope
from verifier.core.selection import select_segments, widen
from verifier.core.tally import Obligation, Tally
from verifier.sources.bundle import Bundle


@dataclass
class _Account:
    """The checks' tallies, added up."""

    open: set[Obligation]
    findings: list[Finding] = field(default_factory=list)
    seconds: dict[Check, float] = field(default_factory=dict)
    signed_files: bool = False  # the trainer's list names each file beside the log, as it is

    @contextmanager
    def perform(self, check: Check) -> Iterator[Tally]:
        tally, started = Tally(check), time.perf_counter()
        with tally.guard():
            yield tally
        self.findings += (f if self.signed_files or _is_signed(f) else _as_damage(f) for f in tally.findings)
        self.open -= tally.discharged
        self.seconds[check] = time.perf_counter() - started

    @property
    def rejected(self) -> bool:
        return any(finding.verdict == "reject" for finding in self.findings)


def run(bundle: Bundle, options: AuditOptions, computing: Computing) -> Audit:
    stamp, account = bundle.stamp(), _Account(set(obligations.of_options(options)))
    audit = _check_all(Audit(bundle, options), computing, account)
    findings = account.findings
    if findings and bundle.stamp() != stamp:
        findings = [_torn(finding) for finding in findings]
    return replace(audit, findings=tuple(findings), open=frozenset(account.open), seconds=account.seconds)


def _check_all(audit: Audit, computing: Computing, account: _Account) -> Audit:
    bundle, options = audit.bundle, audit.options

    with account.perform("log") as tally:  # check 1
        audit = replace(audit, signed=log.check(tally, bundle, options))
    if account.rejected or not (signed := audit.log):
        return audit

    with account.perform("history") as tally:  # check 2
        chain = audit.signed.chain
        earlier = [one.origin for one in chain.logs[1:]] if chain else []
        audit = replace(audit, history=history.check(tally, signed, options, earlier))
        if chain and audit.book:
            from verifier.core.chain import check as check_chain

            check_chain(tally, chain, audit.book, options)
    if account.rejected or not (book := audit.book):
        return audit

    account.open.update(obligations.of_history(book, options, vouched := options.vouched_size(signed)))
    listing = Tally("evidence")
    if not options.log_only:
        account.signed_files = evidence.check_listing(listing, bundle, audit.signed, options)
    secret = None
    with account.perform("schedule") as tally:  # check 3
        secret = schedule.check(tally, bundle, book, options, vouched)
    if account.rejected or options.log_only or not audit.recipe or not book.release or book.retirement:
        return audit

    fastest = audit.recipe if options.reference else computing.fastest(audit.recipe)
    context = ReplayContext(
        bundle=bundle,
        seed=book.seed,
        secret=secret,
        recipe=audit.recipe,
        fast=None if fastest is audit.recipe else fastest,
        hash_many=hash_many if options.reference else computing.hash_many,
        selftest=computing.selftest,
        bases=options.base,
        device=options.device,
        threads=options.threads or audit.recipe.default_threads(),
    )
    audit = replace(audit, context=context, selection=select_segments(book, options))
    return _check_release(audit, Scope(signed, book, context, options, computing.workers), account, listing)


def _check_release(audit: Audit, scope: Scope, account: _Account, listing: Tally) -> Audit:
    account.open.update(obligations.of_segments(audit.selection.segments))
    # Check 4 needs the sealed schema, which comes with the model. Both checks get this one reading of it.
    released = model.read_released(scope)
    with account.perform("evidence") as tally:  # check 4
        schema = model.sealed_schema(released, scope.book.seal)
        audit = replace(audit, evidence=evidence.check(tally, scope, schema, audit.signed.earlier_names))
        tally.merge(listing)
    if account.rejected:
        return audit

    if audit.evidence.replayable:
        audit = replace(audit, selection=widen(audit.selection, scope.book, audit.evidence.shards.values()))
        account.open.update(obligations.of_segments(audit.selection.segments))
    with account.perform("replay") as tally:  # check 5
        audit = replace(audit, replays=replay.check(tally, scope, audit.evidence, audit.selection.segments))
    if account.rejected:
        return audit

    with account.perform("model") as tally:  # check 6
        audit = replace(audit, released=model.check(tally, scope, audit.evidence, released))
    return audit


def _is_signed(finding: Finding) -> bool:
    """Whether it rests only on bytes that the log commits to, or on the model that the auditor was served."""
    if finding.check in ("evidence", "model"):
        return finding.about in ("twins", "first state", "chain", "committed", "served", "conversion")
    return finding.about not in ("secret", "window")


def _as_damage(finding: Finding) -> Finding:
    if finding.verdict != "reject":
        return finding
    doubt = "the company has not signed these files, so this may be damage; ask for a fresh `poul export`"
    return replace(finding, message=f"{finding.message} ({doubt})", verdict="inconclusive")


def _torn(finding: Finding) -> Finding:
    """The log was read at one moment and the other files later, so they may disagree through no fault."""
    if finding.check in CHECKS[:3]:
        return finding
    lead = "the run changed while it was being verified, so verify it again, or verify an export"
    return replace(finding, message=f"{lead} ({finding.message})", verdict="inconclusive")
