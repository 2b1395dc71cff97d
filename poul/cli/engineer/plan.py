"""`poul plan`"""

import dataclasses
import functools
import math
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from poul.cli.data_options import data_options, data_source
from poul.cli.output import emit, existing_file, json_option, new_file, warn
from poul.cli.plan_options import plan_options
from poul.cli.progress import progress_bar

if TYPE_CHECKING:
    from poul.data import Options

UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}


def _counts(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[int]:
    parts = " ".join(texts).replace(",", " ").split()
    if not all(re.fullmatch("[1-9][0-9]{0,8}", part) for part in parts):
        raise click.BadParameter("write whole numbers from 1, such as 1,5,20")
    return [int(part) for part in parts]


def _bytes(_: click.Context, __: click.Parameter, text: str | None) -> float:
    if text is None:
        return math.inf
    if not (match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([kmgt]?)b?", text.strip().lower())):
        raise click.BadParameter("write a size such as 500MB or 2.5GB")
    return float(match[1]) * UNITS[match[2]]


@contextmanager
def _interrupted_by_kill() -> Iterator[None]:
    """So that the temporary run, which holds the records, is removed then too."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@click.command("plan")
@click.argument("data", type=data_source)
@click.option(
    "--requests", type=click.IntRange(min=1), default=1, metavar="K", help="Requests honoured at a time."
)
@click.option("--shards", multiple=True, callback=_counts, metavar="S,...", help="Numbers to compare.")
@click.option("--slices", multiple=True, callback=_counts, metavar="R,...", help="Numbers to compare.")
@click.option("--plot", type=new_file, help="Draw the table to this .png, .svg or .pdf.")
@click.option("--max-storage", callback=_bytes, metavar="SIZE", help="Recommend no larger run, as in 2GB.")
@click.option("--measure", type=data_source, metavar="TEST", help="Train, and score on this data.")
@click.option("--test-labels", type=existing_file, help="The labels of TEST, if it is an IDX or .npy file.")
@click.option(
    "--max-loss",
    type=click.FloatRange(0, 1),
    default=0.02,
    help="With --measure: the accuracy, or the share of RMSE, that the recommendation may lose.",
)
@data_options
@functools.partial(plan_options, without=("shards", "slices", "capacity"))
@click.option("--workers", type=click.IntRange(min=1), default=1, help="Shards to train at once.")
@click.option("--device", default="cpu", help="cpu, cuda or cuda:N.")
@json_option
def command(
    data: Path | str,
    requests: int,
    shards: list[int],
    slices: list[int],
    plot: Path | None,
    max_storage: float,
    measure: Path | str | None,
    test_labels: Path | None,
    max_loss: float,
    options: "Options",
    settings: dict[str, Any],
    workers: int,
    device: str,
    as_json: bool,
) -> None:
    """Compare numbers of shards and slices by the cost of forgetting, and recommend one."""
    from poul.data import read, read_as
    from poul.planning import figure, planner, text
    from poul.support import plots

    if plot:
        plots.require_plot(plot)
    if measure and options.labels and not test_labels:
        raise click.UsageError("DATA has its labels in a file, so name those of TEST with --test-labels")
    records, test = read(data, options), None
    if measure:
        test_options = dataclasses.replace(
            options, labels=test_labels, risk=None, id=None, owner=None, alias=(), query=None
        )
        test = read_as(measure, records.schema, test_options, ids="any")
    warnings = [*records.warnings, *(test.warnings if test else [])]
    warn(warnings)
    ranged = ("shards", "slices", "capacity")  # a configuration's own are what is being decided
    planning = planner.Planner(records, requests, {k: v for k, v in settings.items() if k not in ranged})
    table = planning.table(shards, slices)
    if test:
        from poul.lab import measuring

        table.settings = measuring.shortlist(table.settings, bool(shards), bool(slices), max_storage)
        with _interrupted_by_kill(), progress_bar("Measuring") as progress:
            measuring.measure(planning, table, test, {"workers": workers, "device": device}, progress)
    advice = planner.recommend(table, max_bytes=max_storage, max_loss=max_loss)
    if plot:
        figure.draw(table, advice.setting, plot)
    recommended = dataclasses.asdict(advice.setting) if advice.setting else None
    added = {"recommended": recommended, "reason": advice.reason, "plot": plot, "warnings": warnings}
    facts = dataclasses.asdict(table)
    facts["trees"] = facts.pop("in_rounds")
    emit(as_json, facts | added, text.lines(table, advice))
