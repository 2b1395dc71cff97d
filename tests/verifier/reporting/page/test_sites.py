"""From the receipt alone: the page and `poul receipt` give one answer from the same addresses."""

import copy
import json
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from poul.protocol import wire
from poul.protocol.files.site import Honouring, PublishedEntry
from poul.protocol.log.entries import Release, Retirement
from poul.protocol.log.signing import public_key
from poul.protocol.plan import Privacy
from tests.browser import ask_page, can_ask_page
from tests.protocol.handmade import KEY, OTHER_KEY, PLAN
from tests.receipts import receipt_json
from tests.runs import cli
from tests.verifier.reporting.page.handmade_log import (
    ASKED,
    AUDITED,
    AUDITOR,
    AUDITOR_KEY,
    RELEASED,
    RETURNED,
    Company,
    auditor_page,
)
from verifier import verify
from verifier.reporting.statement import certify


def answer(receipt, page=None, code=0, **given):
    """The headline's reason, and all that was printed."""
    printed = receipt_json(receipt, page=page, auditor_key=page and AUDITOR_KEY, code=code, **given)
    return printed["standing"]["headline"]["reason"], printed


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_request_goes_from_logged_to_confirmed_to_taken_back(company, auditor):
    company.publish()
    receipt, page = company.ask("ann"), auditor_page(auditor)
    assert "older than your receipt" in answer(receipt, page, 3)[1]["reason"]
    company.publish()
    auditor_page(auditor, company.certificate())
    assert answer(receipt, page, 3)[0] == "pending"
    company.release().idle(600).release("2026-03-20").publish()
    reason, printed = answer(receipt, page)
    assert (reason, printed["status"], printed["released"]) == ("earlier", "honoured", RELEASED)
    assert answer(receipt)[0] == "unpinned" and answer(receipt, key=public_key(KEY).hex())[0] == "no-audit"
    auditor_page(auditor, company.take_back("bob").certificate())
    assert answer(receipt, page)[0] == "unlinked"
    company.publish()
    printed = answer(receipt, page)[1]
    assert (printed["standing"]["headline"]["word"], printed["audited"]) == ("yes", AUDITED)
    company.take_back("ann").publish()
    reason, printed = answer(receipt, page, 1)
    assert (reason, printed["returned"]) == ("returned", RETURNED)


@pytest.mark.parametrize("site", ["silent", "stale", "gone"])
def test_the_certificate_shows_a_return_that_the_company_hides(company, auditor, site):
    receipt = company.ask("ann")
    folder = company.release().publish()
    page = auditor_page(auditor, company.take_back("ann").certificate())
    if site == "silent":
        edit_json(company.publish() / "index.json", entries=[])
    if site == "gone":
        shutil.rmtree(folder)
    assert answer(receipt, page, 1)[0] == "returned"


def test_an_old_receipt_cannot_tell_who_was_taken_back(company):
    old, new = company.ask("ann", named=False), company.ask("bob")
    company.release().take_back().publish()
    assert answer(old, code=3)[0] == "maybe-returned" and answer(new)[1]["status"] == "honoured"


def test_a_person_is_out_only_when_their_last_request_is_honoured(company, auditor):
    first = company.ask("ann")
    company.release().ask("ann")
    asker = json.loads((company.publish() / "index.json").read_text())["repeated"]
    page = auditor_page(auditor, company.certificate(unfinished=list(asker)))
    assert answer(first, page, 3)[0] == "pending"
    company.release("2026-03-09").publish()
    reason, printed = answer(first, page)
    assert (reason, printed["released"]) == ("earlier", "2026-03-09")


def test_an_audit_from_before_more_of_the_records_were_found_confirms_nothing(company, auditor):
    first = company.ask("ann")
    page = auditor_page(auditor, company.release().certificate())
    company.ask("ann")
    company.release("2026-04-09").publish()
    assert answer(first, page)[0] == "earlier"


