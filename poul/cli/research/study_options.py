"""Options that the studies share."""

from pathlib import Path

import click

from poul.cli.output import new_file
from poul.support.plots import require_plot

POSITIVE = click.IntRange(min=1)


def _plottable(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    if path:
        require_plot(path)
    return path


plot_option = click.option(
    "--plot", type=new_file, callback=_plottable, help="Draw the result: PNG, SVG or PDF."
)
seed_option = click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0)
sensitive_option = click.option(
    "--sensitive", metavar="COL", required=True, help="The attribute's column, or its array in an .npz file."
)
