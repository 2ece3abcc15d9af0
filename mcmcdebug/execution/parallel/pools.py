"""Where work is done: joblib's processes, or the Dask cluster that joblib is set to use."""

import itertools
import math
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager, suppress
from functools import cache, partial
from multiprocessing import TimeoutError as NoReply
from typing import Any

from mcmcdebug.core.errors import OutOfTime, UsageError, WorkerLost
from mcmcdebug.execution.trail import die_with

Work = Callable[[Any], bytes]
Pool = Callable[[Work, Iterator[Any], float], Generator[bytes, None, None]]
"""``pool(work, orders, deadline)`` yields ``work(order)`` for each order, as they finish."""

# Workers stop themselves at the time limit. One that is this many seconds late is stuck in compiled code.
_GRACE = 2.0
# Seconds between looks at the clock or the cluster.
_TICK = 0.5
# Seconds to wait for a scheduler to answer.
_CONNECT = 10
# Seconds that a cluster may be without workers: long enough for a lost one to be started again.
_DESERTED = 60.0
_DIED = "a worker process died; look for a crash in compiled code, or a lack of memory"


class WorkerDied(WorkerLost):
    """A worker on this machine died, perhaps of the task that it was running."""


@contextmanager
def cluster(address: str) -> Iterator[None]:
    """Send the work done inside to the Dask scheduler at `address`."""
    import joblib

    try:
        from distributed import Client
    except ImportError:
        raise UsageError("a cluster needs Dask, which is not installed: pip install distributed") from None
    try:
        client = Client(address, timeout=_CONNECT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client, joblib.parallel_config(backend="dask", client=client):
        yield


def cluster_in_use() -> Pool | None:
    """Return the Dask cluster that joblib is set to use. That is a setting of the user's thread, so ask there."""
    if "joblib" not in sys.modules:
        return None
    backend, _ = sys.modules["joblib"].parallel.get_active_backend()
    return partial(_on_dask, backend.client, backend.submit_kwargs) if hasattr(backend, "client") else None


def processes(n_jobs: int) -> Pool | None:
    """Return a pool of so many, or None for this process."""
    if n_jobs == 1:
        return None
    import joblib

    # Whatever else joblib is set to, we need processes: each task seeds np.random, which threads would share.
    with joblib.parallel_config(backend="loky"):
        return partial(_on_processes, n_jobs) if joblib.effective_n_jobs(n_jobs) > 1 else None


def _on_processes(n_jobs: int, work: Work, orders: Iterator[Any], deadline: float) -> Generator[bytes, None, None]:
    import joblib

    timeout = None if math.isinf(deadline) else max(deadline - time.perf_counter(), 0) + _GRACE
    pool = joblib.Parallel(
        n_jobs, backend="loky", return_as="generator_unordered", batch_size=1, max_nbytes=None, timeout=timeout
    )
    here = os.getpid(), os.getcwd(), sys.path
    try:
        replies = pool(joblib.delayed(_as_child)(*here, work, order) for order in orders)
        try:
            for reply in replies:  # noqa: UP028 (`yield from` would close it before the warning is silenced)
                yield reply
        finally:
            with warnings.catch_warnings(action="ignore"):  # that tasks were cancelled
                replies.close()
    except BrokenExecutor:
        raise WorkerDied(_DIED) from None
    except NoReply:
        raise OutOfTime from None


def _as_child(parent: int, folder: str, path: list[str], work: Work, order: Any) -> bytes:
    _follow(parent)
    # The pool outlives a run, and the parent may have moved since it was started.
    os.chdir(folder)
    sys.path[:] = path
    return work(order)


@cache
def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""
    # A handler, since SIG_IGN would be inherited by the programs that the user's code starts.
    signal.signal(signal.SIGINT, lambda *_: None)
    if os.name == "posix":
        die_with(parent)


def _on_dask(
    client: Any, options: dict[str, Any], work: Work, orders: Iterator[Any], deadline: float
) -> Generator[bytes, None, None]:
    """Use the backend's client directly, because `joblib.Parallel` waits for ever on a task that killed its worker."""
    import distributed

    running: set[Any] = set()
    staffed = time.perf_counter()
    try:
        while True:
            workers, now = len(client.nthreads()), time.perf_counter()
            staffed = now if workers else staffed
            _stop_if_overdue(now, staffed, deadline)
            # One order in hand and one waiting for each worker.
            for order in itertools.islice(orders, max(2 * max(workers, 1) - len(running), 0)):
                running.add(client.submit(work, order, pure=False, **options))
            if not running:
                return
            for future in _finished(client, running):
                running.remove(future)
                yield future.result()
    except distributed.KilledWorker:
        raise WorkerLost(_DIED) from None
    except ImportError as error:
        raise UsageError(f"the cluster's workers need the same packages as this process: {error}") from None
    except (OSError, CancelledError, distributed.client.ClosedClientError):
        raise WorkerLost("the connection to the cluster was lost") from None
    finally:
        for future in running:
            future.release()


def _stop_if_overdue(now: float, staffed: float, deadline: float) -> None:
    if now > staffed + _DESERTED:
        raise WorkerLost(f"the cluster has had no workers for {_DESERTED:g} s")
    if now > deadline + _GRACE:
        raise OutOfTime


def _finished(client: Any, running: set[Any]) -> list[Any]:
    import distributed

    with client.as_current(), suppress(TimeoutError):
        distributed.wait(running, timeout=_TICK, return_when="FIRST_COMPLETED")
    return [future for future in running if future.done()]
