"""Tiny published models, and runs on them."""

import warnings

import pytest
import torch

import poul

transformers = pytest.importorskip("transformers")
peft = pytest.importorskip("peft")

WORDS, COUNT = 24, 13  # two shards of an odd number of records are never equal
PLAN = {"slices": 1, "epochs": 2, "batch_size": 4, "lr": 0.03, "seed": 1}
TOKENS = torch.randint(1, WORDS, (COUNT, 5), generator=torch.Generator().manual_seed(0))


def publish_gpt2(directory, seed=0):
    """A directory as a publisher leaves it, with a tokenizer."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    torch.manual_seed(seed)
    sizes = {"vocab_size": WORDS, "n_positions": 12, "n_embd": 8, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, initializer_range=0.3)
    transformers.GPT2LMHeadModel(config).save_pretrained(directory)
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(directory)
    return directory


def record(path, model, labels=None, **options):
    data = [
        {"input_ids": row, "labels": row if labels is None else labels[n]} for n, row in enumerate(TOKENS)
    ]
    with warnings.catch_warnings(action="ignore"):
        run = poul.Run.create(
            path, data=data, ids=[f"p{n}" for n in range(COUNT)], model=model, **PLAN | options
        )
    run.train()
    return run


def logits(model):
    with torch.no_grad():
        return model.eval()(input_ids=TOKENS).logits
