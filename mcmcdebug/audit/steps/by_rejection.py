"""Find the steps of a call that makes several, by having all but one of them do nothing."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from mcmcdebug.audit.measure.probe import Refuted, Unmeasurable, changed
from mcmcdebug.audit.steps.by_coordinate import pick
from mcmcdebug.audit.steps.parts import NOTHING, AcceptStep, Part, Splice, Surroundings
from mcmcdebug.audit.trial import Attempt
from mcmcdebug.core.values import Floats
from mcmcdebug.tape.discrete import INTEGER
from mcmcdebug.tape.tape import Tape

# Other steps are held still by proposals of no change, or by ones this far out.
AWFUL = 6.0


def by_accept_step(attempt: Attempt) -> Iterator[Part]:
    """Yield a step for each accept step, in a call whose other steps can all be made to do nothing."""
    probe, roles = attempt.probe, attempt.roles
    if (openers := _openers(attempt)) is None or (found := _quiet(attempt)) is None:
        return
    quiet, sites = found
    starts = [site for site in sites if site in openers]
    accepted = probe.run(probe.x, roles.opened(attempt.fresh_tape(0.3)))
    if len(starts) < 2 or sum(site in openers for site in accepted.sites) != len(starts):
        return
    around = Surroundings(quiet, quiet, NOTHING, NOTHING, quiet=True)
    for opener in dict.fromkeys(starts):
        number = pick([index for index, site in enumerate(starts) if site == opener], attempt)
        part = Part(probe, roles, AcceptStep(number, openers), around, probe.x)
        is_composed(attempt, part, later=number + 1 < len(starts))
        yield part


def is_composed(attempt: Attempt, part: Part, *, later: bool) -> bool:
    """Tell whether a step and the `later` ones, or the earlier, do in one call what they do in two.

    It is False where that could not be seen. If they do not, a step leaves something behind that the next one uses,
    such as a stale log density, or else the cut goes through a step. Then the steps say nothing of the whole.
    """
    opened, plain = attempt.roles.opened(attempt.fresh_tape(0.7)), attempt.fresh_tape(0.7)
    # A discrete proposal can pass for a step: a closed accept step still lets it go uphill. An open one gives it away.
    if isinstance(part.window, AcceptStep) and not part.window.openers.isdisjoint(attempt.roles.opens):
        _composes(part, plain, opened, later=later)
    return _composes(part, opened, plain, later=later)


def _composes(part: Part, own: Tape, others: Tape, *, later: bool) -> bool:
    quiet = part.around.before

    def run(x: Floats, inside: Tape, outside: Tape) -> Floats:
        before, after = (quiet, outside) if later else (outside, quiet)
        return part.whole.result(x, Splice(part.window, before, inside, after))

    first, second = ((own, quiet), (quiet, others))[:: 1 if later else -1]
    try:
        half = run(part.x, *first)
        if changed(part.x, half).size and changed(half, run(half, quiet, quiet)).size:
            return False
        in_two, in_one = run(half, *second), run(part.x, own, others)
    except Unmeasurable:
        return False
    if changed(in_two, in_one).size:
        raise Refuted("its steps share more than the state; make each step an update of its own")
    return bool(changed(part.x, half).size and changed(half, in_two).size)


def _openers(attempt: Attempt) -> frozenset[int] | None:
    """Return the sites at which a step begins: the first, and those that follow an accept step."""
    probe, roles = attempt.probe, attempt.roles
    refused = roles.opened(attempt.fresh_tape(2.0), -1.0)
    trace = probe.run(probe.x, refused)
    switches = [draw for draw in trace.draws if not roles.is_value(draw) and draw.law is not INTEGER]
    if len(switches) < 2 or any(draw.size > 1 for draw in switches):
        return None
    gates = {site for site in {draw.site for draw in switches} if _decides(attempt, refused, site)}
    openers = frozenset({trace.sites[0]} | {b for a, b in pairwise(trace.sites) if a in gates})
    return openers if _are_whole_steps(trace.sites, openers, gates) else None


def _decides(attempt: Attempt, refused: Tape, site: int) -> bool:
    """Tell whether opening one site, with the others closed, lets more through."""
    probe, roles = attempt.probe, attempt.roles
    for tape in (replace(refused, seed=refused.seed + extra, spread=0.7) for extra in range(4)):
        with suppress(Unmeasurable):
            opened = tape.fill({site: roles.open_end(site)})
            if changed(probe.result(probe.x, tape), probe.result(probe.x, opened)).size:
                return True
    return False


def _are_whole_steps(sites: Sequence[int], openers: frozenset[int], gates: set[int]) -> bool:
    """Tell whether each site that opens a step leads to an accept step. One that judges them all does not."""
    closed, opener = set(), sites[0]
    for site in sites:
        opener = site if site in openers else opener
        if site in gates:
            closed.add(opener)
    return closed == openers


def _quiet(attempt: Attempt) -> tuple[Tape, Sequence[int]] | None:
    """Find a tape on which the whole call does nothing, and the sites that it passes."""
    probe, roles = attempt.probe, attempt.roles
    values = {draw.site for draw in attempt.trace.draws if roles.is_value(draw)}
    picks = {draw.site for draw in attempt.trace.draws if draw.law is INTEGER}
    for score in (0.0, AWFUL, -AWFUL) if values or picks else (0.0,):
        tape = roles.opened(attempt.fresh_tape(), -1.0).fill(dict.fromkeys(values, score))
        tape = tape.fill({site: float(attempt.rng.standard_normal()) for site in picks})
        with suppress(Unmeasurable):
            if not probe.moves(trace := probe.run(probe.x, tape)):
                return tape, trace.sites
    return None
