import json
import os
import pickle
import signal
from functools import partial
from itertools import pairwise

import ngrc
import numpy as np
import pytest
from ngrc import NGRC

dask = pytest.importorskip("dask")

import dask.array as da  # noqa: E402
import dask.bag as db  # noqa: E402
import dask.dataframe as dd  # noqa: E402
import ngrc.dask  # noqa: E402
import pandas as pd  # noqa: E402
from distributed import Client, LocalCluster  # noqa: E402

RANDOM = np.random.default_rng(0)
LORENZ = ngrc.lorenz(60_000)[0]
# Noise makes every window count, so that losing or repeating one moves the weights.
NOISY = LORENZ[:1500] + RANDOM.standard_normal((1500, 3))
GAPPY = np.where(np.isin(np.arange(1500), [0, 399, 405, 700, 701, 1498, 1499])[:, None], np.nan, NOISY)
DRIVERS, WEIGHTS = RANDOM.standard_normal((1500, 2)), RANDOM.integers(0, 3, 1500)
UNEVEN = (2, 1, 397, 3, 0, 2, 1, 294, 2, 795, 1, 2)
FIXED = {"k": 3, "s": 4, "p": 2, "alpha": 1e-2}


@pytest.fixture(autouse=True)
def in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def passes(monkeypatch):
    """The kind of each pass that the workers are asked for."""
    kinds, run = [], ngrc.dask._Source.run
    monkeypatch.setattr(
        ngrc.dask._Source, "run", lambda self, job, *rest: kinds.extend(json.loads(job[0])) or run(self, job, *rest)
    )
    return kinds


def split(array, rows=UNEVEN):
    return da.from_array(array, chunks=(rows, *[2] * (array.ndim - 1)))


def assert_same(ours, theirs, tolerance=1e-9, **plan):
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=tolerance)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=100 * tolerance)
    assert ours.summary() == theirs.summary()
    np.testing.assert_allclose(ours.forecast(3, **plan), theirs.forecast(3, **plan), atol=100 * tolerance, strict=True)


@pytest.mark.parametrize("series", [NOISY, GAPPY, NOISY[:, 0], GAPPY.astype("f4"), NOISY.astype("i2")])
def test_no_window_is_lost_or_repeated_at_any_cut(series):
    assert_same(ngrc.dask.fit(NGRC(**FIXED), split(series)), NGRC(**FIXED).fit(series))


def test_every_partition_may_be_shorter_than_the_window():
    assert_same(ngrc.dask.fit(NGRC(**FIXED), split(GAPPY[300:500], 3)), NGRC(**FIXED).fit(GAPPY[300:500]))


def test_the_answer_is_ridge_regression_in_numpy():
    z = (NOISY - NOISY.mean(0)) / NOISY.std(0)
    features = np.hstack([np.ones((1494, 1)), z[5:-1], z[:-6]])
    weights = np.linalg.solve(features.T @ features + np.diag([0] + [7.0] * 6), features.T @ np.diff(z, axis=0)[5:])
    expected = NOISY[-1] + NOISY.std(0) * (np.r_[1, z[-1], z[-6]] @ weights)
    np.testing.assert_allclose(ngrc.dask.fit(NGRC(2, 5, 1, 7.0), split(NOISY)).forecast(1)[0], expected, rtol=1e-11)


@pytest.mark.parametrize("driver_lag", [0, 1])
def test_drivers_and_weights_may_be_cut_differently(driver_lag):
    model = partial(NGRC, **FIXED, driver_lag=driver_lag)
    ours = ngrc.dask.fit(model(), split(GAPPY), drivers=split(DRIVERS, 333), sample_weight=WEIGHTS)
    assert_same(ours, model().fit(GAPPY, drivers=DRIVERS, sample_weight=WEIGHTS), drivers=DRIVERS[:3])


