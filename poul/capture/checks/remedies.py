"""What to tell the author of a model that cannot be captured."""

import traceback

from torch import nn

from poul.capture.checks.suspects import place

GENERAL_REMEDY = "build it from the layers that docs/studies/coverage.md lists, or leave it out"
_FIXED_SIZES = "keep sizes and branches free of the data; use torch.where or a mask"
_PADDED = "pad the sequences to one length, and pick each one's last output by its length"

# By ATen's name for the operator.
REMEDIES = {
    **dict.fromkeys(("item", "nonzero", "masked_select", "unique", "_unique2"), _FIXED_SIZES),
    **dict.fromkeys(("_pack_padded_sequence", "_pad_packed_sequence"), _PADDED),
    **dict.fromkeys(
        ("fractional_max_pool2d", "fractional_max_pool3d"), "use max pooling or adaptive max pooling"
    ),
    **dict.fromkeys(("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"), "set antialias=False"),
    "embedding_bag": "give it a 2-D input, padded with padding_idx, and no max_norm or scale_grad_by_freq",
    "embedding_renorm": "leave max_norm out, and normalise the rows that you look up",
    "ctc_loss": "align the labels beforehand, and use cross-entropy for each frame",
    "randperm": "use torch.rand(n).argsort()",
    "multinomial": "use (probabilities.log() - torch.rand_like(probabilities).log().neg().log()).argmax(-1)",
}

# By the class of the module in which export fails.
_EXPORT_REMEDIES = {
    nn.AdaptiveLogSoftmaxWithLoss: "Use nn.Linear and cross-entropy",
    nn.CTCLoss: REMEDIES["ctc_loss"].capitalize(),
    nn.FractionalMaxPool3d: REMEDIES["fractional_max_pool3d"].capitalize(),
    nn.CrossMapLRN2d: "Use nn.LocalResponseNorm",
}
_EXPORT_REMEDY = (
    "It must work for any batch size, and must not branch on a tensor's values or turn them into Python "
    "numbers; use torch.where or a mask"
)


def export_problem(error: Exception, model: nn.Module, what: str) -> str:
    """Names the innermost of the model's modules that was running."""
    paths = {id(module): path for path, module in model.named_modules()}
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    running = [owner for frame in frames if isinstance(owner := frame.f_locals.get("self"), nn.Module)]
    inner = [module for module in running if paths.get(id(module))]
    where = place(paths[id(inner[-1])], inner[-1]) if inner else what
    remedy = next((_EXPORT_REMEDIES[type(m)] for m in running if type(m) in _EXPORT_REMEDIES), _EXPORT_REMEDY)
    if any("packed_sequence" in f.f_code.co_name or "pack_padded" in f.f_code.co_name for f in frames):
        remedy = f"Do not pack sequences: {_PADDED}"
    reason = " ".join(str(error).strip().splitlines()[:2])[:300]
    return f"torch.export cannot capture {where} ({type(error).__name__}: {reason}). {remedy}"
