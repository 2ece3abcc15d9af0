"""More samplers, written to trip the audit and the survey. Each function returns (model, sampler).

Those with a `culprit` are wrong. The rest are right, and must get no fault. The labels are model-labelled.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, gammaln, log_ndtr, logsumexp, ndtr, ndtri

import mcmcdebug as md


@dataclass(frozen=True)
class Tricky:
    build: Callable
    culprit: tuple[str, ...] = ()

    @property
    def expect(self):
        return "fault" if self.culprit else "clean"


TRICKY = {}


def tricky(**wrong):
    """Register a right sampler, and for each keyword a wrong one: `build(bug=keyword)` with that culprit."""

    def register(build):
        TRICKY[build.__name__] = Tricky(build)
        for bug, culprit in wrong.items():
            TRICKY[f"{build.__name__}.{bug}"] = Tricky(partial(build, bug=bug), tuple(culprit.split()))
        return build

    return register


# A skewed posterior on the real line: the log of a Poisson rate.
def simulate(rng):
    x = rng.normal()
    return {"x": x}, rng.poisson(np.exp(x), 2)


def density(x, y):
    return -0.5 * x**2 + y.sum() * x - len(y) * np.exp(x)


def log_joint(params, y):
    return density(params["x"], y)


SKEWED = md.Model(simulate, log_joint)


def metropolis(x, new, y, rng, extra=0.0):
    return {"x": new} if np.log(rng.random()) < density(new, y) - density(x, y) + extra else {}


@tricky()
def delayed_rejection():
    def step(params, y, rng):
        x = params["x"]

        def chance(a, b):
            return np.exp(min(0.0, density(b, y) - density(a, y)))

        first = x + 1.0 * rng.normal()
        if rng.random() < chance(x, first):
            return {"x": first}
        second = x + 0.8 * rng.normal()
        top = -0.5 * (first - second) ** 2 + np.log1p(-chance(second, first))
        bottom = -0.5 * (first - x) ** 2 + np.log1p(-chance(x, first))
        return metropolis(x, second, y, rng, top - bottom)

    return SKEWED, md.Sampler([step])


@tricky(no_reference_points="step")
def multiple_try(bug=None):
    def step(params, y, rng):
        x = params["x"]
        tries = x + 1.5 * rng.standard_normal(4)
        weights = density(tries, y)
        new = rng.choice(tries, p=np.exp(weights - logsumexp(weights)))
        if bug:
            return metropolis(x, new, y, rng)
        back = density(np.append(new + 1.5 * rng.standard_normal(3), x), y)
        return {"x": new} if np.log(rng.random()) < logsumexp(weights) - logsumexp(back) else {}

    return SKEWED, md.Sampler([step])


@tricky()
def delayed_acceptance():
    def step(params, y, rng):
        x = params["x"]
        new = x + rng.normal()
        cheap = -0.5 * (new**2 - x**2)
        return metropolis(x, new, y, rng, -cheap) if np.log(rng.random()) < cheap else {}

    return SKEWED, md.Sampler([step])


@tricky(odds_ignored="step")
def choice_of_moves(bug=None):
    """The odds of each move depend on the state, so neither is balanced alone."""

    def step(params, y, rng):
        x = params["x"]
        sign = 1 if rng.random() < expit(2 * x) else -1
        new = x + (1.5 if sign > 0 else 0.4) * rng.normal()
        return metropolis(x, new, y, rng, 0.0 if bug else np.log(expit(2 * sign * new) / expit(2 * sign * x)))

    return SKEWED, md.Sampler([step])


@tricky()
def mixture_proposal():
    """A fair pick of two drifts, each of which is undone by the other."""

    def step(params, y, rng):
        drift = (-0.7, 0.7)[rng.integers(2)]
        return metropolis(params["x"], params["x"] + rng.normal(drift, 0.5), y, rng)

    return SKEWED, md.Sampler([step])


@tricky(no_normaliser="step")
def truncated_proposal(bug=None):
    def simulate(rng):
        x = rng.exponential()
        return {"x": x}, rng.normal(x, 2.0)

    def log_joint(params, y):
        return -params["x"] - (y - params["x"]) ** 2 / 8 if params["x"] > 0 else -np.inf

    def step(params, y, rng):
        x = params["x"]
        while (new := x + 0.5 * rng.normal()) <= 0:
            pass
        extra = 0.0 if bug else log_ndtr(x / 0.5) - log_ndtr(new / 0.5)
        return {"x": new} if np.log(rng.random()) < log_joint({"x": new}, y) - log_joint(params, y) + extra else {}

    return md.Model(simulate, log_joint), md.Sampler([step])


@tricky(envelope_too_low="draw")
def rejection_sampled(bug=None):
    def simulate(rng):
        x = rng.normal()
        return {"x": x}, x + rng.laplace()

    def draw(params, y, rng):
        while True:
            x = rng.normal() if abs(y) < 4 else rng.normal(np.sign(y))
            excess = abs(y - x) - (0 if abs(y) < 4 else np.sign(y) * (y - x))
            if rng.exponential() > excess - (0.7 if bug else 0.0):
                return {"x": x}

    return md.Model(simulate, lambda p, y: -0.5 * p["x"] ** 2 - abs(y - p["x"])), md.Sampler([draw])


@tricky(noise_not_scaled="sweep")
def over_relaxation(bug=None):
    def simulate(rng):
        x = rng.normal(size=2)
        return {"x": x}, rng.normal(x.sum(), 0.5)

    def sweep(params, y, rng):
        x = params["x"]
        for i in range(2):
            mean = 0.8 * (y - x[1 - i])
            x[i] = mean - 0.6 * (x[i] - mean) + np.sqrt(0.2 * (1 if bug else 0.64)) * rng.normal()

    return md.Model(simulate, lambda p, y: -0.5 * p["x"] @ p["x"] - 2 * (y - p["x"].sum()) ** 2), md.Sampler([sweep])


@tricky(no_flip="step")
def persistent_momentum(bug=None):
    def simulate_both(rng):
        params, y = simulate(rng)
        return params | {"p": rng.normal()}, y

    def step(params, y, rng):
        x, start = params["x"], 0.9 * params["p"] + np.sqrt(0.19) * rng.normal()
        p = start + 0.4 * (y.sum() - x - len(y) * np.exp(x))
        new = min(x + 0.8 * p, 50.0)
        p += 0.4 * (y.sum() - new - len(y) * np.exp(new))
        if metropolis(x, new, y, rng, 0.5 * (start**2 - p**2)):
            return {"x": new, "p": p}
        return {"p": start if bug else -start}

    return md.Model(simulate_both, lambda p, y: log_joint(p, y) - 0.5 * p["p"] ** 2), md.Sampler([step])


@tricky()
def single_precision():
    def simulate(rng):
        x = rng.normal(size=3)
        return {"mu": x[0], "w": x[1:]}, (x.sum() + rng.normal(size=3000)).astype(np.float32)

    def log_joint(params, y):
        mu, w = np.float32(params["mu"]), np.float32(params["w"])
        return -0.5 * (mu**2 + w @ w + np.sum((y - mu - w.sum()) ** 2))

    def gibbs(params, y, rng):
        v = np.float32(1 / (1 + len(y)))
        return {"mu": v * np.sum(y - np.float32(params["w"].sum())) + np.sqrt(v) * rng.standard_normal(dtype="f")}

    def walk(params, y, rng):
        new = params | {"w": params["w"] + 0.02 * rng.standard_normal(2)}
        return new if np.log(rng.random()) < log_joint(new, y) - log_joint(params, y) else {}

    return md.Model(simulate, log_joint), md.Sampler([gibbs, walk])


@tricky()
def hidden_single_precision():
    """Only the update's own density is in float32, and its constant is large."""

    def step(params, y, rng):
        x = params["x"]
        new = x + rng.normal()
        ratio = np.float32(density(new, y) - 30_000) - np.float32(density(x, y) - 30_000)
        return {"x": new} if np.log(rng.random()) < ratio else {}

    return SKEWED, md.Sampler([step])


