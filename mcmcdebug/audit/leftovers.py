"""Tell whether a step uses what is left of an earlier step's uniform.

Where that uniform lies within its outcome's interval is as good as a fresh draw. The audit holds it still, and so sees
only a part of the step's law.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from mcmcdebug.audit import collapsing, margins, paths
from mcmcdebug.audit.parts import Part
from mcmcdebug.audit.probe import Unmeasurable, changed
from mcmcdebug.audit.rule import Attempt
from mcmcdebug.audit.trial import Trial
from mcmcdebug.tape.draw import Draw, Key
from mcmcdebug.tape.tape import Tape

# Earlier uniforms are tried this far through their intervals.
SHARES = (0.02, 0.98)


def doubt(attempt: Attempt, part: Part, result: Trial, audit: Callable[[Part], Trial]) -> str | None:
    """Say so if a step goes otherwise when the earlier ones come to the same outcomes by other numbers."""
    roles, around = attempt.roles, part.around
    uniforms = [] if around.quiet else [draw for draw in part.earlier_draws() if _is_uniform(attempt, draw)]
    if not uniforms:
        return None
    with suppress(Unmeasurable):
        tapes = _at_both_ends(part, uniforms)
        low, high = (Part(part.whole, roles, part.window, replace(around, before=tape), part.x) for tape in tapes)
        if _read_alike(attempt, low, high) or all(audit(other).errs_as(result) for other in (low, high)):
            return None
    return "it may use what is left of an earlier step's uniform"


def _is_uniform(attempt: Attempt, draw: Draw) -> bool:
    return draw.law.compared and draw.size == 1 and not attempt.roles.is_value(draw)


def _read_alike(attempt: Attempt, low: Part, high: Part) -> bool:
    """Tell whether both draw with the same parameters and meet the same thresholds, whichever way switches go."""
    for side in (1, -1):
        a, b = (part.run(part.x, attempt.roles.opened(attempt.tape, side)) for part in (low, high))
        is_read = all(draw.thresholds or draw.law.discrete or attempt.roles.is_value(draw) for draw in a.draws)
        if not is_read or a.outcome != b.outcome or collapsing.arguments_differ(a, b):
            return False
    return True


def _at_both_ends(part: Part, uniforms: list[Draw]) -> list[Tape]:
    """Where the intervals cannot be read, only the last is measured."""
    before, last = part.around.before, uniforms[-1]
    if last.thresholds:
        return [margins.shifted(before, uniforms, share) for share in SHARES]
    interval = _measured(part, last.keys[0])
    return [before.set(last.keys, [margins.through(*interval, share)]) for share in SHARES]


def _measured(part: Part, key: Key) -> paths.Interval:
    whole, before, held = part.whole, part.around.before, part.around.held

    def is_same(score: float) -> bool:
        return not changed(part.x[held], whole.result(whole.x, before.set([key], [score]))[held]).size

    [score] = before.at([key])
    ends = (-margins.FARTHEST, margins.FARTHEST)
    low, high = (end if is_same(end) else paths.edge(is_same, score, end, ()) for end in ends)
    return low, high
