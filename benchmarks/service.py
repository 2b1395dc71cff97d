"""Sends requests to `poul serve` from many clients during a retraining, and kills the service at random.

    python -m benchmarks.service

It fails unless each acknowledged request is in the log exactly once, is honoured, and the run verifies.
"""

import os
import tempfile
import time
from pathlib import Path

import click
import numpy as np

import poul
from poul.data import Schema, from_arrays
from tests.runs import LAYOUT
from tests.service.processes import Server, check_honoured_once, send_all
from tests.service.serving import eventually

PRIMERS = 40  # requests that make every shard retrain


def recorded(path: Path, owners: list[str], epochs: int) -> poul.Run:
    x = np.random.default_rng(0).normal(size=(2 * len(owners), 6)).astype(np.float32)
    arrays, ids = {"x": x, "y": (x[:, 0] + x[:, 1] > 0).astype(np.int64)}, list(map(str, range(len(x))))
    data = from_arrays(arrays, Schema.for_arrays(LAYOUT), ids, 2 * owners)
    run = poul.Run.create(path, data=data, shards=4, slices=2, epochs=epochs, batch_size=32, seed=1)
    run.train(workers=2)
    return run


def spread(seconds: list[float]) -> str:
    median, high = np.percentile(seconds, [50, 99])
    return f"median {median:.3f} s, 99th percentile {high:.3f} s, longest {max(seconds):.3f} s"


@click.command()
@click.option("--requests", default=1000)
@click.option("--clients", default=20)
@click.option("--kills", default=5)
@click.option("--owners", default=10_000, help="With two records each.")
@click.option("--epochs", default=15, help="Enough that one retraining outlasts the requests.")
@click.option("--seed", default=0, help="Of the kills.")
def main(requests: int, clients: int, kills: int, owners: int, epochs: int, seed: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        home, names = Path(directory), [f"customer-{number}" for number in range(owners)]
        run = recorded(home / "run", names, epochs)
        run.forget(owners=names[-PRIMERS:], receipts=home / "receipts", defer=True)
        stages = set(run.path.rglob("stage-*"))
        with Server(home, run.path, "--every", "1s") as server:
            eventually(lambda: set(run.path.rglob("stage-*")) - stages)  # the retraining has begun
            began = time.perf_counter()
            acknowledged = send_all(server, names[:requests], clients, kills, seed)
            seconds, load = time.perf_counter() - began, os.getloadavg()[0]
            during = check_honoured_once(server, run.path, acknowledged, PRIMERS)
    down = sum(server.start_seconds[1:])
    print(f"{requests:,} requests from {clients} clients, {during:,} of them logged during a retraining")
    print(f"{kills} kills; {sum(own.attempts > 1 for own in acknowledged)} requests had to be sent again")
    print(f"each request was logged once and honoured, and the run verifies with all {requests:,} receipts")
    print(f"requests a second: {requests / (seconds - down):.0f} while up, {requests / seconds:.0f} overall")
    print(f"wait for an answer: {spread([own.wait for own in acknowledged])}")
    print(f"wait with restarts: {spread([own.whole_wait for own in acknowledged])}")
    print(f"start of the service: {spread(server.start_seconds)}")
    print(f"{os.cpu_count()} cores, load average {load:.1f}")


if __name__ == "__main__":
    main()
