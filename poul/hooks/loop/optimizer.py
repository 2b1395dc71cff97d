"""The optimizer that a user's loop holds. The plan's own does the arithmetic."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from poul.capture.optimizers import settings_of
from poul.engine.network.program.program import Program, parameter_groups
from poul.protocol.plan import Plan


class PlannedOptimizer(torch.optim.Optimizer):
    """`param_groups` show the settings of the coming step. Its moments are in the run's checkpoints."""

    def __init__(
        self, program: Program, plan: Plan, parameters: Mapping[str, Tensor], step: Callable[[], None]
    ) -> None:
        groups = [pair for pair in zip(plan.groups, parameter_groups(program, plan), strict=True) if pair[1]]
        self._sealed = [settings_of(group, plan.optimizer) for group, _ in groups]
        self._step, self._rate = step, 1.0
        members = [[parameters[tensor.name] for tensor in tensors] for _, tensors in groups]
        param_groups = [{"params": p, **sealed} for p, sealed in zip(members, self._sealed, strict=True)]
        super().__init__(param_groups, dict(self._sealed[0]))

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            result = closure() if closure else None
        self._step()
        return result

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            return super().zero_grad(set_to_none)
        for group in self.param_groups:  # torch's own spends longer on its profiler than on this
            for parameter in group["params"]:
                parameter.grad = None

    def set_rate(self, rate: float) -> None:
        self._rate = rate
        for group, sealed in zip(self.param_groups, self._sealed, strict=True):
            group["lr"] = sealed["lr"] * rate

    def changed(self) -> str | None:
        """What differs from the plan, in words."""
        if len(self.param_groups) != len(self._sealed):
            return "the optimizer's parameter groups were changed; seal the run with the groups that you need"
        for group, sealed in zip(self.param_groups, self._sealed, strict=True):
            if group["lr"] != sealed["lr"] * self._rate or "initial_lr" in group:
                return (
                    f"the learning rate was changed: it is {float(group['lr']):g}, and the plan's is "
                    f"{sealed['lr'] * self._rate:g}. Remove your scheduler, and seal the run with schedule="
                )
            for name, value in sealed.items():
                if name != "lr" and group[name] != value:
                    return f"the optimizer's {name} was changed from {value} to {group[name]}; leave it"
        return None
