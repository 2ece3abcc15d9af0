"""The only code that calls the user's functions. It counts the calls, checks what comes back, and hands out copies."""

import inspect
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from mcmcdebug import seeds
from mcmcdebug.draws import Draws
from mcmcdebug.errors import UsageError, UserCodeError
from mcmcdebug.guard import Guard
from mcmcdebug.model import Given, Model
from mcmcdebug.results import Source
from mcmcdebug.sampler import Sampler, Update, WholeRun
from mcmcdebug.signatures import example
from mcmcdebug.values import Params, clone, quoted

# A fit is a whole run of many updates, so it gets this many times the time of one call.
FIT_PATIENCE = 30


class Case(NamedTuple):
    """A state and its data. From ``simulate``, `params` is an exact posterior draw given `data`."""

    params: Params
    data: Any


class Rig:
    """A model and a sampler, ready to be called. Every method raises `UserCodeError` where the user's code fails."""

    def __init__(self, model: Model, sampler: Sampler | WholeRun, guard: Guard) -> None:
        self.model, self.sampler, self.guard = model, sampler, guard
        self.updates: tuple[Update, ...] = sampler.updates if isinstance(sampler, Sampler) else ()
        self.load = sampler.load if isinstance(sampler, Sampler) else None
        self.read = sampler.read if isinstance(sampler, Sampler) else None
        self.simulated = not isinstance(model.simulate, Given)
        self.calls: Counter[str] = Counter()

    @cached_property
    def functions(self) -> dict[str, Callable[..., Any]]:
        """The user's functions, by the names that findings use."""
        named = {"simulate": self.model.simulate, "log_joint": self.model.log_joint, "load": self.load}
        named |= {"fit": self.sampler.fit} if isinstance(self.sampler, WholeRun) else {}
        return {name: fn for name, fn in named.items() if fn is not None} | {u.name: u.fn for u in self.updates}

    @cached_property
    def private_streams(self) -> list[seeds.Stream]:
        """The generators that the user's code keeps for itself."""
        return seeds.private_streams(map(unwrapped, self.functions.values()))

    @contextmanager
    def session(self) -> Iterator[None]:
        """Guard the calls made inside, and leave every random generator as it was."""
        with seeds.preserved(self.private_streams), self.guard.watching():
            yield

    def seeded(self, seed: np.random.SeedSequence) -> np.random.Generator:
        """Return a generator, having seeded every other one that the user's code may draw from."""
        return seeds.reseed(seed, self.private_streams)

    def simulate(self, rng: np.random.Generator, size: int | None = None) -> Case:
        """Draw from the joint distribution. `size` is passed on as ``data_size``."""
        self.calls["simulate"] += 1
        function = self.model.simulate if size is None else partial(self.model.simulate, data_size=size)
        drawn = self.guard.call("simulate", function, rng)
        if not (isinstance(drawn, tuple | list) and len(drawn) == 2 and isinstance(drawn[0], Mapping) and drawn[0]):
            raise UsageError(
                "simulate must return two values, a dict of params and the data (None if there is none), "
                f"but returned {_kind(drawn)}{example('simulate')}"
            )
        return Case(clone(dict(drawn[0])), clone(drawn[1]))

    def log_joint(self, params: Params, data: Any) -> float:
        """Evaluate the density."""
        assert self.model.log_joint is not None
        self.calls["log_joint"] += 1
        return self._number("log_joint", self.model.log_joint, params, data)

    def log_joint_or_nan(self, params: Params, data: Any) -> float:
        """Evaluate the density at a state of our own making, where the user's code has every right to raise."""
        try:
            return self.log_joint(params, data)
        except UserCodeError as error:
            if error.hung:
                raise
            return math.nan

    def statistic(self, name: str, params: Params, data: Any) -> float:
        """Evaluate one of the user's statistics."""
        return self._number("model", self.model.statistics[name], params, data)

    def simulate_data(self, params: Params, data: Any, rng: np.random.Generator) -> Any:
        """Draw new data given `params`."""
        assert self.model.simulate_data is not None
        return self.call("model", self.model.simulate_data, params, data, clone(params), clone(data), rng)

    def init(self, data: Any, rng: np.random.Generator, size: int | None = None) -> Params:
        """Return a starting state: the user's, or the params of a fresh simulation."""
        if not isinstance(self.sampler, Sampler) or self.sampler.init is None:
            return self.simulate(rng, size).params
        params = self.call("sampler", self.sampler.init, None, data, clone(data), rng)
        if not isinstance(params, Mapping):
            raise UsageError(f"init must return a dict of params, but returned {_kind(params)}")
        return {name: clone(value) for name, value in params.items()}

    def start(self, params: Params, data: Any) -> "Chain":
        """Start a chain at a copy of `params`. The updates get `data` itself, so pass a copy of the user's own."""
        return Chain(self, params, data)

    def fresh(self, case: Case) -> "Chain":
        """Start a chain that shares nothing with `case`."""
        return Chain(self, case.params, clone(case.data))

    def fit(self, data: Any, draws: int, rng: np.random.Generator) -> Draws:
        """Run a `WholeRun`."""
        assert isinstance(self.sampler, WholeRun)
        self.calls["update"] += 1
        result = self.call("fit", self.sampler.fit, None, data, clone(data), draws, rng, patience=FIT_PATIENCE)
        advice = "return {name: array with `draws` rows}, or md.Draws"
        if not isinstance(result, Draws | Mapping):
            raise at(UserCodeError("fit", f"returned {_kind(result)}", advice), None, data)
        try:
            fitted = result if isinstance(result, Draws) else Draws({k: [v] for k, v in result.items()})
        except UsageError as error:
            raise at(UserCodeError("fit", f"returned draws that cannot be used: {error}", advice), None, data) from None
        if bad := [name for name, array in fitted.values.items() if not np.isfinite(array).all()]:
            raise at(UserCodeError("fit", f"returned NaN or infinity for {quoted(bad)}", _NAN_HELP), None, data)
        return fitted

    def call(
        self, name: str, fn: Callable[..., Any], params: Params | None, data: Any, *args: Any, patience: float = 1.0
    ) -> Any:
        """Return ``fn(*args)``. `params` and `data` are only for showing, should it fail."""
        try:
            return self.guard.call(name, fn, *args, patience=patience)
        except UserCodeError as error:
            raise at(error, params, data) from None

    def source(self, name: str) -> Source | None:
        """Find where one of the user's functions is written."""
        return source_of(self.functions.get(name))

    def _number(self, name: str, function: Callable[..., Any], params: Params, data: Any) -> float:
        value = self.call(name, function, params, data, clone(params), data)
        if isinstance(value, float):
            return float(value)
        array = np.asarray(value)
        if array.size != 1 or array.dtype.kind not in "biuf":
            role = "log_joint" if name == "log_joint" else "a statistic"
            raise UsageError(f"{role} must return one number, but returned {_kind(value)}{example(role)}")
        return float(array.item())


