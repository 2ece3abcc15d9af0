"""A gradient against finite differences."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mcmcdebug.api.hamiltonian import (
    MARGIN,
    POINTS,
    RESOLUTION,
    TOLERANCES,
    as_vector,
    guarded_report,
    measured_fault,
)
from mcmcdebug.core.differences import Slope, is_single, slope
from mcmcdebug.core.errors import UsageError, UserCodeError
from mcmcdebug.core.results import Entry, Finding, Record
from mcmcdebug.core.seeds import Seed
from mcmcdebug.core.signatures import require
from mcmcdebug.core.values import Floats, described, quoted
from mcmcdebug.execution.guarding.guard import Guard
from mcmcdebug.report.report import Report


def check_gradient(
    log_density: Callable[[Floats], float], gradient: Callable[[Floats], ArrayLike], x: ArrayLike, *, rng: Seed = 0
) -> Report:
    """Compare a gradient with finite differences of the log density, coordinate by coordinate.

    The differences are taken at the step that suits each coordinate, and their error is measured. A kink, the edge of
    the support or a noisy density leaves a coordinate untested at that point; it is never a fault.

    Parameters
    ----------
    log_density, gradient
        Functions of one point, of shape (dim,).
    x
        A point in the support, or a stack of them. Random points nearby are added, to make five.
    """
    require(log_density, "log_density", "x")
    require(gradient, "gradient", "x")
    try:
        points = np.atleast_2d(np.asarray(x, dtype=float))
    except (TypeError, ValueError):
        points = np.empty(0)
    if points.ndim != 2 or not points.size or not np.isfinite(points).all():
        raise UsageError(f"x must be finite numbers, of shape (dim,) or (points, dim), not {x!r:.80}")
    return guarded_report("gradient", gradient, rng, partial(_gradient, log_density, gradient, points))


class _Trial(NamedTuple):
    """One coordinate at one point. Between `agrees` and `disagrees` lie the gaps that prove nothing."""

    label: str
    point: Floats
    claimed: float
    measured: Slope

    @property
    def gap(self) -> float:
        return abs(self.claimed - self.measured.value)

    @property
    def size(self) -> float:
        """The root of the curvature is the slope one sd from the mode: its natural size, even where it is zero."""
        return abs(self.measured.value) + math.sqrt(self.measured.curvature)

    @property
    def resolved(self) -> bool:
        return self.measured.error <= RESOLUTION * self.size

    def agrees(self, tolerance: float) -> bool:
        return self.resolved and self.gap <= MARGIN / 10 * self.measured.error + tolerance * self.size

    def disagrees(self, tolerance: float) -> bool:
        met_at_another_step = np.any(np.abs(self.measured.others - self.claimed) <= tolerance * self.size)
        return self.resolved and not (self.gap <= MARGIN * self.measured.error or met_at_another_step)


class _Density:
    """The user's log density, under guard."""

    def __init__(self, function: Callable[[Floats], Any], guard: Guard) -> None:
        self._function, self._guard = function, guard

    def require_finite(self, point: Floats) -> None:
        try:
            value = self._number(point)
        except UserCodeError as error:
            raise UsageError(f"log_density must return one number, but at {point} it {error.problem}") from None
        if not math.isfinite(value):
            raise UsageError(f"x must lie in the support, but log_density is not finite at {point}")

    def __call__(self, point: Floats) -> float:
        try:
            return self._number(point)
        except UserCodeError as error:  # at a point of our choosing, it has every right to raise
            if error.hung:
                raise UsageError(str(error)) from None
            return math.nan

    def along(self, point: Floats, index: int, x: float) -> float:
        moved = point.copy()
        moved[index] = x
        return self(moved)

    def _number(self, point: Floats) -> float:
        value = self._guard.call("log_density", self._function, point.copy())
        try:
            return float(np.asarray(value).item())
        except (TypeError, ValueError):
            raise UserCodeError("log_density", f"returned {described(value)}", "return one number") from None


def _gradient(
    log_density: Callable[[Floats], Any],
    gradient: Callable[[Floats], Any],
    given: Floats,
    guard: Guard,
    rng: np.random.Generator,
) -> Iterator[Record]:
    density, dim = _Density(log_density, guard), given.shape[1]
    points = _points(density, given, rng)
    claims = [as_vector(guard.call("gradient", gradient, point.copy()), dim, "a gradient") for point in points]
    tolerance = TOLERANCES[is_single(np.array(claims)) or is_single(np.array(list(map(density, points))))]
    misses: list[_Trial] = []
    agreed: list[_Trial] = []
    for point, claim in zip(points, claims, strict=True):
        for index, claimed in enumerate(claim):
            trial = _Trial(
                f"x[{index}]", point, float(claimed), slope(partial(density.along, point, index), point[index])
            )
            if trial.agrees(tolerance):
                agreed.append(trial)
            elif trial.disagrees(tolerance):
                misses.append(trial)
    yield _wrong_gradient(misses, len(points)) if misses else _summary(agreed, dim)


def _points(density: _Density, given: Floats, rng: np.random.Generator) -> list[Floats]:
    """Add points in the support near the first, ever nearer, until there are enough."""
    for point in given:
        density.require_finite(point)
    sizes = np.where(given[0] == 0, 1.0, np.abs(given[0]))
    near = (given[0] + 0.3 * 0.7**k * sizes * rng.standard_normal(len(sizes)) for k in range(20))
    points = [*given, *(point for point in near if math.isfinite(density(point)))]
    return points[: max(len(given), POINTS)]


def _summary(agreed: list[_Trial], dim: int) -> Entry:
    tested = {trial.label for trial in agreed}
    if untested := [f"x[{index}]" for index in range(dim) if f"x[{index}]" not in tested]:
        return Entry(
            "x", "inconclusive", f"the log density is too rough or noisy to differentiate in {quoted(untested)}"
        )
    worst = max(trial.gap / (trial.size or 1.0) for trial in agreed)
    return Entry("x", "passed", f"every coordinate agrees to {max(worst, 1e-15):.0e}, in {len(agreed):,} trials")


def _wrong_gradient(misses: list[_Trial], points: int) -> Finding:
    labels = tuple(dict.fromkeys(miss.label for miss in misses))
    evidence = [
        f"in `{miss.label}` it gives {miss.claimed:.8g}, where the slope is {miss.measured.value:.8g} "
        f"+/- {miss.measured.error:.1g}"
        for miss in misses[:3]
    ]
    advice, mistake = "differentiate again each term that holds these coordinates, the prior and any Jacobian too", None
    ratios = np.divide([miss.claimed for miss in misses], [miss.measured.value for miss in misses])
    if len(misses) >= points and 0 < abs(ratios[0]) < math.inf and np.allclose(ratios, ratios[0], rtol=1e-3, atol=0):
        evidence.append(f"wherever it is wrong, it is {ratios[0]:.4g} times the slope")
        advice, mistake = f"look for a constant factor of {ratios[0]:.4g}", "constant factor"
        if math.isclose(ratios[0], -1, rel_tol=1e-3):
            advice, mistake = "flip its sign: this is the gradient of the potential energy, -log p", "sign"
    return measured_fault(
        code="wrong_gradient",
        variables=labels,
        message=f"is not the gradient of the log density in {quoted(labels)}",
        evidence=tuple(evidence),
        mistake=mistake,
        state=f"x = {misses[0].point.tolist()!r:.600}",
        help=advice,
    )
