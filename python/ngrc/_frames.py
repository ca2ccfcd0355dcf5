"""One pandas or polars frame as numbers, names and times, and back."""

from __future__ import annotations

import datetime
import re
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from ngrc._numbers import converted, library_of
from ngrc._times import Clock

if TYPE_CHECKING:
    from ngrc._numbers import Array
    from ngrc._times import Stamps

_PIECE = 1 << 13


class Style(NamedTuple):
    """What it takes to give back the same kind of frame. It is plain JSON."""

    library: str
    flat: bool
    """A Series."""
    keys: list[Any]
    """The columns' labels, which in pandas need not be text."""

    @property
    def names(self) -> list[str] | None:
        return None if self.flat and self.keys[0] in (None, "") else [str(key) for key in self.keys]


@dataclass(frozen=True)
class Table:
    """A frame's rows as they stood. The estimator takes one in place of a frame."""

    values: Array
    style: Style
    clock: Clock | None
    stamps: Stamps

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[: 1 if self.style.flat else 2]

    @property
    def timed(self) -> bool:
        return self.clock is not None and self.clock.rule != "rows"


def _key(label: Any) -> Any:
    return int(label) if isinstance(label, int | np.integer) else None if label is None else str(label)


def _zone(zone: Any) -> str:
    """A zone's name in the time zone database, or else its offset."""
    if key := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(key)
    if path := re.search(r"tzfile\('(?:.*zoneinfo/)?([^/].*)'\)", str(zone)):
        return path[1]
    if zone.utcoffset(None) is None:
        raise ValueError(f"the time zone {zone} has no name; use tz_convert with one, such as 'Europe/Paris'")
    return datetime.time(tzinfo=zone).isoformat()[8:].replace("+00:00", "UTC")


def _pandas_times(times: Any, in_index: bool) -> tuple[Clock, Stamps]:
    import pandas as pd

    index, name = pd.Index(times), _key(times.name)
    if isinstance(index, pd.PeriodIndex):
        stamps = np.where(index.isna(), np.nan, index.asi8) if index.hasnans else index.asi8
        return Clock(name, in_index, "int64", period=str(index.dtype)), stamps
    if index.dtype.kind == "m":
        stamps = pd.TimedeltaIndex(index).to_numpy()
    elif index.dtype.kind in "iuf":
        stamps = (
            index.to_numpy(float, na_value=np.nan) if index.dtype.kind == "f" or index.hasnans else index.astype("i8")
        )
        stamps = np.asarray(stamps)
    else:
        index = index if isinstance(index, pd.DatetimeIndex) else pd.DatetimeIndex(index.to_numpy())
        stamps = (index.tz_convert(None) if index.tz else index).to_numpy()
        return Clock(name, in_index, stamps.dtype.name, index.tz and _zone(index.tz)), stamps
    return Clock(name, in_index, stamps.dtype.name), stamps


def _holds_times(column: Any) -> bool:
    """For a pandas column or index."""
    import pandas as pd

    dates = column.dtype == object and pd.api.types.infer_dtype(column) in ("date", "datetime")
    return bool(dates or column.dtype.kind in "Mm" or isinstance(column.dtype, pd.PeriodDtype))


def _index_times(index: Any, name: str) -> tuple[Clock, Stamps]:
    if index.nlevels > 1:
        raise TypeError(
            f"{name} has a MultiIndex, so it may hold several series; pass a list of them, "
            f"such as [part.droplevel(0) for _, part in {name}.groupby(level=0)]"
        )
    if _holds_times(index) or index.dtype.kind == "f" or (index.dtype.kind in "iu" and index.name is not None):
        return _pandas_times(index, True)
    if index.dtype.kind not in "iu" and len(index):
        raise TypeError(
            f"the index of {name} holds {index[0]!r}, which is no time; convert it with pd.to_datetime, "
            "or drop it with reset_index(drop=True)"
        )
    # Unnamed whole numbers are what filtering and joining leave behind, so they order nothing.
    step = getattr(index, "step", None)
    if step is None:
        spans = np.diff(index.to_numpy(np.int64))
        step = int(spans[0]) if len(spans) and (spans == spans[0]).all() else int((spans > 0).all())
    step, last = (step, int(index[-1])) if step > 0 and len(index) else (1, len(index) - 1)
    return Clock(None, True, "int64", rule="rows", step=step, last=last), index


def _time_column(frame: Any, library: str, name: str, time: str | None) -> Any:
    if library == "pandas":
        native = frame.to_native()
        if _holds_times(native.index):
            return None
        found = [key for key, dtype in native.dtypes.items() if dtype.kind not in "biuf" and _holds_times(native[key])]
    else:
        found = [key for key, dtype in frame.schema.items() if dtype in (nw.Datetime, nw.Date, nw.Duration)]
    if time is not None and time in frame.columns and (time in found or frame.schema[time].is_numeric()):
        return time
    if len(found) > 1:
        raise ValueError(f"{name} has times in the columns {listed(found)}; keep one of them")
    return found[0] if found else None


def _numbers(column: Any, name: str) -> Array:
    if column.dtype.is_numeric() or column.dtype == nw.Boolean:
        return np.asarray((column if column.dtype == nw.Float64 else column.cast(nw.Float64)).to_numpy(), np.float64)
    label = f"column {column.name!r} of {name}"
    if column.dtype == nw.Object:
        return converted(np.where(column.is_null().to_numpy(), np.nan, column.to_numpy()), label)
    if column.null_count() == len(column):
        return np.full(len(column), np.nan)
    kind = "text" if column.dtype in (nw.String, nw.Categorical, nw.Enum) else str(column.to_native().dtype)
    raise TypeError(
        f"{label} holds {kind}, such as {column.drop_nulls()[0]!r}; convert it to numbers or dates, or drop it"
    )


