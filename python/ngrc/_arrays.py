"""Users' data as batches of series, and results with the axes that it came with."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ngrc._numbers import READ_IN_PLACE, converted, library_of

if TYPE_CHECKING:
    from ngrc._numbers import Array


def holds_frames(*parts: Any) -> bool:
    """Whether any part is a frame, or a list that starts with one."""
    for part in parts:
        if part is None or type(part) is np.ndarray:
            continue
        if library_of(part[0] if isinstance(part, (list, tuple)) and part else part):
            return True
    return False


def as_numbers(data: Any, name: str) -> Array:
    """An aligned float64 or float32 array, copied only if it is neither. Masked values become NaN."""
    if type(data) is np.ndarray and data.dtype in READ_IN_PLACE and data.flags.aligned:
        return data
    if library_of(data):
        from ngrc._frames import read

        table = read(data, name, index=False)
        return table.values[:, 0] if table.style.flat else table.values
    return converted(data, name)


def as_float64(data: Any, name: str) -> Array:
    return as_numbers(data, name).astype(np.float64, copy=False)


def _holds_arrays(data: Any) -> bool:
    return isinstance(data, (list, tuple)) and len(data) > 0 and len(getattr(data[0], "shape", ())) > 0


def as_batch(data: Any, name: str) -> tuple[Array, int]:
    """Data shaped ``(batch, time, channels)``, and the number of axes that it came with."""
    if type(data) is not np.ndarray and _holds_arrays(data):
        series = _each_series(data, name)
        if len({array.shape for array in series}) > 1:
            raise ValueError(
                f"the series in {name} differ in shape; only fitting takes unequal lengths, "
                "so cut them to one length or pass them one at a time"
            )
        return np.concatenate(series), 3
    array = as_numbers(data, name)
    if array.ndim == 3:
        return array, 3
    if array.ndim not in (1, 2):
        raise ValueError(f"{name} has shape {array.shape}; pass (time,), (time, channels) or (batch, time, channels)")
    return array[None] if array.ndim == 2 else array[None, :, None], array.ndim


def as_series(data: Any, name: str) -> Array | list[Array]:
    """Like :func:`as_batch`, but a list may hold series of any lengths."""
    return _each_series(data, name) if _holds_arrays(data) else as_batch(data, name)[0]


def axes_of(data: Any) -> int:
    """The axes of data that has already been read."""
    if type(data) is np.ndarray:
        return data.ndim
    if _holds_arrays(data):
        return 3
    return 1 + axes_of(data[0]) if isinstance(data, list | tuple) and data else _ndim(data)


def _ndim(data: Any) -> int:
    # Numpy would copy a polars frame to count its axes.
    return len(data.shape) if hasattr(data, "shape") else int(np.ndim(data))


def _each_series(data: Any, name: str) -> list[Array]:
    series = [as_numbers(item, f"{name}[{index}]") for index, item in enumerate(data)]
    for array in series:
        if array.ndim == 1:
            raise ValueError(
                f"{name} is a list of 1-D arrays, which could be rows or series; pass np.stack({name}) "
                f"for the rows of one series, or [x[:, None] for x in {name}] for series of one channel"
            )
        if array.ndim != 2:
            raise ValueError(f"each series in {name} must be (time, channels), but one has shape {array.shape}")
    return [array[None] for array in series]


def with_axes(batch: Array, axes: int) -> Array:
    """A result with as many axes as its input had, as far as it has only one series and one column."""
    if axes == 3 or len(batch) > 1:
        return batch
    return batch[0, :, 0] if axes == 1 and batch.shape[2] == 1 else batch[0]
