"""The bet on which the false-alarm promise rests."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from mcmcdebug.montecarlo.betting import Totals, log_gains
from mcmcdebug.montecarlo.experiments.sbc import ecdf_gap, simultaneous_band


def wins(values, alpha):
    """Bet on each column, 50 values at a time, with the stake that the earlier values suggest."""
    gains = [log_gains(values[at : at + 50], Totals.of(values[:at]).stakes) for at in range(50, len(values), 50)]
    return np.cumsum(np.concatenate(gains), axis=0).max(axis=0) >= -np.log(alpha)


def test_a_fair_but_lopsided_game_is_seldom_won():
    """Each of 2,000 games is won with probability at most 0.05, so this fails less than once in a thousand."""
    values = np.where(np.random.default_rng(0).random((1000, 2000)) < 0.1, 0.9, -0.1)
    assert wins(values, 0.05).sum() <= stats.binom.ppf(0.999, 2000, 0.05)


def test_a_biased_game_is_won():
    """The bias is worth z = 12, so a game is lost less than once in a million."""
    assert wins(np.random.default_rng(0).uniform(-0.6, 1.0, (800, 50)), 1e-5).all()


@pytest.mark.slow
@settings(derandomize=True, database=None, max_examples=50, deadline=None)
@given(st.floats(-1, 1), st.floats(-0.95, 0.95))
def test_an_unfinished_replicate_counts_as_the_worst(value, stake):
    gains = log_gains(np.array([[value], [np.nan]]), np.array([stake]))
    assert gains[1, 0] <= gains[0, 0]


def test_the_rank_band_holds_uniform_ranks_and_not_shifted_ones():
    """The band misses 1% of the time, so 20 misses in 500 have a chance below 1e-4."""
    rng, band = np.random.default_rng(1), simultaneous_band(300, 9) + 1e-12
    assert sum(np.any(np.abs(ecdf_gap(rng.integers(9, size=300), 9)) > band) for _ in range(500)) < 20
    assert np.any(np.abs(ecdf_gap(rng.binomial(8, 0.6, 300), 9)) > band)


def test_totals_of_parts_add_up_and_foretell_the_wealth():
    values = np.random.default_rng(0).uniform(-0.4, 0.45, (2000, 3))
    values[:5, 1] = np.nan
    whole, parts = Totals.of(values), Totals.of(values[:700]) + Totals.of(values[700:])
    assert parts.z == pytest.approx(whole.z)
    assert list(parts.lost) == [0, 5, 0]
    assert whole.growth == pytest.approx(log_gains(values, whole.stakes).sum(axis=0), rel=0.05)
