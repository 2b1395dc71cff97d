"""The optimizers' steps in `portable/1`. Each uses the gradient's memory as scratch."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from poul.engine.network.kernel import Span
from poul.engine.network.portable import functions
from poul.engine.network.portable.exact import constant
from poul.engine.network.stepping import adam_scalars


def _decay_and_add(moment: Tensor, decay: float, term: Tensor) -> None:
    moment.mul_(constant(decay)).add_(term)
    torch.hardshrink(moment, functions.TINY, out=moment)


def sgd(span: Span, lr: float, steps: int) -> None:
    group, weights, g, (momentum,) = span
    if group.weight_decay:
        g.add_(weights * constant(group.weight_decay))
    _decay_and_add(momentum, group.momentum, g)
    direction = g.add_(momentum * constant(group.momentum)) if group.nesterov else momentum
    weights.sub_(torch.mul(direction, lr, out=g))


def adam(span: Span, lr: float, steps: int, decoupled: bool = False) -> None:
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


def adamw(span: Span, lr: float, steps: int) -> None:
    adam(span, lr, steps, decoupled=True)


@lru_cache(1)
def _adam_scalars(beta1: float, beta2: float, eps: float, lr: float, steps: int) -> tuple[Tensor, ...]:
    return torch.from_numpy(np.array(adam_scalars(beta1, beta2, eps, lr, steps), np.float32)).unbind()
