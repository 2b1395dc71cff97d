"""A verdict with its grounds, as a `Result`. Code that only some audits need is imported where they do."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, get_args

from poul.protocol.errors import InputError
from poul.protocol.files.model import model_digest
from poul.protocol.log.entries import Request
from poul.protocol.log.frames import Log
from poul.protocol.rulebook import Rulebook
from poul.protocol.wording import counted
from poul.support.deadlines import Deadline, today
from verifier.core.audit import Audit
from verifier.core.findings import Replayed
from verifier.core.opened.choices import UNASKED
from verifier.core.verdict import Judgement, judge
from verifier.reporting.dates import credited, with_dates
from verifier.reporting.facts import changes_since, run_facts, stage_facts, state_of
from verifier.reporting.notes import notes
from verifier.result import Anchor, Confirmation, Names, Result, RunFacts, Tolerance
from verifier.standing import RequestState

if TYPE_CHECKING:
    from poul.support.timestamps import Authorities
    from verifier.reporting.earlier import EarlierAudit
    from verifier.reporting.statement import Statement

ACCEPTED = {"twins": ("twin",), "constants": ("free number",), "text": ("byte", "bytes of free text")}
LONGEST_NAME = 200


@dataclass(frozen=True)
class ReportOptions:
    """What the auditor brings for the account of an audit. Only `earlier` can bear on the verdict."""

    names: Names = field(default_factory=Names)
    deadline: Deadline | None = None
    earlier: "EarlierAudit | None" = None
    authorities: "Authorities | None" = None

    def __post_init__(self) -> None:
        for name in filter(None, vars(self.names).values()):
            if len(name) > LONGEST_NAME or not " ".join(name.split()).isprintable():
                raise InputError(
                    f"the name {name[:40]!r} is not plain text of at most {LONGEST_NAME} characters"
                )


def conclude(audit: Audit, given: ReportOptions) -> Result:
    said = given.earlier and given.earlier.statement
    if not audit.findings and not (given.earlier and given.earlier.findings) and not (said and said.earlier):
        return _concluded(audit, judge(audit), given)
    from verifier.reporting import carrying

    withheld = carrying.withheld_logs(audit, given.earlier) if given.earlier else {}
    audit = replace(audit, findings=(*audit.findings, *map(carrying.withheld_finding, withheld)))
    carried = carrying.carried_over(audit, given.earlier) if given.earlier else []
    repeated = (carrying.as_finding(audit, found) for found in carried)
    audit = replace(audit, findings=(*audit.findings, *repeated))
    result = _concluded(audit, judge(audit), given)
    return replace(result, open_findings=carrying.still_open(audit, carried, result.date), withheld=withheld)


def _concluded(audit: Audit, judged: Judgement, given: ReportOptions) -> Result:
    log, book, since = audit.log, audit.book, audit.options.since
    continues = bool(log and since and log.extends(since) and judged.outcomes["log"] != "rejected")
    earlier = given.earlier.trusted if given.earlier and continues else None
    deadline = given.deadline.setting if given.deadline else None
    result = replace(_grounds(audit, judged, earlier), names=given.names, deadline=deadline)
    lacked = given.earlier.lacked if given.earlier and continues else []
    if chain := audit.signed.chain:
        from verifier.reporting import succession

        lacked += succession.lacked_before(audit, given.earlier)
    if log and book:
        result = _with_run(result, log, book, earlier)
        result = replace(result, request=_least_far_on(audit, result.run))
        if since and continues:
            result = replace(result, changes=changes_since(log, book, since.size))
    if given.authorities or audit.signed.witnessed or (book and audit.bundle.stamped(audit.signed.heads)):
        from verifier.reporting.proofs import with_proofs

        result = with_proofs(result, audit, given.authorities)
    result = with_dates(result, lacked, given.deadline)
    if chain:
        from verifier.reporting.earlier_logs import with_earlier_logs

        result = with_earlier_logs(result, audit, chain, given.earlier, given.deadline)
    if book and audit.recipe and (audit.evidence.twins or audit.evidence.absent is not None):
        from verifier.reporting.likeness import with_likeness

        result = with_likeness(result, audit, book)
    if book and book.plan.privacy and audit.recipe and judged.verdict != "reject":
        from poul.protocol.accounting import spent_by

        before = succession.private_books(chain) if chain else ([], True)
        result = replace(result, privacy=spent_by(book, audit.recipe.layout, *before))
    if earlier and result.inherited_steps:
        result = replace(result, carried=list(earlier.caveats))
    if result.verdict == "accept":
        result.qualifiers.extend(_qualifiers(result, earlier))
        if chain and succession.is_one_sided(chain, audit.options):
            result.qualifiers.append("across a link that the earlier log's key did not sign")
        if chain and (unreached := len(chain.unreached())):
            result.qualifiers.append(
                f"though {counted(unreached, 'earlier request')} never reached a successor"
            )
    result.notes.extend(notes(audit, result, given.earlier))
    return result


def _grounds(audit: Audit, judged: Judgement, earlier: "Statement | None") -> Result:
    options, log, book, recipe, outcomes = audit.options, audit.log, audit.book, audit.recipe, judged.outcomes
    stages = stage_facts(book, audit.replays, judged.findings, audit.selection.inherited) if book else []
    anchor = _anchor(audit, log, earlier) if log and outcomes["log"] != "rejected" else None
    released = audit.released.model if outcomes["model"] == "passed" else None
    inherited = sum(stage.steps - stage.replayed_steps for stage in stages if stage.inherited)
    fast = bool(audit.replays and audit.context and audit.context.fast)
    fast |= bool(inherited and earlier and earlier.path == "fast")
    replayed = outcomes["replay"] != "not run" and audit.evidence.replayable
    return Result(
        verdict=judged.verdict,
        assurance=judged.assurance,
        anchored=anchor is not None,
        replayed_steps=sum(stage.replayed_steps for stage in stages),
        live_steps=sum(stage.steps for stage in stages),
        findings=judged.findings,
        checks=outcomes,
        head=log.head.note if log else None,
        key_pinned=log is not None and options.key in audit.signed.keys,
        anchor=anchor,
        model_digest=model_digest(released.weights).hex() if released else None,
        stages=stages,
        replays=list(audit.replays),
        tolerance=_tolerance(options.tolerance, audit.replays),
        sample=audit.selection.sample if replayed else None,
        seconds=dict(audit.seconds),
        date=today().isoformat(),
        inherited_steps=inherited,
        path="fast" if fast else "reference" if audit.replays or inherited else None,
        accepted=_accepted(audit),
        base=(audit.evidence.base or "unaccepted") if recipe and recipe.base_digests else None,
        choices=audit.released.choices,
        model_files=converted.digests if (converted := audit.released.converted) and released else {},
        receipts=[receipt.index for receipt in options.receipts],
        absent_rows=audit.evidence.absent_rows if outcomes["evidence"] == "passed" else 0,
    )


def _with_run(result: Result, log: Log, book: Rulebook, earlier: "Statement | None") -> Result:
    confirmations = list(earlier.confirmations if earlier else ())
    known = max((confirmation.served for confirmation in confirmations), default=0)
    run = run_facts(log, book)
    news = [request.index for request in run.requests if request.released and request.index >= known]
    if news and book.release and result.assurance == "exact" and result.complete:
        confirmations.append(Confirmation(max(book.served, news[-1] + 1), book.release.date, result.date))
    run = replace(run, requests=[credited(request, confirmations) for request in run.requests])
    return replace(result, run=run, confirmations=confirmations)


def _least_far_on(audit: Audit, run: RunFacts | None) -> RequestState | None:
    own = {receipt.index for receipt in audit.options.receipts if run and receipt.head.origin == run.origin}
    states = [state_of(request, run) for request in run.requests if request.index in own] if run else []
    if audit.signed.chain:
        from verifier.reporting.succession import states_of

        states += states_of(audit.signed.chain, audit.options)
    return min(states, key=get_args(RequestState).index, default=None)


def _anchor(audit: Audit, log: Log, earlier: "Statement | None") -> Anchor | None:
    sizes = [head.size for _, head in audit.options.earlier_heads if log.extends(head)]
    sizes += [earlier.anchor] if earlier and earlier.anchor else []
    if not sizes:
        return None
    return Anchor(min(sizes), sum(isinstance(entry, Request) for entry in log.entries[min(sizes) :]))


def _tolerance(value: float | None, replays: Iterable[Replayed]) -> Tolerance | None:
    residuals = [replayed.residual or 0.0 for replayed in replays if replayed.outcome == "tolerance"]
    return None if value is None else Tolerance(value, max(residuals, default=0.0), sum(residuals, 0.0))


def _accepted(audit: Audit) -> dict[str, int]:
    counts, allowed = {"twins": len(audit.evidence.twins)}, audit.options.accept
    if audit.released.choices:
        counts |= {"constants": audit.released.choices.constants, "text": audit.released.choices.text}
    return {name: n for name, n in counts.items() if UNASKED.get(name, 0) < n <= allowed.get(name, 0)}


def _qualifiers(result: Result, earlier: "Statement | None") -> Iterator[str]:
    """Each continues "Accepted, ...", and stands in the first line of verdict, report and certificate."""
    if not result.complete:
        kind = (
            "chosen steps" if not result.sample else "a challenge" if result.sample.challenge else "a sample"
        )
        steps = f"{result.replayed_steps:,} of {counted(result.live_steps, 'step')}"
        yield f"on a partial check ({kind}: {steps})"
    if result.assurance == "tolerance" and result.tolerance:
        yield f"within a tolerance of {result.tolerance.value:g}"
    if result.base:
        yield "on a pretrained base accepted unseen" if result.base == "unseen" else "on a pretrained base"
    for name, count in result.accepted.items():
        yield f"with {counted(count, *ACCEPTED[name])} that the auditor accepted"
    if earlier and result.inherited_steps:
        caveats = " and its caveats" if result.carried else ""
        yield f"relying on the audit of {earlier.date}{caveats} for {counted(result.inherited_steps, 'step')}"
