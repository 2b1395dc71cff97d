"""One shard's state in NumPy arrays, advanced by scripts."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from poul.engine.context import KERNEL_THREADS
from poul.engine.fast.network.memory import Array, lasting
from poul.engine.fast.network.optimizer import FastOptimizer
from poul.engine.fast.network.planner import MicroBatch
from poul.engine.learner import NO_BASE, Base
from poul.engine.network.accumulation import micro_batch_shares, weighted_losses
from poul.engine.network.inputs.scaling import Scaling
from poul.engine.network.program.initial import initial
from poul.engine.network.program.program import MODEL_PREFIX, Program
from poul.engine.network.stepping import FROZEN_SEED, OutOfRange, Stepping, check_loadable, mean_loss
from poul.protocol.errors import LimitExceeded
from poul.protocol.files.tensors import Tensors
from poul.protocol.hashing import Bytes
from poul.protocol.layout import Type
from poul.protocol.plan import Plan


@contextmanager
def _memory_explained() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise LimitExceeded("the program needs more memory than this machine has") from error


class FastLearner(Stepping):
    def __init__(self, program: Program, plan: Plan, base: Base = NO_BASE) -> None:
        self.program, self.plan, self._base = program, plan, base
        self.scaling = Scaling(program.layout)
        with _memory_explained():
            self.optimizer = FastOptimizer(program, plan)
            self.parameters = self.optimizer.parameters
            self._buffers = {t.name: lasting(t.shape, t.dtype) for t in program.tensors if t.kind == "buffer"}
            frozen = {
                t.name: initial(t, FROZEN_SEED, 0, base.get) for t in program.tensors if t.kind == "frozen"
            }
        self.tensors = self.parameters | self._buffers | frozen
        self._live = {
            MODEL_PREFIX + t.name: self.tensors[t.name] for t in program.tensors if t.kind != "frozen"
        }
        self._live |= self.scaling.fitted | self.optimizer.live
        self._planned: MicroBatch | None = None
        self._settle()

    def initialise(self, seed: bytes, shard: int) -> None:
        for array in self.optimizer.live.values():
            array[...] = 0
        for declared in self.program.tensors:
            if declared.kind != "frozen":
                self.tensors[declared.name][...] = initial(declared, seed, shard, self._base.get)
        self.scaling.reset()
        self._state_changed()

    def state(self) -> dict[str, Array]:
        """Zero gets one sign, as in the reference."""
        return {name: np.asarray(array + array.dtype.type(0)) for name, array in self._live.items()}

    def load(self, state: Tensors) -> None:
        check_loadable(state, {name: Type(a.dtype.name, a.shape) for name, a in self._live.items()})
        for name, array in self._live.items():
            array[...] = state[name]
        self._state_changed()

    def step(self, rows: Bytes, key: bytes, step: int, rate: float) -> float:
        with _memory_explained(), np.errstate(all="ignore"):
            try:
                loss = self._differentiate(rows, key, step)
            except OutOfRange as error:
                return self._skip(str(error))
            sound = all(np.isfinite(buffer).all() for buffer in self._buffers.values())
            return self._finish(loss, sound, lambda: self.optimizer.update(rate))

    def micro_batch(self, size: int) -> MicroBatch:
        """Planned at the first step, and again only for another size or number of threads."""
        threads, parts = KERNEL_THREADS.get(), self.plan.micro_batches
        if self._planned is None or (self._planned.size, self._planned.script.threads) != (size, threads):
            self._planned = None  # frees its buffers first
            planned = MicroBatch(self.program, size, parts, self.tensors, self.optimizer.slots, threads)
            self.optimizer.plan_scripts(planned.script)
            self._planned = planned
        return self._planned

    def discard(self) -> None:
        for name, buffer in self._buffers.items():
            buffer[...] = self._settled[name]

    def _differentiate(self, rows: Bytes, key: bytes, step: int) -> float:
        parts, split = self.plan.micro_batches, self.program.layout.split
        size = len(rows) // parts
        planned = self.micro_batch(size)
        if parts > 1:
            self.optimizer.gradient.fill(0)
        batches = (
            self.scaling.prepare(split(rows[part * size : (part + 1) * size])) for part in range(parts)
        )
        shares = micro_batch_shares(self.program.layout, self.plan, rows)
        losses = [
            planned.run(batch, key, step, part, share) if share else 0.0
            for part, (batch, share) in enumerate(zip(batches, shares, strict=True))
        ]
        return mean_loss(weighted_losses(self.plan, losses, shares))

    def _settle(self) -> None:
        self._settled = {name: buffer.copy() for name, buffer in self._buffers.items()}

    def _state_changed(self) -> None:
        self.optimizer.state_changed()
        self._settle()
