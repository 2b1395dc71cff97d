"""What a successor's audit says of the earlier logs: their deadlines, their anchor and their receipts."""

import json
import shutil
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from unittest.mock import patch

import pytest

from poul.protocol.log.entries import Request, Retirement
from poul.support.deadlines import today
from tests.browser import ask_page, can_ask_page
from tests.orders import forget, log_of, order, orders, record_orders, supersede
from tests.receipts import receipt_json
from tests.runs import cli
from tests.sites import web_server
from tests.verifier.core.test_chain import append, copy_of, retune
from tests.verifier.reporting.page.handmade_log import AUDITOR, AUDITOR_KEY
from verifier import verify
from verifier.core.chain import requests_of
from verifier.reporting.statement import certify

pytestmark = pytest.mark.filterwarnings("ignore::poul.PoulWarning")


@pytest.fixture(autouse=True)
def recorded():
    record_orders()


def ago(days):
    return "--received", (today() - timedelta(days)).isoformat()


@contextmanager
def releasing(days_ago):
    with patch("poul.trainer.train.releasing.today", lambda: today() - timedelta(days_ago)):
        yield


def audit(run, path="said.json", **options):
    result = verify(run, key=log_of(run).keys[0], auditor_key=AUDITOR_KEY, **options)
    Path(path).write_bytes(certify(result, AUDITOR))
    return result


def test_a_retune_erases_no_lateness():
    forget("run", 17, *ago(47))
    forget("run", 18)
    retune("run", "second")
    retune("second", "third")
    forget("third", 19)
    cli("export", "third", "--out", "third.zip")
    cli("keygen", "auditor.key")
    pages = ["--html", "report.html", "--certificate-html", "said.html"]
    signing = ["--key", log_of("run").keys[0].hex(), "--sign", "auditor.key", "--certificate", "said.json"]
    printed = cli("verify", "third.zip", "--deadline", "1mo", *signing, *pages, code=1).stdout
    late = "Late: against a deadline of 1 month, 1 request honoured late"
    assert printed.startswith(late) and f"Requests of the earlier log {log_of('run').origin}" in printed
    assert cli("certificate", "said.json", "--key", "auditor.key.pub", code=1).stdout.startswith(late)
    report, page = Path("report.html").read_text(), Path("said.html").read_text()
    assert all(f"<h1>{late}</h1>" in text and "2 further requests" in text for text in (report, page))
    assert 'class="word missed"' in report and "The audit itself: Accepted</p>" in page
    said = json.loads(Path("said.json").read_text())["statement"]
    assert said["deadlines"] == {"missed": 1, "unconfirmed": 1, "met": 1}
    shown = cli("verify", "third.zip", "--deadline", "1mo", "--json", code=1)["earlier"][-1]["dates"]
    assert [request["deadline"] for request in shown] == ["missed", "unconfirmed"]


def test_only_a_trusted_certificate_credits_an_earlier_release_and_later_ones_hand_that_on():
    forget("run", 17)
    audit("run", deadline=30)
    forget("run", 18)
    for old, new in (("run", "second"), ("second", "third")):
        retune(old, new)
        assert verify(new, since="said.json").deadlines == {"unconfirmed": 2}
        for _ in range(2):
            assert audit(new, since="said.json").deadlines == {"met": 1, "unconfirmed": 1}


def test_since_inherits_the_deadline_unless_another_is_given():
    audit("run", deadline="1mo")
    forget("run", 17, *ago(47))
    assert cli("verify", "run", "--since", "said.json", "--json", code=1)["deadline"] == "1mo"
    assert cli("verify", "run", "--since", "said.json", "--deadline", 60, "--json")["deadline"] == 60


@pytest.mark.parametrize(("days", "standing"), [(5, "met"), (47, "missed")])
@pytest.mark.parametrize("asked", ["before the link", "after the link"])
def test_a_request_in_two_logs_counts_once(asked, days, standing):
    steps = [lambda: forget("run", 17, "--defer", *ago(days)), lambda: supersede("run", "second")]
    for step in steps if asked == "before the link" else reversed(steps):
        step()
    cli("forget", "second")
    cli("retire", "run")
    result = verify("second", deadline=30)
    assert (len(result.run.requests), result.earlier[0].requests, result.earlier_requests) == (1, 1, 0)
    assert result.deadlines == {standing: 1}
    retune("second", "third")
    assert verify("third", deadline=30).deadlines.total() == verify("third").earlier_requests == 1


def test_a_timely_successor_does_not_excuse_an_old_model_that_was_kept_too_long():
    forget("run", 17, "--defer", *ago(47))
    with releasing(days_ago=40):
        supersede("run", "second")
    unsettled = verify("second", deadline=30)
    assert (unsettled.standing.answers["timely"], unsettled.exit_code) == (("not checked", "earlier-logs"), 0)
    cli("retire", "run")
    assert verify("second", deadline=30).deadlines == {"missed": 1}


def test_a_slow_successor_that_never_held_the_person_makes_nobody_late():
    forget("run", 17, "--defer", *ago(47))
    supersede("run", "second")
    with releasing(days_ago=40):
        cli("forget", "run")
    cli("retire", "run")
    result = verify("second", deadline=30)
    assert (result.deadlines, result.exit_code) == ({"unconfirmed": 1}, 0)


def test_an_earlier_release_stays_in_doubt_after_an_audit_that_lacked_it():
    forget("run", 17, "--defer", *ago(47))
    audit("run", deadline=30)
    with releasing(days_ago=40):
        cli("forget", "run")
    retune("run", "second")
    for _ in range(2):
        assert audit("second", since="said.json").deadlines == {"disputed": 1}


