import os
from pathlib import Path

import pytest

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
