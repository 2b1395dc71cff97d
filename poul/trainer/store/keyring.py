"""Finding a run's signing key. A key that the user brought stays where it is, and only its path is kept."""

import os
from pathlib import Path

from poul.protocol.errors import InputError
from poul.protocol.log.signing import SigningKey, public_key
from poul.support.keys import Passphrase, load_private_key, private_pem
from poul.trainer.store import disk
from poul.trainer.store.state import Paths


def _stem(paths: Paths, key: bytes) -> Path:
    return paths.private / f"key-{key[:8].hex()}"


def keep(paths: Paths, key: SigningKey, source: Path | None) -> None:
    stem = _stem(paths, public_key(key))
    if source is None:
        disk.replace(stem.with_suffix(".pem"), private_pem(key), mode=disk.OWNER_ONLY)
    else:
        disk.replace(stem.with_suffix(".path"), os.fsencode(source.resolve()), mode=disk.OWNER_ONLY)


def find(paths: Paths, current: bytes, given: Path | None, passphrase: Passphrase) -> SigningKey:
    stem = _stem(paths, current)
    path = given or stem.with_suffix(".pem")
    if not given and stem.with_suffix(".path").exists():
        path = Path(os.fsdecode(stem.with_suffix(".path").read_bytes()))
    if not path.exists():
        raise InputError(f"the run's signing key {current.hex()} is not at {path}; name its file with --key")
    key = load_private_key(path, passphrase)
    if public_key(key) != current:
        raise InputError(
            f"{path} is not the run's signing key, which is {current.hex()}; name that with --key"
        )
    return key


def drop_all_but(paths: Paths, current: bytes) -> None:
    for path in paths.private.glob("key-*"):
        if path.stem != _stem(paths, current).name:
            disk.remove(path)
