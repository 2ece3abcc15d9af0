"""What the audit says of an error: the numbers side by side, and the lines. These are exact."""

import inspect

import numpy as np
import pytest
from scipy import stats

import mcmcdebug as md


def simulate(rng, data_size=8):
    mu, var = rng.normal(), 2 / rng.gamma(3)
    return {"mu": mu, "var": var}, rng.normal(mu, np.sqrt(var), data_size)


def log_joint(params, y):
    mu, var = params["mu"], params["var"]
    return -0.5 * mu**2 - (4 + len(y) / 2) * np.log(var) - (2 + 0.5 * np.sum((y - mu) ** 2)) / var


def fault_of(update, model=None):
    [fault] = md.check(model or md.Model(simulate, log_joint), md.Sampler([update]), only="audit").findings
    return fault


def marked(fault):
    lines = inspect.getsource(inspect.getmodule(marked)).splitlines()
    return [lines[number - 1].strip() for number in fault.source.marked]


def cells(fault):
    return [[float(cell) for cell in row[1:]] for row in fault.tables[0].rows]


def draw_var(params, y, rng):
    shape = 3 + len(y)
    rate = 2 + 0.5 * np.sum((y - params["mu"]) ** 2)
    return {"var": 1 / rng.gamma(shape, 1 / rate)}


@pytest.mark.slow
@pytest.mark.usefixtures("placing")
def test_a_wrong_shape_is_shown_beside_the_right_one_and_only_its_lines_are_marked():
    fault = fault_of(draw_var)
    (shape, rate), (right_shape, right_rate) = cells(fault)
    assert (shape, right_shape, rate) == (11, 7, right_rate)
    assert marked(fault) == ["shape = 3 + len(y)", 'return {"var": 1 / rng.gamma(shape, 1 / rate)}']
    assert fault.mistake == "data miscounted"


def test_the_number_of_data_is_not_named_on_the_strength_of_one_size():
    fault = fault_of(draw_var, md.Model(lambda rng: simulate(rng), log_joint))
    assert (fault.mistake, cells(fault)[0][0] - cells(fault)[1][0]) == ("wrong shape", 4)


@pytest.mark.slow
def test_two_mistakes_at_once_still_give_both_sets_of_parameters():
    def draw(params, y, rng):
        return {"mu": rng.normal((1 + y.sum()) / 4, 1 / 4)}

    def three(rng):
        mu = rng.normal()
        return {"mu": mu}, rng.normal(mu, 1, 3)

    fault = fault_of(draw, md.Model(three, lambda p, y: -0.5 * (p["mu"] ** 2 + np.sum((y - p["mu"]) ** 2))))
    (mean, sd), (right_mean, right_sd) = cells(fault)
    assert (mean - right_mean, sd, right_sd, fault.mistake) == (pytest.approx(0.25, abs=1e-3), 0.25, 0.5, None)


@pytest.mark.slow
@pytest.mark.parametrize("family", [stats.wishart, stats.invwishart])
def test_a_wishart_draw_shows_both_degrees_of_freedom_and_both_scales(family):
    scale = np.array([[2.0, 0.5], [0.5, 1.0]])

    def level(params, data):
        return family.logpdf(params["S"], 6, scale) if np.linalg.eigvalsh(params["S"])[0] > 0 else -np.inf

    model = md.Model(lambda rng: ({"S": family.rvs(6, scale, random_state=rng)}, None), level)
    sampler = md.Sampler([lambda params, data, rng: {"S": family.rvs(7, scale * [[1.5, 1], [1, 1]], random_state=rng)}])
    [fault] = md.check(model, sampler, only="audit", fail_fast=True).findings
    assert np.array(cells(fault)) == pytest.approx(np.array([[7, 3], [6, 2]]), abs=1e-3)


def test_a_truncated_normal_shows_its_bounds_beside_its_mean_and_sd():
    def draw(mean, rng):
        return {"z": stats.truncnorm.rvs(-mean / 2, np.inf, mean, 2, random_state=rng)}

    model = md.Model(
        lambda rng: (draw(1, rng), None), lambda p, data: -((p["z"] - 1) ** 2) / 8 if p["z"] > 0 else -np.inf
    )
    sampler = md.Sampler([lambda params, data, rng: draw(-1, rng)])
    [fault] = md.check(model, sampler, only="audit", fail_fast=True).findings
    assert np.array(cells(fault)) == pytest.approx(np.array([[-1, 2, 0, np.inf], [1, 2, 0, np.inf]]), abs=1e-3)


def spread_of(params, y):
    return 1 / (1 + len(y) / params["var"])


@pytest.mark.slow
@pytest.mark.usefixtures("placing")
def test_the_line_of_a_helper_is_marked():
    def draw(params, y, rng):
        mean = y.sum() / (params["var"] + len(y))
        return {"mu": rng.normal(mean, spread_of(params, y))}

    lines = marked(fault_of(draw))
    assert 'return 1 / (1 + len(y) / params["var"])' in lines
    assert not any(line.startswith("mean") for line in lines)


def test_a_discrete_draw_shows_both_sets_of_odds():
    chances = np.array([0.2, 0.3, 0.5])
    model = md.Model(lambda rng: ({"z": rng.choice(3, p=chances)}, None), lambda p, data: np.log(chances[p["z"]]))
    fault = fault_of(lambda params, data, rng: {"z": rng.choice(3, p=[0.5, 0.3, 0.2])}, model)
    assert cells(fault) == [[0.5, 0.3, 0.2], [0.2, 0.3, 0.5]]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.usefixtures("placing")
