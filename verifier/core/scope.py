"""What checks 4 to 6 work on, and what the auditor's machine lends them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from poul.engine.learner import Recipe
from poul.protocol.hashing import HashMany
from poul.protocol.log.frames import Log
from poul.protocol.rulebook import Rulebook
from verifier.core.opened.stages import ReplayContext, Selftest
from verifier.core.options import AuditOptions

Task = TypeVar("Task")
Done = TypeVar("Done")


class Workers(Protocol):
    """Where tasks run. A task that they drop leaves its obligations open."""

    @property
    def advance(self) -> Callable[[int], None]:
        """What a task calls, on its worker, when it has replayed that many more steps."""

    def map(
        self, function: Callable[[Task], Done], tasks: Sequence[Task], steps: Sequence[int] = ()
    ) -> Iterator[Done]:
        """`steps` is what each task replays, for the progress bar."""

    def shares(self, tasks: Sequence[Task], steps: Sequence[int], total: int) -> Iterator[list[Task]]:
        """Cuts one shard's part of `total` steps into runs that each suit one worker."""


@dataclass(frozen=True)
class Computing:
    workers: Workers
    selftest: Selftest
    fastest: Callable[[Recipe], Recipe]  # the recipe itself, if it has no fast path
    hash_many: HashMany  # a faster way than the reference


@dataclass(frozen=True)
class Scope:
    """A log with a release, which checks 1 to 3 did not reject."""

    log: Log
    book: Rulebook
    context: ReplayContext
    options: AuditOptions
    workers: Workers
