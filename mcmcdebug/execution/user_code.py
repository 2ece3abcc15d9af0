"""The user's model and sampler as the checks use them: simulations, chains and fits."""

from collections import Counter
from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np

from mcmcdebug.core.draws import Draws, RaggedDraws, is_ragged
from mcmcdebug.core.errors import UsageError, UserCodeError
from mcmcdebug.core.model import Model
from mcmcdebug.core.sampler import Memory, ProgramSteps, Sampler, WholeRun
from mcmcdebug.core.values import Case, Params, clone, described, leaves, quoted
from mcmcdebug.execution.calls import Calls
from mcmcdebug.execution.chain import Chain
from mcmcdebug.execution.constants import PROBES, Constants
from mcmcdebug.execution.guarding.failures import NAN_HELP, InvalidOperations
from mcmcdebug.execution.guarding.guard import Guard
from mcmcdebug.execution.seeding import SelfSeeding

# Data beyond this have overflowed, or will when they are squared.
HUGE = 1e150
# Where half of the simulations overflow, or even nine in ten, hardly one is still left so.
MOST_REDRAWS = 100


class UserCode(Calls):
    """A model and a sampler, ready to be called."""

    def __init__(
        self, model: Model, sampler: Sampler | WholeRun | None, guard: Guard, calls: Counter[str] | None = None
    ) -> None:
        super().__init__(model, sampler, guard, calls)
        self.seeding = SelfSeeding()
        self._constants = Constants()
        self.whole = "fit" if isinstance(sampler, WholeRun) else "sampler"  # the name for the sampler as a whole

    def simulate(self, rng: np.random.Generator, size: int | None = None, *, moderate: bool = False) -> Case:
        """Draw from the joint distribution. `size` is passed on as ``data_size``.

        A draw whose data overflowed is made again. That chooses among data sets, and so leaves each posterior as it is.
        Where the priors are vague, `moderate` asks for a state like those of real data, which is then no exact draw.
        """
        for left in reversed(range(MOST_REDRAWS)):
            try:
                params, data = self.raw_simulation(rng, size, moderate=moderate)
            except UserCodeError as error:
                if self.truncation is None or not error.may_be_overflow or not left:
                    raise
                continue
            case = Case(clone(dict(params)), clone(data, self._constants.among(self, data, size, self.exercise)))
            if self.truncation is not None:
                if self.truncation.accepts(case.data, moderate=moderate):
                    break
            elif not self._overflowed(case):
                break
            self.calls["overflowed"] += self.truncation is None
        return case

    def _overflowed(self, case: Case) -> bool:
        """Infinity in the data is no overflow where the log joint can bear it, as with the bound of a censored time."""
        if not self.simulated or self.model.log_joint is None:
            return False
        floats = (leaf for leaf in leaves(case.data) if leaf.dtype == np.float64)
        return any(np.abs(leaf).max(initial=0.0) > HUGE for leaf in floats) and not self.in_support(*case)

    def init(self, data: Any, rng: np.random.Generator) -> Params:
        """Return a starting state: the user's, or the params of a fresh simulation."""
        if not isinstance(self.sampler, Sampler) or self.sampler.init is None:
            return self.simulate(rng).params
        params = self.call("sampler", self.sampler.init, None, data, clone(data), rng)
        if not isinstance(params, Mapping):
            raise UsageError(f"init must return a dict of params, but returned {described(params)}")
        return {name: clone(value) for name, value in params.items()}

    def start(self, params: Params, data: Any, memory: Memory | None = None) -> Chain:
        """Start a chain at a copy of `params`. The updates get `data` itself, so pass a copy of the user's own."""
        return Chain(self, self.seeding, params, data, memory)

    def fresh(self, case: Case, memory: Memory | None = None) -> Chain:
        """Start a chain that shares nothing with `case`. A program is given a copy of the data at each start anyway."""
        data = case.data if isinstance(self.sampler, ProgramSteps) else clone(case.data)
        return self.start(case.params, data, memory)

    def fit(self, data: Any, draws: int, rng: np.random.Generator) -> Draws:
        """Run a `WholeRun`. If it seeds itself, it gets a fresh stream all the same."""
        self.calls["update"] += 1
        with self.seeding.fresh_for_fit(self, data), InvalidOperations() as invalid:
            result = self.raw_fit(data, draws, rng)
        advice = "return {name: array with `draws` rows}, or md.Draws"
        if not isinstance(result, Draws | Mapping):
            raise UserCodeError("fit", f"returned {described(result)}", advice).at(None, data)
        try:
            fitted = result if isinstance(result, Draws) else _one_chain(result)
        except UsageError as error:
            raise UserCodeError("fit", f"returned draws that cannot be used: {error}", advice).at(None, data) from None
        not_finite = [name for name, array in fitted.values.items() if not np.isfinite(array).all()]
        if bad := [name for name in not_finite if name not in self.forms.sentinels]:
            failure = UserCodeError("fit", f"returned NaN or infinity for {quoted(bad)}", NAN_HELP)
            failure.lines = tuple(invalid.lines)
            raise failure.at(None, data)
        if self.forms.angles:
            fitted = copy(fitted)
            fitted.values = self.forms.wrapped(fitted.values)
        return fitted

    def exercise(self, case: Case, rng: np.random.Generator) -> Case:
        """Call each of the functions that get the data, and return the state that a few sweeps lead to."""
        if self.model.log_joint is not None:
            self.log_joint(*case)
        if isinstance(self.sampler, WholeRun):
            self.raw_fit(case.data, PROBES, rng)
        return Case(self.fresh(case).after(rng, self.updates * PROBES), case.data) if self.updates else case


def _one_chain(rows: Mapping[str, Any]) -> Draws:
    return (
        RaggedDraws(rows) if any(map(is_ragged, rows.values())) else Draws({name: [row] for name, row in rows.items()})
    )
