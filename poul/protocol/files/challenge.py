"""A challenge: the segments that an auditor will replay, drawn after the trainer signed the head."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Literal

import numpy as np

from poul.protocol.samplers import Indices
from poul.protocol.schedule import Schedule
from poul.protocol.wire import Message, Natural, Positive


class Segment(Message, frozen=True, order=True):
    """Of a live stage, counted from 0 within it."""

    shard: Natural
    slice: Natural
    segment: Natural


class Challenge(Message, frozen=True, kw_only=True):
    """Stored as JSON. The auditor keeps the file: a copy that came back from the trainer proves nothing."""

    format: Literal["poul-challenge/1"]
    head: str
    segments: tuple[Segment, ...]  # ascending
    drawn: Natural  # how many of them were drawn at random, without replacement,
    population: Positive  # from this many: all segments of the live stages
    windows: tuple[Segment, ...] = ()  # those of `segments` that need a checkpoint after every step

    def __post_init__(self) -> None:
        if not self.segments or not self.drawn <= len(self.segments) <= self.population:
            raise ValueError("`drawn`, `segments` and `population` do not fit each other")
        if any(a >= b for chosen in (self.segments, self.windows) for a, b in pairwise(chosen)):
            raise ValueError("segments do not ascend")
        if not set(self.windows) <= set(self.segments):
            raise ValueError("a window is not among `segments`")


def needed_members(schedule: Schedule, segments: Iterable[int], fits: bool) -> Indices:
    """The members that a replay of these segments reads, ascending. `fits` marks a shard's first stage."""
    needed = np.zeros(len(schedule.members), np.bool_)
    for segment in segments:
        if fits and segment == 0:
            needed[:] = True
        for step in schedule.segment_steps(segment):
            needed[schedule.batch(step)] = True
    return np.flatnonzero(needed)
