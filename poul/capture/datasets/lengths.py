"""A data set whose items hold lists of tokens of different lengths."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from poul.capture.datasets.describing import Targets, arguments_of, describe, target_keys
from poul.capture.datasets.items import Key, as_array, field_keys, keys_of
from poul.capture.datasets.reading import first_item, named_entries, read_dataset
from poul.capture.language import continues_texts
from poul.data import Records, Schema
from poul.data.people import RecordMetadata
from poul.data.texts.padding import cut_warning, is_padded, is_whole, pad_or_cut, padding_value
from poul.data.texts.tokenizer import length_bound, model_limit, pad_token, refuse_cutting
from poul.protocol.errors import InputError
from poul.protocol.layout import Task
from poul.protocol.schema import NEXT_TOKENS, TOKEN_IDS, TOKEN_MASK, TOKENS_FORMAT, Padding

SEES_PADDING = (
    "items of different lengths are padded with {} to {} tokens, and the model takes no attention_mask "
    "that would tell it so; it must pass over the padding itself"
)


@dataclass(frozen=True)
class Padded:
    """The data set, with the parts that `fills` names at one length."""

    data: Any
    padding: Padding
    fills: Mapping[Key, int]

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, number: int) -> Any:
        item = self.data[number]
        parts: dict[Key, Any] = {key: item[key] for key in keys_of(item) if key is not None}
        if (ids := _tokens(parts.get(TOKEN_IDS))) is not None:
            if not len(ids):
                raise InputError(f"item {number} of the data has no tokens; leave it out")
            if TOKEN_MASK in self.fills:
                parts.setdefault(TOKEN_MASK, np.ones(len(ids), np.int64))
            if self.padding.continues and NEXT_TOKENS not in parts:
                mask = np.asarray(parts.get(TOKEN_MASK, True), bool)
                parts[NEXT_TOKENS] = np.where(mask, ids.astype(np.int64), self.fills[NEXT_TOKENS])
        for key in self.fills.keys() & parts.keys():
            if (tokens := _tokens(parts[key])) is not None:
                parts[key] = pad_or_cut(tokens, self.padding.length, self.fills[key])
        return parts if isinstance(item, Mapping) else tuple(parts.values())


def _tokens(value: object) -> Any:
    array = as_array(value)
    return array if array is not None and array.ndim == 1 and is_whole(array) else None


def token_lengths(data: Any) -> dict[Key, list[int]]:
    """For each part that is a list of whole numbers in every item."""
    item = first_item(data)
    keys = [key for key in keys_of(item) if key is not None and _tokens(item[key]) is not None]
    lengths: dict[Key, list[int]] = {key: [] for key in keys}
    for item in (data[number] for number in range(len(data) if keys else 0)):
        for key in list(lengths):
            if key in keys_of(item) and (tokens := _tokens(item[key])) is not None:
                lengths[key].append(len(tokens))
            else:
                del lengths[key]  # reading the item will name the fault
    return lengths


def first_padded(
    data: Any,
    metadata: RecordMetadata,
    model: Any,
    loss: object,
    targets: Targets,
    task: Task | None,
    max_length: int | None,
) -> Records | None:
    """None for items of one shape, unless a length is declared."""
    lengths = token_lengths(data) if max_length is not None or not hasattr(data, "tensors") else {}
    texts = lengths.get(TOKEN_IDS)
    varying = [key for key, own in lengths.items() if min(own) < max(own)]
    if not varying and max_length is None:
        return None
    keys = [
        key for key, own in lengths.items() if key in varying or own == texts or (not texts and not varying)
    ]
    if not keys:
        raise InputError("max_length is for items that hold lists of tokens, and these hold none")
    config = model.config.to_dict() if hasattr(getattr(model, "config", None), "to_dict") else {}
    wanted = target_keys(first_item(data), targets)
    continues = bool(texts) and not wanted and loss is None and continues_texts(model)
    padding = Padding(length_bound(config, max_length, "max_length"), pad_token(config), continues)
    if max_length is None:
        longest = max(max(lengths[key]) for key in keys)
        refuse_cutting(longest, padding.length, model_limit(config), "max_length=")
    fills = {key: padding_value(str(key), key in wanted, padding) for key in keys}
    if continues:
        fills[NEXT_TOKENS] = padding_value(NEXT_TOKENS, True, padding)
    if masked := bool(texts) and not isinstance(model, str) and TOKEN_MASK in arguments_of(model):
        fills[TOKEN_MASK] = 0
    padded = Padded(data, padding, fills)
    schema, notes = describe(padded, model, loss, targets, task, named_entries(data, metadata))
    schema = msgspec.structs.replace(schema, format=TOKENS_FORMAT, padding=padding)
    if not masked:
        notes.append(SEES_PADDING.format(padding.pad if texts else 0, padding.length))
    remedy = "Raise max_length, if the model takes more, to keep more."
    records = read_dataset(padded, schema, metadata)
    return replace(records, warnings=[*notes, *_cuts(lengths, padded, remedy), *records.warnings])


def further_padded(data: Any, metadata: RecordMetadata, schema: Schema) -> Records:
    assert schema.padding
    padding, keys = schema.padding, field_keys(schema, first_item(data))
    if padding.continues:
        keys[NEXT_TOKENS] = NEXT_TOKENS
    fields = [field for field in schema.layout.fields if is_padded(field, padding)]
    padded = Padded(
        data, padding, {keys[f.name]: padding_value(f.name, f.role == "target", padding) for f in fields}
    )
    records = read_dataset(padded, schema, metadata)
    lengths = token_lengths(data)
    longest = max((max(own) for key, own in lengths.items() if key in padded.fills), default=0)
    cuts = _cuts(lengths, padded, "The run has sealed that length.")
    longest_cut = longest if cuts else 0
    return replace(records, warnings=[*cuts, *records.warnings], longest_cut=longest_cut)


def _cuts(lengths: Mapping[Key, list[int]], padded: Padded, remedy: str) -> list[str]:
    """Also as a Python warning, since nothing else would show the loss."""
    longest = np.max([own for key, own in lengths.items() if key in padded.fills] or [[0]], axis=0)
    if not (count := int((longest > padded.padding.length).sum())):
        return []
    message = f"{cut_warning(count, int(longest.max()), padded.padding.length)} {remedy}"
    warnings.warn(message, stacklevel=5)
    return [message]