@tricky(ratio_halved="step")
def compiled(bug=None):
    numba = pytest.importorskip("numba")
    power = 0.5 if bug else 1.0

    @numba.njit
    def walk(x, total, count):
        new = x + np.random.normal()
        gain = -0.5 * (new**2 - x**2) + total * (new - x) - count * (np.exp(new) - np.exp(x))
        return new if np.log(np.random.random()) < power * gain else x

    def step(params, y, rng):
        return {"x": walk(params["x"], y.sum(), len(y))}

    return SKEWED, md.Sampler([step])


@tricky()
def folded_draw():
    """Two draws lead to each value, with unequal densities."""

    def simulate(rng):
        centre = rng.normal()
        return {"x": abs(rng.normal(centre))}, centre

    def log_joint(params, c):
        x = params["x"]
        return np.logaddexp(-0.5 * (x - c) ** 2, -0.5 * (x + c) ** 2) if x > 0 else -np.inf

    return md.Model(simulate, log_joint), md.Sampler([lambda params, c, rng: {"x": abs(rng.normal(c))}])


@tricky()
def wrapped_walk():
    def simulate(rng):
        angle = rng.uniform(0, 2 * np.pi)
        return {"angle": angle}, rng.vonmises(angle, 1.0)

    def log_joint(params, y):
        return np.cos(y - params["angle"]) if 0 <= params["angle"] < 2 * np.pi else -np.inf

    def step(params, y, rng):
        new = {"angle": (params["angle"] + 2.5 * rng.normal()) % (2 * np.pi)}
        return new if rng.random() < np.exp(log_joint(new, y) - log_joint(params, y)) else {}

    return md.Model(simulate, log_joint), md.Sampler([step])


