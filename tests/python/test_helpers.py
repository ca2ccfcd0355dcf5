"""Scores, splits and generated data."""

import ngrc
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import noise


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_scores_match_their_definitions_in_any_unit(unit):
    truth, error = noise(3, 40, 2) * [1, 50] + 7, noise(3, 40, 2, seed=1)
    pair = (truth + error) * unit, truth * unit
    assert_allclose(ngrc.rmse(*pair), np.sqrt(np.mean(error**2)) * unit)
    assert_allclose(ngrc.nrmse(*pair), np.sqrt(np.mean(error**2 / truth.var((0, 1)))))
    assert_allclose(ngrc.r2(*pair), 1 - np.mean(error**2) / truth.var())


def test_a_constant_truth_has_no_spread_whatever_the_rounding():
    truth = np.full(3, 0.1)
    assert (ngrc.r2(truth, truth), ngrc.r2(truth + 1, truth), ngrc.nrmse(truth + 1, truth)) == (1, 0, 1)


@pytest.mark.parametrize("bad", [9, 1e308, np.inf, np.nan])
def test_valid_time_ends_where_the_median_series_first_fails(bad):
    truth = noise(3, 40, 2)
    forecast = truth.copy()
    forecast[0, 5:], forecast[1, 12], forecast[2, 30:] = bad, bad, bad
    assert ngrc.valid_prediction_time(forecast, truth) == 12
    assert ngrc.valid_prediction_time(forecast[2, :20], truth[2]) == 20


def test_a_blown_up_forecast_is_scored_with_no_warning():
    assert ngrc.valid_prediction_time([[1e200, np.nan], [1e308, np.inf]], [[0, 0.1], [0.1, 0]]) == 0
    assert ngrc.rmse([1e200, np.inf], [0, 1]) == np.inf


def test_scores_refuse_to_broadcast_or_to_skip_gaps():
    for truth in np.ones((5, 1)), np.full((5, 2), np.nan):
        with pytest.raises(ValueError, match="truth"):
            ngrc.rmse(np.ones((5, 2)), truth)


def test_the_split_takes_the_documented_rows():
    data = noise(2, 100, 3)
    spans = (7, 12), (12, 62), (13, 63), (58, 63), (63, 83)
    for part, (start, end) in zip(ngrc.prepare_esn_data(data, 5, 50, 20, discard_steps=7), spans, strict=True):
        assert_array_equal(part, data[:, start:end])
    with pytest.raises(ValueError, match=r"100 rows.*need 101"):
        ngrc.prepare_esn_data(data, 5, 50, 45)
    with pytest.raises(ValueError, match="transposed"):
        ngrc.prepare_esn_data(data[0].T, 5, 50)


SCALINGS = {
    "minmax": lambda x, train: 2 * (x - train.min(0)) / np.ptp(train, axis=0) - 1,
    "standard": lambda x, train: (x - train.mean(0)) / train.std(0, ddof=1),
    "noncentered": lambda x, train: x / abs(train).max(0),
    "meanpreserving": lambda x, train: (x - train.mean(0)) / abs(train - train.mean(0)).max(0) + train.mean(0),
}


@pytest.mark.parametrize("method", SCALINGS)
def test_scaling_uses_the_training_rows_and_can_be_undone(method):
    data = noise(100, 3) * [1, 50, 0] + [3, -9, 0.1]
    *_, rest, stats = ngrc.prepare_esn_data(data, 5, 50, normalize=True, norm_method=method, return_stats=True)
    assert_allclose(rest[:, :2], SCALINGS[method](data[56:, :2], data[5:55, :2]))
    assert_allclose(ngrc.denormalize_data(rest, method, stats), data[56:])


def test_undoing_needs_the_statistics_of_that_method():
    for stats in None, ngrc.normalize_data([1, 2], "standard")[1]:
        with pytest.raises(ValueError, match="stats must hold"):
            ngrc.denormalize_data([1, 2], "minmax", stats)


def test_lorenz_is_runge_kutta_from_a_seeded_start():
    def slope(v):
        return np.array([9 * (v[1] - v[0]), v[0] * (30 - v[2]) - v[1], v[0] * v[1] - 2 * v[2]])

    rows = [np.array([1, 2, 3]) + 0.5 * np.random.default_rng(4).standard_normal(3)]
    for _ in range(59):
        a = slope(rows[-1])
        b = slope(rows[-1] + 0.005 * a)
        c = slope(rows[-1] + 0.005 * b)
        rows.append(rows[-1] + 0.01 / 6 * (a + 2 * b + 2 * c + slope(rows[-1] + 0.01 * c)))
    data = ngrc.lorenz(50, dt=0.01, sigma=9, rho=30, beta=2, x0=(1, 2, 3), perturb=0.5, discard=10, seed=4)
    assert_allclose(data, [rows[10:]], 1e-11)
