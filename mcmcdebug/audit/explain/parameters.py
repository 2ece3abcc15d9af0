"""Account for a wrong direct draw by its parameters: those that are drawn, beside those that are implied."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from mcmcdebug.audit.explain import families
from mcmcdebug.audit.explain.families import Family
from mcmcdebug.audit.explain.tables import equal, selection, side_by_side
from mcmcdebug.audit.measure.probe import Unmeasurable
from mcmcdebug.audit.trial import Account, Trial
from mcmcdebug.core.values import Floats, leaves
from mcmcdebug.tape.continuous import DIRICHLET

MOST_SHOWN = 6

_POWERS_OF_SD = (
    (2, "variance for sd", "the square", "what it uses as the sd is the variance"),
    (0.5, "sd for variance", "the square root", "what it uses as the variance is the sd"),
    (-2, "precision for sd", "the precision", "what it uses as the sd is the precision"),
    (-1, "precision for variance", "the inverse", "what it uses as the variance is the precision"),
)
_SHARES_OF_DATA = {0.5: "half the number of data", 1.0: "the number of data"}


def by_parameters(trials: Sequence[Trial], count: str) -> Account | None:
    """Compare the parameters of a family that fits both sides."""
    with suppress(Unmeasurable):
        if matrices := _of_wishart(trials[0], count):
            return matrices
    lined = [trial for trial in trials if trial.line]
    for family in families.FAMILIES:
        fits = [(t, fit) for t in lined if t.line and (fit := families.fit(t.line, family)) is not None]
        if fits and 2 * len(fits) > len(lined):
            return _of_family(family, [t for t, _ in fits], np.array([fit for _, fit in fits]), count)
    account = _of_block(trials[0], count)
    return account and account._replace(trial=trials[0])


def _of_family(family: Family, trials: Sequence[Trial], fits: Floats, count: str) -> Account:
    """`fits` has axes for the trial, the side and the parameter."""
    probe, line = trials[0].probe, trials[0].line
    assert line is not None
    name, density = f"`{probe.name(line.index)}`", probe.terms.density
    drawn, implied = fits[:, 0], fits[:, 1]
    # A mean is wrong beside the sd, and a shape beside its square root.
    first = implied[:, 1] if family.labels == ("mean", "sd") else np.sqrt(np.abs(implied[:, 0]))
    wrong = not equal((drawn - implied)[:, 0] / first, 0, 0.3), not equal(drawn[:, 1] / implied[:, 1], 1, 0.1)
    law = f"{'an' if family.name[0] == 'i' else 'a'} {family.name}"
    columns, rows = list(family.labels), fits[0]
    if family is families.NORMAL and (bounds := families.truncation(line, *drawn[0])) is not None:
        law, columns, rows = "a truncated normal", [*columns, "lower bound", "upper bound"], np.hstack([rows, bounds])
    table = side_by_side(f"{name} is drawn from {law}", columns, {"drawn": rows[0], probe.terms.implied: rows[1]})
    labels = " and ".join(label for label, differs in zip(family.labels, wrong, strict=True) if differs)
    evidence = f"it draws {name} from {law} with the wrong {labels or 'parameters'}, {count}"
    plain = Account(evidence, help=f"compare the formula for the {labels} with `{density}`" if labels else None)
    named = next(_named(family, wrong, drawn, implied, [_amount_of_data(trial) for trial in trials]), None)
    if named:
        plain = named._replace(evidence=f"it draws {name} from {law} {named.evidence}, {count}")
    return plain._replace(tables=(table,), trial=trials[0])


def _amount_of_data(trial: Trial) -> int:
    return max((len(leaf) for leaf in leaves(trial.probe.case.data) if leaf.ndim), default=0)


def _named(
    family: Family, wrong: tuple[bool, bool], drawn: Floats, implied: Floats, sizes: Sequence[int]
) -> Iterator[Account]:
    """Yield the known mistakes that hold in every trial. Each one's evidence is the end of a sentence."""
    if family.labels[1] == "rate" and wrong == (True, False):
        yield from _shape(drawn[:, 0] - implied[:, 0], np.array(sizes))
    if len(drawn) < 2:
        return
    if family is families.NORMAL and wrong == (False, True):
        yield from _spread(drawn[:, 1], implied[:, 1])
    if family.labels[1] == "rate" and wrong == (False, True) and equal(drawn[:, 1] * implied[:, 1], 1):
        yield Account(
            "with the right shape, but with the inverse of the right rate",
            "rate for scale",
            "numpy's and scipy's gamma take a scale, which is 1 / rate; scipy's invgamma takes the rate as its scale",
        )


def _spread(sd: Floats, right: Floats) -> Iterator[Account]:
    for power, mistake, relation, advice in _POWERS_OF_SD:
        if equal(sd / right**power, 1):
            yield Account(f"with the right mean, but with an sd that is {relation} of the right one", mistake, advice)
    if equal(sd / right, factor := sd[0] / right[0]):
        advice = f"the sd was {factor:.4g} times the right one at every state that was tried"
        yield Account(f"with the right mean, but with {factor:.4g} times the right sd", "sd off by a factor", advice)


