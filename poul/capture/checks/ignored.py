"""A model's present weights, which a seal would drop. Trained ones are refused before training."""

from collections.abc import Collection

from torch import Tensor, nn

from poul.capture.stored import Stored, matches
from poul.engine.network.program.program import Program
from poul.engine.network.program.tensors import Init
from poul.protocol.errors import InputError

ROUNDING = 1.001
LEAST_SIDE, MOST_DRIFT = 8, 8.0  # independent draws drift further about once in a billion times
MANY = 32  # so many uniform draws all lie in the inner half once in four billion times


def refuse_trained_weights(
    program: Program, model: nn.Module, stored: Stored, declared: Collection[str]
) -> None:
    """Initialisers leave a bias or a norm's weight alone, or fill it. Training gives each element a value."""
    rules = {tensor.name: tensor.init for tensor in program.tensors if not matches(tensor.name, declared)}

    def is_trained(name: str, values: Tensor) -> bool:
        if name not in rules or values.dim() != 1 or len(set(values.tolist())) <= max(1, len(values) // 2):
            return False
        weight = name.replace("bias", "weight")
        was_written = values._version > 1  # the constructor's own draw is the first
        beside_other_weights = weight in rules and _is_beyond(stored.tensors[weight], rules[weight])
        return _is_beyond(values, rules[name]) or (was_written and beside_other_weights)

    tables = {id(module.weight) for module in model.modules() if isinstance(module, nn.Embedding)}
    for name, parameter in model.named_parameters():
        is_drawn_table = id(parameter) in tables and name in rules and rules[name].rule == "normal"
        if is_trained(name, parameter) or (is_drawn_table and _columns_drift(parameter.detach())):
            raise InputError(
                f"the module's weights look trained, as {name} does, but a run starts from weights drawn "
                "from its seed. Pass base=True, or the safetensors file that you loaded, to start from "
                "them; or base=False to train from scratch"
            )


def _columns_drift(table: Tensor) -> bool:
    """Learnt embeddings share a direction. The columns of drawn ones have one mean, up to chance."""
    if not table.is_cpu or min(table.shape) < LEAST_SIDE:
        return False
    return bool(len(table) * table.mean(0).var() > MOST_DRIFT * table.var())


def _is_beyond(values: Tensor, rule: Init) -> bool:
    """Whether the rule could not have given them."""
    if rule.rule == "fill":
        return bool((values != rule.value).any())
    return rule.rule == "uniform" and bool(values.abs().max() > ROUNDING * rule.value)


def unused_weights(program: Program, model: nn.Module, declared: Collection[str]) -> list[str]:
    """A warning, unless the parameters are as their layers' constructors left them."""
    rules = {tensor.name: tensor.init for tensor in program.tensors if not matches(tensor.name, declared)}
    for name, parameter in model.named_parameters():
        if name in rules and not _is_as_constructed(parameter, rules[name]):
            return [
                f"the module's present weights are not used, though something has set {name}: each shard "
                "draws its own from the seed. Pass base=True to start from them, or else base=False"
            ]
    return []


def _is_as_constructed(parameter: Tensor, rule: Init) -> bool:
    """No values rule out a normal draw, so there only the number of writes tells."""
    if rule.rule == "normal":
        return not parameter.is_inference() and parameter._version == 1 + (rule.zero_row is not None)
    values = parameter.detach()
    is_narrow = (
        values.numel() >= MANY and rule.rule == "uniform" and bool(values.abs().max() < rule.value / 2)
    )
    return not _is_beyond(values, rule) and not (is_narrow and values.dim() > 1)
