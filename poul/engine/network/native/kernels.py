"""`native/1`: torch's own kernels, differentiated by torch.autograd."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from poul.engine.network.kernel import Call, cast, check_range, cut

# Operators without settings, which torch has under the same names.
IN_TORCH = (
    *("add", "sub", "mul", "div", "eq", "lt", "le", "where", "matmul", "detach"),
    *("relu", "sigmoid", "tanh", "exp", "log", "sqrt", "erf"),
)
IN_FUNCTIONAL = ("linear", "gelu", "silu", "softplus")


def _embedding(call: Call, table: Tensor, index: Tensor) -> Tensor:
    check_range(index, len(table), "index")
    return F.embedding(index, table, call.ints[0] if call.ints else None)


def _cross_entropy(call: Call, logits: Tensor, target: Tensor) -> Tensor:
    check_range(target, logits.shape[1], "class")
    return F.cross_entropy(logits, target, reduction="none")


def _conv(call: Call, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return F.conv2d(x, weight, bias, call.ints[:2], call.ints[2:4], call.ints[4:6], call.ints[6])


def _max_pool(call: Call, x: Tensor) -> Tensor:
    # On a CPU this pools several times faster, copy included.
    x = x.contiguous(memory_format=torch.channels_last)
    return F.max_pool2d(x, call.ints[:2], call.ints[2:])


def _batch_norm(call: Call, x: Tensor, *rest: Tensor | None) -> Tensor:
    weight, bias, mean, variance, count = rest
    if count is not None:
        count.add_(1)
    return F.batch_norm(x, mean, variance, weight, bias, True, call.reals[1], call.reals[0])


def _plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda call, *operands: function(*operands)


KERNELS: dict[str, Callable[..., Tensor]] = {name: _plain(getattr(torch, name)) for name in IN_TORCH}
KERNELS |= {name: _plain(getattr(F, name)) for name in IN_FUNCTIONAL}
KERNELS.update(
    gelu_tanh=lambda call, x: F.gelu(x, approximate="tanh"),
    cast=cast,
    reshape=lambda call, x: x.reshape(call.ints),
    permute=lambda call, x: x.permute(call.ints),
    expand=lambda call, x: x.expand(call.ints),
    slice=cut,
    concat=lambda call, *parts: torch.cat(parts, call.ints[0]),
    embedding=_embedding,
    sum=lambda call, x: x.sum(call.ints, keepdim=True),
    mean=lambda call, x: x.mean(call.ints, keepdim=True),
    amax=lambda call, x: x.amax(call.ints, keepdim=True),
    softmax=lambda call, x: x.softmax(-1),
    log_softmax=lambda call, x: x.log_softmax(-1),
    cross_entropy=_cross_entropy,
    conv=_conv,
    max_pool=_max_pool,
    sum_pool=lambda call, x: F.avg_pool2d(x, call.ints[:2], call.ints[2:], divisor_override=1),
    layer_norm=lambda call, x, weight, bias: F.layer_norm(x, x.shape[-1:], weight, bias, call.reals[0]),
    batch_norm=_batch_norm,
)
