"""Which network runs a reader of format 1 would take for malformed."""

from poul.engine.network.program.program import VOTES, Program
from poul.protocol import wire
from poul.protocol.plan import Plan


def needs_format_2(stored: bytes, plan: Plan) -> bool:
    program = wire.decode(stored, Program, "the program")
    if program.pretrained or any(tensor.init.shared for tensor in program.tensors):
        return True
    newer = program.parts or plan.curve or plan.ema or plan.accumulation or program.cut or program.encoder
    return bool(newer) or VOTES in program.prediction.outputs
