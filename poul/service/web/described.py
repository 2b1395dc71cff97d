"""Every answer of every route, with an example, for /openapi.json and /docs."""

from typing import Any, NamedTuple

from poul.service.answers import NEXT, OUTCOMES
from poul.service.web.gate import is_open

JSON, BYTES, TEXT, HTML = "application/json", "application/octet-stream", "text/plain", "text/html"
HOME, ID = "https://privacy.example.com", "3f2b8c1e-6d0a-4e57-9b34-a1c5d7e9f002"

# Each field of a request's status: its type, an example, and its meaning.
FIELDS: dict[str, tuple[str, Any, str]] = {
    "controller_id": ("string", "controller", "As --controller-id gives it."),
    "subject_request_id": ("string", ID, "For a webhook, it is made from your own id."),
    "request_status": ("string", "in_progress", "`completed` once it is deployed in every run."),
    "expected_completion_time": ("string", "2026-01-13T10:00:00Z", "A guess, made when it arrived."),
    "api_version": ("string", "2.0", "Of OpenDSR."),
    "results_count": ("integer", 2, "The person's records, in all runs."),
    "outcome": ("string", "logged", "`logged`; `earlier` if they had asked; `unknown` if no run holds them."),
    "state": ("string", "logged", "`received`, `logged`, `retrained`, `deployed` or `confirmed`."),
    "received": ("string", "2026-01-12", "The day on which the person asked."),
    "due": ("string", "2026-02-12", "The last day for its deployment."),
    "retrained": ("string?", None, "The day on which the last run was retrained."),
    "deployed": ("string?", None, "The day on which the last run was deployed."),
    "confirmed": ("string?", None, "The day on which the last run's audit confirmed it."),
    "late": ("boolean", False, "It is overdue, or was deployed after it was due."),
    "not_looked_up": (
        "array",
        [],
        "Types of identity that no run could look up. They hold it at `received`.",
    ),
    "runs_not_searched": ("array", [], "Runs that could look up none of its identities. So do they."),
    "message": ("string", f"{OUTCOMES['logged']} {NEXT['logged']}", "The same in words, with any remedy."),
    "results_url": ("string", f"{HOME}/v2/requests/{ID}/receipts", "Only while receipts are kept."),
}
STATUS = {name: example for name, (_, example, _) in FIELDS.items()}
RECEIPT = {"format": "poul-receipt/2", "index": 14, "head": "poul/5c1e...", "...": "..."}
RECEIPTS = {"receipts": [{"run": "churn", "entry": 14, "receipt": RECEIPT}]}
TAKEN = STATUS | {"received_time": "2026-01-12T09:00:00Z"} | RECEIPTS
CERTIFICATE = {"format": "poul-certificate/3", "statement": {"verdict": "accept", "...": "..."}, "...": "..."}


class Described(NamedTuple):
    status: int
    meaning: str
    example: Any = None  # of a refusal, its message
    media: str = JSON


