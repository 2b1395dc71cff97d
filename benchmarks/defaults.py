"""What poul's default settings score, beside the same model trained plainly in one piece.

    python benchmarks/defaults.py images /usr/share/datasets/fashion-mnist --records 6400
    python benchmarks/defaults.py classifier DIRECTORY_OF_BANKING77
    python benchmarks/defaults.py causal DIRECTORY_OF_BANKING77

The plain side is scored on the test set after each epoch, and its best epoch counts, which favours it.
"""

import argparse
import math
import tempfile
from pathlib import Path

import pandas
import torch
import torch.nn.functional as F
from step_cost import fashion

import poul
from poul.capture.heads import output_layer
from poul.capture.models import cnn
from poul.data import Options, from_arrays, read
from poul.trainer.operations.convert import write_converted

BASES = {"classifier": "sentence-transformers/all-MiniLM-L6-v2", "causal": "distilbert/distilgpt2"}


def recorded(home, **arguments):
    run = poul.Run.create(home / "run", seed=1, register=False, **arguments)
    print(f"poul: {run.train().steps:,} steps", flush=True)
    return run


def plainly(model, groups, count, batch_size, epochs, loss, score, warmup=0.0):
    """Yields the score after each epoch of Adam on a cosine schedule. `warmup` is a share of the steps."""
    optimizer = torch.optim.Adam(groups)
    steps = epochs * -(-count // batch_size)

    def factor(step):
        return min(1, (step + 1) / (warmup * steps or 1)) * (1 + math.cos(math.pi * step / steps)) / 2

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    for _ in range(epochs):
        for batch in torch.randperm(count).split(batch_size):
            optimizer.zero_grad()
            loss(model.train(), batch).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            yield round(score(model.eval()), 4)


def images(options, home):
    train, test = fashion(options.data), fashion(options.data, "t10k")
    arrays, held = train.layout.split(train.rows()[: options.records]), test.layout.split(test.rows())
    (x, y), (test_x, test_y) = (map(torch.from_numpy, part.values()) for part in (arrays, held))

    def accuracy(model):
        return (
            (torch.cat([model(part) for part in test_x.split(250)]).argmax(1) == test_y).float().mean().item()
        )

    if "poul" in options.sides:
        run = recorded(home, data=from_arrays(arrays, train.schema), model="cnn")
        print(f"poul: {accuracy(poul.load(run.path)):.4f}", flush=True)
    if "plain" in options.sides:
        model, mean, scale = cnn(x.shape[1:], 10), x.float().mean(), x.float().std()
        scores = plainly(
            model,
            [{"params": model.parameters()}],
            len(x),
            64,
            options.epochs or 15,
            lambda model, batch: F.cross_entropy(model((x[batch] - mean) / scale), y[batch].long()),
            lambda model: accuracy(lambda part: model((part - mean) / scale)),
        )
        print("plain:", *scores)


def texts(options, home):
    import transformers

    from poul.capture.language import language_model

    base, is_causal = options.base or BASES[options.task], options.task == "causal"
    train, test = (pandas.read_csv(options.data / f"banking77-{part}.csv.gz") for part in ("train", "test"))
    classes = sorted(set(train.category))[: options.classes]
    train, test = (
        frame[frame.category.isin(classes)].groupby("category").sample(count, random_state=0)
        for frame, count in ((train, options.each), (test, options.tested))
    )
    records = read(train, Options(text="text", label=None if is_causal else "category", base=base))
    tokenizer, names = transformers.AutoTokenizer.from_pretrained(base), list(records.schema.classes)
    tokenizer.pad_token, end = (
        tokenizer.pad_token or tokenizer.eos_token,
        tokenizer.eos_token if is_causal else "",
    )
    test = test.iloc[test.text.str.len().argsort()]

    def results(model, frame):
        batch = tokenizer([text.strip() + end for text in frame.text], padding=True, return_tensors="pt")
        tokens = batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
        labels = tokens if is_causal else torch.tensor([names.index(name) for name in frame.category])
        return model(**batch, labels=labels), labels

    @torch.no_grad()
    def score(model):
        parts = (results(model, test.iloc[start : start + 16]) for start in range(0, len(test), 16))
        if not is_causal:
            return sum((r.logits.argmax(1) == labels).sum().item() for r, labels in parts) / len(test)
        losses, counts = torch.tensor([(r.loss, (labels[:, 1:] >= 0).sum()) for r, labels in parts]).T
        return math.exp(losses @ counts / counts.sum())

    if "poul" in options.sides:
        run = recorded(home, data=records, base=base, lora=8, **({"lr": options.lr} if options.lr else {}))
        write_converted(run.path, "transformers", home / "served")
        kind = (
            transformers.AutoModelForCausalLM
            if is_causal
            else transformers.AutoModelForSequenceClassification
        )
        print(f"poul, merged: {score(kind.from_pretrained(home / 'served')):.4f}", flush=True)
    if "plain" in options.sides:
        model = language_model(base, records.schema, 8)
        trained = [(name, weight) for name, weight in model.named_parameters() if weight.requires_grad]
        last = output_layer(model, records.layout)
        adapters, head = ([w for name, w in trained if (name in last) == own] for own in (False, True))
        rate = options.lr or (0.001 if is_causal else 0.002)
        groups = [{"params": adapters, "lr": rate}, {"params": head, "lr": options.lr or 0.02}]

        def loss(model, batch):
            return results(model, train.iloc[batch.tolist()])[0].loss

        warmup = 0.0 if is_causal else 0.05  # without it, the hidden units of DistilBERT's head die
        print("plain:", *plainly(model, groups, len(train), 8, options.epochs or 6, loss, score, warmup))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=("images", *BASES))
    parser.add_argument("data", type=Path)
    parser.add_argument("--sides", nargs="+", default=["poul", "plain"], choices=("poul", "plain"))
    parser.add_argument("--epochs", type=int, help="of the plain side")
    parser.add_argument("--records", type=int, help="of the images")
    parser.add_argument("--base")
    parser.add_argument("--classes", type=int, default=77)
    parser.add_argument("--each", type=int, default=16, help="texts of a class to train on")
    parser.add_argument("--tested", type=int, default=40, help="texts of a class to score")
    parser.add_argument("--lr", type=float, help="one rate for the adapters and the head")
    given = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        (images if given.task == "images" else texts)(given, Path(scratch))
