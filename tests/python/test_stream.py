"""An estimator's stream."""

import ngrc
import numpy as np
import pytest
from ngrc import NGRC
from numpy.testing import assert_allclose, assert_array_equal
from oracles import noise


@pytest.fixture
def model(x):
    return NGRC(2, 2, 2, 1e-4).fit(x)


def test_steps_of_nan_are_the_forecast(model):
    stream = model.stream()
    ahead = stream.forecast(9)
    assert_array_equal(stream.forecast(9), ahead)
    assert_allclose([stream.step([np.nan] * 3) for _ in range(8)], ahead[1:], atol=1e-12)


def test_a_stream_keeps_its_weights(model, x):
    stream, expected = model.stream(), model.forecast(5)
    model.partial_fit(noise(99, 3)).fit(x[::2])
    assert_array_equal(stream.forecast(5), expected)


def test_any_spelling_of_a_row_is_read(model):
    row = np.array([1.0, 0.0, 1.0])
    spellings = [[1, 0, 1], row.astype(">f8"), row.astype("f4"), np.repeat(row, 2)[::2], row[::-1], row[None]]
    assert_array_equal([model.stream().step(one) for one in spellings], [model.stream().step(row)] * 6)


def test_one_axis_steps_in_floats(x):
    model = NGRC(2, 1, 1, 0.0).fit(x[:, 0])
    result = model.stream().step(1)
    assert isinstance(result, float)
    assert result == pytest.approx(model.forecast(1, history=[x[-1, 0], 1])[0])


@pytest.mark.parametrize("arguments", [([0, 0],), ([0, 0, np.inf],), (None,), ("text",), ([0, 0, 0], 1.0)])
def test_a_bad_step_changes_nothing(model, arguments):
    stream = model.stream()
    with pytest.raises((ValueError, TypeError), match=r"^(x|drivers) "):
        stream.step(*arguments)
    assert_array_equal(stream.forecast(5), model.forecast(5))


def test_a_streams_forecast_reports_divergence(model, x):
    stream = model.stream(100 * x)
    with pytest.raises(ngrc.DivergenceError) as caught:
        stream.forecast(50)
    assert_array_equal(caught.value.partial, stream.forecast(50, on_divergence="nan")[: caught.value.step])


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("lag", [0, 1])
def test_a_stream_infers_y_from_a_history_or_the_training_series(k, lag):
    x, u, y = noise(120, 2), noise(120, 1, seed=1), noise(120, seed=2)
    x[105, 0] = np.nan
    model = NGRC(k, 2, 2, 0.1, driver_lag=lag).fit(x[:100], y[:100], drivers=u[:100])
    for stream in (model.stream(x[:100], drivers=u[:100]), model.stream()):
        assert_allclose([stream.step(x[t], u[t]) for t in range(100, 120)], model.predict(x, drivers=u)[100:])
