"""Are there label symmetries or flat directions?"""

import math
from collections.abc import Callable, Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mcmcdebug.chains import plots
from mcmcdebug.chains.prior import WATCHED, PriorSummary, prior_summary, robust_sd, symmetries
from mcmcdebug.checks.check import Check, Explanation
from mcmcdebug.core.errors import Skip
from mcmcdebug.core.results import Entry, Finding, Record, warning
from mcmcdebug.core.values import Case, Floats, coordinate, flatten, quoted, with_values
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.structure.model.prior_sample import Variable, usual_sample
from mcmcdebug.structure.model.symmetry import Symmetry

# The curvature among n coordinates takes n squared calls on each data set.
MOST_COORDINATES = 32
# Along a flat direction the curvature is under this share of that along the coordinates which make it up...
FLAT = 0.05
# ...and the posterior keeps this share of the prior's variance. Mere correlation meets only the first condition.
UNINFORMED = 0.3
# One data set can be collinear by chance; this many of the four must agree.
DATA_SETS = 3
# Finite differences span this much curvature: well above rounding, even in single precision, and still local.
PROBE = 0.01


class Axis(NamedTuple):
    """One continuous coordinate, with its draws from the prior."""

    variable: str
    position: int
    draws: Floats


Ridge = tuple[float, dict[int, float]]
"""How flat a direction is, and its weights by axis."""


def run(context: Context) -> Iterator[Record]:
    """Report exact symmetries of ``log_joint``, and directions along which the data say nothing."""
    if context.user.model.log_joint is None:
        raise Skip("the model has no log_joint")
    known, variables = context.once(prior_summary), context.once(usual_sample).variables
    ordered = {name for name, variable in variables.items() if _in_order(variable)}
    found = [s for s in context.once(symmetries) if s.kind == "sign" or ordered.isdisjoint(s.variables)]
    has_data, density = known.cases[0].data is not None, context.terms.density
    yield from (_symmetric(symmetry, has_data, density) for symmetry in found)
    if not found:
        yield Entry("symmetries", "passed", "no labels were found that can switch, and no sign that is free")
    axes = _axes(known, getattr(context.user.sampler, "fixed", ()))
    if len(axes) < 2 or not has_data:
        yield Entry("flat directions", "skipped", "they need data, and two continuous coordinates of fixed shape")
        return
    ridges = list(filter(None, context.map(_ridge, [(case, axes) for case in known.cases], "identifiability")))
    if len(ridges) < DATA_SETS:
        yield Entry("flat directions", "passed", f"none among {len(axes)} coordinates, on {len(known.cases)} data sets")
    else:
        yield _flat(ridges, axes, known, density)


def _in_order(variable: Variable) -> bool:
    """Tell whether ``simulate`` numbers labels by size or as they appear, so that they cannot switch."""
    if variable.discrete or variable.shape is None or len(variable.shape) != 1 or variable.size < 2:
        return variable.canonical
    steps = np.diff(variable.draws, axis=1)
    return bool((steps > 0).all() or (steps < 0).all())


def _flat(ridges: list[Ridge], axes: list[Axis], known: PriorSummary, density: str) -> Finding:
    flatness, weights = ridges[0]
    params = known.cases[0].params
    labels = [coordinate(axes[i].variable, np.shape(params[axes[i].variable]), axes[i].position) for i in weights]
    direction = ", ".join(
        f"{label} by {weight:+.2g}" for label, weight in zip(labels[:6], weights.values(), strict=False)
    )
    return warning(
        kind="model",
        code="flat_direction",
        culprit="model",
        message=f"the data cannot tell {quoted(labels)} apart: only the prior limits one combination of them",
        help="drop a redundant parameter or a collinear feature, or add a constraint; predictions are not harmed, "
        "but the single values mean little and will mix slowly",
        variables=tuple(dict.fromkeys(axes[i].variable for i in weights)),
        evidence=(
            f"the flat direction moves {direction}{', and more' if len(labels) > 6 else ''}",
            f"{density} curves {flatness:.1g} times as much along it as along each coordinate",
            f"there is such a direction on {len(ridges)} of {len(known.cases)} data sets",
        ),
    )


