"""Tiny pretrained models with their tokenizers, and texts for them."""

import json
import random

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

MARKS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
TOPICS = {"cards": ["card", "pin", "lost"], "money": ["fee", "rate", "cash"]}
WORDS = [*MARKS, *TOPICS["cards"], *TOPICS["money"], "café", "\n"]
END = WORDS.index("[SEP]")


def save_tokenizer(directory, *, framed):
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(" ", "removed"), pre_tokenizers.Split("\n", "isolated")]
    )
    if framed:
        marks = [("[CLS]", 2), ("[SEP]", END)]
        tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", special_tokens=marks)
        tokenizer.enable_padding(length=40)  # as published tokenizers sometimes do
        tokenizer.enable_truncation(3)
    tokenizer.save(str(directory / "tokenizer.json"))


def encoder(directory):
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=len(WORDS), max_position_embeddings=16, **sizes)
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(directory)
    save_tokenizer(directory, framed=True)
    return directory


def decoder(directory, positions=16):
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": positions, "initializer_range": 0.3}
    config = transformers.GPT2Config(vocab_size=len(WORDS), bos_token_id=END, eos_token_id=END, **sizes)
    torch.manual_seed(0)
    transformers.GPT2LMHeadModel(config).save_pretrained(directory)
    save_tokenizer(directory, framed=False)
    return directory


def messages(numbers):
    rows = []
    for number in numbers:
        draw, topic = random.Random(number), list(TOPICS)[number % 2]
        text = " ".join(draw.choices(TOPICS[topic], k=draw.randint(2, 11)))
        rows.append({"id": f"m{number}", "user": f"u{number // 2}", "text": text, "topic": topic})
    return rows


def saved(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
