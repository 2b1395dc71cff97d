"""The parts of the service, and the threads that drive them."""

import datetime
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from poul.protocol.errors import InputError
from poul.protocol.files.evidence import EARLIER, LOG
from poul.protocol.wording import listing
from poul.service.arrivals import Arrivals
from poul.service.audits import audits_of, confirmations
from poul.service.callbacks import Callbacks
from poul.service.errors import describe_error, log
from poul.service.group import Books
from poul.service.life import Lives
from poul.service.machine import Clock
from poul.service.progress import Progress, RunProgress
from poul.service.receipts import Receipts
from poul.service.retrainer import Retrainer
from poul.service.served import ServedRegister, ServedRun
from poul.service.settings import DAY, HOUR, Settings
from poul.service.signing import Signer
from poul.service.state import State
from poul.support import disk
from poul.support.sqlite import require_sqlite
from poul.trainer.session import Access, OpenRegister, is_retired, request_timestamp, require_compute

TICK_SECONDS = 0.5
MINUTE = 60
SECONDS_AFTER_A_FAULT = 5
KEPT_REFUSALS = 1000


class Service:
    """Making one checks every run and setting. Nothing happens by itself outside `running`."""

    def __init__(self, settings: Settings) -> None:
        require_sqlite()
        require_compute(settings.compute)
        self.settings, self._stop = settings, threading.Event()
        self.retrainers: dict[str, Retrainer] = {}  # by origin
        self.left_behind: list[RunProgress] = []  # runs that are no longer served, though requests wait there
        self.faults: dict[Callable[[], None], str] = {}  # by duty
        self.refusals: dict[str, tuple[float, str]] = {}  # by the platform's reference, when and why
        self._turn, self._following = threading.Lock(), threading.Lock()
        self._confirmed: dict[str, object] = {}
        self._threads: dict[object, threading.Thread] = {}
        with ExitStack() as stack:
            stack.enter_context(_own_directory(settings))
            self.state = State(settings.state / "requests.sqlite", settings.receipts)
            stack.callback(self.state.close)
            self.clock, self.signer = Clock(settings.state / "clock"), Signer(settings)
            self.progress, self.lives = Progress(self.state), Lives(self.state, settings.identities.skipped)
            self.receipts = Receipts(settings.receipts, self.state, settings.keep_receipts)
            self.callbacks = Callbacks(self.state, self.lives, settings, self.signer, self._stop)
            self.registers: list[ServedRegister] = []
            self._open_registers()
            self.follow()
            self.close = stack.pop_all().close
        books = Books(self.state, self.progress, self.lives, self.receipts, self.callbacks)
        self.arrivals = Arrivals(self.registers, books, settings, self._expected)

    @property
    def runs(self) -> dict[str, ServedRun]:
        """By origin, as the last look left them."""
        return {origin: run for register in self.registers for origin, run in register.runs.items()}

    def _open_registers(self) -> None:
        """A request reaches every run of a register, so all of them are served."""
        settings = self.settings
        sources = [(OpenRegister.at, settings.register)] if settings.register else []
        for opening, path in [*sources, *((OpenRegister.around, run) for run in settings.runs)]:
            if any(path.resolve() == run.view.root for run in self.runs.values()):
                continue
            access = Access(path, settings.key, settings.passphrase)
            opened = opening(access, settings.receipts, self.receipts.keep)
            if opened.path and any(opened.path == register.path for register in self.registers):
                continue
            self._serve(ServedRegister(opened, self.progress, self.receipts, settings))
        if not self.runs:
            raise InputError("the register has no run within reach; `poul status --register` lists them")
        columns = {column for run in self.runs.values() for column in run.view.names.alias_columns}
        if unknown := set(filter(None, settings.identities.declared.values())) - columns:
            raise InputError(f"no run has a column of aliases named {listing(sorted(unknown))}")

    def _serve(self, register: ServedRegister) -> None:
        """A passphrase is asked for now, while someone is there."""
        others = self.runs
        with register.appending():
            self.registers.append(register)
        for origin, run in register.runs.items():
            root = run.view.root
            if origin in others:
                raise InputError(
                    f"{root} is a copy of another run that you named; following both would fork its log"
                )
            if not run.view.has_owners:
                raise InputError(
                    f"{root} has no owners, so a customer number would erase a record that is someone "
                    f"else's. If its ids are people, say so once: `poul join {root} --ids-are-people`. "
                    "Otherwise record it again with --owner"
                )
            if run.view.key_fault:
                raise InputError(run.view.key_fault)

    def _expected(self, due: datetime.date) -> float:
        runs = self.runs
        return max(
            (own.end_for(due) for own in self.retrainers.values() if own.origin in runs), default=time.time()
        )

    def warnings(self) -> Iterator[str]:
        if self.signer.is_self_signed and self.settings.callback_hosts:
            yield (
                "callbacks are signed under a self-signed certificate, which OpenDSR controllers may refuse; "
                "give --signing-key and --signing-certificate"
            )
        old = [run.name for run in self.runs.values() if run.view.names.shapes is None]
        if old and not self.settings.identities.declared:
            yield (
                f"poul cannot tell what kind of names the owners of {listing(old)} have, so it cannot call a "
                "person unknown there. Say it with --identity TYPE, or `poul sync` the run once"
            )

    def note_refusal(self, reference: str, cause: str) -> None:
        """A platform may pass over a refusal in silence, so the operator is told too, until it is mended."""
        self.refusals.pop(reference, None)
        self.refusals[reference] = time.monotonic(), cause
        if len(self.refusals) > KEPT_REFUSALS:
            del self.refusals[next(iter(self.refusals))]

    def recent_refusals(self) -> dict[str, list[str]]:
        """By cause, the references."""
        found = defaultdict[str, list[str]](list)
        for reference, (when, cause) in list(self.refusals.items()):
            if time.monotonic() - when < DAY:
                found[cause].append(reference)
        return found

    def published_logs(self) -> dict[str, Path]:
        """By origin. An old receipt begins at its own log, which a successor keeps if the run is deleted."""
        served = {origin: run.view.root for origin, run in self.runs.items()}
        retired = {
            run.origin: Path(run.place) for run in self.progress.runs().values() if run.retired and run.place
        }
        copies = {
            f"poul/{log.stem}": log for root in served.values() for log in (root / EARLIER).glob("*.bin")
        }
        logs = {origin: root / LOG for origin, root in retired.items() if is_retired(root)}
        return copies | logs | {origin: root / LOG for origin, root in served.items()}

    def follow(self) -> None:
        """Takes in what commands and auditors have done. It costs little while nothing has changed."""
        for register in self.registers:
            register.refresh()
        with self._following:
            self.retrainers = self.retrainers | {
                origin: Retrainer(origin, register, self.progress, self.settings, self._turn, self._stop)
                for register in self.registers
                for origin in register.runs.keys() - self.retrainers.keys()
            }
            self._follow_retirements()
            self._follow_audits()

    def _follow_retirements(self) -> None:
        served, left_behind = self.runs, []
        listed = {origin for register in self.registers for origin in register.absent}
        for run in self.progress.runs().values():
            if run.retired or run.origin in served or run.origin in listed:
                continue
            if not self.progress.retire_if_ended(run) and self.progress.waiting(run.origin):
                left_behind.append(run)
        self.left_behind = left_behind

    def _follow_audits(self) -> None:
        for origin in self.progress.runs():
            audits = confirmations(audits_of(self.settings.certificates, origin))
            if audits != self._confirmed.get(origin):
                self.progress.confirm(origin, audits)
                self._confirmed[origin] = audits

    @contextmanager
    def running(self) -> Iterator[None]:
        duties: list[tuple[Callable[[], None], float]] = [
            (self.arrivals.work, 0),
            (self.callbacks.work, TICK_SECONDS),
            (self.receipts.expire, min(MINUTE, self.settings.keep_receipts)),
            (self.receipts.expire_strays, HOUR),
            (self.callbacks.expire, HOUR),
            (self.clock.note, TICK_SECONDS),
            (self._stamp, MINUTE),
            (self._tend_runs, TICK_SECONDS),
        ]
        for duty, pause in duties:
            self._start(duty, pause)
        try:
            yield
        finally:
            self._stop.set()
            while self._threads:
                self._threads.popitem()[1].join()
            self.close()

    def _tend_runs(self) -> None:
        self.follow()
        for retrainer in self.retrainers.values():
            if retrainer.work not in self._threads and not self._stop.is_set():
                self._start(retrainer.work, TICK_SECONDS)

    def _stamp(self) -> None:
        """For heads of commands that ended while the authority was down. The service's own need no help."""
        for run in self.runs.values():
            request_timestamp(run.view.root)

    def _start(self, duty: Callable[[], None], pause: float) -> None:
        thread = threading.Thread(target=self._repeat, args=(duty, pause), daemon=True)
        thread.start()
        self._threads[duty] = thread

    def _repeat(self, duty: Callable[[], None], pause: float) -> None:
        """No failure ends a duty, since a disk that is full now may not be in a minute."""
        while not self._stop.is_set():
            try:
                duty()
                self.faults.pop(duty, None)
            except Exception as error:
                self.faults[duty] = describe_error(error)
                log.error("%s", self.faults[duty])
            self._stop.wait(SECONDS_AFTER_A_FAULT if duty in self.faults else pause)


@contextmanager
def _own_directory(settings: Settings) -> Iterator[None]:
    for directory in (settings.state, settings.receipts, settings.certificates):
        disk.make_directory(directory, 0o700)
    lock = filelock.FileLock(settings.state / "lock", timeout=0, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(f"another service is using {settings.state}; give this one a --state") from error
    try:
        yield
    finally:
        lock.release()
