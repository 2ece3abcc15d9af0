"""With chance replaced by greed, does the log joint never fall?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mcmcdebug.audit import Auditor, audit, auditor_of
from mcmcdebug.audit.probe import Missing, Unauditable
from mcmcdebug.greedy import declared_step, derived_step
from mcmcdebug.results import Comparison, Entry, Plot, Record, Series
from mcmcdebug.rig import Case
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
    """One unit's greedy steps. Without an `auditor` they are the declared ones."""

    unit: Unit
    auditor: Auditor | None
    steps: int = 0
    reason: str = ""
    fall: Comparison | None = None


def run(study: Study) -> Iterator[Record]:
    """Climb from poor starts and from the truth, with every unit that has a greedy form."""
    found = require_survey(study)
    climbers = [_climber(study, found, unit) for unit in found.units if study.chosen(unit.updates[0])]
    traces = [_climb(study, climbers, start, index) for index, start in enumerate(_starts(study, found))]
    for climber in climbers:
        name, how = climber.unit.name, "derived" if climber.auditor else "declared"
        if climber.fall:
            yield Entry(name, "failed", climber.fall.evidence[0])
            yield climber.fall
        elif climber.steps >= FEWEST_STEPS:
            yield Entry(name, "passed", f"the log joint never fell in {climber.steps} greedy steps ({how})")
        else:
            reason = climber.reason.partition(";")[0] or "too few of its steps could be steered"
            yield Entry(name, "skipped", f"no greedy mode, as {reason}; {DECLARE}")
    if len(traces[0]) > 1 and not any(climber.fall for climber in climbers):
        yield _plot(traces[0])


def _climber(study: Study, found: Survey, unit: Unit) -> _Climber:
    if study.broken.intersection(unit.members):
        return _Climber(unit, None, reason="it must be mended first")
    if all(update.greedy for update in unit.updates):
        if any(found.dependence.coupled(unit.variables, name) for name in found.collapsed):
            return _Climber(unit, None, reason="it integrates out a variable that log_joint scores")
        return _Climber(unit, None)
    result = audit(study, unit)
    return _Climber(unit, auditor_of(study, unit), reason="" if result.agrees is not None else result.reason)


def _starts(study: Study, found: Survey) -> Iterator[Case]:
    """Far from the mode there is much to gain; at the truth, a step to the wrong mode is soon a loss."""
    cases = found.pilot.sound
    for index in range(max(2, study.settings.scaled(CLIMBS))):
        truth, other = cases[index % len(cases)], cases[-1 - index % len(cases)]
        poor = Case(truth.params | {name: other.params[name] for name in found.sweep.variables}, truth.data)
        usable = all(np.shape(value) == np.shape(truth.params[name]) for name, value in poor.params.items())
        yield poor if index % 2 == 0 and usable and np.isfinite(study.rig.log_joint_or_nan(*poor)) else truth


def _climb(study: Study, climbers: list[_Climber], case: Case, index: int) -> list[float]:
    rng, trace = study.rng("greedy", index), [study.rig.log_joint_or_nan(*case)]
    for sweep in range(SWEEPS if np.isfinite(trace[0]) else 0):
        for climber in (climber for climber in climbers if not climber.fall and not climber.reason):
            if (params := _step(study, climber, case, rng, sweep)) is None:
                continue
            value = study.rig.log_joint_or_nan(params, case.data)
            allowed = ROUNDING * (1 + abs(trace[-1])) + (DERIVED_ERROR if climber.auditor else 0.0)
            if value >= trace[-1] - allowed:
                climber.steps += 1
                case = Case(params, case.data)
                trace.append(value)
            # A derived step can also fall because a search for a mode fell short, which is our doing.
            elif climber.auditor is None or audit(study, climber.unit).agrees is False:
                climber.fall = _fall(climber.unit, case, [*trace, value])
    return trace


def _step(study: Study, climber: _Climber, case: Case, rng: np.random.Generator, turn: int) -> Params | None:
    if climber.auditor is None:
        return declared_step(study, climber.unit, case, rng)
    try:
        return derived_step(climber.auditor, case, rng, turn)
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
