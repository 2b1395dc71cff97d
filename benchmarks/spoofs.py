"""The verifier against every attack, and against honest runs. It exits with 1 on any surprise.

python benchmarks/spoofs.py [PART...] [--update docs/spoofs.md]
"""

import argparse
import math
import random
import re
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from torch import nn

from poul import Run
from poul.data import digits, from_arrays
from poul.engine.network.machine import use_one_thread
from poul.lab.spoofs.catalogue import ATTACKS
from poul.lab.spoofs.judging import audit, first_failure, largest_updates, steps_in, surprises
from poul.lab.spoofs.spoofing import spoof
from verifier import verify
from verifier.core.selection import chance

PLAN = {"shards": 5, "slices": 5, "epochs": 30, "batch_size": 32, "segment": 10, "seed": 1}
PLANS = {None: {}, "native": {"arithmetic": "native"}, "privacy": {"dp_noise": 1.0, "epochs": 5}}
TREES = {"model": "trees", "shards": 2, "slices": 5, "num_iterations": 20, "segment": 2, "seed": 1}
PLANS["trees"] = {"model": "trees"}
BROUGHT = {None: "", "receipt": ", given the receipt", "absent": ", given `--absent`"}
SLICE = 2  # of the record to forget
TOLERANCE = 1e-3
UNLIKELY = 3.3  # standard errors: exceeded by chance once in a thousand times

TRAIN, _ = digits()
IDS = [name for chunk in TRAIN.chunks() for name in chunk.ids]
failures = []


def table(*rows):
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def recorded(path, **options):
    """A run on the digits, and an id in its middle slice."""
    run = Run.create(path, data=TRAIN, **TREES if options.get("model") == "trees" else PLAN | options)
    run.train()
    matched = run.forget(ids=IDS[:100], dry_run=True).matched
    return path, next(match.ids[0] for match in matched if match.slices == [SLICE])


def attacks(scratch, _):
    runs = {
        needs: recorded(scratch / f"run-{needs}", **PLANS[needs])
        for needs in {a.needs for a in ATTACKS.values()}
    }
    rows = [["`--attack`", "The trainer", "Stopped at", "Forged steps", "Flagged", "Replay error (median)"]]
    for name, attack in ATTACKS.items():
        run, record_id = runs[attack.needs]
        done = spoof(run, name, record_id, scratch / name)
        result = audit(done)
        failures.extend(f"{name}: {surprise}" for surprise in surprises(done, result))
        forged, flagged = steps_in(done.forged), steps_in(result.findings)
        stop = f"{first_failure(result)}{BROUGHT[attack.given]}"
        rows.append(
            [
                f"`{name}`",
                attack.summary + (f" ({attack.source})" if attack.source else ""),
                stop if result.verdict == "reject" else f"{stop}: `{result.verdict}`",
                len(forged) or "",
                "the same" if flagged and flagged == forged else len(flagged) or "",
                _errors(done) if forged else "",
            ]
        )
        shutil.rmtree(done.path)
    return table(*rows)


def _errors(done):
    if not done.replay_error:
        return "" if done.replay_error is None else "0"
    errors = done.replay_error, np.median([error for error in done.errors if error])
    return "{:g} ({:g})".format(*(float(f"{error:.2g}") for error in errors))


def sampling(scratch, options):
    """Each trial is a whole verification, with the verifier's randomness. A linear model keeps it quick."""
    linear = nn.Sequential(nn.Flatten(), nn.Linear(64, 10))
    run, record_id = recorded(scratch / "run", model=linear, shards=1, slices=3, epochs=5)
    rows = [["Attack", "Sample", "Forged segments", "Chance", "Caught"]]
    spoofs = {name: spoof(run, name, record_id, scratch / name) for name in ("smuggle", "blindfold")}
    for name, sample in (("smuggle", "5%"), ("smuggle", "25%"), ("blindfold", "5%")):
        results = [verify(spoofs[name].path, sample=sample) for _ in range(options.trials)]
        drawn, forged = results[0].sample, len(_segments(spoofs[name]))
        expected = drawn.chance_one if forged == 1 else chance(drawn.segments, drawn.drawn, forged)
        rate = np.mean([result.verdict == "reject" for result in results])
        error = math.sqrt(expected * (1 - expected) / options.trials)
        if abs(rate - expected) > UNLIKELY * error + 1 / options.trials:
            failures.append(f"{name} at {sample} was caught at a rate of {rate:.3f}, not {expected:.3f}")
        caught = f"{rate:.1%} of {options.trials:,} trials (standard error {error:.1%})"
        rows.append(
            [f"`{name}`", f"{sample}: {drawn.drawn} of {drawn.segments}", forged, f"{expected:.1%}", caught]
        )
    return table(*rows, _largest_only(spoofs["blindfold"]))


