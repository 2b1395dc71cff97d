"""When the page says that an auditor has confirmed a request."""

import json
import shutil
from pathlib import Path

import pytest

from poul.protocol.log.signing import SigningKey, public_key
from poul.support.keys import load_private_key
from tests.browser import ask_page, needs_browser
from tests.scene import Scene, table
from verifier import verify
from verifier.reporting.statement import certify, sign_statement

pytestmark = needs_browser

AUDITOR = SigningKey.generate()
OUT = "Your records are out of this model, and an auditor has confirmed it"


@pytest.fixture(scope="module")
def statement(scene):
    return json.loads(certify(verify(scene.run), AUDITOR))["statement"]


def ask(scene, statement, signer=AUDITOR, **changes):
    Path("said.json").write_bytes(sign_statement(statement, signer))
    given = {"receipt": scene.receipt, "log": scene.run, "rows": table(Path("mine.csv"), [6, 7])}
    given |= {"certificate": "said.json", "key": f"{scene.key}.pub", "auditor_key": public_key(signer).hex()}
    return ask_page(**given | changes)


def test_a_person_is_out_only_when_everything_was_checked(scene, statement):
    names = {"names": {"auditor": 'Prüfer "😀"\n'}, "accepted": {"\uffff": 1, "😀": 2**60}}
    assert ask(scene, statement | names).headline == OUT
    for left_out in ("log", "rows", "certificate", "key", "auditor_key"):
        assert ask(scene, statement, **{left_out: None}).headline != OUT
    assert "does not cover" in ask(scene, statement, rows=table(Path("other.csv"), [8])).headline


@pytest.mark.parametrize(
    ("change", "audit"),
    [
        ({"qualifiers": ["on a partial check"]}, "qualified"),
        ({"verdict": "reject"}, "rejected"),
        ({"verdict": "consistent"}, "unsettled"),
        ({"last_honoured": 3}, "earlier"),
        ({"model": "0" * 64}, "other-history"),
        ({"consent": True}, None),
    ],
)
def test_no_weaker_certificate_confirms(scene, statement, change, audit):
    seen = ask(scene, statement | change)
    assert seen.facts["audit"] == audit and seen.headline != OUT


def test_a_certificate_of_version_1_has_limits(scene, statement):
    old = {name: value for name, value in statement.items() if name != "version"}
    assert "on a partial check" in ask(scene, old | {"replayed_steps": 1}).text


def test_the_signature_is_the_auditor_s(scene, statement):
    assert ask(scene, statement, auditor_key="ab" * 32).facts["audit"] == "other-signer"
    assert ask(scene, statement, load_private_key(scene.key)).facts["audit"] == "own"
    forged = sign_statement(statement | {"verdict": "reject"}, AUDITOR).replace(b'"reject"', b'"accept"')
    Path("forged.json").write_bytes(forged)
    assert ask(scene, statement, certificate="forged.json").facts["audit"] == "altered"


def test_the_log_must_tie_the_certificate_to_the_receipt(scene, own_scene, statement, recorded):
    """The company logs one person's request, and shows the auditor another's under the same number."""
    fork = Scene(shutil.copytree(scene.home, Path("fork").resolve()))
    [receipt] = own_scene.forget("--owner", "p9")
    fork.forget("--owner", "p9", "--received", "2026-01-01")
    forked = json.loads(certify(verify(fork.run), AUDITOR))["statement"]
    assert ask(own_scene, forked, receipt=receipt, rows=None).facts["audit"] == "other-history"
    assert ask(own_scene, forked, receipt=receipt, log=None).facts["audit"] == "unlinked"
    assert ask(scene, forked).facts["audit"] == "unlinked"
    assert (
        ask(scene, statement | {"head": verify(recorded, log_only=True).head}).facts["audit"] == "other-log"
    )
    seen = ask(own_scene, statement)
    assert seen.headline == OUT and "newer model" in seen.text
