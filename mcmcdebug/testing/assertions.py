"""Assertions for a test suite. Each wraps a check, raises unless it passed, and returns the report.

Further keyword `options` go to the check. Where ``rng`` or ``effort`` is not among them, pytest's ``--mcmc-seed``
and ``--mcmc-effort`` decide.
"""

import inspect
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mcmcdebug.api.check import check as run_checks
from mcmcdebug.checks import registry
from mcmcdebug.core.codes import Stop
from mcmcdebug.core.errors import UsageError
from mcmcdebug.core.model import Model
from mcmcdebug.core.results import CheckResult, Entry
from mcmcdebug.core.sampler import AnySampler, Sampler, Unopened, Update
from mcmcdebug.core.seeds import Seed, root_seed
from mcmcdebug.core.settings import Settings, words
from mcmcdebug.core.signatures import name_of
from mcmcdebug.core.values import quoted
from mcmcdebug.pipeline.session import opened, with_updates
from mcmcdebug.report import terminal
from mcmcdebug.report.report import Report
from mcmcdebug.report.terminal import Line
from mcmcdebug.testing.current import current

__tracebackhide__ = True  # pytest leaves this module's frames out of a failure

_DECLARE_GREEDY = (
    "declare greedy mode with md.Update(fn, greedy=greedy_fn), where greedy_fn returns the conditional's mode or "
    "accepts only gains; or name the updates to test in updates=[...]"
)


def assert_no_faults(model: Model, sampler: AnySampler | None = None, **options: Any) -> Report:
    """Assert that `check` passes, with or without a sampler. Warnings fail only with ``strict=True``."""
    return _require(_run(run_checks, model, sampler, **options))


def assert_likelihood_nondecreasing_greedy(model: Model, sampler: AnySampler, **options: Any) -> Report:
    """Assert that in greedy mode no update lowers the log joint. An update that has no greedy mode fails too."""
    report = _run(run_checks, model, sampler, only="greedy", **options)
    return _require(report, untested=_skipped(report, "greedy"), help=_DECLARE_GREEDY)


def assert_update_correct(
    model: Model, sampler: AnySampler, update: str | Callable[..., Any], **options: Any
) -> Report:
    """Assert that one update, given by name or as the function, is right with the other variables clamped."""
    name = _update_name(with_updates(sampler, model, _settings(options)), update)
    report = _run(run_checks, model, sampler, only="contract,audit,density,invariance", updates=(name,), **options)
    # An audit may step aside. A pass needs invariance, or the audit where that is all there is.
    return _require(report, untested=_skipped(report, "audit" if model.simulate is None else "invariance"))


def assert_density_matches_simulator(model: Model, **options: Any) -> Report:
    """Assert that ``log_joint`` is the density of what ``simulate`` draws. Needs no sampler."""
    return _require(_run(run_checks, model, None, only="density", **options))


def assert_recovers_truth(model: Model, sampler: AnySampler, **options: Any) -> Report:
    """Assert that chains from ``init`` come back to the values that made the data. A warning fails."""
    return _require(_run(run_checks, model, sampler, only="recovery", **{"strict": True, **options}))


def assert_calibrated(model: Model, sampler: AnySampler, **options: Any) -> Report:
    """Assert that the truth's rank among the draws of ``fit`` is uniform."""
    return _require(_run(run_checks, model, sampler, only="calibration", **options))


def assert_healthy_trace(model: Model, sampler: AnySampler, **options: Any) -> Report:
    """Assert that the log joint's trace settles round the truth's. A warning fails."""
    return _require(_run(run_checks, model, sampler, only="trace", **{"strict": True, **options}))


def assert_kernel_correct(step: Callable[..., Any], **options: Any) -> Report:
    """Assert that `check_kernel` passes."""
    from mcmcdebug.api.check_kernel import check_kernel

    return _require(_run(check_kernel, step, **options))


def assert_matches_reference(draws: Any, reference: Any, **options: Any) -> Report:
    """Assert that `check_reference` passes."""
    from mcmcdebug.api.check_reference import check_reference

    return _require(_run(check_reference, draws, reference, **options))


