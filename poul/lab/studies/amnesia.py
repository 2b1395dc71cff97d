"""Amnesiac unlearning (Graves et al. 2021): subtract the updates of the batches that held the records."""

import numpy as np

from poul.engine.learner import Steps
from poul.engine.network.learner import NetworkLearner
from poul.engine.network.module import snapshot
from poul.engine.network.program.program import MODEL_PREFIX
from poul.lab.spoofs.states import State
from poul.protocol.files.tensors import Tensors


class Updates:
    """The sum of some steps' changes to the parameters."""

    def __init__(self) -> None:
        self.steps = 0
        self._sum: State = {}

    def take(self, steps: Steps[NetworkLearner], step: int) -> None:
        """Takes the step, and adds its change."""
        parameters = {
            MODEL_PREFIX + name: tensor.detach() for name, tensor in steps.learner.parameters.items()
        }
        before = snapshot(parameters)
        steps.take(step)
        for name, after in snapshot(parameters).items():
            self._sum[name] = self._sum.get(name, np.float32(0)) + (after - before[name])
        self.steps += 1

    def subtracted_from(self, state: Tensors) -> State:
        return {**state, **{name: np.asarray(state[name] - change) for name, change in self._sum.items()}}
