"""Test a way of opening the program against its free runs.

From a state that a free run reached, the opened program must hold the same numbers wherever they matter, and must do
the same on the same draws. Whether a number matters is found by spoiling it.
"""

import ast
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import FrameType
from typing import Any

import numpy as np

from mcmcdebug.core.errors import InternalError, UserCodeError
from mcmcdebug.core.values import GATHERED_ROUNDING, Floats, Params, same
from mcmcdebug.loops.cutting.driver import Driver, Segment, Start
from mcmcdebug.loops.finding.free_run import FreeRuns, Pass, reseed
from mcmcdebug.loops.finding.locating import Located, changing
from mcmcdebug.loops.finding.main_loop import iterated_noise
from mcmcdebug.loops.running.instrument import Statement
from mcmcdebug.loops.running.run import Cursor, Watch
from mcmcdebug.loops.state.forms import numbers
from mcmcdebug.loops.state.places import Place
from mcmcdebug.loops.state.variables import Holder

# Moments of the free runs that are compared, and how many of them are used to see whether a number matters.
MOMENTS, SPOILT_MOMENTS = 12, 4
# A scale is multiplied by the first, and must then shrink the moves by the second: it may be a variance.
TINY, SHRUNK = 1e-8, 1e-2
# A spoilt number may keep a `while` going for ever. It is stopped after this many passes.
_MOST_TURNS = 5000

Change = Callable[[Floats], Floats]
_SPOILERS: tuple[Change, ...] = (lambda x: 3 * np.abs(x) + 50 * _uneven(x), lambda x: -3 * np.abs(x) - 50 * _uneven(x))


def _uneven(like: Floats) -> Floats:
    """Adding the same to every count would leave the odds nearly even, as they may well be already."""
    return (1 + 3 * (np.arange(like.size, dtype=np.float64) % 3)).reshape(like.shape)


@dataclass(frozen=True)
class Approach:
    """A way to come to a statement in a given state.

    Attributes
    ----------
    excused
        Places that are known not to follow the state. They are copied from the free run.
    """

    start: Start
    segments: tuple[Segment, ...] = ()
    excused: frozenset[Place] = field(default_factory=frozenset)

    @property
    def position(self) -> int:
        """Where it leads."""
        return self.segments[-1].until if self.segments else 0


class _Endless(BaseException):
    pass


