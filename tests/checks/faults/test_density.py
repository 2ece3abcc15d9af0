"""`density` names the term that differs, accuses no right model, and flags data that are never used.

Tests that end in sampling run at the default alpha, so each fails by chance at most once in 100,000 runs.
"""

import inspect
import linecache
from functools import partial

import numpy as np
import pytest
from scipy import special, stats

import mcmcdebug as md
from tests.specimens import SPECIMENS
from tests.specimens.hierarchical import HIERARCHIES


def density(simulate, log_joint, **options):
    return md.check(md.Model(simulate, log_joint), only="density", effort="quick", **options)


def serious(report):
    return [finding for finding in report.findings if finding.severity != "note"]


def entries(report):
    return {entry.subject: entry for entry in report.checks[0].entries}


def marked(finding):
    return [linecache.getline(finding.source.file, line).strip() for line in finding.source.marked]


def mean_model(rng):
    mu = rng.normal()
    return {"mu": mu}, rng.normal(mu, 1, 20)


def test_a_missing_jacobian_is_named_behind_a_thousand_rows():
    def simulate(rng):
        s = rng.exponential()
        return {"log_s": np.log(s)}, rng.normal(0, s, 1000)

    def log_joint(p, y):
        s = np.exp(p["log_s"])
        return -s - 0.5 * np.sum(y**2) / s**2 - len(y) * np.log(s)

    (fault,) = serious(density(simulate, log_joint))
    assert (fault.severity, fault.variables, fault.mistake) == ("fault", ("log_s",), "missing Jacobian")
    assert "needs `+ 1 * log_s`" in fault.help
    assert density(simulate, lambda p, y: log_joint(p, y) + p["log_s"]).verdict == "pass"


@pytest.mark.usefixtures("placing")
def test_a_wrong_scale_is_traced_to_its_draw_and_its_line():
    def log_joint(params, y):
        mu = params["mu"]
        likelihood = -0.5 * np.sum((y - mu) ** 2)
        prior = -0.5 * mu**2 / 4
        return likelihood + prior

    (fault,) = serious(density(mean_model, log_joint))
    line = inspect.getsourcelines(mean_model)[1] + 1
    assert f"the normal draw on line {line} is 0.25 times that of `simulate`" in " ".join(fault.evidence)
    assert marked(fault)[0] == "prior = -0.5 * mu**2 / 4"
    assert [row[0] for row in fault.tables[0].rows[-2:]] == ["simulate, in all", "log_joint"]


def log_likelihood(location, values):
    return -np.sum((values - location) ** 2)


@pytest.mark.usefixtures("placing")
def test_a_wrong_term_is_marked_inside_its_helper():
    def log_joint(params, y):
        return -0.5 * params["mu"] ** 2 + log_likelihood(params["mu"], y)

    (fault,) = serious(density(mean_model, log_joint))
    assert marked(fault)[0] == "return -np.sum((values - location) ** 2)"


@pytest.mark.usefixtures("placing")
def test_a_flat_prior_in_simulate_is_marked_though_its_term_never_changes():
    def simulate(rng):
        p = rng.random()
        return {"p": p}, rng.binomial(5, p)

    def log_joint(params, y):
        return (1 + y) * np.log(params["p"]) + (6 - y) * np.log1p(-params["p"])

    (fault,) = serious(density(simulate, log_joint))
    assert "p = rng.random()" in marked(fault)


def test_a_missing_prior_is_named():
    (fault,) = serious(density(mean_model, lambda p, y: -0.5 * np.sum((y - p["mu"]) ** 2)))
    assert fault.mistake == "missing term"


@pytest.mark.parametrize("wrong", [0, 17, 29])
def test_one_wrong_coordinate_of_a_discrete_variable_is_found(wrong):
    def simulate(rng):
        z = (rng.random(30) < 0.3).astype(int)
        return {"z": z}, rng.normal(z)

    def log_joint(p, y):
        return p["z"].sum() * special.logit(0.3) - 0.5 * np.sum((y - p["z"]) ** 2)

    assert density(simulate, lambda p, y: log_joint(p, y) + 0.05 * p["z"][wrong]).verdict == "fail"