def _symmetric(symmetry: Symmetry, has_data: bool, density: str) -> Finding:
    names, labels = quoted(symmetry.variables), symmetry.kind == "labels"
    return Finding(
        severity="warning" if has_data else "note",
        kind="model",
        code="symmetry",
        culprit="model",
        message=f"the labels of {names} can switch" if labels else f"the sign of {names} is not identified",
        help="before you average or quote single values, align the draws, or break the symmetry with unequal priors "
        "or a constraint. Predictions are not affected",
        variables=symmetry.variables,
        evidence=(
            f"{density} is exactly the same after {'swapping labels' if labels else 'changing the sign'}",
            "the checks of convergence allow for this, so it causes no other warning",
        ),
    )


def _axes(known: PriorSummary, fixed: tuple[str, ...]) -> list[Axis]:
    """Choose coordinates, the small variables first, so that an intercept is never crowded out."""
    axes = []
    for name in sorted(known.continuous & known.draws.keys() - set(fixed), key=lambda n: (known.draws[n].shape[1], n)):
        positions = plots.spaced(flatten(known.cases[0].params[name]).size, WATCHED)
        axes += [Axis(name, int(i), draws) for i, draws in zip(positions, known.draws[name].T, strict=True)]
    return [axis for axis in axes if robust_sd(axis.draws) > 0][: known.count(MOST_COORDINATES, 8)]


def _probe(
    curvature: Callable[[dict[int, float]], float], axes: list[Axis]
) -> tuple[dict[int, float], dict[int, float]]:
    """Return, by axis, a step that spans about `PROBE` of curvature, and the curvature that it spans."""
    steps, own = {}, {}
    for i, axis in enumerate(axes):
        step = 0.01 * float(robust_sd(axis.draws))
        for _ in range(8):
            value = curvature({i: step})
            if PROBE / 4 < value < PROBE * 4:
                steps[i], own[i] = step, value
                break
            step *= math.sqrt(PROBE / value) if 0 < value < math.inf else 0.1
    return steps, own


def _ridge(user: UserCode, rng: np.random.Generator, item: tuple[Case, list[Axis]]) -> Ridge | None:
    """Return the flattest direction at the truth, if it is flat."""
    (params, data), axes = item
    centre = user.log_joint_or_nan(params, data)

    def curvature(steps: dict[int, float]) -> float:
        total = 2 * centre
        for sign in (1, -1):
            moved: dict[str, Floats] = {}
            for i, step in steps.items():
                name = axes[i].variable
                moved.setdefault(name, flatten(params[name]))[axes[i].position] += sign * step
            total -= user.log_joint_or_nan(params | {n: with_values(params[n], x) for n, x in moved.items()}, data)
        return total

    steps, own = _probe(curvature, axes)
    kept = list(steps)
    matrix = np.eye(len(kept))
    for (a, i), (b, j) in combinations(enumerate(kept), 2):
        both = curvature({i: steps[i], j: steps[j]})
        matrix[a, b] = matrix[b, a] = (both - own[i] - own[j]) / (2 * math.sqrt(own[i] * own[j]))
    if len(kept) < 2 or not np.isfinite(matrix).all():
        return None
    values, vectors = np.linalg.eigh(matrix)
    flattest = int(np.abs(values).argmin())
    flatness, vector = abs(float(values[flattest])), vectors[:, flattest]
    # In units of each coordinate's conditional sd, the posterior variance along the direction is 1 / flatness.
    sds = np.array([steps[i] / math.sqrt(own[i]) for i in kept])
    spread = robust_sd(np.transpose([axes[i].draws for i in kept]) / sds @ vector)
    # A direction in which simulate hardly varies breaks a constraint, such as the symmetry of a matrix.
    if flatness > FLAT or flatness * spread**2 * UNINFORMED > 1 or spread < 1:
        return None
    involved = np.flatnonzero(np.abs(vector) > 0.15 * np.abs(vector).max())
    # Between directions that curve up and down, one has no curvature by chance. That is a saddle, and no ridge.
    if np.linalg.eigvalsh(matrix[np.ix_(involved, involved)])[0] < -FLAT:
        return None
    direction = vector * sds / np.abs(vector * sds)[involved].max()
    return flatness, {kept[a]: float(direction[a]) for a in involved}


CHECK = Check(
    name="identifiability",
    run=run,
    explanation=Explanation(
        "Are there label symmetries or flat directions?",
        "Finds changes to the parameters that the data cannot tell apart. They are no bug, but they make posterior "
        "means, R-hat and recovery misleading.",
        "y = rng.normal(a + b, 1)  # the data speak only of the sum",
        "It looks for swapped labels, changes of sign and flat directions. Other symmetries can go unseen.",
    ),
)
