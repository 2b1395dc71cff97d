import sys

import click

from poul.cli.output import emit, json_option

INCONCLUSIVE = 3


@click.command("selftest")
@click.option("--device", default="cpu", help="cpu, cuda or cuda:N.")
@json_option
def command(device: str, as_json: bool) -> None:
    """Learn whether this machine computes portable arithmetic. Exits with 3 if it does not."""
    from poul.engine.network import machine, selftest
    from poul.engine.trees import selftest as trees
    from poul.engine.trees.path import REFERENCE
    from poul.engine.trees.recipe import fastest_path
    from poul.protocol.plan import PORTABLE

    machine.use_one_thread()
    checks, here = selftest.run_checks(device), machine.describe(device)
    checks |= {f"trees, {name}": ok for name, ok in trees.run_checks(REFERENCE).items()}
    passed, fast = all(checks.values()), fastest_path() is not REFERENCE
    conclusion = (
        f"This machine computes {PORTABLE}."
        if passed
        else f"This machine does not compute {PORTABLE}. Do not record portable runs on it; "
        "verifying one here gives `inconclusive`."
    )
    result = {"arithmetic": PORTABLE, "passed": passed, "checks": checks, "fast_path": fast}
    lines = [f"{'ok' if ok else 'FAILED':7}{name}" for name, ok in checks.items()]
    slow = "FAILED the trees' fast path, so the far slower reference path takes its place"
    lines.append("ok     the trees' fast path" if fast else slow)
    emit(
        as_json,
        result | {"torch": here.torch, "device": here.device},
        [f"torch {here.torch} on {here.device}", *lines, conclusion],
    )
    sys.exit(0 if passed else INCONCLUSIVE)
