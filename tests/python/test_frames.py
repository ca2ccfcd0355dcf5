"""Frames give what their arrays give, at the times that pandas itself would count to."""

import datetime
import pickle

import ngrc
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_index_equal

ROWS = 120
RANDOM = np.random.default_rng(0)
U = RANDOM.standard_normal((ROWS + 10, 2))
X = np.sin(np.arange(ROWS + 10)[:, None] / [3, 5]) + 0.05 * U + 0.01 * RANDOM.standard_normal(U.shape)
DAYS = pd.date_range("2024-01-01", periods=ROWS + 10, name="day")
FRAME, DRIVERS = pd.DataFrame(X, DAYS, ["a", "b"]), pd.DataFrame(U, DAYS, ["u", "v"])
PAST = FRAME[:ROWS]


def plain(**settings):
    return ngrc.NGRC(2, 1, 1, 1e-3, **settings)


def polars(frame):
    return pl.DataFrame({"day": frame.index.to_numpy(), **{name: frame[name].to_numpy() for name in frame}})


def holed(values, rows):
    values = values.copy()
    values[rows] = np.nan
    return values


def same(frame, values, index):
    assert_allclose(frame.to_numpy(), values, rtol=1e-10)
    assert_index_equal(frame.index, index, exact=False, check_freq=False)


def reopened(model, tmp_path):
    model.save(tmp_path / "model")
    return model, ngrc.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))


def span(freq, start="2023-11-01", **options):
    return pd.date_range(start, periods=ROWS + 10, freq=freq, **options)


GRIDS = {
    **{freq: span(freq) for freq in "ms 15min h D 2D B W-SAT ME MS BME BMS QE QS-FEB YE YS".split()},  # noqa: SIM905
    "seconds": span("D", unit="s"),
    "the 15th": span("MS") + pd.Timedelta(days=14, hours=9),
    "the 30th": pd.DatetimeIndex([pd.Timestamp("2014-01-30") + pd.DateOffset(months=n) for n in range(ROWS + 10)]),
    "days into summer time": span("D", "2023-11-30", tz="Europe/Paris"),
    "days across summer time": span("D", "2024-01-01", tz="America/New_York"),
    "hours across a repeated one": span("h", "2024-10-22", tz="Europe/Paris"),
    "hours at a zone's month ends": span("ME", tz="Asia/Kolkata"),
    "six hours by the wall": span("6h", "2024-03-20").tz_localize("Europe/Paris"),
    "days in UTC, shown in a zone": span("D", "2024-01-01", tz="UTC").tz_convert("Europe/Paris"),
    "offset": span("h", tz=datetime.timezone(datetime.timedelta(hours=-3, minutes=-30))),
    **{f"period {f}": pd.period_range("2001", periods=ROWS + 10, freq=f) for f in ("M", "2M", "Q-NOV", "W", "h")},
    "durations": pd.timedelta_range(0, periods=ROWS + 10, freq="20ms"),
    "years": pd.Index(np.arange(ROWS + 10) * 5 + 1000, name="year"),
    "floats": pd.Index(np.arange(ROWS + 10) * 0.02, name="t"),
}


@pytest.mark.parametrize("gaps", [[], [1, 7, 8, 60]], ids=["whole", "gaps"])
@pytest.mark.parametrize("index", GRIDS.values(), ids=GRIDS)
def test_a_forecast_goes_on_along_the_grid(index, gaps, tmp_path):
    frame = pd.DataFrame(X, index, ["a", "b"]).iloc[:ROWS].drop(index[gaps])
    expected = plain().fit(holed(X[:ROWS], gaps)).forecast(10)
    for model in reopened(plain().fit(frame.sample(frac=1, random_state=0) if gaps else frame), tmp_path):
        same(model.forecast(10), expected, index[ROWS:])
        same(model.forecast(10, history=frame.iloc[-2:]), expected, index[ROWS:])
        assert model.forecast(1).index.dtype == index.dtype


@pytest.mark.parametrize("form", ["date", "datetime", "zoned", "none"])
def test_polars_gives_polars(form, tmp_path):
    day = pl.col("day")
    times = {"date": day.dt.date(), "datetime": day, "zoned": day.dt.replace_time_zone("Europe/Paris"), "none": []}
    frame = (
        polars(FRAME).select(times[form]).hstack(polars(FRAME)["a", "b"]) if form != "none" else polars(FRAME)["a", "b"]
    )
    for model in reopened(plain().fit(frame[:ROWS]), tmp_path):
        ahead = model.forecast(10)
        assert ahead.schema == frame.schema
        assert ahead.drop("a", "b").rows() == frame[ROWS:].drop("a", "b").rows()
        assert_allclose(ahead["a", "b"], plain().fit(X[:ROWS]).forecast(10))


