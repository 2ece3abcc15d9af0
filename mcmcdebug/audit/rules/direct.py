"""The rule for direct draws: log q - log p must be constant.

Grosse and Duvenaud (2014, arXiv:1412.5218) test this identity on conditionals that are written for the purpose. Here q
is read off the draws.
"""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from mcmcdebug.audit.explain import mistakes, plots
from mcmcdebug.audit.measure import calculus, densities, paths
from mcmcdebug.audit.measure.densities import Drawing
from mcmcdebug.audit.measure.probe import Unmeasurable, changed
from mcmcdebug.audit.trial import HARMLESS, IMPOSSIBLE, Account, Attempt, Move, Rule, Section, Trial
from mcmcdebug.core.values import Floats

# Points are wide, to magnify errors, but within the range over which folds are looked for.
POINTS, SPREAD, WIDEST = 3, 1.4, 2.5
# The scores of a tail, where code that was written by hand has branches of its own. A thousandth of the mass is beyond.
TAIL_START, TAIL_END = 2.6, 3.3
LINE = np.linspace(-TAIL_END, TAIL_END, 13)
# So many of the first trials look for a bound that clips the draws.
LOOKS = 16
# No draw goes further than this. A state whose log density is less than `NEAR` below the draws' must be within reach.
FARTHEST, NEAR = 7.0, 6.0
# Gauss-Legendre points between two values of a line, for the mass that log_joint puts there.
NODES, WEIGHTS = np.polynomial.legendre.leggauss(6)
# A bound matters if the draws come to it at this share of their usual slope. A floor against underflow does not.
STEEP = 0.05
# A pile of draws at one value counts as this large an error for its whole mass.
PILE = 10.0


def trial(attempt: Attempt) -> Trial | None:
    """Audit a call that draws only values. Return None if they depend on the values that they replace."""
    trace = attempt.trace
    if attempt.roles.switches(trace) or not trace.draws or trace.resized is not None:
        return None
    points = np.clip(SPREAD * attempt.rng.standard_normal((POINTS, len(trace.keys))), -WIDEST, WIDEST)
    points[0] /= 10  # near the mode, for greedy mode
    drawing = Drawing(attempt.probe, attempt.tape, trace, points)
    if _may_be_clipped(attempt, drawing) and (move := pile(drawing)):
        piled = Trial(attempt.probe, CLIPPED, [move], trace.draws)
        if piled.failed and _forgets(attempt, drawing, Move(trace.y, move.x, 0.0, 0.0)):
            return piled
    result = _measured(drawing, points)
    with suppress(Unmeasurable):
        if not result.failed and (far := _measured(*(tail := _far_out(drawing, points[0], attempt.rng)))).failed:
            result, drawing = far, tail[0]
    if not result.failed:
        return _within_reach(drawing, result)
    if not _forgets(attempt, drawing, result.moves[0]):
        return None
    return _examine(drawing, points[1], result)


def _may_be_clipped(attempt: Attempt, drawing: Drawing) -> bool:
    """Looking costs four calls, so it is done at the first states, which are extreme, and then now and then."""
    return drawing.size > 0 and (attempt.turn < LOOKS or attempt.turn % 4 == 0)


def _measured(drawing: Drawing, points: Floats) -> Trial:
    trials = (_compare(drawing, points, measured) for measured in densities.measure(drawing, points))
    return min(trials, key=lambda each: each.error)


def _compare(drawing: Drawing, points: Floats, measured: densities.Measured) -> Trial:
    probe, states, log_q = drawing.probe, [drawing(t) for t in points], measured.log_q
    log_p = np.array([probe.log_p(state) for state in states])
    if not np.isfinite(log_p).all() or not np.isfinite(log_q).all():
        raise Unmeasurable(f"its draws lie where {probe.terms.density} is not finite")
    moves = [Move(states[0], states[i], log_q[i] - log_q[0], log_p[i] - log_p[0]) for i in range(1, len(points))]
    return Trial(probe, RULE, moves, drawing.trace.draws, measured.doubt)


