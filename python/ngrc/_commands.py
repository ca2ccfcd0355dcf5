"""What each of the command's verbs does."""

from __future__ import annotations

import csv
import io
import os
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ngrc import _frames, _labels, _tables
from ngrc._store import load
from ngrc.estimator import NGRC, Backtest

if TYPE_CHECKING:
    from ngrc._frames import Table
    from ngrc._numbers import Array

_SETTINGS = ("k", "s", "p", "alpha", "driver_lag")
_MOST_PANELS = 8


def _model(options: Namespace) -> NGRC:
    """The saved model, whose columns then serve as the options', or else one to fit."""
    given = {name: getattr(options, name) for name in _SETTINGS if getattr(options, name) is not None}
    if getattr(options, "model", None) is None:
        return NGRC(**given)
    if given:
        raise ValueError(f"--{next(iter(given)).replace('_', '-')} has no effect on a saved model; leave it out")
    model = load(options.model)
    if not isinstance(model, NGRC) or model._labels["y_axes"]:
        raise ValueError(
            f"{options.model} is not an NGRC that forecasts; use it from Python, or make one with ngrc fit"
        )
    for option, key in (("columns", "columns"), ("drivers", "driver_columns")):
        given_names, known = getattr(options, option), model._labels.get(key) or []
        if set(given_names) <= set(known) and len(given_names) in (0, len(known)):
            setattr(options, option, known)
        elif known and (
            len(given_names) != len(known)
            or any(name in known and name != own for name, own in zip(given_names, known, strict=True))
        ):
            raise ValueError(f"--{option} must stand for the model's {_frames.listed(known)}, in that order")
    return model


def _data(options: Namespace) -> tuple[Table, Table | None, Table | None]:
    """The series and its drivers, and then the drivers' rows after the series' last value."""
    frame, time = _tables.read(options)
    frame = frame if time is None else frame.sort(time)
    columns = [name for name in frame.columns if name != time and name not in options.drivers]
    series = _frames.read(frame, options.file, columns, time)
    if not options.drivers:
        return series, None, None
    end = int(np.flatnonzero(~np.isnan(series.values).all(1)).max(initial=0)) + 1
    drivers = _frames.read(frame, options.file, options.drivers, time)
    return _part(series, slice(end)), _part(drivers, slice(end)), _part(drivers, slice(end, None))


def _part(table: Table, rows: slice) -> Table:
    return replace(table, values=table.values[rows], stamps=table.stamps[rows])


def _inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def _csv(names: list[str], columns: list[pl.Series]) -> bytes:
    header = io.StringIO()
    csv.writer(header).writerow(map(_inert, names))
    frame = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    zone = "%:z" if getattr(columns[0].dtype, "time_zone", None) else ""
    body = frame.write_csv(include_header=False, datetime_format="%Y-%m-%d %H:%M:%S%.f" + zone)
    return (header.getvalue().removesuffix("\r\n") + "\n" + body).encode()


def _picture(path: str, panels: int, draw: Callable[[Any, int, Any], object]) -> bytes:
    from ngrc import plot  # isort: skip
    from matplotlib.figure import Figure

    figure, out = Figure(figsize=(9, 1.5 + 2 * panels), layout="constrained"), io.BytesIO()
    for index, ax in enumerate(figure.subplots(panels, sharex=True, squeeze=False)[:, 0]):
        draw(plot, index, ax)
        ax.label_outer()
        ax.get_legend().set_visible(index == 0)
    figure.savefig(out, format=Path(path).suffix[1:].lower() or "png", dpi=120)
    return out.getvalue()


def _deliver(options: Namespace, table: bytes, picture: bytes | None) -> None:
    """No file is replaced until all have been written in full."""
    files = [(name, data) for name, data in ((options.output, table), (options.plot, picture)) if name and data]
    folders, moves = [], []
    try:
        for name, data in files:
            if os.path.exists(name) and not os.path.isfile(name):
                # A pipe or a device cannot be replaced.
                Path(name).write_bytes(data)
                continue
            path = Path(name).resolve()
            folders.append(tempfile.mkdtemp(prefix=".ngrc-", dir=path.parent))
            with open(draft := Path(folders[-1], "draft"), "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if path.exists():
                shutil.copymode(path, draft)
            moves.append((name, draft, path))
        for name, draft, path in moves:  # noqa: B007 (an error names the file)
            draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, name) from error
    finally:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
    if not options.output:
        sys.stdout.buffer.write(table)


