"""Dates that timestamps and witnesses prove."""

import datetime
import json
import random
import re
import shutil
import zipfile
from pathlib import Path

import pytest

import poul
from poul.protocol.errors import InputError, Invalid
from poul.protocol.files.evidence import CONTENTS
from poul.protocol.files.timestamp import Value
from poul.protocol.log.entries import Release, Request
from poul.protocol.log.frames import HEAD, frame, read_log
from poul.protocol.log.signing import Head, SigningKey
from poul.store import timestamps
from poul.support.timestamps import Authorities
from poul.support.witness_files import witnessed_folder
from poul.witness.folder import open_folder
from tests.authority import Authority, authority, local_server, needs_openssl
from tests.runs import cli, id_of
from tests.verifier.forger import note, only
from verifier import verify
from verifier.core.findings import Sighting
from verifier.reporting.dates import spoken
from verifier.reporting.proofs import Timeline, proven_time

KEY = "state/witness.vkey"
DAY = 86_400


@pytest.fixture(scope="module")
def tsa(tmp_path_factory):
    with authority(tmp_path_factory.mktemp("tsa")) as own:
        yield own


def stamp(root, tsa):
    poul.Run.open(root).timestamp(tsa.url)
    timestamps.switch_off(root)
    return list(timestamps.stamped_heads(root).values())[-1]


def witness(root, code=0):
    cli("witness", root, "--state", "state", "--once", code=code)


def log_of(root):
    return read_log((root / "log.bin").read_bytes())


def witnessed(receipt, log=None, code=0, seen=None):
    """The answer of `poul receipt` under the witness."""
    options = ["--witness", KEY, "--cosignatures", seen or next(Path("state").glob("*/cosignatures"))]
    return cli("receipt", receipt, *options, *(["--log", log] if log else []), "--json", code=code)


def cosigned(head, time):
    with open_folder(Path("state"), None, None) as folder:
        return head.note + str(folder.key.cosign(head, time, folder.signer))


def seen_at(root, time):
    """The verifier's options for a witness that saw the present head at that time."""
    Path("seen").write_text(cosigned(log_of(root).head, time), "utf-8")
    return {"witness": KEY, "cosignatures": "seen", "log_only": True}


def day(time):
    return proven_time(time)[:10]


def test_an_entry_is_dated_by_the_earliest_head_that_covers_it():
    timeline = Timeline([Sighting(9, 500), Sighting(3, 100), Sighting(5, 900), Sighting(9, 700)])
    expected = [proven_time(100), proven_time(500), proven_time(500), None, None]
    assert [timeline.logged_by(index) for index in (2, 3, 8, 9, None)] == expected


@needs_openssl
def test_every_output_says_which_dates_are_proven(served, receipt, tsa):
    stamp(served, tsa)
    run = poul.Run.open(served)
    run.forget(ids=id_of(8), defer=True)
    cli("keygen", "auditor.key")
    outputs = [
        "--html",
        "r.html",
        "--sign",
        "auditor.key",
        "--certificate",
        "c.json",
        "--certificate-html",
        "c.html",
    ]
    options = [run.export("audit.zip").path, "--timestamp-root", tsa.root, "--deadline", 30]
    result = cli("verify", *options, *outputs, "--json")
    time, (honoured, pending) = result["run"]["released_by"], result["run"]["requests"]
    assert result["verdict"] == "accept" and (result["timestamps"]["valid"], honoured["deadline"]) == (
        1,
        "met",
    )
    assert [honoured[key] for key in ("logged_by", "released_by", "confirmed_by")] == [time] * 3
    assert honoured["deadline_proven"] and pending["logged_by"] is None and not pending["deadline_proven"]
    assert json.loads(Path("c.json").read_text("utf-8"))["statement"]["released_by"] == time
    text, report = cli("verify", *options, "--log-only").stdout, Path("r.html").read_text("utf-8")
    person = cli("receipt", receipt, "--log", served, "--timestamp-root", tsa.root).stdout
    for shown in (
        text,
        report,
        person,
        Path("c.html").read_text("utf-8"),
        cli("certificate", "c.json").stdout,
    ):
        assert f"no later than {spoken(time)}" in shown and "dates are the company" not in shown
    assert "the request: not proven" in text and "Not proven: the company's word" in report
    assert "for 1 of 2 requests" in text


@needs_openssl
def test_a_token_that_is_missing_or_false_proves_nothing_and_accuses_nobody(served, tsa, tmp_path):
    def checked(root=tsa.root):
        result = verify(served, timestamp_root=root, log_only=True)
        assert result.verdict == "consistent" and result.run.released_by is None
        assert "dates are the company's word" in note(result, "unproven")
        return note(result, "timestamps")

    assert "no fault" in checked()
    token = stamp(served, tsa)
    assert "Not checked: who signed 1 timestamp" in checked(())
    assert "0 hold" in checked(Authority(tmp_path / "another").root)
    earlier = token.rename(token.with_stem(str(log_of(served).heads[-2])))
    assert "0 hold" in checked()
    for content in (b"", earlier.read_bytes()[:-1], bytes(40_000)):
        token.write_bytes(content)
        assert "0 hold" in checked()


