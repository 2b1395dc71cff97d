"""One self-contained page: the verdict in plain words on top, its grounds below. It holds no script."""

import datetime
import math
from collections import defaultdict
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path

import jinja2

from poul.protocol.plan import NATIVE
from poul.support.documents import write_document
from poul.support.wording import counted, percent, ranges
from verifier.result import Replayed, Result, StageFacts

MOST_POINTS = 600
# The chart's plotting area, and the row below it for errors of zero.
LEFT, RIGHT, TOP, BOTTOM, ZERO = 90, 870, 44, 200, 228
SEVERITY = ("exact", "tolerance", "unsettled", "rejected")


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    replay: Replayed


@dataclass(frozen=True)
class Chart:
    points: list[Point]
    ticks: list[tuple[float, str]]
    tolerance: float  # the height of its line
    pooled: int  # replays behind each point, of which the worst is drawn


def _badness(replay: Replayed) -> tuple[int, float]:
    return SEVERITY.index(replay.outcome), replay.residual or 0.0


def _chart(replays: list[Replayed], tolerance: float) -> Chart:
    """Errors on a logarithmic axis, with a row of its own for zero, and one for errors without a size."""
    sizes = [size for size in (tolerance, *(replay.residual for replay in replays)) if size]
    low = math.floor(math.log10(min(sizes, default=1e-6)))
    high = max(math.ceil(math.log10(max(sizes, default=1.0))), low + 2)

    def height(exponent: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (exponent - low) / (high - low), 1)

    def place(replay: Replayed) -> float:
        if replay.residual:
            return height(math.log10(replay.residual))
        return ZERO if replay.outcome == "exact" or replay.residual == 0 else TOP - 28

    pooled = -(-len(replays) // MOST_POINTS)
    worst = [max(replays[start : start + pooled], key=_badness) for start in range(0, len(replays), pooled)]
    pitch = (RIGHT - LEFT) / len(worst)
    exponents = range(low, high + 1, -(-(high - low) // 6))
    return Chart(
        [Point(round(LEFT + pitch * (n + 0.5), 1), place(replay), replay) for n, replay in enumerate(worst)],
        [(ZERO, "0 (exact)"), *((height(e), f"1e{e}") for e in exponents), (TOP - 28, "no size")],
        height(math.log10(tolerance)) if tolerance else ZERO,
        pooled,
    )


def _grid(stages: list[StageFacts]) -> tuple[list[int], dict[int, list[tuple[int, StageFacts]]]]:
    """The slices that have a stage, and each shard's stages with the empty cells before each."""
    slices = sorted({stage.slice for stage in stages})
    column = {index: number for number, index in enumerate(slices)}
    rows: dict[int, list[tuple[int, StageFacts]]] = defaultdict(list)
    for stage in sorted(stages, key=lambda stage: (stage.shard, stage.slice)):
        row = rows[stage.shard]
        row.append((column[stage.slice] - (column[row[-1][1].slice] + 1 if row else 0), stage))
    return slices, rows


def _visible(value: object) -> object:
    """Escaping leaves control characters alone, and some of them reverse the text around them."""
    if type(value) is not str or value.isprintable():
        return value
    return "".join(c if c.isprintable() or c == "\n" else c.encode("unicode_escape").decode() for c in value)


def render_report(result: Result) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": counted, "chance": percent, "ranges": ranges, "n": "{:,}".format}
    template = environment.from_string(
        resources.files(__package__).joinpath("report.html").read_text("utf-8")
    )
    native = result.run is not None and result.run.plan.arithmetic == NATIVE
    tolerance = result.tolerance.value if result.tolerance and native else 0.0
    slices, rows = _grid(result.stages)
    return template.render(
        result=result,
        run=result.run,
        slices=slices,
        rows=rows,
        chart=_chart(result.replays, tolerance) if result.replays else None,
        inexact=sorted((r for r in result.replays if r.outcome != "exact"), key=_badness, reverse=True),
        tolerance=tolerance,
        left=LEFT,
        right=RIGHT,
        date=datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M UTC"),
        version=metadata.version("poul"),
    )


def write_report(result: Result, path: Path) -> None:
    write_document(path, render_report(result).encode())
