"""Do the draws of a few long runs agree with ``log_joint``?"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from mcmcdebug.checks.check import Check, Explanation, Sides
from mcmcdebug.checks.faults import calibration
from mcmcdebug.core.draws import Draws
from mcmcdebug.core.errors import Skip, UserCodeError
from mcmcdebug.core.results import Comparison, Entry, Record, Status, Witness
from mcmcdebug.core.sampler import ProgramSteps, Sampler, WholeRun
from mcmcdebug.core.values import Case, quoted
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.montecarlo.statistics import Statistic
from mcmcdebug.montecarlo.stein import records
from mcmcdebug.montecarlo.stein.moves import Aspect
from mcmcdebug.montecarlo.stein.records import CHECK_NAME, Disagreement, disagreement
from mcmcdebug.montecarlo.stein.scoring import ScoredDraws, Unscorable
from mcmcdebug.montecarlo.stein.search import Survey, survey
from mcmcdebug.structure.model.prior_sample import require_model
from mcmcdebug.structure.sampler.groups import require_structure
from mcmcdebug.structure.sampler.memory.late_sweeps import Aging, aging
from mcmcdebug.structure.sampler.own_chain import in_draws, long_chains

# Draws in each long fit, of which the later half is used; fewer for a state so large that they would hold more than
# MOST_NUMBERS numbers.
DRAWS, MOST_NUMBERS = 6000, 3_000_000
# Data sets that are fitted once in search of a lead, and how many more are tried once one has given a witness.
DATA_SETS, MORE_DATA_SETS = 4, 4
# A t score above this in a first fit is a lead. It only buys fresh fits, so it need not be rare.
LEAD_T = 3.0
# Fresh fits that test a lead, and fits of real data.
FRESH_FITS, REAL_FITS = 3, 4
# Where the sampler's own chains or the audit leave a doubt, it is settled by fresh chains, this many times as long.
LONGER = 4
# Where the audit has measured every update, the first chains are this share of the usual length.
BRIEF = 0.25
# A right sampler may mix badly, in a way that does not show, on one odd data set. So it takes this many.
WITNESSES = 2
# Tuning that is restless is likely to bias a run, and makes it mix slowly. Its fits are this many times as long.
RESTLESS = 12
# No more fits than this are made in all.
MOST_FITS = 16
# Calls of log_joint for the screen of a first fit, and of the fresh ones.
FIRST_CALLS, FRESH_CALLS = 8000, 30_000


def run(context: Context) -> Iterator[Record]:
    """Test a whole run on simulated data, or any sampler on real data where there is no ``simulate``."""
    user = context.user
    if user.model.log_joint is None or (user.model.lacks == "log_joint" and not user.updates):
        raise Skip("the model has no log_joint")
    context.require_unbroken()
    if user.updates and any(comparison.is_proof for comparison in context.records(Comparison)):
        raise Skip("a fault is already known")
    if user.simulated and user.updates and not (_drifting(context) or _compiled(context)):
        raise Skip("not needed: `invariance` tests the updates from the truth, at an exact error rate")
    yield from _on_simulated_data(context) if user.simulated else _on_real_data(context)


def _drifting(context: Context) -> list[Aging]:
    """Return how the updates age whose memory changes with what is drawn. No fresh chain can stand in for those."""
    found = (context.once(aging, (update.name,)) for update in context.user.updates if context.chosen(update))
    return [each for each in found if each.drifting and not require_structure(context).memory.random]


def _compiled(context: Context) -> WholeRun | None:
    sampler = context.user.sampler
    return sampler.compiled if isinstance(sampler, ProgramSteps) else None


def _on_simulated_data(context: Context) -> Iterator[Record]:
    """Look for a lead in one fit of each data set, and believe it only if fresh fits of those data bear it out."""
    if "calibration" in context.logs and not context.user.updates:
        with suppress(UserCodeError):  # which it will report
            context.once(calibration.first_fits)  # its estimate of the time should not wait for our long fits
    search = context.once(long_runs)
    if not search.tested:
        raise Skip(search.why_not)
    if search.confirmed:
        yield from _fit_disagrees(context, search)
    else:
        text = f"long fits of {search.tested} of the data sets showed no clear disagreement with log_joint"
        yield Entry(context.user.whole, "passed", text)


def long_runs(context: Context) -> "LongRuns":
    """Test long runs on simulated data. Use through `Context.once`."""
    is_restless = any(each.is_restless for each in _drifting(context))
    search = LongRuns(context, RESTLESS if is_restless else 1)
    for number, case in enumerate(require_model(context).finite_cases[: DATA_SETS + MORE_DATA_SETS]):
        if search.done or (number >= DATA_SETS and not search.confirmed):
            break
        search.examine(case, number)
    return search


@dataclass
class LongRuns:
    """The disagreements that fresh fits have `confirmed`, on the data sets that could be `tested`.

    Each fit is so many times `longer` than usual.
    """

    context: Context
    longer: int
    confirmed: list[Disagreement] = field(default_factory=list)
    tested: int = 0
    fits: int = 0
    why_not: str = ""

    @property
    def witnesses(self) -> list[Disagreement]:
        """Those that are overwhelming."""
        return [found for found in self.confirmed if found.overwhelming]

    @property
    def done(self) -> bool:
        """Whether the run is convicted, or the fits are spent."""
        return len(self.witnesses) == WITNESSES or self.fits + 1 + FRESH_FITS > MOST_FITS

    def examine(self, case: Case, number: int) -> None:
        """Fit one data set, and again if that gives a lead."""
        try:
            if _has_lead(self._survey(case, 1, FIRST_CALLS, f"first {number}")):
                fresh = self._survey(case, FRESH_FITS, FRESH_CALLS, f"fresh {number}")
                if found := disagreement(fresh, self.context.settings.alpha):
                    self.confirmed.append(found)
            self.tested += 1
        except Skip as reason:
            self.why_not = str(reason)
        except Unscorable as error:
            raise Skip(str(error).partition("\n")[0]) from None
        except UserCodeError as error:  # we chose the length; whether `fit` can be run is for the other checks to say
            raise Skip(f"in a long run, {error}") from None

    def _survey(self, case: Case, fits: int, calls: int, name: str) -> Survey:
        self.fits += fits
        scored = ScoredDraws(self.context.user, _fitted(self.context, case, fits, name, self.longer), case.data)
        found = survey(scored, self.context.rng(CHECK_NAME, name, "moves"), self.longer * calls)
        if not found.subjects:
            variable, reason = next(iter(found.untested.items()))
            raise Skip(f"`{variable}` cannot be tested: {reason}")
        return found


def _fit_disagrees(context: Context, search: LongRuns) -> Iterator[Record]:
    witnesses, whole = search.witnesses, context.user.whole
    worst = max(witnesses or search.confirmed, key=lambda found: abs(found.subject.clearest.t))
    variables, hint = (worst.subject.variable,), _hint(context, worst)
    if len(witnesses) < WITNESSES:
        status: Status = "inconclusive" if context.user.updates else "warned"  # `calibration` follows a fit up
        yield Entry(whole, status, f"a lead, and no proof: on one data set, {worst.evidence[0]}")
        yield Comparison(subject=whole, variables=variables, agrees=None, hint=hint)
        return
    evidence = [f"on {which} data set, {w.evidence[0]}" for which, w in zip(("one", "another"), witnesses, strict=True)]
    yield Entry(whole, "failed", evidence[0])
    cause, remedy = _cause(context)
    seen = disagreeing(worst, _mover(context, variables[0], or_cleared=True) or whole)
    yield replace(seen, evidence=(*evidence, *cause, records.APPROXIMATE), help=remedy, hint=hint)


def _cause(context: Context) -> tuple[list[str], str | None]:
    """Say what a long run has that a first call does not."""
    if _compiled(context):
        remedy = "numba freezes globals when it compiles, and computes on booleans and small integers in int64"
        return ["this is the compiled code, which does not give what its Python does"], remedy
    if names := quoted(dict.fromkeys(str(name) for each in _drifting(context) for name in each.drifting)):
        remedy = "if that is tuning, end it after the burn-in, or make its changes shrink to nothing"
        return [f"its moves depend on {names}, which never stops changing with the draws"], remedy
    return [], None


def _hint(context: Context, found: Disagreement) -> dict[str, float]:
    """Name the statistics of `calibration` that should show the same error."""
    subject = f"`{found.subject.name}`"
    if found.drift.aspect is Aspect.POSITION:
        return {Statistic("position", subject).key: 1.0, Statistic("log position", subject).key: 1.0}
    return {Statistic("misfit", subject).key: 1.0, Statistic("log joint", context.terms.level).key: -1.0}


def _real_draws(context: Context, longer: float) -> Draws:
    sampler = context.user.sampler
    if not isinstance(sampler, Sampler) or _compiled(context):
        return _fitted(context, require_model(context).cases[0], REAL_FITS, "real")
    if sampler.collapsed:
        raise Skip(f"log_joint needs {quoted(sampler.collapsed)}, which the sampler does not draw")
    if unused := _may_be_collapsed(context):
        raise Skip(f"{quoted(unused)} never moves and an update ignores it, so it may be integrated out")
    return long_chains(context, longer)


def _may_be_collapsed(context: Context) -> list[str]:
    """The other variables' draws would then be from their marginal, and not given its value at the start."""
    structure, user = require_structure(context), context.user
    assert isinstance(user.sampler, Sampler)
    if not (still := structure.prior.variables.keys() - structure.moved - set(user.sampler.fixed)):
        return []
    return sorted(still & {name for update in user.updates for name in structure.dependence.ignored(update, ())})


