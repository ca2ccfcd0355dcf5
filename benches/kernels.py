"""Numba loops of the hand-made baseline. Each monomial is an earlier one times one input."""

import numpy as np
from numba import njit, prange


@njit(fastmath=True, inline="always")
def expand(series, now, k, s, parent, factor, row):
    d = series.shape[1]
    row[0] = 1.0
    for tap in range(k):
        for c in range(d):
            row[1 + tap * d + c] = series[now - tap * s, c]
    for f in range(1 + k * d, len(row)):
        row[f] = row[parent[f]] * row[factor[f]]


def _rows(series, k, s, parent, factor, out):
    for t in prange(len(out)):
        expand(series, t + (k - 1) * s, k, s, parent, factor, out[t])


@njit(fastmath=True)
def rows_of_each(batch, k, s, parent, factor, out):
    for b in range(len(batch)):
        for t in range(out.shape[1]):
            expand(batch[b], t + (k - 1) * s, k, s, parent, factor, out[b, t])


def _rollout(tail, plan, horizon, k, s, parent, factor, weights):
    """`plan` holds the drivers' rows, or is None, and numba then compiles its branch away."""
    batch, known, d = tail.shape
    fed = len(weights)
    out = np.empty((batch, known + horizon, d))
    for b in prange(batch):
        series, row = out[b], np.empty(len(parent))
        series[:known] = tail[b]
        if plan is not None:
            series[known:, fed:] = plan[b]
        for t in range(known, known + horizon):
            expand(series, t - 1, k, s, parent, factor, row)
            for c in range(fed):
                total = 0.0
                for f in range(len(row)):
                    total += weights[c, f] * row[f]
                series[t, c] = total
    return out[:, known:, :fed]


@njit
def lorenz(samples):
    """Clean Lorenz data by RK4 at dt=0.02, scaled to about [-1, 1]."""

    def slope(v):
        return np.array([10 * (v[1] - v[0]), v[0] * (28 - v[2]) - v[1], v[0] * v[1] - 8 / 3 * v[2]])

    out, v = np.empty((samples, 3)), np.array([12.28, 18.24, 24.04])
    for t in range(samples):
        a = slope(v)
        b = slope(v + 0.01 * a)
        c = slope(v + 0.01 * b)
        v = v + 0.02 / 6 * (a + 2 * b + 2 * c + slope(v + 0.02 * c))
        out[t] = v
    return (out - np.array([0.0, 0.0, 24.0])) / 24


rows, rollout = (njit(fastmath=True)(f) for f in (_rows, _rollout))
rows_parallel, rollout_parallel = (njit(fastmath=True, parallel=True)(f) for f in (_rows, _rollout))
