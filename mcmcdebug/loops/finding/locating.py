"""Work out from the free runs where each param is, statement by statement.

The name leads to one place. Every other place that always holds the same numbers at the same point is found by value,
so copies, records and the rows of a history are all pinned together. So is a log or a reciprocal of the param.
"""

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.values import GATHERED_64
from mcmcdebug.loops.finding.free_run import FreeRuns, Pass, Value
from mcmcdebug.loops.state.places import ENDS, Index, Item, Place, Row, Step
from mcmcdebug.loops.state.variables import FORMS, Holder, Variable, in_form
from mcmcdebug.loops.state.wanted import Wanted
from mcmcdebug.source import syntax

_COPYING = frozenset(
    {"append", "copy", "deepcopy", "array", "list", "tuple", "float", "int", "dict", "replace", "_replace"}
)
_MOST_LISTED = 16
# A longer vector is not searched for params that are packed into it.
_LONGEST_PACKED = 30


class NotFound(UsageError):
    """A param is not among the loop's variables."""


@dataclass(frozen=True)
class Located:
    """A param, with the place that has its present value before each statement, and lastly after the pass."""

    variable: Variable
    route: tuple[Place, ...]
    moved_by: frozenset[int]

    def value(self, one: Pass, position: int) -> Value:
        """Return its value at one point of a free run."""
        return one.seen[position][self.route[position]]


def locate(wanted: Wanted, runs: FreeRuns, others: Sequence[Wanted] = ()) -> Located:
    """Find a param, or raise `NotFound`. What holds the `others` is not suggested for it."""
    named = _named(wanted, runs)
    if named and not wanted.part:
        _unpack(named[0], runs)
    homes = [_leader(place, runs) for place in named]
    route = next(filter(None, (_route(home, runs) for home in homes)), None)
    if route is None:
        taken = [*homes, *(place for other in others if other != wanted for place in _named(other, runs))]
        raise NotFound(_advice(wanted, [place for place in _always_there(runs.passes, 0) if place not in taken], runs))
    moved_by = _moves(route, runs.passes)
    for position in sorted(moved_by):
        route = _brought_forward(route, position, runs)
    holders = tuple(_holders(place, position, runs) for position, place in enumerate(route[:-1]))
    return Located(Variable(wanted.name, holders, _origins(route[0], runs)), route, _moves(route, runs.passes))


def changing(passes: Sequence[Pass]) -> list[Place]:
    """Return the places whose numbers change within a run. A selection adds nothing to its array."""
    found: dict[Place, None] = {}
    for one in passes:
        for before, after in pairwise(one.seen):
            found |= {place: None for place, value in after.items() if before.get(place) != value}
    return [place for place in found if not place.is_selection]


def _named(wanted: Wanted, runs: FreeRuns) -> list[Place]:
    """Return the places that go by a param's name and could hold it, the likeliest first."""
    places = wanted.matching(_always_there(runs.passes, 0))
    if wanted.part:
        places = list(filter(None, (_part(place, wanted.within(place), runs) for place in places)))
    found = _best_fitting(places, wanted, runs)
    # In a helper, the name may stand for something else than it does in the loop.
    if callers := [place for place in found if place != place.unmarked]:
        found = [place for place in found if _same(place, 0, callers[0], 0, runs.passes)]
    return sorted(found, key=lambda place: any(_is_draft(place, other, runs) for other in found))


def _best_fitting(places: list[Place], wanted: Wanted, runs: FreeRuns) -> list[Place]:
    top = runs.passes[0].seen[0]
    fitting = [place for place in places if wanted.fits(top[place].shape)]
    moving = [place for place in fitting if _varies(place, 0, runs)]
    exact = [place for place in fitting if _has_size(top[place], wanted)]
    return [place for place in moving if place in exact] or moving or exact


def _is_draft(place: Place, other: Place, runs: FreeRuns) -> bool:
    """Tell whether each pass makes a place anew from another, and leaves the two apart, as it does a proposal."""
    simple = [s.node for s in runs.program.statements if s.lies_in(runs.loop) and not s.body]
    first = next((node for node in simple if place.variable in syntax.reads(node) | syntax.binds(node)), None)
    if first is None or place.variable in syntax.reads(first) or other.variable not in syntax.reads(first):
        return False
    return not _same(place, 0, other, 0, runs.passes)


def _unpack(home: Place, runs: FreeRuns) -> None:
    """Add to the snapshots each stretch of a short vector that holds a param, as ``theta[0]`` for ``a, b = theta``."""
    top = runs.passes[0].seen[0]
    shape, size = top[home].shape, top[home].array.size
    vectors = [place for place in _always_there(runs.passes, 0) if len(top[place].shape) == 1 and len(shape) < 2]
    for vector in (place for place in vectors if size < top[place].shape[0] <= _LONGEST_PACKED):
        for first in range(top[vector].shape[0] - size + 1):
            step = Index(f"{first}:{first + size}", ((first, first + size),)) if shape else Item(first)
            if _holds_part(vector, step, home, runs):
                _part(vector, (step,), runs)


