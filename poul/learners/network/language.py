"""The model and the default settings for a column of texts. docs/spec/settings.md lists them."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

from poul.data import Records
from poul.data.texts.tokenizer import Tokenizer
from poul.learners.family import TEXTS_HAVE_A_MODEL, ModelChoice
from poul.learners.network.sizing import Course, sized
from poul.protocol.errors import InputError

HEAD = {"batch_size": 64, "lr": 0.005, "segment": 500}
LORA = {"batch_size": 8, "lr": 0.001, "warmup": 0.05, "clip": 1.0}
CLASSIFIER_RATES = {"lr": 0.002, "head_lr": 0.02}  # they need the warm-up, or hidden units die
HEAD_COURSE = Course(epochs=10, steps=300, slices=3, shard_records=5000)
# One shard, so that the adapter that is served is the one that was measured.
CAUSAL_COURSE = Course(
    epochs=3, steps=200, slices=3, shard_records=sys.maxsize, slice_records=1000, most_epochs=8
)
CLASSIFIER_COURSE = CAUSAL_COURSE._replace(steps=750, most_epochs=15)
LARGEST_RANK = 1024


def for_texts(choice: ModelChoice, records: Records | None) -> ModelChoice:
    """The choice stays as it is, unless poul is to build a language model."""
    model, base, lora = choice.model, choice.base, choice.lora
    texts = records if records and records.schema.tokens else None
    if lora is not None and not (texts and isinstance(model, str)):
        raise InputError("--lora goes with --text COL and --base MODEL, from which poul builds the model")
    if not texts:
        return choice
    if not isinstance(base, str | PathLike):
        raise InputError("these records are a pretrained model's tokens; give its name or folder as base=")
    Tokenizer.sealed(texts.schema, base)
    if not isinstance(model, str):
        return choice
    if model != "mlp":
        raise InputError(TEXTS_HAVE_A_MODEL)
    _check_choices(texts, lora, choice.settings)
    from poul.capture.language import language_model, texts_at_once

    module = language_model(base, texts.schema, lora)
    at_once = texts_at_once(module, texts.schema) if lora else None
    rates = CLASSIFIER_RATES if lora and not texts.schema.causal and "lr" not in choice.settings else {}
    return replace(choice, model=module, settings=_settings(texts, {**rates, **choice.settings}, at_once))


def _check_choices(records: Records, lora: int | None, given: Mapping[str, Any]) -> None:
    if lora is not None and (not isinstance(lora, int) or not 1 <= lora <= LARGEST_RANK):
        raise InputError(f"--lora is a rank from 1 to {LARGEST_RANK:,}, such as 8")
    if records.schema.causal and not lora:
        raise InputError(
            "give a rank, such as --lora 8, to learn to continue the texts, or --label COL to classify them"
        )
    if records.schema.causal and not str(given.get("aggregation", "soft")).startswith("soft"):
        raise InputError("a causal model's shards average their logits; leave out --aggregation")


def _settings(records: Records, given: Mapping[str, Any], at_once: int | None) -> dict[str, Any]:
    """They follow the model and the number of records, and no text. `at_once` is None for a head."""
    settings: dict[str, Any] = dict(LORA if at_once else HEAD)
    course = CAUSAL_COURSE if records.schema.causal else CLASSIFIER_COURSE if at_once else HEAD_COURSE
    given = sized(given, records.count, settings["batch_size"], course)
    batch = given.get("batch_size", settings["batch_size"])
    if at_once and "dp_noise" not in given and isinstance(batch, int) and batch > 0:
        settings["micro_batches"] = batch // max(size for size in range(1, at_once + 1) if not batch % size)
    if records.schema.causal:
        settings["accumulation"] = "next-tokens"
    return settings | dict(given)
