"""A graph of layers as a model, and its trainer."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ngrc import _core
from ngrc._arguments import device_name, flag, integer, raises
from ngrc._arrays import as_batch, as_numbers, as_series, with_axes
from ngrc._layer import Input, Layer, Reservoir, Symbol, check_unshared
from ngrc.errors import DivergenceError
from ngrc.layers import CGReadoutLayer, Standardize

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ngrc._numbers import Array

__all__ = ["ESNModel", "ESNTrainer"]


class Text(str):
    """Text that a prompt or a notebook shows as it is."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def _symbols(name: str, given: Any) -> list[Symbol]:
    symbols = list(given) if isinstance(given, list | tuple) else [given]
    if not symbols or not all(isinstance(symbol, Symbol) for symbol in symbols):
        raise TypeError(f"{name} must be symbols, from reservoir_input or a layer called on one; got {given!r}")
    return symbols


def _in_order(inputs: list[Symbol], outputs: list[Symbol]) -> dict[Symbol, int]:
    """Each symbol's place: the inputs, then the others, each after those that it takes."""
    places = {symbol: place for place, symbol in enumerate(inputs)}
    if len(places) < len(inputs) or not all(isinstance(symbol._layer, Input) for symbol in inputs):
        raise ValueError("inputs must be distinct symbols from reservoir_input")
    waiting = outputs[::-1]
    while waiting:
        missing = [source for source in waiting[-1]._sources if source not in places]
        if missing:
            waiting += reversed(missing)
        elif (symbol := waiting.pop()) not in places:
            if isinstance(symbol._layer, Input):
                raise ValueError("outputs depend on a reservoir_input that is not in inputs; add it there")
            places[symbol] = len(places)
    return places


