"""An integrator's reversibility, volume and order of energy error."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcmcdebug import targets
from mcmcdebug.api.hamiltonian import (
    MARGIN,
    POINTS,
    RESOLUTION,
    TOLERANCES,
    as_vector,
    guarded_report,
    measured_fault,
)
from mcmcdebug.core.codes import Code
from mcmcdebug.core.differences import is_single, jacobian
from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.results import Entry, Plot, Record, Series
from mcmcdebug.core.seeds import Seed
from mcmcdebug.core.signatures import require
from mcmcdebug.core.values import Floats
from mcmcdebug.execution.guarding.guard import Guard
from mcmcdebug.report.report import Report
from mcmcdebug.targets import Target

# The energy error is measured at up to this many step sizes, each half of the last.
_HALVINGS = 7
# A trajectory whose energy is off by more than this may be unstable, and would magnify rounding errors.
_STABLE = 1.0


def check_integrator(
    integrator: Callable[..., tuple[ArrayLike, ArrayLike]],
    *,
    target: Target | None = None,
    step_size: float = 0.5,
    steps: int = 4,
    order: int = 2,
    mass: ArrayLike = 1.0,
    rng: Seed = 0,
) -> Report:
    """Check that an integrator is reversible, keeps volume, and has an energy error of the stated order.

    Parameters
    ----------
    integrator
        ``integrator(gradient, x, p, step_size, steps) -> (x, p)``, where ``gradient(x)`` is that of the log density. It
        may negate the momentum at the end.
    target
        By default ``targets.skewed(3)``. It should be smooth.
    step_size, steps
        The trajectory to try. The step is halved until it is stable.
    mass
        The mass that the integrator uses: a number, a diagonal or a matrix.
    """
    require(integrator, "the integrator", "gradient", "x", "p", "step_size", "steps")
    target = targets.skewed(3) if target is None else target
    if not isinstance(target, Target) or target.grad_log_p is None:
        raise UsageError(f"target must be one with a gradient, such as md.targets.skewed(3), not {target!r}")
    if not (isinstance(step_size, Real) and 0 < step_size < math.inf):
        raise UsageError(f"step_size must be a positive number, not {step_size!r}")
    if not all(isinstance(count, Integral) and count > 0 for count in (steps, order)):
        raise UsageError(f"steps and order must be whole numbers from 1 up, not {steps!r} and {order!r}")
    root = _mass_root(mass, target.dim)

    def records(guard: Guard, rng: np.random.Generator) -> Iterator[Record]:
        yield from _integrator(_Flow(integrator, guard, target, root, float(step_size), steps), order, rng)

    return guarded_report("integrator", integrator, rng, records)


def _mass_root(mass: ArrayLike, dim: int) -> Floats:
    try:
        root = np.linalg.cholesky(np.asarray(mass) * (np.eye(dim) if np.ndim(mass) < 2 else 1.0))
    except (TypeError, ValueError):
        root = np.empty(0)
    if root.shape != (dim, dim):
        raise UsageError(f"mass must be positive: a number, a diagonal or a matrix, in {dim} dimensions")
    return root


@dataclass(frozen=True)
class _Flow:
    """An integrator as a map on z = (x, p). `root` is the Cholesky factor of the mass."""

    integrator: Callable[..., Any]
    guard: Guard
    target: Target
    root: Floats
    step_size: float
    steps: int
    negates: bool = False

    def __call__(self, z: Floats) -> Floats:
        x, p = np.split(z.copy(), 2)
        result = self.guard.call("integrator", self.integrator, self.target.gradient, x, p, self.step_size, self.steps)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise UsageError(f"the integrator must return two arrays, x and p, but returned {result!r:.80}")
        new = np.concatenate([as_vector(half, len(x), "each of the integrator's results") for half in result])
        return _negated(new) if self.negates else new

    def energy(self, z: Floats) -> float:
        x, p = np.split(z, 2)
        return float(0.5 * np.sum(np.linalg.solve(self.root, p) ** 2) - self.target.log_density(x))

    def energy_error(self, starts: Floats) -> float:
        return math.sqrt(np.mean(np.square([self.energy(self(z)) - self.energy(z) for z in starts])))


def _negated(z: Floats) -> Floats:
    x, p = np.split(z, 2)
    return np.concatenate([x, -p])


def _integrator(flow: _Flow, order: int, rng: np.random.Generator) -> Iterator[Record]:
    dim = flow.target.dim
    starts = np.hstack([flow.target.draw(rng, POINTS), rng.standard_normal((POINTS, dim)) @ flow.root.T])
    barely = replace(flow, step_size=1e-6 * flow.step_size, steps=1)
    flow = replace(flow, negates=bool(sum(barely(z)[dim:] @ z[dim:] for z in starts) < 0))
    for _ in range(20):
        if flow.energy_error(starts) < _STABLE:
            break
        flow = replace(flow, step_size=flow.step_size / 2)
    else:
        advice = (
            "see that it uses `step_size`, returns finite values, and does not change the momentum in any other way"
        )
        yield measured_fault(code="unstable", message="does not keep the energy, however small its step", help=advice)
        return
    ends = np.array([flow(z) for z in starts])
    if np.array_equal(ends[:, :dim], starts[:, :dim]):
        advice = "see that its loop runs, and that it returns the new position"
        yield measured_fault(code=Code.NEVER_MOVED.value, message="never moves x", help=advice)
        return
    if not np.array_equal(flow(starts[0]), ends[0]):
        yield Entry("integrator", "inconclusive", "it gives another result each time; turn off any jitter of the step")
        return
    yield from _properties(flow, starts, ends, order)


def _properties(flow: _Flow, starts: Floats, ends: Floats, order: int) -> Iterator[Record]:
    tolerance = TOLERANCES[is_single(ends)]
    # Each coordinate is measured against its own spread, so that units do not matter.
    sizes = np.concatenate([starts, ends]).std(axis=0)
    energy, plot = _energy_order(flow, starts, order, tolerance)
    entries = [_reversibility(flow, starts, ends, sizes, tolerance), _volume(flow, starts, sizes, tolerance), energy]
    yield from entries
    if not (failed := [entry for entry in entries if entry.status == "failed"]):
        yield plot
        return
    problem, advice = _PROBLEMS[failed[0].subject]
    where = f"on {flow.target}, with {flow.steps} steps of size {flow.step_size:g}"
    evidence = (*(entry.text for entry in failed), where)
    yield measured_fault(code=failed[0].subject, message=problem, evidence=evidence, help=advice, plots=(plot,))


_PROBLEMS = {
    "reversibility": (
        "is not reversible",
        "the steps must read the same backwards: half a step of p, a whole one of x, and half of p at the new x",
    ),
    "volume": ("does not keep volume", "each part of a step must move x by p alone, or p by x alone"),
    "energy": (
        "has an energy error of too low an order",
        "check the sign of the gradient (it is that of log p), the mass, and that x and p each get one whole step in "
        "all. HMC stays exact with such an error, but accepts less",
    ),
}


def _reversibility(flow: _Flow, starts: Floats, ends: Floats, sizes: Floats, tolerance: float) -> Entry:
    backs = np.array([_negated(flow(_negated(z))) for z in ends])
    miss = float(np.abs((backs - starts) / sizes).max())
    text = f"run back with the momentum negated, it comes within {miss:.1e} sd of its start"
    return Entry("reversibility", "passed" if miss <= tolerance else "failed", text)


def _volume(flow: _Flow, starts: Floats, sizes: Floats, tolerance: float) -> Entry:
    # This step balances rounding against truncation. The same again with a larger one measures what is left of both.
    steps = 0.1 * tolerance**0.5 * sizes
    fine, rough = (np.array([np.linalg.slogdet(jacobian(flow, z, k * steps))[1] for z in starts]) for k in (1, 3.1))
    change, error = float(np.abs(fine).max()), float(np.abs(fine - rough).max())
    if change == math.inf or change > tolerance + MARGIN * error:
        return Entry("volume", "failed", f"the log determinant of its Jacobian reaches {change:.2g} in size, not 0")
    if not change + error <= RESOLUTION:
        return Entry("volume", "inconclusive", "its Jacobian could not be measured; try a smoother target")
    return Entry("volume", "passed", f"the log determinant of its Jacobian is within {change + error:.1e} of 0")


def _energy_order(flow: _Flow, starts: Floats, order: int, tolerance: float) -> tuple[Entry, Plot]:
    """Cover the same time in ever finer steps, until the error is down to what rounding could explain."""
    floor = tolerance / MARGIN * max(1.0, *(abs(flow.energy(z)) for z in starts))
    sizes: list[float] = []
    errors = [math.inf]
    while len(sizes) < _HALVINGS and errors[-1] > MARGIN * floor:
        sizes.append(flow.step_size)
        errors.append(flow.energy_error(starts))
        flow = replace(flow, step_size=flow.step_size / 2, steps=2 * flow.steps)
    logs = np.log10(np.maximum(errors[1:], 1e-300))
    plot = Plot(
        "Energy error",
        f"Each halving of the step should lower the curve by {order * math.log10(2):.1f}.",
        "step size",
        "log10 of the rms error",
        (Series("measured", "line", tuple(sizes), tuple(logs.tolist())),),
        log_x=True,
    )
    if not np.isfinite(logs).all():
        return Entry("energy", "inconclusive", "a trajectory left the support; try a smaller step_size"), plot
    if len(sizes) == 1:
        return Entry("energy", "skipped", f"its error, {errors[1]:.1e}, is too small to have an order measured"), plot
    measured = (logs[-2] - logs[-1]) / math.log10(2)
    text = f"its energy error falls as step_size^{measured:z.1f}, where order {order} is expected"
    return Entry("energy", "passed" if measured > order - 0.5 else "failed", text), plot
