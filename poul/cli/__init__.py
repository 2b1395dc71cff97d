"""The `poul` command. Each subcommand is the `command` of the module with its name."""

import atexit
import gc
import importlib
import io
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import click

from poul.cli.output import warn
from poul.cli.repeats import refuse_repeats
from poul.protocol.errors import PoulError, PoulWarning
from poul.protocol.wording import printable

# As --help lists them: the heading, the package that holds the modules, and the commands in the order of use.
GROUPS = [
    (
        "For the engineer who trains the model",
        "engineer",
        "inspect plan record evaluate predict convert forget add sync serve publish status export "
        "take-back join retire keygen rotate timestamp repair restore upgrade",
    ),
    ("For the auditor", "auditor", "head show challenge verify certificate witness fork selftest"),
    ("For the person who asked to be forgotten", "auditor", "receipt receipt-page"),
    ("For a first look, and for research", "research", "demo spoof probe study"),
]
COMMANDS = {name: package for _, package, names in GROUPS for name in names.split()}

USAGE_ERROR = 2
INTERNAL_ERROR = 4
INTERRUPTED = 130
CLOSED_PIPE = 141


@contextmanager
def _exit_codes() -> Iterator[None]:
    """Exit 1 means `reject`, so no failure may fall through to Python's or click's default."""
    try:
        yield
    except (click.ClickException, click.exceptions.Exit):
        raise
    except (KeyboardInterrupt, click.Abort) as error:
        click.echo(printable(" ".join(["Interrupted.", *getattr(error, "__notes__", [])])), err=True)
        sys.exit(INTERRUPTED)
    except BrokenPipeError:  # as after `| head`; Python would fail again on flushing at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(CLOSED_PIPE)
    except (PoulError, OSError) as error:
        for line in [*f"Error: {error}".split("\n"), *getattr(error, "__notes__", [])]:
            click.echo(printable(line), err=True)
        sys.exit(USAGE_ERROR)
    except Exception:
        traceback.print_exc()
        click.echo("Internal error in poul. This is not a verdict.", err=True)
        sys.exit(INTERNAL_ERROR)


def _load(name: str) -> click.Command:
    module = importlib.import_module(f"poul.cli.{COMMANDS[name]}.{name.replace('-', '_')}")
    return cast(click.Command, module.command)


class Commands(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """As a process of its own. Searching the imported modules for garbage would take a tenth of it."""
        gc.set_threshold(20_000)
        atexit.register(gc.freeze)
        return super().__call__(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command:
            refuse_repeats(command, rest, ctx)
        return name, command, rest

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for heading, _, names in GROUPS:
            with formatter.section(heading):
                formatter.write_dl(
                    [(name.ljust(width), _load(name).get_short_help_str(200)) for name in names.split()]
                )

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _exit_codes():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with _exit_codes(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: warn([str(message)])  # without a line of source
            warnings.simplefilter("ignore", PoulWarning)  # each command prints those of its outcome
            result = super().invoke(ctx)
            if timestamps := sys.modules.get("poul.store.timestamps"):  # no auditor's command loads it
                warn(timestamps.finish())
            return result


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="poul")
def main() -> None:
    """Train a model so that people can be removed from it, and prove that they were."""
    # A name that the terminal's encoding lacks must not stop the output.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
