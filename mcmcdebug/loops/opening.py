"""Open a program, from first to last.

1. `finding` says which loop is the main one, and where each param is before each of its statements.
2. `cutting` finds a way to put a state into the program, and the statements at which a step can begin.
3. `stored` follows a run past its burn-in, and judges what the program keeps.
4. `steps` makes a `Sampler` of it. If there is no way in, `whole_run` makes a `WholeRun`.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from mcmcdebug.core.errors import UsageError, UserCodeError
from mcmcdebug.core.model import Model
from mcmcdebug.core.sampler import Opening, WholeRun
from mcmcdebug.core.signatures import unwrapped
from mcmcdebug.core.values import Case, Floats, Params, clone, flatten, quoted, same
from mcmcdebug.execution.guarding.failures import NAN_HELP, InvalidOperations, Untestable
from mcmcdebug.execution.reach import codes_in
from mcmcdebug.loops import account, steps, whole_run
from mcmcdebug.loops.cutting import phases
from mcmcdebug.loops.cutting.carried_state import CannotOpen, Memory, understand
from mcmcdebug.loops.cutting.cuts import Cutter, Step
from mcmcdebug.loops.cutting.driver import Driver, Start
from mcmcdebug.loops.cutting.proposal_scale import with_scale
from mcmcdebug.loops.cutting.replay_test import ReplayTest
from mcmcdebug.loops.finding import counts, free_run
from mcmcdebug.loops.finding.free_run import FreeRuns, reseed
from mcmcdebug.loops.finding.locating import NotFound, locate
from mcmcdebug.loops.finding.main_loop import find_loop
from mcmcdebug.loops.finding.nested_sweep import inner_suites, within
from mcmcdebug.loops.running.program import Program
from mcmcdebug.loops.running.run import Guarded, LoopLayout, end_current
from mcmcdebug.loops.state.forms import numbers
from mcmcdebug.loops.state.places import parse
from mcmcdebug.loops.state.wanted import Wanted
from mcmcdebug.loops.stored import log_likelihood, storing
from mcmcdebug.loops.stored.own_run import OwnRun, moments, own_run
from mcmcdebug.loops.whole_run import as_compiled

# Free runs: at least the first number, and up to the second while some param has yet to move.
FEWEST_RUNS, MOST_RUNS = 3, 10
# How many calls or inner loops deep the steps are looked for.
_DEEPEST = 3


@dataclass(frozen=True)
class _Plan:
    replay: ReplayTest
    memory: Memory
    steps: list[Step]
    repeats: int = 1


@dataclass
class Opener:
    """Opens one program. `cases` have the data to try it on, and empty params if there is no ``simulate``."""

    program: Program
    model: Model
    cases: Sequence[Case]
    names: Mapping[str, str | None]
    line: int | None
    guarded: Guarded
    seed: int

    def open(self) -> Opening:
        """Return the sampler, and the note that says how the program was understood."""
        try:
            return self._open()
        except UserCodeError as error:
            raise self._with_nans(error) from None

    def _with_nans(self, error: UserCodeError) -> UserCodeError:
        error.variables = tuple(one.name for one in self._hints() if one.whole.name in error.nans)
        return error

    def _open(self) -> Opening:
        reseed(self.seed)
        named = (parse(written) for written in self.names.values() if written)
        self.program.selections += [place for place in named if place.is_selection]
        layout = find_loop(self.program, self.cases[0].data, self._hints(), self.line, self.guarded)
        end_current(self.program)
        self.program.leaks = self.program.before.leaks(partial(self._left_behind, layout))
        short = counts.shortened(FreeRuns(self.program, layout, self.guarded), self.cases[0].data)
        replay, plan, why = self._descend(short, _DEEPEST)
        like, own = self.cases[0].params, replay.driver
        run = own_run(own, self.cases[0], self.seed, self.guarded)
        run.error = run.error and self._with_nans(run.error)
        review = storing.Review(own, run, self.cases, self.seed, self.guarded)
        of_own_run = review.findings  # while that run can still be taken to its end
        plan = plan and self._after_burn_in(plan, layout)
        if plan and (late := _moved_only_late(plan, run)):
            plan, why = None, f"it moves {quoted(late)} only in later passes"
        if plan and plan.memory.approach.start is Start.STEERED and not self._reaches_every_case(plan.replay.driver):
            plan, why = None, "its caches cannot be brought to every state that `simulate` draws"
        if plan is None and short != layout:
            replay = self._descend(layout, _DEEPEST)[0]
        stored = review.selecting(or_thinning=plan is not None)
        fit = self._fit(replay, run, stored)
        compiled = as_compiled(own, self.cases[0], self.seed, self.guarded)
        summed = log_likelihood.warnings(own, run, self.model, self.guarded)
        findings = (*of_own_run, *self.program.streams.copies.warnings(), *summed)
        if plan is None:
            whole = compiled if compiled and getattr(compiled.fit, "columns", None) else WholeRun(fit)
            return Opening(whole, account.not_opened(replay.driver, why, fit.warm_up), findings)
        driver, cut = plan.replay.driver, tuple(with_scale(plan.replay, plan.memory, step) for step in plan.steps)
        may_skip = all(plan.replay.repeats_after_skipping(step.first, step.until) for step in cut)
        opened = steps.Opened(driver, plan.memory, cut, like, may_skip)
        sampler = steps.sampler(opened, tuple(name for name, place in self.names.items() if place is None))
        sampler.whole = WholeRun(fit)
        sampler.only_noise_ages = bool(layout.noise) and not run.warm_up
        sampler.moments = moments(run, driver, plan.memory.approach.start, self.guarded)
        sampler.compiled, sampler.thins = compiled, bool(stored)
        note = account.opened(driver, plan.memory, cut, [update.name for update in sampler.updates])
        return Opening(sampler, note, findings)

    def _left_behind(self, layout: LoopLayout, number: int) -> list[Floats] | None:
        """Return what a run on one of the cases leaves in variables that outlast it."""
        runs = FreeRuns(self.program, layout, self.guarded)
        runs.add(self.cases[number % len(self.cases)].data, self.seed)
        end_current(self.program)
        return None if runs.error else [slot.numbers for slot in self.program.before.changed()]

    def _fit(self, replay: ReplayTest, run: OwnRun, stored: frozenset[int]) -> whole_run.Fit:
        """A program that makes few passes is asked for more, or a bias from its start would never be seen to fade."""
        driver, warm_up = replay.driver, max(whole_run.warm_up(replay.runs), run.warm_up)
        if not (run.error or run.diverged) and len(run.states) < whole_run.WARM_UP:
            layout = counts.lengthened(replay.runs, self.cases[0].data, len(run.states))
            if layout != driver.layout:
                driver, warm_up = Driver(self.program, layout, driver.variables, driver.generators), len(run.states)
        return whole_run.Fit(driver, warm_up, self.cases[0].params, stored, outlasts=len(run.states) > warm_up)

    def _reaches_every_case(self, driver: Driver) -> bool:
        """A pass may be steered to the states of the program's own run, and not to others, as with other labels."""
        with driver.program:
            try:
                for case in (case for case in self.cases if case.params):
                    reseed(self.seed)
                    self.guarded(driver.load, case.params, case.data, Start.STEERED)
            except UserCodeError as error:
                return not isinstance(error, Untestable)
        return True

    def _after_burn_in(self, plan: _Plan, layout: LoopLayout) -> _Plan:
        """Where the draws that are kept come from other code than those of the burn-in, open that code instead."""
        unmet = phases.unmet(plan.replay)
        if late := phases.without_burn_in(plan.replay, unmet):
            with suppress(UsageError, UserCodeError):
                replay, other, _ = self._descend(replace(late, body=layout.body, results=()), _DEEPEST)
                if (
                    other
                    and not replay.runs.error
                    and len(phases.unmet(other.replay, plan.replay.runs.branched)) < len(unmet)
                ):
                    return other
        return plan

    def _descend(self, layout: LoopLayout, depth: int) -> tuple[ReplayTest, _Plan | None, str]:
        """Open a layout, or the one inside it that does all its work, if that is cut finer."""
        runs = self._watch(layout)
        try:
            replay = self._located(runs)
        except NotFound:
            if inner := self._inside(runs, set(), depth):
                return inner
            raise
        try:
            plan, why = _plan(replay), ""
        except CannotOpen as reason:
            plan, why = None, str(reason)
        if plan is None or len(plan.steps) == 1:
            inner = self._inside(runs, {at for found in replay.located for at in found.moved_by}, depth)
            if inner and inner[1] and (plan is None or len(inner[1].steps) > 1 or inner[1].repeats > 1):
                return inner
        return replay, plan, why

    def _inside(self, runs: FreeRuns, movers: set[int], depth: int) -> tuple[ReplayTest, _Plan | None, str] | None:
        if not depth:
            return None
        for suite in inner_suites(runs, movers):
            with suppress(UsageError):
                replay, plan, why = self._descend(within(runs, suite), depth - 1)
                times = sum(entered.count(suite.number) for entered in runs.passes[0].entered.values())
                return replay, plan and replace(plan, repeats=plan.repeats * max(times, 1)), why
        return None

    def _watch(self, layout: LoopLayout) -> FreeRuns:
        runs = FreeRuns(self.program, layout, self.guarded)
        for index in range(MOST_RUNS):
            if len(runs.runs()) < FEWEST_RUNS:
                self._add_run(runs, index)
        if self.program.streams.learn(repeats_a_seed=runs.repeats_a_seed):
            return self._watch(layout)
        if not runs.passes:
            raise (
                runs.error
                or self._nan_at_once(runs)
                or UsageError("the loop must make at least three passes; ask the program for more")
            )
        return runs

    def _nan_at_once(self, runs: FreeRuns) -> UserCodeError | None:
        """Say which params have become NaN, in a program whose every pass was set aside for that."""
        spoilt = [place for place, value in runs.objects.items() if np.isnan(flatten(value)).any()]
        if not (names := [one.name for one in self._hints() if one.matching(spoilt)]):
            return None
        with InvalidOperations() as invalid:
            self._add_run(runs, 0)
        error = UserCodeError("sampler", "makes NaN in its first passes, from its own start", NAN_HELP)
        error.nans, error.lines = tuple(self._one(name).whole.name for name in names), tuple(invalid.lines)
        return error

    def _add_run(self, runs: FreeRuns, index: int) -> None:
        # No two runs are alike, or `np.empty` might hand one the very numbers that it is about to write.
        self.seed += 2
        runs.add(self.cases[index % len(self.cases)].data, self.seed)

    def _located(self, runs: FreeRuns) -> ReplayTest:
        wanted = self._wanted(runs)
        located = [locate(one, runs, wanted) for one in wanted]
        while len(runs.runs()) < MOST_RUNS and not runs.error and not all(found.moved_by for found in located):
            count = len(runs.runs())
            self._add_run(runs, count)
            located = [locate(one, runs) for one in wanted]
            if len(runs.runs()) == count:
                break
        return ReplayTest(runs, located)

    def _wanted(self, runs: FreeRuns) -> list[Wanted]:
        first = next(case for case in self.cases if case.data is runs.passes[0].data)
        if first.params:
            return self._of(first.params)
        log_joint = self.model.log_joint
        assert log_joint is not None

        def find(name: str) -> Any:
            found = locate(self._one(name), runs)
            return found.value(runs.passes[0], 0).array.astype(found.variable.holders[0][0].dtype)[()]

        class Asking(dict[str, Any]):
            """Finds each param in the program as ``log_joint`` looks it up."""

            def __missing__(self, name: str) -> Any:
                self[name] = find(name)
                return self[name]

        params = Asking({name: find(name) for name in self.names})
        self.guarded(log_joint, params, clone(first.data), name="log_joint")
        return [self._one(name) for name in params]

    def _of(self, params: Params) -> list[Wanted]:
        kept = [name for name in params if self.names.get(name, name) is not None]
        return [self._one(name, getattr(numbers(params[name]), "shape", ())) for name in kept]

    def _one(self, name: str, shape: tuple[int, ...] | None = None) -> Wanted:
        return Wanted.of(name, self.names.get(name), shape)

    def _hints(self) -> list[Wanted]:
        """With no ``simulate``, the names of the params are likely to be among the strings in ``log_joint``."""
        if self.cases[0].params:
            return self._of(self.cases[0].params)
        code = getattr(unwrapped(self.model.log_joint), "__code__", None)
        constants = [constant for part in codes_in(code) for constant in part.co_consts] if code else []
        words = [constant for constant in constants if isinstance(constant, str) and constant.isidentifier()]
        return [self._one(name) for name in dict.fromkeys([*self.names, *words])]


def _plan(replay: ReplayTest) -> _Plan:
    memory = understand(replay)
    cutter = Cutter(replay, memory.approach)
    if memory.counted:
        several = len(cutter.whole().moves) > 1
        return _Plan(replay, memory, [cutter.whole("what a pass does depends on its number" if several else "")])
    return _Plan(replay, memory, cutter.steps())


def _moved_only_late(plan: _Plan, run: OwnRun) -> list[str]:
    """Return the params that a long run moves and no step does, unless that is seen from the first passes on."""
    early, last = run.states[: free_run.PASSES], run.states[-1:]
    idle = [found.variable.name for found in plan.replay.located if not found.moved_by]
    return [
        name
        for name in idle
        if all(same(state[name], early[0][name]) for state in early)
        and last
        and not same(last[0][name], early[0][name])
        and run.warm_up
    ]
