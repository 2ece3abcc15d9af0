"""Screen many statistics cheaply, then confirm the most suspicious few on fresh draws.

Only confirmations spend the false-alarm budget, and each is valid at any stopping time. So the guarantee rests on one
line, the `goal` of `_confirm`. Every threshold below trades power against calls, and none can cause a false alarm.

Gandy and Scott (2020, arXiv:2001.06465) also test sequentially, by repeating tests of a fixed size.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mcmcdebug.core.values import Floats
from mcmcdebug.execution.context import Context
from mcmcdebug.montecarlo.betting import LARGEST_STAKE, Totals, log_gains
from mcmcdebug.montecarlo.blending import blend
from mcmcdebug.montecarlo.replicates import CONFIRM_BUDGET, Arm, Sample, extend

# The shares of its budget after which a screen is looked at, so that gross faults cost few calls.
ROUNDS = (1 / 256, 1 / 64, 1 / 16, 1 / 4, 1.0)
# With fewer replicates no z score could reach EARLY_Z: the largest possible is the root of their number.
SMALLEST_ROUND = 24
# The z score that earns a confirmation at the end. Among a hundred statistics, chance reaches it one time in three.
FINAL_Z = 2.9
# Early on it takes more, since there are four early looks and only two attempts for them.
EARLY_Z = 4.0
# The one statistic that another check points to was not picked from a hundred, and so needs less.
HINT_Z = 2.0
# A weighted sum is harder to read than one statistic, so it is chosen only if it would win this many times as fast.
SUM_HANDICAP = 1.5
# Statistics this close below the threshold join a confirmation that another has earned: they may be the real cause.
NEAR_MISS = 0.5
# Confirmations, two early and one at the end, and the statistics in each. Alpha is divided between them all.
ATTEMPTS, CANDIDATES = 3, 3
# An early one is dropped once another statistic has this many times the z score of its best: chance picked them.
OUTDONE = 1.8
# A drift that is tiny beside its bound wins slowly, however clear it is, because stakes are limited. A suspect is
# ranked by no more than it would win in this many times the screen's replicates.
HORIZON = CONFIRM_BUDGET / 2
# A confirmation gives up if it could not win in time though its z score were this much higher: a one-sided 90% bound.
HOPE_Z = 1.3
# With a hopeful z score above PROMISING_Z the drift is probably real, and gets PROMISING times the usual patience.
PROMISING_Z, PROMISING = 4.0, 2
# A fresh z score that is too large to call a pass, though the bet has not been won. Chance gives it once in a million.
SUSPECT_Z = 5.0
# The same for a screen's z score, which is the best of many.
SCREEN_SUSPECT_Z = 6.0
# An error lasts if a run five times as long keeps this share of it. What is left of a bad start falls to a fifth or
# less, and a wrong law keeps all: this is halfway.
LASTING_SHARE = 0.6
# That share is measured in up to this many rounds. Each would see the whole error at LASTING_Z, and they stop once
# the share is SETTLED_Z standard errors to either side.
LASTING_ROUNDS, LASTING_Z, SETTLED_Z = 8, 2.5, 2.3
# To be confirmed, a drift must beat the threshold and the best that chance gives in the other arms, together about
# RIVAL_Z. It does so nine times in ten if it is expected 1.28 above that; the rest of the margin is for confirmations
# that give up.
RIVAL_Z, POWER_MARGIN = 3.2, 1.5


@dataclass(frozen=True)
class Decision:
    """How a test ended.

    ``confirmed`` is the only result that spends alpha. ``fades`` is a real error that shrinks in longer runs.
    ``suspect`` is a strong sign that could not be confirmed. For these three, `fresh` holds the replicates that
    show it, and `column` is the statistic.
    """

    result: Literal["clear", "confirmed", "fades", "suspect", "needless"]
    screens: Sequence[Sample]
    fresh: Sample | None = None
    column: int = 0


Search = Generator[bool, None, Decision]
"""A test that pauses after each round of replicates, so that several can share the time. True: it has a suspect."""


@dataclass(frozen=True)
class _Suspects:
    """The columns of one screen that are to be confirmed, the best first."""

    screen: Sample
    columns: list[int]
    merit: float


def screen_then_confirm(
    context: Context, arms: Sequence[Arm], alpha: float, name: str, *, hint: Mapping[str, float] | None = None
) -> Decision:
    """Test that every statistic has mean zero. If so, the result is ``confirmed`` with probability at most `alpha`."""
    return finish(search(context, arms, alpha, name, hint=hint))


def finish(test: Search, *, unless: Callable[[], bool] = lambda: False) -> Decision:
    """Run a test to its end, unless it is ``needless`` after some round."""
    try:
        while True:
            next(test)
            if unless():
                return Decision("needless", ())
    except StopIteration as end:
        decision: Decision = end.value
        return decision


def search(
    context: Context, arms: Sequence[Arm], alpha: float, name: str, *, hint: Mapping[str, float] | None = None
) -> Search:
    """Do as `screen_then_confirm` does, a round at a time. The result does not depend on what runs in between."""
    return search_with(context, [Sample(arm, hint or {}) for arm in arms], alpha, name)


def search_with(context: Context, screens: Sequence[Sample], alpha: float, name: str) -> Search:
    """The same, for a caller that watches the `screens` as they are filled."""
    attempts, had_fault = 0, context.has_fault
    for share in ROUNDS:
        # A fault that another test has found meanwhile saves this one its last round.
        final = share >= ROUNDS[-2 if context.has_fault and not had_fault else -1]
        active = _screen(context, screens, share, name)
        # The last attempt is kept for the end, when the screen knows most.
        may_attempt = final or attempts < ATTEMPTS - 1
        if may_attempt and (suspects := _pick(active, final)):
            attempts += 1
            test = _confirm(context, active, suspects, alpha / ATTEMPTS, f"{name} {attempts}", final=final)
            decision = yield from test
            if decision.result != "clear":
                return decision
        if final:
            break
        yield False
    return Decision("clear", active)


def least_drifts(screen: Sample) -> Floats:
    """Return, for each statistic, the least mean of its bounded changes that the test finds nine times in ten."""
    totals = screen.totals
    rival = _raised(RIVAL_Z, screen.crowds)
    stands_out = (rival + POWER_MARGIN) * np.sqrt(totals.squares)
    # Where the limit on stakes binds, the drift itself is measured closely, and only its rivals vary.
    wins_in_time = (rival + POWER_MARGIN / 2) ** 2 / 2 / (HORIZON * LARGEST_STAKE)
    return np.asarray(np.maximum(stands_out, wins_in_time)[:-1] / totals.rows)


def _screen(context: Context, screens: Sequence[Sample], share: float, name: str) -> list[Sample]:
    """Bring the screens up to a share of their budgets, and return those that take part."""
    # The costly arms, whose budgets are small, join in once their share is enough to say anything.
    active = [s for s in screens if s is screens[0] or share == 1 or share * s.arm.budget >= SMALLEST_ROUND]
    wanted = [min(s.arm.budget, max(SMALLEST_ROUND, round(share * s.arm.budget))) - len(s) for s in active]
    extend(context, active, wanted, name, "screen", str(share))
    return active


def _raised(z: float, crowds: Floats) -> Floats:
    """Return the z score that the best of each crowd reaches as rarely as one statistic reaches `z`."""
    return np.asarray(np.sqrt(z**2 + 2 * np.log(crowds)))


def _pick(screens: Sequence[Sample], final: bool) -> _Suspects | None:
    """Choose the arm and the statistics on which a bet is the likeliest to win."""
    threshold = FINAL_Z if final else EARLY_Z
    found = [_suspects(screen, z, threshold) for screen, z in zip(screens, _pooled_z(screens), strict=True)]
    if final:
        found += map(_suspect_sum, screens)
    return max(filter(None, found), key=lambda suspects: suspects.merit, default=None)


def _suspect_sum(screen: Sample) -> _Suspects | None:
    """Make the best weighted sum the lead. In a chain that is still forgetting its start, some sum always drifts."""
    if screen.arm.longer or not (best := blend(screen)):
        return None
    led = Sample(screen.arm, best.weights, screen.batches)
    merit = min(best.z**2 / 2, HORIZON * float(led.totals.growth[-1]))
    return _Suspects(led, [len(led.keys) - 1], merit / SUM_HANDICAP) if merit > HINT_Z**2 / 2 else None


def _pooled_z(screens: Sequence[Sample]) -> Iterator[Floats]:
    """Yield the size of each screen's z scores, or of those of all the screens together where that is more.

    A fault pushes a statistic the same way in most arms, so together they can show what none does alone.
    """
    by_key = defaultdict(list)
    for screen in screens:
        for key, z in zip(screen.keys, screen.totals.z, strict=True):
            by_key[key].append(z)
    for screen in screens:
        own = screen.totals.z
        together = np.array([sum(by_key[key]) / math.sqrt(len(by_key[key])) for key in screen.keys])
        yield np.maximum(np.abs(own), np.sign(own) * together)


def _suspects(screen: Sample, z: Floats, threshold: float) -> _Suspects | None:
    excess = z - _raised(threshold, screen.crowds)
    excess[-1] += FINAL_Z - HINT_Z
    if excess.max() <= 0:
        return None
    totals = screen.totals
    merits = np.minimum(totals.z**2 / 2, HORIZON * totals.growth) - np.log(screen.crowds)
    ranked = [int(column) for column in np.argsort(-merits) if excess[column] > -NEAR_MISS]
    return _Suspects(screen, ranked[:CANDIDATES], float(merits[ranked[0]]))


def _confirm(
    context: Context, screens: Sequence[Sample], suspects: _Suspects, alpha: float, name: str, *, final: bool
) -> Search:
    """Bet on the suspects with fresh replicates, until their mean wealth reaches 1 / alpha or there is no hope."""
    screen, columns = suspects.screen, suspects.columns
    fresh = Sample(screen.arm.longer[0] if screen.arm.longer else screen.arm, screen.hint)
    limit = screen.arm.patience * screen.arm.budget
    goal = math.log(len(columns) / alpha)
    seen = Totals.of(screen.select(columns))
    signs, log_wealth = np.sign(seen.sums), np.zeros(len(columns))
    while len(fresh) < PROMISING * limit:
        done = len(fresh.batches)
        count = _next_round(seen, goal - log_wealth.max(), len(fresh))
        extend(context, [fresh], [count], name, "confirm", len(fresh))
        values = fresh.select(columns, skip=done)
        paths = log_wealth + np.cumsum(log_gains(values, seen.stakes), axis=0)
        log_wealth, seen = paths[-1], seen + Totals.of(values)
        if np.exp(np.minimum(paths - goal, 0)).sum(axis=1).max() >= 1:
            return _won(context, screens, screen.arm, fresh, columns[int(np.argmax(log_wealth))], name)
        best = float(np.max(signs * fresh.totals.z[columns]))
        if _hopeless(best, len(fresh), limit, goal):
            break
        if not final and np.abs(fresh.totals.z).max() > max(EARLY_Z, OUTDONE * best):
            return Decision("clear", screens)
        yield True
    return _not_won(screens, suspects, fresh)


def _next_round(seen: Totals, to_win: float, so_far: int) -> int:
    """Return half of what a win should still take, in steps that are neither tiny nor more than has been seen."""
    growth = seen.growth.max() / seen.rows
    half = to_win / growth / 2 if growth > 0 else math.inf
    return int(np.clip(half, max(SMALLEST_ROUND, so_far // 4), seen.rows))


def _hopeless(z: float, so_far: int, limit: int, goal: float) -> bool:
    """Tell whether even a hopeful reading of the fresh draws could not win in time. Log wealth is about z^2 / 2."""
    hope = z + HOPE_Z
    if hope > PROMISING_Z:
        limit *= PROMISING
    return hope * math.sqrt(limit / so_far) < math.sqrt(2 * goal)


def _won(context: Context, screens: Sequence[Sample], arm: Arm, fresh: Sample, column: int, name: str) -> Decision:
    if arm.longer and not _persists(context, fresh, arm.longer[1], column, name):
        return Decision("fades", screens, fresh, column)
    return Decision("confirmed", screens, fresh, column)


def _not_won(screens: Sequence[Sample], suspects: _Suspects, fresh: Sample) -> Decision:
    screen, columns = suspects.screen, suspects.columns
    z = np.abs(fresh.totals.z[columns])
    if z.max() > SUSPECT_Z:
        return Decision("suspect", screens, fresh, columns[int(np.argmax(z))])
    if screen.arm.longer and abs(screen.totals.z[columns[0]]) > SCREEN_SUSPECT_Z:
        return Decision("fades", screens, screen, columns[0])
    return Decision("clear", screens)


def _persists(context: Context, confirmed: Sample, longest: Arm, column: int, name: str) -> bool:
    """Tell whether a much longer run keeps most of the error. What is left of a bad start would have shrunk."""
    values = confirmed.select([column])
    error = float(np.nanmean(values))
    noise = float(np.nanstd(values)) / abs(error)
    needed = max(SMALLEST_ROUND, math.ceil((LASTING_Z * noise) ** 2))
    sample = Sample(longest, confirmed.hint)
    for _ in range(LASTING_ROUNDS):
        extend(context, [sample], [needed], name, "persist", len(sample))
        excess = np.nanmean(sample.select([column])) / error - LASTING_SHARE
        if abs(excess) > SETTLED_Z * noise / math.sqrt(len(sample)):
            break
    return bool(excess > 0)
