"""Where runs go: local processes or a Dask cluster, behind one interface."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any, TypeVar

from kalmansac._extras import require

Job = TypeVar("Job")
# The matrices are tiny, and idle threads would spin on the other workers' cores.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_MOST_PENDING = 512


@contextlib.contextmanager
def executor(workers: int | None, scheduler: str | None) -> Iterator[futures.Executor]:
    if scheduler:
        with require("distributed", "dask").Client(scheduler, timeout=15) as client:
            yield client.get_executor(pure=False)
        return
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    added = {name: value for name, value in _ONE_THREAD.items() if name not in os.environ}
    os.environ.update(added)
    pool = futures.ProcessPoolExecutor(
        workers or cores, multiprocessing.get_context("spawn"), _obey_parent
    )
    try:
        yield pool
    except BaseException:
        for process in list(pool._processes.values()):  # a run may be slow, or stuck
            process.terminate()
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        for name in added:
            del os.environ[name]


def _obey_parent() -> None:
    """Ctrl-C is the coordinator's to handle, and a worker must not outlive it."""

    def watch(parent: Any) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, args=(multiprocessing.parent_process(),), daemon=True).start()


def completed(
    pool: futures.Executor, function: Callable[[Job], Any], jobs: Iterable[Job]
) -> Iterator[tuple[Job, futures.Future[Any]]]:
    """As they finish. Only so many are handed out at once, whatever the study's size."""
    waiting, pending = iter(jobs), dict[futures.Future[Any], Job]()
    while True:
        for job in itertools.islice(waiting, _MOST_PENDING - len(pending)):
            pending[pool.submit(function, job)] = job
        if not pending:
            return
        for future in futures.wait(pending, return_when=futures.FIRST_COMPLETED).done:
            yield pending.pop(future), future
