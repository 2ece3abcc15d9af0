"""What each check finds, an example, and what it cannot see."""

import difflib
from collections.abc import Iterator
from typing import NamedTuple

from mcmcdebug.errors import UsageError
from mcmcdebug.report.terminal import Line


class Explanation(NamedTuple):
    """`question` is shown beside the check's name in a report. `example` is code."""

    question: str
    finds: str
    example: str
    blind_spots: str


OF_A_FULL_RUN = {
    "contract": Explanation(
        "Does the code run, and return usable values?",
        "Calls each function on simulated states. Finds crashes, hangs, NaN, unknown variables, values outside the "
        "support, changes to the data, random numbers that repeat in every call, and cached values that no longer "
        "match a fresh `load`.",
        "def update_mu(params, y, rng):\n    rng = np.random.default_rng(0)  # the same noise in every call\n    ...",
        "It sees only states that `simulate` draws and the sampler reaches from them, so it can miss a rare crash, "
        "or one that needs your real data. Code that runs cleanly can still sample the wrong distribution.",
    ),
    "audit": Explanation(
        "Does each update agree with `log_joint`?",
        "Gives the update a generator whose draws we control, measures its transition law, and compares that with "
        "`log_joint`, without sampling noise. It often names the mistake: a missing Jacobian or proposal ratio, a "
        "variance used as an sd, a rate used as a scale.",
        "new = old * np.exp(rng.normal())\nif np.log(rng.random()) < gain:  # should be gain + np.log(new / old)\n"
        '    return {"rate": new}',
        "It steps aside for draws that bypass the generator (numba, C, JAX), retry loops, auxiliary variables and "
        "float32. A pass holds only near the states tried. It cannot see an error that the update and `log_joint` "
        "share; `density` and `invariance` can.",
    ),
    "density": Explanation(
        "Does `log_joint` describe what `simulate` draws?",
        "Applies our own, known-good move on `log_joint` to draws from `simulate`, a variable at a time. If the two "
        "describe one distribution, nothing drifts. Your sampler plays no part.",
        "rate = rng.gamma(a, b)               # simulate: numpy takes a scale\n"
        "(a - 1) * np.log(rate) - b * rate    # log_joint: b is a rate",
        "Alone, it cannot tell which of the two is wrong. It misses a mistake made in both, terms that depend only on "
        "the data, and errors too small for its sample. It steps aside for a variable bound by an equality, such as "
        "a unit norm.",
    ),
    "invariance": Explanation(
        "Started at the truth, does each update keep the posterior?",
        "A draw from `simulate` is an exact posterior draw given its own data. Each update is run from there, with "
        "the other variables clamped, and then the whole sweep. No statistic may drift on average. A suspect is "
        "confirmed on fresh draws, within the false-alarm budget `alpha`.",
        'return {"mu": rng.normal(mean, variance)}  # numpy wants the sd',
        "An update that does nothing passes; see `movement`. It says nothing of how fast the chain mixes. Errors "
        "below the size that a pass states, or confined to rare states, can be missed: try `--effort thorough`, give "
        "`simulate` a `data_size`, or add your own `statistics`.",
    ),
    "movement": Explanation(
        "Does everything that can move, move?",
        "Runs sweeps and watches every variable and coordinate. Finds one that never changes though `log_joint` lets "
        "it, and coordinates that only move in lockstep. A test of invariance would pass both.",
        "for k in range(len(mu) - 1):  # the last coordinate is never updated\n    mu[k] = draw_mu(k, ...)",
        "A chain can move and still never reach part of the space; see `recovery` and `mixing`. Name the variables "
        "that are meant to stay still in `fixed` or `collapsed`.",
    ),
    "greedy": Explanation(
        "With chance replaced by greed, does the log joint never fall?",
        "A direct draw becomes its mode, and an accept step takes only gains. A right update can then never lower "
        "`log_joint`. Greedy mode is derived where that is safe; declare it with `md.Update(fn, greedy=...)`.",
        "mean = v * y.sum() / var  # the prior's term is missing, so this is not the mode",
        "It tests where an update aims, not its spread: a wrong variance or a missing Hastings term can pass. A "
        "falling log joint in an ordinary run is no fault, since a right chain started at the mode falls by about "
        "half the dimension.",
    ),
    "calibration": Explanation(
        "Does the truth rank among the draws of `fit` as one of them would?",
        "Simulation-based calibration, for a sampler that can only be run whole. Fits many simulated data sets and "
        "ranks the truth among the draws, for each variable and for the log joint.",
        "if accepted:\n    x = new\n    kept.append(x)  # a rejection must be recorded too",
        "It cannot say which part of `fit` is wrong, and needs many fits to see a small error; set them with "
        "`--fits`. Without `log_joint`, errors in the dependence between variables are harder to see, and a wrong "
        "`simulate` is blamed on `fit`.",
    ),
    "prior_predictive": Explanation(
        "Do simulated data sets look sane?",
        "Looks at what `simulate` draws. Warns where the hyperparameters make data sets degenerate, since tests on "
        "such data say little about real use.",
        'var = 1 / rng.gamma(0.001, 1000)  # "vague": about half of the draws overflow',
        "It does not know your field, so data can be well behaved and still absurd. Look at its plot.",
    ),
    "recovery": Explanation(
        "From `init`, does the sampler come back to the truth?",
        "Runs chains from `init` on simulated data, and compares what they find with the values that made the data.",
        'def init(data, rng):\n    return {"mu": 1e6}  # too far for steps of 0.1',
        "With little data the posterior is wide, and a wrong sampler covers the truth too. A miss may come from a "
        "slow chain as well as from a bug.",
    ),
    "identifiability": Explanation(
        "Are there label symmetries or flat directions?",
        "Finds changes to the parameters that the data cannot tell apart. They are no bug, but they make posterior "
        "means, R-hat and recovery misleading.",
        "y = rng.normal(a + b, 1)  # the data speak only of the sum",
        "It looks for swapped labels, changes of sign and flat directions. Other symmetries can go unseen.",
    ),
    "trace": Explanation(
        "Does the log joint's trace look right beside the truth's?",
        "The truth's log joint is a typical value of a right chain's trace, not its maximum. Warns of a trace that "
        "stays far from it, or that has not settled.",
        "new = old + rng.normal(0, 1e-4)  # still climbing when the run ends",
        "One number sums up the whole state, so a healthy trace does not show that the sampler is right.",
    ),
    "mixing": Explanation(
        "Do chains from different starts agree, and how fast do they move?",
        "Compares several chains by R-hat and effective sample size, and tells a chain that is stuck at a local "
        "maximum from one that is only slow.",
        "new = old + rng.normal(0, 0.1)  # modes at -10 and 10: never crosses",
        "Chains that all miss one mode agree with each other, and so do chains that share a bug. The runs are short, "
        "so a sampler that is fine over a long run may get a warning.",
    ),
    "tuning": Explanation(
        "Are proposals too wide or too timid?",
        'Measures each update\'s acceptance rate. With `md.Update(fn, scale="step")` it also finds the scale that '
        "moves furthest in a call. Good rates are about 0.44 in one dimension, 0.23 in many, 0.57 for MALA, and 0.65 "
        "or more for HMC.",
        "new = old + rng.normal(0, 100)  # the posterior's sd is 0.1: nearly all are rejected",
        "A good rate says nothing of whether the update is right. The best scale on simulated data need not be the "
        "best on yours.",
    ),
    "posterior_predictive": Explanation(
        "Does the model describe your real data?",
        "Fits your real data (`--data NAME`, or `data=`), draws replicas with `simulate_data`, and warns where the "
        "real data stand out from them.",
        "rng.poisson(rate, len(counts))  # the real counts vary far more than their mean",
        "It judges the model, and trusts the sampler. It sees only the statistics that it compares, and is lenient, "
        "because the data are used twice.",
    ),
}
_ALL = OF_A_FULL_RUN | {
    "kernel": Explanation(
        "Does a general kernel keep known targets? (`md.check_kernel`)",
        "Runs `contract`, `audit`, `invariance` and `movement` on targets from which we can draw exactly.",
        "new = x + rng.exponential(size=x.shape) - 1  # not symmetric, so it needs a Hastings term",
        "It tests the kernel with its tuning frozen, on our targets and not on your model. A target that the kernel "
        "refuses, or on which it never moves, is skipped.",
    ),
    "reference": Explanation(
        "Do the draws match an independent answer? (`md.check_reference`)",
        "Compares position, spread, skew, tails and dependence, allowing for the Monte Carlo error of both sides.",
        "md.check_reference(draws, scipy.stats.gamma(3, scale=0.5))",
        "It speaks for one data set, and cannot say which update is wrong. A reference that is built on the same "
        "wrong `log_joint` agrees with the sampler. Its error rate is approximate, as effective sample sizes are.",
    ),
    "gradient": Explanation(
        "Is the gradient that of the log density? (`md.check_gradient`)",
        "Compares each coordinate with finite differences, whose own error is measured.",
        "def gradient(x):\n    return -x  # the log density is -x @ x, so this lacks a factor of 2",
        "It tries a few points near yours. A kink, an edge or a noisy density leaves a coordinate untested there.",
    ),
    "integrator": Explanation(
        "Is the integrator reversible, volume-keeping and of its order? (`md.check_integrator`)",
        "Runs trajectories there and back, measures their Jacobian, and watches the energy error as the step shrinks.",
        "p = p + step * gradient(x)  # the last kick of a leapfrog is half a step",
        "It uses one smooth target, and does not see the momentum's draw or the accept step; `kernel` does.",
    ),
}


def question(check: str) -> str:
    """Return what a check asks, or nothing for one that we do not know."""
    return _ALL[check].question if check in _ALL else ""


def listing() -> Iterator[Line]:
    """Yield each check's name and question."""
    width = max(map(len, _ALL)) + 2
    for name, explanation in _ALL.items():
        yield Line(name.ljust(width), explanation.question, "bold")
    yield from (Line(), Line(text="For more on one: mcmcdebug explain CHECK"))


def lines(check: str) -> list[Line]:
    """Explain one check."""
    if check not in _ALL:
        hint = "".join(f" (did you mean {name}?)" for name in difflib.get_close_matches(check, _ALL, n=1))
        raise UsageError(f"there is no check named {check!r}{hint}; the checks are {', '.join(_ALL)}")
    explanation = _ALL[check]
    shown = [Line(f"{check}: ", explanation.question, "bold")]
    parts = {"What it finds": explanation.finds, "Example": explanation.example, "Blind spots": explanation.blind_spots}
    for title, text in parts.items():
        shown += [Line(), Line(text=title, text_style="bold"), Line("  ", text, code=title == "Example")]
    return shown
