"""The one place where users' data becomes arrays that the native module can read."""

from __future__ import annotations

import numbers
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[np.float64]

_READ_IN_PLACE = (np.dtype(np.float64), np.dtype(np.float32))


def library_of(data: Any) -> str | None:
    """The library whose frame or Series this is. One that has not been imported cannot have made it."""
    for name in ("pandas", "polars"):
        library = sys.modules.get(name)
        if isinstance(data, (getattr(library, "DataFrame", ()), getattr(library, "Series", ()))):
            return name
    return data.style.library if type(data).__module__ == "ngrc._frames" else None


def holds_frames(*parts: Any) -> bool:
    """Whether any part is a frame, or a list that starts with one."""
    for part in parts:
        if part is None or type(part) is np.ndarray:
            continue
        if library_of(part[0] if isinstance(part, (list, tuple)) and part else part):
            return True
    return False


def _refuse_unread(data: Any, name: str) -> None:
    """Refuse what only stands for data, which numpy would misread or strip of its labels."""
    if isinstance(data, str):
        raise TypeError(f"{name} is the text {data!r}; pass the data itself, such as frame[[{data!r}]]")
    library, kind = type(data).__module__.partition(".")[0], type(data).__name__
    if (library, kind) == ("polars", "LazyFrame"):
        raise TypeError(f"{name} is a polars LazyFrame; pass {name}.collect()")
    if library in ("dask", "dask_expr") and kind in ("DataFrame", "Series"):
        raise TypeError(f"{name} is a Dask {kind}; fit it with ngrc.dask.fit(model, {name}), or pass {name}.compute()")


def as_numbers(data: Any, name: str) -> Array:
    """An aligned float64 or float32 array, copied only if it is neither. Masked values become NaN."""
    if type(data) is np.ndarray and data.dtype in _READ_IN_PLACE and data.flags.aligned:
        return data
    if library_of(data):
        from ngrc._frames import read

        table = read(data, name, index=False)
        return table.values[:, 0] if table.style.flat else table.values
    _refuse_unread(data, name)
    if getattr(data, "requires_grad", False) is True:
        raise TypeError(
            f"{name} is a tensor that needs gradients, which numpy cannot carry; "
            "use ngrc.torch.NGReservoir, or pass tensor.detach()"
        )
    try:
        array = np.asanyarray(data)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array; give every row the same channels") from error
    except (TypeError, RuntimeError) as error:
        raise TypeError(f"numpy cannot read {name} ({error}); convert it to a float64 array") from error
    if array.dtype.kind not in "biuf":
        strays = (value for value in array.flat if not isinstance(value, numbers.Real | np.bool_))
        for stray in strays if array.dtype == object else [array.dtype]:
            raise TypeError(f"{name} must hold real numbers, but it holds {stray!r}; convert or drop that column")
    try:
        if hasattr(array, "mask"):
            array = np.ma.filled(array.astype(np.float64), np.nan)
        return np.require(array, array.dtype if array.dtype in _READ_IN_PLACE else np.float64, ("A", "E"))
    except OverflowError as error:
        raise ValueError(f"{name} holds a number too large for float64; rescale it") from error


def as_float64(data: Any, name: str) -> Array:
    return as_numbers(data, name).astype(np.float64, copy=False)


def _holds_arrays(data: Any) -> bool:
    return isinstance(data, (list, tuple)) and len(data) > 0 and len(getattr(data[0], "shape", ())) > 0


def as_batch(data: Any, name: str) -> tuple[Array, int]:
    """Data shaped ``(batch, time, channels)``, and the number of axes that it came with."""
    if _holds_arrays(data):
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