def test_a_simplex_is_tested():
    def simulate(rng):
        p = rng.dirichlet([2, 3, 4])
        return {"p": p}, rng.multinomial(10, p)

    assert density(simulate, lambda p, y: ([1, 2, 3] + y) @ np.log(p["p"])).verdict == "pass"  # noqa: RUF005
    assert density(simulate, lambda p, y: ([2, 3, 4] + y) @ np.log(p["p"])).verdict == "fail"  # noqa: RUF005


def test_a_simulator_that_seeds_its_own_generator_is_tested():
    def simulate(rng):
        own = np.random.default_rng(rng.integers(2**32))
        a, b = own.normal(size=4), own.normal()
        return {"a": a, "b": b}, own.normal(a + b)

    def log_joint(sign):
        return lambda p, y: -0.5 * (np.sum(p["a"] ** 2) + p["b"] ** 2 + np.sum((y - sign * p["a"] - p["b"]) ** 2))

    assert [density(simulate, log_joint(sign)).verdict for sign in (1, -1)] == ["pass", "fail"]


def with_weight(rng):
    w = rng.beta(2, 2)
    return {"w": w, "z": rng.binomial(1, w, 5)}, None


def with_both_scales(rng):
    tau = rng.gamma(3)
    return {"tau": tau, "sd": tau**-0.5}, rng.normal(0, tau**-0.5, 4)


def coins(rng):
    x = rng.normal(0, 8)
    return {"x": x}, rng.binomial(1, special.expit(x), 5)


def guarded(p, y):
    chance = np.clip(special.expit(p["x"]), 1e-10, 1 - 1e-10)
    return -(p["x"] ** 2) / 128 + np.sum(y * np.log(chance) + (1 - y) * np.log(1 - chance))


def in_float32(p, y):
    mu, y = np.float32(p["mu"]), y.astype(np.float32)
    return np.float32(1000) - mu**2 / 2 - np.sum((y - mu) ** 2) / 2


def with_outliers(rng):
    mu = rng.normal()
    return {"mu": mu}, rng.normal(mu, np.where(rng.random(4) < 0.002, 5, 1))


def contaminated(p, y):
    return -0.5 * p["mu"] ** 2 + np.log(stats.norm.pdf(y[:, None], p["mu"], [1, 5]) @ [0.998, 0.002]).sum()


def with_idle_draw(rng):
    top = rng.gamma(30, 0.1)
    rng.uniform(0, top)
    return {"top": top}, rng.normal(top, 0.1)


def with_hidden_scale(rng):
    mu = rng.normal()
    return {"mu": mu}, mu + rng.standard_normal(3) / np.sqrt(rng.gamma(2))


def with_a_tie(rng):
    a = rng.normal()
    b = a if rng.random() < 0.5 else rng.normal(a)
    return {"a": a, "b": b}, rng.normal([a, b])


def tied(p, y):
    a, b = p["a"], p["b"]
    return stats.norm.logpdf([a, y[0] - a, y[1] - b, *([] if a == b else [b - a])]).sum()


