"""Quadrature in one or two dimensions, on a grid that finds the mass for itself.

scipy's integrators return one number for each run. A reference must answer questions that are chosen later, so this
keeps the nodes: Gauss-Legendre panels, halved where they hold much mass or where two orders disagree.
"""

import math
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.values import Floats
from mcmcdebug.reference.answer import (
    Answer,
    Estimate,
    Function,
    Points,
    box,
    log_densities,
    outside,
    warn,
    weighted_values,
)


class _Plan(NamedTuple):
    panels: int  # on each axis, to start with
    most_panels: int
    share: float  # of the mass, above which a panel is halved
    tolerance: float  # for the two orders' disagreement on a panel, as a share of the mass


# A grid in two dimensions costs the square, so it is coarser.
_PLANS = {1: _Plan(256, 4096, 1 / 256, 1e-11), 2: _Plan(16, 160, 1 / 12, 1e-6)}
_ORDERS = (5, 4)
# Enough halvings to get from the widest panel to the spacing of floats.
_ROUNDS = 60
# A panel narrower than this, relative to where it lies, would have nodes that round to its ends.
_NARROWEST = 1e-12
# An infinite axis is x = sinh(t), for t up to this: x up to 1e13.
_REACH = 31.0
# An error of this share of the mass would show against a million draws.
_DOUBTFUL = 1e-3


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Quadrature(Answer):
    """Nodes and weights. An error is the difference from `rougher`, a rule of lower order; exact sums have none."""

    rougher: Answer | None = None

    def expectation(self, f: Function = np.asarray) -> Estimate:
        """Compute the mean of ``f(x)``, by default of ``x``. The grid suits the density, so `f` should be smooth."""
        rules = [self] if self.rougher is None else [self, self.rougher]
        means = [np.tensordot(*weighted_values(f, rule.points, rule.weights), 1) for rule in rules]
        return Estimate(means[0][()], np.abs(means[0] - means[-1])[()])


class _Grid(NamedTuple):
    points: Points
    log_mass: Floats  # with axes (panel, node) for each dimension


def quadrature(log_density: Function, bounds: ArrayLike = (-math.inf, math.inf)) -> Quadrature:
    """Integrate a density that is known up to a constant.

    Like any rule, it can miss a narrow peak that is far from the rest of the mass.

    Parameters
    ----------
    bounds
        ``(low, high)``, or two such pairs. They may be infinite.

    Warns
    -----
    ReferenceWarning
        If the grid cannot resolve the density, or the density does not fall off towards an infinite bound.
    """
    pairs = box(bounds)
    if len(pairs) not in _PLANS:
        raise UsageError(f"quadrature works in one or two dimensions, not {len(pairs)}; use importance sampling")
    fine, rough, unresolved = _refined(log_density, pairs, flat=np.ndim(bounds) == 1)
    if min(fine.log_mass.max(), rough.log_mass.max()) == -np.inf:
        raise UsageError("the density is zero at every node; give bounds that are closer to its support")
    points, weights, log_total = _rule(fine)
    doubt = ""
    if unresolved > _DOUBTFUL:
        doubt = f"the grid cannot resolve the density: two rules disagree on {unresolved:.1%} of the mass"
    if any(_far_mass(points, weights, i, pair) > _DOUBTFUL for i, pair in enumerate(pairs)):
        doubt = "the density does not fall off towards an infinite bound, so it may have no integral"
    warn(doubt)
    rough_points, rough_weights, rough_total = _rule(rough)
    return Quadrature(
        points=points,
        weights=weights,
        log_normalizer=Estimate(log_total, abs(log_total - rough_total)),
        doubt=doubt,
        overlooks=lambda others: outside(pairs, others) & (log_densities(log_density, others) > -np.inf),
        rougher=Answer(points=rough_points, weights=rough_weights),
    )


def _refined(log_density: Function, pairs: Floats, flat: bool) -> tuple[_Grid, _Grid, float]:
    """Halve panels until none needs it. Return both rules, and the share of the mass on which they disagree."""
    plan = _PLANS[len(pairs)]
    edges = [np.linspace(*_span(pair), plan.panels + 1) for pair in pairs]
    for _ in range(_ROUNDS):
        fine, rough = (_grid(log_density, pairs, edges, order, flat) for order in _ORDERS)
        halve, unresolved = _judged(fine, rough, edges, plan)
        halve = [marks & (len(marks) + marks.sum() <= plan.most_panels) for marks in halve]
        if not any(marks.any() for marks in halve):
            break
        edges = [np.union1d(e, (e[:-1] + np.diff(e) / 2)[marks]) for e, marks in zip(edges, halve, strict=True)]
    return fine, rough, unresolved


