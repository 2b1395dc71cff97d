"""The model and the default settings for a column of texts. docs/text.md lists them."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from poul.data import Options, Records
from poul.data.texts.tokenizer import Tokenizer
from poul.protocol.errors import InputError
from poul.support.pretrained import Published
from poul.trainer.journal.ledger import Ledger
from poul.trainer.store.paths import Paths

HEAD = {"shards": 2, "slices": 3, "batch_size": 64, "lr": 0.005, "segment": 500}
LORA = {"shards": 2, "slices": 3, "epochs": 3, "batch_size": 8, "lr": 0.001, "warmup": 0.05, "clip": 1.0}
HEAD_EPOCHS, HEAD_STEPS = 10, 300  # at least, for a shard
FEW_RECORDS = 200  # for a shard; slicing fewer saves next to nothing
TOKENS_AT_ONCE = 512  # in a micro-batch, whose logits take 200 KB a token in GPT-2
LARGEST_RANK = 1024


def for_texts(
    data: object, model: Any, base: object, lora: int | None, settings: Mapping[str, Any]
) -> tuple[Any, Any]:
    """The model and the settings. Both stay as they are, unless poul is to build a language model."""
    texts = isinstance(data, Records) and data.schema.tokens
    if lora is not None and not (texts and isinstance(model, str)):
        raise InputError("--lora goes with --text COL and --base MODEL, from which poul builds the model")
    if not texts or not isinstance(data, Records):
        return model, settings
    if not isinstance(base, str | PathLike):
        raise InputError("these records are a pretrained model's tokens; give its name or folder as base=")
    Tokenizer.sealed(data.schema, base)
    if not isinstance(model, str):
        return model, settings
    if model != "mlp":
        raise InputError("with --text, the model is that of --base; leave out --model")
    chosen = _settings(data, lora, settings)
    return _model(data, base, lora), chosen


def with_tokenizer(options: Options, root: Path) -> Options:
    """For further rows of a run. A run of texts finds its tokenizer with its base."""
    ledger = Ledger(Paths(root))
    return replace(options, base=Published(ledger.recipe, root).files()) if ledger.schema.tokens else options


def _model(records: Records, base: str | PathLike[str], lora: int | None) -> Any:
    if lora is not None and (not isinstance(lora, int) or not 1 <= lora <= LARGEST_RANK):
        raise InputError(f"--lora is a rank from 1 to {LARGEST_RANK:,}, such as 8")
    if records.schema.causal and not lora:
        raise InputError(
            "give a rank, such as --lora 8, to learn to continue the texts, or --label COL to classify them"
        )
    from poul.capture.language import language_model

    return language_model(base, records.schema, lora)


def _settings(records: Records, lora: int | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """They follow the number of records and the declared length, and no text."""
    if records.schema.causal and not str(given.get("aggregation", "soft")).startswith("soft"):
        raise InputError("a causal model's shards average their logits; leave out --aggregation")
    settings: dict[str, Any] = dict(LORA if lora else HEAD)
    if "capacity" in given:
        del settings["shards"]
    shards, batch = (given.get(name, settings.get(name, 1)) for name in ("shards", "batch_size"))
    if not all(isinstance(number, int) and number > 0 for number in (shards, batch)):
        return settings | dict(given)  # the plan names the fault
    if (members := max(1, records.count // shards)) < FEW_RECORDS:
        settings["slices"] = 1
    if not lora:
        settings["epochs"] = max(HEAD_EPOCHS, -(-HEAD_STEPS * min(batch, members) // members))
    elif "dp_noise" not in given:
        most = max(1, TOKENS_AT_ONCE // records.layout.fields[0].shape[0])
        settings["micro_batches"] = batch // max(size for size in range(1, most + 1) if not batch % size)
    if records.schema.causal:
        settings["accumulation"] = "next-tokens"
    return settings | dict(given)
