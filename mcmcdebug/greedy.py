"""One step of an update with chance replaced by greed: as the user declared it, or as derived from the tape.

A derived step goes by the update's own idea of the density, as the audit measures it. A direct draw goes to its mode in
the state's own coordinates; an accept step takes only gains, net of the Hastings term; a discrete step takes the value
that it favours most. So it can fall only where the update and ``log_joint`` disagree.
"""

from dataclasses import replace

import numpy as np

from mcmcdebug.audit import balance, direct, matrix, sites
from mcmcdebug.audit.paths import TooMany
from mcmcdebug.audit.probe import Probe, Unauditable
from mcmcdebug.audit.steering import Steering
from mcmcdebug.rig import Case, Rig
from mcmcdebug.sampler import Update
from mcmcdebug.survey import Unit
from mcmcdebug.values import Floats, Params

# The search for a mode costs the square of the number of draws. With more, it stays at the centre of the tape, which
# is the mode of a normal draw.
MOST_SEARCHED = 4
# Only a scalar or a pair is small enough to have its matrix taken at every step.
MOST_IN_MATRIX = 2


def declared_step(rig: Rig, unit: Unit, case: Case, rng: np.random.Generator) -> Params:
    """Apply the greedy forms that the user gave."""
    chain = rig.fresh(case)
    chain.sweep(rng, [Update(update.greedy, name=update.name) for update in unit.updates if update.greedy])
    return chain.params()


def derived_step(steering: Steering, case: Case, rng: np.random.Generator, turn: int) -> Params:
    """Apply the greedy form of one stage, step or site of the unit; `turn` chooses which."""
    with steering.taped():
        probe, layout = steering.probe(case, rng)
        if not layout.smooth:
            return probe.params(_favourite(steering, probe, rng))
        if not (layout.gates or layout.selectors) and (stages := direct.stages(probe, layout, rng)):
            return probe.params(_mode([stage for stage, _ in stages]))
        move = balance.measured(probe, layout, rng, turn)[1].moves[0]
        return probe.params(move.y if move.implied > 0 else move.x)


def _favourite(steering: Steering, probe: Probe, rng: np.random.Generator) -> Floats:
    if len(probe.x) > MOST_IN_MATRIX:
        try:
            states, step, _ = sites.local(probe, int(rng.integers(len(probe.x))), rng)
            return states[int(np.argmax(matrix.stationary(step)))]
        except (TooMany, Unauditable):
            pass
    if (found := steering.transitions(probe)) is None:
        raise Unauditable(sites.TOO_LARGE)
    left = sorted(found.rows)
    return found.states[left[int(np.argmax(matrix.stationary(found.matrix[np.ix_(left, left)])))]]


def _mode(stages: list[direct.Stage]) -> Floats:
    """Put each stage at its mode, given the stages before it."""
    from scipy.optimize import minimize

    tape, probe = stages[0].tape, stages[0].probe
    for stage in stages:
        stage, t = replace(stage, tape=tape), np.zeros(len(stage.keys))
        if len(t) <= MOST_SEARCHED:
            options = {"eps": 1e-4, "maxiter": 8}
            t = minimize(lambda t, s=stage: -s.log_q(t), t, bounds=[(-4, 4)] * len(t), options=options, tol=1e-7).x
        tape = tape.set(stage.keys, t)
    state, drawn = probe.x.copy(), np.concatenate([stage.sets for stage in stages])
    state[drawn] = stages[0].run(probe.x, tape)[drawn]
    return state
