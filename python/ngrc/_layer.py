"""Layers as handles to native weights and a state, and the symbols that wire them into a graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, overload

import numpy as np

from ngrc import _core
from ngrc._arguments import integer
from ngrc._arrays import as_batch, as_float64, with_axes

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ngrc._numbers import Array


class Symbol:
    """A series that a graph will compute. Calling a layer on symbols gives another.

    Attributes
    ----------
    width : int
        Its columns.
    """

    def __init__(self, layer: Layer, sources: tuple[Symbol, ...]) -> None:
        self._layer, self._sources = layer, sources
        self.width: int = layer._native.width([source.width for source in sources])

    def __repr__(self) -> str:
        return f"<Symbol of {self.width} columns from {type(self._layer).__name__}>"


class Layer:
    """What every layer shares. Its settings are read-only attributes."""

    _kind: ClassVar[str]
    _settings: ClassVar[tuple[str, ...]] = ()
    _classes: ClassVar[dict[str, type[Layer]]] = {}

    _native: _core.Layer
    # A row for each series. The array is replaced, never written to, so models and threads can share it.
    _state: Array | None = None
    _device = "cpu"
    _alone: tuple[_core.Layer, list[int], _core.Model] | None = None

    def __init_subclass__(cls) -> None:
        Layer._classes.setdefault(getattr(cls, "_kind", ""), cls)

    def _build(self, settings: object) -> None:
        import json

        self._native = _core.Layer(self._kind, json.dumps(settings))

    @staticmethod
    def _wrap(native: _core.Layer, state: Array | None) -> Layer:
        layer = object.__new__(Layer._classes[_described(native)[0]])
        layer._native, layer._state = native, state
        return layer

    def _described(self) -> Any:
        return _described(self._native)[1]

    def _shown(self) -> list[str]:
        return list(self._settings)

    def __repr__(self) -> str:
        described = self._described()
        values = described if isinstance(described, dict) else dict.fromkeys(self._settings, described)
        shown = (f"{name}={values[name]!r}" for name in self._shown() if values[name] is not None)
        return f"{type(self).__name__}({', '.join(shown)})"

    def __getstate__(self) -> tuple[bytes, dict[str, Any]]:
        rest = {name: value for name, value in vars(self).items() if name not in ("_native", "_state", "_alone")}
        return self._native.to_bytes(self._state), rest

    def __setstate__(self, pickled: tuple[bytes, dict[str, Any]]) -> None:
        native, (self._state,) = _core.from_bytes(pickled[0])
        vars(self).update(pickled[1], _native=native)

    @overload
    def __call__(self, first: Symbol, /, *rest: Symbol) -> Symbol: ...
    @overload
    def __call__(self, first: ArrayLike, /, *rest: ArrayLike) -> Array: ...

    def __call__(self, *inputs: Any) -> Symbol | Array:
        """On symbols, add a node to a graph. On data, give a row for each row."""
        if (len(inputs) != 1 or type(inputs[0]) is not np.ndarray) and self._are_symbols(inputs):
            return Symbol(self, inputs)
        first, axes = as_batch(inputs[0], "the input")
        batches = [first]
        for data in inputs[1:]:
            batches.append(as_batch(data, "the input")[0])
        state = self._state
        usable = state if state is not None and len(state) == len(first) else None
        (output,), after = self._model_for(batches).run(batches, "the input", usable, True)
        if after.shape[1] or isinstance(self, Reservoir):
            check_unshared(self._state is state)
            self._state = after
        return with_axes(output, axes)

    def _are_symbols(self, inputs: tuple[Any, ...]) -> bool:
        if inputs and isinstance(inputs[0], list | tuple) and inputs[0] and isinstance(inputs[0][0], Symbol):
            raise TypeError(f"a layer takes its symbols one by one, not in a list; write {type(self).__name__}()(x, y)")
        kinds = {isinstance(source, Symbol) for source in inputs}
        if len(kinds) > 1:
            raise TypeError("a layer takes symbols or data, not both")
        return False not in kinds

    def _model_for(self, batches: list[Array]) -> _core.Model:
        """A graph of this layer alone."""
        native, alone = self._native, self._alone
        widths = [batches[0].shape[2]] if len(batches) == 1 else [batch.shape[2] for batch in batches]
        if alone is None or alone[0] is not native or alone[1] != widths:
            layers = [_core.Layer("input", str(width)) for width in native.takes or widths]
            sources: list[list[int]] = [[] for _ in layers]
            model = _core.Model([*layers, native], [*sources, list(range(len(layers)))], [len(layers)])
            alone = self._alone = native, widths, model.on(self._device)
        return alone[2]


def _described(native: _core.Layer) -> tuple[str, Any]:
    import json

    described = json.loads(native.describe())
    return (described, None) if isinstance(described, str) else next(iter(described.items()))


def check_unshared(unchanged: bool) -> None:
    if not unchanged:
        raise RuntimeError("another thread changed this state during the call; give each thread its own copy")


def setting(name: str) -> Any:
    """A read-only attribute that gives one of a layer's settings."""

    def read(layer: Layer) -> Any:
        value = layer._described()
        value = value[name] if isinstance(value, dict) else value
        return tuple(value) if isinstance(value, list) else value

    def refuse(layer: Layer, value: object) -> None:
        raise AttributeError(f"{name} is fixed once a layer is built; build a new {type(layer).__name__}")

    return property(read, refuse)


class Reservoir(Layer):
    """A layer that remembers each series from one call to the next."""

    def _state_shape(self) -> tuple[int, ...]:
        return self._native.state_shape

    def reset_state(self) -> None:
        """Forget the past. The next call starts from zeros."""
        self._state = None

    def get_state(self) -> Array | None:
        """A copy of the state, with the batch as its first axis, or None before the first call."""
        state = self._state
        return None if state is None else state.reshape(len(state), *self._state_shape()).copy()

    def set_state(self, state: ArrayLike | None) -> None:
        """Go on from a state that :meth:`get_state` gave."""
        if state is None:
            return self.reset_state()
        array, shape = as_float64(state, "state"), self._state_shape()
        if array.shape[1:] != shape or not len(array):
            raise ValueError(f"state has shape {array.shape}, but must be (batch, {', '.join(map(str, shape))})")
        if not np.isfinite(array).all():
            raise ValueError("state holds NaN or infinity; pass a finite state, or call reset_state()")
        self._state = array.reshape(len(array), array[0].size).copy()
        return None


class Input(Layer):
    _kind = "input"

    def __init__(self, channels: int) -> None:
        self._build(integer("channels", channels, least=1))


def reservoir_input(channels: int) -> Symbol:
    """An input of a graph, with so many channels."""
    return Symbol(Input(channels), ())
