import json
import shutil

import pytest

from poul.protocol.errors import PoulError
from tests.places import ROOT
from tests.protocol.stranger import certified_statement
from tests.scene import poul, poul_json, table
from verifier.reporting.statement import open_certificate


@pytest.fixture(scope="module")
def auditor(tmp_path_factory):
    key = tmp_path_factory.mktemp("auditor") / "auditor.key"
    poul("keygen", key)
    return key


@pytest.fixture(scope="module")
def certificate(scene, auditor):
    path = auditor.with_name("certificate.json")
    poul("verify", scene.run, "--sign", auditor, "--certificate", path)
    return path


def test_a_certificate_outlives_the_evidence(scene, own_scene, auditor, certificate):
    own_scene.forget("--owner", "p8")
    shutil.rmtree(own_scene.run / "evidence")
    said = poul_json("certificate", certificate, "--key", f"{auditor}.pub", "--log", own_scene.run)
    outdated = poul("certificate", certificate, "--log", own_scene.run, "--model", scene.run, code=3)
    assert outdated.stdout.startswith("Outdated: this model still holds records that have left")
    assert (said["valid"], said["verdict"], said["assurance"]) == (True, "accept", "exact")
    assert (said["honoured_requests"], said["last_honoured"]) == (
        1,
        poul_json("receipt", scene.receipt)["entry"],
    )
    assert "not a model" in poul("certificate", certificate, "--model", own_scene.run, code=1).stdout


def test_it_is_bound_to_its_signer_and_its_head(scene, own_scene, auditor, certificate, tmp_path):
    assert not poul_json("certificate", certificate, "--key", f"{scene.key}.pub", code=1)["valid"]
    own_scene.forget("--owner", "p8", "--defer")
    poul("verify", own_scene.run, "--log-only", "--sign", auditor, "--certificate", tmp_path / "later")
    assert "older copy" in poul("certificate", tmp_path / "later", "--log", scene.run, code=3).stdout
    assert "not a model" in poul("certificate", tmp_path / "later", "--model", scene.run, code=1).stdout


def test_it_gives_no_handle_on_the_weights(scene, certificate):
    assert poul_json("verify", scene.run, "--sample", "1")["model_digest"] not in certificate.read_text()


def test_a_rejection_can_be_certified_and_never_passes_as_success(own_scene, auditor, tmp_path):
    kept = table(tmp_path / "kept.csv", [20])
    poul(
        "verify", own_scene.run, "--absent", kept, "--sign", auditor, "--certificate", tmp_path / "no", code=1
    )
    said = poul_json("certificate", tmp_path / "no", code=1)
    assert (said["valid"], said["verdict"]) == (True, "reject")
    assert "rows that should be gone" in poul("certificate", tmp_path / "no", code=1).stdout.split("\n")[0]


def test_no_character_of_it_can_change(certificate):
    text = certificate.read_text()
    genuine = open_certificate(text)
    for place in range(len(text)):
        try:
            altered = open_certificate(text[:place] + chr(ord(text[place]) ^ 1) + text[place + 1 :])
        except PoulError:
            continue
        assert altered == genuine and text[place + 1 : place + 3] == "==", "only base64's spare bits are free"


def test_a_second_statement_cannot_ride_along(certificate):
    with pytest.raises(PoulError, match="twice"):
        open_certificate(certificate.read_text().replace("{", '{"statement": {"verdict": "reject"},', 1))


def test_it_survives_another_json_writer(certificate):
    text = certificate.read_text()
    assert open_certificate(json.dumps(json.loads(text), sort_keys=True)) == open_certificate(text)


def test_the_documented_signature_is_the_real_one(certificate):
    text = certificate.read_text()
    assert certified_statement(text)["verdict"] == "accept"


def test_the_page_names_the_parties_and_binds_the_report(scene, auditor, tmp_path):
    names = ["--company", "Acme <b>& Co", "--model-name", "Scorer", "--auditor", "Example Audit"]
    documents = ["--sign", auditor, "--certificate", "said.json", "--html", "report.html"]
    poul("verify", scene.run, *names, *documents, "--sample", "1")
    poul("certificate", "said.json", "--report", "report.html", "--html", "said.html")
    for name in ("report.html", "said.html"):
        page = (tmp_path / name).read_text("utf-8")
        for text in ("Acme &lt;b&gt;&amp; Co", "Scorer", "Example Audit", "<h1>Accepted, on a partial check"):
            assert text in page
        assert "`" not in page
    (tmp_path / "report.html").write_text("Accepted")
    assert "not a report" in poul("certificate", "said.json", "--report", "report.html", code=1).stdout


def test_a_certificate_without_a_report_accuses_none(certificate, tmp_path):
    (tmp_path / "report.html").write_text("Accepted")
    assert "names no report" in poul("certificate", certificate, "--report", "report.html", code=2).output


@pytest.mark.parametrize("name", ["onnx", "lightgbm"])
def test_a_certificate_holds_no_digest_of_unsalted_weights(auditor, name):
    kind = ROOT / "fixtures/format-2/kinds/trees"
    poul("convert", shutil.copytree(kind / "run", "run"), "--to", name, "--out", f"salted/model.{name}")
    for file, is_bound in ((kind / f"converted/model.{name}", False), (f"salted/model.{name}", True)):
        said = f"{is_bound}.json"
        poul("verify", "run", "--model", file, "--sign", auditor, "--certificate", said)
        assert bool(poul_json("certificate", said)["files"]) == is_bound
        poul("certificate", said, "--model", file, code=0 if is_bound else 3)
