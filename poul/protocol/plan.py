"""Every choice about training, fixed by the seal. Each algorithm is named with its version."""

from typing import Annotated, Literal

import msgspec

from poul.protocol.wire import Message, Name, Positive

NETWORK = "network/1"
PORTABLE = "portable/1"
NATIVE = "native/1"
PERMUTATIONS = "permutations/1"
POISSON = "poisson/1"
LARGEST_PRIVATE_BATCH = 2**16  # the sum of its clipped gradients must fit 64 bits

Count = Annotated[int, msgspec.Meta(ge=1, le=65_535)]
Rate = Annotated[float, msgspec.Meta(ge=0, le=1e30)]
Fraction = Annotated[float, msgspec.Meta(ge=0, lt=1)]


class Group(Message, frozen=True):
    """Optimizer settings, as in `torch.optim`. No `parameters` means all that no other group names."""

    lr: Rate
    weight_decay: Rate = 0.0
    momentum: Fraction = 0.0
    nesterov: bool = False
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    eps: Rate = 1e-8
    parameters: tuple[Name, ...] = ()


class Privacy(Message, frozen=True):
    """DP-SGD: each record's gradient is clipped to `clip`, and their sum gets noise of `noise * clip`."""

    noise: Annotated[float, msgspec.Meta(ge=1e-3, le=1e6)]
    clip: Annotated[float, msgspec.Meta(ge=1e-6, le=1e6)]
    delta: Annotated[float, msgspec.Meta(gt=0, lt=1)]


class Plan(Message, frozen=True):
    shards: Count
    slices: Count
    epochs: Positive
    batch_size: Positive
    segment: Positive
    arithmetic: Name
    sampler: Name
    optimizer: Name
    groups: Annotated[tuple[Group, ...], msgspec.Meta(min_length=1)]
    schedule: Name
    aggregation: Name
    warmup: Fraction = 0.0
    clip: Rate = 0.0  # largest norm of a step's gradient; 0 leaves it alone
    micro_batches: Positive = 1  # equal parts of a batch, whose gradients are averaged
    vote_weights: Literal["equal", "size"] = "equal"
    keep: Literal["segments", "stages"] = "segments"
    privacy: Privacy | None = None
    learner: Name = NETWORK

    def __post_init__(self) -> None:
        if self.batch_size % self.micro_batches:
            raise ValueError("batch_size is not a multiple of micro_batches")
        if self.sampler in (PERMUTATIONS, POISSON) and (self.sampler == POISSON) != bool(self.privacy):
            raise ValueError("the sampler is poisson/1 exactly when the plan has `privacy`")
        if self.privacy and self.arithmetic == NATIVE:
            raise ValueError("a private plan needs portable arithmetic, whose sums keep the clipping bound")
        if self.privacy and (self.micro_batches > 1 or self.batch_size > LARGEST_PRIVATE_BATCH):
            raise ValueError(
                f"a private plan has no micro-batches, and batches of at most {LARGEST_PRIVATE_BATCH:,}"
            )
