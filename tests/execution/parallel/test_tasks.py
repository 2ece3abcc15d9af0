import importlib
import math
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.checks.faults import audit as audit_check
from mcmcdebug.core.errors import OutOfTime, Skip, UserCodeError, WorkerLost
from mcmcdebug.core.settings import Settings
from mcmcdebug.execution.context import Context, Inference
from mcmcdebug.execution.guarding.guard import Guard
from mcmcdebug.execution.parallel import pools
from mcmcdebug.execution.user_code import UserCode
from tests.specimens import specimen


def context_of(update, *, time_limit=math.inf, call_timeout=20.0, **settings):
    model = md.Model(lambda rng: ({"x": rng.normal()}, None), lambda params, data: -0.5 * params["x"] ** 2)
    return Context(UserCode(model, md.Sampler([update]), Guard(call_timeout, time_limit)), Settings(**settings))


def one_step(user, rng, item):
    chain = user.start({"x": float(item)}, None)
    chain.sweep(rng)
    return chain.params()["x"]


def run(context, items=range(6), task=one_step):
    return context.user.guarded(lambda: context.map(task, list(items), "test"))


def every_source_of_chance():
    private = np.random.default_rng()
    return lambda params, data, rng: {"x": rng.normal() + np.random.normal() + private.normal()}


@pytest.mark.slow
def test_two_jobs_give_the_results_and_counts_of_one():
    one, two = (context_of(every_source_of_chance(), n_jobs=n) for n in (1, 2))
    expected = run(one)
    assert len(set(expected)) == 6
    assert run(two) == expected == run(two)
    assert two.user.calls == {"update": 12}
    assert two.user.guard.seconds > 0


class Unrepeatable(Inference):
    def repeats(self):
        return False


@pytest.mark.slow
def test_work_leaves_this_process_unless_it_must_be_serial():
    context = context_of(lambda params, data, rng: {"x": os.getpid()}, n_jobs=2)
    with joblib.parallel_config(backend="threading"):
        assert os.getpid() not in run(context)
    context.once(lambda context: Unrepeatable())
    assert set(run(context)) == {os.getpid()}


@pytest.mark.slow
def test_functions_and_classes_in_items_and_results_are_not_copied():
    @dataclass
    class Box:
        value: float

    context = context_of(lambda params, data, rng: {"x": Box(1.0).value}, n_jobs=2)
    (update,) = context.user.updates
    ((same, back, box),) = run(context, [update], lambda user, rng, item: (item is user.updates[0], item, Box(2.0)))
    assert same
    assert back is update
    assert box == Box(2.0)


@pytest.fixture
def module(tmp_path, monkeypatch, request):
    def load(source):
        (tmp_path / f"{request.node.name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        return importlib.import_module(request.node.name)

    yield load
    del sys.modules[request.node.name]


@pytest.mark.slow
def test_workers_run_a_module_as_it_is_now(module):
    own = module("SHIFT = 1.0\ndef update(params, data, rng):\n    return {'x': SHIFT}")
    assert set(run(context_of(own.update, n_jobs=2))) == {1.0}
    own.SHIFT = 2.0
    assert set(run(context_of(own.update, n_jobs=2))) == {2.0}


@pytest.mark.slow
def test_a_module_that_cannot_be_pickled_is_imported_and_its_generator_seeded(module):
    own = module(
        "import threading, numpy\nLOCK, RNG = threading.Lock(), numpy.random.default_rng()\n"
        "def update(params, data, rng):\n    with LOCK:\n        return {'x': RNG.normal()}"
    )
    assert run(context_of(own.update, n_jobs=2)) == run(context_of(own.update))


@pytest.mark.slow
def test_a_module_that_differs_when_imported_again_is_refused(module):
    own = module(
        "import threading, numpy\nLOCK, X = threading.Lock(), numpy.random.default_rng().normal()\n"
        "def update(params, data, rng):\n    with LOCK:\n        return {'x': X}"
    )
    with pytest.raises(md.UsageError, match="not the same when imported again"):
        run(context_of(own.update, n_jobs=2))


def test_code_that_cannot_be_sent_is_refused():
    lock = threading.Lock()
    with pytest.raises(md.UsageError, match=r"cannot be sent.*lock.*one job"):
        run(context_of(lambda params, data, rng: {"x": float(lock.locked())}, n_jobs=2))


@pytest.mark.slow
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_the_first_failure_in_order_wins(n_jobs):
    def update(params, data, rng):
        time.sleep(0.3 if params["x"] == 1 else 0)
        if params["x"] >= 1:
            raise ValueError(f"at {params['x']}")

    context = context_of(update, n_jobs=n_jobs)
    with pytest.raises(UserCodeError, match=r"update raised ValueError: at 1\.0") as caught:
        run(context)
    assert caught.value.params == {"x": 1.0}
    assert "raise ValueError" in caught.value.traceback
    assert context.user.calls == {"update": 2}


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Skip, md.UsageError, OutOfTime, ZeroDivisionError])
def test_exceptions_come_back(kind):
    def task(user, rng, item):
        raise kind("why")

    with pytest.raises(kind) as caught:
        run(context_of(every_source_of_chance(), n_jobs=2), task=task)
    assert str(caught.value) == "why"