@pytest.mark.parametrize("k", [1, 3])
def test_inferring_y(k):
    model, series, y = partial(NGRC, k, 2, 2, 1e-2), NOISY[:, :2], GAPPY[:, 2]
    ours, theirs = ngrc.dask.fit(model(), split(series), split(y)), model().fit(series, y)
    np.testing.assert_allclose(ours.predict(series), theirs.predict(series), atol=1e-9, strict=True)
    assert ours.summary() == theirs.summary()


def test_a_batch_cut_along_every_axis():
    batch, weights = GAPPY.reshape(5, 300, 3), WEIGHTS.reshape(5, 300)
    ours = ngrc.dask.fit(NGRC(**FIXED), da.from_array(batch, chunks=(2, 99, 1)), sample_weight=weights)
    assert_same(ours, NGRC(**FIXED).fit(batch, sample_weight=weights))


def test_a_bag_of_uneven_series_with_an_empty_partition():
    series, drivers = (np.split(part, [300, 420, 420, 1000]) for part in (NOISY, DRIVERS))
    bags = [db.from_sequence(part, npartitions=5).filter(len) for part in (series, drivers)]
    del series[2], drivers[2]
    ours = ngrc.dask.fit(NGRC(**FIXED), bags[0], drivers=bags[1])
    assert_same(ours, NGRC(**FIXED).fit(series, drivers=drivers), drivers=DRIVERS[:3])


@pytest.mark.parametrize("periodic", [True, False])
def test_a_local_model(periodic):
    model, sites = partial(NGRC, 2, 1, 2, 1e-2, neighbors=1, periodic=periodic), np.hstack([GAPPY, DRIVERS])
    assert_same(ngrc.dask.fit(model(), split(sites)), model().fit(sites))
    with pytest.raises(ValueError, match="spans more sites"):
        ngrc.dask.fit(model(neighbors=9), split(sites))


def parted(frame, cuts):
    return dd.from_delayed(
        [dask.delayed(frame.iloc[start:stop]) for start, stop in pairwise([0, *cuts, None])], frame[:0]
    )


@pytest.mark.parametrize("frequency", [None, "h", "B", "ME"])
@pytest.mark.parametrize("in_index", [True, False])
def test_a_frame_gives_a_dated_forecast_and_absent_times_are_gaps(frequency, in_index):
    times = pd.date_range("1900-01-01", periods=1503, freq=frequency, name="when") if frequency else pd.RangeIndex(1503)
    frame = pd.DataFrame(np.hstack([NOISY, DRIVERS]), times[:1500], [*"xyzuv"]).astype({"y": "Float64"})
    frame = frame.drop(times[[400, 401, 900]]) if frequency else frame
    plan = pd.DataFrame(DRIVERS[:3], times[1500:], [*"uv"])
    frame, time = (frame, []) if in_index or not frequency else (frame.reset_index(), ["when"])
    lazy, columns = parted(frame, [2, 3, 400, 400, 403, 1495]), [*time, *"xyz"]
    ours = ngrc.dask.fit(NGRC(**FIXED), lazy[columns], drivers=lazy[[*time, *"uv"]])
    theirs = NGRC(**FIXED).fit(frame[columns], drivers=frame[[*time, *"uv"]])
    assert ours.summary() == theirs.summary()
    pd.testing.assert_frame_equal(ours.forecast(3, drivers=plan), theirs.forecast(3, drivers=plan), rtol=1e-8)


def test_partitions_out_of_time_order_are_refused():
    series = pd.Series(NOISY[:, 0], pd.date_range("2020", periods=1500, freq="h"))
    with pytest.raises(ValueError, match="must be in time order"):
        ngrc.dask.fit(NGRC(**FIXED), parted(pd.concat([series[300:], series[:300]]), [1200]))


def test_a_bag_of_frames_is_matched_by_name():
    frame = pd.DataFrame(NOISY, pd.date_range("2020", periods=1500, freq="D"), [*"xyz"])
    frames = [frame[:500], frame[500:800][[*"zxy"]], frame[800:].drop(frame.index[900])]
    ours = ngrc.dask.fit(NGRC(**FIXED), db.from_sequence(range(3), npartitions=3).map(frames.__getitem__))
    for forecast, expected in zip(ours.forecast(3), NGRC(**FIXED).fit(frames).forecast(3), strict=True):
        pd.testing.assert_frame_equal(forecast, expected, rtol=1e-8)


