import base64
import hashlib

import pytest

from poul.protocol.errors import Invalid
from poul.protocol.log.entries import Rotation
from poul.protocol.log.signing import Head, SigningKey, is_signed, public_key

KEY, OTHER = (SigningKey.from_private_bytes(bytes([fill]) * 32) for fill in (1, 2))
ORIGIN = "poul/" + "ab" * 32
HEAD = Head.sign(ORIGIN, 7, bytes(range(32)), KEY)


def test_a_head_is_a_signed_note():
    text, line = HEAD.note.split("\n\n")
    dash, name, encoded = line.split(" ")
    signature = base64.b64decode(encoded)
    assert text.split("\n") == [ORIGIN, "7", base64.b64encode(bytes(range(32))).decode()]
    assert (dash, name) == ("\N{EM DASH}", ORIGIN)
    assert signature[:4] == hashlib.sha256(ORIGIN.encode() + b"\n\x01" + public_key(KEY)).digest()[:4]
    KEY.public_key().verify(signature[4:], text.encode() + b"\n")


def test_only_the_signer_s_key_fits():
    assert Head.parse(HEAD.note) == HEAD
    assert HEAD.is_signed_by(public_key(KEY))
    assert not HEAD.is_signed_by(public_key(OTHER))
    assert not is_signed(b"short", b"", bytes(64))


def test_no_character_of_a_head_can_change():
    for place, character in enumerate(HEAD.note):
        for other in {"A", "B", "1", " ", "\n", ""} - {character}:
            try:
                head = Head.parse(HEAD.note[:place] + other + HEAD.note[place + 1 :])
            except Invalid:
                continue
            assert not head.is_signed_by(public_key(KEY))


TEXT, OWN = HEAD.note.split("\n\n")
OWN_ID = base64.b64decode(OWN.split(" ")[2])[:4]


def line(name, data=bytes(68)):
    return f"\N{EM DASH} {name} {data if isinstance(data, str) else base64.b64encode(data).decode()}\n"


@pytest.mark.parametrize(
    "others",
    [
        line("witness.example"),
        line("ml-dsa-44.example", bytes(4 + 8 + 2420)),
        "".join(line(f"post-quantum.example/{n}", bytes(5000)) for n in range(15)),
        "".join(line(f"w{n}", bytes(5)) for n in range(99)),
        line("t\N{LATIN SMALL LETTER E WITH ACUTE}moin\x7f\ufeff" + "n" * 300),
        Head.sign(ORIGIN, 7, HEAD.root, OTHER).note.split("\n\n")[1],
        line("witness.example", OWN_ID + bytes(64)),
    ],
    ids=["witness", "ML-DSA-44", "sixteen", "a hundred", "name", "same name", "same id"],
)
def test_other_keys_may_sign_too_but_not_instead(others):
    for lines in (OWN + others, others + OWN):
        head = Head.parse(f"{TEXT}\n\n{lines}")
        assert head.is_signed_by(public_key(KEY)) and head.signed_only_by(public_key(KEY)) == HEAD
    assert not Head.parse(f"{TEXT}\n\n{others}").is_signed_by(public_key(KEY))


def test_every_line_of_the_known_key_must_hold():
    assert Head.parse(HEAD.note + OWN).is_signed_by(public_key(KEY))
    assert not Head.parse(HEAD.note + line(ORIGIN, OWN_ID + bytes(64))).is_signed_by(public_key(KEY))


@pytest.mark.parametrize(
    "others",
    [
        *(line(f"a{character}b") for character in "\0\t\r\x1b\x1f +\x85\xa0\u2028\u3000\ud800"),
        *(line("w", encoded) for encoded in ("AAAAAA==", "AAAAAAB=", "AAAAAAA", "AAAA=AAA", "AAAAAAAA====")),
        line(""),
        line("w") * 100,
        line("w", bytes(100_000)),
        line("\N{EM DASH}" * 50_000),
        line("w")[:-1],
        "\n" + line("w"),
    ],
    ids=lambda others: ascii(others[2:14]),
)
def test_a_malformed_line_spoils_the_note(others):
    with pytest.raises(Invalid):
        Head.parse(HEAD.note + others)


@pytest.mark.parametrize("size", ["0", "07", "-7", "9" * 19, "\N{ARABIC-INDIC DIGIT SEVEN}"])
def test_a_size_has_one_spelling(size):
    with pytest.raises(Invalid):
        Head.parse(HEAD.note.replace("\n7\n", f"\n{size}\n"))


def test_a_rotation_needs_both_keys_and_holds_for_one_log():
    rotation = Rotation.sign(ORIGIN, 3, KEY, OTHER)
    rotation.check(ORIGIN, public_key(KEY))
    unwilling = Rotation(rotation.key, 3, rotation.old_signature, rotation.old_signature)
    moved = Rotation(rotation.key, 4, rotation.old_signature, rotation.new_signature)
    for entry, origin, old in [
        (unwilling, ORIGIN, KEY),
        (moved, ORIGIN, KEY),
        (rotation, "poul/" + "cd" * 32, KEY),
        (rotation, ORIGIN, OTHER),
    ]:
        with pytest.raises(Invalid):
            entry.check(origin, public_key(old))
