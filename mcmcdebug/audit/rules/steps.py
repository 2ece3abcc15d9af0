"""The rule for a call that makes several steps: each must keep the posterior, by one of the other rules."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from mcmcdebug.audit.explain import mistakes, plots
from mcmcdebug.audit.explain.tables import equal
from mcmcdebug.audit.measure import margins
from mcmcdebug.audit.measure.draw_roles import MODERATE
from mcmcdebug.audit.measure.probe import Missed, Rejected, Unauditable, Unmeasurable, changed
from mcmcdebug.audit.rules import balance, matrix
from mcmcdebug.audit.steps import by_coordinate, by_rejection, collapsing
from mcmcdebug.audit.steps.parts import Elements, Part
from mcmcdebug.audit.trial import Attempt, Gap, Rule, Trial

# A way of cutting is given up if it finds no step this many times before it finds any.
PATIENCE = 2
# An error in a step counts once it is seen to be a step of its own, on so many of these tapes for each side.
COMPOSED, COMPOSING_TAPES = 2, 4
# So many results of the later steps, on tapes of this spread, meet one with a chance of a quarter 99 times in 100.
COMBINATIONS, WIDE = 16, 2.0

Cutter = Callable[[Attempt], Iterator[Part]]


def _trial(cutter: Cutter, attempt: Attempt) -> Trial | None:
    """Audit one step of each kind. Return None if the call cannot be cut in this way."""
    trace, depth = attempt.trace, attempt.probe.depth
    if trace.resized is not None or len(trace.keys) < 2 or depth > 1:
        return None
    if cutter is not by_coordinate.by_element and (depth or len(trace.draws) == 1):
        return None
    return _cut_and_audit(attempt, cutter)


def _cut_and_audit(attempt: Attempt, cutter: Cutter) -> Trial | None:
    steering = attempt.steering
    misses = [(cutter, attempt.probe.depth, frozenset(attempt.trace.sites), n) for n in range(PATIENCE)]
    if misses[-1] in steering.dead_ends:
        return None
    results = []
    for part in cutter(attempt):
        audit = partial(_audit_part, attempt, cutter, int(attempt.rng.integers(2**31)))
        if (result := audit(part)).failed:
            return _whole_matrix(attempt) or _as_a_step(attempt, part, result, audit)
        results.append(result)
    if not results and (cutter, attempt.probe.depth) in steering.worked:
        return None
    if not results:
        steering.dead_ends.add(next(miss for miss in misses if miss not in steering.dead_ends))
        return None
    steering.worked.add((cutter, attempt.probe.depth))
    weakest = max(results, key=lambda result: (bool(result.left_out), result.rule.sampling_needed))
    moves = [move for result in results if not result.harmless for move in result.moves] or weakest.moves
    return replace(weakest, moves=moves, stepwise=True, harmless=all(result.harmless for result in results))


def _audit_part(attempt: Attempt, cutter: Cutter, seed: int, part: Part) -> Trial:
    steering, rng = attempt.steering, np.random.default_rng(seed)
    try:
        return steering.trial(steering.attempt(part, rng, attempt.turn, picture=attempt.picture))
    except Missed as reason:  # that a rule fits the part does not show that the cut is right
        raise Rejected(str(reason)) from None
    except Unauditable as reason:
        if (cutter, attempt.probe.depth) not in steering.worked:
            raise
        raise Unmeasurable(str(reason)) from None  # a step that cannot move at this state hides a cut


def _whole_matrix(attempt: Attempt) -> Trial | None:
    """A cut can part a discrete proposal from its accept step. A call that is so short can be judged whole."""
    is_short = not attempt.probe.depth and len(attempt.trace.keys) <= balance.FEW_SWITCHES
    with suppress(Unmeasurable):
        if is_short and matrix.RULE not in attempt.steering.dead_ends and (whole := matrix.trial(attempt)):
            if not whole.failed:
                return whole
            attempt.steering.dead_ends.add(matrix.RULE)  # so the cut is not to blame, and that is dear to see again
    return None


def _as_a_step(attempt: Attempt, part: Part, result: Trial, audit: Callable[[Part], Trial]) -> Trial:
    """Accept steps that are seen to compose are as good as updates. Between other steps the state is a guess."""
    gap = result.gap if part.around.quiet or result.gap is Gap.CIRCULATION else Gap.CUT
    doubt = result.doubt or _cut_doubt(attempt, part, result) or _other_noise(attempt, part, result, audit)
    return replace(result, stepwise=True, gap=gap, doubt=doubt)


def _cut_doubt(attempt: Attempt, part: Part, result: Trial) -> str | None:
    """Say why the state may not be all that passes between this step and the others."""
    around = part.around
    if around.quiet:
        seen = (by_rejection.is_composed(attempt, part, later=later) for later in (True, False) * COMPOSING_TAPES)
        return None if sum(seen) >= COMPOSED else "its steps could not be shown to be separate"
    earlier = part.earlier_draws()
    values = sum(draw.size for draw in earlier if attempt.roles.is_value(draw))
    if max(values, sum(draw.size for draw in earlier) - values) > len(around.held):
        return "an earlier step draws more than the state shows"
    worst = max(result.moves, key=lambda move: abs(move.error))
    if isinstance(part.window, Elements) and around.held.size and attempt.roles.opens:
        others = (part.whole.result(part.whole.x, attempt.roles.opened(around.before, side)) for side in (-1, 1))
        past = collapsing.CollapsedStep(part, worst, around.held, list(others))
        if any(past.coupling(around.held, [other]) is not None for other in past.others):
            return "numbers that are drawn at once may be used in any order"
    if not around.later.size:
        return None
    more = [part.whole.result(part.whole.x, attempt.fresh_tape(WIDE)) for _ in range(COMBINATIONS)]
    step = collapsing.CollapsedStep(part, worst, around.later, [*around.ends, *more])
    if (result.may_stay or around.spare) and not _is_independent_element(attempt, part, step):
        return "it may move something that a later step draws afresh"
    if name := step.integrated_out():
        return f"it ignores `{name}`, which is right if it integrates that out"
    return None


def _other_noise(attempt: Attempt, part: Part, result: Trial, audit: Callable[[Part], Trial]) -> str | None:
    """See that a step's error is the same whatever the other steps draw, so long as they hand it the same state."""
    around, roles = part.around, attempt.roles
    if around.quiet or not roles.opens:
        return None
    switches = [draw for draw in part.earlier_draws() if not roles.is_value(draw)]
    errors = np.array([move.error for move in result.moves])
    with suppress(Unmeasurable):
        for side in (-1, 1):
            before = margins.firmed(around.before, switches, 0.5 + side * 0.48)
            after = attempt.fresh_tape().fill(dict.fromkeys(roles.opens, side * MODERATE))
            other = Part(part.whole, roles, part.window, replace(around, before=before, after=after), part.x)
            again = np.array([move.error for move in audit(other).moves])
            if again.shape != errors.shape or not equal(again, errors, result.error):
                break
        else:
            return None
    return "its draws could not be shown to fall into separate steps"


def _is_independent_element(attempt: Attempt, part: Part, step: collapsing.CollapsedStep) -> bool:
    """Tell whether it is one of many steps that are made at once, none of which bears on another."""
    if not isinstance(part.window, Elements):
        return False
    other = part.whole.result(part.whole.x, attempt.roles.opened(attempt.fresh_tape(0.3)))
    later = part.around.later
    return len(changed(part.x[later], other[later])) == len(later) and step.coupling(later, [other]) is None


def _rule(cutter: Cutter) -> Rule:
    return Rule(name="step by step", trial=partial(_trial, cutter), explain=mistakes.of_ratio, plots=plots.densities)


# With the other steps silent an error is easier to prove, but only live ones show what they leave behind.
RULES = tuple(map(_rule, (by_rejection.by_accept_step, by_coordinate.by_owner, by_coordinate.by_element)))
