"""Class weights that were computed from the records would keep their counts for ever."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple, NoReturn

import numpy as np

from poul.capture.datasets.weights import class_weights_of, record_classes
from poul.data import Records
from poul.data.class_counts import CHOSEN_DIGITS, Floats, follows_counts, follows_share, has_digits
from poul.engine.learner import Array
from poul.engine.network.program.graph import Graph
from poul.engine.network.program.program import Program
from poul.engine.network.program.tensors import initial
from poul.protocol.errors import InputError
from poul.protocol.plan import Plan

MOST_CLASSES = 2**16
IN_THE_LOG = (
    "the class weights follow the classes' counts in these records. They would go into the public log"
)
IN_THE_RECORDS = "the records' weights follow the classes' counts. They would stay with those who remain"


class Counts(NamedTuple):
    """Of each class of a target, or of the positives in each of its columns."""

    each: Floats
    total: float
    are_classes: bool


def refuse_unbalanceable(records: Records, plan: Plan) -> None:
    if plan.balanced and record_classes(records) is None:
        raise InputError(
            "balanced=True needs one class for each record: a target that is one whole number, or 0 or 1 "
            "beside a logit. Leave it out; for several labels, choose round class_weights such as 1 and 20"
        )


def refuse_weights_by_count(records: Records, plan: Plan, given: Sequence[float] | None) -> None:
    """`class_weights` as the user gave them, and the weights by which the records are drawn."""
    if given is not None and any(_follows(np.array(given, float), own) for own in _counts(records)):
        _refuse(IN_THE_LOG, records, plan)
    if (field := records.layout.field_of("weight")) and (classes := record_classes(records)) is not None:
        weights = records.column(field.name)
        if (by_class := class_weights_of(classes, weights)) and follows_counts(*by_class, records.count):
            _refuse(IN_THE_RECORDS, records, plan)


def refuse_counts_in_loss(
    program: Program, base: Mapping[bytes, Array], records: Records, plan: Plan
) -> None:
    """The loss may be the model's own, so it is whatever a prediction does not read."""
    counts = cache(lambda: _counts(records))  # most losses hold nothing to ask about
    for values, is_tensor in _constants_of_loss(program, base):
        is_plain = len(values) == 1 and has_digits(values, CHOSEN_DIGITS)
        if not is_plain and any(_follows(values, own, is_tensor) for own in counts()):
            _refuse(IN_THE_LOG, records, plan)


def _refuse(fault: str, records: Records, plan: Plan) -> NoReturn:
    remedy = "Choose round weights of two digits, such as 1 and 20"
    if not plan.privacy and record_classes(records) is not None:
        remedy += ", or pass balanced=True in their place, which counts the remaining records"
    raise InputError(f"{fault}, and go on counting people who have left. {remedy}")


def _constants_of_loss(program: Program, base: Mapping[bytes, Array]) -> Iterator[tuple[Floats, bool]]:
    def read(*graphs: Graph) -> set[str | float]:
        nodes = [node for graph in graphs for node in graph.nodes]
        return {n.name for n in nodes if n.op == "tensor"} | {abs(real) for n in nodes for real in n.reals}

    own = read(program.loss) | (read(program.training) - read(program.prediction))
    for tensor in program.tensors:
        is_constant = tensor.kind == "frozen" and tensor.init.rule in ("literal", "fill", "base")
        if tensor.name in own and is_constant and tensor.type.size <= MOST_CLASSES:
            yield np.abs(initial(tensor, bytes(32), 0, base.get).ravel().astype(np.float64)), True
    yield from ((np.array([real]), False) for real in own if isinstance(real, float))


def _follows(weights: Floats, counts: Counts, is_tensor: bool = True) -> bool:
    each, total = counts.each, counts.total
    if len(weights) == 1 and counts.are_classes:
        return len(each) == 2 and follows_share(weights[0], each[1], total, loosely=is_tensor)
    if len(weights) == 1:
        return follows_share(weights[0], each.sum(), total * len(each), loosely=is_tensor)
    if counts.are_classes and len(weights) > len(each):  # no record has the last classes
        each = np.pad(each, (0, len(weights) - len(each)))
    return len(weights) == len(each) and follows_counts(weights, each, total)


def _counts(records: Records) -> list[Counts]:
    """Every reading of the targets as classes or as labels. A negative class marks a place without one."""
    layout = records.layout
    names = [] if layout.task == "regression" else layout.named("target")
    classes: dict[str, Array] = dict.fromkeys(names, np.zeros(1))
    positives = dict(classes)
    for chunk in records.chunks():
        fields = layout.split(chunk.rows)
        for name in names:
            values = fields[name].reshape(len(chunk.rows), -1)
            if name in positives and ((values >= 0) & (values <= 1)).all():
                positives[name] = positives[name] + values.sum(0, np.float64)
            else:
                positives.pop(name, None)
            if name in classes and (values < MOST_CLASSES).all() and not (values % 1).any():
                found = np.bincount(values[values >= 0].astype(np.int64), minlength=len(classes[name]))
                classes[name] = found + np.pad(classes[name], (0, len(found) - len(classes[name])))
            else:
                classes.pop(name, None)
    by_label = (Counts(each, records.count, False) for each in positives.values())
    return [*(Counts(each, each.sum(), True) for each in classes.values()), *by_label]