def _surveyed(context: Context, longer: float) -> tuple[Survey, set[str]]:
    """Return a survey of fresh chains, and the variables of ``log_joint`` that move in them."""
    try:
        draws = _real_draws(context, longer)
        scored = ScoredDraws(context.user, draws, require_model(context).cases[0].data)
    except Unscorable as error:
        raise Skip(str(error).partition("\n")[0]) from None
    found = survey(scored, context.rng(CHECK_NAME, str(longer)), context.settings.scaled(longer * records.CALLS))
    return found, {name for name in scored.columns if np.any(draws[name] != draws[name][0, 0])}


def own_chains(context: Context, *, has_lead: bool) -> tuple[Survey, Disagreement | None]:
    """Test the sampler's own chains on the real data, and longer ones if they or another check give a lead."""
    found = context.once(_surveyed, 1)[0]
    is_settled = (worst := disagreement(found, context.settings.alpha)) is not None and worst.overwhelming
    if (has_lead or worst or _has_lead(found)) and not is_settled and context.user.updates:
        found = context.once(_surveyed, LONGER)[0]
    return found, disagreement(found, context.settings.alpha)


def _has_lead(found: Survey) -> bool:
    return any(abs(subject.clearest.t) > LEAD_T for subject in found.subjects)


def disagreeing(worst: Disagreement, subject: str) -> Comparison:
    """Record a disagreement that is overwhelming."""
    return Comparison(
        check=CHECK_NAME,
        subject=subject,
        variables=(worst.subject.variable,),
        agrees=False,
        evidence=(*worst.evidence, records.APPROXIMATE),
        witness=Witness("test"),
    )


