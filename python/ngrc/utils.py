"""Splitting and scaling data for a graph."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from ngrc._arguments import choice, flag, integer
from ngrc._arrays import as_batch, with_axes

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ngrc._arrays import Array

__all__ = ["denormalize_data", "normalize_data", "prepare_esn_data"]

_STATISTICS = {
    "minmax": ("min", "range"),
    "standard": ("mean", "std"),
    "noncentered": ("scale",),
    "meanpreserving": ("mean", "maxdev"),
}


def _float64_batch(data: ArrayLike) -> tuple[Array, int]:
    batch, axes = as_batch(data, "data")
    return batch.astype(np.float64, copy=False), axes


def _statistics(data: Array, method: str, first_row: int = 0) -> dict[str, Array]:
    if not data.size:
        raise ValueError(f"data is empty, with shape {data.shape}; pass at least one row")
    if not np.isfinite(data).all():
        series, row, channel = np.argwhere(~np.isfinite(data))[0]
        raise ValueError(f"data is not finite at series {series}, row {first_row + row}, channel {channel}; fill it in")
    over: dict[str, Any] = {"axis": (0, 1), "keepdims": True}
    low, high = data.min(**over), data.max(**over)
    # A constant channel's mean is exact, so that rounding is not mistaken for spread.
    mean = np.where(low == high, low, data.mean(**over))
    largest = np.maximum(high - mean, mean - low)
    if method == "minmax":
        *shift, spread = low, high - low
    elif method == "noncentered":
        shift, spread = [], np.maximum(-low, high)
    elif method == "standard":
        squares = np.square((data - mean) / np.where(largest == 0, 1, largest)).sum(**over)
        *shift, spread = mean, largest * np.sqrt(squares / max(data.shape[0] * data.shape[1] - 1, 1))
    else:
        *shift, spread = mean, largest
    return dict(zip(_STATISTICS[method], [*shift, np.where(spread == 0, 1.0, spread)], strict=True))


def _affine(data: Array, method: str, stats: dict[str, Array]) -> tuple[Any, Any, Any]:
    """``a``, ``b`` and ``c`` such that normalising is ``(data - a) / b + c``."""
    names = _STATISTICS[method]
    if not all(name in (stats or ()) and np.size(stats[name]) == data.shape[2] for name in names):
        raise ValueError(f"for {method!r}, stats must hold {names}, with a value for each of {data.shape[2]} channels")
    *shift, spread = (np.ravel(stats[name]) for name in names)
    if method == "minmax":
        return shift[0], spread / 2, -1
    return shift[0] if shift else 0, spread, shift[0] if method == "meanpreserving" else 0


def normalize_data(
    data: ArrayLike, method: str = "minmax", stats: dict[str, Array] | None = None
) -> tuple[Array, dict[str, Array]]:
    """Scale each channel, and give the statistics used, which are the data's own unless given.

    ``"minmax"`` maps to [-1, 1]. ``"standard"`` gives mean 0 and sample deviation 1. ``"noncentered"``
    divides by the largest magnitude. ``"meanpreserving"`` scales the largest deviation from the mean to 1.

    Examples
    --------
    >>> scaled, stats = normalize_data([0, 5, 10])
    >>> scaled, denormalize_data(scaled, "minmax", stats)
    (array([-1.,  0.,  1.]), array([ 0.,  5., 10.]))
    """
    (batch, axes), method = _float64_batch(data), choice("method", method, tuple(_STATISTICS))
    stats = _statistics(batch, method) if stats is None else stats
    shift, spread, offset = _affine(batch, method, stats)
    return with_axes((batch - shift) / spread + offset, axes), stats


def denormalize_data(data: ArrayLike, method: str, stats: dict[str, Array]) -> Array:
    """Undo :func:`normalize_data`, or the scaling in :func:`prepare_esn_data`."""
    batch, axes = _float64_batch(data)
    shift, spread, offset = _affine(batch, choice("method", method, tuple(_STATISTICS)), stats)
    return with_axes((batch - offset) * spread + shift, axes)


def prepare_esn_data(
    data: ArrayLike,
    warmup_steps: int,
    train_steps: int,
    val_steps: int | None = None,
    discard_steps: int = 0,
    normalize: bool = False,
    norm_method: str = "minmax",
    return_stats: bool = False,
) -> tuple[Any, ...]:
    """Split a series into a warm-up, training rows, their targets, a history and the rows after it.

    After ``discard_steps`` rows, with ``W = warmup_steps`` and ``E = W + train_steps``, the five are
    ``[0:W]``, ``[W:E]``, ``[W+1:E+1]``, ``[E+1-W:E+1]`` and ``[E+1:E+1+val_steps]``.

    Parameters
    ----------
    val_steps : int, optional
        By default, all the rows that are left.
    normalize : bool
        Scale all five by ``norm_method`` (see :func:`normalize_data`), with the training rows' statistics.
    return_stats : bool
        Give those statistics as a sixth value. They are None without ``normalize``.

    Examples
    --------
    >>> [part.astype(int).tolist() for part in prepare_esn_data(range(8), 2, 3)]
    [[0, 1], [2, 3, 4], [3, 4, 5], [4, 5], [6, 7]]
    """
    (batch, axes), method = _float64_batch(data), choice("norm_method", norm_method, tuple(_STATISTICS))
    first, warmup = integer("discard_steps", discard_steps), integer("warmup_steps", warmup_steps, least=1)
    start = first + warmup
    end = start + integer("train_steps", train_steps, least=1)
    _, rows, channels = batch.shape
    stop = max(rows, end + 1) if val_steps is None else end + 1 + integer("val_steps", val_steps)
    if stop > rows:
        remedy = "it looks transposed: time comes before channels" if channels > rows else "lower them or pass more"
        raise ValueError(
            f"data has {rows} rows, but discard_steps, warmup_steps, train_steps, one more target "
            f"and val_steps need {stop}; {remedy}"
        )
    if stop == end + 1:
        warnings.warn("no rows are left for validation", UserWarning, stacklevel=2)
    stats = _statistics(batch[:, start:end], method, start) if flag("normalize", normalize) else None
    spans = (first, start), (start, end), (start + 1, end + 1), (end + 1 - warmup, end + 1), (end + 1, stop)
    parts = [
        batch[:, low:high] if stats is None else normalize_data(batch[:, low:high], method, stats)[0]
        for low, high in spans
    ]
    return *(with_axes(part, axes) for part in parts), *([stats] if flag("return_stats", return_stats) else [])
