"""Judge R-hat and the effective sample sizes of saved draws, setting aside what only a switch of labels explains."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcmcdebug.chains import causes, diagnosis, plots
from mcmcdebug.chains.diagnosis import APART_RHAT, GOOD_ESS, GOOD_RHAT, Cause, Quantity
from mcmcdebug.chains.prior import WATCHED
from mcmcdebug.chains.readers.columns import array_name
from mcmcdebug.chains.readers.reading import Reading
from mcmcdebug.chains.saved import survey
from mcmcdebug.chains.saved.survey import BAD, Arrays, Limits, Suspect, Trace
from mcmcdebug.core import convergence
from mcmcdebug.core.errors import Skip
from mcmcdebug.core.results import Entry, Finding, Plot, Record, Severity, note
from mcmcdebug.core.values import quoted
from mcmcdebug.structure.model.symmetry import MOST_LABELS, numbered_groups

# Healthy Metropolis and Gibbs chains often miss these by chance, so missing them is only a note.
GOOD = Limits(GOOD_RHAT, GOOD_ESS, GOOD_ESS)
# Hamiltonian chains are held to what Stan and ArviZ ask, as their draws should be nearly independent.
HAMILTONIAN_ESS_PER_CHAIN = 100
# Every variable has a row. Further coordinates fill the table up to this many, which a terminal shows whole.
ROWS = 12

_AFTER_DIVERGENCES = "mend the divergences before you run longer"
_CAPTION = "Chains that mix well overlap, and cross each other's range many times."
# Sorting overlapping components blurs a fault in one of them, so it proves nothing. Sorted draws of one distribution
# lie at most 1.4 of their sd apart; components this far apart are distinct.
DISTINCT = 2.0


@dataclass(frozen=True)
class Measured:
    """`ranked` is every coordinate that varies; `quantities`, those that were measured, worst first."""

    ranked: list[Suspect]
    quantities: list[Quantity]
    switched: list[str]


def measure(reading: Reading) -> Measured:
    """Measure the chains, once for all the checks."""
    arrays = survey.with_density(reading.fullest)
    ranked = survey.suspects(arrays)
    quantities = survey.measure(arrays, ranked)
    if reading.fullest.n_chains < len(reading.chains):
        arrays, quantities = _with_short_chains(reading, quantities)
    return Measured(ranked, quantities, _switched(arrays, list(filter(BAD.broken_by, quantities))))


def records(reading: Reading, measured: Measured) -> Iterator[Record]:
    """Yield one finding for all that falls short, with a row and a trace for each variable."""
    if reading.fullest.n_draws < convergence.FEWEST_DRAWS:
        raise Skip(f"R-hat needs at least {convergence.FEWEST_DRAWS} draws in each chain")
    if not measured.quantities:
        raise Skip("nothing in these draws is finite and varies")
    if measured.switched:
        yield _switching(measured.switched)
    if len(reading.chains) == 1:
        yield Entry("other starts", "skipped", "one chain was compared with itself; it cannot show a missed mode")
    yield from _judged(reading, measured)


def _judged(reading: Reading, measured: Measured) -> Iterator[Record]:
    judged = [quantity for quantity in measured.quantities if quantity.variable not in measured.switched]
    if bad := list(filter(_limits(reading).broken_by, judged)):
        yield Entry("sampler", "warned", f"at worst, {bad[0]}")
        yield _finding("warning", bad, reading, measured)
    elif not judged:
        yield Entry("sampler", "passed", "the sorted draws mix well")
    else:
        yield Entry("sampler", "passed", f"at worst, {judged[0]}{_scope(measured)}")
        weak = list(filter(GOOD.broken_by, judged))
        yield _finding("note", weak, reading, measured) if weak else _plot(reading, judged[0])


def _limits(reading: Reading) -> Limits:
    if not reading.chains[0].statistics.keys() & {"diverging", "depth"}:
        return BAD
    return Limits(GOOD_RHAT, HAMILTONIAN_ESS_PER_CHAIN * reading.fullest.n_chains, BAD.tail)


def _diverged(reading: Reading) -> bool:
    return any(block.statistics["diverging"].any() for block in reading.blocks if "diverging" in block.statistics)


def _with_short_chains(reading: Reading, quantities: list[Quantity]) -> tuple[survey.Arrays, list[Quantity]]:
    """Chains too short to add to the effective sample size can still show that they are somewhere else."""
    arrays = survey.with_density(reading.draws)
    known = {quantity.label for quantity in quantities if BAD.broken_by(quantity)}
    apart = {q.label: q for q in survey.measure(arrays) if q.rhat > APART_RHAT and q.label not in known}
    if not apart:
        return survey.with_density(reading.fullest), quantities
    return arrays, diagnosis.worst_first([*apart.values(), *(q for q in quantities if q.label not in apart)])


def _scope(measured: Measured) -> str:
    if len(measured.quantities) == len(measured.ranked):
        return ""
    return f" (of {len(measured.ranked):,} coordinates, the {len(measured.quantities):,} most suspect were measured)"


def _rows(short: list[Quantity]) -> list[Quantity]:
    leaders = list({array_name(quantity.variable): quantity for quantity in reversed(short)}.values())
    others = [quantity for quantity in short if quantity not in leaders]
    return diagnosis.worst_first(leaders + others[: max(ROWS - len(leaders), 0)])


def _finding(severity: Severity, short: list[Quantity], reading: Reading, measured: Measured) -> Finding:
    rows = _rows(short)
    diverged = _diverged(reading)
    found = [] if severity == "note" or diverged else _causes(reading, rows, short, measured)
    code, message, remedy = _words(severity, rows, found)
    count = f"{len(short):,} of the {len(measured.quantities):,} quantities measured fall short{_scope(measured)}"
    if len(rows) < len(short):
        count += "; the table has the worst of each variable"
    points = plots.MOST_POINTS if len(rows) <= ROWS else plots.MOST_POINTS // 2
    return Finding(
        severity=severity,
        kind="search",
        code=code,
        culprit="sampler",
        message=message,
        help=remedy,
        variables=tuple(dict.fromkeys(q.variable for q in short if q.variable in reading.fullest.values)),
        evidence=(
            str(short[0]),
            *(cause.fact for cause in found[: diagnosis.MOST_CAUSES]),
            count,
            diagnosis.HOW_TO_READ,
        ),
        tables=(diagnosis.table("Worst first", rows, found, _AFTER_DIVERGENCES if diverged else None),),
        plots=tuple(_plot(reading, quantity, points) for quantity in rows),
    )


def _causes(reading: Reading, rows: list[Quantity], short: list[Quantity], measured: Measured) -> list[Cause]:
    arrays, variables = reading.fullest.values, dict[str, list[Quantity]]()
    # In the order of their columns, so that arrays of one shape line up. Of a large one, the most suspect are kept.
    suspects: dict[str, list[Suspect]] = {}
    for suspect in measured.ranked:
        if suspect.variable in arrays:
            suspects.setdefault(array_name(suspect.variable), []).append(suspect)
    for name, some in suspects.items():
        variables[name] = [survey.quantity(arrays, suspect) for suspect in sorted(some[:WATCHED], key=lambda s: s[1:])]
    slow = [quantity for quantity in rows if quantity.variable in arrays and not quantity.apart]
    return causes.find(slow, variables, [quantity for quantity in short if quantity.variable in arrays])


def _names(quantities: list[Quantity]) -> list[str]:
    """Return the variables, by the names of their arrays if they are many. The log density only follows them."""
    names = list(dict.fromkeys(quantity.variable for quantity in quantities))
    names = list(dict.fromkeys(map(array_name, names))) if len(names) > 3 else names
    return [name for name in names if name != survey.LOG_DENSITY]


def _words(severity: Severity, rows: list[Quantity], found: list[Cause]) -> tuple[str, str, str]:
    """Return the code, the headline and the remedy."""
    if severity == "note":
        names = quoted(_names(rows)) or survey.LOG_DENSITY
        return "short_run", f"{names} would gain from a longer run", "run longer before you quote intervals"
    apart = _names([quantity for quantity in rows if quantity.apart])
    slow = [name for name in _names(rows) if name not in apart]
    if not apart and not slow:
        (apart if rows[0].apart else slow).append(survey.LOG_DENSITY)
    code, message = diagnosis.headline(apart, slow)
    return code, message, f"do not rely on these estimates yet: {diagnosis.advice(rows, found)}"


def _switching(names: list[str]) -> Finding:
    return note(
        kind="model",
        code="label_switching",
        culprit="model",
        message=f"the labels of {quoted(names)} seem to switch",
        help="align or sort the components before averaging, or break the symmetry in the prior",
        variables=tuple(names),
        evidence=("the chains disagree as they stand, and agree once each draw's components are sorted",),
    )


def _plot(reading: Reading, quantity: Quantity, points: int = plots.MOST_POINTS) -> Plot:
    # Chains that are shorter than the quantity's were left out of it.
    length = quantity.chains.shape[1]
    names = [name for name, chain in zip(reading.names, reading.chains, strict=True) if chain.length >= length]
    trace = Trace(quantity.variable, quantity.label, list(quantity.chains.astype(float)), names)
    return trace.plot(_CAPTION, points=points)


class View(NamedTuple):
    """Draws in a form that would not change with the labels. `telling` is whether it shows distinct components."""

    draws: NDArray[Any]
    telling: bool


def _switched(arrays: Arrays, bad: list[Quantity]) -> list[str]:
    """Return the variables of `bad`, if every one of them mixes well once labels are set aside."""
    if len(bad) < 2:  # a switch moves at least two coordinates
        return []
    names = {quantity.variable for quantity in bad}
    telling = False
    for array in _grouped(arrays, names):
        view = next(filter(_mixes, _label_free(array)), None)
        if view is None:
            return []
        telling |= view.telling
    return [name for name in arrays if name in names] if telling else []


def _mixes(view: View) -> bool:
    return not any(map(BAD.broken_by, survey.measure({"view": view.draws})))


def _grouped(arrays: Arrays, names: set[str]) -> Iterator[NDArray[Any]]:
    """Yield the named variables, with numbered ones such as mu1 and mu2 stacked as one array."""
    alone = set(names)
    for group in numbered_groups(list(arrays)):
        if alone & set(group) and len({arrays[name].shape for name in group}) == 1:
            alone -= set(group)
            yield np.stack([arrays[name] for name in group], axis=-1)
    yield from (arrays[name] for name in sorted(alone))


def _label_free(array: NDArray[Any]) -> Iterator[View]:
    """Yield a view for each way in which a variable could hold labels."""
    for axis in range(2, array.ndim):
        if 1 < array.shape[axis] <= MOST_LABELS:
            yield _sorted(array, axis)
    if array.ndim == 2 and array.min() >= 0 and array.max() <= 1:
        # A lone weight that visits p and 1 - p may just have two modes.
        yield View(np.minimum(array, 1.0 - array), telling=False)
    table = survey.flat(array)
    if table.shape[2] > 2 and (array == array.astype(float).round()).all():
        yield View(table[:, :, 1:] == table[:, :, :-1], telling=True)


def _sorted(array: NDArray[Any], axis: int) -> View:
    ordered = np.moveaxis(np.sort(array, axis=axis), axis, -1).astype(float)
    centres, spreads = ordered.mean(axis=(0, 1)), ordered.std(axis=(0, 1))
    distinct = np.diff(centres) > DISTINCT * (spreads[..., 1:] + spreads[..., :-1]) / 2
    return View(ordered, bool(distinct.any()))
