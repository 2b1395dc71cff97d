"""One table of cases, for the standing and for the same rules in the person's page."""

import random
from dataclasses import asdict

import pytest

from tests.browser import needs_browser
from tests.receipts import page_standings
from verifier.standing import ASKED, Case, standing_of

ALL_GOOD = {"genuine": True, "key_pinned": True, "covers": True, "log": "holds", "request": "released"}
ALL_GOOD |= {"verdict": "accept", "file_matches": True, "timeliness": ["met"]}

# What differs from ALL_GOOD, and the one answer that it changes.
ANSWERS = [
    ({"genuine": None}, "signer", "not yet", "unreadable"),
    ({"genuine": False}, "signer", "no", "forged"),
    ({"other_key": True}, "signer", "no", "other-key"),
    ({"key_pinned": False}, "signer", "not checked", "unpinned"),
    ({"covers": None}, "person", "not checked", "no-rows"),
    ({"covers": None, "named": True}, "person", "yes", "named"),
    ({"named": False}, "person", "no", "other-person"),
    ({"covers": False}, "person", "no", "uncovered"),
    ({"log": None}, "removal", "not checked", "no-log"),
    ({"log": None, "witnessed": False}, "removal", "not yet", "unseen"),
    ({"log": "contradicts", "moved": True}, "removal", "no", "contradicted"),
    ({"log": "unsettled", "moved": True}, "removal", "not yet", "moved"),
    ({"log": "unsettled"}, "removal", "not yet", "undecided"),
    ({"request": None}, "removal", "not checked", "no-request"),
    ({"request": "pending"}, "removal", "not yet", "pending"),
    ({"request": "returned", "log": None}, "removal", "no", "returned"),
    ({"request": "maybe-returned"}, "removal", "not yet", "maybe-returned"),
    ({"waiting": True}, "removal", "not checked", "waiting"),
    ({"witnessed": False}, "removal", "not yet", "unwitnessed"),
    ({"mismatch": "other-history"}, "audit", "no", "other-history"),
    *(
        ({"mismatch": why}, "audit", "not yet", why)
        for why in ("altered", "other-signer", "own", "unknown-accuser")
    ),
    *(
        ({"mismatch": why}, "audit", "not checked", why)
        for why in ("other-log", "earlier", "unlinked", "unsearched")
    ),
    ({"verdict": None}, "audit", "not checked", "no-audit"),
    ({"verdict": "reject", "unknown_auditor": True}, "audit", "no", "rejected"),
    ({"verdict": "inconclusive"}, "audit", "not yet", "inconclusive"),
    ({"verdict": "consistent"}, "audit", "not checked", "consistent"),
    ({"unknown_auditor": True, "qualified": True}, "audit", "not checked", "unknown-auditor"),
    ({"qualified": True, "replaced": True}, "audit", "not checked", "qualified"),
    ({"replaced": True}, "audit", "not checked", "replaced"),
    ({"file_matches": None}, "file", "not checked", "no-file"),
    ({"file_matches": False}, "file", "no", "other-file"),
    *(({"file_doubt": why}, "file", "not yet", why) for why in ("unchecked-file", "outdated")),
    ({"timeliness": ["met", "unmet"]}, "timely", "no", "unmet"),
    ({"timeliness": ["unconfirmed", "disputed"]}, "timely", "not yet", "disputed"),
    ({"timeliness": ["unconfirmed"], "deadline_gap": True}, "timely", "not checked", "earlier-logs"),
    ({"timeliness": ["missed"], "deadline_gap": True}, "timely", "no", "missed"),
    ({"timeliness": None}, "timely", "not checked", "no-deadline"),
    ({"timeliness": ["missed", "overdue"]}, "timely", "no", "overdue"),
    ({"timeliness": ["met", "missed"]}, "timely", "no", "missed"),
    ({"timeliness": ["met", "unconfirmed"]}, "timely", "not checked", "unconfirmed"),
]

