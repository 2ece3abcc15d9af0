"""One running chain of the user's sampler."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from mcmcdebug.core.errors import UsageError, UserCodeError
from mcmcdebug.core.sampler import Memory, ProgramSteps, Update
from mcmcdebug.core.values import Params, as_array, clone, described, quoted
from mcmcdebug.execution.calls import Calls
from mcmcdebug.execution.guarding.failures import NAN_HELP, OUTSIDE_HELP, InvalidOperations
from mcmcdebug.execution.seeding import SelfSeeding

_PLAIN = (np.ndarray, float, int, np.generic)


class Chain:
    """One state of the sampler: a params dict, or the object that ``load`` made of it.

    That object is given any `memory` that an older chain has gathered.
    """

    def __init__(self, user: Calls, seeding: SelfSeeding, params: Params, data: Any, memory: Memory | None) -> None:
        self.user, self.seeding, self.data = user, seeding, data
        self._start = params
        self._known = params  # the last state that was read, for filling in and for showing
        self._unread = 0  # steps since then
        self._last = "sampler"
        self._invalid = InvalidOperations()
        # The states before and after each update's latest call. An object's are not read at every step.
        self._latest: dict[str, tuple[Params, Params] | None] = {}
        self._turns: dict[str, float] = {}  # when each update last ran, where some have prerequisites
        self.state: Any = clone(params) if user.load is None else seeding.load(user, partial(self._load, user.load))
        if memory and isinstance(user.sampler, ProgramSteps):
            self.state.late = memory
        elif memory:
            own = self.state if isinstance(self.state, dict) else vars(self.state)
            own.update({n: value.copy() if isinstance(value, list) else clone(value) for n, value in memory.items()})

    def step(self, update: Update, rng: np.random.Generator) -> None:
        """Apply one update, after those of its prerequisites that have not run since it last did."""
        if self.user.prerequisites:
            self._prepare(update, rng)
        self._count([update])
        try:
            if self.user.load is None:
                before, self.state = self.state, self._stepped(self.state, update, rng)
                self._latest[update.name] = before, self.state
            else:
                self._step_object(update, rng)
        except UserCodeError as error:
            raise self._traced(error, update, rng) from None

    def sweep(self, rng: np.random.Generator, updates: Iterable[Update] | None = None) -> None:
        """Apply each update once, in order."""
        sampler, own = self.user.sampler, self.user.updates
        updates = own if updates is None else tuple(updates)
        if isinstance(sampler, ProgramSteps) and len(own) > 1 and updates == own * (len(updates) // len(own)):
            for _ in updates[:: len(own)]:
                self._pass(sampler, rng)
        else:
            for update in updates:
                self.step(update, rng)

    def after(self, rng: np.random.Generator, updates: Iterable[Update] | None = None) -> Params:
        """Make a sweep, and return the state that it leads to."""
        self.sweep(rng, updates)
        return self.params()

    def states(self, rng: np.random.Generator, sweeps: int) -> Iterator[Params]:
        """Yield the state after each of some sweeps."""
        return (self.after(rng) for _ in range(sweeps))

    def moves(self, rng: np.random.Generator, updates: Iterable[Update]) -> Iterator[tuple[Update, Params, Params]]:
        """Apply some updates, and yield each with the states before and after it."""
        before = self.params()
        for update in updates:
            after = self.after(rng, [update])
            yield update, before, after
            before = after

    def params(self) -> Params:
        """Return the current state. Later steps leave it alone; the caller must do so too."""
        user = self.user
        if user.read is None:
            return user.forms.wrapped(self.state)
        read = user.call("sampler", user.read, self._known, self.data, self.state)
        if not isinstance(read, Mapping) or not read.keys() <= self._known.keys():
            got = quoted(map(str, read)) if isinstance(read, Mapping) else described(read)
            raise UsageError(f"read must return a dict of the variables {quoted(self._known)}, but returned {got}")
        params = self._known | {name: self._received(name, value) for name, value in read.items()}
        try:
            self._require_numbers(params, read, self._known)
        except UserCodeError as error:
            raise self._handed(error) from None
        self._known, self._unread = user.forms.wrapped(params), 0
        self._invalid.lines.clear()
        return self._known

    def _count(self, updates: Sequence[Update]) -> None:
        self._last = updates[-1].name
        self._unread += len(updates)
        self.user.calls["update"] += len(updates)
        if self.user.load is not None:
            self._latest.update({update.name: None for update in updates})

    def _pass(self, program: ProgramSteps, rng: np.random.Generator) -> None:
        """Make all the steps of a program in one call. A failure is that of the step which it had reached."""
        self._count(program.updates[:1])
        try:
            self._step_object(program.whole_pass, rng)
        except UserCodeError as error:
            for update in program.updates[1 : program.step_reached(self.state) + 1]:
                self._count([update])
            error.culprit = self._last
            raise self._handed(error) from None
        self._count(program.updates[1:])

    def _prepare(self, update: Update, rng: np.random.Generator) -> None:
        # An update counts as the latest while it waits, so two that need each other do not wait for ever.
        last, self._turns[update.name] = self._turns.get(update.name, 0), math.inf
        for other in self.user.prerequisites.get(update.name, ()):
            if self._turns.get(other.name, 0) <= last:
                self.step(other, rng)
        self._turns[update.name] = self.user.calls["update"] + 1

    def _load(self, load: Callable[..., Any]) -> Any:
        return self.user.call("sampler", load, self._start, self.data, clone(self._start), self.data)

    def _step_object(self, update: Update, rng: np.random.Generator) -> None:
        with self._invalid:
            result = self.user.call(update.name, update.fn, self._known, self.data, self.state, self.data, rng)
        if isinstance(result, dict) and isinstance(self.state, dict):
            self.state.update(result)
        elif isinstance(result, type(self.state)):  # an immutable state is replaced
            self.state = result

    def _stepped(self, state: Params, update: Update, rng: np.random.Generator) -> Params:
        given: Params = clone(state)
        self._invalid.lines.clear()
        with self._invalid:
            result = self.user.call(update.name, update.fn, state, self.data, given, self.data, rng)
        if result is not None and not isinstance(result, Mapping):
            advice = f"return a dict such as {{{next(iter(given))!r}: value}}, or None after changing params in place"
            raise self._failure(f"returned {described(result)}, not a dict of new values", advice, state)
        for name, value in (result or {}).items():
            given[name] = self._received(name, value)
        if given.keys() != state.keys():
            raise self._wrong_names(given, state)
        self._require_numbers(given, result or given, state)
        return given

    def _received(self, name: str, value: Any) -> Any:
        """Copy a new value. A tensor becomes an array if ``simulate`` gives one, since the rest expects that."""
        if not isinstance(value, _PLAIN) and hasattr(value, "__array__") and isinstance(self._start.get(name), _PLAIN):
            return np.asarray(value).copy()[()]
        return clone(value)

    def _wrong_names(self, given: Params, state: Params) -> UserCodeError:
        advice = f"the variables are those that simulate returns: {quoted(state, most=12)}"
        if unknown := given.keys() - state.keys():
            return self._failure(f"set the unknown variable {quoted(sorted(map(str, unknown)))}", advice, state)
        return self._failure(f"removed {quoted(sorted(state.keys() - given.keys()))} from params", advice, state)

    def _require_numbers(self, params: Params, names: Iterable[str], before: Params) -> None:
        for name in names:
            value = params[name]
            if isinstance(value, float) and math.isfinite(value):
                continue
            array = as_array(value)
            if array.dtype.kind not in "biuf":
                raise self._failure(f"set `{name}` to {described(value)}", "variables hold numbers or arrays", before)
            if array.dtype.kind == "f" and not np.isfinite(array).all() and not self._is_stored_form(params, name):
                has_nan = np.isnan(array).any()
                error = self._failure(f"returned {'NaN' if has_nan else 'infinity'} for `{name}`", NAN_HELP, before)
                error.lines = tuple(self._invalid.lines) if has_nan else ()
                raise error

    def _is_stored_form(self, params: Params, name: str) -> bool:
        """Tell whether what is not finite in a variable is a sentinel, such as an outer cutpoint or an unused slot."""
        new, old = np.asarray(params[name]), np.asarray(self._start[name], dtype=float)
        if new.shape == old.shape and np.array_equal(_sentinels(new), _sentinels(old), equal_nan=True):
            return True
        user = self.user
        return name in user.forms.sentinels and (user.model.log_joint is None or user.in_support(params, self.data))

    def _failure(self, problem: str, advice: str, before: Params) -> UserCodeError:
        return UserCodeError(self._last, problem, advice).at(before, self.data)

    def _handed(self, error: UserCodeError) -> UserCodeError:
        """Name the other updates that made the state, unless it is known to lie in the support."""
        others = tuple(name for name in self._latest if name != error.culprit)
        shown_state_is_current = self.user.load is None or self._unread == 1
        if others and not (shown_state_is_current and error.params and self.user.in_support(error.params, self.data)):
            error.handed_by = others
        return error

    def _traced(self, error: UserCodeError, update: Update, rng: np.random.Generator) -> UserCodeError:
        """Lay a failure at the door of the update that left the support, if this one runs from the state before."""
        in_support = partial(self.user.in_support, data=self.data)
        for name in self._handed(error).handed_by:
            states = self._latest[name]
            if states and in_support(states[0]) and not in_support(states[1]) and self._runs(states[0], update, rng):
                problem = f"moves outside the support, where `{update.name}` then {error.problem}"
                return UserCodeError(name, problem, OUTSIDE_HELP, error.traceback, error.code).at(states[1], self.data)
        return error

    def _runs(self, state: Params, update: Update, rng: np.random.Generator) -> bool:
        try:
            self._stepped(state, update, rng)
        except UserCodeError:
            return False
        return True


def _sentinels(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return np.where(np.isfinite(array), 0.0, array)