def _shape(excess: Floats, sizes: Floats) -> Iterator[Account]:
    """At one size of data, an error that grows with the data cannot be told from a constant one."""
    start, amount = f"the shape is too {'high' if excess[0] > 0 else 'low'} by", f"{abs(excess[0]):.4g}"
    shares = [name for share, name in _SHARES_OF_DATA.items() if equal(np.abs(excess), share * sizes, 5)]
    off = f"with the right rate, but a shape that is off by {excess[0]:+.2f}"
    if shares and len(set(sizes)) > 1:
        evidence = f"with the right rate, but a shape that is off by {shares[0]}"
        yield Account(evidence, "data miscounted", f"{start} {shares[0]}, which here is {amount}")
    elif equal(excess, excess[0], 5) and abs(excess[0]) > 0.02:
        if shares:
            yield Account(off, "wrong shape", f"{start} {amount}, which here is {shares[0]}")
        slight = "; look for n - 1 in place of n, or for an exponent in place of a shape"
        hint = slight if abs(excess[0]) < 1.01 else ""
        if len(excess) > 1:
            yield Account(off, "shape off by a constant", f"{start} {amount}{hint}")


def _of_wishart(trial: Trial, count: str) -> Account | None:
    if trial.block is None or (fitted := families.wishart_block(trial.probe, trial.block)) is None:
        return None
    probe, (law, dfs, scales) = trial.probe, fitted
    variable, sizes = f"`{probe.variable(int(trial.block.moved[0]))}`", np.sqrt(np.diag(scales[1]))
    gaps = np.triu(scales[0] - scales[1]) / np.outer(sizes, sizes)
    i, j = np.unravel_index(np.argmax(np.abs(gaps).round(6)), gaps.shape)
    rows = np.column_stack([dfs, scales[:, i, j]])
    title, columns = f"{variable} is drawn from {law}", ("df", f"scale[{i}, {j}]")
    table = side_by_side(title, columns, {"drawn": rows[0], probe.terms.implied: rows[1]})
    wrong = {"degrees of freedom": not equal(dfs[0], dfs[1], 5), "scale": not equal(gaps, 0, 1)}
    labels = " and ".join(label for label, differs in wrong.items() if differs) or "parameters"
    advice = f"compare the formula for the {labels} with `{probe.terms.density}`"
    return Account(f"it draws {variable} from {law} with the wrong {labels}, {count}", None, advice, (table,), trial)


def _of_block(trial: Trial, count: str) -> Account | None:
    probe, block = trial.probe, trial.block
    if block is None or trial.line:
        return None
    names, density = [probe.name(int(index)) for index in block.moved], probe.terms.implied
    variable = f"`{probe.variable(int(block.moved[0]))}`"
    if trial.draws[-1].law is DIRICHLET:
        alpha = trial.draws[-1].arguments[0]
        if (implied := families.dirichlet_block(probe, block, alpha)) is None:
            return None
        shown = np.sort(np.argsort(-np.abs(alpha - implied))[:MOST_SHOWN])
        title = f"{variable} is drawn from a Dirichlet{selection(len(shown), len(alpha))}"
        table = side_by_side(title, [names[i] for i in shown], {"drawn": alpha[shown], density: implied[shown]})
        return Account(f"it draws {variable} from a Dirichlet with the wrong parameters, {count}", tables=(table,))
    if (moments := families.normal_block(probe, block)) is None:
        return None
    return _of_normal_block(variable, names, *moments, density, count)


def _of_normal_block(variable: str, names: list[str], means: Floats, covs: Floats, density: str, count: str) -> Account:
    sds = np.sqrt(np.diagonal(covs, axis1=1, axis2=2))
    scaled = (covs[0] - covs[1]) / np.outer(sds[1], sds[1])
    wrong = not equal((means[0] - means[1]) / sds[1], 0, 0.3), not equal(scaled, 0, 0.1)
    i = int(np.argmax(np.abs(means[0] - means[1]) / sds[1] + np.abs(np.diag(scaled))))
    j, k = np.unravel_index(np.argmax(np.abs(scaled) * (1 - np.eye(len(names)))), scaled.shape)
    columns = f"mean of {names[i]}", f"sd of {names[i]}", f"correlation of {names[j]}, {names[k]}"
    rows = np.column_stack([means[:, i], sds[:, i], covs[:, j, k] / (sds[:, j] * sds[:, k])])
    table = side_by_side(
        f"{variable} is drawn from a multivariate normal", columns, {"drawn": rows[0], density: rows[1]}
    )
    labels = " and ".join(label for label, differs in zip(("mean", "covariance"), wrong, strict=True) if differs)
    advice = None
    if wrong == (False, True):
        advice = "the mean is right, so look at the covariance and at how its root is applied to the noise"
    evidence = f"it draws {variable} from a multivariate normal with the wrong {labels or 'parameters'}, {count}"
    return Account(evidence, None, advice, (table,))