def _within_reach(drawing: Drawing, result: Trial) -> Trial:
    """A draw can have the right shape on too small a range, as a uniform with a wrong bound has."""
    probe, first = drawing.probe, result.moves[0].x
    if drawing.link and drawing.link.is_identity and not any(draw.law.compared for draw in drawing.trace.draws):
        return result
    if drawing.size > 1 and not drawing.link and not drawing.is_elementwise:
        return result
    try:
        ends = np.array([_at(drawing, side * FARTHEST) for side in (-1, 1)])
    except Unmeasurable:
        return result
    old = probe.x[drawing.moved]
    margin = 1e-6 * np.ptp(ends, axis=0)
    within = np.all((ends.min(axis=0) - margin <= old) & (old <= ends.max(axis=0) + margin))
    if within or (gain := probe.log_p(probe.x) - probe.log_p(first)) < -NEAR:
        return result
    doubt = "its draws cannot reach the value that they replace"
    return replace(result, moves=[Move(first, probe.x, -IMPOSSIBLE, gain)], doubt=doubt)


def _forgets(attempt: Attempt, drawing: Drawing, move: Move) -> bool:
    """Tell whether the draws are the same from other values of what they replace, a likely one and an unlikely one."""
    tape, y = attempt.tape, attempt.trace.y[drawing.moved]
    spread = np.abs(move.y - move.x)[drawing.moved]
    others = (attempt.probe.result(start, tape)[drawing.moved] for start in (move.x, move.y))
    return all(np.all(np.abs(other - y) <= 1e-7 * spread + 1e-12 * np.abs(y)) for other in others)


def _examine(drawing: Drawing, t: Floats, result: Trial) -> Trial:
    """See that a failure is a proof, and find the coordinate along which it shows best."""
    calculus.require_smooth(drawing.probe, result.moves[0].x, result.moves[0].y)
    if not result.doubt and not drawing.is_plain_throughout() and not calculus.one_to_one(drawing, t, drawing.moved):
        return replace(result, doubt=calculus.MANY_TO_ONE)
    result, lines = replace(result, block=drawing), []
    for axis in _suspects(drawing, result):
        with suppress(Unmeasurable):
            lines.append(_section(drawing, t, axis))
    errors = [np.ptp(line.log_q - [line.log_p(value) for value in line.values]) for line in lines]
    if not max(errors, default=0) > drawing.probe.tolerance:
        return result
    line = lines[int(np.argmax(errors))]
    harmless = (drawing.size == 1 or drawing.is_elementwise) and _distance(line) < HARMLESS
    draws = [draw for draw in drawing.trace.draws if line.draw and draw.site == line.draw.site]
    return replace(result, line=line, harmless=harmless, draws=draws[:1])


def _suspects(drawing: Drawing, result: Trial) -> list[int]:
    """Halve the entries until one is left whose change shows an error. The last is tried too: it moves least else."""
    axes = np.arange(drawing.size)
    if drawing.size <= 3:
        return list(axes)
    with suppress(Unmeasurable):
        while len(axes) > 1 and (drawing.link or drawing.is_elementwise):
            axes = max(np.array_split(axes, 2), key=lambda half: _error_along(drawing, half))
    return list({int(axes[-1]), drawing.size - 1})


def _error_along(drawing: Drawing, axes: np.ndarray) -> float:
    points = np.zeros((2, drawing.size))
    points[1, axes] = SPREAD
    return _measured(drawing, points).error


def _section(drawing: Drawing, t: Floats, axis: int) -> Section:
    def along(score: float) -> Floats:
        return np.where(np.arange(len(t)) == axis, score, t)

    base = drawing(t)
    if len(moved := changed(base, drawing(along(t[axis] + 1)))) != 1:
        raise Unmeasurable("this draw moves several coordinates")
    index, probe = int(moved[0]), drawing.probe
    values = np.array([drawing(along(score))[index] for score in LINE])
    if drawing.link:
        log_q = np.array([drawing.read(along(score)) for score in LINE])
    elif drawing.is_affine:
        log_q = -0.5 * LINE**2
    else:
        ends = np.array([[drawing(along(s + side * calculus.STEP))[index] for side in (-1, 1)] for s in LINE])
        log_q = -0.5 * LINE**2 - np.log(np.abs(np.diff(ends)[:, 0]))

    def log_p(value: float) -> float:
        return probe.log_p(np.where(np.arange(len(base)) == index, value, base))

    return Section(index, values, log_q, log_p, drawing.trace.draw_of(drawing.keys[axis]), LINE)


