"""From a release of either learner to the file."""

from poul.convert.description import Description
from poul.convert.forests import Forests
from poul.convert.onnx.graph import Graph
from poul.convert.onnx.network import network_answer
from poul.convert.onnx.trees import trees_answer
from poul.engine.model import Model
from poul.engine.network.recipe import NetworkRecipe
from poul.engine.trees.recipe import TreeRecipe
from poul.protocol.errors import Unsupported


def to_onnx(model: Model, description: Description) -> bytes:
    graph, recipe = Graph(description.inputs), model.recipe
    if isinstance(recipe, TreeRecipe):
        answer = trees_answer(graph, Forests(model, recipe))
        return graph.finish(answer, [recipe.layout.outputs], description.line())
    if isinstance(recipe, NetworkRecipe):
        return graph.finish(*network_answer(graph, model, recipe), description.line())
    raise Unsupported(f"the learner {model.plan.learner} has no conversion to ONNX")
