"""What the live stages claim, once their openings open the log's commitments. Workers get these."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from poul.engine.learner import Recipe
from poul.protocol import wire
from poul.protocol.errors import Invalid, Missing, Undecidable
from poul.protocol.files.evidence import BASE, Opening, StateDigest, checkpoint_name, opening_name
from poul.protocol.files.tensors import Tensors, tensor_digest
from poul.protocol.hashing import HashMany
from poul.protocol.rulebook import LoggedStage
from poul.protocol.schedule import Schedule
from verifier.core.opened.base import AcceptedBases
from verifier.sources.bundle import Bundle

# Generous sizes of the parts of a file, so that one far too large is refused unread.
FIXED_BYTES = 8192
OPENING_BYTES_PER_SEGMENT = 128

Selftest = Callable[[Recipe, str], bool]  # whether a device of this machine computes the specified bits


@dataclass(frozen=True)
class ReplayContext:
    """What every task of one verification needs."""

    bundle: Bundle
    seed: bytes
    secret: bytes | None  # a private plan's second seed
    recipe: Recipe  # the reference
    fast: Recipe | None  # tried first, and never believed against the trainer
    hash_many: HashMany  # likewise
    selftest: Selftest
    bases: AcceptedBases | None
    device: str
    threads: int

    def checkpoint(self, name: str) -> Tensors:
        return self.bundle.read_tensors(name, self.recipe.state_bytes)

    def checkpoint_again(self, name: str, digest: StateDigest) -> Tensors:
        """Nothing is used on the strength of an earlier reading: the trainer may own the disk."""
        with reading_again(name):
            state = self.checkpoint(name)
        if StateDigest.of(state) != digest:
            raise changed(name)
        return state

    def base(self) -> dict[bytes, NDArray[Any]]:
        if not self.recipe.base_digests:
            return {}
        if self.recipe.pretrained.outside:
            return self._outside_base()
        tensors = self.bundle.read_tensors(BASE, self.recipe.state_bytes)
        base = {tensor_digest(array): array for array in tensors.values()}
        if base.keys() != self.recipe.base_digests or [digest.hex() for digest in base] != list(tensors):
            raise Invalid(f"{BASE} does not hold exactly the pretrained tensors that the program pins")
        return base

    def _outside_base(self) -> dict[bytes, NDArray[Any]]:
        """The auditor brings it, so its lack is no `Missing`, which could fail a challenge."""
        found = self.bases.tensors(self.recipe.base_digests) if self.bases else {}
        if found.keys() != self.recipe.base_digests:
            raise Undecidable(
                "the run holds no copy of its base, so nothing is replayed until --base gives it"
            )
        return found


@contextmanager
def reading_again(name: str) -> Iterator[None]:
    """The file was sound in check 4, so a fault in it now is a change, and accuses nobody."""
    try:
        yield
    except Invalid as error:
        raise changed(name) from error


def changed(name: str) -> Missing:
    return Missing(f"{name} changed while it was being verified; verify a copy that nobody writes to")


@dataclass(frozen=True)
class OpenedStage:
    """A live stage. Its states go by the number of steps done."""

    schedule: Schedule
    opening: Opening
    stem: str
    start_name: str | None  # the parent's last checkpoint; None for a shard's first stage
    states: Mapping[int, StateDigest]  # the committed ones, and later those inside windows
    stored: frozenset[int] = field(default_factory=frozenset)  # the states that have been found in files

    @property
    def is_first(self) -> bool:
        return self.start_name is None

    def checkpoint_name(self, steps_done: int) -> str:
        return (
            self.start_name if self.start_name and not steps_done else checkpoint_name(self.stem, steps_done)
        )


def open_stage(context: ReplayContext, stage: LoggedStage, parent: LoggedStage | None) -> OpenedStage:
    bundle, name = context.bundle, opening_name(stage.stem)
    schedule = replace(stage.schedule, secret=context.secret)
    data = bundle.read(name, FIXED_BYTES + 4 * schedule.steps + OPENING_BYTES_PER_SEGMENT * schedule.segments)
    opening = wire.decode(data, Opening, name, bundle.limits)
    if wire.encode(opening) != data:
        raise Invalid(f"{name} is not in the one encoding that the format allows")
    ends = [schedule.segment_steps(number).stop for number in range(schedule.segments)]
    if (
        len(opening.losses) != 4 * schedule.steps
        or len(opening.states) != len(ends) + 1
        or opening.commitments(schedule.plan.segment) != stage.entry.checkpoints
        or opening.machine != stage.entry.machine
    ):
        raise Invalid(f"{name} does not open the commitments in entry {stage.index}")
    start_name = checkpoint_name(parent.stem, parent.entry.steps) if parent else None
    return OpenedStage(
        schedule, opening, stage.stem, start_name, dict(zip([0, *ends], opening.states, strict=True))
    )
