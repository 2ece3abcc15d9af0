"""Does ``log_joint`` describe what ``simulate`` draws, variable by variable?"""

import math
from collections.abc import Iterator, Mapping
from functools import partial

from mcmcdebug.checks.check import Check, Explanation, Sides
from mcmcdebug.core.errors import Skip
from mcmcdebug.core.marks import Line, marked_source
from mcmcdebug.core.model import ForeignDensity
from mcmcdebug.core.results import Comparison, Entry, Record, Witness, disagreement, warning
from mcmcdebug.core.values import quoted
from mcmcdebug.execution.context import Context
from mcmcdebug.montecarlo import describe
from mcmcdebug.montecarlo.experiments.barker import BarkerExperiment
from mcmcdebug.montecarlo.replicates import Arm
from mcmcdebug.montecarlo.sequential import Decision, screen_then_confirm
from mcmcdebug.structure.model import data_use
from mcmcdebug.structure.model.density.change_of_variables import simulated_density
from mcmcdebug.structure.model.density.comparison import Outcome, compare, derived_variables, possible
from mcmcdebug.structure.model.density.difference import explain
from mcmcdebug.structure.model.density.replay import Declined
from mcmcdebug.structure.model.prior_sample import PriorSample, require_model, small_samples
from mcmcdebug.structure.sampler.constraints import Freedom, equality, freedom

# This check's fixed share of alpha. The sampler's own test has the rest.
ALPHA_SHARE = 0.3
REPLICATES = 3000
# The share of that at each small data size, and the multiple of it for a second look.
SMALL, SECOND_LOOK = 0.5, 3
# With more variables than this, they share the budget of this many.
MOST_VARIABLES = 3
# Simulations from which our own move is shown to be legal: before a test, and before it counts as a fault.
FIRST_CASES, PROOF_CASES = 10, 100
# An exact pass claims no more digits than this.
FINEST = 1e-9


def run(context: Context) -> Iterator[Record]:
    """Test each variable, and then whether all the data are used."""
    if context.user.model.lacks == "log_joint":
        raise Skip("the model has no log_joint; with one, the two descriptions would be compared")
    prior = require_model(context)
    if context.user.simulated:
        for name in _cheapest_first(context, prior):
            if _is_over(context) and not _is_exact(context, name):
                yield Entry(name, "skipped", "a fault was already found, and the run was told to fail fast")
            else:
                yield from examine(context, name)
    else:
        yield Entry("log_joint", "skipped", "it needs exact draws: with a `simulate` the two would be compared")
    if not _is_over(context):
        yield from _data_use(context, prior)


def _cheapest_first(context: Context, prior: PriorSample) -> Iterator[str]:
    """Yield the variables that are compared exactly, then those that need sampling, and last the derived ones."""
    derived = derived_variables(context)
    free = [name for name in prior.variables if name not in derived]
    yield from (name for name in free if _is_exact(context, name))
    yield from (name for name in free if not _is_exact(context, name))
    yield from derived


def _is_exact(context: Context, name: str) -> bool:
    if require_model(context).variables[name].constant or name in derived_variables(context):
        return True
    return context.once(compare, name).agrees is not None


def _is_over(context: Context) -> bool:
    """Tell whether the run is to fail fast, and the two are proved to differ."""
    proofs = (c for c in context.records(Comparison) if c.check == "density" and c.is_proof)
    return context.settings.fail_fast and any(proofs)


def examine(context: Context, subject: str, hint: Mapping[str, float] | None = None) -> Iterator[Record]:
    """Test one variable, exactly if that can be done. With a `hint`, this is a second look that the blame asked for."""
    if context.user.model.lacks:
        return
    context.progress.working_on(f"density of {subject}")
    if require_model(context).variables[subject].constant:
        yield Entry(subject, "skipped", "it is the same in every simulation")
        return
    if subject in derived_variables(context):
        yield from _derived(context, subject)
        return
    outcome = context.once(compare, subject)
    if outcome.agrees is None:
        yield from _by_sampling(context, subject, hint, outcome.reason)
    elif outcome.agrees:
        digits = math.ceil(math.log10(max([FINEST, *(abs(pair.gap) for pair in outcome.pairs)])))
        how = f"as a density of {quoted(outcome.chart)}" if outcome.chart else f"to 1e{digits}"
        yield Entry(subject, "passed", f"log_joint matches the density of what simulate draws, {how}")
        yield Comparison(subject=subject, variables=(subject,), agrees=True, witness=Witness("law"))
    else:
        yield from _disagreement(context, subject, outcome)