class Chain:
    """One state of the sampler: a params dict, or the object that ``load`` made of it."""

    def __init__(self, rig: Rig, params: Params, data: Any) -> None:
        self.rig, self.data = rig, data
        self._known = params  # the last state that was read, for filling in and for showing
        self._last = "sampler"
        self.state: Any = clone(params)
        if rig.load is not None:
            self.state = rig.call("sampler", rig.load, params, data, self.state, data)
            # An object that seeds its own generator would give every replicate the same draws.
            for stream in seeds.held(self.state):
                seeds.restart(stream, np.random.randint(2**32, size=4, dtype=np.uint32))

    def step(self, update: Update, rng: np.random.Generator) -> None:
        """Apply one update."""
        rig, self._last = self.rig, update.name
        rig.calls["update"] += 1
        if rig.load is not None:
            result = rig.call(update.name, update.fn, self._known, self.data, self.state, self.data, rng)
            if isinstance(result, dict) and isinstance(self.state, dict):
                self.state.update(result)
            elif isinstance(result, type(self.state)):  # an immutable state is replaced
                self.state = result
            return
        given = clone(self.state)
        result = rig.call(update.name, update.fn, self.state, self.data, given, self.data, rng)
        if result is not None and not isinstance(result, Mapping):
            advice = f"return a dict such as {{{next(iter(given))!r}: value}}, or None after changing params in place"
            raise self._failure(f"returned {_kind(result)}, not a dict of new values", advice, self.state)
        for name, value in (result or {}).items():
            given[name] = clone(value)
        if given.keys() != self.state.keys():
            unknown, lost = given.keys() - self.state.keys(), self.state.keys() - given.keys()
            problem = f"set the unknown variable {quoted(sorted(map(str, unknown)))}" if unknown else None
            advice = f"the variables are those that simulate returns: {quoted(self.state, most=12)}"
            raise self._failure(problem or f"removed {quoted(sorted(lost))} from params", advice, self.state)
        self._require_numbers(given, result or given, self.state)
        self.state = given

    def sweep(self, rng: np.random.Generator, updates: Iterable[Update] | None = None) -> None:
        """Apply each update once, in order."""
        for update in self.rig.updates if updates is None else updates:
            self.step(update, rng)

    def params(self) -> Params:
        """Return the current state. Later steps leave it alone; the caller must do so too."""
        rig = self.rig
        if rig.read is None:
            return dict(self.state)
        read = rig.call("sampler", rig.read, self._known, self.data, self.state)
        if not isinstance(read, Mapping) or not read.keys() <= self._known.keys():
            got = quoted(map(str, read)) if isinstance(read, Mapping) else _kind(read)
            raise UsageError(f"read must return a dict of the variables {quoted(self._known)}, but returned {got}")
        params: Params = self._known | clone(dict(read))
        self._require_numbers(params, read, self._known)
        self._known = params
        return params

    def _require_numbers(self, params: Params, names: Iterable[str], before: Params) -> None:
        for name in names:
            value = params[name]
            if isinstance(value, float) and math.isfinite(value):
                continue
            array = np.asarray(value) if not isinstance(value, list) else as_array(value)
            if array.dtype.kind not in "biuf":
                raise self._failure(f"set `{name}` to {_kind(value)}", "variables hold numbers or arrays", before)
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                what = "NaN" if np.isnan(array).any() else "infinity"
                raise self._failure(f"returned {what} for `{name}`", _NAN_HELP, before)

    def _failure(self, problem: str, advice: str, before: Params) -> UserCodeError:
        return at(UserCodeError(self._last, problem, advice), before, self.data)


