"""One small use of each of torch.nn's layers and losses."""

import math
from functools import partial

import torch
from torch import nn

# Classes that compute nothing of their own.
NOT_LAYERS = {"Module", "ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Container"}
NOT_LAYERS |= {"RNNBase", "RNNCellBase", "LinearCrossEntropyOptions"}
ALL = sorted(set(nn.modules.__all__) - NOT_LAYERS)
WIDTH = 240  # numbers in a record
SHAPES = {0: (4,), 1: (4, 7), 2: (4, 5, 6), 3: (4, 3, 4, 5)}
REFUSED = (
    "AdaptiveLogSoftmaxWithLoss",
    "CTCLoss",
    "CrossMapLRN2d",
    "FractionalMaxPool2d",
    "FractionalMaxPool3d",
)


def shaped(x, *shape):
    return x[:, : math.prod(shape)].reshape(-1, *shape)


def alone(rank):
    return lambda layer, x, k: layer(shaped(x, *SHAPES[rank]))


def vectors(count, target=None):
    def call(layer, x, k):
        return layer(*shaped(x, count, 4).unbind(1), *([target(x, k)] if target else []))

    return call


def tokens(x):
    return shaped(x, 4, 8)


def padding(k):
    return (k == 0) & (torch.arange(4) > 0)


def causal():
    return torch.ones(4, 4, dtype=torch.bool).triu(1)


def signs(x, k):
    return (k > 1) * 2.0 - 1


def first_sign(x, k):
    return signs(x, k)[:, 0]


def first_class(x, k):
    return k[:, 0]


def labels(x, k):
    return (k > 1).float()


def unpooling(rank):
    pool = getattr(nn, f"MaxPool{rank}d")(2, return_indices=True)
    return lambda layer, x, k: layer(*pool(shaped(x, *SHAPES[rank])), output_size=SHAPES[rank][1:])


def encoding(layer, x, k):
    return layer(tokens(x), causal(), src_key_padding_mask=padding(k))


def decoding(layer, x, k):
    return layer(tokens(x), tokens(x).flip(1), causal(), memory_key_padding_mask=padding(k))


def connectionist(layer, x, k):
    lengths = torch.ones_like(k[:, 0])
    return layer(tokens(x).log_softmax(2).transpose(0, 1), k + 1, lengths * 4, lengths)


def _encoder_layer():
    return nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)


def _decoder_layer():
    return nn.TransformerDecoderLayer(8, 2, 8, batch_first=True)


CASES = {}  # from a name to what builds the layer, and what calls it


def case(names, call, *arguments, **options):
    for name in names.split():
        CASES[name] = partial(getattr(nn, name), *arguments, **options), call


for n in (1, 2, 3):
    case(f"Conv{n}d", alone(n), 4, 6, 2, stride=2, padding=1, dilation=2, groups=2)
    case(f"ConvTranspose{n}d", alone(n), 4, 6, 2, 2, 1, 1, groups=2, dilation=2)
    case(f"LazyConv{n}d LazyConvTranspose{n}d", alone(n), 2, 2)
    case(f"MaxPool{n}d", alone(n), 2, 2, 1, dilation=2, ceil_mode=True)
    case(f"AvgPool{n}d", alone(n), 3, 2, 1, ceil_mode=True, count_include_pad=False)
    case(f"AdaptiveAvgPool{n}d AdaptiveMaxPool{n}d", alone(n), 3)
    case(f"LPPool{n}d", alone(n), 2, 2)
    case(f"MaxUnpool{n}d", unpooling(n), 2)
    case(f"CircularPad{n}d ReflectionPad{n}d ReplicationPad{n}d ZeroPad{n}d", alone(n), 2)
    case(f"ConstantPad{n}d", alone(n), 1, 0.5)
    case(f"BatchNorm{n}d", alone(n), 4)
    case(f"InstanceNorm{n}d", alone(n), 4, affine=True)
    case(f"LazyBatchNorm{n}d Dropout{n}d", alone(n))
    case(f"LazyInstanceNorm{n}d", alone(n), track_running_stats=False)
