import dataclasses
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from poul.cli.data_options import data_source, text_options
from poul.cli.output import directory, emit, existing_file, json_option, warn
from poul.cli.passphrase import ask_passphrase
from poul.cli.people_options import register_option
from poul.cli.plan_options import plan_options
from poul.cli.progress import progress_bar
from poul.cli.run_options import (
    compute_options,
    forgotten_options,
    report,
    timestamp_option,
)

if TYPE_CHECKING:
    from poul.data import Options


@click.command("record")
@click.argument("data", type=data_source, required=False)
@click.option("--out", type=directory, required=True, metavar="RUN", help="A new directory for the run.")
@text_options
@click.option("--lora", type=int, metavar="RANK", help="With --text: train LoRA adapters of this rank.")
@plan_options
@compute_options
@click.option("--key", type=existing_file, help="Sign with this key; by default one is made in the run.")
@click.option("--seed", type=int, help="Repeatable salts and key, for experiments only.")
@click.option("--await-nonce", is_flag=True, help="Seal and stop, so that an auditor can add a nonce.")
@click.option("--nonce", metavar="TEXT", help="The auditor's nonce, with --resume.")
@click.option(
    "--supersedes", type=directory, metavar="RUN", help="Replace that run, and inherit its options."
)
@click.option("--reset", metavar="OPTION", multiple=True, help="Do not inherit this option; repeatable.")
@click.option("--rows-removed", is_flag=True, help="DATA lacks the rows that the old run forgot by --row.")
@register_option("Share people with the other runs of this register.")
@forgotten_options
@timestamp_option
@click.option("--resume", is_flag=True, help="Go on with the run in --out, if it is sealed already.")
@json_option
def command(
    data: Path | str | None,
    out: Path,
    options: "Options",
    settings: dict[str, Any],
    key: Path | None,
    await_nonce: bool,
    nonce: str | None,
    timestamp_url: str | None,
    resume: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Train a model on DATA, and log the proof."""
    from poul.data import read
    from poul.planning.forecast import forecast
    from poul.run import Run
    from poul.store import timestamps
    from poul.store.paths import Paths
    from poul.trainer.operations.seal import require_free
    from poul.trainer.succession.inheriting import inheritance_of
    from poul.trainer.train.coordinator import Compute, require_compute

    compute = {name: flags.pop(name) for name in Compute.__annotations__ if name in flags}
    require_compute(cast(Compute, compute))
    base = cast(str | None, options.base)
    if resume and Paths(out).log.exists():
        run = Run.open(out, key=key, passphrase=ask_passphrase, base=base)
        if timestamp_url is not None:
            timestamps.remember_authority(out, timestamp_url)
        if data or settings:
            warn([f"{out} is sealed already: it goes on with the records and the plan of its seal"])
    elif nonce is not None:
        raise click.UsageError("a nonce comes after the seal: use --await-nonce, then --resume --nonce TEXT")
    elif data is None:
        raise click.UsageError(f"{out} holds no sealed run, so DATA is needed")
    else:
        require_free(out, from_python=False)
        if flags["supersedes"]:
            records = inheritance_of(flags["supersedes"], flags["reset"]).read(data, options)
        else:
            records = read(data, options)
        base = cast(str | None, (records.options or options).base)
        run = Run.create(
            out,
            data=records,
            base=base,
            key=key,
            passphrase=ask_passphrase,
            await_nonce=await_nonce,
            timestamp_url=timestamp_url,
            **flags,
            **settings,
        )
        warn(run.warnings)
    if (await_nonce or flags["supersedes"]) and nonce is None and (status := run.status()).awaits_nonce:
        sealed = "Sealed. Give this head to the auditor, and go on with --resume --nonce TEXT."
        emit(as_json, dataclasses.asdict(status), [sealed, "", *status.head.splitlines()])
        return
    if not compute["scheduler"] and (expected := forecast(out, compute["device"])):
        click.echo(expected.describe(compute["workers"]), err=True)
    with progress_bar("Training") as progress:
        outcome = run.train(nonce=nonce, progress=progress, **compute)
    accepting = f" --base {shlex.quote(base)}" if base else ""
    after = [f"Check it with `poul verify {Paths(out).log}{accepting}`."]
    report(as_json, outcome, after=after, warned=run.warnings)