def test_partitions_of_unknown_length():
    lazy = split(NOISY, 400)
    assert_same(ngrc.dask.fit(NGRC(**FIXED), lazy[lazy[:, 0] > 0]), NGRC(**FIXED).fit(NOISY[NOISY[:, 0] > 0]))


def test_a_long_gap_at_the_end_is_bridged():
    series = np.sin(np.arange(10_000) / 10)
    series[5000:] = np.nan
    forecast = ngrc.dask.fit(NGRC(2, 1, 1, 0), split(series, 1000)).forecast(2)
    np.testing.assert_allclose(forecast, np.sin([1000.0, 1000.1]), atol=1e-7)


def test_the_model_saves_gives_intervals_and_goes_on_learning():
    ours, theirs = ngrc.dask.fit(NGRC(**FIXED), split(NOISY[:1000], 300)), NGRC(**FIXED).fit(NOISY[:1000])
    ours = pickle.loads(pickle.dumps(ours))
    np.testing.assert_allclose(ours.forecast_interval(2), theirs.forecast_interval(2), atol=1e-7)
    assert_same(ours.partial_fit(NOISY[1000:]), theirs.partial_fit(NOISY[1000:]))


STEPS = [
    ({"k": 1, "p": 1, "alpha": 1.0}, {"Moments"}),
    ({"k": 2, "p": 2, "alpha": 1e-6}, {"Moments", "Gradient"}),
    ({"k": 2, "p": 4, "alpha": 1e-14}, {"Moments", "Gradient", "Factor"}),
]


@pytest.mark.parametrize(("settings", "steps"), STEPS)
def test_every_step_of_the_solver(settings, steps, passes):
    ours, theirs = ngrc.dask.fit(NGRC(s=1, **settings), split(LORENZ[:1500])), NGRC(s=1, **settings).fit(LORENZ[:1500])
    assert set(passes) == {"Survey", *steps}
    np.testing.assert_allclose(ours.predict(LORENZ[:1500]), theirs.predict(LORENZ[:1500]), atol=1e-8)


def test_a_search_on_little_data_is_the_local_one():
    assert_same(ngrc.dask.fit(NGRC([1, 2], 1, 2), split(GAPPY)), NGRC([1, 2], 1, 2).fit(GAPPY), tolerance=0)


def test_a_search_sees_a_sample_and_its_winner_everything(monkeypatch):
    fetched, fetch = [], ngrc.dask._Source.fetch
    monkeypatch.setattr(ngrc.dask._Source, "fetch", lambda self, runs: fetched.extend(runs) or fetch(self, runs))
    series = LORENZ[:-100].copy()
    series[:9000] = series[30_000::1000] = np.nan
    model = ngrc.dask.fit(NGRC(), split(series, 7000))
    assert sum(stop - start for _, start, stop in fetched) < 30_000
    np.testing.assert_allclose(model.forecast(100), LORENZ[-100:], atol=1e-3)
    assert np.less(*model.forecast_interval(5)).all()


def test_the_winner_learns_from_rows_outside_the_sample():
    series = np.convolve(np.random.default_rng(1).standard_normal(400_000), 0.5 ** np.arange(60))[:400_000]
    ours = ngrc.dask.fit(NGRC(1, 1, 1, [1e-9, 1e-8]), split(series, 70_000))
    assert ours.coef_[0, 0] == pytest.approx(np.polyfit(series[:-1], series[1:], 1)[0], abs=1e-7)


def test_many_series_give_the_intervals_of_a_local_fit():
    many = list(LORENZ[:30_000].reshape(100, 300, 3))
    ours, theirs = (
        ngrc.dask.fit(NGRC(2, 1, 1, 1.0), db.from_sequence(many, npartitions=3)),
        NGRC(2, 1, 1, 1.0).fit(many),
    )
    np.testing.assert_allclose(ours.forecast_interval(5), theirs.forecast_interval(5), atol=1e-6)


