"""Every check that an untrusted program must pass before it runs."""

import numpy as np
from msgspec.structs import replace

from poul.engine.network.accumulation import token_labels
from poul.engine.network.drawing import HELD_OUT_STEPS, class_field
from poul.engine.network.program.operators import RUNNING, TRAINED
from poul.engine.network.program.program import (
    HUGE_BATCH,
    Program,
    encoder_typing,
    feature_types,
    parameter_groups,
    prediction_typing,
    step_typing,
)
from poul.engine.network.program.rules import ELEMENT_FLOPS
from poul.engine.network.program.tensors import StoredTensor
from poul.engine.network.tables import CONCATENATION
from poul.protocol import wire
from poul.protocol.errors import Invalid, need
from poul.protocol.hashing import DIGEST_BYTES
from poul.protocol.layout import Field, Layout, check_layout
from poul.protocol.limits import DEFAULT_LIMITS, Limits
from poul.protocol.plan import PORTABLE, Plan


def load_program(data: bytes, plan: Plan, limits: Limits = DEFAULT_LIMITS) -> Program:
    """Decode an untrusted program. What this returns can be run on the plan's batches within the limits."""
    program = wire.decode(data, Program, "the program", limits)
    count = len(program.tensors) + sum(len(graph.nodes) for graph in program.graphs)
    limits.check("operators", count, "the number of operators and tensors in the program")
    _check_layout(program.layout, plan, limits)
    _check_tensors(program, limits)
    _check_cut(program, plan)
    limits.check("constants", program.constant_count, "the number of constants in the program")
    parameter_groups(program, plan)
    encoding = _check_encoder(program, plan, limits) if program.encoder else 0
    step = step_typing(program, plan.batch_size // plan.micro_batches, limits)
    # Each micro-batch also adds its gradient to the others'.
    weights = sum(tensor.type.size for tensor in program.tensors if tensor.kind == "parameter")
    flops = 3 * plan.micro_batches * (step.training.flops + step.loss.flops + ELEMENT_FLOPS * weights)
    checks = HELD_OUT_STEPS if plan.patience else 0
    limits.check(
        "step_flops", (1 + checks) * (flops + encoding), "the number of arithmetic operations in a step"
    )
    prediction_typing(program, 1, limits)
    prediction_typing(program, HUGE_BATCH)  # sizes are linear in the batch, so all between fit too
    _check_effects(program)
    _check_pretrained(program)
    need(
        plan.aggregation != CONCATENATION or program.layout.task == "custom",
        f"the answers of a {program.layout.task} task cannot be concatenated; choose another aggregation",
    )
    need(not plan.balanced or class_field(program.layout), "balanced batches need one class for each record")
    if plan.privacy:
        from poul.engine.network.dp.mixing import check_private

        check_private(program, plan, weights, limits)
    return program


def _check_cut(program: Program, plan: Plan) -> None:
    if not program.cut:
        growing = any(node.growth for graph in program.graphs for node in graph.nodes)
        return need(not growing, "the program's sizes follow a length, but it cuts no field")
    need(not plan.privacy and not program.layout.joined, "a private plan and joined inputs are not cut")
    plain = {f.name: f for f in program.layout.fields if f.shape and f.prepared.shape == f.shape}
    fields = [plain[name] for name in program.cut if name in plain and plain[name].encoding == "raw"]
    need(len(fields) == len(set(program.cut)) == len(program.cut), "the program cuts what is no raw array")
    mask = fields[0]
    need(all(field.shape[:1] == mask.shape for field in fields), "the cut fields do not have one length")
    need(mask.role == "input" and mask.prepared.dtype != "float32", "the mask is no input of whole numbers")


def _check_encoder(program: Program, plan: Plan, limits: Limits) -> int:
    """Returns the arithmetic operations that it adds to a step, if no record of the batch is known."""
    need(plan.arithmetic == PORTABLE and not plan.privacy, "an encoder needs a portable plan without privacy")
    flops, features = encoder_typing(program, limits).flops, feature_types(program)
    need(features and not features.keys() & program.layout.prepared(), "the encoder's outputs lack own names")
    elements = plan.batch_size * sum(kind.size for kind in features.values())
    limits.check("step_elements", elements, "the number of features in a batch")
    return plan.batch_size * flops


def _check_layout(layout: Layout, plan: Plan, limits: Limits) -> None:
    weight = layout.field_of("weight") if plan.weighted else None
    is_number = weight is not None and weight == Field(weight.name, "float32", role="weight")
    need(is_number == plan.weighted, "weighted batches need one float32 weight for each record")
    others = tuple(field for field in layout.fields if field is not weight)
    check_layout(replace(layout, fields=others), limits)
    need(not plan.accumulation or token_labels(layout), "`accumulation` needs a label for each token")
    elements = sum(field.prepared.size + field.nbytes for field in layout.fields)
    limits.check("step_elements", plan.batch_size * elements, "the number of elements in a batch")


def _check_tensors(program: Program, limits: Limits) -> None:
    names = [name for tensor in program.tensors for name in (tensor.name, *tensor.aliases)]
    need(len(set(names)) == len(names), "two of the program's tensors have one name")
    elements = sum(tensor.type.size for tensor in program.tensors)
    limits.check("state_elements", elements, "the number of elements in the model")
    for tensor in program.tensors:
        what = f"the tensor {tensor.name!r}"
        need(tensor.kind != "parameter" or tensor.dtype == "float32", f"{what} is trained, but not float32")
        # Comparison within a tolerance tells weights from running statistics by these names.
        running = tensor.name.rpartition(".")[2] in (*RUNNING, TRAINED)
        need(tensor.kind == "frozen" or running == (tensor.kind == "buffer"), f"{what} has a reserved name")
        _check_init(tensor, what)


def _check_init(tensor: StoredTensor, what: str) -> None:
    init, floating = tensor.init, tensor.dtype == "float32"
    length = {"literal": tensor.type.size * np.dtype(tensor.dtype).itemsize, "base": DIGEST_BYTES}
    need(len(init.data) == length.get(init.rule, 0), f"{what} has initial data of the wrong length")
    need(abs(init.value) <= 2**62, f"{what} has an initial value out of range")
    need(floating or init.rule not in ("uniform", "normal"), f"{what} is drawn at random, but not float32")
    need(floating or init.value.is_integer(), f"{what} is filled with a fraction")
    need(init.zero_row is None or init.zero_row < sum(tensor.shape[:1]), f"{what} has no such padding row")
    if init.rule == "literal" and floating:
        values = np.frombuffer(init.data, "<f4")
        allowed = ~np.isnan(values) if tensor.kind == "frozen" else np.isfinite(values)
        need(allowed.all(), f"{what} starts with values that are not finite")


def _check_pretrained(program: Program) -> None:
    if pretrained := program.pretrained:
        need(program.base_digests or not pretrained.outside, "the program's base has no tensor")
        need(len(pretrained.updates) <= len(program.tensors), "the program has more updates than tensors")


def _check_effects(program: Program) -> None:
    """Only training's batch norm and marks write, and nothing else there reads what it writes."""
    buffers = {tensor.name for tensor in program.tensors if tensor.kind == "buffer"}
    for graph in program.graphs:
        held = {i: n.name for i, n in enumerate(graph.nodes) if n.op == "tensor" and n.name in buffers}
        predicts = graph is program.prediction
        need(predicts or not held.keys() & graph.outputs.values(), "a running statistic is an output")
        for node in graph.nodes:
            need(not predicts or not node.operator.draw, "the prediction graph draws at random")
            updated = node.updated
            for slot, position in enumerate(node.inputs):
                if position is not None and slot in updated:
                    named = held.get(position, "").endswith(updated[slot])
                    need(named and graph is program.training, "batch norm updates what it may not")
                elif position in held and not predicts:
                    raise Invalid("a running statistic is read in training, outside batch norm")
