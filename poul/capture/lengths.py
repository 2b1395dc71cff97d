"""Learns how a model's sizes follow the length of its texts, from its graphs at three lengths."""

from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction

from msgspec.structs import replace
from torch import nn

from poul.engine.network.program.graph import GROWING, Graph, Node
from poul.engine.network.program.lengths import MULTIPLE
from poul.protocol.errors import InputError
from poul.protocol.layout import Layout
from poul.protocol.plan import Plan
from poul.protocol.schema import TOKEN_MASK

PER_TOKEN = ("input_ids", "token_type_ids", "position_ids", "inputs_embeds")
# At a length that equals another of the model's sizes, some nodes fall together, so more may be needed.
PROBED_LENGTHS = (7, 11, 13, 5, 17, 3, 6)

Graphs = Sequence[Graph]


class NotCut(InputError):
    """Why a model must run at the sealed length."""


def fields_to_cut(model: nn.Module, layout: Layout, plan: Plan) -> tuple[str, ...]:
    """The mask, and the fields that have an element for each token."""
    if plan.privacy:
        raise NotCut("a private plan has one length")
    fields = {field.name: field for field in layout.fields if field.encoding == "raw" and not layout.joined}
    mask = fields.get(TOKEN_MASK)
    if mask is None or mask.role != "input" or len(mask.shape) != 1 or mask.dtype == "float32":
        raise NotCut(f"the records have no {TOKEN_MASK} of whole numbers, one for each token")
    if mask.shape[0] <= MULTIPLE:
        return ()
    configs = (getattr(module, "config", None) for module in model.modules())
    # A decoder's labels belong to another text than the mask does.
    labelled = layout.task == "custom" and not any(getattr(c, "is_encoder_decoder", False) for c in configs)
    return TOKEN_MASK, *(
        name
        for name, field in fields.items()
        if field.shape[:1] == mask.shape and (name in PER_TOKEN if field.role == "input" else labelled)
    )


def growing_graphs(sealed: int, graphs_at: Callable[[int], Graphs]) -> list[Graph]:
    """The graphs at the sealed length, with each size's growth. Lengths stay below `sealed` - 1."""
    seen: list[tuple[int, Graphs]] = []
    for length in dict.fromkeys(n for n in (sealed - 2, *PROBED_LENGTHS) if 2 < n < sealed - 1):
        seen.append((length, graphs := graphs_at(length)))
        alike = {n: other for n, other in seen if list(map(_outline, other)) == list(map(_outline, graphs))}
        if len(alike) == 3:
            return [
                replace(each[0], nodes=tuple(_fitted(sealed, list(alike), each)))
                for each in zip(*alike.values(), strict=True)
            ]
    raise NotCut("the model computes differently at different lengths")


def _outline(graph: Graph) -> Graph:
    """Without the sizes that may grow."""
    nodes = (
        replace(node, ints=(0,) * len(node.ints)) if node.op in GROWING else node for node in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


def _fitted(sealed: int, lengths: Sequence[int], graphs: Graphs) -> Iterator[Node]:
    """Through three points goes one parabola."""
    p, q, r = lengths
    for nodes in zip(*(graph.nodes for graph in graphs), strict=True):
        ints, growth = [], []
        for x, y, z in zip(*(node.ints for node in nodes), strict=True):
            b = (Fraction(z - x, r - p) - Fraction(y - x, q - p)) / (r - q)
            a = Fraction(y - x, q - p) - b * (p + q)
            if a.denominator > 1 or b.denominator > 1:
                raise NotCut("the model divides the length, as a stride does")
            ints.append(int(x + a * (sealed - p) + b * (sealed**2 - p**2)))
            growth.append((int(a), int(b)))
        yield replace(nodes[0], ints=tuple(ints), growth=tuple(growth) if any(map(any, growth)) else ())
