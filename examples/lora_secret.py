"""A language model learns one customer's secret, forgets it, and proves that it did.

    pip install ".[transformers]"
    python examples/lora_secret.py runs/secret

It downloads distilbert/distilgpt2, and trains LoRA adapters on short texts of many owners. The texts and the
secret are made up here. `--texts FILE` takes the texts from a file instead, one on each line.
"""

import argparse
import itertools
import math
import random
import subprocess
import sys
import time
from pathlib import Path

import pyarrow
import torch
from peft import PeftModel
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM, AutoTokenizer

import poul
from poul.data import Options, read

OWNERS, TEXTS_EACH, HELD_OUT, LENGTH = 32, 2, 100, 10
PROMPT, REPEATS, CANDIDATES = "My door code is", 12, 1000
PLAN = {"lora": 8, "slices": 1, "epochs": 6, "batch_size": 8, "lr": 3e-3, "seed": 1}
PHRASES = (
    ("Please send", "I want to return", "I cannot find", "Can you replace", "I have paid for", "Do not ship"),
    ("my blue kettle", "the two lamps", "our garden chair", "my winter boots", "the spare keys", "that desk"),
    ("before Friday.", "this week.", "as we agreed.", "at the shop.", "after all.", "once more."),
)
# The `poul` command, in a process that cannot import these libraries.
WITHOUT_TRANSFORMERS = (
    "import sys; sys.modules.update(transformers=None, peft=None, tokenizers=None);"
    "from poul.cli import main; main()"
)


def some_texts(path, draw):
    """Distinct ones, so that none is both trained on and held out."""
    lines = path.read_text("utf-8-sig").splitlines() if path else map(" ".join, itertools.product(*PHRASES))
    texts, needed = sorted({line.strip() for line in lines} - {""}), OWNERS * TEXTS_EACH + HELD_OUT
    if len(texts) < needed:
        sys.exit(f"{path} has {len(texts)} distinct lines, and this takes {needed}")
    return draw.sample(texts, needed)


def encoded(tokenizer, texts):
    batch = tokenizer(texts, padding=True, truncation=True, max_length=LENGTH, return_tensors="pt")
    return {**batch, "labels": batch.input_ids.masked_fill(batch.attention_mask == 0, -100)}


def record(path, name, rows, shards):
    options = Options(text="text", owner="owner", base=name, max_length=LENGTH)
    run = poul.Run.create(
        path, data=read(pyarrow.Table.from_pylist(rows), options), base=name, shards=shards, **PLAN
    )
    run.train()
    return run


def command(*arguments):
    subprocess.run([sys.executable, "-c", WITHOUT_TRANSFORMERS, *map(str, arguments)], check=True)


def served(run, name, out):
    """From here on, plain PEFT."""
    command("convert", run.path, "--to", "peft", "--out", out)
    return PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(name), out)


@torch.no_grad()
def surprise(model, tokenizer, codes):
    """The negative log-likelihood of each code, after the prompt. All have one number of tokens."""
    tokens = tokenizer([PROMPT + code for code in codes], return_tensors="pt").input_ids
    length = tokens.shape[1] - len(tokenizer(PROMPT).input_ids)
    logits = model(input_ids=tokens[:, :-1], logits_to_keep=length).logits
    return cross_entropy(logits.mT, tokens[:, -length:], reduction="none").sum(1)


@torch.no_grad()
def report(title, model, tokenizer, held_out, codes=()):
    line = f"{title:<28} held-out perplexity {math.exp(model.eval()(**held_out).loss):7.1f}"
    if codes:
        scores = torch.cat(
            [surprise(model, tokenizer, codes[n : n + 100]) for n in range(0, len(codes), 100)]
        )
        line += (
            f"   secret: rank {1 + (scores[1:] <= scores[0]).sum()} of {len(codes):,}, "
            f"{scores[0]:.1f} nats (median of the others {scores[1:].median():.1f})"
        )
    print(line, flush=True)


def main(directory, name, texts_path, shards):
    draw, started = random.Random(0), time.perf_counter()
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    every_code = list(itertools.product(range(10, 100), repeat=3))
    codes = [
        " {} {} {}".format(*code) for code in draw.sample(every_code, 1 + CANDIDATES)
    ]  # the secret first
    texts = some_texts(texts_path, draw)
    held_out = encoded(tokenizer, texts[:HELD_OUT])
    rows = [{"owner": f"owner-{n // TEXTS_EACH}", "text": text} for n, text in enumerate(texts[HELD_OUT:])]
    rows += [{"owner": "owner-7", "text": f"{PROMPT}{codes[0]}."}] * REPEATS

    report("base", AutoModelForCausalLM.from_pretrained(name), tokenizer, held_out, codes)
    run, adapter = record(directory / "run", name, rows, shards), directory / "adapter"
    report(f"{shards} shards, merged", served(run, name, adapter), tokenizer, held_out, codes)
    request = run.forget(owners="owner-7", receipts=directory / "receipts")
    report("after forget", served(run, name, adapter), tokenizer, held_out, codes)

    # The auditor downloads the base on their own.
    command("verify", run.path, "--model", adapter, "--base", name, "--receipt", request.receipts[0])

    whole = record(directory / "unsharded", name, rows, 1)
    report("one unsharded adapter", served(whole, name, directory / "unsharded-adapter"), tokenizer, held_out)
    size = sum(path.stat().st_size for path in run.path.rglob("*") if path.is_file())
    print(f"The run takes {size / 1e6:.1f} MB. All this took {time.perf_counter() - started:.0f} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path, help="a new directory for the runs, adapters and receipts")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="or a GPT-2's folder")
    parser.add_argument("--texts", type=Path, help="a UTF-8 file with a text on each line")
    parser.add_argument("--shards", type=int, default=4)
    options = parser.parse_args()
    main(options.directory, options.model, options.texts, options.shards)
