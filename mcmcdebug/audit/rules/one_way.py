"""The last resort: a move that seems to have no way back.

A step need not be reversible, so this proves nothing. It says where to look if sampling then finds a fault.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from mcmcdebug.audit.measure import proposals
from mcmcdebug.audit.measure.probe import Unmeasurable, changed
from mcmcdebug.audit.measure.proposals import Proposal
from mcmcdebug.audit.rules import balance
from mcmcdebug.audit.trial import IMPOSSIBLE, Account, Attempt, Move, Rule, Trial

# Only a move that changes the log density by less than this would surely be undone now and then.
MODEST = 3.0
TAPES = 6


def trial(attempt: Attempt) -> Trial | None:
    """Return a modest move by one proposal that no draw was found to undo."""
    if attempt.roles.repeats or len(attempt.roles.switches(attempt.trace)) > 2:
        return None
    for spread in (0.6, 0.2, 0.05):
        with suppress(Unmeasurable):
            forth = balance.proposal(attempt.again(), spread)
            plain = forth.keys and not forth.auxiliary and forth.trace.resized is None
            if plain and abs(gain := attempt.probe.gain(attempt.probe.x, forth.trace.y)) < MODEST:
                return _without_way_back(attempt, forth, gain)
    return None


def _without_way_back(attempt: Attempt, forth: Proposal, gain: float) -> Trial | None:
    there = forth.probe.after(forth.trace)
    if next(proposals.reversals(forth, there), None):
        return None
    climbs = bool(attempt.roles.switches(forth.trace)) and not _ever_falls(attempt, forth)
    move = Move(forth.probe.x, there.x, IMPOSSIBLE, gain, hastings=0.0 if climbs else None)
    draws = sorted(forth.trace.draws, key=lambda draw: attempt.roles.is_value(draw) != climbs)
    return Trial(forth.probe, RULE, [move], draws, doubt="no draw was found that leads back")


def _ever_falls(attempt: Attempt, forth: Proposal) -> bool:
    """Tell whether an open accept step lets any move go downhill."""
    probe = forth.probe
    tapes = [attempt.fresh_tape(2.0) for _ in range(TAPES)]
    tapes += [tape.set(forth.keys, -tape.at(forth.keys)) for tape in tapes]
    ends = (probe.result(probe.x, attempt.roles.opened(tape)) for tape in tapes)
    return any(probe.log_p(end) < probe.log_p(probe.x) for end in ends)


def explain(trials: Sequence[Trial], count: str) -> Account:
    """Say which half of the step bars the way."""
    probe, move = trials[0].probe, trials[0].moves[0]
    if all(trial.moves[0].hastings is not None for trial in trials):
        return Account(
            f"it accepted no move that lowers `{probe.terms.density}`, whatever the uniform number, {count}",
            help="look at the comparison that accepts: its two sides, and whether both are logs",
        )
    index = int(changed(move.x, move.y)[np.argmax(np.abs(move.y - move.x)[changed(move.x, move.y)])])
    return Account(
        f"it moves `{probe.name(index)}` from {move.x[index]:.4g} to {move.y[index]:.4g}, "
        f"but no draw was found that undoes such a move, {count}",
        help="every move needs a way back, which either the proposal or the comparison that accepts it bars",
    )


RULE = Rule(name="one way", trial=trial, explain=explain, plots=lambda trials: ())
