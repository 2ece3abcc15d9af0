import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mcmcdebug as md
from mcmcdebug.core.settings import Settings
from mcmcdebug.execution.context import Context
from mcmcdebug.execution.guarding.guard import Guard
from mcmcdebug.execution.parallel import resume
from mcmcdebug.execution.user_code import UserCode

# Some of what the last release of each older format wrote, for `check(exact(0))` below.
OLD = [Path(__file__).with_name(f"resume_{name}") for name in resume.OLD_FORMATS]
# Read and not imported: a digest covers the whole of each package that the code imports.
WHOLE_RUN = Path(__file__).parents[2] / "specimens" / "models" / "whole_run.py"
JOBS, FITS = 5, 6
REPEATED = 2 * FITS


def simulate(rng):
    mu = rng.normal()
    return {"mu": mu}, rng.normal(mu, 1, 3)


def exact(shift):
    return lambda y, draws, rng: {"mu": rng.normal(y.sum() / 4 + shift, 0.5, draws)}


def task(user, rng, count):
    return {"x/y": np.array([user.fit(np.zeros(3), 2, rng)["mu"][0] for _ in range(count)]), "file": np.arange(count)}


def run(folder, shift=0.0, jobs=JOBS, stage="screen", fit=None, **settings):
    """Return the results, the number of fits that were made, and whether stored ones differed."""
    user, options = UserCode(md.Model(simulate), md.WholeRun(fit or exact(shift)), Guard(20)), {"resume": folder}
    context = Context(user, Settings(**options | settings))
    results = context.map(task, [FITS] * jobs, "test", stage, keep=True)
    store = resume.store_of(user, context.settings)
    return results, user.calls["update"], bool(store and store.differed)


def check(fit, folder):
    return md.check(md.Model(simulate), md.WholeRun(fit), only="calibration", fits=100, resume=folder)


def notes(report):
    return [finding.message for finding in report.findings if finding.code == "not_resumed"]


def test_only_the_first_few_fits_are_made_again(tmp_path):
    assert run(tmp_path, jobs=4)[1:] == (4 * FITS, False)
    again, *cost = run(tmp_path, time_limit=99.0)
    assert cost == [REPEATED + FITS, False]
    np.testing.assert_equal(again, run(None)[0])


@pytest.mark.parametrize("shift", [3.0, 1e-9])
def test_any_change_in_what_the_code_does_is_noticed(tmp_path, shift):
    run(tmp_path)
    results, *cost = run(tmp_path, shift)
    assert cost == [JOBS * FITS, True]
    np.testing.assert_equal(results, run(None, shift)[0])


def test_the_fits_of_two_versions_are_never_mixed(tmp_path):
    run(tmp_path)
    run(tmp_path, 3.0, jobs=3)
    for shift, made in [(3.0, REPEATED + 2 * FITS), (0.0, REPEATED)]:
        results, *cost = run(tmp_path, shift)
        assert cost == [made, False]
        np.testing.assert_equal(results, run(None, shift)[0])


def test_fits_that_cannot_be_seeded_are_never_reused(tmp_path):
    def fit(y, draws, rng):
        return exact(0.0)(y, draws, np.random.default_rng(int.from_bytes(os.urandom(8))))

    run(tmp_path, fit=fit)
    assert run(tmp_path, fit=fit)[1:] == (JOBS * FITS, True)


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"effort": "quick"}, {"fits": 7}, {"alpha": 0.1}, {"stage": "confirm"}]
)
def test_other_settings_and_stages_have_their_own_fits(tmp_path, change):
    run(tmp_path)
    assert run(tmp_path, **change)[1:] == (JOBS * FITS, False)


def test_a_damaged_file_is_made_again_and_never_unpickled(tmp_path):
    expected, *_ = run(tmp_path)
    for number, file in enumerate(tmp_path.glob("v3/*/*/*.npz")):
        if number % 2:
            file.write_bytes(file.read_bytes()[:100])
        else:
            np.savez(file, np.array([None]), names=["x/y"])
    results, made, _ = run(tmp_path)
    assert made == JOBS * FITS
    np.testing.assert_equal(results, expected)


def test_a_folder_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(md.UsageError, match="cannot keep results in"):
        run(tmp_path / "file")