RIGHT = {
    "two means that are often equal": (with_a_tie, tied),
    "rare hidden outliers": (with_outliers, contaminated),
    "a hidden draw whose range is a param": (
        with_idle_draw,
        lambda p, y: 29 * np.log(p["top"]) - 10 * p["top"] - 50 * (y - p["top"]) ** 2,
    ),
    "a hidden scale": (
        with_hidden_scale,
        lambda p, y: -0.5 * p["mu"] ** 2 - 3.5 * np.log1p(np.sum((y - p["mu"]) ** 2) / 2),
    ),
    "a variable integrated out": (with_weight, lambda p, y: special.betaln(2 + p["z"].sum(), 7 - p["z"].sum())),
    "the density of the derived twin": (
        with_both_scales,
        lambda p, y: -11 * np.log(p["sd"]) - (1 + y @ y / 2) / p["sd"] ** 2,
    ),
    "a guard against log(0)": (coins, guarded),
    "float32": (mean_model, in_float32),
    "a sufficient statistic": (mean_model, lambda p, y: -0.5 * p["mu"] ** 2 - 10 * (y.mean() - p["mu"]) ** 2),
}


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 8))])
@pytest.mark.parametrize("name", RIGHT)
def test_a_right_model_is_not_accused(name, seed):
    assert serious(density(*RIGHT[name], rng=seed)) == []


def collapsed(classes):
    def simulate(rng):
        weights = [(first := rng.beta(1, 1)), 1 - first] if classes == 2 else rng.dirichlet(np.ones(classes))
        z, mu = rng.choice(classes, 6, p=weights), rng.normal(size=classes)
        return {"z": z, "mu": mu}, rng.normal(mu[z])

    def log_joint(labels=1.0, prior=1.0):
        def of(p, y):
            z, mu = p["z"], p["mu"]
            counts = np.bincount(z, minlength=classes)
            return labels * special.gammaln(1 + counts).sum() - prior * mu @ mu / 2 - np.sum((y - mu[z]) ** 2) / 2

        return of

    return simulate, log_joint


@pytest.mark.parametrize(
    ("classes", "error", "variables"),
    [
        (2, {}, []),
        (2, {"labels": 1.05}, [("z",)]),
        pytest.param(3, {"prior": 1.05}, [("mu",)], marks=pytest.mark.slow),
        pytest.param(3, {"labels": 0.0}, [("z",)], marks=pytest.mark.slow),
    ],
)
def test_a_model_whose_weights_are_collapsed_is_tested(classes, error, variables):
    simulate, log_joint = collapsed(classes)
    report = density(simulate, log_joint(**error))
    assert report.verdict == ("fail" if error else "pass")
    assert [fault.variables for fault in serious(report)] == variables


def test_labels_that_the_data_tie_down_are_not_moved_by_sampling():
    def simulate(rng):
        z = rng.choice(3, 4, p=special.softmax(rng.normal(size=3)))
        return {"z": z, "mu": rng.normal()}, np.array([z.max()])

    report = density(simulate, lambda p, y: special.gammaln(1 + np.bincount(p["z"])).sum() - p["mu"] ** 2 / 2 + y[0])
    assert (report.verdict, entries(report)["z"].status) == ("inconclusive", "skipped")


def exactly_compared(report):
    return {name for name, entry in entries(report).items() if entry.status == "passed" and "exactly" not in entry.text}


@pytest.mark.slow
@pytest.mark.parametrize("name", HIERARCHIES)
def test_a_hierarchical_model_is_compared_exactly_and_its_slip_is_placed(name):
    simulate, log_joint, wrong, inexact = HIERARCHIES[name]
    report = density(simulate, partial(log_joint, slip=0))
    assert serious(report) == []
    assert exactly_compared(report) - {"data"} == set(simulate(np.random.default_rng(0))[0]) - set(inexact)
    if wrong:
        (fault,) = serious(density(simulate, partial(log_joint, slip=1)))
        assert (fault.severity, fault.variables) == ("fault", wrong)


def test_a_variable_that_could_not_be_compared_is_no_pass():
    simulate, log_joint, *_ = HIERARCHIES["a unit vector"]
    report = density(simulate, partial(log_joint, slip=0))
    assert (report.verdict, entries(report)["axis"].status) == ("inconclusive", "skipped")


def test_the_density_of_a_derived_twin_may_differ_by_its_jacobian_and_by_nothing_else():
    simulate, log_joint = RIGHT["the density of the derived twin"]
    assert density(simulate, log_joint).verdict == "pass"
    assert density(simulate, lambda p, y: log_joint(p, y) + np.log(p["sd"])).verdict == "fail"