def assert_acceptance_rate(
    model: Model,
    sampler: AnySampler,
    update: str | Callable[..., Any] | None = None,
    *,
    low: float = 0.1,
    high: float = 0.9,
    data: Any = None,
    rng: Seed = None,
) -> dict[str, float]:
    """Assert that acceptance rates lie from `low` to `high`, and return them by update.

    Parameters
    ----------
    update
        The one to judge. By default all, except those that, like a Gibbs draw, always move and move far.
    data
        Your real data. By default, the rates are measured on simulated data.
    rng
        By default 0, or ``--mcmc-seed``.
    """
    from mcmcdebug.api.tune import acceptance_rates

    if not 0 <= low <= high <= 1:
        raise UsageError(f"low and high must be rates with 0 <= low <= high <= 1, not {low!r} and {high!r}")
    seed = current().seed if rng is None else rng
    sampler = with_updates(sampler, model, _settings({"rng": seed, "data": data}))
    name = None if update is None else _update_name(sampler, update)
    rates = acceptance_rates(model, sampler, data=data, rng=seed)
    if name is not None:
        rates = {key: rate for key, rate in rates.items() if key == name}
    else:
        rates = _without_direct_draws(rates, model, sampler, data=data, rng=seed)
    if problems := _rate_problems(rates, name, low, high):
        raise AssertionError(terminal.plain([*(Line(text=problem) for problem in problems), *_rerun()]))
    return rates


def _rate_problems(rates: dict[str, float], name: str | None, low: float, high: float) -> list[str]:
    if not rates:
        return [f"`{name}` has no acceptance rate to test" if name else "no update has an acceptance rate to test"]
    return [
        f"`{key}` accepts {rate:.1%} of its proposals, outside {low:.1%} to {high:.1%}\nhelp: {_rate_help(rate, high)}"
        for key, rate in rates.items()
        if not low <= rate <= high
    ]


def _rate_help(rate: float, high: float) -> str:
    advice = f"try {'larger' if rate > high else 'smaller'} steps; md.tune finds a good scale"
    return f"an exact draw always moves, and needs no such test. For a walk, {advice}" if rate == 1 else advice


def _without_direct_draws(rates: dict[str, float], model: Model, sampler: Sampler, **options: Any) -> dict[str, float]:
    """A Gibbs draw always moves, and so may a very timid walk. The tuning check tells them apart."""
    always = [name for name, rate in rates.items() if rate == 1]
    if not always:
        return rates
    advice = run_checks(model, sampler, only="tuning", updates=always, **options)
    timid = {finding.culprit for finding in advice.findings if finding.severity != "note"}
    return {name: rate for name, rate in rates.items() if rate < 1 or name in timid}


def parametrize_with_checks(model: Model, sampler: AnySampler | None = None, **options: Any) -> Any:
    """Make one pytest test for each check and update, with ids such as ``audit-update_mu`` and ``density``.

    The test gets the argument ``check``, and calls it. A check that does not apply is a skip with its reason. A
    warning is an expected failure, or a failure with ``strict=True``.

    Examples
    --------
    >>> @parametrize_with_checks(model, sampler)  # doctest: +SKIP
    ... def test_sampler(check):
    ...     check()
    """
    import pytest

    program = opened(sampler, model, _settings(options)).sampler if isinstance(sampler, Unopened) else sampler
    names = [update.name for update in program.updates] if isinstance(program, Sampler) else []
    checks = registry.choose(options.pop("only", None), options.pop("skip", ()))
    wanted = options.pop("updates", None)
    if wanted is not None:
        steps = with_updates(program, model, _settings(options))
        wanted = [name if name == "sampler" else _update_name(steps, name) for name in words(wanted)]
    pairs = [(check, subject) for check in checks for subject in _subjects(check, names, wanted)]
    covered = frozenset(names).intersection(subject for _, subject in pairs)
    cases = [_CheckTest(check, subject, covered - {subject}, model, sampler, options) for check, subject in pairs]
    return pytest.mark.parametrize("check", cases, ids=repr)


def _subjects(check: str, updates: list[str], wanted: list[str] | None) -> Sequence[str | None]:
    """Return what one check is to test apart. None stands for everything at once."""
    scope = registry.get(check).scope
    if not updates or scope == "whole":
        return [None]
    subjects = updates if scope == "update" else [*updates, "sampler"]
    return [subject for subject in subjects if wanted is None or subject in wanted]


