"""The rule for reversible steps: p(x) K(x, y) must equal p(y) K(y, x).

K is a sum over ways, each a proposal's density times the chances of its switches, the accept step among them. So the
same rule serves a choice between moves, a change of size and a discrete proposal. Balance between one way and a way
back that makes the same choices is enough for a pass. Otherwise every way is summed, as two may share one way back.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from mcmcdebug.audit.explain import mistakes, plots
from mcmcdebug.audit.measure import hastings, paths, proposals
from mcmcdebug.audit.measure.densities import AUXILIARY, MOST_JOINT
from mcmcdebug.audit.measure.paths import Box
from mcmcdebug.audit.measure.probe import Rejected, Trace, Unmeasurable, changed
from mcmcdebug.audit.measure.proposals import Proposal
from mcmcdebug.audit.rules import matrix, premises, retries, unordered
from mcmcdebug.audit.trial import Attempt, Move, Rule, Section, Trial
from mcmcdebug.tape.draw import Key
from mcmcdebug.tape.tape import Tape

# Proposals are narrowed in turn until one can be measured both ways.
SPREADS = (1.0, 1.0, 0.6, 0.3, 0.1, 0.02, 0.004, 0.0005)
# No score of a proposal is beyond this, so that the way back is within reach.
LONGEST = 2.5
# One step has no more switches than this: a choice of move, of a coordinate or two, and an accept step or two.
MOST_SWITCHES = 6
# With more switches or calls than this for one move, the whole matrix of a small discrete block is the better buy.
FEW_SWITCHES, FEW_CALLS = 4, 200
# Ways back that are tried one at a time, before all are summed.
MOST_PROPOSALS = 4


@dataclass(frozen=True)
class Pair:
    """A way and a way back, the intervals of their switches, and the trial that they make."""

    forth: Proposal
    back: Proposal
    boxes: tuple[Box, Box]
    trial: Trial


def trial(attempt: Attempt) -> Trial | None:
    """Audit one move."""
    if not attempt.trace.draws or len(attempt.roles.switches(attempt.trace)) > MOST_SWITCHES:
        return None
    dead_ends, calls = attempt.steering.dead_ends, attempt.probe.user.calls
    dear = len(attempt.roles.switches(attempt.trace)) > FEW_SWITCHES or (RULE, attempt.probe.depth) in dead_ends
    if dear and (exact := matrix.trial(attempt)):
        return exact
    before = calls["update"]
    result = _one_move(attempt)
    if calls["update"] - before > FEW_CALLS:
        dead_ends.add((RULE, attempt.probe.depth))
    return result


def _one_move(attempt: Attempt) -> Trial:
    reason: Unmeasurable = Rejected("no move could be steered both ways")
    failures = 0
    for index, spread in enumerate(SPREADS):
        try:
            forth = proposal(attempt.again() if index else attempt, spread)
            return _judge(attempt, _plainer(best_pair(forth)))
        except Rejected:
            continue
        except Unmeasurable as missing:
            reason, failures = missing, failures + 1
        if failures == 3:
            break
    raise reason


def proposal(attempt: Attempt, spread: float) -> Proposal:
    """Find a way that moves, with the choices that the attempt's own run made."""
    probe, roles, tape, trace = attempt.probe, attempt.roles, attempt.tape, attempt.trace
    if keys := roles.values(trace):
        # No proposal is so small that its error could not show.
        t = tape.at(keys)
        tape = tape.set(keys, spread * np.clip(t + 0.3 * np.sign(t), -LONGEST, LONGEST))
        trace = probe.run(probe.x, tape)
    roles.learn(probe, [(tape, trace)])
    tape, trace = _accepted(attempt, tape, trace)
    roles.learn(probe, [(tape, trace)])
    if len(roles.switches(trace)) > MOST_SWITCHES:
        raise Unmeasurable("it makes many choices that cannot be told apart; make each step an update of its own")
    if retries.has_retried(roles, trace):
        roles.repeats = True
        raise Rejected("no move could be steered both ways")
    return Proposal(probe, roles, tape, trace, _steering_keys(attempt, trace)).holding_auxiliary()


def _accepted(attempt: Attempt, tape: Tape, trace: Trace) -> tuple[Tape, Trace]:
    """Keep the choices that a run made, and open its last switch. One that has not been drawn yet is open too."""
    probe, roles = attempt.probe, attempt.roles
    switches = roles.switches(trace)
    for side in (1.0, -1.0):
        fixed = roles.opened(tape.set(switches[:-1], tape.at(switches[:-1])), side)
        if probe.moves(opened := probe.run(probe.x, fixed)) and (
            not probe.moves(trace) or opened.outcome == trace.outcome
        ):
            return fixed, opened
        if probe.moves(trace):
            return roles.opened(tape.set(switches, tape.at(switches))), trace
    raise Rejected("no move could be steered both ways")


