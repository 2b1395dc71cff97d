from pathlib import Path

import click

from poul.cli.output import emit, existing_path, json_option, warn


@click.command()
@click.argument("model", type=existing_path)
@click.option("--to", "target", type=click.Choice(["onnx", "lightgbm"]), required=True, help="The format.")
@click.option("--out", type=click.Path(path_type=Path), required=True, help="The file to write.")
@json_option
def command(model: Path, target: str, out: Path, as_json: bool) -> None:
    """Write MODEL, a run or its model.safetensors, in a format that is served without poul.

    ONNX holds trees and networks; LightGBM's text holds trees. Beside the file goes poul_encoder.py, which
    turns raw columns into its inputs. `poul verify RUN --model FILE` checks both.
    """
    from poul.trainer.operations.convert import write_converted

    done = write_converted(model, target, out)
    warn(done.warnings)
    emit(
        as_json,
        done._asdict(),
        [
            f"Wrote {done.path} ({done.conversion}, {done.bytes:,} bytes) and {done.encoder}.",
            "A later `forget` cannot reach this copy of the model; convert again after each release.",
        ],
    )