def test_the_successor_s_certificate_shows_a_return_that_its_site_hides(company, auditor):
    receipt, heir = company.idle(20).ask("ann"), Company(company.site, random=b"r" * 32)
    company.release().log(Retirement(RELEASED, heir.scribe.origin, public_key(KEY))).publish()
    heir.idle(1).release().publish()
    assert answer(receipt, auditor_page(auditor, heir.certificate()))[1]["status"] == "honoured"
    assert answer(receipt, auditor_page(auditor, heir.take_back("ann").certificate()), 1)[0] == "returned"


@pytest.mark.parametrize("audited", ["between", "newest"])
def test_a_certificate_shows_a_return_that_a_log_in_between_hides(company, auditor, audited):
    receipt = company.idle(20).ask("ann")
    between, newest = (Company(company.site, random=letter * 32) for letter in (b"r", b"s"))
    company.release().log(Retirement(RELEASED, between.scribe.origin, public_key(KEY))).publish()
    between.release().take_back("ann").log(Retirement(RELEASED, newest.scribe.origin, public_key(KEY)))
    index = between.publish() / "index.json"
    edit_json(index, entries=json.loads(index.read_text())["entries"][1:])
    newest.release().publish()
    assert answer(receipt, auditor_page(auditor, newest.certificate()))[1]["status"] == "honoured"
    listing = {"earlier_returns": {between.scribe.origin: between.returns}, "date": "2026-06-01"}
    certificate = between.certificate() if audited == "between" else newest.certificate(**listing)
    assert answer(receipt, auditor_page(auditor, certificate), 1)[0] == "returned"


def test_a_successor_s_certificate_confirms_only_the_history_that_it_read(company, auditor):
    fork, heir = copy.copy(company), Company(company.site, random=b"r" * 32).release()
    fork.scribe = copy.deepcopy(company.scribe)
    before, receipt = company.scribe.head.note, company.ask("ann")
    entry, end = company.last_request, Retirement(RELEASED, heir.scribe.origin, public_key(KEY))
    company.release().log(end).publish()
    heir.publish()

    def asked(code=0, head=company.scribe.head.note, changes=None, **log):
        earlier = {company.scribe.origin: {"head": head, "searched": [entry]} | log}
        shutil.rmtree(auditor.folder / heir.scribe.origin.removeprefix("poul/"), ignore_errors=True)
        return answer(
            receipt, auditor_page(auditor, heir.certificate(earlier=earlier, **changes or {})), code
        )[0]

    assert asked() == "pinned"
    assert asked(searched=[entry + 1]) == "unsearched"
    assert asked(changes={"qualifiers": ["on a partial check"]}) == "qualified"
    assert asked(changes={"verdict": "consistent"}) == "unpinned"
    assert asked(pending=[entry]) == asked(head=before) == "earlier"
    assert asked(1, fork.idle(1).release().scribe.head.note) == "other-history"
    assert asked(head=company.idle(1).scribe.head.note) == "unlinked"


def test_a_stranger_s_certificate_accuses_nobody(company):
    receipt, fork = company.ask("ann"), Company(company.site).idle(4)
    company.release().publish()
    for certificate in (
        company.certificate(OTHER_KEY, "reject.json", verdict="reject"),
        fork.certificate(OTHER_KEY, "fork.json"),
        company.take_back("ann").certificate(OTHER_KEY, "return.json"),
    ):
        assert answer(receipt, code=3, certificate=certificate)[0] == "unknown-accuser"


def test_of_one_day_s_certificates_the_rejection_is_published(company, auditor):
    receipt = company.ask("ann")
    company.release().publish()
    rejection, good = company.certificate(verdict="reject"), company.certificate(path="good.json")
    assert answer(receipt, auditor_page(auditor, rejection, good), 1)[0] == "rejected"
    publishing = ["receipt-page", "--out", auditor.folder / "check.html", "--certificate", good]
    assert "rejection of the same day" in cli(*publishing, "--auditor-key", AUDITOR_KEY, code=2).stderr


