"""Each aggregation: from the shards' answers, stacked along a first axis, to the joint one."""

from collections.abc import Callable
from typing import NamedTuple

from poul.convert.onnx.graph import Graph


class Ballot(NamedTuple):
    answers: str  # float32, by shard and record
    weights: str  # float64; it broadcasts against the answers
    task: str
    shape: tuple[int, ...]  # of one shard's answer for one record


def _over_shards(g: Graph, x: str, op: str = "ReduceSum") -> str:
    return g(op, x, g.whole([0]), keepdims=0)


def _average(g: Graph, ballot: Ballot) -> str:
    sums = _over_shards(g, g("Mul", g.cast(ballot.answers, "float64"), ballot.weights))
    return g.cast(g("Div", sums, _over_shards(g, ballot.weights)), "float32")


def _majority(g: Graph, ballot: Ballot) -> str:
    answers = ballot.answers
    if ballot.task == "regression" or not ballot.shape:
        return _median(g, ballot)
    if ballot.task == "multilabel":
        votes = g("Greater", answers, g.real(0.5))
    else:
        votes = g("Equal", g("ArgMax", answers, axis=-1), g.count(ballot.shape[-1]))
    return _average(
        g, ballot._replace(answers=g("Where", g("IsNaN", answers), answers, g.cast(votes, "float32")))
    )


def _median(g: Graph, ballot: Ballot) -> str:
    """The smallest answer that half of the weight does not exceed."""
    others, weights = (g("Unsqueeze", x, g.whole([1])) for x in (ballot.answers, ballot.weights))
    reached = _over_shards(g, g("Mul", g.cast(g("LessOrEqual", others, ballot.answers), "float64"), weights))
    enough = g("GreaterOrEqual", g("Add", reached, reached), _over_shards(g, ballot.weights))
    return _over_shards(g, g("Where", enough, ballot.answers, g.real(float("inf"))), "ReduceMin")


VOTES: dict[str, Callable[[Graph, Ballot], str]] = {"soft/1": _average, "majority/1": _majority}
