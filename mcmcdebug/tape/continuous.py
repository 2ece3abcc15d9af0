"""The continuous laws, with numpy's parameters. The common ones are written out, as scipy.stats is slow to call."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from mcmcdebug.tape.draw import Law, by_tails, chance_below, from_tails, where_inside

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def _exponential(t: Any) -> Any:
    return -special.log_ndtr(-t)


def _normal_density(x: Any, mean: Any, sd: Any) -> Any:
    return -0.5 * np.square(np.divide(x - mean, sd)) - np.log(sd) - _LOG_ROOT_TWO_PI


def _gamma(t: Any, shape: Any, scale: Any) -> Any:
    return scale * np.where(shape == 0, 0.0, by_tails(t, special.gammaincinv, special.gammainccinv, shape))


def _gamma_density(x: Any, shape: Any, scale: Any) -> Any:
    z = np.divide(x, scale)
    return where_inside(z >= 0, special.xlogy(shape - 1, z) - z - special.gammaln(shape) - np.log(scale))


def _beta(t: Any, a: Any, b: Any) -> Any:
    values = by_tails(t, special.betaincinv, special.betainccinv, a, b)
    return np.where(a == 0, 0.0, np.where(b == 0, 1.0, values))


def _beta_density(x: Any, a: Any, b: Any) -> Any:
    return where_inside(
        (x >= 0) & (x <= 1), special.xlogy(a - 1, x) + special.xlog1py(b - 1, -x) - special.betaln(a, b)
    )


def _student_density(x: Any, df: Any) -> Any:
    return -special.betaln(0.5, df / 2) - 0.5 * np.log(df) - (df + 1) / 2 * np.log1p(np.square(x) / df)


def _logistic_density(x: Any, loc: Any, scale: Any) -> Any:
    z = np.divide(x - loc, scale)
    return special.log_expit(z) + special.log_expit(-z) - np.log(scale)


def _wald_density(x: Any, mean: Any, shape: Any) -> Any:
    exponent = np.divide(shape * np.square(x - mean), 2 * np.square(mean) * x)
    return where_inside(x > 0, 0.5 * np.log(shape) - 1.5 * np.log(x) - _LOG_ROOT_TWO_PI - exponent)


def _wald_score(x: Any, mean: Any, shape: Any) -> Any:
    root = np.sqrt(shape / x)
    z, second = root * (x / mean - 1), np.exp(2 * shape / mean + special.log_ndtr(-root * (x / mean + 1)))
    return from_tails(special.ndtr(z) + second, np.maximum(special.ndtr(-z) - second, 0))


def _wald(t: Any, mean: Any, shape: Any) -> Any:
    """By Newton's method on log x, from the value that ignores the second term of the distribution function."""
    x = mean * np.exp(2 * np.arcsinh(0.5 * t * np.sqrt(mean / shape)))
    for _ in range(60):
        score = _wald_score(x, mean, shape)
        slope = x * np.exp(_wald_density(x, mean, shape) - _normal_density(score, 0.0, 1.0))
        step = np.clip(np.nan_to_num((t - score) / slope, nan=-1.0), -1, 1)
        x = x * np.exp(step)
        if np.all(np.abs(step) < 1e-12):
            break
    return x


def _dirichlet(t: Any, alpha: Any) -> Any:
    """By breaking a stick, which takes as many scores as the simplex has dimensions."""
    rest, one = np.cumsum(alpha[::-1])[::-1][1:], np.ones((*t.shape[:-1], 1))
    left = np.cumprod(np.concatenate([one, _beta(-t, rest, alpha[:-1])], axis=-1), axis=-1)
    return left * np.concatenate([_beta(t, alpha[:-1], rest), one], axis=-1)


def _dirichlet_density(x: Any, alpha: Any) -> Any:
    inside = np.all(x >= 0, axis=-1) & (np.abs(np.sum(x, axis=-1) - 1) < 1e-9)
    constant = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
    return where_inside(inside, constant + special.xlogy(alpha - 1, x).sum(axis=-1))


