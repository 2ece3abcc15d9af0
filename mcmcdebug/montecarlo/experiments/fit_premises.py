"""Once the ranks of a whole run are off, test the two guesses on which that makes it wrong.

One is that each fit has noise of its own. The other is that a right run would visit every mode, or that we know which
modes are the same but for labels. A mixture can be written in more ways than any search for symmetries will cover.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from mcmcdebug.core.results import Witness
from mcmcdebug.core.values import Case, Params, flatten, same, with_values
from mcmcdebug.execution.context import Context
from mcmcdebug.montecarlo.experiments.sbc import RankExperiment
from mcmcdebug.montecarlo.replicates import Arm
from mcmcdebug.montecarlo.sequential import screen_then_confirm
from mcmcdebug.montecarlo.statistics import choose_statistics
from mcmcdebug.structure.model.prior_sample import PriorSample, usual_sample
from mcmcdebug.structure.model.symmetry import Symmetry, find_symmetries

# Data sets on which a valley is looked for between the truth and the draws.
DATA_SETS = 40
# Halfway between two draws from one mode, the log joint is seldom lower than at both. This much lower is a valley.
VALLEY = 3.0
# The share of data sets that must have one, beyond those where two draws of one fit do, as on a curved ridge.
KEPT_APART = 0.15


def witness(
    context: Context, experiment: RankExperiment, arm: Callable[[RankExperiment], Arm], alpha: float
) -> Witness:
    """Return what a confirmed error in `experiment` rests on. A further test, at `alpha`, can only clear the run."""
    prior = context.once(usual_sample)
    if _repeats_its_noise(context, experiment, prior.finite_cases[0]):
        doubt = "`fit` gives the same draws whatever the seed, so every fit has the same Monte Carlo error"
        return Witness("test", doubt, "take its seed or key from the `rng` that is passed in")
    if _kept_apart(context, experiment, prior) and not _log_joint_is_off(context, experiment, prior, arm, alpha):
        doubt = "its draws often stay in another mode than the truth's, and their log joint was not shown to be off"
        remedy = "if the modes differ only by labels, all is well; if not, it needs a move that goes between them"
        return Witness("test", doubt, remedy)
    return Witness("test")


def _repeats_its_noise(context: Context, experiment: RankExperiment, case: Case) -> bool:
    """A run that never moves repeats itself too, but that is no excuse."""
    fits = [context.user.fit(case.data, experiment.draws, context.rng("noise", seed)) for seed in (0, 1)]
    moves = any(not same(fits[0].at(0, 0), fits[0].at(0, draw)) for draw in range(fits[0].n_draws))
    return moves and same(vars(fits[0]), vars(fits[1]))


def _kept_apart(context: Context, experiment: RankExperiment, prior: PriorSample) -> bool:
    """Tell whether a valley that no known symmetry explains often lies between the truth and the draws."""
    user, cases = context.user, prior.finite_cases[:DATA_SETS]
    if user.model.log_joint is None or experiment.resized:
        return False
    symmetries, excess = find_symmetries(user, cases), 0
    for index, truth in enumerate(cases):
        fit = user.fit(truth.data, experiment.draws, context.rng("valleys", index))
        middle, last = (experiment.state(fit.at(0, at), truth).params for at in (fit.n_draws // 2, -1))
        excess += _valley(context, prior, truth, _aligned(last, truth.params, symmetries))
        excess -= _valley(context, prior, Case(middle, truth.data), _aligned(last, middle, symmetries))
    return excess >= KEPT_APART * len(cases)


def _aligned(params: Params, reference: Params, symmetries: Sequence[Symmetry]) -> Params:
    for symmetry in symmetries:
        params = symmetry.align(params, reference)
    return params


def _valley(context: Context, prior: PriorSample, case: Case, other: Params) -> bool:
    """Discrete variables have no halfway point, so they take the values of either end."""
    density, ends = context.user.log_joint_or_nan, (case.params, other)
    halfway = {
        name: with_values(value, (flatten(value) + flatten(other[name])) / 2)
        for name, value in case.params.items()
        if not prior.variables[name].discrete
    }
    between = max(density(end | halfway, case.data) for end in ends)
    return between < min(density(end, case.data) for end in ends) - VALLEY


def _log_joint_is_off(
    context: Context, experiment: RankExperiment, prior: PriorSample, arm: Callable[[RankExperiment], Arm], alpha: float
) -> bool:
    """Modes that differ only by labels have the same height, however the labels are written."""
    if set(prior.variables) != set(experiment.variables):  # with a variable pinned, the height depends on the labels
        return False
    chosen = choose_statistics(context.user, prior, (), unordered=experiment.variables)
    if not chosen.log_joint:
        return False
    blind = replace(experiment, chosen=chosen, twin=False)
    return screen_then_confirm(context, [arm(blind)], alpha, "calibration of the log joint").result == "confirmed"
