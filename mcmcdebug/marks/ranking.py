"""Rank the expressions that ran by what a change in each does to the measured error.

One that does nothing to it is dropped. One that also feeds a number which is right is partly cleared, which is program
dicing (Lyle and Weiser, 1987). One at which some other value would mend the whole error comes first, which is angelic
debugging (Chandra and others, 2011).
"""

import ast
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from mcmcdebug.core.marks import Line
from mcmcdebug.core.values import Floats
from mcmcdebug.marks.experiments import FETCHING, Experiments, Site
from mcmcdebug.source.syntax import calls, last_name
from mcmcdebug.source.watching import Change, Seen

# A weight is multiplied by these: if another value mends the error, if the expression also feeds something that is
# right, if it is one that everyone writes alike, if it leaves its arithmetic to other lines, and if it only
# fetches a value.
MENDS, CLEARED, IDIOM, DELEGATES, FETCHES = 4.0, 0.2, 0.4, 0.7, 0.3
SECOND_NAME = 1.6
# The first change is by this share of a value's size.
NUDGE = 1e-3
# A value that mends the error is sought in this many steps. The error must fall to this share, or to the tolerance.
STEPS, MENDED = 8, 1e-4
# A change spoils a right number if it moves the errors this far off the way that mends them, as a sine.
ASTRAY = 0.01

_LIBRARIES = frozenset({"np", "numpy", "jnp", "math", "random", "rng", "self"})

Shift = Callable[..., Any]
Errors = Callable[[], Floats]
Measure = Callable[[Site], Errors | None]
Marks = dict[Line, str]
"""Lines, the likeliest first, each with the reason why it is marked."""


@dataclass(frozen=True)
class Suspect:
    """A site that bears on the error.

    Attributes
    ----------
    cleared
        Whether it also feeds something that is right.
    is_right
        Whether it is one number, any change in which would spoil something that is right.
    proposes
        Whether it changes the move that is proposed, and not only how that is judged.
    mending
        What turns its value into one that mends the error, if that is known.
    """

    site: Site
    weight: float
    cleared: bool = False
    is_right: bool = False
    proposes: bool = False
    mending: Callable[[Any], Any] | None = None

    @property
    def standing(self) -> float:
        """What the experiments have made of its weight."""
        return self.weight / prior_weight(self.site)

    def partly_cleared(self) -> "Suspect":
        """Return the same, less likely."""
        return replace(self, weight=self.weight * CLEARED, cleared=True)


def prior_weight(site: Site) -> float:
    """An expression is the likelier to be wrong the more arithmetic it does, though a short one may lack a term."""
    if site.is_random:
        return IDIOM
    if site.operations:
        return float(site.operations**0.35 * (IDIOM if _is_idiom(site.node) else 1.0))
    statement = site.text.parents[site.node]
    target = statement.targets[0] if isinstance(statement, ast.Assign) else None
    if isinstance(site.node, ast.Name) and isinstance(target, ast.Name):
        # Outside a branch there is seldom a reason to give a value a second name, so a formula may have been lost.
        return FETCHES if isinstance(site.text.parents[statement], ast.If) else SECOND_NAME
    return DELEGATES if any(last_name(call) not in FETCHING for call in calls(site.node)) else FETCHES


def _is_idiom(node: ast.AST) -> bool:
    """Tell whether an expression reworks one variable, with no constant, as ``p / p.sum()`` and ``exp(gain)`` do."""
    inner = list(ast.walk(node))
    functions = {call.func for call in inner if isinstance(call, ast.Call)}
    variables = {name.id for name in inner if isinstance(name, ast.Name) and name not in functions}
    operands = (side for pair in inner if isinstance(pair, ast.BinOp) for side in (pair.left, pair.right))
    has_constant = any(isinstance(operand, ast.Constant) for operand in operands)
    return len(variables - _LIBRARIES) == 1 and "self" not in variables and not has_constant


def nudged(site: Site) -> Change:
    """Return a small change of a site's value that neither a difference nor a ratio of two of its values undoes."""
    added, scaled, *_ = _shifts(site)

    def change(value: Any, _: object) -> Any:
        amounts = NUDGE * (1 + np.arange(np.size(value)).reshape(np.shape(value)) % 3)
        return added(scaled(value, amounts), amounts)

    return change


def _shifts(site: Site) -> list[Shift]:
    """Return the one-parameter families of other values. For a single number, the first holds them all."""
    size = max(float(np.nan_to_num(np.abs(seen.value), posinf=0).max()) for seen in site.seen if seen.value is not None)
    size = size or 1.0

    def added(value: Any, amount: Any) -> Any:
        return value + size * amount

    def scaled(value: Any, amount: Any) -> Any:
        return value * np.exp(amount)

    def last_scaled(value: Any, amount: Any) -> Any:
        return value * np.exp(amount * (np.arange(np.shape(value)[-1]) == np.shape(value)[-1] - 1))

    return [added, scaled, last_scaled] if site.seen[0].value.size > 1 else [added, scaled]