def _derived(context: Context, name: str) -> Iterator[Record]:
    """A function of the other variables has no density of its own, and stands or falls with them."""
    text, derived = "it follows from the other variables, and was moved along with them", derived_variables(context)
    free = (n for n, variable in require_model(context).variables.items() if not variable.constant and n not in derived)
    if all(context.once(compare, other).agrees for other in free):
        yield Entry(name, "passed", text)
        yield Comparison(subject=name, variables=(name,), agrees=True, witness=Witness("law"))
    else:
        yield Entry(name, "skipped", text)


def _disagreement(context: Context, name: str, outcome: Outcome) -> Iterator[Record]:
    difference = explain(context.user, name, outcome)
    lines = _foreign_lines(context, name, with_data=difference.involves_data)
    yield from disagreement(
        name,
        (name,),
        Witness("law"),
        *difference.facts,
        tables=(difference.table,),
        source=marked_source(lines),
        simulate_source=marked_source(slot.line for slot in difference.slots if slot.line),
        mistake=difference.mistake,
        help=difference.help,
    )


def _foreign_lines(context: Context, name: str, *, with_data: bool) -> list[Line]:
    """A density in another language speaks for its own text. Python is marked once the fault is certain."""
    log_joint = context.user.model.log_joint
    return log_joint.lines_using(name, with_data=with_data) if isinstance(log_joint, ForeignDensity) else []


def _data_use(context: Context, prior: PriorSample) -> Iterator[Record]:
    """Leaving data out gives the right posterior given the rest, so it is no fault."""
    outcomes = [outcome for name in prior.variables if (outcome := context.known(compare, name))]
    if outcomes and all(outcome.agrees for outcome in outcomes):
        return  # whatever it leaves out says nothing more about the params
    if proved := next((outcome for outcome in outcomes if outcome.unused), None):
        unused, data = proved.unused, proved.pairs[0].before.data
        fact = "in `simulate` they bear on the params, but changing them changes no difference of `log_joint`"
    else:
        (unused, tried), data = data_use.never_read(context, prior), prior.finite_cases[0].data
        fact = f"changing them leaves `log_joint` just as it was, at each of {data_use.DATA_SETS} states"
        if tried and not unused:
            yield Entry("data", "passed", f"log_joint reads each of the {tried:,} numbers tried")
    if unused:
        message = f"`log_joint` never uses {data_use.named(unused, data)}"
        names = tuple(dict.fromkeys(str(element.path[0]) for element in unused if element.path))
        foreign = isinstance(context.user.model.log_joint, ForeignDensity)
        lines = [line for name in names for line in _foreign_lines(context, name, with_data=True)]
        yield Entry("data", "warned", message)
        yield warning(
            kind="model",
            code="unused_data",
            culprit="log_joint",
            message=message,
            variables=names if foreign else (),
            source=marked_source(lines),
            evidence=(fact,),
            help="look for a likelihood that is left out, or a loop or slice that stops short. If they are held out on "
            "purpose, all is well",
        )


def _by_sampling(context: Context, subject: str, hint: Mapping[str, float] | None, why: str) -> Iterator[Record]:
    """Apply our own move to simulations. `why` says what kept the comparison from being exact."""
    prior, inexact = require_model(context), f"not compared exactly, as {why}"
    free = context.once(freedom, subject)
    if stale := [name for name in derived_variables(context) if name not in context.user.forms.moved_along]:
        free = Freedom(free.tie or f"{quoted(stale)} may follow from it, which our own move would break")
    try:
        if free.tie and not _drawable(context, subject, FIRST_CASES):
            raise Skip(free.tie)
        arms = _arms(context, prior, subject, 1 if hint is None else SECOND_LOOK)
    except Skip as reason:
        yield Entry(subject, "skipped", f"{reason}; {inexact}")
        return
    # Each variable has a share for a first look and one for a second.
    alpha = context.settings.alpha * ALPHA_SHARE / len(prior.variables) / 2
    decision = screen_then_confirm(context, arms, alpha, f"density {subject} {hint is not None}", hint=hint)
    if decision.result == "clear":
        yield Entry(subject, "passed", f"{describe.power(decision.screens)}; {inexact}")
        yield Comparison(subject=subject, variables=(subject,), agrees=True)
        return
    evidence = _evidence(decision, subject)
    certain = decision.result == "confirmed" and (free.certain or _drawable(context, subject, PROOF_CASES))
    yield Entry(subject, "failed" if certain else "warned", evidence)
    yield Comparison(
        subject=subject,
        variables=(subject,),
        agrees=False if decision.result == "confirmed" else None,
        evidence=(evidence,),
        plots=(describe.drift_plot(decision),),
        hint=describe.hint(decision),
        certain=certain,
        witness=Witness("test"),
    )


