# Prometheus' rules for `poul serve`. Scrape /metrics under the job name `poul`, with the access token.
groups:
  - name: poul
    rules:
      - alert: PoulIsDown
        expr: up{job="poul"} == 0 or absent(up{job="poul"})
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The service does not answer, so erasure requests are not taken."}
      - alert: PoulIsUnhealthy
        expr: poul_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: Requests cannot be logged or retraining fails. The service's page says why.}
      - alert: PoulClockIsWrong
        expr: poul_troubles{kind="clock"} > 0
        labels: {severity: critical}
        annotations: {summary: The service's clock has gone back. It takes no request until that is mended.}
      - alert: PoulRequestIsOverdue
        expr: poul_requests_overdue > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} requests are past their deadline and not deployed."}
      - alert: PoulRunWasRejected
        expr: poul_run_rejected == 1
        labels: {severity: critical}
        annotations: {summary: "The last audit rejected {{ $labels.run }}."}
      - alert: PoulDeadlineIsNear
        expr: poul_run_deadline_seconds < 2 * 86400
        for: 2h
        labels: {severity: warning}
        annotations: {summary: "A request is due within two days and is not deployed in {{ $labels.run }}."}
      - alert: PoulRequestIsHeld
        expr: poul_requests_held > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} requests have an identity that could not be looked up."}
      - alert: PoulRefusesRequests
        expr: poul_troubles{kind="refusal"} > 0
        labels: {severity: warning}
        annotations: {summary: A request was refused. The platform may have gone on without it.}
      - alert: PoulCallbacksFail
        expr: poul_callbacks_failing > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: A platform has not been told of a request's status.}
      - alert: PoulTimestampsFail
        expr: poul_troubles{kind="timestamp"} > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: A log's newest head has no timestamp that verifies.}
      - alert: PoulExportIsStale
        expr: poul_run_stale_exports > 0
        for: 1d
        labels: {severity: warning}
        annotations: {summary: "An export of {{ $labels.run }} may still hold someone who has asked to leave."}
