"""One step of a call, as a probe of its own. The steps before it are held, and those after it are ignored."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mcmcdebug.audit.measure import margins
from mcmcdebug.audit.measure.draw_roles import Roles
from mcmcdebug.audit.measure.probe import Indices, Probe, Rejected, Trace, changed
from mcmcdebug.core.values import Floats
from mcmcdebug.tape.draw import Draw
from mcmcdebug.tape.recorder import Steer
from mcmcdebug.tape.tape import Tape, Untaped

# Earlier steps are held by Newton's method, which costs a call for each of their values.
MOST_HELD = 40
NEWTON_STEPS = 8
# Steps other than the one in the window read their entries this far apart.
_STRIDE = 4

NOTHING: Indices = np.empty(0, dtype=np.intp)

UNHELD = "the steps before it cannot be held still; make each step an update of its own"


class Calls(NamedTuple):
    """The draws from number `first` on, until the next one at any of the sites in `stops`.

    That number means the same step only in a run that begins with the sites in `course`.
    """

    first: int
    stops: frozenset[int] = frozenset()
    course: tuple[int, ...] = ()


class Elements(NamedTuple):
    """In every draw, the entries from `first` to `end` out of so many equal `shares`."""

    first: int
    end: int
    shares: int


class AcceptStep(NamedTuple):
    """The draws from one at a site in `openers` to the next such, after `number` of them."""

    number: int
    openers: frozenset[int]


Window = Calls | Elements | AcceptStep


class Splice:
    """Steers one run by three tapes: before a window, inside it and after it. Inside, entries count from zero."""

    def __init__(self, window: Window, before: Steer, inside: Steer, after: Steer) -> None:
        self.window, self.before, self.inside, self.after = window, before, inside, after
        self.earlier: list[Draw] = []
        self._own: list[tuple[Draw, Draw]] = []
        self._drawn: Counter[int] = Counter()
        self._ended, self._opened = False, 0

    @property
    def draws(self) -> list[Draw]:
        """The draws inside the window. They get their values here, and so pass them on to any splice inside it."""
        for own, whole in self._own:
            own.value, own.scores = whole.value, whole.scores
        return [own for own, _ in self._own]

    def __call__(self, draw: Draw) -> Floats:
        if isinstance(self.window, Elements):
            return self._by_element(draw, self.window)
        if isinstance(self.window, AcceptStep):
            return self._by_step(draw, self.window)
        if len(self.earlier) < self.window.first:
            self.earlier.append(draw)
            return self.before(draw)
        self._ended |= bool(self._own) and draw.site in self.window.stops
        return self.after(draw) if self._ended else self._within(draw, draw.size, draw.offset)

    def _by_step(self, draw: Draw, window: AcceptStep) -> Floats:
        """Each step counts its entries from zero, so that one which draws more does not shift the others."""
        if draw.site in window.openers:
            self._opened += 1
            self._drawn.clear()
        if self._opened == window.number + 1:
            return self._within(draw, draw.size, draw.offset)
        start = self._opened * _STRIDE + self._drawn[draw.site]
        self._drawn[draw.site] += draw.size
        # `replace` would be slow, and this is done for every draw of every other step.
        shifted = Draw(draw.law, draw.arguments, draw.shape, draw.site, start, draw.size, draw.place)
        shifted.offset = draw.offset
        return (self.before if self._opened <= window.number else self.after)(shifted)

    def _by_element(self, draw: Draw, window: Elements) -> Floats:
        share, rest = divmod(draw.size, window.shares)
        if rest:
            raise Untaped("the sizes of its draws vary")
        first, end = share * window.first, share * window.end
        self.earlier.append(replace(draw, size=first))
        own = self._within(draw, end - first, (draw.offset or 0) + first)
        return np.concatenate([self.before(draw)[:first], own, self.after(draw)[end:]])

    def _within(self, draw: Draw, size: int, offset: int | None) -> Floats:
        own = replace(draw, start=self._drawn[draw.site], size=size, offset=offset)
        self._drawn[draw.site] += size
        self._own.append((own, draw))
        return self.inside(own)


@dataclass(frozen=True)
class Surroundings:
    """How the other steps of a call are kept out of the way.

    Attributes
    ----------
    before, after
        Their tapes.
    held
        The coordinates that the earlier steps set.
    later
        Those that the later steps set.
    quiet
        Whether they all do nothing, so that no coordinate is in either set.
    ends
        Results of the whole call, among which each of the `later` coordinates takes two values or more.
    spare
        Whether the step draws more numbers than there are coordinates that it is the last to set.
    """

    before: Tape
    after: Tape
    held: Indices
    later: Indices
    quiet: bool = False
    ends: Sequence[Floats] = ()
    spare: bool = False


class Part(Probe):
    """The step in one window of a probe's call. Its `x` is the state just before that step."""

    def __init__(self, whole: Probe, roles: Roles, window: Window, around: Surroundings, x: Floats) -> None:
        vars(self).update(vars(whole))
        self._earlier: list[Draw] | None = None
        self.whole, self.roles, self.window, self.around = whole, roles, window, around
        self.x, self.depth = x, whole.depth + 1
        self._tapes: dict[bytes, Tape | None] = {} if around.quiet else {x.tobytes(): around.before}

    def run(self, x: Floats, steer: Steer, *, watch: bool = False) -> Trace:
        """Apply the step once, from a state that differs from the part's own only where the step or later ones act."""
        if x.tobytes() not in self._tapes:
            self._tapes[x.tobytes()] = self._hold(x)
        if (before := self._tapes[x.tobytes()]) is None:
            raise Rejected(UNHELD)
        y, splice = self.whole_run(x, before, steer)
        if isinstance(self.window, Calls):  # an earlier accept step may draw only when it is going downhill
            sites = tuple(draw.site for draw in (*splice.earlier, *splice.draws))
            if sites[: len(self.window.course)] != self.window.course:
                raise Rejected(UNHELD)
        y = y.copy()
        for others in (self.around.held, self.around.later):
            y[others] = x[others]
        return Trace(y, splice.draws)

    def earlier_draws(self) -> list[Draw]:
        """Return the draws of the steps before this one."""
        if self._earlier is None:
            self._earlier = self.whole_run(self.x, self.around.before, self.around.before)[1].earlier
        return self._earlier

    def whole_run(self, x: Floats, before: Tape, steer: Steer) -> tuple[Floats, Splice]:
        """Run the whole call, with these tapes before the window and inside it."""
        start = x.copy()
        start[self.around.held] = self.whole.x[self.around.held]
        splice = Splice(self.window, before, steer, self.around.after)
        return self.whole.result(start, splice), splice

    def _hold(self, x: Floats) -> Tape | None:
        """Find a tape on which the earlier steps lead to `x`, if there is one."""
        tape, held = self.around.before, self.around.held
        if self.around.quiet and changed(x, self.whole.result(x, tape)).size:
            return None
        if not held.size:
            return tape
        y, splice = self.whole_run(x, tape, tape)
        if not changed(x[held], y[held]).size:
            return tape
        keys = [key for draw in splice.earlier if self.roles.is_value(draw) for key in draw.keys]
        if len(keys) > MOST_HELD:
            return None
        return self._solve(x, keys, y) if keys else self._firmed(x)

    def _firmed(self, x: Floats) -> Tape | None:
        """The odds of earlier switches shift with the state, so one that lay near a threshold is moved off it."""
        tape, held = margins.firmed(self.around.before, self.earlier_draws()), self.around.held
        return None if changed(x[held], self.whole_run(x, tape, tape)[0][held]).size else tape

    def _solve(self, x: Floats, keys: Sequence[tuple[int, int]], y: Floats) -> Tape | None:
        tape, held = self.around.before, self.around.held

        def miss(t: Floats) -> Floats:
            return (self.whole_run(x, tape.set(keys, t), tape)[0] - x)[held]

        t, gap = tape.at(keys), (y - x)[held]
        for _ in range(NEWTON_STEPS):
            slopes = np.column_stack([(miss(t + 1e-5 * axis) - gap) / 1e-5 for axis in np.eye(len(t))])
            scale = np.linalg.norm(slopes, axis=1) + 1e-300
            if not np.isfinite(slopes).all() or np.any((gap != 0) & ~slopes.any(axis=1)):
                break
            t = t - np.linalg.lstsq(slopes / scale[:, None], gap / scale)[0]
            if np.abs(t).max() > 7:
                break
            if np.abs((gap := miss(t)) / scale).max() < 1e-9:
                return tape.set(keys, t)
        return None