@tricky(jacobian_of_one="stretch")
def scale_move(bug=None):
    """One draw moves three coordinates along a line that depends on the state."""

    def simulate(rng):
        x = rng.normal(size=3)
        return {"x": x}, rng.normal(x)

    def log_joint(params, y):
        return -0.5 * np.sum(params["x"] ** 2 + (y - params["x"]) ** 2)

    def stretch(params, y, rng):
        log_factor = 0.5 * rng.normal()
        new = {"x": params["x"] * np.exp(log_factor)}
        ratio = log_joint(new, y) - log_joint(params, y) + (1 if bug else 3) * log_factor
        return new if np.log(rng.random()) < ratio else {}

    def walk(params, y, rng):  # the stretch alone would never leave its line
        new = {"x": params["x"] + rng.normal(size=3)}
        return new if np.log(rng.random()) < log_joint(new, y) - log_joint(params, y) else {}

    return md.Model(simulate, log_joint), md.Sampler([stretch, walk])


@tricky(degrees_off_by_one="draw")
def wishart(bug=None):
    def simulate(rng):
        a = rng.normal(size=(4, 2))
        return {"precision": a.T @ a}, rng.normal(size=(30, 2)) @ np.linalg.inv(np.linalg.cholesky(a.T @ a))

    def log_joint(params, y):
        matrix = params["precision"]
        if np.linalg.eigvalsh(matrix)[0] <= 0:
            return -np.inf
        return 0.5 * ((1 + len(y)) * np.linalg.slogdet(matrix)[1] - np.trace(matrix + matrix @ y.T @ y))

    def draw(params, y, rng):
        return {"precision": stats.wishart.rvs(4 + len(y) - bool(bug), np.linalg.inv(np.eye(2) + y.T @ y), 1, rng)}

    return md.Model(simulate, log_joint), md.Sampler([draw])


@tricky(transition_dropped="draw")
def forward_backward(bug=None):
    """A block draw of a Markov chain, from uniforms that are drawn up front and used backwards."""
    stay = np.array([[0.8, 0.2], [0.2, 0.8]])

    def simulate(rng):
        z = np.cumsum(rng.random(12) < np.r_[0.5, np.full(11, 0.2)]) % 2
        return {"z": z}, rng.normal(z)

    def log_joint(params, y):
        z = params["z"]
        return np.log(stay[z[:-1], z[1:]]).sum() - 0.5 * np.sum((y - z) ** 2)

    def draw(params, y, rng):
        belief, u, z = np.exp(-0.5 * (y[:, None] - [0, 1]) ** 2), rng.random(len(y)), params["z"]
        for t in range(1, len(y)):
            belief[t] *= belief[t - 1] @ stay
        for t in reversed(range(len(y))):
            odds = belief[t] * (stay[:, z[t + 1]] if t + 1 < len(y) and not (bug and t == 5) else 1)
            z[t] = u[t] * odds.sum() < odds[1]

    return md.Model(simulate, log_joint), md.Sampler([draw])


def three_labels():
    def simulate(rng):
        z = rng.integers(3)
        return {"z": z}, rng.normal(z)

    return md.Model(simulate, lambda p, y: -0.5 * (y - p["z"]) ** 2 if 0 <= p["z"] < 3 else -np.inf)


