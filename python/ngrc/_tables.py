"""The command's input: a file as a polars frame of the columns that were asked for."""

from __future__ import annotations

import io
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ngrc import _cells, _sheet
from ngrc._frames import listed

# A first column of numbers under one of these names is the time, and not a channel.
_TIME_NAME = re.compile(r"t|(?i:(time|timestamp|date|datetime|year|month|step|index|unnamed: 0)( ?[(\[].*)?|)")
_MISSING = f"(?i)^({'|'.join(map(re.escape, _cells.MISSING))})$"


def read(options: Namespace) -> tuple[pl.DataFrame, str | None]:
    """The frame, and the name of its time column."""
    frame, time = _table(options)
    if options.date_format and time is None:
        raise ValueError("--date-format found no column of dates; name it with --time")
    values = [_with_gaps(column, options.missing) for column in frame if column.name != time]
    return frame.with_columns(values), time


def _with_gaps(column: pl.Series, missing: list[str]) -> pl.Series:
    """A number that marks a gap does so however it is spelt or stored."""
    if not (missing and column.dtype.is_numeric()):
        return column
    column = column if column.dtype.is_float() else column.cast(pl.Float64)
    marks = pl.Series(missing).cast(pl.Float64, strict=False).cast(column.dtype).drop_nulls()
    return column.set(column.is_in(marks.to_list()).fill_null(False), None)


def _table(options: Namespace) -> tuple[pl.DataFrame, str | None]:
    data = sys.stdin.buffer.read() if options.file == "-" else Path(options.file).read_bytes()
    if data.startswith(b"\x93NUMPY"):
        frame = _array(np.load(io.BytesIO(data), allow_pickle=False))
    elif data.startswith(b"PAR1"):
        frame = pl.read_parquet(data).drop("__index_level_0__" if options.time else [], strict=False)
    elif data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise ValueError(f"{options.file} is a workbook or an archive; save or unpack it as CSV")
    else:
        return _text_table(data, options)
    dated = [name for name, dtype in frame.schema.items() if dtype.is_temporal()]
    time = _time_name(frame.columns, dated, options)
    wanted = _wanted(frame.columns, [time or ""], options)
    if time is None or options.no_time:
        _check_untimed([column for column in frame if column.dtype.is_numeric()], frame.columns, wanted, options)
        return frame.select(wanted), None
    frame = frame.select(time, *wanted)
    if frame[time].dtype == pl.String:
        frame = frame.with_columns(_times(frame[time], options))
    return frame, time


def _array(array: Any) -> pl.DataFrame:
    from ngrc._arrays import as_batch

    batch = as_batch(array, "the array")[0]
    if len(batch) != 1:
        raise ValueError(f"the array has shape {array.shape}; the command takes one series, as (time, channels)")
    return pl.DataFrame({f"x{index}": column for index, column in enumerate(batch[0].T)})


def _present(names: list[str], asked: list[str], remedy: str = "") -> list[str]:
    if absent := [name for name in asked if name not in names]:
        raise ValueError(f"the file has no column {listed(absent)}; it has {listed(names)}{remedy}")
    return asked


def _time_name(names: list[str], dated: list[str], options: Namespace) -> str | None:
    if options.time:
        return _present(names, [options.time])[0]
    if len(dated) > 1:
        raise ValueError(f"the columns {listed(dated)} all hold times; choose one with --time")
    taken = options.columns + options.drivers
    first = [name for name in names[:1] if _TIME_NAME.fullmatch(name) and name not in taken and len(names) > 1]
    return next(iter(dated + first), None)


def _wanted(names: list[str], times: list[str], options: Namespace) -> list[str]:
    others = [name for name in names if name not in (*times, *options.drivers, "", "Unnamed: 0", "__index_level_0__")]
    remedy = ", and --columns can list the model's under those names" if getattr(options, "model", None) else ""
    wanted = _present(names, (options.columns or others) + options.drivers, remedy)
    if twice := [name for name in wanted if (wanted + times).count(name) > 1]:
        raise ValueError(f"the column {twice[0]!r} comes twice; rename one, or give it one role")
    if len(wanted) == len(options.drivers):
        raise ValueError(f"the file has no column to forecast beside {listed(names)}")
    return wanted


