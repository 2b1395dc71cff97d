"""The model's tensors: their names in the program, and the rule by which each starts."""

import copy
import fnmatch
import math
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from numpy.typing import NDArray
from torch import nn

from poul.capture.builder import Cannot, scalar_type
from poul.capture.reachable import LIBRARIES, Reach
from poul.engine.network.program.tensors import Init, StoredTensor
from poul.protocol.errors import InputError
from poul.protocol.files.tensors import tensor_digest
from poul.protocol.layout import ValueType

Rule = Init | str | tuple[str, float]

ZEROS, ONES = Init("fill"), Init("fill", 1.0)
NORMS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)
USUAL_SPREAD = 0.02
# A parameter's name, and the setting of a Transformers configuration that holds its first value.
CONFIGURED_FILLS = {
    "logit_scale": "logit_scale_init_value",
    "layer_scale_parameter": "layer_scale_init_value",
    "lambda1": "layerscale_value",
}
RULES_HELP = (
    "'zeros', 'ones', ('normal', STD), ('uniform', BOUND), 'layer', or 'present' to keep it as constants"
)


class Stored:
    """Knows a tensor by its memory, so a tied one gets one name however the model reaches it."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._persistent = set(model.state_dict())
        self.tensors: dict[str, torch.Tensor] = {}
        self._aliases: dict[str, list[str]] = {}
        self._names: dict[object, str] = {}
        self.reaches: tuple[Reach, ...] = ()  # the model's and the loss's, once `declare` has run
        named = model.named_parameters(remove_duplicate=False), model.named_buffers(remove_duplicate=False)
        for name, tensor in chain(*named):
            first = self._names.setdefault(_memory(tensor), name)
            self.tensors.setdefault(first, tensor)
            self._aliases.setdefault(first, []).append(name)

    def reference(self, tensor: torch.Tensor) -> tuple[str, ValueType]:
        kind = ValueType(scalar_type(tensor.dtype), tuple(tensor.shape))
        if _memory(tensor) not in self._names:
            same = (n for n, t in self.tensors.items() if n not in self._aliases and _equal(t, tensor))
            name = next(same, f"#{len(self.tensors) - len(self._aliases)}")
            self.tensors.setdefault(name, tensor)
            return name, kind
        return self._names[_memory(tensor)], kind

    def batch_counter(self, running_mean: str) -> torch.Tensor:
        name = running_mean.removesuffix("running_mean") + "num_batches_tracked"
        if name not in self.tensors:
            raise Cannot("keep running statistics with nn.BatchNorm1d or nn.BatchNorm2d")
        return self.tensors[name]

    def is_own_constant(self, name: str) -> bool:
        """Whether the user's own code, and no training or library, gave a saved tensor its values."""
        if name not in self._persistent:
            return False
        tensor = self.tensors[name]
        if isinstance(tensor, nn.Parameter) and (tensor.requires_grad or _layer_rule(self._model, name)):
            return False
        layer = self._model.get_submodule(name.rpartition(".")[0])
        return not isinstance(layer, NORMS) and not type(layer).__module__.startswith(LIBRARIES)

    def declare(
        self,
        used: Collection[str],
        updated: Collection[str],
        pretrained: bool | Collection[bytes],
        rules: Mapping[str, Rule],
        loss: object = None,
    ) -> tuple[tuple[StoredTensor, ...], dict[bytes, NDArray[Any]]]:
        """The program's tensors, and the base that some of them start from."""
        names = [name for aliases in self._aliases.values() for name in aliases]
        self.reaches = Reach(self._model), Reach(loss, "loss")
        names += [held.name for reach in self.reaches for held in reach.held]  # a rule declares these
        for pattern in rules:
            if not any(fnmatch.fnmatchcase(name, pattern) for name in names):
                raise InputError(f"the init pattern {pattern!r} matches no parameter or buffer of the model")
        declared, base, ruleless = [], {}, []
        for name, tensor in self.tensors.items():
            if (name not in used and name not in self._persistent) or not tensor.numel():
                continue
            init = self._init(name, pretrained, rules)
            if init is None:
                ruleless.append(name)
                continue
            if init.rule == "base":
                base[init.data] = as_program_array(tensor)
            trained = isinstance(tensor, nn.Parameter) and tensor.requires_grad
            kind: Any = "parameter" if trained else "buffer" if name in updated else "frozen"
            dtype: Any = as_program_array(tensor).dtype.name
            aliases = tuple(alias for alias in self._aliases.get(name, [])[1:] if alias in self._persistent)
            internal = name not in self._persistent
            declared.append(StoredTensor(name, kind, tuple(tensor.shape), init, dtype, aliases, internal))
        if ruleless:
            raise InputError(
                f"there is no rule to initialise {', '.join(ruleless)}. The module's present weights are not "
                f"used, since an auditor must derive the initial ones. Pass init={{{ruleless[0]!r}: RULE}} "
                f"with {RULES_HELP}; or name published weights with base="
            )
        if not pretrained and any(
            t.kind == "frozen" and t.init.rule in ("uniform", "normal") for t in declared
        ):
            warnings.warn(
                "the frozen parameters are drawn at random, and their present values are not used; "
                "name published weights with base= to keep them",
                stacklevel=5,
            )
        return tuple(declared), base

    def _init(
        self, name: str, pretrained: bool | Collection[bytes], rules: Mapping[str, Rule]
    ) -> Init | None:
        tensor, names = self.tensors[name], self._aliases.get(name, [])
        chosen = next((r for p, r in rules.items() if any(fnmatch.fnmatchcase(n, p) for n in names)), None)
        if chosen == "present" and pretrained is True and self.is_own_constant(name):
            chosen = None  # the base holds it, so it need not be public
        if chosen not in (None, "layer"):
            return _declared_rule(chosen, tensor)
        if chosen is None and pretrained and name in self._persistent and "lora_" not in name:
            digest = tensor_digest(as_program_array(tensor))
            if pretrained is True or digest in pretrained:
                return Init("base", data=digest)
        by_layer = _layer_rule(self._model, name) if names else None
        return by_layer or (
            _bare_rule(self._model, name) if isinstance(tensor, nn.Parameter) else present(tensor)
        )


