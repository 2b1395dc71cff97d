"""Fuzzes what came with format 3: `python -m tests.fuzz.format_3 CASES [TARGET...]`. The tests run a few.

Each target harms one file of a shop whose runs have every kind of entry, and asserts what must still hold.
The `signed-` targets sign the file again afterwards. A target returns a word for what came of it.
"""

import json
import os
import random
import shutil
import sys
import tempfile
import traceback
import zipfile
from collections import Counter
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

import msgpack
import msgspec
import pytest
from click.testing import CliRunner

from poul.cli import USAGE_ERROR, main
from poul.protocol.errors import Undecidable
from poul.protocol.files.contents import Contents
from poul.protocol.files.evidence import CONTENTS, timestamp_name
from poul.protocol.files.timestamp import Timestamp
from poul.protocol.log.frames import MAGIC, LogReader, read_log
from poul.protocol.log.signing import Head
from poul.support.keys import load_private_key
from tests.browser import can_ask_page
from tests.fuzz.mutation import harmed, mutate_value
from tests.people.shop import ORDERS, PAYMENTS, gone, order, payment, record, save
from tests.places import ROOT
from tests.protocol.handmade import Scribe
from tests.receipts import receipt_json
from tests.runs import cli
from tests.sites import web_server
from tests.trainer.parts import keep_in_parts
from verifier.reporting.statement import sign_statement

TARGETS = (
    *("signed-entries", "signed-earlier-entries", "contents", "signed-contents", "earlier-log", "timestamp"),
    *("receipt", "certificate", "signed-certificate", "site", "register", "private", "parts", "chain"),
)
WORDS = [
    *("return", "revision", "retirement", "upgrade", "request", "release", "format/2", "format/3"),
    *("askers", "asker", "removes", "slice", "serves", "more", "successor", "supersedes", "requires"),
    *("accept", "reject", "inconclusive", "returns", "findings", "lacked", "deadline", "files"),
    *("0000-00-00", "0001-01-01", "9999-12-31", "1mo", f"poul/{'0' * 64}", "9999-99-99T99:99:99Z"),
]
KEYS = ("--key", "company.key.pub")
AUDITOR = ("--auditor-key", "auditor.key.pub")
SIGNING = ("--sign", "auditor.key", "--certificate")


def attempt(*arguments):
    """The exit code, and what --json printed. Anything but an answer or a clear error is a find."""
    result = CliRunner().invoke(main, list(map(str, arguments)))
    assert result.exit_code in range(4) and isinstance(result.exception, SystemExit | None), result.output
    return result.exit_code, json.loads(result.stdout) if "--json" in arguments and result.stdout else None


def verdict(*arguments):
    printed = attempt("verify", *arguments, "--json")[1]
    return printed["verdict"] if printed else "refused"


def stock(site):
    """`first` is retired, and `second` and `fraud` are live. Customers 1 and 3 are out, and 2 came back."""
    for name in ("company.key", "auditor.key"):
        cli("keygen", name)
    shared = ["--register", "people", "--key", "company.key"]
    save("payments.csv", PAYMENTS, (payment(n, n, (n + 7) % 20) for n in range(20)))
    record("payments.csv", "fraud", "--id", "payment", "--owner", "payer", "--owner", "payee", *shared)
    roles = ["--id", "order", "--owner", "customer", "--alias", "email", "--drop", "phone", "--shards", 2]
    record(save("orders.csv", ORDERS, map(order, range(36))), "first", *roles, *shared)
    cli("publish", "first", "--out", "site", "--url", site)
    for customer in (1, 2):
        receipt = cli("forget", "first", "--owner", customer, "--json")["receipts"][0]
        shutil.copy(receipt, f"receipt-{customer}.json")
    cli("take-back", "first", "--owner", 2)
    cli("sync", "first", save("orders.csv", ORDERS, map(order, range(38))))
    record("orders.csv", "second", "--supersedes", "first")
    cli("retire", "first")
    cli("forget", "second", "--owner", "canary3@example.com", "--owner", 900, "--ignore-unknown")
    cli("take-back", "second", "--owner", 900)
    cli("sync", "second", save("orders.csv", ORDERS, map(order, range(40))))
    cli("export", "second", "--out", "audit.zip")
    zipfile.ZipFile("audit.zip").extractall("export")
    cli("verify", "audit.zip", *KEYS, "--deadline", "1mo", *SIGNING, "certificate.json")
    cli("publish", "second", "--out", "site")


