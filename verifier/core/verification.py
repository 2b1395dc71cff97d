"""The six checks, in order. One that rejects ends the verification; an inconclusive one need not."""

import time
from collections.abc import Iterable

from poul.protocol.errors import Invalid, Undecidable
from verifier.core import evidence, history, log, model, obligations, replay, schedule
from verifier.core.audit import Audit
from verifier.core.selection import select
from verifier.result import Check, Finding


def run(audit: Audit) -> None:
    options = audit.options
    audit.open.update(obligations.of_options(options))
    if not _perform(audit, "log", log.check(audit)) or not audit.log:
        return
    if not _perform(audit, "history", history.check(audit, audit.log)) or not (book := audit.book):
        return
    audit.open.update(obligations.of_history(book, options))
    if not _perform(audit, "schedule", schedule.check(audit, book)):
        return
    if options.log_only or not audit.recipe or not book.release:
        return
    audit.segments, audit.sample = select(book, options)
    audit.open.update(obligations.of_segments(audit.segments))
    if not _perform(audit, "evidence", evidence.check(audit, book)):
        return
    if _perform(audit, "replay", replay.check(audit, book)):
        _perform(audit, "model", model.check(audit, book))


def _perform(audit: Audit, check: Check, findings: Iterable[Finding]) -> bool:
    """Returns whether the verification may go on."""
    started = time.perf_counter()
    try:
        for finding in findings:
            audit.findings.append(finding)
    except (Invalid, Undecidable) as error:
        audit.findings.append(Finding.of(check, error))
    except MemoryError:
        message = "this check needs more memory than the machine has"
        audit.findings.append(Finding(check, message, "inconclusive"))
    audit.seconds[check] = time.perf_counter() - started
    return not any(finding.verdict == "reject" for finding in audit.findings)
