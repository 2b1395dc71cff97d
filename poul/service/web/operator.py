"""The routes for whoever runs the service: their page, health, metrics, and a release ahead of time."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.resources import files

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from poul.service.answers import gaps_of
from poul.service.audits import PublishedCertificate, audits_of
from poul.service.errors import Refused
from poul.service.life import Life
from poul.service.metrics import Metrics
from poul.service.served import ServedRun
from poul.service.service import Service
from poul.service.troubles import all_troubles, is_healthy
from poul.service.web.listing import SHOWN, Asked, count_pages
from poul.service.web.pages import page
from poul.support.deadlines import days_between, today
from poul.trainer.session import StaleExport
from verifier.standing import Case, Standing

RECENT_DAYS = 30  # for which a late deployment stays in the banner


@dataclass(frozen=True)
class RunRow:
    run: ServedRun
    waiting: int
    doing: str | None
    next_retraining: float
    is_deployed: bool
    audit: PublishedCertificate | None
    stale_exports: Sequence[StaleExport]


class OperatorRoutes:
    def __init__(self, service: Service, metrics: Metrics) -> None:
        self._service, self._metrics = service, metrics

    def add_to(self, app: FastAPI) -> None:
        app.get("/")(self.overview)
        app.get("/health")(self.health)
        app.get("/metrics")(self.metrics)
        app.get("/alerts.yml")(self.alerts)
        app.post("/release", status_code=202)(self.release)

    def health(self) -> dict[str, str]:
        """Whether requests can be logged and retraining works."""
        if not is_healthy(self._service):
            raise Refused("requests cannot be logged, or retraining fails; the operator's page says why", 503)
        return {"status": "ok"}

    def metrics(self) -> Response:
        """For Prometheus."""
        self._service.follow()
        return Response(generate_latest(self._metrics.registry), media_type=CONTENT_TYPE_LATEST)

    def alerts(self) -> Response:
        """The alert rules for those metrics, as a file for Prometheus."""
        return Response(
            files("poul.service").joinpath("alerts.yml").read_bytes(), media_type="application/yaml"
        )

    def release(self) -> dict[str, str]:
        """Starts the next retraining now, and tries again whatever has failed."""
        for retrainer in self._service.retrainers.values():
            retrainer.hurry()
        self._service.callbacks.hurry()
        return {"message": "The pending requests will be honoured now."}

    def overview(self, wanted: Asked) -> Response:
        """The operator's page. In a browser, give any user name, and the access token as the password."""
        service = self._service
        service.follow()
        lives, troubles, runs = service.lives.all(), all_troubles(service), self._runs()
        found, counts = (
            wanted.among(lives),
            {show: sum(map(is_shown, lives)) for show, is_shown in SHOWN.items()},
        )
        wanted = wanted._replace(page=min(wanted.page, count_pages(found)))
        missed = [life for life in lives if life.is_late and life.deployed]
        recent = sum(days_between(life.deployed or "", today()) <= RECENT_DAYS for life in missed)
        return page(
            "overview.html",
            standing=_standing(counts["overdue"], bool(troubles or counts["held"]), recent, runs),
            counts=counts,
            recent=recent,
            troubles=troubles,
            holds=_holds(lives),
            runs=runs,
            wanted=wanted,
            found=len(found),
            pages=count_pages(found),
            lives=wanted.on_page(found),
            settings=service.settings,
            now=time.time(),
            today=today(),
        )

    def _runs(self) -> list[RunRow]:
        service, rows = self._service, []
        exports = {origin: own for r in service.registers for origin, own in r.stale_exports().items()}
        for origin, run in service.runs.items():
            if retrainer := service.retrainers.get(origin):
                rows.append(
                    RunRow(
                        run,
                        service.progress.waiting(origin),
                        retrainer.doing,
                        retrainer.next_start(),
                        service.progress.of(origin).release == run.view.release,
                        next(reversed(audits_of(service.settings.certificates, origin)), None),
                        exports.get(origin, ()),
                    )
                )
        return sorted(rows, key=lambda row: row.run.name)


def _standing(overdue: int, stalled: bool, missed: int, runs: Sequence[RunRow]) -> Standing:
    """A deadline that was missed is past, so it leads only while nothing else is wrong."""
    verdicts = [
        row.audit.checked.verdict for row in runs if row.audit and row.audit.word in ("no", "not yet")
    ]
    verdict = "reject" if "reject" in verdicts else next(iter(verdicts), None)
    present = Case(
        subject="service", genuine=True, verdict=verdict, timeliness=["overdue"] if overdue else []
    )
    if present.standing.headline.word != "no":
        present = replace(present, stalled=stalled, timeliness=["missed"] if missed and not stalled else [])
    return present.standing


def _holds(lives: Sequence[Life]) -> Counter[str]:
    return Counter(gap for life in lives if life.is_held for gap in gaps_of(life))
