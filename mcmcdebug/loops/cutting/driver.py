"""Bring a program to a given state, at a given statement of its loop."""

from collections.abc import Collection, Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from mcmcdebug.core.errors import Refusal
from mcmcdebug.core.values import Params, clone, flatten
from mcmcdebug.execution.guarding.failures import Untestable
from mcmcdebug.loops.cutting.assignments import Assignments
from mcmcdebug.loops.finding.free_run import hold_generators
from mcmcdebug.loops.running.program import Program
from mcmcdebug.loops.running.run import NO_WATCH, Cursor, LoopLayout, Watch
from mcmcdebug.loops.running.streams import ambient
from mcmcdebug.loops.state.places import Place
from mcmcdebug.loops.state.variables import Variable

# A `continue` may cut a walk short. It is begun again this many times.
_TRIES = 100


class Start(Enum):
    """Ways to put a state into a program, the cheapest first."""

    PINNED = "the params are set at the top of the loop"
    EARLY = "the params are set in the set-up, so that its caches follow"
    EARLIEST = "so are the variables that their starts are copied from"
    STEERED = "one pass is steered to the params, so that its caches follow"


class Segment(NamedTuple):
    """Part of a walk from the top of a pass to a step: the statements up to `until` are left out, or else steered."""

    until: int
    skipped: bool


class Lost(Refusal):
    """The program ended, or went another way, before it came to where it was wanted."""

    def __str__(self) -> str:
        return "on these data the program ends before its loop"


def _unsteerable() -> Untestable:
    """A pass could not be steered to a state, so the program's caches would not be those of that state."""
    return Untestable(
        "sampler",
        "could not be brought to this state by md.Loop",
        "work its caches out from the params before the loop, or give its steps as md.Sampler([updates])",
    )


class Driver:
    """Use it inside ``with program:``. `steered` names the params that a steered pass must arrive at."""

    def __init__(
        self,
        program: Program,
        layout: LoopLayout,
        variables: Sequence[Variable],
        generators: Collection[Place],
        steered: Collection[str] = (),
    ) -> None:
        self.program, self.layout, self.variables, self.generators = program, layout, variables, tuple(generators)
        self.steered = steered
        self.loop, self.body = program.statements[layout.loop], program.suite(layout.body[0])
        self.assignments = Assignments(program, layout, variables)

    def __reduce__(self) -> tuple[Any, ...]:
        return Driver, (self.program, self.layout, self.variables, self.generators, self.steered)

    def begin(self, data: Any, watch: Watch = NO_WATCH) -> Cursor:
        """Run the set-up, on a copy of the data: it may centre them in place, and is run again and again."""
        cursor = Cursor(self.program, clone(data), self.layout)
        if not cursor.set_up(watch):
            raise Lost
        hold_generators(cursor, self.generators)
        return cursor

    def load(self, params: Params, data: Any, start: Start) -> Cursor:
        """Return a run that is at the top of a pass, in the state `params`."""
        if start in (Start.EARLY, Start.EARLIEST):
            cursor = self.begin(data, self.assignments.from_start(params, origins=start is Start.EARLIEST))
        else:
            cursor = self.begin(data)
        if start is Start.STEERED and not self.steer(cursor, params) >= set(self.steered):
            raise _unsteerable()
        if cursor.over:
            raise Lost
        self.pin(cursor, params)
        return cursor

    def steer(self, cursor: Cursor, params: Params) -> set[str]:
        """Steer one pass, and return the params that it arrived at."""
        try:
            cursor.advance(ambient(), self.assignments.towards(params))
        except Exception:  # no run of its own would have taken it there
            raise _unsteerable() from None
        reached = self.read(cursor, params)
        return {name for name, value in reached.items() if np.array_equal(flatten(value), flatten(params[name]))}

    def walk(self, cursor: Cursor, params: Params, segments: Sequence[Segment]) -> None:
        """Go from the top of a pass to a later statement, and leave the state as it is."""
        for _ in range(_TRIES):
            if all(self._walk_segment(cursor, params, segment) for segment in segments):
                return
        raise Lost

    def pin(self, cursor: Cursor, params: Params) -> None:
        """Write the params."""
        scope = cursor.scope()
        with scope.batched():
            for variable in self.variables:
                variable.put(scope, cursor.position, params[variable.name])

    def read(self, cursor: Cursor, like: Params) -> Params:
        """Return the params, in the shapes and types of `like`."""
        scope, position = cursor.scope(), cursor.position
        return {variable.name: variable.get(scope, position, like.get(variable.name)) for variable in self.variables}

    def _walk_segment(self, cursor: Cursor, params: Params, segment: Segment) -> bool:
        if segment.skipped:
            cursor.skip(segment.until)
        else:
            cursor.advance(ambient(), self.assignments.towards(params), segment.until)
        if cursor.over:
            raise Lost
        self.pin(cursor, params)
        return cursor.position == segment.until