def _rows(columns: list[Array]) -> Array:
    """The engine reads rows faster than columns, by more than this copy costs. Its pieces stay in the cache."""
    rows = np.empty((len(columns[0]), len(columns)))
    for at in range(0, len(rows), _PIECE):
        np.stack([column[at : at + _PIECE] for column in columns], 1, out=rows[at : at + _PIECE])
    return rows


def listed(names: Any) -> str:
    return ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")


def read(data: Any, name: str, columns: list[str] | None = None, time: str | None = None, index: bool = True) -> Table:
    """The ``columns`` of a frame or Series, or all but its times. The column ``time`` holds times even if numeric."""
    if isinstance(data, Table):
        return data
    library = library_of(data)
    assert library is not None
    flat = isinstance(data, sys.modules[library].Series)
    native = data.to_frame() if flat else data
    if library == "pandas" and not native.columns.is_unique:
        raise ValueError(f"{name} has the column {native.columns[native.columns.duplicated()][0]!r} twice; rename one")
    frame = nw.from_native(native, eager_only=True)
    time_key = None if flat else _time_column(frame, library, name, time)
    keys = [key for key in frame.columns if key != time_key]
    style = Style(library, flat, [_key(data.name)] if flat else [_key(key) for key in keys])
    if columns is not None and style.names is not None:
        places = {label: place for place, label in enumerate(style.names)}
        if absent := [column for column in columns if column not in places]:
            raise ValueError(f"{name} lacks the column {listed(absent)}; it has {listed(style.names)}")
        keys = [keys[places[column]] for column in columns]
        style = style._replace(keys=[style.keys[places[column]] for column in columns])
    if not keys:
        raise ValueError(f"{name} has no column of numbers")

    if library == "pandas" and keys == frame.columns and (native.dtypes == np.float64).all():
        values = native.to_numpy()
        values = values if values.flags.c_contiguous else _rows(list(values.T))
    else:
        values = _rows([_numbers(frame.get_column(key), name) for key in keys])

    if time_key is not None and library == "pandas":
        return Table(values, style, *_pandas_times(native[time_key], False))
    if time_key is not None:
        stamps, zone = native[time_key].to_numpy(), getattr(frame.schema[time_key], "time_zone", None)
        stamps = stamps.astype({"i": "i8", "u": "i8", "f": "f8"}.get(stamps.dtype.kind, stamps.dtype), copy=False)
        return Table(values, style, Clock(time_key, False, stamps.dtype.name, zone), stamps)
    if library == "pandas" and index:
        return Table(values, style, *_index_times(native.index, name))
    return Table(values, style, None, np.empty(0))


def paired(forecast: Any, truth: Any) -> tuple[Array, Array]:
    """The values of two frames to be scored. Columns go by name if the truth has them all, and dates must agree."""
    ours, theirs = (
        read(data, name, index=hasattr(data, "index") and _holds_times(data.index))
        for data, name in ((forecast, "forecast"), (truth, "truth"))
    )
    if ours.clock and theirs.clock and ours.clock.family == theirs.clock.family:
        rows = min(len(ours.stamps), len(theirs.stamps))
        for row in np.flatnonzero(ours.stamps[:rows] != theirs.stamps[:rows])[:1]:
            raise ValueError(
                f"row {row} of forecast is at {ours.clock.spell(ours.stamps[row])}, but that of truth is at "
                f"{theirs.clock.spell(theirs.stamps[row])}; give them the same times, or pass arrays"
            )
    names, others = ours.style.names, theirs.style.names
    if names and others and names != others and set(names) <= set(others):
        return ours.values, theirs.values[:, [others.index(name) for name in names]]
    return ours.values, theirs.values


def write(values: Array, style: Style, clock: Clock | None, stamps: Stamps | None) -> Any:
    """The frame of ``values``, shaped ``(time, channels)``, at those times."""
    try:
        library = __import__(style.library)
    except ModuleNotFoundError as error:
        message = f"this model was fitted to a {style.library} frame; install it with: pip install {style.library}"
        raise ModuleNotFoundError(message, name=error.name) from error
    if style.library == "polars":
        columns = [library.Series(str(key or ""), column) for key, column in zip(style.keys, values.T, strict=True)]
        if clock is None or clock.rule == "rows":
            return columns[0] if style.flat else library.DataFrame(columns)
        assert stamps is not None
        # Polars has no unit of seconds.
        coarse = stamps.dtype.name.endswith("[s]")
        times = library.Series(clock.name or "time", stamps.astype(f"{stamps.dtype.kind}8[ms]") if coarse else stamps)
        if clock.zone:
            times = times.dt.replace_time_zone("UTC").dt.convert_time_zone(clock.zone)
        return library.DataFrame([times, *columns])

    index = None
    if clock is not None and clock.period:
        index = library.PeriodIndex.from_ordinals(stamps, freq=library.PeriodDtype(clock.period).freq, name=clock.name)
    elif clock is not None:
        index = library.Index(stamps, name=clock.name)
        index = (
            index.tz_localize("UTC").tz_convert(clock.tzinfo() if clock.zone[0] in "+-" else clock.zone)
            if clock.zone
            else index
        )
    if style.flat:
        return library.Series(values[:, 0], index, name=style.keys[0])
    if clock is None or clock.in_index:
        return library.DataFrame(values, index, style.keys)
    frame = library.DataFrame(values, columns=style.keys)
    frame.insert(0, clock.name, index)
    return frame
