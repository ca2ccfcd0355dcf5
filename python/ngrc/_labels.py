"""Frames on their way through the estimator: lined up as arrays going in, and labelled again coming out.

What a model remembers of them is JSON, kept beside the axes in ``NGRC._labels``: ``columns``, ``driver_columns``
and ``y_columns`` hold names, ``style`` and ``y_style`` a :class:`Style`, and ``clocks`` each series' :class:`Clock`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ngrc._arrays import as_batch, axes_of, holds_frames
from ngrc._frames import Style, Table, read, write
from ngrc._numbers import library_of
from ngrc._times import Clock, find, lay, steps_to

if TYPE_CHECKING:
    from ngrc._numbers import Array
    from ngrc._times import Stamps

    Labels = dict[str, Any]


class Laid(NamedTuple):
    """A table on its grid."""

    table: Table
    grid: Clock | None
    rows: Stamps | None
    """Where each of the table's rows lies, unless they are the grid's rows already."""

    def spread(self, values: Array, fill: float = np.nan) -> Array:
        if self.rows is None:
            return values
        spread = np.full((self.rows.max() + 1, values.shape[1]), fill)
        spread[self.rows] = values
        return spread


class Unpacked(NamedTuple):
    parts: list[Any]
    """The series, drivers, y and weights, with no frame left."""
    labels: Labels
    laid: list[Laid]


def clocks_of(labels: Labels) -> list[Clock | None]:
    return [clock and Clock(*clock) for clock in labels.get("clocks", [])]


def _each(data: Any, name: str) -> list[tuple[Any, str]]:
    if isinstance(data, list | tuple) and axes_of(data) == 3:
        return [(item, f"{name}[{index}]") for index, item in enumerate(data)]
    return [(data, name)]


def _tables(data: Any, name: str, columns: list[str] | None, time: str | None) -> list[tuple[Table, str]]:
    tables = []
    for item, label in _each(data, name):
        if not library_of(item):
            raise TypeError(f"{name} mixes frames and arrays, such as {label}; pass one kind")
        tables.append((read(item, label, columns, time), label))
        columns = columns or tables[0][0].style.names
    return tables


def _laid(tables: list[tuple[Table, str]], before: list[Clock | None], follows: bool) -> list[Laid]:
    if follows and before and len(before) != len(tables):
        raise ValueError(f"chunk holds {len(tables)} series, but the model was fitted to {len(before)}")
    laid: dict[int, Laid] = {}
    known = before[0] if before else None
    # The longest series knows the step best.
    for index in sorted(range(len(tables)), key=lambda index: -len(tables[index][0].values)):
        table, name = tables[index]
        earlier = before[index] if follows and before else None
        grid, rows = lay(table.clock, table.stamps, name, earlier or known) if table.clock else (None, None)
        if earlier and earlier.rule != "rows":
            if not (grid and table.timed):
                grid = earlier.advanced(len(table.values))
            elif absent := steps_to(earlier, grid, table.stamps.min(), name) - 1:
                rows = absent + (np.arange(len(table.values)) if rows is None else rows)
        known, laid[index] = known or grid, Laid(table, grid, rows)
    return [laid[index] for index in range(len(tables))]


def _beside(series: Laid, part: Table | Array, name: str, fill: float) -> Array:
    """What goes with a series, on its grid: by time if both have times, and otherwise row for row."""
    table, grid, rows = series
    if isinstance(part, Table) and part.timed and table.timed:
        assert grid is not None and part.clock is not None
        if rows is None and part.clock.family == grid.family and np.array_equal(part.stamps, table.stamps):
            return part.values
        length = len(table.values) if rows is None else int(rows.max()) + 1
        found = find(grid, grid.after(np.arange(1 - length, 1)), part.clock, part.stamps, name)
        if (found < 0).all():
            raise ValueError(f"{name} shares no time with the series; give it the same times")
        return np.where(found[:, None] < 0, fill, part.values[found])
    values = _in_time_order(part, name) if isinstance(part, Table) else part
    if len(values) != len(table.values):
        raise ValueError(f"{name} has {len(values)} rows, but the series has {len(table.values)}; pass a row for each")
    return series.spread(values, fill)


def _in_time_order(table: Table, name: str) -> Array:
    """The rows of a table that goes row for row with something that has no times."""
    if table.timed and not (table.stamps[1:] > table.stamps[:-1]).all():
        raise ValueError(f"{name} is not in time order, and the series has no times to match; sort both")
    return table.values


def unpack(known: Labels, name: str, parts: tuple[Any, ...]) -> Unpacked:
    """Turn the series, drivers, y and weights into arrays, with the columns and the step that are ``known``.

    A series named ``chunk`` goes on from the known times, and any that it passes over are gaps.
    """
    names = name, "history_drivers" if name == "history" else "drivers", "y", "sample_weight"
    labels: Labels = {}
    before, laid = clocks_of(known), []
    time = before[0].name if before and before[0] else None
    arrays = list(parts)
    if holds_frames(parts[0]):
        laid = _laid(_tables(parts[0], names[0], known.get("columns"), time), before, name == "chunk")
        style, time = laid[0].table.style, laid[0].grid.name if laid[0].grid else None
        labels = {"columns": style.names, "style": style, "clocks": [one.grid for one in laid]}
        arrays[0] = [one.spread(one.table.values) for one in laid]
    for place, key in enumerate(("driver_columns", "y_columns", None), 1):
        part, name = parts[place], names[place]
        if part is None or not (laid or holds_frames(part)):
            continue
        each: list[tuple[Any, str]]
        if holds_frames(part):
            each = _tables(part, name, known.get(key) if key else None, time)
            labels.update({key: each[0][0].style.names} if key else {})
            labels.update({"y_style": each[0][0].style} if key == "y_columns" else {})
        elif key is None and isinstance(parts[0], list | tuple):
            # One row of weights serves every series.
            each = [(as_batch(one, name)[0][0], name) for one in (part if axes_of(part) > 1 else [part] * len(laid))]
        else:
            each = [(one, label) for item, label in _each(part, name) for one in as_batch(item, label)[0]]
        if not laid:
            arrays[place] = [_in_time_order(*one) for one in each]
        elif len(each) != len(laid):
            raise ValueError(f"{name} holds {len(each)} series, but {names[0]} holds {len(laid)}")
        else:
            fill = np.nan if key else 0.0
            arrays[place] = [_beside(one, *other, fill) for one, other in zip(laid, each, strict=True)]
    return Unpacked(arrays, labels, laid)


def followed(known: Labels, found: Labels, series: Any) -> Labels:
    """The labels once ``partial_fit`` has taken ``series``, as the native module reads it."""
    clocks = found.get("clocks") if any(found.get("clocks", [])) else None
    lengths = [one.shape[-2] for one in series]
    pairs = zip(clocks_of(known), lengths, strict=True)
    return {**known, "clocks": clocks or [clock and clock.advanced(rows) for clock, rows in pairs]}


def plans(drivers: Any, known: Labels, start: Labels, rows: int) -> tuple[Array, int]:
    """The drivers over a forecast that needs ``rows`` of them, as :func:`as_batch` gives them."""
    grids = clocks_of(start) or [None]
    tables = _tables(drivers, "drivers", known.get("driver_columns"), grids[0].name if grids[0] else None)
    if len(grids) != len(tables) and 1 not in (len(grids), len(tables)):
        raise ValueError(f"drivers holds {len(tables)} series, but the history holds {len(grids)}")
    chosen = []
    for index in range(max(len(grids), len(tables))):
        grid, (table, name) = grids[index % len(grids)], tables[index % len(tables)]
        if grid and grid.rule != "rows" and table.clock and table.timed:
            wanted = grid.after(np.arange(1, rows + 1))
            found = find(grid, wanted, table.clock, table.stamps, name)
            if (found < 0).any():
                raise ValueError(
                    f"{name} has no row for {grid.spell(wanted[found.argmin()])}, which the forecast needs; "
                    "add it, or pass a shorter horizon"
                )
            chosen.append(table.values[found])
        else:
            chosen.append(_in_time_order(table, name)[:rows])
    return as_batch(chosen, "drivers")[0], axes_of(drivers)


def one_step(known: Labels, history: Any, history_drivers: Any, drivers: Any) -> tuple[Any, Any, Any]:
    """A history, its drivers and the next row's drivers as arrays, with the axes that they came with."""
    (series, past, *_), start, laid = unpack(known, "history", (history, history_drivers, None, None))
    if holds_frames(drivers) and axes_of(drivers) > 1:
        plan, axes = plans(drivers, known, start, 1)
        drivers = plan if axes == 3 or len(plan) > 1 else plan[0]
    return series[0] if laid and axes_of(history) < 3 else series, past, drivers


