"""The set-up is that of Schötz and Boers: a degree-13 model of Lorenz data that is exact to float64."""

import ngrc
import numpy as np
import pytest

pytestmark = pytest.mark.kernels

TRAIN, HORIZON = 8192, 1600
STARTS = TRAIN + 400 * np.arange(1, 21)
LYAPUNOV_TIMES_PER_STEP = 0.906 / 32


def exact_lorenz(samples, bits=160, order=40):
    """Taylor steps of 1/32 in fixed point, rounded to float64 only on the way out."""
    state, rows = [12 << bits, 18 << bits, 24 << bits], []
    for _ in range(samples):
        x, y, z = ([v] for v in state)
        for n in range(order):
            xz, xy = (sum(map(int.__mul__, x, reversed(v))) >> bits for v in (z, y))
            slopes = 10 * (y[n] - x[n]), 28 * x[n] - y[n] - xz, xy - 8 * z[n] // 3
            for series, slope in zip((x, y, z), slopes, strict=True):
                series.append(slope // (32 * (n + 1)))
        state = [sum(x), sum(y), sum(z)]
        rows.append([state[0], state[1], state[2] - (24 << bits)])
    return np.array([[v / (16 << bits) for v in row] for row in rows])


def test_the_default_solver_follows_exact_data_for_32_lyapunov_times():
    x = exact_lorenz(STARTS[-1] + HORIZON)
    inp, layer = ngrc.reservoir_input(3), ngrc.NGReservoir(3, k=1, p=13, cumulative=True, include_constant=False)
    model = ngrc.ESNModel(inp, ngrc.Add()(inp, ngrc.CGReadoutLayer(layer.feature_dim, 3, alpha=0)(layer(inp))))
    ngrc.ESNTrainer(model).fit(x[:1], x[1 : TRAIN - 1], np.diff(x[1:TRAIN], axis=0))
    forecast = model.forecast(x[STARTS - 1, None], horizon=HORIZON, on_divergence="nan")
    error = np.linalg.norm(forecast - x[STARTS[:, None] + np.arange(HORIZON)], axis=-1)
    valid = np.cumprod(error < 0.5 * np.sqrt(x.var(0).sum()), axis=1).sum(1)
    assert valid.mean() * LYAPUNOV_TIMES_PER_STEP >= 32
