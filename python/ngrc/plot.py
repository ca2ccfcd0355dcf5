"""Pictures of forecasts, on matplotlib. Each function takes axes, or makes them, and returns them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ngrc._arguments import integer, real
from ngrc._arrays import as_batch
from ngrc._extras import extra
from ngrc._numbers import library_of

with extra("plot"):
    import matplotlib.dates
    from matplotlib.ticker import MaxNLocator

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from matplotlib.axes import Axes

    from ngrc._numbers import Array
    from ngrc.estimator import Backtest

__all__ = ["attractor", "error", "forecast", "spacetime"]

_TRUE, _LEARNED = "0.35", "C1"


class _Series(NamedTuple):
    values: Array
    names: list[str] | None = None
    times: Any = None
    time_name: str | None = None

    def place(self, channel: int | str) -> int:
        width = self.values.shape[1]
        if isinstance(channel, str) and channel in (self.names or []):
            return (self.names or []).index(channel)
        if isinstance(channel, str) or integer("channel", channel) >= width:
            raise ValueError(f"there is no channel {channel!r}; pass one of {self.names or f'0 to {width - 1}'}")
        return channel

    def label(self, channel: int | str) -> str:
        return _literal(self.names[self.place(channel)]) if self.names else f"x{channel}"

    def beside(self, other: _Series, channel: int | str) -> Array:
        """The column that is ``channel`` in ``other``: by name if both have names."""
        place = other.place(channel)
        return self.values[:, self.place(other.names[place] if self.names and other.names else place)]


def _literal(text: str) -> str:
    """Matplotlib reads what lies between dollar signs as mathematics, and hides a label that starts with ``_``."""
    return " " * text.startswith("_") + text.replace("$", r"\$")


def _series(data: Any, name: str) -> _Series:
    if not library_of(data):
        batch = as_batch(data, name)[0]
        if len(batch) != 1 or not batch.size:
            raise ValueError(f"{name} must be one series with some rows, but has shape {batch.shape}")
        return _Series(batch[0])
    from ngrc._frames import read

    table = read(data, name)
    if table.clock is None or not table.timed:
        return _Series(table.values, table.style.names)
    order = np.argsort(table.stamps)
    times = table.clock.wall(table.stamps[order])
    if table.clock.period:
        import pandas as pd

        times = pd.PeriodIndex.from_ordinals(times, freq=pd.PeriodDtype(table.clock.period).freq).start_time.to_numpy()
    elif times.dtype.kind == "m":
        return _Series(table.values[order], table.style.names, times / np.timedelta64(1, "s"), "seconds")
    return _Series(table.values[order], table.style.names, times, table.clock.name)


def _axes(ax: Axes | None, **options: Any) -> Any:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.figure(layout="constrained").add_subplot(**options)


def _legend(ax: Axes) -> None:
    """Above the axes, where it hides nothing."""
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, borderaxespad=0, columnspacing=1.2)


def _step(dt: float | None) -> float:
    if dt is not None and real("dt", dt) <= 0:
        raise ValueError(f"dt must be above 0, got {dt}")
    return dt or 1


def forecast(
    forecast: Any,
    truth: Any = None,
    *,
    interval: tuple[Any, Any] | None = None,
    history: Any = None,
    channel: int | str = 0,
    dt: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One channel of a forecast, with its interval, the truth and what came before.

    Parameters
    ----------
    forecast, truth, history : array or frame
        One series each. Frames with times are drawn at those times.
    interval : (lower, upper)
        As :meth:`ngrc.NGRC.forecast_interval` gives them.
    channel : int or str
        A position, or a column's name.
    dt : float, optional
        The time between rows that have no times of their own.
    """
    ours, step = _series(forecast, "forecast"), _step(dt)
    given = {"history": history, "truth": truth}
    others = {name: _series(data, name) for name, data in given.items() if data is not None}
    if ours.times is not None and "truth" in others and others["truth"].times is None:
        values = others["truth"].values[: len(ours.times)]
        others["truth"] = others["truth"]._replace(values=values, times=ours.times[: len(values)])
    timed = all(series.times is not None for series in (ours, *others.values()))

    def times(series: _Series, before: bool = False) -> Any:
        return series.times if timed else step * (np.arange(len(series.values)) + 1 - before * len(series.values))

    label, axes = ours.label(channel), _axes(ax)
    for name, series in others.items():
        color = "C0" if name == "history" else _TRUE
        axes.plot(times(series, name == "history"), series.beside(ours, channel), color=color, lw=1.2, label=name)
    style = {"ls": "--" if "truth" in others else "-", "marker": "o" if len(ours.values) == 1 else ""}
    axes.plot(times(ours), ours.beside(ours, channel), color=_LEARNED, label="forecast", **style)
    if interval is not None:
        bounds = [_series(bound, "interval").beside(ours, channel) for bound in interval]
        if [len(bound) for bound in bounds] != [len(ours.values)] * 2:
            raise ValueError(f"interval must be (lower, upper), each with the forecast's {len(ours.values)} rows")
        axes.fill_between(times(ours), *bounds, color=_LEARNED, alpha=0.25, lw=0, label="interval")
    if timed and ours.times.dtype.kind == "M":
        locator = axes.xaxis.get_major_locator()
        axes.xaxis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    axes.set(xlabel=_literal(ours.time_name or "") if timed else "time ahead" if dt else "steps ahead", ylabel=label)
    axes.margins(x=0)
    _legend(axes)
    return axes  # type: ignore[no-any-return]


