"""Which of the user's lines each step runs, and which the model does."""

import ast
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from itertools import takewhile

from mcmcdebug.audit.auditor import auditor_of
from mcmcdebug.audit.measure.probe import Unauditable, Unmeasurable
from mcmcdebug.core.marks import Line, shown_path
from mcmcdebug.core.sampler import Update
from mcmcdebug.core.values import Case, clone
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.reach import reachable
from mcmcdebug.marks.copies import watched
from mcmcdebug.marks.experiments import Experiments
from mcmcdebug.source import syntax
from mcmcdebug.source.syntax import feeding
from mcmcdebug.source.text import Text
from mcmcdebug.source.watching import Expression, Seen
from mcmcdebug.structure.sampler.groups import SamplerStructure, UpdateGroup
from mcmcdebug.tape.tape import Tape

# A faulty step is run from so many states, so that both arms of its accept step are likely to be met.
RUNS = 6


class Coverage:
    """Runs steps whose code is being watched."""

    def __init__(self, context: Context, structure: SamplerStructure, experiments: Experiments) -> None:
        self.context, self.experiments, self.cases = context, experiments, structure.prior.finite_cases
        self._logs: dict[UpdateGroup, list[Seen]] = {}

    def run(self, group: UpdateGroup, case: Case) -> None:
        """Run a group once, on the very data of a case."""
        self.context.user.start(*case).sweep(self.context.rng("coverage"), group.updates)

    def lines(self, group: UpdateGroup) -> set[Line]:
        """Return the lines of one run of a group."""
        return self.experiments.lines(self._log(group, 0))

    def relied_on(self, group: UpdateGroup) -> set[Line]:
        """Return the same, less those that a loop runs on its way to the group and whose results it does not read."""
        log, expressions = self._log(group, 0), self.experiments.watcher.expressions
        own = {line for update in group.updates for line in self.written_on(update)}
        ran = {seen.number: expressions[seen.number] for seen in log}
        inside = [(text, node) for text, node in ran.values() if text.line(node) in own]
        scopes = {text.scope(node) for text, node in inside[:1]}
        statements = {
            number: text.statement(node) for number, (text, node) in ran.items() if text.scope(node) in scopes
        }
        step = {text.statement(node) for text, node in inside}
        before = list(takewhile(lambda statement: statement not in step, dict.fromkeys(statements.values())))
        unread = set(before) - set(feeding(before, set().union(*map(syntax.reads, step))))
        lines, caller = set(), None
        for seen in reversed(log):  # a helper's values come just before that of its call
            if (caller := statements.get(seen.number, caller)) not in unread:
                lines.add(self.experiments.line(seen))
        return lines

    def of_step(self, group: UpdateGroup) -> list[Expression]:
        """Return the expressions that a group evaluates in a few runs, without those of any set-up."""
        if group not in self._logs:
            own = {line for update in group.updates for line in self.written_on(update)}
            self._logs[group] = []
            for turn in range(RUNS):
                log = self._log(group, turn)
                begins = next((at for at, seen in enumerate(log) if self.experiments.line(seen) in own), 0)
                self._logs[group] += log[begins:]
        expressions = self.experiments.watcher.expressions
        ran = {seen.number: self.experiments.line(seen) for seen in self._logs[group]}
        return [expressions[number] for number, line in ran.items() if line not in self.of_model]

    def _log(self, group: UpdateGroup, turn: int) -> list[Seen]:
        """On a tape, compiled code is run as Python and the draws are counted. Not every step can be put on one."""
        case = self.cases[turn % len(self.cases)]

        def run() -> None:
            with suppress(Unauditable, Unmeasurable):
                steering = auditor_of(self.context, group).steering()
                self.experiments.watcher.counter = steering.redirect.recorder
                probe = steering.probe(case)
                probe.run(probe.x, Tape(turn))
                return
            self.run(group, Case(case.params, clone(case.data)))

        return self.experiments.logged(run)

    @property
    def draws(self) -> set[ast.expr]:
        """The calls that have been seen to draw."""
        watcher = self.experiments.watcher
        return {watcher.expressions[number].node for number in watcher.drawing}

    def sizes_beside(self, text: Text, node: ast.expr) -> list[str]:
        """Write the shape of each array variable in the statement of an expression."""
        beside = (
            other for other in ast.walk(text.statement(node)) if isinstance(other, ast.Name) and self.is_array(other)
        )
        return list(dict.fromkeys(f"{other.id}.shape" for other in beside))

    def is_array(self, node: ast.expr) -> bool:
        """Tell whether an expression that `of_step` returned had an array for its value."""
        return node in self._arrays

    @cached_property
    def _arrays(self) -> set[ast.expr]:
        seen = (seen for log in self._logs.values() for seen in log if seen.value is not None and seen.value.ndim)
        return {self.experiments.watcher.expressions[each.number].node for each in seen}

    def written_on(self, update: Update) -> list[Line]:
        """Return the lines of an update's own function, or of a program's step."""
        if (source := self.context.user.source(update.name)) is None:
            return []
        files = {text.file for text, _ in self.experiments.watcher.expressions}
        numbers = range(source.line, source.line + len(source.text.splitlines()))
        return [Line(file, number) for file in files if shown_path(file) == source.file for number in numbers]

    @cached_property
    def of_model(self) -> set[Line]:
        """The lines that ``simulate`` or ``log_joint`` runs, or may run in a function that is compiled or cached."""
        user, model = self.context.user, self.context.user.model
        functions = [model.simulate] * user.simulated + [model.log_joint] * (model.lacks != "log_joint")
        with watched(functions) as watcher:
            experiments = Experiments(user, watcher)
            runs: list[Callable[[], object]] = [
                partial(user.simulate, self.context.rng("coverage")),
                partial(user.log_joint_or_nan, *self.cases[0]),
            ]
            lines = {line for run in runs for line in experiments.lines(experiments.logged(run))}
        for code in (function.__code__ for function in reachable(functions, installed=True).functions):
            if definition := Text.of(code.co_filename).decorated.get(code.co_firstlineno):
                lines |= {Line(code.co_filename, n) for n in range(definition.lineno, (definition.end_lineno or 0) + 1)}
        return lines
