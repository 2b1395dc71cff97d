"""Trains a run with the Transformers `Trainer`. Each stage is one of its epochs."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn
from torch.optim import Optimizer
from transformers import TrainerCallback, TrainingArguments
from transformers.trainer_utils import SaveStrategy

from poul.capture.language import class_ends_with, continues_texts
from poul.capture.optimizers import differences
from poul.engine.network.accumulation import token_labels
from poul.hooks.adopted import TURNED_OFF, Adopted, adopting, refuse, replaced
from poul.hooks.loaders import OWN_ORDER
from poul.hooks.loop.mirror import same
from poul.hooks.loop.optimizer import PlannedOptimizer
from poul.hooks.loop.owed import Loop
from poul.hooks.release import HeldRelease
from poul.protocol.errors import InputError
from poul.protocol.files.evidence import MODEL
from poul.run import Run
from poul.support import disk
from poul.trainer.session import Outcome, register_copy

__all__ = ["Trainer", "settings"]

SCHEDULES = {
    "constant": "constant",
    "constant_with_warmup": "constant",
    "linear": "linear",
    "cosine": "cosine",
}
OPTIMIZERS = ("adamw_torch", "adamw_torch_fused", "sgd")
# The endings of the other classes whose loss is a mean over tokens.
LABELLING_TOKENS = ("ForMaskedLM", "ForTokenClassification", "ForConditionalGeneration")
FLOAT32 = "a run computes in float32"
ONE_DEVICE = "use one device, or run.train(workers=)"
# Arguments that must be off, and why or what to do instead.
REFUSED = {
    "fp16": FLOAT32,
    "bf16": FLOAT32,
    "fp16_full_eval": FLOAT32,
    "bf16_full_eval": FLOAT32,
    "deepspeed": ONE_DEVICE,
    "fsdp": ONE_DEVICE,
    "torch_compile": "the sealed program runs in the model's place",
    "use_liger_kernel": "the sealed program runs in the model's place",
    "activation_checkpointing": "save memory with gradient_accumulation_steps",
    "auto_find_batch_size": "the batch size is sealed",
    "label_smoothing_factor": "put smoothing in the `loss` of Run.create",
    "neftune_noise_alpha": "add the noise in the model, with torch.rand",
    "lr_scheduler_kwargs": "the schedules have no further settings",
    "load_best_model_at_end": "the release is each shard's last step",
    "enable_jit_checkpoint": "an interrupted run goes on from its last stage",
    "push_to_hub": "publish the run's model.safetensors",
}
# The run does their work, so a subclass's own would be passed over.
REPLACED_METHODS = {
    "get_train_dataloader": OWN_ORDER,
    "_get_train_sampler": OWN_ORDER,
    "create_scheduler": "set lr_scheduler_type to constant, linear or cosine",
}
JOINED_SHARDS = (
    "from_pretrained() cannot read a release whose shards vote, so {0} holds poul's own file. "
    "Load it with poul.load(), merge LoRA's shards with `poul convert`, or seal shards=1"
)


def settings(model: nn.Module, args: TrainingArguments) -> dict[str, Any]:
    """What `args` mean to `Run.create`: the optimizer, epochs, batches, clipping and schedule."""
    refuse(_unreplayable(args))
    kind, options = transformers.Trainer.get_optimizer_cls_and_kwargs(args)
    decayed = transformers.Trainer.get_decay_parameter_names(None, model)  # type: ignore[arg-type]
    groups = [
        {
            "params": [p for n, p in model.named_parameters() if (n in decayed) == decays],
            "weight_decay": decay,
        }
        for decays, decay in ((True, args.weight_decay), (False, 0.0))
    ]
    weighing = _accumulation(model) if args.gradient_accumulation_steps > 1 else ""
    return {
        "optimizer": kind(groups, **options),
        **_plan_settings(args),
        **({"accumulation": weighing} if weighing else {}),
    }


def _accumulation(model: Any) -> str:
    """How the Trainer weighs accumulated batches, if the model's loss is a mean over tokens."""
    if continues_texts(model):
        return "next-tokens"
    return "tokens" if class_ends_with(model, LABELLING_TOKENS) else ""


