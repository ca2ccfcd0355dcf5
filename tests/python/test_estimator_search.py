"""What the search chooses, and what holds for every kind of model that it can choose."""

import copy
import functools
import pickle

import ngrc
import numpy as np
import pytest
from ngrc import NGRC
from numpy.testing import assert_allclose, assert_array_equal
from oracles import lorenz, noise, run_script

T = np.arange(220.0)


def wander(rows, keep=0.9, seed=0):
    return np.convolve(np.random.default_rng(seed).standard_normal(rows), keep ** np.arange(200))[:rows, None]


# name: settings, series, what its summary shows
KINDS = {
    "plain": ((2, 1, 2, 1e-4), lorenz(1500), "all given"),
    "fenced": ((2, 1, [2, 3]), lorenz(1500), "fence       on"),
    "filtered": ((1, 1, [2, 3]), lorenz(1500) + 0.02 * noise(1500, 3), "filter      on"),
    "warped": ((2, 1, 1), np.exp(2 * np.sin(0.9 * np.arange(1500))[:, None] + 0.01 * noise(1500, 1)), "((x0[t]"),
}


@functools.cache
def fitted(name):
    settings, series, sign = KINDS[name]
    model = NGRC(*settings).fit(series[:1000])
    assert sign in model.summary()
    return model


@pytest.fixture(params=KINDS)
def kind(request):
    return copy.copy(fitted(request.param)), KINDS[request.param][1]


