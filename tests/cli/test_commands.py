import contextlib
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mcmcdebug import Report
from mcmcdebug.api import check as runner
from mcmcdebug.checks.registry import CHECKS
from mcmcdebug.cli.main import main
from mcmcdebug.report import terminal
from tests import reports
from tests.docs.pages import ROOT, blocks, not_printed, read
from tests.specimens import SPECIMENS

NORMAL = SPECIMENS["normal"].source
COMMAND = [sys.executable, "-m", "mcmcdebug"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def check(capsys):
    """Check a file with this source, and return (exit code, stdout, stderr)."""

    def run(source, *flags, file="my_sampler.py", only="contract"):
        Path(file).write_text(source, encoding="utf-8")
        return main(["check", file, "--only", only, "--effort", "quick", *flags]), *capsys.readouterr()

    return run


@pytest.fixture
def handed(check, monkeypatch):
    """Return what the command hands to the runner: (model, sampler, names, settings)."""

    def run(source, *flags):
        calls = []
        monkeypatch.setattr(runner, "run", lambda *args, **_: calls.append(args) or reports.report())
        assert check(source, *flags)[0] == 1
        session, model, sampler, _ = calls[0]
        return model, sampler, tuple(session.logs), session.settings

    return run


@pytest.mark.slow
def test_a_right_sampler_exits_0_and_writes_both_reports(check):
    code, out, err = check(NORMAL, "--json", "r.json", "--html", "r.html", "--seed", "7")
    assert (code, err) == (0, "")
    assert "PASS" in out
    assert "\x1b" not in out
    tree = json.loads(Path("r.json").read_bytes())
    assert (tree["schema"], tree["verdict"], tree["seed"]) == (1, "pass", 7)
    assert "update_mu" in Path("r.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_fault_exits_1_and_its_replay_line_replays(check, capsys):
    source = SPECIMENS["rate.jacobian_missing"].source
    code, out, _ = check(source, "--update", "log_walk", "-v", only="invariance")
    assert code == 1
    line = int(re.search(r" my_sampler.py:(\d+)", out)[1])
    assert source.splitlines()[line - 1].startswith("def log_walk")
    assert main(re.search(r"replay: mcmcdebug (.*)", out)[1].split()) == 1
    assert "`log_walk`" in capsys.readouterr().out


def test_a_replay_line_names_the_real_data(check):
    _, out, _ = check(NORMAL + "real = np.ones(20)\nupdates = [lambda params, y, rng: 1 / 0]", "--data", "real", "-v")
    assert re.search("replay: .* --data real", out)


def test_running_out_of_time_exits_3_with_a_report(check):
    assert check(NORMAL, "--time-limit", "1e-9", "--json", "r.json")[0] == 3
    assert Report.from_json("r.json").verdict == "inconclusive"


def test_our_own_crash_is_not_a_fault(check, monkeypatch):
    monkeypatch.setattr(runner, "run", lambda *_, **__: 1 / 0)
    code, _, err = check(NORMAL)
    assert code == 3
    assert "a bug in mcmcdebug" in err


BAD_FILES = {
    "syntax": ("def simulate(rng:\n", "my_sampler.py:1 has a syntax error"),
    "binary": ("\0\1", "my_sampler.py"),
    "empty": ("", "or log_joint(params, data), or both. For example:"),
    "raises": ("x = 1\nimport no_such_module\n", "line 2"),
    "exits": ("raise SystemExit(0)", "__main__"),
    "simulate misspelt": (NORMAL.replace("simulate", "simualte"), "is `simualte` meant to be `simulate`?"),
    "updates misspelt": (NORMAL.replace("updates =", "updats ="), "is `updats` meant to be `updates`?"),
    "no list": (NORMAL.replace("updates = [update_mu, update_var]", ""), "updates = [update_mu, update_var]"),
    "not a list": (NORMAL + "updates = update_mu", "must be a list"),
    "signature": (NORMAL.replace("update_mu(params, y, rng)", "update_mu(params)"), "must take (params, data, rng)"),
    "one value": (NORMAL + "def simulate(rng): return {'mu': 1.0}", "must return two values"),
    "load alone": (NORMAL + "def load(params, data): return params", "defines `load` but not `read`"),
    "model misnamed": ("import mcmcdebug as md\nmine = md.Model(lambda rng: 0)", "add `model = mine`"),
}


@pytest.mark.parametrize(("source", "message"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_file_that_cannot_be_used_gets_one_message(check, source, message):
    code, out, err = check(source)
    assert (code, out) == (2, "")
    assert message in err
    assert err.count("mcmcdebug: error:") == 1
    assert "mcmcdebug/cli" not in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--skip invarience", "invarience"),
        ("--update update_nu", "update_nu"),
        ("--seed -1", "seed"),
        ("--alpha 2", "alpha"),
        ("--jobs 0", "jobs"),
        ("--time-limit nan", "time limit"),
        ("--data M00", "is `M0` meant"),
    ],
)
def test_a_bad_flag_gets_one_message(check, flags, message):
    code, out, err = check(NORMAL, *flags.split())
    assert (code, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--json nowhere/r.json", "no folder nowhere"),
        ("--html .", "it is a folder"),
        ("--json my_sampler.py", "is an input"),
        ("--json r --html ./r", "two outputs"),
    ],
)
def test_outputs_are_refused_before_anything_runs(check, flags, message):
    code, _, err = check("open('ran', 'w').close()", *flags.split())
    assert code == 2
    assert message in err
    assert os.listdir() == ["my_sampler.py"]


@pytest.mark.parametrize("command", ["check", "chains", "render"])
@pytest.mark.parametrize("path", ["absent.csv", ".."])
def test_a_missing_file_exits_2(capsys, command, path):
    assert main([command, path]) == 2
    assert path in capsys.readouterr().err


def test_flags_reach_the_runner(handed):
    flags = "--only audit,trace --skip trace --update a,b --update c --alpha 0.01 --fits 9 --call-timeout 2 --jobs 3"
    _, _, names, settings = handed(NORMAL + "y = [1, 2]", *f"{flags} --data y --strict --fail-fast --resume d".split())
    assert names == ("contract", "audit")
    assert (settings.updates, settings.alpha, settings.fits, settings.call_timeout) == (("a", "b", "c"), 0.01, 9, 2)
    assert (settings.n_jobs, settings.data, settings.strict, settings.fail_fast) == (3, [1, 2], True, True)
    assert Path(settings.resume).name == "d"


def test_names_that_mean_something_else_are_left_alone(handed):
    others = (
        "import statistics\nfrom json import load\nfrom os import read\nmodel = 'normal'\ndata = [1.0]\n"
        "fixed = {'a': 1}\ncollapsed = True\ndef sampler(n): ...\ndef fit(y): ...\ndef simulate_data(n): ...\n"
    )
    model, sampler, _, settings = handed(NORMAL + others)
    assert (model.statistics, model.simulate_data, settings.data) == ({}, None, None)
    assert (sampler.load, sampler.fixed, sampler.collapsed, len(sampler.updates)) == (None, (), (), 2)
    assert handed(NORMAL + "def load(path): ...")[1].load is None


def test_optional_names_are_used(handed):
    more = "statistics = {'s': lambda p, y: 0}\nfixed = ['a']\ncollapsed = 'b'\ndef init(y, rng): ...\n"
    model, sampler, *_ = handed(SPECIMENS["cached"].source + more + "def simulate_data(p, y, rng): ...")
    assert (list(model.statistics), sampler.fixed, sampler.collapsed) == (["s"], ("a",), ("b",))
    assert all([model.simulate_data, sampler.init, sampler.load, sampler.read])


def test_an_optional_function_that_is_not_used_gets_a_note(check):
    code, _, err = check(NORMAL + "def init(rng): ...")
    assert code == 0
    assert "must take (data, rng), so it is not used" in err


@pytest.mark.slow
def test_a_misnamed_log_joint_gets_a_note(check):
    assert "is `log_prob` meant to be `log_joint`?" in check(NORMAL.replace("log_joint", "log_prob"))[2]


def test_objects_win_over_plain_names(handed):
    objects = "import mcmcdebug as md\nmodel = md.Model(simulate)\nsampler = md.WholeRun(lambda y, draws, rng: {})"
    model, sampler, *_ = handed(NORMAL + objects)
    assert (model.log_joint, type(sampler).__name__) == (None, "WholeRun")


SCRIPT = """\
from __future__ import annotations
import argparse, dataclasses, logging, os
from {home} import *
argparse.ArgumentParser().parse_args()
print("chatter")
os.write(1, b"chatter")
os.chdir("..")

@dataclasses.dataclass
class Loud:
    inner: object
    def __call__(self, params, y, rng):
        print("chatter")
        return self.inner(params, y, rng)

updates = [Loud(update_mu), update_var]
if __name__ == "__main__":
    raise RuntimeError("the script ran")
"""


@pytest.mark.slow
@pytest.mark.parametrize("home", ["shared_parts", ".shared_parts"])
def test_an_ordinary_script_works_in_workers_too(home):
    Path("project").mkdir()
    Path("project/shared_parts.py").write_text(NORMAL)
    Path("project/my sampler.py").write_text(SCRIPT.format(home=home))
    if home.startswith("."):
        Path("project/__init__.py").touch()
    flags = ["--only", "invariance", "--update", "Loud", "--effort", "quick", "--jobs", "2", "--json", "r.json"]
    done = subprocess.run([*COMMAND, "check", "project/my sampler.py", *flags], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "chatter" not in done.stdout
    assert Report.from_json("r.json").verdict == "pass"


def test_the_process_is_left_as_it_was(check):
    before = list(sys.path), list(sys.argv), sys.modules["random"]
    assert check(NORMAL, file="random.py")[0] == 0
    assert (sys.path, sys.argv, sys.modules["random"]) == before
    assert os.listdir() == ["random.py"]


def test_the_budget_of_fits_is_shown_without_a_terminal(check):
    assert check(SPECIMENS["whole_run"].source, "--fits", "50", only="calibration")[2].startswith("budget: ")


CRASHES = NORMAL + f"def 更新(params, y, rng):\n    raise ValueError({reports.AWKWARD!r})\nupdates = [更新]"


@pytest.mark.slow
def test_a_terminal_gets_a_bar_and_colour_but_no_markup():
    Path("s.py").write_text(CRASHES, encoding="utf-8")
    ours, theirs = pty.openpty()
    environment = {key: value for key, value in os.environ.items() if key != "NO_COLOR"} | {"TERM": "xterm"}
    command, shown = [*COMMAND, "check", "s.py", "--only", "contract"], b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment), open(ours, "rb", 0) as screen:
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux signals the end
            while chunk := screen.read(4096):
                shown += chunk
    assert b"0%" in shown
    assert b"\x1b[1;31mfault" in shown
    assert reports.AWKWARD.encode() in shown


@pytest.mark.slow
def test_an_ascii_console_can_show_any_name():
    Path("s.py").write_text(CRASHES, encoding="utf-8")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*COMMAND, "check", "s.py", "--only", "contract"], capture_output=True, env=environment)
    assert (done.returncode, done.stderr.count(b"\n")) == (1, 1)
    assert all(b"\\u66f4\\u65b0" in stream for stream in (done.stdout, done.stderr))