@pytest.mark.slow
def test_a_sampler_that_was_edited_to_be_wrong_fails_and_the_report_says_why_it_fitted_again(tmp_path):
    """A false fault has probability at most 1e-5; the wrong sampler is 6 sd off."""
    first, again, edited = (check(exact(shift), tmp_path) for shift in (0.0, 0.0, 3.0))
    assert (first.verdict, again.verdict, edited.verdict) == ("pass", "pass", "fail")
    assert (again.checks, again.findings) == (first.checks, first.findings)
    assert again.cost.update_calls < first.cost.update_calls / 3
    assert notes(first) == []
    assert len(notes(edited)) == 1


EDITS = {
    "a rare branch": ("fits.py", "mean + 0", "mean - 20"),
    "a constant": ("fits.py", "SHIFT = 0", "SHIFT = 20"),
    "a module that a rare branch imports": ("rare.py", "0", "20"),
    "what that module imports": ("deeper.py", "0", "20"),
    "a script that a program runs": ("model.sh", "0", "20"),
}
FILES = {
    "fits.py": """
import functools, subprocess
SHIFT = 0
start = functools.cache(lambda: subprocess.run(["sh", "model.sh"]))
def fit(y, draws, rng):
    start()
    mean = y.sum() / 4
    if mean > 99:
        import rare
        mean = mean + 0 + SHIFT + rare.SHIFT
    return {"mu": rng.normal(mean, 0.5, draws)}
""",
    "rare.py": "import deeper\nSHIFT = deeper.SHIFT + 0\n",
    "deeper.py": "SHIFT = 0\n",
    "model.sh": ": 0\n",
}


def fit_in(path):
    names = {}
    exec(compile(path.read_text(), path, "exec"), names)
    return names["fit"]


@pytest.mark.parametrize("edit", [*EDITS, "a comment"])
def test_an_edit_that_changes_none_of_the_first_fits_is_noticed(tmp_path, monkeypatch, edit):
    def calls():
        return check(fit_in(tmp_path / "fits.py"), "kept").cost.update_calls

    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    first = calls()
    name, old, new = EDITS.get(edit, ("fits.py", "SHIFT = 0", "# a comment\nSHIFT = 0"))
    (tmp_path / name).write_text(FILES[name].replace(old, new))
    assert calls() == first if edit in EDITS else calls() < first / 3


@pytest.mark.parametrize("old", OLD)
def test_a_folder_of_an_old_format_is_left_as_it_is_and_the_report_says_that_it_fitted_again(tmp_path, old):
    folder = shutil.copytree(old, tmp_path / "kept")
    report = check(exact(0.0), folder)
    assert (report.verdict, report.cost.update_calls) == ("pass", check(exact(0.0), None).cost.update_calls)
    assert notes(report) == ["the resume folder was written by an earlier version, so everything was fitted again"]
    assert notes(check(exact(0.0), folder)) == []
    assert all(file.read_bytes() == (folder / file.relative_to(old)).read_bytes() for file in old.rglob("*.npz"))


KILLER = """

def fit(data, draws, rng, inner=fit):
    import os
    with open("fits.log", "a") as log:
        log.write(".")
    if os.path.exists("kill-at") and os.path.getsize("fits.log") >= os.path.getsize("kill-at"):
        os.killpg(0, 9)
    return inner(data, draws, rng)
"""


@pytest.mark.slow
def test_a_killed_calibration_goes_on_to_the_same_report(tmp_path):
    (tmp_path / "own.py").write_text(WHOLE_RUN.read_text() + KILLER)

    def command(*flags):
        (tmp_path / "fits.log").write_text("")
        words = ["check", "own.py", "--only", "calibration", "--fits", "400", "--json", "out.json", *flags]
        words += ["--allow-write", "fits.log"]
        options = {"cwd": tmp_path, "capture_output": True, "start_new_session": True}
        status = subprocess.run([sys.executable, "-m", "mcmcdebug", *words], **options).returncode
        report = md.Report.from_json(tmp_path / "out.json")
        return status, (report.findings, report.checks), (tmp_path / "fits.log").stat().st_size

    status, expected, fits = command()
    assert status == 0
    (tmp_path / "kill-at").write_text("." * (fits // 2))
    assert command("--resume", "kept")[0] == -signal.SIGKILL
    (tmp_path / "kill-at").unlink()
    status, resumed, rest = command("--resume", "kept")
    assert (status, resumed) == (0, expected)
    assert fits // 2 <= rest < 0.75 * fits  # only the first jobs, and the one that was under way, are repeated
