"""The time of `poul.load(run).predict(row)`, beside its shards as bare torch modules on ready tensors."""

import argparse
import csv
import gzip
import statistics
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import torch

import poul
from poul.capture.models import mlp

ROWS, ROUNDS = 200, 9


def milliseconds(call: Callable[[dict[str, str]], object], rows: list[dict[str, str]]) -> float:
    start = time.process_time()
    for row in rows:
        call(row)
    return 1000 * (time.process_time() - start) / len(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="A run that `poul record` made of a table, with its defaults.")
    parser.add_argument("table", type=Path, help="A CSV file, or a gzipped one, with the model's columns.")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with (gzip.open if arguments.table.suffix == ".gz" else open)(arguments.table, "rt") as stream:
        rows = list(islice(csv.DictReader(stream), ROWS))
    model, shards = poul.load(arguments.run), []
    for number in model.shards:
        weights = model.shard(number).state_dict()
        width = weights["1.weight"].shape[1]
        shards.append(mlp((width,), len(model.classes)).eval())
        shards[-1].load_state_dict(weights)
    ready = torch.zeros(1, width)

    @torch.inference_mode()
    def bare(_: object) -> torch.Tensor:
        return torch.stack([shard(ready).softmax(1) for shard in shards]).mean(0)

    rounds = [(milliseconds(model.predict, rows), milliseconds(bare, rows)) for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"predict {ours:.2f} ms, bare torch {theirs:.2f} ms, ratio {ours / theirs:.1f} ({len(shards)} shards)"
    )


if __name__ == "__main__":
    main()
