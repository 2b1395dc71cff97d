"""All that a run owes, as stages for a loop that is not poul's own."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from poul.capture.checks.suspects import REMEDY, backward_hooks, place
from poul.engine.network.context import controlled, one_thread, open_device
from poul.engine.network.kernel import DTYPES
from poul.engine.network.recipe import as_network
from poul.fast.recipes import fastest
from poul.hooks.loop.attributes import Attributes
from poul.hooks.loop.departure import Departure
from poul.hooks.loop.driving import Driver, driver_of
from poul.hooks.loop.guard import Guard
from poul.hooks.loop.mirror import Mirror, same, sealed_part
from poul.hooks.loop.optimizer import PlannedOptimizer
from poul.hooks.loop.stage import Stage
from poul.protocol.errors import InputError
from poul.protocol.hashing import Bytes
from poul.serving.modules import StageModule, as_input, bind, nested
from poul.trainer.session import Access, Outcome, Session, warn

SEALED_SETTING = "{} was changed, but the layers and their settings are sealed; set it before Run.create"


class Loop:
    """Holds the run's lock until it is closed. `model` and `optimizer` last through all the stages.

    With a `module`, the sealed part of it is the model, and its tensors follow the shard in training.
    """

    def __init__(self, access: Access, module: nn.Module | None, device: str, nonce: str | None) -> None:
        with ExitStack() as stack:
            self._session = stack.enter_context(Session.exclusive(access, nonce=nonce))
            self.plan, self.schema = self._session.book.plan, self._session.schema
            if self.plan.privacy:
                raise InputError(
                    "a private run clips each record's gradient and adds secret noise, which your own loop "
                    "cannot do; use run.train()"
                )
            self._owed = self._session.owed_stages(device)
            recipe = as_network(fastest(self._session.recipe), "a loop of your own")
            self.program, self.owed_steps = recipe.program, self._owed.steps
            with controlled(device):
                self.model = self._stand_in(device) if module is None else sealed_part(module, self.program)
            self._mirror = Mirror(self.model, self.program)
            self.optimizer = PlannedOptimizer(self.program, self.plan, self._mirror.parameters, self._step)
            stack.enter_context(one_thread())
            self._recorders = stack.enter_context(closing(self._owed.recorders(recipe)))
            self._stack = stack.pop_all()
        self._guard: Guard | None = None
        self._driver: Driver | None = None
        self._departure: Departure | None = None
        self._device = device
        self._allowed_hooks: set[int] = set()
        self._parts = list(self.model.modules())
        self.attributes = Attributes(self.model)

    def guard(self, expected: Guard | None = None) -> Guard:
        """That of the stage in training."""
        if self._departure:
            raise self._departure
        if self._guard is None or expected not in (None, self._guard):
            raise InputError("this stage has ended; use the one that run.stages() gave last")
        return self._guard

    def sealed_rows(self) -> Iterator[Bytes]:
        return self._session.remaining_rows()

    def advance(self) -> Stage | None:
        """End the stage in training, and begin the next if there is one."""
        if self._guard or self._departure:
            self._end_stage(self.guard())
        with controlled(self._device):
            while (recorder := next(self._recorders, None)) and recorder.steps.learner.is_idle(
                recorder.steps
            ):
                recorder.train()  # it has no batch for the loop
        if recorder is None:
            return None
        is_first = self._driver is None
        if self._driver is None or self._driver.learner is not recorder.steps.learner:
            self._driver = driver_of(recorder.steps.learner)
        self._guard = Guard(recorder, self._driver, self._mirror, self.optimizer, is_first, self._abort)
        self.model.train()
        self._modes = [part.training for part in self._parts]
        return Stage(partial(self.guard, self._guard), self.schema, self.model, self.optimizer)

    def finish(self) -> Outcome:
        """Release. Every stage must have been trained."""
        if self.advance():
            self.guard().depart("training ended before this stage; a release needs every stage that is owed")
        result = self._session.release(self._owed, device=self._device)
        warn(result.warnings)
        return result

    def close(self) -> None:
        """Finished stages stay for the next attempt; an unfinished one leaves nothing."""
        if self._guard and (self._departure or not self._guard.finished):
            self._guard.recorder.discard()
        self._guard = None
        self._stack.close()

    def call(self, values: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Tensor] | None:
        """The outputs of a call in training; None for one that only predicts."""
        if not torch.is_grad_enabled():
            return None
        if self.model.training:
            guard = self.guard()
            if [part.training for part in self._parts] != self._modes:
                guard.depart(
                    "a part of the model was put in eval() mode; to keep it so, override train() in the "
                    "module that the run is sealed with"
                )
            self._check_hooks(guard)
            try:
                given = bind(self.program.layout, values, named)
            except InputError as error:
                guard.depart(str(error))
            return guard.forward(given)
        if self._guard and self._is_due(values, named):
            self._guard.depart("the model is in eval() mode; call train() on it after evaluating")
        return None

    def scaled(self, values: tuple[Any, ...], named: Mapping[str, Any]) -> dict[int, Tensor]:
        """Held-out inputs under `standardize`, as this shard scales them, by the id of each raw one."""
        layout, guard = self.program.layout, self._guard
        fields = [field.name for field in layout.fields if field.role == "input" and field.scales]
        if not fields or guard is None or self.schema.source != "fields":
            return {}
        given = bind(layout, values, named)
        if all(name in guard.latest and same(given[name], guard.latest[name]) for name in fields):
            return {}  # the stage's own batches come scaled
        prepared = guard.driver.network.prepare({name: given[name].numpy(force=True) for name in fields})
        return {id(given[name]): tensor for name, tensor in prepared.items()}

    def allow_present_hooks(self) -> None:
        """For backward hooks that were shown to leave the gradients alone."""
        self._allowed_hooks = {hook for part in self._parts for hook in backward_hooks(part)}

    def _check_hooks(self, guard: Guard) -> None:
        """The model's parts are never called in training, so their hooks would be passed over."""
        for part in self._parts[1:]:
            if (hooks := backward_hooks(part)) and not self._allowed_hooks.issuperset(hooks):
                path = next(path for path, module in self.model.named_modules() if module is part)
                guard.depart(f"the backward hook of {place(path, part)} would never run. {REMEDY}")

    def _is_due(self, values: tuple[Any, ...], named: Mapping[str, Any]) -> bool:
        try:
            return self.guard().awaits(bind(self.program.layout, values, named))
        except InputError:
            return False

    def _stand_in(self, device: str) -> nn.Module:
        where = open_device(device)
        empty = {
            t.name: torch.empty(t.shape, dtype=DTYPES[t.dtype], device=where) for t in self.program.tensors
        }
        return StageModule(self.program, empty, self._forward)

    def _forward(self, *values: Tensor, **named: Tensor) -> Any:
        if changes := self.attributes.changes():
            self.guard().depart(SEALED_SETTING.format(changes[0].path))
        if (outputs := self.call(values, named)) is not None:
            return nested(outputs)
        layout, inference = self.program.layout, self.guard().driver.inference
        given, types = bind(layout, values, named), layout.prepared()
        scaled = self.scaled(values, named)
        given = {name: scaled.get(id(given[name]), given[name]) for name in layout.named("input")}
        given = {name: as_input(name, tensor, *types[name]) for name, tensor in given.items()}
        names = list(self.program.training.outputs)
        answer = "logits" if "logits" in names else next(name for name in names if name != "loss")
        return nested({answer: inference.predict(given)})

    def _step(self) -> None:
        self.guard().step()

    def _end_stage(self, guard: Guard) -> None:
        if not guard.finished:
            guard.depart(
                f"the loop left the stage after {guard.done} of its {guard.steps.schedule.steps} steps; "
                "train on every batch. To stop early, seal patience="
            )
        guard.check_state(thoroughly=True)
        self._guard = None

    def _abort(self, departure: Departure) -> None:
        self._departure = departure
        self.close()


def stages(access: Access, device: str, nonce: str | None) -> Generator[Stage, None, None]:
    with closing(Loop(access, None, device, nonce)) as loop:
        yield from iter(loop.advance, None)
        loop.finish()
