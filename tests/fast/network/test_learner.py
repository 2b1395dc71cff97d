"""Whole steps on the fast path end on the reference's state, and a recipe chooses between the two."""

import math

import msgspec
import numpy as np
import pytest

from poul.capture import capture
from poul.capture.models import cnn
from poul.engine.context import controlled_numpy
from poul.engine.network.context import controlled
from poul.engine.network.learner import NetworkLearner
from poul.engine.network.program.graph import Node
from poul.engine.network.program.tensors import Init, StoredTensor
from poul.engine.network.recipe import NetworkRecipe
from poul.fast import compiling, notices
from poul.fast.network import selftest
from poul.fast.network.learner import FastLearner
from poul.fast.network.operators.table import FUSED
from poul.fast.network.recipe import FastNetworkRecipe
from poul.fast.network.script import KernelCall
from poul.fast.recipes import fastest
from poul.protocol.errors import Invalid
from poul.protocol.plan import NATIVE, ParameterGroup
from poul.selftest.network import outcome
from poul.selftest.vectors import network_vectors
from tests.engine.network.support import IMAGES, KEY, plan, records, same_state, stored_run
from tests.fast.network.write_vectors import digest

RUNS = selftest.runs()


def both(program, settings, **options):
    learners = FastLearner(program, settings, **options), NetworkLearner(program, settings, **options)
    for learner in learners:
        learner.initialise(KEY, 0)
    return learners


def step_alike(learners, rows, step=0, rate=1.0):
    fast, slow = learners
    with controlled():
        losses = [learner.step(rows, KEY, step, rate) for learner in learners]
    np.testing.assert_equal(*losses)
    assert same_state(fast.state(), slow.state())
    assert fast.skipped_because == slow.skipped_because
    return losses[0]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("vector", network_vectors(), ids=lambda vector: vector.name)
def test_the_fast_path_ends_on_the_digests_that_define_the_arithmetic(vector, threads, monkeypatch):
    monkeypatch.setattr("poul.fast.network.script.PIECE_ELEMENTS", 1)
    with controlled(threads=threads):
        assert outcome(vector, learner=FastLearner(vector.program, vector.plan)) == vector.digest


@pytest.mark.parametrize("name", RUNS)
def test_a_selftest_run_holds_the_references_digest_and_borrows_nothing(name):
    with controlled():
        assert digest(RUNS[name]) == RUNS[name].digest
        assert selftest.failure_of(name) == ""
    assert not FastNetworkRecipe(RUNS[name].program, RUNS[name].plan).needs_reference("cpu")


def test_the_selftest_covers_every_fused_operator_and_a_dense_network_needs_one_run():
    graphs = [graph for run in RUNS.values() for graph in run.program.graphs]
    assert {node.op for graph in graphs for node in graph.nodes} >= FUSED.keys()
    assert selftest.covering(selftest.step_features(*stored_run("table"))) == ["table, AdamW"]


@pytest.mark.parametrize("optimizer", ["sgd/1", "adam/1", "adamw/1"])
@pytest.mark.parametrize(
    ("group", "clip"),
    [
        (ParameterGroup(0.1), 0.0),
        (ParameterGroup(0.1, weight_decay=0.3, momentum=0.9), 0.01),
        (ParameterGroup(0.1, momentum=0.5, nesterov=True, betas=(0.0, 0.5), eps=1e-300), 1e9),
        (ParameterGroup(1e-44, weight_decay=1e-50), 1e-35),
        (ParameterGroup(3e38, weight_decay=2.0), 0.0),
        (ParameterGroup(1e12), 0.0),
    ],
)
def test_the_optimizers_agree_also_where_steps_overflow(optimizer, group, clip):
    program, _ = stored_run("table")
    own = ParameterGroup(0.01, parameters=(program.tensors[1].name,))
    learners = both(
        program, plan(optimizer=optimizer, groups=(group, own), clip=clip, micro_batches=2, ema=0.7)
    )
    for step, rate in enumerate([1.0, 0.5, 2.0, 0.0, 1.0]):
        step_alike(learners, records(program.layout, seed=step), step, rate)


def test_a_skipped_step_leaves_the_state_and_the_next_step_alone():
    run = RUNS["convolution"]
    learners, layout = both(run.program, run.plan), run.program.layout
    step_alike(learners, records(layout))
    before = learners[0].state()
    for label in (-1, 3, 2**31 - 1):
        rows = layout.join(layout.split(records(layout)) | {"y": np.full(8, label)})
        assert math.isnan(step_alike(learners, rows))
        assert f"class {label}" in learners[0].skipped_because
    assert same_state(before, learners[0].state())
    assert step_alike(learners, records(layout, 5)) > 0  # another size is planned anew


@pytest.mark.parametrize("token", [-1, 20, 2**15 - 1])
def test_a_token_outside_the_table_reaches_no_kernel(token):
    run = RUNS["attention"]
    arrays = run.program.layout.split(records(run.program.layout))
    rows = run.program.layout.join(arrays | {"x": np.where(np.eye(8, 7), token, arrays["x"])})
    assert math.isnan(step_alike(both(run.program, run.plan), rows))


