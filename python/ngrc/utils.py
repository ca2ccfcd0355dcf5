"""Splitting and scaling data for a graph."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from ngrc import _core
from ngrc._arguments import choice, flag, integer
from ngrc._arrays import as_batch, with_axes

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ngrc._numbers import Array

__all__ = ["denormalize_data", "normalize_data", "prepare_esn_data"]

_STATISTICS = {
    "minmax": ("min", "range"),
    "standard": ("mean", "std"),
    "noncentered": ("scale",),
    "meanpreserving": ("mean", "maxdev"),
}


def _statistics(data: Array, method: str, name: str = "data") -> dict[str, Array]:
    if not data.size:
        raise ValueError(f"data is empty, with shape {data.shape}; pass at least one row")
    low, high, mean, deviation = np.array(_core.statistics(data, name))[:, None, None]
    if method == "minmax":
        *shift, spread = low, high - low
    elif method == "noncentered":
        shift, spread = [], np.maximum(-low, high)
    elif method == "standard":
        rows = data.shape[0] * data.shape[1]
        *shift, spread = mean, deviation * np.sqrt(rows / max(rows - 1, 1))
    else:
        *shift, spread = mean, np.maximum(high - mean, mean - low)
    return dict(zip(_STATISTICS[method], [*shift, np.where(spread == 0, 1.0, spread)], strict=True))


def _rescaled(data: Array, method: str, stats: dict[str, Array], undo: bool = False) -> Array:
    names, channels = _STATISTICS[method], data.shape[2]
    if not all(name in (stats or ()) and np.size(stats[name]) == channels for name in names):
        raise ValueError(f"for {method!r}, stats must hold {names}, with a value for each of {channels} channels")
    *given, spread = (np.ravel(stats[name]).tolist() for name in names)
    shift, ones = given[0] if given else [0] * channels, [1] * channels
    offset = shift if method == "meanpreserving" else [-1 if method == "minmax" else 0] * channels
    terms = shift, [value / 2 for value in spread] if method == "minmax" else spread, ones, offset
    return _core.rescale(data, terms[::-1] if undo else terms)[0]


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
    (batch, axes), method = as_batch(data, "data"), choice("method", method, tuple(_STATISTICS))
    stats = _statistics(batch, method) if stats is None else stats
    return with_axes(_rescaled(batch, method, stats), axes), stats


def denormalize_data(data: ArrayLike, method: str, stats: dict[str, Array]) -> Array:
    """Undo :func:`normalize_data`, or the scaling in :func:`prepare_esn_data`."""
    batch, axes = as_batch(data, "data")
    return with_axes(_rescaled(batch, choice("method", method, tuple(_STATISTICS)), stats, undo=True), axes)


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
    (batch, axes), method = as_batch(data, "data"), choice("norm_method", norm_method, tuple(_STATISTICS))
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
    stats = _statistics(batch[:, start:end], method, f"data[{start}:{end}]") if flag("normalize", normalize) else None
    spans = (first, start), (start, end), (start + 1, end + 1), (end + 1 - warmup, end + 1), (end + 1, stop)
    parts = [batch[:, low:high] for low, high in spans]
    parts = [part.astype(float, copy=False) if stats is None else _rescaled(part, method, stats) for part in parts]
    return *(with_axes(part, axes) for part in parts), *([stats] if flag("return_stats", return_stats) else [])