def forecast(options: Namespace) -> None:
    model = _model(options)
    series, drivers, plan = _data(options)
    given: dict[str, Any] = {"history": series, "history_drivers": drivers}
    if plan is not None and not len(plan.values):
        if options.horizon > (model._lag() if options.model else model.driver_lag):
            raise ValueError("the drivers' future is missing; add rows that hold the drivers and leave the rest empty")
        plan = None
    if options.model is None:
        model, given = model.fit(series, drivers=drivers), {}
    ahead = model.forecast(options.horizon, drivers=plan, **given)
    bounds = None
    if options.interval is not None:
        bounds = model.forecast_interval(options.horizon, coverage=options.interval, drivers=plan, **given)
    channels = ahead.columns[series.timed :]
    names, columns = ahead.columns[: series.timed], ahead.get_columns()[: series.timed]
    for name in channels:
        for suffix, frame in zip(("", "_lower", "_upper"), (ahead, *(bounds or ())), strict=False):
            names.append(name + suffix)
            columns.append(frame[name])

    def draw(plot: Any, channel: int, ax: Any) -> None:
        time = ahead.columns[0] if series.timed else None
        ours, *band = (_frames.read(frame, "forecast", time=time) for frame in (ahead, *(bounds or ())))
        recent = _part(series, slice(-max(4 * options.horizon, 50), None))
        plot.forecast(ours, interval=band or None, history=recent, channel=channel, ax=ax)

    panels = min(len(channels), _MOST_PANELS)
    _deliver(options, _csv(names, columns), options.plot and _picture(options.plot, panels, draw))


def fit(options: Namespace) -> None:
    model = _model(options)
    series, drivers, _ = _data(options)
    model.fit(series, drivers=drivers).save(options.output)
    print(model.summary())


def _rmse(forecasts: Array, truth: Array, axis: Any) -> Array:
    """Over the values that the truth has. A forecast that diverged is infinitely wrong."""
    known = ~np.isnan(truth)
    errors = np.where(known, np.where(np.isnan(forecasts), np.inf, forecasts - truth), 0)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.hypot.reduce(errors, axis) / np.sqrt(known.sum(axis)))


def backtest(options: Namespace) -> None:
    model, horizon = _model(options), options.horizon
    table, table_drivers, _ = _data(options)
    known = model._labels if options.model else {}
    (series,), drivers = _labels.unpack(known, "series", (table, table_drivers, None, None)).parts[:2]
    split = round(len(series) * (1 - options.holdout))
    if len(series) - split < horizon:
        raise ValueError(f"only {len(series) - split} rows are held out; raise --holdout, or lower --horizon")

    def driven(start: int, stop: int | None = None) -> Array | None:
        return None if drivers is None else drivers[0][start:stop]

    if options.model is None:
        model.fit(series[:split], drivers=driven(0, split))
    linear = NGRC(p=1, driver_lag=model._lag()).fit(series[:split], drivers=driven(0, split))
    # Both start from the same rows: those that the one with the longer window can start from.
    reach, longer = max(((one.k_ - 1) * one.s_ + 1, index) for index, one in enumerate((model, linear)))
    first = max(split - reach, 0)
    test = (model, linear)[longer].backtest(series[first:], horizon, drivers=driven(first))
    origins = test.origins[:, 1] + first
    tests: dict[str, Backtest] = {}
    for name, one in (("ngrc", model), ("linear", linear)):
        forecasts = np.stack(
            [
                one.forecast(
                    horizon,
                    history=series[:row],
                    history_drivers=driven(0, row),
                    drivers=driven(row, row + horizon),
                    on_divergence="nan",
                )
                for row in origins
            ]
        )
        tests[name] = test._replace(forecasts=forecasts, rmse=_rmse(forecasts, test.truth, 0))
    guesses = [one.forecasts for one in tests.values()] + [series[origins - 1, None]]
    width, names = series.shape[1], table.style.names or []
    errors = [
        _rmse(np.broadcast_to(one, test.truth.shape).reshape(-1, width), test.truth.reshape(-1, width), 0)
        for one in guesses
    ]
    columns = [pl.Series(list(map(_inert, names))), pl.Series([len(origins)] * width), *map(pl.Series, errors)]
    picture = options.plot and _picture(options.plot, 1, lambda plot, _, ax: plot.error(tests, ax=ax))
    _deliver(options, _csv(["column", "forecasts", "ngrc_rmse", "linear_rmse", "last_value_rmse"], columns), picture)


def info(options: Namespace) -> None:
    model = load(options.model)
    print(model.summary())
    labels = model._labels if isinstance(model, NGRC) else {}
    for title, key in (("columns", "columns"), ("drivers", "driver_columns"), ("infers", "y_columns")):
        if labels.get(key):
            print(f"{title:12}{_frames.listed(labels[key])}")
    for clock in _labels.clocks_of(labels)[:1]:
        if clock and clock.rule != "rows":
            last, following = map(clock.spell, clock.after([0, 1]))
            print(f"{'times':12}up to {last}, and next {following}")
