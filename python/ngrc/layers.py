"""The layers of a graph. Each can also be called on data."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ngrc._arguments import choice, device_name, flag, integer, integers, listed, real
from ngrc._arrays import as_float64
from ngrc._layer import Layer, Reservoir, setting
from ngrc.errors import NotFittedError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ngrc._numbers import Array

__all__ = [
    "Add",
    "CGReadoutLayer",
    "Clamp",
    "Concatenate",
    "Cos",
    "ESNLayer",
    "NGReservoir",
    "NGReservoirLayer",
    "Power",
    "Report",
    "Select",
    "Sin",
    "Standardize",
    "Subtract",
]


def _read_only(array: Array) -> Array:
    """These are copies, so a write to one would be lost without a word."""
    array.flags.writeable = False
    return array


class NGReservoir(Reservoir):
    """The NG-RC feature map: delay taps and their monomials.

    The columns are ``1``, then ``x[t], x[t-s], ...`` with channels innermost, then the monomials by
    rising degree. The state is ``(batch, warmup_length, input_dim)``, oldest first.

    Parameters
    ----------
    input_dim : int
        The channels that it takes.
    k, s : int
        The number of taps, and the steps between them.
    p : int
        The degree of the monomials.
    cumulative : bool
        Take every degree up to ``p``, and not just ``p``.
    include_constant, include_linear : bool
        Start with ``1``, and with the taps themselves.
    taps : sequence of int, optional
        The lags outright, in place of ``k`` and ``s``.
    degrees : sequence of int, optional
        The nonlinear degrees outright, in place of ``p`` and ``cumulative``.
    device : {"cpu", "gpu", "gpu-f32"}
        Where it runs when called on data. In a graph, the model's device counts.

    Examples
    --------
    >>> NGReservoir(1, k=2, p=2)([2, 5])
    array([[ 1.,  2.,  0.,  4.,  0.,  0.],
           [ 1.,  5.,  2., 25., 10.,  4.]])
    """

    _kind = "ng"
    _settings = ("input_dim", "k", "s", "p", "cumulative", "include_constant", "include_linear", "taps", "degrees")
    input_dim, k, s, p, cumulative, include_constant, include_linear, taps, degrees = map(setting, _settings)

    def __init__(
        self,
        input_dim: int,
        k: int = 2,
        s: int = 1,
        p: int = 2,
        cumulative: bool = False,
        include_constant: bool = True,
        include_linear: bool = True,
        *,
        taps: Sequence[int] | None = None,
        degrees: Sequence[int] | None = None,
        device: str = "cpu",
    ) -> None:
        self._device = device_name(device)
        self._build(
            {
                "input_dim": integer("input_dim", input_dim, least=1),
                "k": integer("k", k, least=1),
                "s": integer("s", s, least=1),
                "p": integer("p", p, least=1),
                "cumulative": flag("cumulative", cumulative),
                "include_constant": flag("include_constant", include_constant),
                "include_linear": flag("include_linear", include_linear),
                "taps": None if taps is None else integers("taps", taps),
                "degrees": None if degrees is None else integers("degrees", degrees, least=1),
            }
        )
        if self.feature_dim > 10_000:
            message = (
                f"{self.feature_dim} features is over 10,000, and a fit's memory grows as their square; lower k or p"
            )
            warnings.warn(message, UserWarning, stacklevel=2)

    def _shown(self) -> list[str]:
        unused = ("k", "s") * (self.taps is not None) + ("p", "cumulative") * (self.degrees is not None)
        return [name for name in self._settings if name not in unused]

    @property
    def device(self) -> str:
        """Where it runs when called on data."""
        return self._device

    @property
    def feature_dim(self) -> int:
        """The number of features."""
        return self._native.width([self._native.state_shape[1]])

    @property
    def warmup_length(self) -> int:
        """The longest lag. Rows before that many still hold the buffer's zeros."""
        return self._native.state_shape[0]

    def feature_names(self) -> list[str]:
        """A name for each feature, such as ``x0[t]*x2[t-1]``."""
        return self._native.feature_names()


NGReservoirLayer = NGReservoir


