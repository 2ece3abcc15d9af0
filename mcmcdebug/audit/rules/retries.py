"""Loops that draw again until they like what they get. The law is the first try's, over the chance that it is kept."""

from collections import Counter
from contextlib import suppress

import numpy as np

from mcmcdebug.audit.measure import paths
from mcmcdebug.audit.measure.draw_roles import Roles
from mcmcdebug.audit.measure.probe import Trace, Unmeasurable, changed
from mcmcdebug.audit.measure.proposals import Proposal
from mcmcdebug.audit.trial import Attempt

# A retry that needs scores beyond this is too rare to matter.
FAR = 4.5
FORGETTING_TAPES = 3


def has_retried(roles: Roles, trace: Trace) -> bool:
    """Tell whether some value was drawn a second time, in a call where that can be a retry."""
    calls = Counter(draw.site for draw in trace.draws if roles.is_value(draw))
    return roles.repeats and max(calls.values(), default=0) > 1


def _draws_more(proposal: Proposal, t: np.ndarray) -> bool:
    trace = proposal.run_with(proposal.keys, t)
    return len(proposal.roles.values(trace)) > len(proposal.roles.values(proposal.trace))


def _may_retry(proposal: Proposal) -> bool:
    for side in (-FAR, FAR):
        with suppress(Unmeasurable):
            if proposal.keys and _draws_more(proposal, np.full(len(proposal.keys), side)):
                return True
    return False


def log_kept(proposal: Proposal) -> float:
    """Return the log of the chance that a first try is kept for its value alone. It is 0 where none is drawn again."""
    if len(proposal.keys) != 1 or not (proposal.roles.repeats or _may_retry(proposal)):
        return 0.0
    proposal.roles.repeats = True
    intervals = paths.branches(
        lambda score: _draws_more(proposal, np.clip([score], -FAR - 1, FAR + 1)), (), paths.PRECISION
    )
    first_kept = not _draws_more(proposal, np.array([-FAR - 1]))
    return float(np.log(sum(map(paths.mass, intervals[0 if first_kept else 1 :: 2]))))


def require_accounted(attempt: Attempt, forth: Proposal, back: Proposal) -> None:
    """See that the chance of a retry was measured, or that it cancels, as it does in a direct draw."""
    unmeasured = len(forth.keys) > 1 and (_may_retry(forth) or _may_retry(back))
    if (unmeasured or _retries_when_refused(forth) or _retries_when_refused(back)) and not forgets(attempt, forth):
        raise Unmeasurable("it tries again after a rejection, with a chance that cannot be measured")


def _retries_when_refused(proposal: Proposal) -> bool:
    if not proposal.keys or proposal.roles.is_value(last := proposal.trace.draws[-1]):
        return False
    key = last.keys[-1]
    closed = proposal.run_with([key], [-np.sign(proposal.tape.at([key])[0]) * proposal.far])
    return len(proposal.roles.values(closed)) > len(proposal.roles.values(proposal.trace))


def forgets(attempt: Attempt, forth: Proposal) -> bool:
    """Tell whether the step gives the same whichever end of a way it starts from, as a direct draw does."""
    here, there = forth.probe, forth.probe.after(forth.trace)
    choices = forth.roles.switches(forth.trace)[:-1]
    for _ in range(FORGETTING_TAPES):
        tape = attempt.fresh_tape().set(choices, forth.tape.at(choices))
        a, b = here.run(here.x, tape), there.run(there.x, tape)
        if changed(a.y, b.y).size or a.sites != b.sites or not here.moves(a) or not there.moves(b):
            return False
    with suppress(Unmeasurable):
        return _is_one_draw(forth, Proposal(here, forth.roles, tape, a, []), Proposal(there, forth.roles, tape, b, []))
    return False


def _is_one_draw(forth: Proposal, *ends: Proposal) -> bool:
    """Tell a direct draw from a scan whose other steps stayed where they were, by a chance that the move bears on.

    A switch before the values must have the same chance from both `ends`. One after them may only ask for a retry.
    """
    first = forth.roles.values(forth.trace)[0]
    before = forth.trace.keys[: forth.trace.keys.index(first)]
    if not all(paths.is_as_likely(*(end.extent(key) for end in ends)) for key in before):
        return False
    after = forth.roles.switches(forth.trace)[len(before) :]
    others = (forth.run_with([key], [score]) for key in after for score in (-FAR, FAR))
    usual = forth.trace.sites.count(first[0])
    return all(run.sites.count(first[0]) > usual or not changed(run.y, forth.trace.y).size for run in others)
