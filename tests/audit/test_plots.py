"""A finding's table and its plot show the same trial, and both show the error. These are exact."""

import numpy as np
import pytest
from scipy import stats

import mcmcdebug as md
from tests.audit.test_accounts import cells, draw_var, log_joint, simulate


def fault_of(model, update):
    return md.check(model, md.Sampler([update]), only="audit", effort="quick").findings[0]


@pytest.mark.slow
@pytest.mark.parametrize(("density", "source"), [(log_joint, "log_joint"), (None, "simulate")])
def test_the_curves_are_those_of_the_table_and_name_where_they_came_from(density, source):
    fault = fault_of(md.Model(simulate, density), draw_var)
    implied, drawn = fault.plots[0].series
    for series, (shape, rate) in zip((drawn, implied), cells(fault), strict=True):
        assert series.y == pytest.approx(stats.invgamma.pdf(series.x, shape, scale=rate), abs=0.02 * max(series.y))
    assert implied.label == f"implied by {source}"
    assert fault.tables[0].rows[1][0].endswith(source)
    assert density or "log_joint" not in repr((fault.plots, fault.tables))


def test_outcomes_go_by_their_values():
    values, chances = np.array([3, 5, 11]), np.array([0.2, 0.1, 0.7])
    model = md.Model(
        lambda rng: ({"k": rng.choice(values, p=chances)}, None), lambda p, _: np.log(chances @ (values == p["k"]))
    )
    fault = fault_of(model, lambda params, data, rng: {"k": rng.choice(values, p=[0.3, 0.3, 0.4])})
    (plot,) = fault.plots
    assert (plot.x_label, plot.x_ticks) == ("k", ("3", "5", "11")) == ("k", fault.tables[0].columns[1:])
    assert [series.y for series in plot.series] == [pytest.approx(row, abs=1e-4) for row in (chances, [0.3, 0.3, 0.4])]


def test_a_table_that_cannot_hold_every_coordinate_has_those_that_are_wrong():
    def shares(rng):
        p = rng.dirichlet(np.full(9, 2.0))
        return {"p": p}, rng.multinomial(20, p)

    model = md.Model(shares, lambda params, y: (1 + y) @ np.log(params["p"]))
    fault = fault_of(model, lambda params, y, rng: {"p": rng.dirichlet(2 + y + 3 * (np.arange(9) == 7))})
    (table,) = fault.tables
    gaps = dict(zip(table.columns[1:], np.subtract(*cells(fault)), strict=True))
    assert gaps["p[7]"] == pytest.approx(3, abs=1e-2)
    assert "of 9" in table.title
