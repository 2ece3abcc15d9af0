"""Does the log joint's trace look wrong beside the truth's?"""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from mcmcdebug.advice import chains, levels, plots
from mcmcdebug.advice.chains import Trial
from mcmcdebug.advice.prior import prior
from mcmcdebug.advice.runs import Run
from mcmcdebug.errors import Skip
from mcmcdebug.results import Entry, Plot, Record
from mcmcdebug.study import Study

# These rest on the truth's log joint, which is one draw and so is now and then extreme.
NEED_TWO_DATA_SETS = ("falling", "above")


def run(study: Study) -> Iterator[Record]:
    """Yield a warning for each shape that the traces have."""
    if study.rig.model.log_joint is None:
        raise Skip("the model has no log_joint")
    trials, continuous = study.once(chains.simulated), study.once(prior).continuous
    culprit = chains.culprit(study)
    if all(chain.levels is None for trial in trials for chain in trial.runs):
        raise Skip("fit does not return every variable that log_joint needs")
    found: dict[levels.Shape, dict[int, str]] = defaultdict(dict)
    for index, trial in enumerate(trials):
        for number, chain in enumerate(trial.runs):
            if seen := _shape(trial, chain, must_move=bool(continuous & trial.watch.sizes.keys())):
                found[seen[0]].setdefault(index, f"on {trial.name}, chain {number} {seen[1]}")
    shapes = [s for s in levels.MEANINGS if len(found[s]) >= (min(2, len(trials)) if s in NEED_TWO_DATA_SETS else 1)]
    if "falling" in shapes:  # a chain that seeks the worst states shows every other shape on its way
        shapes = ["falling"]
    for shape in shapes:
        yield levels.finding(shape, found[shape].values(), [_plot(trials[next(iter(found[shape]))])], culprit)
    if not shapes:
        count = sum(len(trial.runs) for trial in trials)
        yield Entry(culprit, "passed", f"{count} chains on {len(trials)} data sets settle at the level of the truth")
        yield _plot(trials[0])


def _shape(trial: Trial, chain: Run, *, must_move: bool) -> tuple[levels.Shape, str] | None:
    """Return the worst that can be said of one chain."""
    y, whole, truth = chain.settled, chain.levels, trial.level
    if whole is None or truth is None:
        return None
    if y is None:
        bad = whole[-chain.kept :][~np.isfinite(whole[-chain.kept :])]
        return "non-finite", f"has a log joint of {bad[0]} in {len(bad)} of its last {chain.kept} states"
    rows = np.nan_to_num(chain.draws)
    if must_move and len(rows) >= levels.PLATEAU and (rows == rows[0]).all() and (y == y[0]).all():
        return "frozen", f"did not move in its last {chain.kept} iterations"
    levels_text = f"near {np.median(y):,.5g}, where the truth has {truth:,.5g}"
    if chain.origin == "truth" and y.max() < truth - trial.margin:
        return "falling", f"starts at the truth and ends {levels_text}"
    # From init, a chain may still be coming down from a mode.
    if chain.origin != "init" and y.min() > truth + trial.margin:
        return "above", f"stays {levels_text}"
    if chain.origin == "truth":
        return None
    late = whole[-max(chain.kept, len(whole) // 2) :]
    if np.isfinite(late).all() and (change := levels.drift(late)) and not levels.jump(late, trial.margin):
        return "drifting", f"moves by {change:+,.3g} in its last {len(late):,} iterations, to {levels_text}"
    if trial.lags(chain):
        return "stuck", f"stays {levels_text}, after {len(whole):,} iterations"
    skipped = 0 if chain.origin == "fit" else chain.kept // 2
    if np.isfinite(whole[skipped:]).all() and (step := levels.jump(whole[skipped:], trial.margin)):
        return "jump", f"changes by {step[1]:+,.3g} at iteration {skipped + step[0]:,}"
    return None


def _plot(trial: Trial) -> Plot:
    caption = (
        f"Chains on {trial.name}. A right chain settles where the truth's log joint is typical, not at its top, and "
        "oscillates there. One that starts at a mode first falls by about half the dimension."
    )
    traces = [np.empty(0) if chain.levels is None else chain.levels for chain in trial.runs]
    return plots.paths("the log joint", dict(zip(trial.labels, traces, strict=True)), caption, trial.level)
