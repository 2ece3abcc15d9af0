"""Sift the edits of the suspect expressions for those that take the measured error away.

One run gives the value of every edit of an expression. Edits that have no finite value, or the old one, are dropped. Of
those with the same value only one is measured, and those whose value is known to mend the error go first.
"""

import ast
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import CodeType, FrameType
from typing import Any

import numpy as np

from mcmcdebug.fixes import slips
from mcmcdebug.fixes.constants import other_constants
from mcmcdebug.fixes.edit import Edit
from mcmcdebug.fixes.scope import Scope
from mcmcdebug.marks.experiments import Experiments
from mcmcdebug.marks.ranking import Inquiry, Measure, Suspect
from mcmcdebug.source.syntax import calls, is_sum
from mcmcdebug.source.watching import numeric

# Edits are sought at so many sites, and valued at so many of the times that a site is evaluated in one run.
MOST_SITES, MOST_TIMES = 12, 3
# An edit costs this much more if its value is not one that is known to mend the error.
UNMATCHED = 4.0
# No edit that brings no variable in costs more than this.
SIMPLE = 2.2
# A value matches if it goes the way to a mending one to within this share.
MATCH = 2e-3
# Of the edits that have one value, so many are tried at a second state.
MOST_ALIKE = 4
# An edit with the same value is a rival if it costs this much more at most.
RIVAL = 2.0


@dataclass(frozen=True)
class Found:
    """An edit that took the error away at two states.

    It `is_doubtful` if it could pass the audit and still not be what was meant: another constant does as well in its
    place, or it changes what is proposed, and so perhaps where the chain can go.
    """

    edit: Edit
    is_doubtful: bool = False


@dataclass(frozen=True)
class _Alike:
    """The edits of one site that have the same value, the cheapest first."""

    editor: "_Editor"
    edits: list[Edit]
    cost: float


def search(experiments: Experiments, inquiry: Inquiry, budget: float, *, with_terms: bool = True) -> Iterator[Found]:
    """Yield the edits that take the error away, the likeliest first, until `budget` more work has been done."""
    budget += experiments.work
    suspects = [suspect for suspect in inquiry.suspects if not suspect.is_right][:MOST_SITES]
    editors = [_Editor(experiments, inquiry, suspect) for suspect in suspects]
    pending: list[_Alike] = []
    # The edits that bring a variable in are many, and are not made until the cheaper ones have failed.
    mending = [editor for editor in editors if editor.suspect.mending and with_terms]
    others = [editor for editor in editors if editor not in mending and with_terms]
    tiers = (
        (_Editor.simple, editors, SIMPLE),
        (_Editor.with_terms, mending, SIMPLE + UNMATCHED),
        (_Editor.with_terms, others, math.inf),
    )
    for edits, some, dearest in tiers:
        for editor in some:
            if experiments.within(budget):
                pending += editor.sifted(edits(editor))
        pending.sort(key=lambda alike: -alike.cost)
        while pending and pending[-1].cost < dearest and experiments.within(budget):
            yield from _tested(inquiry, pending.pop())


def _tested(inquiry: Inquiry, alike: _Alike) -> Iterator[Found]:
    editor = alike.editor
    if not editor.mends(alike.edits[0], inquiry.errors):
        return
    for edit in alike.edits[:MOST_ALIKE]:
        if editor.mends(edit, inquiry.second_errors) is not False:
            with other_constants(editor.experiments.user, inquiry.read | set(edit.constants)) as moved:
                if moved and not editor.mends(edit, inquiry.errors):
                    continue
            yield Found(edit, editor.suspect.proposes or editor.may_be_chance(edit, moved))


