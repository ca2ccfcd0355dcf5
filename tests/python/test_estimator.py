"""NGRC with four values, against plain ridge regression."""

import itertools
import re

import ngrc
import numpy as np
import pytest
from ngrc import NGRC
from numpy.testing import assert_allclose, assert_array_equal
from oracles import features, noise


def plain(series, k, s, p, alpha, drivers=None, y=None, weights=None, lag=0):
    """The one-step predictor of weighted ridge on standardised channels and increments, from lists of series."""
    drivers, weights = drivers or [x[:, :0] for x in series], weights or [np.ones(len(x)) for x in series]
    rows, outputs = np.hstack([np.vstack(series), np.vstack(drivers)]), np.vstack(y or series)
    used = np.isfinite(rows).all(1) & np.isfinite(outputs).all(1) & (np.hstack(weights) > 0)

    def later(x, by):
        return np.vstack([np.full((by, x.shape[1]), np.nan), x])[: len(x)]

    def parts(x, u):
        taps = (np.hstack([later(x, 0 if y else 1), later(u, lag)]) - rows[used].mean(0)) / rows[used].std(0)
        design, span = features(taps, k, s, p, True), (k - 1) * s
        design[np.isnan(sum(later(taps, back) for back in range(span + 1))).any(1)] = np.nan
        return design, 0 if y else later(x, 1)

    pairs = [parts(*one) for one in zip(series, drivers, strict=True)]
    design, root = np.vstack([pair[0] for pair in pairs]), np.sqrt(np.hstack(weights))[:, None]
    targets = outputs - (0 if y else np.vstack([pair[1] for pair in pairs]))
    # A gap spoils every window that spans it, even between taps.
    reach = (k - 1) * s + (min(lag, drivers[0].shape[1]) if y else 1)
    whole = np.vstack(
        [sum(later(np.hstack(one), back) for back in range(reach + 1)) for one in zip(series, drivers, strict=True)]
    )
    kept, penalty = used & np.isfinite(whole).all(1), alpha**0.5 * np.eye(design.shape[1])[1:]
    padded = np.vstack([(root * targets)[kept], np.zeros((len(penalty), targets.shape[1]))])
    solution = np.linalg.lstsq(np.vstack([(root * design)[kept], penalty]), padded, rcond=None)[0]

    def predict(x, u=None):
        design, base = parts(x, x[:, :0] if u is None else u)
        return base + design @ solution

    return predict


def driven(rows, lag, seed=0):
    """A known system of two taps, and its driver."""
    u, x = noise(rows, 1, seed=seed), np.zeros((rows, 1))
    for t in range(3, rows):
        x[t] = 0.5 * x[t - 1] - 0.2 * x[t - 2] + u[t - lag] * (1 + 0.2 * x[t - 1]) + 0.3 * u[t - 1 - lag]
    return x[3:], u[3:]


@pytest.mark.parametrize("seed", range(48))
def test_four_values_are_plain_ridge(seed):
    random = np.random.default_rng(seed)
    (k, s, p), (weighted, gappy, has_drivers, lag, infers) = random.integers(1, 4, 3), random.integers(0, 2, 5)
    lengths, channels = [300, 41, 150][: 1 + seed % 3], 1 + seed % 2
    series = [3 + 5 * random.random((n, channels)) for n in lengths]
    drivers = [7 * random.random((n, 1)) for n in lengths] if has_drivers else None
    y = [random.random((n, 2)) - 9 for n in lengths] if infers else None
    weights = [3 * random.random(n) * (random.random(n) > 0.1) for n in lengths] if weighted else None
    for part in filter(None, [series, drivers, y] * gappy):
        part[0][random.integers(0, 300, 4), 0] = np.nan
    model = NGRC(k, s, p, 0.7, driver_lag=lag).fit(series, y, drivers=drivers, sample_weight=weights)
    oracle = plain(series, k, s, p, 0.7, drivers, y, weights, lag)
    x, u = 3 + 5 * random.random((30, channels)), 7 * random.random((30, 1)) if has_drivers else None
    assert_allclose(model.predict(x, drivers=u), oracle(x, u), atol=1e-5)
    assert (model.k_, model.s_, model.p_, model.alpha_, len(model.candidates_)) == (k, s, p, 0.7, 0)


