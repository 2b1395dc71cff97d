"""The one place that sets, and afterwards restores, the process-wide settings that can change a bit."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def controlled() -> Iterator[None]:
    """Recording and replay both run inside this."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
