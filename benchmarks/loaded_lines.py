"""How much of poul an auditor relies on: the lines that a verification on the reference path loads.

    python benchmarks/loaded_lines.py [CHECKOUT] [--modules]

It verifies two frozen runs, each in a fresh process, and counts every line of every module of `poul` and
`verifier` that was imported. It exits with 1 if a total is above its limit.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

# Each run, and the most lines that its audit should load.
AUDITS = {"trees": ("fixtures/format-3/kinds/trees/run", 7_500), "network": ("fixtures/format-3/run", 10_000)}
ROOTS = ("poul", "verifier")

AUDIT = f"""
import json, sys, verifier

assert verifier.verify(sys.argv[1], reference=True).verdict == "accept"
assert "numba" not in sys.modules
print(json.dumps([module.__file__ for name, module in sys.modules.items() if name.split(".")[0] in {ROOTS}]))
"""


def loaded_files(checkout, run):
    command = [sys.executable, "-B", "-c", AUDIT, run]
    printed = subprocess.run(command, cwd=checkout, stdout=subprocess.PIPE, check=True).stdout
    return [Path(file).resolve() for file in json.loads(printed)]


def count_lines(checkout, files, by_module):
    counts = Counter()
    for file in files:
        parts = file.relative_to(checkout).parts
        name = "/".join(parts if by_module else parts[:-1][:2])
        counts[name] += len(file.read_bytes().splitlines())
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", nargs="?", type=Path, default=Path(__file__).parents[1])
    parser.add_argument("--modules", action="store_true", help="list the loaded modules, not the packages")
    arguments = parser.parse_args()
    checkout = arguments.checkout.resolve()

    files = {kind: loaded_files(checkout, run) for kind, (run, _) in AUDITS.items()}
    files["source"] = [file for root in ROOTS for file in (checkout / root).rglob("*.py")]
    columns = {kind: count_lines(checkout, found, arguments.modules) for kind, found in files.items()}
    names = columns["trees"] + columns["network"] if arguments.modules else columns["source"]

    print(f"{'':48}", *(f"{kind:>8}" for kind in columns))
    for name in sorted(names):
        print(f"{name:48}", *(f"{counts[name] or '':>8}" for counts in columns.values()))
    print(f"{'total':48}", *(f"{counts.total():>8}" for counts in columns.values()))
    print(f"{'limit':48}", *(f"{limit:>8}" for _, limit in AUDITS.values()))
    return any(columns[kind].total() > limit for kind, (_, limit) in AUDITS.items())


if __name__ == "__main__":
    sys.exit(main())
