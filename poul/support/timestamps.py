"""RFC 3161 timestamps: asking an authority for one, and checking one against the auditor's roots."""

import hashlib
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cryptography import x509

from poul.protocol.errors import InputError, Invalid, require_extra
from poul.protocol.files.evidence import LONGEST_TIMESTAMP
from poul.protocol.files.timestamp import Timestamp
from poul.support.fetching import Unreachable, fetch, status_error, without_password

LONGEST_ROOT_FILE = 1 << 22


def require_timestamps_extra() -> None:
    require_extra("timestamps", "a timestamp", "rfc3161_client")


@contextmanager
def _parsing() -> Iterator[None]:
    """The library reads lazily, and a malformed timestamp can end in any error, or in a panic of Rust."""
    try:
        yield
    except (KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:
        raise Invalid(str(error)[:200]) from error


def fetch_timestamp(url: str, message: bytes, seconds: float) -> bytes:
    """The authority's whole response. It learns only the SHA-256 of the message.

    Raises `Invalid`, with the cause, for one that no auditor could verify.
    """
    require_timestamps_extra()
    from rfc3161_client import HashAlgorithm, TimestampRequestBuilder, decode_timestamp_response

    query = TimestampRequestBuilder(message, HashAlgorithm.SHA256).build()
    headers = {"Content-Type": "application/timestamp-query"}
    answer = fetch(url, LONGEST_TIMESTAMP, seconds=seconds, body=query.as_bytes(), headers=headers)
    if answer.status != 200:
        raise status_error(url, answer)
    if hashlib.sha256(message).digest() in answer.body:
        with _parsing():
            timestamp = Timestamp(answer.body, message)
            _require_verifiable(timestamp)
            if decode_timestamp_response(timestamp.in_order()).tst_info.nonce == query.nonce:
                return answer.body
    raise Unreachable(f"{without_password(url)} did not grant an RFC 3161 timestamp for this request")


def _require_verifiable(timestamp: Timestamp) -> None:
    if timestamp.is_pss:
        raise Invalid("it is signed with RSASSA-PSS, which poul's verifier cannot check")
    uses = (one.value for one in timestamp.signer().extensions if one.critical)
    stamping = x509.oid.ExtendedKeyUsageOID.TIME_STAMPING
    if not any(isinstance(use, x509.ExtendedKeyUsage) and stamping in use for use in uses):
        raise Invalid("its signer's certificate is not one for timestamps")


def require_root(timestamp: bytes, message: bytes, root: Path) -> None:
    """Raises `Invalid`, with the cause."""
    try:
        Authorities([root]).attested(timestamp, message)
    except Invalid as error:
        cause = re.search("Verify error: ?([a-z -]+)", str(error.__cause__))
        raise Invalid(
            f"it does not lead to the root that you gave: {cause[1] if cause else error}"
        ) from error


class Authorities:
    """Those whose certificates lead to one of the auditor's roots."""

    def __init__(self, files: Iterable[Path]) -> None:
        require_timestamps_extra()
        from rfc3161_client import VerifierBuilder

        roots = [certificate for path in files for certificate in _read_certificates(path)]
        self.names = [root.subject.rfc4514_string() for root in roots]
        self._verifier = VerifierBuilder(roots=roots).build()

    def attested(self, stored: bytes, message: bytes) -> int:
        """The second by which the message existed, with the authority's own margin. Raises `Invalid`."""
        from rfc3161_client import decode_timestamp_response

        with _parsing():
            response = decode_timestamp_response(Timestamp(stored, message).in_order())
            self._verifier.verify_message(response, message)
            info, margin = response.tst_info, 0.0
            if accuracy := info.accuracy:
                margin = (accuracy.seconds or 0) + (accuracy.millis or 0) / 1e3 + (accuracy.micros or 0) / 1e6
            return int(info.gen_time.timestamp()) + 1 + math.ceil(margin)  # the library drops a fraction


def _read_certificates(path: Path) -> list[x509.Certificate]:
    if not path.is_file():
        raise InputError(f"the certificate file {path} does not exist")
    with path.open("rb") as file:
        data = file.read(LONGEST_ROOT_FILE)
    try:
        if b"-----BEGIN" in data:
            return x509.load_pem_x509_certificates(b"\n".join(map(bytes.strip, data.splitlines())))
        return [x509.load_der_x509_certificate(data)]
    except (ValueError, x509.InvalidVersion) as error:
        raise InputError(
            f"{path} is not a certificate; give the timestamp authority's root, in PEM or DER"
        ) from error
