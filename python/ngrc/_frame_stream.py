"""A stream that knows its columns and the time."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ngrc._arrays import as_float64, holds_frames
from ngrc._frames import Table, read, write
from ngrc._labels import ahead, clocks_of, output_style, plans
from ngrc._numbers import library_of
from ngrc._times import steps_to
from ngrc.stream import Stream

if TYPE_CHECKING:
    from ngrc import _core
    from ngrc._labels import Labels
    from ngrc._numbers import Array


class FrameStream(Stream):
    __slots__ = ("_known", "_lag", "_start", "_steps")

    def __init__(self, native: _core.Live, axes: int, known: Labels, start: Labels, driver_lag: int) -> None:
        super().__init__(native, axes)
        self._known, self._start, self._lag, self._steps = known, start, driver_lag, 0

    def step(self, x: Any, drivers: Any = None, next_drivers: Any = None) -> Any:
        row = self._native.step(x, drivers, next_drivers)
        if row is None:
            return self._converted_step(x, drivers, next_drivers)
        self._steps += 1
        return row[0] if self._axes == 1 and len(row) == 1 else row

    def _now(self) -> Labels:
        return {**self._start, "clocks": [clock and clock.advanced(self._steps) for clock in clocks_of(self._start)]}

    def _row(self, data: Any, name: str, key: str) -> tuple[Array | None, Table | None]:
        if not library_of(data):
            return None if data is None else as_float64(data, name).flatten(), None
        if _is_pandas_row(data):
            data = data.to_frame().T.infer_objects()
        elif len(data.shape) == 1 and len(data) > 1:
            return as_float64(data, name).flatten(), None
        clock = next(iter(clocks_of(self._start)), None)
        table = read(data, name, self._known.get(key) or self._start.get(key), clock.name if clock else None)
        if len(table.values) != 1:
            raise ValueError(f"{name} has {len(table.values)} rows, but a step takes one")
        return table.values[0].astype(float), table

    def _converted_step(self, x: Any, drivers: Any, next_drivers: Any) -> Any:
        values, table = self._row(x, "x", "columns")
        given = {"drivers": drivers, "next_drivers": next_drivers}
        others = [self._row(data, name, "driver_columns")[0] for name, data in given.items()]
        if table is None:
            return self.step(values, *others)
        grid = next(iter(clocks_of(self._now())), None)
        timed = grid is not None and grid.rule != "rows" and table.timed
        if grid and table.clock and timed:
            absent = steps_to(grid, table.clock, table.stamps[0], "x") - 1
            if absent and drivers is not None:
                raise ValueError(
                    f"x passes over {grid.spell(grid.after([1])[0])}; step with NaN and that row's drivers"
                )
            for _ in range(absent):
                self.step(np.full(table.values.shape[1], np.nan))
        row = np.atleast_1d(self.step(values, *others))
        style = output_style(self._known, table.style, len(row))
        grid = next(iter(clocks_of(self._now())), None)
        if grid and (timed or style.library == self._start["style"][0]):
            frame = write(row[None], style, grid, grid.after([int(self._known["y_axes"] is None)]))
        else:
            frame = write(row[None], style, None, None)
        return frame.iloc[0] if _is_pandas_row(x) else frame

    def _plan(self, drivers: Any, horizon: int) -> Array:
        if holds_frames(drivers):
            return plans(drivers, self._known, self._now(), horizon - self._lag)[0]
        return super()._plan(drivers, horizon)

    def _shaped(self, batch: Array) -> Any:
        return ahead(batch, self._now(), self._axes) if "style" in self._start else super()._shaped(batch)


def _is_pandas_row(data: Any) -> bool:
    """Whether a Series runs across columns, as ``frame.iloc[0]`` does, and not along time."""
    return (
        library_of(data) == "pandas"
        and data.ndim == 1
        and (len(data) > 1 or (data.index.dtype.kind == "O" and isinstance(data.index[0], str)))
    )