@pytest.mark.slow
def test_a_hang_and_the_time_limit_end_work_in_workers():
    def update(params, data, rng):
        time.sleep(600)

    with pytest.raises(UserCodeError, match="did not return") as caught:
        run(context_of(update, n_jobs=2, call_timeout=0.2))
    assert caught.value.hung
    with pytest.raises(OutOfTime):
        run(context_of(update, n_jobs=2, time_limit=0.3, call_timeout=600))


@pytest.mark.slow
def test_the_time_limit_ends_a_worker_that_cannot_be_interrupted():
    with pytest.raises(OutOfTime):
        run(context_of(every_source_of_chance(), n_jobs=2, time_limit=1), task=lambda user, rng, item: time.sleep(600))


@pytest.mark.slow
def test_a_dead_worker_is_reported_and_the_next_run_works():
    with pytest.raises(WorkerLost):
        run(context_of(lambda params, data, rng: os.abort(), n_jobs=2))
    assert run(context_of(lambda params, data, rng: None, n_jobs=2)) == list(range(6))


SCRIPT = """
import os, pathlib, signal, sys, time
import mcmcdebug as md
from mcmcdebug.core.settings import Settings
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.guarding.guard import Guard
from mcmcdebug.execution.user_code import UserCode

def task(user, rng, seconds):
    pathlib.Path(f"{os.getpid()}.pid").touch()
    time.sleep(seconds)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
user = UserCode(md.Model(lambda rng: 0), md.WholeRun(lambda data, draws, rng: 0), Guard(20))
try:
    with md.allow_writes('.'):
        Context(user, Settings(n_jobs=int(sys.argv[1]))).map(task, [float(sys.argv[2])] * 4)
except KeyboardInterrupt:
    print("interrupted")
print("joblib" in sys.modules)
"""