@tricky()
def gumbel_max():
    def draw(params, y, rng):
        return {"z": np.argmax(-0.5 * (y - np.arange(3)) ** 2 - np.log(-np.log(rng.random(3))))}

    return three_labels(), md.Sampler([draw])


@tricky(ends_forced="step")
def integer_walk(bug=None):
    model = three_labels()

    def step(params, y, rng):
        new = params["z"] + rng.choice([-1, 1])
        new = {"z": 1 if bug and params["z"] != 1 else new}
        return new if rng.random() < np.exp(model.log_joint(new, y) - model.log_joint(params, y)) else {}

    return model, md.Sampler([step])


@tricky(new_table_too_likely="reseat")
def chinese_restaurant(bug=None):
    """``simulate`` numbers the tables in order of appearance, and the sampler does not."""

    def simulate(rng):
        z = [0]
        for _ in range(5):
            odds = np.append(np.bincount(z), 1.0)
            z.append(rng.choice(len(odds), p=odds / odds.sum()))
        return {"z": np.array(z)}, rng.normal(rng.normal(0, 2, 6)[z])

    def log_joint(params, y):
        counts, sums = np.bincount(params["z"]), np.bincount(params["z"], y)
        counts, sums = counts[counts > 0], sums[counts > 0]
        return np.sum(gammaln(counts) - 0.5 * np.log1p(4 * counts) + 0.5 * sums**2 / (counts + 0.25))

    def reseat(params, y, rng):
        z = params["z"]
        for i in range(len(z)):
            counts, sums = (np.bincount(np.delete(z, i), np.delete(w, i), 7) for w in (np.ones(6), y))
            variance = 1 + 1 / (counts + 0.25)
            prior = np.where(np.arange(7) == np.argmin(counts), 1.5 if bug else 1.0, counts)
            odds = prior * np.exp(-0.5 * (y[i] - sums / (counts + 0.25)) ** 2 / variance) / np.sqrt(variance)
            z[i] = rng.choice(7, p=odds / odds.sum())

    return md.Model(simulate, log_joint), md.Sampler([reseat])


@tricky(birth_ratio_off="jump")
def reversible_jump(bug=None):
    def simulate(rng):
        w = rng.normal(size=rng.poisson(2.0))
        return {"w": w}, rng.normal(w.sum())

    def fit(w, y):
        return -0.5 * (y - w.sum()) ** 2

    def log_joint(params, y):
        w = params["w"]
        return len(w) * np.log(2 / np.sqrt(2 * np.pi)) - gammaln(len(w) + 1) - 0.5 * w @ w + fit(w, y)

    def jump(params, y, rng):
        w = params["w"]
        if rng.random() < 0.5:
            new, ratio = np.append(w, rng.normal()), 2 / (len(w) + (2 if bug else 1))
        elif len(w):
            new, ratio = np.delete(w, rng.integers(len(w))), len(w) / 2
        else:
            return {}
        return {"w": new} if rng.random() < ratio * np.exp(fit(new, y) - fit(w, y)) else {}

    return md.Model(simulate, log_joint), md.Sampler([jump])


@tricky(prior_dropped="draw_beta", log_joint_prior="log_joint")
def probit(bug=None):
    """Data augmentation, drawing from numpy's global generator through scipy and from the standard library's."""

    def simulate(rng, data_size=8):
        beta, x = rng.normal(), rng.normal(size=data_size)
        z = rng.normal(beta * x)
        return {"beta": beta, "z": z}, {"x": x, "y": z > 0}

    def log_joint(params, data):
        if np.any((params["z"] > 0) != data["y"]):
            return -np.inf
        prior = (0.25 if bug == "log_joint_prior" else 0.5) * params["beta"] ** 2
        return -prior - 0.5 * np.sum((params["z"] - params["beta"] * data["x"]) ** 2)

    def draw_beta(params, data, rng):
        v = 1 / ((bug != "prior_dropped") + data["x"] @ data["x"])
        return {"beta": stats.norm.rvs(v * data["x"] @ params["z"], np.sqrt(v))}

    def draw_z(params, data, rng):
        mean, sign = params["beta"] * data["x"], np.where(data["y"], 1, -1)
        u = np.array([1 - random.random() for _ in mean])
        return {"z": mean - sign * ndtri(u * ndtr(sign * mean))}

    return md.Model(simulate, log_joint), md.Sampler([draw_beta, draw_z])


