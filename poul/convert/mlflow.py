"""A release as a directory that MLflow loads. poul serves it there, so it takes raw columns."""

from collections.abc import Mapping

from poul.convert.tensors import tensor_file
from poul.engine.model import Model
from poul.protocol.errors import Unsupported
from poul.protocol.files.model import model_tensors
from poul.protocol.schema import Schema

FILES = SETTINGS, RELEASE = "MLmodel", "release.safetensors"
# It lists no requirements, since pip would look for poul under a name that is not this project's.
MLMODEL = """\
flavors:
  python_function:
    data: {data}
    loader_module: poul.serving.mlflow
metadata:
  poul_release: '{commitment}'
model_uuid: '{uuid}'
"""


def to_mlflow(model: Model, _: Mapping[str, str]) -> dict[str, bytes]:
    """The release holds a salt of its own."""
    if Schema.from_bytes(model.schema).source != "table" or model.recipe.pretrained.outside:
        raise Unsupported("--to mlflow takes a model of a table that needs no base; try another format")
    commitment = model.commitment().hex()
    tensors = model_tensors(model.manifest_bytes, model.shards, model.base)
    return {
        SETTINGS: MLMODEL.format(data=RELEASE, commitment=commitment, uuid=commitment[:32]).encode(),
        RELEASE: tensor_file(tensors),
    }
