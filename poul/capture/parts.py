"""Which of a model's results a release gives, where the user chooses them."""

from collections.abc import Mapping, Sequence

from poul.capture.builder import BATCH, Value
from poul.engine.network.program.program import LOSS, Part
from poul.protocol.errors import InputError
from poul.protocol.layout import Layout

Outputs = Sequence[str | int] | str | int | None  # positions or names, or "all"


def chosen_parts(chosen: Outputs, results: Mapping[str, Value], layout: Layout) -> tuple[Part, ...]:
    if layout.task != "custom":
        raise InputError(
            f"a {layout.task} task gives one answer, which the shards average; `outputs` and the "
            "aggregation concat need task='custom'"
        )
    offered = [
        name
        for name, value in results.items()
        if name != LOSS and value.shape[:1] == (BATCH,) and value.size // BATCH % BATCH
    ]
    given = [chosen] if isinstance(chosen, str | int) else chosen or ()
    names = offered if chosen == "all" else [str(name) for name in given]
    if not names or not set(names) <= set(offered):
        raise InputError(
            f"`outputs` is {chosen!r}; give 'all', or some of the model's results that have a row for each "
            f"record: {', '.join(offered)}"
        )
    return tuple(Part(name, results[name].shape[1:]) for name in names)
