"""`poul study adaptive`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from poul.cli.data_options import data_options
from poul.cli.output import emit, existing_path, json_option, warn
from poul.cli.progress import progress_bar
from poul.cli.research.study_options import POSITIVE, plot_option, seed_option
from poul.lab.studies import adaptive_results
from poul.lab.studies.estimates import FEWEST_TRIALS

if TYPE_CHECKING:
    from poul.data import Options


@click.command("adaptive")
@click.argument("data", type=existing_path)
@data_options
@click.option(
    "--dp-noise",
    "noises",
    type=float,
    multiple=True,
    default=(0, 0.75, 3),
    help="A noise multiplier to try; repeatable. 0 trains without privacy.",
)
@click.option("--dp-clip", type=float, default=1.0, help="DP-SGD's bound on a record's gradient.")
@click.option("--dp-delta", type=float, default=1e-5, help="DP-SGD's delta.")
@click.option("--trials", type=click.IntRange(min=FEWEST_TRIALS), default=100)
@click.option("--shards", type=POSITIVE, default=6, help="An even number; the first half is targeted.")
@click.option("--shard-records", type=POSITIVE, default=200, help="Records in each shard.")
@click.option("--test-records", type=POSITIVE, default=1000, help="Records held out to measure accuracy.")
@click.option("--model", metavar="NAME", help="mlp, cnn or MODULE:FACTORY.", show_default="16 hidden units")
@click.option("--epochs", type=POSITIVE, default=20)
@click.option("--batch-size", type=POSITIVE, default=50)
@click.option("--lr", type=float, default=0.01, help="Adam's learning rate.")
@seed_option
@click.option("--workers", type=POSITIVE, default=1, help="Processes that run trials.")
@plot_option
@json_option
def command(data: Path, options: "Options", plot: Path | None, as_json: bool, **given: Any) -> None:
    """Can people who leave after seeing the model's answers skew the ensemble?

    Each trial trains the shards on records from DATA, forgets those on which a shard of the first half is
    the most confident, and retrains. It counts how often that half ends up less accurate than the other.
    """
    from poul.data import read

    records = read(data, options)
    warn(records.warnings)

    from poul.lab.studies.adaptive import study_adaptive

    settings = {
        name: given.pop(name) for name in ("shards", "epochs", "batch_size", "lr", "dp_clip", "dp_delta")
    }
    with progress_bar("Trials") as progress:
        study = study_adaptive(records, settings=settings, progress=progress, **given)
    emit(as_json, dataclasses.asdict(study), adaptive_results.lines(study))
    if plot:
        adaptive_results.plot(study, plot)
