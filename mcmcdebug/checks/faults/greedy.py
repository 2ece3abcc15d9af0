"""With its randomness switched off, does each update only climb?

Where the user declares no greedy form, one is derived from the update's own idea of the density, as the audit measures
it: of the states that a trial looks at, it takes the one that the update favours most.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from mcmcdebug.audit.auditor import audit, auditor_of
from mcmcdebug.audit.measure.probe import Probe, Rejected, Unauditable, Unmeasurable, changed
from mcmcdebug.audit.steering import Steering
from mcmcdebug.audit.trial import Trial
from mcmcdebug.checks.check import Check, Explanation, Sides
from mcmcdebug.core.results import Comparison, Entry, Plot, Record, Series, Witness, disagreement
from mcmcdebug.core.sampler import Update
from mcmcdebug.core.values import ROUNDING, Case, Params, show
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.structure.sampler.groups import SamplerStructure, UpdateGroup, require_structure

CLIMBS, SWEEPS = 2, 8
# A derived step is only as good as the audit's measurements.
DERIVED_ERROR = 1e-3
FEWEST_STEPS = 4

DECLARE = "declare one with md.Update(fn, greedy=...): the same update, taking only moves that raise the log joint"
NOT_ASKED = "it declares no greedy (optimising) mode"
NOT_AUDITED = "it cannot be audited (`audit` says why)"
# Near a mode most sites are sure, and cannot be measured. This many more are then tried.
MORE_TRIES = 7


@dataclass
class _Climber:
    """One group's greedy steps in one climb. Without `steering` they are the declared ones.

    A derived step can also fall because a search for a mode fell short, which is our doing. So its fall counts only if
    the group is `suspect`: the audit disagrees with it too. Otherwise it is counted in `short`.
    """

    group: UpdateGroup
    steering: Steering | None = None
    suspect: bool = True
    steps: int = 0
    short: int = 0
    reason: str = ""
    fall: tuple[Entry, Comparison] | None = None

    @property
    def active(self) -> bool:
        return not self.fall and not self.reason

    def allowed_fall(self, level: float) -> float:
        return ROUNDING * (1 + abs(level)) + (DERIVED_ERROR if self.steering else 0.0)


def run(context: Context) -> Iterator[Record]:
    """Climb from poor starts and from the truth, with every group that has a greedy form."""
    structure = require_structure(context)
    climbers = [_climber(context, structure, group) for group in structure.chosen(context)]
    if all(climber.reason for climber in climbers):
        yield from (Entry(climber.group.name, "skipped", climber.reason) for climber in climbers)
        return
    starts = _starts(context, structure)
    # The climbs are too short to be worth sending to workers.
    results = (_climb(context.user, context.rng("greedy", at), climbers, start) for at, start in enumerate(starts))
    traces, climbs = zip(*results, strict=True)
    for own in zip(*climbs, strict=True):
        yield from _records(own)
    if len(traces[0]) > 1 and not any(climber.fall for climb in climbs for climber in climb):
        yield _plot(traces[0])


def _records(own: Sequence[_Climber]) -> Iterator[Record]:
    """Sum up one group's steps in all the climbs."""
    name, steps = own[0].group.name, sum(climber.steps for climber in own)
    if falls := [climber.fall for climber in own if climber.fall]:
        yield from falls[0]
    elif steps < FEWEST_STEPS:
        reasons = (climber.reason for climber in own if climber.reason)
        yield Entry(name, "skipped", next(reasons, _no_mode("too few of its steps could be steered")))
    else:
        yield Entry(name, "passed", _what_passed(own, steps))


def _what_passed(own: Sequence[_Climber], steps: int) -> str:
    if own[0].steering is None:
        return f"the log joint never fell in {steps} greedy steps (declared)"
    if short := sum(climber.short for climber in own):
        return f"{steps} greedy steps (derived) kept the log joint up; in {short} more, our search missed the mode"
    return f"the log joint never fell in {steps} greedy steps (derived)"


def _no_mode(why: str) -> str:
    return f"no greedy mode, as {why}; {DECLARE}"


def _climber(context: Context, structure: SamplerStructure, group: UpdateGroup) -> _Climber:
    if context.broken.intersection(group.members):
        return _Climber(group, reason="it must be mended first")
    if all(update.greedy for update in group.updates):
        if any(structure.dependence.coupled(group.variables, name) for name in structure.collapsed):
            return _Climber(group, reason="it integrates out a variable that log_joint scores")
        return _Climber(group)
    # A derived step can only repeat what the audit has measured, so it is no further test of the sampler.
    if "audit" in context.logs or "invariance" in context.logs:
        return _Climber(group, reason=NOT_ASKED)
    if (agrees := audit(context, group, wide=False).agrees) is None:
        return _Climber(group, reason=_no_mode(NOT_AUDITED))
    try:
        return _Climber(group, auditor_of(context, group).steering(), suspect=not agrees)
    except Unauditable:
        return _Climber(group, reason=_no_mode(NOT_AUDITED))