def matches(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def require_float32_on_cpu(model: nn.Module) -> None:
    for name, tensor in model.named_parameters():
        if tensor.device.type != "cpu":
            raise InputError(f"{name} is on {tensor.device}; keep the model on the CPU, and pass a device")
        if tensor.dtype != torch.float32:
            raise InputError(f"the parameter {name} is {tensor.dtype}; convert the model with .float()")


@contextmanager
def ordinary_tensors(model: nn.Module) -> Iterator[None]:
    """Copies stand in for tensors that were made in inference mode, which autograd cannot use."""
    tables: list[dict[str, Any]] = [t for part in model.modules() for t in (part._parameters, part._buffers)]
    held = [(table, name, x) for table in tables for name, x in table.items() if x is not None]
    held = [(table, name, x) for table, name, x in held if not nn.parameter.is_lazy(x) and x.is_inference()]
    copies = {id(x): copy.deepcopy(x) for _, _, x in held}
    try:
        for table, name, tensor in held:
            table[name] = copies[id(tensor)]
        yield
    finally:
        for table, name, tensor in held:
            table[name] = tensor


def as_program_array(tensor: torch.Tensor) -> NDArray[Any]:
    """In one of a program's three types."""
    inexact = tensor.is_floating_point()
    return tensor.detach().to(torch.float32 if inexact else getattr(torch, scalar_type(tensor.dtype))).numpy()


def _memory(tensor: torch.Tensor) -> object:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.dtype == b.dtype and torch.equal(a, b)


def present(tensor: torch.Tensor) -> Init:
    array = as_program_array(tensor)
    if (array == array.flat[0]).all() and abs(float(array.flat[0])) < 2**53:
        return Init("fill", float(array.flat[0]))
    return Init("literal", data=array.tobytes())


def _declared_rule(rule: Rule | None, tensor: torch.Tensor) -> Init:
    match rule:
        case Init():
            return rule
        case "zeros" | "ones":
            return ZEROS if rule == "zeros" else ONES
        case "present":
            return present(tensor)
        case ("normal" | "uniform" | "fill" as name, int() | float() as value):
            return Init(name, float(value))
    raise InputError(f"{rule!r} is not an init rule; use {RULES_HELP}")


def _layer_rule(model: nn.Module, name: str) -> Init | None:
    """The distribution from which the layer's own constructor draws."""
    path, _, own = name.rpartition(".")
    layer: Any = model.get_submodule(path)
    kind = type(layer).__name__
    if ".lora_B." in f".{name}" or ".lora_embedding_A." in f".{name}":
        return ZEROS
    if ".lora_embedding_B." in f".{name}":
        return Init("normal", 1.0)
    if isinstance(layer, NORMS) or kind.endswith(("LayerNorm", "RMSNorm")):
        zeros = dict.fromkeys(("bias", "running_mean", "num_batches_tracked"), ZEROS)
        return (zeros | {"weight": ONES, "running_var": ONES}).get(own)
    if isinstance(layer, nn.MultiheadAttention):
        shape = getattr(layer, own).shape
        return Init("uniform", math.sqrt(6 / sum(shape))) if own.endswith("weight") else ZEROS
    if isinstance(layer, nn.RNNBase | nn.RNNCellBase):
        return Init("uniform", 1 / math.sqrt(layer.hidden_size))
    if isinstance(layer, nn.Bilinear):
        return Init("uniform", 1 / math.sqrt(layer.in1_features))
    if own not in ("weight", "bias"):
        return None
    # A Transformers model draws its layers again, with the spread that its configuration names.
    spread = _configured(model, path, "initializer_range")
    if spread and (isinstance(layer, nn.Linear | nn.Embedding) or kind == "Conv1D"):
        drawn = Init("normal", spread, zero_row=getattr(layer, "padding_idx", None))
        return drawn if own == "weight" else ZEROS
    if isinstance(layer, nn.Linear | nn.modules.conv._ConvNd):
        return Init("uniform", 1 / math.sqrt(layer.weight[0].numel()))
    if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
        return Init("normal", 1.0, zero_row=layer.padding_idx)
    return Init("fill", float(layer.init)) if isinstance(layer, nn.PReLU) else None


def _bare_rule(model: nn.Module, name: str) -> Init | None:
    """For the parameters that Transformers' models keep outside any of torch's layers."""
    path, _, own = name.rpartition(".")
    if name.startswith("#") or not type(model.get_submodule(path)).__module__.startswith("transformers."):
        return None
    if own.endswith(("_token", "_tokens", "_embedding", "_embeddings", "bias_table")):
        return Init("normal", _configured(model, path, "initializer_range") or USUAL_SPREAD)
    if own in CONFIGURED_FILLS and (value := _configured(model, path, CONFIGURED_FILLS[own])):
        return Init("fill", value)
    return ZEROS if own.endswith("bias") else None


def _configured(model: nn.Module, path: str, setting: str) -> float:
    """From the configuration of the innermost module on the path that has it, or else 0."""
    if "lora_" in path:
        return 0.0
    parts = path.split(".")
    owners = [model.get_submodule(".".join(parts[:depth])) for depth in range(len(parts))]
    values = [getattr(getattr(owner, "config", None), setting, 0.0) for owner in owners]
    return float(next(filter(None, reversed(values)), 0.0))
