"""Finds the table in a text file: its cells, its header, and where its data ends."""

from __future__ import annotations

import io
import re
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ngrc import _cells
from ngrc._frames import listed

_VALUE = re.compile(
    r"[-+\u2212(]?[$€£]?[.,]?\d.*|(?i:[-+]?inf(inity)?|true|false|(mon|tue|wed|thu|fri|sat|sun|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W.*\d{2})"
)
_SURELY_DATA = re.compile(r"[-+]?\d+([-/.,:T ]\d+)*|#[A-Z/0]+[!?]")
_NOTE = re.compile(r"#\s|[^\W\d]+\W+\w")
# Titles and the header lie within this many rows of the top.
TOP = 200


def cells_of(data: bytes, options: Namespace) -> tuple[pl.DataFrame, str]:
    """The cells, stripped, and the text that they came from."""
    import duckdb
    import webencodings

    try:
        text = io.StringIO(webencodings.decode(data, options.encoding, "strict")[0], newline=None).read()
    except UnicodeError as error:
        raise ValueError(
            f"{options.file} is not {options.encoding} text; pass --encoding, such as windows-1252 or utf-16"
        ) from error
    if "\0" in text:
        raise ValueError(f"{options.file} is not a table, or is UTF-16 with no mark; for that, pass --encoding utf-16")
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        path = Path(folder, "table.csv")
        path.write_bytes(text.encode())
        dialect = {"delimiter": options.separator} if options.separator else {}
        try:
            table = database.read_csv(
                str(path), header=False, all_varchar=True, null_padding=True, comment="", parallel=False, **dialect
            )
            return pl.DataFrame(table).select(pl.all().str.strip_chars().fill_null("")), text
        except (duckdb.Error, pl.exceptions.PolarsError) as error:
            reason = " ".join(str(error).replace(str(path), options.file).splitlines()[:3])
            raise ValueError(f"{options.file} is not one table; check its quotes and separators ({reason})") from error


def header_of(top: list[tuple[str, ...]], lines: Any, options: Namespace) -> tuple[int | None, int]:
    """Among the filled rows at those ``lines``, the row of names if there is one, and the first row of data."""
    valued = [[bool(_VALUE.fullmatch(cell)) for cell in row] for row in top]
    blank = [[cell.lower() in _cells.MISSING or cell in options.missing for cell in row] for row in top]
    late = valued[len(top) // 2 :]
    places = [place for place in range(len(top[0])) if 2 * sum(row[place] for row in late) >= len(late)]
    places = places or [place for place in range(len(top[0])) if any(row[place] for row in late)]
    if not places:
        raise ValueError(f"{options.file} has no rows of numbers")
    full = [row for row in range(len(top)) if all(top[row][place] for place in places if place or len(places) == 1)]
    data = [
        row
        for row in range(len(top))
        if all(valued[row][place] or blank[row][place] for place in places) and any(valued[row][p] for p in places)
    ]
    # A row with a bad cell is still data, to be refused by name and not passed over.
    data = sorted({*data, *(row for row in full if _SURELY_DATA.fullmatch(top[row][places[0]]))})
    if options.header is not None or not data:
        return (full[0], full[0] + 1) if options.header and full else (None, min(data, default=0))
    body = next((row for row in data if row in full), data[0])
    named = [row for row in full if row < body and row not in data and not all(blank[row])]
    asked = {*options.columns, *options.drivers, *filter(None, [options.time])}
    named = [row for row in named if asked & set(top[row])][-1:] or named
    if len(named) > 1 and lines[named[-1]] - lines[named[-2]] == 1:
        raise ValueError(
            f"both {listed(top[named[-2]])} and {listed(top[named[-1]])} could be the header; "
            "name one of its columns with --time or --columns"
        )
    if named:
        return named[-1], next(row for row in data if row > named[-1])
    # What pandas writes for columns with no names.
    first = [cell for cell in top[body] if cell]
    counts = [cell for cell in first if cell.isdigit()] == first == [str(count) for count in range(len(first))]
    if counts and not top[body][0]:
        return body, body + 1
    if counts or any(re.search(r"^\d+ ?[^\W\d_]{2}", cell) and not re.search(r"\d{4}", cell) for cell in first):
        raise ValueError(f"the first row, {listed(first)}, may be names or data; pass --header or --no-header")
    return None, data[0]


def end_of(rows: pl.DataFrame, filled: Any) -> int:
    """Where the data stops, above any notes. Under one column, only a blank line tells a note from a bad cell."""
    for row in map(int, np.flatnonzero(filled)[::-1]):
        cell = rows.item(row, 0)
        apart = filled[row] == 1 and (rows.width > 1 or not filled[row - 1])
        if not (apart and _NOTE.match(cell) and not _VALUE.fullmatch(cell) and cell.lower() not in _cells.MISSING):
            return row + 1
    return 0
