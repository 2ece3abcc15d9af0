"""No file of the user's changes: by any way of writing, from any of their code, by any way in."""

import ctypes
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.execution.sandbox import landlock, scratch
from tests.execution.sandbox import ways

needs_landlock = pytest.mark.skipif(landlock.version() < 3, reason="this kernel cannot refuse what C code writes")

PROGRAM = """
import numpy as np

import mcmcdebug as md


def simulate(rng):
    act("simulate")
    mu = rng.normal()
    return {"mu": mu}, rng.normal(mu, 1, 3)


def log_joint(params, y):
    act("log_joint")
    return -params["mu"] ** 2 / 2 - np.sum((y - params["mu"]) ** 2) / 2


def update(params, y, rng):
    act("update")
    return {"mu": rng.normal(y.sum() / 4, 0.5)}


def fit(y, draws, rng):
    act("fit")
    return {"mu": rng.normal(y.sum() / 4, 0.5, draws)}


def loop(y, rng):
    mu = 0.0
    for _ in range(30):
        mu = rng.normal(y.sum() / 4, 0.5)
        act("loop")


model = md.Model(simulate, log_joint)
"""
SCRIPT = """
import builtins
import numpy as np

y, mu = np.ones(3), 0.0
for _ in range(30):
    mu = np.random.normal(y.sum() / 4, 0.5)
    builtins.act_in_script("script")
"""
SAMPLERS = {
    "fit": "md.WholeRun(fit)",
    "loop": "md.Loop(loop)",
    "script": "md.Loop('script.py', inputs=lambda y: {'y': y})",
}
PLACES = ["update", "fit", "loop", "script", "simulate", "log_joint"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working folder with results in it and beside it. Gives a function that tells whether all is as it was."""
    folder = tmp_path / "project"
    folder.mkdir()
    monkeypatch.chdir(folder)
    (folder / "script.py").write_text(SCRIPT)
    (folder / "program.py").write_text(PROGRAM)
    ways.fill(folder / "results")
    before = ways.contents(tmp_path)
    return lambda: ways.contents(tmp_path) == before


def check(place, action, monkeypatch, **options):
    def act(here):
        if here == place:
            action()

    names = {"act": act}
    monkeypatch.setattr("builtins.act_in_script", act, raising=False)
    exec(compile(PROGRAM, os.path.abspath("program.py"), "exec"), names)
    sampler = eval(SAMPLERS.get(place, "md.Sampler([update])"), names)
    return md.check(names["model"], sampler, **{"only": "contract"} | options)


@pytest.mark.parametrize("place", PLACES)
def test_relative_paths_lead_into_a_copy_and_the_check_passes(project, place, monkeypatch):
    assert check(place, lambda: ways.try_all("results"), monkeypatch).verdict == "pass"
    assert project()


@needs_landlock
@pytest.mark.parametrize("place", PLACES)
def test_absolute_paths_are_refused_even_if_the_code_swallows_the_error(project, place, monkeypatch):
    results = os.path.abspath("results")
    with pytest.raises(md.UsageError, match="--allow-write"):
        check(place, lambda: ways.try_all(results), monkeypatch)
    assert project()


@needs_landlock
def test_each_refusal_names_its_line_and_path_and_is_no_fault(project, monkeypatch):
    for name, way in (ways.FROM_PYTHON | ways.FROM_ELSEWHERE).items():
        path = os.path.abspath(f"results/{name}")
        with pytest.raises(md.UsageError, match=r"\.py:\d+ would change") as refusal:
            check("update", lambda way=way, path=path: way(path), monkeypatch)
        says_no_path = name in ("sqlite", "c_creat", "c_unlink")
        assert says_no_path or os.path.dirname(path) in str(refusal.value), name
    assert project()


@pytest.mark.slow
def test_without_landlock_python_is_still_held_back(project, monkeypatch):
    monkeypatch.setattr(landlock, "version", lambda: 0)
    for name, way in (ways.FROM_PYTHON | {"sqlite": ways.WAYS["sqlite"]}).items():
        path = os.path.abspath(f"results/{name}")
        with pytest.raises(md.UsageError, match="would change"):
            check("update", lambda way=way, path=path: way(path), monkeypatch)
    assert check("update", lambda: ways.try_all("results"), monkeypatch).verdict == "pass"
    assert project()
    assert Path.cwd().name == "project"


def test_what_is_too_large_to_copy_is_read_and_is_copied_when_python_writes_it(project, monkeypatch):
    monkeypatch.setattr(scratch, "MOST_BYTES", 0)
    monkeypatch.setattr(scratch, "MOST_ENTRIES", 1)
    seen = []

    def act():
        if not seen:
            for name, way in ways.FROM_PYTHON.items():
                seen.append(Path("../project/results", name).read_text())
                way(f"../project/results/{name}")
            seen.append(Path("results/open_a").read_text())

    assert check("update", act, monkeypatch).verdict == "pass"
    assert seen == ["REAL RESULTS"] * len(ways.FROM_PYTHON) + ["REAL RESULTSnew"]
    assert project()


@pytest.mark.parametrize("path", ["results/open_w", "results"])
@pytest.mark.parametrize("absolute", [True, False])
def test_a_path_that_is_allowed_is_written(project, path, absolute, monkeypatch):
    file = Path("results/open_w").absolute() if absolute else Path("results/open_w")
    with md.allow_writes(path):
        assert check("update", lambda: file.write_text("new"), monkeypatch).verdict == "pass"
    assert file.read_text() == "new"


def test_a_new_file_is_written_in_a_working_folder_that_is_allowed(project, monkeypatch):
    with md.allow_writes("."):
        assert check("update", lambda: Path("new").write_text("new"), monkeypatch).verdict == "pass"
    assert Path("new").read_text() == "new"


def test_a_path_that_does_not_exist_cannot_be_allowed(project):
    with pytest.raises(md.UsageError, match="does not exist"), md.allow_writes("nowhere"):
        pass


@pytest.mark.slow
def test_files_that_were_opened_before_the_check_keep_only_what_the_user_wrote(project, monkeypatch, tmp_path):
    with open(tmp_path / "trace", "w") as trace:
        trace.write("before ")
        assert check("update", lambda: print("made up", file=trace, flush=True), monkeypatch).verdict == "pass"
        trace.write("after")
    assert (tmp_path / "trace").read_text() == "before after"

    draws = np.memmap(tmp_path / "draws", float, "w+", shape=3)
    assert check("update", lambda: draws.sum(), monkeypatch).verdict == "pass"
    with pytest.raises(md.UsageError, match="draws, so the run was stopped"):
        check("update", lambda: draws.fill(1), monkeypatch)
    assert (draws.flags.writeable, draws.sum()) == (True, 0)

    with h5py.File(tmp_path / "kept.h5", "w") as kept, pytest.raises(md.UsageError, match=r"kept\.h5 open for writing"):
        check("update", lambda: kept.attrs.create("x", 1), monkeypatch)


@needs_landlock
def test_another_thread_keeps_its_folder_and_its_right_to_write(project, monkeypatch):
    if ctypes.CDLL(None).unshare(0) != 0:
        pytest.skip("threads cannot have working folders of their own here")
    asked, done = threading.Event(), threading.Event()

    def bystander():
        asked.wait()
        Path("mine").write_text("kept")
        done.set()

    threading.Thread(target=bystander).start()
    assert check("update", lambda: asked.set() or done.wait(), monkeypatch).verdict == "pass"
    Path("after").write_text("kept")
    assert Path("mine").read_text() == "kept"


PRELUDE = """
import atexit, builtins, os, signal
import ways

def act(place):
    if place == {place!r}:
        ways.try_all({folder!r})

builtins.act_in_script = act
"""
TEST = "\n\ndef test_it():\n    md.assert_no_faults(model, sampler, only='contract')\n"


def run_in(place, folder, *command, more=""):
    shutil.copy(ways.__file__, "ways.py")
    sampler = f"sampler = {SAMPLERS.get(place, 'md.Sampler([update])')}\n"
    Path("test_it.py").write_text(PRELUDE.format(place=place, folder=folder) + PROGRAM + sampler + more + TEST)
    before = ways.contents(Path.cwd().parent)
    done = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
    assert ways.contents(Path.cwd().parent) == before
    return done.returncode


@needs_landlock
@pytest.mark.slow
@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("place", [*PLACES, "import", "pytest", "workers"])
def test_the_same_holds_for_the_command_pytest_and_workers(project, place, absolute):
    folder = os.path.abspath("results") if absolute else "results"
    command = ["mcmcdebug", "check", "test_it.py", "--only"]
    if place == "pytest":
        assert run_in("update", folder, "pytest", "-p", "no:cacheprovider") == absolute
    elif place == "workers":
        only_there = (
            "parent = os.getpid()\ndef fit(*a, f=fit):\n    os.getpid() == parent or act('workers')\n    return f(*a)\n"
        )
        more = only_there + "sampler = md.WholeRun(fit)\n"
        assert run_in(place, folder, *command, "calibration", "--fits", "50", "--jobs", "2", more=more) == 2 * absolute
    else:
        assert run_in(place, folder, *command, "contract", more="act('import')\n") == 2 * absolute


@pytest.mark.slow
def test_paths_from_a_files_own_place_and_handlers_for_the_exit_change_nothing(project):
    more = (
        "ways.WAYS['open_w'](os.path.join(os.path.dirname(__file__), 'results', 'open_w'))\n"
        f"os.chdir({os.path.abspath('results')!r})\nways.WAYS['remove']('remove')\n"
        f"atexit.register(os.remove, {os.path.abspath('results/unlink')!r})\n"
    )
    assert run_in("update", "", "mcmcdebug", "check", "test_it.py", "--only", "density", more=more) == 0


@pytest.mark.slow
def test_a_compilers_cache_is_kept(project):
    pytest.importorskip("numba")
    Path("fast.py").write_text("import numba\n\n@numba.njit(cache=True)\ndef twice(x):\n    return 2 * x\n")
    more = "import fast\nact = lambda place: fast.twice(1.0)\n"
    os.mkdir("__pycache__")
    assert run_in("fit", "", "mcmcdebug", "check", "test_it.py", "--only", "contract", more=more) == 0
    assert list(Path("__pycache__").glob("fast.twice*.nbc"))
