"""What a model may contain: each expression is captured, and its value and gradient compared with torch's."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from poul.capture import capture
from poul.protocol.layout import Field, Layout
from tests.engine.network.support import ARITHMETICS, KEY, learner, plan, records

LAYOUT = Layout((Field("x", "float32", (4, 5, 6)), Field("k", "int32", (5,))), "custom", 0)


def assign(x, k):
    y = x * 2
    row = y[:, 1]
    y[:, :, 1:3] = x[:, :, :2].tanh()
    y[:, 0] += 1
    y.transpose(1, 2)[:, 0].mul_(3)
    return y + row[:, None]


def masked_assignment(x, k):
    y = x * 2
    y[x > 1] = 0.5
    return y


def without_gradient(x, k):
    with torch.no_grad():
        scale = x.abs() + 1
    return x * scale


def attention(x, k, **options):
    return F.scaled_dot_product_attention(x, x.flip(-1), x * 2, **options)


def weights(x, *shape):
    return torch.arange(np.prod(shape), dtype=torch.float32).mul(1.7).sin().reshape(shape) * x.mean()


FAMILIES = {
    "arithmetic": [
        lambda x, k: (x + x[:, :1]) * (2 - x[..., :1]) / (x[0].abs() + 1) - x.neg(),
        lambda x, k: torch.add(x, k[:, None, :, None], alpha=2) / x.shape[0] + (x.shape[0] - 1),
        lambda x, k: x**2 + x**3 + (x * x + 1) ** -0.5 + (x * x + 1) ** 1.3 + 2**x + (x * x + 1).rsqrt(),
        lambda x, k: x.clamp(-0.3, 0.4) + x.clamp(min=0.1) + x.maximum(x.flip(1)) + x.minimum(-x) + x.sign(),
        lambda x, k: torch.where((x > 0) & ~(x >= 1) | (x < -1) ^ (x != 0), x, 0.5).masked_fill(x <= -2, 1),
        lambda x, k: x.exp() + (x * x + 1).log() + x.abs().log1p() + x.expm1() + x.erf() + x.detach(),
        lambda x, k: x.lerp(x * x, 0.3).addcmul(x, x, value=2) + x.long() + (k == 3).float().sum(),
        assign,
        without_gradient,
    ],
    "activations": [
        lambda x, k, f=f: f(3 * x)
        for f in (
            F.relu,
            F.gelu,
            nn.GELU("tanh"),
            F.silu,
            torch.tanh,
            torch.sigmoid,
            F.softplus,
            F.leaky_relu,
            F.elu,
            F.selu,
            F.relu6,
            F.hardtanh,
            F.hardswish,
            F.hardsigmoid,
            F.mish,
            F.logsigmoid,
            F.glu,
            nn.Softmax(1),
            nn.LogSoftmax(-1),
            nn.ReLU(inplace=True),
            nn.Softplus(2, 3),
        )
    ],
    "shapes": [
        lambda x, k: x.view(x.size(0), -1).unflatten(1, (2, -1)).unsqueeze(0).squeeze(0).mT.flatten(0, 1),
        lambda x, k: x.permute(0, 3, 1, 2).movedim(1, -1)[:, 1:, ::2, -1],
        lambda x, k: torch.cat([*x.chunk(2, 1), *x.split([1, 3], 1)][::-1], 1),
        lambda x, k: torch.stack(x.unbind(1)[1:], -1).narrow(1, 1, 2),
        lambda x, k: x[:, :1].expand(-1, 3, -1, -1).repeat(1, 2, 1, 2).roll((1, -2), (1, 3)),
        lambda x, k: x.tril() + x.triu(1) * 2 + torch.ones_like(x) + x.new_zeros(6) + torch.full((6,), 2.0),
        *[
            lambda x, k, m=m: F.pad(x, (1, 2, 0, 1), m)
            for m in ("constant", "reflect", "replicate", "circular")
        ],
        lambda x, k: x.gather(3, (k > 9).long()[:, None, :, None].expand(-1, 4, -1, 2)),
        lambda x, k: x[torch.arange(x.shape[0]), :, -(k[:, 0] > 9).long()],
        lambda x, k: x[:, [0, 2], [1, 1]] + x.index_select(1, torch.tensor([3, 3]))[:, :, 0],
        lambda x, k: F.embedding(k, weights(x, 20, 3), padding_idx=17) + F.one_hot(k, 20)[..., :3],
    ],
    "reductions": [
        lambda x, k: x.sum((1, 3)) + x.mean(-1).mean(1) + x.sum() + x.mean(0, keepdim=True).sum() + k.sum(),
        lambda x, k: x.amax(1) + x.amin(1) + x.max(1).values + x.min(1).indices + x.argmax(1) + x.max(),
        lambda x, k: x.var(1) + x.std(1, unbiased=False) + x.var() + x.logsumexp(1) + x.norm(dim=1),
        lambda x, k: x.cumsum(2).diff(dim=1) + (x > 1).any(1, True) + (x > -1).all(1, True),
        lambda x, k: (
            F.normalize(x, dim=2) + F.cosine_similarity(x, x * x)[:, None] + k.cumsum(1)[:, None, :, None]
        ),
    ],
    "products": [
        lambda x, k: F.linear(x, weights(x, 3, 6), weights(x, 3)),
        lambda x, k: x @ x.mT @ weights(x, 5, 2) + (weights(x, 5, 5) @ x @ weights(x, 6))[..., None],
        lambda x, k: torch.addmm(weights(x, 2), x[:, 0, 0], weights(x, 6, 2), beta=2),
        lambda x, k: torch.einsum("bhqd,bhkd->bkq", x, x * x),
        attention,
        lambda x, k: attention(x, k, is_causal=True, scale=0.3),
        lambda x, k: attention(x, k, attn_mask=(k > 9)[:, None, :, None] & (k > 4)[:, None, None]),
        lambda x, k: attention(x, k, attn_mask=x[..., :5]),
        lambda x, k: F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], enable_gqa=True),
    ],
    "convolutions": [
        lambda x, k: F.conv2d(x, weights(x, 3, 4, 3, 2), weights(x, 3), (2, 1), (1, 2)),
        lambda x, k: F.conv2d(x, weights(x, 6, 2, 2, 2), dilation=2, groups=2),
        lambda x, k: F.conv2d(x, weights(x, 4, 1, 3, 3), padding="same", groups=4),
        lambda x, k: F.conv1d(x[:, 0], weights(x, 2, 5, 3), weights(x, 2), 2, 1),
        lambda x, k: F.max_pool2d(x, 2),
        lambda x, k: F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        lambda x, k: F.max_pool1d(x[:, 0], 3, 1) + F.avg_pool1d(x[:, 1], 3, 1),
        lambda x, k: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True) + F.avg_pool2d(x, 3, 2, 1, True, False),
        lambda x, k: (
            F.adaptive_avg_pool2d(x, (3, 4)) + F.adaptive_max_pool2d(x, (3, 4)) + F.adaptive_avg_pool2d(x, 1)
        ),
        lambda x, k: F.adaptive_avg_pool1d(x[:, 0], 2) + F.adaptive_max_pool1d(x[:, 0], 1),
    ],
    "norms": [
        lambda x, k: F.layer_norm(x, (5, 6), weights(x, 5, 6), weights(x, 5, 6)) + F.layer_norm(x, (6,)),
        lambda x, k: F.group_norm(x, 2, weights(x, 4), weights(x, 4)) + F.instance_norm(x),
        lambda x, k: F.batch_norm(x, None, None, weights(x, 4), weights(x, 4), training=True),
        lambda x, k: F.rms_norm(x, (6,), weights(x, 6)),
    ],
    "composed": [
        lambda x, k: (x * 300).detach().sin() * x.cos() + (x * 3).sin() + x.tanh().tan() + (x * 3).atan(),
        lambda x, k: torch.atan2(x, x.flip(1)) + (x.tanh() / 2).asin() + (x.tanh() / 2).acos() + x.sinh(),
        lambda x, k: (
            x * ((x * 3).floor() + x.ceil() + (k / 2).round()[:, None, :, None] + x.trunc() + x % 0.7)
        ),
        lambda x, k: (
            x[:, 0, :, 0] * ((k - 9) // 4 + k % -3 + (k * 123_456_789_013 + 5) % 7 + (k - 9).fmod(4))
        ),
        lambda x, k: x.topk(2, 1).values * x.topk(2, 1, largest=False).indices,
        lambda x, k: x.sort(2, True).values * k.argsort(dim=1, stable=True)[:, None, :, None],
        lambda x, k: x.median(2).values + x.prod(2) + x.logaddexp(x * x).norm(3, 2),
        lambda x, k: x.scatter(3, x.argmax(3, True), 2.0).scatter_add(1, (x > 0).long(), x * x),
        lambda x, k: x.repeat_interleave(2, 1).unfold(3, 3, 2).diagonal(1, 1, 2) + torch.arange(len(x)).sum(),
        lambda x, k: torch.einsum("b...d,bhkd,bhke->b...e", x, x, x) + torch.cdist(x, x + 1)[..., :1],
        lambda x, k: (
            F.interpolate(x, (3, 11), mode="bilinear") + F.interpolate(x, (3, 11), mode="nearest-exact")
        ),
        lambda x, k: torch.stack([F.embedding_bag(k, weights(x, 20, 3), mode=m) for m in ("sum", "max")]),
        masked_assignment,
    ],
    "losses": [
        lambda x, k: F.cross_entropy(x[:, :, :, 0], (k > 9).long() * 3, reduction="none"),
        lambda x, k: F.cross_entropy(
            x[..., 0],
            (k > 9).long() + (k > 4),
            torch.tensor([1.0, 2, 3, 4]),
            ignore_index=1,
            label_smoothing=0.2,
        ),
        lambda x, k: F.cross_entropy(x[..., 0], x[..., 1].softmax(1), label_smoothing=0.1),
        lambda x, k: F.nll_loss(x[:, :, 0, 0].log_softmax(1), (k[:, 0] > 9).long(), reduction="sum"),
        lambda x, k: F.binary_cross_entropy_with_logits(
            x * 9, (x[:1] > 0).float().expand_as(x), pos_weight=torch.arange(6.0)
        ),
        lambda x, k: F.binary_cross_entropy(x.sigmoid(), (x.flip(1) > 0).float()),
        lambda x, k: (
            F.mse_loss(x, x * x)
            + F.l1_loss(x, x * x)
            + F.huber_loss(x, x * x)
            + F.smooth_l1_loss(x, -x, beta=2)
        ),
        lambda x, k: F.kl_div(x.log_softmax(1), (x * x).softmax(1), reduction="batchmean"),
    ],
}


class Expressions(nn.Module):
    """Each expression has its own parameter, so a wrong gradient names it."""

    def __init__(self, expressions):
        super().__init__()
        self.expressions = expressions
        self.gains = nn.ParameterList(torch.ones(4, 5, 6) for _ in expressions)

    def forward(self, x, k):
        results = [f(x * gain, k) for f, gain in zip(self.expressions, self.gains, strict=True)]
        return {"logits": x, "results": results}


def uneven_sum(result):
    return sum((value + 0.1).square().sum() for value in result["results"])


@pytest.mark.parametrize("family", FAMILIES)
def test_values_and_gradients_are_torchs(family):
    model = Expressions(FAMILIES[family])
    program, _ = capture(model, LAYOUT, plan(), loss=uneven_sum, init={"*": "ones"})
    rows = records(LAYOUT, 6)
    for arithmetic in ARITHMETICS:
        under_test = learner(program, plan(arithmetic))
        batch = under_test.prepare(rows)
        expected = model(**batch)
        slopes = torch.autograd.grad(uneven_sum(expected), list(model.gains))
        outputs, gradients = under_test.forward(batch, KEY, 0), under_test.gradient(rows, KEY, 0)
        for i, (value, slope) in enumerate(zip(expected["results"], slopes, strict=True)):
            for found, wanted in (
                (outputs[f"results.{i}"], value),
                (torch.tensor(gradients[f"gains.{i}"]), slope),
            ):
                assert found.shape == wanted.shape, (arithmetic, i)
                assert (found - wanted).abs().max() <= 1e-4 * wanted.abs().max(), (arithmetic, i)
