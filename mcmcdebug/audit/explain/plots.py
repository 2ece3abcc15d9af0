"""Draw what an update does over what ``log_joint`` implies."""

from collections.abc import Sequence

import numpy as np

from mcmcdebug.audit.explain.tables import selection
from mcmcdebug.audit.trial import Section, Trial
from mcmcdebug.core.results import Plot, Series
from mcmcdebug.core.values import Floats

POINTS = 120
# The characters that fit along an axis, for the names of outcomes.
AXIS = 50
# The axis is widened until the density has fallen this far below its peak, in log units.
TAIL = 6.0


def clearest(trials: Sequence[Trial]) -> Trial:
    """Choose the failed trial that a finding's table and plots both show."""
    return max(trials, key=lambda trial: (trial.line is not None, min(trial.error, 3.0)))


def densities(trials: Sequence[Trial]) -> tuple[Plot, ...]:
    """Plot the clearest of the failed trials of a continuous step."""
    worst = clearest(trials)
    if worst.line is None:
        return (_gains(trials),)
    return _densities(worst, worst.line), _difference(worst, worst.line)


def _floats(values: Sequence[float] | Floats) -> tuple[float, ...]:
    return tuple(map(float, values))


def _densities(trial: Trial, line: Section) -> Plot:
    from scipy.interpolate import CubicSpline

    order = np.argsort(line.values)
    drawn = np.linspace(line.values.min(), line.values.max(), POINTS)
    # Interpolating in the order of the draws follows a skewed density better than a spline in the values would.
    steps, fine = np.arange(len(order)), np.linspace(0, len(order) - 1, POINTS)
    if trial.moves[0].hastings is None:
        grid = _range(line, trial.probe.x[line.index])
        drawn, log_q = np.interp(fine, steps, line.values[order]), CubicSpline(steps, line.log_q[order])(fine)
        log_p = np.array([line.log_p(value) for value in grid])
    else:  # only the stretch that proposals reach is known, and the two are nearly parallel there
        grid, log_p = drawn, np.array([line.log_p(value) for value in drawn])
        log_q = log_p + CubicSpline(line.values[order], _excess(line)[order])(drawn)
    label, density = trial.probe.name(line.index), trial.probe.terms.density
    return Plot(
        title=f"The conditional of `{label}`: the sampler's, and the one that `{density}` implies",
        caption="The other variables are held fixed. The two curves should lie on top of each other.",
        x_label=label,
        y_label="density",
        series=(
            Series(f"implied by {density}", "line", _floats(grid), _normalised(grid, log_p)),
            Series("the sampler's", "line", _floats(drawn), _normalised(drawn, log_q)),
        ),
    )


def _range(line: Section, start: float) -> Floats:
    """Return a grid that covers ``log_joint``'s conditional, which may lie far from the update's draws."""
    low, high = min(line.values.min(), start), max(line.values.max(), start)
    for _ in range(6):
        grid = np.linspace(low, high, POINTS)
        log_p = np.nan_to_num([line.log_p(value) for value in grid], nan=-np.inf, neginf=-np.inf)
        bulk, width = np.flatnonzero(log_p > log_p.max() - TAIL), high - low
        if not bulk.size:
            break
        low = low - width / 2 if bulk[0] == 0 else grid[bulk[0] - 1]
        high = high + width / 2 if bulk[-1] == POINTS - 1 else grid[bulk[-1] + 1]
    return np.linspace(low, high, POINTS)


def _normalised(grid: Floats, log_density: Floats) -> tuple[float, ...]:
    density = np.nan_to_num(np.exp(log_density - np.nanmax(log_density)))
    return _floats(density / np.trapezoid(density, grid))


def _excess(line: Section) -> Floats:
    return np.asarray(np.nan_to_num(line.log_q - [line.log_p(value) for value in line.values], posinf=0.0))


def _difference(trial: Trial, line: Section) -> Plot:
    order, excess = np.argsort(line.values), _excess(line)
    return Plot(
        title="The sampler's log density minus the right one",
        caption="For a right update this is flat. A slope or a bend is an error, however small, and its shape is the "
        "shape of the wrong term.",
        x_label=trial.probe.name(line.index),
        y_label="difference in log density",
        series=(
            Series("a right update", "level", (), (0.0,)),
            Series("the sampler's", "line", _floats(line.values[order]), _floats(excess[order] - np.median(excess))),
        ),
    )


def _gains(trials: Sequence[Trial]) -> Plot:
    moves, terms = [move for trial in trials for move in trial.moves], trials[0].probe.terms
    return Plot(
        title=f"How far the sampler is from `{terms.density}`, move by move",
        caption="Each point is a pair of states. Its height is the change in log density that the sampler acts on, "
        f"minus the change in {terms.level}. For a right update all lie on the line.",
        x_label=f"change in {terms.level}",
        y_label="error in that change",
        series=(
            Series("a right update", "level", (), (0.0,)),
            Series("the sampler", "points", _floats([m.actual for m in moves]), _floats([m.error for m in moves])),
        ),
    )


def states(trials: Sequence[Trial]) -> tuple[Plot, ...]:
    """Plot the clearest of the failed trials of a discrete step."""
    trial = clearest(trials)
    moves, density = sorted(trial.moves, key=lambda move: move.y.tolist()), trial.probe.terms.density
    chances = np.exp([(move.actual, move.implied) for move in moves])
    chances /= chances.sum(axis=0)
    label, names = _outcomes(trial, np.array([move.y for move in moves]))
    room = max(AXIS // (max(map(len, names)) + 1), 2)
    shown = np.sort(np.argsort(-np.abs(chances[:, 0] - chances[:, 1]))[:room])
    x, ours = _floats(range(1, len(shown) + 1)), "after one step" if trial.may_stay else "drawn"
    points = "those after one step from them" if trial.may_stay else "the sampler's"
    plot = Plot(
        title=f"The probability of each outcome{selection(len(shown), len(moves))}",
        caption=f"The bars are the exact probabilities that `{density}` implies. The points are {points}, and should "
        "sit on top of the bars.",
        x_label=label,
        y_label="probability",
        series=(
            Series(f"implied by {density}", "bars", x, _floats(chances[shown, 0])),
            Series(ours, "points", x, _floats(chances[shown, 1])),
        ),
        x_ticks=tuple(names[index] for index in shown),
    )
    return (plot,)


def _outcomes(trial: Trial, states: Floats) -> tuple[str, list[str]]:
    """Return the coordinates that tell the states apart, and each state's values in them. Long ones are numbered."""
    varying = np.flatnonzero(np.ptp(states, axis=0) > 0)
    names = [",".join(f"{value:.4g}" for value in state) for state in states[:, varying]]
    if 2 * max(map(len, names)) > AXIS:
        return f"outcomes that differ in {len(varying)} coordinates", [f"#{n + 1}" for n in range(len(states))]
    return ", ".join(trial.probe.name(int(index)) for index in varying), names
