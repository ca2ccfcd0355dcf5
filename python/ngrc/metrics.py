"""Scores of a forecast against the truth. Both take any of the shapes that a series may have."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ngrc._arguments import real
from ngrc._arrays import as_batch

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ngrc._arrays import Array

__all__ = ["nrmse", "r2", "rmse", "valid_prediction_time"]


def _pair(forecast: ArrayLike, truth: ArrayLike, trim: bool = False) -> tuple[Array, Array]:
    ours, theirs = as_batch(forecast, "forecast")[0], as_batch(truth, "truth")[0]
    if trim:
        ours, theirs = ours[:, : theirs.shape[1]], theirs[:, : ours.shape[1]]
    if ours.shape != theirs.shape or not ours.size:
        raise ValueError(
            f"forecast and truth must have one shape, and not be empty; as (batch, time, channels) "
            f"they are {ours.shape} and {theirs.shape}"
        )
    if not np.isfinite(theirs).all():
        series, row, channel = np.argwhere(~np.isfinite(theirs))[0]
        raise ValueError(f"truth is not finite at series {series}, row {row}, channel {channel}; score the rows before")
    return ours.astype(np.float64, copy=False), theirs.astype(np.float64, copy=False)


def _rms(values: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """Scaled first, so that no square overflows or underflows."""
    size = np.abs(values).max(axis, keepdims=True)
    size = np.where(size == 0, 1, np.minimum(size, np.finfo(float).max))
    return np.asarray(np.sqrt(np.square(values / size).mean(axis)) * size.squeeze(axis))


def _deviation(values: Array, axis: tuple[int, ...]) -> Array:
    """Measured from the first value, so that a constant has exactly none."""
    centred = values - values[(0,) * len(axis)]
    return _rms(centred - centred.mean(axis), axis)


def _scaled_error(forecast: Array, truth: Array) -> Array:
    deviation = _deviation(truth, (0, 1))
    with np.errstate(over="ignore"):
        return (forecast - truth) / np.where(deviation == 0, 1, deviation)


def rmse(forecast: ArrayLike, truth: ArrayLike) -> float:
    """The root mean square error over all values.

    Examples
    --------
    >>> rmse([1, 2, 3, 4], [1, 2, 3, 8])
    2.0
    """
    return float(_rms(np.subtract(*_pair(forecast, truth))))


def nrmse(forecast: ArrayLike, truth: ArrayLike) -> float:
    """The root mean square error, with each channel scaled by the truth's deviation, or by 1 if it has none."""
    return float(_rms(_scaled_error(*_pair(forecast, truth))))


def r2(forecast: ArrayLike, truth: ArrayLike) -> float:
    """One less the squared error over the truth's variance, with all channels pooled."""
    ours, theirs = _pair(forecast, truth)
    error, spread = float(_rms(ours - theirs)), float(_deviation(theirs, (0, 1, 2)))
    return 1 - (error / spread) * (error / spread) if spread else float(error == 0)


def valid_prediction_time(forecast: ArrayLike, truth: ArrayLike, *, threshold: float = 0.3) -> float:
    """The steps before the error first reaches ``threshold``.

    A step's error is its :func:`nrmse`, and for a batch the median over the series. NaN in the forecast
    counts as an infinite error. The longer of the two arrays is cut to the other's length.

    Examples
    --------
    >>> valid_prediction_time([0, 1, 2, 9], [0, 1, 2, 3])
    3.0
    """
    error = _rms(_scaled_error(*_pair(forecast, truth, trim=True)), 2)
    valid = np.median(np.where(np.isnan(error), np.inf, error), axis=0) < real("threshold", threshold)
    return float(np.cumprod(valid).sum())
