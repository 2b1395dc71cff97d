"""`poul.load`: a release as a torch module."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import msgspec
from torch import Tensor, nn

from poul.data import Schema
from poul.engine.model import Model, read_model
from poul.engine.network.recipe import as_network
from poul.protocol.errors import InputError
from poul.serving.modules import ProgramModule, as_input, bind


class ReleasedModel(nn.Module):
    """Gives the shards' joint answer: class or label probabilities, or values. It cannot be trained."""

    def __init__(self, model: Model, device: str) -> None:
        """Use `poul.load`."""
        super().__init__()
        recipe = as_network(model.recipe, "a torch module")
        self._ensemble = recipe.predictor(model.shards, model.sizes, model.base, device)
        self._layout = msgspec.structs.replace(recipe.layout, joined=False)  # fields as they are stored
        self.shards: tuple[int, ...] = tuple(self._ensemble.networks)  # those that have records
        self.classes: tuple[str, ...] = Schema.from_bytes(model.schema).output_names
        self.eval()

    def forward(self, *values: Tensor, **named: Tensor) -> Tensor:
        """Takes a batch of each input field, in order or by name. Targets among them are passed over."""
        return self._ensemble(**self._inputs(values, named))

    def shard(self, number: int) -> nn.Module:
        """One shard. It gives the model's own output, and its `state_dict()` loads into the model's class."""
        if number not in self.shards:
            raise InputError(f"the model has no shard {number!r}; it has {list(self.shards)}")
        network = self._ensemble.networks[number]

        def predict(*values: Tensor, **named: Tensor) -> Tensor:
            arrays = {name: t.detach().cpu().numpy() for name, t in self._inputs(values, named).items()}
            return network.predict(network.prepare(arrays))

        return ProgramModule(network.program, network.tensors, predict).requires_grad_(False).eval()

    def _inputs(self, values: Sequence[Tensor], named: Mapping[str, Tensor]) -> dict[str, Tensor]:
        bound = bind(self._layout, values, named)
        inputs = (field for field in self._layout.fields if field.role == "input")
        return {f.name: as_input(f.name, bound[f.name], f.dtype, f.shape) for f in inputs}


def load(path: str | PathLike[str], *, device: str = "cpu") -> ReleasedModel:
    """Read a run's model.safetensors, or that of a run's directory. No code is loaded."""
    return ReleasedModel(read_model(Path(path)), device)