def _brief_look(context: Context) -> Survey | None:
    """Return a survey of short chains, if the audit vouches for every update and they give no lead."""
    audits = (each for each in context.records(Comparison) if each.check == "audit" and each.agrees)
    vouched = {each.subject for each in audits if (each.sampling_needed or 1) < 1}
    if _compiled(context) or not vouched or not vouched >= {update.name for update in context.user.updates}:
        return None
    found = context.once(_surveyed, BRIEF)[0]
    return found if found.tested and not _has_lead(found) and not _drifting(context) else None


def _on_real_data(context: Context) -> Iterator[Record]:
    whole = context.user.whole
    if brief := _brief_look(context):
        yield from records.entries(brief, context.settings.alpha)
        yield Comparison(subject=whole, variables=brief.tested, agrees=True)
        return
    found, worst = own_chains(context, has_lead=any(each.agrees is None for each in context.records(Comparison)))
    yield from records.entries(found, context.settings.alpha)
    if worst and worst.overwhelming:
        yield disagreeing(worst, _mover(context, worst.subject.variable) or whole)
    elif worst:
        yield records.finding(worst, whole)
    elif found.tested and context.once(_surveyed, 1)[1].issubset(found.tested):
        yield Comparison(subject=whole, variables=found.tested, agrees=True)


