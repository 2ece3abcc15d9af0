"""Advice is true, and names a remedy that can be followed. It has no exact error rate: each test held at 20 seeds."""

import re

import numpy as np
import pytest
from scipy import stats

import mcmcdebug as md
from tests.specimens import sluggish

SEED = 0


def advice(model, sampler, only, **options):
    report = md.check(model, sampler, only=only, rng=SEED, **options)
    assert report.verdict == "pass", str(report)
    return {finding.code: finding for finding in report.findings if not finding.code.startswith("no_")}


def normal(size=()):
    return md.Model(lambda rng: ({"x": rng.normal(3, 1, size)}, None), lambda p, _: -np.sum((p["x"] - 3) ** 2) / 2)


def test_a_change_by_rounding_is_no_accepted_move():
    def draw(params, data, rng):
        return {"x": rng.normal(3), "v": np.nextafter(params["v"], 9) if rng.random() < 0.02 else params["v"]}

    model = md.Model(lambda rng: ({"x": rng.normal(3), "v": rng.gamma(2)}, None), normal().log_joint)
    assert advice(model, md.Sampler([draw, lambda params, data, rng: {"v": rng.gamma(2)}]), "tuning") == {}


@pytest.mark.parametrize("unused", [np.nan, np.inf])
def test_an_unused_slot_is_no_accepted_move(unused):
    def walk(params, data, rng):
        new = params["x"] + [200 * rng.normal(), 0]
        return {"x": new} if -rng.exponential() < (params["x"][0] ** 2 - new[0] ** 2) / 2 else {}

    model = md.Model(lambda rng: ({"x": np.array([rng.normal(), unused])}, None), lambda p, _: -(p["x"][0] ** 2) / 2)
    assert list(advice(model, md.Sampler([walk]), "tuning")) == ["step_size"]


def now_and_then(params, data, rng):
    return {"x": rng.normal(3)} if rng.random() < 0.02 else {}


def proposing(propose):
    def update(params, data, rng):
        new = {"x": propose(params["x"], rng)}
        return new if -rng.exponential() < normal().log_joint(new, data) - normal().log_joint(params, data) else {}

    return update


@pytest.mark.parametrize(
    ("update", "code"),
    [
        (now_and_then, "seldom_moves"),
        (proposing(lambda x, rng: rng.uniform(-80, 80)), "seldom_moves"),
        (proposing(lambda x, rng: x + rng.uniform(-80, 80)), "step_size"),
    ],
    ids=["an exact draw", "an independent proposal", "a walk"],
)
def test_of_updates_that_seldom_move_only_a_walk_is_told_to_shorten_its_step(update, code):
    assert list(advice(normal(), md.Sampler([update]), "tuning")) == [code]


@pytest.mark.parametrize(("first", "codes"), [(lambda x: 1.0, []), (abs, []), (float, ["symmetry"])])
def test_a_sign_is_free_only_if_no_loading_pins_it(first, codes):
    def simulate(rng):
        loadings, f = np.r_[first(rng.normal()), rng.normal(size=2)], rng.normal(size=8)
        return {"f": f, "loadings": loadings}, rng.normal(np.outer(f, loadings), 0.5)

    def log_joint(p, y):
        return -(p["f"] @ p["f"] + p["loadings"] @ p["loadings"]) / 2 - 2 * np.sum((y - np.outer(*p.values())) ** 2)

    found = advice(md.Model(simulate, log_joint), None, "identifiability")
    assert [code for code in found if code == "symmetry"] == codes


@pytest.mark.parametrize(("arrange", "codes"), [(np.sort, []), (np.asarray, ["symmetry"])])
def test_labels_can_switch_only_if_simulate_does_not_order_them(arrange, codes):
    def simulate(rng):
        mu = arrange(rng.normal(1, 3, 2))
        return {"mu": mu}, rng.normal(rng.choice(mu, 20))

    def log_joint(p, y):
        return np.logaddexp(*(-((y - p["mu"][:, None]) ** 2) / 2)).sum() - np.sum((p["mu"] - 1) ** 2) / 18

    assert [
        code for code in advice(md.Model(simulate, log_joint), None, "identifiability") if code == "symmetry"
    ] == codes