def test_the_deadlines_of_a_missing_log_are_said_to_be_unchecked():
    forget("run", 17, *ago(47))
    retune("run", "second")
    shutil.rmtree("second/earlier")
    audit("second", deadline=30)
    for command in (["verify", "second", "--deadline", 30], ["certificate", "said.json"]):
        assert "deadlines of earlier logs" in cli(*command).stdout.splitlines()[0]


@pytest.mark.parametrize(("withholding", "code"), [("removed", 3), ("cut back", 1)])
def test_withholding_a_log_that_the_certificate_covers_clears_nothing(withholding, code):
    forget("run", 17, *ago(47))
    supersede("run", "second")
    early = copy_of("second").read_bytes()
    cli("retire", "run")
    assert audit("second", deadline=30).exit_code == 1
    copy = copy_of("second")
    whole = copy.read_bytes()
    copy.unlink() if withholding == "removed" else copy.write_bytes(early)
    for _ in range(2):
        result = audit("second", since="said.json")
        assert (result.verdict, list(result.withheld)) == ("inconclusive", [log_of("run").origin])
    printed = cli("certificate", "said.json", code=code).stdout
    assert "an earlier log that the last audit had read" in printed
    copy.write_bytes(whole)
    result = audit("second", since="said.json")
    assert (result.verdict, result.deadlines) == ("accept", {"missed": 1})


def test_a_deadline_is_not_met_while_the_old_run_holds_the_person():
    forget("run", 17, "--defer", *ago(10))
    supersede("run", "second")
    assert verify("second", deadline=30).deadlines == {"open": 1}
    cli("retire", "run")
    assert verify("second", deadline=30).deadlines == {"met": 1}


def test_a_head_of_an_earlier_log_anchors_that_log_alone():
    audit("run")
    retune("run", "second")

    def anchor(**brought):
        return next(
            note.text for note in audit("second", "next.json", **brought).notes if note.topic == "anchor"
        )

    assert anchor().startswith("Not anchored")
    assert anchor(since="said.json").startswith("Anchored only in an earlier log")
    assert anchor(since="next.json").startswith("Anchored: ")


def test_a_successor_s_audit_confirms_the_receipts_whose_rows_it_looked_for():
    with web_server("site") as site, web_server("audits") as auditor:
        cli("publish", "run", "--url", site.url)
        first, second = forget("run", 17), forget("run", 18)
        supersede("run", "next")
        rows = orders(order(35), order(36), path="rows.csv", count=0)
        cli("keygen", "own.key")
        signing = ["--sign", "own.key", "--certificate", "said.json", "--key", log_of("run").keys[0].hex()]
        page = ["--auditor-key", "own.key.pub", "--certificate", "said.json", "--out", "audits/check.html"]

        def publish(*options):
            cli("verify", "next", *signing, *options)
            cli("publish", "next", "--out", "site")
            cli("receipt-page", *page)

        def reasons(**source):
            source = source or {"page": f"{auditor.url}check.html"}
            answers = (receipt_json(one, auditor_key="own.key.pub", **source) for one in (first, second))
            return [answer["standing"]["audit"]["reason"] for answer in answers]

        publish("--receipt", second)
        assert reasons() == ["no-audit"] * 2, "the old model may still be served"
        offline = ["--log", "next", "--certificate", "said.json", "--auditor-key", "own.key.pub", "--json"]
        assert cli("receipt", second, *offline)["audited"] is None
        cli("retire", "run")
        cli("publish", "next", "--out", "site")
        assert reasons() == ["unsearched"] * 2, "the salts alone are the company's word"
        assert "It was not searched for the records of" in cli("receipt", first, *offline[:-1]).stdout
        if can_ask_page():
            assert "was not searched for your records" in ask_page(first, url=f"{auditor.url}check.html").text
        publish("--receipt", second, "--absent", rows)
        assert reasons() == reasons(log="next", certificate="said.json") == ["unsearched", "confirmed"]
        forget("next", 19)
        publish("--since", "said.json")
        assert reasons() == ["unsearched", "confirmed"], "a later audit hands the search on"
        cli("add", "next", orders(order(900), path="more.csv", count=0))
        publish("--since", "said.json")
        assert reasons() == ["unsearched"] * 2, "nobody has searched the new record"
        assert "1 record joined later" in cli("receipt", second, *offline[:-1]).stdout


def test_a_search_of_one_successor_says_nothing_of_the_next():
    receipt = forget("run", 17)
    retune("run", "second")
    rows = orders(order(33), order(34), path="rows.csv", count=0)
    cli("keygen", "own.key")
    signing = ["--sign", "own.key", "--certificate", "said.json", "--json"]
    found = cli("verify", "second", "--receipt", receipt, "--absent", rows, *signing)
    assert found["earlier"][0]["audited"]["searched"] == found["receipts"]
    assert verify("second", since="said.json").earlier[0].audited.searched == (), "its signer is unknown"
    retune("second", "third")
    assert cli("verify", "third", "--since", "said.json", *signing)["earlier"][1]["audited"]["searched"] == []


def test_a_successor_s_audit_does_not_cover_a_later_request_of_the_same_person():
    receipt = forget("run", 17)
    supersede("run", "second")
    audit("second")
    asked, heir, day = requests_of(log_of("run")).popitem()[1], log_of("second"), today().isoformat()
    again = Request(b"", day, asker=asked.asker)
    append("run", again, Retirement(day, heir.origin, heir.seal.key))
    append("second", again)
    shutil.copy("run/log.bin", copy_of("second"))
    given = ["--log", "second", "--certificate", "said.json", "--auditor-key", AUDITOR_KEY, "--json"]
    assert cli("receipt", receipt, *given)["standing"]["audit"]["reason"] == "earlier"
