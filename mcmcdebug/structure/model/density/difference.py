"""Say how ``log_joint`` differs from the density of ``simulate``, by finding the term that accounts for every gap."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mcmcdebug.core.results import Table
from mcmcdebug.core.values import Case, Floats, coordinate, differs, flatten
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.structure.model.density.comparison import Outcome
from mcmcdebug.structure.model.density.density import SimulatedDensity
from mcmcdebug.structure.model.density.moves import Pair
from mcmcdebug.structure.model.density.replay import Slot

# A term accounts for the gaps if it leaves less than this share of them.
LEFT_OVER = 1e-4
# What a slip in an exponent, a rate or a normalising constant adds to a log density.
_SIMPLE: dict[str, Callable[[Floats], Any]] = {
    "log({})": np.log,
    "{}": np.positive,
    "{}**2": np.square,
    "1 / {}": np.reciprocal,
    "log(1 - {})": lambda x: np.log1p(-x),
}


class Account(NamedTuple):
    """One explanation of the gaps, and the draw that it is about, if it is about one."""

    fact: str
    help: str | None = None
    mistake: str | None = None
    slot: Slot | None = None


@dataclass(frozen=True)
class Difference:
    """`slots` are the draws whose terms involve the variable, the likeliest to differ first.

    `terms` has the change in the term of each, for every pair of states.
    """

    facts: tuple[str, ...]
    table: Table
    slots: tuple[Slot, ...]
    involves_data: bool
    help: str | None
    mistake: str | None
    terms: dict[Slot, Floats]


def explain(user: UserCode, name: str, outcome: Outcome) -> Difference:
    """Describe the gaps of a variable on which the two disagree."""
    density, pairs = outcome.density, outcome.pairs
    assert density is not None
    gaps = np.array([pair.gap for pair in pairs])
    worst = int(np.abs(gaps).argmax())
    terms = _by_draw(density, pairs, density.terms)
    involves_data = _involves_data(user, density, pairs[worst], pairs)
    if involves_data:
        generic = Account("the gap depends on the data, so it lies in the likelihood")
    else:
        generic = Account("the gap is the same whatever the data, so it lies in a prior or a normalising constant")
    account = next(_accounts(name, density, pairs, terms), generic)
    slots = sorted(
        {*terms, *_own_slots(density, pairs[worst])}, key=lambda slot: slot.span.start, reverse=involves_data
    )
    slots.sort(key=lambda slot: slot is not account.slot)
    differing = f"{sum(pair.differs for pair in pairs)} of {len(pairs)}"
    fact = f"`log_joint` differs from the density of what `simulate` draws at {differing} values of `{name}`"
    rows = [(f"{slot} of simulate", f"{changes[worst]:+.4f}") for slot, changes in terms.items()]
    rows += [
        ("simulate, in all", f"{pairs[worst].by_simulate:+.4f}"),
        ("log_joint", f"{pairs[worst].by_log_joint:+.4f}"),
    ]
    table = Table(f"The log density when {_move(name, pairs[worst])}", ("", "change"), tuple(rows))
    return Difference((fact, account.fact), table, tuple(slots), involves_data, account.help, account.mistake, terms)


def _own_slots(density: SimulatedDensity, pair: Pair) -> list[Slot]:
    """Return the draws that a move changes. Their term need not change, as under a flat prior."""
    moved = differs(_outputs(density, pair.before), _outputs(density, pair.after))
    draws = set(density.direct[0][moved[density.direct[1]]].tolist())
    draws.update(*(link.draws.tolist() for link in density.links if moved[link.outputs].any()))
    return [slot for slot in density.probe.slots if not draws.isdisjoint(slot.indices)]


def _outputs(density: SimulatedDensity, case: Case) -> Floats:
    outputs = density.probe.layout(case)
    assert outputs is not None
    return outputs


def _accounts(
    name: str, density: SimulatedDensity, pairs: tuple[Pair, ...], terms: dict[Slot, Floats]
) -> Iterator[Account]:
    """Yield what accounts for the gaps, the most telling first."""
    gaps, remedy = np.array([pair.gap for pair in pairs]), _remedy(name, pairs)
    for slot, changes in terms.items():
        if _is(_multiple(gaps, changes), -1):
            advice = f"add the log density of {slot}, or take that draw out of `simulate`"
            yield Account(f"`log_joint` has no term in `{name}` for {slot}", advice, "missing term", slot)
    summed = density.hidden or density.integrates is not None
    jacobians = {} if summed else _by_draw(density, pairs, lambda c: density.solve(_outputs(density, c)).corrections)
    for slot, changes in jacobians.items():
        if slot.form != "score" and _is(_multiple(gaps, changes), -1) and not _is_scale_of_data(density, slot):
            fact = f"`simulate` transforms {slot}, and the gap is just the Jacobian of that"
            advice = remedy or f"`log_joint` must be the density of `{name}` itself: add log |d draw / d {name}|"
            yield Account(fact, advice, "missing Jacobian", slot)
    for slot, changes in terms.items():
        if multiple := _multiple(gaps, changes):
            fact = f"in `{name}`, the term of `log_joint` for {slot} is {1 + multiple:.4g} times that of `simulate`"
            yield Account(fact, "compare the two scales: sd, variance or precision? rate or scale?", slot=slot)
    if remedy:
        yield Account("the whole gap is one term", remedy)


def _remedy(name: str, pairs: tuple[Pair, ...]) -> str:
    """Name the term that would close the gap, if it is a multiple of a simple function of the variable."""
    gaps = np.array([pair.gap for pair in pairs])
    ends = [[flatten(case.params[name]) for case in (pair.before, pair.after)] for pair in pairs]
    for form, function in _SIMPLE.items():
        changes = np.array([np.where(old == new, 0.0, function(new) - function(old)).sum() for old, new in ends])
        if multiple := _multiple(gaps, changes):
            term = form.format(name) if not np.ndim(pairs[0].before.params[name]) else f"sum({form.format(name)})"
            sign = "-" if multiple > 0 else "+"
            return f"to match `simulate`, `log_joint` needs `{sign} {abs(multiple):.4g} * {term}`"
    return ""


def _multiple(gaps: Floats, changes: Floats) -> float | None:
    """Return c if the gaps are c times the changes."""
    multiple = float(gaps @ changes / (changes @ changes))
    return multiple if np.linalg.norm(gaps - multiple * changes) < LEFT_OVER * np.linalg.norm(gaps) else None


def _is(multiple: float | None, value: float) -> bool:
    return multiple is not None and abs(multiple - value) < 10 * LEFT_OVER


def _is_scale_of_data(density: SimulatedDensity, slot: Slot) -> bool:
    """In `y = m + s * z`, people think of the factor 1 / s as a normalising constant, and not as a Jacobian."""
    return any(slot.span.start in link.draws and link.fixed is None for link in density.links)


def _by_draw(
    density: SimulatedDensity, pairs: tuple[Pair, ...], shares: Callable[[Case], Floats]
) -> dict[Slot, Floats]:
    """Return how the draws of each line change in each pair, where they do. A line goes by its first slot."""
    changes = np.array([shares(pair.after) - shares(pair.before) for pair in pairs])
    firsts: dict[str, Slot] = {}
    totals: dict[Slot, Floats] = defaultdict(lambda: np.zeros(len(pairs)))
    for slot in density.probe.slots:
        totals[firsts.setdefault(str(slot), slot)] += changes[:, slot.span].sum(axis=1)
    return {slot: total for slot, total in totals.items() if np.abs(total).max() > 1e-9}


def _involves_data(user: UserCode, density: SimulatedDensity, pair: Pair, others: tuple[Pair, ...]) -> bool:
    for data in (other.before.data for other in others[:6]):
        before, after = Case(pair.before.params, data), Case(pair.after.params, data)
        levels = [user.log_joint_or_nan(*after), user.log_joint_or_nan(*before), density(*after), density(*before)]
        if abs(np.dot(levels, [1, -1, -1, 1]) - pair.gap) > LEFT_OVER * abs(pair.gap) + 1e-7 * np.abs(levels).max():
            return True
    return False


def _move(name: str, pair: Pair) -> str:
    old, new = (flatten(case.params[name]) for case in (pair.before, pair.after))
    changed = np.flatnonzero(old != new)
    if len(changed) > 1:
        return f"{name} moves"
    where = coordinate(name, np.shape(pair.before.params[name]), int(changed[0]))
    return f"{where} goes from {old[changed[0]]:.5g} to {new[changed[0]]:.5g}"