def test_a_winner_with_a_warp():
    noise = np.random.default_rng(2).standard_normal(40_000)
    series = np.exp(2 * np.sin(0.8 * np.arange(40_000)) + 0.02 * noise)
    ours, theirs = ngrc.dask.fit(NGRC(3, 1, 1), split(series, 7000)), NGRC(3, 1, 1).fit(series)
    assert ours.feature_names_[0].startswith(("sqrt", "log"))
    np.testing.assert_allclose(ours.forecast(5), theirs.forecast(5), rtol=1e-3)


def test_a_winner_with_a_filter():
    series = LORENZ[:30_000] + 0.5 * np.random.default_rng(3).standard_normal((30_000, 3))
    model = ngrc.dask.fit(NGRC(1, 1, [2, 3]), split(series, 7000))
    assert model.candidates_[0]["filter"]
    np.testing.assert_allclose(model.forecast(5), LORENZ[30_000:30_005], atol=0.5)


def broken(block):
    raise ZeroDivisionError("in the user's own task")


@pytest.mark.parametrize(
    ("data", "more", "error", "message"),
    [
        (NOISY, {}, TypeError, "must be a Dask array, frame or bag"),
        (split(NOISY[:9], 4), {}, ValueError, "has 9 rows, but the fit needs at least 11"),
        (split(NOISY * np.nan), {}, ValueError, "fill some gaps"),
        (split(NOISY * 1j), {}, TypeError, "real numbers"),
        (split(np.r_[np.ones(1070), np.inf], 500), {}, ValueError, "row 1000: series has inf at series 0, row 70"),
        (split(NOISY), {"drivers": DRIVERS[1:]}, ValueError, "row for row"),
        (split(NOISY), {"sample_weight": -WEIGHTS}, ValueError, "not negative"),
        (split(NOISY).map_blocks(broken, meta=NOISY), {}, ZeroDivisionError, "user's own"),
        (db.from_sequence([NOISY, DRIVERS], npartitions=2), {}, ValueError, r"\[2, 3\] columns"),
        (db.from_sequence([NOISY]), {"drivers": DRIVERS}, ValueError, "drivers must be a Dask bag"),
        (dd.from_pandas(pd.DataFrame({"town": ["a"] * 50}), 2), {}, TypeError, "'town'.*text"),
        (db.from_sequence([]), {}, ValueError, "holds no series"),
    ],
)
def test_a_failed_fit_says_why_and_leaves_the_model(data, more, error, message):
    model = NGRC(**FIXED).fit(NOISY)
    before = model.forecast(2)
    with pytest.raises(error, match=message):
        ngrc.dask.fit(model, data, **more)
    np.testing.assert_array_equal(model.forecast(2), before)


@pytest.fixture
def client():
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **loopback) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize("victim", [None, "Moments", "Gradient", "Factor"])
def test_two_worker_processes_give_the_local_answer_even_if_one_is_killed(client, victim, monkeypatch, tmp_path):
    series, model = LORENZ[:1500], partial(NGRC, s=1, **STEPS[2][0])
    undisturbed = ngrc.dask.fit(model(), split(series, 250))

    def run_or_die(job, block, origin, seam):
        (tmp_path / f"{os.getpid()}.worked").touch()
        if victim in json.loads(job[0]) and origin == (0, 750) and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL if os.name == "posix" else signal.SIGTERM)
        return ngrc.dask._run(job, block, origin, seam)

    with dask.config.set(scheduler=client), monkeypatch.context() as patch:
        patch.setattr(ngrc.dask, "_run", run_or_die)
        ours = ngrc.dask.fit(model(), split(series, 250).persist())
    workers = {int(path.stem) for path in tmp_path.glob("*.worked")}
    assert len(workers) >= 2 and os.getpid() not in workers
    assert (tmp_path / "killed").exists() == (victim is not None)
    np.testing.assert_array_equal(ours.coef_, undisturbed.coef_)
    np.testing.assert_allclose(ours.forecast(20), model().fit(series).forecast(20), atol=1e-7)