def test_a_forecast_feeds_each_prediction_back(x):
    model, oracle, rows = NGRC(2, 2, 2, 1e-3).fit(x), plain([x], 2, 2, 2, 1e-3), x[-5:]
    for _ in range(20):
        rows = np.vstack([rows, oracle(np.vstack([rows, rows[-1]]))[-1]])
    assert_allclose(model.forecast(20), rows[5:], atol=1e-6)
    assert_array_equal(model.forecast(20), model.forecast(20, history=x[-3:]))


@pytest.mark.parametrize("settings", [(2, 1, 2, 0.0), ([1, 2], 1, [1, 2])])
@pytest.mark.parametrize("lag", [0, 1])
def test_drivers_go_row_for_row_in_every_method(lag, settings):
    (train, pushes), (x, u) = driven(300, lag), driven(60, lag, seed=1)
    model, past = NGRC(*settings, driver_lag=lag).fit(train[:-9], drivers=pushes[:-9]), {"history": x[:20]}
    assert_allclose(model.forecast(9, drivers=pushes[-9:]), train[-9:], atol=1e-8)
    assert_allclose(model.forecast(9, **past, history_drivers=u[:20], drivers=u[20 : 29 - lag]), x[20:29], atol=1e-8)
    assert_allclose(
        model.forecast_interval(9, **past, history_drivers=u[:20], drivers=u[20:]), [x[20:29]] * 2, atol=1e-6
    )
    assert_allclose(model.predict(x, drivers=u)[2:], x[2:], atol=1e-8)
    assert model.backtest(x, 5, drivers=u).rmse.max() < 1e-8
    assert model.score(x, drivers=u) > 8 > 1 > model.score(x[1:], drivers=u[:-1])
    assert_allclose(model.partial_fit(train[-9:], drivers=pushes[-9:]).predict(x, drivers=u)[2:], x[2:], atol=1e-8)
    stream, gappy = model.stream(x[:20], drivers=u[:20]), np.vstack([x[:17], np.full((3, 1), np.nan)])
    assert_allclose(model.forecast(4, history=gappy, history_drivers=u[:20], drivers=u[20:]), x[20:24], atol=1e-8)
    for t in range(20, 40):
        assert_allclose(stream.forecast(4, drivers=u[t:]), x[t : t + 4], atol=1e-8)
        assert_allclose(stream.step(x[t] if t % 3 else [np.nan], u[t], None if lag else u[t + 1]), x[t + 1], atol=1e-8)


def test_one_history_serves_a_batch_of_plans():
    x, u = driven(200, 0)
    model, plans = NGRC(2, 1, 2, 0.0).fit(x, drivers=u), noise(5, 8, 1)
    assert_array_equal(model.forecast(8, drivers=plans), [model.forecast(8, drivers=plan) for plan in plans])
    assert model.forecast(8, history=x[:9], history_drivers=u[:9], drivers=plans).shape == (5, 8, 1)


def test_a_driver_that_never_varied_is_refused_at_another_value(x):
    same, other = np.full(1000, 0.1), np.full(1000, 0.2)
    model = NGRC(2, 1, 2, 1e-6).fit(x, drivers=same)
    assert_allclose(model.forecast(9, drivers=same), NGRC(2, 1, 2, 1e-6).fit(x).forecast(9), atol=1e-6)
    for call in (
        lambda: model.forecast(9, drivers=other),
        lambda: model.forecast(9, history=x, history_drivers=other, drivers=same),
        lambda: model.predict(x, drivers=other),
        lambda: model.backtest(x, 2, drivers=other),
        lambda: model.stream().step(x[0], 0.1, 0.2),
    ):
        with pytest.raises(ValueError, match=r"always 0\.1 in training"):
            call()


