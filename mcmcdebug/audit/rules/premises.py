"""What must hold before an imbalance proves that a step is wrong."""

from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise, product

import numpy as np

from mcmcdebug.audit.explain.tables import equal
from mcmcdebug.audit.measure import calculus, paths, proposals
from mcmcdebug.audit.measure.paths import Box, Path
from mcmcdebug.audit.measure.probe import Unmeasurable, changed
from mcmcdebug.audit.measure.proposals import Proposal
from mcmcdebug.audit.rules import matrix, retries
from mcmcdebug.audit.trial import Attempt, Gap, Trial
from mcmcdebug.tape.draw import Key

# A real error changes smoothly with the proposal: by less than this share over this change in its scores.
WOBBLE, SHIFT = 0.15, 0.01
# The third corner of a triangle of moves is proposed by this share of the first move's scores, turned about.
CORNER = 0.45
# Tapes on which a second discrete move is looked for.
SQUARES = 8
# Wide proposals, of which a closed accept step would refuse one.
REFUSALS = 8


def doubt(attempt: Attempt, forth: Proposal, back: Proposal, boxes: tuple[Box, Box]) -> str | None:
    """Say why an imbalance here is no sign of an error."""
    if forth.trace.resized is not None:
        return "it changes the size of the state, whose parts may be in any order"
    if not forth.keys and not back.keys and matrix.transitions(attempt) is not None:
        return "it need not be reversible"
    for proposal, box in zip((forth, back), boxes, strict=True):
        if not proposal.is_one_to_one:
            return calculus.MANY_TO_ONE
        if len(box) > 1 and not paths.is_boxed(
            proposal.probe, proposal.probe.x, [Path(box, proposal.tape, proposal.trace)], attempt.rng, 12
        ):
            return paths.TOGETHER
    is_one_step = any(map(_can_refuse, (forth, back), boxes)) and not _follows_a_step(attempt, forth, back, boxes)
    if is_one_step or (forth.keys and retries.forgets(attempt, forth)):
        return None
    return "it is not one proposal with one accept step, and need not be reversible"


def _can_refuse(proposal: Proposal, box: Box) -> bool:
    """Tell whether a way's last draw is a switch that leaves the state as it was, on one side of a threshold."""
    if not box or proposal.roles.is_value(proposal.trace.draws[-1]):
        return False
    key, (low, high) = list(box.items())[-1]
    if np.isinf(low) == np.isinf(high):
        return False
    beyond = (high + 1e-3, proposal.far) if np.isinf(low) else (low - 1e-3, -proposal.far)
    return not any(proposal.probe.moves(proposal.run_with([key], [score])) for score in beyond)


def _follows_a_step(attempt: Attempt, forth: Proposal, back: Proposal, boxes: tuple[Box, Box]) -> bool:
    """Tell whether an earlier switch may be a step of its own, which stayed where it was, and no choice of move.

    Its chance of that differs between the two ends, which no right sampler corrects for; and if it goes the other way,
    nothing refuses.
    """
    passed = (set(pairwise(proposal.trace.keys)) for proposal in (forth, back))
    shared = [key for key, _ in sorted(set.intersection(*passed)) if key in boxes[0]]
    uneven = [key for key in shared if not paths.is_as_likely(boxes[0][key], boxes[1][key])]
    return any(_is_bound_to_move(attempt, *each) for each in product((forth, back), uneven, (-1, 1)))


def _is_bound_to_move(attempt: Attempt, way: Proposal, key: Key, side: int) -> bool:
    before = way.trace.keys[: way.trace.keys.index(key)]
    scores = [*way.tape.at(before), side * way.far]
    tapes = (way.roles.opened(attempt.fresh_tape(2.0), -1.0).set([*before, key], scores) for _ in range(REFUSALS))
    return all(way.probe.moves(way.probe.run(way.probe.x, tape)) for tape in tapes)


def gap(attempt: Attempt, forth: Proposal, result: Trial, measure: Callable[[Proposal], Trial]) -> Gap | None:
    """Say why an imbalance does not show that the step keeps another density than ``log_joint``'s, unless it does.

    It does if the errors add up to the same along another route between the two states, which is Kolmogorov's
    criterion. Where the density is flat, as round a circle, a drift would meet that on every short route.
    """
    [move] = result.moves
    if forth.keys and abs(move.actual) < forth.probe.tolerance:
        return Gap.BALANCE
    with suppress(Unmeasurable, StopIteration):
        route = _triangle(forth) if forth.keys else _square(attempt, forth)
        around = sum(measure(proposal).moves[0].error for proposal in route) - move.error
        return None if equal(around, 0.0, move.error) else Gap.CIRCULATION
    return Gap.BALANCE


def _triangle(forth: Proposal) -> list[Proposal]:
    first = forth.at(CORNER * np.roll(forth.t, 1) * (-1) ** np.arange(len(forth.t)))
    corner, end = (forth.probe.after(proposal.trace) for proposal in (first, forth))
    return [first, next(proposals.between(corner, end, forth, [forth.tape]))]


def _square(attempt: Attempt, forth: Proposal) -> list[Proposal]:
    """Discrete moves make another move first, and undo it last."""
    start, roles = forth.probe, forth.roles
    for _ in range(SQUARES):
        tape = attempt.fresh_tape().fill({forth.trace.draws[-1].site: roles.open_end(forth.trace.draws[-1].site)})
        probe, route = start, []
        for each in (tape, forth.tape, tape):
            route.append(Proposal(probe, roles, each, probe.run(probe.x, each), []))
            probe = probe.after(route[-1].trace)
        if (
            all(proposal.probe.moves(proposal.trace) for proposal in route)
            and not changed(probe.x, forth.trace.y).size
            and changed(route[0].trace.y, forth.trace.y).size
        ):
            return route
    raise Unmeasurable("no other route was found")


def require_steady(forth: Proposal, result: Trial, measure: Callable[[Proposal], Trial]) -> None:
    """See that an error is not noise in ``log_joint`` or in the update's own arithmetic."""
    [move] = result.moves
    if not forth.keys:
        return
    calculus.require_smooth(forth.probe, move.y, forth(forth.t * 0.9))
    if not result.slight:
        return
    if abs(measure(forth.at(forth.t * (1 + SHIFT))).moves[0].error / move.error - 1) > WOBBLE:
        raise Unmeasurable(calculus.NOISY)
