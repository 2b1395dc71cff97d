"""A tiny text encoder under a head, and texts of many lengths for it."""

from functools import cache

import numpy as np
import torch
from torch import nn

import poul
from poul.capture import capture
from poul.protocol.layout import Field, Layout
from tests.engine.network.support import plan

LENGTH, WORDS, WIDTH = 20, 30, 8
TEXT = Field("input_ids", "int32", (LENGTH,)), Field("attention_mask", "uint8", (LENGTH,))
CLASSIFIED = Layout((*TEXT, Field("labels", "int32", role="target")), "classification", 2)
TAGGED = Layout((*TEXT, Field("labels", "int32", (LENGTH,), role="target")), "custom", 0)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.query, self.norm = nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)
        self.dropout = nn.Dropout(0.2)

    def forward(self, ids, mask):
        x = self.dropout(self.tokens(ids) + self.places.weight[: ids.shape[1]])
        scores = (self.query(x) @ x.mT).masked_fill(mask[:, None] == 0, -1e9)
        return self.norm(scores.softmax(-1) @ x + x)


class Classifier(nn.Module):
    def __init__(self, frozen=True):
        super().__init__()
        self.encoder = poul.freeze(Encoder()) if frozen else Encoder()
        self.dropout, self.head = nn.Dropout(0.1), nn.Linear(WIDTH, 2)

    def forward(self, input_ids, attention_mask):
        mask = attention_mask[..., None].float()
        return self.head(self.dropout((self.encoder(input_ids, attention_mask) * mask).sum(1) / mask.sum(1)))


class Tagger(Classifier):
    def forward(self, input_ids, attention_mask):
        return self.head(self.dropout(self.encoder(input_ids, attention_mask)))


def tag_loss(scores, labels):
    return nn.functional.cross_entropy(scores.flatten(0, 1), labels.flatten())


@cache
def captured(kind, frozen):
    """The program and its base."""
    torch.manual_seed(0)
    layout, loss = (TAGGED, tag_loss) if kind is Tagger else (CLASSIFIED, None)
    return capture(kind(frozen), layout, plan(), loss=loss, pretrained=True, cut=True, encode_once=frozen)


def texts(layout, lengths, seed=0):
    """Fields whose padding holds arbitrary tokens."""
    generator, (length,) = np.random.default_rng(seed), layout.fields[0].shape
    ids, mask = generator.integers(0, WORDS, (len(lengths), length)), np.arange(length) < np.c_[lengths]
    labels = np.where(mask, ids % 2, -100) if layout.fields[2].shape else ids[:, 0] % 2
    return {"input_ids": ids, "attention_mask": mask, "labels": labels}
