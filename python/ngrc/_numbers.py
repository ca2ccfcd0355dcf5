"""Anything that numpy reads, as an array that the native module can read."""

from __future__ import annotations

import numbers
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[np.float64]

READ_IN_PLACE = (np.dtype(np.float64), np.dtype(np.float32))


def library_of(data: Any) -> str | None:
    """The library whose frame or Series this is. One that has not been imported cannot have made it."""
    for name in ("pandas", "polars"):
        library = sys.modules.get(name)
        if isinstance(data, (getattr(library, "DataFrame", ()), getattr(library, "Series", ()))):
            return name
    return data.style.library if type(data).__module__ == "ngrc._frames" else None


def _refuse_unread(data: Any, name: str) -> None:
    """Refuse what only stands for data, which numpy would misread or strip of its labels."""
    if isinstance(data, str):
        raise TypeError(f"{name} is the text {data!r}; pass the data itself, such as frame[[{data!r}]]")
    library, kind = type(data).__module__.partition(".")[0], type(data).__name__
    if (library, kind) == ("polars", "LazyFrame"):
        raise TypeError(f"{name} is a polars LazyFrame; pass {name}.collect()")
    if library in ("dask", "dask_expr") and kind in ("DataFrame", "Series"):
        raise TypeError(f"{name} is a Dask {kind}; fit it with ngrc.dask.fit(model, {name}), or pass {name}.compute()")


def converted(data: Any, name: str) -> Array:
    """An aligned float64 or float32 array. Masked values become NaN."""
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
        return np.require(array, array.dtype if array.dtype in READ_IN_PLACE else np.float64, ("A", "E"))
    except OverflowError as error:
        raise ValueError(f"{name} holds a number too large for float64; rescale it") from error