def _holds_part(vector: Place, step: Item | Index, home: Place, runs: FreeRuns) -> bool:
    """The param is taken from the vector either in the pass that has ended or in the one to come."""
    if len({one.seen[0][vector].shape for one in runs.passes}) > 1:
        return False
    held = [Value.of(one.seen[0][vector].array[step.key]) for one in runs.passes]
    before, after = ([one.seen[at].get(home, held[0]) for one in runs.passes] for at in (0, -1))
    return len(set(held)) > 2 and (held in (before, after) or bool(_form(list(zip(held, before, strict=True)))))


def _has_size(value: Value, wanted: Wanted) -> bool:
    return wanted.shape is None or value.array.size == np.prod(wanted.shape)


def _part(whole: Place, steps: tuple[Step, ...], runs: FreeRuns) -> Place | None:
    """Add to the snapshots one part of a vector, and the same part of all that are shaped like it."""
    shape = runs.passes[0].seen[0][whole].shape
    try:
        for snapshot in (runs.starts, *{id(seen): seen for one in runs.passes for seen in one.seen}.values()):
            for place, value in list(snapshot.items()):
                if value.shape == shape:
                    snapshot[place.then(*steps)] = Value.of(_picked(value.array, steps))
                    runs.objects[place.then(*steps)] = _picked(runs.objects[place], steps)
                    runs.rebound.add(place.then(*steps))
    except (IndexError, TypeError):
        return None
    return whole.then(*steps)


def _picked(value: Any, steps: Iterable[Any]) -> Any:
    for step in steps:
        value = value[step.key]
    return value


def _always_there(passes: Sequence[Pass], position: int) -> list[Place]:
    return [place for place in passes[0].seen[position] if all(place in one.seen[position] for one in passes)]


def _varies(place: Place, position: int, runs: FreeRuns) -> bool:
    return any(len({one.seen[position].get(place) for one in run}) > 1 for run in runs.runs())


def _same(place: Place, position: int, other: Place, other_position: int, passes: Sequence[Pass]) -> bool:
    pairs = ((one.seen[position].get(place), one.seen[other_position].get(other)) for one in passes)
    return all(first and second and first.content == second.content for first, second in pairs)


def _leader(home: Place, runs: FreeRuns) -> Place:
    """A pass that begins ``x = chain[i - 1]`` leaves `x` one pass behind. Return the place that it is copied from."""
    if _varies(home, 0, runs):
        for place in _always_there(runs.passes, 0):
            if _same(place, 0, home, -1, runs.passes):
                return place
    return home


def _route(home: Place, runs: FreeRuns) -> tuple[Place, ...]:
    """In a history, the present value is in the old row until the new row is first written."""
    length = len(runs.layout.body)
    path = tuple(step._replace(offset=step.offset + 1) if isinstance(step, Row) else step for step in home.path)
    new = Place(home.variable, path)
    written = [
        position
        for one in runs.passes
        for position in range(length - 1)
        if one.seen[position + 1].get(new) != one.seen[position].get(new) and position + 1 in one.reached
    ]
    switch = min(written, default=length)
    route = [home if position <= switch else new for position in range(length)]
    is_there = [all(place in one.seen[at] for one in runs.passes) for at, place in enumerate(route)]
    if not all(is_there):
        return ()
    return (*(place if all(at in one.reached for one in runs.passes) else home for at, place in enumerate(route)), home)


def _moves(route: Sequence[Place], passes: Sequence[Pass]) -> frozenset[int]:
    def differs(one: Pass, at: int) -> bool:
        after = at + 1 if at + 1 in one.reached else len(route) - 1
        return one.seen[at][route[at]].content != one.seen[after][route[after]].content

    return frozenset(at for one in passes for at in one.reached if differs(one, at))


def _brought_forward(route: tuple[Place, ...], position: int, runs: FreeRuns) -> tuple[Place, ...]:
    """Where a statement only copies the new value from elsewhere, the param has moved when that was computed."""
    if not _only_copies(runs.body.statements[position].node):
        return route
    for source in _always_there(runs.passes, position):
        first = position + 1
        while first > 1 and _same(source, first - 1, route[position + 1], position + 1, runs.passes):
            first -= 1
        if first <= position:
            return tuple(source if first <= at <= position else place for at, place in enumerate(route))
    return route


def _only_copies(node: ast.stmt) -> bool:
    chooses = any(isinstance(part, ast.IfExp) for part in ast.walk(node))
    if chooses or not isinstance(node, ast.Assign | ast.Expr | ast.Return):
        return False
    called = [syntax.last_name(call) for call in syntax.calls(node)]
    return all(name in _COPYING or name[:1].isupper() for name in called)  # a class only holds what it is given


