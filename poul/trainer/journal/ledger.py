"""Brings the private state up to date with the log, one entry at a time.

The log is the truth. An entry has the same effect whether it was written a moment ago, just before a
crash, or after the backup that was restored, and applying it twice to the files does no harm.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poul.data import Schema
from poul.protocol import wire
from poul.protocol.accounting import Spend
from poul.protocol.errors import InputError
from poul.protocol.files import evidence
from poul.protocol.hashing import Bytes
from poul.protocol.log.entries import Nonce, Release, Request, Roster, Rotation, Seal, Stage, as_rows
from poul.protocol.log.frames import Signed, origin_of
from poul.protocol.plan import Plan
from poul.protocol.schedule import derived_placement, run_seed, stage_sizes, stage_steps
from poul.trainer.entropy import Entropy
from poul.trainer.store import evidence_files, intake
from poul.trainer.store.index import PRIVATE_COLUMNS, Index, Lookup
from poul.trainer.store.state import Logged, Paths, Pending, Released, Secrets, State, load
from poul.trainer.store.suppression import Suppression, once_present


def shard_steps(plan: Plan, sizes: Mapping[int, int]) -> dict[int, int]:
    """Slice -> steps, for each stage of a shard."""
    return {index: stage_steps(plan, records) for index, records in stage_sizes(plan, sizes).items()}


class Ledger:
    def __init__(self, paths: Paths) -> None:
        self.paths = paths
        self.secrets = load(paths.secrets, Secrets)
        self.seal = wire.decode(self.secrets.seal, Seal, "the seal")
        self.plan = self.seal.plan
        self.origin = origin_of(self.secrets.seal)
        self.entropy = Entropy(None if self.secrets.seed is None else int(self.secrets.seed))
        shards = range(self.plan.shards)
        fresh = State(sizes=[{} for _ in shards], stages=[{} for _ in shards], key=self.seal.key)
        self.state = load(paths.state, State) if paths.state.exists() else fresh
        self.index = Index(paths, self.state.rosters)
        self.suppression = Suppression(paths.suppressed)
        self._to_suppress: list[Bytes] = []

    @property
    def awaits_nonce(self) -> bool:
        return self.seal.awaits_nonce and self.state.nonce is None

    def require_seed(self) -> bytes:
        if self.awaits_nonce:
            raise InputError(
                "the run is sealed and waits for the auditor's nonce; "
                f"go on with `poul record --out {self.paths.root} --resume --nonce TEXT`"
            )
        return run_seed(self.origin, self.state.nonce or "")

    @property
    def records(self) -> int:
        if self.awaits_nonce:
            return sum(self.state.rosters)
        return sum(sum(sizes.values()) for sizes in self.state.sizes)

    def schema(self) -> Schema:
        return Schema.from_bytes(self.secrets.schema)

    def requested(self) -> set[int]:
        """Positions that are asked for and not yet erased."""
        return {*self.state.to_erase, *(p for request in self.state.pending for p in request.positions)}

    def live_steps(self) -> int:
        return sum(sum(shard_steps(self.plan, sizes).values()) for sizes in self.state.sizes)

    def owed(self, also_removing: Sequence[int] = ()) -> dict[int, dict[int, int]]:
        """Shard -> slice -> steps that the next release needs."""
        sizes, stages = [dict(s) for s in self.state.sizes], [dict(s) for s in self.state.stages]
        if also_removing:
            _remove(sizes, stages, self.index.take("places", also_removing))
        owed = {
            shard: {
                index: steps
                for index, steps in shard_steps(self.plan, held).items()
                if index not in stages[shard]
            }
            for shard, held in enumerate(sizes)
        }
        return {shard: slices for shard, slices in owed.items() if slices}

    def apply(self, signed: Signed, ticket: str = "") -> None:
        match signed.entry:
            case Roster() as roster:
                self._enrol(roster)
            case Nonce(value):
                self.state.nonce = value
                self._place(0)
            case Stage() as stage:
                self._adopt(signed.index, stage)
            case Request() as request:
                self._request(signed.index, request, ticket)
            case Release() as release:
                self._release(signed.index, release)
            case Rotation(key):
                self.state.key = key
                self.state.rotations.append(bytes(signed.stored))

    def flush(self) -> None:
        """Write the suppression list's new entries in one go."""
        if self._to_suppress:
            self.suppression.add(np.concatenate(self._to_suppress))
            self._to_suppress = []

    def _enrol(self, roster: Roster) -> None:
        number = len(self.state.rosters)
        self.state.rosters.append(roster.count)
        held = self.paths.roster(number) / "erased.npy"
        if not held.exists() or self.index.column(number, "commitments").tobytes() != roster.commitments:
            self._stand_in(number, roster)
        declared = roster.declared()
        if declared is not None:
            self.index.write(number, {"declared": declared})
        self.flush()
        self.suppression.discard(
            np.concatenate([self.index.column(number, name) for name in ("ids", "owners")])
        )
        if not self.awaits_nonce:
            self._place(number)

    def _stand_in(self, number: int, roster: Roster) -> None:
        """An index for a roster whose records this copy of the run never had."""
        columns: dict[str, NDArray[Any]] = {
            "commitments": as_rows(roster.commitments),
            "tags": as_rows(roster.owners),
        }
        columns |= {
            name: np.zeros((roster.count, width), np.uint8) for name, width in PRIVATE_COLUMNS.items()
        }
        self.index.write(number, columns | {"erased": np.zeros(roster.count, bool)})

    def _place(self, number: int) -> None:
        places = self._placement(number)
        self.index.write(number, {"places": places.astype(np.uint32)})
        if not self.index.column(number, "ids").any():
            self.state.lost.append(number)
        elif self.paths.incoming(number).exists():
            intake.distribute(self.paths, number, self.index.start(number), places)
        cells, counts = np.unique(places[:, 0] << 32 | places[:, 1], return_counts=True)
        for cell, count in zip(cells.tolist(), counts.tolist(), strict=True):
            self.state.sizes[cell >> 32][cell & 0xFFFFFFFF] = count
            self.state.touched.add(cell >> 32)
        self.state.owes_release = True

    def _placement(self, number: int) -> NDArray[np.int64]:
        if (self.paths.roster(number) / "declared.npy").exists():
            return np.array(self.index.column(number, "declared"), np.int64)
        tags = self.index.column(number, "tags")
        places = derived_placement(self.require_seed(), tags, self.plan)
        if number:
            known = Lookup(self.index.whole("tags", number)).find(tags)
            places[known >= 0, 0] = self.index.take("places", known[known >= 0])[:, 0]
            places[:, 1] = self.plan.slices + number - 1
        return places

    def _adopt(self, index: int, stage: Stage) -> None:
        stages = self.state.stages[stage.shard]
        _drop_from(stages, stage.slice)
        self.state.touched.add(stage.shard)
        if self.plan.privacy:
            records = stage_sizes(self.plan, self.state.sizes[stage.shard])[stage.slice]
            self.state.spent[stage.key] = Spend(stage.shard, records, stage.parent is None)
        opening = evidence_files.find_opening(
            self.paths.root, evidence.stage_stem(stage.shard, stage.slice, stage.key)
        )
        continues = stage.parent == (stages[max(stages)].index if stages else None)
        if continues and opening and opening.commitments(self.plan.segment) == stage.checkpoints:
            stages[stage.slice] = Logged(index, stage.key)

    def _request(self, index: int, request: Request, ticket: str) -> None:
        positions = self.index.positions_of(as_rows(request.records))
        places = self.index.take("places", positions)
        _remove(self.state.sizes, self.state.stages, places)
        self.state.touched.update(places[:, 0].tolist())
        self.state.pending.append(Pending(index, request.received, positions, ticket))
        self.state.requests += 1
        self.state.owes_release = True
        for export in self.state.exports:
            export.requests += min(positions) < export.positions
        ids, owners = self.index.take("ids", positions), self.index.take("owners", positions)
        indexed = ids.any(axis=1)
        owner = owners[indexed][:1]
        self._to_suppress += [ids[indexed], owner if request.owner else once_present(owner)]

    def _release(self, index: int, release: Release) -> None:
        state = self.state
        tips = tuple(stages[max(stages)].index for stages in state.stages if stages)
        sizes = [sum(held.values()) for held in state.sizes]
        whole = tips == release.stages
        state.released = Released(
            index, release.date, [dict(stages) for stages in state.stages], sizes, whole
        )
        state.to_erase += [position for request in state.pending for position in request.positions]
        state.to_sweep |= state.touched
        state.pending, state.touched, state.owes_release, state.unsettled = [], set(), not whole, True


def _remove(sizes: list[dict[int, int]], stages: list[dict[int, Logged]], places: NDArray[Any]) -> None:
    for (shard, slice_index), count in Counter(map(tuple, places.tolist())).items():
        sizes[shard][slice_index] -= count
        _drop_from(stages[shard], slice_index)


def _drop_from(stages: dict[int, Logged], first: int) -> None:
    for slice_index in [slice_index for slice_index in stages if slice_index >= first]:
        del stages[slice_index]
