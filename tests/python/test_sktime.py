import ngrc
import numpy as np
import pytest

pytest.importorskip("sktime")

import pandas as pd
from ngrc.sktime import NGRCForecaster
from sktime.forecasting.model_evaluation import evaluate
from sktime.split import ExpandingWindowSplitter
from sktime.utils.estimator_checks import check_estimator

# sktime and pandas warn each other of their own future versions.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

FIXED = {"k": 2, "s": 1, "p": 1, "alpha": 1e-3}
INDEXES = {
    "integers": pd.RangeIndex(5, 305),
    "months": pd.period_range("1990-01", periods=300, freq="M"),
    "days": pd.date_range("2020-01-01", periods=300, freq="D"),
}


@pytest.fixture(params=INDEXES)
def frames(request):
    random = np.random.default_rng(0)
    drivers, series = random.standard_normal((300, 2)), 0.1 * random.standard_normal((300, 2))
    for row in range(1, 300):
        series[row] += 0.6 * series[row - 1, ::-1] + drivers[row]
    index = INDEXES[request.param]
    return pd.DataFrame(series, index, ["b", "a"]), pd.DataFrame(drivers, index, ["u", "v"])


@pytest.mark.filterwarnings("ignore")
def test_every_check_of_sktime_passes():
    results = check_estimator(NGRCForecaster, verbose=False)
    assert len(results) > 100
    assert {name: result for name, result in results.items() if result != "PASSED"} == {}


@pytest.mark.parametrize("driver_lag", [0, 1])
def test_forecasts_and_intervals_are_the_estimators(frames, driver_lag):
    y, X = frames
    forecaster = NGRCForecaster(**FIXED, driver_lag=driver_lag).fit(y.iloc[:290], X.iloc[:290])
    past, drivers, plan = y.to_numpy()[:290], X.to_numpy()[:290], X.to_numpy()[290:295]
    model = ngrc.NGRC(**FIXED, driver_lag=driver_lag).fit(past, drivers=drivers)
    forecast = forecaster.predict([-3, 0, 2, 5], X.iloc[290:295, ::-1])
    assert list(forecast.index) == list(y.index[[286, 289, 291, 294]])
    expected = np.vstack([model.predict(past, drivers=drivers)[[286, 289]], model.forecast(5, drivers=plan)[[1, 4]]])
    np.testing.assert_allclose(forecast, expected, rtol=1e-10)
    intervals = forecaster.predict_interval([2, 5], X.iloc[290:295], coverage=[0.5, 0.8])
    for side, bound in zip(["lower", "upper"], model.forecast_interval(5, coverage=0.8, drivers=plan), strict=True):
        np.testing.assert_allclose(intervals["a", 0.8, side], bound[[1, 4], 1], rtol=1e-10)


def test_update_learns_each_row_once_and_takes_absent_times_for_gaps(frames):
    y, X = frames
    forecaster = NGRCForecaster(**FIXED).fit(y.iloc[:200], X.iloc[:200])
    for rows in (slice(180, 240), slice(250, 290)):
        forecaster.update(y.iloc[rows], X.iloc[rows])
    past = y.to_numpy()[:290].copy()
    past[240:250] = np.nan
    expected = ngrc.NGRC(**FIXED).fit(past, drivers=X.to_numpy()[:290]).forecast(3, drivers=X.to_numpy()[290:293])
    np.testing.assert_allclose(forecaster.predict([1, 2, 3], X.iloc[290:]), expected, atol=1e-7)


def test_update_without_learning_only_moves_the_history(frames):
    y, _ = frames
    forecaster = NGRCForecaster(**FIXED).fit(y.iloc[:200]).update(y.iloc[200:], update_params=False)
    expected = ngrc.NGRC(**FIXED).fit(y.to_numpy()[:200]).forecast(2, history=y.to_numpy())
    np.testing.assert_allclose(forecaster.predict([1, 2]), expected, rtol=1e-10)


def test_missing_drivers_are_named(frames):
    y, X = frames
    forecaster = NGRCForecaster(**FIXED).fit(y.iloc[:290], X.iloc[:290])
    with pytest.raises(ValueError, match="each of the 3 steps"):
        forecaster.predict([3], X.iloc[292:])
    with pytest.raises(ValueError, match=r"lacks the columns \['v'\]"):
        forecaster.predict([3], X[["u"]])
    with pytest.raises(ValueError, match="pass X here too"):
        forecaster.update(y.iloc[290:])


@pytest.mark.parametrize("frequency", ["h", "15min", "B", "W-SAT", "MS", "QE"])
def test_calendar_frequencies(frequency):
    y = pd.Series(np.sin(np.arange(103) / 3), pd.date_range("2001-03-20", periods=103, freq=frequency))
    forecaster = NGRCForecaster(2, 1, 1, 0).fit(y.iloc[:80]).update(y.iloc[80:100])
    pd.testing.assert_series_equal(forecaster.predict([1, 2, 3]), y.iloc[100:], atol=1e-9, check_freq=False)


@pytest.mark.parametrize("strategy", ["refit", "update"])
def test_evaluate(strategy):
    y = pd.Series(2 + np.sin(np.arange(200) / 3))
    splits = ExpandingWindowSplitter(fh=[1, 5], initial_window=100, step_length=40)
    scores = evaluate(NGRCForecaster(2, 1, 1, 0), splits, y, strategy=strategy, error_score="raise")
    assert len(scores) == 3
    assert scores.iloc[:, 0].max() < 1e-9
