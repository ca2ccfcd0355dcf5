"""Columns of text as numbers and times. A spelling with two readings is an error that names the option to pass."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

import polars as pl

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", ".")

_YEAR_FIRST = ["%Y-%m-%d", "%Y-%b-%d", "%Y%m%d", "%Y-%m", "%Y-%b", "%Y%m"]
_YEAR_LAST = ["%d-%m-%Y", "%m-%d-%Y", "%d-%b-%Y", "%b-%d-%Y", "%d%b%Y", "%m-%Y", "%b-%Y"]
_DOTTED_MONTHS = [r"^(18|19|20)\d\d\.(0[1-9]|1[0-2]?)$", r"^(0?[1-9]|1[0-2])\.(18|19|20)\d\d$"]
_CLOCKS = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%H%M%S"]


def _reading(cells: pl.Series, decimal: str) -> pl.Series:
    """Null where a cell is not a number with that decimal mark."""
    if decimal == "." and (plain := cells.cast(pl.Float64, strict=False)).null_count() == cells.null_count():
        return plain
    group = "[{}'\N{RIGHT SINGLE QUOTATION MARK}\\s]".format("," if decimal == "." else ".")
    cells = cells.str.replace_all("\N{MINUS SIGN}", "-", literal=True)
    grouped = cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{3}})+([{decimal}]\d*)?$").fill_null(False)
    if grouped.any():
        cells = cells.str.replace_all(group, "").zip_with(grouped, cells)
    if decimal == ",":
        cells = cells.str.replace_all(".", "x", literal=True).str.replace(",", ".", literal=True)
    return cells.cast(pl.Float64, strict=False)


def numbers(columns: Sequence[pl.Series], decimal: str | None, usual: bool) -> list[pl.Series]:
    """The columns under the one decimal mark that reads them all. A point that could be either is one if ``usual``."""
    marked = any(column.str.contains(",", literal=True).any() for column in columns)
    marks = decimal or ("." if usual and not marked else ".,")
    readings = [[_reading(column, mark) for column in columns] for mark in marks]
    readings.sort(key=lambda reading: sum(column.null_count() for column in reading))
    for cells, values in zip(columns, readings[0], strict=True):
        if len(strays := cells.filter(values.is_infinite().fill_null(True)).drop_nulls()):
            raise ValueError(
                f"column {cells.name!r} holds {strays[0]!r}, which is not a number like the others; "
                "correct it, mark it with --missing, or choose columns with --columns"
            )
    if len(readings) == 2 and all(a.null_count() == b.null_count() for a, b in zip(*readings, strict=True)):
        for cells, one, other in zip(columns, *readings, strict=True):
            if len(differing := cells.filter(one != other)):
                raise ValueError(
                    f"{differing[0]!r} in column {cells.name!r} may have decimals or thousands; "
                    "pass --decimal . or --decimal ,"
                )
    return readings[0]


def with_months(cells: pl.Series) -> pl.Series:
    """A column of months such as 2015.01 or 01.2015 with hyphens, so that it is not read as decimals."""
    for pattern in _DOTTED_MONTHS:
        if cells.head(1).str.contains(pattern).all() and (filled := cells.drop_nulls()).str.contains(pattern).all():
            years = filled.str.extract(r"(\d{4})")
            if filled.is_unique().all() and 1 < years.n_unique() <= len(filled) / 3:
                # A program that took 2015.10 for a number saved it as 2015.1.
                return cells.str.replace(r"\.1$", ".10").str.replace(".", "-", literal=True)
    return cells


def _tidy(cells: pl.Series) -> pl.Series:
    """Dates with hyphens between their parts, no weekday, and a space before any time."""
    if cells.str.contains(r"^[0-9]{4}-[0-9]{2}-[0-9]{2}( [0-9:.]+)?$").all():
        return cells
    for pattern, replacement in (
        (r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+", ""),
        (r"(?i)(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*", "${1}"),
        (r"(\d)(st|nd|rd|th)\b", "${1}"),
        (r"(\d)T(\d)", "${1} ${2}"),
        (r"\s*(Z|UTC|GMT)$", "+00:00"),
        (r"^(\w+)[-/.,\s]+(\w+)[-/.,\s]+(\w+)($|,?\s+)", "${1}-${2}-${3} "),
        (r"^(\w+)[-/,\s]+(\w+)$", "${1}-${2}"),
        (r"\s+([-+]\d\d:?\d\d)$", "${1}"),
    ):
        cells = cells.str.replace(pattern, replacement)
    for quarter in range(4):
        cells = cells.str.replace(rf"^(\d{{4}})-?Q{quarter + 1}$", f"${{1}}-{3 * quarter + 1:02}")
    return cells.str.strip_chars()


def _parsed(cells: pl.Series, spelling: str) -> pl.Series:
    if not any(part in spelling for part in ("%d", "%e", "%j", "%s", "%F", "%D")):
        cells, spelling = cells + " 1", spelling + " %d"
    return cells.str.to_datetime(spelling, time_unit="us", strict=False)


def _readings(cells: pl.Series) -> dict[str, pl.Series]:
    """The column under each order of day, month and year that fits its first cell."""
    cells, readings = _tidy(cells), {}
    zone = "%#z" if cells.head(1).str.contains(r" .*[-+]\d\d(:?\d\d)?$")[0] else ""
    # Spreadsheets leave out the time at midnight.
    timed = cells.str.contains(" ", literal=True).any()
    clocks = [f" {clock}{zone}" for clock in _CLOCKS if timed] + [""] * (not zone)
    for date in _YEAR_FIRST + _YEAR_LAST:
        # The parser would take a year of two digits, or a month of one, out of almost anything.
        shape = {"%Y%m%d": r"^\d{8}( |$)", "%Y%m": r"^(19|20)\d{4}$"}.get(date)
        shape = shape or (r"^\d{4}-" if date in _YEAR_FIRST else r"^\S*\D\d{4}( |$)")
        spellings = [date + clock for clock in clocks if "%d" in date or not clock]
        if re.search(shape, cells[0]) and any(_parsed(cells[:1], spelling)[0] for spelling in spellings):
            fitting = cells.set(~cells.str.contains(shape), None)
            reading = _parsed(fitting, spellings[0])
            for spelling in spellings[1:]:
                if reading.has_nulls():
                    reading = reading.fill_null(_parsed(fitting, spelling))
            readings[date] = reading
    return readings


def times(cells: pl.Series, spelling: str | None) -> pl.Series | None:
    """The column, which has no nulls, as dates or times. None if its first cell is not one."""
    readings = {spelling: _parsed(cells, spelling)} if spelling else _readings(cells)
    if not readings:
        return None
    whole = [reading for reading in readings.values() if not reading.has_nulls()]
    if not whole:
        stray = cells.filter(min(readings.values(), key=pl.Series.null_count).is_null())[0]
        like = f"--date-format {spelling}" if spelling else f"the first, {cells[0]!r}"
        raise ValueError(
            f"column {cells.name!r} holds {stray!r}, which is not a date like {like}; "
            "correct or remove it, or pass --no-time"
        )
    for one, other in itertools.pairwise(whole):
        if len(differing := cells.filter(one != other)):
            mark = next(character for character in differing[0] if not character.isdigit())
            raise ValueError(
                f"{differing[0]!r} in column {cells.name!r} may have the day or the month first; "
                f"pass --date-format, such as %d{mark}%m{mark}%Y or %m{mark}%d{mark}%Y"
            )
    found = whole[0].alias(cells.name)
    if found.dtype != pl.Datetime("us") and not spelling and 1 < found.dt.time().n_unique() <= 3:
        # Days keep to the wall clock when its offset changes.
        wall = times(cells.str.replace(r"\s*(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)$", ""), None)
        if wall is not None and (wall.dtype == pl.Date or wall.dt.time().n_unique() == 1):
            return wall
    dated = found.dtype == pl.Datetime("us") and (found.dt.truncate("1d") == found).all()
    return found.dt.date() if dated else found
