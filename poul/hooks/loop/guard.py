"""Takes a stage's steps as a user's loop calls for them, and stops the loop where it leaves the plan."""

import math
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor

from poul.engine.network.accumulation import micro_batch_shares, weighted_losses
from poul.engine.network.context import controlled
from poul.engine.network.interpreter import accumulate
from poul.engine.network.machine import current_flags
from poul.engine.network.rates import stage_rate
from poul.engine.network.stepping import OutOfRange, Stepping, mean_loss
from poul.hooks.loop.departure import Departure
from poul.hooks.loop.driving import Driver
from poul.hooks.loop.mirror import Mirror, same
from poul.hooks.loop.optimizer import PlannedOptimizer
from poul.hooks.loop.passes import Pass, Place, close
from poul.protocol.files.evidence import StateDigest
from poul.trainer.session import StageRecorder

Batch = dict[str, Tensor]

OTHER_LOSS = (
    "the loss is not the sealed one; it may have an extra term, such as a penalty, or a hook or an "
    "autograd.Function may change its gradient. "
    "Put all of it in the `loss` of Run.create, and use weight_decay for a penalty on the weights"
)


class Guard:
    """Each micro-batch goes through `next_batch`, `forward` and a backward pass; `step` ends a step."""

    def __init__(
        self,
        recorder: StageRecorder[Stepping],
        driver: Driver,
        mirror: Mirror,
        optimizer: PlannedOptimizer,
        replays: bool,
        abort: Callable[[Departure], None],
    ) -> None:
        self.recorder, self._mirror, self._optimizer, self._abort = recorder, mirror, optimizer, abort
        self.steps, self.driver = recorder.steps, driver
        self.learner, self.plan = driver.learner, driver.learner.plan
        self._start = self.learner.state() if replays else None
        self._device, self._length = driver.network.device, self.steps.schedule.steps
        self._switches, self._flags = _switches(self._device), current_flags(self._device)
        self._handed = 0  # micro-batches of this step
        self._waiting: deque[Batch] = deque()  # handed out, and not yet through a backward pass
        self.latest: Batch = {}  # the micro-batch that was handed out last
        self._pass: Pass | None = None
        self._losses: list[float] = []
        self._sums: dict[str, Tensor] = {}
        self._leftovers: dict[str, weakref.ref[Tensor]] = {}  # the last step's gradients
        with controlled(self._device.type):
            self.learner.begin(self.steps, 0)
        mirror.follow(driver.network.tensors)
        optimizer.set_rate(stage_rate(self.steps.schedule, 0))

    @property
    def done(self) -> int:
        return len(self.recorder.losses)

    @property
    def finished(self) -> bool:
        return self.recorder.opening is not None

    @property
    def has_stopped(self) -> bool:
        """Whether early stopping has ended the stage."""
        return self.learner.stopping.has_stopped

    @property
    def share(self) -> float:
        """Of the step's gradient, for the micro-batch that is due."""
        return self._shares[len(self._losses)]

    def _step_loss(self) -> float:
        return mean_loss(weighted_losses(self.plan, self._losses, self._shares))

    def depart(self, cause: str) -> NoReturn:
        schedule = self.steps.schedule
        when = "after its last step" if self.finished else f"step {self.done}"
        error = Departure(f"shard {schedule.shard}, slice {schedule.slice}, {when}: {cause}")
        self._abort(error)
        raise error

    def next_batch(self) -> Batch | None:
        """Copies of the next micro-batch. A step's micro-batches may all be fetched ahead."""
        if self.finished:
            return None
        parts = self.plan.micro_batches
        if self._handed == parts:
            self.depart(
                "the loop asked for the next batch before stage.optimizer.step(), so a step was skipped. "
                "Train on every batch, and fetch none ahead; to accumulate gradients, seal micro_batches="
            )
        if not self._handed:
            self._rows = self.learner.batch(self.steps, self.done)
            self._shares = micro_batch_shares(self.learner.program.layout, self.plan, self._rows)
        size = self.plan.batch_size // parts
        with self.driver.computing():
            batch = self.driver.prepare(self._rows[self._handed * size : (self._handed + 1) * size])
        self._waiting.append(batch)
        self.latest = batch
        self._handed += 1
        return {name: tensor.clone() for name, tensor in batch.items()}

    def awaits(self, given: Mapping[str, Tensor]) -> bool:
        """Whether these are fields of the micro-batch that is due."""
        return bool(self._waiting) and all(same(t, self._waiting[0][name]) for name, t in given.items())

    def forward(self, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        if self._pass or not self._waiting:
            self.depart(
                "the model ran in training mode with no batch due: twice on one batch, or on other data. "
                "Call it once a batch, then backward(); evaluate under torch.no_grad() or in eval() mode"
            )
        if not self.awaits(given):
            self.depart(
                "the model was given another batch than the plan's. Pass the stage's batches as they come; "
                "reshaping, scaling and augmentation belong in the model, and other data cannot be proven"
            )
        self._check_arithmetic()
        key, part = self.steps.schedule.stream_key, len(self._losses)
        try:
            with self.driver.computing():
                self._pass = self.driver.run(Place(self._waiting[0], key, self.done, part), self.share)
        except OutOfRange as error:
            self.depart(f"{error}. Correct the data, or use run.train(), which skips such a step")
        self._loss, outputs = self._pass.expose(self._mirror.parameters, partial(self._backward, self._pass))
        return outputs

    def loss(self, outputs: Iterable[Tensor], targets: Mapping[str, Tensor]) -> Tensor:
        if self._pass is None or not all(map(self._pass.is_output, outputs)):
            self.depart(
                "stage.loss was not given the outputs of stage.model for this batch, unchanged. "
                "Put whatever is computed between them in the model or in the `loss` of Run.create"
            )
        if not self.awaits(targets):
            self.depart("stage.loss was given other targets than the batch's; pass them as they come")
        return self._loss

    def step(self) -> None:
        parts, back = self.plan.micro_batches, len(self._losses)
        if back < parts:
            self.depart(
                f"optimizer.step() came after {back} of the step's {parts} backward passes. Each batch must "
                "go through the sealed model and backward(), and a step follows "
                + ("each batch once" if parts == 1 else f"every {parts} batches (see stage.ends_step)")
            )
        self._check_gradients()
        last = self.done + 1 == self._length
        ends_segment = last or (self.done + 1) % self.plan.segment == 0
        self.check_state(thoroughly=last)
        self._check_arithmetic(thoroughly=ends_segment)
        with self.driver.computing():
            loss = self.driver.update(
                self._sums, stage_rate(self.steps.schedule, self.done), self._step_loss()
            )
            if self.learner.is_checked_after(self.steps, self.done):
                self._judge()
            if self._start is not None and (ends_segment or self.has_stopped or self.driver.replays_one_step):
                self._replay(self._start)
            self.recorder.record(loss)
        while self.has_stopped and not self.finished:
            self.recorder.record(self.steps.take(self.done))
        self._handed, self._losses, self._sums = 0, [], {}
        self._mirror.refresh()
        gradients = ((name, parameter.grad) for name, parameter in self._mirror.parameters.items())
        self._leftovers = {name: weakref.ref(grad) for name, grad in gradients if grad is not None}
        if not self.finished:
            self._optimizer.set_rate(stage_rate(self.steps.schedule, self.done))

    def _judge(self) -> None:
        with controlled(self._device.type):
            self.learner.check(self.steps, self.done)

    def check_state(self, *, thoroughly: bool) -> None:
        if change := self._optimizer.changed():
            self.depart(change)
        if name := self._mirror.edited(thoroughly=thoroughly):
            self.depart(
                f"the weights were edited: {name} is not as the last step left it. Only stage.optimizer may "
                "change the model; remove any other optimizer, clamping, re-initialisation or load_state_dict"
            )

    def _backward(self, current: Pass, seed: Tensor | None, reached: dict[str, Tensor]) -> dict[str, Tensor]:
        if current is not self._pass:
            self.depart("backward() ran twice for one batch; add the terms in the `loss` of Run.create")
        if not current.share:
            factor: float | None = 0.0
        elif seed is None:
            with self.driver.computing():
                factor = current.factor(reached)
        else:
            factor = None if reached else seed.item()
        if factor is None:
            self.depart(OTHER_LOSS)
        if not any(math.isclose(factor, allowed, rel_tol=1e-6) for allowed in current.factors):
            parts = self.plan.micro_batches
            remedy = (
                f"divide it by stage.micro_batches, which is {parts}" if parts > 1 else "leave it unscaled"
            )
            self.depart(f"the loss was scaled by {factor:.6g} before backward(); {remedy}")
        with self.driver.computing():
            gradients = current.gradients()
            for name, gradient in gradients.items():
                accumulate(self._sums, name, gradient)
        self._losses.append(current.value)
        self._waiting.popleft()
        self._pass = None
        return gradients

    def _check_gradients(self) -> None:
        parameters = self._mirror.parameters
        odd = [name for name, parameter in parameters.items() if not self._is_planned(name, parameter.grad)]
        if not odd or self._were_clipped():
            return
        name = odd[0]
        if parameters[name].grad is None:
            self.depart(
                f"{name} has no gradient at optimizer.step(); call zero_grad() before a step's first "
                "backward(), and freeze parameters before Run.create"
            )
        if name in self._leftovers and self._leftovers[name]() is parameters[name].grad:
            self.depart("the last step's gradient is still there; call optimizer.zero_grad() in each step")
        clipping = f"clipping at other than the sealed {self.plan.clip:g}" if self.plan.clip else "clipping"
        self.depart(
            f"the gradient of {name} is not that of the sealed loss. Likely causes: an extra loss term on "
            f"the weights (seal weight_decay=), {clipping} (seal clip=), a gradient hook, "
            "or zero_grad() between micro-batches"
        )

    def _is_planned(self, name: str, gradient: Tensor | None) -> bool:
        if name not in self._sums:
            return gradient is None or not gradient.any()
        return gradient is not None and same(gradient, self._sums[name])

    def _were_clipped(self) -> bool:
        """A loop may clip as the plan does, though it need not."""
        if not self.plan.clip:
            return False
        factor = min(1.0, self.plan.clip / (torch.nn.utils.get_total_norm(self._sums.values()).item() + 1e-6))
        if not math.isfinite(self._step_loss()) or not all(g.isfinite().all() for g in self._sums.values()):
            return True  # the step is skipped
        found = {name: parameter.grad for name, parameter in self._mirror.parameters.items()}
        return all(
            close(g.numpy(force=True), (self._sums[name] * factor).numpy(force=True))
            if g is not None and name in self._sums
            else self._is_planned(name, g)
            for name, g in found.items()
        )

    def _check_arithmetic(self, *, thoroughly: bool = False) -> None:
        if torch.is_autocast_enabled(self._device.type):
            self.depart("autocast is on, but a run computes in float32; remove it")
        if self.driver.network.portable:
            return
        if _switches(self._device) != self._switches or (
            thoroughly and current_flags(self._device) != self._flags
        ):
            self.depart(
                "torch's threads or precision flags were changed during the stage, but native arithmetic "
                "is recorded under fixed ones; set them before run.stages()"
            )

    def _replay(self, start: Mapping[str, Any]) -> None:
        """Finds before an audit what the cheap checks cannot see, such as a hook on saved tensors."""
        self._start, reached = None, StateDigest.of(self.learner.state())
        self.learner.load(start)
        with controlled(self._device.type):
            for step in range(self.done + 1):
                self.steps.take(step)
        if StateDigest.of(self.learner.state()) != reached:
            self.depart(
                "a replay of the first segment ends on other weights than the loop did. Something around "
                "the loop changes how torch computes, such as hooks on saved tensors; remove it"
            )


def _switches(device: torch.device) -> tuple[object, ...]:
    """The part of a machine's description that a loop is likely to change, and that is quick to read."""
    backends: Any = torch.backends
    library, matmul = (backends.cudnn, backends.cuda) if device.type == "cuda" else (backends.mkldnn,) * 2
    return torch.get_num_threads(), library.enabled, matmul.matmul.fp32_precision
