"""Stand-ins for code that torch.export cannot follow. They hold only while a model is captured."""

import builtins
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from poul.protocol.layout import Layout

_ABSENT = object()


@contextmanager
def _replaced(names: dict[str, Any], name: str, value: object) -> Iterator[None]:
    before, names[name] = names.get(name, _ABSENT), value
    try:
        yield
    finally:
        names.pop(name) if before is _ABSENT else names.update({name: before})


def _length(value: Any) -> Any:
    """Python's `len` would fix the batch size, since it must give a plain integer."""
    return value.shape[0] if isinstance(value, Tensor) and value.dim() else builtins.len(value)


def _embedding_bag(index: Tensor, table: Tensor, **given: Any) -> Any:
    """Bags of one length are an embedding and a reduction."""
    if index.dim() != 2 or given["max_norm"] is not None or given["scale_grad_by_freq"]:
        return F.embedding_bag(index, table, **given)
    padding, shares = given["padding_idx"], given["per_sample_weights"]
    counted = (index != (-1 if padding is None else padding % table.shape[0]))[..., None]
    rows, count = F.embedding(index, table), counted.sum(1)
    if given["mode"] == "max":
        return torch.where(count > 0, rows.masked_fill(~counted, -torch.inf).max(1).values, 0.0)
    sums = torch.where(counted, rows if shares is None else rows * shares[..., None], 0.0).sum(1)
    return sums / count.clamp(min=1) if given["mode"] == "mean" else sums


def _gaussian_loss(
    mean: Tensor, target: Tensor, variance: Any, full: bool, eps: float, reduction: str
) -> Tensor:
    """torch raises on a negative variance. Here the loss is then NaN, which skips the step."""
    variance = variance if isinstance(variance, Tensor) else torch.full_like(mean, variance)
    variance = variance if variance.dim() == mean.dim() else variance[..., None]
    floored = variance + (variance.clamp(min=eps) - variance).detach()
    logarithm = torch.where(variance < 0, variance, floored).log()
    losses: Tensor = 0.5 * (logarithm + (mean - target) ** 2 / floored) + full * 0.9189385332046727
    return {"mean": losses.mean(), "sum": losses.sum(), "none": losses}[reduction]


class _Substitutes(TorchFunctionMode):
    """Also stops where the batch size becomes fixed. Export would say so only at its end, and not where."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self._sizes: list[Any] = [
            size for tensor in inputs for size in tensor.shape if isinstance(size, torch.SymInt)
        ][:1]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        substitutes: dict[Any, Any] = {F.embedding_bag: _embedding_bag, F.gaussian_nll_loss: _gaussian_loss}
        result = substitutes.get(func, func)(*args, **kwargs or {})
        if any(size.node.expr.is_number for size in self._sizes):
            raise ValueError("it works for one batch size only")
        return result


@contextmanager
def traceable(model: nn.Module, loss: Callable[..., Any] | None, inputs: Sequence[Tensor]) -> Iterator[None]:
    """Around the export alone, so that the program is still compared with the code as it was written."""
    kinds = {kind for module in model.modules() for kind in type(module).__mro__}
    homes = {getattr(code, "__module__", "") for code in (*kinds, getattr(loss, "func", loss))}
    with ExitStack() as stack:
        for home in homes & sys.modules.keys():
            if home.partition(".")[0] not in ("torch", "builtins") and "len" not in vars(sys.modules[home]):
                stack.enter_context(_replaced(vars(sys.modules[home]), "len", _length))
        # torch compares a mask with the causal one only to choose a faster kernel.
        transformer = vars(nn.modules.transformer)
        stack.enter_context(
            _replaced(
                transformer, "_detect_is_causal_mask", lambda mask, is_causal, size=None: bool(is_causal)
            )
        )
        with _Substitutes(inputs):
            yield


@contextmanager
def plain_paths(model: nn.Module, layout: Layout) -> Iterator[None]:
    """Switches off shortcuts whose sizes depend on the data.

    torch's Transformer layers drop padding in evaluation, and DeBERTa's default loss drops unlabelled rows.
    """
    config, fast = getattr(model, "config", None), torch.backends.mha.get_fastpath_enabled()
    classes = [kind for name, kind in layout.prepared().items() if name == "labels"] == [("int64", ())]
    with ExitStack() as stack:
        stack.callback(torch.backends.mha.set_fastpath_enabled, fast)
        torch.backends.mha.set_fastpath_enabled(False)
        if classes and layout.task == "classification" and getattr(config, "problem_type", "") is None:
            stack.enter_context(_replaced(vars(config), "problem_type", "single_label_classification"))
        yield
