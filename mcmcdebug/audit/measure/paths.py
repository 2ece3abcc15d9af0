"""Enumerate the ways that an update's switches can go, and measure the chance of each."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import ndtr, ndtri

from mcmcdebug.audit.measure.draw_roles import Roles
from mcmcdebug.audit.measure.probe import DEAR, NOISE, Probe, Trace, Unmeasurable
from mcmcdebug.core.values import Floats
from mcmcdebug.tape.draw import Key
from mcmcdebug.tape.tape import Tape

# A uniform is tried at these scores, and bisected wherever two neighbours lead to different results.
GRID = (-8.2, -1.2, -0.4, 0.4, 1.2, 8.2)
PRECISION = 2e-7
MOST_THRESHOLDS = 70
MOST_SWITCHES = 40
# A chance below this cannot be measured: near 1, a uniform has too few digits.
RAREST = 1e-9

Interval = tuple[float, float]
Box = dict[Key, Interval]

TOGETHER = "its draws act together, as in the Gumbel-max trick; `rng.choice` can be audited"


class TooMany(Unmeasurable):
    """There are too many paths to follow."""

    def __init__(self) -> None:
        super().__init__("it has too many paths to follow; check it on a smaller problem")


@dataclass(frozen=True)
class Path:
    """A box of switches, a tape inside it, and what the update does on that tape."""

    box: Box
    tape: Tape
    trace: Trace

    @property
    def probability(self) -> float:
        """The chance that a tape lies in the box."""
        return float(np.prod([mass(interval) for interval in self.box.values()]))


def mass(interval: Interval) -> float:
    """Return the normal probability of an interval of scores, precisely in either tail."""
    low, high = interval if interval[0] < 0 else (-interval[1], -interval[0])
    return float(ndtr(high) - ndtr(low))


def is_as_likely(one: Interval, other: Interval) -> bool:
    """Tell whether two intervals have the same chance, as nearly as it can be measured."""
    return bool(np.isclose(mass(one), mass(other), rtol=NOISE, atol=0))


def inside(interval: Interval, share: float = 0.5) -> float:
    """Return a score this share of the way through an interval."""
    low, high = max(interval[0], GRID[0]), min(interval[1], GRID[-1])
    return low + share * (high - low)


def listed(trace: Trace, key: Key) -> list[Interval] | None:
    """Return the intervals of an entry whose law lists its outcomes."""
    draw = trace.draw_of(key)
    if (odds := draw.odds(key[1] - draw.start)) is None:
        return None
    edges = [-np.inf, *ndtri(np.clip(np.cumsum(odds[:-1]), 0, 1)).tolist(), np.inf]
    return [interval for interval, chance in zip(pairwise(edges), odds, strict=True) if chance > 1e-14]


def noted(trace: Trace, key: Key) -> list[float]:
    """Return the scores at which an entry was seen to be compared with something."""
    draw = trace.draw_of(key)
    scores = (draw.score_of(threshold) for threshold in dict.fromkeys(draw.thresholds))
    return [score for score in scores if abs(score) < GRID[-1]]


def edge(holds: Callable[[float], bool], inner: float, outer: float, hints: Iterable[float]) -> float:
    """Find where `holds` stops being true, between `inner` and `outer`. A right hint saves the bisection."""
    tries = [hint + side * 0.495 * PRECISION for hint in hints for side in (-1, 1)]
    while abs(outer - inner) > PRECISION:
        tries = [score for score in tries if min(inner, outer) < score < max(inner, outer)]
        middle = tries.pop(0) if tries else (inner + outer) / 2
        inner, outer = (middle, outer) if holds(middle) else (inner, middle)
    return (inner + outer) / 2


def branches(outcome: Callable[[float], Hashable], hints: Iterable[float], precision: float) -> list[Interval]:
    """Split one entry's scores into the intervals on which `outcome` is constant."""
    near = [hint + side * 0.495 * PRECISION for hint in hints for side in (-1, 1)]
    pending = list(pairwise((score, outcome(score)) for score in sorted({*GRID, *near})))
    cuts: list[float] = []
    while pending:
        (low, below), (high, above) = pending.pop()
        if below == above:
            continue
        if high - low < precision:
            cuts.append((low + high) / 2)
        else:
            middle = ((low + high) / 2, outcome((low + high) / 2))
            pending += [((low, below), middle), (middle, (high, above))]
        if len(cuts) > MOST_THRESHOLDS:
            raise TooMany
    return list(pairwise([-np.inf, *sorted(cuts), np.inf]))


