"""Shrink a deterministic fault to the least data and the simplest state that show it, and write it as a test."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from time import perf_counter
from typing import Any

import numpy as np

from mcmcdebug import seeds
from mcmcdebug.errors import UsageError, UserCodeError
from mcmcdebug.guard import Guard
from mcmcdebug.model import Model
from mcmcdebug.results import Cost, Finding
from mcmcdebug.rig import Case, Rig
from mcmcdebug.sampler import Sampler, Update, WholeRun
from mcmcdebug.shrink import source
from mcmcdebug.update_check import check_update
from mcmcdebug.values import flatten, with_values

_SMALL_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 48)
# At each size: enough to catch a crash that one state in ten gives.
_DRAWS = 32
_EXAMPLES = 40
# A test is a convenience, so the search must stay a small part of a run. It counts calls, so that it replays.
_MOST_CALLS = 15_000
# Small data is quick. A call that takes this many seconds has met a size that the code was not written for.
_TIMEOUT = 3.0


def shrink(
    model: Model, sampler: Sampler | WholeRun, finding: Finding, *, seed: int, file: str | None
) -> tuple[str | None, Cost]:
    """Return the source of a test that shows `finding`, and what the search took.

    There is no source if no small state shows the same fault, or if the data cannot be written as source.
    """
    if not isinstance(sampler, Sampler) or finding.check not in ("contract", "audit", "greedy"):
        return None, Cost()
    update = next((update for update in sampler.updates if update.name == finding.culprit), None)
    if update is None or model.log_joint is None:
        return None, Cost()
    began, search = perf_counter(), _Search(model, sampler, update, finding, seed)
    with search.rig.session():
        case = search.simplest()
    test = case and source.written(model, sampler, update, source.state(*case), finding.check, seed, file)
    return test, replace(search.cost(), seconds=perf_counter() - began)


class _Search:
    """Hypothesis chooses a size and one of the draws at that size. Both are in order, the simplest first."""

    def __init__(self, model: Model, sampler: Sampler, update: Update, finding: Finding, seed: int) -> None:
        self.sampler, self.update, self.finding, self.seed = sampler, update, finding, seed
        self.rig = Rig(model, sampler, Guard(_TIMEOUT))
        self.sizes = [*(size for size in _SMALL_SIZES if size < (model.data_size or 0)), None]
        self._draws: dict[int, list[Case]] = {}
        self._shown: dict[tuple[str, str], bool] = {}
        self._spent: Counter[str] = Counter()
        self._hung = False

    def simplest(self) -> Case | None:
        """Return the simplest state found."""

        def fails(indices: tuple[int, ...]) -> bool:
            return any(map(self._shows, self._at(indices[0])[indices[1] :][:1]))

        least: tuple[int, ...] | None = (0, 0)
        # Most faults show at once, and Hypothesis takes a while to start.
        if not fails((0, 0)):
            from mcmcdebug.strategies import _least

            least = _least((len(self.sizes), _DRAWS), fails, seed=self.seed, examples=_EXAMPLES)
        if least is None:
            return None
        exact = self._at(least[0])[least[1]]
        return next((case for case in self._rounded(exact) if self._shows(case, rationed=False)), exact)

    def cost(self) -> Cost:
        """Add our own calls to those of the checks."""
        spent, calls = self._spent, self.rig.calls
        return Cost(
            update_calls=spent["update_calls"],
            log_joint_calls=spent["log_joint_calls"] + calls["log_joint"],
            simulate_calls=calls["simulate"],
            user_seconds=spent["user_seconds"] + self.rig.guard.seconds,
        )

    def _at(self, index: int) -> list[Case]:
        if index not in self._draws:
            rng, cases = self.rig.seeded(seeds.derive(self.seed, "shrink", index)), list[Case]()
            try:
                while len(cases) < _DRAWS and not self._hung:
                    cases.append(self.rig.simulate(rng, self.sizes[index]))
                    source.state(*cases[0])
            except (source.Unwritable, UsageError):
                cases = []
            except UserCodeError as error:  # it need not work at a size that we chose
                self._hung |= error.hung
            self._draws[index] = sorted(cases, key=_complexity)
        return self._draws[index]

    def _shows(self, case: Case, *, rationed: bool = True) -> bool:
        try:
            key = source.state(*case)
        except source.Unwritable:
            return False
        if key not in self._shown:
            spent = rationed and self._spent["update_calls"] + self._spent["log_joint_calls"] > _MOST_CALLS
            self._shown[key] = (
                not (spent or self._hung) and math.isfinite(self._density(case)) and self._same_fault(case)
            )
        return self._shown[key]

    def _same_fault(self, case: Case) -> bool:
        """A crash of another sort, at a size that we chose, is not the fault that was found."""
        assert self.rig.model.log_joint is not None
        try:
            report = check_update(
                self.update,
                self.rig.model.log_joint,
                *case,
                only=self.finding.check,
                load=self.sampler.load,
                read=self.sampler.read,
                rng=self.seed,
                call_timeout=_TIMEOUT,
            )
        except UsageError:
            return False
        self._spent.update(asdict(report.cost))
        self._hung |= any("did not return within" in found.message for found in report.findings)
        return any(
            (found.severity, found.check, found.culprit) == ("fault", self.finding.check, self.finding.culprit)
            and (found.check != "contract" or _gist(found) == _gist(self.finding))
            for found in report.findings
        )

    def _density(self, case: Case) -> float:
        try:
            return self.rig.log_joint(*case)
        except UserCodeError as error:
            self._hung |= error.hung
            return math.nan

    def _rounded(self, exact: Case) -> Iterator[Case]:
        """Yield the state with fewer digits, where that cannot break an equality that the model's draws obey."""
        # A variable that `log_joint` ignores may be a function of the others, which must then stay as they are.
        density = self._density(exact)
        free = all(
            self._density(Case(exact.params | {name: short}, exact.data)) != density
            for name, value in exact.params.items()
            if source.literal(short := _round(value, 2)) != source.literal(value)
        )
        for digits in (1, 2, 3):
            yield Case(_round(exact.params, digits) if free else exact.params, _round(exact.data, digits))


def _gist(finding: Finding) -> str:
    """The headline, without the details that change from state to state."""
    return re.sub(r"[-+]?\d[\d.,e+-]*", "", finding.message.partition(":")[0])


def _complexity(case: Case) -> tuple[int, float]:
    """Prefer few numbers, and those near one or zero."""
    numbers = np.abs(flatten(case))
    return numbers.size, float(np.nan_to_num(np.abs(np.log(numbers[numbers > 0])).sum(), nan=np.inf))


def _round(value: Any, digits: int) -> Any:
    """Keep `digits` significant digits, which keeps signs, zeros and symmetry. Leave a simplex or a sphere alone."""
    if type(value) is dict:
        return {key: _round(item, digits) for key, item in value.items()}
    if type(value) in (list, tuple) and not all(isinstance(item, float) for item in value):
        return type(value)(_round(item, digits) for item in value)
    array = np.asarray(value)
    if array.dtype.kind != "f":
        return value
    for axis in (*range(array.ndim), None) if array.size > 1 else ():
        totals = array.sum(axis), np.square(array).sum(axis)
        if any(np.allclose(total, np.round(total)) for total in totals):
            return value
    rounded = with_values(
        array if type(value) is tuple else value, np.array([float(f"{x:.{digits}g}") for x in array.flat])
    )
    return tuple(rounded.tolist()) if type(value) is tuple else rounded