def ahead(batch: Array, start: Labels, axes: int) -> Any:
    """Forecasts as frames that go on from ``start``. A batch is a list."""
    style, grids, steps = Style(*start["style"]), clocks_of(start), np.arange(1, batch.shape[1] + 1)
    frames = []
    for index, values in enumerate(batch):
        grid = grids[index % len(grids)]
        frames.append(write(values, style, grid, None if grid is None else grid.after(steps)))
    return frames if axes == 3 else frames[0]


def output_style(known: Labels, given: Style, outputs: int) -> Style:
    """That of predictions for a frame in the ``given`` style."""
    if known["y_axes"] is None:
        return given
    flat = known["y_axes"] == 1
    usual = Style("", flat, ["y"] if flat else [f"y{index}" for index in range(outputs)])
    return Style(*known.get("y_style", usual))._replace(library=given.library)


def predictions(native: Any, known: Labels, given: Any, given_drivers: Any) -> Any:
    """A frame for each series, with a row for each of its rows as they stood."""
    frames, unpacked = [], unpack(known, "series", (given, given_drivers, None, None))
    for index, (table, _, rows) in enumerate(unpacked.laid):
        series, drivers = (part and part[index][None] for part in unpacked.parts[:2])
        values = native.predict((series, drivers, None, None))[0]
        style = output_style(known, table.style, values.shape[1])
        frames.append(write(values if rows is None else values[rows], style, table.clock, table.stamps))
    return frames if axes_of(given) == 3 else frames[0]