class ESNLayer(Reservoir):
    """A leaky echo-state reservoir: ``h = (1-a) h + a tanh(W_fb x + W_in u + W h + b)``.

    ``W_fb``, ``W_in`` and ``b`` are uniform on [-1, 1]. The state is ``(batch, reservoir_size)``.

    Parameters
    ----------
    reservoir_size : int
        The units.
    feedback_size : int
        The channels of ``x``.
    input_size : int, optional
        The channels of a second input, ``u``.
    spectral_radius : float
        The largest modulus among the eigenvalues of ``W``.
    leak_rate : float
        ``a``, above 0 and at most 1.
    seed : int
        Decides all the weights.
    density : float
        The share of ``W`` that is not zero.

    Examples
    --------
    >>> ESNLayer(50, 3)(np.ones((10, 3))).shape
    (10, 50)
    """

    _kind = "echo"
    _settings = ("reservoir_size", "feedback_size", "input_size", "spectral_radius", "leak_rate", "seed", "density")
    reservoir_size, feedback_size, input_size, spectral_radius, leak_rate, seed, density = map(setting, _settings)
    feature_dim = setting("reservoir_size")

    def __init__(
        self,
        reservoir_size: int,
        feedback_size: int,
        input_size: int | None = None,
        spectral_radius: float = 0.9,
        *,
        leak_rate: float = 1.0,
        seed: int = 0,
        density: float = 0.1,
    ) -> None:
        self._build(
            {
                "reservoir_size": integer("reservoir_size", reservoir_size, least=1),
                "feedback_size": integer("feedback_size", feedback_size, least=1),
                "input_size": 0 if input_size is None else integer("input_size", input_size),
                "spectral_radius": real("spectral_radius", spectral_radius),
                "leak_rate": real("leak_rate", leak_rate),
                "seed": integer("seed", seed),
                "density": real("density", density),
            }
        )

    def _state_shape(self) -> tuple[int, ...]:
        return self._native.state_shape[1:]

    def weights(self) -> tuple[Array, Array, Array]:
        """Copies of ``W``, of ``W_fb`` and ``W_in`` side by side, and of ``b``."""
        recurrent, inputs, bias = map(_read_only, self._native.echo_weights())
        return recurrent, inputs, bias


class Report(NamedTuple):
    """What a readout's last fit did."""

    method: str
    """Where the solver stopped: ``"cholesky"``, ``"cg"`` or ``"qr"``."""
    condition: float
    """An estimate of the condition number of the equilibrated, penalised normal equations."""
    rank: int
    """The columns that took part, with the bias. Zero and exactly dependent ones get no weight."""
    rmse: float
    """The root mean square training error."""
    passes: int
    """The solver's passes over the data."""
    rows: int
    """The training rows."""


class CGReadoutLayer(Layer):
    """A linear layer that minimises the summed squared error plus ``alpha * |weight|**2``.

    Parameters
    ----------
    in_features, out_features : int
        The columns that it takes and gives.
    bias : bool
        Fit a bias, which is not penalised.
    name : str, optional
        The key of its target in :meth:`ngrc.ESNTrainer.fit`.
    alpha : float
        The ridge penalty. At zero, exactly dependent columns get no weight.
    max_iter : int
        The most passes of conjugate-gradient refinement.
    tol : float
        The error allowed in the fitted values, as a share of the residual.
    solver : {"auto", "cholesky", "qr"}
        ``"auto"`` climbs from Cholesky through refinement to QR as far as the data demands.
        ``"cholesky"`` raises an error where it would need QR.

    Examples
    --------
    >>> readout = CGReadoutLayer(2, 1)
    >>> readout.set_weights([[2, -1]], [0.5])
    >>> readout([[3, 1]])
    array([[5.5]])
    """

    _kind = "readout"
    _settings = ("in_features", "out_features", "bias", "name", "alpha", "max_iter", "tol", "solver")
    in_features, out_features, _has_bias, name, alpha, max_iter, tol, solver = map(setting, _settings)

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        name: str | None = None,
        *,
        alpha: float = 1e-6,
        max_iter: int = 5,
        tol: float = 1e-6,
        solver: str = "auto",
    ) -> None:
        if not isinstance(name, str | None):
            raise TypeError(f"name must be text, got {name!r}")
        self._build(
            {
                "in_features": integer("in_features", in_features, least=1),
                "out_features": integer("out_features", out_features, least=1),
                "bias": flag("bias", bias),
                "name": name,
                "alpha": real("alpha", alpha),
                "max_iter": integer("max_iter", max_iter),
                "tol": real("tol", tol),
                "solver": choice("solver", solver, ("auto", "cholesky", "qr")),
            }
        )

    @property
    def is_fitted(self) -> bool:
        """Whether it has weights."""
        return self._described()["fit"] is not None

    @property
    def weight(self) -> Array:
        """The weights, shaped ``(out_features, in_features)``."""
        return _read_only(self._native.weights()[0])

    @property
    def bias(self) -> Array:
        """The bias, shaped ``(out_features,)``. It is zero with ``bias=False``."""
        return _read_only(self._native.weights()[1])

    @property
    def report(self) -> Report | None:
        """What the last fit did, or None if no fit gave the weights."""
        report = (self._described()["fit"] or {}).get("report")
        return None if report is None else Report(**report)

    def set_weights(self, weight: ArrayLike, bias: ArrayLike | None = None) -> None:
        """Set the weights outright, in every model that uses this readout. With no ``bias``, it keeps its own."""
        weight = as_float64(weight, "weight")
        if bias is None:
            bias = self.bias if self.is_fitted else np.zeros(self.out_features)
        bias = as_float64(bias, "bias")
        if (weight.ndim, bias.ndim) != (2, 1):
            raise ValueError(f"weight must be (out, in) and bias (out,), got {weight.shape} and {bias.shape}")
        self._native = self._native.with_weights(weight, bias)


