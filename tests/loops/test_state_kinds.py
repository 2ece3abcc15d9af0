"""State of any ordinary kind gets steps, or at worst a whole run. Each test by sampling errs once in 100,000."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import pytest
from scipy.special import gammaln

import mcmcdebug as md
from tests.specimens.reasons import GROUPS

ROWS = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])


def topics_model(lengths):
    def simulate(rng):
        z = [rng.choice(2, n, p=rng.dirichlet([1, 1])).tolist() for n in lengths]
        return {"z": z}, [[int(rng.choice(3, p=ROWS[k])) for k in row] for row in z]

    def log_joint(params, texts):
        assert [len(row) for row in params["z"]] == list(lengths)
        if any(k not in (0, 1) for row in params["z"] for k in row):
            return -np.inf
        pairs = zip(params["z"], texts, strict=True)
        return sum(gammaln(1 + np.bincount(z, minlength=2)).sum() + np.log(ROWS[z, text]).sum() for z, text in pairs)

    return md.Model(simulate, log_joint)


def topics(texts, rng, table, own):
    z = [[int(rng.integers(2)) for _ in text] for text in texts]
    counts = [table() for _ in texts]
    for count, row in zip(counts, z, strict=True):
        for k in row:
            count[k] += 1
    for _ in range(300):
        for d, text in enumerate(texts):
            for i, word in enumerate(text):
                counts[d][z[d][i]] -= 1
                weights = np.array([counts[d][t] + 1 + own * (t == z[d][i]) for t in range(2)]) * ROWS[:, word]
                k = z[d][i] = int(rng.choice(2, p=weights / weights.sum()))
                counts[d][k] += 1


def serious(report):
    return [(finding.severity, finding.variables) for finding in report.findings if finding.severity != "note"]


@pytest.mark.parametrize("own", [0, 1])
@pytest.mark.parametrize(
    ("lengths", "table"), [((2, 2), Counter), ((3, 1), lambda: [0, 0]), ((1, 3), lambda: defaultdict(int))]
)
@pytest.mark.slow
def test_sparse_counts_and_rows_of_unequal_length_are_audited(lengths, table, own):
    sampler = md.Loop(lambda texts, rng: topics(texts, rng, table, own))
    report = md.check(topics_model(lengths), sampler, only="contract,audit", effort="quick")
    assert serious(report) == [("fault", ("z",))] * own
    assert report.checks[1].status == ("failed" if own else "passed")


def test_updates_are_told_how_to_give_rows_of_unequal_length():
    with pytest.raises(md.UsageError, match=r"np\.concatenate"):
        md.check(topics_model((3, 1)), md.Sampler([lambda params, data, rng: None]))


@pytest.mark.slow
@pytest.mark.parametrize("extra", [0, 1])
def test_a_column_of_a_data_frame_is_a_place_for_a_param(extra):
    def simulate(rng):
        rate = rng.gamma(2, 1, 3)
        return {"rate": rate}, rng.poisson(rate)

    def run(y, rng):
        table = pd.DataFrame({"count": y, "rate": 1.0}, index=["a", "b", "c"])
        for _ in range(200):
            table["rate"] = rng.gamma(2 + extra + table["count"], 1 / 2)

    report = md.check(md.Model(simulate), md.Loop(run), only="audit", effort="quick")
    assert serious(report) == [("fault", ("rate",))] * extra
    assert report.checks[0].status == ("failed" if extra else "passed")


@pytest.mark.parametrize("extra", [0, 2])
def test_a_whole_run_may_return_draws_of_several_sizes(extra):
    def simulate(rng):
        points = rng.random(rng.poisson(2))
        return {"points": points}, rng.binomial(len(points), 0.5)

    def fit(seen, draws, rng):
        return {"points": [rng.random(seen + n) for n in rng.poisson(1 + extra, draws)]}

    report = md.check(md.Model(simulate), md.WholeRun(fit), only="contract,calibration", fits=100)
    assert (report.verdict, serious(report)) == (("fail", [("fault", ("points",))]) if extra else ("pass", []))


def counted(rng):
    rate = rng.gamma(2, 1 / 3)
    size = rng.poisson(rate)
    return {"size": size, "rate": rate}, rng.binomial(size, 0.3)


@pytest.mark.slow
def test_a_run_that_diverges_is_stopped_and_its_step_is_named():
    def run(seen, rng):
        size, rate = seen, 1.0
        for _ in range(1000):
            rate = rng.gamma(2 + size, 4)
            size = seen + rng.poisson(0.7 * rate)
            assert size < 1e9

    report = md.check(md.Model(counted), md.Loop(run), only="contract,audit", fail_fast=True)
    assert [(f.severity, f.culprit, f.code) for f in report.findings[:2]] == [
        ("fault", "rate", "wrong_law"),
        ("warning", "sampler", "diverges"),
    ]


def test_a_run_that_a_nan_breaks_names_the_param_that_held_it():
    def run(seen, rng):
        size, rate = seen, 1.0
        for _ in range(1000):
            rate = rng.gamma(2 + size, 1 / 4) * np.log(-1.0)
            size = seen + rng.poisson(0.7 * rate)

    assert serious(md.check(md.Model(counted), md.Loop(run))) == [("fault", ("rate",))]


@pytest.mark.slow
def test_a_short_program_that_is_run_whole_is_asked_for_more_passes():
    def simulate(rng):
        x = rng.normal()
        return {"x": x}, rng.normal(x)

    def run(y, rng, passes=12):
        x, noise = 9.0, 0.0
        for _ in range(passes):
            new, other = x + 2 * rng.normal(), rng.normal(0, 0.3)
            if np.log(rng.random()) < (x - y / 2) ** 2 - (new - y / 2) ** 2 + other - noise:
                x, noise = new, other

    report = md.check(md.Model(simulate), md.Loop(run), only="calibration", fits=100)
    assert (report.updates, report.verdict) == (("fit",), "pass")


def appended_and_indexed(y, rng):
    mu, theta = [0.0], [np.zeros(3)]
    for i in range(1, 2000):
        mu.append(rng.normal(theta[i - 1].sum() / 4, 0.5))
        theta.append(rng.normal((mu[i] + y) / 2, np.sqrt(0.5)))


def columns_appended(y, rng):
    mu, theta = np.zeros(1), np.zeros((3, 1))
    for _ in range(400):
        mu = np.append(mu, rng.normal(theta[:, -1].sum() / 4, 0.5))
        theta = np.append(theta, rng.normal((mu[-1] + y) / 2, np.sqrt(0.5))[:, None], axis=1)


TOTAL = np.zeros(1)


def total_in_a_global(y, rng):
    mu, theta = 0.0, np.zeros(3)
    TOTAL[0] = theta.sum()
    for _ in range(400):
        mu = rng.normal(TOTAL[0] / 4, 0.5)
        theta = rng.normal((mu + y) / 2, np.sqrt(0.5))
        TOTAL[0] = theta.sum()


@pytest.mark.parametrize("run", [appended_and_indexed, columns_appended, total_in_a_global])
@pytest.mark.slow
def test_a_history_that_grows_and_a_cache_in_a_module_are_opened(run):
    report = md.check(GROUPS, md.Loop(run), only="contract,audit,invariance", effort="quick")
    assert (report.updates, report.verdict, serious(report)) == (("mu", "theta"), "pass", [])


@pytest.mark.slow
@pytest.mark.parametrize("when", [0, 200])
def test_a_run_that_turns_to_nan_in_silence_is_a_fault_with_its_line(when):
    def run(y, rng):
        mu, theta, slack = 0.0, np.zeros(3), np.zeros(600)
        slack[when] = -1
        for i in range(600):
            mu = rng.normal(theta.sum() / 4, 0.5) + np.sqrt(slack[i])
            theta = rng.normal((mu + y) / 2, np.sqrt(0.5))

    [fault] = [f for f in md.check(GROUPS, md.Loop(run), only="contract").findings if f.code == "own_run_gives_nan"]
    assert fault.severity == "fault"
    assert (fault.variables, fault.source.marked[0]) == (("mu", "theta"), run.__code__.co_firstlineno + 4)
