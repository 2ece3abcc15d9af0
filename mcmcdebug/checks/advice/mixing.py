"""Do the chains mix, and if not, is it a local maximum or are they slow?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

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


class Measured(NamedTuple):
    """The chains on one data set, and their most suspect quantities by column, the smallest ESS first."""

    chain_set: ChainSet
    found: dict[int, Quantity]

    @property
    def worst(self) -> int:
        """The first of those columns."""
        return next(iter(self.found))

    @property
    def doubtful(self) -> bool:
        """Whether a longer run is called for."""
        return any(quantity.rhat > DOUBTFUL_RHAT or quantity.bulk < DOUBTFUL_ESS for quantity in self.found.values())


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
        yield _paths(chain_sets[0], diagnosis.suspects(chain_sets[0].table, 1)[0])
        return
    measured = _measured(chain_sets)
    chosen, suspect = _telling(measured, len(chain_sets))
    if suspect and _may_run_longer(context):
        longer = chainsets.longer(context, chosen.chain_set, LONGER * chainsets.sweeps(context))
        chosen = Measured(longer, _most_suspect(longer) or chosen.found)
    chain_set, found = chosen
    if suspect and (bad := _bad_columns(chain_set, found)):
        doubtful = sum(one.doubtful for one in measured)
        yield Entry(culprit, "warned", _fact(chain_set, bad[0]))
        yield _slow(context, chain_set, bad, doubtful, len(chain_sets))
    else:
        yield Entry(culprit, "passed", _fact(chain_set, chosen.worst))
        yield _paths(chain_set, chosen.worst)
        if suspect:
            yield from _could_be_faster(context, chosen)


def _stuck(chain_sets: Sequence[ChainSet]) -> list[tuple[ChainSet, Run]]:
    chains = [(chain_set, chain) for chain_set in chain_sets for chain in chain_set.runs]
    return [(chain_set, chain) for chain_set, chain in chains if chain_set.lags(chain) and _at_rest(chain_set, chain)]


def _plainly_mixes(chain_set: ChainSet) -> bool:
    """On simulated data the figures themselves matter little, and ArviZ takes longer to load than a small check."""
    if chain_set.truth is None:
        return False
    halves, stretches = (diagnosis.suspicion(chain_set.table, n).max(initial=-1) for n in (2, diagnosis.BATCHES))
    return bool(0 <= halves < BETWEEN_HALVES and stretches < BETWEEN_STRETCHES)


def _measured(chain_sets: Sequence[ChainSet]) -> list[Measured]:
    """Measure each data set on which something varies, and put the worst first."""
    measured = [Measured(chain_set, _most_suspect(chain_set)) for chain_set in chain_sets]
    if measured := [one for one in measured if one.found]:
        return sorted(measured, key=lambda one: (not one.doubtful, one.found[one.worst].bulk))
    watch = chain_sets[0].watch
    but = " but labels or signs" if watch.relabellings or watch.unsigned else ""
    raise Skip(f"nothing{but} varied from draw to draw, or there were too few draws")


def _most_suspect(chain_set: ChainSet) -> dict[int, Quantity]:
    found = ((column, _quantity(chain_set, column)) for column in diagnosis.suspects(chain_set.table, MEASURED))
    return dict(sorted((pair for pair in found if not np.isnan(pair[1].bulk)), key=lambda pair: pair[1].bulk))


def _telling(measured: list[Measured], data_sets: int) -> tuple[Measured, bool]:
    """Choose the data set to report on, and tell whether it is under suspicion."""
    doubtful = [one for one in measured if one.doubtful]
    if apart := next((one for one in doubtful if one.found[one.worst].apart), None):
        return apart, True
    # The second worst stands for half of the data sets, where the worst may be a freak.
    needed = min(2, data_sets)
    if len(doubtful) >= needed:
        return doubtful[needed - 1], True
    return measured[0], False


def _bad_columns(chain_set: ChainSet, found: dict[int, Quantity]) -> list[int]:
    """Return the columns of `found` that mix badly and, if any do, the worst of each other variable that does."""
    chosen = [column for column, quantity in found.items() if _is_bad(quantity)]
    return list(dict.fromkeys(chosen + _bad_leaders(chain_set))) if chosen else []


def _is_bad(quantity: Quantity) -> bool:
    return quantity.rhat > BAD_RHAT or quantity.bulk * SLOW_SWEEPS < quantity.chains.size


def _bad_leaders(chain_set: ChainSet) -> list[int]:
    """Return the most suspect column of each variable, if it mixes badly."""
    table, columns = chain_set.table, chain_set.watch.columns
    leaders: dict[str, int] = {}
    for column in diagnosis.suspects(table, len(columns)):
        leaders.setdefault(columns[column].variable, column)
    return [column for column in leaders.values() if _is_bad(_quantity(chain_set, column))]


def _slow(context: Context, chain_set: ChainSet, bad: list[int], doubtful: int, data_sets: int) -> Finding:
    quantities = [_quantity(chain_set, column) for column in bad]
    apart = list(dict.fromkeys(quantity.variable for quantity in quantities if quantity.apart))
    code, message = diagnosis.headline(apart, (name for name in _variables(chain_set, bad) if name not in apart))
    found = _causes(context, chain_set, [quantity for quantity in quantities if not quantity.apart])
    facts = [_fact(chain_set, bad[0]), *(cause.fact for cause in found[: diagnosis.MOST_CAUSES])]
    if apart:
        facts.append("each chain mixes well where it is, and a longer run did not bring them together")
    if context.user.model.log_joint is None and not quantities[0].continuous:
        facts.append("with no density, labels could not be aligned: if these are labels, they may only be switching")
    if data_sets > 1:
        facts.append(f"shorter chains also looked slow on {doubtful} of {data_sets} simulated data sets")
    remedy = diagnosis.advice(quantities, found)
    finding = warning(code=code, culprit=context.user.whole, message=message, help=remedy, evidence=tuple(facts))
    return _with_figures(finding, chain_set, bad, found)


def _could_be_faster(context: Context, measured: Measured) -> Iterator[Finding]:
    """Chains that are sluggish, and no worse, get a note if there is a remedy to name."""
    chain_set, found = measured
    slow = {column: one for column, one in found.items() if one.bulk * SLUGGISH_SWEEPS < one.chains.size}
    if slow and (known := _causes(context, chain_set, list(slow.values()))):
        first = next(column for column in slow if known[0].covers(slow[column]))
        message = f"`{slow[first].name}` could mix faster: {known[0].brief}"
        facts = _fact(chain_set, first), known[0].fact
        finding = note(code="sluggish", culprit=context.user.whole, message=message, help=known[0].help, evidence=facts)
        yield _with_figures(finding, chain_set, [first], known)


def _causes(context: Context, chain_set: ChainSet, slow: list[Quantity]) -> list[Cause]:
    """Bad steps come first: until they are mended, the draws show little of the posterior's shape."""
    found = list(acceptance.bad_steps(context, slow))
    columns = chain_set.watch.columns
    ranked = [i for i in diagnosis.suspects(chain_set.table, len(columns)) if columns[i].place is not None]
    quantities = {column: _quantity(chain_set, column) for column in ranked}
    variables: dict[str, list[Quantity]] = {name: [] for name in _variables(chain_set, ranked)}
    for column in sorted(ranked):
        variables[columns[column].variable].append(quantities[column])
    rest = [quantity for quantity in slow if not any(cause.covers(quantity) for cause in found)]
    coordinates = {quantity.label for quantity in quantities.values()}
    return found + causes.find([q for q in rest if q.label in coordinates], variables, list(quantities.values()))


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
    columns = _bad_leaders(chain_set) or diagnosis.suspects(chain_set.table, MEASURED)
    return _with_figures(finding, chain_set, columns, each="start better, or anneal")