def test_times_in_a_column_come_back_in_it():
    for frame in (PAST.reset_index(), PAST.reset_index().assign(day=DAYS[:ROWS].date)):
        ahead = plain().fit(frame).forecast(10)
        assert list(ahead) == ["day", "a", "b"] and list(ahead["day"]) == list(DAYS[ROWS:])


def test_a_series_gives_a_series():
    expected = plain().fit(X[:ROWS, 0]).forecast(10)
    ahead = plain().fit(PAST["a"]).forecast(10)
    same(ahead, expected, DAYS[ROWS:])
    other = plain().fit(polars(PAST)["a"]).forecast(10)
    assert ahead.name == other.name == "a" and isinstance(other, pl.Series)
    assert_allclose(other, expected)


def test_unnamed_whole_numbers_order_nothing(tmp_path):
    expected = plain().fit(X[:ROWS]).forecast(3)
    for index, following in ((range(5, ROWS + 5), ROWS + 5), ([3, 1] * (ROWS // 2), ROWS)):
        for model in reopened(plain().fit(pd.DataFrame(X[:ROWS], index)), tmp_path):
            assert_frame_equal(model.forecast(3), pd.DataFrame(expected, range(following, following + 3)))


def test_nullable_and_whole_columns_are_numbers():
    values = holed((X[:ROWS] * 100).round(), [9])
    frame = pd.DataFrame(values, columns=["a", "b"]).astype({"a": "Int64", "b": "Float32"})
    assert_allclose(plain().fit(frame).forecast(3), plain().fit(values).forecast(3))
    frame = pl.DataFrame(values, ["a", "b"], nan_to_null=True).fill_nan(None).cast(pl.Int32)
    assert_allclose(plain().fit(frame).forecast(3), plain().fit(values).forecast(3))


def test_columns_are_matched_by_name(tmp_path):
    for model in reopened(plain().fit(PAST, drivers=DRIVERS), tmp_path):
        mixed = FRAME.join(DRIVERS).assign(note="text")[["v", "note", "b", "u", "a"]]
        ahead = model.forecast(10, history=mixed[:50], history_drivers=mixed, drivers=mixed[::-1])
        bare = plain().fit(X[:ROWS], drivers=U[:ROWS])
        same(ahead, bare.forecast(10, history=X[:50], history_drivers=U[:50], drivers=U[50:60]), DAYS[50:60])
        assert model.score(mixed, drivers=polars(DRIVERS)) == pytest.approx(bare.score(X, drivers=U))
        assert_allclose(model.backtest(mixed, 3, drivers=mixed).rmse, bare.backtest(X, 3, drivers=U).rmse)
        assert model.feature_names_[:4] == ["a[t]", "b[t]", "u[t+1]", "v[t+1]"]
        assert isinstance(model.forecast(2, history=X, history_drivers=U, drivers=U), np.ndarray)


def test_a_jacobian_matches_by_name():
    model, mixed = ngrc.NGRC(2, 1, 2, 1.0).fit(PAST, drivers=DRIVERS), FRAME.join(DRIVERS).iloc[:, ::-1]
    expected = model.jacobian(X[:50], history_drivers=U[:50], drivers=U[50])
    assert_array_equal(model.jacobian(mixed[:50], history_drivers=mixed, drivers=mixed), expected)


def test_arrays_beside_a_frame_follow_its_rows():
    rows, weights = RANDOM.permutation(np.delete(np.arange(ROWS), 30)), RANDOM.uniform(1, 2, ROWS)
    bare = plain().fit(holed(X[:ROWS], [30]), drivers=U[:ROWS], sample_weight=weights)
    for given in (weights[rows], pd.Series(weights, DAYS[:ROWS])):
        model = plain().fit(FRAME.iloc[rows], drivers=U[rows], sample_weight=given)
        assert_allclose(model.coef_, bare.coef_)


def test_lagged_drivers_may_stop_a_row_early():
    ahead = plain(driver_lag=1).fit(PAST, drivers=DRIVERS).forecast(11, drivers=DRIVERS)
    assert_allclose(ahead, plain(driver_lag=1).fit(X[:ROWS], drivers=U[:ROWS]).forecast(11, drivers=U[ROWS:]))


def test_predict_gives_a_row_for_each_row():
    rows = RANDOM.permutation(np.delete(np.arange(ROWS), 30))
    same(plain().fit(PAST).predict(FRAME.iloc[rows]), plain().fit(X[:ROWS]).predict(holed(X, [30]))[rows], DAYS[rows])
    inferred = plain().fit(PAST, DRIVERS["u"]).predict(FRAME)
    same(inferred, plain().fit(X[:ROWS], U[:ROWS, 0]).predict(X), DAYS)
    assert inferred.name == "u"
    assert plain().fit(polars(PAST), polars(DRIVERS)).predict(polars(FRAME)).columns == ["day", "u", "v"]
    assert list(plain().fit(X, U).predict(FRAME)) == ["y0", "y1"]


def test_intervals_and_partial_forecasts_are_frames():
    for bound, bare in zip(*(plain().fit(one).forecast_interval(10) for one in (PAST, X[:ROWS])), strict=True):
        same(bound, bare, DAYS[ROWS:])
    with pytest.raises(ngrc.DivergenceError) as caught:
        ngrc.NGRC(1, 1, 1, 0).fit(pd.Series(1.5 ** np.arange(20), DAYS[:20])).forecast(100)
    assert_index_equal(caught.value.partial.index, DAYS[20 : 20 + caught.value.step], check_freq=False)


def test_a_list_of_frames_gives_a_list():
    weights = [np.ones(50), np.ones(59)]
    frames = [FRAME[:50], FRAME[60:ROWS][["b", "a"]].drop(DAYS[70])]
    ahead = plain().fit(frames, sample_weight=weights).forecast(10)
    expected = plain().fit([X[:50], holed(X, [70])[60:ROWS]]).forecast(10)
    same(ahead[0], expected[0], DAYS[50:60])
    same(ahead[1], expected[1], DAYS[ROWS:])
    plans = plain().fit(PAST, drivers=DRIVERS).forecast(10, drivers=[DRIVERS, DRIVERS * 2])
    assert_allclose(plans, plain().fit(X[:ROWS], drivers=U[:ROWS]).forecast(10, drivers=[U[ROWS:], U[ROWS:] * 2]))


def test_partial_fit_keeps_the_time():
    model = plain().partial_fit(FRAME[:50]).partial_fit(FRAME[53:90][["b", "a"]]).partial_fit(FRAME[90:91])
    model.partial_fit(X[91:ROWS])
    same(model.forecast(10), plain().fit(holed(X[:ROWS], [50, 51, 52])).forecast(10), DAYS[ROWS:])
    with pytest.raises(ValueError, match="starts at 2024-04-29, but the rows so far reach 2024-04-29"):
        model.partial_fit(FRAME[ROWS - 1 :])


def test_fit_each_labels_each_model():
    first, second, third, bad = ngrc.fit_each(plain(), [PAST, polars(PAST), PAST["b"], PAST.assign(note="text")])
    same(first.forecast(10), plain().fit(X[:ROWS]).forecast(10), DAYS[ROWS:])
    assert second.forecast(1).columns == ["day", "a", "b"] and third.forecast(1).name == "b" and "'note'" in str(bad)
    (driven,) = ngrc.fit_each(plain(), [PAST], drivers=[DRIVERS])
    assert_allclose(driven.coef_, plain().fit(X[:ROWS], drivers=U[:ROWS]).coef_)


def test_a_stream_keeps_the_time():
    ours, bare = plain().fit(PAST).stream(FRAME[:50]), plain().fit(X[:ROWS]).stream(X[:50])
    assert_allclose(ours.step(X[50]), bare.step(X[50]))
    row = ours.step(FRAME.iloc[51][["b", "a"]])
    assert_allclose(row, bare.step(X[51]))
    assert row.name == DAYS[52] and list(row.index) == ["a", "b"]
    bare.step([np.nan, np.nan])
    same(ours.step(FRAME[53:54]), [bare.step(X[53])], DAYS[54:55])
    assert_allclose(ours.step(polars(FRAME)[54])["a", "b"], [bare.step(X[54])])
    same(ours.forecast(5), bare.forecast(5), DAYS[55:60])


def test_a_stream_matches_its_drivers():
    ours, bare = plain().fit(PAST, drivers=DRIVERS).stream(), plain().fit(X[:ROWS], drivers=U[:ROWS]).stream()
    turned = DRIVERS[["v", "u"]]
    assert_allclose(ours.step(X[ROWS], turned.iloc[ROWS], turned.iloc[ROWS + 1]), bare.step(X[ROWS], *U[ROWS:][:2]))
    same(ours.forecast(3, drivers=turned), bare.forecast(3, drivers=U[ROWS + 1 :]), DAYS[ROWS + 1 :][:3])


def moved(row, by):
    return PAST.rename(index={DAYS[row]: DAYS[row] + pd.Timedelta(by)})


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (moved(5, "1D"), "time 2024-01-07 more than once"),
        (moved(5, "12h"), "irregular.*2024-01-06 12:00"),
        (moved(0, "-7h"), "irregular.*2023-12-31 17:00"),
        (moved(ROWS - 1, "1s"), "irregular.*2024-04-29 00:00:01"),
        (moved(5, "40000D"), "jumps from 2024-04-29 to 2133"),
        (moved(5, "NaT"), "no time in row 5"),
        (PAST.assign(city="Oslo"), "column 'city' of series holds text, such as 'Oslo'"),
        (polars(PAST).with_columns(city=pl.lit("Oslo")), "column 'city' of series holds text"),
        (PAST.assign(z=1j), "column 'z'"),
        (PAST.set_axis(DAYS[:ROWS].astype(str)), "pd.to_datetime"),
        (PAST.set_axis(["a", "a"], axis=1), "'a' twice"),
        (PAST.reset_index().assign(end=DAYS[:ROWS]), "'day', 'end'"),
        (PAST[[]], "no column"),
        (PAST[:0], "no rows"),
        ([PAST, X], "mixes frames and arrays"),
    ],
)
def test_bad_frames_are_refused_by_name(frame, message):
    with pytest.raises((ValueError, TypeError), match=message):
        plain().fit(frame)


def test_what_does_not_match_the_model_is_refused():
    model = plain().fit(PAST, drivers=DRIVERS)
    with pytest.raises(ValueError, match="no row for 2024-05-10"):
        model.forecast(11, drivers=DRIVERS)
    with pytest.raises(ValueError, match="drivers lacks the column 'v'"):
        model.forecast(1, drivers=DRIVERS[["u"]])
    with pytest.raises(ValueError, match="dates with a time zone"):
        model.forecast(1, drivers=DRIVERS.tz_localize("UTC"))
    with pytest.raises(ValueError, match="steps that the model was fitted with"):
        plain().fit(PAST).forecast(1, history=FRAME.set_axis(span("h")))
    with pytest.raises(ValueError, match="coarser unit"):
        plain().fit(FRAME.set_axis(span("YS", unit="ns"))).forecast(200)


def test_the_graph_reads_a_frame_as_one_series():
    for frame in (FRAME, FRAME.reset_index(), polars(FRAME)):
        assert_array_equal(ngrc.NGReservoir(2)(frame), ngrc.NGReservoir(2)(X))
    with pytest.raises(TypeError, match="column 'city'"):
        ngrc.NGReservoir(3)(FRAME.assign(city="Oslo"))


def test_weekly_co2_needs_no_preparation():
    from statsmodels.datasets import co2

    data = co2.load_pandas().data
    ahead = ngrc.NGRC().fit(data[:-52].dropna()).forecast(52)
    assert_index_equal(ahead.index, data.index[-52:], check_freq=False)
    assert ngrc.rmse(ahead, data[-52:]) < 1


def test_held_drivers_are_matched_by_name():
    drivers = pd.DataFrame(np.random.default_rng(0).random((50, 2)), columns=["u", "v"])
    model = ngrc.NGRC(1, 1, 1, 0.0).fit((drivers["u"] - 3 * drivers["v"]).rename("level"), drivers=drivers)
    assert_allclose(model.fixed_points(drivers=pd.Series({"v": 0.2, "u": 0.1})), [[-0.5]])
    with pytest.raises(ValueError, match="no 'u'"):
        model.fixed_points(drivers=pd.Series({"v": 0.2, "w": 0.1}))


def test_a_day_of_minutes_can_be_missing_between_chunks():
    frame = pd.DataFrame({"a": np.sin(np.arange(1600))}, pd.date_range("2024", periods=1600, freq="min"))
    online, whole = plain().fit(frame[:80]).partial_fit(frame[-80:]), plain().fit(pd.concat([frame[:80], frame[-80:]]))
    assert_frame_equal(online.forecast(3), whole.forecast(3))


def test_metrics_match_columns_by_name_and_refuse_other_dates():
    truth = pd.DataFrame(X[:9], pd.date_range("2024", periods=9), ["a", "b"])
    assert ngrc.rmse(truth[["b", "a"]] + 2, truth) == pytest.approx(2) == ngrc.rmse(truth["b"] + 2, truth)
    assert ngrc.rmse(truth.add_prefix("my_") + 2, truth) == pytest.approx(2)
    assert ngrc.valid_prediction_time(truth[:5], truth) == 5
    with pytest.raises(ValueError, match="2024-01-02, but that of truth is at 2024-01-01"):
        ngrc.rmse(truth[1:], truth[:-1])


def test_a_history_with_a_coarser_step_is_refused():
    model = ngrc.NGRC(1, 1, 1, 1.0).fit(pd.DataFrame(X[:40], pd.date_range("2024", periods=40)))
    with pytest.raises(ValueError, match="at least 28 of the model's time steps apart"):
        model.forecast(2, history=pd.DataFrame(X[:20], pd.date_range("2024", periods=20, freq="MS")))


def test_labels_go_on_from_the_last_of_an_index_with_holes():
    assert list(plain().fit(pd.Series(X[:40, 0]).drop([3, 9])).forecast(2).index) == [40, 41]
