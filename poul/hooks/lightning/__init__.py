"""Trains a run with a Lightning `Trainer`. Each stage is one of its epochs."""

from contextlib import ExitStack
from typing import Any

from lightning.pytorch import Callback, LightningDataModule, LightningModule, Trainer, callbacks
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.optim import Optimizer

from poul.hooks.adopted import adopting, refuse, replaced
from poul.hooks.lightning.afterwards import as_list, stand_for_release, without_checkpoints
from poul.hooks.lightning.optimizers import optimizer_problems, sealable
from poul.hooks.loaders import loader_problems
from poul.protocol.errors import InputError
from poul.protocol.plan import Plan
from poul.run import Run
from poul.trainer.session import Outcome

__all__ = ["fit", "settings"]

REFUSED_CALLBACKS = {
    callbacks.EarlyStopping: "seal patience=, which stops on held-out owners",
    callbacks.Timer: "leave out max_time; a run that is interrupted goes on from its last stage",
    callbacks.WeightAveraging: "the shards are averaged already",
    callbacks.StochasticWeightAveraging: "the shards are averaged already",
    callbacks.GradientAccumulationScheduler: "seal one count as micro_batches=",
    callbacks.BaseFinetuning: "freeze parameters before Run.create",
    callbacks.ModelPruning: "prune a copy of the release",
    callbacks.BatchSizeFinder: "find the batch size before Run.create",
    callbacks.LearningRateFinder: "find the learning rate before Run.create",
}


def fit(
    run: Run,
    trainer: Trainer,
    module: LightningModule,
    *,
    val_dataloaders: Any = None,
    datamodule: LightningDataModule | None = None,
    nonce: str | None = None,
) -> Outcome:
    """`trainer.fit(module)` on every stage that is owed, then the release. The run gives the batches.

    The run was sealed with `module`, or with the module inside it that `training_step` calls. Afterwards,
    a trainer's `test`, `validate` and `predict` on `module` use the latest release.
    """
    refuse(_unreplayable(trainer))
    with adopting(run, module, trainer.strategy.root_device, nonce) as adopted, ExitStack() as stack:
        loop = adopted.loop
        refuse(_against_plan(trainer, loop.plan))
        source = datamodule or module
        own_optimizers, own_loader = module.configure_optimizers, source.train_dataloader
        has_loader, own_callbacks = is_overridden("train_dataloader", source), module.configure_callbacks

        def configure_optimizers() -> Optimizer:
            refuse(optimizer_problems(module, own_optimizers, trainer, loop))
            return loop.optimizer

        def configure_callbacks() -> list[Callback]:
            trainer.callbacks = without_checkpoints(trainer.callbacks)  # type: ignore[attr-defined]
            given = without_checkpoints(as_list(own_callbacks()))
            refuse(_refused_callbacks(given))
            return given

        def train_dataloader() -> Any:
            if has_loader and adopted.stage is None:
                refuse(loader_problems(own_loader(), loop))
            return adopted.advance() or []

        def validate_if_stopped(*_: Any) -> None:
            if loop.guard().has_stopped:  # Lightning would wait for the batches that the stage has left out
                trainer.val_check_batch = 1

        stack.enter_context(loop.optimizer.register_step_post_hook(validate_if_stopped))
        epochs = trainer.current_epoch + len(loop.owed_steps)
        stack.enter_context(replaced(module, "configure_optimizers", configure_optimizers))
        stack.enter_context(replaced(module, "configure_callbacks", configure_callbacks))
        stack.enter_context(replaced(source, "train_dataloader", train_dataloader))
        stack.enter_context(replaced(trainer, "reload_dataloaders_every_n_epochs", 1))
        stack.enter_context(replaced(trainer.fit_loop, "max_epochs", epochs))
        if loop.owed_steps:
            trainer.fit(module, val_dataloaders=val_dataloaders, datamodule=datamodule)
        outcome = loop.finish()
    stand_for_release(run.path, trainer, module)
    return outcome


def settings(module: LightningModule, trainer: Trainer, *, steps: int | None = None) -> dict[str, Any]:
    """What the two mean to `Run.create`: the optimizer, its scheduler, the epochs, clipping and accumulation.

    `steps` counts the optimizer's steps in a whole training, for a scheduler that needs to know.
    """
    refuse(_unreplayable(trainer))
    if not trainer.max_epochs or trainer.max_epochs < 0:
        raise InputError("give the Trainer max_epochs, since the run is sealed with its epochs")
    found = sealable(module, module.configure_optimizers, trainer, trainer.max_epochs, steps)
    clipping = {"clip": trainer.gradient_clip_val} if trainer.gradient_clip_val else {}
    return {
        **found,
        **clipping,
        "epochs": trainer.max_epochs,
        "micro_batches": trainer.accumulate_grad_batches,
    }


def _unreplayable(trainer: Trainer) -> list[str]:
    cuts_short = "it would leave out steps, and a release needs them all; remove it"
    wrong = {
        f"precision={trainer.precision!r}: use '32-true'": trainer.precision != "32-true",
        "several devices: use devices=1 with the default strategy, or run.train(workers=)": (
            not isinstance(trainer.strategy, SingleDeviceStrategy)
        ),
        f"fast_dev_run: {cuts_short}": trainer.fast_dev_run,  # type: ignore[attr-defined]
        f"max_steps: {cuts_short}": trainer.max_steps != -1,
        f"limit_train_batches: {cuts_short}": repr(trainer.limit_train_batches) != "1.0",
        f"overfit_batches: {cuts_short}": trainer.overfit_batches,  # type: ignore[attr-defined]
        "gradient_clip_algorithm='value': clip by norm": trainer.gradient_clip_algorithm == "value",
    }
    return [problem for problem, found in wrong.items() if found] + _refused_callbacks(trainer.callbacks)  # type: ignore[attr-defined]


def _refused_callbacks(given: list[Callback]) -> list[str]:
    return [
        f"the callback {type(callback).__name__}: remove it; {remedy}"
        for callback in given
        for kind, remedy in REFUSED_CALLBACKS.items()
        if isinstance(callback, kind)
    ]


def _against_plan(trainer: Trainer, plan: Plan) -> list[str]:
    pairs = {
        ("max_epochs", "epochs"): (trainer.max_epochs or plan.epochs, plan.epochs),
        ("gradient_clip_val", "clip"): (trainer.gradient_clip_val or plan.clip, plan.clip),
        ("accumulate_grad_batches", "micro_batches"): (trainer.accumulate_grad_batches, plan.micro_batches),
    }
    return [
        f"{theirs}={found}, but the run was sealed with {ours}={sealed}: make them equal"
        for (theirs, ours), (found, sealed) in pairs.items()
        if found != sealed
    ]
