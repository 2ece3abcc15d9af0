"""Let the program run untouched for some passes, and note every number before every statement.

Each statement gets its own seed, so that any of them can later be run again on the same draws.
"""

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from mcmcdebug.core import seeds
from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.values import Floats, clone
from mcmcdebug.loops.finding import histories
from mcmcdebug.loops.running.instrument import Statement
from mcmcdebug.loops.running.program import Program
from mcmcdebug.loops.running.run import Cursor, Guarded, LoopLayout, Watch
from mcmcdebug.loops.running.streams import is_generator
from mcmcdebug.loops.state import selections
from mcmcdebug.loops.state.forms import numbers
from mcmcdebug.loops.state.places import Place, Scope
from mcmcdebug.source import syntax

PASSES = 24
# A larger array is data, or a record that is written only after burn-in.
_LARGEST = 20_000
# A number has diverged once it has grown by this factor in each of so many passes, to so many times its usual size.
_GROWTH, _GROWING, _FAR = 1.3, 7, 1e4


class Value(NamedTuple):
    """Some numbers, in a form that is quick to compare."""

    content: bytes
    shape: tuple[int, ...]

    @classmethod
    def of(cls, array: Any) -> "Value":
        """Copy an array."""
        return cls(np.asarray(array, float).tobytes(), np.shape(array))

    @property
    def array(self) -> Floats:
        """The numbers, which cannot be written to."""
        return np.frombuffer(self.content).reshape(self.shape)


Snapshot = dict[Place, Value]


@dataclass(eq=False)
class Pass:
    """One pass of a free run.

    Attributes
    ----------
    seed
        That of the run's set-up.
    seen
        The numbers before each statement, and lastly at the top of the next pass.
    reached, drew
        The positions of the statements that were run, and of those that drew.
    entered
        By position, the calls and the inner passes that a statement made, each as the number of its first statement.
    """

    data: Any
    seed: int
    number: int
    seen: list[Snapshot]
    reached: set[int] = field(default_factory=set)
    drew: set[int] = field(default_factory=set)
    entered: dict[int, list[int]] = field(default_factory=dict)

    def rng(self, position: int, later: int = 0) -> np.random.Generator:
        """Seed every stream as it was for one statement of this pass, or of one that many passes `later`."""
        return reseed(self.seed, self.number + later, position)


def reseed(*key: int) -> np.random.Generator:
    """Seed the global generators, and return one more to go with them."""
    return seeds.reseed(seeds.derive(0, *key))


