"""Does the code run, return usable values, leave the data alone, draw fresh numbers and keep its caches up to date?"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mcmcdebug.checks.check import Check, Explanation, Sides
from mcmcdebug.checks.faults.model_contract import log_joint_records, on_edge, simulate_records, unsound
from mcmcdebug.checks.faults.stale import stale_values
from mcmcdebug.core.codes import Code
from mcmcdebug.core.differences import is_single
from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.results import Entry, Finding, Record, Witness, disagreement, fault, note, warning
from mcmcdebug.core.sampler import PROBE_DRAWS
from mcmcdebug.core.values import GATHERED_ROUNDING, ROUNDING, Case, flatten, quoted, same, show
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.guarding.failures import OUTSIDE_HELP, failure
from mcmcdebug.structure.model.prior_sample import PriorSample, require_model
from mcmcdebug.structure.model.ties import independent
from mcmcdebug.structure.sampler.groups import SamplerStructure, UpdateGroup, require_structure
from mcmcdebug.structure.sampler.memory.late_sweeps import aging
from mcmcdebug.structure.sampler.traits import UpdateTraits

# Calls of each update whose results are checked against the support, where those of the first walk will not do.
CALLS = 24
# States that are loaded and read back.
LOADS = 4


def run(context: Context) -> Iterator[Record]:
    """Check the model's functions, then the sampler's."""
    prior, user = require_model(context), context.user
    if user.simulated:
        yield from simulate_records(prior)
    if user.model.lacks != "log_joint" and not context.broken:
        yield from log_joint_records(context, prior)
    if context.broken or user.sampler is None:
        return
    yield from _updates(context) if user.updates else _fit(context, prior)
    if user.seeding.by_load or user.seeding.keys or user.seeding.by_fit:
        function = "load" if user.updates else "fit"
        yield note(
            code="seeds_itself",
            culprit=user.whole,
            message=f"`{function}` seeds its own generator, so we mixed a fresh seed into it on each call",
            help="that is no fault, but your own chains will share their noise unless each gets another seed",
        )
    if memos := quoted(dict.fromkeys(slot.variable.name for slot in user.guard.memos.slots)):
        yield note(
            code="keeps_first_data",
            culprit=user.whole,
            message=f"{memos} is filled from the first data set, so we put it back for each other one",
            help="that is no fault, but a second data set in the same process would get the first one's values",
        )


def _fit(context: Context, prior: PriorSample) -> Iterator[Record]:
    draws = context.user.fit(prior.finite_cases[0].data, PROBE_DRAWS, context.rng("contract"))
    if unknown := sorted(draws.values.keys() - prior.variables):
        yield note(
            code="unknown_variable",
            culprit="fit",
            message=f"`fit` returns {quoted(unknown)}, which `simulate` does not draw, so that is not tested",
            help=f"the variables are {quoted(prior.variables)}",
        )
    yield Entry("fit", "passed", "returns finite draws")


def _updates(context: Context) -> Iterator[Record]:
    structure = require_structure(context)
    if context.user.simulated:
        yield from _constants(structure)
    if "simulate" in context.broken:
        return
    for group in structure.groups:
        if group in structure.chosen(context) or structure.traits[group.name].error:
            yield from _update(context, structure, group)
    yield from _handling(context)
    yield from _start(context, structure)
    yield from _memory(context, structure)


def _start(context: Context, structure: SamplerStructure) -> Iterator[Finding]:
    """Every test starts at a simulation, and takes it that the object is in that state or one as good."""
    user = context.user
    if user.load is None or structure.failed() or structure.memory.random:
        return
    for case in structure.prior.finite_cases[:LOADS]:
        loaded = user.fresh(case).params()
        lost = [name for name, value in case.params.items() if not same(value, loaded[name], rtol=GATHERED_ROUNDING)]
        if lost and not same(
            user.log_joint_or_nan(*case), user.log_joint_or_nan(loaded, case.data), rtol=GATHERED_ROUNDING
        ):
            yield warning(
                code="start_ignored",
                culprit="sampler",
                variables=tuple(lost),
                message=f"`read` does not give back the {quoted(lost)} that `load` was given",
                help="have `load` put the object in the state of `params`; until then, doubt any fault of an update",
                state=show(*case),
            )
            return


def _handling(context: Context) -> Iterator[Finding]:
    """Say where the updates were not simply called."""
    if labelled := (*context.user.forms.unordered, *context.user.forms.unsigned):
        yield note(
            code="fixes_labels",
            culprit="sampler",
            variables=labelled,
            message=f"the sampler fixes the labels or signs of {quoted(labelled)}, so it was tested up to those",
            help="that is no fault, as `log_joint` is the same either way",
        )
    for name, others in context.user.prerequisites.items():
        names = quoted(dict.fromkeys(other.name for other in others))
        yield note(
            code="prerequisite",
            culprit=name,
            message=f"`{name}` uses what {names} leaves for it, so they were tested together, under its name",
            help="to test them apart, have `simulate` draw that value and `log_joint` score it",
        )


def _constants(structure: SamplerStructure) -> Iterator[Record]:
    """A common slip is to simulate data from fixed "true" values. That is no draw from the joint."""
    for name in structure.sweep.variables:
        variable = structure.prior.variables[name]
        if not variable.constant:
            continue
        drawn = flatten([other_state[name] for other_state in structure.dependence.other_states])
        if np.any(np.abs(drawn - np.rint(drawn)) > ROUNDING) and np.unique(drawn).size > 2 * variable.size:
            yield fault(
                witness=Witness("event"),
                code=Code.UNUSABLE.value,
                culprit="simulate",
                variables=(name,),
                message=f"`simulate` gives `{name}` the same value on every call, but the sampler draws it",
                help=f"draw `{name}` from the prior that `log_joint` gives it, with the `rng` that is passed in",
            )


def _update(context: Context, structure: SamplerStructure, group: UpdateGroup) -> Iterator[Record]:
    name, seen = group.name, structure.traits[group.name]
    passed, outside = "runs, and returns finite values", None
    try:
        if error := seen.error or _repeated_noise(context, structure, group):
            raise error
        if _support_is_testable(context, structure, group):
            passed += " in the support"
            outside = _leaves_support(context, structure, group)
    except UserCodeError as failed:
        yield replace(failure(failed, "contract"), variables=group.variables)
        yield Entry(name, "failed", failed.problem)
        return
    if outside:
        yield from _outside(context, group, outside)
    else:
        yield Entry(name, "passed", passed)
        yield from _traits(name, seen)


def _repeated_noise(context: Context, structure: SamplerStructure, group: UpdateGroup) -> UserCodeError | None:
    """Seeding is ordinary in a constructor. In a step it gives every call the same numbers."""
    name, seen = group.name, structure.traits[group.name]
    if seen.reseeds and not seen.varied:
        advice = "remove the call of `np.random.seed`; seed once, outside the sampler, or draw from `rng`"
        return UserCodeError(name, "reseeds numpy's global generator, so every call repeats the same numbers", advice)
    if seen.reuses:
        advice = "it copies a generator's state, as building an emcee sampler does; seed that copy from `rng`"
        return UserCodeError(name, "reuses its random numbers: it reads a generator without advancing it", advice)
    if _repeats_itself(context, structure, group):
        advice = "if it seeds a generator on each call, draw from the `rng` that is passed in instead"
        return UserCodeError(name, f"gives {quoted(group.variables)} the same value whatever the seed", advice)
    return None


def _repeats_itself(context: Context, structure: SamplerStructure, group: UpdateGroup) -> bool:
    """A reflection or a derived value is rightly deterministic. A fresh draw of a variable with any spread is not."""
    if not structure.traits[group.name].deterministic or len(group.updates) > 1:
        return False
    ignored = all(structure.dependence.uses(group.own, name) is False for name in group.variables)
    return ignored and any(context.once(independent)[name] == "free" for name in group.variables)


def _support_is_testable(context: Context, structure: SamplerStructure, group: UpdateGroup) -> bool:
    """A collapsed variable is out of date once the rest have moved, so it may well rule the new state out."""
    if context.user.model.log_joint is None or structure.collapsed or context.broken.intersection(group.members):
        return False
    if context.user.model.gap(group.variables, or_doubt=True):
        return False
    bad, plain = unsound(structure.prior)
    return bool(plain or not bad)


def _leaves_support(context: Context, structure: SamplerStructure, group: UpdateGroup) -> Case | None:
    """Return a state outside the support to which the group has moved from inside."""
    results = _results(context, structure, group)
    return next((after for after in results if _is_outside(context, structure.prior, group, after)), None)


def _results(context: Context, structure: SamplerStructure, group: UpdateGroup) -> Iterator[Case]:
    """Yield states that the group reaches from inside the support."""
    user, prior = context.user, structure.prior
    starts = list(prior.finite_cases[:CALLS])
    # Where log_joint rules simulations out, their data show whether the update sides with simulate.
    ruled_out = [Case(good.params, case.data) for good, case in zip(starts, unsound(prior)[1], strict=False)]
    if all(len(other.updates) == 1 for other in structure.groups):
        steps = structure.traits[group.name].steps
        yield from (Case(after, before.data) for before, after in steps if user.in_support(*before))
        if context.settings.fail_fast:
            starts = []
    rng = context.rng("contract", group.name)
    for case in starts + [case for case in ruled_out if user.in_support(*case)]:
        yield Case(user.fresh(case).after(rng, group.updates), case.data)


def _is_outside(context: Context, prior: PriorSample, group: UpdateGroup, case: Case) -> bool:
    value = context.user.log_joint_or_nan(*case)
    # A density that we read off simulate is NaN where we could not follow it.
    if value > -math.inf or (math.isnan(value) and context.user.model.lacks == "log_joint"):
        return False
    # Rounding to float32 can break an equality that log_joint enforces to more digits.
    new = flatten([case.params[name] for name in group.variables])
    rounded = is_single(new) and not np.array_equal(new, np.rint(new))
    return not rounded and not on_edge(case.params, prior)


def _outside(context: Context, group: UpdateGroup, case: Case) -> Iterator[Record]:
    try:
        there = f"is {context.user.log_joint(*case)}"
    except UserCodeError as error:
        there = error.problem
    density = "the log joint" if context.user.model.lacks == "log_joint" else f"`{context.terms.density}`"
    evidence = f"`{group.name}` moves from inside the support to the state shown, where {density} {there}"
    witness = Witness("event")
    yield from disagreement(group.name, group.variables, witness, evidence, state=show(*case), help=OUTSIDE_HELP)


def _traits(name: str, seen: UpdateTraits) -> Iterator[Finding]:
    if seen.touched_data:
        yield warning(
            code="writes_into_data",
            culprit=name,
            message=f"`{name}` writes into the data, though the log joint stays the same",
            help="copy what you change, unless it is a work array",
            state=show(*seen.touched_data),
        )
    if not seen.reproducible:
        yield warning(
            code="not_reproducible",
            culprit=name,
            message=f"`{name}` gives different results with the same seed, so this run cannot be replayed exactly",
            help="draw from the `rng` that is passed in, or seed your generator from it; freeze any tuning",
        )
    if seen.reseeds:
        yield warning(
            code="reseeds",
            culprit=name,
            message=f"`{name}` reseeds numpy's global generator, so whatever draws from that repeats its numbers",
            help="make any fixed numbers with a generator of their own, as in `np.random.default_rng(seed)`",
        )


def _memory(context: Context, structure: SamplerStructure) -> Iterator[Record]:
    memory = structure.memory
    yield from stale_values(context, structure)
    if memory.hidden:
        yield _history(context, memory.hidden)
    if memory.random:
        yield note(
            code="random_load",
            culprit="sampler",
            message=f"two loads of one state differ in {quoted(memory.random)}, as in a pseudo-marginal sampler",
            help="so caches were not checked, and invariance was tested after a burn-in",
        )


def _history(context: Context, hidden: tuple[str, ...]) -> Finding:
    found = (context.once(aging, (update.name,)) for update in context.user.updates)
    drifting = quoted(dict.fromkeys(str(name) for each in found for name in each.drifting))
    late = (
        f"{drifting} still changes late in a run, so long runs are tested too" if drifting else "that ends within a run"
    )
    return note(
        code="hidden_state",
        kind="search",
        culprit="sampler",
        message=f"the sampler's moves depend on its history, through {quoted(hidden)}",
        evidence=("only its first step was held to exact invariance", *([late] if context.user.load else [])),
        help="that is no fault if tuning ends or fades. Anything else that it carries can be a variable in params",
    )


CHECK = Check(
    name="contract",
    run=run,
    scope="update or sweep",
    compares=Sides.SAMPLER_AND_DENSITY,
    exact=True,
    warnings_explain=True,
    explanation=Explanation(
        "Does the code run, and return usable values?",
        "Calls each function on simulated states. Finds crashes, hangs, NaN, unknown variables, values outside the "
        "support, changes to the data, random numbers that repeat in every call, and cached values that no longer "
        "match a fresh `load`.",
        "def update_mu(params, y, rng):\n    rng = np.random.default_rng(0)  # the same noise in every call\n    ...",
        "It sees only states that `simulate` draws and the sampler reaches from them, so it can miss a rare crash, "
        "or one that needs your real data. Code that runs cleanly can still sample the wrong distribution.",
    ),
)
