"""Whole audits with bad news in them. Every surface must lead with it, and none may accuse for damage."""

import html
import json
import re
import shutil
import zipfile
from datetime import timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

import poul
from poul.lab.spoofs.signing import sign_contents
from poul.protocol.files import evidence
from poul.protocol.files.evidence import CONTENTS
from poul.protocol.log.entries import Request
from poul.protocol.log.frames import read_log
from poul.protocol.log.signing import SigningKey
from poul.support.deadlines import today
from poul.support.keys import load_private_key
from tests.runs import cli, id_of, people
from tests.verifier.cheats.test_false_credit import SIGNED, certify, extend
from tests.verifier.forger import note, only, push
from tests.verifier.hostile import zipped
from verifier import verify
from verifier.reporting import statement
from verifier.reporting.html import render_report
from verifier.reporting.text import verdict_lines

AUDITOR = ["--key", "auditor.key.pub"]


def ago(days):
    return (today() - timedelta(days)).isoformat()


def row(number):
    return people([number]).rows()


def honest(forger):
    return []


def waiting(forger):
    poul.Run.open(forger.root).forget(ids=id_of(9), defer=True, received=ago(730))
    return []


def overdue(forger):
    return [*waiting(forger), "--deadline", "1mo"]


def missed(forger):
    forger.edit(forger.last(Request), received=ago(40))
    return ["--deadline", "30"]


def forged(forger):
    forger.retrain(1, push(2, 5))
    return ["--deadline", "30"]


def damaged(forger):
    next(forger.root.glob("evidence/*/*.opening")).write_bytes(b"\x80")
    return []


def sampled(forger):
    return ["--sample", "1"]


# What the trainer did, the headline, the exit code, and words that each surface must have at its top.
CASES = [
    (honest, "yes", "confirmed", 0, "accept"),
    (
        waiting,
        "not checked",
        "waiting",
        0,
        f"Still in the model: the people of 1 request pending since {ago(730)}",
    ),
    (sampled, "not checked", "qualified", 0, "on a partial check"),
    (overdue, "no", "overdue", 1, "Late: against a deadline of 1 month, 1 request overdue"),
    (missed, "no", "missed", 1, "Late: against a deadline of 30 days, 1 request honoured late"),
    (forged, "no", "rejected", 1, "the result that the company signed (shard 1, slice 2, steps 4-7)"),
    (forged, "no", "rejected", 1, "1 request not met"),
    (damaged, "not yet", "inconclusive", 3, "inconclusive"),
]


def first_box(path):
    word, box = re.search(
        'id="verdict" data-answer="(.*?)">(.*?)</section>', Path(path).read_text(), re.S
    ).groups()
    return word, " ".join(html.unescape(re.sub("<[^>]*>", " ", box)).split())


@pytest.mark.parametrize(("deed", "word", "reason", "code", "says"), CASES)
def test_every_surface_gives_one_answer(forger, deed, word, reason, code, says):
    options = [*deed(forger), "--key", forger.history.seal.key.hex()]
    tops = [certify(forger.root, *options, "--html", "report.html", code=code).stdout.split("\n")[0]]
    certificate = ["certificate", "said.json", *AUDITOR, "--log", forger.root]
    tops.append(cli(*certificate, "--html", "said.html", code=code).stdout.split("\n")[0])
    for command in (["verify", forger.root, *options], certificate):
        headline = cli(*command, "--json", code=code)["standing"]["headline"]
        assert (headline["word"], headline["reason"].replace("pinned", "confirmed")) == (word, reason)
    for page in ("report.html", "said.html"):
        assert first_box(page)[0] == word
        tops.append(first_box(page)[1])
    assert all(says.lower() in top.lower() for top in tops), tops
    assert "not a missed deadline" not in Path("report.html").read_text() or deed is not forged


def test_anybody_s_key_is_not_green(served):
    first = certify(served, "--html", "report.html", "--certificate-html", "said.html").stdout.split("\n")[0]
    assert first.startswith("accept") and "Not checked: who signed this" in first
    assert cli("certificate", "said.json").stdout.startswith("Signer not checked")
    for page, whose in {"report.html": "signer", "said.html": "company's key"}.items():
        word, box = first_box(page)
        assert word == "not checked" and f"Accepted ({whose} not checked)" in box


def test_a_salt_counts_only_once_a_row_has_opened_it(served, receipt):
    alone = verify(served, receipts=receipt, key=read_log((served / "log.bin").read_bytes()).seal.key)
    assert (alone.verdict, alone.standing.headline) == ("accept", ("not checked", "no-rows"))
    assert "Not checked: whether a copy of a forgotten record remains" in next(verdict_lines(alone))
    assert "rules out no copy" in note(alone, "copies")
    opened = verify(served, receipts=receipt, absent=row(7))
    assert opened.absent_rows == 1 and "whether a copy" not in next(verdict_lines(opened))


def test_changes_count_from_what_the_certified_release_served(served):
    run = poul.Run.open(served)
    run.add(people([70]), defer=True)
    certify(served)
    run.forget()
    assert "1 addition of 1 record" in note(verify(served, since="said.json"), "changes")


@pytest.mark.parametrize(("received", "deadline"), [(90, "disputed"), (10, "met")])
def test_nothing_is_credited_before_an_audit_that_lacked_it(forger, received, deadline):
    run = poul.Run.open(forger.root)
    run.forget(ids=id_of(9), defer=True, received=ago(received))
    certify(forger.root, "--deadline", 30, code=int(received > 30))
    before = (forger.root / evidence.LOG).read_bytes()
    run.forget()
    *stages, release = read_log((forger.root / evidence.LOG).read_bytes()).entries[
        read_log(before).head.size :
    ]
    (forger.root / evidence.LOG).write_bytes(before)
    extend(forger.root, [*stages, replace(release, date=ago(received - 5))], forger.key)
    for _ in range(2):  # and it stays so
        again = ["verify", forger.root, "--since", "said.json", "--deadline", 30, *SIGNED, "--json"]
        request = cli(*again, code=3 if deadline == "disputed" else 0)["run"]["requests"][-1]
        assert (request["confirmed"], request["deadline"]) == (ago(0), deadline)


