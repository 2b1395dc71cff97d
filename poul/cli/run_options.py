"""What the commands that change a run share: their options, and how they report."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from poul.cli.output import emit, existing_file, warn
from poul.protocol.wording import counted

if TYPE_CHECKING:
    from poul.trainer.outcome import Outcome

Command = Callable[..., Any]

key_option = click.option("--key", type=existing_file, help="The signing key's file, if it has moved.")
base_option = click.option("--base", metavar="DIR|NAME", help="The pretrained base, if it has moved.")
timestamp_root_option = click.option(
    "--timestamp-root", type=existing_file, help="Keep only timestamps that lead to this certificate."
)
timestamp_option = click.option(
    "--timestamp-url", metavar="URL", help="Have this RFC 3161 authority date each new head, from now on."
)


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


compute_options = together(
    click.option("--workers", type=click.IntRange(min=1), default=1, help="Shards to train at once."),
    click.option(
        "--threads", type=click.IntRange(min=1), help="For each shard. By default trees use all cores."
    ),
    click.option("--device", default="cpu", help="cpu, cuda or cuda:N."),
    click.option("--scheduler", metavar="ADDRESS", help="Train on the workers of this Dask scheduler."),
)
similar_option = click.option(
    "--similar-names",
    type=click.Choice(["same", "different"]),
    help="Whether ids or owners that differ only in letter case or leading zeros are one person.",
)
forgotten_options = together(
    similar_option,
    click.option(
        "--skip-forgotten",
        "forgotten",
        flag_value="skip",
        default="refuse",
        show_default=False,
        help="Leave out records that were forgotten by their id. People who asked are always left out.",
    ),
)


def report(
    as_json: bool,
    outcome: "Outcome",
    before: Iterable[str] = (),
    after: Iterable[str] = (),
    warned: Iterable[str] = (),
    standing: bool = True,
) -> None:
    """`warned` are warnings that were shown earlier. `standing` adds where the run stands now."""
    warn(outcome.warnings)
    lines = [*before, *(outcome_lines(outcome) if standing else ()), *after]
    emit(as_json, dataclasses.asdict(outcome) | {"warnings": [*warned, *outcome.warnings]}, lines)


def report_runs(
    as_json: bool, outcomes: Mapping[str, "Outcome"], lines: Mapping[str, Iterable[str]], after: Iterable[str]
) -> None:
    """For a command that was given a register."""
    warn(text for outcome in outcomes.values() for text in outcome.warnings)
    by_run = [text for run, own in lines.items() for text in (f"{run}:", *(f"  {line}" for line in own))]
    emit(
        as_json, {"runs": {run: dataclasses.asdict(own) for run, own in outcomes.items()}}, [*by_run, *after]
    )


def outcome_lines(outcome: "Outcome", run: str = "RUN") -> Iterator[str]:
    if outcome.steps:
        live = counted(outcome.live_steps, "live step")
        yield f"Trained {outcome.steps:,} of {live} in {outcome.train_seconds:.1f} s."
    if outcome.pending:
        yield (
            f"Pending: {counted(outcome.pending, 'request')}, which {counted(outcome.owed_steps, 'step')} "
            f"will honour. Run `poul forget {run}` to do that."
        )
    elif outcome.model_digest and not outcome.owed_steps:
        yield f"Released: {counted(outcome.records, 'record')}, model digest {outcome.model_digest[:16]}."
    if outcome.privacy:
        yield f"Privacy: {outcome.privacy.describe()}."
