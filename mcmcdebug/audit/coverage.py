"""Audit what the first trials cannot have met: branches that are seldom taken, and the calls late in a long run.

A step size or a history that has been learnt is held still. An adaptive sampler is right only if each such kernel is
(Roberts and Rosenthal, 2007).
"""

import ast
import linecache
import sys
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from itertools import cycle, islice
from types import FrameType
from typing import Any, NamedTuple, TypeGuard

from mcmcdebug.audit.measure.probe import Unauditable, Unmeasurable
from mcmcdebug.audit.result import ENOUGH_STATES, PROOFS, Audit
from mcmcdebug.audit.rules import direct
from mcmcdebug.audit.steering import Steering
from mcmcdebug.audit.trial import Trial
from mcmcdebug.core.boundary import is_users
from mcmcdebug.core.marks import Line, parsed
from mcmcdebug.core.sampler import Memory
from mcmcdebug.core.values import Case
from mcmcdebug.execution.context import Context
from mcmcdebug.source.syntax import calls
from mcmcdebug.structure.sampler.memory.late_sweeps import Aging, aging
from mcmcdebug.tape.redirect import is_paused
from mcmcdebug.tape.tape import Tape

# On tapes of this spread, a branch with a chance of one in a thousand is taken one time in nine.
SPREAD = 2.5
# The calls that look for branches, and the most effort for them.
CALLS, MOST_EFFORT = 60, 3000
# That many more are made, if the trials were at few states.
MORE_CALLS = 110
# Late calls that are audited whatever they run, the most branches that are, and the attempts at each.
LATE, MOST_BRANCHES, ATTEMPTS = 6, 6, 6
# A line that branches within itself leads to this one, which is never run.
_WITHIN = 0
# By file and module.
_IS_THEIRS: dict[tuple[str, Any], bool] = {}


class Start(NamedTuple):
    """A call that can be made again."""

    case: Case
    memory: Memory
    tape: Tape


def completed(context: Context, steering: Steering, young: Audit, cases: Sequence[Case]) -> Audit:
    """Add to the audit of a fresh chain, or replace it by one that shows an error."""
    found = context.once(aging, young.group.members)
    audit = _in_old_age(context, steering, young, found) if found.moments else young
    is_doubted = not audit.agrees and any(trial.doubt for trial in audit.failures)  # sampling must then decide
    if audit.agrees is False or is_doubted or not audit.trials or audit.verdict_is_in:
        return audit
    starts = [(moment.case, moment.memory) for moment in found.moments] + [(case, {}) for case in cases]
    rng = context.rng("audit", "branches", steering.group.name)
    more = context.settings.scaled(MORE_CALLS) if audit.states < context.settings.scaled(MORE_CALLS) else 0
    turns = islice(cycle(starts), CALLS + more + len(found.moments))
    wide = (Start(*start, Tape(int(rng.integers(2**31)), SPREAD)) for start in turns)
    return _with_branches(context, steering, audit, wide, late=len(found.moments))


def _in_old_age(context: Context, steering: Steering, young: Audit, found: Aging) -> Audit:
    moments = found.moments
    starts = [(moment.case, moment.memory) for moment in moments]
    old = Audit(young.group, age=moments[0].number)
    for trial in _trials(context, steering, islice(cycle(starts), LATE)):
        old.trials.append(trial)
        if young.agrees is False and old.proofs:  # so the error is no part of a burn-in
            return young
    if old.proofs and not old.agrees:  # only some of its calls may be wrong
        wrong = [(trial.probe.case, trial.probe.memory) for trial in old.proofs]
        again = [(moment.case, memory) for (_, memory), moment in zip(cycle(wrong), moments[-LATE:])]
        old = replace(old, trials=old.proofs + list(_trials(context, steering, again + wrong, LATE)))
    if young.agrees is False:
        doubt = f"it agrees after {old.age:,} sweeps, so only a burn-in may differ"
        is_mended = old.agrees and not found.recurs
        return replace(young, trials=[replace(trial, doubt=doubt) for trial in young.trials]) if is_mended else young
    if old.agrees is False or (old.agrees and not young.trials):
        return old
    if old.agrees:
        return replace(young, trials=young.trials + old.trials)
    return replace(young, unmet=[*young.unmet, "its calls late in a run"])


