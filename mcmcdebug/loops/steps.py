"""An opened program as an ordinary `Sampler`."""

import copy
import inspect
import sys
from collections.abc import Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from threading import get_ident
from typing import Any

import numpy as np

from mcmcdebug.core import seeds
from mcmcdebug.core.results import Source
from mcmcdebug.core.sampler import ProgramSteps, Update
from mcmcdebug.core.values import Params, clone
from mcmcdebug.loops import account
from mcmcdebug.loops.cutting.carried_state import Memory
from mcmcdebug.loops.cutting.cuts import Step
from mcmcdebug.loops.cutting.driver import Driver, Lost, Start
from mcmcdebug.loops.cutting.replay_test import Approach
from mcmcdebug.loops.finding import free_run
from mcmcdebug.loops.running.run import Cursor
from mcmcdebug.loops.state.places import MISSING, Place
from mcmcdebug.loops.state.variables import Holder
from mcmcdebug.loops.stored.own_run import PASSES
from mcmcdebug.tape.frontends.generator import TapeGenerator
from mcmcdebug.tape.redirect import paused


class Loaded:
    """One chain of a program. Its attributes are the program's caches and tuning, for the checks to see and change."""

    __slots__ = ("__dict__", "cursor", "is_new", "is_second_hand", "is_unread", "late", "params", "position")

    def __init__(self, params: Params) -> None:
        self.params, self.position, self.is_new, self.is_unread = params, 0, True, False
        self.cursor: Cursor | None = None
        self.is_second_hand = False  # whether its run was begun for another chain
        self.late: Mapping[Place, Any] = {}  # the next pass is made as when the program held this


@dataclass(frozen=True)
class Opened:
    """A program, and all that is needed to run its steps from any state.

    `ageless` gathers the statements, by position, for which any pass is known to be as good as the first.
    """

    driver: Driver
    memory: Memory
    steps: tuple[Step, ...]
    like: Params
    may_skip: bool
    ageless: set[int] = field(default_factory=set)

    def let_repeat(self, updates: Iterable[Update]) -> None:
        """Add some steps to those that are `ageless`."""
        for step in (update.fn.step for update in updates if self.may_skip and isinstance(update.fn, StepFunction)):
            self.ageless.update(range(step.first, step.until))

    def load(self, params: Params, data: Any) -> Loaded:
        """Begin a chain. The set-up waits for the first step, unless there are caches to be seen."""
        loaded = Loaded(params)
        if self.remembered:
            with self.driver.program, suppress(Lost):
                loaded.cursor = self.driver.load(params, data, self.memory.approach.start)
                self._show(loaded, loaded.cursor)
        return loaded

    def step_reached(self, loaded: Loaded) -> int:
        """Return the index of the step that a chain's run has come to."""
        position = loaded.cursor.position if loaded.cursor else 0
        return sum(step.until <= position for step in self.steps)

    def read(self, loaded: Loaded) -> Params:
        """Return a chain's state. It is read only when it is asked for, or when another chain takes the program."""
        if loaded.is_unread and loaded.cursor is not None:
            loaded.params, loaded.is_unread = loaded.params | self.driver.read(loaded.cursor, loaded.params), False
        return loaded.params

    def init(self, data: Any, rng: np.random.Generator) -> Params:
        """Return the state after the program's own first pass. Before it, not every param need have a value."""
        with self.driver.program:
            cursor = self.driver.begin(data)
            cursor.advance(rng)
            return self.driver.read(cursor, self.like)

    @cached_property
    def remembered(self) -> tuple[Place, ...]:
        """The places that are shown as attributes."""
        return *self.memory.caches, *self.memory.tuning

    def run(self, step: Step, loaded: Loaded, data: Any, rng: np.random.Generator, factor: Any = None) -> None:
        """Make one step, with its scale multiplied by `factor`. Where the program would make none, nothing moves."""
        with self.driver.program, suppress(Lost):
            before, cursor = loaded.cursor, self._arrive(loaded, data, step, is_taped=isinstance(rng, TapeGenerator))
            cursor.owner, cursor.given = loaded, cursor if loaded.late else data
            if loaded.late and (loaded.is_new or cursor is not before):
                self._age(loaded, cursor)
            loaded.is_new = False
            if factor is None or step.scale is None:
                cursor.advance(rng, until=step.until)
            else:
                scope = cursor.scope()
                own = scope.get(step.scale)
                Holder.like(step.scale, own).put(scope, np.asarray(own) * factor)
                cursor.advance(rng, until=step.until)
                cursor.scope().put(step.scale, own)
            loaded.is_unread, cursor.leaving = True, partial(self.read, loaded)
            self._show(loaded, cursor)

    def _arrive(self, loaded: Loaded, data: Any, step: Step, *, is_taped: bool) -> Cursor:
        """Steps that are called in order run just as in the program. For any other, it is started afresh."""
        cursor, in_order = loaded.cursor, loaded.position == step.first
        is_ageless = self.ageless.issuperset(range(step.first, step.until))
        is_live = cursor is not None and self._is_live(cursor) and (loaded.is_new or cursor.owner is loaded)
        is_live = is_live and (is_ageless or not loaded.is_second_hand)
        if cursor is not None and is_live and in_order:
            self._take_over(loaded, cursor)
            return cursor
        self.read(loaded)
        if is_ageless and not loaded.late and (used := self._gone_round(loaded, data, step)):
            loaded.is_second_hand = True
            return used
        loaded.is_second_hand = False
        # The audit looks for draws that escape it. The set-up's are no part of a step, unless they are its noise.
        is_hidden = is_taped and not self.driver.layout.noise
        with paused(), seeds.preserved() if is_hidden else nullcontext():
            self.driver.program.put_ours()  # the pause has put back the user's own generators and numba functions
            if cursor is None or not (is_live and loaded.is_new):
                cursor = loaded.cursor = self.driver.load(loaded.params, data, self.memory.approach.start)
            self.driver.walk(cursor, loaded.params, step.segments)
        if in_order:
            self._take_over(loaded, cursor)
        return cursor

    def _is_live(self, cursor: Cursor) -> bool:
        return cursor is self.driver.program.current and cursor.alive and not cursor.over

    def _gone_round(self, loaded: Loaded, data: Any, step: Step) -> Cursor | None:
        """Spare the set-up: a run on the same data is taken on to the step, leaving all out, and given the state."""
        cursor = self.driver.program.current
        if not isinstance(cursor, Cursor) or cursor.given is not data or cursor.thread != get_ident():
            return None
        # The audit's trace sees only frames that begin meanwhile, and the search for a wrong line needs the set-up.
        if sys.gettrace() or self.driver.program.is_recompiled:
            return None
        if (
            not self._is_live(cursor)
            or cursor.passes >= free_run.PASSES  # a run serves for as many passes as the opening has watched
            or not all(segment.skipped for segment in step.segments)
        ):
            return None
        cursor.leave()
        if cursor.position > step.first:
            cursor.skip(len(self.driver.layout.body))
        if cursor.position < step.first and not cursor.over:
            cursor.skip(step.first)
        if not self._is_live(cursor) or cursor.position != step.first:
            return None
        self.driver.pin(cursor, loaded.params)
        loaded.cursor = cursor
        return cursor

    def _age(self, loaded: Loaded, cursor: Cursor) -> None:
        """A history's present row goes by the number of the pass, so the params are written again."""
        scope = cursor.scope()
        for place, value in loaded.late.items():
            if place == PASSES:
                cursor.passes = value
            else:
                cursor.undoing.append(scope.undoing(place))
                scope.put(place, copy.copy(value))
        self.driver.pin(cursor, loaded.params)

    def _show(self, loaded: Loaded, cursor: Cursor) -> None:
        loaded.position = cursor.position
        if self.remembered:
            scope = cursor.scope()
            values = {str(place): scope.get(place) for place in self.remembered}
            vars(loaded).update({name: value for name, value in values.items() if value is not MISSING})
            # A module's array outlasts the run, and the next chain will write to it.
            for place in (place for place in self.remembered if place.variable not in scope.locals):
                if isinstance(array := values[str(place)], np.ndarray):
                    vars(loaded)[str(place)] = array.copy()

    def _take_over(self, loaded: Loaded, cursor: Cursor) -> None:
        """Put back what the chain remembers, should a check have changed it, or another chain have had the program."""
        for place in self.remembered:
            scope, value = cursor.scope(), vars(loaded).get(str(place), MISSING)
            old = scope.get(place)
            if value is MISSING or value is old:
                continue
            if isinstance(old, np.ndarray) and old.shape == np.shape(value) and place not in self.memory.tuning:
                old[...] = value
            else:
                scope.put(place, clone(value))


