"""The density of a direct draw, by the cheapest way that the map from scores to values allows."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mcmcdebug.audit.measure import calculus
from mcmcdebug.audit.measure.calculus import STEP, Map
from mcmcdebug.audit.measure.probe import NOISE, Indices, Probe, Trace, Unmeasurable, changed
from mcmcdebug.core.values import Floats
from mcmcdebug.tape.continuous import NORMAL
from mcmcdebug.tape.tape import Tape

# A full Jacobian costs two calls for each draw, at each point.
MOST_JOINT = 64
# A direction in which the draws move the state by less than this share of the most is one in which they do not.
FLAT = 1e-9
# A fold beyond this score carries no mass to speak of.
FAR = 6.0

AUXILIARY = "its draws do not match the coordinates that it moves one for one"

# Each function, and its slope: as for an inverse gamma, an sd from a variance or a precision, and a lognormal.
_CURVES: tuple[tuple[Map, Map], ...] = (
    (lambda v: v, np.ones_like),
    (lambda v: 1 / v, lambda v: v**-2.0),
    (np.sqrt, lambda v: 0.5 / np.sqrt(v)),
    (lambda v: v**-0.5, lambda v: 0.5 * v**-1.5),
    (np.exp, np.exp),
)
# A link must hold to this share of the values' range, or to rounding.
_EXACT, _ROUNDING = 1e-9, 1e-14


@dataclass(frozen=True)
class Link:
    """Each value is ``shift + scale * curve(draw)``, of the draw that `order` gives it."""

    order: np.ndarray | slice
    curve: Map = _CURVES[0][0]
    slope: Map = np.ones_like
    shift: Floats | float = 0.0
    scale: Floats | float = 1.0
    margin: Floats | float = 0.0

    @property
    def is_identity(self) -> bool:
        """Whether the values are the draws themselves."""
        return not isinstance(self.order, slice)

    def holds(self, drawn: Floats, values: Floats) -> bool:
        """Tell whether it gives these values."""
        if drawn.shape != values.shape:
            return False
        miss = np.abs(self.shift + self.scale * self.curve(drawn[self.order]) - values)
        return bool(np.all(miss <= self.margin + _ROUNDING * np.abs(values)))

    def log_slope(self, drawn: Floats) -> float:
        """Return the log of its Jacobian, up to a constant."""
        return float(np.log(self.slope(drawn)).sum())


def identity(drawn: Floats, values: Floats) -> Link | None:
    """Return the link if the values are the draws, in any order."""
    if drawn.shape != values.shape:
        return None
    link = Link(np.argsort(drawn)[np.argsort(np.argsort(values))])
    return link if np.array_equal(drawn[link.order], values) else None


def fitted(runs: Sequence[tuple[Floats, Floats]]) -> Link | None:
    """Fit a link to the first two runs, each a pair of draws and values. Return it if it holds in the others."""
    if any(drawn.shape != values.shape for drawn, values in runs):
        return None
    (u, a), (v, b) = runs[:2]
    for curve, slope in _CURVES:
        scale = (b - a) / (curve(v) - curve(u))
        link = Link(slice(None), curve, slope, a - scale * curve(u), scale, _EXACT * np.abs(b - a))
        if np.all(scale != 0) and all(link.holds(*run) for run in runs[2:]):
            return link
    return None


class Measured(NamedTuple):
    """The log density at some points, up to a constant, and any doubt that it is in the right coordinates."""

    log_q: Floats
    doubt: str | None = None


class Drawing:
    """The state that a call leads to, as a function of the scores of all its draws, to be measured at `points`."""

    def __init__(self, probe: Probe, tape: Tape, trace: Trace, points: Floats) -> None:
        self.points = points
        self.probe, self.tape, self.trace, self.keys = probe, tape, trace, trace.keys
        self.size = len(self.keys)
        self.start = tape.at(self.keys)
        self._runs = {self.start.tobytes(): trace}

    def __call__(self, t: Floats) -> Floats:
        return self.run(t).y

    def run(self, t: Floats) -> Trace:
        """Return the trace, which must take the same entries as the first."""
        if t.tobytes() not in self._runs:
            self._runs[t.tobytes()] = self.probe.run(self.probe.x, self.tape.set(self.keys, t))
        trace = self._runs[t.tobytes()]
        if trace.resized is not None or trace.sites != self.trace.sites:
            raise Unmeasurable("the number of its draws varies")
        return trace

    @cached_property
    def moved(self) -> Indices:
        """The coordinates that it sets."""
        return changed(self.probe.x, self.trace.y)

    @cached_property
    def link(self) -> Link | None:
        """How the new values follow from the draws, if that is so simple that their law is in the arguments."""
        if any(draw.offset is not None for draw in self.trace.draws):
            return None
        first = self._pair(self.trace)
        if len(first[0]) != len(first[1]):
            return None
        return identity(*first) or fitted([*(self._pair(self.run(t)) for t in self.points), first])

    def read(self, t: Floats) -> float:
        """Return the log density by the laws, their arguments and the link."""
        drawn, values = self._pair(trace := self.run(t))
        if not self.link or not self.link.holds(drawn, values):
            raise Unmeasurable("it changes some of the values that it draws, as by clipping them")
        log_q = sum(np.sum(draw.law.log_density(draw.value, *draw.arguments)) for draw in trace.draws)
        return float(log_q) - self.link.log_slope(drawn)

    def _pair(self, trace: Trace) -> tuple[Floats, Floats]:
        return np.concatenate([np.ravel(draw.value) for draw in trace.draws]), trace.y[self.moved]

    @cached_property
    def is_affine(self) -> bool:
        """Whether normal draws are only scaled, mixed and shifted."""
        if self.size == 1 or any(draw.law is not NORMAL for draw in self.trace.draws):
            return False
        return self._is_straight(self.start, 1 - np.roll(self.start, 1))

    def is_plain_throughout(self) -> bool:
        """Tell whether the link or the affine map holds far out in both tails too, so that it is one to one."""
        ends = np.outer([-FAR, FAR], np.ones(self.size))
        with suppress(Unmeasurable):
            if self.link:
                return all(self.link.holds(*self._pair(self.run(t))) for t in ends)
            return self.is_affine and all(self._is_straight(self.start, t) for t in ends)
        return False

    def _is_straight(self, one: Floats, other: Floats) -> bool:
        a, b, between = (self(t)[self.moved] for t in (one, other, 0.3 * one + 0.7 * other))
        return bool(np.all(np.abs(0.3 * a + 0.7 * b - between) <= 1e-9 * np.abs(a - b) + 1e-14 * np.abs(a)))

    @cached_property
    def is_elementwise(self) -> bool:
        """Whether each entry moves one coordinate of its own. Each bit of the entries' numbers splits them in two."""
        if self.size != len(self.moved):
            return False
        whole = self(self.start + 0.1)
        for bit in range((self.size - 1).bit_length()):
            half = (np.arange(self.size) >> bit) % 2
            y = self(self.start + 0.1 * half)
            if len(changed(self.trace.y, y)) != half.sum() or len(changed(whole, y)) != self.size - half.sum():
                return False
        return True