class FreeRuns:
    """What has been seen of one loop of a program.

    Attributes
    ----------
    passes
        All but the first of each run, in which not every variable need exist.
    starts
        The numbers before the first pass of the first run.
    objects
        What each place last held.
    rebound
        The places that have been given a new object. The rest only ever change in place.
    generators
        The places that hold a generator on which we have no other hold.
    branched
        Among others, the ``if`` statements that were run, and the statements of the branches that were taken.
    error
        The first failure of the user's code. It ends that run.
    """

    def __init__(self, program: Program, layout: LoopLayout, guarded: Guarded) -> None:
        self.program, self.layout, self.guarded = program, layout, guarded
        self.loop, self.body = program.statements[layout.loop], program.suite(layout.body[0])
        self.passes: list[Pass] = []
        self.rows: histories.Rows = {}
        self._selections: list[Place] = []
        self.starts: Snapshot = {}
        self.objects: dict[Place, Any] = {}
        self.rebound: set[Place] = set()
        self.generators: set[Place] = set()
        self.error: UserCodeError | None = None
        self.repeats_a_seed = False
        firsts = [s.body.number for s in program.statements if s.body and isinstance(s.node, syntax.FUNCTIONS)]
        firsts += [s.body.number for s in self.body.statements if s.body and s.after]
        self._firsts = frozenset(firsts) - set(layout.body)
        forks = [s for s in program.statements if isinstance(s.suite.owner, ast.If) or isinstance(s.node, ast.If)]
        self._watch = Watch(self._firsts | {statement.number for statement in forks}, self._note_entry)
        self.branched: set[int] = set()
        self._entered: list[tuple[int, tuple[FrameType | None, ...]]] = []

    @property
    def drew(self) -> set[int]:
        """The positions of the statements that drew in some pass."""
        return {at for one in self.passes for at in one.drew}

    def add(self, data: Any, seed: int) -> None:
        """Make one more run."""
        try:
            with self.program:
                if not self.passes:
                    self._find_histories(data, seed + 1)
                self._run(data, seed)
        except UserCodeError as error:
            if error.hung:
                raise
            self.error = self.error or error.at(None, data)

    def first_look(self, data: Any) -> Snapshot:
        """Run the set-up alone, and return the numbers that it leaves."""
        with self.program:
            cursor = self._begin(data, 0)
            return self._snapshot(cursor.scope(), same_run=False) if cursor else {}

    def runs(self) -> list[list[Pass]]:
        """Return the passes, run by run."""
        used = dict.fromkeys(one.seed for one in self.passes)
        return [[one for one in self.passes if one.seed == seed] for seed in used]

    def _begin(self, data: Any, seed: int) -> Cursor | None:
        reseed(seed)
        cursor = Cursor(self.program, clone(data), self.layout)
        return cursor if self.guarded(cursor.set_up) else None

    def _find_histories(self, data: Any, seed: int) -> None:
        cursor, looks, keys = self._begin(data, seed), [], []
        is_its_body = self.body is self.loop.body
        written = histories.rows_written(self.loop, cursor.scope()) if cursor and is_its_body else {}
        while cursor and not cursor.over and cursor.passes <= histories.PASSES:
            looks.append(histories.containers(cursor.scope(), self.program.names))
            keys.append(selections.keys(cursor.scope(), self.program.selections))
            self._note_generators(cursor.scope())
            self.guarded(cursor.advance, reseed(seed, cursor.passes))
        self._selections = selections.fixed(keys)
        of_chains = {place: rows for place, rows in written.items() if getattr(rows[0], "chain", None) is not None}
        self.rows = written | (histories.rows_of(looks) if looks else {}) | of_chains

    def _note_generators(self, scope: Scope) -> None:
        """A module's globals outlast the run, so those are left to the program, which swaps them and swaps back."""
        names = self.program.names if scope.frame.f_globals is self.program.namespace else []
        self.generators |= {place for place, value in scope.walk(names, {}) if is_generator(value)}

    def _run(self, data: Any, seed: int) -> None:
        cursor = self._begin(data, seed)
        if cursor is None:
            return
        hold_generators(cursor, self.generators)
        top = self._snapshot(cursor.scope(), same_run=False)
        self.starts = self.starts or top
        tops = [top]
        while cursor.passes < PASSES and not any(_runs_away(place, tops) for place in top):
            one = self._pass(cursor, Pass(data, seed, cursor.passes, [top]))
            tops.append(top := one.seen[-1])
            if cursor.over:
                break
            if one.number and _is_finite(one):
                self.passes.append(one)
        asked = self.program.streams.seeds_in_loop
        self.repeats_a_seed |= len(set(asked)) < len(asked) / 2

    def _pass(self, cursor: Cursor, one: Pass) -> Pass:
        self.program.streams.copies.watch_pass()
        while cursor.passes == one.number:
            at, frame = cursor.position, cursor.scope().frame
            rng = one.rng(at)
            before, self._entered = self.program.streams.position(), []
            self.guarded(cursor.advance, rng, self._watch, at + 1)
            one.reached.add(at)
            one.entered[at] = [number for number, caller in self._entered if frame in caller]
            if self.program.streams.position() != before:
                one.drew.add(at)
            now = cursor.position or len(self.layout.body)
            one.seen += [self._snapshot(cursor.scope())] * (now - at)
        return one

    def _note_entry(self, statement: Statement, frame: FrameType) -> None:
        self.branched.add(statement.number)
        if statement.number in self._firsts:
            self._entered.append((statement.number, (frame, frame.f_back)))

    def _snapshot(self, scope: Scope, *, same_run: bool = True) -> Snapshot:
        snapshot = {}
        selected = [(place, scope.get(place)) for place in self._selections]
        for place, value in [*scope.walk(self.program.names, self.rows), *selected]:
            if isinstance(value, list) and len(value) > _LARGEST:
                continue
            array = numbers(value)
            if array is not None and array.size <= _LARGEST:
                snapshot[place] = Value.of(array)
                if same_run and self.objects.get(place) is not value:
                    self.rebound.add(place)
                self.objects[place] = value
        return snapshot


def hold_generators(cursor: Cursor, places: Sequence[Place] | set[Place]) -> None:
    """Put relays in place of generators that a library made for the program."""
    for place in places:
        scope = cursor.scope()
        if is_generator(own := scope.get(place)):
            scope.put(place, cursor.program.streams.relay(own))


def has_diverged(sizes: Sequence[float], usual: float = 1.0) -> bool:
    """Tell from a number's size after each pass whether it grows without end."""
    last = sizes[-_GROWING:]
    is_growing = len(sizes) > _GROWING and all(after > _GROWTH * before for before, after in pairwise(last))
    return is_growing and last[-1] > _FAR * max(usual, sizes[0])


def _runs_away(place: Place, tops: Sequence[Snapshot]) -> bool:
    sizes = (float(np.abs(top[place].array).max(initial=0.0)) if place in top else 0.0 for top in reversed(tops))
    return len(tops) > _GROWING and (last := next(sizes)) > _FAR and has_diverged([last, *sizes][::-1])


def _is_finite(one: Pass) -> bool:
    """Tell whether nothing has turned to NaN in this pass. Once it has, a run tells us nothing."""
    before, after = one.seen[0], one.seen[-1]
    changed = [place for place, value in after.items() if not place.is_history and before.get(place) != value]
    return len(changed) < 3 or sum(bool(np.isnan(after[place].array).any()) for place in changed) < len(changed) / 2