def test_a_request_without_records_waits_only_for_earlier_removals(company):
    at_once = company.release("2026-01-01").ask("ann", records=0)
    company.ask("bob")
    waiting = company.ask("cy", records=0)
    company.publish()
    assert answer(at_once)[1]["released"] == ASKED and answer(waiting, code=3)[0] == "pending"
    assert "found none of the records" in cli("receipt", at_once, "--key", public_key(KEY).hex()).stdout
    if can_ask_page():
        shown = ask_page(at_once, "log.bin")
        assert shown.headline == "The signer says that it found no record of “ann”."
        assert "No audit can show that it looked well" in shown.text and "ask again under that" in shown.text
        assert ask_page(waiting, "log.bin").reason == "pending"


@pytest.mark.parametrize(
    ("change", "reason", "code"),
    [
        ({"qualifiers": ["on a partial check"]}, "qualified", 0),
        ({"version": 1, "returns": []}, "qualified", 0),
        ({"verdict": "consistent"}, "consistent", 0),
        ({"verdict": "inconclusive"}, "inconclusive", 3),
        ({"verdict": "reject"}, "rejected", 1),
        ({"last_honoured": 3}, "earlier", 0),
        ({"key_pinned": False}, "unpinned", 0),
    ],
)
def test_no_weaker_certificate_confirms(company, auditor, change, reason, code):
    receipt = company.ask("ann")
    company.release().publish()
    assert answer(receipt, auditor_page(auditor, company.certificate(**change)), code)[0] == reason


def test_only_the_auditor_s_own_signature_counts(company, auditor):
    receipt, page = company.ask("ann"), auditor_page(auditor)
    company.release().publish()
    forged = company.certificate(verdict="reject", path="forged.json")
    forged.write_text(forged.read_text().replace('"reject"', '"accept"'))
    assert answer(receipt, page, 3, certificate=forged)[0] == "altered"
    assert answer(receipt, page, 3, certificate=company.certificate(OTHER_KEY))[0] == "other-signer"
    assert answer(receipt, code=3, certificate=company.certificate(KEY))[0] == "own"
    pinned = {"key": public_key(KEY).hex()}
    assert answer(receipt, certificate=company.certificate(OTHER_KEY), **pinned)[0] == "unknown-auditor"
    another = Company(company.site, random=b"r" * 32).certificate()
    assert answer(receipt, page, certificate=another, **pinned)[0] == "other-log"


def test_the_auditor_s_address_outweighs_a_certificate_that_the_company_hands_over(company, auditor):
    receipt = company.ask("ann")
    company.release().publish()
    good = company.certificate(path="good.json")
    page = auditor_page(auditor, company.certificate(verdict="reject", date="2026-06-01"), good)
    assert answer(receipt, page, 1, certificate=good)[0] == "rejected"
    publishing = ["receipt-page", "--out", auditor.folder / "check.html", "--certificate", good]
    assert "later audit" in cli(*publishing, "--auditor-key", AUDITOR_KEY, code=2).stderr
    assert "not signed with" in cli(*publishing, "--auditor-key", public_key(KEY).hex(), code=2).stderr


def test_two_histories_are_found_out(company, auditor):
    """The company logs one person's request, and shows others another's under the same number."""
    fork = copy.copy(company)
    fork.scribe = copy.deepcopy(company.scribe)
    fork.ask("bob")
    receipt = company.ask("ann")
    company.release().publish()
    assert answer(receipt, auditor_page(auditor, fork.release().certificate()), 1)[0] == "other-history"
    shutil.rmtree(company.site.folder)
    fork.publish()
    assert answer(receipt, code=1)[0] == "contradicted"


