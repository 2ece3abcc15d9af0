"""With chance replaced by greed, does the log joint never fall?"""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace

import numpy as np

from mcmcdebug.audit import audit, auditor_of
from mcmcdebug.audit.probe import Missing, Unauditable
from mcmcdebug.audit.steering import Steering
from mcmcdebug.greedy import declared_step, derived_step
from mcmcdebug.results import Comparison, Entry, Plot, Record, Series
from mcmcdebug.rig import Case, Rig
from mcmcdebug.study import Study
from mcmcdebug.survey import Survey, Unit, require_survey
from mcmcdebug.values import Params, show

CLIMBS, SWEEPS = 2, 8
# A fall of less than this share of the log joint may be rounding, in float32 at least.
ROUNDING = 1e-6
# A derived step is only as good as the audit's measurements.
DERIVED_ERROR = 1e-3
FEWEST_STEPS = 4

DECLARE = "declare one with md.Update(fn, greedy=...): the same update, taking only moves that raise the log joint"


@dataclass
class _Climber:
    """One unit's greedy steps in one climb. Without `steering` they are the declared ones.

    A derived step can also fall because a search for a mode fell short, which is our doing. So its fall counts only if
    the unit is `suspect`: the audit disagrees with it too.
    """

    unit: Unit
    steering: Steering | None = None
    suspect: bool = True
    steps: int = 0
    reason: str = ""
    fall: Comparison | None = None


def run(study: Study) -> Iterator[Record]:
    """Climb from poor starts and from the truth, with every unit that has a greedy form."""
    found = require_survey(study)
    climbers = [_climber(study, found, unit) for unit in found.units if study.chosen(unit.updates[0])]
    traces, climbs = zip(*study.map(_climb, [(climbers, s) for s in _starts(study, found)], "greedy"), strict=True)
    for own in zip(*climbs, strict=True):
        name, how = own[0].unit.name, "derived" if own[0].steering else "declared"
        if fall := next((climber.fall for climber in own if climber.fall), None):
            yield Entry(name, "failed", fall.evidence[0])
            yield fall
        elif (steps := sum(climber.steps for climber in own)) >= FEWEST_STEPS:
            yield Entry(name, "passed", f"the log joint never fell in {steps} greedy steps ({how})")
        else:
            reason = next((c.reason for c in own if c.reason), "too few of its steps could be steered")
            yield Entry(name, "skipped", f"no greedy mode, as {reason.partition(';')[0]}; {DECLARE}")
    if len(traces[0]) > 1 and not any(climber.fall for climb in climbs for climber in climb):
        yield _plot(traces[0])


def _climber(study: Study, found: Survey, unit: Unit) -> _Climber:
    if study.broken.intersection(unit.members):
        return _Climber(unit, reason="it must be mended first")
    if all(update.greedy for update in unit.updates):
        if any(found.dependence.coupled(unit.variables, name) for name in found.collapsed):
            return _Climber(unit, reason="it integrates out a variable that log_joint scores")
        return _Climber(unit)
    result = audit(study, unit)
    if result.agrees is None:
        return _Climber(unit, reason=result.reason)
    try:
        return _Climber(unit, auditor_of(study, unit).steering(), suspect=not result.agrees)
    except Unauditable as reason:
        return _Climber(unit, reason=str(reason))


def _starts(study: Study, found: Survey) -> Iterator[Case]:
    """Far from the mode there is much to gain; at the truth, a step to the wrong mode is soon a loss."""
    cases = found.pilot.sound
    for index in range(max(2, study.settings.scaled(CLIMBS))):
        truth, other = cases[index % len(cases)], cases[-1 - index % len(cases)]
        poor = Case(truth.params | {name: other.params[name] for name in found.sweep.variables}, truth.data)
        usable = all(np.shape(value) == np.shape(truth.params[name]) for name, value in poor.params.items())
        yield poor if index % 2 == 0 and usable and np.isfinite(study.rig.log_joint_or_nan(*poor)) else truth


def _climb(rig: Rig, rng: np.random.Generator, item: tuple[list[_Climber], Case]) -> tuple[list[float], list[_Climber]]:
    # Each climb has its own copies, here as in a worker.
    climbers, case = [replace(climber, steering=copy(climber.steering)) for climber in item[0]], item[1]
    trace = [rig.log_joint_or_nan(*case)]
    for sweep in range(SWEEPS if np.isfinite(trace[0]) else 0):
        for climber in (climber for climber in climbers if not climber.fall and not climber.reason):
            if (params := _step(rig, climber, case, rng, sweep)) is None:
                continue
            value = rig.log_joint_or_nan(params, case.data)
            allowed = ROUNDING * (1 + abs(trace[-1])) + (DERIVED_ERROR if climber.steering else 0.0)
            if value >= trace[-1] - allowed:
                climber.steps += 1
                case = Case(params, case.data)
                trace.append(value)
            elif climber.suspect:
                climber.fall = _fall(climber.unit, case, [*trace, value])
    return trace, climbers


def _step(rig: Rig, climber: _Climber, case: Case, rng: np.random.Generator, turn: int) -> Params | None:
    if climber.steering is None:
        return declared_step(rig, climber.unit, case, rng)
    try:
        return derived_step(climber.steering, case, rng, turn)
    except Unauditable as reason:
        climber.reason = str(reason)
    except Missing:
        pass
    return None


def _fall(unit: Unit, case: Case, trace: list[float]) -> Comparison:
    evidence = (
        f"run greedily, `{unit.name}` lowers the log joint by {trace[-2] - trace[-1]:.3g} at step {len(trace) - 1}, "
        f"from {trace[-2]:.6g} to {trace[-1]:.6g}"
    )
    return Comparison(
        check="greedy",
        subject=unit.name,
        variables=unit.variables,
        agrees=False,
        evidence=(evidence,),
        help="a greedy step can only go up; look for a flipped sign or an inverted ratio",
        state=show(*case),
        plots=(_plot(trace, fell=True),),
    )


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
