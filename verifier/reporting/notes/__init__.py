"""What a verdict must state beside itself, so that nobody reads more into it than was checked.

Lawyers read these, in the report and in the certificate. A note appears only where it bears on this run.
"""

from collections.abc import Iterator

from verifier.core.audit import Audit
from verifier.reporting.brief import Brief
from verifier.reporting.notes.history import history_notes
from verifier.reporting.notes.identity import identity_notes
from verifier.reporting.notes.privacy import privacy_notes
from verifier.reporting.notes.records import record_notes
from verifier.reporting.notes.replay import replay_notes
from verifier.result import Note, Result

UNPROVEN = (
    "No audit can show that the company kept no copy of a forgotten record, holds no altered copy under "
    "another id, or actually uses the released model.",
    "No audit can show that the choices made before training (the model's design and settings, the columns, "
    "which records exist) owe nothing to a forgotten person.",
    "No audit can show that other people's requests, or records added later, are genuine. The log's dates "
    "are the company's word.",
)


def notes(audit: Audit, result: Result, brief: Brief) -> Iterator[Note]:
    own = [
        *replay_notes(audit, result, brief),
        *history_notes(audit, result, brief),
        *record_notes(audit, result),
        *identity_notes(audit, result),
        *privacy_notes(result),
    ]
    yield from own
    said = {note.text for note in own}
    for date, text in result.carried:
        if text not in said:
            yield Note("earlier", f"From the audit of {date}: {text}")
    yield from (Note("unproven", text) for text in UNPROVEN)
