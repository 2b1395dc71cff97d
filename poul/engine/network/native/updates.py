"""The optimizers' steps in `native/1`."""

import torch

from poul.engine.network.kernel import Span
from poul.engine.network.portable.functions import TINY


def sgd(span: Span, lr: float, steps: int) -> None:
    group, weights, g, (momentum,) = span
    if group.weight_decay:
        g.add_(weights, alpha=group.weight_decay)
    torch.add(g, momentum, alpha=group.momentum, out=momentum)
    weights.sub_(g.add_(momentum, alpha=group.momentum) if group.nesterov else momentum, alpha=lr)


def adam(span: Span, lr: float, steps: int, decoupled: bool = False) -> None:
    group, weights, g, (first, second) = span
    count = torch.tensor(float(steps), device=weights.device)
    (torch._fused_adamw_ if decoupled else torch._fused_adam_)(
        *([weights], [g], [first], [second], [], [count]),
        lr=lr,
        beta1=group.betas[0],
        beta2=group.betas[1],
        weight_decay=group.weight_decay,
        eps=max(group.eps, TINY),
        amsgrad=False,
        maximize=False,
    )


def adamw(span: Span, lr: float, steps: int) -> None:
    adam(span, lr, steps, decoupled=True)
