"""`Run`: a directory with a model, its log and its evidence. The commands are thin calls of it."""

import datetime
import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from poul.data import Records, Schema
from poul.data.people import RecordMetadata
from poul.data.records import PerItem
from poul.learners.family import BaseChoice, ClassWeights, ModelChoice
from poul.learners.keywords import ModelSettings
from poul.protocol.errors import InputError
from poul.protocol.layout import Task
from poul.store import timestamps
from poul.store.paths import Paths
from poul.store.people.intake import Forgotten
from poul.store.people.names import Similar, check_similar
from poul.store.register.directory import REGISTER_VARIABLE
from poul.store.register.enrolment import Enrolment
from poul.store.state import RunState, require_run
from poul.store.writer import Access
from poul.support.keys import Passphrase
from poul.trainer.operations import add, forget, join, proposal, repair, restore, seal, sync, upkeep
from poul.trainer.operations.export import Exported, export
from poul.trainer.operations.proposal import Data, RunOptions
from poul.trainer.operations.retire import Retiring, retire
from poul.trainer.operations.status import Status, status
from poul.trainer.outcome import Outcome, attempting, warn, warned
from poul.trainer.people.runs import Runs, open_run, writing
from poul.trainer.session import Session
from poul.trainer.succession.inheriting import inherit
from poul.trainer.train.coordinator import Compute, require_compute

if TYPE_CHECKING:
    from torch import Tensor, nn
    from torch.optim import Optimizer

    from poul.hooks.loop.stage import Stage

Location = str | PathLike[str]
Names = Iterable[str | int] | str | int


