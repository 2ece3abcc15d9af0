"""Find a way to put a state into the program, and account for all else that it carries from pass to pass.

A number that matters and does not follow the params is allowed in two cases. It is tuning: a scale, or what a scale is
worked out from. Or it is a cache that the program itself sometimes leaves out of date, which the checks are to find.
"""

import ast
from dataclasses import dataclass, replace

import numpy as np

from mcmcdebug.core.values import quoted
from mcmcdebug.loops.cutting.cuts import Cutter
from mcmcdebug.loops.cutting.driver import Segment, Start
from mcmcdebug.loops.cutting.replay_test import Approach, ReplayTest
from mcmcdebug.loops.finding.main_loop import counters
from mcmcdebug.loops.state.places import Place
from mcmcdebug.source import syntax


class CannotOpen(Exception):
    """The program cannot be started from a given state. The message says why."""


@dataclass(frozen=True)
class Memory:
    """What a program carries besides the params.

    Attributes
    ----------
    counted
        Whether a pass depends on its own number, as when a step is made every tenth time.
    """

    approach: Approach
    caches: tuple[Place, ...] = ()
    tuning: tuple[Place, ...] = ()
    counted: bool = False


def understand(replay: ReplayTest) -> Memory:
    """Return the cheapest way in that passes the tests, or raise `CannotOpen`."""
    mismatched: dict[Start, list[Place] | None] = {}
    for start in _starts(replay):
        if start is Start.STEERED:
            replay.driver.steered = replay.steerable()
        mismatched[start] = replay.mismatched(Approach(start))
        if mismatched[start] == [] and replay.repeats(Approach(start), replay.length):
            # Beside a stale cache any place may seem to matter, as every pass then fails.
            caches = [place for place in mismatched.get(Start.PINNED) or () if replay.matters(place, Approach(start))]
            return _unscheduled(replay, Memory(Approach(start), tuple(caches)))
    return _excused(replay, mismatched)


def _starts(replay: ReplayTest) -> list[Start]:
    starts = list(Start)
    if not any(variable.origins for variable in replay.driver.variables):
        starts.remove(Start.EARLIEST)
    if not all(found.moved_by for found in replay.located):  # a cache of what never moved would never be seen to lag
        starts.insert(0, Start.EARLY)
    return list(dict.fromkeys(starts))


def _excused(replay: ReplayTest, mismatched: dict[Start, list[Place] | None]) -> Memory:
    """Return the first way in for which all that is mismatched is tuning or a stale cache."""
    unexplained: list[list[Place]] = []
    for start, places in mismatched.items():
        if places is not None:
            memory, left = _excuse(replay, start, places, mismatched[Start.PINNED] or [])
            unexplained.append(left)
            if not left and (confirmed := _confirmed(replay, memory)):
                return _unscheduled(replay, confirmed)
    if carried := min(unexplained, key=len, default=[]):
        names = quoted(map(str, carried))
        raise CannotOpen(f"it carries {names} from pass to pass, which does not follow from the params")
    raise CannotOpen("from the same params and on the same draws, a pass did not do what it did in a free run")


def _excuse(replay: ReplayTest, start: Start, places: list[Place], lagging: list[Place]) -> tuple[Memory, list[Place]]:
    """Return what can be accounted for, and the places that cannot."""
    approach = Approach(start)
    scales = [
        place
        for place in places
        if replay.is_scale(place, approach, replay.length)
        or replay.is_scale(place, approach, replay.length, logged=True)
    ]
    held = replace(approach, excused=frozenset(scales))
    tuning = [place for place in places if place in scales or (scales and not replay.matters(place, held, passes=1))]
    # Only the set-up gives a cache that is surely fresh: steering may fail, and the program is not to blame for that.
    stale = [place for place in places if place not in tuning and start in (Start.EARLY, Start.EARLIEST)]
    stale = [place for place in stale if replay.follows(place, start)]
    caches = [place for place in dict.fromkeys([*lagging, *stale]) if place not in tuning]
    memory = Memory(replace(approach, excused=frozenset([*tuning, *stale])), tuple(caches), tuple(tuning))
    return memory, [place for place in places if place not in memory.approach.excused]


def _confirmed(replay: ReplayTest, memory: Memory) -> Memory | None:
    if replay.repeats(memory.approach, replay.length):
        return memory
    counting = counters(replay.runs.loop) | {place.variable for place in replay.counters if not place.path}
    places = {*replay.counters, *map(Place, counting)}
    if _only_picks(replay, memory, counting) and replay.repeats(memory.approach, replay.length, places):
        return replace(memory, counted=True)
    return None


def _only_picks(replay: ReplayTest, memory: Memory, counting: set[str]) -> bool:
    """Tell whether the number of the pass serves only as an index or a turn, so that any pass is as good as another."""
    cutter = Cutter(replay, memory.approach)
    working = [node for at, node in enumerate(cutter.nodes) if at in cutter.draws or at in cutter.movers]
    tuned = {place.variable for place in memory.tuning}
    others = [node for node in cutter.nodes if syntax.binds(node) and not syntax.changes(node) & (tuned | counting)]
    working += syntax.feeding(others, set().union(*map(syntax.reads, working)))
    is_noise = bool(replay.runs.layout.noise) and not replay.counters
    return is_noise or not any(_reckons_with(node, counting & set(map(str, replay.counters))) for node in working)


def _reckons_with(node: ast.AST, names: set[str]) -> bool:
    if isinstance(node, ast.Name):
        return node.id in names
    if isinstance(node, ast.Subscript):
        return _reckons_with(node.value, names)
    is_turn = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)
    is_seed = isinstance(node, ast.Call) and syntax.last_name(node) in ("seed", "default_rng", "RandomState")
    return not (is_turn or is_seed) and any(_reckons_with(child, names) for child in ast.iter_child_nodes(node))


def _unscheduled(replay: ReplayTest, memory: Memory) -> Memory:
    """Refuse a program whose early passes follow a schedule, as in annealing: they need not keep the posterior."""
    for place in replay.clocks:
        if place in replay.counters or place in memory.approach.excused or np.size(replay.runs.objects[place]) > 1:
            continue
        one = replay.moments[0]
        set_at = [at + 1 for at in range(replay.length - 1) if one.seen[at].get(place) != one.seen[at + 1].get(place)]
        approach = replace(memory.approach, segments=tuple(Segment(at, skipped=False) for at in set_at[:1]))
        if replay.matters(place, approach, passes=1) and not replay.is_scale(place, approach, replay.length):
            raise CannotOpen(f"its passes follow a schedule, through `{place}`")
    return memory
