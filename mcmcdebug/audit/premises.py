"""What must hold before an imbalance proves that a step is wrong."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from mcmcdebug.audit import calculus, paths, retries
from mcmcdebug.audit.paths import Box, Path
from mcmcdebug.audit.probe import Unmeasurable
from mcmcdebug.audit.rule import Attempt
from mcmcdebug.audit.rules import matrix
from mcmcdebug.audit.trial import Trial
from mcmcdebug.audit.ways import Way

# A real error changes smoothly with the proposal: by less than this share over this change in its scores.
WOBBLE, SHIFT = 0.15, 0.01
# Tapes on which a rejection must leave the state as it was, where there is a choice of moves.
REJECTIONS = 12


def doubt(attempt: Attempt, forth: Way, back: Way, boxes: tuple[Box, Box]) -> str | None:
    """Say why a right step could be out of balance here."""
    if forth.trace.resized is not None:
        return "it changes the size of the state, whose parts may be in any order"
    if not forth.keys and not back.keys and matrix.transitions(attempt) is not None:
        return "it need not be reversible"
    for way, box in zip((forth, back), boxes, strict=True):
        if not way.is_one_to_one:
            return calculus.MANY_TO_ONE
        if len(box) > 1 and not paths.is_boxed(
            way.probe, way.probe.x, [Path(box, way.tape, way.trace)], attempt.rng, 12
        ):
            return paths.TOGETHER
    gated = [way for way, box in zip((forth, back), boxes, strict=True) if _can_refuse(way, box)]
    if gated and all(_is_one_step(attempt, way) for way in gated):
        return None
    if forth.keys and retries.forgets(attempt, forth):
        return None
    return "it is not one proposal with one accept step, and need not be reversible"


def _can_refuse(way: Way, box: Box) -> bool:
    """Tell whether a way's last draw is a switch that leaves the state as it was, on one side of a threshold."""
    if not box or way.roles.is_value(way.trace.draws[-1]):
        return False
    key, (low, high) = list(box.items())[-1]
    if np.isinf(low) == np.isinf(high):
        return False
    beyond = (high + 1e-3, way.far) if np.isinf(low) else (low - 1e-3, -way.far)
    return not any(way.probe.moves(way.run_with([key], [score])) for score in beyond)


def _is_one_step(attempt: Attempt, way: Way) -> bool:
    """Tell whether, whatever else is drawn, the accept step comes last and its refusal leaves the state as it was."""
    probe, roles, gate = way.probe, way.roles, way.trace.draws[-1].site
    simple = len(roles.switches(way.trace)) == 1
    for index in range(2 if simple else REJECTIONS):
        tape = attempt.fresh_tape()
        tape = (roles.opened(tape) if index % 2 else tape).fill({gate: -roles.open_end(gate)})
        with suppress(Unmeasurable):
            trace = probe.run(probe.x, tape)
            sites = [draw.site for draw in trace.draws for _ in range(draw.size)]
            if gate not in sites:
                continue
            if sites.index(gate) != len(sites) - 1:
                return False
            # A sure move passes even a closed accept step. It was a refusal only if an open one gives something else.
            accepting = tape.fill({gate: roles.open_end(gate)})
            if probe.moves(trace) and probe.run(probe.x, accepting).outcome != trace.outcome:
                return False
    return True


def require_steady(forth: Way, result: Trial, measure: Callable[[Way], Trial]) -> None:
    """See that an error is not noise in ``log_joint`` or in the update's own arithmetic."""
    [move] = result.moves
    if not forth.keys:
        return
    calculus.require_smooth(forth.probe, move.y, forth(forth.t * 0.9))
    if not result.slight:
        return
    if abs(measure(forth.at(forth.t * (1 + SHIFT))).moves[0].error / move.error - 1) > WOBBLE:
        raise Unmeasurable(calculus.NOISY)
