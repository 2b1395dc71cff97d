"""`poul study overlearning`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from poul.cli.data_options import data_options
from poul.cli.output import emit, existing_file, json_option, warn
from poul.cli.progress import progress_bar
from poul.cli.research.study_options import POSITIVE, plot_option, seed_option, sensitive_option

if TYPE_CHECKING:
    from poul.data import Options

WEIGHT = click.FloatRange(0, 1e6)


@click.command("overlearning")
@click.argument("data", type=existing_file)
@sensitive_option
@data_options
@click.option("--records", "most_records", type=POSITIVE, default=40_000, help="Use at most this many.")
@click.option("--epochs", type=POSITIVE, default=10)
@click.option("--gamma", type=WEIGHT, default=1.0, help="The strength of adversarial censoring.")
@click.option("--beta", type=WEIGHT, default=0.01, help="The cost of information about the input.")
@click.option(
    "--lambda", "lambda_", type=WEIGHT, default=1e-4, help="That of information about the attribute."
)
@seed_option
@plot_option
@json_option
def command(
    data: Path, sensitive: str, options: "Options", plot: Path | None, as_json: bool, **given: Any
) -> None:
    """Does a model learn an attribute that it is not given, and can censoring stop that?

    Trains encoders for the task of DATA without the --sensitive column, and attacks their representations.
    """
    from poul.data.tables.attribute import read_apart

    records, attribute = read_apart(data, sensitive, options)
    warn(records.warnings)

    from poul.lab.studies import overlearning

    with progress_bar("Encoders") as progress:
        study = overlearning.study_overlearning(records, attribute, progress=progress, **given)
    emit(as_json, dataclasses.asdict(study), overlearning.lines(study))
    if plot:
        overlearning.plot(study, plot)
