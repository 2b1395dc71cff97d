"""Time and peak memory of `poul verify` on each hostile input of tests/verifier/hostile.py.

    python -m benchmarks.hostile

It exits with 1 if a refusal is not the expected one, or takes more than 10 s or 1 GB.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

MOST_SECONDS, MOST_MEGABYTES = 10, 1000


def make_cases(directory):
    from tests.runs import record
    from tests.verifier.forger import Forger
    from tests.verifier.hostile import CASES

    honest = record(directory / "honest").path
    return [
        (name, case.make(Forger(shutil.copytree(honest, directory / name / "run"))), case.verdict, case.says)
        for name, case in CASES.items()
    ]


def measure(path):
    started = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "poul", "verify", path, "--json"], stdout=subprocess.PIPE)
    result = json.load(child.stdout)
    _, _, usage = os.wait4(child.pid, 0)
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return result, time.perf_counter() - started, usage.ru_utime + usage.ru_stime, megabytes


def main():
    failed = False
    with tempfile.TemporaryDirectory() as directory:
        # In a process of its own: a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            cases = pool.submit(make_cases, Path(directory)).result()
        for name, path, verdict, says in cases:
            result, seconds, processor, megabytes = measure(path)
            clear = result["verdict"] == verdict and any(says in f["message"] for f in result["findings"])
            passed = clear and seconds <= MOST_SECONDS and megabytes <= MOST_MEGABYTES
            failed |= not passed
            line = f"{name:36} {result['verdict']:13} {megabytes:5.0f} MB {seconds:5.1f} s"
            line += f", {processor:.1f} of the processor"
            print(line if passed else f"{line}  FAILED", flush=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
