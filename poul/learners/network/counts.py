"""Class weights that were computed from the records would publish their counts for ever."""

from collections.abc import Iterator

import numpy as np

from poul.data import Records
from poul.engine.learner import NO_BASE, Array
from poul.engine.network.program.program import Program
from poul.engine.network.program.tensors import initial
from poul.protocol.errors import InputError

ROUNDING = 1e-5
CHOSEN_DIGITS = 2  # a person writes 20 or 2.5, which may equal a ratio of counts by chance


def refuse_class_counts(program: Program, records: Records) -> None:
    layout = program.layout
    read = {node.name for node in program.loss.nodes if node.op == "tensor"}
    constants = [t for t in program.tensors if t.name in read and t.init.rule in ("literal", "fill")]
    suspects = [t for t in constants if t.type.size == layout.outputs]
    if (
        not suspects
        or layout.task not in ("classification", "multilabel")
        or len(layout.named("target")) != 1
    ):
        return
    counts = class_counts(records)
    for tensor in suspects:
        weights = initial(tensor, bytes(32), 0, NO_BASE.get).ravel().astype(np.float64)
        if any(_matches(weights, fitted) for fitted in _usual_weights(counts, records.count)):
            raise InputError(
                "the class weights follow the classes' counts in these records. They would go into the "
                "public log, and go on counting people who have left. Pass balanced=True in their place, "
                "which counts the remaining records, or choose round weights such as 1 and 20"
            )


def class_counts(records: Records) -> Array:
    """With several labels, of each one's positives."""
    layout, counts = records.layout, np.zeros(records.layout.outputs)
    for chunk in records.chunks():
        targets = layout.split(chunk.rows)[layout.named("target")[0]]
        if layout.task == "classification" and targets.size == len(targets):
            counts += np.bincount(targets.ravel().astype(np.int64), minlength=len(counts))
        else:
            counts += targets.reshape(len(targets), -1).sum(0)
    return counts


def _usual_weights(counts: Array, total: int) -> Iterator[Array]:
    if not counts.all():
        return
    yield (total - counts) / counts
    if len(counts) > 1:
        yield from (1 / counts, 1 / np.sqrt(counts), total - counts, counts)


def _matches(weights: Array, fitted: Array) -> bool:
    """Several weights match in any scale."""
    if not (weights > 0).all() or not (fitted > 0).all():
        return False
    if len(weights) > 1:
        weights, fitted = weights / weights.min(), fitted / fitted.min()
    rounded = [float(f"{weight:.{CHOSEN_DIGITS}g}") for weight in weights]
    return np.allclose(weights, fitted, ROUNDING, 0) and not np.allclose(weights, rounded, ROUNDING, 0)
