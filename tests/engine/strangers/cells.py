"""A table's row as a record, written from docs/spec/records.md alone. It reads only plain cells."""

from datetime import datetime

import numpy as np

from tests.engine.strangers.log import H


def number(cell):
    return float(cell.removeprefix("$").replace(",", ""))


def days(cell):
    return (datetime.strptime(cell, "%d %b %Y") - datetime(1970, 1, 1)).days


def category(cell, column):
    digest = H("category", column.casefold(), cell.casefold())
    return int.from_bytes(digest[:8], "little", signed=True) or 1


def record_of(schema, cells):
    layout, values = schema["layout"], {"numbers": [], "categories": []}
    for column in schema["columns"]:
        name, kind = column["name"], column["kind"]
        if kind == "category":
            values["categories"].append(category(cells[name], name))
        else:
            values["numbers"].append({"number": number, "date": days}[kind](cells[name]))
    target = number if layout["task"] == "regression" else schema["classes"].index
    values["y"] = [target(cells[label]) for label in schema["labels"]]
    values |= {role: number(cells[schema[role]]) for role in ("weight", "offset") if role in schema}
    return b"".join(np.array(values[field["name"]], field["dtype"]).tobytes() for field in layout["fields"])
