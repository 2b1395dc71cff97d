"""The cost of a recorded step against a plain torch.optim loop, on one thread.

    python benchmarks/step_cost.py /usr/share/datasets/fashion-mnist

A recorded step draws its rows, prepares them and trains; each 100th also digests the state and writes it.
The plain loop indexes tensors that were normalised beforehand. The three sides take turns, and each
ratio is the median over the turns. Times are processor time, so waiting for the disk is left out.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from poul.capture import capture
from poul.capture.models import build_model
from poul.data import Options, read
from poul.engine.network.learner import NetworkLearner
from poul.engine.network.machine import use_one_thread
from poul.protocol.files.tensors import dump_tensors, tensors_digest
from poul.protocol.layout import Field, Layout
from poul.protocol.plan import NATIVE, PORTABLE, Group, Plan

BATCH, SEGMENT, RECORDS, KEY = 64, 100, 6400, bytes(32)
CASES = {
    "mlp-adam": 1.8,
    "mlp-sgd": 2.5,
    "cnn-sgd": 2.5,
    "cnn-adam": 2.5,
    "transformer-adam": 3.5,
    "resnet-adam": None,
}


class Transformer(nn.Module):
    """Two layers of width 64 with GELU and dropout, over 32 tokens."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(256, 64), nn.Embedding(32, 64)
        layers = [nn.TransformerEncoderLayer(64, 4, 256, 0.1, "gelu", batch_first=True) for _ in range(2)]
        self.layers, self.head = nn.Sequential(*layers), nn.Linear(64, 10)

    def forward(self, x):
        return self.head(self.layers(self.tokens(x) + self.places(torch.arange(32))).mean(1))


def fashion(directory, part="train"):
    labels = directory / f"{part}-labels-idx1-ubyte.gz"
    return read(directory / f"{part}-images-idx3-ubyte.gz", Options(labels=labels))


def make_plan(arithmetic, optimizer):
    group = Group(1e-3) if optimizer == "adam" else Group(0.02, momentum=0.9)
    names = arithmetic, "permutations/1", f"{optimizer}/1"
    return Plan(1, 1, 1, BATCH, SEGMENT, *names, (group,), "constant/1", "soft/1")


def as_tokens(layout, rows):
    """32 pixels of each image, as tokens."""
    arrays = layout.split(rows)
    tokens = Layout((Field("x", "uint8", (32,)), layout.fields[-1]), "classification", 10)
    return tokens, tokens.join(arrays | {"x": arrays["x"].reshape(len(rows), -1)[:, 200:584:12]})


def plain_side(model, optimizer, prepared):
    x, y = prepared.values()
    if optimizer == "adam":
        stepper = torch.optim.Adam(model.parameters(), 1e-3)
    else:
        stepper = torch.optim.SGD(model.parameters(), 0.02, momentum=0.9)

    def step(index, number):
        index = torch.from_numpy(index)
        stepper.zero_grad()
        F.cross_entropy(model(x[index]), y[index]).backward()
        stepper.step()

    return step


def checkpoint_seconds(learner):
    with tempfile.TemporaryFile() as file:
        started = time.process_time()
        state = learner.state()
        tensors_digest(state)
        file.write(dump_tensors(state))
        file.flush()
        os.fsync(file.fileno())
        return time.process_time() - started


def measure(case, layout, rows, seconds):
    name, optimizer = case.split("-")
    layout, rows = as_tokens(layout, rows) if name == "transformer" else (layout, rows)
    model = Transformer() if name == "transformer" else build_model(name, layout)
    program, _ = capture(model, layout, make_plan(PORTABLE, optimizer))
    learners = {side: NetworkLearner(program, make_plan(side, optimizer)) for side in (NATIVE, PORTABLE)}
    for learner in learners.values():
        learner.initialise(KEY, 0)
        learner.fit(lambda: [rows])
    sides = {"plain": plain_side(model, optimizer, learners[NATIVE].prepare(rows))}
    for side, learner in learners.items():
        sides[side] = lambda index, number, learner=learner: learner.step(rows[index], KEY, number, 1.0)
    generator, times = np.random.default_rng(0), {side: [] for side in sides}
    deadline, steps = time.process_time() + seconds, 20 if name == "mlp" else 3
    while time.process_time() < deadline or len(times["plain"]) < 4:
        batches = generator.integers(len(rows), size=(steps, BATCH))
        for side, step in sides.items():
            started = time.process_time()
            for number, index in enumerate(batches):
                step(index, number)
            times[side].append((time.process_time() - started) / steps)
    plain = np.array(times["plain"][1:])
    ratios = {}
    for side, learner in learners.items():
        writing = statistics.median(checkpoint_seconds(learner) for _ in range(5)) / SEGMENT
        ratios[side] = np.median((np.array(times[side][1:]) + writing) / plain)
    return np.median(plain), ratios


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("fashion_mnist", type=Path, help="the directory of the IDX files")
    parser.add_argument("--case", choices=CASES, action="append")
    parser.add_argument("--seconds", type=float, default=8, help="for each case")
    arguments = parser.parse_args()
    use_one_thread()
    records = fashion(arguments.fashion_mnist)
    rows = records.rows()[:RECORDS]
    print(f"{'case':18} {'plain step':>10} {'native':>7} {'portable':>9} {'target':>7}")
    for case in arguments.case or CASES:
        plain, ratios = measure(case, records.layout, rows, arguments.seconds)
        target = f"{CASES[case]}x" if CASES[case] else "none"
        print(f"{case:18} {plain * 1e3:7.2f} ms {ratios[NATIVE]:6.2f}x {ratios[PORTABLE]:8.2f}x {target:>7}")


if __name__ == "__main__":
    main()
