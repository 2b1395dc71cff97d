"""`poul study approximate`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from poul.cli.data_options import data_options
from poul.cli.output import emit, existing_path, json_option, warn
from poul.cli.progress import progress_bar
from poul.cli.research.study_options import POSITIVE, plot_option, seed_option
from poul.lab.studies import approximate_results
from poul.lab.studies.estimates import FEWEST_TRIALS

if TYPE_CHECKING:
    from poul.data import Options


@click.command("approximate")
@click.argument("data", type=existing_path)
@data_options
@click.option("--forget", type=POSITIVE, default=10, help="The request is this many records, at random.")
@click.option("--forget-id", "ids", metavar="ID", multiple=True, help="Or it is these; repeatable.")
@click.option("--records", "training_records", type=POSITIVE, default=2000, help="Records that remain.")
@click.option("--test-records", type=POSITIVE, default=1000, help="Records that no model trains on.")
@click.option("--trials", type=click.IntRange(min=FEWEST_TRIALS), default=20)
@click.option("--model", metavar="NAME", default="mlp", help="mlp, cnn, resnet or MODULE:FACTORY.")
@click.option("--epochs", type=POSITIVE, default=15)
@click.option("--batch-size", type=POSITIVE, default=64)
@click.option("--lr", type=float, default=1e-3, help="Adam's learning rate.")
@click.option("--workers", type=POSITIVE, default=1, help="Processes that run trials.")
@seed_option
@plot_option
@json_option
def command(data: Path, options: "Options", plot: Path | None, as_json: bool, **given: Any) -> None:
    """What do cheaper answers to a request leave behind?

    Each trial trains one model on records from DATA, and answers a request by doing nothing, by subtracting
    the updates of the batches that held its records, by forging those batches, and by retraining.
    """
    from poul.data import read

    records = read(data, options)
    warn(records.warnings)

    from poul.lab.studies.approximate import study_approximate

    settings = {name: given.pop(name) for name in ("epochs", "batch_size", "lr")}
    with progress_bar("Trials") as progress:
        study = study_approximate(records, settings=settings, progress=progress, **given)
    emit(as_json, dataclasses.asdict(study), approximate_results.lines(study))
    if plot:
        approximate_results.plot(study, plot)