@needs_openssl
def test_no_change_to_a_token_moves_its_time(served, tsa):
    token, message = stamp(served, tsa).read_bytes(), log_of(served).head.note.encode()
    authorities, times, generator = Authorities([tsa.root]), [], random.Random(0)
    for place in range(0, len(token), 2):
        changed = token[:place] + bytes([token[place] ^ 1 << generator.randrange(8)]) + token[place + 1 :]
        try:
            times.append(authorities.attested(changed, message))
        except Invalid:
            continue
    assert set(times) == {authorities.attested(token, message)}  # some bytes are not signed, and may change
    stamped = re.search(rb"([0-9]{14})(\.[0-9]+)?Z", token)[1].decode()
    assert times[0] - datetime.datetime.strptime(f"{stamped}Z", "%Y%m%d%H%M%S%z").timestamp() == 1 + 2


def wrapped(tag, *parts):
    content = b"".join(parts)
    return bytes([tag, 0x82]) + len(content).to_bytes(2) + content


def with_part(value, way, part):
    """`part` is appended inside the value that these places lead to."""
    parts = [own.stored for own in value.parts()]
    if way:
        parts[way[0]] = with_part(value.parts()[way[0]], way[1:], part)
    return wrapped(value.tag, *parts, b"" if way else part)


@needs_openssl
def test_an_export_holds_only_its_heads_timestamps_and_no_room_for_records(served, tsa):
    path = stamp(served, tsa)
    name, whole, row = f"timestamps/{path.name}", path.read_bytes(), b"37,Private,Bachelors,Adm-clerical"
    (response,) = Value(0, whole, b"").parts()
    with zipfile.ZipFile(poul.Run.open(served).export("listed.zip").path) as exported:
        files = {kept: exported.read(kept) for kept in exported.namelist() if kept not in (CONTENTS, name)}

    def verified(name, content):
        with zipfile.ZipFile("audit.zip", "w") as archive:  # without a list, which would name any change
            for own in (files | {name: content}).items():
                archive.writestr(*own)
        return verify("audit.zip", steps="0:0:0")

    assert f"{len(whole):,} bytes" in note(result := verified(name, whole), "timestamps")
    assert result.verdict == "accept"
    signed = (1, 1, 0)
    for content, cause in [
        (row, "not laid out"),
        (whole + wrapped(4, row), "not laid out"),
        (whole[: -len(row)] + row, "signature does not hold"),
        (with_part(response, [0], wrapped(4, row * 4)), "not laid out"),
        (with_part(response, [*signed, 3], wrapped(0x30, wrapped(4, row))), "not laid out"),
        (with_part(response, [*signed, 4, 0], wrapped(0xA1, wrapped(4, row))), "not laid out"),
        (with_part(response, [*signed, 3], wrapped(0xA3, random.randbytes(20_000))), "do not repeat"),
        (bytes(32_769), "no timestamp of its head"),
    ]:
        assert cause in only(verified(name, content), "inconclusive", "evidence")[0].message
    assert "dates something else" in verified("timestamps/2.tsr", whole).first_reason
    assert {verified(f"timestamps/{other}.tsr", whole).verdict for other in ("3", "02")} == {"inconclusive"}
    path.write_bytes(whole[:-1])
    assert "is left out" in cli("export", served, "--out", "audit.zip").stderr


@needs_openssl
def test_a_timestamp_that_release_2_kept_but_no_root_verifies_is_no_stray_file(served, tmp_path):
    with authority(tmp_path / "rsa", with_rsa=True) as own:
        path = stamp(served, own)
        path.write_bytes(own.with_pss(path.read_bytes()))
    result = verify(poul.Run.open(served).export("audit.zip").path, steps="0:0:0")
    assert (result.verdict, result.timestamps.tokens) == ("accept", 1)


def test_a_postdated_request_is_said_and_buys_no_time(forger):
    then = int(datetime.datetime.now(datetime.UTC).timestamp()) - 40 * DAY
    forger.edit(forger.last(Request), received=day(then + 35 * DAY))
    result = verify(forger.root, deadline=30, **seen_at(forger.root, then))
    assert f"proven to have been logged by {day(then)}" in note(result, "dates")
    assert "a release is dated" in note(result, "dates")
    assert (result.verdict, result.run.requests[0].deadline) == ("consistent", "missed")


def test_a_backdated_release_gets_no_proof_of_its_deadline(forger):
    now = int(datetime.datetime.now(datetime.UTC).timestamp())
    forger.edit(forger.last(Request), received=day(now - 50 * DAY))
    forger.edit(forger.last(Release), date=day(now - 45 * DAY))
    result = verify(forger.root, deadline=30, **seen_at(forger.root, now))
    assert not result.run.requests[0].deadline_proven and "45 days after" in note(result, "proven")