def test_a_damaged_or_missing_file_accuses_nobody_and_confirms_nothing(company):
    receipt = company.idle(300).ask("ann")
    folder = company.release().idle(300).publish()
    company.site.calls.clear()
    answer(receipt)
    fetched = {company.site.folder / path[1:] for path, _ in company.site.calls}
    assert len(fetched) == 5 and folder / "tile/0/001" in fetched
    for path in fetched:
        whole = path.read_bytes()
        flipped = whole[:-50] + bytes([whole[-50] ^ 1]) + whole[-49:]
        for content in (flipped, whole[:-9]):
            path.write_bytes(content)
            assert answer(receipt, code=3)[0] == "undecided", path
        path.unlink()
        assert answer(receipt, code=3)[0] == "undecided"
        path.write_bytes(whole)


def test_the_site_cannot_claim_a_release_that_it_did_not_sign(company):
    earlier = PublishedEntry(company.size, wire.encode(release := Release((), bytes(32), RELEASED)))
    receipt = company.log(release).ask("ann")
    folder = company.idle(1).publish()
    edit_json(folder / "index.json", honoured=company.size)
    for claimed in (None, earlier, replace(earlier, index=company.size - 1), replace(earlier, index=2**40)):
        items = [Honouring(company.size, RELEASED, claimed)]
        (folder / f"releases/000.p/{company.size}").write_bytes(wire.encode(items))
        assert answer(receipt, code=3)[0] == "undecided"


def test_a_later_key_and_a_private_run_are_confirmed_too(company, auditor):
    plan = replace(PLAN, sampler="poisson/1", privacy=Privacy(1.0, 1.0, 1e-5))
    private = Company(company.site, plan=plan, secret=bytes(32))
    receipt = private.ask("ann")
    private.rotate(OTHER_KEY).release().publish()
    page = auditor_page(auditor, private.certificate())
    assert answer(receipt, page, key=public_key(OTHER_KEY).hex())[0] == "pinned"


@pytest.mark.parametrize("site", [None, "file:///", "{url}elsewhere/", "{url}?to=/"])
def test_the_auditor_s_copy_serves_where_the_receipt_names_no_usable_site(company, auditor, site):
    receipt = company.ask("ann")
    edit_json(receipt, site=site and site.format(url=company.site.url))
    page = auditor_page(auditor, company.release().certificate())
    assert answer(receipt, page, 3 if site else 0)[0] == ("undecided" if site else "no-log")
    company.publish(auditor.folder)
    assert answer(receipt, page)[0] == "pinned"


def test_the_command_says_where_it_fetches_and_offline_fetches_nothing(company):
    receipt = company.ask("ann")
    company.release().publish()
    assert "Honoured: not checked" in cli("receipt", receipt, "--offline").stdout and not company.site.calls
    assert f"Fetching from {company.site.url}" in cli("receipt", receipt).stderr


def test_a_real_run_is_published_audited_and_checked_from_its_receipt_alone(own_scene, company, auditor):
    run, publishing = own_scene.run, ["publish", own_scene.run, "--out", company.site.folder]
    assert "give its HTTPS address with --url" in cli(*publishing).stderr
    for refused in (
        ["--url", "example.com"],
        ["--url", f"{company.site.url}?key=1"],
        ["--out", run / "site"],
    ):
        cli("publish", run, *refused, code=2)
    warned = cli(*publishing, "--url", company.site.url.rstrip("/")).stderr
    assert f"{company.site.url} is not an HTTPS address" in warned and "--url" not in warned
    [receipt] = own_scene.forget("--owner", "p9")
    assert cli(*publishing, "--json")["url"] == json.loads(receipt.read_text())["site"] == company.site.url
    Path("said.json").write_bytes(certify(verify(run, key=f"{own_scene.key}.pub"), AUDITOR))
    page = auditor_page(auditor, "said.json")
    assert answer(receipt, page)[1]["standing"]["headline"]["word"] == "yes"
    cli("take-back", run, "--owner", "p9", "--key", own_scene.key)
    cli(*publishing)
    assert answer(receipt, page, 1)[0] == answer(receipt, page, 1, log=run)[0] == "returned"
