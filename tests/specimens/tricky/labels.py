"""Sweeps of labels that lean on one another, drawn by searching the cumulative odds."""

import numpy as np
from scipy.special import gammaln, softmax

import mcmcdebug as md
from tests.specimens.tricky.common import tricky

COUNT, LABELS, CONCENTRATION = 12, 3, 0.7


def clusters(apart, count=COUNT):
    """Labels with their weights summed out, and data around centres that are so far `apart`."""

    def simulate(rng):
        z = rng.choice(LABELS, count, p=rng.dirichlet([CONCENTRATION] * LABELS))
        return {"z": z}, rng.normal(apart * z)

    def log_joint(params, y):
        z = params["z"]
        return gammaln(np.bincount(z, minlength=LABELS) + CONCENTRATION).sum() - 0.5 * np.sum((y - apart * z) ** 2)

    return md.Model(simulate, log_joint)


def fit(value, apart):
    return softmax(-0.5 * (value - apart * np.arange(LABELS)) ** 2)


def weights(z, *left_out):
    return np.bincount(np.delete(z, left_out), minlength=LABELS) + CONCENTRATION


def searched(odds, u):
    return np.searchsorted(np.cumsum(odds), u * odds.sum())


def collapsed_sweep(apart, bug):
    def sweep(params, y, rng):
        z = params["z"].copy()
        for at in range(COUNT):
            prior = weights(params["z"] if bug == "stale_counts" else z, at)
            z[at] = searched((prior + 2 * (bug == "prior_too_strong")) * fit(y[at], apart), rng.random())
        return {"z": z}

    return clusters(apart), md.Sampler([sweep])


@tricky(stale_counts="sweep", prior_too_strong="sweep")
def searched_labels(bug=None):
    return collapsed_sweep(1.0, bug)


@tricky(prior_too_strong="sweep")
def mostly_sure_labels(bug=None):
    """Nineteen labels in twenty have no second choice to speak of."""
    return collapsed_sweep(5.0, bug)


@tricky()
def searched_pairs():
    """The first label of each pair is drawn with the second summed out."""

    def sweep(params, y, rng):
        z = params["z"].copy()
        for a, b in np.arange(COUNT).reshape(2, -1).T:
            others = weights(z, a, b)
            joint = (others * fit(y[a], 1.0))[:, None] * (others + np.eye(LABELS)) * fit(y[b], 1.0)
            z[a] = searched(joint.sum(axis=1), rng.random())
            z[b] = searched(joint[z[a]], rng.random())
        return {"z": z}

    return clusters(1.0), md.Sampler([sweep])


def leftover(odds, label, u):
    """Where a uniform lies within its label's interval. That is uniform too, whatever the label."""
    return float((u * odds.sum() - odds[:label].sum()) / odds[label])


@tricky()
def leftover_as_a_coin():
    """What was left of one uniform decides whether the next label takes its new value."""

    def sweep(params, y, rng):
        z, coin = params["z"].copy(), 0.0
        for at in range(COUNT):
            odds, u = weights(z, at) * fit(y[at], 1.0), rng.random()
            label = searched(odds, u)
            if coin < 0.5:
                z[at] = label
            coin = leftover(odds, label, u)
        return {"z": z}

    return clusters(1.0), md.Sampler([sweep])


@tricky()
def leftover_picks_a_part(search=searched):
    """The conditional is a mixture of two parts, and what was left of one uniform picks the next label's part."""

    def sweep(params, y, rng):
        z, coin = params["z"].copy(), None
        for at in range(len(z)):
            odds, u = weights(z, at) * fit(y[at], 1.0), rng.random()
            if coin is not None:
                first = odds * [0.9, 0.5, 0.1]
                odds = first if coin < first.sum() / odds.sum() else odds - first
            z[at] = search(odds, u)
            coin = leftover(odds, z[at], u)
        return {"z": z}

    return clusters(1.0, count=9), md.Sampler([sweep])


@tricky()
def leftover_of_an_unread_search():
    """The array's own method hides the thresholds."""
    return leftover_picks_a_part(lambda odds, u: odds.cumsum().searchsorted(u * odds.sum()))


def pools(sweep):
    """Nine people, of whom it is known only that someone in each three is ill."""

    def simulate(rng):
        ill = (rng.random((3, 3)) < 0.4).astype(int)
        return {"ill": ill} if ill.any(axis=1).all() else simulate(rng)[0], None

    def log_joint(params, _):
        return params["ill"].sum() * np.log(0.4 / 0.6) if params["ill"].any(axis=1).all() else -np.inf

    return md.Model(simulate, log_joint), md.Sampler([sweep])


@tricky()
def forced_labels_draw_nothing():
    def sweep(params, _, rng):
        for pool in params["ill"]:
            for person in range(3):
                pool[person] = pool.sum() == pool[person] or rng.random() < 0.4

    return pools(sweep)


@tricky()
def forced_flips_draw_nothing():
    """A flip that is sure to be accepted, or sure to be refused, takes no uniform."""

    def sweep(params, _, rng):
        for pool in params["ill"]:
            for person in range(3):
                if pool.sum() > 1 if pool[person] else rng.random() < 0.4 / 0.6:
                    pool[person] ^= 1

    return pools(sweep)
