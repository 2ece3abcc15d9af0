"""Call the user's functions: count the calls, check what comes back, and hand out copies."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from mcmcdebug.core import seeds
from mcmcdebug.core.errors import UsageError, UserCodeError
from mcmcdebug.core.model import Given, Model
from mcmcdebug.core.results import Source
from mcmcdebug.core.sampler import Sampler, Update, WholeRun
from mcmcdebug.core.signatures import example, source_of
from mcmcdebug.core.values import Params, as_array, clone, described, with_values
from mcmcdebug.execution.forms import Forms
from mcmcdebug.execution.guarding.guard import Guard
from mcmcdebug.execution.memos import Snapshot
from mcmcdebug.execution.reach import own_code, private_streams
from mcmcdebug.execution.truncated_priors import TruncatedPriors

Result = TypeVar("Result")

# A fit is a whole run of many updates, so it gets this many times the time of one call.
FIT_PATIENCE = 30
# Numbers below the first have underflowed, and whole ones up to the second may be labels. Both are left alone.
_TINY, _LARGEST_LABEL = 1e-300, 100

TOO_NARROW = "the posterior is too narrow for floats to hold; if the model fits the data exactly, it may be improper"


class Calls:
    """Single calls of the user's functions. Every method raises `UserCodeError` where their code fails."""

    def __init__(
        self, model: Model, sampler: Sampler | WholeRun | None, guard: Guard, calls: Counter[str] | None = None
    ) -> None:
        self.model, self.sampler, self.guard = model, sampler, guard
        self.updates: tuple[Update, ...] = sampler.updates if isinstance(sampler, Sampler) else ()
        self.load = sampler.load if isinstance(sampler, Sampler) else None
        self.read = sampler.read if isinstance(sampler, Sampler) else None
        self.simulated = not isinstance(model.simulate, Given)
        self.calls: Counter[str] = Counter() if calls is None else calls
        self.forms = Forms()
        self.truncation: TruncatedPriors | None = None
        # For each update, the others that leave something for it.
        self.prerequisites: dict[str, tuple[Update, ...]] = {}
        guard.memos.before = guard.memos.before or Snapshot(own_code(self.functions.values(), installed=False))

    @cached_property
    def functions(self) -> dict[str, Callable[..., Any]]:
        """The user's functions, by the names that findings use."""
        named = {"simulate": self.model.simulate, "log_joint": self.model.log_joint, "load": self.load}
        named |= {"fit": self.sampler.fit} if isinstance(self.sampler, WholeRun) else {}
        return {name: fn for name, fn in named.items() if fn is not None} | {u.name: u.fn for u in self.updates}

    @cached_property
    def private_streams(self) -> list[seeds.Stream]:
        """The generators that the user's code keeps for itself."""
        return private_streams(self.functions.values())

    def guarded(self, work: Callable[[], Result]) -> Result:
        """Return ``work()``, which makes the calls, and leave every random generator as it was."""
        with seeds.preserved(self.private_streams):
            return self.guard.run(work)

    def seeded(self, seed: np.random.SeedSequence) -> np.random.Generator:
        """Return a generator, having seeded every other one that the user's code may draw from."""
        return seeds.reseed(seed, self.private_streams)

    def raw_simulation(
        self, rng: np.random.Generator, size: int | None = None, *, moderate: bool = False
    ) -> tuple[Mapping[str, Any], Any]:
        """Return the very objects that ``simulate`` does, which it may go on to change."""
        self.calls["simulate"] += self.simulated
        function = self.model.simulator if size is None else partial(self.model.simulator, data_size=size)
        if self.truncation is not None:
            function = partial(self.truncation.simulate, function, moderate=moderate)
        drawn = self.guard.call("simulate", function, rng)
        if not (isinstance(drawn, tuple | list) and len(drawn) == 2 and isinstance(drawn[0], Mapping) and drawn[0]):
            raise UsageError(
                "simulate must return two values, a dict of params and the data (None if there is none), "
                f"but returned {described(drawn)}{example('simulate')}"
            )
        return drawn[0], drawn[1]

    def in_support(self, params: Params, data: Any) -> bool:
        """Tell whether the log joint is known to be finite at a state."""
        return math.isfinite(self.log_joint_or_nan(params, data))

    def is_sampled(self, params: Params) -> bool:
        """Tell whether a state is among those that the simulations are drawn from. Only vague priors leave any out."""
        return self.truncation is None or self.truncation.contains(params)

    def log_joint(self, params: Params, data: Any) -> float:
        """Evaluate the density."""
        assert self.model.log_joint is not None
        self.calls["log_joint"] += 1
        if self.forms.derived and self.forms.derived.read:
            params = self.refreshed(params, data)
        return self._number("log_joint", self.model.log_joint, params, data)

    def refreshed(self, params: Params, data: Any) -> Params:
        """Return a state with its derived variables up to date."""
        return self.guard.call("simulate", self.forms.derived.refresh, params, data) if self.forms.derived else params

    def log_joint_or_nan(self, params: Params, data: Any) -> float:
        """Evaluate the density at a state of our own making, where the user's code has every right to raise."""
        if self.model.log_joint is None:
            return math.nan
        try:
            return self.log_joint(params, data)
        except UserCodeError as error:
            if error.hung:
                raise
            return math.nan

    def rounding_at(self, params: Params, data: Any) -> float:
        """Return the change in the log joint when a state's numbers go on to the next float; 0 if it is not finite.

        That is large where the posterior is hardly wider than a float's spacing, as for data that are fitted exactly.
        """
        nudged = dict(params)
        for name, value in params.items():
            if (x := as_array(value)).dtype == np.float64:
                is_amount = ((x % 1 > 0) & (abs(x) > _TINY)) | (abs(x) > _LARGEST_LABEL)
                nudged[name] = with_values(value, np.where(is_amount, x + np.spacing(x), x))
        change = abs(self.log_joint_or_nan(nudged, data) - self.log_joint_or_nan(params, data))
        return change if math.isfinite(change) else 0.0

    def statistic(self, name: str, params: Params, data: Any) -> float:
        """Evaluate one of the user's statistics."""
        return self._number("model", self.model.statistics[name], params, data)

    def simulate_data(self, params: Params, data: Any, rng: np.random.Generator) -> Any:
        """Draw new data given `params`."""
        assert self.model.simulate_data is not None
        return self.call("model", self.model.simulate_data, params, data, clone(params), clone(data), rng)

    def raw_fit(self, data: Any, draws: int, rng: np.random.Generator) -> Any:
        """Return whatever ``fit`` does."""
        assert isinstance(self.sampler, WholeRun)
        if self.guard.memos.leaks:
            self.guard.memos.restore()
        return self.call("fit", self.sampler.fit, None, data, clone(data), draws, rng, patience=FIT_PATIENCE)

    def call(
        self, name: str, fn: Callable[..., Any], params: Params | None, data: Any, *args: Any, patience: float = 1.0
    ) -> Any:
        """Return ``fn(*args)``. `params` and `data` are only for showing, should it fail."""
        self.guard.memos.prepare_for(data)
        try:
            return self.guard.call(name, fn, *args, patience=patience)
        except UserCodeError as error:
            raise error.at(params, data) from None

    def source(self, name: str) -> Source | None:
        """Find where one of the user's functions is written."""
        return source_of(self.functions.get(name))

    def _number(self, name: str, function: Callable[..., Any], params: Params, data: Any) -> float:
        value = self.call(name, function, params, data, clone(params), data)
        if isinstance(value, float):
            return float(value)
        array = np.asarray(value)
        if array.size != 1 or array.dtype.kind not in "biuf":
            role = "log_joint" if name == "log_joint" else "a statistic"
            raise UsageError(f"{role} must return one number, but returned {described(value)}{example(role)}")
        return float(array.item())
