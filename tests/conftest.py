import os
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from mcmcdebug.core import seeds
from mcmcdebug.core.settings import Settings
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.guarding.guard import Guard
from mcmcdebug.execution.guarding.quiet import silenced
from mcmcdebug.execution.user_code import UserCode

# Taken out of the environment, so that the pytest runs which the tests themselves start do not write to it.
SKIPS_FILE = os.environ.pop("MCMCDEBUG_LIST_SKIPS", None)


@pytest.fixture
def placing():
    """Ask for this to have faults marked and mended, as they are outside the tests."""


@pytest.fixture(autouse=True)
def _without_placing(request, monkeypatch):
    """Most tests that find a fault have no use for its lines, and no verdict depends on them."""
    if "placing" not in request.fixturenames:
        monkeypatch.setattr("mcmcdebug.pipeline.placing.placed", lambda context, findings: findings)


def pytest_terminal_summary(terminalreporter):
    """List the skipped tests and modules, for CI to run them where their library is installed."""
    if SKIPS_FILE:
        skipped = sorted({report.nodeid for report in terminalreporter.stats.get("skipped", [])})
        Path(SKIPS_FILE).write_text("".join(f"{name}\n" for name in skipped), encoding="utf-8")


@pytest.fixture
def context_of():
    """Give ``context_of(model, sampler, **settings)``, a context whose generators are put back when the test ends."""
    with ExitStack() as stack, silenced(), np.errstate(all="ignore"):

        def build(model, sampler=None, **settings):
            user = UserCode(model, sampler, Guard(20))
            stack.enter_context(seeds.preserved(user.private_streams))
            return Context(user, Settings(seed=0, **settings))

        yield build
