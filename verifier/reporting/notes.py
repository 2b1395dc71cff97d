"""What a verdict must state beside itself, so that nobody reads more into it than was checked."""

from collections.abc import Iterator

import numpy as np

from poul.protocol.plan import PORTABLE
from poul.support.wording import counted, percent
from verifier.core.audit import Audit
from verifier.core.opened.base import base_digest
from verifier.reporting.privacy import privacy_notes
from verifier.result import Note, Result, RunFacts

UNPROVEN = (
    "No log can prove that the trainer kept no copy of a forgotten record, holds no altered copy under "
    "another id, or serves the released model.",
    "No log can prove that the choices made before the seal (architecture, hyperparameters, schema, which "
    "records exist) owe nothing to a forgotten person.",
    "No log can prove that other people's requests, or records added later, are genuine. Its dates are the "
    "trainer's word.",
)


def notes(audit: Audit, result: Result) -> Iterator[Note]:
    yield from _identity(audit, result)
    if audit.log and audit.log.seal.seeded:
        yield Note(
            "seeded",
            "The run was recorded with --seed, for experiments: whoever guesses that number has its "
            "signing key and its salts.",
        )
    if result.run:
        yield from _history(result.run)
        yield from _receipts(audit, result.run)
    yield from _program(audit)
    if audit.options.log_only:
        yield Note("log-only", "Only the log was checked, which proves nothing about the weights.")
    yield from _evidence(audit, result)
    yield from _selection(audit, result)
    yield from _tolerance(result)
    yield from privacy_notes(result)
    yield from (Note("unproven", text) for text in UNPROVEN)


def _identity(audit: Audit, result: Result) -> Iterator[Note]:
    if audit.options.key is None:
        signer = f" The log names {audit.log.keys[-1].hex()}." if audit.log else ""
        yield Note("key", f"No key was pinned with --key, so anyone could have signed this log.{signer}")
    if audit.log and len(audit.log.keys) > 1:
        changes = counted(len(audit.log.keys) - 1, "time")
        yield Note("key", f"The signing key was changed {changes}, with the signatures of both keys.")
    if result.anchor:
        text = (
            f"Anchored: the log's first {counted(result.anchor.entries, 'entry', 'entries')} are those that "
        )
        text += "you were shown before, so the seal has not changed since."
        if result.anchor.later_requests:
            text += (
                f" It came before the {counted(result.anchor.later_requests, 'request')} logged after them."
            )
        if result.run and len(result.run.requests) > result.anchor.later_requests:
            earlier = counted(len(result.run.requests) - result.anchor.later_requests, "request")
            text += f" That does not show that the seal came before the {earlier} among them."
        yield Note("anchor", text)
    else:
        yield Note(
            "anchor",
            "Not anchored: without an earlier head (--since) or a receipt that this log continues, "
            "nothing shows that the seal came before the requests.",
        )
    if result.run and result.run.nonce is not None:
        yield Note("nonce", _nonce(audit, result))


def _nonce(audit: Audit, result: Result) -> str:
    if audit.options.nonce is None:
        return "The seed includes a nonce, which was not compared with yours; give it with --nonce."
    if result.anchor and result.anchor.entries <= 2:
        return "The seed includes your nonce, which the log took in after the head that you hold."
    return (
        "The seed includes your nonce. Only the head that you took before giving it (--since) shows that the "
        "seal was not chosen afterwards."
    )


def _history(run: RunFacts) -> Iterator[Note]:
    if run.declared_placement:
        yield Note("placement", "The trainer declared each sealed record's shard and slice, before the seed.")
    honoured = [request for request in run.requests if request.released]
    records = counted(sum(request.records for request in honoured), "record")
    yield Note(
        "requests", f"The log holds {counted(len(honoured), 'request')}, for {records}, with a later release."
    )
    if run.releases > 1:
        yield Note(
            "releases", "Only the latest release can be replayed; the earlier ones' evidence is erased."
        )
    if pending := [request.received for request in run.requests if not request.released]:
        yield Note(
            "pending",
            f"Still pending: {counted(len(pending), 'request')}, the oldest received on {min(pending)}. "
            "This verdict does not cover them, and the model still holds what it learnt from their records.",
        )
    if run.added_records:
        yield Note(
            "added",
            f"Added after the seal: {counted(run.added_records, 'record')}, "
            f"{run.added_after_request:,} of them after a request.",
        )


