"""Name the mistake, but only where it accounts for the whole discrepancy in every trial."""

from collections.abc import Iterator, Sequence

import numpy as np

from mcmcdebug.audit.explain.parameters import MOST_SHOWN, by_parameters
from mcmcdebug.audit.explain.plots import clearest
from mcmcdebug.audit.explain.tables import equal, selection, side_by_side, told_apart
from mcmcdebug.audit.measure.calculus import Map
from mcmcdebug.audit.measure.probe import changed
from mcmcdebug.audit.trial import Account, Move, Trial
from mcmcdebug.core.results import Table
from mcmcdebug.core.values import Floats, same

LOG: Map = np.log
LOGIT: Map = lambda x: np.log(x * (1 - x))  # noqa: E731
TERMS: dict[str, Map] = {
    "{}": lambda x: x,
    "{}**2": np.square,
    "log({})": LOG,
    "1 / {}": np.reciprocal,
    "abs({})": np.abs,
}
# The two terms of each family's log density.
FAMILIES = {"normal": ("{}", "{}**2"), "gamma": ("log({})", "{}"), "inverse gamma": ("log({})", "1 / {}")}


def explain(trials: Sequence[Trial], total: int) -> Account:
    """Explain the trials that failed, out of `total`."""
    if total == 1:
        count = "at the first state that was tried"
    elif len(trials) == total:
        count = "in both trials" if total == 2 else f"in all {total} trials"
    else:
        count = f"in {len(trials)} of {total} trials"
    rule = trials[0].rule
    return rule.explain([trial for trial in trials if trial.rule is rule], count)


def of_ratio(trials: Sequence[Trial], count: str) -> Account:
    """Account for the errors of an accept step."""
    plain = Account(f"the log acceptance ratio is off by up to {_worst(trials):.2g} {count}")
    if not any(draw.law.compared or draw.law.discrete for trial in trials for draw in trial.draws):
        plain = Account(f"the log odds of a move against its reverse are off by up to {_worst(trials):.2g} {count}")
    account = next(_hastings(trials, count), None) or _terms(trials, count, drawn=False) or plain
    return account._replace(tables=(_ratio_table(trials),))


def of_level(trials: Sequence[Trial], count: str) -> Account:
    """Account for the errors of a slice step."""
    tables, density = (_ratio_table(trials, "Jacobian"),), trials[0].probe.terms.density
    if any(account.mistake == "missing Jacobian" for account in _hastings(trials, count)):
        evidence = f"it slices on another scale, but the density that it slices lacks the Jacobian, {count}"
        advice = "the missing term is the log of d(variable) / d(sliced value)"
        return Account(evidence, "missing Jacobian", advice, tables)
    account = _terms(trials, count, drawn=False) or Account(
        f"the log chance that a point lies in its slice is off by up to {_worst(trials):.2g} {count}",
        help=f"the level must be the log density minus an exponential draw, and the density must be `{density}`'s",
    )
    return account._replace(tables=tables)


def of_draw(trials: Sequence[Trial], count: str) -> Account:
    """Account for the errors of a direct draw."""
    fitted = by_parameters(trials, count)
    if fitted and fitted.mistake:
        return fitted
    if account := _terms(trials, count, drawn=True):
        return account._replace(tables=fitted.tables, trial=fitted.trial) if fitted else account
    if fitted:
        return fitted
    density = trials[0].probe.terms.density
    return Account(f"the log density of its draws differs from `{density}` by up to {_worst(trials):.2g} {count}")


def of_odds(trials: Sequence[Trial], count: str) -> Account:
    """Account for the errors of a direct discrete draw."""
    moves, tables = [move for trial in trials for move in trial.moves if move.y is not move.x], _odds(trials, "drawn")
    errors, actual = np.array([(move.error, move.actual) for move in moves]).T
    if (factor := _multiple(errors, actual)) is not None:
        return Account(f"its log odds are {1 + factor[0]:.3g} times the right ones, {count}", tables=tables)
    return Account(f"its odds are off by a factor of up to {_factor(trials)}, {count}", tables=tables)


def of_matrix(trials: Sequence[Trial], count: str) -> Account:
    """Account for the errors of a discrete step."""
    return Account(
        f"by its exact transition probabilities, one step changes the posterior odds of a state by a factor of up to "
        f"{_factor(trials)}, {count}",
        tables=_odds(trials, "after one step"),
    )


def _odds(trials: Sequence[Trial], label: str) -> tuple[Table, ...]:
    """Show the probabilities of the states at which the two sides differ most."""
    trial = clearest(trials)
    chances = np.exp([(move.implied, move.actual) for move in trial.moves])
    chances /= chances.sum(axis=0)
    shown = np.argsort(-np.abs(chances[:, 0] - chances[:, 1]))[:MOST_SHOWN]
    states = np.array([move.y for move in trial.moves])
    shown = np.array(sorted(shown, key=lambda index: states[index].tolist()))
    varying = np.flatnonzero(np.ptp(states, axis=0) > 0)
    if not 0 < len(varying) <= 8 or trial.doubt:
        return ()
    names = ", ".join(f"`{trial.probe.name(int(index))}`" for index in varying)
    columns = [" ".join(f"{value:.4g}" for value in states[index, varying]) for index in shown]
    if len(varying) > 1:
        columns = [f"({column.replace(' ', ', ')})" for column in columns]
    rows = {label: chances[shown, 0], trial.probe.terms.implied: chances[shown, 1]}
    return (side_by_side(f"The probabilities of {names}{selection(len(shown), len(states))}", columns, rows),)


