"""Measure each update's acceptance rate from the states that the posterior favours."""

from dataclasses import replace
from typing import NamedTuple

from mcmcdebug.advice import chains
from mcmcdebug.advice.moves import Motion, Probe, motions, observe
from mcmcdebug.advice.prior import prior
from mcmcdebug.errors import Skip
from mcmcdebug.rig import Case
from mcmcdebug.sampler import Update
from mcmcdebug.study import Study

# A fixed step cannot suit every data set, so rates are pooled over many, with few sweeps on each.
CASES, SWEEPS = 12, 20
# A lower rate is measured again, with this many times the calls.
LOW_RATE, CLOSER = 0.15, 5
# Normal draws this narrow are all accepted, which shows how many proposals a call makes.
TINY = 1e-7


class Acceptance(NamedTuple):
    """The calls of one update that were watched, and what they moved."""

    calls: int
    motions: list[Motion]


def cases(study: Study) -> list[Case]:
    """Return states to start from: truths, or the ends of chains on the real data. Use ``study.once``."""
    study.require_sound()
    count = study.once(prior).count(CASES, 2)
    if study.settings.data is None:
        rng = study.rng("tuning", "cases")
        return [study.rig.simulate(rng) for _ in range(count)]
    trial = study.once(chains.real)
    ends = [Case(run.last, trial.data) for run in trial.runs if not trial.lags(run)]
    return [ends[index % len(ends)] for index in range(count)]


def measure(study: Study) -> dict[str, Acceptance]:
    """Watch whole sweeps, and look closer at the updates that seldom move. Use ``study.once``."""
    if not study.rig.updates:
        raise Skip("fit cannot be watched one update at a time")
    starts, known = study.once(cases), study.once(prior)
    sweeps = known.count(max(study.settings.scaled(SWEEPS), SWEEPS), 10)
    probes = [Probe(case, study.rig.updates, sweeps, study.settings.data is not None) for case in starts]
    results = study.map(observe, probes, "tuning", "sweeps")
    if not any(results):
        raise Skip("the sampler fails on the data given")
    found = {}
    for update in filter(study.chosen, study.rig.updates):
        seen = Acceptance(sweeps * len(starts), motions(results, update))
        if not seen.motions or any(m.rate < LOW_RATE and known.continuous >= set(m.variables) for m in seen.motions):
            closer = alone(study, update, CLOSER * sweeps)
            if closer or not seen.motions:
                seen = Acceptance(CLOSER * seen.calls, closer)
            tiny = {name: m for m in alone(study, update, sweeps, TINY) for name in m.variables}
            seen = seen._replace(motions=[_corrected(m, tiny.get(m.variables[0])) for m in seen.motions])
        found[update.name] = seen
    return found


def alone(study: Study, update: Update, calls: int, shrink: float = 1.0) -> list[Motion]:
    """Call one update by itself from each state, with its normal draws multiplied by `shrink`."""
    probes = [Probe(case, (update,), calls, True, shrink) for case in study.once(cases)]
    return motions(study.map(observe, probes, "tuning", update.name, str(shrink)), update)


def _corrected(motion: Motion, tiny: Motion | None) -> Motion:
    """An update that proposes for few coordinates, or on few calls, is not rejecting the rest."""
    if tiny is None or tiny.jump > 1e4 * TINY * motion.jump * max(1, 1e-2 / motion.rate):
        return motion
    return replace(motion, proposed=max(tiny.changed, motion.changed))
