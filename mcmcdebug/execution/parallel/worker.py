"""Send the user's code to a worker, run one task there, and bring back what happened.

It is pickled once for a run and unpickled once in each worker, so nothing is compiled twice. Later messages
refer to its functions and classes by number: a second copy would have globals, and private generators, of its own.
"""

import io
import linecache
import marshal
import os
import pickle
import sys
import threading
import time
import traceback
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import cloudpickle
import numpy as np

from mcmcdebug.core import seeds
from mcmcdebug.core.boundary import is_library, is_our_module, users_modules
from mcmcdebug.core.errors import OutOfTime, UsageError, UserCodeError, WriteRefused
from mcmcdebug.core.sampler import WholeRun
from mcmcdebug.core.values import ROUNDING, Floats, flatten, same
from mcmcdebug.execution.sandbox import box
from mcmcdebug.execution.user_code import UserCode

# A Dask worker may have several threads, and a task needs np.random and sys.stdout to itself.
_ONE_AT_A_TIME = threading.Lock()
_SENDERS: WeakKeyDictionary[UserCode, tuple[str, "Sender"]] = WeakKeyDictionary()
_ONE_JOB = "or run with one job"
# Draws in the fit that shows whether a worker's code is the same as ours.
_TRIAL_DRAWS = 10


@dataclass(frozen=True)
class Order:
    """One task. `deadline` is on the wall clock, the only one that processes share."""

    index: int
    user: bytes
    job: bytes
    deadline: float
    allowed: tuple[str, ...]


@dataclass(frozen=True)
class TaskResult:
    """What one task returned or raised, and what it cost."""

    index: int
    result: Any
    error: BaseException | None
    calls: Counter[str]
    seconds: float


@dataclass(frozen=True)
class Sender:
    """The parent's end: the pickled user's code, the objects in it that have numbers, and the modules sent by value."""

    user: bytes
    numbered: list[Any]
    modules: list[ModuleType]

    @staticmethod
    def of(user: UserCode) -> "Sender":
        """Pickle the user's code, unless that has been done since the last thing was learnt about how to call it."""
        learnt = repr((user.forms, user.truncation, sorted(user.prerequisites), user.seeding))
        if user not in _SENDERS or _SENDERS[user][0] != learnt:
            # By value, a worker runs the code as it is here: reloaded, patched, or in a file that it cannot import.
            own = [module for module in users_modules() if str(module.__file__).endswith(".py")]
            try:
                sender = _pack(user, own)
            except UsageError:  # a module that holds a lock or a C library can still be imported by name
                sender = _pack(user, None)
            _SENDERS[user] = learnt, sender
        return _SENDERS[user][1]

    def order(
        self, user: UserCode, index: int, task: Callable[..., Any], seed: np.random.SeedSequence, item: Any
    ) -> Order:
        """Pickle one task."""
        with _sending(self.modules):
            job = _dumps((task, seed, item), [user, *self.numbered])
        return Order(index, self.user, job, time.time() + user.guard.seconds_left, box.allowed())

    def outcome(self, user: UserCode, reply: bytes) -> TaskResult:
        """Unpickle what `work` returned."""
        return _loads(reply, [user, *self.numbered])  # type: ignore[no-any-return]


