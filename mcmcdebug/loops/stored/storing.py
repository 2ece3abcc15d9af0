"""Say what is wrong with a program's own run: its records, a start that it never leaves, or a crash."""

import ast
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.marks import Line, marked_source
from mcmcdebug.core.results import Finding, Witness, fault
from mcmcdebug.core.values import Case, flatten, quoted, same, show
from mcmcdebug.execution.guarding.failures import NAN_HELP, InvalidOperations, failure
from mcmcdebug.loops.cutting.driver import Driver, Start
from mcmcdebug.loops.finding.counts import SHORT
from mcmcdebug.loops.finding.free_run import PASSES, reseed
from mcmcdebug.loops.running.instrument import Statement
from mcmcdebug.loops.running.run import Guarded
from mcmcdebug.loops.stored import records
from mcmcdebug.loops.stored.own_run import OwnRun, own_run, to_the_end
from mcmcdebug.loops.stored.records import Kept, Kind
from mcmcdebug.source import syntax

# For each kind of record: what it holds, what was seen, and the remedy.
_WRONG = {
    Kind.LAST_STATE: (
        "holds the last value of {} in every entry",
        "its entries are one object, which the program goes on changing in place",
        "store a copy, as with `.copy()` or `copy.deepcopy`",
    ),
    Kind.PROPOSALS: (
        "holds the proposals for {}, whether or not they were accepted",
        "it has the state in every pass that moved, and another value in every pass that stayed",
        "store the state after the accept step, and not the proposal",
    ),
    Kind.MOVES: (
        "gets {} only when a move is accepted",
        "it was written in every pass that moved, and in none that stayed",
        "store the state in every pass, also when it has not moved; or weight each entry by how long it was held",
    ),
    Kind.INTEGERS: (
        "is an array of integers, so {} loses its fraction when it is stored",
        "its entries are the states, cut down to whole numbers",
        "make the array with `dtype=float`",
    ),
}
# A param is stuck if it stays for more than these passes, in so many runs.
FEW_PASSES, STARTS = 100, 3
_COPIES = frozenset({"copy", "deepcopy", "array", "asarray", "float", "ravel", "flatten"})

_finding = partial(fault, check="contract", culprit="sampler")