def test_when_failing_fast_no_variable_is_sampled_once_the_two_are_proved_to_differ():
    def simulate(rng):
        other, mu = rng.normal(size=2)
        return {"other": other, "mu": mu}, (rng.normal(rng.normal(other, 1, 3)), rng.normal(mu))

    def log_joint(p, y):
        return -(p["other"] ** 2) / 2 - np.sum((y[0] - p["other"]) ** 2) / 4 - p["mu"] ** 2 - (y[1] - p["mu"]) ** 2 / 2

    report = density(simulate, log_joint, fail_fast=True)
    assert {name: entry.status for name, entry in entries(report).items()} == {"mu": "failed", "other": "skipped"}
    assert report.cost.log_joint_calls < 1000


@pytest.mark.slow
def test_ten_times_the_variables_take_hardly_more_calls():
    def calls(count):
        def simulate(rng):
            x = rng.normal(size=count)
            return {f"x{i}": value for i, value in enumerate(x)}, rng.normal(x)

        report = density(simulate, lambda p, y: -np.sum((x := np.array([*p.values()])) ** 2 + (y - x) ** 2) / 2)
        assert report.verdict == "pass"
        return report.cost.simulate_calls + report.cost.log_joint_calls

    assert calls(40) < 1.5 * calls(4)


def test_where_the_replay_declines_sampling_takes_over_and_says_why():
    def simulate(rng):
        mu = rng.normal()
        return {"mu": mu}, rng.normal(rng.normal(mu, 1, 5))

    def log_joint(variance):
        return lambda p, y: -0.5 * p["mu"] ** 2 - 0.5 * np.sum((y - p["mu"]) ** 2) / variance

    entry = entries(density(simulate, log_joint(2)))["mu"]
    assert entry.status == "passed"
    assert "cannot be recovered from params and data" in entry.text
    assert density(simulate, log_joint(0.5)).verdict == "fail"


@pytest.mark.parametrize(
    ("used", "named"), [(slice(19), "`data[19]`"), (slice(5, 20), "`data[0:5]`"), (slice(0), "`data`")]
)
def test_unused_data_are_named_and_are_no_fault(used, named):
    (warning,) = serious(density(mean_model, lambda p, y: -0.5 * p["mu"] ** 2 - 0.5 * np.sum((y[used] - p["mu"]) ** 2)))
    assert (warning.severity, warning.code) == ("warning", "unused_data")
    assert warning.message == f"`log_joint` never uses {named}"


def test_a_datum_that_only_a_constant_reads_is_unused():
    def log_joint(p, y):
        return -0.5 * p["mu"] ** 2 - 0.5 * y @ y + p["mu"] * y[1:].sum() - 9.5 * p["mu"] ** 2

    assert [finding.message for finding in serious(density(mean_model, log_joint))] == [
        "`log_joint` never uses `data[0]`"
    ]


def test_data_that_say_nothing_more_are_not_flagged():
    def simulate(rng):
        params, y = mean_model(rng)
        return params, {"y": y, "mean": y.mean(), "noise": rng.normal(size=3)}

    report = density(simulate, lambda p, data: -0.5 * p["mu"] ** 2 - 10 * (data["mean"] - p["mu"]) ** 2)
    assert (report.verdict, serious(report)) == ("pass", [])


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in SPECIMENS if "." not in name])
def test_no_specimen_model_is_accused(name):
    model, _ = SPECIMENS[name].build()
    assert serious(density(model.simulate, model.log_joint)) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", [n for n, c in SPECIMENS.items() if c.culprit in [("log_joint",), ("simulate",)]])
def test_every_specimen_fault_in_a_model_is_found_with_no_sampler(name):
    model, _ = SPECIMENS[name].build()
    assert [finding.culprit for finding in serious(md.check(model, only="density"))] == ["model"]
