"""An RFC 3161 timestamp, as far as it can be checked without trusting its authority. docs/spec/dates.md."""

import hashlib
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

from poul.protocol.errors import Undecidable

# Tags and object identifiers, as DER has them.
INTEGER, OCTETS, IDENTIFIER, SEQUENCE, SET, FIRST = 0x02, 0x04, 0x06, 0x30, 0x31, 0xA0
RSASSA_PSS = bytes.fromhex("2a864886f70d01010a")
HASHES: dict[bytes, hashes.HashAlgorithm] = {
    bytes.fromhex("2b0e03021a"): hashes.SHA1(),
    bytes.fromhex("608648016503040201"): hashes.SHA256(),
    bytes.fromhex("608648016503040202"): hashes.SHA384(),
    bytes.fromhex("608648016503040203"): hashes.SHA512(),
}
LONGEST_FRAME = 256  # bytes of the status, the algorithms' names and the lengths, which nobody signs
MALFORMED = "it is not laid out as RFC 3161 says, or has parts that no timestamp needs"


class Value(NamedTuple):
    tag: int
    content: bytes
    stored: bytes

    def parts(self) -> list["Value"]:
        return _values(self.content)

    def fields(self, *tags: int) -> list["Value"]:
        """Just these, with no byte between or after them."""
        parts = self.parts()
        if tuple(part.tag for part in parts) != tags:
            raise Undecidable(MALFORMED)
        return parts


def _values(der: bytes) -> list[Value]:
    values, start = [], 0
    while start < len(der):
        size, content = der[start + 1], start + 2
        if size > 0x7F:
            content += size - 0x80
            size = int.from_bytes(der[start + 2 : content])
        if (end := content + size) > len(der):
            raise Undecidable(MALFORMED)
        values.append(Value(der[start], der[content:end], der[start:end]))
        start = end
    return values


class Timestamp:
    """Making one raises `Undecidable`, with the cause, unless it dates that message and its signature holds.

    Only the authority's root shows whose signature that is.
    """

    def __init__(self, stored: bytes, message: bytes) -> None:
        self._stored = stored
        try:
            self._read()
            self._require_about(message)
            self._require_signature()
        except (IndexError, ValueError, UnsupportedAlgorithm, x509.InvalidVersion) as error:
            raise Undecidable(MALFORMED) from error

    def _read(self) -> None:
        (response,) = Value(0, self._stored, b"").fields(SEQUENCE)
        status, wrapped = response.fields(SEQUENCE, SEQUENCE)
        (signed,) = wrapped.fields(IDENTIFIER, FIRST)[1].fields(SEQUENCE)
        _, _, content, self._certificates, signers = signed.fields(INTEGER, SET, SEQUENCE, FIRST, SET)
        (self._statement,) = content.fields(IDENTIFIER, FIRST)[1].fields(OCTETS)
        (signer,) = signers.fields(SEQUENCE)
        _, self._signer, digest, self._attributes, scheme, self._signature = signer.fields(
            INTEGER, SEQUENCE, SEQUENCE, FIRST, SEQUENCE, OCTETS
        )
        self._hash, self.is_pss = _hash_named(digest), scheme.parts()[0].content == RSASSA_PSS
        checked = self._certificates, self._statement, self._signer, self._attributes, self._signature
        frame = len(self._stored) - sum(len(part.content) for part in checked)
        if status.parts()[0].content != b"\0" or frame > LONGEST_FRAME:
            raise Undecidable(MALFORMED)

    def _require_about(self, message: bytes) -> None:
        (statement,) = self._statement.fields(SEQUENCE)
        algorithm, imprint = statement.parts()[2].fields(SEQUENCE, OCTETS)
        if hashlib.new(_hash_named(algorithm).name, message).digest() != imprint.content:
            raise Undecidable("it dates something else")

    def _require_signature(self) -> None:
        key, attributes = self.signer().public_key(), bytes([SET]) + self._attributes.stored[1:]
        try:
            if isinstance(key, rsa.RSAPublicKey):
                pss = padding.PSS(padding.MGF1(self._hash), padding.PSS.AUTO)
                key.verify(
                    self._signature.content,
                    attributes,
                    pss if self.is_pss else padding.PKCS1v15(),
                    self._hash,
                )
            elif isinstance(key, ec.EllipticCurvePublicKey):
                key.verify(self._signature.content, attributes, ec.ECDSA(self._hash))
            else:
                raise Undecidable("it is signed with an algorithm that poul cannot check")
            if hashlib.new(self._hash.name, self._statement.content).digest() not in attributes:
                raise InvalidSignature
        except InvalidSignature:
            raise Undecidable("its signature does not hold") from None

    def signer(self) -> x509.Certificate:
        issuer, serial = self._signer.fields(SEQUENCE, INTEGER)
        stored = (part.stored for part in self._certificates.parts() if part.tag == SEQUENCE)
        for certificate in list(map(x509.load_der_x509_certificate, stored)):
            is_numbered_so = certificate.serial_number == int.from_bytes(serial.content, signed=True)
            if is_numbered_so and issuer.stored in certificate.tbs_certificate_bytes:
                return certificate
        raise Undecidable("it lacks its signer's certificate")

    def in_order(self) -> bytes:
        """With its certificates as DER sorts them. Authorities send their chain from the leaf up."""
        ordered = b"".join(sorted(part.stored for part in self._certificates.parts()))
        return self._stored.replace(self._certificates.content, ordered)


def _hash_named(algorithm: Value) -> hashes.HashAlgorithm:
    if not (found := HASHES.get(algorithm.parts()[0].content)):
        raise Undecidable("it uses a hash that poul cannot check")
    return found
