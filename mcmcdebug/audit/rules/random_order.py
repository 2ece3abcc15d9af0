"""The rule for steps that are made in a random order: they must keep the posterior in the order that was drawn."""

from contextlib import suppress

import numpy as np

from mcmcdebug.audit.explain import mistakes, plots
from mcmcdebug.audit.measure.probe import Refuted, Trace, Unauditable, changed
from mcmcdebug.audit.steps import by_coordinate
from mcmcdebug.audit.steps.parts import NOTHING, Calls, Part, Splice, Surroundings
from mcmcdebug.audit.trial import Attempt, Rule, Trial
from mcmcdebug.core.values import Floats
from mcmcdebug.tape.discrete import CATEGORY


def trial(attempt: Attempt) -> Trial | None:
    """Hold the permutation that a call begins with. Return None unless the rest can be cut into steps."""
    probe, tape, steering, count = attempt.probe, attempt.tape, attempt.steering, _shuffling(attempt.trace)
    if not count or probe.depth or RULE in steering.dead_ends:
        return None
    if _follows_the_state(attempt, count):
        raise Refuted("the state decides which steps it makes")
    rest = Part(probe, attempt.roles, Calls(count), Surroundings(tape, tape, NOTHING, NOTHING), probe.x)
    rest.depth = 0  # no step has been cut off
    with suppress(Unauditable):
        result = steering.trial(steering.attempt(rest, attempt.rng, attempt.turn, picture=attempt.picture))
        if result.stepwise:
            steering.worked.add(RULE)
            return result
    if RULE not in steering.worked:  # the permutation may be a proposal
        steering.dead_ends.add(RULE)
    return None


def _follows_the_state(attempt: Attempt, count: int) -> bool:
    """Tell whether, after the same permutation, another state is given other steps, or has other coordinates moved."""
    probe, tape, extremes = attempt.probe, attempt.tape, by_coordinate.extremes(attempt)

    def reach(x: Floats) -> tuple[set[int], Floats]:
        """Return the coordinates that can move, and a state in which they all have."""
        far = x.copy()
        for other in extremes:
            y = probe.result(x, Splice(Calls(count), tape, other, other))
            moved = changed(x, y)
            far[moved] = y[moved]
        return set(changed(x, far)), far

    if probe.run(attempt.trace.y, tape).sites != attempt.trace.sites:
        return True
    here, far = reach(probe.x)
    there, _ = reach(far)
    return not (here <= there or there <= here)  # a label that is all but sure may not move from one of them


def _shuffling(trace: Trace) -> int:
    """Count the first draws, if they make a permutation in which every order is as likely, and others follow."""
    if len(set(trace.sites)) < 2 or trace.resized is not None:
        return 0
    first, count = trace.draws[0], trace.sites.count(trace.sites[0])
    is_even = first.law is CATEGORY and np.array_equal(first.arguments[0], np.ones(count))
    return count if is_even and len(set(trace.sites[:count])) == 1 else 0


RULE = Rule(name="step by step", trial=trial, explain=mistakes.of_ratio, plots=plots.densities)
