"""The options that describe a data file. A command receives them as one keyword, `options`."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from poul.cli.output import existing_file, existing_path
from poul.cli.passphrase import ask_passphrase
from poul.cli.repeats import by_name
from poul.data.files import is_glob, is_url

if TYPE_CHECKING:
    from poul.data import Options, Records
    from poul.run import Run

Command = Callable[..., Any]


class DataSource(click.ParamType[Path | str]):
    """A path that exists, a glob, or a URL. A URL stays text, and no message repeats it."""

    name = "path"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path | str:
        if isinstance(value, str) and (is_url(value) or (is_glob(value) and not Path(value).exists())):
            return value
        return Path(str(existing_path.convert(value, param, ctx)))


data_source = DataSource()


def _types(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if bad := [pair for pair in pairs if "=" not in pair]:
        raise click.BadParameter(f"write {bad[0]}=number, date, category or text")
    return by_name((name, kind.strip().lower()) for name, _, kind in (pair.rpartition("=") for pair in pairs))


def _columns(_: click.Context, __: click.Parameter, names: str | None) -> tuple[str, ...]:
    return tuple(names.split(",")) if names else ()


def _separator(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    return "\t" if text in ("tab", "\\t") else text


def _image_size(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"(\d{1,6})(?:x(\d{1,6}))?", text.lower())):
        raise click.BadParameter("write HEIGHTxWIDTH, such as 64x64")
    return int(match[1]), int(match[2] or match[1])


MEANING: dict[str, dict[str, Any]] = {
    "label": {"metavar": "COL", "multiple": True, "help": "The column to predict; repeat for several."},
    "task": {
        "type": click.Choice(["classification", "multilabel", "regression"]),
        "help": "What the labels are, where they do not show it.",
    },
    "risk": {"metavar": "COL", "help": "Each owner's chance of asking to be forgotten."},
    "weight": {"metavar": "COL", "help": "How much each record counts in training."},
    "offset": {"metavar": "COL", "help": "Added to each record's raw score, such as the log of an exposure."},
    "drop": {"metavar": "COL", "multiple": True, "help": "Leave a column out; repeatable."},
    "types": {
        "metavar": "COL=KIND",
        "multiple": True,
        "callback": _types,
        "help": "Read a column as number, date, category or text; repeatable.",
    },
    "last_year": {"metavar": "YEAR", "type": int, "help": "The latest year that two digits can mean."},
    "image_size": {"metavar": "HxW", "callback": _image_size, "help": "Scale every image to this size."},
    "category_capacity": {
        "metavar": "N",
        "type": int,
        "help": "How many categories a network can tell apart.",
    },
}
TEXT: dict[str, dict[str, Any]] = {
    "text": {"metavar": "COL", "help": "The column of texts for the language model of --base."},
    "base": {"metavar": "MODEL", "help": "With --text: a pretrained model's name on the hub, or its folder."},
    "max_length": {"metavar": "N", "type": int, "help": "Cut a text after this many tokens.  [default: 128]"},
}
FILE: dict[str, dict[str, Any]] = {
    "id": {"metavar": "COL", "help": "The column that names each record."},
    "owner": {
        "metavar": "COL",
        "multiple": True,
        "help": "The column that names the person behind each record; repeat if it has several.",
    },
    "alias": {
        "metavar": "COL",
        "multiple": True,
        "help": "A column with another name of the first --owner, such as an e-mail address; repeatable.",
    },
    "labels": {"type": existing_file, "help": "The labels of an IDX or .npy file."},
    "encoding": {"metavar": "NAME", "help": "The text's encoding, if not UTF-8: cp1252, utf-16, ..."},
    "separator": {
        "metavar": "CHAR",
        "callback": _separator,
        "help": "If not a comma, semicolon, tab or bar.",
    },
    "no_quotes": {"is_flag": True, "help": "Quotes are ordinary characters, as in plain TSV."},
    "decimal": {"metavar": "MARK", "help": "The decimal mark, . or , where the numbers leave it open."},
    "date_format": {
        "metavar": "PATTERN",
        "help": "How dates are written, where they leave it open: %d/%m/%Y.",
    },
    "na": {"metavar": "TEXT", "multiple": True, "help": "Another marker of a missing value; repeatable."},
    "columns": {"metavar": "A,B,...", "callback": _columns, "help": "Names for a table without a header."},
    "sheet": {"metavar": "NAME", "help": "The sheet of a workbook that has several."},
    "query": {"metavar": "SQL", "help": "The rows to read, when DATA is an SQLite file or a database's URL."},
}
EXPIRY: dict[str, dict[str, Any]] = {
    "expire": {"metavar": "AGE", "help": "Leave out rows that are older, such as 90d, 24mo or 2y."},
    "date_column": {"metavar": "COL", "help": "With --expire: the column that dates a row."},
}


def _with_options(command: Command, settings: dict[str, dict[str, Any]]) -> Command:
    @functools.wraps(command)
    def gathered(*args: Any, **given: Any) -> Any:
        from poul.data import Options

        options = Options(**{name: given.pop(f"data_{name}") for name in settings})
        return command(*args, options=options, **given)

    decorated: Command = gathered
    for name, setting in reversed(settings.items()):
        flag = "--type" if name == "types" else f"--{name.replace('_', '-')}"
        decorated = click.option(flag, f"data_{name}", **setting)(decorated)
    return decorated


def data_options(command: Command) -> Command:
    """For a file that makes a new schema."""
    return _with_options(command, MEANING | FILE)


def text_options(command: Command) -> Command:
    """`data_options`, and those that give a column to a language model."""
    return _with_options(command, MEANING | TEXT | FILE)


def file_options(command: Command) -> Command:
    """For a file that is read under an existing schema."""
    return _with_options(command, FILE)


def snapshot_options(command: Command) -> Command:
    """`file_options`, and those that let old rows expire."""
    return _with_options(command, FILE | EXPIRY)


def run_and_records(
    path: Path, data: Path | str, options: "Options", key: Path | None, base: str | None
) -> "tuple[Run, Records]":
    """For a command that gives a run more data, which is read as the run's first was."""
    from poul.data import read_as
    from poul.run import Run
    from poul.trainer.operations.proposal import for_run

    run = Run.open(path, key=key, passphrase=ask_passphrase, base=base)
    return run, read_as(data, run.schema, for_run(options, path), ids="required")
