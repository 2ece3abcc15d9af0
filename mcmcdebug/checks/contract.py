"""Does the code run, return usable values, leave the data alone, draw fresh numbers and keep its caches up to date?"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mcmcdebug.errors import UserCodeError
from mcmcdebug.experiments.freedom import independent
from mcmcdebug.failures import failure
from mcmcdebug.pilot import Pilot, require_model
from mcmcdebug.results import Comparison, Entry, Finding, Record
from mcmcdebug.rig import Case, at
from mcmcdebug.study import Study
from mcmcdebug.survey import Survey, Unit, require_survey
from mcmcdebug.survey.walk import Habits
from mcmcdebug.values import Params, clone, flatten, quoted, same, show

# Calls of each update whose results are checked against the support.
CALLS = 24
# A log joint that is not finite at fewer simulations than this may only have underflowed in a far tail.
RARE = 0.05
FIT_DRAWS = 20

_warning = partial(Finding, severity="warning", kind="code", check="contract")
_fault = partial(Finding, severity="fault", kind="code", check="contract")


def run(study: Study) -> Iterator[Record]:
    """Check the model's functions, then the sampler's."""
    pilot = require_model(study)
    if study.rig.simulated:
        yield from _simulate(study, pilot)
    if study.rig.model.log_joint is not None and not study.broken:
        yield from _log_joint(study, pilot)
    if study.broken:
        return
    if not study.rig.updates:
        if (
            unknown := study.rig.fit(pilot.sound[0].data, FIT_DRAWS, study.rng("contract")).values.keys()
            - pilot.variables
        ):
            message = f"`fit` returns {quoted(sorted(unknown))}, which `simulate` does not draw, so that is not tested"
            yield Finding(
                severity="note", kind="code", check="contract", culprit="fit", message=message,
                help=f"the variables are {quoted(pilot.variables)}",
            )  # fmt: skip
        yield Entry("fit", "passed", "returns finite draws")
        return
    found = require_survey(study)
    yield from _constants(study, found)
    for unit in found.units:
        if "simulate" not in study.broken and (study.chosen(unit.updates[0]) or found.habits[unit.name].error):
            yield from _update(study, found, unit)
    yield from _memory(found)


def _simulate(study: Study, pilot: Pilot) -> Iterator[Record]:
    if all(same(case.params, pilot.cases[0].params) for case in pilot.cases):
        study.broken.add("simulate")
        yield _fault(
            culprit="simulate",
            message="`simulate` returns the same params on every call",
            help="draw the params from their prior, with the `rng` that is passed in, and then the data given them",
        )
    elif spoilt := [name for name, variable in pilot.variables.items() if np.isnan(variable.draws).mean() > RARE]:
        case = next(case for case in pilot.cases if np.isnan(flatten(case.params)).any())
        error = UserCodeError("simulate", f"returned NaN for {quoted(spoilt)}", "call it a few times to see the same")
        yield failure(study, at(error, *case), "contract")
    else:
        yield Entry("simulate", "passed", f"ran {len(pilot.cases)} times")


def _log_joint(study: Study, pilot: Pilot) -> Iterator[Record]:
    first = pilot.sound[0]
    data = clone(first.data)
    study.rig.log_joint_or_nan(first.params, data)
    values = [study.rig.log_joint_or_nan(first.params, data) for _ in range(2)]
    if abs(values[0] - values[1]) > 1e-6 * (1 + abs(values[0])):
        problem = "gives another value each time that it is called with the same state"
        advice = "it must be exact, and must not change the data; an estimate belongs in the sampler"
        yield failure(study, at(UserCodeError("log_joint", problem, advice), *first), "contract")
        return
    bad, plain = _unsound(pilot)
    count = f"{len(bad)} of {len(pilot.cases)} simulations"
    if plain:
        value = study.rig.log_joint(*plain[0])  # raises again if that is what it did
        if value != -np.inf:
            advice = "look for the log of zero or of a negative number, 0 * inf, or inf - inf"
            yield failure(
                study, at(UserCodeError("log_joint", f"is {value} at {count}", advice), *plain[0]), "contract"
            )
            return
        evidence = f"`log_joint` is -inf at {count}"
        yield Entry("log_joint", "failed", evidence)
        yield Comparison(
            check="contract", subject="log_joint", variables=tuple(pilot.variables), agrees=False,
            evidence=(evidence,), state=show(*plain[0]),
            help="compare the support that `log_joint` allows with what `simulate` draws; a product of densities "
            "underflows where a sum of their logs does not",
        )  # fmt: skip
    elif bad:
        yield _warning(
            culprit="log_joint",
            message=f"`log_joint` is not finite at {count}, where values underflow or overflow",
            help="work on the log scale, or use a less extreme prior; tests that need the log joint are weaker here",
            state=show(*bad[0]),
        )
    else:
        where = f"all {len(pilot.cases)} simulations" if study.rig.simulated else "the given state"
        yield Entry("log_joint", "passed", f"finite at {where}")


def _unsound(pilot: Pilot) -> tuple[list[Case], list[Case]]:
    """Return the simulations whose log joint is not finite, and those of them that underflow cannot explain."""
    bad = [case for case, value in zip(pilot.cases, pilot.log_joints, strict=True) if not np.isfinite(value)]
    plain = [case for case in bad if not _on_edge(case.params, pilot) and not np.isinf(flatten(case.data)).any()]
    return bad, plain if len(plain) > RARE * len(pilot.cases) else []


def _on_edge(params: Params, pilot: Pilot) -> bool:
    """Tell whether a continuous value has been rounded to 0, 1 or infinity."""
    for name, variable in pilot.variables.items():
        x = np.abs(flatten(params[name]))
        x = x if variable.shape is None or x.size != variable.size else x[variable.varies]
        if not variable.discrete and np.any((x < 1e-150) | (x == 1) | ~(x < 1e150)):
            return True
    return False


def _constants(study: Study, found: Survey) -> Iterator[Record]:
    """A common slip is to simulate data from fixed "true" values. That is no draw from the joint."""
    for name in found.sweep.variables if study.rig.simulated else ():
        variable = found.pilot.variables[name]
        if variable.shape is None or variable.varies.any():
            continue
        drawn = flatten([donor[name] for donor in found.dependence.donors])
        if np.any(np.abs(drawn - np.rint(drawn)) > 1e-6) and np.unique(drawn).size > 2 * variable.size:
            study.broken.add("simulate")
            yield _fault(
                culprit="simulate",
                variables=(name,),
                message=f"`simulate` gives `{name}` the same value on every call, but the sampler draws it",
                help=f"draw `{name}` from the prior that `log_joint` gives it, with the `rng` that is passed in",
            )


def _update(study: Study, found: Survey, unit: Unit) -> Iterator[Record]:
    name, habit = unit.name, found.habits[unit.name]
    error = habit.error
    if habit.reseeds:
        advice = "remove the call of `np.random.seed`; seed once, outside the sampler, or draw from `rng`"
        error = UserCodeError(name, "reseeds numpy's global generator, so every call repeats the same numbers", advice)
    elif _repeats_itself(study, found, unit):
        advice = "if it seeds a generator on each call, draw from the `rng` that is passed in instead"
        error = UserCodeError(name, f"gives {quoted(unit.variables)} the same value whatever the seed", advice)
    try:
        outside = None if error or study.broken.intersection(unit.members) else _leaves_support(study, found, unit)
    except UserCodeError as late:
        error = late
    if error:
        yield failure(study, error, "contract")
        yield Entry(name, "failed", error.problem)
    elif outside:
        evidence = f"`{name}` moves from inside the support to the state shown, where `log_joint` is {outside[1]}"
        yield Entry(name, "failed", evidence)
        yield Comparison(
            check="contract", subject=name, variables=unit.variables, agrees=False, evidence=(evidence,),
            state=show(*outside[0]), help="a proposal outside the support must be rejected",
        )  # fmt: skip
    else:
        yield Entry(name, "passed", "runs, and returns finite values in the support")
        yield from _habits(name, habit)


def _repeats_itself(study: Study, found: Survey, unit: Unit) -> bool:
    """A reflection or a derived value is rightly deterministic. A fresh draw of a variable with any spread is not."""
    if not found.habits[unit.name].deterministic or len(unit.updates) > 1:
        return False
    ignored = all(found.dependence.uses(unit.updates[0], name) is False for name in unit.variables)
    return ignored and any(study.once(independent)[name] == "free" for name in unit.variables)


def _leaves_support(study: Study, found: Survey, unit: Unit) -> tuple[Case, float] | None:
    rng = study.rng("contract", unit.name)
    bad, plain = _unsound(found.pilot)
    # A collapsed variable is out of date once the rest have moved, so it may well rule the new state out.
    if found.collapsed or (bad and not plain):
        return None
    # Where log_joint rules simulations out, their data show whether the update sides with simulate.
    drawn_to = [Case(good.params, case.data) for good, case in zip(found.pilot.sound[:CALLS], plain, strict=False)]
    for case in [*found.pilot.sound[:CALLS], *(c for c in drawn_to if np.isfinite(study.rig.log_joint_or_nan(*c)))]:
        chain = study.rig.fresh(case)
        chain.sweep(rng, unit.updates)
        after = Case(chain.params(), case.data)
        value = study.rig.log_joint_or_nan(*after)
        # Rounding to float32 can break an equality that log_joint enforces to more digits.
        new = flatten([after.params[name] for name in unit.variables])
        single = np.array_equal(new, new.astype(np.float32)) and not np.array_equal(new, np.rint(new))
        if not value > -np.inf and not single and not _on_edge(after.params, found.pilot):
            return after, value
    return None


def _habits(name: str, habit: Habits) -> Iterator[Finding]:
    if habit.touched_data:
        yield _warning(
            culprit=name,
            message=f"`{name}` writes into the data, though the log joint stays the same",
            help="copy what you change, unless it is a work array",
            state=show(*habit.touched_data),
        )
    if not habit.reproducible:
        yield _warning(
            culprit=name,
            message=f"`{name}` gives different results with the same seed, so this run cannot be replayed exactly",
            help="draw from the `rng` that is passed in, or seed your generator from it; freeze any tuning",
        )


def _memory(found: Survey) -> Iterator[Record]:
    memory = found.memory
    for stale in memory.stale:
        yield (_fault if stale.proven else _warning)(
            culprit=stale.update,
            message=f"`{stale.update}` leaves `{stale.attribute}` out of date, and later steps use it",
            evidence=(f"after one call it holds {stale.held!s:.100}, but a fresh `load` gives {stale.fresh!s:.100}",),
            mistake="stale cache" if stale.proven else None,
            help=f"bring `{stale.attribute}` up to date wherever the state changes",
            state=show(*stale.case),
        )
        if stale.proven:
            yield Entry(stale.update, "failed", f"leaves `{stale.attribute}` out of date")
    if memory.hidden:
        yield _warning(
            kind="search",
            culprit="sampler",
            message=f"the sampler's moves depend on its history, through {quoted(memory.hidden)}",
            evidence=("only its first step was held to exact invariance",),
            help="a sampler that is still adapting is not invariant: have `load` build it with adaptation turned off, "
            "as it is after warm-up. Anything else that it carries along can be a variable in params",
        )
    if memory.random:
        yield Finding(
            severity="note", kind="code", check="contract", culprit="sampler",
            message=f"two loads of one state differ in {quoted(memory.random)}, as in a pseudo-marginal sampler",
            help="so caches were not checked, and invariance was tested after a burn-in",
        )  # fmt: skip