def audit_again(root, code, **options):
    since = {"since": "said.json", "auditor_key": "auditor.key.pub"} if Path("said.json").exists() else {}
    result = verify(root, **since | options)
    assert result.exit_code == code, result.findings
    Path("said.json").write_bytes(statement.certify(result, load_private_key(Path("auditor.key"))))
    return result


def test_a_finding_about_records_stays_until_it_is_checked_again(served):
    cli("keygen", "auditor.key")
    audit_again(served, 1, absent=row(8))
    for options in ({}, {"log_only": True}, {"auditor_key": None}):
        assert "rows that should be gone" in audit_again(served, 3, **options).first_reason
    poul.Run.open(served).forget(ids=id_of(8))
    assert "takes --absent with the same rows" in audit_again(served, 3).first_reason
    assert audit_again(served, 0, absent=row(8)).open_findings == []
    audit_again(served, 0)


def test_a_sample_does_not_clear_a_rejected_replay(forger):
    cli("keygen", "auditor.key")
    audit_again(forger.retrain(1, push(2, 5)), 1)
    assert "takes a full replay" in audit_again(forger.root, 3, steps="0:0:0").first_reason


def test_nothing_clears_a_rewritten_log(forger):
    certify(forger.root)
    forger.edit(forger.last(Request), received=ago(1))
    audit_again(forger.root, 1)
    assert "has rewritten its log" in audit_again(forger.root, 1).first_reason
    audit_again(forger.root, 3, auditor_key="ab" * 32)  # someone else's word accuses nobody


def test_a_request_dated_tomorrow_reads_plainly(forger):
    result = verify(forger.edit(forger.last(Request), received=ago(-1)), log_only=True)
    for text in (render_report(result), "\n".join(verdict_lines(result))):
        assert "-1 day" not in text and "own date" in text


@pytest.fixture
def unpacked(served):
    with zipfile.ZipFile(poul.Run.open(served).export("audit.zip").path) as archive:
        archive.extractall("unpacked")
    return Path("unpacked")


def test_evidence_that_differs_from_the_signed_list_is_damage(unpacked):
    listed = unpacked / CONTENTS
    listed.write_bytes(listed.read_bytes().replace(b"\n", b"\r\n"))
    assert verify(unpacked).verdict == "accept"
    for path in (listed, unpacked / evidence.MODEL, *list(unpacked.glob("evidence/shard-0/*"))[:3]):
        whole = path.read_bytes()
        path.write_bytes(whole[:-20] + bytes([whole[-20] ^ 1]) + whole[-19:])
        result = verify(unpacked, steps="1:0:0")
        assert result.verdict == "inconclusive" and "signed list" in str(result.findings)
        path.write_bytes(whole)


def test_a_stranger_cannot_sign_the_list(unpacked):
    next(unpacked.glob("evidence/*/*.opening")).write_bytes(b"\x80")
    sign_contents(unpacked, SigningKey.generate())
    assert verify(unpacked).verdict == "inconclusive"


def test_a_size_that_grew_in_a_zip_s_index_accuses_nobody(forger):
    def grow(archive):
        archive.getinfo(evidence.records_name(1, 0)).file_size += 2048

    assert "damaged in the ZIP" in verify(zipped(forger, grow)).first_reason


def test_a_damaged_window_accuses_nobody(served):
    cli("challenge", served, "--window", "1:2:4-7", "--out", "challenge.json")
    with zipfile.ZipFile(
        poul.Run.open(served).export("answer.zip", challenge="challenge.json").path
    ) as answer:
        answer.extractall("answer")
    Path("answer", CONTENTS).unlink()
    assert verify("answer", challenge="challenge.json").verdict == "accept"
    step = next(Path("answer").glob("evidence/shard-1/stage-2-*.6.safetensors"))
    shutil.copy(str(step).replace(".6.", ".5."), step)
    only(verify("answer", challenge="challenge.json"), "inconclusive", "replay")


def test_an_export_without_its_key_has_no_list_and_says_so(served):
    next(served.glob("private/key-*")).unlink()
    done = cli("export", served, "--out", "audit.zip", "--json")
    assert "not signed" in str(done["warnings"]) and verify("audit.zip").verdict == "accept"


def test_a_certificate_binds_every_file_of_the_model(served):
    old = shutil.copy(served / evidence.MODEL, "old.safetensors")
    Path("serving").mkdir()
    cli("convert", served, "--to", "onnx", "--out", "stale.onnx")
    poul.Run.open(served).forget(ids=id_of(8))
    cli("convert", served, "--to", "onnx", "--out", "serving/model.onnx")
    shutil.copy(served / evidence.MODEL, "serving")

    def answer(model, code):
        said = cli("certificate", "said.json", "--model", model, "--json", code=code)
        return said["standing"]["file"]["reason"]

    certify(served)
    assert (answer(served, 0), answer("serving", 3)) == ("same-file", "unchecked-file")
    cli("verify", served, *SIGNED, "--model", "serving/model.onnx")
    assert "model.onnx" in json.loads(Path("said.json").read_text())["statement"]["files"]
    assert answer("serving/model.onnx", 0) == answer("serving", 0) == "same-file"
    for extra, code in (("stale.onnx", 1), (old, 1), ("said.json", 3)):
        beside = Path(shutil.copy(extra, "serving"))
        answer("serving", code)
        beside.unlink()
