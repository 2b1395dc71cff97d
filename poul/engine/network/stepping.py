"""The rules around a step that the reference and the fast path share. None of them needs torch."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from poul.engine.learner import Array, Learner, Steps
from poul.engine.network.drawing import Batches
from poul.engine.network.inputs.scaling import Scaling
from poul.engine.network.program.program import (
    STEP_COUNT,
    Program,
    check_types,
    parameter_groups,
)
from poul.engine.network.program.tensors import StoredTensor
from poul.engine.network.rates import stage_rate
from poul.engine.network.stopping import Stopping
from poul.protocol.errors import InputError, Invalid
from poul.protocol.files.tensors import Tensors
from poul.protocol.hashing import Bytes
from poul.protocol.layout import ValueType
from poul.protocol.plan import DRAWN, ParameterGroup, Plan

if TYPE_CHECKING:
    from poul.engine.network.program.lengths import Cuts

# Frozen tensors are in no checkpoint, so a release must be able to draw them without the seed.
FROZEN_SEED = bytes(32)
ALIGNMENT = 16  # elements; the gaps stay zero
MODEST = 2.0**40  # with usual settings, one step from values below this cannot overflow
SMALLEST_EPS = 2.0**-100


class OutOfRange(InputError):
    """A record holds a token or a class that the model does not have."""


def check_range(index: Any, size: int, what: str) -> None:
    low, high = int(index.min()), int(index.max())
    if low < 0 or high >= size:
        raise OutOfRange(f"a record holds the {what} {low if low < 0 else high}, outside 0 to {size - 1}")


def deferred_tensors(program: Program) -> set[str]:
    """Those that a learner loads only when it first runs the encoder. Known features then need no base."""
    if not program.encoder:
        return set()
    read = {node.name for node in (*program.training.nodes, *program.loss.nodes) if node.op == "tensor"}
    return {tensor.name for tensor in program.tensors} - read


def cuts_of(program: Program) -> "Cuts | None":
    """None unless the program's batches are cut to their longest text."""
    if not program.cut:
        return None
    from poul.engine.network.program.lengths import Cuts

    return Cuts(program)


class Stepping(Learner):
    """A network's learner. Its subclasses differ in where the tensors live and in what computes on them."""

    scaling: Scaling

    def __init__(self, program: Program, plan: Plan) -> None:
        self.program, self.plan, self.cuts = program, plan, cuts_of(program)
        self.stopping = Stopping(program, plan)
        self._drawn: Batches | None = None
        self.features = None
        if program.encoder:
            from poul.engine.network.inputs.features import Features

            self.features = Features(program, self._encode)

    @abstractmethod
    def step(self, rows: Bytes, key: bytes, step: int, rate: float) -> float:
        """Train on one batch. Returns its loss, or NaN if the step was skipped and the state is unchanged."""

    @abstractmethod
    def discard(self) -> None:
        """Undo what forward passes since the last update did to the buffers."""

    @abstractmethod
    def _settle(self) -> None:
        """Remember the buffers as they are, for `discard`."""

    @abstractmethod
    def _encode(self, program: Program, batch: Tensors) -> Iterator[Tensors | None]:
        """The encoder's outputs for each record in turn, or None if one of its indices is out of range."""

    def advance(self, steps: Steps[Any], step: int) -> float:
        self.begin(steps, step)
        if self.stopping.has_stopped or self.is_idle(steps):
            return 0.0
        schedule = steps.schedule
        loss = self.step(self.batch(steps, step), schedule.stream_key, step, stage_rate(schedule, step))
        if self.is_checked_after(steps, step):
            self.check(steps, step)
        return loss

    def is_idle(self, steps: Steps[Any]) -> bool:
        """Whether the stage has no member to draw, since each has the weight 0."""
        return self.plan.weighted and self._batches(steps).are_empty

    def is_checked_after(self, steps: Steps[Any], step: int) -> bool:
        """Early stopping checks after each pass, and after the last step."""
        if not self.plan.patience or not len((batches := self._batches(steps)).judges):
            return False
        return (step + 1) % batches.steps_between_checks == 0 or step + 1 == steps.schedule.steps

    def check(self, steps: Steps[Any], step: int) -> None:
        self.stopping.check(self, steps, step, self._batches(steps))

    def batch(self, steps: Steps[Any], step: int) -> Bytes:
        """The records that the step trains on."""
        return steps.rows[self._batches(steps)(step)] if self.plan.sampler == DRAWN else steps.batch(step)

    def _batches(self, steps: Steps[Any]) -> Batches:
        if self._drawn is None or self._drawn.schedule is not steps.schedule:
            self._drawn = Batches(steps, self.program.layout)
        return self._drawn

    def inputs(self, rows: Bytes) -> tuple[Program, dict[str, Array]]:
        """The program at a micro-batch's length, and all that its graphs read of the records."""
        prepared = self.scaling.prepare(self.program.layout.split(rows))
        program, inputs = self.cuts.cut_batch(prepared) if self.cuts else (self.program, prepared)
        if self.features:
            features = self.features(prepared)
            if not all(np.isfinite(values).all() for values in features.values()):
                raise OutOfRange("a record holds a token out of range, or its features are not finite")
            inputs = inputs | self.features.shaped_for(program, features)
        return program, inputs

    def begin(self, steps: Steps[Any], step: int) -> None:
        """Step 0 fits the vocabularies to the stage's members, and in a shard's first stage the scales."""
        if step:
            return
        self.stopping.reset()
        if steps.fits and self.plan.privacy:
            self.fit(steps.chunks, steps.schedule.stream_key)
        elif steps.fits:
            self.scaling.fit_scales(steps.chunks)
        lots = steps.schedule.owners if self.program.shared_categories else None
        self.scaling.fit_vocabularies(steps.chunks, lots)

    def fit(self, chunks: Callable[[], Iterable[Bytes]], key: bytes | None = None) -> None:
        """A private plan draws the fit's noise from `key`."""
        if self.plan.privacy is None:
            return self.scaling.fit(chunks)
        if key is None:
            raise ValueError("a private plan's fit needs the stage's secret key")
        from poul.engine.network.dp.scaling import fit_privately

        return fit_privately(self.scaling, chunks, self.plan.privacy, key)

    def _finish(self, loss: float, sound_buffers: bool, update: Callable[[], bool]) -> float:
        """Every step that has a gradient ends here."""
        if not math.isfinite(loss):
            return self._skip("the loss was not finite")
        if not sound_buffers:
            return self._skip("batch norm's statistics were not finite")
        if not update():
            return self._skip("the gradient or the update was not finite")
        self._settle()
        return loss + 0.0

    def _skip(self, reason: str) -> float:
        self.discard()
        self.skipped_because = reason
        return math.nan