def test_a_driver_can_be_a_parameter_of_each_series():
    def orbit(r):
        return np.array(list(itertools.accumulate(range(99), lambda x, _: r * x * (1 - x), initial=0.3)))[:, None]

    rates = [3.6, 3.7, 3.9, 3.95]
    model = NGRC(1, 1, 3, 0.0).fit([orbit(r) for r in rates], drivers=[np.full((100, 1), r) for r in rates])
    assert_allclose(model.predict(orbit(3.8), drivers=np.full(100, 3.8))[1:], orbit(3.8)[1:], atol=1e-8)


@pytest.mark.parametrize(("lag", "infers"), [(0, False), (1, False), (0, True), (1, True)])
def test_the_named_coefficients_are_the_map_in_the_users_units(lag, infers):
    x, u = 4 + 3 * noise(200, 2), noise(200, 1, seed=1) - 2
    model = NGRC(2, 3, 3, 0.1, driver_lag=lag).fit(x, noise(200, seed=2) + 5 if infers else None, drivers=u)
    names = {"x0": x[:, 0], "x1": x[:, 1], "u0": u[:, 0], "t": 50}
    terms = [eval(name.replace("^", "**").replace(" ", "*"), names) for name in model.feature_names_]
    assert_allclose(model.coef_ @ terms + model.intercept_, model.predict(x, drivers=u)[50 if infers else 51])


def test_the_score_of_y_is_r2(x):
    model = NGRC(3, 2, 2, 1.0).fit(x[:, 0], x[:, 2])
    errors = (model.predict(x[:, 0]) - x[:, 2])[4:]
    assert model.score(x[:, 0], x[:, 2]) == pytest.approx(1 - np.mean(errors**2) / x[4:, 2].var())


def test_a_backtest_is_a_forecast_from_each_origin(x):
    model, series = NGRC(2, 1, 2, 0.1).fit(x), [x[:40], x[500:530]]
    found = model.backtest(series, 6)
    assert len(found.origins) == 33 + 23
    assert_array_equal(found.forecasts, [model.forecast(6, history=series[i][:t]) for i, t in found.origins])
    assert_array_equal(found.truth, [series[i][t : t + 6] for i, t in found.origins])
    last = np.array([series[i][t - 1 : t] for i, t in found.origins])
    for ours, guess in ((found.rmse, found.forecasts), (found.last_value_rmse, last)):
        assert_allclose(ours, np.sqrt(np.mean((guess - found.truth) ** 2, 0)))


def test_a_long_prediction_has_no_seams():
    x = noise(70_000, 1)
    assert_allclose(NGRC(3, 2, 1, 1.0).fit(x[:99]).predict(x), plain([x[:99]], 3, 2, 1, 1.0)(x), atol=1e-9)


def test_results_have_the_axes_of_the_series(x):
    for series, shape in ((x[:, 0], (4,)), (x[:, :1], (4, 1)), (x[None], (1, 4, 3)), ([x, x[:50]], (2, 4, 3))):
        model = NGRC(2, 1, 1, 1e-3).fit(series)
        assert model.forecast(4).shape == model.forecast_interval(4)[0].shape == shape
    assert_array_equal(model.forecast(4), model.forecast(4, history=np.stack([x[-9:], x[41:50]])))


def test_masked_values_are_gaps_that_the_summary_counts(x):
    mask = np.zeros(x.shape, bool)
    mask[[100, 500], 1] = True
    model = NGRC(2, 1, 2, 1e-3).fit(np.ma.array(x, mask=mask))
    assert_array_equal(model.coef_, NGRC(2, 1, 2, 1e-3).fit(np.where(mask, np.nan, x)).coef_)
    assert re.search("992 windows.*2 gap rows", model.summary())


def test_gaps_at_the_end_of_a_history_are_bridged(x):
    model, gappy = NGRC(2, 2, 2, 1e-3).fit(x), np.vstack([x, np.full((3, 3), np.nan)])
    assert_allclose(model.forecast(5, history=gappy), model.forecast(8)[3:], atol=1e-12)
    assert_allclose(NGRC(2, 2, 2, 1e-3).fit(gappy).forecast(5), model.forecast(8)[3:], atol=1e-7)
    gappy[:900] = np.inf
    assert_allclose(model.forecast(5, history=gappy), model.forecast(8)[3:], atol=1e-12)


