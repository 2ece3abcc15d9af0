"""Say what each check finds, with an example, and what it cannot see."""

from collections.abc import Iterator

from mcmcdebug.checks import registry
from mcmcdebug.checks.check import Explanation
from mcmcdebug.core.settings import require_known
from mcmcdebug.report.terminal import Line

# These have a call of their own, and so are no part of a full run.
_STANDALONE = {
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
NAMES = (*registry.CHECKS, *_STANDALONE)


def of(check: str) -> Explanation:
    """Return a check's explanation. It is empty for one that we do not know."""
    if check in registry.CHECKS:
        return registry.get(check).explanation
    return _STANDALONE.get(check, Explanation("", "", "", ""))


def question(check: str) -> str:
    """Return what a check asks."""
    return of(check).question


def listing() -> Iterator[Line]:
    """Yield each check's name and question."""
    width = max(map(len, NAMES)) + 2
    for name in NAMES:
        yield Line(name.ljust(width), question(name), "bold")
    yield from (Line(), Line(text="For more on one: mcmcdebug explain CHECK"))


def lines(check: str) -> list[Line]:
    """Explain one check."""
    require_known([check], NAMES, "check")
    explanation = of(check)
    shown = [Line(f"{check}: ", explanation.question, "bold")]
    parts = {"What it finds": explanation.finds, "Example": explanation.example, "Blind spots": explanation.blind_spots}
    for title, text in parts.items():
        shown += [Line(), Line(text=title, text_style="bold"), Line("  ", text, code=title == "Example")]
    return shown
