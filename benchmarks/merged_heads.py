"""How much accuracy a LoRA classifier loses when `poul convert` merges its shards.

python benchmarks/merged_heads.py banking77-train.csv.gz banking77-test.csv.gz
"""

import argparse
import tempfile
from pathlib import Path

import pandas
import transformers

import poul
from poul.data import Options, read
from poul.trainer.operations.convert import write_converted

BASE = "sentence-transformers/all-MiniLM-L6-v2"
CLASSES, TEXTS, TOKENS = 10, 600, 16
PLAN = {"lora": 8, "slices": 1, "epochs": 4, "arithmetic": "native", "seed": 1}


def main(train_path, test_path, text, label):
    train, test = (pandas.read_csv(path)[[text, label]] for path in (train_path, test_path))
    classes = sorted(set(train[label]))[:CLASSES]
    train, test = (
        train[train[label].isin(classes)].sample(TEXTS, random_state=0),
        test[test[label].isin(classes)],
    )
    records, texts = (
        read(train, Options(text=text, label=label, base=BASE, max_length=TOKENS)),
        list(test[text]),
    )
    for shards in (1, 4):
        with tempfile.TemporaryDirectory() as home:
            run = poul.Run.create(Path(home, "run"), data=records, base=BASE, shards=shards, **PLAN)
            run.train()
            write_converted(run.path, "transformers", Path(home, "served"))
            served = transformers.pipeline("text-classification", f"{home}/served", device="cpu")
            merged = [a["label"] for a in served(texts, truncation=True, max_length=TOKENS, batch_size=50)]
            voted = [a["prediction"] for a in poul.load(run.path).predict([{text: one} for one in texts])]
            scores = (f"{(test[label] == answers).mean():.1%}" for answers in (voted, merged))
            print(
                f"{shards} shards, {len(test)} test texts: poul predict {next(scores)}, merged {next(scores)}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--text", default="text")
    parser.add_argument("--label", default="category")
    options = parser.parse_args()
    main(options.train, options.test, options.text, options.label)