def on_object(cls):
    return md.Sampler([cls.step], load=cls, read=lambda chain: {"x": chain.x})


@tricky(off_centre="step")
def adaptive(bug=None):
    class Chain:
        def __init__(self, params, y):
            self.x, self.scale, self.accepted = params["x"], 1.0, 0

        def step(self, y, rng):
            moved = metropolis(self.x, self.x + self.scale * rng.normal(0.5 if bug else 0.0), y, rng)
            self.x = moved.get("x", self.x)
            self.accepted += len(moved)
            self.scale *= np.exp(0.5 * (len(moved) - 0.44))

    return SKEWED, on_object(Chain)


@tricky()
def hidden_direction():
    """A lifted walk that always sets off to the right."""

    class Chain:
        def __init__(self, params, y):
            self.x, self.direction = params["x"], 1

        def step(self, y, rng):
            moved = metropolis(self.x, self.x + self.direction * abs(rng.normal()), y, rng)
            self.x, self.direction = moved.get("x", self.x), self.direction if moved else -self.direction

    return SKEWED, on_object(Chain)


@tricky(off_centre="step")
def now_and_then(bug=None):
    """It acts on every 30th call, with a generator of its own that it seeds the same way each time."""

    class Chain:
        def __init__(self, params, y):
            self.x, self.calls, self.rng = params["x"], 0, np.random.default_rng(0)

        def step(self, y, rng):
            self.calls += 1
            if self.calls % 30 == 0:
                new = self.x + self.rng.normal(0.5 if bug else 0.0)
                self.x = metropolis(self.x, new, y, self.rng).get("x", self.x)

    return SKEWED, on_object(Chain)


@tricky(shape_off="draw_small")
def extreme_scales(bug=None):
    def simulate(rng):
        big, small = rng.normal(1e8, 1e7), rng.gamma(2, 1e-8)
        return {"big": big, "small": small}, (rng.normal(big, 100), rng.poisson(1e9 * small))

    def log_joint(params, y):
        big, small = params["big"], params["small"]
        if small <= 0:
            return -np.inf
        return -0.5 * ((big / 1e7 - 10) ** 2 + ((y[0] - big) / 100) ** 2) + (1 + y[1]) * np.log(small) - 1.1e9 * small

    def draw_big(params, y, rng):
        v = 1 / (1e-14 + 1e-4)
        return {"big": rng.normal(v * (1e-6 + 1e-4 * y[0]), np.sqrt(v))}

    def draw_small(params, y, rng):
        return {"small": np.random.gamma((1.8 if bug else 2) + y[1], 1 / 1.1e9)}

    return md.Model(simulate, log_joint), md.Sampler([draw_big, draw_small])


@tricky(stale_mean="sweep")
def whole_sweep(bug=None):
    """One function draws every variable; the first with the second integrated out. A third is derived."""

    def simulate(rng):
        mu = rng.normal()
        effects = rng.normal(mu, 1, 3)
        return {"mu": mu, "effects": effects, "mean": effects.mean()}, rng.normal(effects)

    def log_joint(params, y):
        return -0.5 * (
            params["mu"] ** 2 + np.sum((params["effects"] - params["mu"]) ** 2 + (y - params["effects"]) ** 2)
        )

    def sweep(params, y, rng):
        mu = rng.normal(0.2 * y.sum(), np.sqrt(0.4))
        effects = rng.normal((y + (params["mu"] if bug else mu)) / 2, np.sqrt(0.5))
        return {"mu": mu, "effects": effects, "mean": effects.mean()}

    return md.Model(simulate, log_joint), md.Sampler([sweep])


@tricky(no_jacobian="step")
def logit_loop(bug=None):
    """A loop of steps over coordinates, which draws only when it has to."""

    def simulate(rng):
        p = rng.beta(2, 2, 3)
        return {"p": p}, rng.binomial(500, p)

    def log_joint(params, hits):
        p = params["p"]
        return np.sum((1 + hits) * np.log(p) + (501 - hits) * np.log1p(-p)) if np.all((p > 0) & (p < 1)) else -np.inf

    def step(params, hits, rng):
        p = params["p"]
        for i in range(3):
            new = p.copy()
            new[i] = expit(np.log(p[i] / (1 - p[i])) + np.random.uniform(-0.3, 0.3))
            ratio = log_joint({"p": new}, hits) - log_joint({"p": p}, hits)
            ratio += 0.0 if bug else np.log(new[i] * (1 - new[i]) / (p[i] * (1 - p[i])))
            if ratio >= 0 or np.random.rand() < np.exp(ratio):
                p = new
        return {"p": p}

    return md.Model(simulate, log_joint), md.Sampler([step])


