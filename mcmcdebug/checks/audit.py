"""Does each update's transition law agree with ``log_joint``?"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from mcmcdebug.audit import Audit, audit, suspicious
from mcmcdebug.audit.ergodicity import ergodicity
from mcmcdebug.audit.mistakes import explain
from mcmcdebug.audit.plots import plots
from mcmcdebug.experiments.statistics import choose_statistics
from mcmcdebug.pilot import small_pilots
from mcmcdebug.results import Comparison, Entry, Record
from mcmcdebug.rig import Case
from mcmcdebug.study import Study
from mcmcdebug.survey import Survey, require_survey
from mcmcdebug.values import quoted

# Bisection and finite differences cannot vouch for more digits than this.
FINEST = 1e-6


def run(study: Study) -> Iterator[Record]:
    """Audit each unit, then the sweep if it is small and discrete."""
    found = require_survey(study)
    units = [unit for unit in found.units if study.chosen(unit.updates[0])]
    if study.settings.fail_fast and len(units) > 1:  # a glance at each shows where to begin
        units.sort(key=lambda unit: not suspicious(study, unit))
    sound = True
    for unit in units:
        study.announce(f"audit of {unit.name}")
        result = audit(study, unit)
        sound &= result.agrees is not False
        yield from _records(study, found, result)
    if sound and (study.settings.updates is None or "sampler" in study.settings.updates):
        yield from ergodicity(study, found)


def _records(study: Study, found: Survey, result: Audit) -> Iterator[Record]:
    unit, trials = result.unit, result.trials
    together = f"with {quoted(unit.members[1:])}: " if len(unit.members) > 1 else ""
    comparison = partial(Comparison, check="audit", subject=unit.name, variables=unit.variables)
    if result.agrees is not None:
        study.unseen[unit.name] = result.unseen
    if result.agrees:
        rules = dict.fromkeys(trial.rule for trial in trials)
        digits = math.ceil(math.log10(max(FINEST, *(trial.error for trial in trials))))
        count = f"{len(trials)} trial{'s' * (len(trials) > 1)}"
        yield Entry(
            unit.name, "passed", f"{together}agrees with log_joint to 1e{digits} in {count} ({', '.join(rules)})"
        )
        yield comparison(agrees=True)
    elif result.agrees is None:
        yield Entry(unit.name, "skipped", f"not audited: {result.reason}")
        if failed := [trial for trial in trials if trial.failed]:
            evidence = (explain(failed, len(trials)).evidence, f"this is no proof: {result.reason}")
            yield comparison(agrees=None, evidence=evidence, lead=_lead(study, found, result))
    else:
        explanation = explain(result.proofs, len(trials))
        yield Entry(unit.name, "failed", together + explanation.evidence)
        yield comparison(
            agrees=False,
            evidence=(explanation.evidence,),
            mistake=explanation.mistake,
            help=explanation.help,
            plots=plots(unit.name, result.proofs),
            lead=_lead(study, found, result),
        )


def _lead(study: Study, found: Survey, result: Audit) -> dict[str, float]:
    """Find the statistics that follow the discrepancy most closely.

    If one density is the other times exp(d), then d is the best statistic for telling which of them a sample is from.
    """
    if not study.rig.simulated:
        return {}
    last = result.trials[-1].probe.case
    pilot = next(p for p in (found.pilot, *study.once(small_pilots)) if any(c.params is last.params for c in p.cases))
    chosen = choose_statistics(study.rig, pilot, result.unit.variables, collapsed=found.collapsed)
    pairs = [(t.probe, m) for t in result.trials if t.probe.shapes == result.trials[-1].probe.shapes for m in t.moves]
    before, after = (
        chosen.bounded(chosen.raw(study.rig, [Case(p.params(getattr(m, end)), p.case.data) for p, m in pairs]))
        for end in "xy"
    )
    changes, errors = after - before, np.tanh([move.error for _, move in pairs])
    fit = errors @ changes / (np.linalg.norm(errors) * np.linalg.norm(changes, axis=0) + 1e-300)
    return {chosen.columns[index].key: float(fit[index]) for index in np.argsort(-np.abs(fit))[:3]}
