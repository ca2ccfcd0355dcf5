"""The estimator as an sktime forecaster."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ngrc._extras import extra
from ngrc.estimator import NGRC

with extra("sktime"):
    import pandas as pd
    from sktime.forecasting.base import BaseForecaster, ForecastingHorizon

if TYPE_CHECKING:
    from ngrc._numbers import Array

__all__ = ["NGRCForecaster"]


def _resized(rows: Array, length: int) -> Array:
    """A copy that is cut short, or goes on with gaps."""
    return np.concatenate([rows[:length], np.full((max(length - len(rows), 0), rows.shape[1]), np.nan)])


class NGRCForecaster(BaseForecaster):  # type: ignore[misc]
    """Next-generation reservoir computing, with its settings chosen from the data.

    ``X`` is the model's drivers, and must cover every step up to the furthest in the horizon. NaN and
    absent times are gaps. In-sample predictions are one step ahead, and NaN until the window fills.

    Parameters
    ----------
    k, s, p, alpha, driver_lag, neighbors, periodic, device
        As for :class:`ngrc.NGRC`.
    forgetting : float
        Each row's weight falls by this factor with every row that follows it, in ``fit`` and ``update``.
    on_divergence : {"raise", "nan"}
        Raise :class:`ngrc.DivergenceError`, or give NaN from there on.

    Attributes
    ----------
    model_ : NGRC
        The fitted model.

    Examples
    --------
    >>> import pandas as pd
    >>> from ngrc.sktime import NGRCForecaster
    >>> y = pd.Series(range(48), index=pd.period_range("2020-01", periods=48, freq="M"), dtype=float)
    >>> NGRCForecaster().fit(y).predict(fh=[1, 12]).round(6)
    2024-01    48.0
    2024-12    59.0
    Freq: M, dtype: float64
    """

    # The series and the drivers so far, on their grid, and how many of those rows the model has learned.
    _rows: Array
    _drivers: Array
    _learned: int

    _tags: ClassVar[dict[str, Any]] = {
        "authors": "ngrc",
        "maintainers": "ngrc",
        "y_inner_mtype": "pd.DataFrame",
        "X_inner_mtype": "pd.DataFrame",
        "requires-fh-in-fit": False,
        "capability:multivariate": True,
        "capability:exogenous": True,
        "capability:non_contiguous_X": False,
        "capability:categorical_in_X": False,
        "capability:missing_values": True,
        "capability:insample": True,
        "capability:pred_int": True,
        "capability:pred_int:insample": False,
        "capability:update": True,
    }

    def __init__(
        self,
        k: int | Sequence[int] | str = "auto",
        s: int | Sequence[int] | str = "auto",
        p: int | Sequence[int] | str = "auto",
        alpha: float | Sequence[float] | str = "auto",
        driver_lag: int = 0,
        neighbors: int | None = None,
        periodic: bool = True,
        device: str = "cpu",
        forgetting: float = 1.0,
        on_divergence: str = "raise",
    ) -> None:
        self.k, self.s, self.p, self.alpha, self.driver_lag = k, s, p, alpha, driver_lag
        self.neighbors, self.periodic, self.device = neighbors, periodic, device
        self.forgetting, self.on_divergence = forgetting, on_divergence
        super().__init__()

    def _places(self, times: Any) -> Any:
        """The row of each time, counted from the first that was fitted."""
        steps = ForecastingHorizon(times, is_relative=False, freq=self._anchor).to_relative(self._anchor)
        return steps.to_numpy() + self._anchor_row

    def _written(self, rows: Array, frame: Any, columns: Any, name: str) -> Array:
        """A copy of ``rows``, with those of ``frame`` at their times."""
        if absent := [column for column in columns if column not in frame.columns]:
            raise ValueError(f"{name} lacks the columns {absent}, which it had in fit")
        places = self._places(frame.index)
        rows = _resized(rows, max(len(rows), places.max() + 1))
        rows[places[places >= 0]] = frame[columns].to_numpy(np.float64, na_value=np.nan)[places >= 0]
        return rows

    def _with_drivers(self, X: Any) -> Array:
        given = X is not None and len(self._driver_columns) > 0
        return self._written(self._drivers, X, self._driver_columns, "X") if given else self._drivers

    def _between(self, drivers: Array, start: int, stop: int) -> Array | None:
        return _resized(drivers[start:], stop - start) if drivers.shape[1] else None

    def _learn(self, stop: int) -> None:
        if stop > (start := self._learned):
            drivers = self._between(self._drivers, start, stop)
            self.model_.partial_fit(self._rows[start:stop], drivers=drivers, forgetting=self.forgetting)
            self._learned = stop

    def _fit(self, y: Any, X: Any, fh: Any) -> Self:
        own = ("forgetting", "on_divergence")
        self.model_ = NGRC(**{name: value for name, value in self.get_params().items() if name not in own})
        if isinstance(self.cutoff, pd.DatetimeIndex) and self.cutoff.freq is None:
            raise ValueError("the times of y have no frequency; put them on their grid with y.asfreq(...)")
        self._anchor, self._anchor_row, self._learned = self.cutoff, 0, 0
        self._anchor_row = -self._places(y.index[:1])[0]
        self._columns, self._driver_columns = y.columns, [] if X is None else X.columns
        self._rows, self._drivers = np.empty((0, y.shape[1])), np.empty((0, len(self._driver_columns)))
        return self._update(y, X)

    def _update(self, y: Any, X: Any = None, update_params: bool = True) -> Self:
        """Rows that were learned are not learned again, though new values for them replace the old as history."""
        if X is None and len(self._driver_columns):
            raise ValueError("the forecaster was fitted with X; pass X here too")
        self._rows, self._drivers = self._written(self._rows, y, self._columns, "y"), self._with_drivers(X)
        if update_params:
            self._learn(self._now())
        return self

    def _now(self) -> int:
        """The rows up to the cutoff."""
        return int(self._places(self.cutoff)[0]) + 1

    def _outlook(self, horizon: int, X: Any) -> dict[str, Any]:
        now, drivers = self._now(), self._with_drivers(X)
        plan = self._between(drivers, now, now + horizon)
        if plan is not None and np.isnan(plan[: horizon - self.driver_lag]).any():
            raise ValueError(f"X must have values for each of the {horizon} steps after the cutoff, and lacks some")
        return {
            "horizon": horizon,
            "history": _resized(self._rows, now),
            "history_drivers": self._between(drivers, 0, now),
            "drivers": None if plan is None else plan[: horizon - self.driver_lag],
            "on_divergence": self.on_divergence,
        }

    def _predict(self, fh: Any, X: Any) -> Any:
        steps, now = fh.to_relative(self.cutoff).to_numpy(), self._now()
        values = np.full((len(steps), len(self._columns)), np.nan)
        if (ahead := steps > 0).any():
            values[ahead] = self.model_.forecast(**self._outlook(int(steps.max()), X))[steps[ahead] - 1]
        if (inside := ~ahead & (steps > -now)).any():
            drivers = self._between(self._with_drivers(X), 0, now)
            values[inside] = self.model_.predict(_resized(self._rows, now), drivers=drivers)[steps[inside] + now - 1]
        return pd.DataFrame(values, index=fh.to_absolute_index(self.cutoff), columns=self._columns)

    def _predict_interval(self, fh: Any, X: Any, coverage: list[float]) -> Any:
        steps = fh.to_relative(self.cutoff).to_numpy()
        outlook = self._outlook(int(steps.max()), X)
        # sktime asks for the median as an interval that covers nothing.
        bounds = [
            self.model_.forecast_interval(coverage=share, **outlook) if share else [self.model_.forecast(**outlook)] * 2
            for share in coverage
        ]
        values = np.transpose(bounds, (2, 3, 0, 1))[steps - 1].reshape(len(steps), -1)
        columns = self._get_columns(method="predict_interval", coverage=coverage)
        return pd.DataFrame(values, index=fh.to_absolute_index(self.cutoff), columns=columns)

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """The settings that sktime's checks run with: fixed ones, and a search."""
        return [{"k": 2, "s": 1, "p": 1, "alpha": 1.0, "forgetting": 0.99, "driver_lag": 1}, {}]
