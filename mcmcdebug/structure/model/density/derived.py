"""Find the variables that are functions of the others, as the logical nodes of BUGS are, so as to move them along.

Any update may leave such a variable for a later one to refresh. So ``log_joint`` is evaluated with it up to date, and
so is an update. But one that uses it while it is stale is audited at the very states that the sweep hands it.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.sampler import Update
from mcmcdebug.core.values import ROUNDING, Case, Params, clone, same
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.forms import Derived
from mcmcdebug.structure.model.density.change_of_variables import known_cases, simulated_density
from mcmcdebug.structure.model.density.comparison import compare
from mcmcdebug.structure.model.density.density import SimulatedDensity
from mcmcdebug.structure.model.density.replay import Declined
from mcmcdebug.structure.model.prior_sample import DRAWS, small_samples, usual_sample

# The simulations from which the sampler is watched, and the sweeps from each.
CASES, SWEEPS = 8, 2


@dataclass(frozen=True)
class _Refresh:
    """Brings the derived variables up to date. A state that ``simulate`` cannot draw is left as it is."""

    densities: tuple[SimulatedDensity, ...]

    def __call__(self, params: Params, data: Any) -> Params:
        for density in self.densities:
            if (outputs := density.probe.layout(Case(params, data))) is not None:
                solution = density.solve(outputs)
                if solution.missed is None and solution.case:
                    return params | {name: clone(solution.case.params[name]) for name in density.derived}
        return params


def derived_nodes(context: Context) -> Derived | None:
    """Return how to move the derived variables along; None if there are none, or they may be what is drawn."""
    densities = [context.once(simulated_density, None)]
    names, user, prior = densities[0].derived, context.user, context.once(usual_sample)
    known = context.once(known_cases, None, DRAWS) if names else ()
    if not names or (known and not user.model.lacks):  # the checks would be at other states than those
        return None
    for small in context.once(small_samples):
        with suppress(Declined):
            densities.append(context.once(simulated_density, small.size))
    if any(density.derived != names for density in densities):
        return None
    free = [name for name, variable in prior.variables.items() if not variable.constant and name not in names]
    if not user.model.lacks and any(context.once(compare, name).chart for name in free):
        return None
    cases = (known or prior.finite_cases)[:CASES]
    swaps = ((case, case.params | {name: other.params[name] for name in names}) for case, other in pairwise(cases))
    read = not user.model.lacks and any(user.log_joint_or_nan(*c) != user.log_joint_or_nan(p, c.data) for c, p in swaps)
    return _watched(context, Derived(names, _Refresh(tuple(densities)), read), cases)


def _watched(context: Context, derived: Derived, cases: Sequence[Case]) -> Derived | None:
    """Note the updates that are misled. Return None if one gives a derived variable any but its old or right value."""
    user, misled = context.user, set()

    def refreshed(case: Case) -> Case:
        return Case(user.guard.call("simulate", derived.refresh, *case), case.data)

    def stepped(case: Case, update: Update, turn: int) -> Case:
        rng = context.rng("derived", turn)
        return Case(user.fresh(case).after(rng, [update]), case.data)

    for number, before in enumerate(cases):
        with suppress(UserCodeError):  # the checks report that
            for turn, update in enumerate(user.updates * SWEEPS, number * SWEEPS * len(user.updates)):
                after, mended = stepped(before, update, turn), refreshed(before)
                old, new, right = before.params, after.params, refreshed(after).params
                if not all(same(new[n], old[n]) or same(new[n], right[n], rtol=ROUNDING) for n in derived.names):
                    return None
                is_stale = not same(old, mended.params, rtol=ROUNDING)
                if is_stale and not same(refreshed(stepped(mended, update, turn)).params, right, rtol=ROUNDING):
                    misled.add(update.name)
                before = after
    return replace(derived, misled=frozenset(misled))
