"""Put one group on a tape, at any state."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from mcmcdebug.audit.measure import calculus, margins
from mcmcdebug.audit.measure.draw_roles import Roles
from mcmcdebug.audit.measure.probe import DEAR, Missed, Probe, Refuted, Rejected, Unauditable, Unmeasurable
from mcmcdebug.audit.rules import direct, steps
from mcmcdebug.audit.rules.matrix import SLIGHT
from mcmcdebug.audit.rules.registry import RULES
from mcmcdebug.audit.trial import Attempt, Rule, Trial
from mcmcdebug.core.sampler import Memory
from mcmcdebug.core.values import Case
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.structure.sampler.groups import UpdateGroup
from mcmcdebug.tape.redirect import Redirect
from mcmcdebug.tape.tape import Tape

# A steered call that draws this many times more than any ordinary one did, and some to spare, will never end.
ENDLESS = 20

# A chance that is worked out from two log densities in float32 is off by up to this many of its spacings.
SPACINGS = 4

# One call costs about as much as this many of its draws.
DRAWS_IN_A_CALL = 10

NO_RULE = "none of the audit's rules fits it"


class Steering:
    """Sets probes up, and remembers what is the same at every state. The group may change `ignored` as it likes."""

    def __init__(self, user: UserCode, group: UpdateGroup, ignored: tuple[str, ...]) -> None:
        self.user, self.group, self.ignored = user, group, ignored
        self.redirect = Redirect(update.fn for update in group.updates)
        self.roles = Roles(self.redirect.recorder)
        self.dead_ends: set[Hashable] = set()
        self.worked: set[Hashable] = set()
        self._looked, self._longest = False, 0
        self._suited: dict[Hashable, Rule] = {}
        self._passing: defaultdict[Hashable, set[Rule]] = defaultdict(set)
        self._stepwise: set[Hashable] = set()
        self._refuted: set[tuple[Hashable, Rule]] = set()

    @property
    def effort(self) -> float:
        """The calls of any update so far, with this group's draws counted as parts of a call."""
        return self.user.calls["update"] + self.redirect.work / DRAWS_IN_A_CALL

    def probe(self, case: Case, memory: Memory | None = None) -> Probe:
        """Set the group up at one state. Each chain is given `memory` once it is loaded."""
        probe = Probe(self.user, self.redirect, self.group, case, self.ignored, memory or {})
        if not np.isfinite(probe.log_p(probe.x)):
            raise Rejected(f"{probe.terms.density} is not finite at the states that were tried")
        return probe

    def attempt(
        self, probe: Probe, rng: np.random.Generator, turn: int, tape: Tape | None = None, *, picture: bool = False
    ) -> Attempt:
        """Run a probe once, and learn the roles of any sites that are new."""
        if not self._looked:
            self.roles.first_look(probe, rng)
            self._looked = True
        tape = tape or Tape(int(rng.integers(2**31)))
        trace = probe.run(probe.x, tape)
        self._longest = max(self._longest, len(trace.draws))
        probe.most_draws = ENDLESS * (self._longest + ENDLESS)
        self.roles.learn(probe, [(tape, trace)])
        return Attempt(self, probe, tape, trace, rng, turn, picture and self._longest <= DEAR)

    def trial(self, attempt: Attempt) -> Trial:
        """Return the first pass or proof that a rule gives, or else the first doubtful error.

        The rule that last settled a path through the same sites is asked first.
        """
        if _is_sure_to_stay(attempt):
            raise Rejected("it does not move from the states that were tried")
        path = attempt.probe.depth, frozenset(attempt.trace.sites)
        doubts: list[Trial] = []
        reasons: list[Unmeasurable] = []
        for rule in sorted(RULES, key=lambda rule: rule is not self._suited.get(path)):
            # A doubtful error may come from a cut through the one step that there is.
            if not doubts and self._is_needless(rule, path):
                continue
            try:
                result = self._ask(rule, attempt, path)
            except Unmeasurable as reason:
                if self._is_final(reason, rule, path):
                    raise
                reasons.append(reason)
                continue
            if result and result.decisive:
                return result
            if result and not self.is_void(result):
                doubts.append(result)
        if doubts:
            return doubts[0]
        if not reasons and path in self._stepwise:
            raise Rejected("the step that was tried is all but sure to stay where it is")
        raise reasons[0] if reasons else (Unmeasurable if self._passing[path] else Unauditable)(NO_RULE)

    def _is_needless(self, rule: Rule, path: Hashable) -> bool:
        """A call that is known to make many steps may need another cut at this state, but fits no rule as a whole."""
        return path in self._stepwise and rule is not self._suited.get(path) and rule not in steps.RULES

    def is_void(self, trial: Trial) -> bool:
        """Tell whether a trial came from a rule that has since proved to be the wrong one for its path.

        An error that proves nothing is such a trial, if its rule has never passed the path and another has.
        """
        if trial.reading is None:
            return False
        path, rule = trial.reading
        others_pass = bool(self._passing[path]) and rule not in self._passing[path]
        return trial.reading in self._refuted or (others_pass and not trial.decisive)

    def _is_final(self, reason: Unmeasurable, rule: Rule, path: Hashable) -> bool:
        """Tell whether other rules would only waste calls, as they do on a call that is known to make many steps."""
        if rule is not self._suited.get(path) or isinstance(reason, Refuted):
            return isinstance(reason, Missed)
        return isinstance(reason, Rejected) or path in self._stepwise

    def _ask(self, rule: Rule, attempt: Attempt, path: Hashable) -> Trial | None:
        if (path, rule) in self._refuted:
            return None
        try:
            result = rule.trial(attempt)
        except Refuted:
            self._refuted.add((path, rule))
            self._passing[path].discard(rule)
            self._stepwise.discard(path)
            raise
        if result is None:
            return None
        if result.failed and rule is not direct.RULE and result.error < _rounding(result.probe):
            raise Unmeasurable(calculus.NOISY)
        if result.decisive:
            self._suited[path] = rule
        if not result.failed:
            self._passing[path].add(rule)
            if result.stepwise:
                self._stepwise.add(path)
        return replace(result, reading=(path, rule), tape=attempt.tape)


def _rounding(probe: Probe) -> float:
    return SPACINGS * float(np.spacing(np.float32(abs(probe.log_p(probe.x)))))


def _is_sure_to_stay(attempt: Attempt) -> bool:
    """Tell whether a call has nothing to measure at this state. The rules would take it that they do not fit."""
    sure = (not attempt.roles.is_value(d) and margins.chance_of_another(d) < SLIGHT for d in attempt.trace.draws)
    return all(sure) and not attempt.probe.moves(attempt.trace)
