"""The rule for a call that makes several steps: each must keep the posterior, by one of the other rules."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from mcmcdebug.audit import collapsing, cuts, leftovers, mistakes, plots, silencing, slipping, unseen_moves
from mcmcdebug.audit.parts import Elements, Part
from mcmcdebug.audit.probe import Missed, Rejected, Unauditable, Unmeasurable, changed
from mcmcdebug.audit.roles import MODERATE
from mcmcdebug.audit.rule import Attempt, Rule
from mcmcdebug.audit.rules import balance, matrix
from mcmcdebug.audit.trial import Trial

# A step is seen to be blind to what follows it from the ends of this many of its moves.
TRIED = 2
# A way of cutting is given up if it finds no step this many times before it finds any.
PATIENCE = 2
# An error in a step counts once it is seen to be a step of its own, on so many of these tapes for each side.
COMPOSED, COMPOSING_TAPES = 2, 4
# The spread of the tapes on which a step must be blind to what follows it.
WIDE = 2.0

Cutter = Callable[[Attempt], Iterator[Part]]


def _trial(cutter: Cutter, attempt: Attempt) -> Trial | None:
    """Audit one step of each kind. Return None if the call cannot be cut in this way."""
    trace, depth = attempt.trace, attempt.probe.depth
    if trace.resized is not None or len(trace.keys) < 2 or depth > 1:
        return None
    if cutter is not cuts.by_element and (depth or len(trace.draws) == 1):
        return None
    return _cut_and_audit(attempt, cutter)


def _cut_and_audit(attempt: Attempt, cutter: Cutter) -> Trial | None:
    steering = attempt.steering
    misses = [(cutter, attempt.probe.depth, frozenset(d.site for d in attempt.trace.draws), n) for n in range(PATIENCE)]
    if misses[-1] in steering.dead_ends:
        return None
    results = []
    for part in cutter(attempt):
        audit = partial(_audit_part, attempt, cutter, int(attempt.rng.integers(2**31)))
        if (result := audit(part)).failed:
            slipping.require_none(attempt, part, result)
            doubts = (excuse(attempt, part, result, audit) for excuse in EXCUSES)
            return replace(result, stepwise=True, doubt=result.doubt or next(filter(None, doubts), None))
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


def _order_doubt(attempt: Attempt, part: Part, result: Trial, audit: Callable[[Part], Trial]) -> str | None:
    """Uniforms that are drawn up front may be used in any order, and a discrete step hides what it depends on.

    A proposal, too, looks like a draw where the accept step after it happens to let everything through.
    """
    around, roles = part.around, attempt.roles
    may_be_early = any(draw.law.compared or draw.offset is not None for draw in result.draws)
    if around.quiet or not (may_be_early or roles.opens):
        return None
    doubt = "its draws could not be shown to fall into separate steps"
    if may_be_early and isinstance(part.window, Elements) and around.held.size:
        move = max(result.moves, key=lambda move: abs(move.error))
        others = (part.whole.result(part.whole.x, roles.opened(around.before, side)) for side in (-1, 1))
        if any(collapsing.coupling(part, move, around.held, [other]) is not None for other in others):
            return doubt
    for side in (-1, 1) if around.later.size else ():
        other = _followed(attempt, part, side)
        try:
            if may_be_early:
                is_alike = _reads_alike(attempt, part, other) or audit(other).errs_as(result)
            else:
                is_alike = _moves_alike(attempt, part, side, result)
            if not is_alike:
                return doubt
        except Unmeasurable:
            return doubt
    return None


def _followed(attempt: Attempt, part: Part, side: int, spread: float = 1.0) -> Part:
    """Return the same step with other draws after it, whose switches all lie to one side."""
    after = attempt.fresh_tape(spread).fill(dict.fromkeys(attempt.roles.opens, side * MODERATE))
    return Part(part.whole, attempt.roles, part.window, replace(part.around, after=after), part.x)


def _moves_alike(attempt: Attempt, part: Part, side: int, result: Trial) -> bool:
    """Tell whether a step does the same whatever follows. Wide draws from several states make some go downhill."""
    starts = {state.tobytes(): state for move in result.moves[:TRIED] for state in (move.x, move.y)}
    runs = ((x, attempt.fresh_tape(WIDE)) for x in starts.values() for _ in range(COMPOSING_TAPES))
    return all(part.run(x, t).outcome == _followed(attempt, part, side, WIDE).run(x, t).outcome for x, t in runs)


def _reads_alike(attempt: Attempt, part: Part, other: Part) -> bool:
    """Tell whether a step is one uniform that meets the same thresholds in both, so that its law is the same."""
    a, b = (each.run(part.x, attempt.tape) for each in (part, other))
    is_read = len(a.keys) == 1 and bool(a.draws[0].thresholds)
    return is_read and a.outcome == b.outcome and not collapsing.arguments_differ(a, b)


def _cut_doubt(attempt: Attempt, part: Part, result: Trial, _: Callable[[Part], Trial]) -> str | None:
    """Say why the state may not be all that passes between this step and the others."""
    around = part.around
    if around.quiet:
        seen = (silencing.is_composed(attempt, part, later=later) for later in (True, False) * COMPOSING_TAPES)
        return None if sum(seen) >= COMPOSED else "its steps could not be shown to be separate"
    earlier = part.earlier_draws()
    values = sum(draw.size for draw in earlier if attempt.roles.is_value(draw))
    if max(values, sum(draw.size for draw in earlier) - values) > len(around.held):
        return "an earlier step draws more than the state shows"
    if around.later.size and (result.may_stay or around.spare) and not _is_independent_element(attempt, part, result):
        return "it may move something that a later step draws afresh"
    if name := collapsing.integrated_out(attempt, part, result):
        return f"it ignores `{name}`, which is right if it integrates that out"
    return None


def _is_independent_element(attempt: Attempt, part: Part, result: Trial) -> bool:
    """Tell whether it is one of many steps that are made at once, none of which bears on another."""
    if not isinstance(part.window, Elements):
        return False
    other = part.whole.result(part.whole.x, attempt.roles.opened(attempt.fresh_tape(0.3)))
    later = part.around.later
    return len(changed(part.x[later], other[later])) == len(later) and (
        collapsing.coupling(part, result.moves[0], later, [other]) is None
    )


def _whole_doubt(attempt: Attempt, part: Part, result: Trial, _: Callable[[Part], Trial]) -> str | None:
    """A cut can part a discrete proposal from its accept step. The matrix of a call that is so short shows that."""
    is_short = not attempt.probe.depth and len(attempt.trace.keys) <= balance.FEW_SWITCHES
    with suppress(Unmeasurable):
        if is_short and (whole := matrix.trial(attempt)) and not whole.failed:
            return "its steps may be right only together"
    return None


def _rule(cutter: Cutter) -> Rule:
    return Rule(name="step by step", trial=partial(_trial, cutter), explain=mistakes.of_ratio, plots=plots.densities)


# Each says why a step of a right call could fail alone. An error is a proof only if none has anything to say.
EXCUSES = (_cut_doubt, _order_doubt, unseen_moves.doubt, leftovers.doubt, _whole_doubt)
# With the other steps silent an error is easier to prove, but only live ones show what they leave behind.
RULES = tuple(map(_rule, (silencing.by_accept_step, cuts.by_owner, cuts.by_element)))