def _text_table(data: bytes, options: Namespace) -> tuple[pl.DataFrame, str | None]:
    rows, text = _sheet.cells_of(data, options)
    filled = rows.select(pl.sum_horizontal(pl.all() != "")).to_series().to_numpy()
    if not filled.any():
        raise ValueError(f"{options.file} is empty")
    top = np.flatnonzero(filled)[: _sheet.TOP]
    unsplit = rows.to_series()[top[len(top) // 2 :]].str.contains(r"\d[;\t|]|[,:/-].*,|\.\d+,|\d +[-+\d]").all()
    if rows.width == 1 and unsplit and not options.separator:
        raise ValueError(
            f"the rows, such as {rows.item(int(top[-1]), 0)!r}, do not split into the same columns; "
            "correct any with a cell too many, or pass --separator"
        )
    header, start = _sheet.header_of(rows[top].rows(), top, options)
    if header is None and options.header is None:
        lines = [line for line in text.split("\n") if line.strip()]
        if start or len(lines) > rows.height:
            raise ValueError(
                f"the line {lines[0]!r} does not name the {rows.width} columns under it; correct it, "
                "pass --no-header if it is a title, or --separator ';' for one column with decimal commas"
            )
        if not options.separator and all(re.fullmatch(r"-?\d+,\d+", line) for line in lines):
            raise ValueError(f"{lines[0]!r} may be two numbers or one; pass --separator , or --separator ';'")
    if start >= len(top):
        raise ValueError(f"{options.file} has no rows of numbers")
    names = [f"x{index}" for index in range(rows.width)] if header is None else list(rows.row(int(top[header])))
    names[0] = names[0].removeprefix("# ")

    end = _sheet.end_of(rows, filled)
    rows, filled = rows[int(top[start]) : end], filled[top[start] : end]
    cells: list[pl.Series] = []
    # A whole number is matched by value later, once the times are set apart.
    spelt = [text for text in options.missing if not re.fullmatch(r"-?\d+", text)]
    for name, column in zip(names, rows.get_columns(), strict=True):
        absent = column.str.contains(_MISSING) | column.is_in(spelt)
        if name or not absent.all():
            if not name and cells:
                raise ValueError(
                    f"{column.filter(~absent)[0]!r} stands under no name; name its column, or correct its row"
                )
            column = column.set(absent, None).alias(name)
            cells.append(column if options.date_format or name in options.columns else _cells.with_months(column))
    # Where commas part the cells, or nothing does, a point is a decimal point.
    usual = (
        len(cells) == 1
        or text.count(",") > sum(column.str.count_matches(",").sum() for column in cells) + len(filled) // 2
    )
    return _typed(cells, filled == 0, usual, options)


def _typed(cells: list[pl.Series], blank: Any, usual: bool, options: Namespace) -> tuple[pl.DataFrame, str | None]:
    names = [column.name for column in cells]
    by_name = dict(zip(names, cells, strict=True))
    spelt = r"^\d+([-/]\w|\.\d+\.\d{4}|Q\d|\.?\s*[A-Za-z]{3})|^[A-Za-z]{3,}\W.*\d\d"
    dated = [one.name for one in cells if (one.drop_nulls().head(9).str.contains(spelt).mean() or 0) > 0.5]  # type: ignore[operator]
    time = _time_name(names, dated, options)
    # A date may have its time of day in a column of its own.
    hours = [
        one.name for one in cells if one.name != time and one.drop_nulls().head(1).str.contains(r"^\d\d?:\d\d").any()
    ]
    times = [] if time is None else [time, *hours[:1]]
    wanted = _wanted(names, times, options)
    if twice := [name for name in wanted + times if names.count(name) > 1]:
        raise ValueError(f"the file has the column {twice[0]!r} twice; rename one")
    time = None if options.no_time else time
    if time is None and blank.any() and options.blank_rows is None:
        raise ValueError(
            f"row {blank.argmax() + 1} of the data is blank, and with no times it may be a gap or a spacer; "
            "pass --blank-rows gap or --blank-rows skip"
        )
    keep = pl.Series(~blank | (time is None and options.blank_rows == "gap"))
    columns, stamps = [by_name[name].filter(keep) for name in wanted], None
    if time is not None:
        spelling = pl.select(pl.concat_str([by_name[name] for name in times], separator=" ")).to_series()
        stamps = _times(spelling.filter(keep).alias(time or "time"), options)
        columns.insert(0, stamps)
    if empty := [column.name for column in columns if column.is_null().all()]:
        raise ValueError(f"column {empty[0]!r} is empty; remove it, or choose the others with --columns")
    texts = [column for column in columns if column.dtype == pl.String]
    typed = [column for column in columns if column.dtype != pl.String] + _cells.numbers(texts, options.decimal, usual)
    if (
        stamps is not None
        and typed[0].dtype == pl.Float64
        and (typed[0] % 1 == 0).all()
        and (typed[0].abs() < 2**53).all()
    ):
        typed[0] = typed[0].cast(pl.Int64)
    if stamps is None:
        unused = [one.str.replace(",", ".").cast(pl.Float64, strict=False) for one in cells if one.name not in wanted]
        _check_untimed(typed + unused, names, wanted, options)
    return pl.DataFrame(typed), None if stamps is None else stamps.name


def _check_untimed(columns: list[pl.Series], names: list[str], wanted: list[str], options: Namespace) -> None:
    """Refuse a column that may be the time, if it would be forecast, or would put the rows in other places."""
    for column in [] if options.no_time else columns:
        used = column.name in wanted
        if used and (options.columns or column.name != names[0] or column.name in options.drivers or len(wanted) < 2):
            continue
        steps = np.diff((column if used else column.drop_nulls()).cast(pl.Float64).to_numpy())
        if len(steps) < 2 or not ((steps > 0).all() or (steps < 0).all()):
            continue
        even = np.isclose(steps, np.sort(steps)[len(steps) // 2], rtol=0.02, atol=0)
        if even.mean() > 0.5 and (used or steps[0] < 0 or steps.max() > 1.5 * steps.min()):
            raise ValueError(
                f"column {column.name!r} moves in even steps, so it may be the time; name it with --time, "
                "or pass --no-time"
            )


def _times(cells: pl.Series, options: Namespace) -> pl.Series:
    """Dates, or else the text of numbers as it was."""
    if cells.has_nulls():
        raise ValueError(
            f"row {cells.is_null().arg_true()[0] + 1} of the data has no {cells.name!r}; fill it in or remove it"
        )
    if (dates := _cells.times(cells, options.date_format)) is not None:
        return dates
    if not re.fullmatch(r"[-+\u2212]?[\d\s']*([.,]\d*|([.,]\d{3})+([.,]\d+)?)?([eE][-+]?\d+)?", cells[0]):
        raise ValueError(
            f"column {cells.name!r} holds {cells[0]!r}, which is not a date with a plain day, month and four-digit "
            "year; pass its spelling with --date-format, such as %d/%m/%y, or --no-time"
        )
    return cells
