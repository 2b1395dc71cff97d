"""The loss of each standard task."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from poul.capture.builder import BATCH, Value
from poul.capture.calling import Caller, answer_name, named_tensors, replace_tensors, synthetic_batch
from poul.capture.checks.agreement import eagerly
from poul.capture.lowering import losses
from poul.protocol.errors import InputError
from poul.protocol.layout import Layout


def task_loss(layout: Layout, answer: Value, targets: list[Value], weights: Sequence[float] | None) -> Value:
    b, task, count = answer.builder, layout.task, layout.outputs
    if task == "custom" or not targets:
        raise InputError("these records have no standard task, so a loss is needed; pass loss=")
    if answer.size != BATCH * count or answer.shape[0] != BATCH:
        shape = ", ".join("records" if size % BATCH == 0 else str(size) for size in answer.shape)
        raise InputError(f"the model's result has the shape ({shape}), but the task has {count} outputs")
    if weights is not None and (task == "regression" or len(weights) != count):
        raise InputError(f"there are {len(weights)} class weights, for a {task} with {count} outputs")
    answer, target = answer.reshape(BATCH, count), b.concat([t.reshape(BATCH, -1) for t in targets], 1)
    if task == "classification" and target.size == BATCH:
        return _classification(answer, target.to("int64").reshape(BATCH), weights)
    if target.shape != answer.shape:
        raise InputError(f"the targets do not fit a {task} with {count} outputs")
    target = target.to("float32")
    if task == "classification":
        return _classification(answer, target, weights)
    if task == "regression":
        return losses.squared_error(b, answer, target)
    positives = None if weights is None else b.tensor(torch.tensor(list(weights), dtype=torch.float32))
    return losses.binary_with_logits(b, answer, target, pos_weight=positives)


def weighs_classes(model: torch.nn.Module, layout: Layout, shape: tuple[int, ...], loss: Any) -> bool:
    """Whether the targets are a class and weights for the record, and the loss takes the outputs as logits.

    It does if adding one number to all of a record's outputs leaves it as it was.
    """
    kinds = sorted(layout.prepared()[name] for name in layout.named("target"))
    weighted = kinds[-1:] == [("int64", ())] and {kind.size for kind in kinds[:-1]} == {1}
    if loss is None or len(shape) != 1 or shape[0] < 2 or not weighted or kinds[-2].dtype != "float32":
        return False
    call, batch = Caller(model, layout), synthetic_batch(layout, 3, 0)

    def shifted_losses() -> list[float]:
        result, targets = call(batch), [batch[name] for name in layout.named("target")]
        answer = answer_name(named_tensors(result))
        moved = replace_tensors(result, lambda name, tensor: tensor + 1 if name == answer else tensor)
        return [float(loss(outputs, *targets)) for outputs in (result, moved)]

    try:
        return math.isclose(*eagerly(model, False, shifted_losses), rel_tol=1e-4)
    except Exception:  # capture reports it, with its cause
        return False


def _classification(logits: Value, target: Value, weights: Sequence[float] | None) -> Value:
    """torch divides by the batch's own total weight, which blunts that of a class most batches lack.

    This divides by the number of records, with the weights scaled to a mean of 1.
    """
    b, weight = logits.builder, None
    if weights is not None:
        if min(weights) < 0 or not 0 < sum(weights) < torch.inf:
            raise InputError("class weights must be finite and not negative, and one must be above 0")
        weight = b.tensor(
            torch.tensor([w * len(weights) / sum(weights) for w in weights], dtype=torch.float32)
        )
    return losses.cross_entropy(b, logits, target, weight, losses.NONE, None).reduce("mean")
