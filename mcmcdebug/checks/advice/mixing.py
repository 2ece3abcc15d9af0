"""Do the chains mix, and if not, is it a local maximum or are they slow?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mcmcdebug.chains import causes, diagnosis, levels, plots
from mcmcdebug.chains.diagnosis import Cause, Quantity
from mcmcdebug.chains.running import acceptance, chainsets, divergences, remedies
from mcmcdebug.chains.running.chainsets import ChainSet
from mcmcdebug.chains.running.runs import Run
from mcmcdebug.checks.check import Check, Explanation
from mcmcdebug.core.errors import Skip
from mcmcdebug.core.results import Entry, Finding, Plot, Record, note, warning
from mcmcdebug.core.sampler import WholeRun
from mcmcdebug.execution.context import Context

# The most suspect columns, which are the only ones given to ArviZ.
MEASURED = 4
# In the short chains, these only call for a longer run.
DOUBTFUL_RHAT, DOUBTFUL_ESS = 1.15, 20
# With less than these shares of the variance between half chains and between stretches, R-hat is under about 1.1 and
# the effective sample size over 35.
BETWEEN_HALVES, BETWEEN_STRETCHES = 0.15, 0.45
# The longer run, as a multiple of the first.
LONGER = 5
# In that run, these are warned of. A tuned Metropolis update takes 5 to 30 sweeps for each effective draw.
BAD_RHAT, SLOW_SWEEPS = 1.1, 75
# From this many sweeps, a remedy that can be named is worth a note.
SLUGGISH_SWEEPS = 20
# The share of a quantity's variance that lies between stretches of a chain; a free random walk has about 0.85.
CREEPING = 0.7


def run(context: Context) -> Iterator[Record]:
    """Measure R-hat and ESS, and follow up a symptom with experiments."""
    yield from divergences.records(context)
    chain_sets, culprit = chainsets.of_interest(context), context.user.whole
    if stuck := _stuck(chain_sets):
        yield Entry(culprit, "warned", f"{len(stuck)} of the chains stayed in a local maximum")
        yield _local_maximum(context, chain_sets, stuck)
        return
    if "mixing" not in context.settings.named and all(map(_plainly_mixes, chain_sets)):
        text = f"on {len(chain_sets)} simulated data sets, under {BETWEEN_HALVES:.0%} of each quantity's variance"
        yield Entry(culprit, "passed", f"{text} lies between the halves of the chains")
        yield _paths(chain_sets[0], chain_sets[0].suspects[0])
        return
    measured = _measured(chain_sets)
    chain_set, suspect = _telling(measured, len(chain_sets))
    if suspect and _may_run_longer(context):
        longer = chainsets.longer(context, chain_set, LONGER * chainsets.sweeps(context))
        chain_set = longer if _most_suspect(longer) else chain_set
    if suspect and (bad := _bad_quantities(chain_set)):
        yield Entry(culprit, "warned", _fact(chain_set, bad[0]))
        yield _slow(context, chain_set, bad, sum(map(_is_doubtful, measured)), len(chain_sets))
    else:
        worst = _most_suspect(chain_set)[0]
        yield Entry(culprit, "passed", _fact(chain_set, worst))
        yield _paths(chain_set, worst)
        if suspect:
            yield from _could_be_faster(context, chain_set)


def _stuck(chain_sets: Sequence[ChainSet]) -> list[tuple[ChainSet, Run]]:
    chains = [(chain_set, chain) for chain_set in chain_sets for chain in chain_set.runs]
    return [(chain_set, chain) for chain_set, chain in chains if chain_set.lags(chain) and _at_rest(chain_set, chain)]


def _plainly_mixes(chain_set: ChainSet) -> bool:
    """On simulated data the figures themselves matter little, and ArviZ takes longer to load than a small check."""
    if chain_set.truth is None:
        return False
    halves, stretches = (diagnosis.suspicion(chain_set.table, n).max(initial=-1) for n in (2, diagnosis.BATCHES))
    return bool(0 <= halves < BETWEEN_HALVES and stretches < BETWEEN_STRETCHES)


def _measured(chain_sets: Sequence[ChainSet]) -> list[ChainSet]:
    """Return the data sets on which something varies, the worst first."""
    if measured := list(filter(_most_suspect, chain_sets)):
        return sorted(measured, key=lambda one: (not _is_doubtful(one), _most_suspect(one)[0].bulk))
    watch = chain_sets[0].watch
    but = " but labels or signs" if watch.relabellings or watch.unsigned else ""
    raise Skip(f"nothing{but} varied from draw to draw, or there were too few draws")


def _most_suspect(chain_set: ChainSet) -> list[Quantity]:
    """Return the quantities that are measured, the smallest ESS first."""
    found = (quantity for quantity in chain_set.suspects[:MEASURED] if not np.isnan(quantity.bulk))
    return sorted(found, key=lambda quantity: quantity.bulk)


def _is_doubtful(chain_set: ChainSet) -> bool:
    """Tell whether a longer run is called for."""
    return any(quantity.rhat > DOUBTFUL_RHAT or quantity.bulk < DOUBTFUL_ESS for quantity in _most_suspect(chain_set))


def _telling(measured: list[ChainSet], data_sets: int) -> tuple[ChainSet, bool]:
    """Choose the data set to report on, and tell whether it is under suspicion."""
    doubtful = list(filter(_is_doubtful, measured))
    if apart := next((one for one in doubtful if _most_suspect(one)[0].apart), None):
        return apart, True
    # The second worst stands for half of the data sets, where the worst may be a freak.
    needed = min(2, data_sets)
    if len(doubtful) >= needed:
        return doubtful[needed - 1], True
    return measured[0], False


def _bad_quantities(chain_set: ChainSet) -> list[Quantity]:
    """Return the most suspect that mix badly and, if any do, the worst of each other variable that does."""
    chosen = list(filter(_is_bad, _most_suspect(chain_set)))
    return list(dict.fromkeys(chosen + _bad_leaders(chain_set))) if chosen else []


def _is_bad(quantity: Quantity) -> bool:
    return quantity.rhat > BAD_RHAT or quantity.bulk * SLOW_SWEEPS < quantity.chains.size


def _bad_leaders(chain_set: ChainSet) -> list[Quantity]:
    """Return the most suspect quantity of each variable, if it mixes badly."""
    leaders: dict[str, Quantity] = {}
    for quantity in chain_set.suspects:
        leaders.setdefault(quantity.variable, quantity)
    return list(filter(_is_bad, leaders.values()))


def _slow(context: Context, chain_set: ChainSet, bad: list[Quantity], doubtful: int, data_sets: int) -> Finding:
    apart = _variables([quantity for quantity in bad if quantity.apart])
    code, message = diagnosis.headline(apart, (name for name in _variables(bad) if name not in apart))
    found = _causes(context, chain_set, [quantity for quantity in bad if not quantity.apart])
    facts = [_fact(chain_set, bad[0]), *(cause.fact for cause in found[: diagnosis.MOST_CAUSES])]
    if apart:
        facts.append("each chain mixes well where it is, and a longer run did not bring them together")
    if context.user.model.log_joint is None and not bad[0].continuous:
        facts.append("with no density, labels could not be aligned: if these are labels, they may only be switching")
    if data_sets > 1:
        facts.append(f"shorter chains also looked slow on {doubtful} of {data_sets} simulated data sets")
    remedy = diagnosis.advice(bad, found)
    finding = warning(code=code, culprit=context.user.whole, message=message, help=remedy, evidence=tuple(facts))
    return _with_figures(finding, chain_set, bad, found)


def _could_be_faster(context: Context, chain_set: ChainSet) -> Iterator[Finding]:
    """Chains that are sluggish, and no worse, get a note if there is a remedy to name."""
    slow = [one for one in _most_suspect(chain_set) if one.bulk * SLUGGISH_SWEEPS < one.chains.size]
    if slow and (known := _causes(context, chain_set, slow)):
        first = next(filter(known[0].covers, slow))
        message = f"`{first.name}` could mix faster: {known[0].brief}"
        facts = _fact(chain_set, first), known[0].fact
        finding = note(code="sluggish", culprit=context.user.whole, message=message, help=known[0].help, evidence=facts)
        yield _with_figures(finding, chain_set, [first], known)


def _causes(context: Context, chain_set: ChainSet, slow: list[Quantity]) -> list[Cause]:
    """Bad steps come first: until they are mended, the draws show little of the posterior's shape."""
    found = list(acceptance.bad_steps(context, slow))
    summaries = {column.label for column in chain_set.watch.columns if column.place is None}
    ranked = [quantity for quantity in chain_set.suspects if quantity.label not in summaries]
    variables: dict[str, list[Quantity]] = {name: [] for name in _variables(ranked)}
    for quantity in sorted(ranked, key=chain_set.quantities.index):
        variables[quantity.variable].append(quantity)
    rest = [quantity for quantity in slow if quantity in ranked and not any(cause.covers(quantity) for cause in found)]
    return found + causes.find(rest, variables, ranked)


