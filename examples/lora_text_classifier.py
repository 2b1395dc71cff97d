"""Record, forget and verify a LoRA text classifier, with the Transformers Trainer.

    pip install ".[transformers]"
    python examples/lora_text_classifier.py runs/lora

It downloads distilbert/distilbert-base-uncased. The 64 messages in messages.csv are made up: a language
model wrote and labelled them for this example. They show the mechanics, and measure nothing.
"""

import argparse
import csv
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer, TrainingArguments

import poul
import verifier
from poul.hooks.transformers import Trainer, settings

CLASSES = ("complaint", "praise")
# A record has one shape, so every text is padded or cut to one length.
FIXED_LENGTH = {"padding": "max_length", "truncation": True, "max_length": 16}


def read_messages(tokenizer, split):
    with Path(__file__).with_name("messages.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split]
    return [
        {**row, **tokenizer(row["text"], **FIXED_LENGTH), "label": CLASSES.index(row["label"])}
        for row in rows
    ]


def main(directory, name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    dataset, held_out = read_messages(tokenizer, "train"), read_messages(tokenizer, "test")
    model = get_peft_model(
        AutoModelForSequenceClassification.from_pretrained(name, num_labels=len(CLASSES)),
        LoraConfig(task_type="SEQ_CLS", r=4, lora_alpha=16, target_modules=["q_lin", "v_lin"]),
    )
    args = TrainingArguments(
        directory / "trainer",
        num_train_epochs=5,
        per_device_train_batch_size=8,
        learning_rate=2e-3,
        logging_strategy="epoch",
        save_strategy="no",  # forget() could not erase the Trainer's own checkpoints
        use_cpu=True,
    )
    # The base is pinned by digest, and stays outside the run. The adapters and the head start from the seed.
    run = poul.Run.create(
        directory / "run",
        data=dataset,
        ids="id",
        owners="customer",
        model=model,
        base=name,
        shards=2,
        slices=2,
        **settings(model, args),
    )
    trainer = Trainer(model, args, run=run)
    trainer.train()

    request = run.forget(owners=["c07"], receipts=directory / "receipts", defer=True)
    trainer.train()

    # The auditor downloads the base on their own: poul verify RUN/log.bin --base NAME
    result = verifier.verify(run.path / "log.bin", receipts=request.receipts, base=name)
    print("verdict:", result.verdict, result.assurance)

    batch = {key: torch.tensor([row[key] for row in held_out]) for key in ("input_ids", "attention_mask")}
    for row, chances in zip(held_out, poul.load(run.path)(**batch), strict=True):
        print(f"{CLASSES[chances.argmax()]:>9} {chances.max():.2f}  {row['text']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path, help="a new directory for the run and the receipts")
    parser.add_argument(
        "--model", default="distilbert/distilbert-base-uncased", help="or a DistilBERT's folder"
    )
    options = parser.parse_args()
    main(options.directory, options.model)
