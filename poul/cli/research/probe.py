"""`poul probe`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from poul.cli.data_options import file_options
from poul.cli.output import emit, existing_file, existing_path, json_option
from poul.cli.progress import progress_bar
from poul.cli.released import model_and_records
from poul.cli.research.study_options import POSITIVE, plot_option, seed_option, sensitive_option

if TYPE_CHECKING:
    from poul.data import Options


@click.command("probe")
@click.argument("path", metavar="MODEL", type=existing_path)
@click.argument("data", type=existing_file)
@sensitive_option
@file_options
@click.option("--shard", type=int, help="The shard whose layers are read.", show_default="the first")
@click.option("--layer", "layers", metavar="NAME", multiple=True, help="Read only this one; repeatable.")
@click.option("--records", "most_records", type=POSITIVE, default=10_000, help="Use at most this many.")
@seed_option
@plot_option
@json_option
def command(
    path: Path, data: Path, sensitive: str, options: "Options", plot: Path | None, as_json: bool, **given: Any
) -> None:
    """Measure how well an attribute can be read from each layer of a model.

    DATA holds the model's inputs and the attribute, best for records that the model was not trained on.
    """
    from poul.data.tables.attribute import read_attribute

    model, records = model_and_records(path, data, options, labelled=False)
    attribute = read_attribute(data, sensitive, options)

    from poul.lab.studies import probe

    with progress_bar("Layers") as progress:
        result = probe.probe(model, records, attribute, progress=progress, **given)
    emit(as_json, dataclasses.asdict(result), probe.lines(result))
    if plot:
        probe.plot(result, plot)
