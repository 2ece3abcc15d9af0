"""Every front end hands its draws to a recorder, which gives each a value and keeps the trace."""

import math
import sys
from collections.abc import Callable
from itertools import islice
from operator import is_
from types import CodeType, FrameType
from typing import Any

import numpy as np

from mcmcdebug.core.boundary import ENTRY, call_stack, is_ours, is_users
from mcmcdebug.core.values import Floats
from mcmcdebug.tape.draw import Call, Draw, Law
from mcmcdebug.tape.noted import Noted
from mcmcdebug.tape.tape import Tape, Untaped

Steer = Callable[[Draw], Floats]
"""Gives the scores for a draw, as a `Tape` does."""
Site = tuple[int, tuple[Call, ...]]
"""The number of a chain of calls that leads to a draw, and the user's part of that chain."""
# A steered call that draws more often than this is in a loop that cannot end.
MOST_CALLS = 100_000


class Recorder:
    """Call `rewind` or `supply` before each run; `draws` then holds its trace.

    Attributes
    ----------
    noting
        The sites whose single values are handed out as `Noted` numbers.
    total
        How many draws it has recorded, in all its runs.
    """

    def __init__(self) -> None:
        self.noting: set[int] = set()
        self.total = 0
        self._sites: dict[tuple[Any, ...], int] = {}
        self._known: dict[tuple[Any, ...], list[tuple[list[CodeType], Site]]] = {}
        self._remembered: dict[tuple[int, int], tuple[list[Floats], Floats]] = {}
        self.rewind(Tape(0), 0)

    def rewind(self, steer: Steer, most_calls: int = MOST_CALLS) -> None:
        """Start a run whose scores come from `steer`. Its loops may never end, so more calls raise `Untaped`."""
        self.supply(lambda draw: self._steered(draw, steer), most_calls)

    def supply(self, source: Callable[[Draw], Any], most_calls: int) -> None:
        """Start a run in which ``source(draw)`` gives the value of each draw."""
        self._source, self._most_calls = source, most_calls
        self._drawn: dict[int, int] = {}
        self.draws: list[Draw] = []

    def name_of(self, site: int) -> tuple[Any, ...]:
        """Return what tells a site from the others in any recorder: its law's name, and the calls that lead to it.

        Their files are left out, as another process may have them elsewhere.
        """
        law, *calls = next(islice(self._sites, site, None))
        return law.name, *(call[1:] for call in calls)

    def draw(self, law: Law, shape: tuple[int, ...], *arguments: Any) -> Any:
        """Record a draw that takes scores of this shape, and return its value."""
        if len(self.draws) >= self._most_calls:
            raise Untaped(f"it draws over {self._most_calls:,} times in one call, as a retry loop does when steered")
        site, place = self._site(law)
        start, size = self._drawn.get(site, 0), math.prod(shape)
        self._drawn[site] = start + size
        copies = tuple([np.float64(a) if isinstance(a, (float, int)) else np.array(a, dtype=float) for a in arguments])
        draw = Draw(law, copies, shape, site, start, size, place)
        self.draws.append(draw)
        self.total += 1
        draw.value = self._source(draw)
        if not isinstance(draw.value, float) and np.ndim(draw.value):
            return np.array(draw.value)  # the user's code may write into it
        if site in self.noting and not law.discrete:
            return Noted(draw.value, draw.thresholds.append)
        return draw.value

    def _steered(self, draw: Draw, steer: Steer) -> Any:
        draw.scores = steer(draw)
        scores = draw.scores.reshape(draw.shape) if draw.shape else draw.scores[0]
        if draw.law.slow:
            return self._changed_only(draw, scores)
        return draw.law.quantile(scores, *draw.arguments)

    def _changed_only(self, draw: Draw, scores: Floats) -> Any:
        """Work out only those values whose score or parameters differ from the last run's."""
        inputs, key = [scores, *draw.arguments], (draw.site, draw.start)
        before, values = self._remembered.get(key, (inputs, None))
        if not draw.shape:
            if values is None or np.ndim(values) or before != inputs:
                values = draw.law.quantile(*inputs)
        elif values is None or np.shape(values) != draw.shape:
            values = draw.law.quantile(*inputs)
        else:
            changed = np.zeros(draw.shape, dtype=bool)
            for old, new in zip(before, inputs, strict=True):
                changed |= old != new
            values = values.copy()
            if changed.any():
                values[changed] = draw.law.quantile(*(np.broadcast_to(a, draw.shape)[changed] for a in inputs))
        self._remembered[key] = inputs, values
        return values

    def _site(self, law: Law) -> Site:
        """Each ``f_code`` and each `id` calls the sandbox's audit hook, so there is one to a frame."""
        codes, offsets = [], []
        frame: FrameType | None = sys._getframe(2)
        while frame is not None and (code := frame.f_code) is not ENTRY:
            codes.append(code)
            offsets.append(frame.f_lasti)
            frame = frame.f_back
        alike = self._known.setdefault((law, *offsets), [])
        for others, site in alike:
            if all(map(is_, codes, others)):
                return site
        # An instruction's offset changes when the interpreter specialises it. Its position in the text does not.
        theirs = [frame for frame, _ in reversed(call_stack(sys._getframe(2))) if not is_ours(frame)]
        number = self._sites.setdefault((law, *map(_call, theirs)), len(self._sites))
        site = number, tuple(_call(frame) for frame in theirs if is_users(frame))
        alike.append((codes, site))
        return site


def _call(frame: FrameType) -> Call:
    line, end_line, column, end_column = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    return Call(frame.f_code.co_filename, line or frame.f_lineno, end_line or frame.f_lineno, column, end_column)
