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


def test_a_witness_may_sign_too_but_not_instead():
    text, own = HEAD.note.split("\n\n")
    witness = f"\N{EM DASH} witness.example {'A' * 92}\n"
    assert Head.parse(HEAD.note + witness).is_signed_by(public_key(KEY))
    assert not Head.parse(f"{text}\n\n{witness}").is_signed_by(public_key(KEY))
    assert not Head.parse(HEAD.note + own).is_signed_by(public_key(KEY))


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
