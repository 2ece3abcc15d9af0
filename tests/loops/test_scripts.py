"""A script gets the simulated data in place of its own, and nothing that it would write is written."""

import sys
import warnings
from textwrap import dedent

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.execution.sandbox import box
from tests.loops.normal import assert_steps_are_the_conditionals, opened

IMPORTS = "import numpy as np\nfrom tests.loops.normal import draw_mu, draw_tau\n"
SCRIPTS = {
    "flat": """
        import matplotlib.pyplot as plt
        rng = np.random.default_rng(1)
        truth = 2.0
        y = rng.normal(truth, 1, 50)
        y[0] = 0
        n = len(y)
        plt.hist(y)
        plt.savefig("data.png")
        log = open("log.txt", "w")
        mu, tau, kept = y.mean(), 1.0, []
        for i in range(20):
            mu = draw_mu(y[:n], tau, rng)
            tau = draw_tau(y, mu, rng)
            kept.append(mu)
            log.write(f"{mu}")
        __import__("pathlib").Path("after").touch()
    """,
    "main_with_arguments": """
        import argparse, pathlib

        def sample(y, draws, rng):
            mu, tau = 0.0, 1.0
            for _ in range(draws):
                mu = draw_mu(y, tau, rng)
                tau = draw_tau(y, mu, rng)
            pathlib.Path("after").touch()

        def main():
            parser = argparse.ArgumentParser()
            parser.add_argument("--draws", type=int, default=1000)
            y = np.loadtxt("not there.txt")
            sample(y, parser.parse_args().draws, np.random.default_rng())

        if __name__ == "__main__":
            main()
    """,
    "a_short_loop_and_then_a_function_that_saves": """
        import pathlib

        def save(draws):
            pathlib.Path("after").touch()

        rng, y = np.random.default_rng(), np.ones(3)
        mu, tau, kept = 0.0, 1.0, []
        for _ in range(8):
            mu = draw_mu(y, tau, rng)
            tau = draw_tau(y, mu, rng)
            kept.append(mu)
        save(kept)
    """,
    "functions_change_globals": """
        rng = np.random.default_rng(0)
        y = np.array([1.0, 2.0])
        mu, tau = 0.0, 1.0

        def update_mu():
            global mu
            mu = draw_mu(y, tau, rng)

        def update_tau():
            global tau
            tau = draw_tau(y, mu, rng)

        for _ in range(1000):
            update_mu()
            update_tau()
    """,
    "data_are_made_in_a_loop": """
        rng = np.random.default_rng(0)
        y = []
        for _ in range(300):
            y.append(rng.normal())
        y = np.array(y)
        mu, tau = 0.0, 1.0
        for _ in range(1000):
            mu = draw_mu(y, tau, rng)
            tau = draw_tau(y, mu, rng)
    """,
}


@pytest.fixture
def script(tmp_path, monkeypatch):
    def write(text):
        path = tmp_path / "gibbs.py"
        path.write_text(IMPORTS + dedent(text), encoding="utf-8")
        return path

    monkeypatch.chdir(tmp_path)
    return write


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_is_opened_and_leaves_no_trace(script, tmp_path, name):
    path = script(SCRIPTS[name])
    text, argv, folders = path.read_text(encoding="utf-8"), list(sys.argv), list(sys.path)
    with box.opened() as sandbox, warnings.catch_warnings(action="ignore", category=ResourceWarning):
        sampler = opened(md.Loop(path, inputs=lambda y: {"y": y})).sampler
        sandbox.run(lambda: assert_steps_are_the_conditionals(sampler))
    assert list(tmp_path.iterdir()) == [path]
    assert (path.read_text(encoding="utf-8"), sys.argv, sys.path) == (text, argv, folders)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (None, "would ignore the simulated data"),
        (lambda y: {"x": y}, r"`x`, which gibbs.py never assigns; it assigns `rng`, `y`"),
        (lambda y: y, "inputs must return a dict"),
    ],
)
def test_inputs_that_cannot_be_right_are_refused(script, inputs, message):
    with pytest.raises(md.UsageError, match=message):
        opened(md.Loop(script(SCRIPTS["functions_change_globals"]), inputs=inputs))


def test_nothing_after_the_loop_is_run_in_search_of_a_param(script, tmp_path):
    path = script(SCRIPTS["a_short_loop_and_then_a_function_that_saves"].replace(" tau", " t"))
    with pytest.raises(md.UsageError, match="`tau`"):
        opened(md.Loop(path, inputs=lambda y: {"y": y}))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.slow
def test_a_length_that_is_written_in_is_asked_for(script):
    path = script("""
        n = 50
        y = np.random.normal(size=n)
        mu, tau = 0.0, 1.0
        for _ in range(1000):
            mu = draw_mu(y * np.ones(n), tau, np.random)
            tau = draw_tau(y, mu, np.random)
    """)
    with pytest.raises(md.UsageError, match="such as their length"):
        opened(md.Loop(path, inputs=lambda y: {"y": y}))
    sampler = opened(md.Loop(path, inputs=lambda y: {"y": y, "n": len(y)})).sampler
    assert sampler.init(np.ones(4), np.random.default_rng(0)).keys() == {"mu", "tau"}
