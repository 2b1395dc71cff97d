"""The cost of a recorded step against a plain torch.optim loop, on one thread.

    python benchmarks/step_cost.py /usr/share/datasets/fashion-mnist

A recorded step draws its rows, prepares them and trains; each 100th also digests the state and writes it.
The plain loop indexes tensors that were normalised beforehand. The sides take turns, and each ratio is the
median over the turns. Times are processor time, so waiting for the disk is left out. "products" is the share
of the portable step that goes to float64 products, and "ema" what a moving average multiplies it by.
`--case lora-adam` downloads DistilGPT-2, and needs peft.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from msgspec.structs import replace
from torch import nn

from poul.capture import capture
from poul.capture.models import build_model
from poul.data import Options, read
from poul.engine.network.context import controlled
from poul.engine.network.learner import NetworkLearner
from poul.fast.network.learner import FastLearner
from poul.fast.network.script import KernelCall, Script
from poul.protocol.files.tensors import tensors_digest
from poul.protocol.layout import Field, Layout
from poul.protocol.plan import NATIVE, PORTABLE, ParameterGroup, Plan
from poul.store.evidence.tensor_files import file_parts

BATCH, SEGMENT, RECORDS, KEY = 64, 100, 6400, bytes(32)
TEXTS, TOKENS = 4, 64  # a batch for the language model
CASES = (
    "mlp-adam",
    "mlp-sgd",
    "cnn-adam",
    "transformer-adam",
    "resnet-adam",
    "lenet-adam",
    "mixer-adam",
    "lora-adam",
)


class Transformer(nn.Module):
    """Two layers of width 64 with GELU and dropout, over 32 tokens."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(256, 64), nn.Embedding(32, 64)
        layers = [nn.TransformerEncoderLayer(64, 4, 256, 0.1, "gelu", batch_first=True) for _ in range(2)]
        self.layers, self.head = nn.Sequential(*layers), nn.Linear(64, 10)

    def forward(self, x):
        return self.head(self.layers(self.tokens(x) + self.places(torch.arange(32))).mean(1))


def lenet():
    def block(*sizes):
        return nn.Conv2d(*sizes), nn.Tanh(), nn.AvgPool2d(2)

    dense = nn.Flatten(), nn.Linear(256, 120), nn.Tanh(), nn.Linear(120, 84), nn.Tanh(), nn.Linear(84, 10)
    return nn.Sequential(*block(1, 6, 5), *block(6, 16, 5), *dense)


class Mixer(nn.Module):
    """An MLP-Mixer of two blocks, over 16 patches of width 128."""

    def __init__(self) -> None:
        super().__init__()
        self.patches, self.head = nn.Conv2d(1, 128, 7, 7), nn.Linear(128, 10)
        self.norms = nn.ModuleList(nn.LayerNorm(128) for _ in range(4))
        self.mixing = nn.ModuleList(
            nn.Sequential(nn.Linear(size, 2 * size), nn.GELU(), nn.Linear(2 * size, size))
            for size in (16, 128) * 2
        )

    def forward(self, x):
        x = self.patches(x).flatten(2).mT
        for number, (norm, mix) in enumerate(zip(self.norms, self.mixing, strict=True)):
            x = x + (mix(norm(x)) if number % 2 else mix(norm(x).mT).mT)
        return self.head(x.mean(1))


UNTUNED = {"lenet": lenet, "mixer": Mixer}  # no kernel was tuned on these


def fashion(directory, part="train"):
    labels = directory / f"{part}-labels-idx1-ubyte.gz"
    return read(directory / f"{part}-images-idx3-ubyte.gz", Options(labels=labels))


def make_plan(arithmetic, optimizer, batch=BATCH):
    group = ParameterGroup(1e-3) if optimizer == "adam" else ParameterGroup(0.02, momentum=0.9)
    names = arithmetic, "permutations/1", f"{optimizer}/1"
    return Plan(1, 1, 1, batch, SEGMENT, *names, (group,), "constant/1", "soft/1")


def as_tokens(layout, rows):
    """32 pixels of each image, as tokens."""
    arrays = layout.split(rows)
    tokens = Layout((Field("x", "uint8", (32,)), layout.fields[-1]), "classification", 10)
    return tokens, tokens.join(arrays | {"x": arrays["x"].reshape(len(rows), -1)[:, 200:584:12]})


def language_model():
    """DistilGPT-2 with LoRA of rank 8 on its attention, and random texts."""
    import peft
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=8, target_modules=["c_attn"], fan_in_fan_out=True)
    fields = Field("input_ids", "int32", (TOKENS,)), Field("labels", "int32", (TOKENS,), role="target")
    layout, ids = Layout(fields, "custom", 0), np.random.default_rng(0).integers(50_000, size=(64, TOKENS))
    return peft.get_peft_model(model, lora).train(), layout, layout.join({"input_ids": ids, "labels": ids})


def subject(name, layout, rows):
    """The model, and its layout and records."""
    if name == "lora":
        return language_model()
    if name == "transformer":
        return Transformer(), *as_tokens(layout, rows)
    return UNTUNED[name]() if name in UNTUNED else build_model(name, layout), layout, rows


