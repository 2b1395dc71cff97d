"""`poul study`. Each subcommand is the `command` of the module with its name in `studies`."""

import importlib
import pkgutil

import click

from poul.cli.research import studies


@click.group("study")
def command() -> None:
    """Measure, on your own data, what a proof of retraining is worth."""


for module in pkgutil.iter_modules(studies.__path__):
    command.add_command(importlib.import_module(f"{studies.__name__}.{module.name}").command, module.name)