class StepFunction:
    """One step, as an update. If it has a scale, that is a keyword argument."""

    def __init__(self, opened: Opened, step: Step, source: Source) -> None:
        self.opened, self.step, self.source = opened, step, source
        self.__name__ = "_".join(step.moves) if 0 < len(step.moves) <= 3 else "sweep"
        self.keyword = step.scale.name if step.scale and step.scale.name.isidentifier() else "scale"

    @property
    def __signature__(self) -> inspect.Signature:
        kind, scale = inspect.Parameter.POSITIONAL_ONLY, self.step.first_scale
        parameters = [inspect.Parameter(name, kind) for name in ("_loaded", "_data", "_rng")]
        if self.step.scale:
            parameters.append(inspect.Parameter(self.keyword, inspect.Parameter.KEYWORD_ONLY, default=scale))
        return inspect.Signature(parameters)

    def namespaces(self) -> list[dict[str, Any]]:
        """Return the globals of a script, which no module holds, for the tape to look through."""
        return [self.opened.driver.program.namespace]

    def __call__(self, loaded: Loaded, data: Any, rng: np.random.Generator, /, **options: Any) -> None:
        # The program may work its scale out from the data, so another scale is taken as a multiple of its own.
        factor = np.sum(options[self.keyword]) / np.sum(self.step.first_scale) if options else None
        self.opened.run(self.step, loaded, data, rng, factor)


def sampler(opened: Opened, collapsed: tuple[str, ...]) -> ProgramSteps:
    """Assemble the sampler."""
    functions = [StepFunction(opened, step, account.source(opened.driver, step)) for step in opened.steps]
    updates = [Update(function, scale=function.keyword if function.step.scale else None) for function in functions]
    assembled = ProgramSteps(updates, init=opened.init, load=opened.load, read=opened.read, collapsed=collapsed)
    whole = StepFunction(opened, Step(0, opened.steps[-1].until, ()), functions[0].source)
    assembled.whole_pass, assembled.step_reached = Update(whole, name="sampler"), opened.step_reached
    if opened.memory == Memory(Approach(Start.PINNED)) and not opened.driver.layout.noise:
        assembled.on_ageless = opened.let_repeat
    return assembled