@dataclass
class Review:
    """Judges one run, which was on the first of the `cases`. Where that is not enough, it makes more."""

    driver: Driver
    run: OwnRun
    cases: Sequence[Case]
    seed: int
    guarded: Guarded

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """A param that has one good record may have any others, such as a list of the accepted moves."""
        if self.run.error:
            return (failure(self.run.error, "contract"),)
        if spoilt := _spoilt(self.run):
            return (self._nan(spoilt),)
        if self.run.diverged:
            return (self._divergence(),)
        good = {kept.param for kept in self._kept if kept.kind is Kind.STATES}
        if unkept := {kept.param for kept in self._kept} - good:  # it may mend the record once the loop is over
            whole, _ = to_the_end(self.driver, self.cases[0], self.seed, self.guarded, self.run)
            good |= {kept.param for kept in records.kept(whole, unkept) if kept.kind is Kind.STATES}
        wrong: dict[tuple[str, Kind], list[Kept]] = {}
        for kept in self._kept:
            if kept.param not in good and not (kept.kind is Kind.MOVES and records.has_weights(self.run, kept.param)):
                wrong.setdefault((kept.place.name, kept.kind), []).append(kept)
        return *map(self._told, wrong.values()), *self._stuck()

    def selecting(self, *, or_thinning: bool) -> frozenset[int]:
        """Return the statements that store the chain, if they pass over some passes by a rule, or else evenly."""
        good = [kept for kept in self._kept if kept.kind is Kind.STATES]
        if any(kept.stride == 1 or (kept.stride and not or_thinning) for kept in good):
            return frozenset()
        return frozenset(statement.number for kept in good for statement, _ in self._stores_into(kept))

    @cached_property
    def _kept(self) -> list[Kept]:
        params = [variable.name for variable in self.driver.variables]
        return [*records.kept(self.run, params), *self._cut_to_integers()]

    def _longer_run(self, number: int) -> OwnRun:
        case = self.cases[number % len(self.cases)]
        return own_run(self.driver, case, self.seed + 1 + number, self.guarded, SHORT)

    def _nan(self, names: tuple[str, ...]) -> Finding:
        with InvalidOperations() as invalid:
            again = [_spoilt(self._longer_run(number)) for number in range(STARTS)]
        return _finding(
            code="own_run_gives_nan",
            variables=names,
            message=f"the program's own run ends with NaN in {quoted(names)}",
            evidence=(f"it did so in {1 + sum(map(bool, again))} of {1 + STARTS} runs on simulated data",),
            source=marked_source(invalid.lines),
            help=NAN_HELP,
            witness=Witness("event", "" if any(again) else "those data may be more extreme than any real ones"),
        )

    def _divergence(self) -> Finding:
        names, last = self.run.diverged, self.run.states[-1]
        size = max(np.abs(flatten(last[name])).max() for name in names)
        return _finding(
            code="diverges",
            variables=names,
            message=f"the program's own run diverges in {quoted(names)}",
            evidence=(
                f"it grew in each pass, to {size:.3g} after {len(self.run.states)} passes, and was stopped there",
            ),
            help="look for a rate that is used as a scale, a wrong sign, or a step size that is too large",
            witness=Witness("event", "a right sampler may go far out before it comes back"),
        )

    def _stuck(self) -> Iterator[Finding]:
        """Find the params that never leave the program's own start, though they do a simulated state."""
        states = self.run.states
        start = {name: flatten(value) for name, value in states[0].items()} if len(states) > FEW_PASSES else {}
        still = [name for name, value in start.items() if all(same(value, state[name]) for state in states)]
        for number in range(1, STARTS if still else 0):
            other = self._longer_run(number).states
            still = [name for name in still if all(same(other[0][name], state[name]) for state in other)]
        if stuck := tuple(name for name in still if self._moves_from_truth(name)):
            yield _finding(
                code="stuck_at_start",
                variables=stuck,
                message=f"from the program's own start, {quoted(stuck)} never moves",
                evidence=(f"it stayed as it began through {STARTS} runs, though it moves from a simulated state",),
                state=show({name: states[0][name] for name in stuck}, self.run.data),
                help="start it inside the support, where the log ratio of a move is a number",
                witness=Witness("event"),
            )

    def _moves_from_truth(self, name: str) -> bool:
        """Tell whether a param moves in a few passes from most simulated states."""

        def moves(case: Case) -> bool:
            cursor, rng = self.driver.load(case.params, case.data, Start.EARLY), reseed(self.seed)
            for _ in range(PASSES):
                if not cursor.over:
                    cursor.advance(rng)
            return not same(self.driver.read(cursor, case.params)[name], case.params[name])

        with self.driver.program, suppress(UserCodeError):
            return sum(self.guarded(moves, case) for case in self.cases if case.params) > len(self.cases) / 2
        return False

    def _cut_to_integers(self) -> Iterator[Kept]:
        arrays = {p: v for p, v in self.run.held.items() if isinstance(v, np.ndarray) and v.dtype.kind in "iu"}
        for param, value in self.run.states[-1].items() if self.run.states else ():
            whole = np.trunc(flatten(value))
            for place, array in arrays.items():
                kept = Kept(place, param, Kind.INTEGERS)
                is_stored = any(self._is_copy(stored, param) for _, stored in self._stores_into(kept))
                if is_stored and array.size >= records.FEWEST * whole.size and np.any(whole != flatten(value)):
                    yield kept

    def _told(self, kept: list[Kept]) -> Finding:
        first, params = kept[0], tuple(dict.fromkeys(each.param for each in kept))
        holds, seen, remedy = _WRONG[first.kind]
        stores = [statement for statement, _ in self._stores_into(first)]
        finding = _finding(
            code=first.kind.value,
            variables=params,
            message=f"`{first.place}` {holds.format(quoted(params))}",
            evidence=(f"in {len(self.run.states):,} passes of the program's own run, {seen}",),
            mistake=first.kind.value.replace("_", " "),
            source=marked_source(Line(statement.suite.file, statement.node.lineno) for statement in stores),
            help=remedy,
            witness=Witness("event"),
        )
        if first.kind in (Kind.PROPOSALS, Kind.MOVES) and (other := self._other_use(first)):
            doubt = f"line {other.node.lineno} uses {quoted(params)} too, perhaps for weights or for the real chain"
            return replace(finding, witness=Witness("event", doubt))
        if first.kind is Kind.MOVES:
            is_biased = records.holding_varies(self._longer_run, first.param)
            doubt = "" if is_biased else "it does no harm if the chance of a move is the same at every state"
            return replace(finding, witness=Witness("test", doubt))
        return finding

    def _names(self, param: str) -> set[str]:
        holders = next(variable.holders for variable in self.driver.variables if variable.name == param)
        return {holder.place.name for held in holders for holder in held}

    def _is_copy(self, value: ast.expr, param: str) -> bool:
        """Tell whether an expression gives a param as it is, perhaps with others."""
        if isinstance(value, ast.Tuple | ast.List):
            return any(self._is_copy(part, param) for part in value.elts)
        if isinstance(value, ast.Call):
            inner = value.args[:1] or [getattr(value.func, "value", value.func)]
            return syntax.last_name(value) in _COPIES and self._is_copy(inner[0], param)
        return syntax.last_name(value) in self._names(param)

    def _stores_into(self, kept: Kept) -> list[tuple[Statement, ast.expr]]:
        """A record under a key may be written as ``trace[name]``, which names only what holds it."""
        stores = [(statement, *store) for statement in self.driver.program.statements for store in _stores(statement)]
        stores = [store for store in stores if self._is_in_a_pass(store[0])]
        for name in (kept.place.name, kept.place.unmarked.variable, *(str(step[0]) for step in kept.place.path)):
            if found := [(statement, value) for statement, target, value in stores if target == name]:
                return [each for each in found if kept.place.unmarked.variable in syntax.reads(each[0].node)] or found
        return []

    def _is_in_a_pass(self, statement: Statement) -> bool:
        function = statement.suite
        while function.parent is not None:
            function = function.parent.suite
        return statement.lies_in(self.driver.loop) or function.number in self.run.entered

    def _other_use(self, kept: Kept) -> Statement | None:
        """Return a statement of the loop that keeps the param elsewhere, adds it to a sum, or hands it on."""
        loop, names = self.driver.loop, self._names(kept.param)
        own = {statement for statement, _ in self._stores_into(kept)}
        for statement in (each for each in self.driver.program.statements if each.lies_in(loop) and each not in own):
            node = statement.node
            is_kept = isinstance(node, ast.Expr | ast.AugAssign) or any(_stores(statement))
            targets = {syntax.last_name(target) for target in syntax.stores(node)}
            if is_kept and names.isdisjoint(targets) and names & set(map(syntax.last_name, ast.walk(node))):
                return statement
        return None


def _spoilt(run: OwnRun) -> tuple[str, ...]:
    """Return the params that are all NaN at the end of a run. One that has some may be marking what is unused."""
    last = [{name: flatten(value) for name, value in state.items()} for state in run.states[-records.FEWEST :]]
    names = last[0] if last else ()
    return tuple(name for name in names if all(state[name].size and np.isnan(state[name]).all() for state in last))


def _stores(statement: Statement) -> Iterator[tuple[str, ast.expr]]:
    """Yield what a statement appends or stores by an index, with the name of what it goes into."""
    match statement.node:
        case ast.Expr(ast.Call(ast.Attribute(record, "append" | "extend"), [value])):
            yield syntax.last_name(record), value
        case ast.AugAssign(record, ast.Add(), ast.List() as value):
            yield syntax.last_name(record), value
        case ast.Assign([ast.Subscript() as target], value):
            yield syntax.last_name(target), value
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
            pairs = zip(targets, values, strict=False)
            yield from ((syntax.last_name(t), value) for t, value in pairs if isinstance(t, ast.Subscript))