def test_the_demo_is_the_readmes_example():
    demo = (ROOT / "mcmcdebug/cli/demo/demo_sampler.py").read_text(encoding="utf-8")
    assert demo == blocks(read("README.md"), "python")[0]


@pytest.mark.slow
@pytest.mark.readme
@pytest.mark.usefixtures("placing")
def test_the_demo_prints_what_the_readme_says_on_one_screen_and_exits_0(capsys):
    assert main(["demo", "--json", "r.json"]) == 0
    report = Report.from_json("r.json")
    [fault] = [finding for finding in report.findings if finding.severity == "fault"]
    assert (fault.culprit, fault.source.marked[0]) == ("var", 9)
    assert fault.fix.count("\n+ ") == 1
    assert not_printed(blocks(read("README.md"), "console")[0].partition("\n")[2], capsys.readouterr().out) == []
    # The demo adds two lines of its own, on a screen of 80 by 24.
    assert len(list(terminal.fitted(terminal.in_brief(report, more="-v"), 80))) + 2 <= 24
    assert "def gibbs" in Path("mcmcdebug-report.html").read_text(encoding="utf-8")
    assert sorted(os.listdir()) == ["mcmcdebug-report.html", "r.json"]


def test_render_makes_the_same_page():
    reports.report().to_json("r.json")
    reports.report().to_html("direct.html")
    assert main(["render", "r.json"]) == 0
    assert Path("r.html").read_bytes() == Path("direct.html").read_bytes()