def _holders(first: Place, position: int, runs: FreeRuns) -> tuple[Holder, ...]:
    forms = {first: ""}
    if _varies(first, position, runs):
        for place in _alike(first, position, runs.passes):
            if _same(place, position, first, position, runs.passes):
                forms[place] = ""
            elif form := _form([(one.seen[position][place], one.seen[position][first]) for one in runs.passes]):
                forms[place] = form
    return tuple(Holder.like(place, runs.objects[place], place not in runs.rebound, forms[place]) for place in forms)


def _alike(first: Place, position: int, passes: Sequence[Pass]) -> list[Place]:
    """Return the places that begin, in one pass, with the same number as a param or a function of it."""
    seen = passes[-1].seen[position]
    leads = _leads(seen[first].content[:8])
    found = [place for place, value in seen.items() if _rounded(value.content[:8]) in leads]
    return [place for place in found if all(place in one.seen[position] for one in passes)]


@lru_cache(maxsize=4096)
def _leads(number: bytes) -> frozenset[str]:
    """A function that was worked out in another order may round either way."""
    values = [np.frombuffer(number), *(in_form(form, np.frombuffer(number)) for form in FORMS)]
    return frozenset(_rounded((value * (1 + side * GATHERED_64)).tobytes()) for value in values for side in (-1, 1))


@lru_cache(maxsize=4096)
def _rounded(number: bytes) -> str:
    return "".join(f"{value + 0.0:.5e}" for value in np.frombuffer(number))


def _origins(home: Place, runs: FreeRuns) -> tuple[Holder, ...]:
    """Only a plain variable, or a part of one, can be replaced without touching an object of the user's."""
    before = [statement.node for statement in runs.loop.preceding]
    feeding = syntax.feeding(before, {home.unmarked.variable})
    names = set().union(*map(syntax.reads, feeding)) - syntax.reads(runs.loop.node)
    start = runs.starts.get(home)
    parts = tuple(step for step in home.path if isinstance(step, Item | Index) and step not in ENDS)
    places = [place for name in sorted(names) for place in dict.fromkeys([Place(name), Place(name, parts)])]
    found = [place for place in places if start and runs.starts.get(place, ("",))[0] == start.content]
    return tuple(Holder.like(place, runs.objects[place]) for place in found if _is_ours(place, runs))


def _is_ours(place: Place, runs: FreeRuns) -> bool:
    """Tell whether a place is in a local variable or a script's, or is one entry of such."""
    return place.variable in syntax.local_names(runs.loop.suite.scope) and len(place.path) <= 1


def _form(pairs: Sequence[tuple[Value, Value]]) -> str:
    """Name the function that gives the first of each pair from the second, if there is one."""

    def gives(form: str, held: Value, param: Value) -> bool:
        if held.shape != param.shape:
            return False
        return bool(np.all(np.abs(in_form(form, param.array) - held.array) <= GATHERED_64 * np.abs(held.array)))

    with np.errstate(all="ignore"):
        return next((form for form in FORMS if all(gives(form, *pair) for pair in pairs)), "")


def _advice(wanted: Wanted, always: list[Place], runs: FreeRuns) -> str:
    top = runs.passes[0].seen[0]
    moving = [place for place in always if _varies(place, 0, runs) and not _is_counter(place, runs)]
    # What the program records is likelier to be a param than what it works out along the way.
    records = [place for place in moving if place.is_history]
    moving.sort(
        key=lambda place: (place.is_history, not any(_same(place, -1, row, -1, runs.passes) for row in records))
    )
    shapes: dict[str, tuple[int, ...]] = {}
    for place in moving:
        shapes.setdefault(plain_name(place), top[place].shape)
    what = f"`{wanted.name}`" + ("" if wanted.shape is None else f" ({_shape(wanted.shape)})")
    likely = wanted.suggestions(shapes)
    if likely:
        found = f"These change there, and have its shape:{_listed(likely)}"
    else:
        found = f"Nothing else of its shape changes there, only:{_listed(shapes) or ' nothing'}"
    return (
        f"the param {what} was not found in the loop at {runs.loop.where}. {found}\n"
        f"Say which it is, as in md.Loop(..., names={{{wanted.name!r}: {next(iter(likely), 'variable')!r}}}), "
        "or give None for a param that the program integrates out. If that is not the main loop, add line=."
    )


def _listed(shapes: dict[str, tuple[int, ...]]) -> str:
    return "".join(f"\n    {name:<24}{_shape(shape)}" for name, shape in list(shapes.items())[:_MOST_LISTED])


def _is_counter(place: Place, runs: FreeRuns) -> bool:
    values = [one.seen[0][place].array for one in runs.runs()[0]]
    return all(value.shape == () for value in values) and bool(np.all(np.diff(values) == 1))


def plain_name(place: Place) -> str:
    """Write a place as ``names`` takes it: a history goes by its own name."""
    return str(place.without_rows)


def _shape(shape: tuple[int, ...]) -> str:
    return f"shape {shape}" if shape else "a number"