def _multivariate_density(x: Any, mean: Any, cov: Any) -> Any:
    root = np.linalg.cholesky(cov)
    whitened = np.linalg.solve(root, (x - mean)[..., None])[..., 0]
    return _normal_density(whitened, 0.0, 1.0).sum(axis=-1) - np.log(np.diag(root)).sum()


def _wishart(t: Any, df: Any, scale: Any) -> Any:
    """By Bartlett's decomposition, with a score for each entry of a triangle."""
    size = len(scale)
    triangle, diagonal = np.zeros((*t.shape[:-1], size, size)), np.arange(size)
    triangle[..., *np.tril_indices(size)] = t
    triangle[..., diagonal, diagonal] = np.sqrt(_gamma(triangle[..., diagonal, diagonal], (df - diagonal) / 2, 2.0))
    root = np.linalg.cholesky(scale) @ triangle
    return root @ root.mT


def _inverse(x: Any) -> Any:
    inverse = np.linalg.inv(x)
    return (inverse + inverse.mT) / 2


def _log_determinant(x: Any) -> Any:
    """It is NaN unless the matrix is symmetric and positive definite."""
    symmetric = np.abs(x - x.mT).max(axis=(-1, -2)) <= 1e-9 * np.abs(x).max(axis=(-1, -2))
    roots = np.linalg.eigvalsh(np.where(symmetric[..., None, None], x, 0.0))
    return np.log(np.where(roots > 0, roots, np.nan)).sum(axis=-1)


def _wishart_density(x: Any, df: Any, scale: Any) -> Any:
    size, volume = len(scale), _log_determinant(x)
    constant = df / 2 * (size * math.log(2) + _log_determinant(scale)) + special.multigammaln(df / 2, size)
    kernel = (df - size - 1) * volume - np.sum(np.linalg.inv(scale) * x, axis=(-1, -2))
    return where_inside(np.isfinite(volume), kernel / 2 - constant)


def _inverse_wishart_density(x: Any, df: Any, scale: Any) -> Any:
    inside = np.isfinite(volume := _log_determinant(x))
    inverse = _inverse(np.where(inside[..., None, None], x, scale))
    return where_inside(inside, _wishart_density(inverse, df, _inverse(scale)) - (len(scale) + 1) * volume)


def from_scipy(
    name: str, parameters: tuple[str, ...], family: str, arguments: Callable[..., Any] = lambda *own: own
) -> Law:
    """Make a rarer law. `arguments` turns numpy's parameters into scipy's, where they differ."""

    def call(method: str, value: Any, *given: Any) -> Any:
        from scipy import stats

        return getattr(getattr(stats, family), method)(value, *arguments(*given))

    def quantile(t: Any, *given: Any) -> Any:
        return by_tails(t, lambda *a: call("ppf", a[-1], *a[:-1]), lambda *a: call("isf", a[-1], *a[:-1]), *given)

    def score(x: Any, *given: Any) -> Any:
        return from_tails(call("cdf", x, *given), call("sf", x, *given))

    return Law(name, parameters, quantile, lambda *a: call("logpdf", *a), score, slow=True)


