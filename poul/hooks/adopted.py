"""A framework's own module in a loop. In training it runs the sealed program; otherwise, its own code."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import torch
from torch import nn

from poul.capture.agreement import eagerly
from poul.capture.calling import Caller, answer_name, named_tensors, replace_tensors, synthetic_batch
from poul.hooks.loop.owed import Loop
from poul.hooks.loop.stage import Stage
from poul.protocol.errors import InputError
from poul.run import Run

AGREEMENT = 1e-2  # of the largest output; a deep model's portable and native results are far closer
KEPT_COPIES = (
    "{0} saves weights outside the run, where forget() cannot erase them; "
    "the run has its own checkpoints, so set {1}"
)


def refuse(problems: Sequence[str]) -> None:
    if problems:
        listed = "".join(f"\n  {problem}" for problem in problems)
        raise InputError(f"an auditor could not replay training with these settings:{listed}")


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """An attribute of the instance, which hides its class's for a while."""
    own = vars(owner)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)


@contextmanager
def adopting(run: Run, module: nn.Module, device: torch.device, nonce: str | None) -> Iterator["Adopted"]:
    with closing(Loop(run._ready(nonce), module, str(device))) as loop:
        adopted = Adopted(loop, device)
        with replaced(loop.model, "forward", adopted.forward):
            yield adopted


class Adopted:
    def __init__(self, loop: Loop, device: torch.device) -> None:
        self.loop, self._device = loop, device
        self.stage: Stage | None = None
        self._call = Caller(loop.model, loop.program.layout)
        self._template: Any = None  # what the module's own forward returns in training
        own = loop.model.forward

        @functools.wraps(own)  # frameworks read its signature
        def forward(*values: Any, **named: Any) -> Any:
            outputs = None if self._template is None else loop.call(values, named)
            if outputs is None:
                return own(*values, **named)
            return replace_tensors(self._template, outputs.get)

        self.forward = forward

    def advance(self) -> Stage | None:
        self.stage = self.loop.advance()
        if self.stage and self._template is None:
            self._template = self._rehearse()
        return self.stage

    def _rehearse(self) -> Any:
        """The program trains whatever the module's code says, so the two had better agree."""
        model, guard = self.loop.model, self.loop.guard()
        batch = guard.learner.prepare(guard.steps.batch(0)[:2])
        inputs = {name: batch[name].clone() for name in self._call.inputs}
        own = named_tensors(eagerly(model, False, lambda: self._call(inputs)))
        found, expected = (
            own[answer_name(own)].float().flatten(),
            guard.learner.network.predict(batch).flatten(),
        )
        slack = AGREEMENT * float(expected.nan_to_num(0, 0, 0).abs().max()) + 1e-6
        if found.shape != expected.shape or not torch.allclose(found, expected, 0, slack, equal_nan=True):
            guard.depart("the module computes other outputs than the sealed one; build it as for Run.create")
        made_up = synthetic_batch(self.loop.program.layout, 3, 0)
        return eagerly(model, True, lambda: self._call({n: t.to(self._device) for n, t in made_up.items()}))
