"""What the service says about a request, in OpenDSR's words and a few of its own."""

import datetime
import json
from collections.abc import Mapping
from typing import Any

from poul.service.settings import Settings
from poul.service.state import Known, State

API_VERSION = "2.0"
MESSAGES = {
    "logged": "The request is logged in every run that holds this person.",
    "earlier": "An earlier request has named this person, so nothing new was logged.",
    "unknown": "No run holds this person. Nothing was logged.",
}


def moment(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def encode(fields: Mapping[str, Any]) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode()


def status_of(known: Known, state: State, settings: Settings) -> dict[str, Any]:
    links = state.links(known.id)
    fields = {
        "controller_id": settings.controller_id,
        "subject_request_id": known.id,
        "request_status": known.status,
        "expected_completion_time": moment(known.expected),
        "api_version": API_VERSION,
        "results_count": sum(link.records for link in links),
        "outcome": known.outcome,
        "message": MESSAGES[known.outcome],
    }
    if any(link.receipt for link in links):
        fields["results_url"] = settings.link(f"/v2/requests/{known.id}/receipts")
    return fields
