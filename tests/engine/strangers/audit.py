"""The whole second verifier for trees and linear models. It is written from docs/spec alone."""

import struct

import msgpack
import numpy as np

from tests.engine.strangers import linear, trees
from tests.engine.trees import stranger as first_trees
from tests.protocol.stranger import Stranger, halves

LEARNERS = {"trees/1": first_trees, "trees/2": trees, "linear/1": linear}


class Audit(Stranger):
    """Making one accepts the run's latest release, or raises. `digest` is its model digest."""

    def __init__(self, run):
        super().__init__(run)
        self.digest, self.learner = self.check_evidence(), LEARNERS[self.plan["learner"]]
        self.shards = [self.replay(index) for index in self.release["stages"]]

    def replay(self, index):
        """Trains the stage after its ancestors. No stored checkpoint is used, not even to start from."""
        stage = self.entries[index]
        if "parent" in stage:
            shard = self.replay(stage["parent"])
        else:
            shard = self.learner.Shard(self.plan, msgpack.unpackb(self.seal["program"]))
        members = self.members(stage["shard"], stage["slice"], self.size)
        rows, lots = [self.rows[record.position] for record in members], list(map(self.lot, members))
        states, losses = [halves(shard.checkpoint())], b""
        for done, loss in enumerate(shard.stage(stage["slice"], stage["key"], rows, lots), 1):
            losses += struct.pack("<f", loss)
            if done % self.plan["segment"] == 0 or done == len(stage["batches"]) // 16:
                states.append(halves(shard.checkpoint()))
        opening = self.opening(stage)
        assert states == opening["states"], "the replay gives other checkpoints"
        assert losses == opening["losses"], "the replay gives other losses"
        return shard

    def predict(self, rows):
        votes = [size if self.plan.get("vote_weights") == "size" else 1 for size in self.sizes if size]
        return np.array(self.learner.predict(self.shards, votes, rows))