@contextmanager
def fuzzed_shop(home):
    with pytest.MonkeyPatch.context() as patch, web_server(home / "shop/site") as served:
        patch.setattr(os, "fsync", lambda descriptor: None)
        keep_in_parts(patch)
        (home / "shop").mkdir()
        with chdir(home / "shop"):
            stock(served.url)
        shutil.copytree(home / "shop", home / "unharmed")
        yield Shop(home)


class Shop:
    def __init__(self, home):
        self._home, self._draw, self.harm = home, random.Random(), ""

    def run(self, target, seed):
        self._draw.seed(f"{target} {seed}")
        try:
            with chdir(self._home / "shop"):
                return getattr(self, target.replace("-", "_"))()
        finally:
            shutil.rmtree(self._home / "shop")
            shutil.copytree(self._home / "unharmed", self._home / "shop")

    def _choose(self, *patterns):
        files = sorted(path for own in patterns for path in Path().glob(own) if path.is_file())
        path = self._draw.choice([path for path in files if path.stat().st_size])
        self.harm = str(path)
        return path

    def _damage(self, *patterns):
        path = self._choose(*patterns)
        path.write_bytes(harmed(path.read_bytes(), self._draw, WORDS))

    def _mutated(self, document):
        while True:
            with suppress(ValueError):
                return mutate_value(document, self._draw, WORDS)

    def _sign_changed_entries(self, pattern):
        """The seal and its rosters stay, since nothing after a changed one would be read."""
        path = self._choose(pattern)
        signed = list(LogReader().read(path.read_bytes(), len(MAGIC)))
        kept = next(own.index for own in signed if type(own.entry).__name__ == "Stage")
        later = msgpack.packb([msgpack.unpackb(own.stored) for own in signed[kept:]])
        stored = [bytes(own.stored) for own in signed[:kept]]
        stored += map(msgpack.packb, msgpack.unpackb(self._mutated(later)))
        path.write_bytes(Scribe(*stored, key=load_private_key(Path("company.key"))).data)
        Path("export", CONTENTS).unlink()
        attempt("publish", "export", "--out", "another-site")
        attempt("show", path)
        attempt("receipt", "receipt-1.json", "--log", "export")
        attempt("certificate", "certificate.json", "--log", "export")
        reporting = ["--deadline", 30, "--html", "report.html", *SIGNING, "next.json"]
        return verdict("export", "--receipt", "receipt-1.json", *reporting)

    def signed_entries(self):
        return self._sign_changed_entries("export/log.bin")

    def signed_earlier_entries(self):
        return self._sign_changed_entries("export/earlier/*")

    def _unsigned_damage(self, pattern):
        self._damage(pattern)
        found = verdict("export", *KEYS)
        assert found in ("inconclusive", "refused")
        return found

    def contents(self):
        return self._unsigned_damage(f"export/{CONTENTS}")

    def earlier_log(self):
        return self._unsigned_damage("export/earlier/*")

    def signed_contents(self):
        path = self._choose(f"export/{CONTENTS}")
        files = msgspec.json.decode(path.read_bytes(), type=Contents).files
        changed = msgpack.unpackb(self._mutated(msgpack.packb(files)))
        changed = {name: own for name, own in changed.items() if isinstance(own, bytes)}
        path.write_bytes(Contents.sign(changed, load_private_key(Path("company.key"))).to_bytes())
        found = verdict("export", *KEYS)
        assert found == ("accept" if changed == files else "inconclusive")
        return found

    def timestamp(self):
        frozen = ROOT / "fixtures/format-2/run"
        head = read_log((frozen / "log.bin").read_bytes()).head
        whole, message = (frozen / timestamp_name(head.size)).read_bytes(), head.note.encode()
        Timestamp(whole, message)
        try:
            Timestamp(changed := harmed(whole, self._draw), message)
        except Undecidable:
            return "refused"
        assert len(changed) == len(whole)  # some bytes are not signed, but none can be added
        return "passed"

    def _answer(self, receipt, *options):
        return attempt("receipt", receipt, *KEYS, *options, "--json")

    def receipt(self):
        honest = self._answer("receipt-1.json", "--log", "second")[1]
        self._damage("receipt-1.json")
        _, printed = self._answer("receipt-1.json", "--log", "second")
        assert verdict("second", *KEYS, "--receipt", "receipt-1.json") != "reject"
        if not (printed and printed["genuine"]):
            return "refused"
        assert all(printed[key] == honest[key] for key in ("key", "entry", "received", "records", "status"))
        assert set(printed["names"]) <= set(honest["names"])
        return "genuine"

    def _use_certificate(self):
        attempt("receipt-page", *AUDITOR, "--certificate", "certificate.json", "--out", "www/check.html")
        self._answer("receipt-2.json", "--log", "second", *AUDITOR, "--certificate", "certificate.json")
        code, _ = attempt("certificate", "certificate.json", "--key", "auditor.key.pub", "--log", "second")
        again = ["--since", "certificate.json", "--html", "report.html", *SIGNING, "next.json"]
        return code, verdict("second", *KEYS, *again)

    def certificate(self):
        honest = json.loads(Path("certificate.json").read_bytes())
        self._damage("certificate.json")
        code, found = self._use_certificate()
        assert found != "reject"
        assert code or json.loads(Path("certificate.json").read_bytes()) == honest
        return "refused" if code else "genuine"

    def signed_certificate(self):
        path, key = self._choose("certificate.json"), load_private_key(Path("auditor.key"))
        statement = json.loads(path.read_bytes())["statement"]
        statement["findings"] = [{"date": statement["date"], "reason": "a twin", "lasting": False}]
        statement["lacked"] = [{"date": statement["date"], "entries": 3, "first": 2}]
        statement["anchor"] = Head.parse(statement["head"]).size
        path.write_bytes(sign_statement(json.loads(self._mutated(json.dumps(statement).encode())), key))
        attempt("certificate", path, "--html", "certificate.html")
        return self._use_certificate()[1]

    def site(self):
        """The page, if there is a browser, must give the same answer."""
        honest = self._answer("receipt-1.json")[1]
        self._damage("site/*/index.json", "site/*/index.json", "site/**/*.p/*")
        code, printed = self._answer("receipt-1.json")
        assert printed["status"] in ("honoured", "pending", "undecided")
        assert printed["released"] in (None, honest["released"])
        if can_ask_page():
            receipt_json("receipt-1.json", key="company.key.pub", code=code)
        return printed["status"]

    def _go_on(self, *patterns):
        """Nobody comes back, nobody else leaves, and nobody is said to have left who has not."""
        self._damage(*patterns)
        attempt("status", "second", "--check")
        if not (forgot := attempt("forget", "second", "--owner", "canary5@example.com")[0]):
            assert {10, 11} <= gone("second", 40) and gone("fraud", 20) == {1, 3, 5, 14, 16, 18, 2, 15}
        if not (synced := attempt("sync", "second", "orders.csv")[0]):
            assert gone("second", 40) - {10, 11} == {2, 3, 6, 7}
        exported = attempt("export", "second", "--out", "audit.zip")[0]
        codes = {forgot, synced, exported}
        assert codes <= {0, USAGE_ERROR} and (exported or verdict("audit.zip", *KEYS) == "accept")
        return "mended" if codes == {0} else "refused"

    def register(self):
        return self._go_on("people/*", "people/*", "people/**/*")

    def private(self):
        return self._go_on("second/private/*", "second/private/spare/*", "fraud/private/*")

    def parts(self):
        return self._go_on("second/private/folded/*", "second/private/*/**/*")

    def chain(self):
        return self._go_on("second/earlier/*")


if __name__ == "__main__":
    finds = 0
    with tempfile.TemporaryDirectory() as scratch, fuzzed_shop(Path(scratch).resolve()) as shop:
        for name in sys.argv[2:] or TARGETS:
            outcomes = Counter()
            for case in range(int(sys.argv[1])):
                try:
                    outcomes[shop.run(name, case)] += 1
                except Exception:
                    finds += 1
                    print(f"{name} {case}, {shop.harm}: {traceback.format_exc()[-700:]}")
            print(name, dict(outcomes), flush=True)
    sys.exit(bool(finds))
