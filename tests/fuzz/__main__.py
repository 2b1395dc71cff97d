"""python -m tests.fuzz TARGET DIRECTORY [libFuzzer's flags, such as -max_total_time=60]

DIRECTORY keeps the seed run, each target's corpus, and the inputs that crashed.
"""

import random
import re
import subprocess
import sys
from pathlib import Path

import atheris

from tests.fuzz.mutation import mutate_value
from tests.places import ROOT

with atheris.instrument_imports(include=["poul", "verifier"]):
    from tests.fuzz.targets import TARGETS, Targets


def format_words():
    sources = [
        path
        for part in ("protocol", "engine/network/program")
        for path in (ROOT / "poul" / part).rglob("*.py")
    ]
    found = re.findall(
        r'"([a-z_0-9/]+)"|^    ([a-z_]+): ', "".join(p.read_text("utf-8") for p in sources), re.M
    )
    return sorted({quoted or field for quoted, field in found})


def main():
    if len(sys.argv) < 3 or sys.argv[1] not in TARGETS:
        sys.exit(f"{__doc__}\nTargets: {', '.join(TARGETS)}")
    target, directory = sys.argv[1], Path(sys.argv[2]).resolve()
    home, corpus = directory / "seed", directory / target
    if not home.exists():
        home.mkdir(parents=True)
        prepare = "import sys, pathlib, tests.fuzz.targets as t; t.prepare(pathlib.Path(sys.argv[1]))"
        subprocess.run([sys.executable, "-c", prepare, home], check=True)
    targets, words = Targets(home, directory), format_words()
    corpus.mkdir(exist_ok=True)
    seed = targets.seed(target)
    (corpus / "seed").write_bytes(seed)
    with atheris.instrument_imports(include=["poul", "verifier"]):
        targets.call(target, seed)  # loads what the target imports lazily

    def mutator(data, max_size, number):
        chance = random.Random(number)
        try:
            if chance.random() < 0.85:
                return mutate_value(seed if chance.random() < 0.3 else data, chance, words)[:max_size]
        except ValueError:
            pass
        return atheris.Mutate(data, max_size)

    flags = ["-timeout=10", "-rss_limit_mb=1024", f"-artifact_prefix={directory}/{target}-", *sys.argv[3:]]
    limit = f"-max_len={2 * len(seed) + 4096}"
    atheris.Setup(
        [sys.argv[0], str(corpus), limit, *flags], lambda d: targets.run(target, d), custom_mutator=mutator
    )
    atheris.Fuzz()


main()
