"""The first half of `contract`: do ``simulate`` and ``log_joint`` run, return usable values and share a support?"""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from mcmcdebug.core.codes import Code
from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.marks import Line, marked_source
from mcmcdebug.core.model import ForeignDensity, Rejection, Visited
from mcmcdebug.core.results import Entry, Record, Witness, disagreement, fault, warning
from mcmcdebug.core.values import ROUNDING, Case, Params, clone, described, flatten, quoted, same, show
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.guarding.failures import InvalidOperations, failure
from mcmcdebug.execution.user_code import HUGE
from mcmcdebug.structure.model.prior_sample import PriorSample, Variable

# A log joint that is not finite at fewer simulations than this may only have underflowed in a far tail.
RARE = 0.05

# The bounds of scales, probabilities and correlations.
BOUNDS = (0.0, 1.0, -1.0)
# A bound is called missing at this p-value, which is as nothing beside alpha, however many are tried.
CHANCE = 1e-12
# Stan lets a value break a constraint by 1e-8, so one that is nearer to the bound than this shows nothing.
TOLERANCE = 1e-6
# A bound that is declared refuses every mirror image, so a few tell.
FIRST_TRIED = 10


def simulate_records(prior: PriorSample) -> Iterator[Record]:
    """Judge what ``simulate`` drew."""
    prior = prior.ordinary
    if all(same(case.params, prior.cases[0].params) for case in prior.cases):
        yield fault(
            witness=Witness("event"),
            code=Code.UNUSABLE.value,
            culprit="simulate",
            message="`simulate` returns the same params on every call",
            help="draw the params from their prior, with the `rng` that is passed in, and then the data given them",
        )
    elif spoilt := _spoilt(prior):
        case = next(case for case in prior.cases if np.isnan(flatten(case.params)).any())
        error = UserCodeError("simulate", f"returned NaN for {quoted(spoilt)}", "call it a few times to see the same")
        yield failure(error.at(*case), "contract")
    else:
        yield Entry("simulate", "passed", f"ran {len(prior.cases)} times")
    if prior.overflowed:
        share = prior.overflowed / (prior.overflowed + len(prior.cases))
        yield warning(
            code="overflow",
            kind="model",
            culprit="simulate",
            message=f"the data overflow in {share:.0%} of simulations",
            evidence=("those were drawn again, so the tests speak only for the other data sets",),
            help="a less extreme prior would test the sampler on data more like your own",
        )


def _spoilt(prior: PriorSample) -> list[str]:
    """Return the variables that are often NaN. In an array, that may mark an unused slot, if the log joint bears it."""
    borne = np.isfinite(prior.log_joints).mean() > 1 - RARE
    often_nan = [variable for variable in prior.variables.values() if np.isnan(variable.draws).mean() > RARE]
    return [variable.name for variable in often_nan if variable.shape == () or not borne]


def log_joint_records(context: Context, prior: PriorSample) -> Iterator[Record]:
    """Judge ``log_joint`` at the simulations."""
    prior, first = prior.ordinary, prior.finite_cases[0]
    if not _repeats(context, first):
        problem = "gives another value each time that it is called with the same state"
        advice = "it must be exact, and must not change the data; an estimate belongs in the sampler"
        yield failure(UserCodeError("log_joint", problem, advice).at(*first), "contract")
        return
    bad, plain = unsound(prior)
    count = f"{len(bad)} of {len(prior.cases)} simulations"
    if rejected := too_narrow(context, prior, bad, plain):
        yield from rejected
    elif plain:
        yield from _not_finite(context, prior, plain[0], count)
    elif bad:
        yield warning(
            code="overflow",
            culprit="log_joint",
            message=f"`log_joint` is not finite at {count}, where values underflow or overflow",
            help="work on the log scale, or use a less extreme prior; tests that need the log joint are weaker here",
            state=show(*bad[0]),
        )
    else:
        yield Entry("log_joint", "passed", f"finite at {_where(context, prior)}")
    yield from too_wide(context, prior)
    yield from _not_rebuilt(context, first)


def _where(context: Context, prior: PriorSample) -> str:
    if context.user.simulated:
        return f"all {len(prior.cases)} simulations"
    return "all the states tried" if isinstance(context.user.model.simulate, Visited) else "the given state"


def _repeats(context: Context, case: Case) -> bool:
    """The first call may sort the data, or fill a cache in it."""
    data = clone(case.data)
    _, first, second = (context.user.log_joint_or_nan(case.params, data) for _ in range(3))
    return not abs(first - second) > ROUNDING * (1 + abs(first))


def _not_finite(context: Context, prior: PriorSample, case: Case, count: str) -> Iterator[Record]:
    with InvalidOperations() as invalid:
        value = context.user.log_joint(*case)  # raises again if that is what it did
    if value != -math.inf:
        advice = "look for the log of zero or of a negative number, 0 * inf, or inf - inf"
        error = UserCodeError("log_joint", f"is {value} at {count}", advice).at(*case)
        error.lines = tuple(invalid.lines)
        yield failure(error, "contract")
        return
    advice = (
        "compare the support that `log_joint` allows with what `simulate` draws; a product of densities "
        "underflows where a sum of their logs does not"
    )
    fact, variables = f"`log_joint` is -inf at {count}", tuple(prior.variables)
    yield from disagreement("log_joint", variables, Witness("event"), fact, state=show(*case), help=advice)


