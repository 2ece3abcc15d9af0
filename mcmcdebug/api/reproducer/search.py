"""Look for the least data and the simplest state that show a deterministic fault, and write it as a test."""

import itertools
import math
from dataclasses import replace
from functools import wraps
from typing import Any

from mcmcdebug.api.check_update import check_update
from mcmcdebug.api.reproducer import source
from mcmcdebug.api.reproducer.states import DRAWS, States, stands_alone
from mcmcdebug.checks import registry
from mcmcdebug.core.codes import Code, Stop
from mcmcdebug.core.errors import OutOfTime, UsageError, UserCodeError
from mcmcdebug.core.results import Finding
from mcmcdebug.core.sampler import Sampler, Update
from mcmcdebug.core.values import Case
from mcmcdebug.execution.guarding.guard import Guard
from mcmcdebug.execution.user_code import UserCode
from mcmcdebug.pipeline.session import Session

# A test is a convenience, so the search must stay a small part of a run. It counts calls, so that it replays. No
# further state is tried after the first number of update calls, and one state is given up after the second.
_ENOUGH_CALLS, _MOST_CALLS = 3000, 4000
# The states tried in all: enough to meet a crash that one state in ten gives.
_MOST_STATES = 40
# Small data is quick. A call that takes this many seconds has met a size that the code was not written for.
_TIMEOUT = 3.0


def with_small_test(session: Session, user: UserCode, findings: list[Finding], file: str | None) -> list[Finding]:
    """Give the first fault that can be repeated exactly a test that can be pasted, unless the run is in a hurry."""
    if _hurried(session) or user.model.lacks == "log_joint" or any(finding.code == Code.HANG for finding in findings):
        return findings
    if user.truncation or user.forms.derived:  # a pasted test would call `simulate` and `log_joint` as they are
        return findings
    updates = {update.name: update for update in user.updates}
    for index, finding in enumerate(findings):
        if finding.severity == "fault" and finding.culprit in updates and registry.get(finding.check).exact:
            test = _Search(session, user, updates[finding.culprit], finding).test(file)
            return [*findings[:index], replace(finding, test=test), *findings[index + 1 :]]
    return findings


def _hurried(session: Session) -> bool:
    settings = session.settings
    return settings.fail_fast or bool(session.why) or settings.time_limit < 2 * session.cost().seconds


class _Search:
    """Runs the check that found the fault on one small state after another."""

    def __init__(self, session: Session, user: UserCode, update: Update, finding: Finding) -> None:
        assert isinstance(user.sampler, Sampler)
        self.session, self.sampler, self.update, self.finding = session, user.sampler, update, finding
        self.user = UserCode(user.model, user.sampler, Guard(_TIMEOUT), session.calls)
        self.states = States(self.user, session.settings.seed, private=session.real_data is not None)
        self.calls = 0.0

    def test(self, file: str | None) -> str | None:
        """Return the test's source: none if no small state shows the fault, or if the data cannot be written."""
        try:
            case = self.user.guarded(self._simplest)
        except UserCodeError:  # it hung, or failed in another way, at a size of our choosing
            case = None
        self.session.guard.seconds += self.user.guard.seconds
        if case is None:
            return None
        seed = self.session.settings.seed
        state = source.State(case, self.states.made_by.get(id(case)), self.session.settings.data)
        return source.written(self.user.model, self.sampler, self.update, state, self.finding.check, seed, file)

    def _simplest(self) -> Case | None:
        states = self.states
        if self.finding.check != "contract" and not stands_alone(states, self.update, self.finding):
            return None
        # Most faults show at once, on the least data or on ample data. The rest take a search, size by size.
        likeliest = [(0, 0), (states.ample, 0)]
        rest = [(size, draw) for draw in range(DRAWS) for size in range(len(states.sizes))]
        places = list(dict.fromkeys(likeliest + rest))[:_MOST_STATES]
        found = next((at for at in places if self._shows(states.at(*at), rationed=at not in likeliest)), None)
        if found is None:
            return None
        smaller = [at for at in rest if at[0] < found[0] and at[1] == 0 and places.index(at) > places.index(found)]
        least = next((at for at in smaller if self._shows(states.at(*at))), found)
        plainer = states.at(*least, digits=1)
        return plainer if self._shows(plainer) else states.at(*least)

    def _shows(self, case: Case | None, *, rationed: bool = True) -> bool:
        """Tell whether this very fault shows. A crash of another sort, at a size that we chose, is not it."""
        if case is None or self.calls == math.inf or (rationed and self.calls >= _ENOUGH_CALLS):
            return False
        assert self.user.model.log_joint is not None
        try:
            report = check_update(
                _limited(self.update),
                self.user.model.log_joint,
                *case,
                only=self.finding.check,
                load=self.sampler.load,
                read=self.sampler.read,
                rng=self.session.settings.seed,
                call_timeout=_TIMEOUT,
            )
        except UsageError:
            return False
        if report.stopped == Stop.INTERRUPTED:  # the check caught a Ctrl-C that was meant for the whole run
            raise KeyboardInterrupt
        self.session.charge(report.cost)
        hung = any(found.code == Code.HANG for found in report.findings)
        self.calls += math.inf if hung else report.cost.update_calls
        return any(_gist(found) == _gist(self.finding) for found in report.findings)


def _limited(update: Update) -> Update:
    calls = itertools.count(1)

    @wraps(update.fn)
    def counted(*arguments: Any) -> Any:
        if next(calls) > _MOST_CALLS:
            raise OutOfTime  # ends the check as a time limit would
        return update.fn(*arguments)

    return replace(update, fn=counted, scale=None)


def _gist(finding: Finding) -> tuple[str | None, ...]:
    """What stays the same from state to state."""
    return finding.severity, finding.check, finding.culprit, finding.code, finding.error
