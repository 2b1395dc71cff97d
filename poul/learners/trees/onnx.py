"""Trees as one `TreeEnsembleRegressor`, which adds the scores up in float64."""

import math
from collections import defaultdict
from itertools import accumulate
from typing import Any

import numpy as np

from poul.convert.description import Description
from poul.convert.onnx.graph import OnnxGraph
from poul.convert.onnx.messages import ML, Attribute
from poul.engine.model import Model
from poul.engine.trees.program import kind_of
from poul.learners.trees.forests import OTHER, Forests, Tree
from poul.protocol.errors import Unsupported

NODE = ("modes", "featureids", "values_as_tensor", "missing_value_tracks_true", "truenodeids", "falsenodeids")
LEAF = ("LEAF", 0, 0.0, 0, 0, 0)


def to_onnx(model: Model, description: Description) -> bytes:
    if (target := description.schema.target) and target.dtype == "float64":
        raise Unsupported(
            "ONNX answers in float32, which would lose the differences of this label. "
            "Convert it --to lightgbm or --to mlflow"
        )
    description.inputs += [field for field in description.layout.fields if field.role == "offset"]
    graph = OnnxGraph(description.inputs)
    answer = _answer(graph, Forests(model, description.conversion))
    return graph.finish(answer, [description.layout.outputs], description.line())


def _answer(graph: OnnxGraph, forests: Forests) -> str:
    program, shape = (
        forests.program,
        [1, forests.program.scores] if forests.apart else [forests.program.scores],
    )
    scores = graph(f"{ML}:TreeEnsembleRegressor", _columns(graph, forests), **_attributes(forests))
    if forests.apart:
        scores = graph.rows(scores, len(forests.shares), program.scores)
    if offset := program.layout.field_of("offset"):
        given = graph.cast(graph.rows(offset.name, *shape), "float32")
        scores = graph("Add", scores, graph("Where", graph("IsNaN", given), graph.real(0), given))
    if program.link == "identity":
        return scores
    if program.link == "softmax":
        answers = graph("Softmax", scores, axis=-1)
    else:
        answers = graph("Sigmoid" if program.link == "logistic" else "Exp", scores)
    if forests.apart:
        shares = graph("Mul", answers, graph.real([[share] for share in forests.shares]))
        answers = graph("ReduceSum", shares, graph.whole([1]), keepdims=0)
    if program.is_binary:
        return graph("Concat", graph("Sub", graph.real(1), answers), answers, axis=1)
    return answers


def _columns(graph: OnnxGraph, forests: Forests) -> str:
    """The numbers, and then each category's code."""
    numbers, cells = [], []
    for field in graph.inputs:
        width = math.prod(field.shape)
        if kind_of(field) == "numbers":
            numbers.append(graph.cast(graph.rows(field.name, width), forests.precision))
        elif kind_of(field) == "categories":
            block = graph.cast(graph.rows(field.name, width), "int64")
            cells += [graph("Gather", block, graph.whole([column]), axis=1) for column in range(width)]
    codes = [
        graph.lookup(column, {category: code for code, category in enumerate(own, 1)}, OTHER)
        for column, own in zip(cells, forests.categories, strict=True)
    ]
    return graph("Concat", *(graph.cast(part, "float64") for part in (*numbers, *codes)), axis=1)


def _attributes(forests: Forests) -> dict[str, Attribute]:
    lists: dict[str, list[Any]] = defaultdict(list)
    for index, tree in enumerate(forests.trees()):
        nodes, leaves = _nodes(tree), len(tree.values)
        for name, values in zip(NODE, zip(*nodes, strict=True), strict=True):
            lists[f"nodes_{name}"] += values
        lists["nodes_treeids"] += [index] * len(nodes)
        lists["nodes_nodeids"] += range(len(nodes))
        lists["target_treeids"] += [index] * leaves
        lists["target_nodeids"] += range(len(nodes) - leaves, len(nodes))
        lists["target_ids"] += [tree.output] * leaves
        lists["target_weights_as_tensor"] += tree.values.tolist()
    tensors = {name: np.array(own, np.float64) for name, own in lists.items() if name.endswith("_as_tensor")}
    outputs = forests.program.scores * (len(forests.shares) if forests.apart else 1)
    return {**lists, **tensors, "n_targets": outputs}


def _nodes(tree: Tree) -> list[tuple[Any, ...]]:
    """The splits, and then the leaves. A split on categories is a chain of one test for each."""
    *firsts, first_leaf = accumulate((len(codes) or 1 for codes in tree.codes), initial=0)
    nodes: list[tuple[Any, ...]] = []
    for split, (column, codes) in enumerate(zip(tree.stored.column.tolist(), tree.codes, strict=True)):
        left, right = (
            firsts[c] if c >= 0 else first_leaf + ~c for c in (tree.left[split], tree.right[split])
        )
        for code in codes:
            nodes.append(("BRANCH_EQ", column, code, 0, left, right if code == codes[-1] else len(nodes) + 1))
        if not codes:
            missing_left = int(tree.stored.missing_left[split])
            nodes.append(("BRANCH_LEQ", column, tree.thresholds[split], missing_left, left, right))
    return nodes + [LEAF] * len(tree.values)
