"""Do the chains mix, and if not, is it a local maximum or are they slow?"""

from collections.abc import Iterator, Sequence

import numpy as np

from mcmcdebug.advice import agreement, chains, levels, plots, remedies
from mcmcdebug.advice.agreement import Mixing
from mcmcdebug.advice.chains import Trial
from mcmcdebug.advice.draws import separate_modes
from mcmcdebug.advice.runs import Run
from mcmcdebug.errors import Skip
from mcmcdebug.results import Entry, Finding, Plot, Record
from mcmcdebug.sampler import WholeRun
from mcmcdebug.study import Study
from mcmcdebug.values import quoted

# The most suspect columns, which are the only ones given to ArviZ.
MEASURED = 4
# In the short chains, these only call for a longer run.
DOUBTFUL_RHAT, DOUBTFUL_ESS = 1.15, 20
# The longer run, as a multiple of the first.
LONGER = 5
# In that run, these are warned of. A tuned Metropolis update takes 5 to 30 sweeps for each effective draw.
BAD_RHAT, SLOW_SWEEPS = 1.1, 75
# The share of a quantity's variance that lies between stretches of a chain; a free random walk has about 0.85.
CREEPING = 0.7


def run(study: Study) -> Iterator[Record]:
    """Measure R-hat and ESS, and follow up a symptom with experiments."""
    trials, culprit = chains.of_interest(study), chains.culprit(study)
    stuck = [(trial, chain) for trial in trials for chain in trial.runs if trial.lags(chain) and _at_rest(trial, chain)]
    if stuck:
        yield _local_maximum(study, trials, stuck)
        return
    measured = [(trial, found) for trial in trials if (found := agreement.measure(trial.table, MEASURED))]
    if not measured:
        raise Skip("nothing varied from draw to draw, or there were too few draws")
    measured.sort(key=lambda item: (not _doubtful(item[1]), item[1][0].ess))
    doubtful = sum(_doubtful(found) for _, found in measured)
    apart = [item for item in measured[:doubtful] if separate_modes(item[0].table[:, :, item[1][0].column])]
    # The second worst stands for half of the data sets, where the worst may be a freak.
    trial, found = apart[0] if apart else measured[min(doubtful, 2) - 1 if doubtful else 0]
    suspect = bool(apart) or doubtful >= min(2, len(trials))
    if suspect and _may_run_longer(study):
        trial = chains.longer(study, trial, LONGER * chains.sweeps(study))
        found = agreement.measure(trial.table, MEASURED) or found
    total = trial.table.shape[0] * trial.table.shape[1]
    bad = [mixing for mixing in found if suspect and (mixing.rhat > BAD_RHAT or mixing.ess * SLOW_SWEEPS < total)]
    facts = [f"on {trial.name}, {agreement.describe(_label(trial, m), m, total)}" for m in (bad or found)[:3]]
    figure = _paths(trial, (bad or found)[0].column)
    if not bad:
        aligned = ", with labels aligned" if trial.watch.relabellings else ""
        yield Entry(culprit, "passed", f"{facts[0]}{aligned}")
        yield figure
        return
    names = tuple(dict.fromkeys(trial.watch.columns[mixing.column].variable for mixing in bad))
    if separate_modes(trial.table[:, :, bad[0].column]):
        message = f"the chains stay in different modes of {quoted(names)}"
        remedy = "no one start will do, since the modes are of like height: use tempering, or add a move between them"
        facts.append("each chain mixes well where it is, and a longer run did not bring them together")
    else:
        message = f"the chains mix slowly in {quoted(names)}"
        remedy = (
            "tune the steps; update correlated variables as a block, collapse them or reparameterise; or run far longer"
        )
        facts.append("no chain moves freely and yet rests below the others, as one in a local maximum would")
    if len(trials) > 1:
        facts.append(f"the first, shorter chains were in doubt on {doubtful} of {len(trials)} data sets")
    yield _finding(culprit, message, remedy, names, facts, (figure,))


def _doubtful(found: list[Mixing]) -> bool:
    return any(mixing.rhat > DOUBTFUL_RHAT or mixing.ess < DOUBTFUL_ESS for mixing in found)


def _may_run_longer(study: Study) -> bool:
    fits = study.settings.fits
    return not isinstance(study.rig.sampler, WholeRun) or fits is None or fits >= chains.DATA_SETS * chains.STARTS + 2


def _at_rest(trial: Trial, chain: Run) -> bool:
    """Tell whether a chain moves about freely, yet has stopped climbing."""
    assert chain.levels is not None
    half = len(chain.levels) // 2
    late, shares = chain.levels[half:], [agreement.suspicion(chain.table[None, half:])]
    shares += [agreement.suspicion(other.draws[None]) for other in trial.runs if not trial.lags(other)]
    # Something that creeps in this chain and in the good ones too is slow wherever it is.
    if np.median(shares[1:] or [0 * shares[0]], axis=0)[shares[0] > CREEPING].max(initial=0) > CREEPING:
        return False
    return bool(np.isfinite(late).all() and (np.diff(late) != 0).mean() > 0.1 and not levels.drift(late))


def _local_maximum(study: Study, trials: Sequence[Trial], stuck: list[tuple[Trial, Run]]) -> Finding:
    trial, chain = stuck[0]
    assert chain.settled is not None
    best = max(float(np.median(other.settled)) for other in trial.runs if other.settled is not None)
    best = best if trial.level is None else max(best, trial.level)
    facts = [
        f"on {trial.name}, a chain rests {best - np.median(chain.settled):,.3g} below the log joint that it should "
        f"reach, and was still there after {len(chain.table):,} iterations",
        f"{len(stuck)} of {sum(len(t.searches) for t in trials)} chains are stuck, on "
        f"{len({t.name for t, _ in stuck})} of {len(trials)} data sets",
    ]
    remedy = "start nearer to plausible values, anneal, or add block or split-merge moves"
    if not isinstance(study.rig.sampler, WholeRun):
        sentences, worked = remedies.try_remedies(study, trial, chain)
        facts += sentences
        remedy = f"what worked every time: {'; '.join(worked)}" if worked else f"no remedy worked every time: {remedy}"
    columns = agreement.suspects(trial.table, MEASURED)
    names = tuple(dict.fromkeys(trial.watch.columns[column].variable for column in columns))
    figures = tuple(_paths(trial, column) for column in columns[:1])
    return _finding(chains.culprit(study), "chains get stuck in a local maximum", remedy, names, facts, figures)


def _finding(
    culprit: str, message: str, remedy: str, names: tuple[str, ...], facts: list[str], figures: tuple[Plot, ...]
) -> Finding:
    return Finding(
        severity="warning",
        kind="search",
        check="mixing",
        culprit=culprit,
        message=message,
        help=remedy,
        variables=names,
        evidence=tuple(facts),
        plots=figures,
    )


def _label(trial: Trial, mixing: Mixing) -> str:
    return trial.watch.columns[mixing.column].label


def _paths(trial: Trial, column: int) -> Plot:
    caption = (
        f"The quantity that mixes worst on {trial.name}. Chains that mix well cross each other's range many times; "
        "slow ones wander apart; one in a local maximum keeps to a band of its own."
    )
    traces = {label: chain.table[:, column] for label, chain in zip(trial.labels, trial.runs, strict=True)}
    truth = None if trial.truth is None else float(trial.watch.row(trial.truth)[column])
    return plots.paths(trial.watch.columns[column].label, traces, caption, truth)
