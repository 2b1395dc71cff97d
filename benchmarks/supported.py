"""Tries each of torch.nn's layers and each Transformers family, and writes the docs' table of them.

    python benchmarks/supported.py [NAME ...] [--workers N]

With names, it tries only those and writes nothing.
"""

import argparse
import sys
import tempfile
import textwrap
import warnings
from collections import ChainMap
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import transformers

from poul import InputError

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/studies/coverage.md"
MARK = "<!-- benchmarks/supported.py writes the rest of this page. -->\n"
TOGETHER = 14  # layers in one model; each is compared by itself

Outcome = tuple[float, float] | str  # the errors of outputs and of gradients, or a refusal's remedy


def attempt(names: list[str]) -> dict[str, Outcome]:
    sys.path.insert(0, str(ROOT))
    from tests.capture.coverage import architectures, layers
    from tests.capture.coverage.trial import trial

    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    cases = layers if names[0] in layers.CASES else architectures
    with tempfile.TemporaryDirectory() as directory:
        try:
            outcome: Outcome = trial(Path(directory) / "run", cases.arguments(*names))
        except InputError as refusal:
            if len(names) > 1 or names[0] not in str(refusal):
                raise
            first, *listed = str(refusal).splitlines()
            remedy = listed[0].rpartition("): ")[2] if listed else first.rpartition("). ")[2]
            outcome = remedy[0].lower() + remedy[1:]
    print(*names, outcome, flush=True)
    return dict.fromkeys(names, outcome)


def section(title: str, outcomes: dict[str, Outcome]) -> str:
    passed = {name: errors for name, errors in outcomes.items() if not isinstance(errors, str)}
    outputs, gradients = map(max, zip(*passed.values(), strict=True))
    summary = (
        f"{len(passed)} of {len(outcomes)} are supported ({len(passed) / len(outcomes):.0%}). "
        f"The largest error is {outputs:.0e} in an output, and {gradients:.0e} in a gradient."
    )
    names = textwrap.fill(", ".join(f"`{name}`" for name in passed), 120, break_on_hyphens=False)
    rows = [f"| `{name}` | {outcomes[name]} |" for name in outcomes if name not in passed]
    table = ["\n".join(["| refused | remedy |", "|---|---|", *rows])] if rows else []
    return "\n" + "\n\n".join([f"## {title}", summary, names, *table]) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    sys.path.insert(0, str(ROOT))
    from tests.capture.coverage import architectures, layers

    expected = [name for name in layers.ALL if name not in layers.REFUSED]
    groups = [[name] for name in options.names or (*architectures.CASES, *layers.REFUSED)]
    groups += [] if options.names else [expected[n : n + TOGETHER] for n in range(0, len(expected), TOGETHER)]
    with ProcessPoolExecutor(options.workers) as pool:
        outcomes = dict(ChainMap(*pool.map(attempt, groups)))
    if not options.names:
        text = section(
            f"Transformers {transformers.__version__}", {n: outcomes[n] for n in architectures.CASES}
        )
        text += section(
            f"torch.nn {torch.__version__.partition('+')[0]}", {n: outcomes[n] for n in layers.ALL}
        )
        PAGE.write_text(PAGE.read_text("utf-8").partition(MARK)[0] + MARK + text, "utf-8")


if __name__ == "__main__":
    main()
