"""Dynamical systems to try models on. Each gives one series, shaped ``(1, n, channels)``."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ngrc import _core
from ngrc._arguments import integer, real
from ngrc._arrays import as_float64

if TYPE_CHECKING:
    from ngrc._arrays import Array

__all__ = ["lorenz"]


def lorenz(
    n: int,
    *,
    dt: float = 0.02,
    sigma: float = 10.0,
    rho: float = 28.0,
    beta: float = 8 / 3,
    x0: Sequence[float] = (1.0, 1.0, 1.0),
    perturb: float = 0.01,
    discard: int = 1000,
    seed: int | np.random.Generator | None = 0,
) -> Array:
    """``n`` rows of the Lorenz system, by the classical Runge-Kutta method with step ``dt``.

    It starts at ``x0`` plus ``perturb`` times seeded normal noise, and drops the first ``discard`` rows.

    Examples
    --------
    >>> lorenz(500).shape
    (1, 500, 3)
    """
    start = as_float64(x0, "x0")
    if start.shape != (3,):
        raise ValueError(f"x0 must hold 3 numbers, got {x0!r}")
    start = start + real("perturb", perturb) * np.random.default_rng(seed).standard_normal(3)
    parameters = [real("sigma", sigma), real("rho", rho), real("beta", beta)]
    return _core.lorenz(integer("n", n, 1), integer("discard", discard), real("dt", dt), parameters, list(start))[None]
