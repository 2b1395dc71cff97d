"""Puts a case to both implementations, `poul receipt` and the person's page, and holds that they agree.

Without Chromium, only the first is asked.
"""

import base64
import dataclasses
import json
from pathlib import Path

from tests.browser import CHROMIUM, ask_page, log_file, on_page
from tests.runs import cli
from verifier.reporting import receipt as reference

# The page words its `reason` for another reader.
COMPARED = [
    "genuine",
    "key",
    "key_pinned",
    "entry",
    "received",
    "records",
    "owner",
    "ids",
    "rows",
    "covers",
    "uncovered",
    "status",
    "released",
    "added_records",
    "joined_later",
    "moved",
    "witnessed",
    "logged_by",
    "released_by",
]

# The page reads no arrays, so their records go straight to its comparison.
UNCOVERED = """async ([receipt, rows]) =>
  uncoveredRows(await openReceipt(fromBase64(receipt)), rows.map(fromBase64))"""
FAULT = """async (log) => {
  const { fault, entries } = await examineLog(fromBase64(log), () => {});
  return [fault?.constructor.name, Boolean(entries)];
}"""


def text_of(data):
    return base64.b64encode(data).decode()


def _agree(expected, facts):
    assert {key: facts[key] for key in COMPARED} == {key: expected[key] for key in COMPARED}, facts


def check_receipt(receipt, *, log=None, rows=None, key=None):
    """`rows` are records as bytes."""
    check = reference.check_receipt(receipt, log=log, rows=rows, key=key)
    if CHROMIUM:
        facts = ask_page(receipt, log=log, key=key).facts
        if rows is not None and check.genuine:
            uncovered = on_page(UNCOVERED, [text_of(Path(receipt).read_bytes()), list(map(text_of, rows))])
            facts |= {"rows": len(rows), "covers": not uncovered, "uncovered": uncovered}
        _agree(json.loads(json.dumps(dataclasses.asdict(check))), facts)
    return check


def receipt_json(
    receipt, log=None, data=None, key=None, decimal=None, order=None, witness=None, seen=None, code=0
):
    """What the command prints with --json. `witness` is a key's file, and `seen` a file of cosignatures."""
    pattern = order and "%" + "/%".join(order)
    given = {"--log": log, "--data": data, "--key": key, "--decimal": decimal, "--date-format": pattern}
    given |= {"--witness": witness, "--cosignatures": seen}
    options = [part for option in given.items() if option[1] for part in option]
    printed = cli("receipt", receipt, *options, "--json", code=code)
    if CHROMIUM:
        choices = {name: value for name, value in {"decimal": decimal, "order": order}.items() if value}
        _agree(printed, ask_page(receipt, log, data, key=key, others=[witness, seen], **choices).facts)
    return printed


def page_finds(log, fault, in_history=True):
    """The page must find it "Invalid", "Undecidable" or sound (None): in its history, or already before."""
    if CHROMIUM:
        data = log if isinstance(log, bytes) else log_file(log).read_bytes()
        assert on_page(FAULT, text_of(data)) == [fault, in_history]
