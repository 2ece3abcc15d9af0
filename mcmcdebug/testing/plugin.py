"""The ``--mcmc-*`` options. Every pytest run loads this, so it imports the rest of the package only on use."""

import hashlib
import os
import re
from collections.abc import Generator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from mcmcdebug.execution.trail import host
from mcmcdebug.testing.current import RunningTest, entered

if TYPE_CHECKING:
    from mcmcdebug.report.report import Report

_OPTIONS = {
    "seed": ("N", "the seed for mcmcdebug's assertions (default: 0)"),
    "effort": ("LEVEL", "quick, standard or thorough (default: standard)"),
    "report": ("DIR", "write an index, and an HTML and a JSON report for each test, to this folder"),
}
_DEFAULTS = pytest.StashKey[RunningTest]()
_KEPT = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("mcmcdebug")
    for name, (metavar, text) in _OPTIONS.items():
        group.addoption(f"--mcmc-{name}", metavar=metavar, help=text)
        parser.addini(f"mcmc_{name}", text)


def pytest_configure(config: pytest.Config) -> None:
    seed, effort = _option(config, "seed") or "0", _option(config, "effort") or "standard"
    if not seed.isdecimal():
        raise pytest.UsageError(f"--mcmc-seed (mcmc_seed) must be a whole number from 0 up, not {seed!r}")
    if effort not in ("quick", "standard", "thorough"):
        raise pytest.UsageError(f"--mcmc-effort (mcmc_effort) must be quick, standard or thorough, not {effort!r}")
    config.stash[_DEFAULTS] = RunningTest(int(seed), effort)
    # Nothing is captured just now. If the user's code ends the process, its name must not go where no one will look.
    stderr = os.dup(2)
    config.add_cleanup(partial(os.close, stderr))
    config.add_cleanup(partial(setattr, host, "stderr", host.stderr))
    host.stderr = stderr
    # Under pytest-xdist only the controller writes files.
    if _option(config, "report") and not hasattr(config, "workerinput") and not config.getoption("collectonly"):
        config.pluginmanager.register(_Folder(config))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    config = item.config

    def keep(report: "Report") -> None:
        if _option(config, "report"):
            from mcmcdebug.report import schema

            item.stash.setdefault(_KEPT, []).append(schema.dumps(report.sendable()))

    # A node id starts from the root directory, and a command line from where pytest was started.
    here = config.invocation_params.dir
    file = item.path.relative_to(here) if item.path.is_relative_to(here) else item.path
    address = f"{file}::{item.nodeid.partition('::')[2]}"
    with entered(config.stash[_DEFAULTS]._replace(address=address, keep=keep)):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    result = yield
    if kept := item.stash.get(_KEPT, None):
        # Strings, because pytest-xdist can send only plain values to the controller.
        result.mcmcdebug_reports = kept
        del item.stash[_KEPT]
    return result


def _option(config: pytest.Config, name: str) -> str:
    return str(config.getoption(f"mcmc_{name}") or config.getini(f"mcmc_{name}"))


def _error(report: pytest.TestReport | pytest.CollectReport) -> str:
    """Return the line that says what went wrong."""
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message).partition("\n")[0]
    return report.longreprtext.strip().rpartition("\n")[2].removeprefix("E ").strip()


def _stopped(session: pytest.Session) -> str:
    """Say why some tests were not run, if that is so."""
    if reason := session.shouldfail or session.shouldstop:
        return str(reason)
    finished = pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED
    return "" if session.exitstatus in finished else "pytest stopped early"


class _Folder:
    """Collects the tests' reports, and writes them when the session ends."""

    def __init__(self, config: pytest.Config) -> None:
        base = config.invocation_params.dir if config.getoption("mcmc_report") else config.rootpath
        self.path = base / Path(_option(config, "report")).expanduser()
        self.reports: dict[str, list[str]] = {}
        self.failures: dict[str, str] = {}
        self.summary = ""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise pytest.UsageError(f"--mcmc-report cannot make the folder {self.path}: {error.strerror}") from None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if kept := getattr(report, "mcmcdebug_reports", None):
            self.reports.setdefault(report.nodeid, []).extend(kept)
        if report.failed:
            self.failures.setdefault(report.nodeid, _error(report))

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.failures.setdefault(report.nodeid, f"it could not be collected: {_error(report)}")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        from mcmcdebug.core.errors import UsageError

        try:
            self.summary = f"mcmcdebug reports: {self._write(_stopped(session))}"
        except UsageError as error:
            self.summary = f"mcmcdebug: error: {error}"
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_line(self.summary)

    def _write(self, stopped: str) -> Path:
        from dataclasses import replace

        from mcmcdebug.execution import files
        from mcmcdebug.report import page, schema
        from mcmcdebug.report.report import Report

        listings = []
        for test, texts in self.reports.items():
            # The digest keeps apart tests whose names differ only in what a file's name cannot hold.
            digest = hashlib.sha256(ascii(test).encode()).hexdigest()[:8]
            name = f"{re.sub(r'[^A-Za-z0-9_]+', '-', test)[-100:].strip('-')}-{digest}"
            for count, text in enumerate(texts, 1):
                stem, subject = (name, test) if count == 1 else (f"{name}-{count}", f"{test} ({count})")
                report = replace(schema.loads(Report, text, test), subject=subject)
                report.to_json(self.path / f"{stem}.json")
                files.write(self.path / f"{stem}.html", page.render(report, index="index.html"))
                listings.append(page.Listing(stem, test, report))
        files.write(self.path / "index.html", page.index(listings, self.failures, stopped))
        return self.path / "index.html"