class ESNModel:
    """A graph of layers, from ``inputs`` to ``outputs``.

    In a forecast the first output is fed back to the first input. Other inputs are drivers, known
    ahead of time. Where there are several inputs or outputs, a tuple holds them. ``device`` is
    ``"cpu"``, ``"gpu"`` or ``"gpu-f32"``.

    Attributes
    ----------
    layers : tuple
        The layers, each after those that it takes.

    Examples
    --------
    >>> import ngrc
    >>> x = np.sin(0.3 * np.arange(200))
    >>> inp = ngrc.reservoir_input(1)
    >>> model = ESNModel(inp, ngrc.CGReadoutLayer(3, 1, name="next")(ngrc.NGReservoir(1, p=1)(inp)))
    >>> ESNTrainer(model).fit((x[:1],), (x[1:149],), {"next": x[2:150]})
    >>> np.allclose(model.forecast(x[:150], horizon=50), x[150:], atol=1e-4)
    True
    """

    def __init__(
        self, inputs: Symbol | Sequence[Symbol], outputs: Symbol | Sequence[Symbol], *, device: str = "cpu"
    ) -> None:
        wanted = _symbols("outputs", outputs)
        places = _in_order(_symbols("inputs", inputs), wanted)
        layers = [symbol._layer for symbol in places]
        owners = [layer for layer in layers if isinstance(layer, Reservoir | CGReadoutLayer | Standardize)]
        for layer in owners:
            if owners.count(layer) > 1:
                raise ValueError(f"{layer!r} stands twice in the graph, but has one state or fit; build one for each")
        sources = [[places[source] for source in symbol._sources] for symbol in places]
        natives = [layer._native for layer in layers]
        native = _core.Model(natives, sources, [places[symbol] for symbol in wanted])
        self._adopt(native.on(device_name(device)), layers)

    def _adopt(self, native: _core.Model, layers: list[Layer]) -> None:
        self._nodes, self._compiled = layers, (native, [layer._native for layer in layers])
        self.layers = tuple(layer for layer in layers if not isinstance(layer, Input))
        self._reservoirs = [layer for layer in layers if isinstance(layer, Reservoir)]
        self._sizes = [rows * width for rows, width in (layer._native.state_shape for layer in self._reservoirs)]
        self._fitted = [node for node, layer in enumerate(layers) if isinstance(layer, CGReadoutLayer | Standardize)]

    def _open(self, native: _core.Model, states: list[Array | None]) -> None:
        count = len(native.wiring()[0])
        states = states + [None] * (count - len(states))
        self._adopt(native, [Layer._wrap(native.layer(node), states[node]) for node in range(count)])

    def _native(self) -> _core.Model:
        """The native model, rebuilt if a layer that it shares was given new weights."""
        (native, known), current = self._compiled, [layer._native for layer in self._nodes]
        if current != known:
            native = _core.Model(current, *native.wiring()).on(native.device)
            self._compiled = native, current
        return native

    def _inputs(self, given: Any, name: str, skipped: int = 0) -> tuple[Any, ...]:
        """The data for each input but the first ``skipped``."""
        count = len(self._nodes) - len(self.layers) - skipped
        if count > 1 and isinstance(given, list):
            raise ValueError(
                f"{name} is a list, which is read as one input, but the model takes {count} there; pass tuple({name})"
            )
        return given if isinstance(given, tuple) else () if given is None else (given,)

    def _states(self) -> list[Array | None]:
        return [layer._state for layer in self._reservoirs]

    def _joined(self, states: list[Array | None], batch: int) -> Array | None:
        """The reservoirs' states side by side, or None if none has one for this batch size."""
        usable = [state if state is not None and len(state) == batch else None for state in states]
        if all(state is None for state in usable):
            return None
        parts = zip(usable, self._sizes, strict=True)
        return np.hstack([np.zeros((batch, size)) if state is None else state for state, size in parts])

    def _install(self, state: Array | None, before: list[Array | None] | None = None) -> None:
        if before is not None:
            check_unshared(all(now is then for now, then in zip(self._states(), before, strict=True)))
        start = 0
        for layer, size in zip(self._reservoirs, self._sizes, strict=True):
            layer._state = None if state is None else state[:, start : start + size]
            start += size

    def _run(self, inputs: tuple[Any, ...], reset: bool, outputs: bool) -> Any:
        inputs = self._inputs(inputs[0], "inputs") if len(inputs) == 1 else inputs
        batches, axes = _batches(inputs, "inputs")
        before = None if reset else self._states()
        state = None if before is None else self._joined(before, len(batches[0]))
        results, state = self._native().run(batches, "inputs", state, outputs)
        self._install(state, before)
        return _shaped(results, axes) if outputs else None

    def __call__(self, *inputs: ArrayLike) -> Any:
        """The outputs for each row of the inputs. The state carries over from the last call."""
        return self._run(inputs, reset=False, outputs=True)

    def warmup(self, *inputs: ArrayLike, return_outputs: bool = False, reset: bool = True) -> Any:
        """Feed rows to the reservoirs, starting from zeros unless ``reset`` is False."""
        return self._run(inputs, flag("reset", reset), flag("return_outputs", return_outputs))

    def reset_reservoirs(self) -> None:
        """Forget every reservoir's state."""
        self._install(None)

    @property
    def device(self) -> str:
        """Where it fits, runs and forecasts."""
        return self._compiled[0].device

    @property
    def warmup_length(self) -> int:
        """The rows before every delay buffer is full. A forecast needs one more than this."""
        return self._compiled[0].warmup_length

    def forecast(
        self,
        warmup_inputs: ArrayLike | tuple[ArrayLike, ...],
        forecast_inputs: ArrayLike | tuple[ArrayLike, ...] | None = None,
        *,
        horizon: int,
        initial_feedback: ArrayLike | None = None,
        return_warmup: bool = False,
        reset: bool = True,
        on_divergence: str = "raise",
    ) -> Any:
        """Forecast the ``horizon`` rows that follow a history.

        Parameters
        ----------
        warmup_inputs : array or tuple of arrays
            Each input's history, of at least ``warmup_length + 1`` rows.
        forecast_inputs : array or tuple of arrays, optional
            Each driver's rows from the time of the first forecast row. ``horizon - 1`` are enough.
        horizon : int
            The rows to forecast.
        initial_feedback : array, optional
            One more row of the first input's history. The first of ``forecast_inputs`` goes with it.
        return_warmup : bool
            Put the history's one-step predictions first.
        reset : bool
            If False, go on from the reservoirs' state, so that one row of history is enough.
        on_divergence : {"raise", "nan"}
            Raise :class:`ngrc.DivergenceError`, or fill that series with NaN from there on.

        Returns
        -------
        ndarray or tuple of ndarray
            Each output, with as many axes as the history.
        """
        horizon, native = integer("horizon", horizon, least=1), self._native()
        past, axes = _batches(self._inputs(warmup_inputs, "warmup_inputs"), "warmup_inputs")
        future = [
            as_batch(driver, "forecast_inputs")[0] for driver in self._inputs(forecast_inputs, "forecast_inputs", 1)
        ]
        if initial_feedback is not None:
            past, future = _one_row_later(past, future, initial_feedback, horizon)
        before = None if flag("reset", reset) else self._states()
        for stored in before or ():
            if stored is not None and len(stored) != len(past[0]):
                raise ValueError(
                    f"reset=False goes on from a state of {len(stored)} series, but warmup_inputs holds "
                    f"{len(past[0])}; pass as many, or reset=True to start afresh"
                )
        state = None if before is None else self._joined(before, len(past[0]))
        try:
            results, after = native.forecast(past, future, horizon, state, raises(on_divergence))
        except DivergenceError as error:
            error.partial = with_axes(error.partial, axes)
            raise
        if flag("return_warmup", return_warmup):
            earlier = native.run([history[:, :-1] for history in past], "warmup_inputs", state, True)[0]
            results = [np.concatenate(parts, axis=1) for parts in zip(earlier, results, strict=True)]
        self._install(after, before)
        return _shaped(results, axes)

    def summary(self) -> str:
        """A table of the layers, to print."""
        return Text(self._native().summary())

    def __repr__(self) -> str:
        return f"<ESNModel of {', '.join(type(layer).__name__ for layer in self.layers) or 'no layers'}>"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its state to a file for :func:`ngrc.load`. A failure leaves any old file whole."""
        self._native().save(os.fspath(path), [layer._state for layer in self._nodes])

    def __getstate__(self) -> tuple[bytes, dict[str, Any], str]:
        rest = {name: value for name, value in vars(self).items() if name not in _DERIVED}
        return self._native().to_bytes([layer._state for layer in self._nodes]), rest, self.device

    def __setstate__(self, pickled: tuple[bytes, dict[str, Any], str]) -> None:
        native, states = _core.from_bytes(pickled[0])
        self._open(native.on(pickled[2]), states)
        vars(self).update(pickled[1])

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copies the layers one by one, so that whatever is copied along with the model still shares them."""
        from copy import deepcopy

        twin = memo[id(self)] = object.__new__(type(self))
        native, layers = self._native(), deepcopy(self._nodes, memo)
        twin._adopt(_core.Model([layer._native for layer in layers], *native.wiring()).on(native.device), layers)
        vars(twin).update(deepcopy({name: value for name, value in vars(self).items() if name not in _DERIVED}, memo))
        return twin


