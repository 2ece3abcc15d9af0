import os
import random
import subprocess
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import mcmcdebug as md
from mcmcdebug.api.reproducer import source
from mcmcdebug.api.reproducer.states import rounded
from tests.specimens import SPECIMENS

NORMAL = SPECIMENS["normal"].source
CACHED = SPECIMENS["cached"].source
UPDATE_MU = "def update_mu(params, y, rng):\n"
NEEDS_THREE = NORMAL.replace(UPDATE_MU, f"{UPDATE_MU}    y[1]\n    if len(y) > 2:\n        raise KeyError('many')\n")


@pytest.fixture
def install(monkeypatch):
    """Make this source importable as `my_sampler`, and return (model, sampler)."""

    def run(text):
        module = ModuleType("my_sampler")
        monkeypatch.setitem(sys.modules, "my_sampler", module)
        exec(text, vars(module))
        load, read = vars(module).get("load"), vars(module).get("read")
        return md.Model(module.simulate, module.log_joint), md.Sampler(module.updates, load=load, read=read)

    return run


def shrunk(model, sampler, check):
    (test,) = {finding.test for finding in md.check(model, sampler, only=check).findings if finding.severity == "fault"}
    return test


def paste(test, **names):
    exec(test, names)
    next(value for name, value in names.items() if name.startswith("test_"))()


def data_of(test):
    return eval(next(line for line in test.splitlines() if line.startswith("    data = "))[11:], {"np": np})


CASES = {
    "crash": (NEEDS_THREE, NORMAL, "contract"),
    "nan": (NORMAL.replace("np.sqrt(v))", "1) + np.log(-v)"), NORMAL, "contract"),
    "audit": (SPECIMENS["normal.shape_off_by_one"].source, NORMAL, "audit"),
    "object": (CACHED.replace("new = self.loc +", "new = self.lco +"), CACHED, "contract"),
    "greedy": (
        NORMAL
        + "import mcmcdebug as md\nupdates[0] = md.Update(update_mu, greedy=lambda p, y, r: {'mu': p['mu'] + 1})",
        NORMAL + "import mcmcdebug as md\nupdates[0] = md.Update(update_mu, greedy=lambda p, y, r: {})",
        "greedy",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("wrong", "mended", "check"), CASES.values(), ids=CASES)
def test_the_pasted_test_fails_until_the_fault_is_mended(install, wrong, mended, check):
    test = shrunk(*install(wrong), check)
    with pytest.raises(AssertionError, match="fault"):
        paste(test)
    install(mended)
    paste(test)


def test_the_smallest_size_with_the_same_crash_is_found(install):
    """At size 1 the update raises too, but another error."""
    data = data_of(shrunk(*install(NEEDS_THREE), "contract"))
    assert len(data) == 3
    assert all(x == float(f"{x:.1g}") for x in data)


def test_a_crash_at_one_state_in_ten_gets_a_test(install):
    rare = NORMAL.replace(UPDATE_MU, f"{UPDATE_MU}    assert abs(y[0]) % 0.1 > 0.01\n")
    with pytest.raises(AssertionError, match="raised AssertionError"):
        paste(shrunk(*install(rare), "contract"))


def test_functions_without_a_name_are_reached_through_the_sampler(install):
    model, _ = install(NORMAL)
    sampler = md.Sampler([lambda params, y, rng: {"mu": 1 / 0}])
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        paste(shrunk(model, sampler, "contract"), sampler=sampler)


def test_there_is_no_test_for_data_that_cannot_be_written():
    opaque = md.Model(lambda rng: ({"mu": rng.normal()}, SimpleNamespace(y=1)), lambda p, d: -(p["mu"] ** 2) / 2)
    assert shrunk(opaque, md.Sampler([lambda params, y, rng: 1 / 0]), "contract") is None


@pytest.mark.slow
def test_there_is_no_test_that_the_mended_update_would_fail(install):
    """Alone, an update that integrates a variable out disagrees with log_joint even when it is right."""
    assert shrunk(*install(SPECIMENS["partly_collapsed.marginal_variance_wrong"].source), "audit") is None


def test_a_seed_gives_one_result_and_the_generators_are_left_alone(install):
    model, sampler = install(NEEDS_THREE)
    before = repr(np.random.get_state()), random.getstate()
    assert shrunk(model, sampler, "contract") == shrunk(model, sampler, "contract")
    assert (repr(np.random.get_state()), random.getstate()) == before


@pytest.mark.slow
def test_the_command_prints_a_test_that_pytest_can_run(tmp_path):
    (tmp_path / "mine.py").write_text(NEEDS_THREE)
    run = {"cwd": tmp_path, "capture_output": True, "text": True}
    out = subprocess.run([sys.executable, "-m", "mcmcdebug", "check", "mine.py", "--only=contract", "-v"], **run).stdout
    assert os.listdir(tmp_path) == ["mine.py"]
    test = out[out.index("import numpy") : out.index("\nFAIL")]
    done = subprocess.run([sys.executable, "-c", f"{test}\ntest_update_mu_contract()"], **run)
    assert "`update_mu` raised KeyError" in done.stderr


@pytest.mark.parametrize("value", [np.array([0.123, 0.456, 0.421]), np.array([[3, 4], [12, 5]]) / [[5], [13]]])
def test_rounding_leaves_a_simplex_and_a_sphere_alone(value):
    assert np.array_equal(rounded(value, 1), value)
    assert not np.array_equal(rounded(1.3 * value, 1), 1.3 * value)


NUMBERS = arrays.arrays(
    st.sampled_from(["f8", "f4", "i8", "u1", "?"]), arrays.array_shapes(min_dims=0, min_side=0, max_side=2)
)
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3) | NUMBERS | NUMBERS.map(lambda array: array[()]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.tuples(inner) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(VALUES)
def test_literals_rebuild_their_values(value):
    with np.printoptions(floatmode="unique"):
        assert repr(eval(source.literal(value), {"np": np})) == repr(value)
