"""What the user is told of how a program was understood, and of what to add when it was not."""

import re

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.loops.finding.locating import plain_name
from mcmcdebug.loops.state.places import Attribute, Place, Row, Selection, parse
from tests.loops.gibbs_shapes import plain
from tests.loops.normal import MODEL, assert_steps_are_the_conditionals, draw_mu, draw_tau, opened


def line_in(function, offset):
    return function.__code__.co_firstlineno + offset


def other_names(y, rng):
    m, precision = 0.0, 1.0
    for _ in range(100):
        m = draw_mu(y, precision, rng)
        precision = draw_tau(y, m, rng)


def two_samplers(y, rng):
    mu, tau = 0.0, 1.0
    for _ in range(100):
        mu = draw_mu(y, tau, rng)
        tau = rng.gamma(3)
    for _ in range(100):
        mu = draw_mu(y, tau, rng)
        tau = draw_tau(y, mu, rng)


def test_the_note_gives_each_steps_lines_and_variables():
    note = opened(md.Loop(other_names, names={"mu": "m", "tau": "precision"})).note
    assert note.message.endswith(f"test_usage.py:{line_in(other_names, 2)} was opened into 2 steps")
    assert note.tables[0].rows == (
        ("mu", str(line_in(other_names, 3)), "mu (as m)", "`m = draw_mu(y, precision, rng)`"),
        ("tau", str(line_in(other_names, 4)), "tau (as precision)", "`precision = draw_tau(y, m, rng)`"),
    )


def test_a_param_that_is_not_found_gets_the_candidates():
    with pytest.raises(md.UsageError, match=r"(?s)`mu`.* m +a number\s+precision +a number.*names=\{'mu': 'm'\}"):
        md.check(MODEL, md.Loop(other_names))


@pytest.mark.slow
def test_two_loops_are_listed_and_a_line_chooses():
    first, second = line_in(two_samplers, 2), line_in(two_samplers, 5)
    with pytest.raises(md.UsageError, match=rf"(?s)line={first} .*line={second} "):
        opened(md.Loop(two_samplers))
    assert_steps_are_the_conditionals(opened(md.Loop(two_samplers, line=second)).sampler)
    with pytest.raises(md.UsageError, match="must be the line of a `for` or `while`"):
        opened(md.Loop(two_samplers, line=1))


def test_a_program_with_no_loop_is_sent_elsewhere():
    with pytest.raises(md.UsageError, match=r"md\.WholeRun"):
        opened(md.Loop(lambda y, rng: [draw_mu(y, 1.0, rng) for _ in range(100)]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"run": "no such file.py"}, "there is no file"),
        ({"run": lambda y: y}, r"must take \(data, rng\)"),
        ({"run": plain, "inputs": dict}, "inputs is for a script"),
        ({"run": plain, "line": 0}, "number of a line"),
        ({"run": plain, "names": ["mu"]}, "must be a dict"),
        ({"run": plain, "names": {"mu": "f(x)"}}, "variable, attribute, key or index"),
    ],
)
def test_bad_arguments_are_refused_at_once(arguments, message):
    with pytest.raises(md.UsageError, match=message):
        md.Loop(**arguments)


def test_a_program_that_fails_in_its_set_up_is_no_pass():
    def program(y, rng):
        mu = np.linalg.cholesky(-np.eye(2))
        for _ in range(100):
            mu = rng.normal(mu)

    report = md.check(MODEL, md.Loop(program), only="contract", effort="quick")
    assert report.verdict != "pass"
    assert "LinAlgError" in str(report)


CRASHES = {
    "at once": "mu = rng.normal(mu, -1.0)",
    "in the second pass": "mu = rng.normal(mu, 1.5 - 2 * i)",
    "in the tenth pass": "mu = rng.normal(mu, 8.5 - i)",
    "on odds that are not normalised": "mu = rng.choice([0.0, 1.0], p=[0.5, 0.7])",
}


@pytest.mark.parametrize("way", ["function", "script", "no simulate"])
@pytest.mark.parametrize("crash", CRASHES)
def test_a_crash_is_a_fault_at_the_users_own_line_whenever_it_comes(crash, way, tmp_path):
    lines = ["mu, tau = 0.0, 1.0", "for i in range(100):", f"    {CRASHES[crash]}", "    tau = rng.gamma(3)"]
    file, names = tmp_path / "program.py", {}
    if way == "script":
        file.write_text("\n".join(["import numpy as np; y, rng = [1.0], np.random.default_rng()", *lines]))
        loop = md.Loop(file, inputs=lambda y: {"y": y})
    else:
        file.write_text("\n    ".join(["def run(y, rng):", *lines]))
        exec(compile(file.read_text(), file, "exec"), names)
        loop = md.Loop(names["run"])
    model = md.Model(log_joint=MODEL.log_joint) if way == "no simulate" else MODEL
    report = md.check(model, loop, data=np.ones(3) if way == "no simulate" else None, only="contract")
    fault = report.findings[0]
    assert (fault.severity, fault.code, fault.source.file, fault.source.marked[0]) == ("fault", "crash", str(file), 4)
    assert "no_sampler" not in [finding.code for finding in report.findings]


@pytest.mark.parametrize(
    ("shape", "suggested"), [((), ["level"]), ((3,), ["effects"]), ((2,), ["effects[:2]"]), ((4, 4), [])]
)
def test_only_what_has_a_missing_params_shape_is_suggested(shape, suggested):
    def program(y, rng):
        mu = 0.0
        for _ in range(100):
            effects = rng.normal(mu, size=3)
            level = rng.normal(effects.mean())
            mu = rng.normal(level)

    model = md.Model(lambda rng: ({"mu": rng.normal(), "other": rng.normal(size=shape)}, None))
    with pytest.raises(md.UsageError) as error:
        opened(md.Loop(program), model)
    assert f"names={{'other': {next(iter(suggested), 'variable')!r}}}" in str(error.value)
    assert not suggested or re.findall(r"^    (\S+)", str(error.value), re.MULTILINE) == suggested


@pytest.mark.parametrize("axis", range(5))
def test_a_history_is_suggested_by_a_name_that_can_be_given(axis):
    history = Place("self", (Attribute("trace"),))
    assert parse(plain_name(history.then(Row(axis, 0)))) == history


def test_a_selection_is_not_the_attribute_of_the_same_name():
    assert Place("y", (Selection("missing"),)) != Place("y", (Attribute("missing"),))
