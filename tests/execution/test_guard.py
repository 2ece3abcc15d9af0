"""The guard alone. A call that is to be timed out never ends by itself, so no test depends on the machine's speed."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

import greenlet
import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.core.codes import Code
from mcmcdebug.core.errors import InternalError, OutOfTime, UserCodeError
from mcmcdebug.core.values import with_values
from mcmcdebug.execution.guarding.failures import Untestable
from mcmcdebug.execution.guarding.guard import Guard
from mcmcdebug.execution.sandbox import landlock


@pytest.fixture
def in_the_main_thread(monkeypatch):
    """As on the command line, and wherever there is no Landlock."""
    monkeypatch.setattr(landlock, "version", lambda: 0)


def after_a_quick_call(timeout):
    guard = Guard(timeout)
    guard._first_calls["update"].append(0.0)
    return guard


def failure_of(function, timeout=0.05, **options):
    guard = after_a_quick_call(timeout)
    with pytest.raises(UserCodeError) as caught:
        guard.run(lambda: guard.call("update", function, **options))
    return caught.value


def spins():
    while True:
        pass


def sleeps():
    time.sleep(1000)


def swallows_and_tries_again():
    while True:
        try:
            time.sleep(1000)
        except:  # noqa: E722
            continue


def swallows_and_spins():
    while True:
        try:
            spins()
        except:  # noqa: E722
            continue


def swallows_and_returns():
    with contextlib.suppress(BaseException):
        time.sleep(1000)
    return 1.0


def swallows_and_raises_another():
    try:
        time.sleep(1000)
    except BaseException:
        raise RuntimeError("the solver failed") from None


def spins_in_a_greenlet():
    greenlet.greenlet(spins).switch()


def swallows_in_a_greenlet():
    greenlet.greenlet(swallows_and_tries_again).switch()


def test_a_call_returns_its_result():
    assert Guard(20).call("update", divmod, 7, 2) == (3, 1)


@pytest.mark.parametrize(("function", "raised"), [(lambda: 1 / 0, "ZeroDivisionError"), (sys.exit, "SystemExit")])
def test_an_exception_becomes_a_crash_of_that_function(function, raised):
    error = failure_of(function, timeout=1000)
    assert (error.culprit, error.code, error.raised) == ("update", Code.CRASH, raised)
    assert "guard.py" not in error.traceback.replace("test_guard.py", "")


def test_our_own_errors_are_not_laid_on_the_user():
    with pytest.raises(InternalError, match="inside a call of `update`"):
        Guard(20).call("update", lambda: with_values(np.zeros(2), None))
    with pytest.raises(md.UsageError, match="Draws needs"):
        Guard(20).call("update", lambda: md.Draws({}))


def test_a_call_that_turns_out_to_be_untestable_is_no_crash():
    def update():
        raise Untestable("update", "cannot be steered", "test it whole")

    with pytest.raises(Untestable, match="cannot be steered"):
        Guard(20).call("update", update)


@pytest.mark.parametrize(
    "function",
    [
        spins,
        sleeps,
        swallows_and_tries_again,
        swallows_and_returns,
        swallows_and_raises_another,
        spins_in_a_greenlet,
        swallows_in_a_greenlet,
    ],
)
def test_a_call_that_does_not_end_is_a_hang_whatever_it_does_about_it(function, in_the_main_thread):
    tracer, handler = sys.gettrace(), signal.getsignal(signal.SIGUSR2)
    error = failure_of(function)
    assert (error.code, error.problem) == (Code.HANG, "did not return within 0.05 s")
    assert (sys.gettrace(), signal.getsignal(signal.SIGUSR2)) == (tracer, handler)


@pytest.mark.slow
@pytest.mark.parametrize("function", [spins, spins_in_a_greenlet, swallows_and_spins, sleeps])
def test_the_same_holds_in_the_sandboxs_own_thread(function):
    error = failure_of(function)
    assert (type(error), error.code) == (UserCodeError, Code.HANG)
    assert error.lines[0].file == __file__


def test_a_slow_first_call_is_no_fault():
    guard = Guard(0.02)
    with pytest.raises(Untestable, match=r"within 0\.06 s") as caught:
        guard.run(lambda: guard.call("update", spins))
    assert caught.value.hung


def test_a_function_that_is_always_slow_does_not_hang():
    guard = Guard(0.05)
    guard._first_calls["update"].append(0.04)
    with pytest.raises(Untestable, match=r"within 0\.12 s"):
        guard.run(lambda: guard.call("update", spins))


@pytest.mark.slow
def test_a_later_call_that_compiles_is_no_fault():
    compiler = {"__name__": "numba.core.dispatcher"}
    exec("def compile():\n    while True: pass", compiler)
    error = failure_of(compiler["compile"], timeout=0.01)
    assert (type(error), error.problem) == (Untestable, "did not return within 0.3 s")


def test_a_hang_marks_its_line_and_patience_lengthens_the_wait(in_the_main_thread):
    error = failure_of(sleeps, patience=2)
    assert error.problem == "did not return within 0.1 s"
    assert error.lines[0].number == sleeps.__code__.co_firstlineno + 1


def test_the_call_after_a_hang_is_unharmed(in_the_main_thread):
    guard = Guard(0.05)

    def calls():
        with pytest.raises(UserCodeError):
            guard.call("update", swallows_and_tries_again)
        return guard.call("update", abs, -1, patience=1e6)

    assert guard.run(calls) == 1


def test_an_inner_call_does_not_stop_the_outer_one_from_being_timed():
    guard = Guard(0.05)

    def outer():
        guard.call("log_joint", abs, 1, patience=1e6)
        spins()

    with pytest.raises(UserCodeError, match="update did not return"):
        guard.run(lambda: guard.call("update", outer))


@pytest.mark.slow
@pytest.mark.parametrize("function", [sleeps, swallows_and_spins])
def test_the_time_limit_is_no_hang(function):
    guard = Guard(1000, time_limit=0.05)
    with pytest.raises(OutOfTime):
        guard.run(lambda: guard.call("update", function))


def test_a_call_in_another_thread_is_timed_out_when_python_next_runs():
    errors = []

    def polls():
        while True:
            time.sleep(0.01)

    thread = threading.Thread(target=lambda: errors.extend(failure_of(function) for function in (spins, polls)))
    thread.start()
    thread.join()
    assert [error.code for error in errors] == [Code.HANG, Code.HANG]


def test_the_pace_is_told_once_and_leaves_out_a_slow_first_call(monkeypatch):
    now, told = [0.0], []
    monkeypatch.setattr("mcmcdebug.execution.guarding.guard.perf_counter", lambda: now[0])
    guard = Guard(1000, on_pace=lambda *pace: told.append(pace))
    for seconds in (30.0, 2.0, 3.0, 1.0):
        guard.call("update", now.__setitem__, 0, now[0] + seconds)
    assert (told, guard.pace("update"), guard.pace("other"), guard.seconds) == ([("update", 2.0)], 2.0, 0.0, 36.0)


@pytest.mark.slow
def test_checks_in_two_threads_take_turns_and_leave_the_process_as_it_was():
    def state():
        return sys.stdout, sys.stderr, np.random.normal, np.random.get_state()[1].tobytes()

    begun, events, reports = threading.Event(), [], {}

    def check(name):
        def update(params, data, rng):
            begun.set()
            events.append(name)
            time.sleep(0)  # lets the other thread in, if it can get in
            return {"x": np.random.normal()}

        model = md.Model(lambda rng: ({"x": rng.normal()}, None), lambda params, data: -(params["x"] ** 2) / 2)
        reports[name] = md.check(model, md.Sampler([update]), only="contract,audit", effort="quick")

    before, first = state(), threading.Thread(target=check, args=("first",))
    first.start()
    begun.wait()
    check("second")
    first.join()
    assert state() == before
    assert events == sorted(events)
    assert reports["first"].verdict == "pass"
    assert reports["first"].checks == reports["second"].checks


DIES = """
import ctypes
from mcmcdebug.execution.guarding.guard import Guard

