"""A request's life: received, logged, retrained, deployed, confirmed.

The answers, the callbacks, the metrics and the page all read it here. Each stage counts only once it is
reached in every run.
"""

import datetime
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from poul.protocol.hashing import tagged
from poul.service.progress import FROM_THE_LOG, hashed_id
from poul.service.state import State
from poul.support.deadlines import Deadline, Timeliness, days_between, today
from verifier.standing import LATE

Stage = Literal["received", "logged", "retrained", "deployed", "confirmed"]
STAGES: tuple[Stage, ...] = ("received", "logged", "retrained", "deployed", "confirmed")
Status = Literal["in_progress", "completed"]
Outcome = Literal["logged", "earlier", "unknown"]
NAME_BYTES = 16

_LIVES = """
SELECT requests.*, count(entries.origin), count(entries.entry), count(retrained), count(deployed),
    count(confirmed), max(retrained), max(deployed), max(confirmed), max(returned), total(records * is_own),
    total(is_own AND EXISTS (SELECT 1 FROM receipts WHERE origin = entries.origin AND entry = entries.entry)),
    group_concat(CASE WHEN deployed IS NULL THEN entries.origin END)
FROM requests LEFT JOIN asks ON request = id LEFT JOIN entries USING (asker) {} GROUP BY id
"""
_OPEN = """
WHERE unsearched != '[]' OR unreached != '[]'
    OR id IN (SELECT request FROM entries JOIN asks USING (asker) WHERE deployed IS NULL)
"""


def id_for(reference: str) -> str:
    """A caller's own id is free text that may name the person, so only this hash of it lasts."""
    return hashed_id("service-request", reference)


class Taken(NamedTuple):
    """What is known of a request from its arrival. Days are written as YYYY-MM-DD."""

    id: str
    reference: str | None  # the platform's own, until the receipts are erased
    source: str
    outcome: Outcome
    names: bytes | None  # keyed hashes, to tell a repeat from another person's request under the same id
    arrived: float
    received: str
    due: str
    expected: float
    unsearched: Sequence[str] = ()  # the types of the identities that no run could look up
    unreached: Sequence[str] = ()  # the origins of the runs that could look up none of them


@dataclass(slots=True)
class Life:
    taken: Taken
    stage: Stage
    retrained: str | None
    deployed: str | None
    confirmed: str | None
    returned: str | None  # when the person was taken back
    records: int
    receipts: int  # that wait to be collected
    waits_for: Collection[str]  # the origins of the runs in which it is not deployed
    unsearched: Sequence[str]  # without the types that the operator skips
    unreached: Sequence[str]  # the runs' names

    @property
    def is_held(self) -> bool:
        """Someone may be left in a model, under a name that could not be looked up."""
        return bool(self.unsearched or self.unreached)

    @property
    def due(self) -> datetime.date:
        return datetime.date.fromisoformat(self.taken.due)

    @property
    def status(self) -> Status:
        return "completed" if self.deployed else "in_progress"

    @property
    def timeliness(self) -> Timeliness:
        received = self.taken.received
        deadline = Deadline(days_between(received, self.taken.due))
        return deadline.timeliness(received, today(), self.deployed, self.confirmed)

    @property
    def is_late(self) -> bool:
        """Whether it is overdue, or was deployed after its deadline."""
        return self.timeliness in LATE


