"""`peft`, one LoRA adapter with the mean of the shards' updates, and `transformers`, a whole model."""

from poul.convert.tensors import tensor_file
from poul.engine.model import Model
from poul.engine.network.program.tensors import StoredTensor
from poul.learners.network.pretrained import ADAPTER_SETTINGS, ADAPTER_WEIGHTS, MODEL_WEIGHTS
from poul.learners.network.pretrained.files import config_file, json_file, sealed_settings
from poul.learners.network.pretrained.weights import WRAPPED, Array, Weights
from poul.protocol.errors import Unsupported
from poul.protocol.pretrained import CONFIG

FOR_TORCH = {"format": "pt"}
LEFT_TO_THE_BASE = (CONFIG, "generation_config.json")  # with these, the directory would pass for a model


def to_peft(model: Model, salt: dict[str, str]) -> dict[str, bytes]:
    weights, pretrained = Weights(model), model.recipe.pretrained
    if not weights.updates:
        raise Unsupported("the model has no LoRA adapter; convert it --to transformers")
    tensors, ranks = _beside_factors(weights), {}
    has_biases = any(name not in weights.saved for name in tensors)
    for module, update in weights.updates.items():
        names, a, b = weights.factors(update)
        tensors |= {f"{module}.{names[0]}": a, f"{module}.{names[1]}": b}
        ranks[module] = len(a)
    rank = max(ranks.values())
    others = {f"^{module}": own for module, own in ranks.items() if own != rank}
    linear = [u for module, u in weights.updates.items() if f"{module}.lora_A.weight" in tensors]
    settings = {
        "peft_type": "LORA",
        "task_type": pretrained.task,
        "base_model_name_or_path": pretrained.name,
        "inference_mode": True,
        "target_modules": list(ranks),
        "modules_to_save": sorted(set(weights.saved.values())) or None,
        "bias": "all" if has_biases else "none",
        "fan_in_fan_out": any(update.transposed for update in linear),
        "r": rank,
        "lora_alpha": rank,  # the scale is in the factors
        "rank_pattern": others,
        "alpha_pattern": others,
    }
    files = {name: data for name, data in model.files.items() if name not in LEFT_TO_THE_BASE}
    stored = tensor_file({WRAPPED + name: array for name, array in tensors.items()}, FOR_TORCH | salt)
    return files | {ADAPTER_SETTINGS: json_file(settings), ADAPTER_WEIGHTS: stored}


def _beside_factors(weights: Weights) -> dict[str, Array]:
    """The modules that PEFT saves whole, and trained biases. All else must be the base's."""
    tensors = {}
    for name, tensor in weights.plain.items():
        module, _, own = name.rpartition(".")
        if name in weights.saved:
            tensors[name] = weights.mean(tensor)
        elif tensor.kind == "parameter" and own == "bias":
            tensors[f"{module}.base_layer.bias" if module in weights.updates else name] = weights.mean(tensor)
        elif tensor.kind != "frozen" or tensor.init.rule in ("uniform", "normal"):
            why = (
                "is drawn at random and not the base's" if tensor.kind == "frozen" else "changes in training"
            )
            raise Unsupported(
                f"an adapter cannot hold {name}, which {why}; convert --to transformers, "
                "or record with its module among LoraConfig's modules_to_save"
            )
    return tensors


def to_transformers(model: Model, salt: dict[str, str]) -> dict[str, bytes]:
    """An adapter is merged into the weights."""
    weights = Weights(model)
    if len(model.shards) > 1 and not weights.updates:
        raise Unsupported(
            f"the {len(model.shards):,} shards are whole models, which cannot be merged into one; "
            "record with one shard or with LoRA, or convert --to onnx"
        )
    first_names: dict[str, str] = {}  # Transformers ties the other names of a tensor again
    for name, tensor in weights.plain.items():
        first_names.setdefault(tensor.name, name)
        if tensor.aliases and (weights.update_of(name) or _is_untied(tensor)):
            raise Unsupported(
                f"the adapter changes one side of the tied weight {name}, so it cannot be merged; "
                "convert --to peft"
            )
    config = config_file(model)
    tensors = {name: weights.merged(name) for name in first_names.values()}
    return {**model.files, CONFIG: config, MODEL_WEIGHTS: tensor_file(tensors, FOR_TORCH | salt)}


def _is_untied(tensor: StoredTensor) -> bool:
    """PEFT has replaced one of the tied modules by a copy."""
    return any(".original_module." in alias for alias in (tensor.name, *tensor.aliases))


def serving_warnings(model: Model, is_adapter: bool) -> list[str]:
    warnings = []
    if len(model.shards) > 1:
        what = "updates and heads" if Weights(model).saved else "updates"
        warnings.append(
            f"this is the mean of {len(model.shards)} shards' {what}, while `poul predict` joins their "
            "answers. The two differ, so score these files before you serve them"
        )
    if is_adapter and (settings := sealed_settings(model)) and "model_type" not in settings:
        labels = settings.pop("id2label", None)
        changed = [f"num_labels={len(labels)}"] if isinstance(labels, dict) else []
        changed += [f"{key}={value!r}" for key, value in settings.items() if key != "architectures"]
        if changed:
            warnings.append(f"an adapter holds no configuration, so load its base with {', '.join(changed)}")
    return warnings