def _may_run_longer(context: Context) -> bool:
    fits = context.settings.fits
    return (
        not isinstance(context.user.sampler, WholeRun)
        or fits is None
        or fits >= chainsets.DATA_SETS * chainsets.STARTS + 2
    )


def _at_rest(chain_set: ChainSet, chain: Run) -> bool:
    """Tell whether a chain moves about freely, yet has stopped climbing."""
    assert chain.levels is not None
    half = len(chain.levels) // 2
    late, shares = chain.levels[half:], [diagnosis.suspicion(chain.table[None, half:])]
    shares += [diagnosis.suspicion(other.draws[None]) for other in chain_set.runs if not chain_set.lags(other)]
    # Something that creeps in this chain and in the good ones too is slow wherever it is.
    if np.median(shares[1:] or [0 * shares[0]], axis=0)[shares[0] > CREEPING].max(initial=0) > CREEPING:
        return False
    return bool(np.isfinite(late).all() and (np.diff(late) != 0).mean() > 0.1 and not levels.drift(late))


def _local_maximum(context: Context, chain_sets: Sequence[ChainSet], stuck: list[tuple[ChainSet, Run]]) -> Finding:
    chain_set, chain = stuck[0]
    facts = [
        f"on {chain_set.name}, a chain rests {_gap(chain_set, chain):,.3g} below the log joint that it should "
        f"reach, and was still there after {len(chain.table):,} iterations",
        f"{len(stuck)} of {sum(len(t.searches) for t in chain_sets)} chains are stuck, on "
        f"{len({t.name for t, _ in stuck})} of {len(chain_sets)} data sets",
    ]
    remedy = "start nearer to plausible values, anneal, or add block or split-merge moves"
    if not isinstance(context.user.sampler, WholeRun):
        sentences, worked = remedies.try_remedies(context, chain_set, chain)
        facts += sentences
        remedy = f"what worked every time: {'; '.join(worked)}" if worked else f"no remedy worked every time: {remedy}"
    message, culprit = "chains get stuck in a local maximum", context.user.whole
    finding = warning(code="local_maximum", culprit=culprit, message=message, help=remedy, evidence=tuple(facts))
    # Labels that follow a stuck mean disagree more sharply than it does, and must not crowd it out.
    shown = _bad_leaders(chain_set) or chain_set.suspects[:MEASURED]
    return _with_figures(finding, chain_set, shown, each="start better, or anneal")


