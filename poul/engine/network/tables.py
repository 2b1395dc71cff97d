"""The choices of a network's plan, each by its versioned name."""

from collections.abc import Iterable, Mapping

from poul.protocol.plan import NATIVE, PORTABLE

CHOICES: Mapping[str, Iterable[str]] = {
    "arithmetic": (PORTABLE, NATIVE),
    "optimizer": ("sgd/1", "adam/1", "adamw/1"),
    "schedule": ("constant/1", "linear/1", "cosine/1"),
    "aggregation": ("soft/1", "majority/1"),
}
