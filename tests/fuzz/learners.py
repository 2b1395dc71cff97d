"""Fuzzes what each learner reads: `python -m tests.fuzz.learners CASES [TARGET...]`. The tests run a few.

The seeds are the frozen runs that need no base. Whatever loads must also train, with the same bits on the
reference and on the kernels. A target may raise `PoulError`, or else returns a word for the outcome.
"""

import random
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from poul.convert.conversions import convert_to_file
from poul.engine.learner import Steps
from poul.engine.model import decode_model, read_model
from poul.engine.tables import load_recipe
from poul.fast.recipes import fastest
from poul.learners.table import family_of
from poul.protocol import wire
from poul.protocol.errors import PoulError
from poul.protocol.files.model import MANIFEST
from poul.protocol.files.tensors import dump_tensors, load_tensors
from poul.protocol.hashing import stream
from poul.protocol.plan import Plan
from poul.protocol.schedule import Schedule
from tests.fuzz.format_3 import attempt, verdict
from tests.fuzz.mutation import harmed, mutate_value
from tests.fuzz.targets import LIMITS
from tests.places import ROOT

TARGETS = ("program", "plan", "records", "checkpoint", "manifest", "weights", "converted")
KINDS = [kind for kind in sorted(ROOT.glob("fixtures/format-*/kinds/*")) if not (kind / "base").exists()]
KEY, STEPS = bytes(32), 3
EXTREMES = {
    "f": [0, -1, 1e-40, 3e38, -3e38, np.inf, -np.inf, np.nan],
    "i": [0, 1, 2, -1, -2, 100, 2**15 - 1, 2**31 - 1, -(2**31), 2**62],
}


class Case:
    def __init__(self, scratch, target, seed):
        self._scratch, self._draw, self._target = scratch, random.Random(f"{target} {seed}"), target
        has_files = [kind for kind in KINDS if target != "converted" or (kind / "converted").exists()]
        self.kind = has_files[seed % len(has_files)]
        self._model = read_model(self.kind / "run")
        self._shard = min(self.kind.glob("run/evidence/shard-*"))
        files = sorted(self._shard.glob("records-*"))
        self._rows = np.concatenate([_tensors(file)["rows"] for file in files])

    def run(self):
        with suppress(PoulError):
            return getattr(self, self._target)()
        return "refused"

    def _mutated(self, document):
        while True:
            with suppress(ValueError):
                return mutate_value(document, self._draw)

    def _harmed(self, tensors):
        name = self._draw.choice(sorted(tensors.keys() - {MANIFEST}))
        array = np.array(tensors[name])
        if array.size and self._draw.random() < 0.85:
            value = self._draw.choice(EXTREMES.get(array.dtype.kind, EXTREMES["i"]))
            array.reshape(-1)[self._draw.randrange(array.size)] = np.array(value).astype(array.dtype)
        else:
            rows = np.atleast_1d(array)
            array = self._draw.choice([rows[1:], rows[:0], np.concatenate([rows, rows]), rows[None]])
        return {**tensors, name: np.ascontiguousarray(array).reshape(array.shape)}

    def _train(self, recipe, rows=None, state=None):
        if rows is None:
            size = len(self._rows), recipe.layout.record_bytes
            is_same = recipe.layout == self._model.recipe.layout
            rows = self._rows if is_same else stream(KEY, "fuzz", 0, "", size[0] * size[1]).reshape(size) & 1
        reference, fast = (_trained(own, rows, state) for own in (recipe, fastest(recipe)))
        assert reference == fast
        return "refused" if reference is None else "trained"

    def program(self):
        return self._train(load_recipe(self._mutated(self._model.manifest.program), self._model.plan, LIMITS))

    def plan(self):
        plan = wire.decode(self._mutated(wire.encode(self._model.plan)), Plan, "the plan", LIMITS)
        return self._train(load_recipe(self._model.manifest.program, plan, LIMITS))

    def records(self):
        """A trainer can commit to any bytes."""
        rows = self._rows.copy()
        word = self._draw.choice(EXTREMES["f"])
        filling = self._draw.choice([np.float32(word).tobytes(), b"\xff" * 4, self._draw.randbytes(4)])
        start = 4 * self._draw.randrange(max(1, rows.shape[1] // 4))
        chosen = slice(None) if self._draw.random() < 0.3 else self._draw.randrange(len(rows))
        rows[chosen, start : start + 4] = np.frombuffer(filling, np.uint8)[: rows.shape[1] - start]
        return self._train(self._model.recipe, rows)

    def checkpoint(self):
        first = min(self._shard.glob("stage-*.safetensors"))
        return self._train(self._model.recipe, state=self._harmed(_tensors(first)))

    def _use(self, tensors):
        (path := self._scratch / "model.safetensors").write_bytes(data := dump_tensors(tensors))
        if (rows := self.kind / "rows.csv").exists():
            attempt("predict", path, rows)
        model = decode_model(data, LIMITS)
        for weights in model.shards.values():
            model.recipe.check_weights(weights)
        for conversion in family_of(model.plan).file_conversions:
            with suppress(PoulError):
                convert_to_file(model, conversion)
        return "used"

    def manifest(self):
        changed = np.frombuffer(self._mutated(self._model.manifest_bytes), np.uint8)
        return self._use(_tensors(self.kind / "run/model.safetensors") | {MANIFEST: changed})

    def weights(self):
        return self._use(self._harmed(_tensors(self.kind / "run/model.safetensors")))

    def converted(self):
        folder = Path(shutil.copytree(self.kind / "converted", self._scratch / "served", dirs_exist_ok=True))
        served = folder / self._draw.choice(sorted(own.name for own in self.kind.glob("converted/model.*")))
        path = served / "poul.json" if served.is_dir() else served
        weights, start, description = path.read_bytes().rpartition(b'{"task"')
        path.write_bytes(weights + harmed(start + description, self._draw))
        found = verdict(self.kind / "run", "--model", served)
        assert found != "accept"
        return found


def _tensors(path):
    return load_tensors(path.read_bytes(), path.name)


def _trained(recipe, rows, state):
    """The checkpoint after a few steps, or None if a step was refused."""
    schedule = Schedule(recipe.plan, 0, 0, KEY, np.arange(len(rows)), KEY, newest=len(rows))
    with suppress(PoulError), recipe.context():
        learner = recipe.learner()
        learner.initialise(KEY, 0)
        if state:
            recipe.check_state(state)
            learner.load(state)
        steps = Steps(learner, schedule, rows, fits=not state)
        for step in range(min(STEPS, schedule.steps)):
            steps.take(step)
        return dump_tensors(learner.state())
    return None


if __name__ == "__main__":
    finds = 0
    with tempfile.TemporaryDirectory() as home:
        for name in sys.argv[2:] or TARGETS:
            outcomes = Counter()
            for number in range(int(sys.argv[1])):
                case = Case(Path(home), name, number)
                try:
                    outcomes[case.run()] += 1
                except Exception:
                    finds += 1
                    print(f"{name} {number}, {case.kind.relative_to(ROOT)}: {traceback.format_exc()[-700:]}")
            print(name, dict(outcomes), flush=True)
    sys.exit(bool(finds))