class _Editor:
    """Makes and measures the edits of one suspect."""

    def __init__(self, experiments: Experiments, inquiry: Inquiry, suspect: Suspect) -> None:
        self.experiments, self.inquiry, self.suspect, self.site = experiments, inquiry, suspect, suspect.site
        self._valued: set[bytes] = set()
        watcher, text = experiments.watcher, self.site.text
        inside = set(ast.walk(self.site.node))
        draws = {n: node for n in sorted(watcher.drawing) if (node := watcher.expressions[n].node) in inside}
        self._draws = {n: node for n, node in draws.items() if set(text.around(node)).isdisjoint(draws.values())}
        self._times = self._telling_times()

    def _telling_times(self) -> list[int]:
        """Of the times that the site is evaluated, pick those nearest to the draw that is measured, and the last."""
        seen, measured = self.site.seen, self.inquiry.measured
        times = [time for time, each in enumerate(seen) if measured is None or each.draws <= measured + 1]
        return [*times[1 - MOST_TIMES :], len(seen) - 1]

    @cached_property
    def _nodes(self) -> list[ast.expr]:
        """The nodes to edit. Where the site holds a draw, those that hold none are sites of their own."""
        text, ran = self.site.text, self.inquiry.values
        nodes = [node for node in ast.walk(self.site.node) if isinstance(node, ast.expr) and ran.get(node) is not None]
        if self._draws:
            holding = {outer for draw in self._draws.values() for outer in (draw, *text.around(draw))}
            return [node for node in nodes if node in holding]
        return nodes

    @cached_property
    def _scope(self) -> Scope:
        variables: dict[str, Any] = {}
        self._at_telling_times(lambda value, frame: variables.update(_variables(frame)))
        return Scope(self.site.text, self.site.node, variables, self.inquiry.read)

    @cached_property
    def _unlikeliness(self) -> float:
        """A slip may have taken arithmetic away, so how much there is now only breaks ties."""
        return -0.5 * math.log(self.suspect.standing) - 0.05 * math.log(self.suspect.weight)

    def simple(self) -> Iterator[Edit]:
        """Yield the edits that bring no variable in, and the few that centre a square."""
        for node in self._nodes:
            edits = slips.simple(self._scope, node, self.inquiry.values[node])
            yield from (e for e in edits if node not in self._draws.values() or self.site.text.written(node) in e.new)
            yield from () if self._draws else slips.centred(self._scope, node)

    def with_terms(self) -> Iterator[Edit]:
        """Yield the rest."""
        terms, text = self._scope.terms, self.site.text
        for node in self._nodes:
            yield from slips.replaced(self._scope, node, terms if not self._draws else ())
            if any(isinstance(outer, ast.Subscript) for outer in text.around(node)):
                continue
            yield from slips.with_terms(self._scope, node, terms)
            if self.suspect.proposes or self.site.is_random:
                continue
            if node is self.site.node or (_ends_sum(text.parents[node], node) and not self.inquiry.judges):
                yield from slips.with_pairs(self._scope, node, terms, is_ratio=self.inquiry.judges)

    def sifted(self, edits: Iterable[Edit]) -> list[_Alike]:
        """Group the edits that give the site a new value by that value."""
        edits = sorted(edits, key=lambda edit: edit.cost)
        olds, rows = self._values(edits)
        self._valued.add(_fingerprint(olds))
        groups: dict[bytes, _Alike] = {}
        for edit, values in zip(edits, rows, strict=True):
            if not olds or len(values) < len(olds) or (key := _fingerprint(values)) in self._valued:
                continue
            if key in groups:
                groups[key].edits.append(edit)
            elif (extra := self._extra_cost(olds, values)) < math.inf:
                groups[key] = _Alike(self, [edit], edit.cost + extra + self._unlikeliness)
        return list(groups.values())

    def may_be_chance(self, edit: Edit, varied: Collection[str]) -> bool:
        """Tell whether an edit may be right only for the present values of constants that could not be `varied`."""
        if not (constants := set(edit.constants).difference(varied)):
            return False
        unsure = {term.text for term in self._scope.terms if term.has_another_use}
        if unsure.intersection(constants) - {self.site.text.written(edit.node)}:
            return True
        others = (e for e in self.with_terms() if e.node is edit.node and e.cost <= edit.cost + RIVAL)
        rivals = (e for e in others if not set(e.constants) <= set(edit.constants) and not set(e.constants) <= unsure)
        return any(len(alike.edits) > 1 for alike in self.sifted([edit, *rivals]) if edit in alike.edits)

    def _extra_cost(self, olds: Sequence[Any], values: Sequence[Any]) -> float:
        if (mending := self.suspect.mending) is None:
            return UNMATCHED
        for old, value in zip(olds, values, strict=True):
            wanted = mending(old)
            if value.shape == old.shape and np.any(np.abs(value - wanted) < MATCH * np.abs(wanted - old)):
                return 0.0
        # Where a site has many numbers, other values than the one that was found may mend the error too.
        return math.inf if self.site.is_one_number and values[0].size == 1 else UNMATCHED / 4

    def _values(self, edits: Sequence[Edit]) -> tuple[list[Any], list[list[Any]]]:
        """Return the site's own values in one run, and those of each edit. A call that no edit changes is made once."""
        text = self.site.text
        written = {text.written(call) for call in calls(self.site.node)} if not self._draws else set()
        kept = {call: f"_call{index}" for index, call in enumerate(sorted(written, key=len, reverse=True))}
        once = {name: _compiled(f"({call})") for call, name in kept.items()}
        codes = [self._code(edit, kept) for edit in edits]
        olds: list[Any] = []
        rows: list[list[Any]] = [[] for _ in edits]

        def evaluate(value: Any, frame: FrameType) -> None:
            variables = self._variables(frame)
            variables |= {name: _evaluated(code, variables) for name, code in once.items()}
            if (old := numeric(value)) is not None:
                olds.append(old)
                for row, code in zip(rows, codes, strict=True):
                    if not self.experiments.within(math.inf):
                        return
                    if len(row) == len(olds) - 1 and _is_usable(new := numeric(_evaluated(code, variables)), old):
                        row.append(new)

        self._at_telling_times(evaluate, runs=len(edits))
        return olds, rows

    def _at_telling_times(self, visit: Callable[[Any, FrameType], None], runs: int = 1) -> None:
        times = iter(range(len(self.site.seen)))

        def change(value: Any, frame: FrameType) -> Any:
            if next(times, None) in self._times:
                visit(value, frame)
            return value

        self.experiments.tried(self.inquiry.run, self.site, change, runs=runs)

    def _variables(self, frame: FrameType) -> dict[str, Any]:
        drawn = self.experiments.watcher.drawing
        return _variables(frame) | {f"_drawn{number}": drawn[number] for number in self._draws}

    def _code(self, edit: Edit, kept: dict[str, str] | None = None) -> CodeType | None:
        """A draw is not made again: the edit uses what the unedited expression has just drawn."""
        source, text = edit.within(self.site.node), self.site.text
        drawn = {text.written(node): f"_drawn{n}" for n, node in self._draws.items()}
        for call, name in (drawn | (kept or {})).items():
            if call in source:
                source = re.sub(rf"(?<![\w.]){re.escape(call)}", name, source)
        return _compiled(source)

    def mends(self, edit: Edit, errors: Measure) -> bool | None:
        """Tell whether an edit takes away the errors that `errors` gives the means to measure; None if it cannot."""
        if (code := self._code(edit)) is None or (measure := errors(self.site)) is None:
            return None
        found = self.experiments.tried(measure, self.site, lambda _, frame: eval(code, self._variables(frame)))
        return None if found is None else bool(np.all(np.abs(found) < self.inquiry.tolerance))


def _variables(frame: FrameType) -> dict[str, Any]:
    return {**frame.f_globals, **frame.f_locals}


def _ends_sum(parent: ast.AST, node: ast.AST) -> bool:
    """Tell whether a term that is added to a node could not as well be added to the node around it."""
    return not (is_sum(parent) or isinstance(parent, ast.Subscript | ast.Attribute) or isinstance(node, ast.Constant))


def _compiled(source: str) -> CodeType | None:
    try:
        return compile(source, "<edit>", "eval")
    except (SyntaxError, SyntaxWarning):
        return None


def _evaluated(code: CodeType | None, variables: dict[str, Any]) -> Any:
    try:
        return code and eval(code, variables)
    except Exception:  # most edits make no sense
        return None


def _is_usable(new: Any, old: Any) -> bool:
    return new is not None and (bool(np.isfinite(new).all()) or not np.isfinite(old).all())


def _fingerprint(values: Sequence[Any]) -> bytes:
    """The same for values that differ only by rounding, nearly always."""
    return b"".join(repr(value.shape).encode() + value.astype(np.float32).tobytes() for value in values)