class Lives:
    def __init__(self, state: State, skipped: Collection[str]) -> None:
        self._state, self._skipped = state, skipped

    def of(self, request: str) -> Life | None:
        return next(iter(self._read("WHERE id = ?", request)), None)

    def all(self) -> list[Life]:
        """The last to arrive comes first."""
        return sorted(self._read(""), key=lambda life: life.taken.arrived, reverse=True)

    def open(self) -> list[Life]:
        return [life for life in self._read(_OPEN) if life.status == "in_progress"]

    def _read(self, condition: str, *values: object) -> list[Life]:
        return [self._life(row) for row in self._state.ask(_LIVES.format(condition), *values)]

    def _life(self, row: Sequence[Any]) -> Life:
        *fields, unsearched, unreached = row[: len(Taken._fields)]
        taken = Taken._make([*fields, _listed(unsearched), _listed(unreached)])
        entries, *counts, retrained, deployed, confirmed, returned, records, receipts, waits = row[
            len(taken) :
        ]
        unsearched = [kind for kind in taken.unsearched if kind not in self._skipped]
        unreached = sorted({name for origin in taken.unreached for name in self._live_names(origin)})
        reached = next((n for n, count in enumerate(counts) if count < entries), len(counts))
        if unsearched or unreached:
            reached = 0
        elif not entries:  # no run was there to log it, or poul 0.2 took it for nobody's
            reached, retrained, deployed = STAGES.index("deployed"), taken.received, taken.received
        return Life(
            taken=taken,
            stage=STAGES[reached],
            retrained=retrained if reached >= STAGES.index("retrained") else None,
            deployed=deployed if reached >= STAGES.index("deployed") else None,
            confirmed=confirmed if reached >= STAGES.index("confirmed") else None,
            returned=returned,
            records=int(records),
            receipts=int(receipts),
            waits_for=set(waits.split(",")) if waits else (),
            unsearched=unsearched,
            unreached=unreached,
        )

    def _live_names(self, origin: str) -> list[str]:
        """Of that run. Once it is retired, of its successors, which may have taken the person over."""
        query = (
            "SELECT live.name FROM runs JOIN runs AS live ON NOT live.retired "
            "AND (live.origin = runs.origin OR runs.retired AND live.lineage = runs.lineage) "
            "WHERE runs.origin = ?"
        )
        return [name for (name,) in self._state.ask(query, origin)]

    def hash_names(self, request: str, names: Collection[str]) -> set[bytes]:
        return {tagged("service-name", self._state.key, request, name)[:NAME_BYTES] for name in names}

    def link(self, request: str, askers: Collection[bytes], is_own: bool = True) -> None:
        """The request waits for the entries of these askers. If they are its own, it gets their receipts."""
        for asker in askers:
            self._state.change("INSERT OR IGNORE INTO asks VALUES (?, ?, ?)", request, asker, is_own)

    def adopt(self, asker: bytes) -> bool:
        """Whether the service logged it, and a crash kept it from noting for which request."""
        rows = self._state.ask(
            "SELECT DISTINCT id FROM asks JOIN requests ON id = request JOIN entries USING (asker) "
            "JOIN receipts USING (origin, entry) WHERE asker = ? AND source = ?",
            *(asker, FROM_THE_LOG),
        )
        for (request,) in rows:
            self._state.change("DELETE FROM asks WHERE request = ?", request)
            self._state.change("DELETE FROM requests WHERE id = ?", request)
        return bool(rows)

    def is_pending(self, asker: bytes) -> bool:
        return bool(self._state.ask("SELECT 1 FROM entries WHERE asker = ? AND +retrained IS NULL", asker))

    def last_unnamed(self, origins: Collection[str]) -> list[bytes]:
        """Of each run, the last request of an earlier release, whose log does not say whose each was."""
        query = (
            "SELECT asker FROM entries WHERE origin = ? AND asker = asker_of(origin, entry) "
            "ORDER BY entry DESC LIMIT 1"
        )
        return [asker for origin in origins for (asker,) in self._state.ask(query, origin)]

    def found_in(self, request: str) -> set[str]:
        """The origins of the runs that held records of that person."""
        query = "SELECT origin FROM asks JOIN entries USING (asker) WHERE request = ? AND records"
        return {origin for (origin,) in self._state.ask(query, request)}

    def save(self, taken: Taken) -> None:
        """Link it first. Its deadline may bring a retraining forward."""
        row = taken._replace(unsearched=json.dumps(taken.unsearched), unreached=json.dumps(taken.unreached))
        with self._state.changing() as database:
            database.execute(f"REPLACE INTO requests VALUES ({', '.join('?' * len(row))})", row)
            database.execute(
                "UPDATE entries SET due = ?1 WHERE due > ?1 "
                "AND asker IN (SELECT asker FROM asks WHERE request = ?2)",
                (taken.due, taken.id),
            )
            database.execute("UPDATE callbacks SET due = 0 WHERE request = ? AND +due IS NULL", (taken.id,))


def _listed(stored: str) -> list[str]:
    return [] if stored == "[]" else list(json.loads(stored))
