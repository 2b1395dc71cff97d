"""The six checks, in order. One that rejects ends the verification; an inconclusive one need not."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress

import numpy as np

from poul.engine.network.program.program import Program, load_program
from poul.protocol.errors import InputError, Invalid, Missing, Undecidable
from poul.protocol.hashing import Bytes
from poul.protocol.log.frames import Log, read_log
from verifier.core.evidence import Evidence, check_evidence
from verifier.core.history import History, check_released
from verifier.core.log import check_log
from verifier.core.model import Released, check_model, read_released
from verifier.core.opened.base import check_base
from verifier.core.opened.records import sorted_rows
from verifier.core.opened.stages import Setting
from verifier.core.options import Options
from verifier.core.replay import Replay
from verifier.core.schedule import check_batches, read_secret
from verifier.core.selection import named_segments, select
from verifier.result import CHECKS, Check, Finding, Outcome, Sample
from verifier.sources.bundle import Bundle


class Verification:
    """Each attribute is set once the check that establishes it has come through."""

    def __init__(self, bundle: Bundle, options: Options) -> None:
        self.bundle, self.options = bundle, options
        self.findings: list[Finding] = []
        self.outcomes: dict[Check, Outcome] = dict.fromkeys(CHECKS, "not run")
        self.seconds: dict[Check, float] = {}
        self.log: Log | None = None
        self.history: History | None = None
        self.program: Program | None = None
        self.evidence: Evidence | None = None
        self.replay: Replay | None = None
        self.sample: Sample | None = None
        self.model: Released | None = None
        self.absent_rows = 0
        self._secret: bytes | None = None
        self._withheld = False  # a check ended for lack of a file
        self._cleanup = ExitStack()

    def run(self) -> None:
        if not self._check("log", self._check_log) or not (log := self.log):
            return
        if not self._check("history", lambda: self._check_history(log)) or not (history := self.history):
            return
        if not self._check("schedule", lambda: self._check_schedule(history)) or self.options.log_only:
            return
        if not self.program or not history.release:
            return
        for steps in self.options.steps:
            named_segments(history, steps)  # a slip should not wait for the evidence
        setting = Setting(self.bundle, history.seed, history.plan, self.program, self.options.device)
        with self._cleanup:
            if not self._check("evidence", lambda: self._check_evidence(history, setting)):
                return
            if not self._check("replay", self._check_replay):
                return
        self._check("model", lambda: self._check_model(history, setting))

    def _check(self, check: Check, perform: Callable[[], Iterable[Finding]]) -> bool:
        """Returns whether the verification may go on."""
        started, findings = time.perf_counter(), []
        try:
            for finding in perform():
                findings.append(finding)
        except (Invalid, Undecidable) as error:
            findings.append(Finding.of(check, error))
            self._withheld = isinstance(error, Missing)
        except MemoryError:
            findings.append(
                Finding(check, "this check needs more memory than the machine has", "inconclusive")
            )
        rejected = any(finding.verdict == "reject" for finding in findings)
        self.outcomes[check] = "rejected" if rejected else "inconclusive" if findings else "passed"
        self.findings += findings
        self.seconds[check] = time.perf_counter() - started
        return not rejected

    def _check_log(self) -> Iterator[Finding]:
        self.log = read_log(self.bundle.read_log(), self.options.limits)
        yield from check_log(self.log, self.options)

    def _check_history(self, log: Log) -> Iterator[Finding]:
        history = History(log, self.options.limits)
        yield from history.findings
        if not history.findings:
            self.history = history
            yield from check_released(history, self.options.receipts)
        self.program = load_program(log.seal.program, history.plan, self.options.limits)

    def _check_schedule(self, history: History) -> Iterator[Finding]:
        if history.plan.privacy and self.options.log_only:
            raise Missing(
                "the batches could not be checked: a private plan draws them from a secret seed, "
                "which is in the evidence, and --log-only does not read that"
            )
        self._secret = read_secret(self.bundle, history.log.seal) if history.plan.privacy else None
        for stage in history.logged_stages():
            yield from check_batches(stage, self._secret)

    def _check_evidence(self, history: History, setting: Setting) -> Iterator[Finding]:
        options, absent = self.options, None
        yield from check_base(setting.program, options.base)
        try:
            absent = self._absent(history, setting)
        except Undecidable as error:
            yield Finding.of("evidence", error)
        evidence = self.evidence = check_evidence(history, setting, options, self._secret, absent)
        yield from evidence.findings
        setting.base()
        if history.plan.privacy and not self._secret:
            raise Missing("no step can be replayed without the second seed")
        chosen, self.sample = select(history, options, evidence.updates)
        replay = Replay(history, setting, evidence, options, chosen | evidence.windows)
        self._cleanup.callback(replay.close)
        yield from replay.check_starts()
        self.replay = replay

    def _absent(self, history: History, setting: Setting) -> Bytes | None:
        absent, layout = self.options.absent, setting.program.layout
        if absent is None:
            return None
        rows = absent(self._schema(history, setting)) if callable(absent) else absent
        if callable(absent) and rows.shape[1:] != (layout.record_bytes,):
            raise Invalid("the sealed schema describes other records than the sealed program does")
        if rows.dtype != np.uint8 or rows.shape[1:] != (layout.record_bytes,) or not len(rows):
            raise InputError(f"`absent` must be one or more records of {layout.record_bytes} bytes")
        self.absent_rows = len(rows)
        return sorted_rows(layout, rows)

    def _schema(self, history: History, setting: Setting) -> bytes:
        """It comes with the model, whose faults are for check 6 to judge."""
        with suppress(Invalid, Undecidable):
            self.model = read_released(setting, self.options.model)
        if not self.model or not self.model.opens_schema(history):
            raise Missing("your rows cannot be shown absent without a model that holds the sealed schema")
        return self.model.manifest.schema

    def _check_replay(self) -> list[Finding]:
        if self.replay:
            return self.replay.check_segments()
        if self.options.challenge and self._withheld:
            raise Invalid("the challenge is not answered: evidence that every replay needs is missing")
        raise Missing("nothing could be replayed with this evidence")

    def _check_model(self, history: History, setting: Setting) -> Iterator[Finding]:
        self.model = self.model or read_released(setting, self.options.model)
        yield from check_model(history, self.evidence or Evidence(), self.model)