def _not_rebuilt(context: Context, case: Case) -> Iterator[Entry]:
    """Our tests put their own numbers into each variable. If ``log_joint`` refuses that, they would see nothing."""
    if not context.user.in_support(*case):
        return
    for name, value in case.params.items():
        if not context.user.in_support(*case.changed(name, flatten(value))):
            why = f"we cannot make {described(value)} that `log_joint` accepts; have `simulate` return an array"
            yield Entry(name, "inconclusive", why)


def unsound(prior: PriorSample) -> tuple[list[Case], list[Case]]:
    """Return the simulations whose log joint is not finite, and those of them that underflow cannot explain."""
    prior = prior.ordinary
    bad = [case for case, value in zip(prior.cases, prior.log_joints, strict=True) if not np.isfinite(value)]
    plain = [case for case in bad if not on_edge(case.params, prior) and not np.isinf(flatten(case.data)).any()]
    return bad, plain if len(plain) > RARE * len(prior.cases) else []


def on_edge(params: Params, prior: PriorSample) -> bool:
    """Tell whether a continuous value has been rounded to 0, 1 or infinity."""
    for name, variable in prior.variables.items():
        x = np.abs(flatten(params[name]))
        if variable.shape is not None and x.size == variable.size:
            x = x[variable.varies]
        if not variable.discrete and np.any((x < 1 / HUGE) | (x == 1) | ~(x < HUGE)):
            return True
    return False


def too_narrow(context: Context, prior: PriorSample, bad: list[Case], plain: list[Case]) -> list[Record]:
    """Name the variables for which the model rejects simulations.

    It has no density at the `bad` ones. Underflow cannot explain the `plain` ones, nor any that break a bound.
    """
    density = context.user.model.log_joint
    if not isinstance(density, ForeignDensity):
        return []
    certain = set(map(id, plain))
    groups: dict[Line, list[tuple[Case, Rejection]]] = {}
    for case in bad:
        rejection = context.user.call("log_joint", density.rejection, *case, *case)
        if rejection and (rejection.by_bound or id(case) in certain):
            groups.setdefault(rejection.line, []).append((case, rejection))
    records: list[Record] = []
    for (case, rejection), *others in groups.values():
        evidence = f"the model rejects {1 + len(others)} of {len(prior.cases)} simulations", rejection.reason
        advice = "widen the constraint; or, if it is meant, draw only within it in `simulate`"
        variables = rejection.variables or tuple(prior.variables)
        mistake = "a bound cuts the prior" if rejection.by_bound else None
        details = {"source": marked_source([rejection.line]), "mistake": mistake, "help": advice, "state": show(*case)}
        records += disagreement("log_joint", variables, Witness("event"), *evidence, **details)
    return records


def too_wide(context: Context, prior: PriorSample) -> Iterator[Record]:
    """Find the variables that ``simulate`` keeps to one side of a bound, while the model has mass on the other."""
    density = context.user.model.log_joint
    if not isinstance(density, ForeignDensity):
        return
    for variable, bound in product(prior.variables.values(), BOUNDS):
        below, above = np.any([variable.draws < bound, variable.draws > bound], axis=1).tolist()
        one_sided = np.flatnonzero(variable.varies & np.not_equal(below, above))
        if one_sided.size and _chance_of_one_side(context, prior, variable, one_sided[0], bound) < CHANCE:
            side, keyword = ("above", "upper") if below[one_sided[0]] else ("below", "lower")
            fact = f"the model lets `{variable.name}` go {side} {bound:g}; none of {len(prior.cases)} simulations does"
            advice = f"declare it with <{keyword}={bound:g}>, or let `simulate` draw it there"
            source = marked_source(density.lines_using(variable.name, with_data=False)[-1:])
            details = {"source": source, "mistake": "missing bound", "help": advice}
            yield from disagreement("log_joint", (variable.name,), Witness("test"), fact, **details)


def _chance_of_one_side(context: Context, prior: PriorSample, variable: Variable, index: int, bound: float) -> float:
    """Return the chance, under the model, that one coordinate falls on the side of `bound` that it did, every time.

    Given all else and its distance from the bound, each side has odds in proportion to the density there.
    """
    user, name, log_chance = context.user, variable.name, 0.0
    for count, (case, here) in enumerate(zip(prior.cases, prior.log_joints, strict=True)):
        x = flatten(case.params[name])[index]
        mirrored = user.log_joint_or_nan(*case.changed(name, 2 * bound - x, index))
        if math.isfinite(mirrored - here) and abs(x - bound) > TOLERANCE:
            log_chance -= np.logaddexp(0.0, mirrored - here)
        if count == FIRST_TRIED and not log_chance:
            break
    return math.exp(log_chance)