def _steering_keys(attempt: Attempt, trace: Trace) -> list[Key]:
    """Pick the draws that set the new values. If there are too many, the first or the last are auxiliary."""
    draws = [draw for draw in trace.draws if attempt.roles.is_value(draw)]
    moved = changed(attempt.probe.x, trace.y)
    count = len(moved) if trace.resized is not None else int(np.sum(trace.y[moved] != np.rint(trace.y[moved])))
    options = [draws[skip:] for skip in range(len(draws))] + [draws[:end] for end in range(1, len(draws))]
    sizes = [sum(draw.size for draw in option) for option in options]
    fitting = [size for size in sizes if size <= count]
    if not fitting:
        return []
    if max(fitting) > MOST_JOINT:
        raise Unmeasurable(f"it draws over {MOST_JOINT} numbers jointly; check it on a smaller problem")
    return [key for draw in options[sizes.index(max(fitting))] for key in draw.keys]


def best_pair(forth: Proposal, *, most: int = MOST_PROPOSALS, sliced: bool = False) -> Pair:
    """Try ways back until one balances or `most` have been tried, and return the nearest to it.

    A try that is `sliced` has one way back, and what follows its refusal is no retry.
    """
    there = forth.probe.after(forth.trace)
    if not np.isfinite(actual := there.log_p(there.x) - forth.probe.log_p(forth.probe.x)):
        raise Rejected(f"its draws lie where {there.terms.density} is not finite")
    pairs: list[Pair] = []
    for back in _distinct(proposals.reversals(forth, there)):
        kept = 0.0 if sliced else retries.log_kept(forth) - retries.log_kept(back)
        pairs.append(_pair(forth, back, actual, kept, pairs[0].boxes[0] if pairs else None))
        if not pairs[-1].trial.failed or sliced or len(pairs) == most or _is_only_way_back(forth, back):
            break
    if not pairs:
        kind = Rejected if abs(actual) > -np.log(paths.RAREST) or forth.keys or forth.trace.resized else Unmeasurable
        raise kind("no draw was found that leads back")
    return min(pairs, key=lambda pair: pair.trial.error)


def _plainer(pair: Pair) -> Pair:
    """Where the error is slight, try a longer step too. A gross error is a better witness, and cheaper to prove."""
    forth = pair.forth
    if forth.keys and pair.trial.slight:
        with suppress(Unmeasurable):
            longer = best_pair(forth.at(np.clip(2 * forth.t, -LONGEST, LONGEST)))
            return max(pair, longer, key=lambda each: each.trial.error)
    return pair


def _is_only_way_back(forth: Proposal, back: Proposal) -> bool:
    return _one_path(forth, back) and back.is_one_to_one


def _distinct(found: Iterator[Proposal]) -> Iterator[Proposal]:
    seen: list[Proposal] = []
    for proposal in found:
        if not any(_same(proposal, other) for other in seen):
            seen.append(proposal)
            yield proposal


def _same(a: Proposal, b: Proposal) -> bool:
    alike = a.keys == b.keys and np.allclose(a.t, b.t, atol=1e-5) and a.trace.sites == b.trace.sites
    return alike and _same_choices(a, b)


def _same_choices(a: Proposal, b: Proposal) -> bool:
    choices = max(a.roles.switches(a.trace), a.roles.switches(b.trace), key=len)[:-1]
    return np.array_equal(a.tape.at(choices), b.tape.at(choices))


def _pair(forth: Proposal, back: Proposal, actual: float, kept: float, box: Box | None) -> Pair:
    readings = hastings.terms(forth, back)
    right = actual + readings[0].value + kept
    boxes = forth.box(right) if box is None else box, back.box(-right)
    ratio = _log_chance(boxes[0]) - _log_chance(boxes[1])
    chosen = _log_chance(_choices(back, boxes[1], forth)) - _log_chance(_choices(forth, boxes[0], back))
    term = min(readings, key=lambda reading: abs(ratio - reading.value - kept - actual))
    move = Move(forth.probe.x, back.probe.x, ratio - term.value - kept, actual, term.value + kept + chosen)
    doubt = term.doubt or (AUXILIARY if forth.auxiliary else None)
    judged = (proposal for proposal, other in ((forth, back), (back, forth)) if _has_accept_step(proposal, other))
    draws = next(judged, forth).trace.draws
    return Pair(forth, back, boxes, Trial(forth.probe, RULE, [move], draws, doubt))


def _log_chance(box: Box) -> float:
    return float(sum(np.log(paths.mass(interval)) for interval in box.values()))


def _choices(proposal: Proposal, box: Box, other: Proposal) -> Box:
    """Leave out the accept step, and any switch that the tape holds open."""
    accept = list(box)[-1] if _has_accept_step(proposal, other) else None
    return {key: interval for key, interval in box.items() if key in proposal.tape.entries and key != accept}


