"""The loss of each standard task."""

from collections.abc import Sequence

import torch

from poul.capture.builder import BATCH, Value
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
