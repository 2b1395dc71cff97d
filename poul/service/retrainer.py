"""When a run is retrained, and what follows a release. Both run in other processes, so no request waits."""

import datetime
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from poul.protocol.errors import PoulError
from poul.protocol.files import evidence
from poul.service.errors import describe_error, log
from poul.service.progress import Progress
from poul.service.served import ServedRegister, ServedRun
from poul.service.settings import HOUR, TOKEN_VARIABLE, Settings
from poul.support.web import LOG_TOKEN_VARIABLE
from poul.trainer.session import Access, Busy, Session

RETRY_SECONDS = 60
POLL_SECONDS = 0.1
KEPT_OUTPUT_BYTES = 2000
SECRETS = (TOKEN_VARIABLE, LOG_TOKEN_VARIABLE, "POUL_PASSPHRASE", "POUL_NEW_PASSPHRASE")
RETRAINING, DEPLOYING = "retraining", "deploying"
NO_COMMAND = (
    "the service had --after-release before, so its release waits for that command. Give it again, "
    "or give `--after-release true` if nothing has to be deployed"
)


class CommandFailed(PoulError):
    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = output


@dataclass(frozen=True)
class Failure:
    cause: str
    output: str  # the end of what the command wrote
    next_try: float


def start_of(day: datetime.date) -> float:
    return datetime.datetime.combine(day, datetime.time(), datetime.UTC).timestamp()


