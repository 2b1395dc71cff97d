"""Key files: standard PEM, as `openssl genpkey -algorithm ed25519` writes them too."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from poul.protocol.errors import InputError
from poul.protocol.log.signing import SigningKey, public_key

# Called only for a key that is encrypted, so that a command prompts only then.
Passphrase = str | Callable[[], str] | None

LONGEST_KEY_FILE = 65_536


def private_pem(key: SigningKey, passphrase: str | None = None) -> bytes:
    encryption = (
        serialization.BestAvailableEncryption(passphrase.encode())
        if passphrase
        else serialization.NoEncryption()
    )
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)


def public_pem(key: SigningKey) -> bytes:
    return key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )


def public_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.pub")


def write_key_pair(path: Path, passphrase: str | None = None) -> bytes:
    """Makes a key, and returns its public half. No file is ever replaced."""
    key = SigningKey.generate()
    files = [(path, private_pem(key, passphrase), 0o600), (public_path(path), public_pem(key), 0o644)]
    for target, _, _ in files:
        if os.path.lexists(target):
            raise InputError(f"{target} exists, and poul never overwrites a key; choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    for target, pem, mode in files:
        with os.fdopen(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(pem)
            file.flush()
            os.fsync(file.fileno())
    return public_key(key)


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise InputError(f"the key file {path} does not exist")
    with path.open("rb") as file:
        return file.read(LONGEST_KEY_FILE)


def load_private_key(path: Path, passphrase: Passphrase = None) -> SigningKey:
    pem, password = _read(path), None
    if b"ENCRYPTED PRIVATE KEY" in pem:
        password = passphrase() if callable(passphrase) else passphrase
        if not password:
            raise InputError(f"{path} has a passphrase; type it when asked, or set POUL_PASSPHRASE")
    try:
        key = serialization.load_pem_private_key(pem, password.encode() if password else None)
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        cause = "the passphrase is wrong" if password else "it is not a private key; `poul keygen` makes one"
        raise InputError(f"cannot use {path}: {cause}") from error
    if not isinstance(key, Ed25519PrivateKey):
        raise InputError(f"{path} is not an Ed25519 key; `poul keygen` makes one")
    return key


def load_public_key(key: str | Path) -> bytes:
    """From 64 hexadecimal digits, as poul prints a key, or from a public PEM file."""
    if re.fullmatch("[0-9a-fA-F]{64}", str(key).strip()):
        return bytes.fromhex(str(key))
    remedy = "give the .pub file of `poul keygen`, or the key's 64 hexadecimal digits"
    try:
        loaded = serialization.load_pem_public_key(_read(Path(key)))
    except (ValueError, UnsupportedAlgorithm, InputError) as error:
        raise InputError(f"{key} is not a public key; {remedy}") from error
    if not isinstance(loaded, Ed25519PublicKey):
        raise InputError(f"{key} is not an Ed25519 key; {remedy}")
    return loaded.public_bytes_raw()