def work(order: Order) -> bytes:
    """Run one task in a worker, and return its pickled `TaskResult`."""
    with _ONE_AT_A_TIME, box.allow_writes(*filter(os.path.exists, order.allowed)), box.opened(in_turn=False) as sandbox:
        try:
            user, numbered = sandbox.run(lambda: _unpack(order.user))
            task, seed, item = _loads(order.job, numbered)
        except (OutOfTime, WriteRefused) as error:
            return pickle.dumps(TaskResult(order.index, None, error, Counter(), 0.0))
        except Exception as error:
            problem = f"a worker cannot load your code ({type(error).__name__}: {error}); mend that, {_ONE_JOB}"
            return pickle.dumps(TaskResult(order.index, None, UsageError(problem), Counter(), 0.0))
        user.guard.deadline = time.perf_counter() + order.deadline - time.time()
        user.guard.seconds, user.calls = 0.0, Counter()
        result, failure = None, None
        try:
            with seeds.preserved(user.private_streams):
                result = user.guard.timed(lambda: task(user, user.seeded(seed), item))
        except (Exception, OutOfTime, WriteRefused) as error:
            failure = error
            failure.add_note("In a worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
        outcome = TaskResult(order.index, result, failure, user.calls, user.guard.seconds)
        try:
            with _sending([]):
                return _dumps(outcome, numbered)
        except UsageError as error:
            return pickle.dumps(replace(outcome, result=None, error=error))


def _pack(user: UserCode, modules: list[ModuleType] | None) -> Sender:
    """Without `modules` to send by value, the worker imports them, and checks that they behave the same."""
    numbered: list[Any] = [user.model, user.sampler, *user.updates, *user.functions.values(), *user.private_streams]

    expected = None if modules is not None else _trial(user)

    class Noting(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, CodeType):  # cloudpickle would drop the file's name, which tracebacks need
                return marshal.loads, (marshal.dumps(value),)
            reduced = super().reducer_override(value)
            if reduced is not NotImplemented and isinstance(value, type | FunctionType):
                numbered.append(value)
            return reduced

    if sandbox := box.current():  # so that a program is sent as it was before its first run
        sandbox.tidy()
    pickler = Noting(buffer := io.BytesIO())
    with _sending(modules or []):
        pickler.dump(user)
        # Tracebacks quote the source, and a worker has no file for a notebook's cell or on another machine.
        theirs = (f for f in numbered if isinstance(f, FunctionType) and not is_our_module(str(f.__module__)))
        files = {function.__code__.co_filename for function in theirs}
        sources = {file: linecache.getlines(file) for file in files if not is_library(file)}
        # The same pickler, so `numbered` refers into the first dump. The token keeps two runs of the same code from
        # sharing one copy in a worker.
        pickler.dump((list(numbered), sources, expected, uuid.uuid4().hex))
    return Sender(buffer.getvalue(), numbered, modules or [])


@lru_cache(maxsize=2)
def _unpack(pickled: bytes) -> tuple[UserCode, list[Any]]:
    unpickler = pickle.Unpickler(io.BytesIO(pickled))
    user, (numbered, sources, expected, _) = unpickler.load(), unpickler.load()
    linecache.cache.update({file: (0, None, lines, file) for file, lines in sources.items()})
    # A module imported by name has its own generators, not the copies that came with the user's code.
    sent = vars(user).pop("private_streams")
    if all(stream in sent for stream in user.private_streams):
        user.private_streams = sent
    if expected is not None:
        outputs = user.guard.timed(lambda: _trial(user))
        if not same(expected, outputs, rtol=ROUNDING):
            raise ImportError("its module is not the same when imported again: it holds unseeded draws, or has changed")
    return user, [user, *numbered]


def _trial(user: UserCode) -> Floats:
    """Call each of the user's functions once, from a fixed seed, and return all the numbers that come out."""
    outputs: list[Any] = []
    calls = user.calls.copy()
    with seeds.preserved(user.private_streams), suppress(UserCodeError):  # the task will meet that, and report it
        rng = user.seeded(seeds.derive(0, "worker"))
        outputs.append(case := user.simulate(rng))
        if user.model.log_joint is not None:
            outputs.append(user.log_joint_or_nan(*case))
        if isinstance(user.sampler, WholeRun):
            outputs.append(user.fit(case.data, _TRIAL_DRAWS, rng).values)
        elif user.updates:
            outputs.append(user.fresh(case).after(rng))
    user.calls.subtract(user.calls - calls)  # the cost must not depend on the number of jobs
    return flatten(outputs)


@contextmanager
def _sending(modules: Sequence[ModuleType]) -> Iterator[None]:
    """Pickle `modules` by value, and explain a failure."""
    already = cloudpickle.list_registry_pickle_by_value()
    added = {m.__name__: m for m in modules if m.__name__ not in already and m.__name__ in sys.modules}
    for module in added.values():
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    except Exception as error:
        raise UsageError(
            f"your code or its data cannot be sent between processes ({error}); "
            f"create such objects inside the function that uses them, {_ONE_JOB}"
        ) from None
    finally:
        for module in added.values():
            cloudpickle.unregister_pickle_by_value(module)


def _dumps(value: Any, numbered: list[Any]) -> bytes:
    numbers = {id(known): number for number, known in enumerate(numbered)}

    class Referring(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: Any) -> int | None:
            return numbers.get(id(value))

    buffer = io.BytesIO()
    Referring(buffer).dump(value)
    return buffer.getvalue()


def _loads(pickled: bytes, numbered: list[Any]) -> Any:
    class Resolving(pickle.Unpickler):
        def persistent_load(self, number: int) -> Any:
            return numbered[number]

    return Resolving(io.BytesIO(pickled)).load()
