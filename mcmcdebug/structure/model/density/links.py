"""The ways in which a number that ``simulate`` returns can follow from its draws, and the way back from each.

A link's `measure` asks `probe` what other draws would give, which costs a replay each time. From that, `solve` writes
into `values` the draws that give the `wanted` numbers, and returns what must be added to their log densities.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy import special

from mcmcdebug.core.differences import jacobian
from mcmcdebug.core.values import ROUNDING, Floats
from mcmcdebug.structure.model.density.replay import Indices, Prober
from mcmcdebug.tape.tape import FARTHEST

# Halving the range of scores this often finds an edge to 1e-11.
HALVINGS = 40
# An intercept this small, beside the outputs, is rounding. Left in, it would swamp a tiny draw that is only rescaled.
NO_INTERCEPT = 1e-13
# Central differences in normal scores with this step are good to about 1e-9.
STEP = 1e-5
# Scores are found if they give their outputs to this share. Beyond `SURE`, a uniform has too few digits for a slope.
SOLVED, SURE = 1e-9, 5.0


class Scale(NamedTuple):
    """A monotone function, its inverse, and the log of its slope. A `folded` one ignores the sign."""

    forward: Callable[[Floats], Any]
    back: Callable[[Floats], Any]
    log_slope: Callable[[Floats], Any]
    folded: bool = False


SCALES = {
    "plain": Scale(np.positive, np.positive, np.zeros_like),
    "log": Scale(np.log, np.exp, lambda x: -np.log(x)),
    "logit": Scale(special.logit, special.expit, lambda x: -np.log(x) - np.log1p(-x)),
    "artanh": Scale(np.arctanh, np.tanh, lambda x: -np.log1p(-x * x)),
    "probit": Scale(special.ndtri, special.ndtr, lambda x: special.ndtri(x) ** 2 / 2),
    "exp": Scale(np.exp, np.log, np.positive),
    "reciprocal": Scale(np.reciprocal, np.reciprocal, lambda x: -np.log(x * x)),
    "log of the rest": Scale(lambda x: np.log1p(-x), lambda y: -np.expm1(y), lambda x: -np.log1p(-x)),
    "size": Scale(np.abs, lambda y: np.where(y >= 0, y, np.nan), np.zeros_like, folded=True),
    "log size": Scale(lambda x: np.log(np.abs(x)), np.exp, lambda x: -np.log(x), folded=True),
}


@dataclass(frozen=True)
class Link:
    """Some `draws`, and the `outputs` that tell their values.

    Attributes
    ----------
    fixed
        What `measure` gives, if that is the same at every state. The link then costs no replay.
    """

    draws: Indices
    outputs: Indices
    fixed: Any = field(default=None, kw_only=True)

    def measure(self, probe: Prober, values: Floats, wanted: Floats) -> Any:
        """Find how the outputs follow from the draws, when all other draws have these values."""
        raise NotImplementedError

    def solve(self, measured: Any, values: Floats, wanted: Floats) -> Any:
        """Find the draws that give the `wanted` outputs."""
        raise NotImplementedError

    def checks_itself(self, measured: Any, wanted: Floats) -> bool:
        """Tell whether what was measured at another state must still hold, if it leads to the wanted outputs."""
        return True

    def unseen(self, measured: Any) -> Indices:
        """Return the draws that reach no output at this state. Their density integrates to one."""
        return self.draws[:0]


@dataclass(frozen=True)
class Affine(Link):
    """On some scale each output is affine in its own draw, on some scale: ``m + s * z``, ``1 / g``, ``log(s)``.

    `points` holds two rows of values to measure at. A count takes no Jacobian.
    """

    output_scale: str
    draw_scale: str
    points: Floats
    counts: bool = False

    def measure(self, probe: Prober, values: Floats, wanted: Floats) -> Any:
        return self.line(np.array([probe(values, self.draws, point)[self.outputs] for point in self.points]))

    def line(self, seen: Floats) -> Floats:
        """Return the intercepts and the slopes, given the outputs at the two points."""
        y, x = SCALES[self.output_scale].forward(seen), SCALES[self.draw_scale].forward(self.points)
        slope = (y[1] - y[0]) / (x[1] - x[0])
        intercept = y[0] - slope * x[0]
        return np.array([np.where(np.abs(intercept) < NO_INTERCEPT * np.abs(y[0]), 0.0, intercept), slope])

    def solve(self, measured: Any, values: Floats, wanted: Floats) -> Any:
        values[self.draws], corrections = self.undone(measured, wanted)
        return corrections

    def undone(self, line: Floats, wanted: Floats) -> tuple[Floats, Floats]:
        """Return the draws that give these outputs, and the log Jacobian of each."""
        (intercept, slope), outer, inner = line, SCALES[self.output_scale], SCALES[self.draw_scale]
        drawn = inner.back((outer.forward(wanted) - intercept) / slope)
        if self.counts:
            return np.rint(drawn), np.zeros(len(drawn))
        return drawn, outer.log_slope(wanted) - np.log(np.abs(slope)) - inner.log_slope(drawn)


@dataclass(frozen=True)
class Routed(Affine):
    """The same, where the state decides which output a draw goes to, if any: ``y[missing]``, ``included * slab``.

    `points` holds two numbers. Each draw is given a value of its own between them, by which its output is known.
    """

    def measure(self, probe: Prober, values: Floats, wanted: Floats) -> Any:
        return self.routes(np.array([probe(values, self.draws, row)[self.outputs] for row in self.rows]))

    @property
    def rows(self) -> list[Any]:
        """The values to measure at."""
        return [*self.points, np.linspace(self.points[0], self.points[1], len(self.draws) + 2)[1:-1]]

    def routes(self, seen: Floats) -> tuple[Indices, Indices, Floats, Any]:
        """Return the places of the draws that are seen, those of their outputs, their lines, and which outputs move."""
        line = self.line(seen[:2])
        sources = np.rint(
            (self.undone(line, seen[2])[0] - self.points[0]) / np.ptp(self.points) * (len(self.draws) + 1)
        )
        targets = np.flatnonzero((sources >= 1) & (sources <= len(self.draws)) & (np.abs(line[1]) > 0))
        sources, first = np.unique(sources[targets].astype(int) - 1, return_index=True)
        return sources, targets[first], line[:, targets[first]], np.abs(line[1]) > 0

    def solve(self, measured: Any, values: Floats, wanted: Floats) -> Any:
        (sources, targets, line, _), corrections = measured, np.zeros(len(self.draws))
        drawn, corrections[sources] = self.undone(line, wanted[targets])
        # No draw gives a hole, nor a continuous one exactly zero. It keeps its value, so the state is not reached.
        given = ~np.isnan(wanted[targets]) & (self.counts | (wanted[targets] != 0))
        values[self.draws[sources[given]]] = drawn[given]
        return corrections

    def checks_itself(self, measured: Any, wanted: Floats) -> bool:
        """The routes are the same if the outputs that hold a fraction are still those that move."""
        return not self.counts and np.array_equal(measured[3], np.abs(wanted - np.rint(wanted)) > 0)

    def unseen(self, measured: Any) -> Indices:
        return np.delete(self.draws, measured[0])


@dataclass(frozen=True)
class Linear(Link):
    """The outputs are a square matrix times the draws, plus a vector: ``mean + root @ z``, or an autoregression.

    Each draw is a weighted sum of `width` neighbouring outputs, whose weights follow from about as many replays. In a
    Markov chain that number does not grow with the length.
    """

    width: int

    def measure(self, probe: Prober, values: Floats, wanted: Floats) -> Any:
        size, width = len(self.draws), self.width
        tried = np.eye(size) if width == size else np.random.default_rng(0).standard_normal((width + 1, size))
        origin = probe(values, self.draws, 0.0)[self.outputs]
        seen = np.array([probe(values, self.draws, row)[self.outputs] for row in tried]) - origin
        try:
            if width == size:
                return origin, np.linalg.inv(seen.T), -np.linalg.slogdet(seen).logabsdet
            # Most of the neighbours come before the draw, but a root of a covariance need not be triangular.
            columns = np.clip(np.arange(size) - 3 * width // 4, 0, size - width)[:, None] + np.arange(width)
            weights = np.linalg.pinv(seen[:, columns].swapaxes(0, 1)) @ tried.T[..., None]
            inverse = scipy.sparse.csr_array((weights.ravel(), columns.ravel(), width * np.arange(size + 1)))
            return origin, inverse, np.log(np.abs(scipy.sparse.linalg.splu(inverse.tocsc()).U.diagonal())).sum()
        except (np.linalg.LinAlgError, RuntimeError):  # the matrix is singular
            return origin, scipy.sparse.eye_array(size), np.nan

    def solve(self, measured: Any, values: Floats, wanted: Floats) -> Any:
        origin, inverse, log_volume = measured
        values[self.draws] = inverse @ (wanted - origin)
        return log_volume / len(self.draws)


@dataclass(frozen=True)
class Smooth(Link):
    """A few outputs are any smooth function of as many draws: the inverse of a Wishart draw, or a broken stick.

    The draws are held as normal scores, which have no bounds, and are found by Powell's method. `spread` is about the
    least size of each output that matters.
    """

    spread: Floats

    def measure(self, probe: Prober, values: Floats, wanted: Floats) -> Any:
        def at(scores: Floats) -> Floats:
            return probe(values, self.draws, scores)[self.outputs]

        def miss(scores: Floats) -> Any:
            return np.nan_to_num(np.arcsinh(at(scores) / self.spread) - np.arcsinh(wanted / self.spread), nan=1e3)

        found = scipy.optimize.root(miss, np.zeros(len(wanted)), options={"factor": 1.0, "xtol": 1e-12})
        slopes = jacobian(at, found.x, np.full(len(wanted), STEP))
        log_density = -np.linalg.slogdet(slopes).logabsdet - found.x @ found.x / 2
        is_solved = np.abs(found.fun).max() < SOLVED and np.abs(found.x).max() < SURE and np.isfinite(log_density)
        return found.x, log_density if is_solved else np.nan

    def solve(self, measured: Any, values: Floats, wanted: Floats) -> Any:
        values[self.draws], log_density = measured
        return log_density / len(self.draws)


@dataclass(frozen=True)
class Lookup(Link):
    """Each of a draw's few `options` gives its outputs other values: ``2 * z - 1``, ``STATES[k]``.

    `owners` tells for each output which of the draws it follows.
    """

    options: range
    owners: Indices

    def measure(self, probe: Prober, values: Floats, wanted: Floats) -> Any:
        return np.array([probe(values, self.draws, option)[self.outputs] for option in self.options])

    def solve(self, measured: Any, values: Floats, wanted: Floats) -> Any:
        misses = np.zeros((len(self.draws), len(self.options)))
        np.add.at(misses, self.owners, ~matches(measured, wanted).T)
        values[self.draws] = self.options.start + misses.argmin(axis=1)
        return 0.0

    def checks_itself(self, measured: Any, wanted: Floats) -> bool:
        return False

    def unseen(self, measured: Any) -> Indices:
        return np.delete(self.draws, self.owners[~np.isnan(measured).all(axis=0)])


@dataclass(frozen=True)
class Threshold(Link):
    """Each output is a monotone step function of its own continuous draw: ``rng.random(n) < p``.

    The draws are held as normal scores, and the term of each is the chance of the step that it must lie on. Where the
    edges are `watched`, they are read off the comparisons and need not be searched for.
    """

    watched: bool = False

    def measure(self, probe: Prober, values: Floats, wanted: Floats) -> Any:
        return self._read(probe, values) if self.watched else self._searched(probe, values, wanted)

    def solve(self, measured: Any, values: Floats, wanted: Floats) -> Any:
        low, high = self.edges(measured, wanted)
        values[self.draws] = _middle(low, high)
        # The tail that the step lies in keeps its precision.
        chance = np.where(low > 0, special.ndtr(-low) - special.ndtr(-high), special.ndtr(high) - special.ndtr(low))
        return np.log(np.maximum(chance, 0))

    def checks_itself(self, measured: Any, wanted: Floats) -> bool:
        return False

    def edges(self, measured: Any, wanted: Floats) -> tuple[Floats, Floats]:
        """Return the scores between which each draw gives what is wanted."""
        lows, highs, steps = measured
        right = matches(steps, wanted) & (lows < highs)
        return np.where(right, lows, np.inf).min(axis=0), np.where(right, highs, -np.inf).max(axis=0)

    def _read(self, probe: Prober, values: Floats) -> Floats:
        """Return the two edges and the output of each step."""
        end = np.full((len(self.draws), 1), np.inf)
        cuts = np.hstack([-end, np.sort(probe.replayer.cuts(probe.slots, values)[self.draws], axis=1), end]).T
        lows, highs = cuts[:-1], cuts[1:]
        return np.array([lows, highs, [probe(values, self.draws, at)[self.outputs] for at in _middle(lows, highs)]])

    def _searched(self, probe: Prober, values: Floats, wanted: Floats) -> Floats:
        """Return the same for the wanted step alone."""
        first, last = (probe(values, self.draws, end)[self.outputs] for end in (-FARTHEST, FARTHEST))
        direction = np.where(last < first, -1, 1)

        def edge(upper: Any) -> Floats:
            below, width = np.full(len(self.draws), -FARTHEST), FARTHEST
            for _ in range(HALVINGS):
                ahead = direction * (probe(values, self.draws, below + width)[self.outputs] - wanted)
                below += width * np.where(upper, ahead <= 0, ahead < 0)
                width /= 2
            return np.asarray(below + width)

        # The first and the last step have only one edge, so one search serves wherever there are just two.
        is_first, is_last = matches(first, wanted), matches(last, wanted)
        found = edge(upper=is_first)
        high = found if np.all(is_first | is_last) else edge(upper=True)
        return np.array([np.where(is_first, -np.inf, found), np.where(is_last, np.inf, high), wanted])[:, None]


def matches(found: Floats, wanted: Floats) -> Any:
    """Tell which numbers are the same but for rounding. NaN is the same as NaN."""
    close = np.abs(found - wanted) <= ROUNDING * np.abs(wanted) + ROUNDING**2
    return (found == wanted) | close | (np.isnan(found) & np.isnan(wanted))


def _middle(low: Floats, high: Floats) -> Any:
    return (np.clip(low, -FARTHEST, FARTHEST) + np.clip(high, -FARTHEST, FARTHEST)) / 2
