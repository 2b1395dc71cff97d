import csv
import io
import random
import zipfile
from xml.sax.saxutils import escape

import pytest

HEADER = ["person", "age", "wage", "city", "joined", "income"]


@pytest.fixture(params=["python", "arrow"])
def either_path(request, monkeypatch):
    """A small table is read in Python. The second time, it is read as a large one is."""
    if request.param == "arrow":
        monkeypatch.setattr("poul.data.sources.base.MANY_CELLS", 0)
        monkeypatch.setattr("poul.data.sources.base.MANY_ROWS", 0)
        monkeypatch.setattr("poul.data.sources.delimited.STRETCH_BYTES", 500)


@pytest.fixture
def people():
    """A header and 30 rows of text cells."""
    draw = random.Random(0)
    rows = [
        [
            f"{number:03}",
            str(draw.randint(18, 70)),
            f"{draw.randint(100, 999_999) / 100:.2f}",
            draw.choice(["Zürich", "New York", "Lyon"]),
            f"20{draw.randint(10, 24)}-{draw.randint(1, 12):02}-{draw.randint(1, 28):02}",
            draw.choice(["low", "high"]),
        ]
        for number in range(30)
    ]
    rows[3][1] = rows[4][3] = ""
    return [list(HEADER), *rows]


@pytest.fixture
def save(tmp_path):
    """Writes text, bytes or rows of cells to a new file."""

    def write(content, name="table.csv", encoding="utf-8", **dialect):
        if isinstance(content, list):
            text = io.StringIO()
            csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(content)
            content = text.getvalue()
        path = tmp_path / name
        path.write_bytes(content.encode(encoding) if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def save_workbook(tmp_path):
    """Writes the smallest .xlsx file that holds these sheets of text, numbers and, as bytes, XML."""

    def cell(value):
        if isinstance(value, bytes):
            return value.decode()
        if isinstance(value, str):
            return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>' if value else "<c/>"
        return f"<c><v>{value}</v></c>"

    def write(**sheets):
        schemas = "http://schemas.openxmlformats.org"
        kinds = f"{schemas}/officeDocument/2006/relationships"

        def links(kind, targets):
            items = (
                f'<Relationship Id="{n}" Type="{kinds}/{kind}" Target="{t}"/>' for n, t in targets.items()
            )
            return f"<Relationships>{''.join(items)}</Relationships>"

        path = tmp_path / "book.xlsx"
        with zipfile.ZipFile(path, "w") as book:
            tabs = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
            book.writestr("_rels/.rels", links("officeDocument", {"book": "xl/workbook.xml"}))
            book.writestr(
                "xl/workbook.xml", f'<workbook xmlns:r="{kinds}"><sheets>{tabs}</sheets></workbook>'
            )
            parts = {name: f"worksheets/{name}.xml" for name in sheets}
            book.writestr("xl/_rels/workbook.xml.rels", links("worksheet", parts))
            for name, rows in sheets.items():
                body = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
                book.writestr(f"xl/{parts[name]}", f"<worksheet><sheetData>{body}</sheetData></worksheet>")
        return path

    return write
