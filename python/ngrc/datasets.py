"""Dynamical systems to try models on. Each gives one float64 series, shaped ``(1, n, channels)``.

A system starts at ``x0`` plus ``perturb`` times seeded normal noise, and its first ``discard`` rows are dropped.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ngrc import _core
from ngrc._arguments import integer, real
from ngrc._arrays import as_float64

if TYPE_CHECKING:
    from ngrc._numbers import Array

    Seed = int | np.random.Generator | None

__all__ = ["double_scroll", "henon", "kuramoto_sivashinsky", "lorenz", "lorenz96", "mackey_glass", "narma", "rossler"]


def _sample(system: str, n: int, discard: int, checked: dict[str, Any], /, **parameters: float) -> Array:
    import json

    settings = checked | {name: real(name, value) for name, value in parameters.items()}
    return _core.sample(system, json.dumps(settings), integer("n", n, 1), integer("discard", discard))[None]


def _generator(seed: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise type(error)(f"seed must be a non-negative integer, a numpy Generator or None, got {seed!r}") from None


def _native_seed(seed: Seed) -> int:
    return int(_generator(seed).integers(2**63))


def _point(x0: Sequence[float] | Array, size: int, perturb: float = 0.0, seed: Seed = 0) -> list[float]:
    start = as_float64(x0, "x0")
    if start.shape != (size,):
        raise ValueError(f"x0 must hold {size} numbers, got shape {start.shape}")
    noise, scale = _generator(seed).standard_normal(size), real("perturb", perturb)
    return [real("x0", float(value) + scale * float(z)) for value, z in zip(start, noise, strict=True)]


def _ring(sites: int, x0: Sequence[float] | Array | None, seed: Seed) -> dict[str, Any]:
    """The native module draws a ring's noise, after it has checked that so many sites fit in memory."""
    sites = integer("sites", sites)
    return {"sites": sites, "x0": None if x0 is None else _point(x0, sites), "seed": _native_seed(seed)}


def lorenz(
    n: int,
    *,
    dt: float = 0.02,
    sigma: float = 10.0,
    rho: float = 28.0,
    beta: float = 8 / 3,
    x0: Sequence[float] | Array = (1.0, 1.0, 1.0),
    perturb: float = 0.01,
    discard: int = 1000,
    seed: Seed = 0,
) -> Array:
    """``n`` rows of the Lorenz system, by the classical Runge-Kutta method with step ``dt``.

    It starts at ``x0`` plus ``perturb`` times seeded normal noise, and drops the first ``discard`` rows.

    Examples
    --------
    >>> lorenz(500).shape
    (1, 500, 3)
    """
    return _sample("lorenz", n, discard, {"x0": _point(x0, 3, perturb, seed)}, dt=dt, sigma=sigma, rho=rho, beta=beta)


def rossler(
    n: int,
    *,
    dt: float = 0.05,
    a: float = 0.2,
    b: float = 0.2,
    c: float = 5.7,
    x0: Sequence[float] | Array = (1.0, 1.0, 1.0),
    perturb: float = 0.01,
    discard: int = 1000,
    seed: Seed = 0,
) -> Array:
    """``n`` rows, ``dt`` apart, of the Rössler system: ``x' = -y - z``, ``y' = x + a y``, ``z' = b + z (x - c)``.

    Examples
    --------
    >>> rossler(500).shape
    (1, 500, 3)
    """
    return _sample("rossler", n, discard, {"x0": _point(x0, 3, perturb, seed)}, dt=dt, a=a, b=b, c=c)


def henon(
    n: int,
    *,
    a: float = 1.4,
    b: float = 0.3,
    x0: Sequence[float] | Array = (0.0, 0.0),
    perturb: float = 0.0,
    discard: int = 1000,
    seed: Seed = 0,
) -> Array:
    """``n`` rows of the Hénon map, which takes ``(x, y)`` to ``(1 - a x² + y, b x)``.

    ``seed`` matters only if ``perturb`` is set.

    Examples
    --------
    >>> henon(2, discard=0).tolist()
    [[[0.0, 0.0], [1.0, 0.0]]]
    """
    return _sample("henon", n, discard, {"x0": _point(x0, 2, perturb, seed)}, a=a, b=b)


