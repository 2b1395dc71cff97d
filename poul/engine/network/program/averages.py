"""The moving average of the weights, which a plan with `ema` releases in their place."""

from collections.abc import Mapping
from typing import Any

from poul.engine.network.program.program import MODEL_PREFIX, Program
from poul.protocol.files.tensors import Tensors
from poul.protocol.layout import FLOAT32_MAX
from poul.protocol.plan import Plan

AVERAGE_PREFIX = "average/"


def average_names(program: Program, plan: Plan) -> dict[str, str]:
    """From each average's name in a checkpoint to its parameter's."""
    parameters = [tensor.name for tensor in program.tensors if tensor.kind == "parameter" and plan.ema]
    return {AVERAGE_PREFIX + name: MODEL_PREFIX + name for name in parameters}


def move_averages(live: Mapping[str, Any], names: Mapping[str, str], ema: float, steps: int) -> None:
    """On torch's tensors. At first it is the plain mean, so that the initial weights leave no bias."""
    decay = min(ema, 1.0 - 1.0 / steps)
    for average, parameter in names.items():
        live[average].mul_(decay).add_(live[parameter] * (1.0 - decay)).clamp_(-FLOAT32_MAX, FLOAT32_MAX)


def served(weights: Tensors, program: Program, plan: Plan) -> Tensors:
    """A shard's released tensors as prediction reads them."""
    names = average_names(program, plan)
    kept = {name: array for name, array in weights.items() if name not in names.values()}
    return {names.get(name, name): array for name, array in kept.items()}