def _drawable(context: Context, name: str, count: int) -> bool:
    """Tell whether replay shows, from `count` simulations of each size, that ``simulate`` can draw our proposals."""
    user, usual = context.user, require_model(context)
    priors = [prior for prior in (usual, *context.once(small_samples)) if not equality(prior, prior.variables[name])]
    for prior in priors:
        try:
            density = context.once(simulated_density, prior.size)
        except Declined:
            return False
        rng = context.rng("drawable", name, str(prior.size))
        move = BarkerExperiment.tuned(user, rng, prior, prior.variables[name])
        if not move.stays_within(user, rng, prior.finite_cases[:count], partial(possible, context, density)):
            return False
    return bool(priors) and priors[0] is usual


def _arms(context: Context, usual: PriorSample, name: str, weight: float) -> list[Arm]:
    arms = []
    weight *= min(1.0, math.sqrt(MOST_VARIABLES / len(usual.variables)))
    for prior in (usual, *context.once(small_samples)):
        if equality(prior, prior.variables[name]):
            continue
        rng = context.rng("density", name, str(prior.size))
        move = BarkerExperiment.tuned(context.user, rng, prior, prior.variables[name])
        if prior is usual and not move.scored(context.user, rng, prior):
            raise Skip("log_joint does not depend on it, or is -inf whenever it moves alone")
        budget = prior.affordable(context.settings.scaled(REPLICATES * weight * (1 if prior is usual else SMALL)))
        label = "" if prior is usual else f" at data_size={prior.size}"
        arms.append(Arm(label, move, budget, max(2, prior.batch // 2)))
    return arms


def _evidence(decision: Decision, name: str) -> str:
    assert decision.fresh is not None
    where = f"{decision.fresh.arm.label} ({describe.certainty(decision)})"
    if parts := describe.parts_of_sum(decision):
        return f"`log_joint` and `simulate` differ in a weighted sum of {parts}{where}"
    statistic, z, _ = describe.drifts(decision)[0]
    more = z > 0
    if statistic.aspect == "log joint":
        wants = f"`{name}` {'closer to' if more else 'further from'} its conditional mode"
    elif statistic.aspect == "spread":
        wants = f"{statistic.subject} {'more' if more else 'less'} spread out"
    else:
        wants = f"{statistic.subject} {'larger' if more else 'smaller'}"
    return f"`log_joint` wants {wants} than `simulate` draws it{where}"


CHECK = Check(
    name="density",
    run=run,
    weight=4,
    compares=Sides.DENSITY_AND_SIMULATE,
    breaks_ties=True,
    examine=examine,
    explanation=Explanation(
        "Does `log_joint` describe what `simulate` draws?",
        "Replays `simulate` with its draws forced, which gives its density, and compares that with `log_joint` a "
        "variable at a time. Where it cannot be replayed, applies a known-good move on `log_joint` to its draws, and "
        "looks for a drift. It also flags data that `log_joint` never uses. Your sampler plays no part.",
        "rate = rng.gamma(a, b)               # simulate: numpy takes a scale\n"
        "(a - 1) * np.log(rate) - b * rate    # log_joint: b is a rate",
        "Alone, it cannot tell which of the two is wrong. It misses a mistake made in both, terms that depend only on "
        "the data, and what `log_joint` does where `simulate` never draws. By sampling, it misses small errors, and "
        "steps aside for a variable bound by an equality, such as a unit norm.",
    ),
)
