"""Check 5, replay: the chosen segments lead from their claimed starts to their claimed ends."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from itertools import groupby, islice

from poul.protocol.files.challenge import Segment
from verifier.core.evidence import Evidence
from verifier.core.history import History
from verifier.core.legs import ReplayTask, StartTask, TaskResult, grouped, plan_legs, steps_per_task
from verifier.core.opened.stages import Setting
from verifier.core.options import Options
from verifier.result import Adverse, Finding, Replayed


def perform(task: StartTask | ReplayTask) -> TaskResult:
    from verifier.core import replayer  # torch loads only in the processes that compute

    return replayer.perform(task)


class Replay:
    """One stream of tasks serves two checks, so that workers start once: initial states, then legs."""

    def __init__(
        self, history: History, setting: Setting, evidence: Evidence, options: Options, chosen: set[Segment]
    ) -> None:
        self.replays: list[Replayed] = []
        self._history, self._evidence, self._options = history, evidence, options
        self._challenged = options.challenge is not None and not evidence.obstructed
        legs, self._unreachable = plan_legs(evidence, chosen)
        size = steps_per_task(legs, options.workers, options.scheduler)
        self._starts = [StartTask(setting, claim) for claim in evidence.claims if claim.is_first]
        self._tasks = [
            ReplayTask(
                setting=setting,
                files=evidence.shards[shard].files,
                claims={leg.slice: evidence.shards[shard].claims[leg.slice] for leg in group},
                legs=group,
                tolerance=options.tolerance,
                challenged=self._challenged,
            )
            for shard, own in legs.items()
            for group in grouped(own, size)
        ]
        self._results = self._run(setting)

    def _run(self, setting: Setting) -> Generator[TaskResult]:
        tasks: list[StartTask | ReplayTask] = [*self._starts, *self._tasks]
        steps = [0] * len(self._starts) + [task.steps for task in self._tasks]
        yield from setting.run(perform, tasks, self._options, steps)

    def close(self) -> None:
        self._results.close()

    def check_starts(self) -> Iterator[Finding]:
        for result in islice(self._results, len(self._starts)):
            yield from result.findings

    def check_segments(self) -> list[Finding]:
        findings = [*self._unreached(), *self._without_windows()]
        for _, result in zip(self._tasks, self._results, strict=True):
            findings += result.findings
            self.replays += result.replays
        return list(_merged([*findings, *self._not_finite(findings)]))

    def _finding(self, segment: Segment, message: str, *, rejects: bool) -> Finding:
        stage = next(s for s in self._history.live[segment.shard] if s.entry.slice == segment.slice)
        steps = list(stage.schedule.segment_steps(segment.segment))
        verdict: Adverse = "reject" if rejects else "inconclusive"
        return Finding("replay", message, verdict, segment.shard, segment.slice, steps)

    def _unreached(self) -> Iterator[Finding]:
        lead = "the challenge is not answered" if self._challenged else "these steps were not replayed"
        for segment in self._unreachable:
            message = f"{lead}: the stage's opening, or the checkpoint to start from, is missing"
            yield self._finding(segment, message, rejects=self._challenged)

    def _without_windows(self) -> Iterator[Finding]:
        for segment in self._options.challenge.windows if self._options.challenge else ():
            message = "the challenge is not answered: it asks for a checkpoint after each of these steps"
            finding = self._finding(segment, message, rejects=self._challenged)
            claim = self._evidence.claim(segment.shard, segment.slice)
            if claim and not all(step + 1 in claim.stored for step in finding.steps or ()):
                yield finding

    def _not_finite(self, findings: list[Finding]) -> Iterator[Finding]:
        """A step with such a result leaves the state unchanged, so this needs no replay, and no luck."""
        flagged = {(f.shard, f.slice, f.steps[-1]) for f in findings if f.steps and f.verdict == "reject"}
        for shard in self._evidence.shards.values():
            for segment in sorted(shard.not_finite):
                finding = self._finding(
                    segment, "these steps end on values that are not finite", rejects=True
                )
                if finding.steps and (finding.shard, finding.slice, finding.steps[-1]) not in flagged:
                    yield finding


def _merged(findings: Iterable[Finding]) -> Iterator[Finding]:
    """One obstacle in many segments of a stage is told once. Each rejected segment keeps its own finding."""
    for _, group in groupby(findings, lambda finding: (finding.shard, finding.slice, finding.message)):
        alike = list(group)
        if alike[0].verdict == "reject":
            yield from alike
        else:
            yield replace(alike[0], steps=[step for finding in alike for step in finding.steps or ()])
