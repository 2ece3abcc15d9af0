"""Find the steps of a call that makes several, by the coordinates that each one sets."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, reduce
from itertools import pairwise

import numpy as np
from scipy.special import ndtr

from mcmcdebug.audit.measure import margins
from mcmcdebug.audit.measure.probe import Indices, Trace, Unmeasurable, changed
from mcmcdebug.audit.steps.parts import NOTHING, Calls, Elements, Part, Splice, Surroundings, Window
from mcmcdebug.audit.trial import Attempt
from mcmcdebug.core.values import Floats
from mcmcdebug.tape.tape import Tape

# No step makes more calls than this, a slice sampler's tries included.
LONGEST = 12
# Far enough to flip a discrete coordinate that is nearly sure.
FLIPPING = 8.0
# So many attempts are kept to labels that have this chance of another outcome. Later ones take any, sure or not.
TELLING_TURNS, IN_DOUBT = 4, 0.05


def pick(options: Sequence[int], attempt: Attempt) -> int:
    """In each eight turns take the first twice, the last twice, and the next four of the rest, so as to miss none.

    Mistakes gather at the ends of a loop and beside them. The golden ratio spreads any few of the others evenly.
    """
    rounds, turn = divmod(attempt.turn, 8)
    if turn < 4 or len(options) < 3:
        return options[-(turn // 2 % 2)]
    inner = sorted(range(1, len(options) - 1), key=lambda at: (1 < at < len(options) - 2, at * (1 + 5**0.5) / 2 % 1))
    return options[inner[(4 * rounds + turn - 4) % len(inner)]]


def extremes(attempt: Attempt) -> list[Tape]:
    """Return two tapes that push every switch to one side and to the other."""
    return [attempt.roles.opened(attempt.fresh_tape(0.5), side, FLIPPING) for side in (1, -1)]


class Owners:
    """Cuts a call wherever its draws begin to serve other coordinates.

    `window(position)` is the part of the call from a position on: a number of calls, or of elements.
    """

    def __init__(self, attempt: Attempt, window: Callable[[int], Window], tape: Tape, trace: Trace) -> None:
        self.attempt, self.window, self.tape, self.trace = attempt, window, tape, trace
        self._variants = extremes(attempt) + [attempt.fresh_tape() for _ in range(2 if attempt.roles.opens else 0)]
        self.ends, self.later = cache(self._ends), cache(self._later)

    def _ends(self, position: int) -> list[Floats]:
        """Return the results of some other draws from a position on."""
        probe, ends = self.attempt.probe, []
        for variant in self._variants:
            with suppress(Unmeasurable):
                ends.append(probe.result(probe.x, Splice(self.window(position), self.tape, variant, variant)))
        if len(ends) < 2:
            raise Unmeasurable("it fails when its draws are steered")
        return ends

    def _later(self, position: int) -> Indices:
        """Return the coordinates that the draws from a position on can change."""
        return reduce(np.union1d, (changed(self.trace.y, y) for y in self.ends(position)), NOTHING)

    def is_cut(self, position: int) -> bool:
        """Tell whether the draw before a position is the last to serve some coordinate."""
        return bool(self.later(position).size and np.setdiff1d(self.later(position - 1), self.later(position)).size)

    def part(self, window: Window, first: int, end: int | None) -> Part:
        """Return the step between two positions."""
        probe, open_still = self.attempt.probe, self.later(first)
        held = np.setdiff1d(np.union1d(self.later(0), changed(probe.x, self.trace.y)), open_still) if first else NOTHING
        x = probe.x.copy()
        x[held] = self.trace.y[held]
        later, ends = (NOTHING, []) if end is None else (self.later(end), [self.trace.y, *self.ends(end)])
        spare = self._draws_more(window, end, len(np.setdiff1d(open_still, later)))
        around = Surroundings(self.tape, self.tape, held, later, ends=ends, spare=spare)
        return Part(probe, self.attempt.roles, window, around, x)

    def _draws_more(self, window: Window, end: int | None, count: int) -> bool:
        """Tell whether a step draws over `count` numbers. One call of switches is one choice, however many it takes."""
        draws = self.trace.draws[window.first : end] if isinstance(window, Calls) else self.trace.draws
        if len(draws) == 1 and not self.attempt.roles.is_value(draws[0]):
            return False
        return sum(draw.size for draw in draws) > count * (window.shares if isinstance(window, Elements) else 1)


def by_owner(attempt: Attempt) -> Iterator[Part]:
    """Yield a step for each site, in a call whose steps set different coordinates."""
    if len(attempt.probe.x) < 2:
        return
    tape, trace = _lively(attempt)
    owners, sites = Owners(attempt, Calls, tape, trace), trace.sites
    covered: set[int] = set()

    def judges(at: int) -> bool:
        is_last_switch = sites[at] == sites[-1] != sites[0] and not attempt.roles.is_value(trace.draws[at])
        return is_last_switch and attempt.roles.is_value(trace.draws[at - 1])

    def is_cut(at: int) -> bool:
        """An accept step that is sure to accept serves no coordinate, but still belongs with its proposal."""
        if judges(at):
            return owners.is_cut(at) and (at + 1 == len(sites) or owners.is_cut(at + 1))
        return owners.is_cut(at) or (judges(at - 1) and owners.is_cut(at - 1))

    for site in dict.fromkeys(sites):
        if site in covered:
            continue
        chosen = pick(_telling([index for index, other in enumerate(sites) if other == site], trace, attempt), attempt)
        first = next((i for i in range(chosen, max(0, chosen - LONGEST), -1) if is_cut(i)), 0)
        end = next((i for i in range(chosen + 1, min(len(sites), chosen + LONGEST)) if is_cut(i)), None)
        if not first and end is None:
            return
        own = set(sites[first:end])
        covered |= own
        stops = frozenset() if end is None else (frozenset(sites[end:]) - own) | {sites[first]}
        may_be_judged = first > 0 and attempt.roles.is_value(trace.draws[first - 1])
        yield owners.part(Calls(first, stops, sites[: first + may_be_judged]), first, end)


def _telling(options: list[int], trace: Trace, attempt: Attempt) -> list[int]:
    """Begin a sweep of labels with those in doubt, since an error is harmless where the outcome is all but sure.

    The last comes first: it shows a value gone stale, and leaves the fewest later labels to be ruled out as excuses.
    """
    if attempt.turn >= TELLING_TURNS or attempt.roles.values(trace):
        return options
    chances = {index: margins.chance_of_another(trace.draws[index]) for index in options}
    enough = min(IN_DOUBT, max(chances.values()))
    in_doubt = [index for index in options if chances[index] >= enough]
    # A label that no score can flip looks like a spare draw, which casts doubt on all that follow it.
    stuck = next((index for index in options if chances[index] < ndtr(-FLIPPING)), math.inf)
    return [index for index in reversed(in_doubt) if index < stuck] or in_doubt


def by_element(attempt: Attempt) -> Iterator[Part]:
    """Yield one element's step, in a call that draws for all its coordinates at once."""
    draws = attempt.trace.draws
    count = min(draw.shape[0] if len(draw.shape) > 1 and draw.law.vectors else draw.size for draw in draws)
    if count < 2 or any(draw.size % count for draw in draws):
        return
    tape, trace = _lively(attempt)
    owners = Owners(attempt, lambda position: Elements(position, count, count), tape, trace)
    for index in (pick(range(count), attempt), *attempt.rng.permutation(count)[:3].tolist()):
        end = index + 1 if index + 1 < count else None
        if (not index or owners.is_cut(index)) and (end is None or owners.is_cut(end)):
            yield owners.part(Elements(index, index + 1, count), index, end)
            return


def _lively(attempt: Attempt) -> tuple[Tape, Trace]:
    """Return a run in which the proposals are accepted, as they then will be from a state nearby."""
    probe, roles, draws = attempt.probe, attempt.roles, attempt.trace.draws
    gates = {b.site for a, b in pairwise(draws) if roles.is_value(a) and not roles.is_value(b)}
    if not gates or roles.repeats or len(gates) > len({draw.site for draw in draws if roles.is_value(draw)}):
        return attempt.tape, attempt.trace
    tape = replace(attempt.tape, spread=0.7).fill({site: roles.opens.get(site, -1.0) * 2.0 for site in gates})
    return tape, probe.run(probe.x, tape)
