"""Regular grids of times: finding the one that a series lies on, and going on along it."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Stamps = NDArray[Any]

# A grid with more rows than this for each one given comes from a mistyped time.
_SPARSEST = 100
# How far from the grid, in steps, a fractional time may lie. Files round them.
_SLACK = 0.1
_PIECE = 1 << 15
_SHORTEST_DAY = np.timedelta64(23, "h")


class Clock(NamedTuple):
    """How a series spells its times and, once it has been laid, the grid that they lie on. It is plain JSON."""

    name: str | None
    in_index: bool
    dtype: str
    """That of the stamps, which are in UTC where there is a zone, and ordinals where there is a period."""
    zone: str | None = None
    period: str | None = None
    rule: str = "fixed"
    """What a step counts: ``fixed`` or ``wall`` ticks, ``weekdays``, ``months``, or ``rows`` that are no times."""
    step: float = 0
    day: int = 0
    """Of the month. A shorter month has its last instead."""
    roll: str = ""
    """Which way that day moves off a weekend, if it does."""
    last: float = 0

    @property
    def family(self) -> str:
        """Times of one family can be compared."""
        dates = "dates with a time zone" if self.zone else "dates with no time zone"
        plain = {"M": dates, "m": "durations"}.get(np.dtype(self.dtype).kind, "numbers")
        return self.period or ("row labels" if self.rule == "rows" else plain)

    def after(self, steps: Any) -> Stamps:
        """The times that many steps after the last."""
        steps, dtype = np.asarray(steps, np.int64), np.dtype(self.dtype)
        if dtype.kind == "f":
            times: Stamps = self.last + steps * self.step
            return times.round(9 - int(np.log10(self.step)))
        ticks = self.step
        if self.rule in ("months", "weekdays"):
            ticks *= _ticks(np.timedelta64(31 if self.rule == "months" else 2, "D"), dtype)
        if self.last + int(steps.max(initial=0)) * ticks >= 2**63:
            raise ValueError(f"the times run past what {dtype} holds; use a coarser unit, or a shorter horizon")
        last = np.array([self.last], np.int64).view(dtype)
        if self.rule in ("fixed", "rows"):
            return np.asarray(last.view(np.int64) + steps * int(self.step)).view(dtype)
        wall = self.wall(last)
        date = wall.astype("M8[D]")
        if self.rule == "wall":
            wall = wall + steps * int(self.step)
        elif self.rule == "weekdays":
            wall = np.busday_offset(date, steps, "forward") + (wall - date)
        else:
            months = date.astype("M8[M]") + steps * int(self.step)
            dates = np.minimum(months.astype("M8[D]") + (self.day - 1), (months + 1).astype("M8[D]") - 1)
            wall = (np.busday_offset(dates, 0, self.roll) if self.roll else dates) + (wall - date)  # type: ignore[call-overload]
        return self._shifted(wall, lambda time, zone: -time.replace(tzinfo=zone).utcoffset())

    def advanced(self, steps: int) -> Clock:
        return self._replace(last=_plain(self.after([steps]))[0].item())

    def wall(self, stamps: Stamps) -> Stamps:
        """What a clock in the zone shows."""
        return self._shifted(stamps, lambda time, zone: zone.fromutc(time.replace(tzinfo=zone)).utcoffset())

    def _shifted(self, stamps: Stamps, shift: Callable[[Any, Any], datetime.timedelta]) -> Stamps:
        if self.zone in (None, "UTC"):
            return stamps
        zone = self.tzinfo()
        shifted: Stamps = stamps + np.array([shift(time, zone) for time in stamps.astype("M8[s]").tolist()], "m8[s]")
        return shifted

    def tzinfo(self) -> datetime.tzinfo | None:
        from zoneinfo import ZoneInfo

        assert self.zone is not None
        return datetime.datetime.strptime(self.zone, "%z").tzinfo if self.zone[0] in "+-" else ZoneInfo(self.zone)

    def spell(self, stamp: Any) -> str:
        """One time, for a message."""
        if self.period:
            import pandas as pd

            return str(pd.Period(ordinal=int(stamp), freq=pd.PeriodDtype(self.period).freq))
        if np.dtype(self.dtype).kind != "M":
            return str(stamp)
        return str(np.datetime_as_string(self.wall(np.array([stamp]))[0], "auto")).replace("T", " ")


def _plain(stamps: Stamps) -> Stamps:
    return stamps.view(np.int64) if stamps.dtype.kind in "Mm" else stamps


def _ticks(span: np.timedelta64, dtype: Any) -> float:
    return float(span / np.timedelta64(1, np.datetime_data(dtype)[0]))  # type: ignore[call-overload]


def _in_order(clock: Clock, stamps: Stamps, name: str) -> tuple[Stamps, Stamps]:
    """The sorted times, and the order that sorts them."""
    if not (known := np.isfinite(stamps)).all():
        raise ValueError(f"{name} has no time in row {known.argmin()}; fill it in, or drop that row")
    order = np.argsort(_plain(stamps), kind="stable")
    stamps = stamps[order]
    if (twice := stamps[1:] == stamps[:-1]).any():
        raise ValueError(
            f"{name} has the time {clock.spell(stamps[twice.argmax()])} more than once; "
            "keep one row for each time, or pass separate series as a list"
        )
    return stamps, order


def _candidates(clock: Clock, stamps: Stamps, known: Clock | None) -> Iterator[tuple[Clock, Stamps]]:
    """Each grid that the sorted times might lie on, likeliest first, with their places in what it counts."""
    fixed = clock._replace(rule="fixed"), _plain(stamps)
    if stamps.dtype.kind != "M":
        yield fixed
        return
    daily = (np.diff(stamps) >= _SHORTEST_DAY).all()
    rule = known and known.rule
    if rule == "fixed" or (not known and not daily):
        yield fixed
    wall = clock.wall(stamps)
    dates, months = wall.astype("M8[D]"), wall.astype("M8[M]")
    if rule == "months" or (not known and daily):
        usual = [(known.day, known.roll)] if known else []
        for day, roll in [
            *usual,
            (31, ""),
            (int(_plain(dates - months).max()) + 1, ""),
            (31, "backward"),
            (1, "forward"),
        ]:
            yield clock._replace(rule="months", day=day, roll=roll), _plain(months)
    if rule == "weekdays" or (not known and daily):
        weekdays = np.busday_count(dates[0], dates)
        # With no weekend passed over, or no two days running, nothing speaks for a working week.
        if known or (weekdays[-1] < _plain(dates[-1:] - dates[0])[0] and _usual(np.diff(weekdays)) == 1):
            yield clock._replace(rule="weekdays"), weekdays
    if rule not in ("months", "weekdays"):
        if clock.zone:
            yield clock._replace(rule="wall"), _plain(wall)
        yield fixed


def _usual(spans: Stamps) -> Any:
    """The lower quartile: gaps lengthen many spans, and a stray time shortens two."""
    return np.partition(spans, len(spans) // 4)[len(spans) // 4].item()


def _evenly(ticks: Stamps, step: int) -> bool:
    """In pieces that stay in the cache."""
    return all((np.diff(ticks[at : at + _PIECE + 1]) == step).all() for at in range(0, len(ticks), _PIECE))


def lay(
    clock: Clock, stamps: Stamps, name: str, known: Clock | None = None, spare: int = 10
) -> tuple[Clock, Stamps | None]:
    """The grid that the times lie on, and each one's row in it, or None if they are its rows already.

    A ``known`` grid of the same family gives the step. The gaps may be those of ``spare`` more rows.
    """
    if not len(stamps):
        raise ValueError(f"{name} has no rows")
    if clock.rule == "rows":
        return clock, None
    alike = known and known.family.split()[0] == clock.family.split()[0]
    known, step = (known, known.step) if known and alike else (None, 0)
    if known and stamps.dtype.kind in "Mm" and known.rule in ("fixed", "wall"):
        common = np.promote_types(known.dtype, clock.dtype)
        span = np.timedelta64(int(step), np.datetime_data(known.dtype)[0])  # type: ignore[call-overload]
        if _ticks(span, clock.dtype) % 1:
            stamps, clock = stamps.astype(common), clock._replace(dtype=common.name)
        step = int(span // np.timedelta64(1, np.datetime_data(clock.dtype)[0]))  # type: ignore[call-overload]
    elif step % 1 and stamps.dtype.kind != "f":
        stamps, clock = stamps.astype(float), clock._replace(dtype="float64")
    if len(stamps) == 1 and not known:
        raise ValueError(f"{name} has 1 row, which gives no time step; pass more rows")

    # Long series are mostly in order, whole, and finer than any calendar.
    ticks = _plain(stamps)
    if len(stamps) > 1 and stamps.dtype.kind != "f" and (not known or known.rule == "fixed"):
        first = int(ticks[1]) - int(ticks[0])
        fine = stamps.dtype.kind != "M" or first < _ticks(_SHORTEST_DAY, clock.dtype)
        if first > 0 and step in (0, first) and fine and _evenly(ticks, first):
            return clock._replace(step=first, last=int(ticks[-1])), None

    stamps, order = _in_order(clock, stamps, name)
    clock, strays = clock._replace(last=_plain(stamps)[-1].item()), []
    for grid, places in _candidates(clock, stamps, known):
        spans = np.diff(places)
        if (spans <= 0).any():
            strays.append(spans <= 0)
            continue
        grid = grid._replace(step=step or _usual(spans))
        counts = np.rint(spans / grid.step)
        if counts.sum() > _SPARSEST * (len(stamps) + spare):
            before, after = map(clock.spell, stamps[counts.argmax() :][:2])
            raise ValueError(
                f"{name} jumps from {before} to {after}, which leaves it nearly all gaps; "
                "correct those times, or pass the parts as a list"
            )
        rows = np.concatenate([[0], counts.cumsum()]).astype(np.int64)
        if stamps.dtype.kind == "f":
            grid = grid._replace(step=float(places[-1] - places[0]) / int(rows[-1]) if rows[-1] else grid.step)
            off = np.abs(grid.after(rows - rows[-1]) - stamps) / grid.step
            off = np.where(off > _SLACK, off, 0)
        else:
            off = _plain(grid.after(rows - rows[-1]) - stamps)
        if known and len(counts) > 3 and counts.min() > 1:
            raise ValueError(
                f"the rows of {name} are at least {counts.min():.0f} of the model's time steps apart; "
                "resample it to that step, or fit a model to it"
            )
        if not off.any() and counts.all():
            placed = np.empty_like(rows)
            placed[order] = rows
            return grid, None if np.array_equal(placed, np.arange(len(rows))) else placed
        uneven = (np.abs(spans / grid.step - counts) > 2 * _SLACK) | (counts == 0)
        strays.append(uneven if uneven.any() else np.diff(off) != 0)
    at = min(strays, key=lambda stray: stray.sum() or len(stamps) + 1)
    where = " to ".join(map(clock.spell, stamps[at.argmax() if len(at) else 0 :][:2]))
    raise ValueError(
        f"{name} has irregular times: the step from {where} is not a whole number of "
        f"{'the steps that the model was fitted with' if known else 'its usual steps'}; resample it to a regular grid"
    )


def find(grid: Clock, wanted: Stamps, clock: Clock, stamps: Stamps, name: str) -> Stamps:
    """The row of ``stamps`` at each of the ``wanted`` times of ``grid``, or -1."""
    if clock.family != grid.family:
        raise ValueError(f"the times of {name} are {clock.family}, but the series has {grid.family}; convert one")
    if not len(stamps):
        raise ValueError(f"{name} has no rows")
    stamps, order = _in_order(clock, stamps, name)
    slack: Any = _SLACK * grid.step if "f" in (wanted.dtype.kind, stamps.dtype.kind) else 0
    rows = np.minimum(np.searchsorted(stamps, wanted - slack), len(stamps) - 1)
    return np.where(np.abs(_plain(stamps[rows] - wanted)) <= slack, order[rows], -1)


def steps_to(grid: Clock, clock: Clock, stamp: Any, name: str) -> int:
    """How many steps after the last of ``grid`` the time ``stamp`` comes."""
    last = grid.after([0])
    if clock.family != grid.family:
        raise ValueError(f"the times of {name} are {clock.family}, but those before were {grid.family}; convert them")
    if stamp <= last[0]:
        raise ValueError(
            f"{name} starts at {clock.spell(stamp)}, but the rows so far reach {grid.spell(last[0])}; pass later rows"
        )
    both = np.append(last, stamp)
    rows = lay(grid._replace(dtype=both.dtype.name), both, name, grid, spare=10_000)[1]
    return 1 if rows is None else int(rows[1])
