"""How a user's model is called with a batch, and how its results are named."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from poul.engine.network.program.program import LOSS, OUTPUT
from poul.protocol.errors import InputError
from poul.protocol.layout import Layout

# Given no labels, these encoder-decoders feed the input's own tokens to the decoder.
CONTINUING_THEIR_INPUT = ("bart", "mbart", "plbart", "mvp", "led", "bigbird_pegasus", "fsmt")


class Caller:
    """Inputs go by keyword when `forward` can take them so, and otherwise in the layout's order.

    A target that `forward` names, such as `labels`, is passed in training. Without targets, a model that
    computes its own loss on request, as CLIP does, is asked for it if `own_loss` is set.
    """

    def __init__(self, model: nn.Module, layout: Layout, own_loss: bool = False) -> None:
        self.model, self.inputs = model, layout.named("input")
        parameters = inspect.signature(model.forward).parameters
        takes_any = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
        required = {
            n for n, p in parameters.items() if p.default is p.empty and p.kind == p.POSITIONAL_OR_KEYWORD
        }
        named = [name in parameters for name in self.inputs]
        self._by_keyword = all(named) or (takes_any and any(named) and required <= set(layout.prepared()))
        taken = [] if self._by_keyword else list(parameters)[: len(self.inputs)]
        self.targets = [name for name in layout.named("target") if name in parameters and name not in taken]
        self.parts: Sequence[str] = ()  # the results that are released, if they were chosen
        self._asks_for_loss = own_loss and "return_loss" in parameters and not layout.named("target")

    def __call__(self, batch: Mapping[str, Tensor]) -> Any:
        further: dict[str, Any] = {name: batch[name] for name in self.targets if name in batch}
        inputs = {name: batch[name] for name in self.inputs}
        if self._asks_for_loss and self.model.training:
            further["return_loss"] = True
        if not further and (start := self._decoder_start()) is not None:
            records = batch[self.inputs[0]].shape[0]
            further["decoder_input_ids"] = torch.full((records, 1), start, dtype=torch.int64)
        return (
            self.model(**inputs, **further) if self._by_keyword else self.model(*inputs.values(), **further)
        )

    def answer(self, outputs: Mapping[str, Any]) -> str:
        """CLIP's logits compare the batch's records with each other, so they predict nothing."""
        paired = [name for name in outputs if self._asks_for_loss and name.startswith("logits_per_")]
        return answer_name({name: value for name, value in outputs.items() if name not in paired})

    def prediction(self, outputs: Mapping[str, Tensor]) -> Tensor:
        """What the program's prediction graph should give for these results."""
        if not self.parts:
            return outputs[self.answer(outputs)]
        return torch.cat([outputs[name].reshape(len(outputs[name]), -1) for name in self.parts], 1)

    def _decoder_start(self) -> int | None:
        """With no labels to continue, an encoder-decoder predicts its first token."""
        config: Any = getattr(self.model, "config", None)
        if not getattr(config, "is_encoder_decoder", False) or config.model_type in CONTINUING_THEIR_INPUT:
            return None
        given = any(name.startswith("decoder_input") for name in self.inputs)
        generates = "ForConditionalGeneration" in "".join(type(m).__name__ for m in self.model.modules())
        return getattr(config, "decoder_start_token_id", None) if generates and not given else None


def replace_tensors(result: Any, replacement: Callable[[str, Tensor], Any], name: str = "") -> Any:
    """A model's result, in its own containers, with `replacement(name, tensor)` for each tensor."""

    def inner(key: object, value: Any) -> Any:
        return replace_tensors(value, replacement, f"{name}.{key}" if name else str(key))

    if isinstance(result, Tensor):
        return replacement(name or OUTPUT, result)
    if dataclasses.is_dataclass(result) and not isinstance(result, type):
        fields = {
            f.name: inner(f.name, getattr(result, f.name)) for f in dataclasses.fields(result) if f.init
        }
        return dataclasses.replace(result, **fields)
    if isinstance(result, Mapping):
        return {key: inner(key, value) for key, value in result.items()}
    if isinstance(result, tuple) and hasattr(result, "_fields"):
        return type(result)(*map(inner, result._fields, result))
    if isinstance(result, tuple | list):
        return type(result)(inner(index, value) for index, value in enumerate(result))
    return result


def named_tensors(result: Any) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}
    replace_tensors(result, found.setdefault)
    return found


def answer_name(outputs: Mapping[str, Any]) -> str:
    """Which of the model's results is its prediction."""
    rows = [name for name, value in outputs.items() if name != LOSS and len(value.shape)]
    if not rows:
        raise InputError("the model returns no tensor with a row for each record, so it cannot predict")
    return "logits" if "logits" in rows else rows[0]


def synthetic_batch(layout: Layout, size: int, largest: int) -> dict[str, Tensor]:
    """Stands in for records, which must not reach the program. Integers run from 0 to `largest`."""
    generator = torch.Generator().manual_seed(size)
    batch = {}
    for name, (dtype, shape) in layout.prepared().items():
        values = torch.rand((size, *shape), generator=generator, dtype=torch.float32)
        if dtype == "float32":
            batch[name] = values if name in layout.named("target") else 2 * values - 1
        else:
            if shape:
                values[..., 0] = 1  # so that a mask keeps something in each row
            batch[name] = ((values > 0.3) * largest).to(getattr(torch, dtype))
    return batch