def test_a_checkpoint_passes_between_the_paths_and_a_false_one_is_refused():
    run = RUNS["convolution"]
    (fast, _), (_, slow), rows = both(run.program, run.plan), both(run.program, run.plan), records(IMAGES)
    slow.step(rows, KEY, 0, 1.0)
    state = slow.state()
    fast.load(state)
    for name, array in state.items():
        if array.dtype == np.float32:
            for wrong in (array.ravel()[1:], array + np.float32(np.nan), array.astype(np.float64)):
                with pytest.raises(Invalid):
                    fast.load(state | {name: wrong})
    with pytest.raises(Invalid, match="count of steps"):
        fast.load(state | {"optimizer/steps": np.array(-1)})
    step_alike((fast, slow), rows, 1)


@pytest.mark.filterwarnings("ignore:the frozen parameters")
def test_frozen_weights_are_rounded_once_and_get_no_gradient():
    def kernels(trained):
        model = cnn((1, 8, 8), 3).requires_grad_(False)
        for layer in trained:
            model[layer].requires_grad_()
        program, base = capture(model, IMAGES, plan())
        learners = both(program, plan(), base=base)
        for step in range(2):
            step_alike(learners, records(IMAGES, seed=step), step)
        return [c.kernel.name for c in learners[0].micro_batch(8).script.calls if isinstance(c, KernelCall)]

    last, first = kernels([-1]), kernels([0])
    assert last.count("multiply") == 5  # four layers forward, and one gradient
    assert last.count("grid") == 4 + 1 + 2  # their inputs, the trained weight, and its gradient's operands
    assert first.count("multiply") > last.count("multiply")


def large(**changes):
    program, settings = stored_run("table")
    return fastest(NetworkRecipe(program, msgspec.structs.replace(settings, **{"batch_size": 64} | changes)))


def test_a_recipe_takes_the_fast_path_only_where_it_pays_and_applies():
    assert isinstance(large().learner(), FastLearner)
    for recipe in (large(batch_size=8), large(arithmetic=NATIVE)):
        assert type(recipe) is NetworkRecipe
        assert isinstance(recipe.learner(), NetworkLearner)


@pytest.mark.parametrize("fault", ["trained", "tensors_digest"])
def test_kernels_that_fail_are_reported_and_the_reference_goes_on(fault, monkeypatch):
    monkeypatch.setattr(selftest, "failure_of", selftest.failure_of.__wrapped__)
    monkeypatch.setattr(selftest, fault, {"trained": lambda _: 1 / 0, "tensors_digest": lambda _: b""}[fault])
    with pytest.warns(UserWarning, match="kernels cannot be used"):
        assert isinstance(large().learner(), NetworkLearner)


def test_a_step_that_cannot_be_planned_is_left_to_the_reference(monkeypatch):
    large().learner()  # the selftest passes, and is remembered
    monkeypatch.setitem(FUSED, "relu", None)
    with pytest.warns(UserWarning, match="kernels cannot be used"):
        assert isinstance(large().learner(), NetworkLearner)


def test_without_a_cache_a_kernel_is_compiled_anyway_and_poul_says_so(monkeypatch, caplog):
    monkeypatch.setattr("numba.core.caching.CacheImpl._locator_classes", [])
    for once in (notices.warn_of_no_cache, notices.announce_compiling):
        once.cache_clear()
    with pytest.warns(UserWarning, match="cannot be cached"):
        assert compiling.entry(lambda: None, "void()").address
    assert "Compiling" in caplog.text


def test_threads_change_no_bit_of_a_step_that_they_share():
    settings, rows, states = plan(batch_size=256), records(IMAGES, 256), []
    program, _ = capture(cnn((1, 8, 8), 3), IMAGES, settings)
    for threads in (1, 2, 5):
        learner = FastLearner(program, settings)
        learner.initialise(KEY, 0)
        with controlled_numpy(threads):
            for step in range(5):
                learner.step(rows, KEY, step, 1.0)
            pieces = max(c.row[2] for c in learner.micro_batch(256).script.calls if isinstance(c, KernelCall))
        assert (pieces > 1) == (threads > 1)
        states.append(learner.state())
    assert same_state(*states[:2]) and same_state(*states[1:])


def test_a_borrowed_operator_can_write_to_a_buffer():
    run = RUNS["attention"]
    graph, marks = (
        run.program.training,
        StoredTensor("rows.#trained", "buffer", (20, 1), Init("fill"), "int64"),
    )
    tokens = next(i for i, node in enumerate(graph.nodes) if node.op == "input")
    nodes = *graph.nodes, Node("tensor", name=marks.name), Node("mark", (tokens, len(graph.nodes)))
    training = msgspec.structs.replace(graph, nodes=nodes)
    program = msgspec.structs.replace(run.program, training=training, tensors=(*run.program.tensors, marks))
    learners = both(program, run.plan)
    step_alike(learners, records(program.layout))
    assert learners[0].state()["model/rows.#trained"].any()
