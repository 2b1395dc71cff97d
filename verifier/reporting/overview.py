"""What a log says, for `poul show`. Its signatures and history are checked; nothing else is."""

from pathlib import Path

from poul.protocol.limits import DEFAULT_LIMITS, Limits
from poul.protocol.log.frames import read_log
from verifier.core.history import read_history
from verifier.reporting.conclusion import stage_facts
from verifier.result import RunFacts, StageFacts
from verifier.sources.bundle import open_bundle


def overview(path: Path, limits: Limits = DEFAULT_LIMITS) -> tuple[RunFacts, list[StageFacts]]:
    with open_bundle(path, limits) as bundle:
        history = read_history(read_log(bundle.read_log(), limits), limits)
    return history.facts(), stage_facts(history)
