"""Judge the values that an object computes from its state, and then lets fall behind it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from textwrap import shorten

import numpy as np

from mcmcdebug.checks.faults.drift import BURN_INS, REPLICATES, Arms
from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.results import Entry, Finding, Record, Witness, fault
from mcmcdebug.core.sampler import Memory
from mcmcdebug.core.values import Case, Params, flatten, quoted, show
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.montecarlo import describe
from mcmcdebug.montecarlo.experiments.geweke import GewekeExperiment
from mcmcdebug.montecarlo.replicates import Sample
from mcmcdebug.montecarlo.sequential import screen_then_confirm
from mcmcdebug.structure.sampler.groups import SamplerStructure
from mcmcdebug.structure.sampler.memory.caches import ALPHA_SHARE, Stale
from mcmcdebug.structure.sampler.memory.objects import held
from mcmcdebug.structure.sampler.memory.stale_values import first_to_use, is_all_of_the_start, left_by_a_swap

# A start from the prior is far from the truth, so what leans on it errs grossly, and this many replicates will do.
FROM_ELSEWHERE = 1500
# Tries for another start that these data allow.
STARTS = 20
# If a sweep that is loaded afresh for each update drifts by this share as much,
# the error is not in what was kept from the start.
ALSO_WHEN_FRESH = 0.5


@dataclass(frozen=True)
class _StartedElsewhere(GewekeExperiment):
    """Each chain is at the truth, but holds the `kept` attributes of one whose `drawn` variables began elsewhere.

    Given the data, those are independent of the truth. So a sweep for which they are only settings is still invariant.
    """

    kept: tuple[str, ...] = ()
    drawn: tuple[str, ...] = ()

    def run(self, user: UserCode, rng: np.random.Generator, truths: dict[int, Case]) -> dict[int, Params]:
        """A replicate for which no other start is found stays at the truth."""
        ends: dict[int, Params] = {}
        for index, truth in truths.items():
            if kept := self._from_elsewhere(user, rng, truth):
                plain = GewekeExperiment(self.updates, self.steps, self.size, self.chosen, (kept,))
                ends |= plain.run(user, rng, {index: truth})
            else:
                ends[index] = truth.params
        return ends

    def _from_elsewhere(self, user: UserCode, rng: np.random.Generator, truth: Case) -> Memory:
        for _ in range(STARTS):
            other = user.simulate(rng).params
            start = Case(truth.params | {name: other[name] for name in self.drawn}, truth.data)
            with suppress(UserCodeError):
                if user.model.log_joint is None or user.in_support(*start):
                    return {name: value for name, value in held(user.fresh(start)).items() if name in self.kept}
        return {}


class _Reloaded(GewekeExperiment):
    """The state is loaded afresh before each update, so that nothing is out of date."""

    def run(self, user: UserCode, rng: np.random.Generator, truths: dict[int, Case]) -> dict[int, Params]:
        for name in self.updates:
            ends = GewekeExperiment((name,), 1, self.size, self.chosen).run(user, rng, truths)
            truths = {index: Case(params, truths[index].data) for index, params in ends.items()}
        return {index: case.params for index, case in truths.items()}


def stale_values(context: Context, structure: SamplerStructure) -> Iterator[Record]:
    """Report the caches that are left out of date, and the copies of the start that are no mere settings."""
    memory = structure.memory
    unkept = [stale for stale in memory.stale if not stale.kept_up]
    tested = _of_the_start(context, structure, unkept) if unkept and context.user.simulated else None
    for stale in memory.stale:
        if stale.kept_up or tested is None:
            yield from _records(structure, stale.update, _out_of_date(stale))
    yield from tested or ()
    if memory.has_object and not (memory.stale or memory.random) and context.user.simulated:
        yield from _after_a_swap(context, structure)


def _records(structure: SamplerStructure, update: str, finding: Finding) -> Iterator[Record]:
    groups = sorted(structure.groups, key=lambda group: group.name != update)
    yield replace(finding, variables=next(group.variables for group in groups if update in group.members))
    if finding.witness and finding.witness.stands_alone:
        yield Entry(update, "failed", finding.message)


def _finding(update: str, names: Sequence[str], evidence: Sequence[str], witness: Witness) -> Finding:
    return fault(
        code="stale_cache",
        witness=witness,
        culprit=update,
        message=f"`{update}` leaves {quoted(names)} out of date, and later steps use it",
        evidence=tuple(evidence),
        mistake="stale cache",
        help=f"bring {quoted(names)} up to date wherever the state changes",
    )


def _out_of_date(stale: Stale) -> Finding:
    advice, evidence = f"bring `{stale.attribute}` up to date wherever the state changes", [_gap(stale)]
    if stale.changes_law:
        witness = Witness("test")
        evidence.append("the stale value changes the distribution of later steps")
    elif stale.kept_up:
        doubt = "the stale value was not shown to change the distribution of later steps"
        witness = Witness("test", doubt, f"unless either value will do, {advice}")
    else:
        doubt = "no move was seen to leave it up to date, so it may be a setting"
        witness = Witness("test", doubt, f"unless it is meant to stay as it was at the start, {advice}")
    return replace(_finding(stale.update, [stale.attribute], evidence, witness), state=show(*stale.case))


def _of_the_start(context: Context, structure: SamplerStructure, unkept: Sequence[Stale]) -> list[Record] | None:
    """Tell a copy that should follow the state from a setting, such as a step size. None if that cannot be done."""
    names = tuple(dict.fromkeys(stale.attribute for stale in unkept))
    drawn = (*structure.sweep.variables, *structure.collapsed)
    if any(structure.prior.variables[name].shape is None for name in drawn) or not is_all_of_the_start(context, names):
        return None
    [fresh] = Arms(context, structure.sweep, context.settings.scaled(FROM_ELSEWHERE)).at(structure.prior, [(1, 1.0)])
    experiment = _StartedElsewhere(**vars(fresh.experiment), kept=names, drawn=drawn)
    arm = replace(fresh, label=f"{fresh.label}, with {quoted(names)} from another start", experiment=experiment)
    decision = screen_then_confirm(context, [arm], _alpha(context), "started elsewhere")
    totals = decision.screens[0].totals
    if decision.result == "clear" and totals.squares.any() and not totals.lost.any():
        return []
    if decision.result != "confirmed":
        return None
    assert decision.fresh is not None
    renewed = _Reloaded(**vars(fresh.experiment))
    control = Sample(fresh, {}, [renewed(context.user, context.rng("reloaded"), fresh.budget)])
    drift, usual = (np.nanmean(sample.select([decision.column])) for sample in (decision.fresh, control))
    if usual / drift > ALSO_WHEN_FRESH:
        return None
    evidence = [f"it stays as `load` made it: {_gap(unkept[0])}", *describe.evidence(decision)]
    update = first_to_use(context, names)
    finding = replace(
        _finding(update, names, evidence, Witness("test")),
        message=f"`{update}` uses {quoted(names)}, which is never brought up to date",
        plots=(describe.drift_plot(decision),),
    )
    return list(_records(structure, update, finding))


def _after_a_swap(context: Context, structure: SamplerStructure) -> Iterator[Record]:
    """Replicas that are not in params are alike in a fresh load, so a swap goes wrong only after a burn-in."""
    if not (swap := left_by_a_swap(context)):
        return
    budget = max(REPLICATES, context.settings.scaled(REPLICATES))
    short, longer, longest = Arms(context, structure.sweep, budget).at(structure.prior, BURN_INS)
    decision = screen_then_confirm(context, [replace(short, longer=(longer, longest))], _alpha(context), "after a swap")
    seen = f"two entries of `{swap.moved}` traded places, and those of `{swap.left}` did not"
    if decision.result == "confirmed":
        finding = _finding(swap.update, [swap.left], [seen, *describe.evidence(decision)], Witness("test"))
        finding = replace(finding, plots=(describe.drift_plot(decision),))
    else:
        remedy = f"unless `{swap.left}` belongs to the place and not to the replica, swap its entries too"
        finding = _finding(
            swap.update, [swap.left], [seen], Witness("test", "long runs were not shown to drift", remedy)
        )
    yield from _records(structure, swap.update, finding)


def _alpha(context: Context) -> float:
    """At most one of the two tests here is made. It has as much as all those of single caches."""
    return context.settings.alpha * ALPHA_SHARE


def _gap(stale: Stale) -> str:
    return f"after one call it holds {_brief(stale.held)}, but a fresh `load` gives {_brief(stale.fresh)}"


def _brief(value: object) -> str:
    with np.printoptions(precision=6):
        return f"{value:.6g}" if isinstance(value, float) else shorten(str(_numbers(value)), 100)


def _numbers(value: object) -> object:
    """An object of the user's would be shown by its address."""
    return flatten(value) if " at 0x" in str(value) else value
