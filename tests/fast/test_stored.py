"""Kernels that run from stored machine code."""

import hashlib
import math
import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest

from poul.fast import hashing, stored, storing
from poul.fast.trees.kernels.arithmetic import binade
from poul.protocol.commitments import owner_tag, owner_tags, record_commitments
from poul.protocol.hashing import Messages, hash_many, tagged
from tests.places import ROOT

KERNEL = """
from poul.fast.storing import task

@task
def total(pair, start):
    return start + {factor} * (pair.table[1, 2] + pair.row[len(pair.row) - 1])
"""


class Pair(NamedTuple):
    table: np.ndarray
    row: np.ndarray


PAIR = Pair(np.arange(12.0).reshape(4, 3).T, np.arange(10, dtype=np.int32)[::3])


@pytest.fixture
def compilations(tmp_path, monkeypatch):
    (tmp_path / "summing.py").write_text(KERNEL.format(factor=1))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    calls, compile_for = [], storing.compile_for
    monkeypatch.setattr(storing, "compile_for", lambda *given: calls.append(1) or compile_for(*given))
    yield calls
    del sys.modules["summing"]


def total():
    return stored.StoredKernel("summing:total")(PAIR, 100)


def test_stored_code_is_renewed_only_if_it_is_damaged_or_its_source_has_changed(compilations, tmp_path):
    assert (total(), total(), len(compilations)) == (116, 116, 1)
    (file,) = tmp_path.rglob("*.code")
    file.write_bytes(file.read_bytes()[:-9])
    assert (total(), total(), len(compilations)) == (116, 116, 2)
    (tmp_path / "summing.py").write_text(KERNEL.format(factor=10))
    del sys.modules["summing"]
    stored._sources_digest.cache_clear()
    assert (total(), len(compilations)) == (260, 3)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
def test_code_that_others_could_have_written_is_not_run(compilations, tmp_path):
    total()
    (file,) = tmp_path.rglob("*.code")
    file.chmod(0o666)
    assert (total(), total(), len(compilations)) == (116, 116, 2)


def test_a_kernel_runs_without_a_place_for_its_code(compilations, tmp_path, monkeypatch):
    (tmp_path / "cache").touch()
    warned = []
    monkeypatch.setattr(stored, "warn_of_no_cache", lambda: warned.append(1))
    assert total() == 116 and warned


def test_trees_and_hashes_need_no_numba_once_they_are_compiled():
    script = "assert __import__('poul.fast.trees.recipe', fromlist='*').kernels_work()\n"
    script += "assert __import__('poul.fast.hashing', fromlist='*')._compiled()"
    exec(script)
    without = "import sys; sys.modules['numba'] = None\n"
    subprocess.run([sys.executable, "-c", without + script], check=True, cwd=ROOT)


@pytest.mark.parametrize(
    "x", [0.0, 5e-324, 3e-310, 2.0**-1022, 0.3, 1.0, 1.5, 2.0, 1.7e308, math.inf, math.nan]
)
def test_binade_is_what_frexp_gives(x):
    assert binade.py_func(x) == math.ldexp(0.5, math.frexp(x)[1])


@pytest.mark.parametrize("using", [hash_many, hashing.hash_many])
def test_many_hashes_are_the_single_ones(using):
    rng, count = np.random.default_rng(0), hashing.FEWEST
    salts, rows = rng.integers(0, 256, (count, 16), np.uint8), rng.integers(0, 256, (count, 150), np.uint8)
    names = ["aü€😀"[: n % 5] * (n % 40) for n in range(count)]
    for part in (rows, rows[:, 3:40:2]):
        single = [
            tagged("record", salt.tobytes() + row.tobytes()) for salt, row in zip(salts, part, strict=True)
        ]
        assert record_commitments(salts, part, using).tobytes() == b"".join(single)
    single = [owner_tag(salt.tobytes(), name) for salt, name in zip(salts, names, strict=True)]
    assert owner_tags(salts, names, using).tobytes() == b"".join(single)
    plain = b"".join(hashlib.sha256(b"p" * 70 + name.encode()).digest() for name in names)
    assert using(Messages.of_texts(b"p" * 70, names)).tobytes() == plain


def test_messages_beyond_their_data_never_reach_the_kernel():
    messages = Messages.of_texts(b"", ["ab"] * hashing.FEWEST)
    with pytest.raises(ValueError, match="within their data"):
        hashing.hash_many(messages._replace(data=messages.data[:-1]))
