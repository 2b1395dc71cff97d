"""A verdict with its grounds, as a `Result`."""

from poul.protocol.accounting import spent_by
from poul.protocol.files.model import model_digest
from poul.protocol.log.entries import Request
from poul.protocol.log.frames import Log
from verifier.core.audit import Audit
from verifier.core.options import Options
from verifier.core.verdict import Judgement
from verifier.reporting.facts import run_facts, stage_facts
from verifier.reporting.notes import notes
from verifier.result import Anchor, Replayed, Result, Tolerance


def conclude(audit: Audit, judged: Judgement) -> Result:
    options, log, book, outcomes = audit.options, audit.log, audit.book, judged.outcomes
    stages = stage_facts(book, audit.replays, judged.findings) if book else []
    anchor = _anchor(log, options) if log and outcomes["log"] != "rejected" else None
    released = audit.model if outcomes["model"] == "passed" else None
    result = Result(
        verdict=judged.verdict,
        assurance=judged.assurance,
        anchored=anchor is not None,
        replayed_steps=sum(stage.replayed_steps for stage in stages),
        live_steps=sum(stage.steps for stage in stages),
        findings=judged.findings,
        checks=outcomes,
        head=log.head.note if log else None,
        key_pinned=log is not None and options.key in log.keys,
        anchor=anchor,
        run=run_facts(log, book) if log and book else None,
        model_digest=model_digest(released.weights).hex() if released else None,
        stages=stages,
        replays=audit.replays,
        tolerance=_tolerance(options.tolerance, audit.replays),
        sample=audit.sample if outcomes["replay"] != "not run" and audit.evidence.replayable else None,
        privacy=spent_by(book, audit.recipe.layout)
        if book and audit.recipe and judged.verdict != "reject"
        else None,
        seconds=audit.seconds,
    )
    result.notes.extend(notes(audit, result))
    return result


def _anchor(log: Log, options: Options) -> Anchor | None:
    size = min((head.size for _, head in options.earlier_heads), default=None)
    if size is None:
        return None
    return Anchor(size, sum(isinstance(entry, Request) for entry in log.entries[size:]))


def _tolerance(value: float | None, replays: list[Replayed]) -> Tolerance | None:
    residuals = [replayed.residual or 0.0 for replayed in replays if replayed.outcome == "tolerance"]
    return None if value is None else Tolerance(value, max(residuals, default=0.0), sum(residuals, 0.0))