_DERIVED = ("layers", "_nodes", "_compiled", "_reservoirs", "_sizes", "_fitted")


def _batches(inputs: tuple[Any, ...], name: str) -> tuple[list[Array], int]:
    if not inputs:
        raise ValueError(f"{name} is empty; pass a series for each of the model's inputs")
    first, axes = as_batch(inputs[0], name)
    return [first] + [as_batch(data, name)[0] for data in inputs[1:]], axes


def _shaped(results: list[Array], axes: int) -> Any:
    return with_axes(results[0], axes) if len(results) == 1 else tuple(with_axes(one, axes) for one in results)


def _one_row_later(past: list[Array], future: list[Array], feedback: Any, horizon: int) -> tuple[list[Array], ...]:
    """Move the first row of the future into the history, with ``feedback`` as the first input's."""
    batch, _, channels = past[0].shape
    row = as_numbers(feedback, "initial_feedback")
    if row.shape not in ((batch, 1, channels), (batch, channels)) + ((channels,), ()) * (batch == 1) or (
        row.size != batch * channels or not np.isfinite(row).all()
    ):
        raise ValueError(f"initial_feedback must be one finite row, shaped {(batch, 1, channels)}; got {feedback!r}")
    expected = [(len(history), horizon, history.shape[2]) for history in past[1:]]
    if [driver[:, :horizon].shape for driver in future] != expected:
        raise ValueError(
            f"with initial_feedback, forecast_inputs needs horizon rows of each driver, shaped {expected}; "
            f"got {[driver.shape for driver in future]}"
        )
    rows = [row.reshape(batch, 1, channels)] + [driver[:, :1] for driver in future]
    return [np.concatenate(parts, axis=1) for parts in zip(past, rows, strict=True)], [one[:, 1:] for one in future]


class ESNTrainer:
    """Fits a model's readouts, and any :class:`ngrc.Standardize` without given statistics, in graph order."""

    def __init__(self, model: ESNModel) -> None:
        if not isinstance(model, ESNModel):
            raise TypeError(f"model must be an ESNModel, got {model!r}")
        self.model = model

    def fit(self, warmup_inputs: Any, train_inputs: Any, targets: Mapping[str, Any] | ArrayLike) -> None:
        """Fit the model in place. If it fails or is interrupted, the model stays as it was.

        Each array may instead be a list of ``(time, channels)`` series of any lengths.

        Parameters
        ----------
        warmup_inputs : array or tuple of arrays
            Each input's rows just before training, at least ``model.warmup_length`` of them.
        train_inputs : array or tuple of arrays
            Each input's training rows.
        targets : dict
            What each readout should give at each training row, under its name. With one readout,
            the array alone will do.
        """
        model = self.model
        if warmup_inputs is None:
            rows = max(model.warmup_length, 1)
            raise ValueError(
                f"warmup_inputs is None; pass each input's first rows, such as x[:{rows}], and train on the rest"
            )
        warmup = [as_series(data, "warmup_inputs") for data in model._inputs(warmup_inputs, "warmup_inputs")]
        train = [as_series(data, "train_inputs") for data in model._inputs(train_inputs, "train_inputs")]
        wanted: list[tuple[str | None, Any]]
        if isinstance(targets, Mapping):
            wanted = [(str(name), as_series(data, f"targets[{name!r}]")) for name, data in targets.items()]
        else:
            wanted = [(None, as_series(targets, "targets"))]
        native, state = model._native().fit(warmup, train, wanted)
        natives = list(model._compiled[1])
        for node in model._fitted:
            natives[node] = model._nodes[node]._native = native.layer(node)
        model._compiled = native, natives
        model._install(state)