def _receipts(audit: Audit, run: RunFacts) -> Iterator[Note]:
    indices = {receipt.index for receipt in audit.options.receipts}
    for request in run.requests:
        if request.index in indices and request.released:
            yield Note(
                "receipt",
                f"The receipt's request, received on {request.received}, is in entry {request.index}, and a "
                f"release followed on {request.released}. `poul receipt --data` shows whom it names.",
            )


def _program(audit: Audit) -> Iterator[Note]:
    if not audit.recipe:
        return
    constants = counted(audit.recipe.constant_count, "constant")
    yield Note("constants", f"The program holds {constants} that the trainer chose before the seal.")
    if audit.recipe.base_digests:
        yield Note(
            "base",
            f"The model builds on {counted(len(audit.recipe.base_digests), 'pretrained tensor')} with the "
            f"digest {base_digest(audit.recipe)}. Nothing here shows what they were trained on.",
        )


def _evidence(audit: Audit, result: Result) -> Iterator[Note]:
    if skipped := sum(int(np.isnan(claim.opening.loss_values()).sum()) for claim in audit.evidence.claims):
        yield Note(
            "skipped",
            f"The evidence reports {counted(skipped, 'step')} as skipped, for a result that was not finite.",
        )
    if audit.evidence.unchecked_files:
        files = counted(audit.evidence.unchecked_files, "file")
        yield Note("unchecked", f"Not checked: {files} of stages that no release names yet.")
    if audit.evidence.absent_rows and result.checks["evidence"] == "passed":
        yield Note(
            "absent",
            f"No record in the evidence equals any of your {counted(audit.evidence.absent_rows, 'row')}. "
            "A copy with one value changed would not be found.",
        )


def _selection(audit: Audit, result: Result) -> Iterator[Note]:
    sample = result.sample
    if sample:
        text = f"{sample.drawn:,} of {counted(sample.segments, 'segment')} were drawn at random"
        text += f", and {sample.largest:,} chosen for the largest updates." if sample.largest else "."
        text += (
            f" One forged segment would have been caught with a chance of {percent(sample.chance_one)}, "
            f"and 1% of them with {percent(sample.chance_one_percent)}. "
            "One is enough to bring back an old model."
        )
        yield Note("selection", text)
    elif audit.options.steps:
        yield Note(
            "selection", "Only the steps that you chose were replayed. A forgery elsewhere would pass."
        )
    if sample and sample.challenge and result.run:
        opened = f"{audit.evidence.opened_records:,} of {counted(result.run.records, 'record')}"
        yield Note(
            "selection",
            f"The answer opened {opened}, and says nothing of what else the trainer holds. The chances "
            "hold only if the challenge is your own file, drawn at random after the head was signed, and "
            "the trainer got no second try.",
        )


def _tolerance(result: Result) -> Iterator[Note]:
    tolerance = result.tolerance
    if tolerance is None or result.run is None or not result.replays:
        return
    if result.run.plan.arithmetic == PORTABLE:
        yield Note("tolerance", "The tolerance was not used: portable arithmetic must replay exactly.")
    elif steps := sum(r.stop - r.start for r in result.replays if r.outcome == "tolerance"):
        yield Note(
            "tolerance",
            f"{counted(steps, 'step')} replayed only within the tolerance of {tolerance.value:g}. "
            f"The largest residual is {tolerance.largest_residual:.2g} of its update, and the residuals "
            f"sum to {tolerance.summed_residual:.2g}. Influence of a forgotten record below that is not "
            "excluded, and later steps can amplify a residual, so these figures do not bound its effect on "
            "the model.",
        )