guard = Guard(1000)
guard.run(lambda: (guard.call("simulate", abs, 1), {}))
"""


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("guard.call('$(draw) mu', ctypes.CDLL(None).exit, 0)", True),
        pytest.param("guard.call('$(draw) mu', ctypes.PyDLL(None).exit, 0)", True, marks=pytest.mark.slow),
        pytest.param("guard.call('$(draw) mu', ctypes.string_at, 0)", True, marks=pytest.mark.slow),
        pytest.param("ctypes.CDLL(None).exit(0)", False, marks=pytest.mark.slow),
    ],
)
def test_a_process_that_dies_in_a_check_fails_and_names_the_call(line, named, tmp_path):
    done = subprocess.run([sys.executable, "-c", DIES.format(line)], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode != 0
    assert done.stderr.startswith("mcmcdebug: the process died in a call of `$(draw) mu`") if named else not done.stderr


@pytest.mark.slow
def test_leaving_by_os_exit_is_a_crash():
    assert failure_of(lambda: os._exit(0), timeout=1000).raised == "SystemExit"


def test_no_process_is_left_behind(monkeypatch):
    started, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: started.append(popen(*a, **k)) or started[-1])
    Guard(20).run(lambda: Guard(20).run(lambda: os.kill(started[0].pid, 0)))
    assert [process.returncode is not None for process in started] == [True]


def short_loop():
    count = 0
    while count < 1000:
        count += 1


def calls_a_helper_for_ever():
    while True:
        short_loop()


def waits_in_a_helper():
    while True:
        sleeps()


@pytest.mark.parametrize(
    ("function", "stuck"), [(calls_a_helper_for_ever, calls_a_helper_for_ever), (waits_in_a_helper, sleeps)]
)
def test_a_hang_is_placed_in_the_innermost_function_that_does_not_return(function, stuck):
    assert failure_of(function).lines[0].number - stuck.__code__.co_firstlineno in (1, 2)
