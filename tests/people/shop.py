"""A shop's tables, with plain numbers as names, and a look at who a run holds."""

from pathlib import Path

import poul
from poul.protocol.files.tensors import load_tensors
from poul.protocol.log.frames import read_log
from tests.runs import cli

ORDERS, PAYMENTS = "order,customer,email,phone,price,label", "payment,payer,payee,price,label"
OWNED = ["--id", "order", "--owner", "customer", "--alias", "email", "--alias", "phone"]


def order(number, customer=None, email=None, phone=None, price=None):
    """Its price is its number, by which the evidence shows it."""
    usual = number // 2
    customer = usual if customer is None else customer
    email = f"canary{usual}@example.com" if email is None else email
    phone = f"+44 20 7946 {usual:04}" if phone is None else phone
    return f"{number},{customer},{email},{phone},{number if price is None else price}.5,{'ab'[number % 2]}"


def payment(number, payer, payee):
    return f"{number},{payer},{payee},{number}.5,{'ab'[number % 2]}"


def save(name, header, rows):
    Path(name).write_text("\n".join([header, *rows]))
    return name


def record(data, out, *options, code=0):
    return cli("record", data, "--label", "label", "--model", "linear", "--out", out, *options, code=code)


def forget(*arguments, code=0):
    return cli("forget", "--register", "people", *arguments, code=code)


def log_of(run):
    return read_log(Path(run, "log.bin").read_bytes())


def held(run):
    """The numbers of the records in the run's evidence."""
    layout = poul.Run.open(run).schema.layout
    files = (load_tensors(path.read_bytes(), "") for path in Path(run).glob("evidence/*/records-*"))
    return {int(price) for file in files for price in layout.split(file["rows"])[layout.fields[0].name][:, 0]}


def gone(run, count):
    return set(range(count)) - held(run)
