"""The page reads the formats as poul does. Other modules' cases reach it through `tests.receipts`."""

import base64
import json
from pathlib import Path

import numpy as np

from poul.engine.network.tables import ARITHMETICS
from poul.protocol import wire
from poul.protocol.errors import Invalid
from poul.protocol.files.receipt import Receipt
from poul.protocol.hashing import stream
from poul.protocol.limits import DEFAULT_LIMITS
from poul.protocol.log.entries import KINDS
from poul.protocol.samplers import SAMPLERS
from tests.browser import needs_browser, on_page
from tests.receipts import check_receipt, text_of
from verifier.core.opened.choices import is_plain
from verifier.reporting.statement import Statement

pytestmark = needs_browser

KNOWN = """() => ({
  ...Object.fromEntries(
    Object.entries(ENTRY_FIELDS).map(([kind, fields]) => [kind, ["requires", ...Object.keys(fields)]])),
  receipt: Object.keys(RECEIPT_FIELDS), statement: Object.keys(STATEMENT_FIELDS),
  samplers: [...SAMPLERS.keys()], arithmetics: ARITHMETICS,
})"""
IS_PLAIN = """(cases) => Promise.all(cases.map(async (data) =>
  (await attempt(() => unpack(fromBase64(data), "it").plain)).value ?? null))"""


def test_the_page_knows_every_field_and_name():
    """Otherwise it would accuse an honest trainer who uses a new one, or could not read their files."""
    messages = {kind: KINDS[kind] for kind in KINDS} | {"receipt": Receipt, "statement": Statement}
    known = {name: set(message.__struct_fields__) for name, message in messages.items()}
    known |= {"samplers": set(SAMPLERS), "arithmetics": set(ARITHMETICS)}
    on_the_page = on_page(KNOWN)
    assert [(name, field) for name in known for field in known[name] - set(on_the_page[name])] == []


def test_both_take_the_same_encodings_for_plain():
    def plain(data):
        try:
            return is_plain(data, DEFAULT_LIMITS)
        except Invalid:
            return None

    edges = [
        sign * 2**bits + step
        for bits in (0, 5, 7, 8, 15, 16, 31, 32, 62)
        for sign in (1, -1)
        for step in (-1, 0)
    ]
    cases = [
        bytes([code + power]) + value.to_bytes(2**power, signed=signed)
        for value in edges
        for code, signed in ((0xCC, False), (0xD0, True))
        for power in range(4)
        if 0 <= value + signed * 2 ** (8 * 2**power - 1) < 2 ** (8 * 2**power)
    ]
    for code, width in {0xC4: 1, 0xC5: 2, 0xC6: 4, 0xD9: 1, 0xDA: 2, 0xDB: 4, 0xDC: 2, 0xDD: 4}.items():
        cases += [
            bytes([code]) + n.to_bytes(width) + bytes(n) for n in (15, 16, 31, 32, 255, 256) if n < 256**width
        ]
    cases += [wire.encode([{"a": 1, "b": 2}, other]) for other in ({"a": 1.5, "b": None}, {"b": 2, "a": 1})]
    others = (
        "ca00000000 de0000 81a4706c616ede0000 81a170de0000 82a16100a16100 810000 c1 d40000 a1ff 0000 92c3"
    )
    cases += map(bytes.fromhex, others.split())
    assert on_page(IS_PLAIN, list(map(text_of, cases))) == list(map(plain, cases))


def test_a_long_order_has_ties_and_spans_several_reads_of_the_stream():
    count, key = 2**17 + 1, bytes(32)
    draws = stream(key, "order", 0, "", 8 * 3 * count).view("<u8").reshape(3, count)
    assert len(np.unique(draws[0] >> 32)) < count
    expected = np.argsort(draws >> 18, axis=1, kind="stable").ravel()
    script = """async (count) =>
      (await permutations(new Uint8Array(32), new Uint32Array(count).map((_, i) => i), 3 * count))
      .reduce((sum, position, i) => sum + position * (i % 1000), 0)"""
    assert on_page(script, count) == int(expected @ (np.arange(3 * count) % 1000))


def test_a_receipt_survives_what_does_not_change_it(scene):
    fields = json.loads(scene.receipt.read_text())
    text, own = fields["head"].split("\n\n")
    origin, own_id = text.split()[0], base64.b64decode(own.split()[2])[:4]

    def signed(name, data):
        return json.dumps(fields | {"head": f"{text}\n\n\N{EM DASH} {name} {text_of(data)}\n{own}"})

    plain = json.dumps(fields)
    for content, genuine in [
        ("\ufeff" + json.dumps(fields, sort_keys=True, indent=4).replace("\n", "\r\n"), True),
        (signed("ml-dsa-44.example", bytes(2432)), True),
        (signed(origin, bytes(68)), True),
        (signed("t\ufeff\x7f", own_id + bytes(64)), True),
        (signed(origin, own_id + bytes(64)), False),
        (signed("a\x1bb", bytes(68)), False),
        (signed("a\x85b", bytes(68)), False),
        (signed("short", bytes(4)), False),
        (signed("long", bytes(100_000)), False),
        (plain.replace('"index": ', '"index": 0, "index": '), False),
        (plain.replace(', "request"', '.0, "request"'), False),
        (json.dumps(fields | {"__proto__": {}}), False),
    ]:
        Path("receipt.json").write_text(content, "utf-8")
        assert check_receipt("receipt.json").genuine == genuine
