"""Independent tasks, such as shards to train or segments to replay: here, in a process pool or on Dask."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from functools import partial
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
    """Each task's result, in the order of the tasks. On a cluster, a task may be started more than once.

    `shared` is a file or directory that a cluster's workers must see as this process does.
    `progress` counts tasks, or with `sizes` the units that each task reports to `advance`.
    """
    sizes = sizes or [1] * len(tasks)
    done, total = [0] * len(tasks), sum(sizes)

    def report(number: int, amount: int) -> None:
        if progress and amount > done[number]:
            done[number] = min(amount, sizes[number])
            progress(sum(done), total)

    results: Iterator[Result]
    if scheduler is not None and tasks:
        from poul.support.cluster import on_cluster

        results = on_cluster(function, tasks, scheduler, shared, report)
    elif min(workers, len(tasks)) > 1:
        results = _in_processes(function, tasks, min(workers, len(tasks)), report)
    else:
        results = (perform(function, task, partial(report, number)) for number, task in enumerate(tasks))
    for number, result in enumerate(results):
        report(number, sizes[number])
        yield result


def _in_processes(
    function: Callable[[Task], Result], tasks: Sequence[Task], workers: int, report: Report
) -> Iterator[Result]:
    # Unlike multiprocessing, loky does not run the user's script again in each worker.
    import loky

    reports = loky.backend.get_context().SimpleQueue()
    pool = loky.ProcessPoolExecutor(
        workers, initializer=_join, initargs=(os.getpid(), reports), env=ONE_THREAD | ROOMY_HEAP
    )
    try:
        for future in [pool.submit(_in_worker, function, *numbered) for numbered in enumerate(tasks)]:
            while not future.done():
                wait([future], POLL_SECONDS)
                while not reports.empty():
                    report(*reports.get())
            yield future.result()
    except loky.BrokenProcessPool as error:
        raise WorkerLost(
            "a worker process died, perhaps for lack of memory; run the command again, with fewer workers"
        ) from error
    finally:
        pool.shutdown(kill_workers=True)
        reports.close()


def _in_worker(function: Callable[[Task], Result], number: int, task: Task) -> Result:
    return perform(function, task, lambda done: _to_parent.put((number, done)), POLL_SECONDS)


def _join(parent: int, reports: Any) -> None:
    """A worker ends with its parent, so that no orphan writes to a run after it."""
    global _to_parent
    _to_parent = reports

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
