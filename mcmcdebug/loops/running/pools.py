"""Stand-ins for pools of workers, which do each task at once, in the thread that asks for it.

A loop can be suspended only in our own thread, and a worker process would run a whole chain out of our sight.
"""

import multiprocessing
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any

from mcmcdebug.core.boundary import delegate
from mcmcdebug.loops.running.streams import Streams

NAMES = frozenset({"ThreadPoolExecutor", "ProcessPoolExecutor", "ThreadPool", "Pool", "Parallel"})
WHICH_WORKER = frozenset({"getpid", "current_process", "get_ident", "current_thread"})
"""What a task calls to learn which worker it is in."""

_LIBRARIES = frozenset({"concurrent", "multiprocessing", "multiprocess", "joblib"})


def stand_in(maker: Any, streams: Streams) -> Callable[..., Any] | None:
    """Return what to call in place of something that makes workers, or None if it makes none."""
    module, name = str(getattr(maker, "__module__", "")), getattr(maker, "__name__", "")
    if module.partition(".")[0] not in _LIBRARIES or name not in NAMES:
        return None
    if name == "Parallel":
        return partial(_Parallel, streams)
    context = None if "Thread" in name or module.endswith(".dummy") else getattr(maker, "__self__", multiprocessing)
    return partial(_Executor if "Executor" in name else _Pool, streams, context)


def _forks(context: Any) -> bool:
    return (context.get_start_method(allow_none=True) or multiprocessing.get_all_start_methods()[0]) == "fork"


class _Result(Future[Any]):
    def __init__(self, value: Any, on_wait: Callable[[], None]) -> None:
        super().__init__()
        self.set_result(value)
        self._on_wait = on_wait

    def result(self, timeout: float | None = None) -> Any:
        self._on_wait()
        return super().result()

    def wait(self, timeout: float | None = None) -> None:
        self._on_wait()

    get = result
    ready = successful = Future.done


class _Executor(Executor):
    """`context` starts its processes, or is None for threads. Tasks with no wait between them run side by side."""

    def __init__(
        self,
        streams: Streams,
        context: Any,
        max_workers: int | None = None,
        mp_context: Any = None,
        initializer: Any = None,
        initargs: Any = (),
        **_: Any,
    ) -> None:
        self._streams, self._pickles, self._waits, made = streams, context is not None, 0, streams.made
        if initializer:
            delegate(initializer, *initargs)
        self._is_forked = self._pickles and max_workers != 1 and streams.made == made and _forks(mp_context or context)

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> _Result:
        call, fork = partial(function, *args, **kwargs), (self, self._waits) if self._is_forked else None
        return _Result(self._streams.in_worker(call, fork, pickled=self._pickles), self._wait)

    def _wait(self) -> None:
        self._waits += 1


class _Parallel(_Executor):
    """joblib's. Its usual workers are no forks, but are sent pickles."""

    def __init__(self, streams: Streams, n_jobs: int | None = None, backend: Any = None, **options: Any) -> None:
        from joblib.parallel import get_active_backend

        active, usual = get_active_backend(options.get("prefer"), options.get("require"))
        is_threaded = backend in ("threading", "sequential") or (n_jobs or usual or 1) == 1
        is_threaded |= getattr(backend or active, "supports_sharedmem", False)
        kind = "fork" if backend == "multiprocessing" and _forks(multiprocessing) else "spawn"
        super().__init__(streams, None if is_threaded else multiprocessing.get_context(kind))
        self._form = list if options.get("return_as", "list") == "list" else iter

    def __call__(self, tasks: Iterable[Any]) -> Any:
        results = [self.submit(function, *args, **kwargs) for function, args, kwargs in tasks]
        return self._form([result.get() for result in results])


class _Pool(_Executor):
    """The same, with the methods of ``multiprocessing.Pool``."""

    def __init__(
        self,
        streams: Streams,
        context: Any,
        processes: int | None = None,
        initializer: Any = None,
        initargs: Any = (),
        maxtasksperchild: Any = None,
    ) -> None:
        super().__init__(streams, context, processes, initializer=initializer, initargs=initargs)

    def apply_async(
        self,
        func: Callable[..., Any],
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] | None = None,
        callback: Callable[[Any], Any] | None = None,
        error_callback: Any = None,
    ) -> _Result:
        result = self.submit(func, *args, **kwds or {})
        if callback:
            delegate(callback, Future.result(result))
        return result

    def apply(self, *args: Any, **kwargs: Any) -> Any:
        return self.apply_async(*args, **kwargs).get()

    def starmap(self, func: Callable[..., Any], iterable: Iterable[Any], chunksize: Any = None) -> list[Any]:
        return [result.get() for result in [self.submit(func, *args) for args in iterable]]

    def imap(self, func: Callable[..., Any], iterable: Iterable[Any], chunksize: Any = None) -> Iterator[Any]:
        return iter(self.starmap(func, zip(iterable)))

    def map(self, *args: Any, **kwargs: Any) -> Any:
        return list(self.imap(*args, **kwargs))

    def map_async(self, *args: Any, **kwargs: Any) -> _Result:
        return _Result(self.map(*args, **kwargs), self._wait)

    def starmap_async(self, *args: Any, **kwargs: Any) -> _Result:
        return _Result(self.starmap(*args, **kwargs), self._wait)

    imap_unordered = imap
    close = join = terminate = Executor.shutdown
