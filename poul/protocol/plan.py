"""Every choice about training, fixed by the seal. Each algorithm is named with its version."""

from typing import Annotated, Literal

import msgspec

from poul.protocol.wire import Message, Name, Natural, Positive

LINEAR = "linear/1"
NETWORK = "network/1"
TREES_1, TREES = "trees/1", "trees/2"
PORTABLE = "portable/1"
NATIVE = "native/1"
PERMUTATIONS, NEWEST_FIRST = "permutations/1", "permutations/2"
POISSON = "poisson/1"
ROUNDS = "rounds/1"
DRAWN = "drawn/1"
LARGEST_PRIVATE_BATCH = 2**16  # the sum of its clipped gradients must fit 64 bits

_BATCH_SAMPLERS = (PERMUTATIONS, NEWEST_FIRST, POISSON)
_NETWORK_FIELDS = ("batch_size", "optimizer", "groups", "schedule", "aggregation")

Count = Annotated[int, msgspec.Meta(ge=1, le=65_535)]
Step = Annotated[int, msgspec.Meta(ge=0, le=2**31)]
Rate = Annotated[float, msgspec.Meta(ge=0, le=1e30)]
Fraction = Annotated[float, msgspec.Meta(ge=0, lt=1)]


class ParameterGroup(Message, frozen=True):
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
    """A field that is 0 or empty is absent. A network needs all down to `aggregation`."""

    shards: Count
    slices: Count
    epochs: Positive  # for trees, the rounds of a shard
    batch_size: Natural = 0
    segment: Natural = 0
    arithmetic: Name = ""
    sampler: Name = ""
    optimizer: Name = ""
    groups: tuple[ParameterGroup, ...] = ()
    schedule: Name = ""
    aggregation: Name = ""
    warmup: Fraction = 0.0
    clip: Rate = 0.0  # largest norm of a step's gradient; 0 leaves it alone
    micro_batches: Positive = 1  # equal parts of a batch, whose gradients are averaged
    vote_weights: Literal["equal", "size"] = "equal"
    keep: Literal["segments", "stages"] = "segments"
    privacy: Privacy | None = None
    learner: Name = NETWORK
    # A scheduler's steps, each with a factor for the learning rate. Straight lines join them.
    curve: Annotated[tuple[tuple[Step, Rate], ...], msgspec.Meta(max_length=1024)] = ()
    ema: Fraction = 0.0  # the decay of the moving average of the weights that is released; 0 for none
    accumulation: Name = ""  # how micro-batches are weighed; absent if equally
    holdout: Fraction = 0.0  # the share of the owners whose records only judge when to stop
    patience: Annotated[int, msgspec.Meta(ge=0, le=2**30)] = 0  # passes without a gain, until a network stops
    balanced: bool = False  # a network draws every class equally often
    weighted: bool = False  # a network draws each record in proportion to its weight

    def __post_init__(self) -> None:
        self._check_fields()
        self._check_drawing()
        steps = [step for step, _ in self.curve]
        if steps != sorted(set(steps)) or any(steps[:1]):
            raise ValueError("the curve's steps do not ascend from 0")
        if self.batch_size % self.micro_batches:
            raise ValueError("batch_size is not a multiple of micro_batches")
        if self.accumulation and self.micro_batches == 1:
            raise ValueError("`accumulation` weighs micro-batches, and there is only one")
        if self.sampler in _BATCH_SAMPLERS and (self.sampler == POISSON) != bool(self.privacy):
            raise ValueError("the sampler is poisson/1 exactly when the plan has `privacy`")
        if self.privacy and self.arithmetic == NATIVE:
            raise ValueError("a private plan needs portable arithmetic, whose sums keep the clipping bound")
        if self.privacy and (self.micro_batches > 1 or self.batch_size > LARGEST_PRIVATE_BATCH):
            raise ValueError(
                f"a private plan has no micro-batches, and batches of at most {LARGEST_PRIVATE_BATCH:,}"
            )

    def _check_drawing(self) -> None:
        is_drawn = self.sampler == DRAWN
        must_draw = bool(self.patience or self.balanced or self.weighted)
        if is_drawn != must_draw or (is_drawn and self.learner != NETWORK):
            raise ValueError(
                f"the sampler is {DRAWN} exactly when a network has `patience` or is `balanced` or `weighted`"
            )
        if is_drawn and self.privacy:
            raise ValueError("a private plan has neither early stopping nor balanced or weighted batches")
        if self.balanced and self.weighted:
            raise ValueError("batches are drawn either by the records' weights or `balanced`, not both")
        if self.learner == NETWORK and bool(self.holdout) != bool(self.patience):
            raise ValueError("a network has `holdout` exactly when it has `patience`")
        if self.patience and self.arithmetic == NATIVE:
            raise ValueError("early stopping needs portable arithmetic, since rounding could move the stop")

    def _check_fields(self) -> None:
        needed = ["segment", "arithmetic", "sampler"]
        needed += ["batch_size"] if self.sampler in _BATCH_SAMPLERS else []
        needed += _NETWORK_FIELDS if self.learner == NETWORK else []
        for name in needed:
            if not getattr(self, name):
                raise ValueError(f"`{name}` is missing, empty or 0")
        if self.learner == NETWORK and self.sampler == ROUNDS:
            raise ValueError(f"a network does not take the sampler {ROUNDS}")
        if self.learner in (TREES_1, TREES):
            given = [
                name
                for name in (*_NETWORK_FIELDS, "warmup", "clip", "privacy", "curve", "ema", "accumulation")
                if getattr(self, name)
            ]
            if given or self.micro_batches > 1:
                raise ValueError(f"trees have no `{given[0] if given else 'micro_batches'}`")
