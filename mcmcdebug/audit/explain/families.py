"""Fit one family to what an update draws and to what ``log_joint`` implies, so that parameters can be compared."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import ndtr, ndtri

from mcmcdebug.audit.explain.tables import equal
from mcmcdebug.audit.measure import calculus
from mcmcdebug.audit.measure.densities import Drawing
from mcmcdebug.audit.measure.probe import Probe
from mcmcdebug.audit.trial import Section
from mcmcdebug.core.values import Floats

# A fit may miss by this share of the range of the log density: the error of the measurement.
MISFIT = 2e-6
# The implied law of a block costs the square of its size in calls of log_joint.
MOST_BLOCK = 12
# A bound of a truncated normal is shown if it cuts off this much of the mass. It is sought within so many sd.
CUT_OFF, FARTHEST = 1e-4, 40.0


@dataclass(frozen=True)
class Family:
    """A log density that is a sum of two `terms` and a `fixed` one. `parameters` come from the two coefficients."""

    name: str
    labels: tuple[str, str]
    terms: Callable[[Floats], tuple[Floats, Floats]]
    parameters: Callable[[float, float], tuple[float, float]]
    fixed: Callable[[Floats], Floats] = np.zeros_like


def _normal(a: float, b: float) -> tuple[float, float]:
    return -a / (2 * b), float(np.sqrt(-0.5 / b))


def _inverse_gaussian(a: float, b: float) -> tuple[float, float]:
    return float(np.sqrt(b / a)), -2 * b


NORMAL = Family("normal", ("mean", "sd"), lambda x: (x, x**2), _normal)
GAMMA = Family("gamma", ("shape", "rate"), lambda x: (np.log(x), x), lambda a, b: (a + 1, -b))
INVERSE_GAMMA = Family("inverse gamma", ("shape", "rate"), lambda x: (np.log(x), 1 / x), lambda a, b: (-a - 1, -b))
FAMILIES = (
    NORMAL,
    GAMMA,
    INVERSE_GAMMA,
    Family("beta", ("a", "b"), lambda x: (np.log(x), np.log1p(-x)), lambda a, b: (a + 1, b + 1)),
    Family("lognormal", ("mean", "sd"), lambda x: (np.log(x), np.log(x) ** 2), _normal, lambda x: -np.log(x)),
    Family("root inverse gamma", ("shape", "rate"), lambda x: (np.log(x), x**-2.0), lambda a, b: (-(a + 1) / 2, -b)),
    Family("inverse Gaussian", ("mean", "shape"), lambda x: (x, 1 / x), _inverse_gaussian, lambda x: -1.5 * np.log(x)),
    Family(
        "reciprocal inverse Gaussian",
        ("mean", "shape"),
        lambda x: (1 / x, x),
        _inverse_gaussian,
        lambda x: -0.5 * np.log(x),
    ),
)


def fit(line: Section, family: Family) -> Floats | None:
    """Return the family's parameters in two rows, the update's and ``log_joint``'s, if both are of that family."""
    # Centring keeps the fit well conditioned where the posterior is narrow.
    centre = line.values.mean() if family is NORMAL else 0.0
    design = np.column_stack(family.terms(line.values - centre))
    logs = np.column_stack([line.log_q, [line.log_p(value) for value in line.values]])
    logs = logs - family.fixed(line.values)[:, None]
    if not (np.isfinite(design).all() and np.isfinite(logs).all()):
        return None
    design, logs = design - design.mean(axis=0), logs - logs.mean(axis=0)
    norms = np.linalg.norm(design, axis=0)
    coefficients = np.linalg.lstsq(design / norms, logs)[0] / norms[:, None]
    if np.any(np.abs(design @ coefficients - logs) > MISFIT * (1 + np.abs(logs).max(axis=0))):
        return None
    rows = np.array([family.parameters(a, b) for a, b in coefficients.T])
    rows[:, 0] += centre
    positive = rows[:, 1:] if family.labels[0] == "mean" else rows
    return rows if np.isfinite(rows).all() and np.all(positive > 0) else None


def truncation(line: Section, mean: float, sd: float) -> Floats | None:
    """Return the bounds of a normal draw in two rows, the update's and ``log_joint``'s, if the draw is truncated.

    The normal distribution function at each value is then a straight line in the chance of its score.
    """
    if line.scores is None:
        return None
    side = 1.0 if line.values.mean() < mean else -1.0  # the lower tail has the digits
    chances, uniform = np.sort(ndtr(side * (line.values - mean) / sd)), ndtr(line.scores)
    slope, below = np.polyfit(uniform, chances, 1)
    if not equal(below + slope * uniform, chances, slope) or slope > 1 - CUT_OFF:
        return None
    ends = [0.0 if below < CUT_OFF * slope else below, 1.0 if below + slope > 1 - CUT_OFF else below + slope]
    inside = float(np.median(line.values))
    implied = [_edge(line, inside, inside + proposal * FARTHEST * sd) for proposal in (-1, 1)]
    return np.asarray(np.round([np.sort(mean + side * sd * ndtri(ends)), implied], 6) + 0.0)


