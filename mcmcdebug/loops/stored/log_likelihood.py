"""Warn of a log likelihood that is added up along a sweep, and so is no function of the state.

The sum of each label's conditional log probability, taken as it is drawn, is a common stand-in for the log joint
(Elsner, "Debugging Samplers", 2010). Each term is given labels that are then redrawn. So two passes that are steered
to one state give two sums.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from types import FrameType
from typing import Any

import numpy as np

from mcmcdebug.core.errors import InternalError, UserCodeError
from mcmcdebug.core.marks import Line, marked_source
from mcmcdebug.core.model import Model
from mcmcdebug.core.results import Finding, warning
from mcmcdebug.core.values import GATHERED_ROUNDING, Params, clone, same
from mcmcdebug.loops.cutting.driver import Driver
from mcmcdebug.loops.finding.free_run import reseed
from mcmcdebug.loops.running.instrument import Statement
from mcmcdebug.loops.running.run import Guarded, Watch
from mcmcdebug.loops.state.places import Place, Scope, place_of
from mcmcdebug.loops.stored.own_run import OwnRun
from mcmcdebug.source import syntax

# The states of the program's own run at which its sum is tried.
STATES = 6
_NAMED_SO = re.compile(r"lik|post|joint|prob|(^|_)(n?ll|lp|ln[lp]|log_?[lp])(_|$)", re.IGNORECASE)


@dataclass
class _Sum:
    """What one statement added up in a pass. `drawn` are the params that the pass had begun on by its last term."""

    first: float | None = None
    total: float = 0.0
    drawn: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class _Adder:
    """A statement that adds a term to `place`."""

    driver: Driver
    guarded: Guarded
    data: Any
    statement: Statement
    place: Place

    def along(self, states: Sequence[Params], seed: int = 0) -> float | None:
        """Return the sum in the last of some steered passes, if it can be `measured`."""
        found = self.measured(states, seed)
        return found.total if found else None

    def measured(self, states: Sequence[Params], seed: int = 0) -> _Sum | None:
        """Return what is added up in the last of some steered passes, if they arrive and it starts from zero."""
        found = None
        reseed(0)
        cursor = self.guarded(self.driver.begin, self.data)
        for number, state in enumerate(states):
            if cursor.over:
                return None
            found = _Sum()
            watch = self._watch(state, found)
            self.guarded(cursor.advance, reseed(seed, number), watch)
            if not same(self.driver.read(cursor, state), state, rtol=GATHERED_ROUNDING):
                return None
        return found if found and found.first == 0 else None

    def bears_on_the_draws(self) -> bool:
        """Tell whether the params depend on it, as they do on the density of a split-merge proposal."""

        def visited(value: float) -> Iterator[Params]:
            def spoil(statement: Statement, frame: FrameType) -> None:
                Scope(frame).put(self.place, value)

            rng, watch = reseed(0), Watch(frozenset({self.statement.following.number}), spoil)
            cursor = self.guarded(self.driver.begin, self.data)
            while not cursor.over and cursor.passes < 5 * STATES:
                self.guarded(cursor.advance, rng, watch)
                yield clone(self.driver.read(cursor, {}))

        return not same(list(visited(-100.0)), list(visited(100.0)))

    def _watch(self, state: Params, found: _Sum) -> Watch:
        steering, begun = self.driver.assignments.towards(state), set[str]()

        def listen(statement: Statement, frame: FrameType) -> None:
            if statement is self.statement.following:
                found.total, found.drawn = self._value(frame), set(begun)
            if statement.number in steering.numbers:
                steering.listener(statement, frame)
                begun.update(self.driver.assignments.stored_before(statement))
            if statement is self.statement and found.first is None:
                found.first = self._value(frame)

        return Watch(
            steering.numbers | {self.statement.number, self.statement.following.number}, listen, steering.forced
        )

    def _value(self, frame: FrameType) -> float:
        value = Scope(frame).get(self.place)
        return float(value) if isinstance(value, int | float | np.floating) else np.nan


def warnings(driver: Driver, run: OwnRun, model: Model, guarded: Guarded) -> list[Finding]:
    """Return a warning for the first such sum in the program, if there is one."""
    states = run.states[len(run.states) // 2 :: 1 + len(run.states) // (2 * STATES)]
    for statement, place in _additions(driver) if len(states) > 1 and not run.error else ():
        adder = _Adder(driver, guarded, run.data, statement, place)
        with driver.program, suppress(UserCodeError, InternalError):
            if (sums := _two_sums(adder, states)) and not adder.bears_on_the_draws():
                return [_warning(adder, sums, _beside_log_joint(adder, states, model))]
    return []


def _additions(driver: Driver) -> Iterator[tuple[Statement, Place]]:
    """Yield the statements that add a log to something, or anything to what is named for a likelihood."""
    for statement in driver.program.statements:
        match statement.node:
            case ast.AugAssign(target, ast.Add() | ast.Sub(), term):
                pass
            case ast.Assign([target], ast.BinOp(left, ast.Add() | ast.Sub(), term)) if ast.unparse(left) == ast.unparse(
                target
            ):
                pass
            case _:
                continue
        is_log = any(syntax.last_name(call).startswith("log") for call in syntax.calls(term))
        if isinstance(target, ast.Name | ast.Attribute) and (is_log or _NAMED_SO.search(syntax.last_name(target))):
            with suppress(ValueError):
                yield statement, place_of(target)


def _two_sums(adder: _Adder, states: Sequence[Params]) -> tuple[float, float] | None:
    """Return the sums of two passes that end alike, and began with other values of a param that they had redrawn."""
    for state, other in pairwise(states):
        usual = adder.measured([state, state])
        # A sum that has chance of its own, from a variable that is not in params, may be a function of that.
        if not usual or not same(usual.total, adder.along([state, state], 1), rtol=GATHERED_ROUNDING):
            return None
        total = adder.along([state | {name: other[name] for name in usual.drawn}, state])
        if (
            total is not None
            and np.isfinite([total, usual.total]).all()
            and not same(total, usual.total, rtol=GATHERED_ROUNDING)
        ):
            return usual.total, total
    return None


def _beside_log_joint(adder: _Adder, states: Sequence[Params], model: Model) -> tuple[str, ...]:
    pairs = [(total, state) for before, state in pairwise(states) if (total := adder.along([before, state]))]
    if model.log_joint is None or len(pairs) < 2:
        return ()
    gaps = [total - float(adder.guarded(model.log_joint, clone(state), adder.data)) for total, state in pairs]
    return (f"over {len(gaps)} passes, its difference from `log_joint` runs from {min(gaps):.4g} to {max(gaps):.4g}",)


def _warning(adder: _Adder, sums: tuple[float, float], more: tuple[str, ...]) -> Finding:
    return warning(
        kind="math",
        check="contract",
        code="summed_along_the_sweep",
        culprit="sampler",
        message=f"`{adder.place}` is no function of the state, so its trace does not show how good the state is",
        evidence=(f"two passes that end in the same state gave {sums[0]:.6g} and {sums[1]:.6g}", *more),
        source=marked_source([Line(adder.statement.suite.file, adder.statement.node.lineno)]),
        help="its terms are added while the params change; work the log joint out afresh, once the sweep is over",
    )
