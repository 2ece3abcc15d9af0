"""The ways in which one step can go from one state to another, and the density and chance of each."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

import numpy as np
from scipy.special import ndtri_exp

from mcmcdebug.audit.measure import calculus, paths
from mcmcdebug.audit.measure.draw_roles import Roles
from mcmcdebug.audit.measure.paths import Box, Explorer, Interval
from mcmcdebug.audit.measure.probe import NOISE, Indices, Probe, Rejected, Trace, Unmeasurable, changed
from mcmcdebug.core.values import Floats
from mcmcdebug.tape.draw import Key
from mcmcdebug.tape.tape import Tape

# Scores of a way beyond this have too little density for a second way to be ruled out.
WIDEST = 3.5
MOST_CALLS = 1500
# Enough to meet every arm that holds more than a hundredth of the chance.
COARSE = 0.02


@dataclass(frozen=True, eq=False)
class Proposal:
    """One tape on which a step goes from the probe's state to another.

    `keys` are the values that steer it there. Its other values are auxiliary, and are the same on the way back.
    """

    probe: Probe
    roles: Roles
    tape: Tape
    trace: Trace
    keys: list[Key]
    _runs: dict[Hashable, Trace] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def t(self) -> Floats:
        """The scores of `keys`."""
        return self.tape.at(self.keys)

    @property
    def auxiliary(self) -> list[Key]:
        """The values that are not among `keys`."""
        own = set(self.keys)
        return [key for key in self.roles.values(self.trace) if key not in own]

    def __call__(self, t: Floats) -> Floats:
        """Return the state that other scores lead to, along the same path."""
        return self.at(t).trace.y

    def at(self, t: Floats) -> "Proposal":
        """Return the way that other scores take, along the same path."""
        if t.tobytes() not in self._beside:
            trace = self._along(self.probe.x, self.run_with(self.keys, t))
            self._beside[t.tobytes()] = Proposal(self.probe, self.roles, self.tape.set(self.keys, t), trace, self.keys)
        return self._beside[t.tobytes()]

    @cached_property
    def _beside(self) -> dict[bytes, "Proposal"]:
        return {self.t.tobytes(): self}

    def run_with(self, keys: Sequence[Key], scores: Iterable[float]) -> Trace:
        """Return the run with some entries changed, whatever path it takes. Several questions need the same runs."""
        change = tuple(keys), tuple(scores)
        if change not in self._runs:
            self._runs[change] = self.probe.run(self.probe.x, self.tape.set(*change))
        return self._runs[change]

    def rerun(self, x: Floats, tape: Tape) -> Trace:
        """Run again. It must draw the same values, and move."""
        return self._along(x, self.probe.run(x, tape))

    def _along(self, x: Floats, trace: Trace) -> Trace:
        alike = trace.y.shape == self.trace.y.shape and self.roles.values(trace) == self.roles.values(self.trace)
        if not alike or not changed(x, trace.y).size:
            raise Rejected("no move could be steered both ways")
        return trace

    @cached_property
    def slopes(self) -> Floats:
        """The derivative of the new state by the scores."""
        if not self.keys:
            return np.zeros((len(self.trace.y), 0))
        return np.nan_to_num(calculus.jacobian(self, self.t))

    @cached_property
    def responding(self) -> Indices:
        """The coordinates that the scores move."""
        return np.flatnonzero(np.abs(self.slopes).max(axis=1, initial=0) > 1e-7 * np.abs(np.nan_to_num(self.trace.y)))

    @cached_property
    def is_one_to_one(self) -> bool:
        """Whether no other scores lead to the same state, along the same path."""
        if not self.keys or calculus.is_affine(self, self.t, self.responding, self.slopes):
            return True
        return calculus.one_to_one(self, self.t, self.responding)

    def require_quiet(self) -> None:
        """See that the slopes are not lost in rounding. Noise can fake an error, though never an agreement."""
        if self.keys:
            calculus.require_quiet(self, self.t, self.slopes, self.responding)

    def towards(self, target: Floats, guess: Floats | None, widest: float = WIDEST) -> "Proposal":
        """Change the scores, up to `widest`, until the way ends at `target`. `guess` is one at the slopes."""
        proposal = self
        if self.keys:
            slopes = self.slopes if guess is None else guess
            rows = np.flatnonzero(np.abs(slopes).max(axis=1) > 0)
            proposal = self.at(calculus.invert(self, target, self.t, rows, slopes))
        step = np.abs(proposal.trace.y - self.probe.x).max() if target.shape == self.probe.x.shape else 1.0
        if np.abs(proposal.t).max(initial=0) > widest or not np.allclose(
            proposal.trace.y, target, rtol=1e-6, atol=1e-6 * step
        ):
            raise Unmeasurable("no draw was found that leads back")
        return proposal

    def box(self, log_guess: float = 0.0) -> Box:
        """Measure each switch's interval. `log_guess` is the log of what the last one's chance should be."""
        score = float(ndtri_exp(min(log_guess, -1e-15)))
        return {key: self.extent(key, [score, -score]) for key in self.roles.switches(self.trace)}

    def extent(self, key: Key, guesses: Sequence[float] = ()) -> Interval:
        """Measure the interval of one switch over which the run goes as it does, all else held."""
        score, trace = float(self.tape.at([key])[0]), self.trace
        if intervals := paths.listed(trace, key):
            draw = trace.draw_of(key)
            if np.min(draw.law.log_density(draw.value, *draw.arguments)) < np.log(paths.RAREST):
                raise Rejected("no move could be steered both ways")
            return min(intervals, key=lambda interval: max(interval[0] - score, score - interval[1]))

        def same(other: float) -> bool:
            again = self.run_with([key], [other])
            return again.sites == trace.sites and not changed(trace.y, again.y).size

        ends, hints = [], [*paths.noted(trace, key), *guesses]
        for side in (-1.0, 1.0):
            stops = (stop for stop in (side * self.far, 0.0) if side * (stop - score) > 0)
            outer = next((stop for stop in stops if not same(stop)), None)
            ends.append(side * np.inf if outer is None else paths.edge(same, score, outer, hints))
        if paths.mass((ends[0], ends[1])) < paths.RAREST or ends[1] - ends[0] < 2 * paths.PRECISION / NOISE:
            raise Rejected("no move could be steered both ways")
        return ends[0], ends[1]

    @property
    def far(self) -> float:
        """The score beyond which a switch has no chance to speak of."""
        return min(self.roles.reach, paths.GRID[-1])

    def log_auxiliary(self) -> float:
        """Return the log density of the auxiliary values. Those of a vector law keep their scores, and so cancel."""
        total = 0.0
        for key in self.auxiliary:
            if (draw := self.trace.draw_of(key)).law.score:
                total += draw.law.log_density(_value(self.trace, key), *draw.arguments_at(key[1] - draw.start))
        return float(total)

    def holding_auxiliary(self) -> "Proposal":
        """Return the same way, on a tape that keeps the auxiliary values whatever their arguments become."""
        held = {key: _value(self.trace, key) for key in self.auxiliary if self.trace.draw_of(key).law.score}
        return replace(self, tape=replace(self.tape, values=held))


def _value(trace: Trace, key: Key) -> float:
    draw = trace.draw_of(key)
    return float(np.ravel(draw.value)[(draw.offset or 0) + key[1] - draw.start])


def reversals(forth: Proposal, there: Probe) -> Iterator[Proposal]:
    """Yield ways from the end of `forth` to its start, the likeliest first. Some may be the same."""
    yield from between(there, forth.probe, forth, [forth.tape])
    if (
        len(forth.roles.opens) > 1
        or not forth.keys
        or (forth.roles.opens and forth.roles.is_value(forth.trace.draws[-1]))
    ):
        yield from between(there, forth.probe, forth, _arms(there, forth, -forth.t, COARSE))


def every_proposal(start: Probe, end: Probe, forth: Proposal) -> list[Proposal]:
    """Return a way from one state to another for each path that has one.

    A way far out in its proposal's tail counts too: it may carry as much as one that is just within `WIDEST`.
    """
    found: list[Proposal] = []
    t = forth.t if start is forth.probe else -forth.t
    for tape in _arms(start, forth, t, paths.PRECISION):
        trace = start.run(start.x, tape)
        if _could_lead(start, trace, end):
            if len(forth.roles.values(trace)) > len(forth.auxiliary) + len(changed(start.x, end.x)):
                raise Unmeasurable("it may reach the same state after more draws")
            found += islice(between(start, end, forth, [tape], np.inf), 1)
    return found


def _arms(start: Probe, forth: Proposal, t: Floats, precision: float) -> Iterator[Tape]:
    """Yield a tape for each path that moves. Values that `forth` has not drawn are small, to be in the support."""
    values = forth.roles.values(forth.trace)
    tape = replace(forth.tape, spread=0.3, entries={}, fills={}).set(values, forth.tape.at(values)).set(forth.keys, t)
    for path in Explorer(start, forth.roles, MOST_CALLS, precision).paths(start.x, tape):
        if start.moves(path.trace):
            yield path.tape


def _could_lead(start: Probe, trace: Trace, end: Probe) -> bool:
    if start.after(trace).shapes != end.shapes or not start.moves(trace):
        return False
    whole = (trace.y == np.rint(trace.y)) & (end.x == np.rint(end.x))
    if not np.array_equal(trace.y[whole], end.x[whole]):
        return False
    return trace.resized is not None or np.array_equal(changed(start.x, trace.y), changed(start.x, end.x))


def between(
    start: Probe, end: Probe, forth: Proposal, tapes: Iterable[Tape], widest: float = WIDEST
) -> Iterator[Proposal]:
    """Yield ways like `forth` from one state to another, on some tapes.

    A walk goes back by the opposite scores, and a reflected one by the same, so Newton's method starts from each.
    """
    roles, auxiliary = forth.roles, set(forth.auxiliary)
    firsts = [forth.t] if start is forth.probe or not forth.keys else [-forth.t, forth.t, 0.3 * forth.t]
    for arm in tapes:
        for t in firsts:
            with suppress(Unmeasurable):
                tape = roles.opened(arm).set(forth.keys, t)
                trace = start.run(start.x, tape)
                keys = [key for key in roles.values(trace) if key not in auxiliary]
                if _could_lead(start, trace, end) and len(keys) <= len(end.x) and auxiliary <= set(trace.keys):
                    alike = keys == forth.keys and start.shapes == end.shapes
                    yield Proposal(start, roles, tape, trace, keys).towards(
                        end.x, forth.slopes if alike else None, widest
                    )