NO_TOKEN = Described(401, "The access token is missing or wrong.", "this needs the service's access token")
TOO_MANY = Described(429, "More calls than --rate. Call again in a second.", "too many calls")
NO_REQUEST = Described(404, "No request has this id.", "no request with this id was acknowledged")
ERASED = Described(410, "The service no longer has them.", "the receipts were collected or have expired")
NO_FILE = Described(404, "There is no such run or file.", "no run has this name; /public/ lists them")
BAD_QUERY = Described(400, "A parameter is wrong.", "page: Input should be greater than or equal to 1")
NOT_TAKEN = [
    Described(
        400, "The request is wrong, or no run can look it up. Nothing is logged.", "an identity is empty"
    ),
    Described(409, "The id was used for someone else.", "this id belongs to an earlier request"),
    Described(413, "The body is too long.", "the body is longer than 65,536 bytes"),
    Described(
        503, "Send it again. It is never logged twice.", "send the request again later: the disk is full"
    ),
]
ANSWERS: dict[str, list[Described]] = {
    "post /v2/requests": [
        Described(
            201,
            "Logged. `processor_signature` signs the body as it is without that last field.",
            TAKEN | {"encoded_request": "eyJzdWJq...", "processor_signature": "MEUCIQD..."},
        ),
        *NOT_TAKEN,
    ],
    "post /forget": [
        Described(
            200, "Logged. With `halt`, Fides waits until the service resumes it.", TAKEN | {"halt": False}
        ),
        *NOT_TAKEN,
    ],
    "get /v2/requests/{id}": [
        Described(200, "Its status. A callback has the same body.", STATUS),
        NO_REQUEST,
    ],
    "delete /v2/requests/{id}": [
        Described(400, "Always.", "the request is in_progress, so it can no longer be cancelled"),
        NO_REQUEST,
    ],
    "get /v2/requests": [
        Described(200, "One page.", {"count": 1, "pages": 1, "requests": [STATUS | {"reference": "T-17"}]}),
        BAD_QUERY,
    ],
    "get /requests.csv": [
        Described(
            200, "All that match.", f"reference,id,source,state,...\nT-17,{ID},webhook,logged,...", "text/csv"
        ),
        BAD_QUERY,
    ],
    "get /v2/requests/{id}/receipts": [Described(200, "One for each run.", RECEIPTS), NO_REQUEST, ERASED],
    "get /v2/requests/{id}/receipts/{number}": [Described(200, "The file.", RECEIPT), NO_REQUEST, ERASED],
    "delete /v2/requests/{id}/receipts": [Described(204, "They are erased. There is no body."), NO_REQUEST],
    "get /v2/discovery": [
        Described(
            200,
            "As OpenDSR defines it.",
            {
                "api_version": "2.0",
                "supported_identities": [{"identity_type": "email", "identity_format": "sha256"}],
                "supported_subject_request_types": ["erasure"],
                "processor_certificate": f"{HOME}/v2/certificate.pem",
            },
        )
    ],
    "get /v2/certificate.pem": [
        Described(200, "With its chain.", "-----BEGIN CERTIFICATE-----\n...", "application/x-pem-file")
    ],
    "get /": [Described(200, "The page.", "<!DOCTYPE html>...", HTML), BAD_QUERY],
    "get /health": [
        Described(200, "Both are so.", {"status": "ok"}),
        Described(503, "One is not.", "requests cannot be logged, or retraining fails"),
    ],
    "get /metrics": [Described(200, "In Prometheus' text format.", "poul_requests_overdue 0.0\n...", TEXT)],
    "get /alerts.yml": [Described(200, "The rules.", "groups:\n  - name: poul\n...", "application/yaml")],
    "post /release": [
        Described(202, "It begins at once.", {"message": "The pending requests will be honoured now."})
    ],
    "get /public/": [
        Described(
            200,
            "By the name of each run.",
            {
                "page": f"{HOME}/public/check.html",
                "runs": {"churn": {"origin": "poul/5c1e...", "...": "..."}},
            },
        )
    ],
    "get /public/check.html": [Described(200, "The page.", "<!DOCTYPE html>...", HTML)],
    "get /public/{run}/log.bin": [
        Described(200, "The whole log.", "(bytes)", BYTES),
        Described(206, "Its end, for the header `Range: bytes=START-`.", "(bytes)", BYTES),
        Described(416, "The log is no longer than START. There is no body."),
        NO_TOKEN._replace(meaning="The run is private, and neither access token was given."),
        NO_FILE,
    ],
    "get /public/{run}/head": [
        Described(200, "A signed note.", "poul/5c1e...\n15\nq83vEjRW...\n...", TEXT),
        NO_FILE,
    ],
    "get /public/{run}/key.pub": [
        Described(200, "In PEM.", "-----BEGIN PUBLIC KEY-----\n...", TEXT),
        NO_FILE,
    ],
    "get /public/{run}/timestamps/{name}": [
        Described(200, "The authority's response.", "(bytes)", "application/timestamp-reply"),
        NO_FILE,
    ],
    "get /public/{run}/certificate.json": [Described(200, "As the auditor signed it.", CERTIFICATE), NO_FILE],
    "get /public/{run}/certificates/{name}": [
        Described(200, "As the auditor signed it.", CERTIFICATE),
        NO_FILE,
    ],
    "get /public/{log}/{name}": [Described(200, "As `poul publish` writes it.", "(bytes)", BYTES), NO_FILE],
}
BODIES = {
    "/v2/requests": {
        "subject_request_id": ID,
        "subject_request_type": "erasure",
        "submitted_time": "2026-01-12T08:30:00Z",
        "subject_identities": [
            {"identity_type": "email", "identity_value": "c17@example.com", "identity_format": "raw"}
        ],
    },
    "/forget": {"owner": "c17", "privacy_request_id": "T-17", "received": "2026-01-12"},
}


def describe(api: dict[str, Any]) -> None:
    """Completes what FastAPI has made of the routes."""
    api["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    schemas = api["components"]["schemas"]
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    schemas["Status"] = {
        "type": "object",
        "properties": {name: _property(*own) for name, own in FIELDS.items()},
    }
    for path, operations in api["paths"].items():
        for method, operation in operations.items():
            common = [*([] if is_open(path) else [NO_TOKEN]), *([] if path == "/health" else [TOO_MANY])]
            answers = sorted([*ANSWERS[f"{method} {path}"], *common], key=lambda answer: answer.status)
            operation["responses"] = {str(answer.status): _response(answer) for answer in answers}
            operation["security"] = [] if is_open(path) else [{"token": []}]
            if "requestBody" in operation:
                operation["requestBody"]["content"][JSON]["example"] = BODIES[path]


def _property(kind: str, _: Any, meaning: str) -> dict[str, Any]:
    types = {"anyOf": [{"type": kind[:-1]}, {"type": "null"}]} if kind.endswith("?") else {"type": kind}
    return {**types, "description": meaning} | ({"items": {"type": "string"}} if kind == "array" else {})


def _response(answer: Described) -> dict[str, Any]:
    status, meaning, example, media = answer
    if example is None:
        return {"description": meaning}
    content = {"example": {"error": {"code": status, "message": example}} if status >= 400 else example}
    if isinstance(example, dict) and "request_status" in example:
        content["schema"] = {"$ref": "#/components/schemas/Status"}
    return {"description": meaning, "content": {media: content}}