def attractor(
    forecast: Any,
    truth: Any = None,
    *,
    channels: Sequence[int | str] | None = None,
    delay: int = 1,
    ax: Axes | None = None,
) -> Axes:
    """The learned attractor, traced by a long forecast, over the true one.

    Parameters
    ----------
    channels : sequence, optional
        Two for a flat picture, three for 3-D axes, or one to draw against its own past. The first and the last
        by default.
    delay : int
        How many rows back that past is.
    """
    ours, delay = _series(forecast, "forecast"), integer("delay", delay, least=1)
    picked = sorted({0, ours.values.shape[1] - 1}) if channels is None else list(channels)
    if not 1 <= len(picked) <= 3:
        raise ValueError(f"channels must name one, two or three channels, got {channels!r}")
    if len(picked) == 3 and ax is not None and ax.name != "3d":
        raise ValueError('three channels need 3-D axes; make ax with projection="3d"')
    labels = [ours.label(channel) for channel in picked]
    axes = _axes(ax, projection="3d" if len(picked) == 3 else None)
    true = [] if truth is None else [("true", _series(truth, "truth"), _TRUE)]
    for name, series, color in [*true, ("learned", ours, _LEARNED)]:
        columns = [series.beside(ours, channel) for channel in picked]
        columns = [columns[0][:-delay], columns[0][delay:]] if len(picked) == 1 else columns
        # A map jumps across its attractor, which lines would hide.
        jumps = np.nansum(np.abs(np.diff(columns[0]))) > 0.5 * np.nansum(np.abs(columns[0] - np.nanmean(columns[0])))
        style = {"ls": "", "marker": ".", "ms": 1.5} if jumps else {"lw": 0.4}
        axes.plot(*columns, color=color, alpha=0.7, **style)
        axes.plot(*[[]] * len(columns), color=color, label=name)
    labels = [f"{labels[0]}[t-{delay}]", f"{labels[0]}[t]"] if len(picked) == 1 else labels
    axes.set(**dict(zip(("xlabel", "ylabel", "zlabel"), labels, strict=False)))
    _legend(axes)
    return axes  # type: ignore[no-any-return]


def error(
    backtest: Backtest | Mapping[str, Backtest],
    *,
    channel: int | None = None,
    dt: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The error against the horizon, on a log scale, beside that of repeating the last value.

    Parameters
    ----------
    backtest : Backtest, or a mapping from names to them
        As :meth:`ngrc.NGRC.backtest` gives.
    channel : int, optional
        One channel, in its own units. Otherwise all are pooled, each over the truth's deviation.
    dt : float, optional
        The time between rows.
    """
    named: Any = backtest if hasattr(backtest, "items") else {"forecast": backtest}
    if not named or not all(hasattr(one, "last_value_rmse") for one in named.values()):
        raise TypeError("backtest must be what NGRC.backtest returns, or a mapping from names to those")
    first, step = next(iter(named.values())), _step(dt)
    place = None if channel is None else _Series(first.rmse).place(channel)
    deviation = np.nanstd(first.truth, axis=(0, 1))
    axes = _axes(ax)

    def draw(rmse: Array, **style: Any) -> None:
        scaled = rmse / np.where(deviation > 0, deviation, 1)
        curve = np.hypot.reduce(scaled, 1) / len(deviation) ** 0.5 if place is None else rmse[:, place]
        axes.plot(step * np.arange(1, len(curve) + 1), curve, marker="." if len(curve) < 30 else "", **style)
        if (np.isfinite(curve) & (curve > 0)).any():
            axes.set_yscale("log", nonpositive="mask")

    for index, (name, one) in enumerate(named.items()):
        # Models often tie, and the first must then show from under the others.
        draw(
            one.rmse,
            color=f"C{index + 1}",
            lw=1.2 if index else 2.5,
            ls="--" if index else "-",
            label=_literal(str(name)),
        )
    draw(first.last_value_rmse, color=_TRUE, ls=":", label="last value")
    axes.set(xlabel="time ahead" if dt else "steps ahead", ylabel="RMSE / deviation" if place is None else "RMSE")
    axes.xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=not dt))
    _legend(axes)
    return axes  # type: ignore[no-any-return]


def spacetime(
    field: Any, truth: Any = None, *, dt: float | None = None, colorbar: bool = True, ax: Axes | None = None
) -> Axes:
    """A series whose channels are sites, as colour over time and space. With ``truth``, it is their difference.

    The difference is drawn on the scale of the truth's own swings, so that a good forecast looks blank.
    """
    ours, step = _series(field, "field"), _step(dt)
    values = reference = ours.values
    if truth is not None:
        true = _series(truth, "truth")
        if true.values.shape != values.shape:
            raise ValueError(f"field has shape {values.shape}, but truth has {true.values.shape}; pass the same rows")
        reference = np.stack([true.beside(ours, site) for site in range(values.shape[1])], 1)
        values = values - reference
    finite = reference[np.isfinite(reference)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if truth is not None:
        low, high = (low - high) / 2, (high - low) / 2
    axes, (rows, sites) = _axes(ax), values.shape
    extent = (0.5 * step, (rows + 0.5) * step, -0.5, sites - 0.5)
    image = axes.imshow(values.T, "RdBu_r", aspect="auto", origin="lower", extent=extent, vmin=low, vmax=high)
    axes.set(xlabel="time" if dt else "step", ylabel="site")
    axes.yaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    if colorbar:
        axes.figure.colorbar(image, ax=axes, label="value" if truth is None else "error")
    return axes  # type: ignore[no-any-return]
