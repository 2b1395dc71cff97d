"""Kills `poul record`, `forget` and `add` at random moments, and checks that nothing is lost or left.

    python benchmarks/soak.py --kills 200

Each command runs in a forked process, so that the kills fall in its work and not in importing torch.
"""

import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click
import numpy as np

import poul
import poul.data
import verifier
from poul.cli import main as poul_main
from poul.protocol.files.receipt import open_receipt
from poul.protocol.log.frames import read_log
from poul.support.documents import read_receipt

PLAN = "--shards 3 --slices 3 --epochs 6 --batch-size 16 --segment 5 --seed 1"
COMMANDS = {
    "record": f"record ../first.npz --out run {PLAN} --resume",
    "forget": "forget run --id id-3 --id id-50 --id id-77",
    "add": "add run ../later.npz",
}
FORGOTTEN = (3, 50, 77)
FEATURES = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32)


def write_data(path: Path, rows: slice) -> None:
    ids = np.array([f"id-{number}" for number in range(len(FEATURES))])
    np.savez(path, x=FEATURES[rows], y=(FEATURES[rows, 0] > 0).astype(int), ids=ids[rows])


def execute(place: Path, command: str, kill: tuple[float, signal.Signals] | None = None) -> int:
    """The command's exit code, negative if the signal ended it."""
    child = os.fork()
    if child == 0:
        os.chdir(place)
        sys.stdout = sys.stderr = (place.parent / "output.txt").open("w", buffering=1)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        code = 130
        try:
            poul_main(command.split())
        except SystemExit as stop:
            code = int(stop.code or 0)
        finally:
            os._exit(code)
    if kill:
        time.sleep(kill[0])
        os.kill(child, kill[1])
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def contents(place: Path) -> dict[Path, bytes]:
    return {path.relative_to(place): path.read_bytes() for path in place.rglob("*") if path.is_file()}


def check_recovery(place: Path, name: str, undisturbed: Path) -> None:
    log = place / "run" / "log.bin"
    heads = [open_receipt(read_receipt(path)).head for path in place.glob("receipts/*.json")]
    heads += [read_log(log.read_bytes()).head] if log.exists() else []
    assert execute(place, COMMANDS[name]) == 0, (place.parent / "output.txt").read_text()
    assert all(read_log(log.read_bytes()).extends(head) for head in heads), "two heads conflict"
    files = contents(place)
    assert files.keys() == contents(undisturbed).keys(), "a file was lost or left behind"
    if name == "forget":
        rows = [FEATURES[number].tobytes() for number in FORGOTTEN]
        assert not any(row in data for row in rows for data in files.values()), "a record survived"
    result = verifier.verify(log, receipts=list(place.glob("receipts/*")))
    expected = poul.Run.open(undisturbed / "run").train().model_digest
    assert (result.verdict, result.model_digest) == ("accept", expected), result.findings


@click.command(help=__doc__)
@click.option("--kills", default=200, help="How many commands SIGKILL must end.")
@click.option("--interrupts", default=30, help="How many Ctrl-C must end.")
def main(kills: int, interrupts: int) -> None:
    chance, ended = random.Random(0), Counter()
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        write_data(root / "first.npz", slice(240))
        write_data(root / "later.npz", slice(240, None))
        poul.Run.create(
            root / "warm-up", data=poul.data.read(root / "first.npz", poul.data.Options())
        ).train()
        start, stages = root / "empty", {}
        start.mkdir()
        for name, command in COMMANDS.items():
            done, began = shutil.copytree(start, root / name), time.perf_counter()
            assert execute(done, command) == 0, (root / "output.txt").read_text()
            stages[name], start = (start, done, time.perf_counter() - began), done
        for number, wanted in ((signal.SIGKILL, kills), (signal.SIGINT, interrupts)):
            while (count := sum(ended[number.name, name] for name in COMMANDS)) < wanted:
                name = list(COMMANDS)[count % len(COMMANDS)]
                start, done, seconds = stages[name]
                place = shutil.copytree(start, root / "attempt")
                code = execute(place, COMMANDS[name], (chance.uniform(0.02, seconds), number))
                assert code in (0, -number, 130), (root / "output.txt").read_text()
                if code:
                    ended[number.name, name] += 1
                    check_recovery(place, name, done)
                shutil.rmtree(place)
            counts = ", ".join(f"{ended[number.name, name]} of {name}" for name in COMMANDS)
            click.echo(f"{number.name} ended {counts}; each recovered, and was accepted")


if __name__ == "__main__":
    main()
