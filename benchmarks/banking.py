"""A frozen sentence encoder on Banking77: accuracy, the cost of a request, and what variable lengths save.

    python benchmarks/banking.py banking77-train.csv.gz banking77-test.csv.gz

The files have the columns `text` and `category`. Times are processor seconds.
"""

import argparse
import csv
import gzip
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from transformers import AutoModel, AutoTokenizer

import poul
from poul.capture.language import PooledClassifier

REQUESTS = 5
PENALTIES = (1, 3, 10, 30, 100)  # scikit-learn's C, whose default is 1


def rows_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def command(*arguments):
    """Its JSON and its time, start-up included."""

    def spent():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, line = spent(), [sys.executable, "-m", "poul", *map(str, arguments), "--json"]
    done = subprocess.run(line, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout), spent() - before


def commands(options, directory):
    run = directory / "run"
    columns = ("--text", "text", "--label", "category")
    recorded, first = command("record", options.train, *columns, "--base", options.base, "--out", run)
    print(f"record: {first:.1f} s for {recorded['records']:,} texts and {recorded['steps']:,} steps")
    print(f"accuracy: {command('evaluate', run, options.test)[0]['accuracy']:.2%}")
    for number in random.Random(0).sample(range(recorded["records"]), REQUESTS):
        served, seconds = command("forget", run, "--id", number, "--receipts", directory / "receipts")
        print(f"forget: {seconds:.1f} s for {served['steps']:,} steps, {seconds / first:.1%} of record")


def embeddings(rows, tokenizer, encoder):
    """As sentence-transformers pools this model: the normalised mean."""
    order, found = (
        np.argsort([len(row["text"]) for row in rows]),
        torch.zeros(len(rows), encoder.config.hidden_size),
    )
    for part in np.array_split(order, -(-len(rows) // 64)):
        batch = tokenizer([rows[n]["text"] for n in part], padding=True, return_tensors="pt")
        with torch.no_grad():
            sums = (encoder(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1)
        found[part] = torch.nn.functional.normalize(sums)
    return found.numpy(), [row["category"] for row in rows]


def regression(options, _):
    tokenizer, encoder = AutoTokenizer.from_pretrained(options.base), AutoModel.from_pretrained(options.base)
    train, test = (embeddings(rows_of(path), tokenizer, encoder) for path in (options.train, options.test))
    for penalty in PENALTIES:
        score = LogisticRegression(C=penalty, max_iter=1000).fit(*train).score(*test)
        print(f"logistic regression, C = {penalty}: {score:.2%}")


def lengths(options, directory):
    """The same texts and plan, once at their own lengths and once padded beforehand."""
    rows, tokenizer = rows_of(options.train), AutoTokenizer.from_pretrained(options.base)
    classes = sorted({row["category"] for row in rows})
    rows = random.Random(0).sample(rows, options.subset)
    sizes = [len(ids) for ids in tokenizer([row["text"] for row in rows]).input_ids]
    print(f"{len(rows):,} texts of {np.mean(sizes):.1f} tokens on average, and at most {max(sizes)}")
    seconds = {}
    for name, padding in (("variable", False), ("padded", "max_length")):
        texts = (tokenizer(r["text"], padding=padding, max_length=max(sizes), truncation=True) for r in rows)
        items = [
            {
                "input_ids": t.input_ids,
                "attention_mask": t.attention_mask,
                "label": classes.index(r["category"]),
            }
            for t, r in zip(texts, rows, strict=True)
        ]
        model = PooledClassifier(AutoModel.from_pretrained(options.base), len(classes), first_token=False)
        plan = {"shards": 2, "slices": 3, "epochs": 10, "lr": 0.005}
        run = poul.Run.create(directory / name, data=items, model=model, base=options.base, **plan)
        started = time.process_time()
        run.train()
        seconds[name] = time.process_time() - started
        print(f"{name}: {seconds[name]:.1f} s")
    print(f"variable lengths are {seconds['padded'] / seconds['variable']:.1f} times as fast")


PARTS = {part.__name__: part for part in (commands, regression, lengths)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--base", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--subset", type=int, default=2000, help="texts for the comparison of lengths")
    parser.add_argument("--only", choices=PARTS)
    given = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        for chosen in [given.only] if given.only else PARTS:
            PARTS[chosen](given, Path(scratch))