def mackey_glass(
    n_timesteps: int,
    *,
    tau: float = 17,
    beta: float = 0.2,
    gamma: float = 0.1,
    n: float = 10.0,
    dt: float = 1.0,
    x0: float = 1.2,
    perturb: float = 0.0,
    discard: int = 1000,
    seed: Seed = 0,
) -> Array:
    """``n_timesteps`` rows, ``dt`` apart, of ``x' = beta x(t - tau) / (1 + x(t - tau)**n) - gamma x``.

    Here ``n`` is the exponent. The history before the start is constant, and ``tau`` need not be a multiple of
    ``dt``. ``seed`` matters only if ``perturb`` is set.

    Examples
    --------
    >>> mackey_glass(500, tau=30).shape
    (1, 500, 1)
    """
    rows, (start,) = integer("n_timesteps", n_timesteps, 1), _point([real("x0", x0)], 1, perturb, seed)
    return _sample("mackey_glass", rows, discard, {"x0": start}, tau=tau, beta=beta, gamma=gamma, n=n, dt=dt)


def double_scroll(
    n: int,
    *,
    dt: float = 0.25,
    r1: float = 1.2,
    r2: float = 3.44,
    r4: float = 0.193,
    beta: float = 11.6,
    ir: float = 2.25e-5,
    x0: Sequence[float] | Array = (0.38, 0.06, -0.08),
    perturb: float = 0.01,
    discard: int = 1000,
    seed: Seed = 0,
) -> Array:
    """``n`` rows, ``dt`` apart, of the double-scroll circuit's ``(V1, V2, I)``.

    With ``J = (V1 - V2) / r2 + 2 ir sinh(beta (V1 - V2))``, it follows ``V1' = V1 / r1 - J``, ``V2' = J - I`` and
    ``I' = V2 - r4 I``.

    Examples
    --------
    >>> double_scroll(500).shape
    (1, 500, 3)
    """
    start = {"x0": _point(x0, 3, perturb, seed)}
    return _sample("double_scroll", n, discard, start, dt=dt, r1=r1, r2=r2, r4=r4, beta=beta, ir=ir)


def lorenz96(
    n: int,
    *,
    sites: int = 40,
    forcing: float = 8.0,
    dt: float = 0.01,
    x0: Sequence[float] | Array | None = None,
    perturb: float = 0.01,
    discard: int = 1000,
    seed: Seed = 0,
) -> Array:
    """``n`` rows, ``dt`` apart, of the ring ``x[i]' = (x[i+1] - x[i-2]) x[i-1] - x[i] + forcing``.

    ``x0`` has one value for each site, and is ``forcing`` everywhere by default.

    Examples
    --------
    >>> lorenz96(500).shape
    (1, 500, 40)
    """
    return _sample("lorenz96", n, discard, _ring(sites, x0, seed), forcing=forcing, dt=dt, perturb=perturb)


def kuramoto_sivashinsky(
    n: int,
    *,
    sites: int = 64,
    length: float = 22.0,
    dt: float = 0.25,
    x0: Sequence[float] | Array | None = None,
    perturb: float = 1.0,
    discard: int = 1000,
    seed: Seed = 0,
    n_grid: int | None = None,
) -> Array:
    """``n`` rows, ``dt`` apart, of ``u_t = -u u_x - u_xx - u_xxxx`` at evenly spaced sites on a ring.

    ``x0`` has one value for each site, and is zero by default. If the sites are too few to resolve the field, it
    is solved on a finer grid. ``n_grid`` is another name for ``sites``.

    Examples
    --------
    >>> kuramoto_sivashinsky(100).shape
    (1, 100, 64)
    """
    if n_grid is not None:
        if sites not in (64, n_grid):
            raise ValueError(f"n_grid is another name for sites, but they are {n_grid} and {sites}; pass only one")
        sites = integer("n_grid", n_grid)
    return _sample("kuramoto_sivashinsky", n, discard, _ring(sites, x0, seed), length=length, dt=dt, perturb=perturb)


def narma(
    n: int,
    *,
    order: int = 10,
    alpha: float = 0.3,
    beta: float = 0.05,
    gamma: float = 1.5,
    delta: float = 0.1,
    input_low: float = 0.0,
    input_high: float = 0.5,
    discard: int = 200,
    seed: Seed = 0,
) -> Array:
    """``n`` rows of the NARMA task: a uniform random input ``u``, and the output ``y`` that it drives.

    With ``m = order``, ``y[t+1] = alpha y[t] + beta y[t] (y[t] + ... + y[t-m+1]) + gamma u[t] u[t-m+1] + delta``.
    A rare run of large inputs would send ``y`` to infinity. Those inputs are drawn again, so every row obeys the
    equation and stays bounded.

    Raises
    ------
    ValueError
        If the settings run away often. A higher ``order`` needs a lower ``beta``.

    Examples
    --------
    >>> narma(500, order=30, alpha=0.2, beta=0.004, delta=0.001).shape
    (1, 500, 2)
    """
    checked = {"order": integer("order", order), "seed": _native_seed(seed)}
    weights = {"alpha": alpha, "beta": beta, "gamma": gamma, "delta": delta}
    return _sample("narma", n, discard, checked, input_low=input_low, input_high=input_high, **weights)