class Explorer:
    """Follows every path of the switches, with the values held, in at most `budget` calls.

    The thresholds found from one state are tried first from the next: a Gibbs step has the same ones.
    """

    def __init__(self, probe: Probe, roles: Roles, budget: int, precision: float = PRECISION) -> None:
        self.probe, self.roles, self.budget, self.precision = probe, roles, budget, precision
        self.calls = 0
        self._cuts: dict[Key, list[float]] = {}

    def paths(self, x: Floats, tape: Tape) -> Iterator[Path]:
        """Yield every path from `x`."""
        pending: list[tuple[Box, Trace | None]] = [({}, None)]
        while pending:
            box, earlier = pending.pop()
            # A switch that decides nothing here is left open, for it may decide once the values change.
            deciding = {key: interval for key, interval in box.items() if interval != (-np.inf, np.inf)}
            fixed = tape.set(deciding, map(self._typical, deciding.values()))
            opened = self.roles.opened(fixed)
            trace = earlier if earlier and _is_run_of(earlier, opened) else self._run(x, opened)
            free = [key for key in self.roles.switches(trace) if key not in box]
            if not free:
                yield Path(box, self.roles.opened(fixed), trace)
            elif len(box) + len(free) > MOST_SWITCHES:
                raise TooMany
            else:
                intervals = listed(trace, free[0]) or self._measured(x, fixed, trace, free)
                pending += [(box | {free[0]: interval}, trace) for interval in intervals]

    def _typical(self, interval: Interval) -> float:
        """An interval that reaches an end is entered there, where it stays whatever the values."""
        low, high = interval
        if low == -np.inf and -self.roles.reach < high < np.inf:
            return -self.roles.reach
        if high == np.inf and -np.inf < low < self.roles.reach:
            return self.roles.reach
        return inside(interval)

    def _measured(self, x: Floats, tape: Tape, trace: Trace, free: Sequence[Key]) -> list[Interval]:
        key, sides = free[0], (1.0, -1.0)[: len(free)]

        def outcome(score: float) -> Hashable:
            return tuple(self._run(x, self.roles.opened(tape.set([key], [score]), side)).outcome for side in sides)

        intervals = branches(outcome, noted(trace, key) or self._cuts.get(key, ()), self.precision)
        self._cuts[key] = [low for low, _ in intervals[1:]]
        return intervals

    def _run(self, x: Floats, tape: Tape) -> Trace:
        self.calls += 1 + len(self.probe.redirect.recorder.draws) // DEAR
        if self.calls > self.budget:
            raise TooMany
        trace = self.probe.run(x, tape)
        if np.array_equal(x, self.probe.x):
            self.roles.learn(self.probe, [(tape, trace)])
        return trace


def _is_run_of(trace: Trace, tape: Tape) -> bool:
    """Tell whether a tape gives each draw of a run the scores that it had, so that the run need not be made again."""
    return all(np.array_equal(tape(draw), draw.scores) for draw in trace.draws)


def is_boxed(probe: Probe, x: Floats, found: Sequence[Path], rng: np.random.Generator, count: int) -> bool:
    """Tell whether tapes in the boxes, corners included, really give their results.

    They do not if a threshold depends on a later draw, as in the Gumbel-max trick.
    """
    for index in rng.choice(len(found), count):
        path = found[index]
        if min((high - low for low, high in path.box.values()), default=1.0) < 1e4 * PRECISION:
            continue
        shares = rng.choice([0.001, 0.999, *rng.random(2)], len(path.box))
        scores = [inside(interval, share) for interval, share in zip(path.box.values(), shares, strict=True)]
        if not np.array_equal(probe.run(x, path.tape.set(path.box, scores)).y, path.trace.y):
            return False
    return True
