"""The private formulas are part of `portable/1`. If one of these changes, old logs no longer verify."""

import numpy as np
import pytest

from poul.engine.network.dp.noise import gaussian
from poul.protocol.files.tensors import tensors_digest
from tests.engine.network.dp.learners import KEY, MODELS, learner_of, program
from tests.engine.network.dp.test_fit import TABLE, fitted

DIGESTS = {
    "noise": "200d96ddb3b4fc15",
    "fit": "4e9cd90654719b86",
    "mlp": "f60427c09e9ecb13",
    "dropout": "f3a203f034a969e5",
    "reused": "85107bf4084fc3f7",
    "cnn": "e0d7f5c14b0ec520",
    "attention": "2104a25214aa6cbb",
}


def patterned(layout, count):
    """The same records under every release of NumPy."""
    field = layout.fields[0]
    x = gaussian(KEY, "records", 0, count * field.prepared.size).reshape(count, *field.shape)
    return {"x": np.abs(x * 5).clip(0, 10) if field.dtype == "int64" else x, "y": np.arange(count) % 3}


def results(name):
    if name == "noise":
        return {"noise": gaussian(KEY, "noise", 0, 20_000).view(np.int64)}
    if name == "fit":
        x = patterned(TABLE, 1000)["x"] * [1, 13, 1e5, 1e-4, 30] + [0, 40, -2e5, 3e-4, 1990]
        return dict(zip(("mean", "scale"), fitted(TABLE, x), strict=True))
    layout, learner = MODELS[name][1], learner_of(program(name), dp_clip=1.5)
    for step in range(3):
        learner.step(layout.join(patterned(layout, 7 + step)), KEY, step, 0.1)
    return learner.state()


@pytest.mark.parametrize("name", DIGESTS)
def test_the_formulas_have_not_changed(name):
    assert tensors_digest(results(name)).hex()[:16] == DIGESTS[name]