# The subject, what differs from ALL_GOOD, and the headline with its exit code.
HEADLINES = [
    ("audit", {}, "yes", "confirmed", 0),
    ("audit", {"covers": None, "timeliness": None}, "yes", "confirmed", 0),
    ("audit", {"covers": None, "also_asked": ("person",)}, "not checked", "no-rows", 0),
    ("audit", {"key_pinned": False, "waiting": True}, "not checked", "unpinned", 0),
    ("audit", {"waiting": True, "timeliness": ["overdue"]}, "no", "overdue", 1),
    ("audit", {"qualified": True}, "not checked", "qualified", 0),
    ("audit", {"verdict": "consistent"}, "not checked", "consistent", 0),
    ("audit", {"verdict": "inconclusive"}, "not yet", "inconclusive", 3),
    ("audit", {"verdict": "reject"}, "no", "rejected", 1),
    ("certificate", {"key_pinned": False, "file_matches": None}, "not checked", "unpinned", 0),
    ("certificate", {"waiting": True, "replaced": True}, "not checked", "replaced", 0),
    ("certificate", {"replaced": True, "file_doubt": "outdated"}, "not yet", "outdated", 3),
    ("certificate", {"log": "unsettled"}, "not yet", "undecided", 3),
    ("certificate", {"log": "unsettled", "verdict": "reject"}, "no", "rejected", 1),
    ("certificate", {"genuine": False, "verdict": None}, "no", "forged", 1),
    ("certificate", {"file_matches": False}, "no", "other-file", 1),
    ("certificate", {"mismatch": "other-history"}, "no", "other-history", 1),
    ("receipt", {"covers": None, "timeliness": None}, "yes", "pinned", 0),
    ("receipt", {"named": False}, "no", "other-person", 1),
    ("receipt", {"request": "returned"}, "no", "returned", 1),
    ("receipt", {"key_pinned": False, "covers": None, "log": None}, "not checked", "unpinned", 0),
    ("receipt", {"key_pinned": False, "request": "pending"}, "not yet", "pending", 3),
    ("receipt", {"witnessed": False}, "not yet", "unwitnessed", 3),
    ("receipt", {"covers": False, "log": "contradicts"}, "no", "contradicted", 1),
    ("receipt", {"request": "pending", "verdict": "reject"}, "no", "rejected", 1),
    ("receipt", {"mismatch": "altered"}, "not yet", "altered", 3),
    ("service", {"timeliness": ["open"]}, "yes", "in-time", 0),
    ("service", {"timeliness": [], "stalled": True}, "no", "stalled", 1),
    ("service", {"timeliness": ["open", "overdue"], "stalled": True}, "no", "overdue", 1),
]


def case(subject, changes):
    return Case(subject=subject, **ALL_GOOD | changes)


def mixed_cases(subject):
    """Each has the faults of a few rows of the table at once."""
    draw = random.Random(0)
    rows = (draw.sample(ANSWERS, draw.randint(2, 4)) for _ in range(500))
    return [case(subject, {name: value for row in some for name, value in row[0].items()}) for some in rows]


@pytest.mark.parametrize(("changes", "question", "word", "reason"), ANSWERS)
def test_each_fact_bears_on_one_answer(changes, question, word, reason):
    good = standing_of(case("receipt", {})).answers
    assert {answer.word for answer in good.values()} == {"yes"}
    assert standing_of(case("receipt", changes)).answers == good | {question: (word, reason)}


@pytest.mark.parametrize(("subject", "changes", "word", "reason", "code"), HEADLINES)
def test_the_headline_and_the_exit_code(subject, changes, word, reason, code):
    standing = standing_of(case(subject, changes))
    assert (standing.headline, standing.exit_code) == ((word, reason), code)


@pytest.mark.parametrize("subject", ASKED)
def test_bad_news_in_any_answer_never_leaves_the_headline_good(subject):
    for standing in map(standing_of, mixed_cases(subject)):
        words = {answer.word for answer in standing.answers.values()}
        assert standing.exit_code == (1 if "no" in words else 3 if "not yet" in words else 0)
        if standing.headline.word == "yes":
            assert {standing.answers[question].word for question in ASKED[subject]} == {"yes"}


@needs_browser
def test_the_page_has_the_same_rules():
    cases = [case("receipt", row[0]) for row in ANSWERS] + mixed_cases("receipt")
    assert page_standings(list(map(asdict, cases))) == list(map(standing_of, cases))