def _segments(done):
    return {(shard, index, step // PLAN["segment"]) for shard, index, step in steps_in(done.forged)}


def _largest_only(done):
    ranked, forged = largest_updates(done.path, done.forged[0].shard, SLICE), len(_segments(done))
    largest = ranked[: len(ranked) - forged]
    caught = "no" if verify(done.path, steps=largest).verdict == "accept" else "yes"
    return [
        "`blindfold`",
        f"largest updates only: {len(largest)} of {len(ranked)} retrained",
        forged,
        "",
        caught,
    ]


def native(scratch, _):
    run, record_id = recorded(scratch / "run", **PLANS["native"])
    rows = [["Attack", "`--tolerance`", "Verdict", "Room that the verdict states"]]
    expected = {
        "drift": ("reject", "reject"),
        "alibi": ("inconclusive", "accept"),
        "lever": ("inconclusive",) * 2,
    }
    for name, verdicts in expected.items():
        done = spoof(run, name, record_id, scratch / name)
        for tolerance, verdict in zip((None, TOLERANCE), verdicts, strict=True):
            result = verify(done.path, tolerance=tolerance)
            room = " ".join(note.text for note in result.notes if note.topic == "tolerance")
            if result.verdict != verdict or (verdict == "accept" and not room):
                failures.append(f"{name} under native with the tolerance {tolerance}: {result.verdict}")
            shown = f"`{result.verdict}`" + (f" (`{result.assurance}`)" if result.assurance else "")
            rows.append([f"`{name}`", tolerance or "none", shown, room])
    return table(*rows)


def honest(scratch, options):
    events, accepted, verifications, emptied = Counter(), 0, 0, 0
    for number in range(options.runs):
        results = list(_honest_life(scratch / str(number), random.Random(number), events))
        wrong = [result for result in results if (result.verdict, result.assurance) != ("accept", "exact")]
        failures.extend(f"honest run {number}: {result.verdict}: {result.findings}" for result in wrong)
        accepted, verifications = accepted + (not wrong), verifications + len(results)
        emptied += any(result.run and not result.run.records for result in results)
        shutil.rmtree(scratch / str(number))
    happened = ", ".join(f"{count} × `{name}`" for name, count in sorted(events.items()))  # noqa: RUF001
    return table(
        ["Runs", "Accepted every time", "Verifications", "Runs emptied", "Commands after recording"],
        [options.runs, accepted, verifications, emptied, happened],
    )


def _honest_life(directory, draw, events):
    """A run under a random plan, verified after recording and after each of a few random commands."""
    unused = draw.sample(range(TRAIN.count), 200)
    held, owners = {}, draw.choice([4, 30, 1000])

    def records(count):
        numbers = [unused.pop() for _ in range(count)]
        names, owned = (
            [IDS[n] for n in numbers],
            [f"o{draw.randrange(owners)}-{len(unused)}" for _ in numbers],
        )
        held.update(zip(names, owned, strict=True))
        return from_arrays(TRAIN.layout.split(TRAIN.rows()[numbers]), TRAIN.schema, names, owned)

    def forget(ids=(), owners=(), **options):
        for name in [name for name, owner in held.items() if name in ids or owner in owners]:
            del held[name]
        receipts.extend(
            run.forget(ids=ids, owners=owners, receipts=directory / "receipts", **options).receipts
        )

    nonce, receipts = draw.choice([None, None, "a nonce"]), []
    data = records(draw.choice([6, 40, 150]))
    run = Run.create(directory / "run", data=data, await_nonce=bool(nonce), **_random_plan(draw))
    head = directory / "head.txt"
    head.write_bytes(run.train(nonce=nonce).head.encode())
    yield verify(run.path, nonce=nonce)
    commands = {
        "forget --id": lambda: forget(draw.sample(sorted(held), min(len(held), draw.choice([1, 1, 5, 40])))),
        "forget --owner": lambda: forget(owners=draw.sample(sorted(held.values()), min(len(held), 1))),
        "forget --defer": lambda: forget(sorted(held)[:1], defer=True),
        "add": lambda: run.add(records(draw.choice([1, 10]))),
        "rotate": lambda: run.rotate(),
    }
    for name in draw.choices(list(commands), [4, 2, 2, 2, 1], k=draw.randint(1, 5)):
        commands[name]()
        events[name] += 1
        yield verify(run.path, since=head, receipts=[] if run.status().pending else receipts)


def _random_plan(draw):
    choices = {
        "shards": [1, 2, 3, 6],
        "slices": [1, 2, 3, 5],
        "epochs": [1, 2, 4],
        "batch_size": [4, 8, 32],
        "micro_batches": [1, 1, 2],
        "segment": [1, 3, 100],
        "optimizer": ["sgd", "adam", "adamw"],
        "schedule": ["constant", "linear", "cosine"],
        "warmup": [0.0, 0.2],
        "clip": [0.0, 0.5],
        "lr": [1e-3, 1e-2, 1e-1, 1e-3, 1e-2, 1e20],  # the last makes steps overflow
        "arithmetic": ["portable", "portable", "native"],
        "aggregation": ["soft", "majority"],
        "keep": ["segments", "stages"],
    }
    plan = {name: draw.choice(values) for name, values in choices.items()}
    if draw.random() < 0.1:
        return plan | {"dp_noise": 1.0, "micro_batches": 1, "clip": 0.0, "arithmetic": "portable"}
    normed = (
        nn.Flatten(),
        nn.Linear(64, 16),
        nn.BatchNorm1d(16),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(16, 10),
    )
    return plan | {"model": draw.choice(["mlp", "cnn", nn.Sequential(*normed)])}


PARTS = {part.__name__: part for part in (attacks, sampling, native, honest)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; all by default")
    parser.add_argument("--runs", type=int, default=100, help="honest runs")
    parser.add_argument("--trials", type=int, default=3000, help="sampled verifications for each row")
    parser.add_argument("--update", type=Path, help="the page whose tables to replace")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}")
    use_one_thread()
    for name in options.parts or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            text = PARTS[name](Path(scratch), options)
        print(text, end="\n\n", flush=True)
        if options.update:
            before, _, after = re.split(f"<!-- /?{name} -->", options.update.read_text("utf-8"))
            options.update.write_text(f"{before}<!-- {name} -->\n{text}\n<!-- /{name} -->{after}", "utf-8")
    sys.exit("\n".join(failures) or 0)


if __name__ == "__main__":
    main()
