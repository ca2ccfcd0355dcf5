"""The estimator that makes its own choices."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from ngrc import _core
from ngrc._analysis import Analysis
from ngrc._arguments import choice, device_name, flag, integer, listed, raises, real
from ngrc._arrays import as_batch, as_numbers, as_series, axes_of, holds_frames, with_axes
from ngrc._numbers import library_of
from ngrc._sklearn_protocol import SklearnProtocol
from ngrc.errors import DivergenceError, NotFittedError
from ngrc.model import Text
from ngrc.stream import Stream

if TYPE_CHECKING:
    from ngrc._numbers import Array

__all__ = ["NGRC", "Backtest", "fit_each"]

_PARAMETERS = ("k", "s", "p", "alpha", "driver_lag", "neighbors", "periodic", "device", "progress")
_CANDIDATE = "k:i8 s:i8 p:i8 alpha:f8 features:i8 warp:U4 filter:? score:f8 valid_steps:f8"


class Backtest(NamedTuple):
    """Forecasts from origins spread over a series, beside what happened."""

    origins: Any
    """The series, and the first forecast row, of each origin: ``(origins, 2)``."""
    forecasts: Array
    """Shaped ``(origins, horizon, channels)``. One that diverged is NaN from there on."""
    truth: Array
    """The same shape, with NaN in gaps."""
    rmse: Array
    """The error at each step, ``(horizon, channels)``. It is infinite once any forecast has diverged."""
    last_value_rmse: Array
    """The same for repeating the last value."""


def _options(name: str, given: Any, convert: Callable[[str, Any], Any]) -> list[Any] | None:
    if isinstance(given, str):
        choice(f"{name}, as text,", given, ("auto",))
        return None
    return [convert(name, value) for value in (listed(name, given) if np.iterable(given) else [given])]


def _weights(weights: Any, series: Any) -> Any:
    """A weight for each row, laid out as the series is but without its channels."""
    if isinstance(series, list) and isinstance(weights, list | tuple) and axes_of(weights) > 1:
        return [as_batch(one, "sample_weight")[0] for one in weights]
    array = as_numbers(weights, "sample_weight")
    if array.ndim == 2 and len(series) and array.shape == (len(series), series[0].shape[-2]):
        return array[:, :, None]
    array = as_batch(array, "sample_weight")[0]
    return np.broadcast_to(array, (len(series), *array.shape[1:])) if len(array) == 1 else array


def _data(series: Any, name: str, drivers: Any = None, y: Any = None, weights: Any = None) -> Any:
    batch = as_series(series, name)
    drivers = None if drivers is None else as_series(drivers, "history_drivers" if name == "history" else "drivers")
    return (
        batch,
        drivers,
        None if y is None else as_series(y, "y"),
        None if weights is None else _weights(weights, batch),
    )


def _frames() -> Any:
    """The module that deals with frames, which arrays never load."""
    from ngrc import _labels

    return _labels


def _read(
    known: dict[str, Any], series: Any, name: str, drivers: Any = None, y: Any = None, weights: Any = None
) -> tuple[Any, dict[str, Any]]:
    """The data for the native module, and its labels. Frames are matched to the labels that are ``known``."""
    parts, found = (series, drivers, y, weights), {}
    if holds_frames(*parts):
        parts, found, _ = _frames().unpack(known, name, parts)
    data = _data(parts[0], name, *parts[1:])
    return data, {"axes": axes_of(series), "y_axes": None if y is None else axes_of(y), **found}


def _shaped(batch: Array, start: dict[str, Any], axes: int) -> Any:
    return _frames().ahead(batch, start, axes) if "style" in start else with_axes(batch, axes)


class NGRC(Analysis, SklearnProtocol):
    """Next-generation reservoir computing, with its settings chosen from the data.

    Everything in and out is in the data's own units. A row that holds NaN is a gap. Wherever an array goes, so
    does a pandas or polars frame: columns are matched by name and rows by time, and frames come back.

    Parameters
    ----------
    k, s, p, alpha : "auto", a value, or a sequence to search
        The number of taps, their spacing, the degree and the ridge penalty. With four values, a fit is
        plain ridge regression on standardised channels and increments.
    driver_lag : {0, 1}
        At 0 a row depends on the drivers up to its own. At 1 it stops a row earlier, for closed-loop data.
    neighbors : int, optional
        Treat the channels as sites, and predict each from this many on either side with one shared model.
    periodic : bool
        Whether the sites form a ring, and not a line.
    device : str
        Where the final fit and the forecasts run.
    progress : "auto" or bool
        Show a bar for work that lasts over two seconds. ``"auto"`` does so only in a terminal or a notebook.

    Examples
    --------
    >>> import ngrc
    >>> series = ngrc.lorenz(3200)[0]
    >>> model = NGRC().fit(series[:3000])
    >>> np.allclose(model.forecast(200), series[3000:], atol=1e-3)
    True
    """

    _native: _core.Forecaster | None = None
    # The axes that the training series and y had, and what ngrc._labels keeps of frames.
    _labels: dict[str, Any]

    def __init__(
        self,
        k: int | Sequence[int] | str = "auto",
        s: int | Sequence[int] | str = "auto",
        p: int | Sequence[int] | str = "auto",
        alpha: float | Sequence[float] | str = "auto",
        *,
        driver_lag: int = 0,
        neighbors: int | None = None,
        periodic: bool = True,
        device: str = "cpu",
        progress: bool | str = "auto",
    ) -> None:
        self.k, self.s, self.p, self.alpha, self.driver_lag = k, s, p, alpha, driver_lag
        self.neighbors, self.periodic, self.device, self.progress = neighbors, periodic, device, progress

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in _PARAMETERS}

    def set_params(self, **params: Any) -> Self:
        """Change the constructor's arguments, for the next :meth:`fit`."""
        for name in params:
            choice("a parameter's name", name, _PARAMETERS)
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults = NGRC().get_params()
        changed = (
            f"{name}={value!r}" for name, value in self.get_params().items() if repr(value) != repr(defaults[name])
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def _settings(self) -> str:
        import json

        if not isinstance(self.progress, (bool, np.bool_)):
            choice("progress, unless True or False,", self.progress, ("auto",))
        settings: dict[str, Any] = {name: _options(name, getattr(self, name), integer) for name in "ksp"}
        settings["alpha"] = _options("alpha", self.alpha, real)
        settings["driver_lag"] = integer("driver_lag", self.driver_lag)
        settings["neighbors"] = None if self.neighbors is None else integer("neighbors", self.neighbors)
        settings["periodic"] = flag("periodic", self.periodic)
        return json.dumps({**settings, "device": device_name(self.device)})

    def _fitted(self) -> _core.Forecaster:
        if self._native is None:
            raise NotFittedError("this NGRC is not fitted; call fit first")
        if self._native.device != self.device:
            self._native = self._native.on(device_name(self.device))
        return self._native

    def _described(self) -> dict[str, Any]:
        import json

        described: dict[str, Any] = json.loads(self._fitted().describe())
        return described

    def _start(self, data: Any, labels: dict[str, Any], forgetting: float) -> Self:
        self._native, self._labels = _core.fit(self._settings(), data, forgetting), labels
        return self

    def fit(self, series: Any, y: Any = None, *, drivers: Any = None, sample_weight: Any = None) -> Self:
        """Fit afresh. If it fails or is interrupted, the model stays as it was.

        Parameters
        ----------
        series : array, or list of ``(time, channels)`` arrays of any lengths
            What to forecast, or to infer ``y`` from.
        y : array or list, optional
            A signal to infer, row for row, in place of forecasting.
        drivers : array or list, optional
            Inputs that are known ahead of time, row for row.
        sample_weight : array or list, optional
            The weight of each row's squared error.
        """
        return self._start(*_read({}, series, "series", drivers, y, sample_weight), 1.0)

    def partial_fit(self, chunk: Any, y: Any = None, *, drivers: Any = None, forgetting: float = 1.0) -> Self:
        """Learn from the next rows of the same series. The first chunk settles what is ``"auto"``.

        Each row's weight falls by the factor ``forgetting`` with every row that follows it.
        """
        forgetting = real("forgetting", forgetting)
        if (before := self._native) is None:
            return self._start(*_read({}, chunk, "chunk", drivers, y), forgetting)
        data, found = _read(self._labels, chunk, "chunk", drivers, y)
        after = before.partial_fit(self._settings(), data, forgetting)
        labels = _frames().followed(self._labels, found, data[0]) if "clocks" in self._labels else self._labels
        if self._native is not before:
            raise RuntimeError("another thread fitted this model during the call; feed it from one thread")
        self._native, self._labels = after, labels
        return self

    def _history(self, history: Any, drivers: Any) -> tuple[Any, dict[str, Any]]:
        """The data to go on from, unless it is the training series, and its labels."""
        if history is not None:
            return _read(self._labels, history, "history", drivers)
        if drivers is not None:
            raise ValueError("history_drivers goes with history; pass both, or neither to go on from training")
        return None, self._labels

    def _lag(self) -> int:
        return int(self._described()["settings"]["driver_lag"])

    def _ahead(
        self, horizon: int, history: Any, drivers: Any, history_drivers: Any, on_divergence: str, coverage: float | None
    ) -> list[Any]:
        native, horizon = self._fitted(), integer("horizon", horizon, least=1)
        past, start = self._history(history, history_drivers)
        if drivers is not None and holds_frames(drivers):
            plan, plan_axes = _frames().plans(drivers, self._labels, start, horizon - self._lag())
        else:
            plan, plan_axes = (None, 0) if drivers is None else as_batch(drivers, "drivers")
        axes = 3 if plan_axes == 3 else start["axes"]
        try:
            results = native.forecast(horizon, past, plan, raises(on_divergence), coverage)
        except DivergenceError as error:
            error.partial = _shaped(error.partial, start, axes)
            raise
        return [_shaped(result, start, axes) for result in results]

    def forecast(
        self,
        horizon: int,
        *,
        history: Any = None,
        drivers: Any = None,
        history_drivers: Any = None,
        on_divergence: str = "raise",
    ) -> Any:
        """The next ``horizon`` rows, with as many axes as the series that they continue.

        Parameters
        ----------
        history : array, optional
            One series or a batch to go on from, in place of the training series. Gaps at its end are
            bridged by the model's own predictions.
        drivers : array, optional
            The drivers' rows over the forecast. One history serves a batch of such plans.
        history_drivers : array, optional
            The drivers' rows over ``history``.
        on_divergence : {"raise", "nan"}
            Raise :class:`ngrc.DivergenceError`, or fill that series with NaN from there on.
        """
        return self._ahead(horizon, history, drivers, history_drivers, on_divergence, None)[0]

    def forecast_interval(
        self,
        horizon: int,
        *,
        coverage: float = 0.9,
        history: Any = None,
        drivers: Any = None,
        history_drivers: Any = None,
        on_divergence: str = "raise",
    ) -> tuple[Any, Any]:
        """The lower and upper bounds that each value falls between with the chance ``coverage``.

        They come from the errors of held-out rollouts. The other arguments are as in :meth:`forecast`.
        """
        lower, upper = self._ahead(
            horizon, history, drivers, history_drivers, on_divergence, real("coverage", coverage)
        )
        return lower, upper

    def predict(self, series: Any, *, drivers: Any = None) -> Any:
        """A row for each row: ``y``, or else that row as predicted from those before it. NaN until the window fills."""
        native = self._fitted()
        if holds_frames(series):
            return _frames().predictions(native, self._labels, series, drivers)
        predicted, axes = native.predict(_read(self._labels, series, "series", drivers)[0]), axes_of(series)
        return with_axes(predicted, axes if axes == 3 else min(self._labels["y_axes"] or axes, 2))

    def backtest(self, series: Any, horizon: int, *, drivers: Any = None) -> Backtest:
        """Forecast ``horizon`` rows from each of up to 256 origins in ``series``, without refitting."""
        native, horizon = self._fitted(), integer("horizon", horizon, least=1)
        origins, *arrays = native.backtest(_read(self._labels, series, "series", drivers)[0], horizon)
        return Backtest(np.array(origins), *arrays)

    def score(self, series: Any, y: Any = None, *, drivers: Any = None) -> float:
        """Higher is better. For ``y`` it is R², and otherwise the correct digits of rollouts over ``series``."""
        return self._fitted().score(_read(self._labels, series, "series", drivers, y)[0])

    def stream(self, history: Any = None, *, drivers: Any = None) -> Stream:
        """Follow one series from the end of ``history`` and its ``drivers``, or else of the training series."""
        native = self._fitted()
        past, start = self._history(history, drivers)
        live, axes = native.stream(past), min(self._labels["y_axes"] or start["axes"], 3)
        if "style" not in start and not {"columns", "driver_columns"} & self._labels.keys():
            return Stream(live, axes)
        from ngrc._frame_stream import FrameStream

        return FrameStream(live, axes, self._labels, start, self._lag())

    def jacobian(self, history: Any, *, wrt: str = "taps", drivers: Any = None, history_drivers: Any = None) -> Array:
        self._fitted()
        if holds_frames(history, history_drivers, drivers):
            history, history_drivers, drivers = _frames().one_step(self._labels, history, history_drivers, drivers)
        return super().jacobian(history, wrt=wrt, drivers=drivers, history_drivers=history_drivers)

    def summary(self) -> str:
        """What was chosen, how far ahead it held in validation, and how that compares with a linear model."""
        return Text(self._fitted().summary())

    k_ = property(lambda self: self._described()["k"], doc="The number of taps.")
    s_ = property(lambda self: self._described()["s"], doc="The spacing of the taps.")
    p_ = property(lambda self: self._described()["p"], doc="The degree.")
    alpha_ = property(lambda self: self._described()["alpha"], doc="The ridge penalty.")

    @property
    def candidates_(self) -> Any:
        """What the search tried, best score first, as a structured array. Empty with four values."""
        fields = [tuple(field.split(":")) for field in _CANDIDATE.split()]
        rows = [{**row, "warp": row["warp"] or ""} for row in self._described()["candidates"]]
        return np.array([tuple(row[name] for name, _ in fields) for row in rows], fields)

    @property
    def coef_(self) -> Array:
        """The weight of each of ``feature_names_`` in the next row, or in ``y``: ``(outputs, features)``."""
        return self._fitted().coefficients()[0]

    @property
    def intercept_(self) -> Array:
        """The constant term of each output."""
        return self._fitted().coefficients()[1]

    @property
    def feature_names_(self) -> list[str]:
        """A name for each column of ``coef_``."""
        return self._fitted().feature_names(self._column_names())

    def _labelled(self) -> _core.Forecaster:
        import json

        return self._fitted().labelled(json.dumps(self._labels))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with its last training rows, to a file for :func:`ngrc.load`."""
        self._labelled().save(os.fspath(path))

    @classmethod
    def _opened(cls, native: _core.Forecaster) -> Self:
        model = cls()
        model._native = native
        described = model._described()
        for name, value in described["settings"].items():
            searched = name in ("k", "s", "p", "alpha")
            setattr(
                model,
                name,
                value if not searched else "auto" if value is None else value[0] if len(value) == 1 else value,
            )
        model._labels = {"axes": 2, "y_axes": 2 if described["infers"] else None, **(described["labels"] or {})}
        return model

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), **({} if self._native is None else {"_native": self._labelled().to_bytes()})}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_native" in state:
            self._native = _core.from_bytes(state["_native"])[0]


def _check_many(many: Any) -> None:
    """Refuse the other ways to hold many series, each with its way to a list."""
    if isinstance(many, Mapping):
        kind, remedy = "a dict", "list(many_series.values())"
    elif type(many).__name__.endswith("GroupBy"):
        kind, remedy = "a groupby", "[part[columns] for _, part in many_series]"
    elif library_of(many):
        kind, remedy = "one frame", "[frame[[name]] for name in columns], each with any column of times"
    else:
        return
    raise TypeError(f"many_series is {kind}, but must be a list of series; pass {remedy}")


def fit_each(model: NGRC, many_series: Any, *, drivers: Any = None) -> list[NGRC | Exception]:
    """Fit a copy of ``model`` to each series, in parallel. One that fails gives its error in its place.

    Parameters
    ----------
    many_series : ``(series, time, channels)`` array, or list of series of any shapes
    drivers : array or list, optional
        Each series' drivers.

    Examples
    --------
    >>> short, line = fit_each(NGRC(), [np.arange(3.0), np.arange(50.0)])
    >>> type(short), line.forecast(2).round(6)
    (<class 'ValueError'>, array([50., 51.]))
    """
    if not isinstance(model, NGRC):
        raise TypeError(f"model must be an instance of NGRC, such as NGRC() with its brackets; got {model!r}")
    _check_many(many_series)
    if drivers is not None and len(drivers) != len(many_series):
        raise ValueError(f"drivers holds {len(drivers)} series, but many_series holds {len(many_series)}")
    settings, template = model._settings(), model.get_params()
    outcomes: list[Any]
    framed = {}
    if isinstance(many_series, list | tuple) or (holds_frames(drivers) and axes_of(many_series) == 3):
        outcomes, batches, plans = [], [], []
        for index, series in enumerate(many_series):
            try:
                plan = None if drivers is None else drivers[index]
                if (type(series) is not np.ndarray or plan is not None) and holds_frames(series, plan):
                    axes = axes_of(series)
                    (series, plan, *_), found, _ = _frames().unpack({}, "series", (series, plan, None, None))
                    framed[index] = {"axes": axes, "y_axes": None, **found}
                batch, axes = as_batch(series, "series")
                plan = batch if drivers is None else as_batch(plan, "drivers")[0]
                if (len(batch), len(plan)) != (1, 1):
                    raise ValueError(f"each of many_series must be one series, but one has shape {batch.shape}")
            except (TypeError, ValueError) as error:
                outcomes.append(error)
            else:
                outcomes.append(axes)
                batches.append(batch)
                plans.append(plan)
        data: Any = batches, None if drivers is None else plans, None, None
    else:
        data = _data(many_series, "many_series", drivers)
        if axes_of(many_series) != 3:
            raise ValueError(
                "many_series must be a list, or (series, time, channels); for one channel add [:, :, None]"
            )
        outcomes = []

    labels = {axes: {"axes": axes, "y_axes": None} for axes in (1, 2, 3)}
    results = _core.fit_each(settings, data)
    natives, outcomes = iter(results), outcomes or [2] * len(results)
    for index, axes in enumerate(outcomes):
        if type(axes) is int:
            outcomes[index] = native = next(natives)
            if not isinstance(native, Exception):
                outcomes[index] = fitted = object.__new__(type(model))
                fitted.__dict__ = {**template, "_native": native, "_labels": framed.get(index) or labels[axes]}
    return outcomes
