"""Independent tasks, such as shards to train or segments to replay: here, in a process pool or on Dask."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from poul.support.tasks import (
    HEAP_BLOCK_BYTES,
    HEAP_SPARE_BYTES,
    POLL_SECONDS,
    Progress,
    Report,
    Result,
    Task,
    WorkerLost,
    perform,
)

ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
ROOMY_HEAP = {
    "MALLOC_MMAP_THRESHOLD_": str(HEAP_BLOCK_BYTES),
    "MALLOC_TRIM_THRESHOLD_": str(HEAP_SPARE_BYTES),
}
_to_parent: Any = None  # in a worker of the pool, the queue for its reports


class Pool(AbstractContextManager["Pool"]):
    """Its processes start when they are first needed, and serve every `run` until it is closed.

    `shared` is a file or directory that a cluster's workers must see as this process does.
    """

    def __init__(self, workers: int = 1, scheduler: str | None = None, shared: Path | None = None) -> None:
        self.workers, self.scheduler, self._shared = workers, scheduler, shared
        self._cleanup = ExitStack()

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(
        self,
        function: Callable[[Task], Result],
        tasks: Sequence[Task],
        progress: Progress | None = None,
        sizes: Sequence[int] | None = None,
    ) -> Iterator[Result]:
        """Each task's result, in the order of the tasks. On a cluster, a task may be started more than once.

        `progress` counts tasks, or with `sizes` the units that each task reports to `advance`.
        """
        sizes = sizes or [1] * len(tasks)
        done, total = [0] * len(tasks), sum(sizes)

        def report(number: int, amount: int) -> None:
            if progress and amount > done[number]:
                done[number] = min(amount, sizes[number])
                progress(sum(done), total)

        results: Iterator[Result]
        if self.scheduler is not None and tasks:
            from poul.support.cluster import on_cluster

            results = on_cluster(function, tasks, self.scheduler, self._shared, report)
        elif min(self.workers, len(tasks)) > 1:
            results = self._in_processes(function, tasks, report)
        else:
            results = (perform(function, task, partial(report, number)) for number, task in enumerate(tasks))
        for number, result in enumerate(results):
            report(number, sizes[number])
            yield result

    @cached_property
    def _processes(self) -> tuple[Any, Any]:
        """The executor, and the queue of its reports."""
        import loky  # unlike multiprocessing, it does not run the user's script again in each worker

        context = loky.backend.get_context()
        reports, (lifeline, held) = context.SimpleQueue(), context.Pipe(duplex=False)
        executor = loky.ProcessPoolExecutor(
            self.workers, initializer=_join, initargs=(lifeline, reports), env=ONE_THREAD | ROOMY_HEAP
        )
        for close in (
            held.close,
            lifeline.close,
            reports.close,
            partial(executor.shutdown, kill_workers=True),
        ):
            self._cleanup.callback(close)
        return executor, reports

    def _in_processes(
        self, function: Callable[[Task], Result], tasks: Sequence[Task], report: Report
    ) -> Iterator[Result]:
        from loky import BrokenProcessPool

        executor, reports = self._processes
        try:
            for future in [executor.submit(_in_worker, function, *numbered) for numbered in enumerate(tasks)]:
                while True:
                    finished = bool(wait([future], POLL_SECONDS).done)
                    while not reports.empty():
                        report(*reports.get())
                    if finished:
                        break
                yield future.result()
        except BrokenProcessPool as error:
            raise WorkerLost(
                "a worker process died, perhaps for lack of memory; run the command again, with fewer workers"
            ) from error


def run_tasks(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    *,
    workers: int = 1,
    scheduler: str | None = None,
    shared: Path | None = None,
    progress: Progress | None = None,
    sizes: Sequence[int] | None = None,
) -> Iterator[Result]:
    """`Pool.run`, on a pool of its own."""
    with Pool(min(workers, len(tasks)), scheduler, shared) as pool:
        yield from pool.run(function, tasks, progress, sizes)


def _in_worker(function: Callable[[Task], Result], number: int, task: Task) -> Result:
    return perform(function, task, lambda done: _to_parent.put((number, done)), POLL_SECONDS)


def _join(lifeline: Any, reports: Any) -> None:
    """A worker ends with its parent, so that no orphan writes to a run after it, or keeps its locks.

    Only the parent holds the other end of `lifeline`, so every system closes that when the parent dies.
    """
    global _to_parent
    _to_parent = reports

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