@pytest.mark.parametrize(("shift", "code"), [(0, 0), (5, 1)])
def test_chains_fails_on_a_warning(capsys, shift, code):
    """Independent draws: R-hat of 4,000 of them passes 1.01 far less than once in a thousand times."""
    rng = np.random.default_rng(0)
    for chain in range(4):
        x = rng.normal(size=1000) + shift * chain
        np.savetxt(f"{chain}.csv", np.c_[x, -(x**2) / 2], delimiter=",", header="x,score", comments="")
    assert (
        main(["chains", *(f"{chain}.csv" for chain in range(4)), "--log-density", "score", "--html", "r.html"]) == code
    )
    assert "draws alone" in capsys.readouterr().out.lower()


DENSITY = "data = 2.0\nother = 2.5\ndef log_joint(params, y):\n    return -0.5 * (params['x'] - y) ** 2\n"


@pytest.fixture
def chains(capsys):
    """Test draws that are right for `DENSITY` against a file with this source."""

    def run(source, *flags):
        np.savez("draws.npz", x=np.random.default_rng(0).normal(2.0, size=(4, 1000)))
        Path("m.py").write_text(source)
        return main(["chains", "draws.npz", "--model", "m.py", *flags]), *capsys.readouterr()

    return run


@pytest.mark.slow
def test_chains_tests_the_draws_against_a_model(chains):
    """A right sampler gets a warning with probability about 1e-3; the wrong data are worth t = 30."""
    assert chains(DENSITY + "import os\nos.chdir('..')", "--json", "r.json")[0] == 0
    assert {check.name: check.status for check in Report.from_json("r.json").checks}["draws"] == "passed"
    code, out, _ = chains(DENSITY, "--data", "other")
    assert code == 1
    assert "the draws of `x` disagree with `log_joint`: they are shifted down" in out


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (DENSITY.replace("'x'", "'mu'"), "log_joint needs `mu`, but the draws hold only `x`"),
        (DENSITY.replace("data =", "y ="), "must define a variable `data`"),
        ("data = 1", "must define a function log_joint"),
    ],
)
def test_chains_refuses_a_model_that_cannot_be_used(chains, source, message):
    code, _, err = chains(source)
    assert code == 2
    assert message in err


@pytest.mark.slow
def test_a_slow_sampler_gets_an_estimate_after_three_calls(check):
    source = NORMAL + (
        "import time\ncalls = []\ndef slow(params, y, rng):\n    calls.append(time.sleep(0.05))\n"
        "    if len(calls) > 3:\n        raise KeyboardInterrupt\n    return update_mu(params, y, rng)\n"
        "updates = [slow]"
    )
    assert re.match(r"`slow` takes \S+ s a call, so expect", check(source, only="contract,invariance")[2])


def test_explain(capsys):
    assert main(["explain"]) == 0
    assert set(CHECKS) <= set(capsys.readouterr().out.split())
    assert main(["explain", "audit"]) == 0
    assert "Blind spots" in capsys.readouterr().out
    assert main(["explain", "adit"]) == 2
    assert "did you mean audit?" in capsys.readouterr().err


def test_version_and_usage(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert re.fullmatch(r"mcmcdebug \d\S+\n", capsys.readouterr().out)
    assert main([]) == 2
    assert "mcmcdebug demo" in " ".join(capsys.readouterr().err.split())