def _edge(line: Section, inside: float, outside: float) -> float:
    if np.isfinite(line.log_p(outside)):
        return float(np.sign(outside - inside) * np.inf)
    for _ in range(32):
        middle = (inside + outside) / 2
        inside, outside = (middle, outside) if np.isfinite(line.log_p(middle)) else (inside, middle)
    return inside


def wishart_block(probe: Probe, block: Drawing) -> tuple[str, Floats, Floats] | None:
    """Name a Wishart law that fits both sides, with its degrees of freedom and scales: the update's, then the other.

    Either log density is a multiple of log det X, plus a linear function of X or of its inverse.
    """
    name = probe.variable(int(block.moved[0]))
    order, part = (probe.shapes[name] or (0,))[0], probe.parts[name]
    upper = np.triu_indices(order)
    is_whole = probe.shapes[name] == (order, order) and len(block.moved) == order**2
    if not is_whole or not 1 < block.size == len(upper[0]) <= MOST_BLOCK:
        return None

    def matrix(t: Floats) -> Floats:
        return block(t)[part].reshape(order, order)

    points = 0.7 * np.random.default_rng(0).normal(size=(block.size + 4, block.size))
    matrices = np.array([matrix(t) for t in points])
    if not np.allclose(matrices, matrices.mT) or np.linalg.eigvalsh(matrices).min() <= 0:
        return None
    log_q = [calculus.log_density(t, calculus.jacobian(lambda s: matrix(s)[upper], t)) for t in points]
    logs = np.column_stack([log_q, [probe.log_p(block(t)) for t in points]])
    for law, sign in (("a Wishart", 1), ("an inverse Wishart", -1)):
        terms = np.linalg.matrix_power(matrices, sign) * (2 - np.eye(order))
        design = np.column_stack([np.linalg.slogdet(matrices)[1], terms[:, *upper], np.ones(len(points))])
        coefficients = np.linalg.lstsq(design, np.nan_to_num(logs))[0]
        if np.allclose(design @ coefficients, logs, rtol=0, atol=1e-4):
            rates = np.zeros((2, order, order))
            rates[:, *upper] = rates.mT[:, *upper] = -2 * coefficients[1:-1].T
            scales = np.asarray(np.linalg.pinv(rates) if sign > 0 else rates, dtype=np.float64)
            return law, sign * (2 * coefficients[0] + order + 1), scales
    return None


def normal_block(probe: Probe, block: Drawing) -> tuple[Floats, Floats] | None:
    """Return the means and the covariances, the update's and then ``log_joint``'s, if both are normal."""
    if not 1 < block.size == len(block.moved) <= MOST_BLOCK:
        return None
    axes, centre = np.eye(block.size), block(np.zeros(block.size))
    root = np.column_stack([(block(axis) - centre)[block.moved] for axis in axes])

    def log_p(t: Floats) -> float:
        state = centre.copy()
        state[block.moved] += root @ t
        return probe.log_p(state)

    level, ahead, behind = log_p(0 * axes[0]), np.array([*map(log_p, axes)]), np.array([*map(log_p, -axes)])
    slope, precision = (ahead - behind) / 2, np.diag(2 * level - ahead - behind)
    for i, j in combinations(range(block.size), 2):
        precision[i, j] = precision[j, i] = ahead[i] + ahead[j] - level - log_p(axes[i] + axes[j])
    t = np.linspace(-1.3, 0.8, block.size)
    linear = np.allclose(block(t)[block.moved] - centre[block.moved], root @ t, atol=1e-6 * np.abs(root).max())
    quadratic = np.isclose(log_p(t) - level, slope @ t - 0.5 * t @ precision @ t, rtol=1e-4, atol=1e-4)
    if not (linear and quadratic and np.linalg.eigvalsh(precision)[0] > 0):
        return None
    means = np.array([centre[block.moved], centre[block.moved] + root @ np.linalg.solve(precision, slope)])
    return means, np.array([root @ root.T, root @ np.linalg.solve(precision, root.T)])


def dirichlet_block(probe: Probe, block: Drawing, alpha: Floats) -> Floats | None:
    """Return the parameters that ``log_joint`` implies for a Dirichlet draw, if it implies one."""
    if len(block.moved) != len(alpha):
        return None
    states = [block(t) for t in np.random.default_rng(0).normal(size=(len(alpha) + 3, block.size))]
    design = np.column_stack([np.log([state[block.moved] for state in states]), np.ones(len(states))])
    logs = np.array([probe.log_p(state) for state in states])
    if not (np.isfinite(design).all() and np.isfinite(logs).all()):
        return None
    coefficients = np.linalg.lstsq(design, logs)[0]
    return coefficients[:-1] + 1 if np.allclose(design @ coefficients, logs, rtol=0, atol=1e-5) else None
