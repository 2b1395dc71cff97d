"""Data to measure on, and a command's time and memory."""

import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from poul.data import Options, Records, read, read_as

Figures = Iterator[dict[str, Any]]

COLUMNS = 50

# A child's peak memory starts at its parent's, so a small process stands between.
WATCHER = """
import pathlib, resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
used, io = resource.getrusage(resource.RUSAGE_CHILDREN), pathlib.Path("/proc/self/io")
written = io.read_text().split()[3] if io.exists() else 0
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss, written)
"""


@dataclass(frozen=True)
class Ran:
    seconds: float
    cpu_seconds: float
    peak_mb: float  # of the largest process
    written_mb: float  # only Linux tells
    output: dict[str, Any]


def poul(*arguments: object) -> Ran:
    """Runs a command as a user would, start-up included."""
    return watched([sys.executable, "-m", "poul", *map(str, arguments), "--json"])


def watched(command: list[str], cwd: Path | None = None) -> Ran:
    ran = subprocess.run(
        [sys.executable, "-c", WATCHER, *command], stdout=subprocess.PIPE, check=True, cwd=cwd
    )
    output, costs = ran.stdout.splitlines()
    seconds, cpu_seconds, peak, wrote = map(float, costs.split())
    peak_mb = peak * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Ran(seconds, cpu_seconds, peak_mb, wrote / 1e6, json.loads(output))


def written() -> float:
    """Megabytes, by this process so far."""
    io = Path("/proc/self/io")
    return int(io.read_text().split()[3]) / 1e6 if io.exists() else 0.0


def idx_files(directory: Path, part: str = "train") -> tuple[Path, Path]:
    return directory / f"{part}-images-idx3-ubyte.gz", directory / f"{part}-labels-idx1-ubyte.gz"


def fashion(directory: Path) -> tuple[Records, Records]:
    (images, labels), (test_images, test_labels) = idx_files(directory), idx_files(directory, "t10k")
    train = read(images, Options(labels=labels))
    return train, read_as(test_images, train.schema, Options(labels=test_labels))


def write_table(path: Path, rows: int) -> Path:
    """An id, 50 columns of normal numbers to four decimals, and a label that follows from two of them."""
    rng, style = np.random.default_rng(0), ",".join(["p%d", *["%.4f"] * COLUMNS, "%d"])
    with path.open("w") as file:
        print("id", *(f"x{column}" for column in range(COLUMNS)), "y", sep=",", file=file)
        for start in range(0, rows, 10_000):
            x = rng.normal(size=(min(10_000, rows - start), COLUMNS))
            np.savetxt(file, np.column_stack([start + np.arange(len(x)), x, x[:, 0] * x[:, 1] > 0]), style)
    return path