def test_a_saddle_is_no_flat_direction():
    """With six data the log joint is often not concave at the truth. Curvature alone misled at one seed in five."""
    scale = np.array([[2, 1.6], [1.6, 2]])

    def simulate(rng):
        mu, cov = rng.normal(0, 2, 2), stats.invwishart.rvs(5, scale, random_state=rng)
        return {"mu": mu, "cov": cov}, rng.multivariate_normal(mu, cov, 6)

    def log_joint(p, y):
        if np.linalg.eigvalsh(p["cov"])[0] <= 0:
            return -np.inf
        squares = np.trace(np.linalg.solve(p["cov"], scale + (y - p["mu"]).T @ (y - p["mu"])))
        return -p["mu"] @ p["mu"] / 8 - 7 * np.linalg.slogdet(p["cov"])[1] - squares / 2

    assert advice(md.Model(simulate, log_joint), None, "identifiability") == {}


@pytest.mark.parametrize(("shared", "sd", "codes"), [(0, 1, []), (0.99, 1, []), (0, 0.4, ["poor_coverage"])])
def test_intervals_that_miss_the_truth_too_often_are_warned_of(shared, sd, codes):
    """Exact draws are warned of with probability about 2e-4, also where all the coordinates miss together."""

    def draw(rng):
        return shared * rng.uniform(-1, 1) + (1 - shared) * rng.uniform(-1, 1, 30)

    model = md.Model(lambda rng: ({"x": 9 + draw(rng)}, None), lambda p, _: -np.arange(30) @ p["x"] ** 2)
    found = advice(model, md.Sampler([lambda p, _, rng: {"x": 9 + sd * draw(rng)}]), "recovery", effort="quick")
    assert [code for code in found if code == "poor_coverage"] == codes


def test_a_python_update_with_a_source_of_chance_of_its_own_is_not_told_of_compiled_code():
    own = np.random.default_rng(0).bit_generator.random_raw

    def draw(params, data, rng):
        return {"x": 3 + rng.normal() * (-1) ** (own() % 2)}

    (check,) = md.check(normal(), md.Sampler([draw]), only="audit", effort="quick").checks
    assert (check.status, "compiled" in check.reason) == ("skipped", False)


def words(finding):
    return " ".join([finding.message, finding.help, *(row[-1] for row in finding.tables[0].rows)])


@pytest.mark.slow
def test_a_centred_hierarchy_is_told_how_to_be_non_centred_and_nothing_of_steps():
    (finding,) = advice(*sluggish.hierarchy(), "mixing,tuning").values()
    assert "`theta = mu + tau * theta_raw`" in finding.help
    assert "step" not in words(finding)


@pytest.mark.slow
def test_an_uncentred_regression_is_told_its_block_and_nothing_of_steps():
    (finding,) = advice(*sluggish.regression((20, 0)), "mixing,tuning").values()
    assert re.findall(r"`(beta.*?)`", finding.help) == ["beta[0]", "beta[1]"]
    assert "step" not in words(finding)
    assert advice(*sluggish.regression((20, 0), block=(0, 1)), "mixing,tuning") == {}


@pytest.mark.slow
def test_a_walk_with_one_step_for_unlike_scales_is_given_a_factor_for_each():
    sds = np.array([0.01, 0.01, 1.0, 10.0])
    (finding,) = advice(*sluggish.walk(sds, 0.012), "mixing,tuning").values()
    factors = {int(index): float(factor) for index, factor in re.findall(r"`x\[(\d)\]` by ([\d.e+]+)", finding.help)}
    assert factors.keys() == {2, 3}
    assert all(0.4 < 0.012 * factor / (2.38 / 2 * sds[index]) < 2.5 for index, factor in factors.items())
