"""What a section of the manual takes for granted. Each function makes that, and may return Python's names.

A section without one goes on in the directory that the guide leaves behind.
"""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd

import poul
from tests.runs import cli

SCENES = {}


def scene(page, *headings):
    def register(function):
        SCENES.update({(page, heading): function for heading in headings})
        return function

    return register


def afresh():
    (home := Path("elsewhere")).mkdir()
    os.chdir(home)


def adults(numbers):
    rows = [
        (f"p{n:05}", 20 + n * 7 % 50, ["cook", "clerk"][n % 2], ["low", "high"][n % 3 > 1]) for n in numbers
    ]
    return pd.DataFrame(rows, columns=["person", "age", "job", "income"])


def rows_of(customer):
    orders = pd.read_csv("orders.csv", dtype=str)
    return orders[orders["customer"] == customer]


def receipt_of(customer):
    receipts = (path for path in Path("receipts").iterdir())
    return next(path for path in receipts if json.loads(path.read_text())["asker"]["names"] == [customer])


@scene("README.md", "poul")
@scene("auditing.md", "Keep the key and a head")
@scene("models.md", "Private training")
def census():
    afresh()
    for name in ("adult-train.csv.gz", "people.csv"):
        adults(range(600)).to_csv(name, index=False)


@scene("auditing.md", "Check that a person is gone")
def receipt_and_rows():
    shutil.copy(receipt_of("c17"), "receipt.json")
    rows_of("c17").to_csv("rows.csv", index=False)


@scene("auditing.md", "Write a report and a certificate")
def current_export():
    cli("export", "run", "--out", "audit.zip")


@scene("people.md", "Forgetting people")
def shop():
    afresh()
    orders = [
        (f"o{n}", f"c{n // 2}", f"{'ann' if n < 2 else n // 2}@example.com", n % 7, n % 2) for n in range(60)
    ]
    payments = [(f"t{n}", f"c{n % 30}", f"c{(n + 7) % 30}", n % 5, n % 2) for n in range(60)]
    pd.DataFrame(orders, columns=["order", "customer", "email", "price", "returned"]).to_csv(
        "orders.csv", index=False
    )
    pd.DataFrame(payments, columns=["payment", "payer", "payee", "amount", "fraud"]).to_csv(
        "payments.csv", index=False
    )


@scene("people.md", "Once out, always out")
@scene("receipts.md", "With poul installed", "Publish")
def ann_has_asked():
    """Her receipt names the company's site, and the auditor has published a certificate."""
    row = rows_of("c5").head(1).assign(order="o9000", customer="ann@example.com", price="1.23")
    row.to_csv("mine.csv", index=False)
    cli("add", "run", "mine.csv")
    publishing = ["publish", "run", "--out", "site", "--url", f"{os.environ['WEB']}site/"]
    cli(*publishing)
    shutil.copy(cli("forget", "run", "--owner", "ann@example.com", "--json")["receipts"][0], "receipt.json")
    cli(*publishing)
    shutil.copy("run/log.bin", "log.bin")
    cli(
        "verify",
        "run",
        "--key",
        "company.key.pub",
        "--sign",
        "auditor.key",
        "--certificate",
        "certificate.json",
    )
    page = [
        "--auditor-key",
        "auditor.key.pub",
        "--certificate",
        "certificate.json",
        "--out",
        "www/check.html",
    ]
    cli("receipt-page", *page)


@scene("operations.md", "Follow a table", "Retune")
def current_table():
    Path("customers").mkdir()
    orders = pd.read_csv("orders.csv", dtype=str)
    orders.to_csv("current.csv", index=False)
    seen = ["2001-01-31" if row < 10 else "2999-01-31" for row in orders.index]
    orders.assign(last_seen=seen).to_csv("customers/part-0.csv", index=False)


@scene("data.md", "Databases")
def database():
    afresh()
    with closing(sqlite3.connect("shop.db")) as shop:
        for name, numbers in (("people", range(60)), ("newcomers", range(60, 70))):
            adults(numbers).rename(columns={"person": "id"}).to_sql(name, shop, index=False)


@scene("data.md", "From Python")
def frames():
    afresh()
    return {"frame": adults(range(60)), "more": adults(range(60, 70))}


@scene("models.md", "Serve without poul")
def serving():
    import onnxruntime

    return {"onnxruntime": onnxruntime, "frame": rows_of("c1")}


@scene("models.md", "A frozen encoder")
def encoder():
    import torch
    from safetensors.torch import save_file
    from torch import nn

    published = nn.Sequential(nn.Linear(4, 512), nn.ReLU())
    save_file(published.state_dict(), "encoder.safetensors")
    dataset = torch.utils.data.TensorDataset(torch.randn(40, 4), torch.arange(40) % 10)
    return {"poul": poul, "nn": nn, "encoder": published, "dataset": dataset}


@scene("models.md", "Lightning and Transformers")
def frameworks():
    import lightning
    import torch
    import transformers
    from torch.nn import functional

    from tests.texts import bases

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 2)

        def forward(self, x):
            return self.layer(x)

        def training_step(self, batch, _):
            return functional.cross_entropy(self(batch[0]), batch[1])

        validation_step = test_step = training_step

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    dataset = torch.utils.data.TensorDataset(torch.randn(16, 4), torch.arange(16) % 2)
    loader, base = torch.utils.data.DataLoader(dataset, 16), str(bases.encoder(Path("base")))
    tokenized = [
        {"id": f"m{n}", "input_ids": torch.tensor([2, 4 + n % 6, 3]), "labels": n % 2} for n in range(16)
    ]
    common = {
        "poul": poul,
        "L": lightning,
        "F": functional,
        "TrainingArguments": transformers.TrainingArguments,
    }
    model = transformers.AutoModelForSequenceClassification.from_pretrained(base)
    return [
        common
        | {
            "module": Module(),
            "dataset": dataset,
            "ids": range(16),
            "validation": loader,
            "held_out": loader,
        },
        common | {"model": model, "name": base, "tokenized": tokenized, "held_out": tokenized},
    ]


@scene("text.md", "Text and language models", "From Python")
def chats():
    from tests.texts import bases

    afresh()
    bases.decoder(Path("distilbert/distilgpt2"), positions=128)
    frame = pd.DataFrame(bases.messages(range(24, 40))).rename(columns={"text": "message"})
    frame.to_json("chats.jsonl", orient="records", lines=True)
    frame[frame["user"] == "u17"].to_csv("my-texts.csv", index=False)
    return {"poul": poul, "frame": frame}


@scene("text.md", "Check your own texts")
def own_receipt():
    shutil.copy(receipt_of("u17"), "receipt.json")
