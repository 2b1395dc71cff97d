"""How far each run has come: what its log says of each request, and which release is deployed and audited."""

import datetime
import json
import re
import sqlite3
import time
import uuid
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from poul.protocol.hashing import tagged
from poul.service.state import State, asker_of
from poul.support.deadlines import ONE_MONTH, today
from poul.trainer.session import LogNews, RunView, has_ended

FROM_THE_LOG = "command"  # the source of a request that did not come through the service
DEPLOY_AGAIN = -1  # in place of a release, and of the size that it serves
WAKE_CALLBACKS = "UPDATE callbacks SET due = 0 WHERE due IS NULL"


class RunProgress(NamedTuple):
    origin: str
    name: str
    place: str | None
    register: str | None
    lineage: bytes | None  # a run shares it with its successors
    size: int  # of the log, as far as it is mirrored
    release: int  # the last one that is deployed
    served: int  # the size that it serves
    deploys: bool | None  # it was once served with --after-release; poul 0.2 did not note that
    retired: bool
    next_retraining: float
    retraining_seconds: float


def hashed_id(tag: str, value: str | bytes) -> str:
    return str(uuid.UUID(bytes=tagged(tag, value)[:16], version=4))


class Progress:
    def __init__(self, state: State) -> None:
        self._state, self.changing = state, state.changing

    def runs(self) -> dict[str, RunProgress]:
        """By origin, all that the service has ever served."""
        return {row[0]: RunProgress(*row) for row in self._state.ask("SELECT * FROM runs ORDER BY name")}

    def of(self, origin: str) -> RunProgress:
        return RunProgress(*self._state.ask("SELECT * FROM runs WHERE origin = ?", origin)[0])

    def enrol(self, view: RunView, register: Path | None, first_start: float, deploys: bool) -> RunProgress:
        """The release that a run has when it is first served counts as deployed.

        Not so once requests were taken, if it had an earlier model: that one may hold their people.
        """
        runs, place = self.runs(), str(view.root)
        name = re.sub(r"[^A-Za-z0-9_.-]", "-", view.root.name)
        others = [run for run in runs.values() if run.origin != view.origin and not run.retired]
        if any(run.name == name and run.place != place for run in others):
            name += f"-{view.origin[-8:]}"
        has_taken = self._state.ask("SELECT 1 FROM requests WHERE source != ? LIMIT 1", FROM_THE_LOG)
        deployed = (0, 0) if deploys and has_taken and view.releases > 1 else (view.release, view.served)
        run = runs.get(view.origin) or RunProgress(
            view.origin, name, place, None, None, 0, *deployed, False, False, first_start, 0.0
        )
        run = run._replace(
            name=name,
            place=place,
            register=str(register) if register else None,
            lineage=view.table,
            deploys=deploys or bool(run.deploys) or (run.deploys is None and run.release != view.release),
            retired=False,
            next_retraining=min(first_start, run.next_retraining),
        )
        self._state.change(f"REPLACE INTO runs VALUES ({', '.join('?' * len(run))})", *run)
        return run

    def follow(self, view: RunView, news: LogNews, absent: Collection[str]) -> None:
        """`news` begins where the mirror ends. `absent` are the register's runs that are out of reach."""
        origin, before = view.origin, self.of(view.origin)
        with self._state.changing() as database:
            self._add_requests(database, origin, news)
            # Even a run that has logged the request may hold the person under a name that this one knew.
            database.executemany(
                "INSERT INTO entries (origin, asker, records) SELECT ?1, ?2, 0 WHERE NOT EXISTS "
                "(SELECT 1 FROM entries WHERE asker = ?2 AND +origin = ?1 AND (?3 = 0 OR +entry IS NULL))",
                [(away, own.asker, own.records) for own in news.requests if own.asker for away in absent],
            )
            retrain = "UPDATE entries SET retrained = ? WHERE origin = ? AND retrained IS NULL AND needs <= ?"
            for index, (served, day) in news.releases.items():
                database.execute(f"{retrain} AND entry < ?", (day, origin, served, index))
            # One without records may need no new release.
            days = {
                request.entry: request.received for request in news.requests if request.needs <= view.served
            }
            for entry, received in days.items():
                day = str(today()) if before.size else received
                database.execute(f"{retrain} AND entry = ?", (day, origin, view.served, entry))
            self._mark_deployed(database, origin, before.served, None)
            returns = [(day, asker) for asker, day in news.returns]
            database.executemany("UPDATE entries SET returned = ? WHERE asker = ?", returns)
            database.execute("UPDATE runs SET size = ? WHERE origin = ?", (view.head.size, origin))

    def _add_requests(self, database: sqlite3.Connection, origin: str, news: LogNews) -> None:
        for request in news.requests:
            asker = request.asker or asker_of(origin, request.entry)
            due = str(ONE_MONTH.due(datetime.date.fromisoformat(request.received)))
            owed = "DELETE FROM entries WHERE asker = ? AND +origin = ? AND +entry IS NULL"
            if database.execute(owed, (asker, origin)).rowcount:
                database.execute(WAKE_CALLBACKS)
            database.execute(
                "REPLACE INTO entries (origin, entry, asker, records, needs, due) VALUES (?, ?, ?, ?, ?, ?)",
                (origin, request.entry, asker, request.records, request.needs, due),
            )
            if not database.execute("SELECT 1 FROM asks WHERE asker = ? AND is_own", (asker,)).fetchone():
                own = hashed_id("service-asker", asker)
                database.execute("REPLACE INTO asks VALUES (?, ?, 1)", (own, asker))
                database.execute(
                    "REPLACE INTO requests VALUES (?, ?, ?, 'logged', NULL, ?, ?, ?, ?, '[]', '[]')",
                    (
                        own,
                        request.ticket or None,
                        FROM_THE_LOG,
                        time.time(),
                        request.received,
                        due,
                        time.time(),
                    ),
                )
            elif not request.asker:
                database.execute(
                    "UPDATE requests SET received = ?, due = ? WHERE id IN "
                    "(SELECT request FROM asks WHERE asker = ? AND is_own)",
                    (request.received, due, asker),
                )

    def _mark_deployed(self, database: sqlite3.Connection, origin: str, served: int, day: str | None) -> None:
        database.execute(
            "UPDATE entries SET deployed = coalesce(?, retrained) "
            "WHERE origin = ? AND deployed IS NULL AND needs <= ? AND retrained IS NOT NULL",
            (day, origin, served),
        )

    def owe(self, asker: bytes, origins: Iterable[str]) -> None:
        """Those runs that have not logged that request yet hold it up."""
        present = {
            origin for (origin,) in self._state.ask("SELECT origin FROM entries WHERE asker = ?", asker)
        }
        for origin in set(origins) - present:
            self._state.change("INSERT INTO entries (origin, asker, records) VALUES (?, ?, 0)", origin, asker)

    def hold(self, origin: str, askers: Iterable[bytes]) -> None:
        """That run cannot look these people up, so their open requests wait until they are sent again."""
        query = (
            "SELECT id, unreached FROM asks JOIN requests ON id = request WHERE asker = ? AND source != ? "
            "AND (unreached != '[]' OR unsearched != '[]' OR EXISTS (SELECT 1 FROM asks AS own "
            "JOIN entries USING (asker) WHERE own.request = id AND deployed IS NULL))"
        )
        for asker in askers:
            for request, unreached in self._state.ask(query, asker, FROM_THE_LOG):
                origins = json.dumps(sorted({*json.loads(unreached), origin}))
                self._state.change("UPDATE requests SET unreached = ? WHERE id = ?", origins, request)

    def caught_up(self, origin: str) -> None:
        """It has read the whole register, so it has nothing to add to the requests that waited for it."""
        if self._state.change("DELETE FROM entries WHERE origin = ? AND entry IS NULL", origin):
            self._state.change(WAKE_CALLBACKS)

    def expect(self, origin: str, place: Path, register: Path | None) -> None:
        """A run of the register that could never be opened, so that its retirement is noticed too."""
        self._state.change(
            "INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, NULL, 0, 0, 0, 0, 0, ?, 0)",
            *(origin, place.name, str(place), register and str(register), time.time()),
        )

    def deploy(self, before: RunProgress, release: int, served: int, by_command: bool) -> None:
        """It also replaces the models of the runs that this one had succeeded when `before` was read."""
        day = str(today()) if by_command else None
        with self._state.changing() as database:
            self._mark_deployed(database, before.origin, served, day)
            database.execute(
                "UPDATE runs SET release = ?, served = ? WHERE origin = ? AND release = ?",
                (release, served, before.origin, before.release),
            )
            if before.release == DEPLOY_AGAIN:
                self._replace_retired(database, before.lineage)
            database.execute(WAKE_CALLBACKS)

    def retire_if_ended(self, run: RunProgress) -> bool:
        """Its model may be in use until a successor's is deployed, so every request waits for that."""
        register = Path(run.register) if run.register else None
        if not run.place or not has_ended(run.origin, Path(run.place), register):
            return False
        with self._state.changing() as database:
            database.execute("UPDATE runs SET retired = 1 WHERE origin = ?", (run.origin,))
            database.execute("DELETE FROM entries WHERE origin = ? AND entry IS NULL", (run.origin,))
            database.execute(
                "UPDATE entries SET retrained = ? WHERE origin = ? AND retrained IS NULL",
                (str(today()), run.origin),
            )
            heirs = (
                "UPDATE runs SET release = ?1, served = ?1, deploys = 1 WHERE lineage = ?2 AND NOT retired"
            )
            if not (run.deploys and database.execute(heirs, (DEPLOY_AGAIN, run.lineage)).rowcount):
                self._replace_retired(database, run.lineage)
            database.execute(WAKE_CALLBACKS)
        return True

    def _replace_retired(self, database: sqlite3.Connection, lineage: bytes | None) -> None:
        database.execute(
            "UPDATE entries SET deployed = ? WHERE deployed IS NULL "
            "AND origin IN (SELECT origin FROM runs WHERE retired AND lineage IS ?)",
            (str(today()), lineage),
        )

    def confirm(self, origin: str, audits: Iterable[tuple[int, str]]) -> None:
        """`audits` are all that stand, oldest first: the last request that each confirms, and its day."""
        with self._state.changing() as database:
            database.execute("UPDATE entries SET confirmed = NULL WHERE origin = ? AND confirmed", (origin,))
            database.executemany(
                "UPDATE entries SET confirmed = ?3 WHERE origin = ?1 AND entry <= ?2 AND confirmed IS NULL",
                [(origin, *audit) for audit in audits],
            )

    def next_due(self, origin: str) -> datetime.date | None:
        """Of the requests that wait for a retraining."""
        [(day,)] = self._state.ask(
            "SELECT min(due) FROM entries WHERE origin = ? AND retrained IS NULL", origin
        )
        return datetime.date.fromisoformat(day) if day else None

    def waiting(self, origin: str) -> int:
        """The requests that are not deployed in that run."""
        return int(
            self._state.ask("SELECT count(*) FROM entries WHERE origin = ? AND deployed IS NULL", origin)[0][
                0
            ]
        )

    def plan_retraining(self, before: RunProgress, when: float, seconds: float | None = None) -> None:
        """If someone has planned another since `before` was read, that one stands."""
        self._state.change(
            "UPDATE runs SET next_retraining = CASE next_retraining WHEN ? THEN ? ELSE next_retraining END, "
            "retraining_seconds = coalesce(?, retraining_seconds) WHERE origin = ?",
            *(before.next_retraining, when, seconds, before.origin),
        )
