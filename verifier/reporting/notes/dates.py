"""Which dates someone other than the company vouches for, and which are still its word."""

from collections.abc import Iterator

from poul.protocol.wording import counted, listing
from poul.support.deadlines import days_between
from verifier.reporting.dates import spoken
from verifier.result import Note, Result, RunFacts, TimestampFacts, WitnessFacts


def date_notes(result: Result) -> Iterator[Note]:
    if result.timestamps:
        yield Note("timestamps", _timestamps(result.timestamps))
    if run := result.run:
        yield from (
            Note("witness", _witness(witness, run)) for witness in result.witnesses if witness.entries
        )
    if run and result.asked_for_proof:
        yield Note("proven", " ".join(_proven(run)))
        yield from _late(run)


def _timestamps(facts: TimestampFacts) -> str:
    stamps = counted(facts.tokens, "timestamp")
    if facts.valid is None:
        return (
            f"Not checked: who signed {stamps} of {facts.bytes:,} bytes, since the auditor gave no "
            "--timestamp-root."
        )
    if not facts.tokens:
        return "No timestamp came with this log. That is no fault."
    holds = "holds" if facts.valid == 1 else "hold"
    text = f"Of {stamps}, {facts.valid:,} {holds} under the auditor's root {listing(facts.roots)}."
    if facts.valid < facts.tokens:
        text += " The others prove nothing: they are damaged, or come from another authority."
    return f"{text} The timestamps take {facts.bytes:,} bytes, not all of which an authority signs."


def _witness(witness: WitnessFacts, run: RunFacts) -> str:
    text = (
        f"The witness {witness.key} has cosigned {witness.entries:,} of the log's {run.entries:,} entries, "
        f"the first on {spoken(witness.first_seen or '')}. It cosigns only one history of a log."
    )
    if witness.longest > run.entries:
        text += f" It has also seen a longer log, of {witness.longest:,} entries, so this is not the newest."
    return text


def _proven(run: RunFacts) -> Iterator[str]:
    if run.released_by:
        yield f"Proven: the latest release was logged no later than {spoken(run.released_by)}."
    elif run.release_date:
        yield "Nothing proves when the latest release was logged."
    if run.requests:
        honoured = [request for request in run.requests if request.released]
        logged = sum(request.logged_by is not None for request in run.requests)
        released = sum(request.released_by is not None for request in honoured)
        text = f"A latest time is proven for {logged:,} of {counted(len(run.requests), 'request')}"
        if honoured:
            text += f", and for the release of {released:,} of the {len(honoured):,} honoured"
        yield f"{text}."
    yield "Every other date is the company's word."


def _late(run: RunFacts) -> Iterator[Note]:
    """A day is allowed for time zones, and for a release just before midnight."""
    gaps = [days_between(r.released, r.released_by) for r in run.requests if r.released and r.released_by]
    if late := [gap for gap in gaps if gap > 1]:
        yield Note(
            "proven",
            f"For {counted(len(late), 'request')}, the release is proven only for a time up to "
            f"{counted(max(late), 'day')} after the date that the log claims. An authority or a witness that "
            "came late has this effect, and so has a release that was backdated.",
        )
