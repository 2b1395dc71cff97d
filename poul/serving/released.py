"""A released network as a torch module."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import msgspec
from torch import Tensor, nn

from poul.engine.model import Model
from poul.engine.network.recipe import as_network
from poul.protocol.errors import InputError
from poul.serving.modules import UNTRACEABLE, ProgramModule, as_input, bind
from poul.serving.rows import RowPredictor
from poul.serving.stacked import StackedEnsemble


class ReleasedModel(nn.Module):
    """Gives the shards' joint answer: class or label probabilities, or values. It cannot be trained."""

    def __init__(self, model: Model, device: str) -> None:
        """Use `poul.load`."""
        super().__init__()
        recipe = as_network(model.recipe, "a torch module")
        self._ensemble = StackedEnsemble(
            recipe.program, recipe.plan, model.shards, model.sizes, base=model.base, device=device
        )
        self._rows = RowPredictor(model, self._ensemble.predict)
        self._layout = msgspec.structs.replace(recipe.layout, joined=False)  # fields as they are stored
        self.shards: tuple[int, ...] = tuple(self._ensemble.networks)  # those that have records
        self.classes: tuple[str, ...] = self._rows.schema.output_names
        self.eval()

    def forward(self, *values: Tensor, **named: Tensor) -> Any:
        """Takes a batch of each input field, in order or by name. Targets among them are passed over."""
        return self._results(self._ensemble(**self._inputs(values, named)))

    def predict(self, rows: Any) -> Any:
        """For a dict of cells, a dict with its `prediction` and any `probabilities`.

        For a list of dicts, or a pandas, Polars or Arrow table, a list of those.
        """
        return self._rows(rows)

    def shard(self, number: int) -> nn.Module:
        """One shard. It gives the model's own output, and its `state_dict()` loads into the model's class."""
        if number not in self.shards:
            raise InputError(f"the model has no shard {number!r}; it has {list(self.shards)}")
        network = self._ensemble.networks[number]

        def predict(*values: Tensor, **named: Tensor) -> Any:
            arrays = {name: t.detach().cpu().numpy() for name, t in self._inputs(values, named).items()}
            return self._results(network.predict(network.prepare(arrays)))

        return ProgramModule(network.program, network.tensors, predict).requires_grad_(False).eval()

    def __deepcopy__(self, memo: dict[int, Any]) -> "ReleasedModel":
        return copy.copy(self)  # a release never changes

    def __prepare_scriptable__(self) -> NoReturn:
        raise InputError(UNTRACEABLE)

    def _results(self, output: Tensor) -> Any:
        """A tuple, if the run was sealed with several `outputs`."""
        parts = self._ensemble.program.split(output)
        return tuple(parts) if len(parts) > 1 else parts[0]

    def _inputs(self, values: Sequence[Tensor], named: Mapping[str, Tensor]) -> dict[str, Tensor]:
        bound = bind(self._layout, values, named)
        inputs = (field for field in self._layout.fields if field.role == "input")
        return {f.name: as_input(f.name, bound[f.name], f.dtype, f.shape) for f in inputs}