class Retrainer:
    """Of one run. `turn` is shared by all runs, so that only one trains at a time."""

    def __init__(
        self,
        origin: str,
        register: ServedRegister,
        progress: Progress,
        settings: Settings,
        turn: threading.Lock,
        stop: threading.Event,
    ) -> None:
        self.origin, self._register, self._progress = origin, register, progress
        self._settings, self._turn, self._stop = settings, turn, stop
        self.doing: str | None = None
        self.failures: dict[str, Failure] = {}  # by step, of its last attempt
        # By step, on the monotonic clock.
        self._due_since: dict[str, float] = {}
        self._retry_at: dict[str, float] = {}
        self._is_hurried = False  # since the present attempt began

    def start_for(self, due: datetime.date | None) -> float:
        """When the retraining begins that honours a request that is due on this day."""
        planned = self._progress.of(self.origin).next_retraining
        return planned if due is None else min(planned, start_of(due) - self._settings.margin)

    def next_start(self) -> float:
        return self.start_for(self._progress.next_due(self.origin))

    def end_for(self, due: datetime.date) -> float:
        """A generous guess: the retraining that is under way may have to end first."""
        return max(time.time(), self.start_for(due)) + self._allowance()

    def _allowance(self) -> float:
        return max(HOUR, 2 * self._progress.of(self.origin).retraining_seconds)

    def is_stuck(self) -> bool:
        """As when a command never lets go of the run, or a retraining hangs."""
        since = min(list(self._due_since.values()), default=time.monotonic())
        return time.monotonic() - since > max(self._settings.every, self._allowance())

    def hurry(self) -> None:
        self._progress.plan_retraining(self._progress.of(self.origin), time.time())
        self._is_hurried = True
        self._retry_at.clear()

    def work(self) -> None:
        """A release is deployed before the next retraining begins, so a steady flow delays no deployment."""
        for step, action in ((DEPLOYING, self._deploy), (RETRAINING, self._retrain)):
            self._register.refresh()
            run = self._register.runs.get(self.origin)
            if not run or time.monotonic() < self._retry_at.get(step, 0) or self._stop.is_set():
                continue
            self._due_since.setdefault(step, time.monotonic())
            self._is_hurried = False
            try:
                action(run)
                self.failures.pop(step, None)
            except Busy:  # a command is at work, and its release will be noticed
                return
            except Exception as error:
                if not self._stop.is_set():
                    self._fail(run, step, error)
            finally:
                self.doing = None
            del self._due_since[step]

    def _fail(self, run: ServedRun, step: str, error: Exception) -> None:
        output = error.output if isinstance(error, CommandFailed) else ""
        pause = 0 if self._is_hurried else RETRY_SECONDS
        self._retry_at[step] = time.monotonic() + pause
        self.failures[step] = Failure(describe_error(error), output, time.time() + pause)
        log.error("%s: %s failed: %s %s", run.name, step, describe_error(error), output)

    def _access(self, run: ServedRun) -> Access:
        settings = self._settings
        return Access(
            run.view.root, settings.key, settings.passphrase, self._register.path, may_lack_key=True
        )

    def _retrain(self, run: ServedRun) -> None:
        """A run's first training is for its own command. A lost model is made again at once."""
        before, began, seconds = self._progress.of(self.origin), time.time(), None
        if began < self.next_start() and not _lacks_model(run):
            return
        if (run.view.owes_release and run.view.release) or _lacks_model(run):
            with self._turn:
                Session.require_idle(self._access(run))
                self.doing, began = RETRAINING, time.time()
                log.info("%s: retraining", run.name)
                self._release(run)
                _require_model(run)
            seconds = time.time() - began
            self._retry_at.pop(DEPLOYING, None)
        elif began < before.next_retraining:
            return
        self._progress.plan_retraining(before, began + self._settings.every, seconds)

    def _release(self, run: ServedRun) -> None:
        """`poul forget` goes on to the register's other runs. Their faults are for their own retrainers."""
        try:
            self._forget(run)
        except PoulError as error:
            with self._register.appending():
                now = self._register.runs.get(self.origin)
            if self._stop.is_set() or not now or now.view.release == run.view.release:
                raise
            log.warning("%s is released, though %s", run.name, error)

    def _forget(self, run: ServedRun) -> None:
        """If the service is killed, this process still ends its work, and the next service notices."""
        settings = self._settings
        options = {**settings.compute, "receipts": settings.receipts, "key": settings.key}
        command = [sys.executable, "-P", "-m", "poul", "forget", str(run.view.root)]
        command += [f"--{name}={value}" for name, value in options.items() if value]
        passphrase = settings.passphrase() if callable(settings.passphrase) else settings.passphrase
        said = self._run(command, "`poul forget`", {"POUL_PASSPHRASE": passphrase or ""}, None)
        log.info("%s: %s", run.name, said)

    def _deploy(self, run: ServedRun) -> None:
        """Also a release that the command line made. Its requests are completed only after this."""
        before, command = self._progress.of(self.origin), self._settings.after_release
        if run.view.release in (0, before.release):
            return
        if before.deploys and not command:
            raise PoulError(NO_COMMAND)
        with Session.exclusive(self._access(run), self._settings.receipts) as session:
            release, served = session.book.release_index, session.book.served
            _require_model(run)
        self.doing = DEPLOYING
        if command:
            variables = {"POUL_RUN": str(run.view.root), "POUL_MODEL": str(run.view.root / evidence.MODEL)}
            if said := self._run(command, "--after-release", variables, self._settings.command_timeout):
                log.info("%s: %s", run.name, said)
        with self._register.appending():  # so that the mirror has that release
            self._progress.deploy(before, release, served, by_command=bool(command))
        log.info("%s: the release in entry %d is deployed", run.name, release)

    def _run(
        self, command: str | Sequence[str], name: str, variables: dict[str, str], seconds: float | None
    ) -> str:
        """Returns the end of its output, or raises `CommandFailed`."""
        environment = {name: value for name, value in os.environ.items() if name not in SECRETS} | variables
        began, fault = time.monotonic(), None
        with tempfile.TemporaryFile() as output:
            with subprocess.Popen(
                command,
                shell=isinstance(command, str),
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            ) as process:
                while process.poll() is None and not fault:
                    is_late = seconds is not None and time.monotonic() - began > seconds
                    if self._stop.wait(POLL_SECONDS) or is_late:
                        _kill(process)
                        fault = f"{name} took longer than --command-timeout, and was ended"
            output.seek(max(0, output.seek(0, os.SEEK_END) - KEPT_OUTPUT_BYTES))
            said = output.read().decode(errors="replace").strip()
        if fault or process.returncode:
            raise CommandFailed(fault or f"{name} exited with {process.returncode}", said)
        return said


def _lacks_model(run: ServedRun) -> bool:
    """As a backup does that has caught up with a later release. It also has the records of whoever left."""
    return bool(run.view.release) and not (run.view.root / evidence.MODEL).exists()


def _require_model(run: ServedRun) -> None:
    """A command that finds no model may well succeed, and leave the old one in use."""
    if _lacks_model(run):
        raise PoulError(f"its model is missing or damaged. If this lasts, give `poul repair {run.view.root}`")


def _kill(process: "subprocess.Popen[bytes]") -> None:
    """With whatever a shell has started. A retraining keeps its finished stages."""
    with suppress(ProcessLookupError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
