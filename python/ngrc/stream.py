"""A fitted estimator following one series as its measurements arrive."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ngrc._arguments import integer, raises
from ngrc._arrays import as_batch, as_float64, with_axes
from ngrc.errors import DivergenceError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ngrc import _core
    from ngrc._numbers import Array

__all__ = ["Stream"]


class Stream:
    """What :meth:`ngrc.NGRC.stream` opens. It keeps the weights that it was opened with."""

    __slots__ = ("_axes", "_native")

    def __init__(self, native: _core.Live, axes: int) -> None:
        self._native, self._axes = native, axes

    def step(self, x: ArrayLike, drivers: ArrayLike | None = None, next_drivers: ArrayLike | None = None) -> Any:
        """Take a measurement, and give ``y`` or the next row. For NaN it takes its own prediction.

        Parameters
        ----------
        x, drivers : array or float
            One row of the series, and of its drivers. A stream opened on frames also takes a frame of one row,
            or a pandas row, and gives the same kind back.
        next_drivers : array or float
            The next row's drivers, on which that row depends when ``driver_lag=0``.

        Returns
        -------
        ndarray or float
            A float if the series has one axis and there is one output.
        """
        row = self._native.step(x, drivers, next_drivers)
        if row is None:
            given = {"x": x, "drivers": drivers, "next_drivers": next_drivers}
            rows = [None if value is None else as_float64(value, name).flatten() for name, value in given.items()]
            return self.step(*rows)  # type: ignore[arg-type]
        return row[0] if self._axes == 1 and len(row) == 1 else row

    def forecast(self, horizon: int, *, drivers: ArrayLike | None = None, on_divergence: str = "raise") -> Any:
        """The next ``horizon`` rows, without advancing. The arguments are as in :meth:`ngrc.NGRC.forecast`."""
        horizon = integer("horizon", horizon, least=1)
        plan = None if drivers is None else self._plan(drivers, horizon)
        try:
            rows = self._native.forecast(horizon, plan, raises(on_divergence))
        except DivergenceError as error:
            error.partial = self._shaped(error.partial)
            raise
        return self._shaped(rows[None])

    def _plan(self, drivers: Any, horizon: int) -> Array:
        return as_batch(drivers, "drivers")[0]

    def _shaped(self, batch: Array) -> Any:
        return with_axes(batch, self._axes)
