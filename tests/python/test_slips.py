"""Easy slips either do what was meant, or get an error that names the remedy."""

import copy

import ngrc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

X = np.sin(0.3 * np.arange(60))[:, None] + 2


def fitted():
    x, readout = ngrc.reservoir_input(1), ngrc.CGReadoutLayer(3, 1)
    model = ngrc.ESNModel(x, readout(ngrc.NGReservoir(1, p=1)(x)))
    ngrc.ESNTrainer(model).fit(X[:1], X[1:-1], X[2:])
    return model, readout


def test_a_forecast_cannot_go_on_from_another_batch_size():
    with pytest.raises(ValueError, match=r"state of 1 series.*holds 2"):
        fitted()[0].forecast(np.stack([X, X]), horizon=3, reset=False)


def test_new_weights_keep_the_bias():
    readout = fitted()[1]
    bias = readout.bias
    readout.set_weights(2 * readout.weight)
    assert bias.any()
    assert_array_equal(readout.bias, bias)


def test_a_deep_copy_keeps_a_model_and_its_layer_linked():
    model, readout = fitted()
    before = model.forecast(X, horizon=3)
    twin, its_readout = copy.deepcopy((model, readout))
    assert_array_equal(twin.forecast(X, horizon=3), before)
    its_readout.set_weights([[0, 0, 0]], [2])
    assert (twin.forecast(X, horizon=3) == 2).all()
    assert_array_equal(model.forecast(X, horizon=3), before)


def test_a_repr_leaves_out_overridden_settings():
    shown = repr(ngrc.NGReservoir(1, taps=(0, 5), degrees=(3,)))
    assert shown == "NGReservoir(input_dim=1, include_constant=True, include_linear=True, taps=[0, 5], degrees=[3])"


def test_graph_slips():
    x, u = ngrc.reservoir_input(1), ngrc.reservoir_input(1)
    with pytest.raises(TypeError, match=r"write Concatenate\(\)\(x, y\)"):
        ngrc.Concatenate()([x, x])
    with pytest.raises(ValueError, match=r"tuple\(warmup_inputs\)"):
        ngrc.ESNModel((x, u), ngrc.Add()(x, u)).forecast([X, X], X, horizon=3)
    with pytest.raises(ValueError, match=r"such as x\[:1\]"):
        ngrc.ESNTrainer(fitted()[0]).fit(None, X[:-1], X[1:])


def test_pandas_slips():
    pd = pytest.importorskip("pandas")
    index = pd.MultiIndex.from_product([["a", "b"], pd.date_range("2020", periods=30)])
    long = pd.DataFrame({"sales": X[:, 0], "price": X[::-1, 0]}, index)
    for many, remedy in [(long.groupby(level=0), "for _, part in"), ({"a": X}, "values"), (long, "for name in")]:
        with pytest.raises(TypeError, match=remedy):
            ngrc.fit_each(ngrc.NGRC(), many)
    with pytest.raises(TypeError, match=r"NGRC\(\)"):
        ngrc.fit_each(ngrc.NGRC, [X])
    with pytest.raises(TypeError, match=r"frame\[\['price'"):
        ngrc.NGRC().fit(long.loc["a"], drivers="price")
    with pytest.raises(TypeError, match="pass a list"):
        ngrc.NGRC().fit(long)


def test_a_lazy_frame():
    with pytest.raises(TypeError, match="collect"):
        ngrc.NGRC().fit(pytest.importorskip("polars").LazyFrame({"x": X[:, 0]}))


def test_a_dask_frame():
    frame = pytest.importorskip("dask.dataframe").from_dict({"x": X[:, 0]}, npartitions=2)
    with pytest.raises(TypeError, match=r"ngrc\.dask\.fit"):
        ngrc.NGRC().fit(frame)
