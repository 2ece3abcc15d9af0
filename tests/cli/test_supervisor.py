"""User's code that ends or jams the process, under the real command."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from mcmcdebug import Report

slow = pytest.mark.slow
# The command, with less patience for a child that does not answer.
COMMAND = [
    sys.executable,
    "-c",
    "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits 'ignore'\n"
    "from mcmcdebug.cli import main, supervisor\nsupervisor._GRACE = supervisor._GRACE_AFTER_SIGNAL = 0.3\n"
    "raise SystemExit(main())",
]
SAMPLER = """\
import ctypes, os, pathlib, signal, time

def simulate(rng):
    return {{"mu": rng.normal()}}, None

def log_joint(params, data):
    return -params["mu"] ** 2 / 2

def jam():
    pathlib.Path("jammed").write_text(str(os.getpid()))
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2, signal.SIGINT, signal.SIGTERM])
    ctypes.PyDLL(None).sleep(1000)  # compiled code that holds on to the interpreter

def wait():
    pathlib.Path("jammed").write_text(str(os.getpid()))
    time.sleep(1000)

def draw_mu(params, data, rng):
    {}
    return {{"mu": rng.normal()}}

updates = [draw_mu]
"""
LINE = SAMPLER.splitlines().index("    {}") + 1


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def start(source, *flags, only="contract", command=COMMAND):
    Path("s.py").write_text(source)
    Path("jammed").touch()
    return subprocess.Popen(
        [*command, "check", "s.py", "--only", only, "--json", "r.json", "--allow-write", "jammed", *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def ended(process):
    """Return the exit code and the report."""
    out, errors = process.communicate()
    assert [line for line in errors.splitlines() if not line.startswith("so far: ")] == []
    assert "wrote r.json" in out
    return process.returncode, Report.from_json("r.json")


def until_jammed(process):
    while not Path("jammed").read_text():
        assert process.poll() is None
        time.sleep(0.02)
    return int(Path("jammed").read_text())


@pytest.mark.parametrize(
    ("line", "words", "marked"),
    [
        ("ctypes.CDLL(None)._exit(0)", "ended the process, with exit code 0", ()),
        pytest.param("ctypes.CDLL(None).exit(3)", "ended the process, with exit code 3", (), marks=slow),
        pytest.param("os.abort()", "crashed the process (Abort", (LINE,), marks=slow),
        ("ctypes.string_at(0)", "crashed the process (Segmentation fault", (LINE,)),
    ],
)
def test_a_death_is_a_fault_of_the_function(line, words, marked):
    code, report = ended(start(SAMPLER.format(line)))
    [fault] = report.findings
    assert (code, report.verdict, fault.severity, fault.culprit) == (1, "fail", "fault", "draw_mu")
    assert fault.message.startswith(f"`draw_mu` {words}")
    assert (fault.source.file, fault.source.marked) == ("s.py", marked)


@slow
def test_what_was_known_before_a_death_is_kept_and_the_page_is_written():
    source = SAMPLER.format("pass") + (
        "crashes = []\ndef crash(params, data, rng):\n    crashes.append(1)\n    1 / 0\nupdates = [crash]\n"
        "def simulate(rng):\n    return ctypes.CDLL(None)._exit(0) if crashes else ({'mu': rng.normal()}, None)\n"
    )
    code, report = ended(start(source, "--html", "r.html", only="contract,density,prior_predictive,recovery"))
    assert code == 1
    assert [finding.culprit for finding in report.findings if finding.severity == "fault"] == ["crash", "simulate"]
    assert "ended the process" in Path("r.html").read_text(encoding="utf-8")


@slow
def test_a_death_in_a_worker_is_named_too():
    source = SAMPLER.format("pass") + (
        "del updates\ndef fit(data, draws, rng):\n"
        "    return ctypes.CDLL(None)._exit(0) if data > 2 else {'mu': rng.normal(size=draws)}\n"
        "def simulate(rng):\n    return {'mu': rng.normal()}, rng.normal()\n"
    )
    process = start(source, "--jobs", "2", only="calibration")
    assert process.communicate()[1].startswith("budget: ")  # so it lived through the first fits
    assert (process.returncode, Report.from_json("r.json").findings[0].culprit) == (1, "fit")


@slow
@pytest.mark.parametrize(
    ("flags", "outcome"), [(["--call-timeout", "0.2"], (1, ["hang"])), (["--time-limit", "2"], (3, []))]
)
def test_a_call_that_cannot_be_interrupted_is_ended(flags, outcome):
    code, report = ended(start(SAMPLER.format("vars(jam).setdefault('first', params) is params or jam()"), *flags))
    assert (code, [finding.code for finding in report.findings]) == outcome
    assert report.rerun.startswith("mcmcdebug check s.py --only contract")
    assert "--time-limit" not in report.rerun


@slow
def test_a_kill_from_outside_accuses_no_one():
    process = start(SAMPLER.format("wait()"))
    os.kill(until_jammed(process), signal.SIGKILL)
    code, report = ended(process)
    assert (code, report.findings) == (3, ())
    assert "killed in a call of `draw_mu`" in report.reason


@pytest.mark.parametrize(
    ("source", "send", "number"),
    [
        pytest.param(SAMPLER.format("wait()"), os.kill, signal.SIGTERM, id="SIGTERM"),
        pytest.param(SAMPLER.format("wait()"), os.killpg, signal.SIGINT, id="Ctrl-C", marks=slow),
        pytest.param(SAMPLER.format("jam()"), os.kill, signal.SIGTERM, id="jammed", marks=slow),
        pytest.param(SAMPLER.format("pass") + "wait()", os.kill, signal.SIGINT, id="importing", marks=slow),
    ],
)
def test_a_signal_gives_the_report_so_far(source, send, number):
    process = start(source)
    until_jammed(process)
    send(process.pid, number)
    code, report = ended(process)
    assert (code, report.verdict, report.stopped, report.findings) == (3, "inconclusive", "interrupted", ())


@slow
def test_the_child_does_not_outlive_its_parent():
    process = start(SAMPLER.format("wait()"))
    until_jammed(process)
    process.kill()
    assert process.communicate() == ("", "")  # the pipes close only when the child has gone


@slow
def test_a_death_during_the_import_is_a_file_that_cannot_be_used():
    process = start("import ctypes\nctypes.CDLL(None)._exit(0)")
    assert "s.py ended the process, with exit code 0, while it was imported" in process.communicate()[1]
    assert process.returncode == 2


@slow
def test_an_exit_at_shutdown_cannot_turn_a_fault_into_a_pass():
    assert ended(start(SAMPLER.format("1 / 0") + "import atexit\natexit.register(os._exit, 0)"))[0] == 1


@pytest.mark.slow
def test_main_returns_once_to_a_caller_and_the_parent_imports_nothing_heavy():
    script = (
        "import os, sys\nfrom mcmcdebug.cli.main import main\n"
        "os.register_at_fork(before=lambda: print('numpy' in sys.modules, flush=True))\nprint('returned', main())"
    )
    out, _ = start(SAMPLER.format("pass"), command=[sys.executable, "-c", script]).communicate()
    assert out.startswith("False\n")
    assert out.count("returned 0") == 1