def _ratio_table(trials: Sequence[Trial], term: str = "proposal term") -> Table:
    trial = clearest(trials)
    move, title = max(trial.moves, key=lambda move: abs(move.error)), "One move"
    if move.x.shape == move.y.shape and len(moved := changed(move.x, move.y)) == 1:
        title = f"The move of `{trial.probe.name(int(moved[0]))}` from {move.x[moved[0]]:.4g} to {move.y[moved[0]]:.4g}"
    hastings = round(move.hastings or 0.0, 6) + 0.0
    ratios = told_apart(move.implied + hastings, move.actual + hastings)
    rows = ("used", "", "", ratios[0]), ("needed", f"{move.actual:.4g}", f"{hastings:.4g}", ratios[1])
    return Table(title, ("", f"change in {trial.probe.terms.level}", term, "log ratio"), rows)


def _worst(trials: Sequence[Trial]) -> float:
    return max(trial.error for trial in trials)


def _change(moves: Sequence[Move], term: Map) -> Floats:
    """Return the change in a term, summed over the coordinates that moved."""
    if any(move.x.shape != move.y.shape for move in moves):
        return np.full(len(moves), np.nan)
    return np.array([np.sum(term(m.y[i]) - term(m.x[i])) for m in moves for i in [changed(m.x, m.y)]])


def _multiple(errors: Floats, *terms: Floats) -> Floats | None:
    """Return the coefficients if the errors are one fixed sum of the terms, with two measurements to spare."""
    design = np.column_stack(terms)
    if len(errors) < len(terms) + 2 or not np.isfinite(design).all():
        return None
    coefficients = np.asarray(np.linalg.lstsq(design, errors)[0], dtype=np.float64)
    return coefficients if equal(design @ coefficients, errors) else None


def _hastings(trials: Sequence[Trial], count: str) -> Iterator[Account]:
    moves, density = [move for trial in trials for move in trial.moves], trials[0].probe.terms.density
    errors, actual = np.array([m.error for m in moves]), np.array([m.actual for m in moves])
    hastings = np.array([m.hastings or 0.0 for m in moves])
    if equal(errors, -2 * (actual + hastings)) or equal(errors, -2 * actual):
        yield Account(
            f"it accepts by p(old) / p(new) where it should use p(new) / p(old), {count}",
            "inverted ratio",
            f"the log ratio has the sign of {density}(old) - {density}(new)",
        )
    formula, name, what = "log q(old | new) - log q(new | old)", "Hastings term", "the Hastings term of its proposal"
    scales = {"log": (LOG, "log(new / old)"), "logit": (LOGIT, "log(new * (1 - new) / (old * (1 - old)))")}
    for scale, (term, text) in scales.items():
        if equal(hastings, _change(moves, term)):
            formula, name, what = text, "Jacobian", f"the Jacobian of a walk on the {scale} scale"
    known = {
        -1: (f"missing {name}", f"the log ratio lacks {formula}, which is {what}"),
        -2: (f"inverted {name}", f"{what} enters with the wrong sign; the term is {formula}"),
        1: (f"{name} counted twice", f"{what} (for HMC, the kinetic energy) enters twice; the term is {formula}"),
    }
    shown = formula if name == "Jacobian" else f"({formula})"
    for factor, (mistake, advice) in known.items():
        if len(moves) > 1 and equal(errors, factor * hastings):
            yield Account(f"the log acceptance ratio is off by {factor:+.2f} x {shown} {count}", mistake, advice)
    if (fitted := _multiple(errors, hastings)) is not None:
        yield Account(f"the log acceptance ratio is off by {fitted[0]:+.2f} x {shown} {count}")


def _terms(trials: Sequence[Trial], count: str, *, drawn: bool) -> Account | None:
    """Look for one or two fixed terms by which the update's log density differs from ``log_joint``."""
    moves = [move for trial in trials for move in trial.moves]
    errors, probe = np.array([move.error for move in moves]), trials[0].probe
    moved = np.concatenate([changed(move.x, move.y) for move in moves if abs(move.error) > probe.tolerance])
    names = [name for name, part in probe.parts.items() if np.any((moved >= part.start) & (moved < part.stop))]
    candidates = [*((text,) for text in TERMS), *FAMILIES.values()] if len(names) == 1 else []
    if (factor := _multiple(errors, np.array([move.actual for move in moves]))) is not None:
        return Account(f"it acts as if {probe.terms.level} were multiplied by {round(1 + factor[0], 6):z.3g}, {count}")
    # A difference that is the same whatever the data can only come from the prior.
    varied = not same(probe.case.data, trials[-1].probe.case.data)
    for chosen in (terms for terms in candidates if len(terms) < len(trials)):
        if (factors := _multiple(errors, *(_change(moves, TERMS[text]) for text in chosen))) is None:
            continue
        formula = " ".join(f"{c:+.3g} * {text.format(names[0])}" for c, text in zip(factors, chosen, strict=True))
        summed = ", summed," if probe.shapes[names[0]] else ""
        evidence = f"it acts as if `{probe.terms.density}` had the extra term `{formula}`{summed} {count}"
        if chosen == ("log({})",) and drawn:
            advice = f"the exponent of `{names[0]}` in the density that it draws from is off by {factors[0]:+.3g}"
            return Account(evidence, "shape off by a constant", advice)
        if varied:
            advice = f"the difference is the same whatever the data, so look at how the prior of `{names[0]}` enters"
            return Account(evidence, "term dropped or counted twice", advice)
        return Account(evidence)
    return None


def _factor(trials: Sequence[Trial]) -> str:
    """Write the worst error as a factor, with enough digits to tell it from 1."""
    worst = _worst(trials)
    return f"{np.exp(worst):.{max(3, 2 - int(np.floor(np.log10(worst))))}g}"