def _distance(line: Section) -> float:
    """Return the most by which the two distribution functions differ, over the range of the line."""
    halves, middles = np.diff(line.values) / 2, (line.values[1:] + line.values[:-1]) / 2
    log_p = np.array([[line.log_p(value) for value in row] for row in middles[:, None] + halves[:, None] * NODES])
    wanted = np.cumsum(np.abs(halves) * (np.exp(log_p - log_p.max()) @ WEIGHTS))
    drawn = np.cumsum(np.diff(ndtr(LINE)))
    return float(np.nan_to_num(np.abs(wanted / wanted[-1] - drawn / drawn[-1]).max(), nan=1.0))


def _of_pile(trials: Sequence[Trial], count: str) -> Account:
    probe, [move] = trials[0].probe, trials[0].moves
    index = int(changed(move.x, move.y)[0])
    return Account(
        f"{move.error / PILE:.1%} of its draws of `{probe.name(index)}` are exactly {move.y[index]:.4g}, "
        f"where `{probe.terms.density}` has no such pile; they pile up {count}",
        "clipped draw",
        "draw from the distribution that is truncated at the bound, or draw again until the value is inside",
    )


CLIPPED = Rule(name="direct draw", trial=trial, explain=_of_pile, plots=lambda trials: ())
# A pass holds at the states tried, so some sampling is still needed after it.
RULE = Rule(name="direct draw", trial=trial, explain=mistakes.of_draw, plots=plots.densities, sampling_needed=0.05)


def _far_out(drawing: Drawing, centre: Floats, rng: np.random.Generator) -> tuple[Drawing, Floats]:
    """Return a drawing that can be measured at `centre` and in the tail of one entry, and those two points."""
    points = np.array([centre, centre])
    points[1, rng.integers(drawing.size)] = rng.choice([-1, 1]) * rng.uniform(TAIL_START, TAIL_END)
    try:
        densities.measure(drawing, points)
    except Unmeasurable:  # its values follow its draws in another way there
        drawing = copy.copy(drawing)
        drawing.link = None
    return drawing, points


def pile(drawing: Drawing) -> Move | None:
    """Return a move to a value at which draws pile up, as at a bound that clips them, if ``log_joint`` has no pile."""
    if drawing.size != len(drawing.moved):
        return None
    for side in (-1.0, 1.0):
        with suppress(Unmeasurable):
            near, far = (_at(drawing, side * score) for score in (TAIL_END - 0.2, TAIL_END))
            for index in np.flatnonzero(near == far)[:3] if (near == far).any() and drawing.is_elementwise else ():
                if move := _pile(drawing, int(index), side, far[index]):
                    return move
    return None


def _at(drawing: Drawing, score: float) -> Floats:
    return drawing(np.full(drawing.size, score))[drawing.moved]


def _pile(drawing: Drawing, index: int, side: float, bound: float) -> Move | None:
    edge = paths.edge(lambda score: bool(_at(drawing, score)[index] == bound), side * TAIL_END, -side * TAIL_END, ())
    close, closer, away = (_at(drawing, edge - side * step)[index] - bound for step in (2e-3, 1e-3, 1.0))
    if not (away and abs(close / 2e-3) > STEEP * abs(away) and abs(close - 2 * closer) < 0.1 * abs(close)):
        return None
    x, y = drawing.trace.y.copy(), drawing.trace.y.copy()
    x[drawing.moved[index]], y[drawing.moved[index]] = bound + closer, bound
    gain = drawing.probe.gain(x, y)
    is_continuous = abs(gain) < 3 * abs(drawing.probe.gain(2 * x - y, x)) + drawing.probe.tolerance
    return Move(x, y, gain + PILE * paths.mass((side * edge, np.inf)), gain) if is_continuous else None