_NAN_HELP = "look for the log or root of a negative number, 0 / 0, inf - inf, or an exp that overflows"


def at(error: UserCodeError, params: Params | None, data: Any) -> UserCodeError:
    """Record the state at which the user's code failed."""
    error.params, error.data = params, data
    return error


def as_array(value: Any) -> np.ndarray[Any, Any]:
    """Convert to an array; a ragged list becomes one of objects, which is then refused as not numeric."""
    try:
        return np.asarray(value)
    except ValueError:
        return np.empty(1, dtype=object)


def source_of(function: Any) -> Source | None:
    """Find where a function is written."""
    function = unwrapped(function)
    code = getattr(function, "__code__", None)
    if code is None:
        return None
    try:
        text = inspect.getsource(function)
    except OSError:  # typed at a prompt
        text = ""
    path = os.path.abspath(code.co_filename)
    file = os.path.relpath(path) if path.startswith(os.getcwd() + os.sep) else code.co_filename
    return Source(file, code.co_firstlineno, text)


def unwrapped(function: Any) -> Any:
    """Look through partials, numba and decorators to the function that the user wrote."""
    while True:
        inner = next(filter(None, (getattr(function, a, None) for a in ("func", "py_func", "__wrapped__"))), None)
        if inner is None:
            return function
        function = inner


def _kind(value: Any) -> str:
    if value is None:
        return "None"
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    if isinstance(value, tuple):
        return f"({', '.join(type(item).__name__ for item in value[:5])})"
    return f"one {type(value).__name__}"