def _with_branches(context: Context, steering: Steering, audit: Audit, starts: Iterable[Start], *, late: int) -> Audit:
    met = set().union(*(_path(steering, Start(t.probe.case, t.probe.memory, t.tape)) for t in _spread(audit.trials)))
    is_direct = all(trial.rule.name == direct.RULE.name for trial in audit.trials)  # so no draw picks the code to run
    if is_direct and not _may_branch_off({line for line in met if isinstance(line, Line)}):
        # A late call may still go elsewhere, as by `moves[i % 3]()`. Those come first.
        audit, starts = replace(audit, states=max(audit.states, ENOUGH_STATES * (not audit.size))), islice(starts, late)
    unmet: dict[frozenset[Hashable], list[Start]] = {}
    began, states = steering.effort, set()
    for start in starts:
        states.add(id(start.case.params))
        if new := frozenset(_path(steering, start) - met):
            unmet.setdefault(new, []).append(start)
        if steering.effort - began > MOST_EFFORT:
            break
    audit = replace(audit, states=max(audit.states, len(states)))
    for count, (new, found) in enumerate(sorted(unmet.items(), key=lambda item: len(item[0]))):
        if new <= met:
            continue
        met |= new
        is_afforded = count < MOST_BRANCHES and steering.effort - began < 2 * MOST_EFFORT
        rare = _branch(context, steering, audit, found) if is_afforded else Audit(audit.group)
        if rare.agrees is False:
            return rare
        if rare.failures or not rare.trials:
            lines = [each.number for each in new if isinstance(each, Line)]
            audit = replace(audit, unmet=[*audit.unmet, f"the branch at line {min(lines)}" if lines else "a rare draw"])
    return audit


def _branch(context: Context, steering: Steering, audit: Audit, found: Sequence[Start]) -> Audit:
    """One pass will do. A tape that led to a branch at one state will often do so at others."""
    others = [found[0]._replace(case=trial.probe.case) for trial in audit.trials[:ATTEMPTS]]
    rare = Audit(audit.group, is_rare=True)
    for trial in _trials(context, steering, [*found[:ATTEMPTS], *others], 2 * LATE):
        rare.trials.append(trial)
        if not rare.failures or len(rare.proofs) >= PROOFS:
            break
    return rare


def _spread(trials: Sequence[Trial]) -> Sequence[Trial]:
    return trials[:: 1 + len(trials) // LATE]


def _path(steering: Steering, start: Start) -> set[Hashable]:
    """Return the user's lines that a call runs, and the sites at which it draws."""
    with suppress(Unmeasurable, Unauditable):
        probe = steering.probe(start.case, start.memory)
        with _lines_run() as lines:
            trace = probe.run(probe.x, start.tape)
        return {*lines, *trace.sites}
    return set()


def _trials(
    context: Context, steering: Steering, starts: Iterable[Start | tuple[Case, Memory]], first: int = 0
) -> Iterator[Trial]:
    for turn, (case, memory, *tape) in enumerate(starts, first):
        with suppress(Unmeasurable, Unauditable):
            rng = context.rng("audit", "coverage", steering.group.name, turn)
            yield steering.trial(steering.attempt(steering.probe(case, memory), rng, turn, *tape))


@contextmanager
def _lines_run() -> Iterator[set[Line]]:
    """Collect the user's lines that the block runs. A debugger or a measure of coverage is set aside meanwhile."""
    seen: set[tuple[str, int]] = set()

    def on_call(frame: FrameType, event: str, _: Any) -> Any:
        file = frame.f_code.co_filename, frame.f_globals.get("__name__")
        if file not in _IS_THEIRS:
            _IS_THEIRS[file] = is_users(frame)
        return on_line if _IS_THEIRS[file] else None

    def on_line(frame: FrameType, event: str, _: Any) -> Any:
        if not is_paused():  # a program's set-up is no part of the step
            seen.add((frame.f_code.co_filename, frame.f_lineno))
        return on_line

    lines: set[Line] = set()
    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield lines
    finally:
        sys.settrace(before)
        lines.update(Line(*line) for line in seen)


def _may_branch_off(lines: Collection[Line]) -> bool:
    """Tell whether some of these lines could lead to one that is not among them, other than to raise an error."""
    for line in lines:
        forks = _forks("".join(linecache.getlines(line.file)))
        if forks is None or any(Line(line.file, number) not in lines for number in forks.get(line.number, ())):
            return True
    return False


@lru_cache(maxsize=64)
def _forks(text: str) -> dict[int, list[int]] | None:
    """Return the lines to which each line may branch, or None if the source cannot be read."""
    tree, forks = parsed(text), dict[int, list[int]]()
    for node in ast.walk(tree):
        if isinstance(node, ast.If | ast.While | ast.For | ast.Try | ast.Match):
            clauses = [*getattr(node, "handlers", ()), *getattr(node, "cases", ())]
            bodies = [getattr(node, "body", []), getattr(node, "orelse", []), *(clause.body for clause in clauses)]
            firsts = [body[0] for body in bodies if body and not isinstance(body[-1], ast.Raise)]
            forks.setdefault(node.lineno, []).extend(_WITHIN if s.lineno == node.lineno else s.lineno for s in firsts)
            if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Return | ast.Continue | ast.Break):
                forks[node.lineno].append(_following(tree, node))
        elif (isinstance(node, ast.IfExp | ast.BoolOp) and calls(node)) or _is_dispatch(node):
            forks.setdefault(node.lineno, []).append(_WITHIN)
    return forks if tree.body else None


def _is_dispatch(node: ast.AST) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript | ast.Call)


def _following(tree: ast.Module, node: ast.stmt) -> int:
    later = (each.lineno for each in ast.walk(tree) if isinstance(each, ast.stmt))
    return min((number for number in later if number > (node.end_lineno or node.lineno)), default=_WITHIN)
