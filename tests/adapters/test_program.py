"""A right sampler gets a fault with probability at most 1e-5 in each call of a check."""

import sys
import time

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.adapters import from_program
from mcmcdebug.core.settings import Settings
from mcmcdebug.pipeline.session import Session


def python(source, *arguments, **options):
    """A fit that runs `source`, whose first argument is the seed."""
    return from_program([sys.executable, "-S", "-c", f"import sys\n{source}", "{seed}", *arguments], **options).fit


def test_a_program_gets_data_and_gives_arrays():
    fit = python(
        "import json\ndata = json.load(open(sys.argv[2]))\nassert data == json.load(sys.stdin)\nprint('chatter')\n"
        "rows = [f'-1,{sys.argv[1]},{data[\"y\"][1]},2,3,4,5,6'] * int(sys.argv[4][2:])\n"
        "print('lp__,seed,w.1.1,w.2.1,w.1.2,w.2.2,v[10],v[9]', *rows, sep='\\n', file=open(sys.argv[3], 'w'))",
        *("{data}", "{output}", "n={draws}"),
    )
    draws, other = (fit({"y": np.array([0, 7]), "n": np.int64(2)}, 3, np.random.default_rng(seed)) for seed in (0, 1))
    assert draws["w"].tolist() == [[[[7, 3], [2, 4]]] * 3]
    assert draws["v"][0, 0].tolist() == [6, 5]
    assert draws.log_density.tolist() == [[-1] * 3]
    assert draws["seed"][0, 0] != other["seed"][0, 0]


@pytest.mark.parametrize("name", ["logp", "posterior", "chain", "iteration", "state", "tau__", "beta.0", "a.2"])
def test_a_name_that_simulate_returns_is_a_parameter(name):
    model = md.Model(lambda rng: ({"a": rng.normal(), name: rng.integers(3)}, None))
    table = f"print('a,{name},lp__', '0.5,0,-1', '0.1,1,-2', '0.2,2,-3', sep='\\n')"
    program = from_program([sys.executable, "-S", "-c", table, "{seed}"])
    draws = Session(Settings(), ["contract"]).context(model, program).user.fit(None, 3, np.random.default_rng(0))
    assert isinstance(program, md.WholeRun)
    assert draws[name].tolist() == [[0, 1, 2]]
    assert draws.log_density.tolist() == [[-1, -2, -3]]


def test_booleans_are_written_as_numbers():
    fit = python("text = sys.stdin.read()\nprint('ones,words', f'{text.count(\"1\")},{text.count(\"e\")}', sep='\\n')")
    draws = fit({"y": np.array([[True, False]]), "on": True, "k": (np.True_, [False])}, 1, np.random.default_rng(0))
    assert (draws["ones"].item(), draws["words"].item()) == (3, 0)


def test_arguments_reach_a_program_as_they_are():
    word = "$HOME; {other} *"
    fit = python(f"print('same', int(sys.argv[2] == {word!r}), sep='\\n')", word)
    assert fit(None, 1, np.random.default_rng(0))["same"].tolist() == [[1]]


def test_a_program_that_fails_is_a_fault_that_shows_its_stderr():
    fit = python("print('reading data', file=sys.stderr)\nsys.exit('matrix is singular')")
    report = md.check(md.Model(lambda rng: ({"mu": rng.normal()}, None)), md.WholeRun(fit), only="contract")
    (finding,) = report.findings
    assert (finding.severity, finding.culprit) == ("fault", "fit")
    assert "exited with status 1: matrix is singular" in finding.message
    assert "reading data" in finding.traceback


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import os\nos.kill(os.getpid(), 9)", "killed by signal 9"),
        ("print('x\\n1\\noops\\n2')", "its output, line 3, column `x`: 'oops' is not a number"),
        ("print('w.1.1,w.2.2\\n1,2')", "`w` do not make up a whole array"),
        ("pass", "holds no draws"),
    ],
)
def test_a_program_that_goes_wrong_is_explained(source, message):
    with pytest.raises(RuntimeError, match=message):
        python(source)(None, 1, np.random.default_rng(0))


@pytest.mark.slow
def test_a_program_and_its_children_are_killed_at_the_time_limit(tmp_path):
    beats = tmp_path / "beats"
    beats.touch()
    source = (
        "import os, time\nos.fork()\nfor _ in range(3000):\n    open(sys.argv[2], 'a').write('.')\n    time.sleep(0.01)"
    )
    with pytest.raises(RuntimeError, match="did not finish within 1 s"):
        python(source, beats, timeout=1)(None, 1, np.random.default_rng(0))
    time.sleep(0.1)
    before = beats.read_text()
    time.sleep(0.3)
    assert beats.read_text() == before


@pytest.mark.parametrize(
    ("command", "message"),
    [("./sampler {seed}", "must be a list"), (["./missing", "{seed}"], "is it built"), ([sys.executable], "{seed}")],
)
def test_a_bad_command_is_refused(command, message):
    with pytest.raises(md.UsageError, match=message):
        from_program(command)