UNIFORM = Law(
    "uniform",
    ("low", "high"),
    lambda t, low, high: low + (high - low) * chance_below(t),
    lambda x, low, high: where_inside((x - low) * (high - x) >= 0, -np.log(np.abs(high - low))),
    lambda x, low, high: special.ndtri(np.divide(x - low, high - low)),
    compared=True,
)
NORMAL = Law(
    "normal",
    ("mean", "sd"),
    lambda t, mean, sd: mean + sd * t,
    _normal_density,
    lambda x, mean, sd: np.divide(x - mean, sd),
)
LOGNORMAL = Law(
    "lognormal",
    ("mean", "sd"),
    lambda t, mean, sd: np.exp(mean + sd * t),
    lambda x, mean, sd: where_inside(x > 0, _normal_density(np.log(x), mean, sd) - np.log(x)),
    lambda x, mean, sd: (np.log(x) - mean) / sd,
)
EXPONENTIAL = Law(
    "exponential",
    ("scale",),
    lambda t, scale: scale * _exponential(t),
    lambda x, scale: where_inside(x >= 0, -np.divide(x, scale) - np.log(scale)),
    lambda x, scale: -special.ndtri_exp(-np.divide(x, scale)),
    compared=True,
)
GAMMA = Law(
    "gamma",
    ("shape", "scale"),
    _gamma,
    _gamma_density,
    lambda x, shape, scale: from_tails(special.gammainc(shape, x / scale), special.gammaincc(shape, x / scale)),
    slow=True,
)
BETA = Law(
    "beta",
    ("a", "b"),
    _beta,
    _beta_density,
    lambda x, a, b: from_tails(special.betainc(a, b, x), special.betaincc(a, b, x)),
    slow=True,
)
STUDENT = Law(
    "t",
    ("df",),
    lambda t, df: -np.sign(t) * special.stdtrit(df, special.ndtr(-np.abs(t))),
    _student_density,
    lambda x, df: from_tails(special.stdtr(df, x), special.stdtr(df, -x)),
    slow=True,
)
LAPLACE = Law(
    "laplace",
    ("loc", "scale"),
    lambda t, loc, scale: loc - scale * np.sign(t) * (math.log(2) + special.log_ndtr(-np.abs(t))),
    lambda x, loc, scale: -np.abs(x - loc) / scale - np.log(2 * scale),
    lambda x, loc, scale: -np.sign(x - loc) * special.ndtri_exp(-np.abs(x - loc) / scale - math.log(2)),
)
LOGISTIC = Law(
    "logistic",
    ("loc", "scale"),
    lambda t, loc, scale: loc + scale * (_exponential(t) - _exponential(-t)),
    _logistic_density,
    lambda x, loc, scale: special.ndtri_exp(special.log_expit(np.divide(x - loc, scale))),
    compared=True,
)
GUMBEL = Law(
    "gumbel",
    ("loc", "scale"),
    lambda t, loc, scale: loc - scale * np.log(_exponential(-t)),
    lambda x, loc, scale: -np.divide(x - loc, scale) - np.exp(-np.divide(x - loc, scale)) - np.log(scale),
    lambda x, loc, scale: special.ndtri_exp(-np.exp(-np.divide(x - loc, scale))),
    compared=True,
)
WALD = Law("inverse Gaussian", ("mean", "shape"), _wald, _wald_density, _wald_score, slow=True)
DIRICHLET = Law("Dirichlet", ("alpha",), _dirichlet, _dirichlet_density, vectors=(1,), event=np.shape)
MULTIVARIATE_NORMAL = Law(
    "multivariate normal",
    ("mean", "cov"),
    lambda t, mean, cov: mean + t @ np.linalg.cholesky(cov).T,
    _multivariate_density,
    vectors=(1, 2),
    event=lambda mean, cov: cov.shape[-1:],
)
WISHART = Law(
    "Wishart", ("df", "scale"), _wishart, _wishart_density, vectors=(0, 2), event=lambda df, scale: scale.shape
)
INVERSE_WISHART = replace(
    WISHART,
    name="inverse Wishart",
    quantile=lambda t, df, scale: _inverse(_wishart(t, df, _inverse(scale))),
    log_density=_inverse_wishart_density,
)
F = from_scipy("F", ("dfnum", "dfden"), "f")
PARETO = from_scipy("Lomax", ("a",), "lomax")
POWER = from_scipy("power", ("a",), "powerlaw")
RAYLEIGH = replace(
    from_scipy("Rayleigh", ("scale",), "rayleigh", lambda scale: (0, scale)),
    quantile=lambda t, scale: scale * np.sqrt(2 * _exponential(t)),  # scipy refuses a scale of 0
)
WEIBULL = replace(
    from_scipy("Weibull", ("a",), "weibull_min"),
    quantile=lambda t, a: np.where(a == 0, 0.0, _exponential(t) ** (1 / a)),
)
TRIANGULAR = from_scipy(
    "triangular", ("left", "mode", "right"), "triang", lambda a, m, b: ((m - a) / (b - a), a, b - a)
)
