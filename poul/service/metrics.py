"""What Prometheus is told. No label holds anything that a client chose. alerts.yml has the rules."""

import time
from collections import Counter as Tally
from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from poul.service.audits import audits_of
from poul.service.life import Life
from poul.service.retrainer import start_of
from poul.service.service import Service
from poul.service.troubles import KINDS, Trouble, all_troubles, is_healthy

OF_THE_SERVICE = {
    "healthy": "1 if requests can be logged and retraining works, as /health says.",
    "requests_in_progress": "Requests that are not deployed in every run.",
    "requests_overdue": "Those of them that are past their deadline.",
    "requests_held": "Those of them that have an identity which could not be looked up.",
    "requests_with_receipts": "Requests whose receipts wait to be collected.",
    "callbacks_failing": "Callbacks whose last attempt failed.",
}
OF_A_RUN = {
    "failing": "1 if the run cannot be read, signed for, retrained or deployed.",
    "retraining": "1 while the service retrains or deploys the run.",
    "pending_requests": "Requests that are not deployed in this run.",
    "overdue_requests": "Those of them that are past their deadline.",
    "deadline_seconds": "Time until the day on which the first of them is due.",
    "releases": "Releases in the log.",
    "stale_exports": "Exports that may hold someone who has asked to leave, and are still at their path.",
    "rejected": "1 if the last audit rejected the run.",
}


class Metrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service, self.registry = service, CollectorRegistry()
        self.answers = Counter(
            "poul_http_answers", "Answers.", ["method", "route", "status"], registry=self.registry
        )
        self.waits = Histogram(
            "poul_http_wait_seconds", "Time until the answer.", ["method", "route"], registry=self.registry
        )
        self.registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        service = self._service
        lives, troubles = service.lives.open(), all_troubles(service)
        overdue = [life for life in lives if life.is_late]
        values = {
            "healthy": is_healthy(service),
            "requests_in_progress": len(lives),
            "requests_overdue": len(overdue),
            "requests_held": sum(life.is_held for life in lives),
            "requests_with_receipts": service.receipts.count(),
            "callbacks_failing": sum(own.callbacks for own in service.callbacks.faults()),
        }
        for name, value in values.items():
            yield GaugeMetricFamily(f"poul_{name}", OF_THE_SERVICE[name], value)
        by_kind = GaugeMetricFamily("poul_troubles", "What the page's banner lists.", labels=["kind"])
        counts = Tally(trouble.kind for trouble in troubles)
        for kind in KINDS:
            by_kind.add_metric([kind], counts[kind])
        yield by_kind
        yield from self._of_runs(lives, overdue, troubles)

    def _of_runs(
        self, lives: Sequence[Life], overdue: Sequence[Life], troubles: Sequence[Trouble]
    ) -> Iterator[GaugeMetricFamily]:
        service, served = self._service, self._service.runs
        exports = {origin: own for r in service.registers for origin, own in r.stale_exports().items()}
        failing = {trouble.origin for trouble in troubles}
        failing.update(origin for register in service.registers if register.fault for origin in register.runs)
        gauges = {n: GaugeMetricFamily(f"poul_run_{n}", text, labels=["run"]) for n, text in OF_A_RUN.items()}
        for origin, run in service.progress.runs().items():
            if origin not in served and origin not in failing:
                continue
            dues = [life.due for life in lives if origin in life.waits_for]
            audits, retrainer = (
                audits_of(service.settings.certificates, origin),
                service.retrainers.get(origin),
            )
            values = {
                "failing": origin in failing,
                "retraining": bool(retrainer and retrainer.doing),
                "pending_requests": len(dues),
                "overdue_requests": sum(origin in life.waits_for for life in overdue),
                "deadline_seconds": start_of(min(dues)) - time.time() if dues else float("inf"),
                "releases": served[origin].view.releases if origin in served else 0,
                "stale_exports": sum(e.exists and e.may_hold_askers for e in exports.get(origin, ())),
                "rejected": bool(audits and audits[-1].word == "no"),
            }
            for name, value in values.items():
                gauges[name].add_metric([run.name], value)
        yield from gauges.values()
