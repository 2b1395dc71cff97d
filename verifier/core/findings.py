"""What the checks find, as plain data."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from poul.protocol.errors import Invalid, PoulError
from poul.protocol.wording import printable

Check = Literal["log", "history", "schedule", "evidence", "replay", "model"]
Verdict = Literal["accept", "consistent", "reject", "inconclusive"]
Adverse = Literal["reject", "inconclusive"]
ReplayOutcome = Literal["exact", "tolerance", "rejected", "unsettled"]
Outcome = Literal["passed", "rejected", "inconclusive", "not run"]

CHECKS: tuple[Check, ...] = ("log", "history", "schedule", "evidence", "replay", "model")


@dataclass(frozen=True)
class Finding:
    """Why a check did not pass. `steps` count from 0 within the stage."""

    check: Check
    message: str
    verdict: Adverse = "reject"
    shard: int | None = None
    slice: int | None = None
    steps: list[int] | None = None
    about: str | None = None  # the obligation that it stands against, where a check has several kinds

    @classmethod
    def of(
        cls,
        check: Check,
        error: PoulError,
        shard: int | None = None,
        slice_index: int | None = None,
        steps: Iterable[int] | None = None,
    ) -> "Finding":
        verdict: Adverse = "reject" if isinstance(error, Invalid) else "inconclusive"
        return cls(
            check, printable(str(error)), verdict, shard, slice_index, None if steps is None else list(steps)
        )


@dataclass(frozen=True)
class Replayed:
    """Steps `start` to `stop - 1` of a stage, replayed from one claimed state and compared with the next."""

    shard: int
    slice: int
    start: int
    stop: int
    outcome: ReplayOutcome
    residual: float | None  # error over update; None if it is not finite, or no checkpoint was at hand


@dataclass(frozen=True)
class Sample:
    """`drawn` of `segments` were chosen at random, and `largest` for the size of their updates."""

    segments: int
    drawn: int
    largest: int
    chance_one: float  # of catching one forged segment
    chance_one_percent: float  # of catching any, if 1% of the segments are forged
    challenge: bool = False


@dataclass(frozen=True)
class Choices:
    """What the trainer wrote freely into the seal. Its last three fields are the trainer's text."""

    constants: int
    text: int  # bytes, beyond ordinary names
    program_bytes: int
    schema_bytes: int
    names: list[str]  # of columns and classes
    markers: list[str]  # that stand for a missing value
    configuration: str = ""  # of a Transformers model, as far as it is not the base's


class Sighting(NamedTuple):
    """Someone other than the trainer says that the log's first `size` entries existed at that second."""

    size: int
    time: int


class ConvertedModel(NamedTuple):
    """The auditor's file or directory, found to be a conversion of the release."""

    conversion: str
    encoder: Path | None  # if one lay beside the file, and so was compared too
    files: tuple[str, ...]  # all that a directory holds
    digests: dict[str, str]  # of each of these files, by its name, unless the weights have no salt