def _gap(chain_set: ChainSet, chain: Run) -> float:
    assert chain.settled is not None
    reached = [float(np.median(other.settled)) for other in chain_set.runs if other.settled is not None]
    if chain_set.level is not None:
        reached.append(chain_set.level)
    return max(reached) - float(np.median(chain.settled))


def _with_figures(
    finding: Finding, chain_set: ChainSet, shown: list[Quantity], found: Sequence[Cause] = (), each: str | None = None
) -> Finding:
    """Add a row and a trace for each quantity. `each` is the remedy for every row, unless each has its own."""
    rows = diagnosis.worst_first(shown)
    return replace(
        finding,
        kind="search",
        variables=_variables(shown),
        evidence=(*finding.evidence, diagnosis.HOW_TO_READ),
        tables=(diagnosis.table(f"On {chain_set.name}, worst first", rows, found, each),) if rows else (),
        plots=tuple(_paths(chain_set, quantity) for quantity in rows),
    )


def _variables(quantities: list[Quantity]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(quantity.variable for quantity in quantities))


def _aligned(chain_set: ChainSet) -> str:
    return ", with labels or signs aligned" if chain_set.watch.relabellings else ""


def _fact(chain_set: ChainSet, quantity: Quantity) -> str:
    return f"on {chain_set.name}, {quantity}{_aligned(chain_set)}"


def _paths(chain_set: ChainSet, quantity: Quantity) -> Plot:
    caption = (
        f"Chains on {chain_set.name}{_aligned(chain_set)}. Those that mix well cross each other's range many times; "
        "slow ones wander apart; one in a local maximum keeps to a band of its own."
    )
    column = chain_set.quantities.index(quantity)
    traces = {label: chain.table[:, column] for label, chain in zip(chain_set.labels, chain_set.runs, strict=True)}
    truth = None if chain_set.truth is None else float(chain_set.watch.row(chain_set.truth)[column])
    return plots.paths(quantity.label, traces, caption, truth)


CHECK = Check(
    name="mixing",
    run=run,
    explanation=Explanation(
        "Do chains from different starts agree, and how fast do they move?",
        "Compares several chains by R-hat and effective sample size, and tells a chain that is stuck at a local "
        "maximum from one that is only slow. In saved draws it also reads divergences, energy and tree depth.",
        "new = old + rng.normal(0, 0.1)  # modes at -10 and 10: never crosses",
        "Chains that all miss one mode agree with each other, and so do chains that share a bug. Runs that it makes "
        "itself are short, so a sampler that is fine over a long run may get a warning.",
    ),
)