def examined(
    experiments: Experiments, suspects: Sequence[Suspect], errors: Errors, tolerance: float, budget: float
) -> list[Suspect]:
    """See at which sites another value would mend the errors, and return the suspects in their new order."""
    if (base := experiments.tried(errors)) is None:
        return list(suspects)
    found, way = [], None
    for suspect in suspects:
        if experiments.within(budget) and not suspect.proposes and not suspect.site.is_random:
            suspect, way = _examined(experiments, suspect, errors, base, tolerance, way)
        found.append(suspect)
    if len(base) > 1 and way is not None:
        found = [s if s.mending or s.cleared or s.site.is_random else s.partly_cleared() for s in found]
    return in_order(found)


def _examined(
    experiments: Experiments, suspect: Suspect, errors: Errors, base: Floats, tolerance: float, way: Floats | None
) -> tuple[Suspect, Floats | None]:
    """`way` is the direction in which the errors set out as they are mended, once that is known."""
    site, spoils = suspect.site, []
    for shift in _shifts(site):

        def at(amount: float, shift: Shift = shift) -> Floats | None:
            found = experiments.tried(errors, site, lambda value, _: shift(value, amount))
            return found if found is not None and found.shape == base.shape and np.isfinite(found).all() else None

        if (first := at(NUDGE)) is None or (size := np.linalg.norm(first - base)) < 1e-3 * NUDGE * tolerance:
            continue
        heading = (first - base) / size
        astray = heading[np.abs(base) < tolerance / 10] if way is None else heading - (heading @ way) * way
        spoils.append(np.linalg.norm(astray) > ASTRAY)
        if not spoils[-1] and (amount := _root(at, base, first, tolerance)) is not None:
            # With one error alone, nearly any site could mend it.
            weight = suspect.weight * (MENDS if len(base) > 1 else 1.0)
            return replace(suspect, weight=weight, mending=partial(shift, amount=amount)), heading
        if spoils[-1] and site.is_one_number:
            return replace(suspect.partly_cleared(), is_right=True), way
    return suspect.partly_cleared() if spoils and all(spoils) else suspect, way


def _root(at: Callable[[float], Floats | None], base: Floats, first: Floats, tolerance: float) -> float | None:
    """Find the amount at which all the errors vanish, by secants. A step that fails or overshoots is halved."""
    amount, errors, slope, reach = 0.0, base, (first - base) / NUDGE, 1.0
    for _ in range(STEPS):
        step = -float(slope @ errors / (slope @ slope))
        if np.linalg.norm(errors + step * slope) > 0.9 * np.linalg.norm(errors):
            return None
        step *= reach
        if (found := at(amount + step)) is None or np.linalg.norm(found) > 3 * np.linalg.norm(errors):
            reach /= 3
            continue
        if np.array_equal(found, errors):
            return None
        amount, errors, slope, reach = amount + step, found, (found - errors) / step, 1.0
        if np.abs(errors).max() < max(MENDED * np.abs(base).max(), tolerance / 50):
            return amount - float(slope @ errors / (slope @ slope))
    return None


def in_order(suspects: Collection[Suspect]) -> list[Suspect]:
    """Return the likeliest first. Of two that are alike, the one that ran later is nearer to the error."""
    return sorted(suspects, key=lambda suspect: (-suspect.weight, -suspect.site.order))


@dataclass(frozen=True)
class Inquiry:
    """The suspects for an error, and the means to measure it again.

    Attributes
    ----------
    suspects
        The likeliest first.
    run, values
        Makes one run that shows the error; and a value of each expression in it, which is None unless a number.
    errors, second_errors
        Each returns what measures the error while a site is changed, if it can be: in that run, and at another state.
    judges
        Whether the error is in how a proposal is judged.
    measured
        How many draws of the run come before the one that the error is measured at, if there is one such.
    quick
        Whether the error can be measured in a few calls.
    """

    marks: Marks
    suspects: Sequence[Suspect]
    run: Callable[[], Any]
    values: Mapping[ast.expr, Any]
    errors: Measure
    second_errors: Measure
    tolerance: float
    judges: bool = False
    measured: int | None = None
    quick: bool = True

    @cached_property
    def read(self) -> set[str]:
        """The variables and attributes that the suspects read."""
        nodes = (node for suspect in self.suspects for node in ast.walk(suspect.site.node))
        return {ast.unparse(node) for node in nodes if isinstance(node, ast.Name | ast.Attribute)}


def values_in(experiments: Experiments, log: Iterable[Seen]) -> dict[ast.expr, Any]:
    """Return the last value of each expression in a run."""
    return {experiments.watcher.expressions[seen.number].node: seen.value for seen in log}
