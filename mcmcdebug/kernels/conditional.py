"""Gibbs updates: a draw from a variable's conditional distribution."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mcmcdebug.core.boundary import delegate
from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.sampler import Update
from mcmcdebug.core.signatures import require
from mcmcdebug.core.values import Params
from mcmcdebug.kernels.block import LogJoint, as_update, value_of

# scipy's distributions do not know their modes. The best of this many draws is near enough to one for a wrong
# conditional to pull the log joint down.
_CANDIDATES = 16


def gibbs(
    variable: str,
    conditional: Callable[[Params, Any], Any],
    *,
    mode: Callable[[Params, Any], Any] | None = None,
    name: str = "",
) -> Update:
    """Draw a variable from its conditional distribution. If that is right, the posterior is left invariant.

    Parameters
    ----------
    conditional
        ``conditional(params, data)``: returns a frozen ``scipy.stats`` distribution, or anything with
        ``rvs(random_state=)`` and ``logpdf`` or ``logpmf``. One draw of it has as many numbers as the variable.
    mode
        ``mode(params, data)``: the conditional's mode, for greedy mode. Without it, greed takes whichever the
        conditional likes best of the current value and some draws.
    """
    _require_name(variable)
    require(conditional, "conditional", "params", "data")

    def update(params: Params, data: Any, rng: np.random.Generator, greedy: bool = False) -> Params:
        old = value_of(params, variable)

        def shaped(value: Any) -> Any:
            if np.size(value) != np.size(old):
                raise UsageError(f"`{variable}` has shape {np.shape(old)}, but its conditional gave {np.shape(value)}")
            return np.reshape(value, np.shape(old))[()]

        if greedy and mode is not None:
            return {variable: shaped(delegate(mode, params, data))}
        law = delegate(conditional, params, data)
        if not hasattr(law, "rvs"):
            raise UsageError(f"conditional must return a distribution such as scipy.stats.norm(0, 1), not {law!r}")
        if not greedy:
            return {variable: shaped(delegate(law.rvs, random_state=rng))}
        score = law.logpmf if hasattr(law, "logpmf") else law.logpdf
        candidates = [old, *(shaped(delegate(law.rvs, random_state=rng)) for _ in range(_CANDIDATES))]
        scores = np.array([np.sum(delegate(score, value)) for value in candidates])
        # An infinite density is a draw that has underflowed to a boundary.
        return {variable: candidates[np.argmax(np.where(np.isfinite(scores), scores, -np.inf))]}

    return as_update("gibbs", update, [variable], name)


def enumeration(log_joint: LogJoint, variable: str, values: int | ArrayLike, *, name: str = "") -> Update:
    """Gibbs for each coordinate of a discrete variable in turn, by trying every value. The posterior is left invariant.

    Parameters
    ----------
    values
        What a coordinate can be. A number ``k`` stands for ``range(k)``.
    """
    require(log_joint, "log_joint")
    _require_name(variable)
    choices = np.arange(int(values)) if isinstance(values, Integral) else np.asarray(values)
    if choices.ndim != 1 or choices.dtype.kind not in "biuf" or not 0 < choices.size == np.unique(choices).size:
        raise UsageError(f"values must be a positive count or a list of different numbers, not {values!r}")

    def update(params: Params, data: Any, rng: np.random.Generator, greedy: bool = False) -> Params:
        old = np.asarray(value_of(params, variable))
        state, scores = old.astype(np.result_type(old, choices)), np.empty(choices.size)
        for index in np.ndindex(state.shape):
            for k, choice in enumerate(choices):
                state[index] = choice
                scores[k] = delegate(log_joint, params | {variable: state.copy()[()]}, data)
            best = scores.max()
            if not best < np.inf:
                raise UsageError(f"log_joint is {best} for one of the values of `{variable}`")
            if best == -np.inf:  # another coordinate is outside the support, and may yet be mended
                state[index] = old[index]
                continue
            odds = np.exp(scores - best)
            state[index] = choices[scores.argmax() if greedy else rng.choice(choices.size, p=odds / odds.sum())]
        return {variable: state[()]}

    return as_update("enumeration", update, [variable], name)


def _require_name(variable: str) -> None:
    if not isinstance(variable, str):
        raise UsageError(f"variable must be one name, not {variable!r}")
