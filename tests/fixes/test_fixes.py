"""Which fixes are offered. The faults are found by exact checks, or at the default error rate of 1e-5."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import mcmcdebug as md
from mcmcdebug.report import page, patches
from tests.specimens import SPECIMENS
from tests.specimens.slips import FILES, added, fault_of, marked, planted

pytestmark = pytest.mark.usefixtures("placing")


@pytest.mark.parametrize(
    ("update", "right", "slip"),
    [
        ("update_var", "3 + len(y) / 2)}", "3 + len(y))}"),
        pytest.param("update_var", "(PRIOR_RATE + squares / 2)", "(PRIOR_RATE + squares)", marks=pytest.mark.slow),
        pytest.param("walk", "gain + np.log(new / old)", "gain", marks=pytest.mark.slow),
        pytest.param("walk", "np.log(rng.random()) < ratio", "np.log(rng.random()) > ratio", marks=pytest.mark.slow),
    ],
)
def test_a_slip_is_mended_and_no_file_is_changed(update, right, slip, tmp_path, monkeypatch):
    model, _ = planted(tmp_path, monkeypatch, (right, slip))
    before = (tmp_path / "slips_model.py").read_bytes()
    fault = fault_of(model, [getattr(model, update)], only="contract,audit,density,invariance")
    assert slip in marked(fault)[0]
    assert (tmp_path / "slips_model.py").read_bytes() == before
    subprocess.run(["git", "apply"], input=fault.fix, text=True, check=True)
    assert (tmp_path / "slips_model.py").read_text() == FILES["slips_model"]


@pytest.mark.slow
def test_a_constant_is_not_mended_by_a_number_that_happens_to_equal_it(tmp_path, monkeypatch):
    # With a rate of 0.5, half of 1 would do.
    model, _ = planted(tmp_path, monkeypatch, ("(PRIOR_RATE + squares / 2)", "(PRIOR_RATE * 0 + 1 + squares / 2)"))
    assert not any("0.5" in line or "1 / 2" in line for line in added(fault_of(model, [model.update_var])))


def test_an_edit_that_is_right_at_one_size_of_data_is_not_offered(tmp_path, monkeypatch):
    # At the usual size the shape is 7, and `8 - 1` would do.
    model, _ = planted(tmp_path, monkeypatch, ("3 + len(y) / 2)}", "8)}"))
    fault = fault_of(model, [model.update_var])
    assert (fault.fix, "gamma(8)" in marked(fault)[0]) == (None, True)


@pytest.mark.slow
def test_no_fix_is_offered_while_log_joint_may_be_the_one_that_is_wrong(tmp_path, monkeypatch):
    model, _ = planted(tmp_path, monkeypatch, ("squares / 2", "squares"))
    fault = fault_of(model, [model.update_var], only="audit")
    assert (fault.settled, fault.fix, "squares" in marked(fault)[0]) == (False, None, True)


@pytest.mark.slow
def test_an_edit_that_passes_the_audit_only_by_rounding_is_not_offered(tmp_path):
    model, sampler = SPECIMENS["sum_of_two.wrong_variance"].saved(tmp_path)
    fault = fault_of(None, sampler, model=model)
    assert (fault.fix, marked(fault)[0][:5]) == (None, "var =")


@pytest.mark.slow
def test_the_command_writes_two_fixes_as_one_patch_and_none_as_no_file(tmp_path, monkeypatch):
    planted(
        tmp_path,
        monkeypatch,
        ("np.sqrt(v))", "v)"),
        ("rate = 0.5 + np.sum((y - mu) ** 2) / 2", "rate = 0.5 + np.sum((y - mu) ** 2)"),
    )
    lines = (
        "import mcmcdebug as md",
        "from slips_model import *",
        "from slips_program import gibbs",
        "sampler = md.Loop(gibbs)",
    )
    (tmp_path / "check.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mcmcdebug", "check", "check.py", "--only", "audit,density", "--effort", "quick"]

    def run(*flags):
        return subprocess.run([*command, *flags], capture_output=True, check=False).returncode

    assert run("--diff", "fix.diff", "--json", "report.json") == 1
    fixes = [finding["fix"] for finding in json.loads((tmp_path / "report.json").read_text())["findings"]]
    assert [fix.partition("\n")[0] for fix in fixes if fix] == ["--- a/slips_program.py"] * 2
    subprocess.run(["git", "apply", "fix.diff"], check=True)
    assert (tmp_path / "slips_program.py").read_text() == FILES["slips_program"]
    assert (run("--diff", "none.diff"), (tmp_path / "none.diff").exists()) == (0, False)
    assert run("--diff", "check.py") == 2


@pytest.mark.slow
def test_a_fix_is_shown_but_is_kept_out_of_files_if_it_gives_a_path_away(tmp_path, monkeypatch):
    model, _ = planted(tmp_path, monkeypatch, ("squares / 2", "squares"))
    report = md.check(md.Model(model.simulate, model.log_joint), md.Sampler([model.update_var]), only="audit,density")
    fault = report.findings[0]
    assert [sign for sign, _ in patches.changed_lines(fault.fix)] == ["-", "+"]
    assert added(fault)[0] in str(report)
    assert 'class="added"' in page.render(report.sendable())
    telling = replace(report, findings=(replace(fault, fix=f'{fault.fix} open("{tmp_path}/y.csv")\n'),))
    assert telling.sendable().findings[0].fix is None


def simulate_rows(rng, data_size=4):
    covariance = stats.invwishart.rvs(5, np.eye(2), random_state=rng)
    centre = rng.normal(size=2)
    return {"covariance": covariance}, (centre, rng.multivariate_normal(centre, covariance, data_size))


def by_matrix(params, data, rng):
    centre, rows = data  # noqa: RUF059
    scatter = rows.T @ rows
    return {"covariance": stats.invwishart.rvs(5 + len(rows), np.eye(2) + scatter, random_state=rng)}


def by_row(params, data, rng):
    centre, rows = data  # noqa: RUF059
    scale = np.eye(2)
    for row in rows:
        scale = scale + np.outer(row, row)
    return {"covariance": stats.invwishart.rvs(5 + len(rows), scale, random_state=rng)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("update", "mended"),
    [(by_matrix, "(rows - centre).T @ (rows - centre)"), (by_row, "np.outer(row - centre, row - centre)")],
)
def test_a_square_that_is_not_centred_is_mended_in_both_factors(update, mended):
    fault = fault_of(None, [update], model=md.Model(simulate_rows), only="contract,audit,density,invariance")
    assert added(fault)[0].endswith(mended)
