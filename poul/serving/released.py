"""A released network as a torch module."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import msgspec
import torch
from torch import Tensor, nn

from poul.engine.model import Model
from poul.engine.network.recipe import as_network
from poul.learners.truths import with_either_spelling
from poul.prediction.programs import split_output
from poul.protocol.errors import InputError
from poul.protocol.files.tensors import Tensors
from poul.serving.modules import UNTRACEABLE, ProgramModule, as_input, bind, refuse_tracing
from poul.serving.rows import RowPredictor
from poul.serving.scripted import ScriptedEnsemble
from poul.serving.texts import padded_inputs


class ReleasedModel(nn.Module):
    """Gives the shards' joint answer: class or label probabilities, or values. It cannot be trained."""

    def __init__(self, model: Model, device: str) -> None:
        """Use `poul.load`."""
        super().__init__()
        recipe = as_network(model.recipe, "a torch module")
        self._ensemble = ScriptedEnsemble(
            recipe.program, recipe.plan, model.shards, model.sizes, base=model.base, device=device
        )
        self._rows = RowPredictor(model, with_either_spelling(self._ensemble, model).predict)
        self._layout = msgspec.structs.replace(recipe.layout, joined=False)  # fields as they are stored
        self.shards: tuple[int, ...] = tuple(self._ensemble.networks)  # those that have records
        self.classes: tuple[str, ...] = self._rows.schema.output_names
        first, *others = (field for field in self._layout.fields if field.role == "input")
        is_lone = not (others or self._rows.schema.tokens or self._rows.schema.padding)
        self._lone_input = {(getattr(torch, first.dtype), first.shape): first.name} if is_lone else {}
        self.eval()

    def forward(self, *values: Tensor, **named: Tensor) -> Any:
        """Takes a batch of each input field, in order or by name. Targets among them are passed over."""
        if not named and (arrays := self._as_they_are(values)):
            return self._results(torch.from_numpy(self._ensemble.predict_fields(arrays)), 0)
        inputs, longest = self._inputs(values, named)
        answers = torch.from_numpy(self._ensemble.predict_fields(_as_arrays(inputs)))
        return self._results(answers.to(next(iter(inputs.values())).device), longest)

    def predict(self, rows: Any) -> Any:
        """For a dict of cells, a dict with its `prediction` and any `probabilities`.

        For a list of dicts, or a pandas, Polars or Arrow table, a list of those.
        A model of texts also takes a text, or a list of them.
        """
        return self._rows(rows)

    def generate(self, prompt: str, max_new_tokens: int = 20) -> str:
        """What a causal model finds likeliest to follow. To serve it, use `poul convert`."""
        return self._rows.generate(prompt, max_new_tokens)

    def shard(self, number: int) -> nn.Module:
        """One shard. It gives the model's own output, and its `state_dict()` loads into the model's class."""
        if number not in self.shards:
            raise InputError(f"the model has no shard {number!r}; it has {list(self.shards)}")
        network = self._ensemble.networks[number]

        def predict(*values: Tensor, **named: Tensor) -> Any:
            inputs, longest = self._inputs(values, named)
            return self._results(
                self._ensemble.shards[number].predict(network.prepare(_as_arrays(inputs))), longest
            )

        return ProgramModule(network.program, network.tensors, predict).requires_grad_(False).eval()

    def __deepcopy__(self, memo: dict[int, Any]) -> "ReleasedModel":
        return copy.copy(self)  # a release never changes

    def __prepare_scriptable__(self) -> NoReturn:
        raise InputError(UNTRACEABLE)

    def _as_they_are(self, values: Sequence[Tensor]) -> Tensors | None:
        """One batch that needs no conversion. Checking it in full would take as long as a small model."""
        if len(values) != 1 or type(x := values[0]) is not Tensor or torch._C._get_tracing_state():
            return None
        name = self._lone_input.get((x.dtype, x.shape[1:]))
        return {name: x.numpy()} if name and x.is_cpu and x.dim() and not x.requires_grad else None

    def _results(self, output: Tensor, longest: int) -> Any:
        """A tuple, if the run was sealed with several `outputs`."""
        if not longest and not self._ensemble.program.parts:
            return output
        parts, schema = split_output(self._ensemble.program, output), self._rows.schema
        if longest:  # a result for each token is as long as the batch that was given
            sealed = (schema.padding.length,) if schema.padding else schema.layout.fields[0].shape
            parts = [p[:, :longest] if p.dim() > 2 and p.shape[1:2] == sealed else p for p in parts]
        return tuple(parts) if len(parts) > 1 else parts[0]

    def _inputs(self, values: Sequence[Tensor], named: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], int]:
        """Also the number of tokens that were given, if the records are texts."""
        inputs = [field for field in self._layout.fields if field.role == "input"]
        schema, longest = self._rows.schema, 0
        if schema.tokens or schema.padding:
            refuse_tracing([*values, *named.values()])
            free = (field.name for field in inputs if field.name not in named)
            given = dict(zip(free, values, strict=False)) | dict(named)
            padded, longest = padded_inputs(schema, given)
            given |= {name: torch.from_numpy(array) for name, array in padded.items()}
            values, named = (), {field.name: given[field.name] for field in inputs if field.name in given}
        bound = bind(self._layout, values, named)
        batch = {f.name: as_input(f.name, bound[f.name], f.dtype, f.shape) for f in inputs}
        if len(set(map(len, batch.values()))) > 1:
            raise InputError(f"{' and '.join(batch)} differ in length; give each a row for every record")
        return batch, longest


def _as_arrays(batch: Mapping[str, Tensor]) -> Tensors:
    return {name: tensor.detach().cpu().numpy() for name, tensor in batch.items()}