def check_loadable(state: Tensors, types: Mapping[str, ValueType]) -> None:
    """Raises `Invalid` for an untrusted state that no training could give."""
    check_types(state, types)
    if STEP_COUNT in types and not 0 <= state[STEP_COUNT] <= 2**62:
        raise Invalid("the state's count of steps is out of range")
    for name in types:
        if not np.isfinite(state[name]).all():
            raise Invalid(f"the state's tensor {name!r} holds values that are not finite")


def mean_loss(losses: Sequence[float]) -> float:
    """A step's loss from those of its micro-batches: summed in order in float64, then rounded to float32."""
    total = 0.0
    for loss in losses:  # the built-in `sum` rounds differently from Python 3.12 on
        total += loss
    return float(np.float32(total / len(losses)))


class Stretch(NamedTuple):
    """Where an optimizer's group, and each of its parameters, lies in the flat vector of weights."""

    group: ParameterGroup
    place: slice
    parameters: list[tuple[StoredTensor, slice]]


def stretches(program: Program, plan: Plan) -> list[Stretch]:
    found, end = [], 0
    for group, tensors in zip(plan.groups, parameter_groups(program, plan), strict=True):
        first, parameters = end, []
        for tensor in tensors:
            parameters.append((tensor, slice(end, end + tensor.type.size)))
            end += -(-tensor.type.size // ALIGNMENT) * ALIGNMENT
        found.append(Stretch(group, slice(first, end), parameters))
    return found


def tame(group: ParameterGroup, rate: float) -> bool:
    """With such settings, modest gradients cannot carry a modest state out of float32's range."""
    lr, decay = abs(group.lr * rate), group.weight_decay
    damped = max(group.momentum, *group.betas) <= 1 - 2**-20 and group.betas[0] ** 2 < group.betas[1]
    return damped and lr <= 2**10 and decay <= 1 and lr * decay <= 1 and group.eps >= 2**-60


def average_decay(plan: Plan, steps: int) -> float:
    """At first the moving average is the plain mean, so that the initial weights leave no bias."""
    return min(plan.ema, 1.0 - 1.0 / steps)


def adam_scalars(beta1: float, beta2: float, eps: float, lr: float, steps: int) -> tuple[float, float]:
    """In portable Adam, what is added to the second moment's root, and what multiplies the quotient."""
    root = math.sqrt((1.0 - _power(beta2, steps)) / (1.0 - beta2))
    return max(eps * root, SMALLEST_EPS), lr * (1.0 - beta1) / (1.0 - _power(beta1, steps)) * root


def _power(base: float, exponent: int) -> float:
    """By squaring, since libraries' `pow` differ."""
    result = 1.0
    for bit in f"{exponent:b}":
        result *= result
        if bit == "1":
            result *= base
    return result
