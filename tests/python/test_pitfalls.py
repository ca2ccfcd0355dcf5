"""Faults that other NG-RC libraries have, one test for each."""

import multiprocessing
import pickle
import sys
from functools import partial
from math import comb

import ngrc
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import features, fit, noise, ridge, wire


def plain():
    return ngrc.NGRC(2, 1, 2, 1e-6)


@pytest.fixture(params=["graph", "estimator"])
def forecast(request, model, x):
    """A function of a history and a horizon."""
    if request.param == "graph":
        return partial(model.forecast, horizon=100)
    return partial(forecast_from, plain().fit(x))


def forecast_from(model, history):
    return model.forecast(100, history=history)


def test_divergence_is_never_silent_nan(forecast, x):
    with pytest.raises(ngrc.DivergenceError):
        forecast(100 * x)


def test_nan_in_the_history_is_never_silent_nan(forecast, x):
    with pytest.raises(ValueError, match="NaN"):
        forecast(x * np.nan)


def test_a_short_history_is_not_padded(forecast, x):
    with pytest.raises(ValueError, match="pass more history"):
        forecast(x[:1])


def test_an_unfitted_model_does_not_forecast(x):
    for call in partial(wire(3).forecast, x, horizon=1), partial(plain().forecast, 1):
        with pytest.raises(ngrc.NotFittedError):
            call()


def test_no_state_leaks_from_one_series_into_the_next(forecast, x):
    first = forecast(x[:2])
    forecast(x[500:])
    assert_array_equal(forecast(x[:2]), first)


def test_warm_up_rows_are_not_counted_in_a_fit_over_several_series():
    many = [noise(rows, 2, seed=rows) for rows in (9, 30, 14)]
    readout = fit(wire(2, k=3, s=2), many).layers[-1]
    rows = np.concatenate([features(one, k=3, s=2)[4:-1] for one in many])
    assert readout.report.rows == len(rows)
    assert_allclose(readout.weight, ridge(rows, np.concatenate([one[5:] for one in many]), 1e-6)[0], atol=1e-6)


def test_an_iteration_cap_does_not_stop_a_fit_short(x):
    inp, rows = ngrc.reservoir_input(3), features(x, p=3, cumulative=True)[1:-1]
    readout = ngrc.CGReadoutLayer(rows.shape[1], 3, alpha=1e-12, max_iter=1)
    fit(ngrc.ESNModel(inp, readout(ngrc.NGReservoir(3, p=3, cumulative=True)(inp))), x)
    weight, bias = ridge(rows, x[2:], 1e-12)
    assert_allclose(readout(rows), rows @ weight.T + bias, atol=1e-10)


def test_targets_and_drivers_are_not_a_step_off():
    u, y = noise(300), np.zeros(300)
    for t in range(1, 300):
        y[t] = 0.5 * y[t - 1] + u[t]
    assert_allclose(ngrc.NGRC(1, 1, 1, 0.0).fit(y[:280], drivers=u[:280]).forecast(20, drivers=u[280:]), y[280:])


def test_degree_one_does_not_repeat_the_linear_columns():
    assert ngrc.NGReservoir(1, p=1).feature_names() == ["1", "x0[t]", "x0[t-1]"]


def test_float32_data_is_summed_in_float64(x):
    single = (1000 * x + 5000).astype(np.float32)
    weights = [fit(wire(3, p=3), data).layers[-1].weight for data in (single, single.astype(float))]
    assert np.isfinite(weights).all() and np.array_equal(*weights)


@pytest.mark.filterwarnings("ignore:.*over 10,000")
def test_feature_counts_do_not_overflow_and_millions_are_not_attempted():
    assert ngrc.NGReservoir(60, k=3, p=5).feature_dim == 1 + 180 + comb(184, 5)
    with pytest.raises(MemoryError, match=f"{comb(174, 4)} features"):
        ngrc.NGRC(10, 1, 4, 1.0).fit(noise(99, 17))


def test_saved_weights_bring_their_own_spacing(x, tmp_path):
    spaced = fit(wire(3, s=3), x)
    spaced.save(tmp_path / "model")
    loaded = ngrc.load(tmp_path / "model")
    assert loaded.layers[0].s == 3
    assert_array_equal(loaded.forecast(x, horizon=9), spaced.forecast(x, horizon=9))
    with pytest.raises(AttributeError):
        loaded.layers[0].s = 1


def test_a_model_pickles_and_works_in_a_worker_process(forecast, x):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert_array_equal(pool.apply_async(pickle.loads(pickle.dumps(forecast)), (x,)).get(60), forecast(x))


def test_a_step_is_one_native_call_with_no_python_under_it(x):
    stream, row, calls = plain().fit(x).stream(), x[0], []
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None)
    stream.step(row)
    sys.setprofile(None)
    assert calls == ["step"]


def test_integers_one_axis_frames_and_unequal_series_are_taken():
    line = np.arange(60)
    for data in line, line[:, None], pd.DataFrame({"n": line}), [line[:20, None], line[:, None]]:
        assert np.ravel(ngrc.NGRC().fit(data).forecast(1))[-1] == pytest.approx(60)


@pytest.mark.parametrize("seed", range(3))
def test_on_raw_lorenz_a_graph_gives_the_remedy_and_the_estimator_just_works(seed):
    raw = ngrc.lorenz(3100, seed=seed)[0]
    with pytest.raises(ngrc.DivergenceError, match="scale the data"):
        fit(wire(3), raw[:3000]).forecast(raw[:3000], horizon=100)
    assert_allclose(ngrc.NGRC().fit(raw[:3000]).forecast(100), raw[3000:], atol=1e-3)