class ReplayTest:
    """Runs the experiments. One that fails or hangs gives None, which equals no real outcome."""

    def __init__(self, runs: FreeRuns, located: Sequence[Located]) -> None:
        self.runs, self.located = runs, located
        self.driver = Driver(runs.program, runs.layout, [found.variable for found in located], runs.generators)
        self.length = len(runs.layout.body)
        self.changing = changing(runs.passes)
        self.moments = self._choose_moments()
        loops = [s for s in runs.program.statements if s.body and isinstance(s.node, ast.While)]
        self._turning = Watch(frozenset(loop.body.number for loop in loops if loop.body), self._count_turn)
        self._turns = 0
        self._noise = iterated_noise(runs.loop)

    @cached_property
    def clocks(self) -> list[Place]:
        """The places that go the same way in every run, whatever is drawn: counters and schedules."""
        first, *others = self.runs.runs()
        passes = [(one, other) for run in others for one, other in zip(first, run, strict=False)]
        pairs = [(one.seen, other.seen) for one, other in passes if one.number == other.number]

        def is_alike(place: Place) -> bool:
            # Until it is written, a row of `np.empty` may hold the same leftovers in every run.
            positions = range(self.length + 1) if place.is_history else [-1]
            return bool(pairs) and all(a[at].get(place) == b[at].get(place) for a, b in pairs for at in positions)

        return [
            place for place in self.changing if len({one.seen[-1].get(place) for one in first}) > 1 and is_alike(place)
        ]

    @cached_property
    def counters(self) -> list[Place]:
        """The clocks that are integers."""
        return [place for place in self.clocks if isinstance(self.runs.objects[place], int | np.integer)]

    def state(self, one: Pass, position: int) -> Params:
        """Return the params at one point of a free run."""
        return {found.variable.name: found.value(one, position).array for found in self.located}

    def steerable(self) -> tuple[str, ...]:
        """Return the params that a steered pass arrives at more often than not."""

        def arrived(one: Pass) -> set[str]:
            reseed(one.seed)
            return self.driver.steer(self.driver.begin(one.data), self.state(one, 0))

        counts = Counter(name for one in self.moments for name in self._try(arrived, one) or ())
        return tuple(name for name, count in counts.items() if count > len(self.moments) / 2)

    def mismatched(self, approach: Approach) -> list[Place] | None:
        """Return the places that matter, and do not hold what they did in the free runs."""
        differing: dict[Place, None] = {}
        for one in self.moments:
            found = self._try(self._differing, one, approach)
            if found is None:
                return None
            differing |= dict.fromkeys(found)
        return [place for place in differing if self.matters(place, approach)]

    def repeats(self, approach: Approach, until: int, copied: Collection[Place] = ()) -> bool:
        """Tell whether the statements up to `until` do what they did in the free runs, once `copied` are as there."""

        def repeated(one: Pass) -> bool:
            cursor = self._open(one, approach)
            if copied:
                self._copy(cursor, one, copied)
                cursor.passes = one.number
                self.driver.pin(cursor, self.state(one, approach.position))
            self._advance(cursor, one, until, approach.excused)
            end = cursor.position or self.length
            return _close(self.driver.read(cursor, {}), self.state(one, end if until == self.length else until))

        return all(self._try(repeated, one) for one in self.moments)

    def repeats_after_skipping(self, first: int, until: int) -> bool:
        """Tell whether a step does the same after some passes are left out. One that reads ``x[i - 1]`` may not."""

        def repeated(one: Pass) -> bool:
            cursor = self._open(one, Approach(Start.PINNED))
            for position in (self.length, self.length, *filter(None, [first])):
                cursor.skip(position)
            self.driver.pin(cursor, self.state(one, first))
            self._advance(cursor, one, until)
            return _close(self.driver.read(cursor, {}), self.state(one, until))

        return all(self._try(repeated, one) for one in self.moments[:SPOILT_MOMENTS])

    def matters(self, place: Place, approach: Approach, passes: int = 2) -> bool:
        """Tell whether spoiling a place changes the params within some passes, while those excused are held."""
        moments, spoilers = self.moments[:SPOILT_MOMENTS], _SPOILERS
        # A clock may be a temperature. While that is high, nearly all is accepted, so only a low one makes a change.
        if place in self.clocks:
            moments, spoilers = self.moments, (*_SPOILERS, lambda x: x * TINY)
        for one in moments:
            usual = self._try(self._outcome, one, approach, passes, place, np.copy)
            for spoil in spoilers:
                spoilt = self._try(self._outcome, one, approach, passes, place, spoil)
                if usual is None or spoilt is None or (spoilt and usual and not _close(usual, spoilt)):
                    return True
        return False

    def is_scale(self, place: Place, approach: Approach, until: int, *, logged: bool = False) -> bool:
        """Tell whether making a place tiny makes the moves of some param tiny, though it still moves."""
        shrink: Change = (lambda x: x + np.log(TINY)) if logged else (lambda x: x * TINY)
        moments = self.moments[:SPOILT_MOMENTS]
        stayed = dict.fromkeys(self._usual_jumps, 0)  # for each param that may yet be such, how often it has not moved
        for one in moments:
            if (after := self._try(self._shrunk, one, approach, until, place, shrink)) is None:
                return False
            before = self.state(one, approach.position)
            for name in list(stayed):
                stayed[name] += (jump := _distance(before[name], after[name])) == 0
                if not jump < SHRUNK * self._usual_jumps[name] or 2 * stayed[name] >= len(moments):
                    del stayed[name]
            if not stayed:
                return False
        return True

    def follows(self, place: Place, start: Start) -> bool:
        """Tell whether the free runs, at some points, hold the very value that a load computes from the params."""
        positions = sorted({0, *(self._next_rest(at) for found in self.located for at in found.moved_by)})
        positions += [position - 1 for position in positions if position > 1]
        agreed = set()
        for run in self.runs.runs():
            for one, position in ((one, position) for one in run[::2] for position in positions):
                fresh = self._try(self._fresh, one, position, start, place)
                held = one.seen[position].get(place)
                if held and fresh is not None and held != run[0].seen[0].get(place) and _near(fresh, held.array):
                    agreed.add(held)
                if len(agreed) >= 3:
                    return True
        return False

    def _next_rest(self, position: int) -> int:
        """Return where the next draw after a statement is. By then its caches should be up to date."""
        return min((at for at in self.runs.drew if at > position), default=0)

    @cached_property
    def _usual_jumps(self) -> dict[str, float]:
        """For each param that moves, the median distance that a pass takes it when it does."""
        usual = {}
        for found in self.located:
            ends = ((found.value(one, 0), found.value(one, self.length)) for one in self.runs.passes)
            if moved := [jump for start, end in ends if (jump := _distance(start.array, end.array)) > 0]:
                usual[found.variable.name] = float(np.median(moved))
        return usual

    def _choose_moments(self) -> list[Pass]:
        runs = self.runs.runs()
        each = max(1, MOMENTS // len(runs))
        chosen = [[run[(len(run) - 1) // 2**half] for half in range(each)] for run in runs]
        return list(dict.fromkeys(run[index] for index in range(each) for run in chosen))

    def _try(self, experiment: Callable[..., Any], *arguments: Any) -> Any:
        self._turns = 0
        try:
            with self.driver.program:
                return self.runs.guarded(experiment, *arguments)
        except (UserCodeError, InternalError, _Endless):
            return None

    def _open(self, one: Pass, approach: Approach) -> Cursor:
        reseed(one.seed)
        params = self.state(one, approach.position)
        cursor = self.driver.load(params, one.data, approach.start)
        self.driver.walk(cursor, params, approach.segments)
        self._copy(cursor, one, approach.excused)
        return cursor

    def _fresh(self, one: Pass, position: int, start: Start, place: Place) -> Any:
        reseed(one.seed)
        return numbers(self.driver.load(self.state(one, position), one.data, start).scope().get(place))

    def _differing(self, one: Pass, approach: Approach) -> list[Place]:
        scope, seen = self._open(one, approach).scope(), one.seen[approach.position]
        differing = []
        for place in self.changing:
            value = numbers(held := scope.get(place))
            if value is None or place not in seen or place in self.counters or place.variable in self._noise:
                continue
            expected = seen[place].array
            if isinstance(held, Counter | defaultdict):  # a count of 0 is as good as no entry
                value, expected = value[value != 0], expected[expected != 0]
            if not _near(value, expected):
                differing.append(place)
        return differing

    def _outcome(self, one: Pass, approach: Approach, passes: int, place: Place, change: Change) -> Params:
        cursor = self._open(one, approach)
        self._alter(cursor, place, change)
        for later in range(passes):
            if cursor.over:
                return {}
            self._advance(cursor, one, self.length, approach.excused, later)
        return {} if cursor.over else self.driver.read(cursor, {})

    def _shrunk(self, one: Pass, approach: Approach, until: int, place: Place, shrink: Change) -> Params:
        cursor = self._open(one, approach)
        self._alter(cursor, place, shrink)
        self._advance(cursor, one, until)
        return self.driver.read(cursor, {})

    def _advance(self, cursor: Cursor, one: Pass, until: int, held: Collection[Place] = (), later: int = 0) -> None:
        while True:
            cursor.advance(one.rng(cursor.position, later), self._turning, cursor.position + 1)
            if not 0 < cursor.position < until:
                return
            self._copy(cursor, one, held)

    def _alter(self, cursor: Cursor, place: Place, change: Change) -> None:
        """The object that was there may be a default argument or a global, so it is replaced and not changed."""
        scope = cursor.scope()
        old = scope.get(place)
        if (array := numbers(old)) is not None:
            cursor.undoing.append(scope.undoing(place))
            Holder.like(place, old).put(scope, change(array.astype(float)))

    def _copy(self, cursor: Cursor, one: Pass, places: Collection[Place]) -> None:
        scope, seen = cursor.scope(), one.seen[cursor.position]
        for place in places:
            if place in seen:
                cursor.undoing.append(scope.undoing(place))
                Holder.like(place, self.runs.objects[place]).put(scope, seen[place].array)

    def _count_turn(self, statement: Statement, frame: FrameType) -> None:
        self._turns += 1
        if self._turns > _MOST_TURNS:
            raise _Endless


def _near(a: Any, b: Any) -> bool:
    return same(np.ravel(b), np.ravel(a), rtol=GATHERED_ROUNDING)


def _close(a: Params, b: Params) -> bool:
    return all(numbers(a[name]) is not None and numbers(b[name]) is not None and _near(a[name], b[name]) for name in a)


def _distance(a: Any, b: Any) -> float:
    if numbers(b) is None or np.size(a) != np.size(b):
        return np.inf
    return float(np.abs(np.ravel(a) - np.ravel(b)).max(initial=0.0))
