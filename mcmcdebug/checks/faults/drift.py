"""Start some updates at exact posterior draws, and test that no statistic drifts. `invariance` and leads both ask."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.sampler import Memory, Moment
from mcmcdebug.execution.context import Context
from mcmcdebug.montecarlo.experiments.geweke import GewekeExperiment
from mcmcdebug.montecarlo.experiments.jumps import JumpExperiment
from mcmcdebug.montecarlo.replicates import CONFIRM_BUDGET, Arm
from mcmcdebug.montecarlo.sequential import SMALLEST_ROUND, Search, search
from mcmcdebug.montecarlo.statistics import choose_statistics
from mcmcdebug.structure.model.data_use import sampler_ignores_data
from mcmcdebug.structure.model.prior_sample import PriorSample, small_samples
from mcmcdebug.structure.sampler.groups import UpdateGroup, require_structure
from mcmcdebug.structure.sampler.memory.late_sweeps import aging

Plan = Sequence[tuple[int, float]]
"""For each arm, the calls in one replicate, and its share of the budget."""

# The fixed share of alpha for all these tests. `density` and `contract` have the rest.
ALPHA_SHARE = 0.69
# Each group and the sweep has a share of that for a first look, for a second, and for a lead.
LOOKS = 3
# Replicates of one call at the usual size: enough to find a Gibbs draw that is 0.07 sd off.
REPLICATES = 9000
# One call is the cheapest way to see most faults. A slow or a stateful one needs several, for about as many calls.
USUAL: Plan = ((1, 1.0), (5, 1 / 3), (20, 1 / 30))
# What the audit has measured is only guarded, against what it cannot see.
GUARD: Plan = ((1, 2 / 3), (5, 1 / 8))
# Errors in the prior's terms are larger on little data, and so need fewer replicates there.
SMALL: Plan = ((1, 1 / 4), (5, 1 / 12))
# While a sampler adapts, only its first step is exactly invariant. That gets the calls of the longer arms.
ADAPTING: Plan = ((1, 2.0),)
# The share for the comparison of jumps: the least that still bounds the sd of one coordinate in 50 at quick effort.
FOR_JUMPS = 2 / 3
# For a sampler with hidden state: a burn-in to screen, one to confirm, and one to see whether an error lasts.
BURN_INS: Plan = ((25, 1 / 6), (100, 1 / 6), (500, 1 / 6))
# States from which a group must run at a small size, for that size to be used.
TRIES = 8


def drift_test(
    context: Context,
    group: UpdateGroup,
    budget: int,
    name: str,
    hint: Mapping[str, float] | None = None,
    patience: int = CONFIRM_BUDGET,
    moments: Sequence[Moment] = (),
    plan: Plan = USUAL,
    scores: bool = True,
) -> Search:
    """Test a group on statistics of its variables, from `budget` simulations or so. `name` gives it its seeds.

    Where its late calls follow a schedule, it is those that are tested: at these `moments`, or else at any.
    """
    structure, make = require_structure(context), Arms(context, group, budget, scores)
    alpha = context.settings.alpha * ALPHA_SHARE / (len(structure.groups) + 1) / LOOKS
    if not structure.memory.random:
        late = schedule(context, group, moments)
        arms = make.at_all_sizes(plan, late)
        if late and context.once(aging, group.members).recurs:
            arms += make.at_all_sizes(plan, ())
        decision = yield from search(context, [replace(a, patience=patience) for a in arms], alpha, name, hint=hint)
        is_late = decision.fresh is not None and bool(getattr(decision.fresh.arm.experiment, "memories", ()))
        if decision.result != "confirmed" or is_late or not structure.memory.may_excuse:
            return decision
    # A fresh load is not a draw of the hidden state, so only an error that outlasts a burn-in counts.
    short, longer, longest = make.at(structure.prior, BURN_INS)
    return (yield from search(context, [replace(short, longer=(longer, longest))], alpha, f"{name} burn-in", hint=hint))


def schedule(context: Context, group: UpdateGroup, moments: Sequence[Moment] = ()) -> tuple[Memory, ...]:
    """Return the memories with which a fresh chain makes the group's late calls, if it can."""
    late = context.once(aging, group.members).schedule(moments)
    return late if late and _survives(context, group, require_structure(context).prior, late) else ()


