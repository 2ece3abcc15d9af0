"""Does the log joint's trace look wrong beside the truth's?"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from mcmcdebug.chains import levels, plots
from mcmcdebug.chains.prior import prior_summary
from mcmcdebug.chains.running import chainsets
from mcmcdebug.chains.running.chainsets import ChainSet
from mcmcdebug.chains.running.runs import Run
from mcmcdebug.checks.check import Check, Explanation
from mcmcdebug.core.errors import Skip
from mcmcdebug.core.results import Entry, Plot, Record
from mcmcdebug.core.values import Floats
from mcmcdebug.execution.context import Context

# These rest on the truth's log joint, which is one draw and so is now and then extreme.
NEED_TWO_DATA_SETS = ("falling", "above")


def run(context: Context) -> Iterator[Record]:
    """Yield a warning for each shape that the traces have."""
    if context.user.model.log_joint is None:
        raise Skip("the model has no log_joint")
    chain_sets, culprit = context.once(chainsets.simulated), context.user.whole
    runs = [chain for chain_set in chain_sets for chain in chain_set.runs]
    if all(chain.levels is None for chain in runs):
        raise Skip("fit does not return every variable that log_joint needs")
    found = _shapes(chain_sets, context.once(prior_summary).continuous)
    shapes = _worth_telling(found, len(chain_sets))
    for shape in shapes:
        yield levels.finding(shape, found[shape].values(), [_plot(chain_sets[next(iter(found[shape]))])], culprit)
    if shapes:
        yield Entry(culprit, "warned", levels.MEANINGS[shapes[0]][1])
    else:
        text = f"{len(runs)} chains on {len(chain_sets)} data sets settle at the level of the truth"
        yield Entry(culprit, "passed", text)
        yield _plot(chain_sets[0])


def _shapes(chain_sets: tuple[ChainSet, ...], continuous: frozenset[str]) -> dict[levels.Shape, dict[int, str]]:
    """For each shape, return a sentence for each data set on which it is seen."""
    found: dict[levels.Shape, dict[int, str]] = defaultdict(dict)
    for index, chain_set in enumerate(chain_sets):
        for number, chain in enumerate(chain_set.runs, 1):
            if seen := _shape(chain_set, chain, must_move=bool(continuous & chain_set.watch.sizes.keys())):
                found[seen[0]].setdefault(index, f"on {chain_set.name}, chain {number} {seen[1]}")
    return found


def _worth_telling(found: dict[levels.Shape, dict[int, str]], data_sets: int) -> list[levels.Shape]:
    needed = dict.fromkeys(NEED_TWO_DATA_SETS, min(2, data_sets))
    shapes = [shape for shape in levels.MEANINGS if len(found[shape]) >= needed.get(shape, 1)]
    # A chain that seeks the worst states shows every other shape on its way.
    return ["falling"] if "falling" in shapes else shapes


def _shape(chain_set: ChainSet, chain: Run, *, must_move: bool) -> levels.Seen | None:
    """Return the worst that can be said of one chain."""
    y, whole, truth = chain.settled, chain.levels, chain_set.level
    if whole is None or truth is None:
        return None
    if y is None:
        bad = whole[-chain.kept :][~np.isfinite(whole[-chain.kept :])]
        return "non-finite", f"has a log joint of {bad[0]} in {len(bad)} of its last {chain.kept} states"
    if must_move and _frozen(chain, y):
        return "frozen", f"did not move in its last {chain.kept} iterations"
    where = f"near {np.median(y):,.5g}, where the truth has {truth:,.5g}"
    # From init, a chain may still be coming down from a mode.
    if chain.origin != "init" and y.min() > truth + chain_set.margin:
        return "above", f"stays {where}"
    if chain.origin != "truth":
        return _approach(chain_set, chain, whole, where)
    return ("falling", f"starts at the truth and ends {where}") if y.max() < truth - chain_set.margin else None


def _frozen(chain: Run, y: Floats) -> bool:
    rows = np.nan_to_num(chain.draws)
    return bool(len(rows) >= levels.PLATEAU and (rows == rows[0]).all() and (y == y[0]).all())


def _approach(chain_set: ChainSet, chain: Run, whole: Floats, where: str) -> levels.Seen | None:
    """Judge how a chain that did not start at the truth came to its level."""
    late = whole[-max(chain.kept, len(whole) // 2) :]
    if np.isfinite(late).all() and (change := levels.drift(late)) and not levels.jump(late, chain_set.margin):
        return "drifting", f"moves by {change:+,.3g} in its last {len(late):,} iterations, to {where}"
    if chain_set.lags(chain):
        return "stuck", f"stays {where}, after {len(whole):,} iterations"
    skipped = 0 if chain.origin == "fit" else chain.kept // 2
    if np.isfinite(whole[skipped:]).all() and (step := levels.jump(whole[skipped:], chain_set.margin)):
        return "jump", f"changes by {step[1]:+,.3g} at iteration {skipped + step[0]:,}"
    return None


def _plot(chain_set: ChainSet) -> Plot:
    caption = (
        f"Chains on {chain_set.name}. A right chain levels off, and then keeps coming near the level of the values "
        "that made the data. One that starts at a mode first falls by about half the dimension."
    )
    traces = [np.empty(0) if chain.levels is None else chain.levels for chain in chain_set.runs]
    return plots.paths("the log joint", dict(zip(chain_set.labels, traces, strict=True)), caption, chain_set.level)


CHECK = Check(
    name="trace",
    run=run,
    explanation=Explanation(
        "Does each chain's log density settle, and at the right level?",
        "Warns of a trace that drifts, jumps or freezes. On simulated data, the log joint of the true values is "
        "typical of a right chain, not its maximum, so it also warns of a trace that stays far from that.",
        "new = old + rng.normal(0, 1e-4)  # still climbing when the run ends",
        "One number sums up the whole state, so a healthy trace does not show that the sampler is right.",
    ),
)
