"""Run ``simulate`` on a tape, or with the value of every draw forced.

All the draws of one run form one vector. Each place in the code that draws has a stretch of it, with room for the most
that it was seen to draw, so a loop or a branch does not shift the others.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.core.boundary import enter
from mcmcdebug.core.marks import Line
from mcmcdebug.core.values import Case, Floats, clone
from mcmcdebug.execution.truncated_priors import Steered
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.structure.model.density.outputs import Outputs
from mcmcdebug.tape.draw import Draw
from mcmcdebug.tape.recorder import Steer
from mcmcdebug.tape.seeding import is_seed
from mcmcdebug.tape.tape import Untaped

# Each call for random numbers costs tens of microseconds in every replay.
MOST_CALLS = 1500
# A forced run that needs this many times the room of a slot is in a loop that our values will never end.
ENDLESS = 20
_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal)

Indices = NDArray[np.intp]
Form = Literal["value", "size", "score", "weights"]


class Declined(Exception):
    """The density cannot be read off this ``simulate``. The message says why."""


@dataclass(frozen=True, eq=False)
class Slot:
    """One place in the code that draws, with all the calls that a run makes there.

    Attributes
    ----------
    site
        Its name, which is the same in any process.
    span
        Where its values lie in the vector of all draws.
    single, free
        Whether its law is one of single numbers; and whether it is continuous, and binds its numbers by no equality.
    options
        Its possible values, if they are few and always the same.
    form
        What the vector holds for it: its value; its value but for the sign, which nothing reads; its normal scores; or
        weights that only mark their uses, since they are integrated out.
    """

    site: Hashable
    law: str
    span: slice
    line: Line | None
    discrete: bool
    single: bool
    free: bool
    options: range | None = None
    form: Form = "value"

    @property
    def indices(self) -> range:
        """Its places in the vector of all draws."""
        return range(self.span.start, self.span.stop)

    def __str__(self) -> str:
        return f"the {self.law} draw" + (f" on line {self.line.number}" if self.line else "")


class Pilot(NamedTuple):
    """A run on a tape, with the name of each draw's site. It leaves out the draws that only seed another generator."""

    case: Case
    draws: list[tuple[Hashable, Draw]]


class Made(NamedTuple):
    """A call in a forced run, and where its value lies in the vector of all draws."""

    draw: Draw
    slot: Slot
    span: slice


class Replayer(Steered):
    """Runs one ``simulate`` at one data size.

    Attributes
    ----------
    redirects
        Whether it draws from anything but its ``rng``. Redirecting those is slow, so it is done only then.
    runs, calls
        How often it has been run, and the calls for random numbers in all those runs.
    """

    def __init__(self, simulate: Callable[..., Any], size: int | None, redirects: bool = True) -> None:
        self.simulate, self.size, self.redirects = simulate, size, redirects
        self.runs = self.calls = 0
        self._call = simulate if size is None else partial(simulate, data_size=size)
        self._names: dict[int, Hashable] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Replayer, (self.simulate, self.size, self.redirects)

    def guarded(self, user: UserCode, work: Callable[..., Any], *arguments: Any, patience: float = 1.0) -> Any:
        """Do some work in one guarded call, and count the runs that it makes as calls of ``simulate``."""
        runs = self.runs
        try:
            return user.guard.call("simulate", work, *arguments, patience=patience)
        finally:
            user.calls["simulate"] += self.runs - runs

    def free(self, steer: Steer) -> Pilot | None:
        """Run on a tape. Return None if it raises an error, and raise `Untaped` if it cannot be steered."""
        self.redirect.recorder.rewind(steer, MOST_CALLS)
        case = self._run()
        draws = [(self._name(draw), draw) for draw in self.redirect.recorder.draws if not is_seed(draw)]
        return None if case is None else Pilot(Case(clone(dict(case.params)), clone(case.data)), draws)

    def forced(self, slots: Sequence[Slot], values: Floats) -> tuple[Case | None, list[Made]]:
        """Return what `values` lead to, or None if the run fails; and the calls that it made, as far as it got.

        A slot that runs out of values uses them again. The spans of its calls then reach beyond its own.
        """
        by_name, made = {slot.site: slot for slot in slots}, list[Made]()
        used: dict[int, tuple[Slot, int]] = {}

        def source(draw: Draw) -> Any:
            if is_seed(draw):
                return draw.arguments[0]
            if draw.site not in used:
                if (found := by_name.get(self._name(draw))) is None:
                    raise Untaped("it takes another course")
                used[draw.site] = found, found.span.start
            (slot, start), shape = used[draw.site], draw.value_shape
            span = slice(start, start + math.prod(shape))
            used[draw.site] = slot, span.stop
            made.append(Made(draw, slot, span))
            return _value(draw, slot.form, _taken(values, slot, span), shape)

        self.redirect.recorder.supply(source, MOST_CALLS)
        try:
            case = self._run()
        except Untaped:
            case = None
        return case, [call for call in made if call.draw.value is not None]

    def cuts(self, slots: Sequence[Slot], values: Floats) -> Floats:
        """Return the scores that uniforms are compared with: a row for each draw, filled up with infinity."""
        found: dict[Draw, Floats] = {}

        def note(draw: Draw, thresholds: Floats) -> None:
            assert draw.law.score is not None
            low, high = (np.reshape(np.broadcast_to(end, draw.shape), (-1, 1)) for end in draw.arguments)
            scores = draw.law.score(np.clip(thresholds.reshape(draw.size, -1), low, high), low, high)
            found[draw] = np.hstack([found[draw], scores]) if draw in found else scores

        with self._watching(note):
            _, made = self.forced(slots, values)
        calls = [(span, found[draw]) for draw, slot, span in made if draw in found and span.stop <= slot.span.stop]
        rows = np.full((len(values), max((cuts.shape[1] for _, cuts in calls), default=0)), np.inf)
        for span, cuts in calls:
            rows[span, : cuts.shape[1]] = cuts
        return rows

    def _name(self, draw: Draw) -> Hashable:
        if draw.site not in self._names:
            self._names[draw.site] = self.redirect.recorder.name_of(draw.site)
        return self._names[draw.site]

    @contextmanager
    def _watching(self, note: Callable[[Draw, Floats], None]) -> Iterator[None]:
        generator = self.redirect.generator

        def watched(method: Callable[..., Any], *args: Any, **kwargs: Any) -> _Watched:
            uniforms = np.asarray(method(*args, **kwargs)).view(_Watched)
            uniforms.note = partial(note, generator.recorder.draws[-1]) if uniforms.size else None
            return uniforms

        vars(generator).update({name: partial(watched, getattr(generator, name)) for name in ("random", "uniform")})
        try:
            yield
        finally:
            del vars(generator)["random"], vars(generator)["uniform"]

    def _run(self) -> Case | None:
        self.runs += 1
        with self.redirect.active() if self.redirects else nullcontext():
            try:
                params, data = enter(self._call, self.redirect.generator)
            except Exception:  # we chose the draws, so it is no fault
                return None
            finally:
                self.calls += len(self.redirect.recorder.draws)
        return Case(params, data)