@dataclass(frozen=True)
class Arms:
    """Makes the arms of one group's test. Slopes of the log joint take most of its calls, and are only for `scores`."""

    context: Context
    group: UpdateGroup
    budget: int
    scores: bool = True

    def at_all_sizes(self, plan: Plan, late: tuple[Memory, ...]) -> list[Arm]:
        """Follow a plan as far as the group's memory allows, and add arms on little data."""
        context, group, structure = self.context, self.group, require_structure(self.context)
        usual, small = plan, SMALL[:1] if plan is GUARD else SMALL
        if group.delay > 1 and not late:  # twice the delay, so that every update acts wherever the count starts
            usual, small = [(2 * group.delay, 1 / group.delay)], []
        elif late or structure.memory.hidden:
            usual, small = ADAPTING, SMALL[:1]
        arms = self.at(structure.prior, usual, late)
        if usual is USUAL and group.name != "sampler":
            arms += _jump_arms(context, structure.prior, group, arms[0])
        if plan is USUAL and 0 < (share := context.user.model.density_share) < 1:
            arms += self.at(structure.prior, [(usual[0][0], share * usual[0][1])], late, share)
        for prior in context.once(small_samples):
            if _survives(context, group, prior, late):
                arms += self.at(prior, small, late)
        return arms

    def at(self, prior: PriorSample, plan: Plan, late: tuple[Memory, ...] = (), scored: float = 1.0) -> list[Arm]:
        """Follow a plan at one size of the data. It has the log joint if that can be afforded at the share `scored`."""
        context, group, structure = self.context, self.group, require_structure(self.context)
        is_sweep = group.name == "sampler"
        spent = context.once(momenta) if is_sweep else ()
        variables = set(group.variables).difference(spent) or set(structure.sweep.variables).difference(spent)
        chosen = choose_statistics(
            context.user,
            prior,
            [name for name in prior.variables if name in variables],
            collapsed=(*structure.collapsed, *structure.bookkeeping, *spent),
            scores=self.scores,
            ignores_data=context.user.model.lacks == "log_joint" and context.once(sampler_ignores_data),
            share=scored,
        )
        word = f"{'late ' if late else ''}{'sweep' if is_sweep else 'call'}"
        where = "" if prior.size is None else f" at data_size={prior.size}"
        origin = f"from {context.terms.truth}{where}"
        return [
            Arm(
                f"{steps} {word}s {origin}" if steps > 1 else f"one {word} {origin}",
                GewekeExperiment(group.members, steps, prior.size, chosen, late),
                max(prior.affordable(int(share * self.budget)), SMALLEST_ROUND),
                prior.batch,
            )
            for steps, share in plan
        ]


def momenta(context: Context) -> tuple[str, ...]:
    """Return the variables that a sweep draws afresh, apart from all else, for a later update to use up.

    What is left in them at the end of a sweep is no part of its answer.
    """
    structure = require_structure(context)
    names, dependence = structure.sweep.variables, structure.dependence

    def is_spent(name: str) -> bool:
        first, *later = (update for update in context.user.updates if name in structure.traits[update.name].moves)
        others = [other for other in names if other != name]
        is_used = any(structure.traits[update.name].moves != {name} for update in later)
        return is_used and dependence.uses(first, name) is False and not dependence.coupled(others, name)

    return tuple(filter(is_spent, names))


def _jump_arms(context: Context, prior: PriorSample, group: UpdateGroup, one_call: Arm) -> list[Arm]:
    """Return an arm that compares jumps, where that sees what the others cannot."""
    assert isinstance(one_call.experiment, GewekeExperiment)
    rng = context.rng("invariance", "jumps", group.name)
    jumps = JumpExperiment.tuned(context.user, rng, prior, one_call.experiment)
    if jumps is None:
        return []
    return [replace(one_call, experiment=jumps, budget=max(int(FOR_JUMPS * one_call.budget), SMALLEST_ROUND))]


def _survives(context: Context, group: UpdateGroup, prior: PriorSample, late: Sequence[Memory]) -> bool:
    """Tell whether the group runs at a size, and with a memory, that we chose. If not, that is no fault."""
    rng = context.rng("invariance", "sizes", group.name)
    try:
        for case, memory in zip(prior.finite_cases[:TRIES], cycle(late or [{}])):
            context.user.fresh(case, memory).sweep(rng, group.updates)
    except UserCodeError:
        return False
    return True
