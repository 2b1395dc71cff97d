"""SGD, Adam and AdamW over one flat vector of weights, in both arithmetics."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from poul.engine.network.kernel import largest_magnitude
from poul.engine.network.portable import exact, functions
from poul.engine.network.portable.exact import constant
from poul.engine.network.program.program import Program, parameter_groups
from poul.protocol.files.tensors import OPTIMIZER_PREFIX
from poul.protocol.layout import FLOAT32_MAX
from poul.protocol.plan import PORTABLE, Group, Plan

STEP_COUNT = OPTIMIZER_PREFIX + "steps"
ALIGNMENT = 16  # elements; the gaps stay zero
CACHED_ELEMENTS = 2**18
MODEST = 2.0**40


class _Span(NamedTuple):
    """Views of a stretch of the flat vectors. `moments` has one for SGD and two for Adam."""

    group: Group
    weights: Tensor
    gradient: Tensor
    moments: tuple[Tensor, ...]


class Optimizer:
    def __init__(self, program: Program, plan: Plan, device: torch.device) -> None:
        self._plan, self._portable = plan, plan.arithmetic == PORTABLE
        kinds = ("momentum",) if plan.optimizer == "sgd/1" else ("first", "second")
        groups = parameter_groups(program, plan)
        length = sum(_aligned(tensor.type.size) for group in groups for tensor in group)
        self._state = torch.zeros(1 + len(kinds), length, device=device)
        self._gradient = torch.zeros(length, device=device)
        self._steps = torch.zeros((), dtype=torch.int64)
        self._gradients: dict[str, Tensor] = {}
        self._spans: list[_Span] = []
        self._modest = True
        self.parameters: dict[str, Tensor] = {}
        self.live = {STEP_COUNT: self._steps}
        end = 0
        for settings, group in zip(plan.groups, groups, strict=True):
            first = end
            for tensor in group:
                place, end = slice(end, end + tensor.type.size), end + _aligned(tensor.type.size)
                weights, *moments = (row[place].view(tensor.shape) for row in self._state)
                self.parameters[tensor.name] = nn.Parameter(weights)
                self._gradients[tensor.name] = self._gradient[place].view(tensor.shape)
                for kind, moment in zip(kinds, moments, strict=True):
                    self.live[f"{OPTIMIZER_PREFIX}{kind}/{tensor.name}"] = moment
            # The portable update makes many passes, so it takes as much at a time as stays in the cache.
            width = CACHED_ELEMENTS if self._portable and device.type == "cpu" else length
            for start in range(first, end, width):
                place = slice(start, min(start + width, end))
                weights, *moments = (row[place] for row in self._state)
                self._spans.append(_Span(settings, weights, self._gradient[place], tuple(moments)))

    def state_changed(self) -> None:
        """Call after writing to the weights or to `live` from outside."""
        self._modest = largest_magnitude(self._state) <= MODEST

    def update(self, gradients: Mapping[str, Tensor | None], rate: float) -> bool:
        """Take a step, or return False and change nothing if it would not be finite."""
        for name, slot in self._gradients.items():
            gradient = gradients.get(name)
            slot.zero_() if gradient is None else slot.copy_(gradient)
        if self._plan.clip and not self._clip():
            return False
        largest, groups = largest_magnitude(self._gradient), self._plan.groups
        if not math.isfinite(largest) or any(group.lr * abs(rate) > FLOAT32_MAX for group in groups):
            return False
        # Keeping a copy to fall back on costs as much as the update, so only a step that could overflow does.
        safe = self._modest and largest <= MODEST and all(_tame(group, rate) for group in groups)
        before = None if safe else self._state.clone()
        steps = int(self._steps) + 1
        with np.errstate(all="ignore"), torch.inference_mode():
            for span in self._spans:
                self._step(span, span.group.lr * rate, steps)
        if before is not None:
            if not math.isfinite(largest_magnitude(self._state)):
                self._state.copy_(before)
                self._gradient.zero_()  # it served as scratch, so its gaps may hold NaN
                return False
            self.state_changed()
        self._steps.fill_(steps)
        return True

    def _clip(self) -> bool:
        g = self._gradient
        norm = math.sqrt(exact.total(g * g, (0,)).item() if self._portable else g.dot(g).item())
        factor = self._plan.clip / (norm + 1e-6)
        if factor < 1:
            g.mul_(factor)
        return math.isfinite(norm)

    def _step(self, span: _Span, lr: float, steps: int) -> None:
        decoupled = self._plan.optimizer == "adamw/1"
        if self._plan.optimizer == "sgd/1":
            (_portable_sgd if self._portable else _native_sgd)(span, lr)
        else:
            (_portable_adam if self._portable else _native_adam)(span, lr, steps, decoupled)


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _tame(group: Group, rate: float) -> bool:
    """With such settings, modest gradients cannot carry a modest state out of float32's range."""
    lr, decay = abs(group.lr * rate), group.weight_decay
    damped = max(group.momentum, *group.betas) <= 1 - 2**-20 and group.betas[0] ** 2 < group.betas[1]
    return damped and lr <= 2**10 and decay <= 1 and lr * decay <= 1 and group.eps >= 2**-60