@dataclass(frozen=True)
class Prober:
    """Replays ``simulate`` for the links."""

    replayer: Replayer
    slots: tuple[Slot, ...]
    layout: Outputs

    def __call__(self, values: Floats, draws: Indices, others: Any) -> Floats:
        """Return its numbers when `draws` have other values. They are NaN if it fails."""
        changed = values.copy()
        changed[draws] = others
        found = self.layout(self.replayer.forced(self.slots, changed)[0], cut=True)
        return np.full(len(self.layout.owners), np.nan) if found is None else found


class _Watched(np.ndarray[Any, Any]):
    """Uniforms that note what they are compared with. It is only a hint, which a search must once bear out."""

    note: Callable[[Floats], None] | None

    def __array_finalize__(self, source: Any) -> None:
        self.note = getattr(source, "note", None)

    def __array_ufunc__(self, ufunc: Any, method: Any, *inputs: Any, **options: Any) -> Any:
        plain = [np.asarray(value) if isinstance(value, _Watched) else value for value in inputs]
        options.pop("out", None)
        result = getattr(ufunc, method)(*plain, **options)
        if ufunc in _COMPARISONS and self.note:
            self.note(np.broadcast_to(plain[1] if inputs[0] is self else plain[0], np.shape(result)))
        return result


def _taken(values: Floats, slot: Slot, span: slice) -> Any:
    if span.stop <= slot.span.stop:
        return values[span]
    if span.start - slot.span.start > ENDLESS * len(slot.indices):
        raise Untaped("it takes another course")
    return np.take(values[slot.span], np.arange(span.start, span.stop) - slot.span.start, mode="wrap")


def _value(draw: Draw, form: Form, numbers: Floats, shape: tuple[int, ...]) -> Any:
    if form == "score":
        return draw.law.quantile(numbers[: draw.size].reshape(draw.shape)[()], *draw.arguments)
    value = numbers.reshape(shape)[()]
    return value / value.sum(axis=-1, keepdims=True) if form == "weights" and draw.law.event else value


def log_densities(made: Sequence[Made], size: int) -> Floats:
    """Return the log density of each draw of a forced run. A vector has one term, filed under its first number."""
    terms = np.zeros(size)
    for draw, slot, span in made:
        if span.stop > slot.span.stop:
            terms[slot.span] = np.nan
        elif slot.form in ("value", "size") and span.stop > span.start:
            term = draw.law.log_density(draw.value, *draw.arguments)
            if slot.form == "size":
                term = np.logaddexp(term, draw.law.log_density(-draw.value, *draw.arguments))
            terms[span][:: (span.stop - span.start) // np.size(term)] = np.ravel(term)
    return terms
