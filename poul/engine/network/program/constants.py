"""The numbers that a trainer chooses freely in a program. Old weights or people's data could hide there."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from poul.engine.network.program.graph import Graph
from poul.engine.network.program.tensors import StoredTensor
from poul.protocol.layout import Layout

REPEATS_PER_CONSTANT = 8  # a repeat only picks among the values before it, so it carries less
LARGEST_PLAIN_SIZE = 2**16


def count_constants(
    layout: Layout, tensors: Sequence[StoredTensor], graphs: Sequence[Graph], others: Sequence[float] = ()
) -> int:
    """Every element of a literal, and every other number but 0, 1, sizes and the bounds that sizes give."""
    literals = sum(t.type.size for t in tensors if t.init.rule == "literal" and not _is_pattern(t))
    values = [value for value in (*_scalars(layout, tensors, graphs), *others) if value not in (0, 1)]
    return literals + len(set(values)) + (len(values) - len(set(values))) // REPEATS_PER_CONSTANT


def kept_values(tensors: Sequence[StoredTensor]) -> tuple[str, ...]:
    """The model's own tensors whose values the program spells out. `#` names one that its code computed."""
    return tuple(t.name for t in tensors if not t.name.startswith("#") and spells_out(t))


def spells_out(tensor: StoredTensor) -> bool:
    if tensor.init.rule == "literal":
        return not _is_pattern(tensor)
    return tensor.kind == "frozen" and tensor.init.rule == "fill" and tensor.init.value not in (0, 1)


def _scalars(layout: Layout, tensors: Sequence[StoredTensor], graphs: Sequence[Graph]) -> Iterator[float]:
    shapes = {tensor.shape for tensor in tensors if len(tensor.shape) > 1}
    fan_in_bounds = {1 / math.sqrt(math.prod(shape[1:])) for shape in shapes}
    for init in (tensor.init for tensor in tensors):
        if init.rule != "uniform" or init.value not in fan_in_bounds:
            yield init.value
    for node in (node for graph in graphs for node in graph.nodes):
        yield from node.reals
        yield from (number for number in node.ints if abs(number) > LARGEST_PLAIN_SIZE)
        yield from (abs(number) for pair in node.growth for number in pair)
    for field in layout.fields:
        yield from (*field.mean, *field.scale)


def _is_pattern(tensor: StoredTensor) -> bool:
    """Positions that count upward, or a mask of 0 and one other value in a band, such as a causal one."""
    values = np.frombuffer(tensor.init.data, np.uint8 if tensor.dtype == "bool" else tensor.dtype)
    if len(values) < 3:
        return False
    if np.array_equal(values, values[0] + np.arange(len(values))) and values[0] in (0, 1, 2):
        return True
    if len(tensor.shape) < 2 or math.prod(tensor.shape[-2:]) != len(values):
        return False
    square = values.reshape(tensor.shape[-2:])
    diagonals = np.concatenate([square[::-1, 0], square[0, 1:]])
    banded = (
        np.count_nonzero(diagonals[1:] != diagonals[:-1]) <= 2 and len(set(diagonals.tolist()) - {0}) == 1
    )
    return bool(banded and np.array_equal(square[1:, 1:], square[:-1, :-1]) and min(square.shape) > 1)