@tricky(bracket_not_random="step")
def elliptical_slice(bug=None):
    def step(params, y, rng):
        x, other = params["x"], rng.normal()
        level = density(x, y) + 0.5 * x**2 - rng.exponential()
        angle = rng.uniform(0, 2 * np.pi)
        low, high = (0.0, 2 * np.pi) if bug else (angle - 2 * np.pi, angle)
        for _ in range(60):
            new = x * np.cos(angle) + other * np.sin(angle)
            if density(new, y) + 0.5 * new**2 > level + bool(bug) * 0.2:
                return {"x": new}
            low, high = (angle, high) if angle < 0 else (low, angle)
            angle = rng.uniform(low, high)
        return {}

    return SKEWED, md.Sampler([step])


@tricky(one_draw_for_all="walk", one_factor_for_all="walk")
def vector_walk(bug=None):
    def simulate(rng):
        rates = rng.gamma(3, size=3)
        return {"rates": rates}, rng.poisson(rates)

    def log_joint(params, y):
        return np.sum((2 + y) * np.log(params["rates"]) - 2 * params["rates"]) if min(params["rates"]) > 0 else -np.inf

    def walk(params, y, rng):
        old, noise = params["rates"], 0.4 * rng.normal(size=None if bug else 3)
        new = old + noise if bug == "one_draw_for_all" else old * np.exp(noise)
        ratio = log_joint({"rates": new}, y) - log_joint(params, y)
        ratio += 0.0 if bug == "one_draw_for_all" else np.log(new / old).sum()
        return {"rates": new} if np.log(rng.random()) < ratio else {}

    return md.Model(simulate, log_joint), md.Sampler([walk])


@tricky(last_left_out="swap")
def matching(bug=None):
    """No coordinate of a permutation can move alone."""

    def simulate(rng):
        order = rng.permutation(4)
        return {"order": order}, rng.normal(order, 1.5)

    def log_joint(params, y):
        return -np.sum((y - params["order"]) ** 2) / 4.5 if len(set(params["order"])) == 4 else -np.inf

    def swap(params, y, rng):
        pair, new = rng.choice(3 if bug else 4, 2, replace=False), params["order"].copy()
        new[pair] = new[pair[::-1]]
        return {"order": new} if np.log(rng.random()) < log_joint({"order": new}, y) - log_joint(params, y) else {}

    return md.Model(simulate, log_joint), md.Sampler([swap])


@tricky(last_left_out="transfer")
def simplex_pairs(bug=None):
    """Nor can one of a simplex."""

    def simulate(rng):
        w = rng.dirichlet([2] * 4)
        return {"w": w}, rng.multinomial(8, w)

    def log_joint(params, y):
        return (1 + y) @ np.log(params["w"]) if abs(params["w"].sum() - 1) < 1e-9 else -np.inf

    def transfer(params, y, rng):
        pair = rng.choice(3 if bug else 4, 2, replace=False)
        params["w"][pair] = params["w"][pair].sum() * rng.dirichlet(2 + y[pair])

    return md.Model(simulate, log_joint), md.Sampler([transfer])


@tricky()
def observed_total():
    """The data fix the sum, and log_joint takes that for granted."""

    def simulate(rng):
        x = rng.normal(size=3)
        return {"x": x}, x.sum()

    def draw(params, total, rng):
        x = rng.normal(size=3)
        return {"x": x + (total - x.sum()) / 3}

    return md.Model(simulate, lambda p, total: -0.5 * p["x"] @ p["x"]), md.Sampler([draw])


@tricky()
def vague_prior():
    """Half the simulated precisions underflow to zero."""

    def simulate(rng):
        tau = np.float64(rng.gamma(0.001, 1000))
        return {"tau": tau}, rng.normal(size=3) / np.sqrt(tau)

    def log_joint(params, y):
        return 0.501 * np.log(params["tau"]) - params["tau"] * (0.001 + 0.5 * y @ y)

    def draw(params, y, rng):
        return {"tau": rng.gamma(1.501, 1 / (0.001 + 0.5 * y @ y))}

    return md.Model(simulate, log_joint), md.Sampler([draw])
