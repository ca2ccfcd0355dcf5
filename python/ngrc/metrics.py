"""Scores of a forecast against the truth. Both take any of the shapes that a series may have."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ngrc import _core
from ngrc._arguments import real
from ngrc._arrays import as_batch
from ngrc._numbers import library_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

__all__ = ["nrmse", "r2", "rmse", "valid_prediction_time"]


def _score(name: str, forecast: ArrayLike, truth: ArrayLike, threshold: float = 0.0) -> float:
    if library_of(forecast) and library_of(truth):
        from ngrc._frames import paired

        forecast, truth = paired(forecast, truth)
    return _core.score(name, as_batch(forecast, "forecast")[0], as_batch(truth, "truth")[0], threshold)


def rmse(forecast: ArrayLike, truth: ArrayLike) -> float:
    """The root mean square error over all values.

    Examples
    --------
    >>> rmse([1, 2, 3, 4], [1, 2, 3, 8])
    2.0
    """
    return _score("rmse", forecast, truth)


def nrmse(forecast: ArrayLike, truth: ArrayLike) -> float:
    """The root mean square error, with each channel scaled by the truth's deviation, or by 1 if it has none."""
    return _score("nrmse", forecast, truth)


def r2(forecast: ArrayLike, truth: ArrayLike) -> float:
    """One less the squared error over the truth's variance about one mean for all channels, as in resdag."""
    return _score("r2", forecast, truth)


def valid_prediction_time(forecast: ArrayLike, truth: ArrayLike, *, threshold: float = 0.3) -> float:
    """The steps before the error first reaches ``threshold``.

    A step's error is its :func:`nrmse`, and for a batch the median over the series. NaN in the forecast
    counts as an infinite error. The longer of the two arrays is cut to the other's length.

    Examples
    --------
    >>> valid_prediction_time([0, 1, 2, 9], [0, 1, 2, 3])
    3.0
    """
    return _score("valid_prediction_time", forecast, truth, real("threshold", threshold))
