"""What a fitted estimator says about its system."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ngrc import _core
from ngrc._arguments import choice, integer, real
from ngrc._arrays import as_batch, as_float64, as_series, axes_of
from ngrc._numbers import library_of
from ngrc.model import Text

if TYPE_CHECKING:
    from ngrc._numbers import Array


class Analysis(ABC):
    """The methods of :class:`ngrc.NGRC` that read its map. All are in the data's units, from exact derivatives."""

    _labels: dict[str, Any]

    @abstractmethod
    def _fitted(self) -> _core.Forecaster: ...

    @abstractmethod
    def _described(self) -> dict[str, Any]: ...

    def _held(self, drivers: Any) -> list[float]:
        """A value for each driver. Those of a pandas row are matched by name."""
        known = self._labels.get("driver_columns")
        if known and library_of(drivers) == "pandas" and drivers.ndim == 1 and drivers.index.dtype.kind == "O":
            if absent := [name for name in known if name not in drivers.index]:
                raise ValueError(f"drivers has no {absent[0]!r}; the model's drivers are {known}")
            drivers = drivers[known].tolist()
        values = as_float64([] if drivers is None else drivers, "drivers")
        if values.ndim > 1:
            raise ValueError(f"drivers must be one value for each driver, to hold it at, got shape {values.shape}")
        return [float(value) for value in values.flat]

    def _column_names(self) -> list[str]:
        described = self._described()
        return [
            *(self._labels.get("columns") or (f"x{c}" for c in range(described["channels"]))),
            *(self._labels.get("driver_columns") or (f"u{c}" for c in range(described["drivers"]))),
        ]

    def jacobian(self, history: Any, *, wrt: str = "taps", drivers: Any = None, history_drivers: Any = None) -> Array:
        """The derivatives of the row after ``history``, or of ``y`` at its last row.

        Parameters
        ----------
        history : array
            One series or a batch. With a noise filter, the taps are its filtered rows.
        wrt : {"taps", "drivers"}
            Differentiate by the taps of the series, or by those of the drivers.
        drivers : float or array, optional
            The next row's value of each driver, or a batch of plans as in :meth:`forecast`.
        history_drivers : array, optional
            The drivers' rows over ``history``. If left out, they are held at ``drivers``.

        Returns
        -------
        ndarray
            ``(outputs, k * columns)``, after any batch axis. The newest tap is first, with its columns innermost.
        """
        native, described = self._fitted(), self._described()
        by_drivers = choice("wrt", wrt, ("taps", "drivers")) == "drivers"
        if by_drivers and not described["drivers"]:
            raise ValueError('wrt="drivers" needs a model that was fitted with drivers; pass wrt="taps"')
        series, plan, plan_axes = as_series(history, "history"), None, 0
        past = None if history_drivers is None else as_series(history_drivers, "history_drivers")
        if drivers is not None:
            rows = drivers if axes_of(drivers) > 1 else np.array([self._held(drivers)])
            plan, plan_axes = as_batch(rows, "drivers")
        if past is None and plan is not None and described["drivers"]:
            if plan.shape != (1, 1, described["drivers"]):
                raise ValueError(
                    f"drivers has shape {np.shape(drivers)}; without history_drivers, pass one value for each of "
                    f"the model's {described['drivers']}"
                )
            parts = series if isinstance(series, list) else [series]
            past = [np.broadcast_to(plan, (*part.shape[:2], plan.shape[2])) for part in parts]
            plan = None if described["infers"] else plan
        slopes = _core.jacobian(native, series, past, plan, by_drivers)
        return slopes if 3 in (axes_of(history), plan_axes) else slopes[0]

    def lyapunov_spectrum(
        self, dt: float = 1.0, *, drivers: Any = None, steps: int = 50_000, count: int | None = None
    ) -> Array:
        """The largest Lyapunov exponents, falling, along a free run from the end of training.

        Parameters
        ----------
        dt : float
            The time between rows. The exponents are per unit of that time.
        drivers : float or sequence, optional
            The value to hold each driver at.
        steps : int
            The steps to average over.
        count : int, optional
            How many exponents. The default is ``k * channels``.

        Warns
        -----
        UserWarning
            If ``k > 1`` and more than one exponent is asked for. Delay taps add spurious ones among the true ones.
        """
        count = None if count is None else integer("count", count, 1)
        spectrum = _core.lyapunov_spectrum(
            self._fitted(), real("dt", dt), self._held(drivers), integer("steps", steps, 1), count
        )
        if (k := self._described()["k"]) > 1 and len(spectrum) > 1:
            warnings.warn(
                f"with k={k}, delay taps add spurious exponents, which can lie between the true ones; fit with k=1 "
                "if the channels are the whole state, or else trust only those that stay put as k and s change",
                stacklevel=2,
            )
        return spectrum

    def fixed_points(self, *, drivers: Any = None, within: float = 0.5) -> Array:
        """The rows near the data that the model maps to themselves, sorted, and shaped ``(points, channels)``.

        If the channels are only a part of the state, a level at which they merely pause can be among them.

        Parameters
        ----------
        drivers : float or sequence, optional
            The value to hold each driver at.
        within : float
            How many deviations from the data a point may lie. Its linearisation must also explain how the
            nearest data moves, which rules out those that a polynomial invents.
        """
        return _core.fixed_points(self._fitted(), self._held(drivers), real("within", within))

    def equations(self, names: Sequence[str] | None = None, *, drivers: Any = None, tolerance: float = 1e-3) -> str:
        """The map as text, with a line for each output.

        Parameters
        ----------
        names : sequence of str, optional
            For the channels, and then optionally the drivers. The default is the training data's column names.
        drivers : float or sequence, optional
            The value to hold each driver at. If left out, the drivers stay as symbols.
        tolerance : float
            Terms and digits are left out while, over the data's range, they sum to less than this share of a
            typical step's change.

        Examples
        --------
        >>> import ngrc
        >>> ngrc.NGRC().fit(ngrc.henon(1000)).equations(["x", "y"])
        x[t+1] = 1 + y[t] - 1.4*x[t]^2
        y[t+1] = 0.3*x[t]
        """
        native, described = self._fitted(), self._described()
        channels, inputs = described["channels"], described["drivers"]
        known = self._column_names()
        if names is not None:
            if isinstance(names, str) or not np.iterable(names):
                raise TypeError(f"names must be a sequence of strings, got {names!r}")
            if len(given := list(names)) not in (channels, channels + inputs):
                raise ValueError(f"names must name all {channels} channels, then all drivers or none, got {given}")
            known[: len(given)] = given
        return Text(_core.equations(native, list(map(str, known)), self._held(drivers), real("tolerance", tolerance)))
