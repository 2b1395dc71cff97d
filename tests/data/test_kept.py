"""A table whose cells waited in memory gives the records of one that is read again."""

import numpy as np
import pytest

from poul.data import Options, read
from poul.data.sources import regular

ROWS = 400
CASES = {  # the column's cells, and whether the file must be read again
    "fractions": (lambda n: f"{n / 7:.4f}", False),
    "gaps and infinities": (lambda n: ["NA", "inf", "", "-999.5"][n % 9] if n % 9 < 4 else f"{n}.25", False),
    "differences that only later need 64 bits": (lambda n: f"{n + (n > 300) * 1.7e12:.2f}", True),
    "codes that begin as fractions": (lambda n: f"{n % 7}.25" if n < 60 else f"V{n % 30}.1", True),
    "a unit that comes late": (lambda n: f"{n}.25" + " kg" * (n > 100), False),
}


@pytest.mark.parametrize("case", CASES)
def test_the_first_pass_serves_the_second(case, save, monkeypatch):
    cell, is_read_again = CASES[case]
    monkeypatch.setattr("poul.data.sources.base.MANY_CELLS", 0)
    monkeypatch.setattr("poul.data.sources.delimited.STRETCH_BYTES", 500)
    lines = [[f"{n}.5", cell(n), f"{n}.75", f"{n / 3:.2f}", n / 8] for n in range(ROWS)]
    path = save([["id", "x", "unused", "weight", "y"], *lines])
    records = read(path, Options(label="y", id="id", drop=["unused"], weight="weight", na=["-999.5"]))
    parses, parse = [], regular.ArrowParser.parse
    monkeypatch.setattr(regular.ArrowParser, "parse", lambda *given: parses.append(1) or parse(*given))
    kept = list(records.chunks())
    assert bool(parses) == is_read_again
    assert np.array_equal(np.concatenate([chunk.rows for chunk in kept]), records.rows()) and parses
    assert [name for chunk in kept for name in chunk.ids] == [line[0] for line in lines]


def test_a_table_beyond_the_room_is_read_again(save, people, monkeypatch):
    whole = read(save(people), Options(label="income", id="person")).digest()
    monkeypatch.setattr("poul.data.tables.kept.KEPT_BYTES", 100)
    assert read(save(people), Options(label="income", id="person")).digest() == whole