class Standardize(Layer):
    """``(x - mean) / std`` for each column.

    With neither statistic given, each fit takes the mean and the population deviation of the training
    rows, and a constant column is only centred. With one given, the other changes nothing.

    Examples
    --------
    >>> Standardize(2, mean=[1, 2], std=2)([[3, 2]])
    array([[1., 0.]])
    """

    _kind = "standardize"
    _settings = ("num_features",)
    num_features = setting("num_features")

    def __init__(self, num_features: int, mean: ArrayLike | None = None, std: ArrayLike | None = None) -> None:
        count, learned = integer("num_features", num_features, least=1), mean is None and std is None

        def each(name: str, values: ArrayLike | None, default: float) -> list[float]:
            array = as_float64(default if values is None else values, name)
            return [
                real(name, value) for value in listed(name, repeat(array[()], count) if array.ndim == 0 else array.flat)
            ]

        statistics = None if learned else {"mean": each("mean", mean, 0), "std": each("std", std, 1)}
        self._build({"num_features": count, "learned": learned, "statistics": statistics})

    def _statistic(self, name: str) -> Array:
        statistics = self._described()["statistics"]
        if statistics is None:
            raise NotFittedError("this Standardize layer is not fitted; fit the model first")
        return _read_only(np.array(statistics[name]))

    @property
    def mean(self) -> Array:
        """What is taken from each column."""
        return self._statistic("mean")

    @property
    def std(self) -> Array:
        """What each column is then divided by."""
        return self._statistic("std")


class Select(Layer):
    """The given columns, counted from 0, in the given order."""

    _kind = "select"
    _settings = ("columns",)
    columns = setting("columns")

    def __init__(self, columns: int | Sequence[int]) -> None:
        self._build(integers("columns", [columns] if isinstance(columns, int | np.integer) else columns))


class Power(Layer):
    """Each value to the power ``exponent``."""

    _kind = "power"
    _settings = ("exponent",)
    exponent = setting("exponent")

    def __init__(self, exponent: float) -> None:
        self._build(real("exponent", exponent))


class Clamp(Layer):
    """Each column held between its own ``(low, high)``. NaN stays NaN."""

    _kind = "clamp"
    _settings = ("bounds",)
    bounds = setting("bounds")

    def __init__(self, bounds: ArrayLike) -> None:
        pairs = as_float64(bounds, "bounds")
        if pairs.shape[1:] != (2,):
            raise ValueError(f"bounds must be a (low, high) pair for each column, got shape {pairs.shape}")
        self._build([[real("bounds", bound) for bound in pair] for pair in pairs])


class _Plain(Layer):
    def __init__(self) -> None:
        self._build(None)


class Concatenate(_Plain):
    """Its inputs' columns, side by side."""

    _kind = "concatenate"


class Add(_Plain):
    """The sum of its inputs, which have one width."""

    _kind = "add"


class Subtract(_Plain):
    """Its first input less its second."""

    _kind = "subtract"


class Sin(_Plain):
    """The sine of each value."""

    _kind = "sin"


class Cos(_Plain):
    """The cosine of each value."""

    _kind = "cos"
