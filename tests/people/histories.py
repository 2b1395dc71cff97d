"""Random histories of three runs in one register, held to a plain model of who must be out.

`python -m tests.people.histories 2000` runs so many; the tests run a few.
"""

import os
import random
import shutil
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import poul
import verifier
from poul.data import Chunk, Records, Schema
from poul.protocol.files.tensors import load_tensors
from poul.protocol.layout import Field, Layout
from poul.protocol.log.frames import read_log
from poul.store.paths import Paths
from poul.store.state import RunState
from tests.trainer.faults import WAYS, failing

LAYOUT = Layout(
    (Field("x", "float32", (1,), encoding="columns"), Field("y", "int64", role="target")), "classification", 2
)
PEOPLE, FAMILY, STAYS = range(10), (0, 1), 99  # the last never asks, so no run is ever empty
# Each run's columns of owners, and of aliases.
COLUMNS = {
    "orders": (["customer"], ["email", "card"]),
    "payments": (["payer", "payee"], []),
    "mail": (["email"], []),
}
RETURNED = {"twins": 100}  # someone who was taken back has their old rows again
STEPS = {
    "ask": 6,
    "add": 4,
    "sync": 2,
    "serve": 1,
    "backup": 2,
    "restore": 2,
    "lose": 1,
    "take back": 1,
    "succeed": 1,
}


def number_of(person):
    return str(100 + person)


def address_of(person):
    return "family@example.com" if person in FAMILY else f"person{person}@example.com"


def card_of(person):
    """It is another person's customer number."""
    return number_of((person + 1) % len(PEOPLE)) if person != STAYS else "7"


def records_of(kind, rows):
    """`rows` has, by each record's number, its people and whether it is a guest's order."""
    numbers, firsts = list(rows), [people[0] for people, _ in rows.values()]
    stored = LAYOUT.join({"x": np.array(numbers, np.float32)[:, None], "y": np.array(numbers) % 2})
    name_of = address_of if kind == "mail" else number_of
    owners = ["" if is_guest else name_of(people[0]) for people, is_guest in rows.values()]
    further = [[number_of(people[1]) for people, _ in rows.values()]] if kind == "payments" else []
    aliases = (
        {"email": list(map(address_of, firsts)), "card": list(map(card_of, firsts))}
        if kind == "orders"
        else {}
    )
    chunk = Chunk(stored, [str(100 + number) for number in numbers], owners, None, further, aliases)
    schema = Schema.for_arrays(LAYOUT).with_people(*map(tuple, COLUMNS[kind]))
    return Records(schema, len(rows), lambda: iter([chunk]), has_owners=True)


