"""By when each entry is proven to have been logged: from timestamps, and from witnesses."""

from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import accumulate
from typing import TYPE_CHECKING

from poul.protocol.errors import Invalid, Undecidable
from poul.protocol.files.evidence import LONGEST_TIMESTAMP, timestamp_name
from poul.protocol.log.cosigning import LAST_SECOND
from poul.protocol.rulebook import served_size
from verifier.core.audit import Audit
from verifier.core.findings import Sighting
from verifier.reporting.dates import first_confirmation
from verifier.result import RequestFacts, Result, TimestampFacts, WitnessFacts

if TYPE_CHECKING:
    from poul.support.timestamps import Authorities
    from verifier.core.witnesses import Witnessed


def proven_time(time: int) -> str:
    return datetime.fromtimestamp(min(time, LAST_SECOND), UTC).isoformat().replace("+00:00", "Z")


class Timeline:
    """A head dates every entry that it covers, so an entry's proof is the earliest among the later heads."""

    def __init__(self, sightings: Iterable[Sighting]) -> None:
        ordered = sorted(sightings)
        self._sizes = [sighting.size for sighting in ordered]
        self._earliest = list(accumulate((sighting.time for sighting in reversed(ordered)), min))[::-1]

    def logged_by(self, index: int | None) -> str | None:
        first = len(self._sizes) if index is None else bisect_right(self._sizes, index)
        return proven_time(self._earliest[first]) if first < len(self._sizes) else None


def with_proofs(result: Result, audit: Audit, authorities: "Authorities | None") -> Result:
    book, run, witnessed = audit.book, result.run, audit.signed.witnessed
    result = replace(result, witnesses=list(map(_witness_facts, witnessed)))
    if not (book and run):
        return result
    timestamps, stamped = _read_timestamps(audit, authorities)
    logged_by = Timeline([*stamped, *(seen for heard in witnessed for seen in heard.sightings)]).logged_by
    releases = list(book.releases)
    served = [served_size(index, release) for index, release in book.releases.items()]

    def dated(request: RequestFacts) -> RequestFacts:
        confirmation = first_confirmation(request, result.confirmations)
        # Of several releases that serve as much, an audit may have replayed the last.
        audited = releases[bisect_right(served, confirmation.served) - 1] if confirmation else None
        return replace(
            request,
            logged_by=logged_by(request.index),
            released_by=logged_by(request.release and max(request.release, request.index)),
            confirmed_by=logged_by(audited and max(audited, request.index)),
        )

    released_by = logged_by(book.release_index) if book.release else None
    run = replace(run, requests=list(map(dated, run.requests)), released_by=released_by)
    return replace(result, run=run, timestamps=timestamps)


def _read_timestamps(
    audit: Audit, authorities: "Authorities | None"
) -> tuple[TimestampFacts | None, list[Sighting]]:
    """One that is missing or does not hold proves nothing, and accuses nobody."""
    stamped, sightings, total = audit.bundle.stamped(audit.signed.heads), [], 0
    for size in stamped:
        with suppress(Invalid, Undecidable):
            stored = audit.bundle.read(timestamp_name(size), LONGEST_TIMESTAMP)
            total += len(stored)
            if authorities:
                time = authorities.attested(stored, audit.signed.heads[size].note.encode())
                sightings.append(Sighting(size, time))
    if not authorities:
        return TimestampFacts(len(stamped), total) if stamped else None, []
    entries = max((sighting.size for sighting in sightings), default=0)
    return TimestampFacts(len(stamped), total, len(sightings), entries, authorities.names), sightings


def _witness_facts(heard: "Witnessed") -> WitnessFacts:
    first = min((sighting.time for sighting in heard.sightings), default=None)
    return WitnessFacts(
        heard.key.name, str(heard.key), heard.entries, heard.longest, proven_time(first) if first else None
    )