def test_one_job_does_not_import_joblib(tmp_path):
    done = subprocess.run([sys.executable, "-c", SCRIPT, "1", "0"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "False\n"


@pytest.mark.slow
@pytest.mark.parametrize("ctrl_c", [True, False])
def test_no_worker_outlives_ctrl_c_or_a_kill(tmp_path, ctrl_c):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", SCRIPT, "2", "200"]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True, **pipes) as process:
        while len(list(tmp_path.glob("*.pid"))) < 2:
            assert process.poll() is None
            time.sleep(0.05)
        os.killpg(process.pid, signal.SIGINT) if ctrl_c else process.kill()
        out, errors = process.communicate(timeout=100)  # the pipes close only when the workers have gone
    assert out.startswith("interrupted") == ctrl_c
    assert "Traceback" not in errors


@pytest.fixture(scope="module")
def scheduler():
    pytest.importorskip("distributed")
    script = (
        "import sys, dask, distributed\n"
        "dask.config.set({'distributed.scheduler.allowed-failures': 0})\n"
        "with distributed.LocalCluster(n_workers=2, threads_per_worker=2, host='127.0.0.1',"
        " dashboard_address='127.0.0.1:0') as cluster:\n"
        "    print(cluster.scheduler_address, flush=True)\n"
        "    sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        yield process.stdout.readline().strip()


@pytest.mark.slow
def test_dask_gives_the_results_of_one_job(scheduler):
    from distributed import Client

    expected = run(context_of(every_source_of_chance()), range(40))
    with pools.cluster(scheduler):
        assert run(context_of(every_source_of_chance()), range(40)) == expected
    with Client(scheduler), joblib.parallel_config(backend="dask"):
        assert os.getpid() not in run(context_of(lambda params, data, rng: {"x": os.getpid()}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "only"),
    [
        ("normal.sd_for_variance", "invariance"),
        ("whole_run.data_ignored", "calibration"),
    ],
)
def test_findings_are_the_same_with_one_job_two_jobs_and_dask(scheduler, name, only):
    def outcome(**options):
        report = md.check(*specimen(name), only=only, effort="quick", **options)
        return report.verdict, report.findings, report.checks, report.cost.update_calls

    expected = outcome()
    assert expected[0] == "fail"
    assert outcome(n_jobs=2) == expected
    with pools.cluster(scheduler):
        assert outcome() == expected


def two_draws(data=lambda y: y, slip=lambda y: 0.0):
    """Two means, each with its Gibbs draw. The second is off by `slip` of its datum."""

    def simulate(rng):
        x = rng.normal(size=2)
        return {"a": x[0], "b": x[1]}, data({"y": rng.normal(x)})

    def log_joint(params, data):
        x = np.array([params["a"], params["b"]])
        return -np.sum(x**2 + (data["y"] - x) ** 2) / 2

    def draw_a(params, data, rng):
        return {"a": rng.normal(data["y"][0] / 2, 0.5**0.5)}

    def draw_b(params, data, rng):
        return {"b": rng.normal(data["y"][1] / 2 + slip(data["y"][1]), 0.5**0.5)}

    return md.Model(simulate, log_joint), md.Sampler([draw_a, draw_b])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "verdict", "in_full_here"),
    [
        ({}, "pass", []),
        ({"slip": lambda y: 1.0 * (y > 2.5)}, "fail", ["draw_b"]),
        ({"data": lambda y: y | {"lock": threading.Lock()}}, "pass", ["draw_a", "draw_b"]),
    ],
)
def test_workers_audit_what_is_right_and_can_be_sent(monkeypatch, options, verdict, in_full_here):
    def outcome(n_jobs):
        report = md.check(*two_draws(**options), only="audit", n_jobs=n_jobs)
        return report.verdict, report.findings, report.checks

    def audit_here(context, group, *, wide, audit=audit_check.audit):
        here.append(group.name)
        return audit(context, group, wide=wide)

    expected, here = outcome(1), []
    monkeypatch.setattr(audit_check, "audit", audit_here)
    assert outcome(2) == expected
    assert (expected[0], sorted(set(here))) == (verdict, in_full_here)


@pytest.mark.slow
def test_the_scheduler_flag_runs_a_file_on_the_cluster(scheduler, tmp_path):
    (tmp_path / "sampler.py").write_text((Path(md.__file__).parent / "cli/demo/demo_sampler.py").read_text())

    def findings(*flags):
        command = [sys.executable, "-m", "mcmcdebug", "check", "sampler.py", "--only", "invariance", "--json", "r.json"]
        done = subprocess.run([*command, "--fail-fast", *flags], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 1, done.stdout + done.stderr
        return md.Report.from_json(tmp_path / "r.json").findings

    assert findings("--scheduler", scheduler) == findings()


@pytest.mark.slow
def test_a_dead_dask_worker_is_reported(scheduler):
    with pools.cluster(scheduler), pytest.raises(WorkerLost):
        run(context_of(lambda params, data, rng: os.kill(os.getpid(), signal.SIGKILL)), [0])


@pytest.mark.slow
def test_a_worker_that_dies_in_a_check_never_gives_a_pass():
    model, sampler = specimen("whole_run")
    parent = os.getpid()

    def fit(data, draws, rng):
        return sampler.fit(data, draws, rng) if os.getpid() == parent else os.kill(os.getpid(), signal.SIGKILL)

    report = md.check(model, md.WholeRun(fit), only="calibration", effort="quick", n_jobs=2)
    assert report.verdict == "inconclusive"
    assert "worker" in report.reason


@pytest.mark.slow
def test_a_bad_scheduler_address_is_refused():
    pytest.importorskip("distributed")
    with (
        pytest.raises(md.UsageError, match="cannot reach a Dask scheduler"),
        pools.cluster("nonsense://127.0.0.1:1"),
    ):
        pass


def test_a_missing_dask_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(md.UsageError, match="pip install distributed"), pools.cluster("tcp://127.0.0.1:1"):
        pass