class Run:
    """Each method locks the run while it works, and first finishes whatever a crash interrupted."""

    def __init__(self, access: Access) -> None:
        """Use `create` or `open`."""
        self._access = access
        self.warnings: list[str] = []  # about the data and the plan, from `create`

    @classmethod
    def create(
        cls,
        path: Location,
        *,
        data: Data,
        ids: PerItem = None,
        owners: PerItem = None,
        aliases: PerItem = None,
        risks: PerItem = None,
        weights: PerItem = None,
        targets: Sequence[str] | str | int | None = None,
        task: Task | None = None,
        model: "nn.Module | str | None" = None,
        loss: "Callable[..., Tensor] | None" = None,
        base: BaseChoice = None,
        lora: int | None = None,
        max_length: int | None = None,
        init: Mapping[str, Any] | None = None,
        outputs: Sequence[str | int] | str | int | None = None,
        abstain: bool | None = None,
        encode_once: bool | None = None,
        optimizer: "Optimizer | str | None" = None,
        class_weights: ClassWeights | None = None,
        key: Location | None = None,
        passphrase: Passphrase = None,
        seed: int | None = None,
        await_nonce: bool = False,
        supersedes: Location | None = None,
        reset: Sequence[str] = (),
        rows_removed: bool = False,
        register: Location | Literal[False] | None = None,
        forgotten: Forgotten = "refuse",
        similar_names: Similar | None = None,
        timestamp_url: str | None = None,
        **settings: Unpack[ModelSettings],
    ) -> "Run":
        """Seal the plan, the model and the records. Training is still owed afterwards.

        `data` is a map-style data set of tensors, tuples or dicts, or the records of `poul.data.read`.
        Several `owners` or `aliases` are a list of columns, or lists of names by column.
        A network draws its records by their `weights`, which may be a `WeightedRandomSampler`.
        The `model` is `mlp` and its `optimizer` `adam`, unless given.
        With `supersedes`, what that run was given is inherited, unless it is given again or named in `reset`.
        The module's present weights are not used, except those of a `base`. docs/spec/python.md has the rest.
        """
        shared = None if register is False else _named_register(register)
        run = cls(Access(Path(path), _optional_path(key), passphrase, shared))
        seal.require_free(run.path)
        authority = None if timestamp_url is None else timestamps.check_authority(timestamp_url)
        choice = ModelChoice(
            model,
            settings if optimizer is None else {**settings, "optimizer": optimizer},
            class_weights,
            loss=loss,
            base=base,
            lora=lora,
            init=init,
            outputs=outputs,
            abstain=abstain,
            encode_once=encode_once,
        )
        options = RunOptions(
            choice,
            RecordMetadata(ids, owners, risks, aliases, weights),
            targets=targets,
            task=task,
            max_length=max_length,
            seed=seed,
            await_nonce=await_nonce,
            supersedes=_optional_path(supersedes),
            rows_removed=rows_removed,
            register=False if register is False else shared,
            forgotten=_policy(forgotten),
            similar_names=check_similar(similar_names),
        )
        options, run.warnings = inherit(data, options, [reset] if isinstance(reset, str) else reset)
        run.warnings += seal.seal(run._access, proposal.propose(data, options))
        if authority:
            timestamps.remember_authority(run.path, authority)
        with writing(run._access) as writer:
            timestamps.request_timestamp(run.path)
        run.warnings += writer.warnings
        warn(run.warnings)
        return run

    @classmethod
    def open(
        cls,
        path: Location,
        *,
        key: Location | None = None,
        passphrase: Passphrase = None,
        base: Location | None = None,
        register: Location | None = None,
    ) -> "Run":
        """`key`, `base` and `register` are needed only if they have moved. The base's place is remembered."""
        require_run(Paths(Path(path)))
        if base is not None:
            repair.relocate_base(Path(path), base)
        return cls(Access(Path(path), _optional_path(key), passphrase, _named_register(register)))

    @property
    def path(self) -> Path:
        return self._access.root

    @property
    def register(self) -> Path | None:
        """Where the run's register is, or should be. A temporary run has none."""
        directory = Enrolment(Paths(self.path), self._access.register).directory
        return directory.path if directory else None

    def train(self, *, nonce: str | None = None, **compute: Unpack[Compute]) -> Outcome:
        """Train every stage that is owed, and release. After `await_nonce`, give the nonce once."""
        require_compute(compute)
        with attempting(self.path), Session.exclusive(self._access, nonce=nonce) as session:
            return warned(session.release(**compute))

    def stages(self, *, nonce: str | None = None, device: str = "cpu") -> "Generator[Stage, None, None]":
        """The stages that are owed, for your own loop. The end of the last makes the release.

        A loop that leaves the plan gets a `Departure`. The run is locked until the generator is closed.
        """
        from poul.hooks.loop.owed import stages

        return stages(self._access, device, nonce)

    def forget(
        self,
        *,
        ids: Names = (),
        owners: Names = (),
        aliases: Mapping[str, Names] | None = None,
        rows: Names = (),
        receipts: Location = "receipts",
        received: datetime.date | str | None = None,
        ticket: str = "",
        defer: bool = False,
        dry_run: bool = False,
        ignore_unknown: bool = False,
        similar_names: Similar | None = None,
        **compute: Unpack[Compute],
    ) -> Outcome:
        """Log a request and write a receipt for each person; unless deferred, honour all that is pending.

        It reaches every run of the register. `aliases` go by column, and `rows` are for a run without ids.
        With `dry_run`, the outcome's `matched` and `owed_steps` say what it would take.
        """
        selection = forget.Selection.of(
            owners=owners, aliases=aliases, ids=ids, rows=rows, similar=similar_names
        )
        options = forget.ForgetOptions(selection, received, ticket, Path(receipts), defer, ignore_unknown)
        if dry_run:
            require_compute(compute)
            return warned(forget.dry_run_around(self._access, options))
        return warned(forget.forget(self._access, options, compute))

    def add(
        self,
        data: Data,
        *,
        ids: PerItem = None,
        owners: PerItem = None,
        aliases: PerItem = None,
        weights: PerItem = None,
        forgotten: Forgotten = "refuse",
        similar_names: Similar | None = None,
        defer: bool = False,
        **compute: Unpack[Compute],
    ) -> Outcome:
        """Append the records to the open last slice, and train it. That also honours pending requests."""
        metadata = RecordMetadata(ids, owners, aliases=aliases, weights=weights)

        def read() -> Records:
            return proposal.further_records(data, metadata, self.schema, self.path)

        policy, similar = _policy(forgotten), check_similar(similar_names)
        return warned(add.add(self._access, read, policy, similar, defer, compute))

    def sync(
        self,
        data: Data,
        *,
        ids: PerItem = None,
        owners: PerItem = None,
        aliases: PerItem = None,
        weights: PerItem = None,
        dry_run: bool = False,
        confirm_removal: bool = False,
        similar_names: Similar | None = None,
        defer: bool = False,
        **compute: Unpack[Compute],
    ) -> Outcome:
        """Make the run hold what `data`, the whole table, holds now: one revision and one retraining.

        The outcome counts the records that were `added`, `changed`, `removed` and `kept_out`.
        """
        metadata = RecordMetadata(ids, owners, aliases=aliases, weights=weights)

        def read() -> Records:
            return proposal.further_records(data, metadata, self.schema, self.path)

        options = sync.SyncOptions(check_similar(similar_names), confirm_removal, defer, dry_run)
        return warned(sync.sync(self._access, read, options, compute))

    def take_back(
        self,
        *,
        ids: Names = (),
        owners: Names = (),
        aliases: Mapping[str, Names] | None = None,
        rows: Names = (),
        similar_names: Similar | None = None,
    ) -> Outcome:
        """Let them into later data again, after new consent. Every run of the register logs the return."""
        selection = forget.Selection.of(
            owners=owners, aliases=aliases, ids=ids, rows=rows, similar=similar_names
        )
        return warned(forget.take_back(Runs.around(open_run(self._access)), selection)[str(self.path)])

    def join(self, register: Location | None = None, *, ids_are_people: bool = False) -> Outcome:
        """Move the run into that register. `ids_are_people` is for a run that was recorded without owners."""
        return warned(join.join(self._access, _optional_path(register), ids_are_people))

    def retire(self, *, abandon: bool = False) -> Retiring:
        """Close the log, and erase the model and the records. With `abandon`, even if no run takes over."""
        done = retire(self._access, abandon)
        warn(done.warnings)
        return done

    def restore(self, log: Location | None = None, **compute: Unpack[Compute]) -> Outcome:
        """Make this backup or copy the live run. The newest `log` is needed only if the register is lost."""
        return warned(restore.restore(self._access, _optional_path(log), compute))

    def repair(self, *, accept_losses: bool = False, **compute: Unpack[Compute]) -> Outcome:
        """Read every file, and recompute what is damaged. `accept_losses` withdraws records that are lost."""
        return warned(repair.repair(self._access, accept_losses, compute))

    def upgrade(self, **compute: Unpack[Compute]) -> Outcome:
        """Migrate an older run now, as the next call that signs would. Its receipts stay valid."""
        return warned(upkeep.upgrade(self._access, compute))

    def rotate(self, key: Location | None = None, *, passphrase: Passphrase = None) -> Status:
        """Sign from now on with the key in that file, or with a fresh one kept in the run."""
        upkeep.rotate(self._access, _optional_path(key), passphrase)
        self._access = Access(self.path, None, passphrase, self._access.register)
        return self.status()

    def timestamp(self, url: str | None = None) -> Status:
        """Wait for an RFC 3161 token of the newest head. With `url`, use that authority from now on."""
        upkeep.await_timestamp(self._access, url)
        return self.status()

    def export(self, out: Location, *, challenge: Location | None = None, device: str = "cpu") -> Exported:
        """Write one ZIP for an auditor: all evidence of the latest release, or what the challenge needs."""
        return export(self._access, Path(out), _optional_path(challenge), device=device)

    def status(self, *, check: bool = False) -> Status:
        """With `check`, read every file and list the damage, changing nothing."""
        return status(self._access, check)

    @property
    def schema(self) -> Schema:
        """For `poul.data.read_as`, which reads further files as the first was read."""
        return RunState(Paths(self.path)).schema


def _optional_path(location: Location | None) -> Path | None:
    return None if location is None else Path(location)


def _named_register(location: Location | None) -> Path | None:
    return _optional_path(location or os.environ.get(REGISTER_VARIABLE) or None)


def _policy(forgotten: Forgotten) -> Forgotten:
    if forgotten not in ("refuse", "skip"):
        raise InputError(
            f"`forgotten` is 'refuse' or 'skip', not {forgotten!r}. To correct records, use sync(); "
            "to let someone in again, take_back()"
        )
    return forgotten
