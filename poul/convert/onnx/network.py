"""A network's release: each shard's scaling and prediction graph, and then the vote."""

from collections.abc import Mapping

import numpy as np

from poul.convert.forests import vote_weights
from poul.convert.onnx.graph import Graph
from poul.convert.onnx.operators import CONVERSIONS, REFUSED, Call
from poul.convert.onnx.scaling import prepared_inputs, scaled_back
from poul.convert.onnx.votes import VOTES, Ballot
from poul.engine.model import Model
from poul.engine.network.program.initial import initial
from poul.engine.network.program.program import MODEL_PREFIX, OUTPUT, Program, prediction_typing
from poul.engine.network.recipe import NetworkRecipe
from poul.protocol.errors import Unsupported
from poul.protocol.files.tensors import Tensors

FROZEN_SEED = bytes(32)


def network_answer(g: Graph, model: Model, recipe: NetworkRecipe) -> tuple[str, tuple[int, ...]]:
    """The joint answer, and its shape for one record."""
    program = recipe.program
    _refuse_unknown(model, program)
    shape = prediction_typing(program, 1).types[program.prediction.outputs[OUTPUT]].shape[1:]
    frozen, answers = _frozen(g, program, model), []
    for shard in sorted(model.shards):
        recipe.check_weights(model.shards[shard])
        answers.append(g("Unsqueeze", _answer(g, program, model.shards[shard], frozen), g.whole([0])))
    weights = np.reshape(list(vote_weights(model).values()), [-1, 1, *[1] * len(shape)])
    ballot = Ballot(g("Concat", *answers, axis=0), g.constant(weights, "float64"), program.layout.task, shape)
    return VOTES[model.plan.aggregation](g, ballot), shape


def _refuse_unknown(model: Model, program: Program) -> None:
    if model.plan.aggregation not in VOTES:
        raise Unsupported(f"the aggregation {model.plan.aggregation} has no conversion to ONNX")
    if any(
        [len(program.prediction.outputs) > 1, getattr(program, "parts", ()), getattr(model.plan, "ema", 0)]
    ):
        raise Unsupported("this model's vote has no conversion to ONNX")
    for node in program.prediction.nodes:
        if node.op not in (*CONVERSIONS, "input", "tensor"):
            reason = REFUSED.get(node.op, "a newer poul may have one")
            raise Unsupported(f"the operator {node.op} has no conversion to ONNX: {reason}")


def _frozen(g: Graph, program: Program, model: Model) -> dict[str, str]:
    read = {node.name for node in program.prediction.nodes if node.op == "tensor"}
    return {
        tensor.name: g.constant(initial(tensor, FROZEN_SEED, 0, model.base.get), tensor.dtype)
        for tensor in program.tensors
        if tensor.kind == "frozen" and tensor.name in read
    }


def _answer(g: Graph, program: Program, weights: Tensors, frozen: Mapping[str, str]) -> str:
    layout = program.layout
    output = _values(g, program, weights, frozen)[program.prediction.outputs[OUTPUT]]
    if layout.task == "classification":
        return g("Softmax", output, axis=-1)
    if layout.task == "multilabel":
        return g("Sigmoid", output)
    return scaled_back(g, layout, weights, output) if layout.task == "regression" else output


def _values(g: Graph, program: Program, weights: Tensors, frozen: Mapping[str, str]) -> list[str]:
    """The value of each node of the prediction graph."""
    inputs, types = prepared_inputs(g, program.layout, weights), prediction_typing(program, 1).types
    values: list[str] = []
    for node, result in zip(program.prediction.nodes, types, strict=True):
        if node.op == "input":
            values.append(inputs[node.name])
        elif node.op == "tensor":
            values.append(
                frozen.get(node.name) or g.constant(weights[MODEL_PREFIX + node.name], result.dtype)
            )
        else:
            call = Call(node, [types[i] for i in node.inputs if i is not None])
            values.append(
                CONVERSIONS[node.op](g, call, *("" if i is None else values[i] for i in node.inputs))
            )
    return values