class History:
    def __init__(self, home, draw):
        self.home, self.draw, self.events, self.made = home, draw, Counter(), 0
        self.register, self.receipts = home / "people", home / "receipts"
        self.asked = {}  # by person, the names under which they asked
        self.linked = {STAYS, *FAMILY, *draw.sample(PEOPLE, 5)}  # an order has shown all their names together
        self.kinds, self.tables, self.held, self.backups, self.heads, self.releases = {}, {}, {}, {}, {}, {}
        for kind in COLUMNS:
            first = [self._row(kind, person, False) for person in sorted(self.linked)]
            self.tables[kind] = dict(row for row in first if row)
            self._record(kind, home / kind, register=self.register)
        self.check()

    def live(self, steps):
        for step in self.draw.choices(list(STEPS), list(STEPS.values()), k=steps):
            self.events[step] += 1
            getattr(self, step.replace(" ", "_"))(self.draw.choice(sorted(self.kinds)))
            self.check()
        return self

    def ask(self, run):
        person = self.draw.choice(PEOPLE)
        by = self.draw.choice([lambda: poul.Register(self.register), lambda: poul.Run.open(run)])
        names, defer = self._a_name(person), self.draw.random() < 0.5
        self._maybe_crashing(
            lambda: by().forget(**names, ignore_unknown=True, defer=defer, receipts=self.receipts)
        )
        self._note(person, names)

    def add(self, run):
        kind = self.kinds[run]
        rows = self._offer(kind)
        self._maybe_crashing(lambda: poul.Run.open(run).add(records_of(kind, rows), forgotten="skip"))
        self.held[run] |= self._allowed(rows)

    def sync(self, run):
        """The table still has everyone who asked. Only a guest's order leaves it, so every link stays."""
        kind = self.kinds[run]
        self._offer(kind)
        for number in [number for number, (_, is_guest) in self.tables[kind].items() if is_guest][:1]:
            del self.tables[kind][number]
        self._sync(run)

    def serve(self, run):
        self._maybe_crashing(poul.Run.open(run).train)

    def backup(self, run):
        copy = self.home.parent / f"backup-of-{run.name}"
        shutil.rmtree(copy, ignore_errors=True)
        self.backups[run] = shutil.copytree(run, copy)

    def restore(self, run):
        """It is copied over the run, or takes its place. What it lacks comes back with the next snapshot."""
        if run not in self.backups:
            return self.backup(run)
        if self.draw.random() < 0.5:
            shutil.rmtree(run)
        shutil.copytree(self.backups[run], run, dirs_exist_ok=True)
        self.events["restored"] += 1
        self._sync(run)

    def lose(self, run):
        """Someone may ask while the register is gone."""
        shutil.rmtree(self.register)
        if self.kinds[run] != "mail" and (person := self.draw.choice(PEOPLE)) in self.linked:
            names = {"owners": [number_of(person)]}
            with pytest.raises(poul.InputError, match="has reached no other run"):
                poul.Run.open(run).forget(**names, ignore_unknown=True, defer=True, receipts=self.receipts)
            self._note(person, names)
        for place in self.draw.sample(sorted(self.kinds), len(self.kinds)):
            self._maybe_crashing(lambda place=place: poul.Run.open(place).join(self.register))

    def take_back(self, _):
        if not self.asked:
            return
        person = self.draw.choice(sorted(self.asked))
        names = self.asked.pop(person)
        owners = [name for given in names for name in given.get("owners", ())]
        cards = [name for given in names for name in given.get("aliases", {}).values()]
        poul.Register(self.register).take_back(owners=owners, aliases={"card": cards})
        self.events["taken back"] += 1
        for run in sorted(self.kinds, key=lambda run: self.kinds[run] != "orders"):
            self._sync(run)

    def succeed(self, run):
        if len(self.kinds) < len(COLUMNS) + 1:
            self._record(self.kinds[run], self.home / "successor", supersedes=run, forgotten="skip")

    def check(self):
        for run, held in self.held.items():
            log = read_log((run / "log.bin").read_bytes())
            assert run not in self.heads or log.extends(self.heads[run]), "the log has forked"
            self.heads[run], state = log.head, RunState(Paths(run))
            files = [load_tensors(path.read_bytes(), "") for path in run.glob("evidence/*/records-*")]
            stored = {
                int(position): int(number)
                for file in files
                for position, number in zip(
                    file["positions"], LAYOUT.split(file["rows"])["x"][:, 0], strict=True
                )
            }
            assert {stored[position] for position in state.remaining().tolist()} == held.keys(), run.name
            if self.releases.get(run) != state.book.release_index:  # it followed every request so far
                assert set(stored.values()) == held.keys() and not state.book.pending, run.name
            self.releases[run] = state.book.release_index

    def audit(self):
        poul.Register(self.register).forget(receipts=self.receipts)
        for run in self.kinds:
            receipts = list(self.receipts.glob(f"receipt-{self.heads[run].origin[-8:]}-*"))
            assert verifier.verify(run, receipts=receipts, accept=RETURNED).verdict == "accept"
        assert not list(self.receipts.glob(".*"))

    def _row(self, kind, person, may_be_guest=True):
        if kind == "mail" and person in FAMILY:
            return None
        self.made += 1
        people = (person, self.draw.choice(sorted(self.linked))) if kind == "payments" else (person,)
        people = (STAYS, STAYS) if person == STAYS and kind == "payments" else people
        is_guest = (
            may_be_guest
            and kind == "orders"
            and person in self.linked - {*FAMILY}
            and self.draw.random() < 0.3
        )
        return self.made, (people, is_guest)

    def _offer(self, kind):
        """New rows of the table, of people who asked too. Only an order brings in someone new."""
        people = PEOPLE if kind == "orders" else sorted(self.linked)
        chosen = [STAYS, *self.draw.choices(people, k=3)]
        rows = dict(filter(None, [self._row(kind, person) for person in chosen]))
        self.linked |= set(chosen)
        self.tables[kind] |= rows
        return rows

    def _allowed(self, rows):
        return {number: row for number, row in rows.items() if self.asked.keys().isdisjoint(row[0])}

    def _sync(self, run):
        kind = self.kinds[run]
        self._maybe_crashing(
            lambda: poul.Run.open(run).sync(records_of(kind, self.tables[kind]), confirm_removal=True)
        )
        self.held[run] = self._allowed(self.tables[kind])

    def _record(self, kind, path, **options):
        run = poul.Run.create(
            path, data=records_of(kind, self.tables[kind]), model="linear", shards=1, **options
        )
        run.train()
        self.kinds[path], self.held[path] = kind, self._allowed(self.tables[kind])

    def _a_name(self, person):
        address = self.draw.choice([str.lower, str.title, "Ann <{}>".format])(address_of(person))
        names = [{"owners": [number_of(person)]}, {"aliases": {"card": card_of(person)}}]
        return self.draw.choice(names if person in FAMILY else [*names, {"owners": [address]}])

    def _note(self, person, names):
        self.asked.setdefault(person, []).append(names)
        self.held = {run: self._allowed(rows) for run, rows in self.held.items()}

    def _maybe_crashing(self, command):
        if self.draw.random() < 0.3:
            self.events["crashes"] += 1
            with failing(self.draw.randrange(120), self.draw.choice(WAYS), self.home):
                command()
        command()


def run_history(seed, directory, steps=8):
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        (home := Path(scratch).resolve() / "home").mkdir()
        history = History(home, random.Random(seed)).live(steps)
        history.audit()
        return history.events


if __name__ == "__main__":
    warnings.simplefilter("ignore", poul.PoulWarning)
    os.fsync = lambda descriptor: None  # the faults' own model of a power cut does not need the drive
    first, count = int(sys.argv[2]) if sys.argv[2:] else 0, int(sys.argv[1])
    events, failed = Counter(), []
    for seed in range(first, first + count):
        try:
            events += run_history(seed, None)
        except Exception as error:
            failed.append(seed)
            print(f"history {seed}: {error!r}"[:400])
    print(f"{count - len(failed):,} of {count:,} histories hold: {dict(events)}")
    sys.exit(bool(failed))
