"""Compares a captured program with the eager model, since export can record code wrongly with no error."""

import math
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from poul.capture.calling import Caller, named_tensors
from poul.capture.lowering.shapes import RANDOM_LEVELS
from poul.capture.stored import Stored, as_program_array
from poul.engine.network.module import Network, as_feeds
from poul.engine.network.program.program import LOSS, Program
from poul.prediction.inference import Inference
from poul.protocol.errors import InputError
from poul.protocol.hashing import Bytes
from poul.protocol.plan import NATIVE, PERMUTATIONS, Plan

TOLERANCE = 1e-3
HIGHEST_UNIFORM, HIGHEST_EXPONENTIAL = 1 - 1 / RANDOM_LEVELS, math.log(RANDOM_LEVELS)
HIGHEST_NORMAL = math.sqrt(2 * HIGHEST_EXPONENTIAL)


class HighestDraws(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Makes torch draw what the keyed stream gives when all its bytes are 255."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), func.overloadpacket.__name__
        if name in ("bernoulli", "bernoulli_"):
            chance = args[1] if len(args) > 1 else args[0] if name == "bernoulli" else 0.5
            return result.copy_(torch.as_tensor(chance) > 0)
        if name in ("rrelu_with_noise", "rrelu_with_noise_") and _settings(func, args, kwargs)["training"]:
            drawn, upper = args[1], _settings(func, args, kwargs)["upper"]
            highest = torch.where(drawn == 1, 1.0, upper)
            result.mul_(highest / drawn)
            drawn.copy_(highest)
        return result.copy_(_HIGHEST[name](_settings(func, args, kwargs))) if name in _HIGHEST else result


_HIGHEST: dict[str, Callable[[Mapping[str, Any]], Any]] = {
    **dict.fromkeys(("rand", "rand_like"), lambda given: HIGHEST_UNIFORM),
    **dict.fromkeys(("randn", "randn_like"), lambda given: HIGHEST_NORMAL),
    **dict.fromkeys(("normal", "normal_"), lambda given: given["mean"] + given["std"] * HIGHEST_NORMAL),
    "randint": lambda given: given["high"] - 1,
    "uniform_": lambda given: given["from"] + (given["to"] - given["from"]) * HIGHEST_UNIFORM,
    "exponential_": lambda given: HIGHEST_EXPONENTIAL / given["lambd"],
}


def _settings(func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """An operator's arguments by name, with their defaults."""
    defaults = {argument.name: argument.default_value for argument in func._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | (kwargs or {})


def highest_bytes(node: str, length: int) -> Bytes:
    return np.full(length, 255, np.uint8)


@contextmanager
def undisturbed(model: nn.Module, training: bool) -> Iterator[None]:
    """Put the model in one mode; afterwards it, and torch's generator, are as they were."""
    modes = [(module, module.training) for module in model.modules()]
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers() if not nn.parameter.is_lazy(buffer)]
    try:
        with torch.random.fork_rng(devices=[]):
            model.train(training)
            yield
    finally:
        for module, mode in modes:
            module.training = mode
        for buffer, before in buffers:
            if not torch.equal(buffer, before):
                buffer.detach().copy_(before)


def _generators() -> object:
    numpy_state: Any = np.random.get_state()
    return random.getstate(), numpy_state[1].tobytes(), numpy_state[2:]


def eagerly(model: nn.Module, training: bool, compute: Callable[[], Any]) -> Any:
    before = _generators()
    with undisturbed(model, training), torch.no_grad(), HighestDraws():  # type: ignore[no-untyped-call]
        result = compute()
    if _generators() != before:
        raise InputError(
            "the model draws from Python's or NumPy's random generator, which an auditor cannot replay; "
            "use dropout, torch.rand or torch.randint, which are drawn from the run's keyed stream"
        )
    return result


def native_network(program: Program, plan: Plan, given: Mapping[str, Tensor]) -> Network:
    """The program on the given values. It changes copies of the buffers."""
    tensors = {t.name: torch.from_numpy(as_program_array(given[t.name])) for t in program.tensors}
    tensors |= {t.name: tensors[t.name].clone() for t in program.tensors if t.kind == "buffer"}
    tensors |= {t.name: given[t.name] for t in program.tensors if t.kind == "parameter"}
    undrawn = {"sampler": PERMUTATIONS, "patience": 0, "holdout": 0.0, "balanced": False, "weighted": False}
    native = msgspec.structs.replace(plan, arithmetic=NATIVE, privacy=None, **undrawn)
    return Network(program, native, torch.device("cpu"), tensors)


def agree(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Within that share of the largest expected magnitude."""
    if found.numel() != expected.numel():
        return False
    wanted = expected.reshape(found.shape).float()
    slack = tolerance * float(wanted.nan_to_num(0, 0, 0).abs().max()) + 1e-6
    return torch.allclose(found.float(), wanted, rtol=0, atol=slack, equal_nan=True)


def check_agreement(
    program: Program,
    plan: Plan,
    stored: Stored,
    call: Caller,
    loss: Callable[..., Tensor] | None,
    batch: Mapping[str, Tensor],
) -> None:
    """Run both on the model's present weights, with every random draw at its highest."""
    network = native_network(program, plan, stored.tensors)

    def fresh(names: Any) -> dict[str, Tensor]:
        return {name: batch[name].clone() for name in names}

    expected = named_tensors(eagerly(call.model, False, lambda: call(fresh(call.inputs))))
    _compare("prediction", Inference(network).predict(batch), call.prediction(expected))
    training, loss_routine = network.step_routines(batch)
    with torch.no_grad():
        outputs = training(as_feeds(batch), highest_bytes)
        value = loss_routine(as_feeds(batch) | as_feeds(outputs, "output"), highest_bytes)[LOSS]
    result = eagerly(call.model, True, lambda: call(fresh(batch)))
    expected = named_tensors(result)
    for name, output in outputs.items():
        _compare(f"training output {name!r}", output, expected.get(name, torch.empty(0)))
    if loss:
        targets = fresh(program.layout.named("target")).values()
        _compare("loss", value, eagerly(call.model, True, lambda: loss(result, *targets)))


def _compare(what: str, found: Tensor, expected: Tensor) -> None:
    if agree(found, expected, TOLERANCE):
        return
    raise InputError(
        f"the captured program and the model itself disagree on the {what}. The model must compute the same "
        "on every call and for every batch size: no Python randomness, counters or other state in forward()"
    )
