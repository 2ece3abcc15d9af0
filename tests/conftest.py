import os

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Where every optional library is meant to be installed, a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("MCMCDEBUG_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped, though everything should be installed: {report.longrepr}"
    return report
