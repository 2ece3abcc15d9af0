"""Tell whether the window on a step slips when the state changes.

A window is placed by counting draws. If an earlier step draws at only some states, it then shows other steps.
"""

from mcmcdebug.audit.margins import FARTHEST
from mcmcdebug.audit.parts import Calls, Part
from mcmcdebug.audit.probe import Unmeasurable, changed
from mcmcdebug.audit.rule import Attempt
from mcmcdebug.audit.trial import Trial
from mcmcdebug.core.values import Floats
from mcmcdebug.tape.tape import Tape


def require_none(attempt: Attempt, part: Part, result: Trial) -> None:
    """See that it slips at no state that a trial visited. A direct draw was seen to be the same from several."""
    is_counted = isinstance(part.window, Calls) and part.window.first
    if is_counted and result.may_stay and any(_slips(attempt, part, x, before) for x, before in part.visited()):
        raise Unmeasurable("its draws fall into other steps at other states; make each step an update of its own")


def _slips(attempt: Attempt, part: Part, x: Floats, before: Tape) -> bool:
    """Tell whether the draws inside set what the earlier steps should, or the last one before sets something else."""
    held = part.around.held
    opened, closed = (attempt.roles.opened(attempt.tape, side) for side in (1, -1))
    y, splice = part.whole_run(x, before, opened)
    if len(splice.earlier) != len(part.earlier_draws()):
        return True
    if changed(y[held], part.whole_run(x, before, closed)[0][held]).size:
        return True
    last = splice.earlier[-1].keys[-1]
    ends = (part.whole_run(x, before.set([last], [end]), opened)[0] for end in (-FARTHEST, FARTHEST))
    return any(changed(y, end).size and not changed(y[held], end[held]).size for end in ends)
