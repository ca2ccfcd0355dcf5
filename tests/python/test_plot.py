import io

import matplotlib
import ngrc
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from ngrc import plot
from numpy.testing import assert_allclose, assert_array_equal

matplotlib.use("agg")
X = np.random.default_rng(0).standard_normal((60, 3))


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.add_subplot()
    figure.savefig(io.BytesIO(), format="svg")


def lines(ax):
    return {line.get_label(): line for line in ax.lines}


def test_a_forecast_follows_its_history(ax):
    ahead = X[40:] + 1
    assert plot.forecast(ahead, X[40:], history=X[:40], interval=(ahead - 1, ahead + 2), channel=1, dt=0.5, ax=ax) is ax
    drawn = lines(ax)
    assert_array_equal(drawn["forecast"].get_xydata(), np.c_[0.5 * np.arange(1, 21), ahead[:, 1]])
    assert_array_equal(drawn["history"].get_xydata()[-1], [0, X[39, 1]])
    assert_array_equal(drawn["truth"].get_ydata(), X[40:, 1])
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (ahead[:, 1].min() - 1, ahead[:, 1].max() + 2)


@pytest.mark.parametrize("times", [pd.date_range, pd.period_range])
def test_frames_are_drawn_by_name_and_date_and_their_text_stays_text(ax, times):
    frame = pd.DataFrame(X, times("2024-01-01", periods=60, freq="D", name="$_$"), ["a", r"$\bad$", "c"])
    plot.forecast(frame[40:], frame.iloc[::-1, [1, 2, 0]], channel=r"$\bad$", ax=ax)
    assert lines(ax)["forecast"].get_xdata()[0] == np.datetime64("2024-02-10")
    assert_array_equal(lines(ax)["truth"].get_ydata(), X[:, 1])
    assert ax.get_ylabel() == r"\$\bad\$"


def test_attractors(ax):
    plot.attractor(X, 2 * X, ax=ax)
    assert_array_equal(ax.lines[0].get_xydata(), 2 * X[:, [0, 2]])
    assert_array_equal(plot.attractor(X[:, 0], delay=5, ax=ax).lines[-2].get_xydata(), np.c_[X[:-5, 0], X[5:, 0]])
    solid = plot.attractor(X, channels=(0, 1, 2))
    assert_array_equal(solid.lines[0].get_data_3d(), X.T)
    matplotlib.pyplot.close(solid.figure)


def test_error_against_horizon(ax):
    test = ngrc.NGRC(2, 1, 1, 1.0).fit(X).backtest(X, 5)
    drawn = lines(plot.error({"ours": test}, ax=ax))
    assert_allclose(drawn["ours"].get_ydata(), np.sqrt(((test.rmse / test.truth.std((0, 1))) ** 2).mean(1)))
    assert_array_equal(lines(plot.error(test, channel=2, ax=ax))["last value"].get_ydata(), test.last_value_rmse[:, 2])


def test_space_and_time(ax):
    assert_array_equal(plot.spacetime(X, ax=ax).images[0].get_array(), X.T)
    assert_array_equal(plot.spacetime(2 * X, X, colorbar=False, ax=ax).images[1].get_array(), X.T)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda ax: plot.forecast(X, channel=3, ax=ax), "no channel 3"),
        (lambda ax: plot.forecast([X, X], ax=ax), "one series"),
        (lambda ax: plot.forecast(X, interval=(X[1:], X), ax=ax), "60 rows"),
        (lambda ax: plot.attractor(X, channels=(0, 1, 2), ax=ax), "3-D"),
        (lambda ax: plot.error(X, ax=ax), "NGRC.backtest"),
        (lambda ax: plot.spacetime(X, X[1:], ax=ax), "same rows"),
    ],
)
def test_bad_arguments(ax, draw, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw(ax)