def _gap(chain_set: ChainSet, chain: Run) -> float:
    assert chain.settled is not None
    reached = [float(np.median(other.settled)) for other in chain_set.runs if other.settled is not None]
    if chain_set.level is not None:
        reached.append(chain_set.level)
    return max(reached) - float(np.median(chain.settled))


def _with_figures(
    finding: Finding, chain_set: ChainSet, columns: list[int], found: Sequence[Cause] = (), each: str | None = None
) -> Finding:
    """Add a row and a trace for each column. `each` is the remedy for every row, if they do not each have their own."""
    by_quantity = {_quantity(chain_set, column): column for column in columns}
    rows = diagnosis.worst_first(list(by_quantity))
    return replace(
        finding,
        kind="search",
        variables=_variables(chain_set, columns),
        evidence=(*finding.evidence, diagnosis.HOW_TO_READ),
        tables=(diagnosis.table(f"On {chain_set.name}, worst first", rows, found, each),) if rows else (),
        plots=tuple(_paths(chain_set, by_quantity[quantity]) for quantity in rows),
    )


def _variables(chain_set: ChainSet, columns: list[int]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(chain_set.watch.columns[column].variable for column in columns))


def _quantity(chain_set: ChainSet, column: int) -> Quantity:
    watched = chain_set.watch.columns[column]
    name = watched.label.strip("|")
    return Quantity(watched.variable, name, chain_set.table[:, :, column], unsigned=name != watched.label)


def _aligned(chain_set: ChainSet) -> str:
    return ", with labels or signs aligned" if chain_set.watch.relabellings else ""


def _fact(chain_set: ChainSet, column: int) -> str:
    return f"on {chain_set.name}, {_quantity(chain_set, column)}{_aligned(chain_set)}"


def _paths(chain_set: ChainSet, column: int) -> Plot:
    caption = (
        f"Chains on {chain_set.name}{_aligned(chain_set)}. Those that mix well cross each other's range many times; "
        "slow ones wander apart; one in a local maximum keeps to a band of its own."
    )
    traces = {label: chain.table[:, column] for label, chain in zip(chain_set.labels, chain_set.runs, strict=True)}
    truth = None if chain_set.truth is None else float(chain_set.watch.row(chain_set.truth)[column])
    return plots.paths(chain_set.watch.columns[column].label, traces, caption, truth)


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