@pytest.mark.parametrize(
    "series",
    [np.full(220, 0.1), 0 * T, 3 - 0.5 * T, 1.03**T, np.resize([1.0, 5, 2], 220), np.c_[np.sin(0.3 * T), 0 * T + 7]],
    ids=["constant", "zeros", "line", "growth", "cycle", "dead channel"],
)
@pytest.mark.parametrize("rows", [30, 200])
def test_simple_series_are_continued(series, rows):
    model = NGRC().fit(series[:rows])
    for forecast in (model.forecast(20), *model.forecast_interval(20)):
        assert_allclose(forecast, series[rows : rows + 20], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("shape", [(30,), (500,), (30, 3), (30, 50), (300, 50)])
def test_white_noise_is_forecast_near_its_mean(shape):
    assert np.sqrt(np.mean((NGRC().fit(5 + noise(*shape)).forecast(50) - 5) ** 2)) < 0.25


def test_fifty_channels():
    x = np.sin(np.arange(420)[:, None] * np.linspace(0.1, 1, 50) + np.arange(50))
    assert np.abs(NGRC().fit(x[:400] + 0.01 * noise(400, 50)).forecast(20) - x[400:]).max() < 0.2


def test_raw_lorenz_is_followed_and_stays_on_its_attractor():
    x = ngrc.lorenz(2300)[0]
    forecast = NGRC().fit(x[:2000]).forecast(10_000)
    assert_allclose(forecast[:300], x[2000:], atol=0.01)
    assert_allclose(forecast.std(0), x.std(0), rtol=0.15)


def test_henon_is_found_exactly():
    model = NGRC().fit(ngrc.henon(1000)[0])
    assert (model.k_, model.p_) == (1, 2)
    assert_allclose(np.c_[model.intercept_, model.coef_], [[1, 0, 1, -1.4, 0, 0], [0, 0.3, 0, 0, 0, 0]], atol=1e-9)


@pytest.mark.parametrize("settings", [(), (3, 2, 2, 0.1), (5,), ([2, 8], [1, 3])])
def test_too_little_data_is_refused_with_the_rows_that_do_suffice(settings):
    with pytest.raises(ValueError, match=r"at least \d+ rows") as refusal:
        NGRC(*settings).fit(noise(3))
    rows = int(str(refusal.value).split("at least ")[1].split()[0])
    assert np.isfinite(NGRC(*settings).fit(noise(rows)).forecast(1))
    with pytest.raises(ValueError, match="at least"):
        NGRC(*settings).fit(noise(rows - 1))


def test_a_grid_tries_each_combination_and_a_sweep_each_alpha(x):
    model = NGRC([2, 3], [1, 2], [1, 2], [1e-6, 1.0]).fit(x)
    table = model.candidates_
    grid = [(k, s, p, alpha) for k in (2, 3) for s in (1, 2) for p in (1, 2) for alpha in (1e-6, 1.0)]
    assert sorted(table[["k", "s", "p", "alpha"]].tolist()) == grid
    assert (model.k_, model.s_, model.p_, model.alpha_) in grid
    assert (np.diff(table["score"]) <= 0).all()
    swept = NGRC(2, 1, 2, np.array([1e3, 1e-6, 10.0])).fit(x)
    assert swept.candidates_["alpha"].tolist() == [1e-6, 10.0, 1e3]
    assert all(part in swept.summary() for part in ("k=2, s=1, p=2", "3 candidates", "held", "linear"))


@pytest.mark.parametrize("given", [{"k": 3}, {"s": 2, "k": 2}, {"p": 1}, {"p": 3}, {"alpha": 0.5}])
def test_a_given_value_is_kept(given, x):
    model = NGRC(**given).fit(x[:200, 0])
    assert {name: getattr(model, name + "_") for name in given} == given


def test_a_search_infers_one_signal_from_others(x):
    assert NGRC().fit(x[:600, :2], x[:600, 2]).score(x[600:, :2], x[600:, 2]) > 0.99


def test_a_search_takes_gaps_weights_and_unequal_series(x):
    spoilt, weights = x[:600].copy(), np.ones(600)
    spoilt[::97], spoilt[300:350], weights[300:355] = np.nan, noise(50, 3), 0
    model = NGRC(2, 1, [2, 3]).fit([spoilt, x[600:900], x[:1]], sample_weight=[weights, np.ones(300), np.ones(1)])
    assert_allclose(model.forecast(30, history=x[:900]), x[900:930], atol=1e-2)


@pytest.mark.parametrize(("scale", "offset"), [(1e3, 1e5), (1e200, 0), (1e-200, 0)])
def test_a_change_of_units_gives_the_same_forecast(kind, scale, offset):
    model, series = kind
    scale = scale * np.array([1, 0.01, 7])[: series.shape[1]]
    other = NGRC(**model.get_params()).fit(series[:1000] * scale + offset)
    assert_allclose((other.forecast(20) - offset) / scale, model.forecast(20), atol=1e-5)
    assert_allclose((np.array(other.forecast_interval(5)) - offset) / scale, model.forecast_interval(5), atol=1e-4)
    assert other.score(series * scale + offset) == pytest.approx(model.score(series), abs=0.01)


def test_a_search_gives_the_same_bits_on_any_threads():
    script = """
        import hashlib, pickle, ngrc, numpy as np
        x = ngrc.lorenz(500)[0, :, :1] + 0.1 * np.random.default_rng(0).standard_normal((500, 1))
        for threads in (1, 3):
            ngrc.set_num_threads(threads)
            print(hashlib.sha256(pickle.dumps(ngrc.NGRC().fit(x))).hexdigest())
    """
    one, three = run_script(script).split()
    assert one == three


def test_copies_forecast_and_learn_alike(kind, tmp_path):
    model, series = kind
    model.save(tmp_path / "model")
    copies = [ngrc.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]

    def behaviour(one):
        before = one.get_params(), one.summary(), one.candidates_.tolist(), np.array(one.forecast_interval(9)).tolist()
        return before, one.partial_fit(series[1000:1100], forgetting=0.999).forecast(9).tolist()

    assert [behaviour(one) for one in copies] == [behaviour(model)] * 3


def test_partial_fit_keeps_the_choices_and_the_skill(kind):
    model, series = kind
    online, once = NGRC(**model.get_params()).partial_fit(series[:1000]), copy.copy(model)
    assert_array_equal(online.forecast(5), model.forecast(5))
    for chunk in np.split(series[1000:], [1, 100, 300]):
        online.partial_fit(chunk)
    assert (online.k_, online.p_, online.alpha_) == (model.k_, model.p_, model.alpha_)
    assert not np.array_equal(online.coef_, model.coef_)
    assert online.score(series) > model.score(series) - 0.5
    assert_array_equal(online.forecast(5), online.forecast(5, history=series))
    tolerance = 5e-3 if "filter      on" in model.summary() else 1e-7
    assert_allclose(online.forecast(5), once.partial_fit(series[1000:]).forecast(5), atol=tolerance)


def test_a_stream_agrees_with_predict_and_forecast(kind):
    model, series = kind
    series = series[:400].copy()
    series[[320, 321, 322], :], series[350, 0] = np.nan, np.nan
    stream, predicted = model.stream(series[:300]), model.predict(series)
    assert_allclose([stream.step(row) for row in series[300:-1]], predicted[301:], atol=1e-4)
    assert_allclose(stream.forecast(9), model.forecast(9, history=series[:-1]), atol=1e-4)
    assert_allclose(model.stream().forecast(9), model.forecast(9), atol=1e-12)


def test_a_series_has_the_same_bits_alone_or_in_a_batch(kind):
    model, series = kind
    batch = series.reshape(5, 300, -1)
    assert_array_equal(model.forecast(30, history=batch), [model.forecast(30, history=one) for one in batch])


def test_intervals_nest_around_the_forecast(kind):
    model, _ = kind
    (a, e), (b, d) = model.forecast_interval(2000, coverage=0.995), model.forecast_interval(2000, coverage=0.05)
    assert (np.diff([a, b, model.forecast(2000), d, e], axis=0) > 0).all()


@pytest.mark.parametrize("settings", [(1, 1, 1, 0.0), ([1, 2], 1, 1)])
def test_intervals_match_those_of_a_known_process(settings):
    lower, upper = NGRC(*settings).fit(wander(4000, 0.6)[:, 0]).forecast_interval(10)
    assert_allclose((upper - lower) / 2, 1.645 * np.sqrt(np.cumsum(0.36 ** np.arange(10))), rtol=0.15)


def test_a_warped_models_names_show_its_warp():
    model, series = fitted("warped"), KINDS["warped"][1][:, 0]

    def terms(t):
        names = {"x0": series, "t": t, "log": np.log, "sqrt": np.sqrt}
        return [eval(name, names) for name in model.feature_names_]

    warped = model.coef_ @ terms(50) + model.intercept_
    series = np.r_[model.forecast(1, history=series[:51]), 1.0]
    assert warped == pytest.approx(terms(0)[0])


def test_short_chaos_does_not_blow_up():
    for x in ngrc.lorenz(1000)[0].reshape(10, 100, 3):
        assert np.abs(NGRC().fit(x).forecast(200) - x.mean(0)).max() < 10 * np.ptp(x)


def test_intervals_follow_what_partial_fit_learns():
    model = NGRC([1, 2], 1, 1).fit(wander(400, 0.6)).partial_fit(10 * wander(2000, 0.6, seed=1), forgetting=0.99)
    lower, upper = model.forecast_interval(1)
    assert (upper - lower).item() == pytest.approx(2 * 16.45, rel=0.3)


def test_a_filter_recovers_from_a_wild_row_with_a_gap():
    stream, series = fitted("filtered").stream(), KINDS["filtered"][1]
    stream.step([1e6, np.nan, 0])
    assert_allclose([stream.step(row) for row in series[:100]][-1], series[100], atol=0.1)