class Trainer(transformers.Trainer):
    """`train()` trains every stage that `run` owes, and releases. Training batches come from the run."""

    def __init__(self, *arguments: Any, run: Run, nonce: str | None = None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.run, self._nonce = run, nonce
        self.outcome: Outcome | None = None  # of the last `train()`
        problems = _unreplayable(self.args)
        if self.model_init is not None:
            problems.append("model_init: pass the model that the run was sealed with")
        if self.lr_scheduler is not None:
            problems.append("a scheduler of your own: set lr_scheduler_type to constant, linear or cosine")
        if any(isinstance(c, transformers.EarlyStoppingCallback) for c in self.callback_handler.callbacks):
            problems.append(
                "EarlyStoppingCallback: remove it; seal patience=, which stops on held-out owners"
            )
        refuse(problems + self._own_methods())
        self._is_training = False
        if self.args.save_strategy != "no":
            warnings.warn(TURNED_OFF.format("save_strategy", "save_strategy='no'"), stacklevel=2)

    def train(self, resume_from_checkpoint: Any = None, trial: Any = None, **options: Any) -> Any:  # type: ignore[override]
        if resume_from_checkpoint or trial is not None:
            raise InputError(
                "a run cannot start from a Trainer's checkpoint or trial; "
                "call train() without one, and it goes on from the run's last finished stage"
            )
        refuse(self._own_methods())
        assert self.model is not None
        with adopting(self.run, self.model, self.args.device, self._nonce) as adopted, ExitStack() as stack:
            loop = adopted.loop
            refuse(self._against_plan(loop))
            result = transformers.trainer_utils.TrainOutput(0, 0.0, {})
            for name, value in self._stand_ins(adopted).items():
                stack.enter_context(replaced(self, name, value))
            stack.enter_context(replaced(self.args, "save_strategy", SaveStrategy.NO))
            stack.callback(self.remove_callback, _StagesAsEpochs)
            self.callback_handler.callbacks.insert(0, _StagesAsEpochs(adopted))
            if loop.owed_steps:
                result = super().train(**options)
            self.outcome = loop.finish()
        HeldRelease(self.run.path, self.model)
        return result

    def evaluation_loop(self, *arguments: Any, **options: Any) -> Any:
        """Outside training, `evaluate` and `predict` use the latest release."""
        if self._is_training or not (self.run.path / MODEL).exists():
            return super().evaluation_loop(*arguments, **options)
        assert self.model is not None
        with HeldRelease(self.run.path, self.model).answering():
            return super().evaluation_loop(*arguments, **options)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Saves the latest release. `poul status` lists the copy once it holds someone who has left."""
        if self._is_training:
            raise InputError(
                "in training the model holds one unfinished shard; call save_model() after train()"
            )
        assert self.model is not None
        out = Path(output_dir or self.args.output_dir or "")
        if out.resolve().is_relative_to(self.run.path.resolve()):
            raise InputError(
                f"{out} is inside the run, where nothing may outlast a forget(); choose another place"
            )
        held = HeldRelease(self.run.path, self.model)
        if held.is_whole:
            super().save_model(str(out), _internal_call)
        else:
            disk.make_directory(out)
            disk.replace(out / MODEL, (self.run.path / MODEL).read_bytes())
            warnings.warn(JOINED_SHARDS.format(out), stacklevel=2)
        register_copy(self.run.path, out, held.file.commitment())

    def _own_methods(self) -> list[str]:
        return [
            f"your own {name}(): {remedy}"
            for name, remedy in REPLACED_METHODS.items()
            if name in vars(self) or getattr(type(self), name) is not getattr(transformers.Trainer, name)
        ]

    def _stand_ins(self, adopted: Adopted) -> dict[str, Any]:
        loop, plan = adopted.loop, adopted.loop.plan
        longest, steps = max(loop.owed_steps, default=0), sum(loop.owed_steps)
        seen = steps * plan.batch_size
        sizes = (
            len(loop.owed_steps),
            longest,
            seen,
            seen,
            plan.batch_size,
            longest * plan.micro_batches,
            steps,
        )
        return {
            "_is_training": True,
            "_save_checkpoint": lambda *_: None,  # should a callback ask for one
            "optimizer": loop.optimizer,
            "lr_scheduler": _PlannedSchedule(loop.optimizer),
            "get_train_dataloader": lambda: _Batches(adopted, self.data_collator),
            "set_initial_training_values": lambda *_: sizes,
            "training_step": partial(_weighed, self.training_step, loop),
            # The plan weighs the micro-batches, so each gives the mean of its own losses.
            "model_accepts_loss_kwargs": False,
            "loss_is_scaled_for_ga": False,
        }

    def _against_plan(self, loop: Loop) -> list[str]:
        plan, layout = loop.plan, loop.program.layout
        sealed = {name: getattr(plan, name) for name in _plan_settings(self.args)}
        sealed["schedule"] = plan.schedule.partition("/")[0]
        problems = [
            f"the arguments mean {name}={value!r}, but the run was sealed with {sealed[name]!r}"
            for name, value in _plan_settings(self.args).items()
            if value != sealed[name]
        ]
        with replaced(self, "optimizer", self.optimizer):
            problems += differences(self.create_optimizer(), loop.model, loop.program, plan)
        problems = [f"{problem}: seal the run with **settings(model, args)" for problem in problems]
        weighs = token_labels(layout) and plan.micro_batches > 1 and self.model_accepts_loss_kwargs
        if weighs and not plan.accumulation:
            meant = _accumulation(self.model) or "tokens"
            problems.append(
                "gradient_accumulation_steps with a label for each token: the Trainer weighs each batch by "
                f"its count of labels, so seal the run with accumulation={meant!r}"
            )
        return problems


def _weighed(training_step: Any, loop: Loop, *arguments: Any, **options: Any) -> Any:
    """What the Trainer adds up and logs. A batch without labels has the loss NaN, and no share."""
    weight = loop.guard().share * loop.plan.micro_batches
    loss = training_step(*arguments, **options)
    return loss * weight if weight else torch.zeros_like(loss)


def _plan_settings(args: TrainingArguments) -> dict[str, Any]:
    schedule = transformers.SchedulerType(args.lr_scheduler_type).value
    return {
        "epochs": int(args.num_train_epochs),
        "batch_size": args.per_device_train_batch_size * args.gradient_accumulation_steps,
        "micro_batches": args.gradient_accumulation_steps,
        "clip": max(0.0, args.max_grad_norm or 0.0),
        "schedule": SCHEDULES[schedule],
        "warmup": 0.0 if schedule == "constant" else args.warmup_steps,
    }


def _unreplayable(args: TrainingArguments) -> list[str]:
    schedule = transformers.SchedulerType(args.lr_scheduler_type).value
    optimizer = transformers.training_args.OptimizerNames(args.optim).value
    sampling = getattr(args, "train_sampling_strategy", "random")
    by_share = "shards and stages differ in their number of steps"
    wrong = {f"{name}: leave it off; {why}": getattr(args, name, None) for name, why in REFUSED.items()} | {
        f"several devices: {ONE_DEVICE}": args.world_size > 1 or args.n_gpu > 1,
        f"max_steps: set num_train_epochs; {by_share}": args.max_steps > 0,
        f"warmup_steps: give a fraction below 1; {by_share}": args.warmup_steps >= 1,
        "num_train_epochs: give a whole number": args.num_train_epochs != int(args.num_train_epochs),
        f"lr_scheduler_type={schedule!r}: use {', '.join(SCHEDULES)}": schedule not in SCHEDULES,
        f"train_sampling_strategy={sampling!r}: {OWN_ORDER}": sampling != "random",
        f"optim={optimizer!r}: use {', '.join(OPTIMIZERS)}": optimizer not in OPTIMIZERS,
    }
    return [problem for problem, found in wrong.items() if found]


class _Batches:
    """Those of the stage in training. They do not go through the collator, so it must have nothing to add."""

    def __init__(self, adopted: Adopted, collator: Any) -> None:
        self._adopted, self._collator, self._checked = adopted, collator, False

    def __iter__(self) -> Iterator[Mapping[str, torch.Tensor]]:
        for batch in self._adopted.stage or ():
            if not self._checked:
                self._check(batch)
            yield batch

    def _check(self, batch: object) -> None:
        if not isinstance(batch, Mapping):
            raise InputError("the Trainer needs items that are dicts; seal the run with such a data set")
        cut = self._adopted.loop.program.cut
        if not all(map(self._is_kept, _texts(batch, cut) if cut else [batch])):
            refuse(
                ["the data collator changes the batches: mask, shift or pad the data set before Run.create"]
            )
        self._checked = True

    def _is_kept(self, batch: Mapping[str, torch.Tensor]) -> bool:
        rows = zip(*(tensor.tolist() for tensor in batch.values()), strict=True)
        collated = self._collator([dict(zip(batch, row, strict=True)) for row in rows])
        for name in self._adopted.loop.program.cut if collated.keys() == batch.keys() else ():
            collated[name] = collated[name][:, : batch[name].shape[1]]
        return collated.keys() == batch.keys() and all(same(collated[n], t) for n, t in batch.items())


def _texts(batch: Mapping[str, torch.Tensor], cut: Sequence[str]) -> Iterator[dict[str, torch.Tensor]]:
    """Each as a batch of one, without poul's padding, for which the collator may have another token."""
    for row, mask in enumerate(batch[cut[0]]):
        length = int(mask.nonzero().max()) + 1 if mask.any() else len(mask)
        yield {n: t[row : row + 1, :length] if n in cut else t[row : row + 1] for n, t in batch.items()}


class _StagesAsEpochs(TrainerCallback):
    def __init__(self, adopted: Adopted) -> None:
        self._adopted, self._begun = adopted, 0

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._adopted.advance()
        self._begun += 1

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        guard = self._adopted.loop.guard()
        state.epoch = self._begun - 1 + guard.done / guard.steps.schedule.steps
        control.should_epoch_stop |= guard.finished


class _PlannedSchedule:
    """What the Trainer asks of a scheduler, to log it. The plan sets the rates."""

    def __init__(self, optimizer: PlannedOptimizer) -> None:
        self._rates = [0.0]
        optimizer.register_step_pre_hook(self._note)

    def _note(self, optimizer: Optimizer, *_: Any) -> None:
        self._rates = [group["lr"] for group in optimizer.param_groups]

    def get_last_lr(self) -> list[float]:
        return self._rates

    def step(self) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}