def _mover(context: Context, variable: str, *, or_cleared: bool = False) -> str | None:
    """Name the update that moves a variable, if there is just one that the audit has not cleared, or one at all."""
    if not context.user.updates:
        return None
    cleared = {comparison.subject for comparison in context.records(Comparison) if comparison.agrees}
    groups = require_structure(context).groups
    movers = [group.name for group in groups if variable in group.variables and group.name not in cleared]
    if or_cleared and not movers:
        movers = [group.name for group in groups if variable in group.variables]
    return movers[0] if len(movers) == 1 else None


def _fitted(context: Context, case: Case, fits: int, name: str, longer: int = 1) -> Draws:
    """Return the later halves of some long fits, with each variable in the shape that it has in `case`."""
    shapes = {variable: np.shape(value) for variable, value in case.params.items()}
    size = sum(np.size(value) for value in case.params.values())
    length = max(1, min(longer * DRAWS, MOST_NUMBERS // max(size, 1)))
    runs = context.map(_fit, [(case, length)] * fits, CHECK_NAME, name)
    kept = (min(run.n_draws for run in runs) + 1) // 2
    values = {}
    for variable, shape in shapes.items():
        if all(variable in run.values and run[variable][0, 0].size == np.prod(shape) for run in runs):
            halves = [run[variable][:, -kept:].reshape(run.n_chains, kept, *shape) for run in runs]
            values[variable] = np.concatenate(halves)
    if missing := shapes.keys() - values.keys():
        raise Unscorable(f"`fit` does not return {quoted(sorted(missing))}, so log_joint cannot score its draws")
    return Draws(values)


def _fit(user: UserCode, rng: np.random.Generator, job: tuple[Case, int]) -> Draws:
    """Run a sampler as its user does. An object starts at the truth."""
    (case, length), sampler = job, user.sampler
    if isinstance(sampler, ProgramSteps):
        return UserCode(user.model, sampler.compiled or sampler.whole, user.guard, user.calls).fit(
            case.data, length, rng
        )
    if isinstance(sampler, Sampler):
        return in_draws([list(user.fresh(case).states(rng, length))])
    return user.fit(case.data, length, rng)


CHECK = Check(
    name=CHECK_NAME,
    run=run,
    compares=Sides.SAMPLER_AND_DENSITY,
    breaks_ties=True,
    explanation=Explanation(
        "Do the draws of a long run agree with `log_joint`?",
        "A Stein test. From posterior draws, a known-good move of one coordinate causes no net flow in position, "
        "spread or log density. It is used on a few long fits of a whole run, on the sampler's own chains where there "
        "is no `simulate`, and on saved draws. It says which variable is too wide, too narrow or shifted.",
        "if accepted:\n    x = new\n    kept.append(x)  # a rejection must be recorded too",
        "Its error rate holds only for long chains, so it asks for mixed chains and overwhelming evidence, and is "
        "outside the exact guarantee. It cannot see the weights of separate modes, a region that the draws never "
        "visit, or a mistake that is in `log_joint` too. It needs every variable of `log_joint`.",
    ),
)
