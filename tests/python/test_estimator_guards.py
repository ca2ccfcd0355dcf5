"""Data and calls that would give a plausible but wrong forecast."""

import ngrc
import numpy as np
import pytest


@pytest.mark.parametrize("seed", range(4))
def test_intermittent_demand_is_forecast_near_its_mean(seed):
    rng = np.random.default_rng(seed)
    demand = rng.poisson(4, 400) * (rng.random(400) < 0.15)
    assert ngrc.NGRC().fit(demand).forecast(30).mean() == pytest.approx(demand.mean(), rel=0.25)


@pytest.mark.parametrize("horizon", [1, 10, 30])
def test_a_history_in_other_units_diverges_at_any_horizon(horizon):
    series = ngrc.lorenz(1000)[0]
    with pytest.raises(ngrc.DivergenceError, match="units"):
        ngrc.NGRC(1, 1, [5, 6]).fit(series).forecast(horizon, history=100 * series[:300])


def test_drivers_that_start_with_the_training_rows_are_refused():
    price = np.random.default_rng(0).uniform(8, 12, 314)
    model = ngrc.NGRC(1, 1, 1, 0.0).fit(100 - 3 * price[:300], drivers=price[:300])
    with pytest.raises(ValueError, match=r"drivers\[300:\]"):
        model.forecast(3, drivers=price)
    assert model.forecast(3, drivers=price[300:]) == pytest.approx(100 - 3 * price[300:303])


def test_the_summary_points_out_a_sentinel():
    series = np.sin(np.arange(400.0))
    assert "outlier" not in ngrc.NGRC(2, 1, 1, 0.0).fit(series).summary()
    series[200] = -999
    assert "outlier     channel 0" in ngrc.NGRC(2, 1, 1, 0.0).fit(series).summary()


def test_partial_fit_refuses_settings_that_it_would_ignore():
    series = ngrc.lorenz(300)[0]
    model = ngrc.NGRC(2, 1, [2, 1], 1e-6).fit(series).partial_fit(series)
    with pytest.raises(ValueError, match="settings have changed"):
        model.set_params(k=3).partial_fit(series)
    assert model.set_params(k=2, progress=False).partial_fit(series).k_ == 2
