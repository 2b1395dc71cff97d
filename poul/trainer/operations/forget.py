"""From ids and owners to logged requests: one request, and one receipt, for each owner."""

import datetime
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from poul.data import normalise_id
from poul.protocol import wire
from poul.protocol.errors import InputError
from poul.protocol.files.receipt import Owner
from poul.protocol.log.entries import Request
from poul.support.wording import counted, listing
from poul.trainer.journal import outbox
from poul.trainer.journal.ledger import Ledger
from poul.trainer.journal.outbox import Draft, Outbox
from poul.trainer.journal.writer import Writer, today
from poul.trainer.store import evidence_files
from poul.trainer.store.index import name_hashes
from poul.trainer.store.state import save
from poul.trainer.store.suppression import once_present


@dataclass
class Wish:
    """What is asked for one owner. `owner` is their name if nothing of theirs is to remain."""

    positions: set[int] = field(default_factory=set)
    ids: list[str] = field(default_factory=list)
    owner: str | None = None


@dataclass(frozen=True)
class Match:
    """One owner's part of a `forget`."""

    ids: list[str]
    owner: str | None
    records: int
    shard: int
    slices: list[int]


class Matches:
    """Looks names up, and changes nothing."""

    def __init__(self, ledger: Ledger, ids: Iterable[str], owners: Iterable[str]) -> None:
        self._ledger, self._requested = ledger, ledger.requested()
        self._wishes: dict[bytes, Wish] = defaultdict(Wish)
        self.repeated: dict[str, list[str]] = {"id": [], "owner": []}
        self.unknown: dict[str, list[str]] = {"id": [], "owner": []}
        for name, positions in self._find("id", ids).items():
            wish = self._wish_for(positions)
            wish.ids.append(name)
        for name, positions in self._find("owner", owners).items():
            self._wish_for(positions).owner = name
        self._recognise_owners()

    @property
    def wishes(self) -> list[Wish]:
        return list(self._wishes.values())

    @property
    def positions(self) -> list[int]:
        return sorted(position for wish in self.wishes for position in wish.positions)

    def listed(self) -> list[Match]:
        matches = []
        for wish in self.wishes:
            shards, slices = self._ledger.index.take("places", sorted(wish.positions)).T.tolist()
            matches.append(Match(wish.ids, wish.owner, len(wish.positions), shards[0], sorted(set(slices))))
        return matches

    def refuse_unknown(self) -> None:
        if problems := self._unknown_names():
            raise InputError(
                f"{'; '.join(problems)}. Nothing was changed. "
                "Check the spelling and whether it is an --id or an --owner, or pass --ignore-unknown"
            )

    def warnings(self) -> list[str]:
        messages = [f"ignored: {problem}" for problem in self._unknown_names()]
        messages += [
            f"requested earlier: {kind} {listing(names)}" for kind, names in self.repeated.items() if names
        ]
        if twins := self._identical_rows():
            messages.append(
                f"{counted(twins, 'record')} with the same content as a forgotten one "
                "will remain under other ids; if they are the same person's, forget those too"
            )
        return messages

    def _unknown_names(self) -> list[str]:
        return [f"the run has no {kind} {listing(names)}" for kind, names in self.unknown.items() if names]

    def _remaining(self, kind: str, names: list[str]) -> list[list[int]]:
        hashes = name_hashes(self._ledger.secrets.index_key, kind, names)
        found = self._ledger.index.matching(f"{kind}s", hashes)
        return [
            [position for position in positions if position not in self._requested] for positions in found
        ]

    def _find(self, kind: str, given: Iterable[str]) -> dict[str, list[int]]:
        names = list(dict.fromkeys(map(normalise_id, given)))
        found = {name: held for name, held in zip(names, self._remaining(kind, names), strict=True) if held}
        absent = [name for name in names if name not in found]
        hashes, suppression = (
            name_hashes(self._ledger.secrets.index_key, kind, absent),
            self._ledger.suppression,
        )
        earlier = suppression.holds(hashes) | suppression.holds(once_present(hashes))
        for name, known in zip(absent, earlier, strict=True):
            (self.repeated if known else self.unknown)[kind].append(name)
        return found

    def _wish_for(self, positions: list[int]) -> Wish:
        wish = self._wishes[self._ledger.index.take("owners", positions[:1]).tobytes()]
        wish.positions.update(positions)
        return wish

    def _recognise_owners(self) -> None:
        """Where the id is also the owner, as by default, the receipt can show that nothing remains."""
        candidates = [wish for wish in self.wishes if wish.owner is None and len(wish.ids) == 1]
        for wish, owned in zip(
            candidates, self._remaining("owner", [w.ids[0] for w in candidates]), strict=True
        ):
            if set(owned) == wish.positions:
                wish.owner = wish.ids[0]

    def _identical_rows(self) -> int:
        index, positions = self._ledger.index, self.positions
        if not positions:
            return 0
        alike = index.matching("fingerprints", np.unique(index.take("fingerprints", positions), axis=0))
        return len(set().union(*alike) - set(positions) - self._requested)


def received_date(received: datetime.date | str | None) -> str:
    try:
        date = datetime.date.fromisoformat(str(received)[:10]) if received else today()
    except ValueError as error:
        raise InputError(f"{received!r} is not a date; write it as YYYY-MM-DD") from error
    if date > today() + datetime.timedelta(days=1):  # a day's room for time zones
        raise InputError(f"the date received, {date}, is in the future")
    return date.isoformat()


def log_requests(writer: Writer, matches: Matches, received: str, ticket: str, receipts: Path) -> None:
    ledger = writer.ledger
    # An owner whose records all went by id is barred from now on, though there is nothing to log.
    owners = name_hashes(ledger.secrets.index_key, "owner", matches.repeated["owner"])
    ledger.suppression.add(owners[~ledger.suppression.holds(owners)])
    if not matches.wishes:
        return
    writer.key  # noqa: B018 - fail before anything is written
    directory = outbox.prepare_directory(receipts, ledger.paths.root)
    salts, requests, drafts = _salts(ledger, matches.positions), [], {}
    for index, wish in enumerate(matches.wishes, writer.state.entries):
        positions, tag, owner = sorted(wish.positions), None, None
        if wish.owner is not None:
            tag = ledger.index.take("tags", positions[:1]).tobytes()
            owner = Owner(wish.owner, ledger.index.take("owner_salts", positions[:1]).tobytes())
        requests.append(Request(ledger.index.take("commitments", positions).tobytes(), received, tag))
        drafts[index] = Draft(
            wire.encode(requests[-1]), tuple(wish.ids), owner, tuple(salts[p] for p in positions)
        )
    save(ledger.paths.outbox, Outbox(str(directory), ticket, drafts))
    writer.commit(requests)


def _salts(ledger: Ledger, positions: list[int]) -> dict[int, bytes]:
    salts: dict[int, bytes] = {}
    for shard, slice_index in np.unique(ledger.index.take("places", positions), axis=0).tolist():
        records = evidence_files.read_slice(ledger.paths.root, shard, slice_index)
        wanted = records.select(np.isin(records.positions, positions))
        salts |= dict(zip(wanted.positions.tolist(), map(bytes, wanted.salts), strict=True))
    return salts
