"""Run watched code with the value of one expression changed, and keep count of what that costs."""

import ast
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter, process_time
from typing import Any, TypeVar

from mcmcdebug.core.errors import UserCodeError
from mcmcdebug.core.marks import Line
from mcmcdebug.core.signatures import name_of
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.source.syntax import is_sum, last_name
from mcmcdebug.source.text import Text
from mcmcdebug.source.watching import Change, Endless, Seen, Watcher
from mcmcdebug.tape.tape import Untaped

Result = TypeVar("Result")

FETCHING = frozenset({"copy", "len", "float", "int", "array", "asarray", "zeros", "ones", "empty", "full", "tolist"})
"""Calls that do no arithmetic."""

# A change that makes each call evaluate this many times as many expressions as a usual run does will never end.
_ENDLESS = 25
# Work is counted in calls, so that a seed replays. This many evaluated expressions cost as much as one more call.
_STEPS_IN_A_CALL = 250
# Only where the user's code is slow does a clock end the work: after so many seconds of computing, or of waiting.
_MOST_SECONDS, _MOST_WAITED = 10.0, 40.0


@dataclass(frozen=True, eq=False)
class Site:
    """An expression that ran, whose value is a number or an array. If it `is_random`, it holds a draw.

    `seen` has each value that it took in one run, and `order` is the place of the first among all values in that run.
    `operations` counts its own arithmetic, and not that which it leaves to the user's functions.
    """

    number: int
    text: Text
    node: ast.expr
    seen: tuple[Seen, ...]
    order: int
    is_random: bool
    operations: int

    @property
    def line(self) -> Line:
        """Where it begins."""
        return self.text.line(self.node)

    @property
    def is_one_number(self) -> bool:
        """Whether a run evaluates it once, to a single number."""
        return len(self.seen) == 1 and self.seen[0].value.size == 1


class Experiments:
    """Experiments on the code that one watcher watches. Those that are part of `outer` ones share their clock."""

    def __init__(self, user: UserCode, watcher: Watcher, outer: "Experiments | None" = None) -> None:
        self.user, self.watcher = user, watcher
        self.usual: int = outer.usual if outer else 0  # the most expressions that a run is known to evaluate
        self._began: tuple[float, float] = outer._began if outer else (process_time(), perf_counter())
        self._calls, self._hung = user.calls["update"], False

    @property
    def work(self) -> float:
        """What the experiments have cost so far, in calls."""
        return self.user.calls["update"] - self._calls + self.watcher.steps / _STEPS_IN_A_CALL

    def within(self, budget: float) -> bool:
        """Tell whether more may be made."""
        return self.work < budget and not self._hung and not self._is_late()

    def _is_late(self) -> bool:
        return process_time() > self._began[0] + _MOST_SECONDS or perf_counter() > self._began[1] + _MOST_WAITED

    def tried(
        self, measure: Callable[[], Result], site: Site | None = None, change: Change | None = None, *, runs: int = 1
    ) -> Result | None:
        """Return ``measure()`` with a site's value changed, or None if the code cannot bear that.

        The change may do as much as so many `runs`.
        """
        watcher, steps, calls = self.watcher, self.watcher.steps, self.user.calls.total()

        def is_endless() -> bool:
            most = self.usual * (_ENDLESS * (self.user.calls.total() - calls + 1) + runs)
            return self._is_late() or 0 < most < watcher.steps - steps

        watcher.is_endless = is_endless
        if site and change:
            watcher.changed, watcher.change = site.number, change
        try:
            return measure()
        except (Exception, Endless, Untaped) as error:  # a value of our own making may break anything, ours included
            self._hung |= any(isinstance(e, UserCodeError) and e.hung for e in (error, error.__context__))
            return None
        finally:
            watcher.changed, watcher.is_endless = -1, lambda: False

    def logged(self, run: Callable[[], Any]) -> list[Seen]:
        """Return the value of every expression in one run, in order. If the run fails, those up to then."""
        self.watcher.log = log = list[Seen]()
        usual, self.usual, before = self.usual, 0, self.watcher.counter.total
        try:
            self.tried(run)
        finally:
            self.watcher.log = None
        self.usual = max(usual, len(log))
        return [seen._replace(draws=seen.draws - before) for seen in log]

    def line(self, seen: Seen) -> Line:
        """Return the line of the expression that had a value."""
        text, node = self.watcher.expressions[seen.number]
        return text.line(node)

    def lines(self, log: Iterable[Seen]) -> set[Line]:
        """Return the lines that ran."""
        return set(map(self.line, {seen.number: seen for seen in log}.values()))

    def sites(self, log: Sequence[Seen]) -> list[Site]:
        """Return the largest expressions in a run that are sites, in the order in which they first had a value."""
        values: dict[int, list[Seen]] = {}
        order: dict[int, int] = {}
        for place, each in enumerate(log):
            values.setdefault(each.number, []).append(each)
            order.setdefault(each.number, place)
        expressions = self.watcher.expressions
        random = {outer for n in self.watcher.drawing for outer in _within_statement(*expressions[n])}
        numbers = {expressions[n].node for n, seen in values.items() if seen[0].value is not None}
        functions = {getattr(text.scope(node), "name", "") for text, node in map(expressions.__getitem__, values)}
        functions |= {name_of(self.user.model.log_joint), *FETCHING}
        sites, kinds = [], {True: numbers & random, False: numbers - random}
        for number, seen in values.items():
            text, node = expressions[number]
            alike = kinds[node in random]
            if node in alike and _is_site(text, node, alike, random):
                sites.append(
                    Site(number, text, node, tuple(seen), order[number], node in random, _operations(node, functions))
                )
        return sites


def _operations(node: ast.AST, passive: Collection[str]) -> int:
    def is_passive(part: ast.AST) -> bool:
        return isinstance(part, ast.Call) and last_name(part) in passive

    def counts(part: ast.AST) -> bool:
        if isinstance(part, ast.BinOp):  # but not the difference of one density at two states
            return not (is_passive(part.left) and is_passive(part.right))
        return isinstance(part, ast.UnaryOp | ast.Call) and not is_passive(part)

    return sum(map(counts, ast.walk(node)))


def _within_statement(text: Text, node: ast.AST) -> Iterator[ast.AST]:
    """Yield a node and those around it, up to its statement or its lambda."""
    for outer in (node, *text.around(node)):
        if isinstance(outer, ast.stmt | ast.Lambda):
            return
        yield outer


def _is_site(text: Text, node: ast.expr, usable: set[ast.expr], random: set[ast.AST]) -> bool:
    """A bare name or constant counts only where it is the whole value, or goes straight into a draw."""
    _, *outers = _within_statement(text, node)
    parent = outers[0] if outers else None
    if not usable.isdisjoint(outers):  # but each line of a long sum is a site too
        is_term = is_sum(parent) and node is parent.right
        return is_term and all(isinstance(outer, ast.BinOp) and outer.lineno < node.lineno for outer in outers)
    if isinstance(parent, ast.Attribute) or (isinstance(parent, ast.Subscript) and node is parent.value):
        return False
    return not isinstance(node, ast.Name | ast.Constant) or not outers or not random.isdisjoint(outers[:2])