@dataclass(frozen=True, repr=False, eq=False)
class _CheckTest:
    check: str
    update: str | None
    others: frozenset[str]
    model: Model
    sampler: AnySampler | None
    options: dict[str, Any]

    def __repr__(self) -> str:
        return self.check if self.update is None else f"{self.check}-{self.update}"

    def __call__(self) -> Report:
        import pytest

        updates = None if self.update is None else (self.update,)
        # With `contract`, which is quick, a crash is reported as what it is, and not as a test that could not run.
        only = ("contract", self.check)
        report = _run(run_checks, self.model, self.sampler, only=only, updates=updates, **self.options)
        result = next(check for check in report.checks if check.name == self.check)
        own = [entry for entry in result.entries if entry.subject == self.update]
        if crashed := self._crashed_elsewhere(report):
            if {entry.status for entry in own} != {"passed"}:
                pytest.skip(f"{quoted(crashed)} must be mended first")
            return report
        if report.verdict != "fail" and (why := _why_skipped(result, own)):
            pytest.skip(why)
        _require(report)
        if result.status == "warned":
            pytest.xfail(f"warning: {result.reason}")
        return report

    def _crashed_elsewhere(self, report: Report) -> list[str]:
        """Any run meets another update's crash. That update has a test of its own to fail."""
        faults = [finding for finding in report.findings if finding.severity == "fault"]
        elsewhere = all(fault.check == "contract" and fault.culprit in self.others for fault in faults)
        return [fault.culprit for fault in faults] if elsewhere else []


def _why_skipped(result: CheckResult, own: list[Entry]) -> str:
    if result.status != "inconclusive" and own and all(entry.status == "skipped" for entry in own):
        return own[0].text
    return result.reason if result.status == "skipped" else ""


def _run(check: Callable[..., Report], /, *args: Any, **options: Any) -> Report:
    test, takes = current(), inspect.signature(check).parameters
    defaults = {name: value for name, value in {"rng": test.seed, "effort": test.effort}.items() if name in takes}
    try:
        report = check(*args, **defaults | options)
    except UsageError as error:
        raise error.with_traceback(None) from None  # the message says it all; our frames would only bury it
    test.keep(report)
    # The check has turned Ctrl-C into a report, and pytest must still hear of it.
    if report.stopped == Stop.INTERRUPTED:
        raise KeyboardInterrupt
    return report


def _skipped(report: Report, check: str) -> list[Entry]:
    """Return what one check left untested. If it stepped aside as a whole, that is the one entry."""
    result = next(result for result in report.checks if result.name == check)
    entries = [entry for entry in result.entries if entry.status == "skipped" and entry.subject in report.updates]
    return entries or ([Entry("sampler", "skipped", result.reason)] if result.status == "skipped" else [])


def _require(report: Report, *, untested: Iterable[Entry] = (), help: str = "") -> Report:
    gaps = [Line(text=f"`{entry.subject}` was not tested: {entry.text}") for entry in untested]
    if report.verdict == "pass" and not gaps:
        return report
    serious = tuple(finding for finding in report.findings if finding.severity != "note")
    # The first line is all that pytest's short summary shows, so it is the one that matters most.
    if report.verdict == "fail":
        lines = [*terminal.findings(serious), *terminal.verdict(report)]
    elif gaps:
        lines = [*gaps, *([Line("help: ", help)] if help else [])]
    else:
        lines = [Line("inconclusive: ", report.reason), Line(), *terminal.findings(serious)]
        lines += terminal.verdict(replace(report, reason=""))
    raise AssertionError(terminal.plain([*lines, *_rerun()]))


def _rerun() -> list[Line]:
    test = current()
    command = ["pytest", test.address, f"--mcmc-seed={test.seed}", f"--mcmc-effort={test.effort}"]
    return [Line("rerun this test: ", shlex.join(command))] if test.address else []


def _settings(options: dict[str, Any]) -> Settings:
    """Return those with which a program is opened, to learn its steps."""
    return Settings(seed=root_seed(options.get("rng", current().seed)), data=options.get("data"))


def _update_name(sampler: Sampler, update: str | Callable[..., Any]) -> str:
    function = update.fn if isinstance(update, Update) else update
    matches = [u.name for u in sampler.updates if u.name == update or u.fn == function]
    if not matches:
        asked = update if isinstance(update, str) else name_of(function)
        known = quoted((u.name for u in sampler.updates), most=12)
        raise UsageError(f"the sampler has no update `{asked}`; it has {known}")
    return update.name if isinstance(update, Update) and update.name in matches else matches[0]
