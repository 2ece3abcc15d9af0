"""The rule for slice steps: the level at which a point is refused gives the density that the step believes in.

That is where most mistakes in a slice sampler are. How the bracket is placed and shrunk is left to sampling.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from mcmcdebug.audit.explain import mistakes, plots
from mcmcdebug.audit.measure import calculus, paths
from mcmcdebug.audit.measure.draw_roles import MODERATE
from mcmcdebug.audit.measure.probe import Missed, Rejected, Trace, Unmeasurable, changed
from mcmcdebug.audit.measure.proposals import Proposal
from mcmcdebug.audit.rules import balance, premises
from mcmcdebug.audit.trial import Attempt, Move, Rule, Trial
from mcmcdebug.tape.draw import Key
from mcmcdebug.tape.tape import Tape

TAPES = 12
# A point is nudged by this much, to see that the level follows it.
NUDGE = 0.01

BRACKET = "how it places and shrinks its bracket"


def trial(attempt: Attempt) -> Trial | None:
    """Audit one first try. Return None unless a level is drawn once, and a refusal leads to another try."""
    roles, draws = attempt.roles, attempt.trace.draws
    levels = [draw for draw in draws if not roles.is_value(draw) and draw.law.compared]
    if not levels or len(roles.switches(attempt.trace)) > 2 or not roles.is_value(draws[-1]):
        return None
    if not draws[-1].law.compared or attempt.trace.resized is not None:
        return None
    tried = False
    for tape, trace in _first_tries(attempt):
        roles.repeats = True
        for level in roles.switches(trace):
            with suppress(Unmeasurable):
                result = _measure(attempt, tape, trace, level)
                attempt.steering.worked.add((RULE, trace.sites))
                return replace(result, rule=RULE, left_out=BRACKET)
        tried = True
    if not tried:
        return None
    raise Missed("no first try of its slice could be steered")


def _first_tries(attempt: Attempt) -> Iterator[tuple[Tape, Trace]]:
    """Yield the shortest of some runs, unless all are as long. One on a path that has served before need not wait."""
    runs = []
    for tape in (attempt.fresh_tape() for _ in range(TAPES)):
        trace = attempt.probe.run(attempt.probe.x, tape)
        if (RULE, trace.sites) in attempt.steering.worked:
            yield tape, trace
        runs.append((tape, trace))
    lengths = {len(trace.draws) for _, trace in runs}
    for tape, trace in runs if len(lengths) > 1 else ():
        if len(trace.draws) == min(lengths) and (RULE, trace.sites) not in attempt.steering.worked:
            yield tape, trace


def _measure(attempt: Attempt, tape: Tape, trace: Trace, level: Key) -> Trial:
    probe, roles = attempt.probe, attempt.roles
    score = float(tape.at([level])[0])
    refusing = _refusing_end(attempt, tape, trace, level)
    if ellipse := [key for draw in trace.draws if not draw.law.compared and roles.is_value(draw) for key in draw.keys]:
        # At a fixed angle, a first try on an ellipse is a normal proposal, and the level is its accept step.
        opened = tape.set([level], [-refusing])
        proposal = Proposal(probe, roles, opened, probe.run(probe.x, opened), ellipse).holding_auxiliary()
        pair = balance.best_pair(proposal, sliced=True)
        if len(pair.forth.trace.draws) != len(trace.draws) or len(pair.back.trace.draws) != len(trace.draws):
            raise Rejected("the first try is refused at every level that is tried")
        return pair.trial
    proposal = Proposal(probe, roles, tape, trace, trace.draws[-1].keys)
    result = _at_threshold(proposal, level, score, refusing)
    if not result.failed:
        return result
    calculus.require_smooth(probe, result.moves[0].x, result.moves[0].y)
    _require_own_threshold(result, _at_threshold(proposal.at(proposal.t + NUDGE), level, score, refusing))
    if len(roles.switches(trace)) > 1 or len(proposal.keys) != len(proposal.responding):
        return replace(result, doubt="its slice may be of a density in other coordinates")
    return result


def _require_own_threshold(result: Trial, nudged: Trial) -> None:
    """See that it was the point that was refused. A level that narrows the bracket does so whatever the point."""
    a, b = result.moves[0], nudged.moves[0]
    followed = abs(a.implied + (a.hastings or 0.0) - b.implied - (b.hastings or 0.0)) > 10 * paths.PRECISION
    if not followed or abs(b.error / a.error - 1) > premises.WOBBLE:
        raise Rejected("the level changes the bracket")


def _refusing_end(attempt: Attempt, tape: Tape, trace: Trace, level: Key) -> float:
    """Return the end of the level's scores at which the first try is refused, and the level is not drawn again.

    A very low level widens the bracket, and so can have the try refused too. Such a tape is passed over.
    """
    probe, roles = attempt.probe, attempt.roles
    runs = {end: probe.run(probe.x, tape.set([level], [end])) for end in (-MODERATE, MODERATE)}
    ends = [
        end
        for end, other in runs.items()
        if len(other.draws) > len(trace.draws) and roles.switches(other) == roles.switches(trace)
    ]
    if len(ends) != 1:
        raise Rejected("the point is above the start")
    return ends[0]


def _at_threshold(proposal: Proposal, level: Key, score: float, refusing: float) -> Trial:
    """Raise the level until the first try is refused. The bracket may change on the way, and the point with it."""
    probe, kept = proposal.probe, [proposal]

    def is_kept(other: float) -> bool:
        tape = proposal.tape.set([level], [other])
        trace = probe.run(probe.x, tape)
        if accepted := len(trace.draws) == len(proposal.trace.draws):
            kept.append(replace(proposal, tape=tape, trace=trace))
        return accepted

    threshold = paths.edge(is_kept, score, refusing, paths.noted(proposal.trace, level)[-1:])
    chance = paths.mass((threshold, np.inf) if refusing < 0 else (-np.inf, threshold))
    # The candidates' density is measured where there is room around the point.
    y = kept[-1].trace.y
    roomy = next(found for found in kept if not changed(found.trace.y, y).size)
    term = _candidate_density(_staying(roomy)) - _candidate_density(roomy)
    move = Move(probe.x, y, float(np.log(chance)) - term, probe.gain(probe.x, y), term)
    draws = sorted(proposal.trace.draws, key=lambda draw: draw.site == level[0])
    return Trial(probe, RULE, [move], draws)


def _staying(proposal: Proposal) -> Proposal:
    """Return the try that lands all but on the start. One that lands on it would be taken for a refusal."""
    x = proposal.probe.x
    return proposal.towards(x + 1e-6 * (proposal.trace.y - x), None)


def _candidate_density(proposal: Proposal) -> float:
    columns = proposal.responding[: len(proposal.keys)]
    calculus.require_quiet(proposal, proposal.t, proposal.slopes, columns)
    return calculus.log_density(proposal.t, proposal.slopes[columns])


RULE = Rule(name="slice level", trial=trial, explain=mistakes.of_level, plots=plots.densities)
