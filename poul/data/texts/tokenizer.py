"""From texts to a record's tokens, as docs/spec/records.md defines it. It needs `tokenizers` alone."""

import json
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from poul.data.options import Base, Options
from poul.data.words import INVISIBLE
from poul.protocol.errors import InputError, require_extra
from poul.protocol.pretrained import file_digest
from poul.protocol.schema import IGNORED, MOST_TOKENS, NEXT_TOKENS, TOKEN_IDS, TOKEN_MASK, Schema, Tokens
from poul.support.pretrained import base_directory

TOKENIZER, CONFIG = "tokenizer.json", "config.json"
DEFAULT_LENGTH = 128
TEXTS_AT_ONCE = 512
NO_BREAK_SPACES = dict.fromkeys((0x00A0, 0x202F), " ")


def tidy_text(text: str) -> str:
    """Undoes what saving a file may do to a text."""
    lines = unicodedata.normalize("NFC", text).replace("\r\n", "\n").replace("\r", "\n")
    return lines.translate(NO_BREAK_SPACES).strip().strip(INVISIBLE).strip()


def model_limit(config: Mapping[str, Any]) -> int:
    positions = _number(config, "max_position_embeddings", "n_positions") or MOST_TOKENS
    unused = 2 if "roberta" in str(config.get("model_type")) and positions > 4 else 0  # it counts from 2
    return min(MOST_TOKENS, positions - unused)


def refuse_cutting(longest: int, length: int, limit: int, option: str) -> None:
    """For a length that the user did not choose."""
    if length < min(longest, limit):
        roomy = min(limit, 1 << (longest - 1).bit_length())
        raise InputError(
            f"the longest text has {longest:,} tokens, and a record holds {length:,} unless you say "
            f"otherwise. Give {option}{roomy} for more room, or {option}{length} to cut the texts"
        )


def refuse_cutting_later(longest: int, length: int) -> None:
    """For a run that was given no length. Any but the default is then the model's own limit."""
    if longest > length == DEFAULT_LENGTH:
        raise InputError(
            f"the longest new text has {longest:,} tokens, and the run's records hold {length:,}. Shorten or "
            f"split them, or record a successor with a higher --max-length, or with {length} to cut them"
        )


def length_bound(config: Mapping[str, Any], declared: int | None, option: str) -> int:
    """It is sealed, so it comes from the user or from the model's configuration, and never from the texts."""
    most = model_limit(config)
    if declared is not None and (not isinstance(declared, int) or not 2 <= declared <= most):
        raise InputError(f"{option} must be a number of tokens from 2 to {most:,} for this model")
    return declared or min(DEFAULT_LENGTH, most)


def pad_token(config: Mapping[str, Any]) -> int:
    return _number(config, "pad_token_id", "eos_token_id") or 0


class Tokenizer:
    def __init__(self, stored: bytes, tokens: Tokens, length: int, limit: int = 0) -> None:
        """`limit` is the model's own, where poul chose the length."""
        self.limit = limit
        self.tokens, self.length, self._library = tokens, length, _parsed(stored)
        self._room = length - self._library.num_special_tokens_to_add(False)
        if self._room < 1:
            raise InputError(f"a length of {length} leaves no room beside this tokenizer's own marks")

    @classmethod
    def choose(cls, options: Options) -> "Tokenizer":
        """For a new schema. Nothing here depends on the texts."""
        if options.base is None:
            raise InputError("--text needs --base MODEL: a pretrained model's name on the hub, or its folder")
        stored, config = _file(options.base, TOKENIZER), _config(options.base)
        length = length_bound(config, options.max_length, "--max-length")
        limit = 0 if options.max_length else model_limit(config)
        end = None if options.label_columns else _number(config, "eos_token_id")
        return cls(stored, Tokens(file_digest(stored), pad_token(config), end), length, limit)

    @classmethod
    def sealed(cls, schema: Schema, base: Base | None) -> "Tokenizer":
        assert schema.tokens
        if base is None:
            raise InputError(
                "the records are texts, stored as a pretrained model's tokens. Name that model with "
                "--base MODEL (base= in Python): its name on the hub, or its folder"
            )
        stored = _file(base, TOKENIZER)
        if file_digest(stored) != schema.tokens.tokenizer:
            raise InputError(
                f"the {TOKENIZER} of {_named(base)} is not the one that the run was sealed with; "
                "give the same model with --base, in the version that the trainer used"
            )
        return cls(stored, schema.tokens, schema.layout.fields[0].shape[0])

    def encode(self, texts: Sequence[str]) -> Iterator[tuple[list[int], int]]:
        """Each text's tokens, and the length that would hold all of them."""
        library, end = self._library, self.tokens.end
        for start in range(0, len(texts), TEXTS_AT_ONCE):
            some = [tidy_text(text) for text in texts[start : start + TEXTS_AT_ONCE]]
            for encoding in library.encode_batch_fast(some, add_special_tokens=False):
                needed = len(encoding) + self.length - self._room
                encoding.truncate(self._room)
                ids = library.post_process(encoding).ids
                if end is not None and len(ids) < self.length and ids[-1:] != [end]:
                    ids.append(end)
                yield ids or [self.tokens.pad], needed

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._library.decode(ids))

    def arrays(self, texts: Sequence[str]) -> dict[str, NDArray[Any]]:
        return self.padded([ids for ids, _ in self.encode(texts)])

    def padded(self, sequences: Sequence[Sequence[int]]) -> dict[str, NDArray[Any]]:
        """The fields of a record. A classifier's layout passes over the last."""
        mask = np.arange(self.length) < np.array([len(ids) for ids in sequences])[:, None]
        tokens = np.full(mask.shape, self.tokens.pad, np.int32)
        tokens[mask] = [token for ids in sequences for token in ids]
        return {TOKEN_IDS: tokens, TOKEN_MASK: mask, NEXT_TOKENS: np.where(mask, tokens, IGNORED)}


def _parsed(stored: bytes) -> Any:
    require_extra("text", "reading texts", "tokenizers")
    import tokenizers

    try:
        library = tokenizers.Tokenizer.from_buffer(stored)
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"the base's {TOKENIZER} cannot be read; download it again") from error
    library.no_padding()
    library.no_truncation()
    if getattr(library.model, "dropout", None):
        library.model.dropout = None
    return library


def _named(base: Base) -> str:
    return "the base" if isinstance(base, Mapping) else str(base)


def _file(base: Base, name: str) -> bytes:
    try:
        if isinstance(base, Mapping):
            return base[name]
        return (base_directory(base, weights=False) / name).read_bytes()
    except (KeyError, FileNotFoundError):
        raise InputError(
            f"{_named(base)} has no {name}; load the model and its tokenizer in Transformers, and write "
            "both to one folder with save_pretrained"
        ) from None


def _config(base: Base) -> Mapping[str, Any]:
    stored = _file(base, CONFIG)
    try:
        return dict(json.loads(stored))
    except (ValueError, TypeError) as error:
        raise InputError(f"the {CONFIG} of {_named(base)} is not a JSON object; download it again") from error


def _number(config: Mapping[str, Any], *keys: str) -> int | None:
    """The first that the configuration has. It may list several ends of a text."""
    values = (config.get(key) for key in keys)
    firsts = (value[0] if isinstance(value, list) and value else value for value in values)
    return next((value for value in firsts if isinstance(value, int) and 0 <= value < 2**31), None)