def test_a_witness_must_have_cosigned_the_release(served, receipt):
    older = shutil.copytree(served, "older")
    witness(served)
    run = poul.Run.open(served)
    [later] = run.forget(ids=id_of(8), defer=True).receipts
    result = verify(served, witness=KEY, log_only=True)
    assert result.verdict == "consistent" and [bool(r.logged_by) for r in result.run.requests] == [
        True,
        False,
    ]
    witness(served)
    run.forget()
    assert "caught up" in only(verify(served, witness=KEY, log_only=True), "inconclusive", "log")[0].message
    assert "not the newest" in note(verify(older, witness=KEY, log_only=True), "witness")
    assert "Witnessed: yes" in cli("receipt", receipt, "--log", served, "--witness", KEY).stdout
    assert "Witnessed: NOT YET" in cli("receipt", later, "--log", served, "--witness", KEY, code=3).stdout
    assert (
        witnessed(receipt, served)["released_by"] and witnessed(later, served, code=3)["witnessed"] is False
    )
    alone = witnessed(later)
    assert alone["witnessed"] and alone["logged_by"] and alone["released_by"] is None
    line = Path(KEY).read_text()
    assert (
        "--cosignatures"
        in only(verify(served, witness=line, log_only=True), "inconclusive", "log")[0].message
    )


def test_a_log_that_the_witness_did_not_see_is_rejected(recorded, served, receipt, tmp_path):
    other = poul.Run.open(shutil.copytree(recorded, tmp_path / "other"))
    [own] = other.forget(ids=id_of(9), defer=True).receipts
    witness(other.path)
    assert "two versions" in only(verify(served, witness=KEY), "reject", "log")[0].message
    for log in (None, served):
        assert witnessed(receipt, log, code=1)["status"] == "contradicted"
    assert witnessed(own)["witnessed"]
    shutil.copy(served / "log.bin", tmp_path / "published.bin")
    witness(tmp_path / "published.bin", code=1)
    assert "two histories" in only(verify(other.path, witness=KEY), "reject", "log")[0].message


def test_a_witness_cannot_frame_the_company(served, receipt):
    head = log_of(served).head
    Path("seen").write_text(cosigned(Head.sign(head.origin, 3, bytes(32), SigningKey.generate()), 1), "utf-8")
    assert only(verify(served, witness=KEY, cosignatures="seen", log_only=True), "inconclusive", "log")
    assert witnessed(receipt, served, code=3, seen="seen")["status"] == "undecided"
    Path("seen").write_text(cosigned(head, 1).replace(f"\n{head.size}\n", "\n3\n"), "utf-8")
    with pytest.raises(InputError, match="is false"):
        verify(served, witness=KEY, cosignatures="seen", log_only=True)


def test_cosignatures_come_from_a_url_a_file_or_the_log_itself(served, receipt):
    witness(served)
    head, line = log_of(served).head, Path(KEY).read_text().strip()

    def proven(*sources):
        result = verify(served, witness=line, cosignatures=sources, log_only=True)
        return result.verdict == "consistent" and result.run.released_by

    def answer(request):
        path = Path("state" + request.path)
        return (200, path.read_bytes()) if path.is_file() else (404, b"")

    all_of_them = Path("state", witnessed_folder(head.origin), "cosignatures")
    Path("mailed.txt").write_bytes(
        b"\xef\xbb\xbf" + all_of_them.read_bytes().replace(b"\n", b" \r\n").strip()
    )
    with all_of_them.open("a") as file:
        file.write(head.origin)  # as while the witness writes
    with local_server(answer) as url:
        assert proven(url) and proven(url) == proven("state") == proven("mailed.txt")
        all_of_them.unlink()
        assert proven(url)
    data = (served / "log.bin").read_bytes().removesuffix(frame(HEAD, head.note.encode()))
    (served / "log.bin").write_bytes(data + frame(HEAD, cosigned(head, DAY).encode()))
    assert proven() == witnessed(receipt, served, seen="mailed.txt")["released_by"] == "1970-01-02T00:00:00Z"


def test_a_fault_in_ones_own_files_is_no_verdict(served):
    witness(served)
    line = Path(KEY).read_text().strip()
    for options, cause in [
        (["--witness", "missing.vkey"], "NAME+ID+KEY"),
        (["--witness", f"x{line}"], "was changed"),
        (["--witness", line, "--cosignatures", "missing"], "does not exist"),
        (["--witness", line, "--cosignatures", KEY], "cannot use the cosignatures"),
        (["--cosignatures", "state"], "--witness"),
        (["--timestamp-root", KEY], "not a certificate"),
    ]:
        assert cause in cli("verify", served, "--log-only", *options, code=2).stderr
