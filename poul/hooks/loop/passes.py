"""One micro-batch's way forward and back, between a user's autograd graph and the plan's own.

The user's graph sees copies. Whatever it sends back is only compared with the plan's gradient, and
the plan's is the one that is applied, so a loop can fail but cannot spoil the log.
"""

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from poul.engine.network.learner import NetworkLearner

# The loss of a user's own code is native, so it agrees with the plan's only to rounding.
RELATIVE_ERROR = 1e-4
ABSOLUTE_ERROR = 1e-6  # for a gradient of the batch's loss, before it is divided among records


def close(found: Tensor, expected: Tensor, slack: float = 0.0) -> bool:
    """Also true where the expected values are not finite: such a step is skipped."""
    largest = expected.abs().max().item()
    difference = (found.to(expected.device) - expected).abs().max().item()
    return not largest < float("inf") or difference <= RELATIVE_ERROR * largest + slack


class Pass:
    def __init__(
        self,
        learner: NetworkLearner,
        batch: Mapping[str, Tensor],
        key: bytes,
        step: int,
        part: int,
        share: float,
    ) -> None:
        self._learner, self._place = learner, (batch, key, step, part)
        self.share = share
        # A loop may scale its loss by the plan's share, or as if all shares were equal.
        self.factors = share, 1.0 / learner.plan.micro_batches
        with nullcontext() if share else _buffers_kept(learner):
            self._outputs = learner.forward(*self._place)
        self._loss = learner.loss(self._outputs, *self._place)
        self.value = self._loss.item()

    def expose(
        self,
        parameters: Mapping[str, Tensor],
        returned: Callable[[Any, dict[str, Tensor]], Mapping[str, Tensor]],
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Copies of the loss and the outputs, as functions of `parameters`.

        A backward pass hands their gradients to `returned`, which answers with those of the parameters.
        """
        names, trained = list(self._outputs), list(parameters)

        def backward(seeds: tuple[Tensor | None, ...]) -> list[Tensor | None]:
            reached = {name: seed for name, seed in zip(names, seeds[1:], strict=True) if seed is not None}
            gradients = returned(seeds[0], reached)
            return [gradients[name].clone() if name in gradients else None for name in trained]

        results = [self._loss, *self._outputs.values()]
        loss, *outputs = _Gate.apply(results, backward, *parameters.values())  # type: ignore[no-untyped-call]
        self._shown = [weakref.ref(output) for output in outputs]  # they refer to this pass
        return loss, dict(zip(names, outputs, strict=True))

    def is_output(self, tensor: Tensor) -> bool:
        return not tensor._version and any(tensor is shown() for shown in self._shown)

    def gradients(self) -> dict[str, Tensor]:
        if not self._loss.requires_grad or not self.share:
            return {}
        return _differentiate(self._loss, self._learner.parameters, self.share)

    def factor(self, reached: Mapping[str, Tensor]) -> float | None:
        """What multiplies the plan's loss to give these gradients of the outputs; None if nothing does."""
        leaves = {name: o.detach().requires_grad_(o.is_floating_point()) for name, o in self._outputs.items()}
        with torch.enable_grad():
            loss = self._learner.loss(leaves, *self._place)
        planned = _differentiate(loss, {n: leaf for n, leaf in leaves.items() if leaf.requires_grad}, 1.0)
        names = sorted(planned.keys() | reached.keys())
        found, expected = (
            torch.cat([side.get(name, torch.zeros_like(leaves[name])).flatten() for name in names])
            for side in (reached, planned)
        )
        slack = ABSOLUTE_ERROR / len(next(iter(self._place[0].values())))
        for factor in self.factors:
            if close(found, expected * factor, slack):
                return factor
        factor = (found.dot(expected) / expected.dot(expected)).item()
        return factor if abs(factor) < float("inf") and close(found, expected * factor) else None


@contextmanager
def _buffers_kept(learner: NetworkLearner) -> Iterator[None]:
    """The plan leaves out a micro-batch without labels, so the loop's pass over it must leave no trace."""
    buffers = [learner.network.tensors[t.name] for t in learner.program.tensors if t.kind == "buffer"]
    before = [buffer.clone() for buffer in buffers]
    yield
    for buffer, values in zip(buffers, before, strict=True):
        buffer.copy_(values)


def _differentiate(loss: Tensor, variables: Mapping[str, Tensor], weight: float) -> dict[str, Tensor]:
    seed = torch.full((), weight, dtype=torch.float32, device=loss.device)
    found = torch.autograd.grad(loss, list(variables.values()), seed, allow_unused=True)
    return {name: gradient for name, gradient in zip(variables, found, strict=True) if gradient is not None}


class _Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, results: list[Tensor], backward: Any, *parameters: Tensor) -> Any:
        ctx.way_back = backward
        ctx.set_materialize_grads(False)
        return tuple(result.clone() for result in results)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> Any:
        return None, None, *ctx.way_back(seeds)
