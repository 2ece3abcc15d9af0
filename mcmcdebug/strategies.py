"""Hypothesis strategies for properties of your own. The only module that imports Hypothesis.

Examples
--------
>>> @given(joint_draws(model), generators())  # doctest: +SKIP
... def test_variance_stays_positive(draw, rng):
...     assert update_var(draw.params, draw.data, rng)["var"] > 0
"""

import math

import hypothesis
import numpy as np
from hypothesis import strategies as st

from mcmcdebug.core import seeds
from mcmcdebug.core.errors import UsageError, UserCodeError
from mcmcdebug.core.model import Model
from mcmcdebug.core.signatures import keyword
from mcmcdebug.core.values import Case
from mcmcdebug.execution.guarding.guard import Guard
from mcmcdebug.execution.user_code import UserCode

__all__ = ["generators", "joint_draws"]

_SEEDS = st.integers(0, 2**32 - 1)


def joint_draws(model: Model, *, data_size: int | st.SearchStrategy[int] | None = None) -> st.SearchStrategy[Case]:
    """Draw ``(params, data)`` from the model's ``simulate``. Each `params` is a valid state for its `data`.

    Hypothesis favours and repeats simple examples, so use these for what must hold at every state, not for averages.

    Parameters
    ----------
    data_size
        A size, or a strategy for one. By default, where ``simulate`` takes ``data_size``, sizes run from 1 to the
        usual one, and a failure shrinks to the smallest. Those at which ``simulate`` raises are then left out.
    """
    if not isinstance(model, Model):
        raise UsageError(f"joint_draws takes an md.Model, not {type(model).__name__}")
    if data_size is not None and keyword(model.simulator, "data_size") is None:
        raise UsageError("data_size needs a simulate that takes it, as in `def simulate(rng, data_size=20)`")
    usual = model.data_size
    user = UserCode(model, None, Guard(math.inf))

    def draw(size: int | None, seed: int) -> Case:
        try:
            with seeds.preserved(user.private_streams):
                return user.simulate(user.seeded(np.random.SeedSequence(seed)), size)
        except UserCodeError as error:
            hypothesis.assume(data_size is not None or size in (None, usual))
            raise UsageError(f"{error}\n{error.traceback}") from None

    sizes: st.SearchStrategy[int | None] = data_size if isinstance(data_size, st.SearchStrategy) else st.just(data_size)
    if data_size is None and usual:
        sizes = st.integers(1, usual)
    return st.builds(draw, sizes, _SEEDS)


def generators() -> st.SearchStrategy[np.random.Generator]:
    """Draw seeded generators, to pass to an update as ``rng``."""
    return st.builds(np.random.default_rng, _SEEDS)