def measure(drawing: Drawing, points: Floats) -> list[Measured]:
    """Return the log density at some scores. There are several answers if some variables are derived from others."""
    if not drawing.moved.size:
        raise Unmeasurable("some of its draws do not move the result")
    if drawing.link:
        return [Measured(np.array([drawing.read(t) for t in points]))]
    if drawing.is_elementwise:
        return [Measured(np.array([_elementwise(drawing, t) for t in points]))]
    if drawing.is_affine:
        return [_affine(drawing, points)]
    charts = list(calculus.charts(drawing.probe, [drawing.probe.x, drawing.trace.y], drawing.moved, drawing.size))
    if not charts:
        raise Unmeasurable(AUXILIARY)
    if drawing.size > MOST_JOINT:
        raise Unmeasurable(f"it draws over {MOST_JOINT} numbers jointly; check it on a smaller problem")
    slopes, found = [calculus.jacobian(drawing, t) for t in points], []
    for columns, doubt in charts:
        with suppress(Unmeasurable):
            for t, slope in zip(points, slopes, strict=True):
                calculus.require_quiet(drawing, t, slope, columns)
            log_q = [calculus.log_density(t, slope[columns]) for t, slope in zip(points, slopes, strict=True)]
            found.append(Measured(np.array(log_q), doubt))
    if not found:
        raise Unmeasurable(calculus.NOISY)
    return found


def _elementwise(drawing: Drawing, t: Floats) -> float:
    """All the slopes come from one pair of calls. A second pair measures their error."""
    slopes, again = ((drawing(t + h) - drawing(t - h))[drawing.moved] / h for h in (STEP, 1.3 * STEP))
    if not np.abs(again / slopes - 1).max() < NOISE:
        raise Unmeasurable(calculus.NOISY)
    return float(-0.5 * t @ t - np.log(np.abs(slopes)).sum())


def _affine(drawing: Drawing, points: Floats) -> Measured:
    """The density is that of the scores, less any part of them that a constraint projects away."""
    if drawing.size > MOST_JOINT:
        if drawing.size != len(drawing.moved):
            raise Unmeasurable(AUXILIARY)
        return Measured(-0.5 * np.sum(points**2, axis=1), "some of its draws may not move the result")
    base = drawing.trace.y[drawing.moved]
    slopes = np.column_stack([drawing(drawing.start + axis)[drawing.moved] - base for axis in np.eye(drawing.size)])
    scale = np.linalg.norm(slopes, axis=1)
    if not np.all(np.isfinite(scale) & (scale > 0)):
        raise Unmeasurable(AUXILIARY)
    span, strengths, directions = np.linalg.svd(slopes / scale[:, None], full_matrices=False)
    kept = strengths > FLAT * strengths[0]
    log_q = -0.5 * np.sum((points @ directions[kept].T) ** 2, axis=1)
    old = (drawing.probe.x[drawing.moved] - base) / scale
    if np.allclose(span[:, kept] @ (span[:, kept].T @ old), old, rtol=0, atol=1e-6 * np.abs(old).max()):
        return Measured(log_q)
    raise Unmeasurable("its draws move the state in fewer directions than there are, and cannot lead back")