def _native_sgd(span: _Span, lr: float) -> None:
    group, weights, g, (momentum,) = span
    if group.weight_decay:
        g.add_(weights, alpha=group.weight_decay)
    torch.add(g, momentum, alpha=group.momentum, out=momentum)
    weights.sub_(g.add_(momentum, alpha=group.momentum) if group.nesterov else momentum, alpha=lr)


def _native_adam(span: _Span, lr: float, steps: int, decoupled: bool) -> None:
    group, weights, g, (first, second) = span
    count = torch.tensor(float(steps), device=weights.device)
    (torch._fused_adamw_ if decoupled else torch._fused_adam_)(
        *([weights], [g], [first], [second], [], [count]),
        lr=lr,
        beta1=group.betas[0],
        beta2=group.betas[1],
        weight_decay=group.weight_decay,
        eps=max(group.eps, functions.TINY),
        amsgrad=False,
        maximize=False,
    )


def _decay_and_add(moment: Tensor, decay: float, term: Tensor) -> None:
    moment.mul_(constant(decay)).add_(term)
    torch.hardshrink(moment, functions.TINY, out=moment)


def _portable_sgd(span: _Span, lr: float) -> None:
    group, weights, g, (momentum,) = span
    if group.weight_decay:
        g.add_(weights * constant(group.weight_decay))
    _decay_and_add(momentum, group.momentum, g)
    direction = g.add_(momentum * constant(group.momentum)) if group.nesterov else momentum
    weights.sub_(torch.mul(direction, lr, out=g))


def _portable_adam(span: _Span, lr: float, steps: int, decoupled: bool) -> None:
    """The moments are decayed sums, not averages: their factors 1 - beta go into two scalars."""
    group, weights, g, (first, second) = span
    if group.weight_decay and decoupled:
        weights.mul_(1.0 - lr * group.weight_decay)
    elif group.weight_decay:
        g.add_(weights * constant(group.weight_decay))
    _decay_and_add(first, group.betas[0], g)
    _decay_and_add(second, group.betas[1], g.mul_(g))
    eps, size = _adam_scalars(*group.betas, group.eps, lr, steps)
    weights.sub_(torch.div(first, functions.sqrt(second, out=g).add_(eps), out=g).mul_(size))


@lru_cache(1)
def _adam_scalars(beta1: float, beta2: float, eps: float, lr: float, steps: int) -> tuple[Tensor, ...]:
    root = math.sqrt((1.0 - _power(beta2, steps)) / (1.0 - beta2))
    size = lr * (1.0 - beta1) / (1.0 - _power(beta1, steps)) * root
    return torch.from_numpy(np.array([max(eps * root, functions.TINY), size], np.float32)).unbind()


def _power(base: float, exponent: int) -> float:
    """By squaring, since libraries' `pow` differ."""
    result = 1.0
    for bit in f"{exponent:b}":
        result *= result
        if bit == "1":
            result *= base
    return result
