"""Tell whether a step ignores something on which its conditional depends, and which a later step draws afresh.

It may then integrate that out, as in a partially collapsed Gibbs sampler (van Dyk and Park, 2008), and be right though
it does not draw from the conditional.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from scipy.special import logsumexp

from mcmcdebug.audit.measure.probe import Indices, Probe, Trace, Unmeasurable, changed
from mcmcdebug.audit.trial import Move
from mcmcdebug.core.values import Floats, flatten
from mcmcdebug.tape.tape import Tape

# Of each variable's coordinates that the conditional depends on, this many are tried, the nearest first.
MOST_TRIED = 64
# A step ignores a coordinate if it does the same without it on this many tapes.
TAPES = 12
# Directions are looked for among this many coordinates, by this share of the way to another value.
MOST_SPANNED, NUDGE = 12, 1e-5
# A step ignores a direction if this share of the conditional's slope lies along it.
UNSEEN = 0.05
# So many labels with two values each can be summed out, to see whether the step does so.
MOST_SUMMED = 6


@dataclass(frozen=True)
class CollapsedStep:
    """A step that makes `move`. Later steps draw the `later` coordinates, which take other values in `others`."""

    probe: Probe
    move: Move
    later: Indices
    others: Sequence[Floats]

    def integrated_out(self) -> str | None:
        """Name what it may integrate out, if anything: a coordinate, or a variable of which it sees only a part."""
        if self._fits_no_marginal():
            return None
        coupled = dict(self._coupled())
        uses = self._usage()
        if ignored := [index for index, shift in coupled.items() if not uses(shift)][:1]:
            return self.probe.name(ignored[0])
        # The conditional may depend on them only in some combination, or at one value of many.
        together = next(
            (shift for other in self.others if (shift := self.coupling(self.later, [other])) is not None), None
        )
        if together is not None and not uses(together):
            return self.probe.variable(int(np.flatnonzero(together)[0]))
        smooth = {index: shift for index, shift in coupled.items() if shift[index] != np.rint(shift[index])}
        with suppress(Unmeasurable):
            if len(smooth) > 1 and self._misses_a_direction(list(smooth.values())[:MOST_SPANNED]):
                return self.probe.variable(next(iter(smooth)))
        return None

    def coupling(self, at: int | Indices, others: Sequence[Floats]) -> Floats | None:
        """Return a change of some coordinates that changes the gain of the move, if there is one."""
        x = self.probe.x
        value = next((other[at] for other in others if np.any(other[at] != x[at])), None)
        if value is None:
            return None
        shift = np.zeros(len(x))
        shift[at] = value - x[at]
        return None if abs(self._gain(shift) - self._gain(0.0)) < self.probe.tolerance / 10 else shift

    def _fits_no_marginal(self) -> bool:
        """Tell whether the later coordinates are a few labels, and summing out no set of them gives the step's gain."""
        counts = [self._labels(int(index)) for index in self.later] if len(self.later) <= MOST_SUMMED else [0]
        if not 0 < math.prod(counts) <= 2**MOST_SUMMED:
            return False
        here = self.probe.x[self.later].astype(int)
        shifts = np.zeros((math.prod(counts), len(self.probe.x)))
        shifts[:, self.later] = list(np.ndindex(*counts)) - here
        levels = np.array([[self.probe.log_p(end + shift) for end in (self.move.x, self.move.y)] for shift in shifts])
        for kept in product(*((label, slice(None)) for label in here)):
            before, after = logsumexp(levels.reshape(*counts, 2)[kept].reshape(-1, 2), axis=0)
            if not abs(after - before - self.move.implied) > self.probe.tolerance:
                return False
        return True

    def _labels(self, index: int) -> int:
        """Return how many values a coordinate has, if they are seen to be all of 0, 1 and so on; or else 0."""
        x, name = self.probe.x, self.probe.variable(index)
        seen = np.unique([state[self.probe.parts[name]] for state in (x, *self.others)])
        beyond = np.where(np.arange(len(x)) == index, len(seen), x)
        return len(seen) * (np.array_equal(seen, range(len(seen))) and not np.isfinite(self.probe.log_p(beyond)))

    def _gain(self, shift: Floats | float) -> float:
        return self.probe.log_p(self.move.y + shift) - self.probe.log_p(self.move.x + shift)

    def _coupled(self) -> Iterator[tuple[int, Floats]]:
        @cache
        def is_coupled(name: str) -> bool:
            whole = self.later[[self.probe.variable(int(index)) == name for index in self.later]]
            return any(self.coupling(whole, [other]) is not None for other in self.others)

        own = changed(self.move.x, self.move.y)[:1].sum()
        tried: Counter[str] = Counter()
        for index in sorted(map(int, self.later), key=lambda index: abs(index - own)):
            name = self.probe.variable(index)
            if tried[name] < MOST_TRIED and (shift := self.coupling(index, self.others)) is not None:
                tried[name] += 1
                # One entry of a covariance or a simplex, changed alone, may leave the support, and that shows nothing.
                if not np.isnan(self._gain(shift)) or is_coupled(name):
                    yield index, shift

    def _seen(self, trace: Trace) -> Floats:
        """Return all that a run shows of the step's law: its result, its draws' parameters and their thresholds."""
        laws = flatten([[*draw.arguments_at(0), draw.thresholds] for draw in trace.draws])
        return np.concatenate([np.delete(trace.y, self.later), laws])

    def _usage(self) -> Callable[[Floats], bool]:
        """Return a test of whether the step draws differently once the state is shifted."""
        probe = self.probe
        usual = cache(lambda seed: self._seen(probe.run(probe.x, Tape(seed))))

        def uses(shift: Floats) -> bool:
            for seed in range(TAPES):
                with suppress(Unmeasurable):
                    a, b = usual(seed), self._seen(probe.run(probe.x + shift, Tape(seed)))
                    if a.shape != b.shape or not np.allclose(a, b, rtol=1e-7, atol=0):
                        return True
            return False

        return uses

    def _misses_a_direction(self, shifts: Sequence[Floats]) -> bool:
        """Tell whether the gain changes along some combination of shifts to which the step does not respond."""
        probe, nudges = self.probe, [0.0 * shifts[0], *(NUDGE * shift for shift in shifts)]
        runs = [np.concatenate([self._seen(probe.run(probe.x + n, Tape(seed))) for seed in (0, 1)]) for n in nudges]
        if len({run.shape for run in runs}) > 1:
            raise Unmeasurable("a nudge changes its path")
        responses, slopes = np.array(runs[1:]) - runs[0], np.array([self._gain(n) for n in nudges])
        responses = responses[:, np.isfinite(responses).all(axis=0) & responses.any(axis=0)]
        responses, slopes = responses / np.linalg.norm(responses, axis=0), slopes[1:] - slopes[0]
        if not np.isfinite(slopes).all():
            raise Unmeasurable("a nudge leaves the support")
        unseen = slopes - responses @ np.linalg.lstsq(responses, slopes, rcond=1e-3)[0]
        return bool(np.linalg.norm(unseen) > UNSEEN * np.linalg.norm(slopes))
