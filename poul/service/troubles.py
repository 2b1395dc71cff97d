"""All that is wrong with the service now. Its health, its metrics and its page read this one list."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

from poul.protocol.wording import counted, listing
from poul.service.machine import disk_fault
from poul.service.retrainer import DEPLOYING
from poul.service.service import Service
from poul.trainer.session import absence_of, timestamp_fault

Kind = Literal[
    "clock", "disk", "logging", "run", "retraining", "deploying", "timestamp", "callback", "refusal"
]
KINDS: tuple[Kind, ...] = get_args(Kind)
LISTED_CAUSES = 5
LONGEST_LOCK_SECONDS = 30
FAULT_SECONDS = 300  # a failure to log counts this long, unless a later request succeeds


@dataclass(frozen=True)
class Trouble:
    kind: Kind
    text: str
    origin: str | None = None  # of its run
    output: str = ""
    next_try: float | None = None


def is_healthy(service: Service) -> bool:
    return not any(own_troubles(service))


def all_troubles(service: Service) -> list[Trouble]:
    troubles = list(own_troubles(service))
    for run in service.runs.values():
        if run.view.awaits_nonce and service.progress.waiting(run.view.origin):
            text = f"Requests wait for {run.name}, which logs none before it has its nonce"
            troubles.append(Trouble("run", text, run.view.origin))
        if cause := timestamp_fault(run.view.root):
            troubles.append(Trouble("timestamp", f"The newest head of {run.name} has no timestamp: {cause}"))
    for fault, is_given_up, count in service.callbacks.faults():
        state = "in three days, and will not be until POST /release" if is_given_up else "yet"
        troubles.append(
            Trouble("callback", f"{counted(count, 'callback')} could not be sent {state}: {fault}")
        )
    for cause, references in list(service.recent_refusals().items())[-LISTED_CAUSES:]:
        refused = counted(len(references), "request was", "requests were")
        troubles.append(
            Trouble("refusal", f"{refused} refused within a day ({listing(references)}): {cause}")
        )
    return troubles


def own_troubles(service: Service) -> Iterator[Trouble]:
    """Those that keep requests from being logged or runs from being retrained. It waits for no run."""
    if fault := service.clock.fault():
        yield Trouble("clock", f"No request is taken: {fault}")
    places = [run.view.root for run in service.runs.values()] + [r.path for r in service.registers if r.path]
    if fault := disk_fault([service.settings.state, *places]):
        yield Trouble("disk", f"Requests cannot be logged: {fault}")
    if (failed := service.arrivals.fault) and time.monotonic() - failed[1] < FAULT_SECONDS:
        yield Trouble("logging", f"The last request could not be logged: {failed[0]}")
    for fault in list(service.faults.values()):
        yield Trouble("logging", f"The service's own upkeep fails: {fault}")
    yield from _of_registers(service)
    yield from _of_retrainers(service)


def _of_registers(service: Service) -> Iterator[Trouble]:
    if not any(register.runs or register.absent for register in service.registers):
        yield Trouble(
            "logging", "Requests cannot be logged, since no run is left. Record one, or stop the service"
        )
    for register in service.registers:
        if register.fault:
            yield Trouble("logging", f"The runs cannot be read: {register.fault}")
        if (since := register.waiting_since) and time.monotonic() - since > LONGEST_LOCK_SECONDS:
            yield Trouble("logging", "Requests cannot be logged, since a command keeps a log locked")
        for origin, (place, fault) in register.absent.items():
            if fault:
                yield Trouble("run", f"{place} cannot log requests: {fault}", origin)
            elif register.path:
                yield Trouble("run", f"Requests wait, as {absence_of(origin, place, register.path)}", origin)
        for origin, run in register.runs.items():
            if run.view.key_fault:
                yield Trouble("run", f"{run.name} cannot sign: {run.view.key_fault}", origin)
    for left in service.left_behind:
        text = f"Requests wait for {left.place or left.name}, which is not followed. Name it, or retire it"
        yield Trouble("run", text, left.origin)


def _of_retrainers(service: Service) -> Iterator[Trouble]:
    runs = service.runs
    for origin, retrainer in service.retrainers.items():
        if origin not in runs:
            continue
        for step, failure in list(retrainer.failures.items()):
            kind: Kind = "deploying" if step == DEPLOYING else "retraining"
            text = f"{step.capitalize()} {runs[origin].name} failed: {failure.cause}"
            yield Trouble(kind, text, origin, failure.output, failure.next_try)
        if retrainer.is_stuck():
            text = f"Retraining {runs[origin].name} is long due, and has not ended. A command may hold it"
            yield Trouble("retraining", text, origin)