def test_an_accept_step_that_draws_only_going_downhill_has_no_proposal_term_and_is_marked(seed):
    def ring(rng):
        spins = rng.choice([-1, 1], 12)
        return {"spins": spins}, rng.normal(spins)

    def flip(params, y, rng):
        spins, site = params["spins"], rng.integers(12)
        gain = -3 * spins[site] * y[site]
        if gain > 0 or rng.random() < np.exp(gain):
            spins[site] *= -1

    model = md.Model(ring, lambda params, y: params["spins"] @ y)
    [fault] = md.check(model, md.Sampler([flip]), only="audit", rng=seed).findings
    assert float(fault.tables[0].rows[-1][2]) == pytest.approx(0, abs=1e-4)
    assert "gain = -3 * spins[site] * y[site]" in marked(fault)


@pytest.mark.slow
@pytest.mark.usefixtures("placing")
def test_the_lines_of_a_later_step_that_uses_the_draw_are_not_marked():
    def gibbs(y, rng):
        var = 1.0
        for _ in range(1000):
            v = 1 / (1 + len(y) / var)
            mu = v * y.sum() + v * rng.standard_normal()
            errors = y - mu
            var = (2 + errors @ errors / 2) / rng.gamma(3 + len(y) / 2)

    fault = md.check(md.Model(simulate, log_joint), md.Loop(gibbs), only="audit").findings[0]
    assert set(marked(fault)) == {"mu = v * y.sum() + v * rng.standard_normal()", "v = 1 / (1 + len(y) / var)"}


def sites(rng, data_size=12):
    share, chance = rng.beta(2, 2), rng.beta(2, 3)
    z = rng.binomial(1, share, data_size)
    return {"z": z, "share": share, "chance": chance}, rng.binomial(3, z * chance)


def log_joint_of_sites(params, y):
    z, share, chance = params["z"], params["share"], params["chance"]
    prior = stats.beta.logpdf(share, 2, 2) + stats.beta.logpdf(chance, 2, 3) + stats.bernoulli.logpmf(z, share).sum()
    return prior + stats.binom.logpmf(y, 3, z * chance).sum()


def sweep_of_sites(normalised):
    def sweep(params, y, rng):
        unseen = params["share"] * (1 - params["chance"]) ** 3
        z = rng.binomial(1, np.where(y > 0, 1, unseen / (unseen + 1 - params["share"]) ** normalised))
        share = rng.beta(2 + z.sum(), 2 + len(z) - z.sum())
        return {"z": z, "share": share, "chance": rng.beta(2 + y.sum(), 3 + 3 * z.sum() - y.sum())}

    return md.Model(sites, log_joint_of_sites), md.Sampler([sweep])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_state_at_which_one_step_cannot_move_does_not_end_the_audit(seed):
    text = md.check(*sweep_of_sites(normalised=True), only="audit", rng=seed).to_text(verbose=True)
    assert "agrees with log_joint" in text
    assert "data_size" not in text


@pytest.mark.slow
@pytest.mark.usefixtures("placing")
def test_the_wrong_draw_of_a_scan_is_marked_and_the_right_ones_are_not():
    fault = md.check(*sweep_of_sites(normalised=False), only="audit,invariance", rng=0).findings[0]
    assert {line.split()[0] for line in marked(fault)} == {"unseen", "z"}


@pytest.mark.slow
@pytest.mark.parametrize(("other_is_wrong", "trials"), [(True, 9), (False, 170)])
def test_rare_states_are_searched_only_while_no_other_update_is_proved_wrong(other_is_wrong, trials):
    def mean(params, y, rng):
        v = 1 / (1 + len(y) / params["var"])
        return {"mu": rng.normal(v * y.sum() / params["var"], v**0.5)}

    def variance(params, y, rng):
        return {"var": (2 + np.sum((y - params["mu"]) ** 2) / 2) / rng.gamma(3 + other_is_wrong + len(y) / 2)}

    report = md.check(md.Model(simulate, log_joint), md.Sampler([mean, variance]), only="audit", rng=0)
    entries = {entry.subject: entry for entry in report.checks[0].entries}
    assert f"in {trials} trials" in entries["mean"].text
    assert (entries["variance"].status == "failed") == other_is_wrong


@pytest.mark.slow
@pytest.mark.usefixtures("placing")
def test_a_wrong_first_draw_of_a_block_is_marked():
    def shares_and_mean(rng):
        shares, mu = rng.dirichlet([1, 1, 1]), rng.normal()
        return {"shares": shares, "mu": mu}, (rng.multinomial(9, shares), rng.normal(mu))

    def level(params, data):
        return data[0] @ np.log(params["shares"]) - (params["mu"] ** 2 + (data[1] - params["mu"]) ** 2) / 2

    def draw(params, data, rng):
        shares = rng.dirichlet(1 + data[0][::-1])
        mu = rng.normal(data[1] / 2, 0.5**0.5)
        return {"shares": shares, "mu": mu}

    assert "shares = rng.dirichlet(1 + data[0][::-1])" in marked(fault_of(draw, md.Model(shares_and_mean, level)))