def _starts(context: Context, structure: SamplerStructure) -> Iterator[Case]:
    """Far from the mode there is much to gain; at the truth, a step to the wrong mode is soon a loss."""
    cases = structure.prior.finite_cases
    for index in range(max(2, context.settings.scaled(CLIMBS))):
        truth, other = cases[index % len(cases)], cases[-1 - index % len(cases)]
        poor = Case(truth.params | {name: other.params[name] for name in structure.sweep.variables}, truth.data)
        usable = all(np.shape(value) == np.shape(truth.params[name]) for name, value in poor.params.items())
        yield poor if index % 2 == 0 and usable and np.isfinite(context.user.log_joint_or_nan(*poor)) else truth


def _climb(
    user: UserCode, rng: np.random.Generator, climbers: list[_Climber], case: Case
) -> tuple[list[float], list[_Climber]]:
    climbers = [replace(climber) for climber in climbers]  # each climb keeps its own counts
    trace = [user.log_joint_or_nan(*case)]
    for sweep in range(SWEEPS if np.isfinite(trace[0]) else 0):
        for climber in (climber for climber in climbers if climber.active):
            if (params := _step(user, climber, case, rng, sweep)) is None:
                continue
            value = user.log_joint_or_nan(params, case.data)
            if value >= trace[-1] - climber.allowed_fall(trace[-1]):
                climber.steps += 1
                case = Case(params, case.data)
                trace.append(value)
            elif climber.suspect:
                climber.fall = _fall(climber.group, case, [*trace, value])
            else:
                climber.short += 1
    return trace, climbers


def _step(user: UserCode, climber: _Climber, case: Case, rng: np.random.Generator, turn: int) -> Params | None:
    if climber.steering is None:
        return _declared_step(user, climber.group, case, rng)
    try:
        return _derived_step(climber.steering, case, rng, turn)
    except Unauditable:
        climber.reason = _no_mode(NOT_AUDITED)
    except Unmeasurable:
        pass
    return None


def _fall(group: UpdateGroup, case: Case, trace: list[float]) -> tuple[Entry, Comparison]:
    evidence = (
        f"run greedily, `{group.name}` lowers the log joint by {trace[-2] - trace[-1]:.3g} at step {len(trace) - 1}, "
        f"from {trace[-2]:.6g} to {trace[-1]:.6g}"
    )
    advice = "a greedy step can only go up; look for a flipped sign or an inverted ratio"
    details = {"help": advice, "state": show(*case), "plots": (_plot(trace, fell=True),)}
    return disagreement(group.name, group.variables, Witness("event"), evidence, **details)


def _plot(trace: list[float], *, fell: bool = False) -> Plot:
    steps = tuple(map(float, range(len(trace))))
    fall = (Series("the fall", "truth", steps[-1:], tuple(trace[-1:])),) if fell else ()
    return Plot(
        title="The log joint in a greedy run",
        caption="Each step takes only what its update believes to be a gain, so the line must never go down.",
        x_label="greedy step",
        y_label="log joint",
        series=(Series("log joint", "line", steps, tuple(trace)), *fall),
    )


CHECK = Check(
    name="greedy",
    run=run,
    scope="update",
    compares=Sides.SAMPLER_AND_DENSITY,
    exact=True,
    explanation=Explanation(
        "With its randomness switched off, does each update only climb?",
        "A direct draw becomes its mode, and an accept step takes only gains. A right update can then never lower "
        "`log_joint`. Declare greedy mode with `md.Update(fn, greedy=...)`. With `--only greedy` it is also derived "
        "for any update that can be audited.",
        "mean = v * y.sum() / var  # the prior's term is missing, so this is not the mode",
        "It tests where an update aims, not its spread: a wrong variance or a missing Hastings term can pass. A "
        "falling log joint in an ordinary run is no fault, since a right chain started at the mode falls by about "
        "half the dimension.",
    ),
)


def _declared_step(user: UserCode, group: UpdateGroup, case: Case, rng: np.random.Generator) -> Params:
    """Apply the greedy forms that the user gave."""
    return user.fresh(case).after(rng, [Update(each.greedy, name=each.name) for each in group.updates if each.greedy])


def _derived_step(steering: Steering, case: Case, rng: np.random.Generator, turn: int) -> Params:
    """Apply the greedy form of one stage, step or site of the group; `turn` chooses which."""
    probe = steering.probe(case)
    moves = _trial(steering, probe, rng, turn).moves
    best = max((move for move in moves if move.x is moves[0].x), key=lambda move: move.implied)
    if best.x.shape != best.y.shape:
        raise Unmeasurable("it changes the size of the state")
    own, state = changed(best.x, best.y), probe.x.copy()
    state[own] = (best.y if best.implied > 0 else best.x)[own]
    return probe.params(state)


def _trial(steering: Steering, probe: Probe, rng: np.random.Generator, turn: int) -> Trial:
    for later in range(turn, turn + MORE_TRIES):
        with suppress(Rejected):
            return steering.trial(steering.attempt(probe, rng, later))
    return steering.trial(steering.attempt(probe, rng, turn + MORE_TRIES))