@pytest.mark.parametrize("forgetting", [1.0, 0.98])
@pytest.mark.parametrize("kind", ["series", "driven", "lagged", "y", "gaps", "batch"])
def test_chunks_equal_one_weighted_fit_across_a_file(kind, forgetting, tmp_path):
    count = 2 if kind == "batch" else 1
    x, u, y = noise(count, 300, 2) + np.linspace(0, 2, 300)[:, None], noise(count, 300, 1, seed=1), None
    u, y = u if kind in ("driven", "lagged", "y") else None, noise(1, 300, 1, seed=2) if kind == "y" else None
    x[0, [99, 200] if kind == "gaps" else [], 0] = np.nan
    settings = {"k": 2, "s": 2, "p": 2, "alpha": 1e-9 if forgetting < 1 else 3.0, "driver_lag": int(kind == "lagged")}
    model = NGRC(**settings)
    for rows in (slice(100), slice(100, 101), slice(101, 101), slice(101, 103), slice(103, 300)):
        chunk, targets, drivers = (None if part is None else part[:, rows] for part in (x, y, u))
        model.partial_fit(chunk, targets, drivers=drivers, forgetting=forgetting).save(tmp_path / "model")
        model = ngrc.load(tmp_path / "model")
    whole = NGRC(**settings).fit(x, y, drivers=u, sample_weight=forgetting ** np.arange(299, -1, -1))
    assert_allclose(model.predict(x, drivers=u), whole.predict(x, drivers=u), atol=1e-6)
    assert model.summary() == whole.summary()


def test_a_channel_can_wake_after_the_first_chunk():
    x = noise(200, 2)
    x[:50, 1] = 0.1
    online = NGRC(1, 1, 2, 1.0).partial_fit(x[:50]).partial_fit(x[50:])
    assert_allclose(online.coef_, NGRC(1, 1, 2, 1.0).fit(x).coef_, atol=1e-8)


def test_fit_each_keeps_the_order_and_each_error(x):
    template = NGRC(2, 1, 2, 1e-3)
    first, short, text, last = ngrc.fit_each(template, [x, x[:2], "text", x[:99, 0]])
    assert (type(short), type(text)) == (ValueError, TypeError)
    assert_array_equal(first.forecast(3), NGRC(2, 1, 2, 1e-3).fit(x).forecast(3))
    assert_array_equal(last.forecast(3), NGRC(2, 1, 2, 1e-3).fit(x[:99, 0]).forecast(3))
    many, drivers = noise(300, 40, 1), noise(300, 40, 1, seed=1)
    for model, one, u in zip(ngrc.fit_each(template, many, drivers=drivers), many, drivers, strict=True):
        assert_array_equal(model.coef_, NGRC(2, 1, 2, 1e-3).fit(one, drivers=u).coef_)
    assert not hasattr(template, "k_")
    assert ngrc.fit_each(template, []) == []


def test_forgetting_survives_an_idle_signal(x):
    model = NGRC(2, 1, 2, 1e-3).fit(x[:, 0])
    for _ in range(4):
        model.partial_fit(np.full(3000, x[-1, 0]), forgetting=0.9)
    assert_allclose(model.forecast(2), x[-1, 0])
    assert model.partial_fit(x[:200, 0], forgetting=0.9).forecast(1) == pytest.approx(x[200, 0], abs=0.05)


def test_many_short_series_calibrate_an_interval():
    lower, upper = NGRC(2, 1, 1, 1e-3).fit(noise(3000, 40, 1)).forecast_interval(1)
    assert_allclose(upper - lower, 1.8, rtol=0.1)


def test_weights_are_read_beside_a_list_of_series(x):
    weights = 1 + noise(1000)
    expected = NGRC(2, 1, 2, 1.0).fit([x, -x], sample_weight=[weights, weights]).coef_
    for spelling in (weights, weights.tolist(), np.stack([weights, weights])):
        assert_array_equal(NGRC(2, 1, 2, 1.0).fit([x, -x], sample_weight=spelling).coef_, expected)