def _judged(fine: _Grid, rough: _Grid, edges: list[Floats], plan: _Plan) -> tuple[list[NDArray[np.bool_]], float]:
    """Mark the panels to halve on each axis: all of them, for as long as no mass has been found."""
    top = max(fine.log_mass.max(), rough.log_mass.max())
    if top == -np.inf:
        return [np.ones(len(axis) - 1, dtype=bool) for axis in edges], 1.0
    mass, other = (_by_panel(grid.log_mass - top) for grid in (fine, rough))
    total = max(mass.sum(), other.sum())
    mass, gap = mass / total, np.abs(mass - other) / total
    return [_to_halve(axis, _along(mass, i), _along(gap, i), plan) for i, axis in enumerate(edges)], float(gap.sum())


def _span(pair: Floats) -> tuple[float, float]:
    """Return the ends of an axis, in the coordinate in which its panels are laid."""
    if np.isfinite(pair).all():
        return pair[0], pair[1]
    return -_REACH * np.isinf(pair[0]), _REACH * np.isinf(pair[1])


def _grid(log_density: Function, pairs: Floats, edges: list[Floats], order: int, flat: bool) -> _Grid:
    nodes, weights = np.polynomial.legendre.leggauss(order)
    axes, log_weights = [], []
    for pair, ends in zip(pairs, edges, strict=True):
        half = np.diff(ends)[:, None] / 2
        x, weight = ends[:-1, None] + half * (1 + nodes), half * weights
        if np.isinf(pair).any():
            x, weight = pair[np.isfinite(pair)].sum() + np.sinh(x), weight * np.cosh(x)
        # Rounding must not put a node on a bound, where the density may be infinite.
        axes.append(np.clip(x.ravel(), *np.nextafter(pair, pair[::-1])))
        log_weights.append(np.log(weight))
    points = axes[0] if flat else np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
    log_weight = reduce(np.add.outer, log_weights)
    return _Grid(points, log_weight + log_densities(log_density, points).reshape(log_weight.shape))


def _by_panel(log_mass: Floats) -> Floats:
    return np.asarray(np.exp(log_mass).sum(axis=tuple(range(1, log_mass.ndim, 2))))


def _along(cells: Floats, axis: int) -> Floats:
    return np.asarray(np.moveaxis(cells, axis, 0).reshape(cells.shape[axis], -1).sum(axis=1))


def _to_halve(edges: Floats, mass: Floats, gap: Floats, plan: _Plan) -> NDArray[np.bool_]:
    width = np.diff(edges)
    marks = (mass > plan.share) | (gap > plan.tolerance)
    # The support may end between the last node of one panel and the first of the next.
    ends = (np.minimum(mass[:-1], mass[1:]) == 0) & (mass[:-1] + mass[1:] > plan.tolerance)
    marks |= np.append(ends, False) | np.append(False, ends)
    # A peak may lie just inside a neighbour whose own nodes are too far apart to see it.
    seen = np.pad(np.where(marks | (mass > plan.tolerance), width, np.inf), 1, constant_values=np.inf)
    marks |= width > 3 * np.minimum(seen[:-2], seen[2:])
    return np.asarray(marks & (width > _NARROWEST * np.abs(edges[1:])))


def _far_mass(points: Points, weights: Floats, axis: int, pair: Floats) -> float:
    """Return the share of the mass that lies in the last reaches of an infinite axis."""
    x = points.reshape(len(points), -1)[:, axis] - pair[np.isfinite(pair)].sum()
    return float(weights[np.abs(x) > math.sinh(_REACH - 1)].sum()) if np.isinf(pair).any() else 0.0


def _rule(grid: _Grid) -> tuple[Points, Floats, float]:
    """Return the nodes that have mass, their weights, and the log of the integral."""
    mass = np.exp(grid.log_mass - grid.log_mass.max()).ravel()
    return grid.points[mass > 0], mass[mass > 0] / mass.sum(), float(grid.log_mass.max() + np.log(mass.sum()))
