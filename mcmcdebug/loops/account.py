"""Say how a program was understood."""

import ast
import linecache
import re
import textwrap
from collections.abc import Iterator, Sequence
from functools import partial

from mcmcdebug.core.marks import shown_path
from mcmcdebug.core.results import Finding, Source, Table, note
from mcmcdebug.core.values import quoted
from mcmcdebug.loops.cutting.carried_state import Memory
from mcmcdebug.loops.cutting.cuts import Step
from mcmcdebug.loops.cutting.driver import Driver
from mcmcdebug.loops.finding.locating import plain_name
from mcmcdebug.source.cells import lines_named

_WIDEST_CODE = 72
_CORRECTION = "if this is not how the program works, say so with names= or line= in md.Loop"

_note = partial(note, check="contract", culprit="sampler")


def opened(driver: Driver, memory: Memory, steps: Sequence[Step], names: Sequence[str]) -> Finding:
    """Describe a program that was cut into `steps`, which are called `names`."""
    homes = {variable.name: plain_name(variable.home) for variable in driver.variables}
    rows = tuple(
        (
            name,
            lines_named(driver.body.file, *_lines(driver, step)),
            ", ".join(_held_as(param, homes[param]) for param in step.moves),
            _telling_line(source(driver, step).text, [homes[param] for param in step.moves]),
        )
        for name, step in zip(names, steps, strict=True)
    )
    joined = [f"`{name}` is tested as one step: {s.joined}" for name, s in zip(names, steps, strict=True) if s.joined]
    count = "one step" if len(steps) == 1 else f"{len(steps)} steps"
    return _note(
        code="loop_opened",
        message=f"the loop at {driver.loop.where} was opened into {count}",
        evidence=(*joined, *_remembered(memory), *_changes(driver)),
        tables=(Table("Steps", ("step", "lines", "moves", "code"), rows),),
        help=_CORRECTION,
    )


def not_opened(driver: Driver, why: str, warm_up: int) -> Finding:
    """Describe a program that is tested as a whole run."""
    rows = tuple((variable.name, plain_name(variable.home)) for variable in driver.variables)
    return _note(
        code="loop_not_opened",
        message=f"the loop at {driver.loop.where} could not be opened, so it is tested as a whole run",
        evidence=(
            why,
            f"each fit starts as the program does, and drops its first {warm_up:,} passes",
            *_changes(driver),
        ),
        tables=(Table("Params", ("param", "variable"), rows),),
        help="a variable that the loop draws and keeps belongs among the params, in `simulate` and `log_joint` too; "
        "to have a fault placed, give the steps as md.Sampler([updates])",
    )


def source(driver: Driver, step: Step) -> Source:
    """Return the lines of a step."""
    file = driver.body.file
    first, last = _lines(driver, step)
    return Source(shown_path(file), first, "".join(linecache.getlines(file)[first - 1 : last]))


def _lines(driver: Driver, step: Step) -> tuple[int, int]:
    statements = driver.body.statements[step.first : step.until]
    nodes = [statement.node for statement in statements if not statement.is_ours] or [statements[0].node]
    return nodes[0].lineno, nodes[-1].end_lineno or nodes[-1].lineno


def _telling_line(text: str, variables: Sequence[str]) -> str:
    """Return the last line of a step that assigns to one of its variables, or else its first line."""
    lines = [line.strip().replace("`", "'") for line in text.splitlines()]
    assigns = re.compile(rf"[^=#]*(?<![\w.\[])({'|'.join(map(re.escape, variables))})\b[^=(]*(?<![=!<>])=(?!=)")
    line = next(filter(assigns.match, reversed(lines)), lines[0] if lines else "")
    return f"`{textwrap.shorten(line, _WIDEST_CODE, placeholder=' ...')}`"


def _held_as(param: str, variable: str) -> str:
    return param if param == variable else f"{param} (as {variable})"


def _remembered(memory: Memory) -> Iterator[str]:
    if memory.caches:
        yield f"{quoted(map(str, memory.caches))}: taken for a cache, which the program works out from each new state"
    if memory.tuning:
        yield f"{quoted(map(str, memory.tuning))}: taken for tuning, which starts afresh from each new state"


def _changes(driver: Driver) -> Iterator[str]:
    """Say in what ways the program was not run as its user runs it."""
    program, body = driver.program, driver.body
    if body is not driver.loop.body:
        what = f"a call of `{body.owner.name}`" if isinstance(body.owner, ast.FunctionDef) else "one pass of the block"
        yield f"the steps are those of {what} at {shown_path(body.file)}:{body.line}"
    for name, now in {reset.place.name: reset.now for reset in driver.layout.resets}.items():
        why = "to keep the set-up short" if now else "so that the moves after the burn-in are the ones tested"
        yield f"`{name}` was lowered, {why}"
    if program.streams.seeds_itself and not program.streams.obey_loop:
        yield "the program seeds itself; its loop was given a fresh stream each time"
    if program.uses_numba:
        yield "its numba functions were run as plain Python"
    if program.uses_workers:
        yield "its workers' tasks were run one after another, so a race was not tested"