case("CELU ELU", alone(1), 0.7)
case("GELU Hardshrink Hardsigmoid Hardswish Hardtanh LeakyReLU LogSigmoid Mish PReLU RReLU ReLU", alone(1))
case("ReLU6 SELU SiLU Sigmoid Softplus Softshrink Softsign Tanh Tanhshrink", alone(1))
case("AlphaDropout Dropout FeatureAlphaDropout Flatten Identity", alone(1))
case("GLU LogSoftmax Softmax Softmin", alone(1), 1)
case("Softmax2d", alone(2))
case("Threshold", alone(1), 0.2, -1.0)
case("Unflatten", alone(1), 1, (2, 2))
case("ChannelShuffle PixelShuffle", alone(2), 2)
case("PixelUnshuffle", lambda layer, x, k: layer(shaped(x, 2, 4, 6)), 2)
case("Unfold", alone(2), (2, 3), 2, 1, (2, 1))
case("Fold", lambda layer, x, k: layer(shaped(x, 12, 12)), (5, 6), (2, 3), 2, 1, (2, 1))
case("Upsample", alone(2), scale_factor=1.7, mode="bicubic")
case("UpsamplingBilinear2d UpsamplingNearest2d", alone(2), (7, 12))
case("LayerNorm RMSNorm", alone(1), 7)
case("GroupNorm", alone(1), 2, 4)
case("SyncBatchNorm", alone(1), 4)
case("LocalResponseNorm CrossMapLRN2d", alone(2), 3, alpha=0.5)
case("FractionalMaxPool2d", alone(2), 2, 2)
case("FractionalMaxPool3d", alone(3), 2, 1)
case("Linear GRUCell LSTMCell RNNCell", alone(0), 4, 3)
case("LazyLinear", alone(0), 3)
case("Bilinear", vectors(2), 4, 4, 3)
case("GRU RNN", alone(1), 7, 3, 2, batch_first=True, bidirectional=True, dropout=0.2)
case("LSTM", alone(1), 7, 3, 2, batch_first=True, bidirectional=True, proj_size=2)
case("Embedding EmbeddingBag", lambda layer, x, k: layer(k), 4, 3, padding_idx=0)
case("MultiheadAttention", lambda layer, x, k: layer(*[tokens(x)] * 3, padding(k)), 8, 2, batch_first=True)
case(
    "Transformer",
    lambda layer, x, k: layer(tokens(x), tokens(x), tgt_mask=causal(), src_key_padding_mask=padding(k)),
    *(8, 2, 1, 1, 8),
    batch_first=True,
)
case("CosineSimilarity PairwiseDistance HuberLoss L1Loss MSELoss SmoothL1Loss", vectors(2))
case("CrossEntropyLoss NLLLoss NLLLoss2d MultiMarginLoss", vectors(1, first_class))
case("BCEWithLogitsLoss MultiLabelSoftMarginLoss KLDivLoss", vectors(1, labels))
case("BCELoss", lambda layer, x, k: layer(shaped(x, 4).sigmoid(), labels(x, k)))
case("HingeEmbeddingLoss SoftMarginLoss", vectors(1, signs))
case("MarginRankingLoss", vectors(2, signs), 0.3)
case("CosineEmbeddingLoss", vectors(2, first_sign), -0.2)
case("MultiLabelMarginLoss", vectors(1, lambda x, k: k - 1))
case("PoissonNLLLoss", vectors(1, lambda x, k: k.float()), full=True)
case("GaussianNLLLoss", vectors(2, lambda x, k: x[:, -4:].exp()), full=True)
case("TripletMarginLoss TripletMarginWithDistanceLoss", vectors(3), swap=True)
case("LinearCrossEntropyLoss", vectors(1, first_class), 4, 4)
case("AdaptiveLogSoftmaxWithLoss", vectors(1, first_class), 4, 4, [2])
case("CTCLoss", connectionist)
CASES |= {
    "Sequential": (lambda: nn.Sequential(nn.Linear(4, 3), nn.Tanh()), alone(0)),
    "TransformerEncoderLayer": (_encoder_layer, encoding),
    "TransformerEncoder": (
        lambda: nn.TransformerEncoder(_encoder_layer(), 1),
        lambda layer, x, k: layer(tokens(x), src_key_padding_mask=padding(k)),
    ),
    "TransformerDecoderLayer": (_decoder_layer, decoding),
    "TransformerDecoder": (lambda: nn.TransformerDecoder(_decoder_layer(), 1), decoding),
}


class Layers(nn.Module):
    """Each layer has a parameter before it, so that its gradient is needed and a wrong one names it."""

    def __init__(self, names):
        super().__init__()
        self.layers = nn.ModuleDict({name: CASES[name][0]() for name in names})
        self.gains = nn.ParameterDict({name: torch.ones(WIDTH) for name in names})

    def forward(self, x, k):
        results = {
            name: CASES[name][1](layer, x * self.gains[name], k) for name, layer in self.layers.items()
        }
        parts = [part.reshape(-1) for part in torch.utils._pytree.tree_leaves(results)]
        summary = torch.stack([(part + 0.1).tanh().mean() for part in parts])
        return {"logits": x[:, :1] + summary, "results": results}


def uneven_sum(result):
    return sum((value + 0.1).square().mean() for value in torch.utils._pytree.tree_leaves(result["results"]))


def arguments(*names):
    """For `Run.create`."""
    generator = torch.Generator().manual_seed(0)
    data = [
        (torch.randn(WIDTH, generator=generator), torch.randint(4, (4,), generator=generator))
        for _ in range(8)
    ]
    return {
        "model": Layers(names),
        "data": data,
        "targets": 0,
        "loss": uneven_sum,
        "init": {"gains.*": "ones"},
    }