def plain_side(model, optimizer, prepared):
    x, y = prepared.values()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    stepper = torch.optim.Adam(trained) if optimizer == "adam" else torch.optim.SGD(trained, 0.02, 0.9)

    def step(index, number):
        index = torch.from_numpy(index)
        stepper.zero_grad()
        own_loss = "labels" in prepared
        loss = (
            model(x[index], labels=y[index]).loss if own_loss else F.cross_entropy(model(x[index]), y[index])
        )
        loss.backward()
        stepper.step()
        if x.is_cuda:
            torch.cuda.synchronize()

    return step


def checkpoint_seconds(learner):
    with tempfile.TemporaryFile() as file:
        started = time.process_time()
        state = learner.state()
        tensors_digest(state)
        file.writelines(file_parts(state))
        file.flush()
        os.fsync(file.fileno())
        return time.process_time() - started


def profile(learner, step, turns):
    """Each kernel's share of a step, from steps in which every call is timed by itself."""
    seconds, planned = Counter(), learner.micro_batch(learner.plan.batch_size)

    def timed(call):
        alone, name = Script(), call.kernel.name if isinstance(call, KernelCall) else "other operators"
        alone.calls.append(call)

        def run():
            started = time.thread_time()
            alone.run()
            seconds[name] += time.thread_time() - started

        return run

    def steps():
        started = time.thread_time()
        for number in range(turns):
            step(np.arange(learner.plan.batch_size), number)
        return time.thread_time() - started

    scripts = planned.script, *learner.optimizer.scripts()
    before = [script._actions for script in scripts]
    for script in scripts:
        script._actions = [timed(call) for call in script.calls]
    steps()
    seconds.clear()
    whole = steps()
    seconds["preparing, drawing and timing"] = whole - seconds.total()
    for script, actions in zip(scripts, before, strict=True):
        script._actions = actions
    return Counter({name: part / whole for name, part in seconds.items()})


def measure(case, layout, rows, seconds, device="cpu"):
    """The plain step's seconds, each side's ratio to it, and the kernels' shares of the portable step."""
    name, optimizer = case.split("-")
    (model, layout, rows), batch = subject(name, layout, rows), TEXTS if name == "lora" else BATCH
    native, portable = (make_plan(arithmetic, optimizer, batch) for arithmetic in (NATIVE, PORTABLE))
    program, base = capture(model, layout, portable, pretrained=name == "lora")
    learners = {
        "native": NetworkLearner(program, native, base=base, device=device),
        "reference": NetworkLearner(program, portable, base=base, device=device),
    }
    if device == "cpu":
        learners["portable"] = FastLearner(program, portable, base)
        learners["averaging"] = FastLearner(program, replace(portable, ema=0.999), base)
    for learner in learners.values():
        learner.initialise(KEY, 0)
        learner.fit(lambda: [rows])
    sides = {"plain": plain_side(model.to(device), optimizer, learners["native"].prepare(rows))}
    for side, learner in learners.items():
        sides[side] = lambda index, number, learner=learner: learner.step(rows[index], KEY, number, 1.0)
    clock = time.process_time if device == "cpu" else time.perf_counter
    times = take_turns(sides, (len(rows), batch), {"mlp": 20, "lora": 1}.get(name, 3), seconds, clock)
    ratios, shares = {}, {}
    for side, learner in learners.items():
        writing = statistics.median(checkpoint_seconds(learner) for _ in range(5)) / SEGMENT
        ratios[side] = np.median((times[side] + writing) / times["plain"])
    if device == "cpu":
        assert tensors_digest(learners["portable"].state()) == tensors_digest(learners["reference"].state())
        shares = profile(learners["portable"], sides["portable"], 1 if name == "lora" else 5)
    return np.median(times["plain"]), ratios, shares


def take_turns(sides, sizes, steps, seconds, clock):
    """Each side's seconds for a step, in every turn but the first."""
    (records, batch), generator, times = sizes, np.random.default_rng(0), {side: [] for side in sides}
    turns, deadline = 0, 0.0
    while turns < 4 or clock() < deadline:
        batches = generator.integers(records, size=(steps, batch))
        for side, step in sides.items():
            started = clock()
            for number, index in enumerate(batches):
                step(index, number)
            times[side].append((clock() - started) / steps)
        turns, deadline = turns + 1, deadline or clock() + seconds
    return {side: np.array(found[1:]) for side, found in times.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("fashion_mnist", type=Path, help="the directory of the IDX files")
    parser.add_argument("--case", choices=CASES, action="append", help="default: all but lora-adam")
    parser.add_argument("--seconds", type=float, default=8, help="for each case")
    parser.add_argument("--profile", action="store_true", help="also list the costliest kernels")
    arguments = parser.parse_args()
    records = fashion(arguments.fashion_mnist)
    rows = records.rows()[:RECORDS]
    print("case                plain step  native  reference  portable  products    ema")
    for case in arguments.case or CASES[:-1]:
        with controlled():
            plain, ratios, shares = measure(case, records.layout, rows, arguments.seconds)
        costs = f"{ratios['native']:6.2f}x {ratios['reference']:9.2f}x {ratios['portable']:8.2f}x"
        ema = ratios["averaging"] / ratios["portable"]
        print(f"{case:18} {plain * 1e3:8.2f} ms {costs} {shares['multiply']:9.0%} {ema:5.2f}x", flush=True)
        if arguments.profile:
            print("   ", ", ".join(f"{name} {share:.0%}" for name, share in shares.most_common(8)))


if __name__ == "__main__":
    main()