def _has_accept_step(proposal: Proposal, other: Proposal) -> bool:
    """Tell whether it ends in a switch, and does not stop short of the other, as it does at ``gain > 0 or ...``."""
    sites, others = proposal.trace.sites, other.trace.sites
    stops_short = len(sites) < len(others) and others[: len(sites)] == sites
    return bool(sites) and not proposal.roles.is_value(proposal.trace.draws[-1]) and not stops_short


def _judge(attempt: Attempt, pair: Pair) -> Trial:
    result = pair.trial
    retries.require_accounted(attempt, pair.forth, pair.back)
    if not result.failed and _same_choices(pair.forth, pair.back):
        return result
    pair.forth.require_quiet()
    pair.back.require_quiet()
    try:
        result = _summed(pair)
    except Unmeasurable as reason:
        if not result.failed:
            return replace(result, left_out="whether several of its choices lead to one state")
        return replace(result, doubt=result.doubt or str(reason))
    if result.failed and pair.forth.trace.resized is not None:
        result = unordered.reread(attempt, pair.forth, pair.back, result)
    if not result.failed or result.doubt:
        return result
    if doubt := premises.doubt(attempt, pair.forth, pair.back, pair.boxes):
        return replace(result, doubt=doubt)
    most = 1 if _is_only_way_back(pair.forth, pair.back) else MOST_PROPOSALS

    def measure(proposal: Proposal) -> Trial:
        return _summed(best_pair(proposal, most=most))

    premises.require_steady(pair.forth, result, measure)
    gap = (
        None
        if pair.forth.keys and retries.forgets(attempt, pair.forth)
        else premises.gap(attempt, pair.forth, result, measure)
    )
    return replace(result, gap=gap, line=_section(pair.forth) if attempt.picture else None)


def _summed(pair: Pair) -> Trial:
    """Put the whole flow each way in the place of one way's."""
    forth, back, [move] = pair.forth, pair.back, pair.trial.moves
    if all(len(box) <= 1 and all(map(np.isinf, _ends(box))) for box in pair.boxes) and _one_path(forth, back):
        return pair.trial
    found = (
        proposals.every_proposal(forth.probe, back.probe, forth),
        proposals.every_proposal(back.probe, forth.probe, forth),
    )
    if not all(found):
        raise Unmeasurable("no draw was found that leads back")
    if all(len(each) == 1 for each in found):
        return pair.trial
    kept = retries.log_kept(forth) - retries.log_kept(back)
    return replace(pair.trial, moves=[replace(move, implied=_log_flow(found[0]) - _log_flow(found[1]) - kept)])


def _ends(box: Box) -> list[float]:
    return [max(interval, key=abs) for interval in box.values()]


def _one_path(forth: Proposal, back: Proposal) -> bool:
    """Tell whether nothing is drawn but values and then, perhaps, an accept step."""
    return all(
        proposal.keys and all(map(proposal.roles.is_value, proposal.trace.draws[:-1])) for proposal in (forth, back)
    )


def _log_flow(found: Sequence[Proposal]) -> float:
    flows = {}
    for proposal in found:
        with suppress(Rejected):
            proposal.require_quiet()
            box, densities = proposal.box(), hastings.log_densities(proposal)
            if not densities:
                raise Unmeasurable(AUXILIARY)
            path = *proposal.keys, *((key, *np.round(interval, 4)) for key, interval in box.items())
            flows[path] = densities[0].value + proposal.log_auxiliary() + _log_chance(box)
    if not flows:
        raise Rejected("no move could be steered both ways")
    return float(logsumexp(list(flows.values())))


def _section(forth: Proposal) -> Section | None:
    """Measure the density that a one-dimensional step keeps, around its start."""
    probe, x = forth.probe, forth.probe.x
    if len(forth.keys) != 1 or len(moved := changed(x, forth.trace.y)) != 1 or forth.trace.resized is not None:
        return None
    index = int(moved[0])
    points = [(x[index], 0.0)]
    for score in np.linspace(-2.5, 2.5, 12) * min(1.0, 3 * abs(forth.t[0])):
        with suppress(Unmeasurable):
            [move] = _summed(best_pair(forth.at(np.array([score])))).moves
            points.append((move.y[index], move.implied))
    if len(points) < 7:
        return None
    values, log_q = np.array(sorted(points)).T
    return Section(index, values, log_q, lambda value: probe.log_p(np.where(np.arange(len(x)) == index, value, x)))


# A proposal may misbehave only in places, so more sampling is needed than after a direct draw.
RULE = Rule(
    name="detailed balance", trial=trial, explain=mistakes.of_ratio, plots=plots.densities, sampling_needed=0.15
)
